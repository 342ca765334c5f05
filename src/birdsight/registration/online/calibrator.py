"""Online calibration of a live map's fixed cameras, over a sliding window of sightings.

The recording's calibration is run on the window again and again, in another thread or process if there is one. A new
pose is provisional, and is found afresh as footage comes. After that it is only checked.
"""

import logging
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from birdsight.core import ASSUMED_STATURE_M, MOST_CAMERAS, Camera, InputError, Mount, Rig, Sightings, Sim2
from birdsight.registration.fixed.calibration import calibrate_fixed, on_reference_clock
from birdsight.registration.fixed.given import mount_fits_people
from birdsight.registration.fixed.tracklets import SHORTEST_STEP_S, confident
from birdsight.registration.moving.calibration import MOST_MOVING, Priors, find_priors, without_place
from birdsight.registration.moving.observations import shaky_cameras
from birdsight.registration.verdicts import Refusal

log = logging.getLogger(__name__)

# These bound the window's size. Recent footage is kept even if nobody walks: people who stand can place cameras too.
SEGMENT_S, RECENT_S, KEPT_S, BOXES_PER_CAMERA, FEWEST_BOXES = 2.5, 30.0, 120.0, 4000, 60_000
PAUSE_S = 3.0  # what is left of a stretch that is cut out; no tracklet survives it
LIKELY_SCORE, SAME_BOX = 0.5, 0.25  # a likely box has moved if an edge has by this share of its height
SAME_CLOCK_S = 0.1  # a few seconds of footage cannot tell a smaller change
ALIGNED_BOXES = 200  # of each camera, by which a better rig is laid on the floor of the last
# The schedule is a choice of waiting time against cost. It counts footage in which somebody walks.
FIRST_TRY_S, LONGEST_WAIT_S, BACK_OFF = 5.0, 30.0, 0.25  # a wait is this share of the time since the cameras changed
PATIENCE_S = 20.0  # after this, a map starts with any two cameras; after three times as long, with one
PROVISIONAL_S = 90.0
STILL_WORTH = 0.2  # of footage in which people only stand
REST = 9.0  # times as long as a check took passes before the next, so that checks take a tenth of a core at most


class Segment(NamedTuple):
    start_s: float  # of footage
    end_s: float
    sightings: Sightings
    walking: bool  # somebody walks


class SlidingWindow:
    """The latest sightings that can place cameras. Hours with nobody about do not empty it."""

    def __init__(self) -> None:
        self.segments: deque[Segment] = deque()
        self.footage_s = 0.0
        self._open: list[Sightings] = []
        self._opened_s = 0.0
        self._origins_s: dict[str, float] = {}  # clocks may differ, so each counts from the footage when it joined
        self._kept_s: dict[str, float] = {}

    def add(self, sightings: Sightings) -> Segment | None:
        """Gives the segment that these sightings complete, if they do."""
        keep, before_s = np.zeros(len(sightings.frame_time_s), bool), self.footage_s
        frames = zip(sightings.frame_camera.tolist(), sightings.frame_time_s.tolist(), strict=True)
        for frame, (camera, time_s) in enumerate(frames):
            name = sightings.cameras[camera]
            self.footage_s = max(self.footage_s, time_s - self._origins_s.setdefault(name, time_s - before_s))
            if time_s >= self._kept_s.get(name, -np.inf) + SHORTEST_STEP_S:
                keep[frame], self._kept_s[name] = True, time_s
        if keep.any():
            if not self._open:
                self._opened_s = max(before_s, self.footage_s - float(np.ptp(sightings.frame_time_s)))
            self._open.append(replace(sightings, pose_features=None, person_id=None).keep_frames(keep))
        if not self._open or self.footage_s < self._opened_s + SEGMENT_S:
            return None
        joined, self._open = Sightings.concatenate(self._open), []
        segment = Segment(self._opened_s, self.footage_s, joined, _somebody_walks(joined))
        self.segments.append(segment)
        self._trim()
        return segment

    def _trim(self) -> None:
        kept: deque[Segment] = deque()
        room_s, room = KEPT_S, max(BOXES_PER_CAMERA * len(self.segments[-1].sightings.cameras), FEWEST_BOXES)
        for segment in reversed(self.segments):
            if min(room_s, room) > 0 and (segment.walking or segment.end_s > self.footage_s - RECENT_S):
                kept.appendleft(segment)
                room_s, room = (
                    room_s - segment.walking * (segment.end_s - segment.start_s),
                    room - len(segment.sightings),
                )
        self.segments = kept


