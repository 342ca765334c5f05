"""Passes over a recording: the EKF-SLAM's, in either direction of time, and the factor graph's after them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from birdsight.core import (
    Array,
    Camera,
    Sightings,
    pose_angles,
)
from birdsight.measurement import make_view
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.tracklets import SHORTEST_STEP_S
from birdsight.registration.moving.bounds import placed_frames
from birdsight.registration.moving.clocks import FARTHEST_S, SAMPLE_S, clock_offsets_s
from birdsight.registration.moving.ekf_slam import FIXED, NO_MAP, EkfSlam
from birdsight.registration.moving.factor_graph import CLOCK, FactorGraph, Path
from birdsight.registration.moving.meetings import register
from birdsight.registration.moving.observations import Observations
from birdsight.registration.moving.state import HEADING, SIZE, VX, Step, X, Y, known_prior, pose_of
from birdsight.registration.moving.worn import Worn

# Tuned on simulated robots and wearers, and on terrace with panning cameras.
AGREE_M, AGREE_RAD = 0.9, np.radians(6)  # the two directions
STILL_M, STILL_DEG = 0.25, 0.8  # standard deviations within which the path of a fixed camera strays
WORN_ROUNDS = (2, 2, 4)  # of the graph, after each search for meetings


class Trajectory(NamedTuple):
    """One camera at each of its F frames."""

    means: Array  # (F, SIZE)
    spreads: Array  # (F, 2) standard deviations, in metres and radians
    maps: Array  # (F,) the map that it was placed on, or NO_MAP
    placed: Array  # (F,) on the map that users see
    adrift: Array  # (F,) no fixed camera held that
    peopled: Array  # (F,) the frame shows people
    rate_spread: Array

    @classmethod
    def of(cls, steps: Sequence[Step], times_s: Array, peopled: Array) -> "Trajectory":
        """Frames that have no step are not placed."""
        own_s, means, spreads, maps, placed, rates, adrift = map(np.array, zip(*steps, strict=True))
        row = np.minimum(np.searchsorted(own_s, times_s), len(steps) - 1)
        means[:, HEADING], placed = np.unwrap(means[:, HEADING]), placed[row] & (own_s[row] == times_s)
        shown = placed & ((maps == FIXED) | adrift)[row]
        maps = np.where(placed, maps[row], NO_MAP)
        return cls(means[row], spreads[row], maps, shown, adrift[row], peopled, np.median(rates, axis=0))

    def reversed(self) -> "Trajectory":
        return Trajectory._make([*(each[::-1] for each in self[:-1]), self.rate_spread])

    def share(self, frames: Array) -> float:
        """Of those that show people."""
        return float(frames[self.peopled].sum() / max(self.peopled.sum(), 1))

    def moves(self) -> bool:
        """A camera that stands still must pass the fixed cameras' stricter tests."""
        if not self.placed.any():
            return False
        poses = np.array([pose_of(mean) for mean in self.means[self.placed]])
        metres, radians = (np.linalg.norm(poses[:, :3, column].std(axis=0)) for column in (3, 2))
        return bool(metres > STILL_M or math.degrees(radians) > STILL_DEG)

    def fused(self, other: "Trajectory") -> "Trajectory":
        """By inverse variance. Where both are placed but disagree, neither is believed, unless just one was adrift."""
        both, apart = self.placed & other.placed, (other.means - self.means)[:, :VX]
        apart[:, HEADING] = (apart[:, HEADING] + np.pi) % (2 * np.pi) - np.pi
        ours, theirs = (each.spreads[:, 0] ** 2 + 1e-6 + 1e3 * each.adrift for each in (self, other))
        share = np.where(both, ours / (ours + theirs), other.placed)
        disagree = (np.hypot(apart[:, X], apart[:, Y]) > AGREE_M) | (abs(apart[:, HEADING]) > AGREE_RAD)
        placed = (self.placed | other.placed) & ~(both & disagree & (self.adrift == other.adrift))
        if not placed.any():
            return self._replace(maps=np.full(len(placed), NO_MAP), placed=placed)
        is_theirs, means = share > 0.5, self.means.copy()
        means[:, :VX] += _between((share[:, None] * apart)[placed], np.flatnonzero(placed), len(placed))
        adrift = np.where(is_theirs, other.adrift, self.adrift)
        maps = np.where(
            placed,
            np.where(is_theirs & adrift, other.maps + self.maps.max(), np.where(is_theirs, FIXED, self.maps)),
            NO_MAP,
        )
        spreads = np.where(is_theirs[:, None], other.spreads, self.spreads)
        return Trajectory(means, spreads, maps, placed, adrift, self.peopled, self.rate_spread)


