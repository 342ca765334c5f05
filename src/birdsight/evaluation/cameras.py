"""Errors of the cameras' extrinsics and clocks against the truth.

A rig is compared after Procrustes alignment on the floor, and a knocked camera as it first stood. Paths are compared as
in the graph-registration paper: at each instant, relative to one camera, with no alignment.
"""

from dataclasses import dataclass

import numpy as np

from birdsight.core import STRAIGHT_DOWN_DEG, Array, InputError, Rig, Sim2, ahead, nearest, pose_angles

SAME_TIME_S = 1e-3  # files round their times
POINTER_M = 5.0  # a camera's heading counts as much as a point so far from the middle


@dataclass(frozen=True)
class CameraError:
    """Sizes of the errors that are left after the best rotation, shift and scale of the whole map."""

    position_m: float
    heading_deg: float
    height_m: float
    clock_s: float  # against the reference camera's clock, when the camera's own reads 0


@dataclass(frozen=True, eq=False)
class MatchedCameras:
    """The N cameras that both rigs place. Each array is (2, N): as found, and true."""

    names: tuple[str, ...]
    place_m: Array  # x + iy
    direction: Array  # x + iy
    height_m: Array

    @classmethod
    def of(cls, found: Rig, true: Rig) -> "MatchedCameras":
        names = tuple(sorted({camera.name for camera in found.placed} & {camera.name for camera in true.placed}))
        by_name = [{camera.name: camera.world_from_camera for camera in rig.cameras} for rig in (found, true)]
        poses = np.array([[pose[name] for name in names] for pose in by_name], float).reshape(2, -1, 4, 4)
        on_floor = poses[:, :, 0] + 1j * poses[:, :, 1]
        steep = np.array([pose_angles(pose)[1] > STRAIGHT_DOWN_DEG for pose in poses[1]], bool)
        return cls(names, on_floor[..., 3], np.where(steep, -on_floor[..., 1], on_floor[..., 2]), poses[:, :, 2, 3])

    def true_from_found(self) -> Sim2:
        """One camera alone gives it by its heading and height."""
        if len(self.names) > 1:
            return Sim2.fit(*self.place_m)
        (found_m, true_m), (found_way, true_way) = self.height_m[:, 0], self.direction[:, 0]
        turn = true_m / found_m * np.exp(1j * np.angle(true_way / found_way))
        return Sim2(turn, self.place_m[1, 0] - turn * self.place_m[0, 0])

    def position_errors_m(self, move: Sim2) -> Array:
        return np.asarray(np.abs(move(self.place_m[0]) - self.place_m[1]))

    def heading_errors_deg(self, move: Sim2) -> Array:
        return np.asarray(np.abs(np.angle(move.turn * self.direction[0] / self.direction[1], deg=True)))


def score_rig(found: Rig, true: Rig) -> dict[str, float]:
    """Mean errors seen from above. Fewer than two placed cameras have no layout, and give only their count."""
    matched = MatchedCameras.of(found, true)
    if len(matched.names) < 2:
        return {"placed": len(matched.names)}
    move, unscaled = matched.true_from_found(), Sim2.fit(*matched.place_m, scaled=False)
    return {
        "placed": len(matched.names),
        "layout_m": float(matched.position_errors_m(move).mean()),
        "position_m": float(matched.position_errors_m(unscaled).mean()),
        "heading_deg": float(matched.heading_errors_deg(move).mean()),
        "scale_error_percent": 100 * abs(1 / abs(move.turn) - 1),
    }


def camera_errors(found: Rig, true: Rig) -> dict[str, CameraError]:
    """By name, for the cameras that both rigs place."""
    matched = MatchedCameras.of(found, true)
    if not matched.names:
        return {}
    move = matched.true_from_found()
    found_s, true_s = (np.array([rig[name].time_offset_s for name in matched.names]) for rig in (found, true))
    heights_m = np.abs(abs(move.turn) * matched.height_m[0] - matched.height_m[1])
    clocks_s = np.abs(true_time_s(found_s, found, true, matched.names[0]) - true_s)
    errors = np.column_stack([matched.position_errors_m(move), matched.heading_errors_deg(move), heights_m, clocks_s])
    return {name: CameraError(*row) for name, row in zip(matched.names, errors.tolist(), strict=True)}


