"""Registration, fusion and tracking together: one instant at a time, or a whole recording with hindsight."""

from collections import deque

import numpy as np

from birdsight.association.people import INDEPENDENT_S, POINT_FOUND, point_fixes
from birdsight.core import ASSUMED_STATURE_M, Array, InputError, Rig, Sightings, Tracks
from birdsight.core.arrays import run_starts
from birdsight.fusion.cues import LESSON_S, Cues
from birdsight.fusion.fuser import Fused, Fuser
from birdsight.fusion.schedule import Schedule, Viewpoints, schedule
from birdsight.registration import calibrate
from birdsight.tracking.hindsight import Hindsight
from birdsight.tracking.motion import VX
from birdsight.tracking.online import Tracker
from birdsight.tracking.output import check_area, join_tracks, within

SWEEPS = 2
LATEST_S = 1.0  # frames that arrive this late are dropped; later still, the clock has gone back

FIRST_TRY_S = 5.0  # of footage before the first calibration; each wait is half as long again as the last
LONGEST_WAIT_S = 30.0
PATIENCE_S = 60.0  # after this, the map starts without the cameras that are not placed yet
GATHERED_S = 180.0
GATHERED_ROWS = 200_000  # boxes and frames


class Mapper:
    """A live map. It never looks ahead. Without a rig, it gathers sightings until it can place the cameras."""

    def __init__(self, rig: Rig | None = None, *, area: Array | None = None) -> None:
        self.rig: Rig | None = None
        self._area = check_area(area)
        self._tracker = Tracker()
        self._lesson_s = -np.inf
        self._surveyor = None if rig else _Surveyor()
        if rig:
            self._adopt(rig)

    def update(self, sightings: Sightings) -> Tracks:
        """Takes the frames of one instant, or of several in a row, and returns the people at each."""
        if self._surveyor and (found := self._surveyor.offer(sightings, self.rig)):
            self._adopt(found)
        if self.rig is None:
            return join_tracks([])
        plan, tracker, cues, people = schedule(sightings, self._viewpoints, causal=True), self._tracker, self._cues, []
        for time_s, (frames, boxes) in zip(plan.times_s.tolist(), plan, strict=True):
            if time_s < tracker.time_s - LATEST_S:
                raise InputError(f"Sightings must come in order of time, but {time_s} s follows {tracker.time_s} s.")
            if time_s <= tracker.time_s:
                continue
            expected, rows, view = tracker.expect(time_s), plan.rows[boxes], plan.view[boxes]
            fused = self._fuser.fuse(
                frames, plan.pixels[boxes], plan.scores[boxes], expected, tracker.newcomers_per_m2, tracker.news
            )
            cues.add_looks(fused, sightings, rows, view)
            cues.add_facing(fused, sightings, rows, view)
            tracker.habits["stature_m"] = self._fuser.stature_m
            track = tracker.update(fused.fixes, expected)
            people.append(tracker.people(fused.fixes))
            if sightings.appearance is not None or sightings.pose_features is not None:
                self._teach(fused, sightings, rows, view, tracker.tracks[track])
        return within(join_tracks(people), self._area)

    def _teach(self, fused: Fused, sightings: Sightings, rows: Array, view: Array, tracks: Array) -> None:
        person = np.where(tracks["shown"], tracks["key"], -1)
        self._cues.note(fused, sightings, rows, view, person, tracks["now"]["mean"][:, VX:] @ (1, 1j))
        if self._tracker.time_s >= self._lesson_s + LESSON_S:
            self._lesson_s = self._tracker.time_s
            self._tracker.change_looks(self._cues.learn(), self._cues.look_spread)

    def _adopt(self, rig: Rig) -> None:
        self.rig, self._viewpoints = rig, Viewpoints(rig)
        self._fuser, self._cues = Fuser(self._viewpoints.views), Cues(self._viewpoints.views)


class _Surveyor:
    """Keeps the latest sightings, and tries now and then to place the cameras from them."""

    def __init__(self) -> None:
        self._parts: deque[tuple[float, Sightings]] = deque()
        self._size = 0
        self._clocks: dict[str, float] = {}  # they may differ, so each is counted from its own start
        self._footage_s, self._next_try_s = 0.0, FIRST_TRY_S

    def offer(self, sightings: Sightings, rig: Rig | None) -> Rig | None:
        """A rig that places more cameras than `rig` and keeps its frame, or None."""
        for camera, time_s in zip(sightings.frame_camera.tolist(), sightings.frame_time_s.tolist(), strict=True):
            self._footage_s = max(self._footage_s, time_s - self._clocks.setdefault(sightings.cameras[camera], time_s))
        placed = {camera.name for camera in rig.placed} if rig else set()
        if placed >= self._clocks.keys():
            self._parts.clear()
            self._size = 0
            return None
        self._parts.append((self._footage_s, sightings))
        self._size += len(sightings) + len(sightings.frame_time_s)
        while len(self._parts) > 1 and (self._size > GATHERED_ROWS or self._parts[0][0] < self._footage_s - GATHERED_S):
            _, oldest = self._parts.popleft()
            self._size -= len(oldest) + len(oldest.frame_time_s)
        if self._footage_s < self._next_try_s:
            return None
        self._next_try_s = self._footage_s + min(max(self._footage_s / 2, FIRST_TRY_S), LONGEST_WAIT_S)
        gathered = Sightings.concatenate([part for _, part in self._parts])
        if not len(gathered):
            return None
        try:
            found = calibrate(gathered, rig)
        except InputError:  # too few people so far
            return None
        complete = len(found.placed) == len(self._clocks)
        return found if len(found.placed) > len(placed) and (complete or self._footage_s > PATIENCE_S) else None


