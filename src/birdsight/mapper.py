"""Registration, fusion and tracking, one instant at a time."""

import numpy as np

from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.fusion.cues import LESSON_S, Cues, can_teach
from birdsight.fusion.fuser import Fused, Fuser
from birdsight.fusion.schedule import Shots, schedule
from birdsight.fusion.viewpoints import Viewpoints
from birdsight.registration.surveyor import Surveyor
from birdsight.tracking.online import Tracker
from birdsight.tracking.output import check_area, join_tracks, within

LATEST_S = 1.0  # frames that arrive this late are dropped; later still, the clock has gone back


class Mapper:
    """A live map. It never looks ahead. Without a rig, it gathers sightings until it can place the cameras.

    `area` is an (N, 2) polygon in metres; people outside it are left out.
    """

    def __init__(self, rig: Rig | None = None, *, area: Array | None = None) -> None:
        self.rig: Rig | None = None
        self._area = check_area(area)
        self._surveyor = None if rig else Surveyor()
        self._viewpoints, self._fuser, self._cues, self._tracker = Viewpoints(), Fuser(), Cues(), Tracker()
        self._next_lesson_s = -np.inf
        if rig:
            self.adopt(rig)

    def adopt(self, rig: Rig) -> None:
        """Goes on with another rig in the same frame. The people, and what was learnt of each camera, are kept."""
        self._viewpoints.adopt(rig)
        self.rig = rig

    def update(self, sightings: Sightings) -> Tracks:
        """Takes the frames of one instant, or of several in a row, and returns the people at each."""
        if self._surveyor and (found := self._surveyor.offer(sightings, self.rig)):
            self.adopt(found)
        people = []
        for time_s, shots in schedule(sightings, self._viewpoints, causal=True) if self.rig else ():
            latest_s = self._tracker.time_s
            if time_s < latest_s - LATEST_S:
                raise InputError(f"Sightings must come in order of time, but {time_s} s follows {latest_s} s.")
            if time_s > latest_s:
                people.append(self._step(time_s, shots))
        return within(join_tracks(people), self._area)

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
        if self._tracker.time_s >= self._next_lesson_s:
            self._next_lesson_s = self._tracker.time_s + LESSON_S
            self._tracker.change_looks(self._cues.learn(), self._cues.look_spread)