class FilterPass:
    """The filter through a recording, forwards in time with a `sign` of 1, and backwards with -1."""

    def __init__(self, sightings: Sightings, fixed: Sequence[Camera], stature_m: float, sign: int) -> None:
        self.observations = Observations.of_recording(sightings if sign > 0 else _reversed(sightings))
        self.sign, self.stature_m, seen = sign, stature_m, self.observations.sightings
        self._fixed = {seen.cameras.index(camera.name): camera for camera in fixed}
        self._fixed_time_s = np.full(len(seen.frame_time_s), np.nan)
        self._views: dict[int, Array] = {}
        for index, camera in self._fixed.items():
            assert camera.lens is not None
            frames = np.flatnonzero(seen.frame_camera == index)[::sign]
            times_s = camera.reference_time(sign * seen.frame_time_s[frames])
            for start_s, end_s, pose in camera.stays():
                during = slice(*np.searchsorted(times_s, (start_s, end_s)))
                self._fixed_time_s[frames[during]] = sign * times_s[during]
                self._views |= dict.fromkeys(frames[during].tolist(), make_view(camera.lens, camera.image_size, pose))

    def clock_offsets_s(self, priors: Mapping[str, Estimate], doubted: Collection[str]) -> dict[str, float]:
        """What to add to those of the doubted clocks that the people show to be wrong."""
        names, slam = self.observations.sightings.cameras, self._filter(priors, SAMPLE_S, apart=True)[0]
        found = clock_offsets_s(slam, sorted(names.index(name) for name in doubted))
        return {names[camera]: by_s for camera, by_s in found.items() if by_s}

    def _filter(self, priors: Mapping[str, Estimate], longest_s: float, apart: bool) -> tuple[EkfSlam, Array]:
        """Also gives each frame's time. If `apart`, no maps merge."""
        seen, time_s, sign = self.observations.sightings, self._fixed_time_s.copy(), self.sign
        moving, boxes = {seen.cameras.index(name): each for name, each in priors.items()}, np.diff(seen.frame_starts)
        frames = {camera: np.flatnonzero(seen.frame_camera == camera) for camera in moving}
        for camera, own in frames.items():
            time_s[own] = sign * moving[camera].common_time(sign * seen.frame_time_s[own])
        start_s = max(time_s[own[(boxes[own] > 1).argmax()]] for own in frames.values())
        used = np.flatnonzero((time_s < start_s + longest_s) & (time_s > start_s - (FARTHEST_S if apart else np.inf)))
        slam = EkfSlam(moving, self._fixed, self.stature_m, self.observations.appearance.shape[1])
        slam.loners = {camera for camera, prior in moving.items() if apart or isinstance(prior, Worn)}
        slam.memory_s = np.inf if apart else slam.memory_s
        for frame in used[np.lexsort((np.isnan(self._fixed_time_s[used]), time_s[used]))].tolist():
            slam.step(int(seen.frame_camera[frame]), self.observations[frame], time_s[frame], self._views.get(frame))
        return slam, time_s

    def run(self, priors: Mapping[str, Estimate], longest_s: float = np.inf) -> dict[str, Trajectory]:
        """`longest_s` counts from when all of them have seen people."""
        (slam, time_s), seen, sign = (
            self._filter(priors, longest_s, apart=False),
            self.observations.sightings,
            self.sign,
        )
        slam.finish()
        frames, boxes = {camera: seen.frame_camera == camera for camera in slam.paths}, np.diff(seen.frame_starts)
        paths = {
            seen.cameras[camera]: Trajectory.of(slam.paths[camera], time_s[own], boxes[own] > 0)
            for camera, own in frames.items()
            if slam.paths[camera]
        }
        return paths if sign > 0 else {name: path.reversed() for name, path in paths.items()}

    def smoothed(self, priors: dict[str, Estimate], paths: dict[str, Trajectory]) -> None:
        """Replaces the cameras' priors and paths by what the factor graph makes of them."""
        seen, parts = self.observations.sightings, []
        for name, path in paths.items():
            time_s = priors[name].common_time(seen.times_of(name))
            kept, frames = _thinned(time_s), np.flatnonzero(seen.frame_camera == seen.cameras.index(name))
            own = (each[kept] for each in (frames, time_s, path.means, path.spreads, path.maps))
            parts.append(Path._make([priors[name], *own, path.rate_spread]))
        for index, camera in self._fixed.items():
            frames = np.flatnonzero((seen.frame_camera == index) & np.isfinite(self._fixed_time_s))
            frames = frames[_thinned(self._fixed_time_s[frames])]
            time_s, means = self._fixed_time_s[frames], np.zeros((len(frames), SIZE))
            for start_s, end_s, pose in camera.stays():
                means[(time_s >= start_s) & (time_s < end_s), :6] = *pose[:3, 3], *np.radians(pose_angles(pose))
            held = np.zeros((len(frames), 2)), np.full(len(frames), FIXED)
            parts += [Path(known_prior(camera), frames, time_s, means, *held, None)] if len(frames) else []
        graph = FactorGraph(self.observations, parts, self.stature_m)
        spreads, maps = graph.joined("spreads"), graph.joined("maps")
        if (worn := graph.is_worn).any() and len(parts) > 1:
            shown = np.bincount(maps[~worn & (maps >= 0)], minlength=1).argmax() if graph.moves.all() else FIXED
            graph.optimise(spreads, maps, 1)
            for rounds in WORN_ROUNDS:  # the lenses are better each time
                graph.associate()
                spreads[worn] = register(graph, worn, ~worn & (maps == shown))[worn].clip(0, 100)
                maps[worn] = shown
                graph.optimise(spreads, maps, rounds)
        else:
            graph.optimise(spreads, maps)
        adrift = np.zeros(len(seen.frame_time_s), bool)
        for name, path in paths.items():
            adrift[seen.frame_camera == seen.cameras.index(name)] = path.adrift
        placed, spreads = placed_frames(graph, adrift[graph.frames])
        for index, (name, path) in enumerate(paths.items()):
            own, kept = graph.camera == index, _thinned(priors[name].common_time(seen.times_of(name)))
            means, row = path.means.copy(), np.searchsorted(kept, np.arange(len(path.means)), "right") - 1
            means[:, :6] += _between(graph.values.poses[own] - means[kept, :6], kept, len(means))
            drifts = path.adrift if self._fixed else np.ones(len(means), bool)
            paths[name] = path._replace(means=means, spreads=spreads[own][row], placed=placed[own][row], adrift=drifts)
            offset_s = priors[name].offset_s + round(float(graph.values.constants[index, CLOCK]), 3)
            priors[name] = replace(priors[name], view=graph.lens_view(index), offset_s=offset_s)


def _thinned(time_s: Array) -> Array:
    """The rows of some frames that are far enough apart to say something new."""
    step_s = float(np.median(np.diff(time_s))) if len(time_s) > 1 else 1.0
    return np.arange(0, len(time_s), math.ceil(SHORTEST_STEP_S / step_s))


def _between(corrections: Array, frames: Array, count: int) -> Array:
    """Those of some frames' poses, interpolated for all."""
    corrections[:, HEADING] = np.unwrap(corrections[:, HEADING])
    return np.column_stack([np.interp(np.arange(count), frames, column) for column in corrections.T])


def _reversed(sightings: Sightings) -> Sightings:
    if sightings.picture_motion is not None:
        onward = np.roll(sightings.picture_motion, -1, axis=0).reshape(-1, 3, 3)
        known = np.isfinite(onward).all(axis=(1, 2))
        onward[known] = np.linalg.pinv(onward[known])
        sightings = replace(sightings, picture_motion=onward.reshape(-1, 9))
    rows = sightings.to_rows()
    return Sightings.from_rows(**rows | {"time_s": -rows["time_s"]})
