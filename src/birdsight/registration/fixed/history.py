"""A fixed rig over days: each window of the recording checks it anew, and what they find becomes moves and corrections.

A window starts from the poses and clocks that the one before it left. So a knocked camera is placed again, a lost one
must earn its place back, and a clock that wanders is followed.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import shapely
from threadpoolctl import threadpool_limits

from birdsight.core import Array, Camera, Move, Rig, Sightings, Verdict
from birdsight.registration.fixed.calibration import calibrate_fixed, moved_verdict
from birdsight.registration.fixed.given import is_borne_out
from birdsight.registration.verdicts import Refusal

SAME_CLOCK_S = 0.025  # under a frame
STALE_CLOCK_S = 0.2  # a clock that is further off makes a poor start for the next window
KNOTS_APART_S = 0.01
BETWEEN_POSES_S = 1e-3  # a fixed camera has no pose for a moment, which tells its knocks from a path


def checked(sightings: Sightings, rig: Rig, sought: Collection[str]) -> Rig:
    """The rig as one window shows it, on the same clock. Of its cameras that have no pose, the `sought` may get one."""
    seeing = {sightings.cameras[index] for index in np.unique(sightings.camera)}
    placed = [camera.name for camera in rig.placed if camera.name in seeing]
    names = [*placed, *seeing.intersection(sought)]
    if not placed or len(names) == 1 < len(rig.placed):  # one view alone is a poor judge of what several agreed on
        return rig
    with threadpool_limits(1, "blas"):
        if names == placed and is_borne_out(sightings, rig):
            return rig
        found = calibrate_fixed(sightings.of_cameras(names), rig.of_cameras(names))
    if kept := [name for name in placed if found[name].stays()]:
        own_s = np.median(sightings.times_of(kept[0]))
        found = found.delayed(float(rig[kept[0]].reference_time(own_s) - found[kept[0]].reference_time(own_s)))
    cameras = (found[camera.name] if camera.name in names else camera for camera in rig.cameras)
    return replace(rig, cameras=tuple(cameras))


class RigHistory:
    """From `start_s` on. What the rig says of earlier times is kept, if it `has_past`."""

    def __init__(self, rig: Rig, start_s: float, *, has_past: bool) -> None:
        self._first = {camera.name: camera for camera in rig.cameras}
        self._moves = {camera.name: _past_moves(camera, start_s) if has_past else [] for camera in rig.cameras}
        self._past = {name: len(moves) for name, moves in self._moves.items()}
        self._knots = {camera.name: _past_knots(camera, start_s) if has_past else [] for camera in rig.cameras}
        self.latest = replace(rig, cameras=tuple(_at(camera, start_s, has_past) for camera in rig.cameras))

    def add(self, found: Rig, spans_s: Mapping[str, tuple[float, float]]) -> bool:
        """With the first and last timestamp of each camera in the window. Tells whether `latest` has changed."""
        cameras = []
        for before in self.latest.cameras:
            if before.name in spans_s:
                before = self._add(before, found[before.name], np.array(spans_s[before.name]))
            cameras.append(before)
        is_changed = any(new is not old for new, old in zip(cameras, self.latest.cameras, strict=True))
        self.latest = replace(self.latest, cameras=tuple(cameras))
        return is_changed

    def _add(self, before: Camera, found: Camera, own_s: Array) -> Camera:
        found = found if found.stays() else replace(before, world_from_camera=None)
        (start_s, end_s), moves = found.reference_time(own_s).tolist(), self._moves[found.name]
        for move in (Move(start_s, found.pose_at(start_s)), *(m for m in found.moves if start_s < m.time_s <= end_s)):
            if not moves or not np.array_equal(move.world_from_camera, moves[-1].world_from_camera):  # type: ignore[arg-type]
                if moves and move.world_from_camera is not None and moves[-1].world_from_camera is not None:
                    moves.append(Move(move.time_s - BETWEEN_POSES_S, None))
                moves.append(move)
        if found.stays():
            knots_s = np.union1d(own_s, [at_s for at_s, _ in found.clock_corrections if own_s[0] < at_s < own_s[1]])
            self._knots[found.name] += zip(knots_s, found.reference_time(knots_s) - knots_s, strict=True)
            if not self._first[found.name].stays():
                self._first[found.name] = found
        is_same = np.array_equal(found.pose_at(end_s), before.world_from_camera)  # type: ignore[arg-type]
        return (
            before
            if is_same and abs(before.reference_time(own_s[1]) - end_s) < STALE_CLOCK_S
            else _at(found, end_s, True)
        )

    def rig(self) -> Rig:
        return replace(self.latest, cameras=tuple(map(self._camera, self._first.values())))

    def _camera(self, camera: Camera) -> Camera:
        moves = self._moves[camera.name]
        poses = [move.world_from_camera for move in moves if move.world_from_camera is not None]
        if not poses:
            return replace(camera, verdict=camera.verdict or Refusal.SHARES_NOBODY.verdict())
        verdict = camera.verdict or Verdict("given")
        if any(move.world_from_camera is not None for move in moves[max(self._past[camera.name] - 1, 0) : -1]):
            verdict = moved_verdict(verdict, moves[-1].world_from_camera is None)
        elif camera.moves and len(moves) == 1:  # what the sample seemed to show was not borne out
            verdict = replace(verdict, reason="", advice="")
        later = moves[moves[0].world_from_camera is not None :]
        return _with_clock(
            replace(camera, world_from_camera=poses[0], moves=tuple(later), verdict=verdict), self._knots[camera.name]
        )


def _at(camera: Camera, time_s: float, may_be_lost: bool) -> Camera:
    """With no history: its pose and its clock at that time."""
    pose, own_s = camera.pose_at(time_s), camera.own_time(np.array(time_s))
    if pose is None and not may_be_lost:
        pose = next((each for _, end_s, each in camera.stays() if end_s > time_s), camera.world_from_camera)
    steady = replace(camera, world_from_camera=pose, moves=(), clock_corrections=())
    if not camera.clock_corrections:
        return steady
    return replace(steady, time_offset_s=camera.time_offset_s + time_s - float(steady.reference_time(own_s)))


def _past_moves(camera: Camera, end_s: float) -> list[Move]:
    moves = [move for move in camera.moves if move.time_s < end_s]
    if camera.placed:
        return [Move(-math.inf, camera.world_from_camera), *moves]
    return [Move(min(0.0, end_s), None)] if camera.verdict else []  # one without is new


def _past_knots(camera: Camera, end_s: float) -> list[tuple[float, float]]:
    last_s = float(camera.own_time(np.array(end_s))) - BETWEEN_POSES_S
    own_s = np.array([*(at_s for at_s, _ in camera.clock_corrections if at_s < last_s), last_s])
    return list(zip(own_s, camera.reference_time(own_s) - own_s, strict=True)) if camera.placed else []


def _with_clock(camera: Camera, knots: list[tuple[float, float]]) -> Camera:
    """`knots` are timestamps, each with what is added to it. The camera's own rate and offset stay."""
    own_s, by_s = np.reshape(knots, (-1, 2)).T
    # Where a clock steps between two windows, the later knots wait until time rises on both clocks.
    apart_s = KNOTS_APART_S * np.arange(len(own_s))
    passed_s = np.cumsum(np.maximum(-np.diff(by_s, prepend=by_s[:1]), 0)) + apart_s
    own_s, steady = np.maximum.accumulate(own_s - passed_s) + passed_s, replace(camera, clock_corrections=())
    corrections_s = steady.own_time(own_s + by_s) - own_s
    if abs(corrections_s).max(initial=0) < SAME_CLOCK_S:
        return steady
    line = shapely.LineString(np.column_stack([own_s, corrections_s])[np.r_[0, : len(own_s)]])
    kept = np.unique(shapely.get_coordinates(line.simplify(SAME_CLOCK_S, preserve_topology=False)), axis=0)
    return replace(camera, clock_corrections=tuple(map(tuple, kept.tolist())))
