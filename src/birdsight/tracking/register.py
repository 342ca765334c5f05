"""The ids of the online tracker's people."""

import numpy as np

from birdsight.association.compiled import Record, inner, kernel, variable
from birdsight.core import Array
from birdsight.tracking.agreement import alike
from birdsight.tracking.beliefs import WORK
from birdsight.tracking.identities import OVERLAP_S, REMEMBERED, same_person
from birdsight.tracking.linking import LONGEST_GAP_S
from birdsight.tracking.motion import BELIEF

MISSED_S = 0.7  # after this, a track that overlapped a newer one is taken to have ended
YOUNG_S = 3.0  # a track this new may still turn out to be somebody known

PERSON = np.dtype([("belief", BELIEF), ("id", "i8"), ("known", "i8")], align=True)


class Register:
    """Gives ids to the online tracker's tracks, and remembers the people who have gone."""

    def __init__(self) -> None:
        self.people = np.zeros(REMEMBERED, PERSON)
        self._issued = 0
        self._work = np.zeros(1, WORK)

    def name(self, tracks: Array, time_s: float, habits: Array) -> None:
        if len(self.people) < REMEMBERED // 2 + len(tracks):
            self.people = np.concatenate([self.people, np.zeros(len(tracks), PERSON)])
        self._issued = _name(tracks, self.people, self._issued, time_s, habits, self._work)


@inner
def _recognise(tracks: Array, row: int, people: Array, absent: int, habits: Record, work: Record) -> int:
    """The slot of the person whom a track has found again, or -1."""
    track, belief, surest_stranger = tracks[row], tracks[row].belief, 0.0
    for other in range(len(tracks)):
        if other != row and tracks[other].shown:
            twin = tracks[other].belief
            likeness = alike(twin.look, twin.look_weight, belief.look, belief.look_weight, habits)
            surest_stranger = max(surest_stranger, likeness)
    gone_by_s = max(track.born_s, min(track.born_s + OVERLAP_S, belief.time_s - MISSED_S))
    best, best_odds = -1, 0.0
    for slot in range(len(people)):
        if people[slot].id > 0 and people[slot].belief.time_s < gone_by_s:
            odds = same_person(people[slot].belief, belief, absent, surest_stranger, habits, work)
            if odds > best_odds:
                best, best_odds = slot, odds
    return best


@inner
def _vacancy(people: Array) -> int:
    """An empty slot, or else that of whoever has been gone longest."""
    oldest = 0
    for slot in range(len(people)):
        if people[slot].id == 0:
            return slot
        if people[slot].belief.time_s < people[oldest].belief.time_s:
            oldest = slot
    return oldest


@kernel
def _name(tracks: Array, people: Array, issued: int, time_s: float, habits: Array, works: Array) -> int:
    absent = variable(1)
    for slot in range(len(people)):
        absent += people[slot].id > 0 and people[slot].belief.time_s < time_s - LONGEST_GAP_S
    for row in range(len(tracks)):
        track = tracks[row]
        if track.id > 0 and people[track.slot].id == track.id and track.fix >= 0:
            people[track.slot].belief = track.belief
    for row in range(len(tracks)):
        track = tracks[row]
        young = track.id > 0 and time_s - track.born_s < YOUNG_S and not people[track.slot].known
        if not track.shown or track.fix < 0 or not (track.id == 0 or young):
            continue
        slot = _recognise(tracks, row, people, absent, habits[0], works[0])
        if slot >= 0:
            for other in range(len(tracks)):
                if tracks[other].id == people[slot].id:  # it has been waiting in the wrong place
                    tracks[other].id, tracks[other].shown, tracks[other].belief.log_odds = 0, 0, -30.0
            if track.id > 0:
                people[track.slot].id = 0
            track.id, track.slot, people[slot].known = people[slot].id, slot, 1
        elif track.id == 0:
            issued, slot = issued + 1, _vacancy(people)
            track.id, track.slot, people[slot].id, people[slot].known = issued, slot, issued, 0
        people[track.slot].belief = track.belief
    return issued
