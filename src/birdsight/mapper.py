"""Registration, fusion and tracking, one instant at a time.

Fusion and tracking of a whole recording, with hindsight.
"""

from collections.abc import Collection
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from birdsight.core import Array, Camera, InputError, Rig, Sightings, Sim2, Tracks, frame_change
from birdsight.fusion import LESSON_S, Cues, Fused, Fuser, Schedule, Shots, Viewpoints, can_teach, make_schedule
from birdsight.measurement import INDEPENDENT_S
from birdsight.registration import LiveCameras
from birdsight.tracking import Hindsight, Tracker, check_area, join_tracks, within

LATEST_S = 1.0  # a camera's frame that is this much older than its last shows that its clock has gone back
LONGEST_LESSON = 8000  # boxes; learning from more at once would hold up an instant


class Mapper:
    """A live map. It never looks ahead.

    A rig that places cameras is taken as it is, unless `moving` or `survey` is given. Otherwise the mapper places the
    cameras as people walk past, refines and checks them, and follows those that move. `moving` is their names, or
    "all". With an executor as `survey`, that slow work runs there and `update` never waits for it. `area` is an (N, 2)
    polygon in metres; people outside it are left out.
    """

    def __init__(
        self,
        rig: Rig | None = None,
        *,
        area: Array | None = None,
        moving: Collection[str] | str = (),
        survey: Executor | None = None,
    ) -> None:
        self.rig: Rig | None = None  # None until a camera is placed. It is replaced whenever it changes
        self._area = check_area(area)
        self._viewpoints, self._fuser, self._cues, self._tracker = Viewpoints(), Fuser(), Cues(), Tracker()
        self._next_lesson_s = -np.inf
        self._last_frames_s: dict[str, float] = {}
        self._cameras: LiveCameras | None = None
        if moving or survey or not (rig and any(camera.stays() for camera in rig.cameras)):
            names = moving.split(",") if isinstance(moving, str) else moving
            self._cameras = LiveCameras(None, moving == "all" or names, survey)
        if rig:
            self.adopt(rig)

    @property
    def moving(self) -> tuple[Camera, ...]:
        """Where the cameras that it follows are now. One that is lost has no pose."""
        return self._cameras.moving if self._cameras else ()

    @property
    def waiting_for(self) -> str:
        """What the map lacks, in a sentence or two; empty when every camera is placed."""
        return self._cameras.waiting_for if self._cameras else ""

    def introduce(self, camera: Camera, *, moves: bool = False) -> None:
        """Tells a newcomer's lens and mount, and whether it moves."""
        if self._cameras is None:
            self._cameras = LiveCameras(self.rig, (), None)
        self._cameras.calibrator.introduce(camera, moves)

    def adopt(self, rig: Rig) -> None:
        """Goes on with another rig in the same frame. The people, and what was learnt of each camera, are kept."""
        if self._cameras:
            self._cameras.calibrator.adopt(rig)
            self._keep_up(self._cameras.calibrator.rig)
        else:
            self._viewpoints.adopt(rig)
            self.rig = rig

    def change_frame(self, rig: Rig, change: Sim2 | None = None) -> None:
        """Goes on in the frame of another rig, in which a place x + iy is `turn * place + shift_m`.

        Without a `change` of (turn, shift_m), the cameras that both rigs place tell it. If none do, all ids are new.
        """
        if not change and self.rig:
            change = frame_change(self.rig, rig)
        if self._cameras:
            self._cameras.move_frame(change)
        if change:
            self._tracker.move_frame(*change)
            self._fuser.rescale(abs(change[0]))
        else:
            self._tracker.forget()
        self.adopt(rig)

    def update(self, sightings: Sightings) -> Tracks:
        """Takes the frames of one instant, or of several in a row, and returns the people at each."""
        self._check_order(sightings)
        sightings = sightings.in_order()
        if self._cameras:
            sightings, paths = self._cameras.offer(sightings)
            rig = self._cameras.calibrator.rig
            self._keep_up(rig)
            if not (rig.placed or paths):
                return join_tracks([])
            if self._cameras.moving:
                self._viewpoints.adopt(replace(rig, cameras=(*rig.placed, *paths)))
        plan = make_schedule(sightings, self._viewpoints, causal=True)
        people = [self._step(time_s, shots) for time_s, shots in plan if time_s > self._tracker.time_s]
        return within(join_tracks(people), self._area)

    def _keep_up(self, rig: Rig) -> None:
        if rig is not self.rig and (self.rig or rig.placed or any(camera.placed for camera in self.moving)):
            self.rig = rig
            if rig.placed:
                self._viewpoints.adopt(rig)

    def _check_order(self, sightings: Sightings) -> None:
        ends = np.flatnonzero(np.diff(sightings.frame_camera, append=-1))
        for camera, time_s in zip(
            sightings.frame_camera[ends].tolist(), sightings.frame_time_s[ends].tolist(), strict=True
        ):
            last_s = self._last_frames_s.get(name := sightings.cameras[camera], time_s)
            if time_s < last_s - LATEST_S:
                raise InputError(
                    f"Sightings must come in order of time, but camera {name}'s {time_s} s follows {last_s} s."
                )
            self._last_frames_s[name] = max(time_s, last_s)

    def _step(self, time_s: float, shots: Shots) -> Tracks:
        tracker = self._tracker
        expected = tracker.expect(time_s)
        fused = self._fuser.fuse(shots, expected, tracker.newcomers_per_m2, tracker.news)
        self._cues.add_looks(fused, shots)
        self._cues.add_facing(fused, shots)
        track = tracker.update(fused.fixes, expected, self._fuser.stature_m)
        people = tracker.people(fused.fixes)
        if can_teach(shots.sightings):
            self._teach(fused, shots, track)
        return people

    def _teach(self, fused: Fused, shots: Shots, track: Array) -> None:
        """The tracks say which boxes are one person and which way they walk, and the cues learn from that."""
        self._cues.note(fused, shots, *self._tracker.labels(track))
        if self._tracker.time_s >= self._next_lesson_s or self._cues.noted > LONGEST_LESSON:
            self._next_lesson_s = self._tracker.time_s + LESSON_S
            self._tracker.change_looks(self._cues.learn(), self._cues.look_spread)