def spliced(segments: Sequence[Segment]) -> Sightings:
    """Each gap is cut out of all clocks alike, so that they differ as they did. The last segment keeps its times."""
    parts, shift_s, next_s = [], 0.0, segments[-1].end_s
    for segment in reversed(segments):
        shift_s, next_s = shift_s + max(next_s - segment.end_s - PAUSE_S, 0), segment.start_s
        parts.append(replace(segment.sightings, frame_time_s=segment.sightings.frame_time_s + shift_s))
    joined = Sightings.concatenate(parts)
    return joined.of_cameras([joined.cameras[camera] for camera in np.unique(joined.frame_camera)])


def _somebody_walks(sightings: Sightings) -> bool:
    """Whether a camera's last frame has a likely box where its first has none."""
    starts, bounds = sightings.frame_starts, np.flatnonzero(np.diff(sightings.frame_camera, prepend=-1, append=-1))
    for first, end in pairwise(bounds):
        before, rows = sightings.boxes[starts[first] : starts[first + 1]], slice(starts[end - 1], starts[end])
        after = sightings.boxes[rows][~(sightings.score[rows] < LIKELY_SCORE)]
        apart = abs(after[:, None] - before).max(axis=2).min(axis=1, initial=np.inf)
        if (apart > SAME_BOX * (after[:, 3] - after[:, 1])).any():
            return True
    return False


class Request(NamedTuple):
    segments: Sequence[Segment]
    known: Rig  # every camera, with the last pose that it had
    provisional: Mapping[str, Camera]  # placed from little footage, as they were before that
    moving: frozenset[str]
    stated: Sequence[Camera]  # with mounts that are their own word, and not the user's


class Result(NamedTuple):
    fixed: Rig  # those of the segments, in the frame of the known ones. One that has not changed is the same object
    moving: frozenset[str]
    priors: Priors  # of the moving ones
    stature_m: float  # that people have, by the heights of the cameras
    rejected: frozenset[str]  # stated mounts that the people contradict. With any, the rest is empty
    cost_s: float


def calibrate_window(request: Request) -> Result:
    began_s, seen = time.perf_counter(), spliced(request.segments)
    moving = request.moving | shaky_cameras(seen)
    stated = [camera for camera in request.stated if camera.name in seen.cameras]
    if rejected := frozenset(camera.name for camera in stated if not mount_fits_people(camera, seen)):
        return Result(Rig(()), moving, {}, ASSUMED_STATURE_M, rejected, 0.0)
    names = [name for name in seen.cameras if name not in moving]
    with threadpool_limits(1, "blas"):
        fixed = _placed(seen.of_cameras(names), request) if names else Rig(())
        others = [without_place(request.known[name]) for name in seen.cameras if name in moving]
        # A few odd boxes must not end a live map.
        priors, _, stature_m = (
            find_priors(seen, fixed.placed, others, strict=False) if others else ({}, seen, ASSUMED_STATURE_M)
        )
    return Result(fixed, moving, priors, stature_m, frozenset(), time.perf_counter() - began_s)