def track_recording(sightings: Sightings, rig: Rig, *, online: bool = False, area: Array | None = None) -> Tracks:
    """`area` is an (N, 2) polygon in metres; people outside it are left out."""
    if online:
        return Mapper(rig, area=area).update(sightings)
    area, viewpoints = check_area(area), Viewpoints(rig)
    plan = schedule(sightings, viewpoints, causal=False)
    if not len(plan.rows):
        return join_tracks([])
    cues = Cues(viewpoints.views)
    fused, hindsight = look_back(sightings, plan, cues)
    cues.add_facing(fused, sightings, plan.rows, plan.view)
    return within(hindsight.tracks(), area)


def look_back(sightings: Sightings, plan: Schedule, cues: Cues) -> tuple[Fused, Hindsight]:
    """Tracks online, links the result, and fuses again: now with both sides of each instant, and all that was learnt."""
    fuser, tracker, parts, keys = Fuser(cues.views), Tracker(), [], []
    for time_s, (frames, boxes) in zip(plan.times_s.tolist(), plan, strict=True):
        expected = tracker.expect(time_s)
        fused = fuser.fuse(
            frames, plan.pixels[boxes], plan.scores[boxes], expected, tracker.newcomers_per_m2, tracker.news
        )
        tracker.habits["stature_m"] = fuser.stature_m
        track = tracker.update(fused.fixes, expected)
        parts.append(fused)
        keys.append(tracker.tracks["key"][track])
    fused, instant = Fused.concatenate(parts), np.repeat(np.arange(len(parts)), [len(key) for key in keys])
    hindsight = Hindsight(plan.times_s, instant, fused.fixes, np.concatenate(keys), tracker.habits, SWEEPS)

    if sightings.appearance is not None or sightings.pose_features is not None:
        lesson = (plan.times_s[instant] - plan.times_s[0]) // LESSON_S
        person = np.where(hindsight.real, hindsight.path + len(instant) * lesson.astype(int), -1)
        cues.note(fused, sightings, plan.rows, plan.view, person, hindsight.velocities())
        cues.learn()
        tracker.habits["look_spread"] = cues.look_spread

    expected, path, bounds = hindsight.expectations()
    news, parts = np.minimum(hindsight.elapsed_s / INDEPENDENT_S, 1.0), []
    for now, (frames, boxes) in enumerate(plan):
        awaited, newcomers = expected[bounds[now] : bounds[now + 1]], hindsight.newcomers_per_m2[now]
        parts.append(fuser.fuse(frames, plan.pixels[boxes], plan.scores[boxes], awaited, newcomers, news[now]))
    fused, instant = Fused.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part.fixes) for part in parts])
    cues.add_looks(fused, sightings, plan.rows, plan.view)
    key, awaited = -1 - np.arange(len(instant)), fused.expectation >= 0
    key[awaited] = path[(bounds[instant] + fused.expectation)[awaited]]
    return fused, Hindsight(plan.times_s, instant, fused.fixes, key, tracker.habits, SWEEPS)


def track_points(time_s: Array, xy_m: Array, *, online: bool = False, area: Array | None = None) -> Tracks:
    """Tracks another detector's floor points. A row with no place marks an instant with nobody."""
    area, xy_m = check_area(area), np.asarray(xy_m, float).reshape(-1, 2)
    times_s, instant = np.unique(np.asarray(time_s, float), return_inverse=True)
    rows = np.unique(np.column_stack([instant, xy_m])[np.isfinite(xy_m).all(axis=1)], axis=0)
    if not len(rows):
        return join_tracks([])
    instant, fixes = rows[:, 0].astype(np.int64), point_fixes(rows[:, 1:], ASSUMED_STATURE_M)
    tracker, bounds, people, keys = Tracker(), run_starts(instant, len(times_s)), [], []
    for now, present in enumerate(np.split(fixes, bounds[1:-1])):
        expected = tracker.expect(float(times_s[now]))
        expected["log_unseen"] = np.log(1 - POINT_FOUND)
        track = tracker.update(present, expected)
        keys.append(tracker.tracks["key"][track])
        if online:
            people.append(tracker.people(present))
    if online:
        return within(join_tracks(people), area)
    return within(Hindsight(times_s, instant, fixes, np.concatenate(keys), tracker.habits, 2 * SWEEPS).tracks(), area)