def track_recording(sightings: Sightings, rig: Rig, *, online: bool = False, area: Array | None = None) -> Tracks:
    """`area` is an (N, 2) polygon in metres; people outside it are left out."""
    if online:
        return Mapper(rig, area=area).update(sightings)
    area, plan, cues = check_area(area), make_schedule(sightings, Viewpoints(rig), causal=False), Cues()
    if not len(plan.shots.rows):
        return join_tracks([])
    fused, hindsight = look_back(plan, cues)
    cues.add_facing(fused, plan.shots)
    return within(hindsight.tracks(), area)


def look_back(plan: Schedule, cues: Cues) -> tuple[Fused, Hindsight]:
    """Tracks online and links the result. Then fuses again, with both sides of each instant and all that was learnt."""
    fuser = Fuser()
    fused, draft = _first_pass(plan, fuser)
    if can_teach(plan.shots.sightings):
        cues.note(fused, plan.shots, *draft.labels(LESSON_S))
        cues.learn()
        draft.habits["look_spread"] = cues.look_spread
    habits, expectations, newcomers_per_m2 = draft.habits, draft.expectations(), draft.newcomers_per_m2
    del fused, draft  # they are as large as what follows
    fused, instant, key = _second_pass(plan, fuser, *expectations, newcomers_per_m2)
    cues.add_looks(fused, plan.shots)
    return fused, Hindsight(plan.times_s, instant, fused.fixes, key, habits)


def _first_pass(plan: Schedule, fuser: Fuser) -> tuple[Fused, Hindsight]:
    tracker, parts, keys = Tracker(), [], []
    for time_s, shots in plan:
        expected = tracker.expect(time_s)
        parts.append(fuser.fuse(shots, expected, tracker.newcomers_per_m2, tracker.news))
        track = tracker.update(parts[-1].fixes, expected, fuser.stature_m)
        keys.append(tracker.tracks["key"][track])
    fused, instant = Fused.concatenate(parts)
    return fused, Hindsight(plan.times_s, instant, fused.fixes, np.concatenate(keys), tracker.habits, sweeps=1)


def _second_pass(
    plan: Schedule, fuser: Fuser, expected: Array, path: Array, bounds: Array, newcomers_per_m2: Array
) -> tuple[Fused, Array, Array]:
    """The new fixes, with the instant of each, and the draft's path that it grew from or a number of its own."""
    news, parts = np.minimum(np.diff(plan.times_s, prepend=-np.inf) / INDEPENDENT_S, 1.0), []
    for now, (_, shots) in enumerate(plan):
        parts.append(fuser.fuse(shots, expected[bounds[now] : bounds[now + 1]], newcomers_per_m2[now], news[now]))
    fused, instant = Fused.concatenate(parts)
    key, awaited = -1 - np.arange(len(instant)), fused.expectation >= 0
    key[awaited] = path[(bounds[instant] + fused.expectation)[awaited]]
    return fused, instant, key
