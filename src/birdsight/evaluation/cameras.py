"""How far found cameras are from the true ones. A knocked camera is compared as it first stood.

How far cameras are off at each instant, as the graph-registration paper measures it: with no alignment.
"""

from dataclasses import dataclass

import numpy as np

from birdsight.core import STRAIGHT_DOWN_DEG, Array, Rig, ahead, fit_similarity, pose_angles


@dataclass(frozen=True)
class CameraError:
    """Sizes of the errors that are left after the best rotation, shift and scale of the whole map."""

    position_m: float
    heading_deg: float
    height_m: float
    clock_s: float  # against the reference camera's clock, when the camera's own reads 0


@dataclass(frozen=True, eq=False)
class Layouts:
    """The N cameras that both rigs place. Each array is (2, N): as found, and true."""

    names: tuple[str, ...]
    place_m: Array  # x + iy
    direction: Array  # x + iy
    height_m: Array

    @classmethod
    def of(cls, found: Rig, true: Rig) -> "Layouts":
        names = tuple(sorted({camera.name for camera in found.placed} & {camera.name for camera in true.placed}))
        by_name = [{camera.name: camera.world_from_camera for camera in rig.cameras} for rig in (found, true)]
        poses = np.array([[pose[name] for name in names] for pose in by_name], float).reshape(2, -1, 4, 4)
        on_floor = poses[:, :, 0] + 1j * poses[:, :, 1]
        steep = np.array([pose_angles(pose)[1] > STRAIGHT_DOWN_DEG for pose in poses[1]], bool)
        return cls(names, on_floor[..., 3], np.where(steep, -on_floor[..., 1], on_floor[..., 2]), poses[:, :, 2, 3])

    def true_from_found(self) -> tuple[complex, complex]:
        """The similarity (turn, shift). One camera alone gives it by its heading and height."""
        if len(self.names) > 1:
            return fit_similarity(self.place_m[0], self.place_m[1])
        turn = (
            self.height_m[1, 0]
            / self.height_m[0, 0]
            * np.exp(1j * np.angle(self.direction[1, 0] / self.direction[0, 0]))
        )
        return complex(turn), complex(self.place_m[1, 0] - turn * self.place_m[0, 0])

    def position_errors_m(self, turn: complex, shift_m: complex) -> Array:
        errors: Array = np.abs(turn * self.place_m[0] + shift_m - self.place_m[1])
        return errors

    def heading_errors_deg(self, turn: complex) -> Array:
        errors: Array = np.abs(np.angle(turn * self.direction[0] / self.direction[1], deg=True))
        return errors


def score_rig(found: Rig, true: Rig) -> dict[str, float]:
    """Mean errors seen from above. Fewer than two placed cameras have no layout, and give only their count."""
    layouts = Layouts.of(found, true)
    if len(layouts.names) < 2:
        return {"placed": len(layouts.names)}
    turn, shift_m = layouts.true_from_found()
    unscaled = fit_similarity(layouts.place_m[0], layouts.place_m[1], scaled=False)
    return {
        "placed": len(layouts.names),
        "layout_m": float(layouts.position_errors_m(turn, shift_m).mean()),
        "position_m": float(layouts.position_errors_m(*unscaled).mean()),
        "heading_deg": float(layouts.heading_errors_deg(turn).mean()),
        "scale_error_percent": 100 * abs(1 / abs(turn) - 1),
    }


def camera_errors(found: Rig, true: Rig) -> dict[str, CameraError]:
    """By name, for the cameras that both rigs place."""
    layouts = Layouts.of(found, true)
    if not layouts.names:
        return {}
    turn, shift_m = layouts.true_from_found()
    found_start_s, true_start_s = (
        np.array([rig[name].time_offset_s for name in layouts.names]) for rig in (found, true)
    )
    errors = np.column_stack(
        [
            layouts.position_errors_m(turn, shift_m),
            layouts.heading_errors_deg(turn),
            np.abs(abs(turn) * layouts.height_m[0] - layouts.height_m[1]),
            np.abs(true_time_s(found_start_s, found, true, layouts.names[0]) - true_start_s),
        ]
    )
    return {name: CameraError(*row) for name, row in zip(layouts.names, errors.tolist(), strict=True)}


def true_time_s(time_s: Array, found: Rig, true: Rig, camera_name: str) -> Array:
    """Times of the found rig's clock on the true rig's, by way of one camera's own."""
    camera = found[camera_name]
    return true[camera_name].reference_time((time_s - camera.time_offset_s) / (1 + camera.clock_drift_ppm * 1e-6))


SAME_TIME_S = 1e-3  # files round their times


def path_errors(found: Rig, true: Rig, times_s: Array) -> Array:
    """(T, C, 2) metres and degrees, by the true cameras' names, as seen from the first that is placed at each time.

    NaN for that camera, and for those that are not placed.
    """
    names = sorted(true.names)
    place, way = np.stack([_paths(rig, names, times_s) for rig in (found, true)], axis=1)
    instant, root = np.arange(len(times_s)), np.isfinite(place.sum(axis=0)).argmax(axis=1)
    place, way = (
        (place - place[:, instant, root, None]) * way[:, instant, root, None].conj(),
        way * way[:, instant, root, None].conj(),
    )
    errors = np.stack([abs(place[0] - place[1]), abs(np.angle(way[0] * way[1].conj(), deg=True))], axis=-1)
    errors[instant, root] = np.nan
    return errors


def score_paths(found: Rig, true: Rig, times_s: Array) -> dict[str, float]:
    errors = path_errors(found, true, times_s).reshape(-1, 2)
    errors = errors[np.isfinite(errors[:, 0])]
    scores = {"placed_percent": 100 * len(errors) / max(len(times_s) * (len(true.cameras) - 1), 1)}
    for unit, column in zip(("m", "deg"), errors.T if len(errors) else (), strict=False):
        scores |= {f"mean_{unit}": float(column.mean()), f"median_{unit}": float(np.median(column))}
    return scores


def _paths(rig: Rig, names: list[str], times_s: Array) -> Array:
    """(2, T, C) places and directions."""
    paths = np.full((2, len(times_s), len(names)), np.nan, complex)
    for camera in rig.cameras:
        for instant, time_s in enumerate(times_s.tolist() if camera.name in names else ()):
            if (pose := camera.pose_at(time_s + SAME_TIME_S)) is not None:
                paths[:, instant, names.index(camera.name)] = complex(*pose[:2, 3]), ahead(pose)
    return paths