def true_time_s(time_s: Array, found: Rig, true: Rig, camera_name: str) -> Array:
    """Times of the found rig's clock on the true rig's, by way of one camera's own."""
    camera = found[camera_name]
    return true[camera_name].reference_time(camera.own_time(time_s))


def path_errors(found: Rig, true: Rig, times_s: Array) -> Array:
    """(T, C, 2) metres and degrees, by the true cameras' names, as seen from the first that is placed at each time.

    NaN for that camera, and for those that are not placed.
    """
    place, way = np.stack(_both_paths(found, true, times_s), axis=1)
    instant, root = np.arange(len(times_s)), np.isfinite(place.sum(axis=0)).argmax(axis=1)
    to_root = way[:, instant, root, None].conj()
    place, way = (place - place[:, instant, root, None]) * to_root, way * to_root
    errors = np.stack([abs(place[0] - place[1]), abs(np.angle(way[0] * way[1].conj(), deg=True))], axis=-1)
    errors[instant, root] = np.nan
    return errors


def drift(found: Rig, true: Rig, times_s: Array) -> Sim2:
    """(T,) turns and shifts that lay the found map on the true one, by the cameras that it places around each time.

    The times are on the true rig's clock. A map that no fixed camera holds slides and turns, so no one motion fits it.
    """
    (place, way), (true_place, true_way) = _both_paths(found, true, times_s)
    known = np.isfinite(place + true_place)
    if not known.any():
        raise InputError("The run places none of the scene's cameras, so its map cannot be laid on the truth.")
    rows = np.flatnonzero(known.any(axis=1))
    ours, theirs = (np.nanmean(np.where(known, each, np.nan)[rows], axis=1) for each in (place, true_place))
    turn = np.nansum(true_way * way.conj(), axis=1)[rows] * POINTER_M**2
    turn += np.nansum((true_place[rows] - theirs[:, None]) * (place[rows] - ours[:, None]).conj(), axis=1)
    near = nearest(times_s[rows], times_s, np.inf)
    return Sim2((turn / abs(turn))[near], (theirs - turn / abs(turn) * ours)[near])


def score_paths(found: Rig, true: Rig, times_s: Array) -> dict[str, float]:
    errors = path_errors(found, true, times_s).reshape(-1, 2)
    errors = errors[np.isfinite(errors[:, 0])]
    scores = {"placed_percent": 100 * len(errors) / max(len(times_s) * (len(true.cameras) - 1), 1)}
    for unit, column in zip(("m", "deg"), errors.T if len(errors) else (), strict=False):
        scores |= {f"mean_{unit}": float(column.mean()), f"median_{unit}": float(np.median(column))}
    return scores


def _both_paths(found: Rig, true: Rig, times_s: Array) -> tuple[Array, Array]:
    """At times of the true rig's clock."""
    names, placed = sorted(true.names), sorted({camera.name for camera in found.placed} & set(true.names))
    found_s = true_time_s(times_s, true, found, placed[0]) if placed else times_s
    return _paths(found, names, found_s), _paths(true, names, times_s)


def _paths(rig: Rig, names: list[str], times_s: Array) -> Array:
    """(2, T, C) places and directions."""
    paths = np.full((2, len(times_s), len(names)), np.nan, complex)
    for camera in rig.cameras:
        for instant, time_s in enumerate(times_s.tolist() if camera.name in names else ()):
            if (pose := camera.pose_at(time_s + SAME_TIME_S)) is not None:
                paths[:, instant, names.index(camera.name)] = complex(*pose[:2, 3]), ahead(pose)
    return paths