def _placed(seen: Sightings, request: Request) -> Rig:
    known, provisional = request.known, request.provisional
    placed = {camera.name for camera in known.placed}
    present = placed & set(seen.cameras)
    if not placed:
        return _as_of_now(on_reference_clock(calibrate_fixed(seen, known)), known, seen)
    if not present:
        return Rig(tuple(replace(known[name], verdict=Refusal.OTHER_GROUP.verdict()) for name in seen.cameras))
    held = bool(present - provisional.keys())
    if present & provisional.keys() and (held or placed == present):
        given = replace(known, cameras=tuple(provisional.get(camera.name, camera) for camera in known.cameras))
        found = _as_of_now(calibrate_fixed(seen, given), given, seen)
        if present <= {camera.name for camera in found.placed}:
            return found if held else _in_frame_of(known, found, seen)
    return _as_of_now(calibrate_fixed(seen, known), known, seen)


def _as_of_now(found: Rig, known: Rig, seen: Sightings) -> Rig:
    """Each camera's last pose, and its clock with no drift: a minute of footage cannot tell that for days ahead."""
    cameras = []
    for camera in found.cameras:
        before, pose, now_s = known[camera.name], camera.pose_at(np.inf), seen.times_of(camera.name)[-1]
        offset_s = float(camera.reference_time(now_s) - now_s)
        if pose is None:
            verdict = Refusal.STALE.verdict() if camera.moves else camera.verdict
            camera = replace(before, world_from_camera=None, verdict=verdict)
        elif pose is before.world_from_camera and abs(before.reference_time(now_s) - now_s - offset_s) < SAME_CLOCK_S:
            camera = before
        else:
            camera = replace(camera, world_from_camera=pose, moves=())
            camera = replace(camera, time_offset_s=offset_s, clock_drift_ppm=0.0, clock_corrections=())
        cameras.append(camera)
    return replace(found, cameras=tuple(cameras))


def _in_frame_of(known: Rig, found: Rig, seen: Sightings) -> Rig:
    """The people stay where they were, so that zones do. The scale may change, and the reference clock is kept."""
    places = []
    for camera in known.placed:
        rows = np.flatnonzero(seen.camera == seen.cameras.index(camera.name))
        boxes = seen.boxes[rows[confident(seen.score[rows])]][:: 1 + len(rows) // ALIGNED_BOXES]
        feet = np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]])
        places.append([each.lift(feet) @ (1, 1j) for each in (found[camera.name], camera)])
    new_m, old_m = (both := np.concatenate(places, axis=1))[:, np.isfinite(both).all(axis=0)]
    change = Sim2.fit(new_m, old_m, scaled=False)
    for _ in range(3):  # with Cauchy weights, since feet near the horizon land anywhere
        change = Sim2.fit(new_m, old_m, 1 / (0.01 + abs(change(new_m) - old_m) ** 2), scaled=False)
    late_s = known.reference.time_offset_s - found[known.reference.name].time_offset_s
    cameras = (
        replace(each.moved(*change), time_offset_s=each.time_offset_s + late_s) if each.placed else each
        for each in found.cameras
    )
    return replace(change.rig(found), cameras=tuple(cameras))


def same_pose(one: Camera, other: Camera) -> bool:
    """By value, since a rig may come from another process."""
    ours, theirs = one.world_from_camera, other.world_from_camera
    return ours is theirs if ours is None or theirs is None else np.array_equal(ours, theirs)


