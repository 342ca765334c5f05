"""The ids of the online tracker's people."""

import numpy as np

from birdsight.association.compiled import kernel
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


@kernel
def _name(tracks: Array, people: Array, issued: int, time_s: float, all_habits: Array, works: Array) -> int:
    habits, absent = all_habits[0], 1
    for slot in range(len(people)):
        absent += people[slot].id > 0 and people[slot].belief.time_s < time_s - LONGEST_GAP_S
    for row in range(len(tracks)):
        track = tracks[row]
        if track.id > 0 and people[track.slot].id == track.id and track.fix >= 0:
            people[track.slot].belief = track.belief
    for row in range(len(tracks)):
        track, belief = tracks[row], tracks[row].belief
        young = track.id > 0 and time_s - track.born_s < YOUNG_S and not people[track.slot].known
        if not track.shown or track.fix < 0 or not (track.id == 0 or young):
            continue
        best, best_odds, oldest, surest = -1, 0.0, 0, 0.0
        for other in range(len(tracks)):
            if other != row and tracks[other].shown:
                twin = tracks[other].belief
                surest = max(surest, alike(twin.look, twin.look_weight, belief.look, belief.look_weight, habits))
        for slot in range(len(people)):
            person = people[slot]
            if people[oldest].id > 0 and (person.id == 0 or person.belief.time_s < people[oldest].belief.time_s):
                oldest = slot
            if person.id > 0 and person.belief.time_s < max(
                track.born_s, min(track.born_s + OVERLAP_S, time_s - MISSED_S)
            ):
                odds = same_person(person.belief, belief, absent, surest, habits, works[0])
                if odds > best_odds:
                    best, best_odds = slot, odds
        if best >= 0:
            for other in range(len(tracks)):
                if tracks[other].id == people[best].id:  # it has been waiting in the wrong place
                    tracks[other].id, tracks[other].shown, tracks[other].belief.log_odds = 0, 0, -30.0
            if track.id > 0:
                people[track.slot].id = 0
            track.id, track.slot, people[best].known = people[best].id, best, 1
        elif track.id == 0:
            issued += 1
            track.id, track.slot, people[oldest].id, people[oldest].known = issued, oldest, issued, 0
        people[track.slot].belief = belief
    return issued