class OnlineCalibrator:
    def __init__(self, rig: Rig | None, moving: Collection[str] | bool, executor: Executor | None) -> None:
        """`moving` is True if all cameras move. Without an executor, each try runs at once."""
        self.rig = Rig(())  # every camera met so far. A moving one has no pose
        self.moving: set[str] = set() if isinstance(moving, bool) else set(moving)
        self.follow_newcomers, self._all_move = False, moving is True
        self.result: Result | None = None
        self.trouble = ""
        self._executor, self._window = executor, SlidingWindow()
        self._cameras: dict[str, Camera] = {}
        self._last_placed: dict[str, Camera] = {}  # a camera that is doubted may agree again
        self._provisional: dict[str, tuple[Camera, float]] = {}  # as it was before it was placed, and when that was
        self._stated: dict[str, Camera] = {}  # introduced with a mount
        self._rejected: set[Mount | None] = set()
        self._walked_s = self._changed_s = self._tried_s = 0.0
        self._pending: Future[Result] | None = None
        self._outdated, self._rested_at = False, 0.0
        if rig:
            self.adopt(rig)

    def adopt(self, rig: Rig) -> None:
        """What it places is taken to be sure. Cameras that it leaves out stay as they are."""
        for camera in rig.cameras:
            if camera.travels or self._all_move:
                self.moving.add(camera.name)
            if camera.name in self.moving:
                camera = without_place(replace(camera, verdict=None))
            elif camera.moves or camera.clock_corrections:
                camera = replace(camera, world_from_camera=camera.pose_at(np.inf), moves=(), clock_corrections=())
            self._cameras[camera.name] = camera
            self._forget(camera.name)
        self._changed(rig, restart=False)

    def move_frame(self, change: Sim2 | None) -> None:
        """Before a rig in another frame is adopted. With no `change`, no pose can be kept."""
        for name, camera in (self._cameras | self._last_placed).items():
            if camera.placed:
                before = self._provisional.setdefault(name, (without_place(camera), self._walked_s))[0]
                self._cameras[name] = camera.moved(*change) if change and self._cameras[name].placed else before
        self._provisional = {name: each for name, each in self._provisional.items() if self._cameras[name].placed}
        self._last_placed, self._changed_s = {}, self._walked_s

    def introduce(self, camera: Camera, moves: bool) -> None:
        """What is known of the camera already is kept."""
        known = before = self._cameras.get(camera.name)
        moving = len(self.moving)
        if known is None and len(self._cameras) >= MOST_CAMERAS:
            raise InputError(f"Camera {camera.name} is one too many: one map can have {MOST_CAMERAS}.")
        if known and tuple(known.image_size) != tuple(camera.image_size):
            self._window, known = SlidingWindow(), None  # it is another camera now
            self._forget(camera.name)
        if camera.mount in self._rejected:
            camera = replace(camera, mount=None)
        if known is None or not known.placed:
            if camera.mount and camera.mount != (known and known.mount):
                self._stated[camera.name] = replace(camera, world_from_camera=None)
            old = known or camera
            known = replace(old, lens=camera.lens or old.lens, mount=camera.mount or old.mount, world_from_camera=None)
        self._cameras[camera.name] = known
        if moves or self._all_move or self.follow_newcomers or camera.name in self.moving:
            self._set_moving(camera.name)
        if before is None or len(self.moving) > moving or not _same(before, self._cameras[camera.name]):
            self._changed(self.rig)

    def offer(self, sightings: Sightings) -> None:
        for name, (width, height) in zip(sightings.cameras, sightings.image_sizes.tolist(), strict=True):
            if name not in self._cameras or tuple(self._cameras[name].image_size) != (width, height):
                self.introduce(Camera(name, (width, height)), moves=False)
        if (segment := self._window.add(sightings)) and len(segment.sightings):
            self._walked_s += (segment.end_s - segment.start_s) * (1 if segment.walking else STILL_WORTH)
        if not self._pending and self._is_due():
            self._tried_s, self._outdated, self._pending = self._walked_s, False, self._submit()
        if self._pending and self._pending.done():
            done, self._pending = self._pending, None
            try:
                self._accept(done.result())
            except InputError as error:
                if self._executor is None:
                    raise
                self.trouble = str(error)
                log.warning("The cameras could not be placed. %s", error)

    def _is_due(self) -> bool:
        settled = self._walked_s - self._changed_s > PROVISIONAL_S
        if not self._window.segments or (self._executor and settled and time.monotonic() < self._rested_at):
            return False
        wait_s = np.clip(BACK_OFF * (self._tried_s - self._changed_s), FIRST_TRY_S / 2, LONGEST_WAIT_S)
        if not (self._provisional or self.moving or len(self.rig.placed) < len(self._cameras)):
            wait_s = LONGEST_WAIT_S if self._tried_s else 2 * FIRST_TRY_S  # a kept rig may be out of date
        return bool(self._walked_s >= max(self._tried_s + wait_s, self._changed_s + FIRST_TRY_S))

    def _submit(self) -> Future[Result]:
        known = replace(self.rig, cameras=tuple((self._cameras | self._last_placed).values()))
        provisional = {name: before for name, (before, _) in self._provisional.items()}
        request = Request(
            tuple(self._window.segments), known, provisional, frozenset(self.moving), (*self._stated.values(),)
        )
        if self._executor:
            return self._executor.submit(calibrate_window, request)
        done: Future[Result] = Future()
        done.set_result(calibrate_window(request))
        return done

    def _accept(self, result: Result) -> None:
        self._rested_at, self.trouble = time.monotonic() + REST * result.cost_s, ""
        if self._outdated:
            return
        self.result, before = result, dict(self._cameras)
        for name in result.moving - self.moving:
            self._set_moving(name)
        for name in result.rejected:
            self._rejected.add(self._stated.pop(name).mount)
            self._cameras[name] = replace(self._provisional.pop(name, (self._cameras[name],))[0], mount=None)
        if self._tried_s > self._changed_s + PROVISIONAL_S:
            self._stated.clear()  # they have suited for long enough
        found = result.fixed
        if not self.rig.placed and not self._last_placed and not self._worth_starting(found):
            found = Rig(tuple(each for each in found.cameras if not each.placed))
        for camera in found.cameras:
            self._accept_camera(camera, alone=len(found.placed) < 2)
        if any(not _same(camera, before[name]) for name, camera in self._cameras.items()):
            links = {link.cameras: link for link in (*self.rig.links, *found.links)}
            scale, platforms = (found.scale, found.platforms) if found.placed else (self.rig.scale, self.rig.platforms)
            scale = replace(scale, advice=scale.advice and "pin the map to known points")  # it takes no lengths
            self._changed(
                replace(self.rig, links=tuple(links.values()), scale=scale, platforms=platforms), restart=False
            )

    def _worth_starting(self, found: Rig) -> bool:
        needed_s = 0 if len(found.placed) == len(found.cameras) else PATIENCE_S * (1 if len(found.placed) > 1 else 3)
        return self._walked_s - self._changed_s >= needed_s

    def _accept_camera(self, camera: Camera, alone: bool) -> None:
        name, before = camera.name, self._cameras[camera.name]
        last = self._last_placed.pop(name, before)
        if not camera.placed and last.placed:
            self._last_placed[name] = last
            self._changed_s = self._walked_s if before.placed else self._changed_s
        elif camera.placed and not same_pose(camera, last):
            unplaced = replace(last, world_from_camera=None, verdict=None)
            self._provisional.setdefault(name, (unplaced, self._walked_s))
        if (
            name in self._provisional
            and camera.placed
            and not alone
            and self._tried_s > self._provisional[name][1] + PROVISIONAL_S
        ):
            self._forget(name)
        self._cameras[name] = before if _same(camera, before) else camera

    def _forget(self, name: str) -> None:
        for table in (self._provisional, self._last_placed, self._stated):
            table.pop(name, None)

    def _set_moving(self, name: str) -> None:
        if name not in self.moving and len(self.moving) >= MOST_MOVING:
            raise InputError(f"Camera {name} moves, and one map can have {MOST_MOVING} that do.")
        self.moving.add(name)
        camera = self._provisional.pop(name, (self._last_placed.pop(name, self._cameras[name]),))[0]
        self._cameras[name] = without_place(replace(camera, verdict=None))

    def _changed(self, like: Rig, restart: bool = True) -> None:
        self.rig = replace(like, cameras=tuple(self._cameras[name] for name in sorted(self._cameras)))
        self._outdated = True
        self._changed_s = self._walked_s if restart else self._changed_s


def _same(one: Camera, other: Camera) -> bool:
    fields = ("image_size", "lens", "mount", "time_offset_s", "verdict")
    return same_pose(one, other) and all(getattr(one, name) == getattr(other, name) for name in fields)
