"""Online hand-over: the latest visits are kept, and linked as in hindsight whenever somebody new has appeared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from birdsight.core import Array, Tracks
from birdsight.tracking.handover import VISIT, describe, ends_of, hand_over, traits_of
from birdsight.tracking.reidentification import MOST_CROPS, Samples

MOST_ABSENT, FORGOTTEN_S = 128, 3600.0  # docs/privacy.md promises these
SAMPLE_S, YOUNG_S = 1.0, 3.0  # a newcomer is looked at so often, and keeps their id from this age on


@dataclass
class _Visit:
    come: Array  # END
    crops: dict[int, list[tuple[int, Array]]] = field(default_factory=dict)  # of each cue: cameras and descriptors
    traits: Array = field(default_factory=lambda: np.zeros(5))
    gone: Array = field(default_factory=lambda: np.zeros(0))
    is_continued: bool = False


class Visits:
    """By the tracker's ids."""

    def __init__(self) -> None:
        self._visits: dict[int, _Visit] = {}
        self._people: dict[int, int] = {}  # the ids that have been handed over
        self._start_s, self._due_s = np.inf, -np.inf

    def is_due(self, time_s: float) -> bool:
        return time_s >= self._due_s

    def add_crops(self, cue: int, samples: Samples) -> None:
        """Their owners are the tracker's ids."""
        for owner, camera, descriptor in zip(
            samples.owner.tolist(), samples.camera.tolist(), samples.descriptors, strict=True
        ):
            if visit := self._visits.get(owner):
                crops = visit.crops.setdefault(cue, [])
                crops[:] = crops[::2] if len(crops) == 2 * MOST_CROPS else crops
                crops.append((camera, descriptor.copy()))

    def update(self, time_s: float, ids: Array, estimates: Array) -> None:
        """With the ESTIMATE of each person who is shown."""
        self._start_s, self._due_s = min(self._start_s, time_s), time_s + SAMPLE_S - 1e-3
        for own, end, traits in zip(ids.tolist(), ends_of(estimates), traits_of(estimates, SAMPLE_S), strict=True):
            visit = self._visits.setdefault(own, _Visit(end.copy()))
            visit.gone, visit.traits = end.copy(), visit.traits + traits
            if time_s < visit.come["time_s"] + YOUNG_S:  # a new track knows nothing of its course
                visit.come["velocity"] = end["velocity"]
        present = set(ids.tolist())
        absent = sorted(self._visits.keys() - present, key=lambda own: self._visits[own].gone["time_s"])
        for place, own in enumerate(absent):
            if place < len(absent) - MOST_ABSENT or self._visits[own].gone["time_s"] < time_s - FORGOTTEN_S:
                self._start_s = max(self._start_s, float(self._visits.pop(own).gone["time_s"]))
                self._people.pop(own, None)

    def link(self, time_s: float, ids: Array) -> None:
        ages_s = {own: time_s - self._visits[own].come["time_s"] for own in ids.tolist() if own not in self._people}
        young = {own for own, age_s in ages_s.items() if YOUNG_S / 2 < age_s < YOUNG_S}
        if not young or len(self._visits) == len(ids):
            return
        keys, listed = list(self._visits), list(self._visits.values())
        visits = np.zeros(len(listed), VISIT)
        visits["come"], visits["gone"] = [each.come for each in listed], [each.gone for each in listed]
        visits["gone"]["time_s"][np.isin(keys, ids)] = time_s
        describe(visits, np.array([each.traits for each in listed]))
        for own, before in zip(keys, hand_over(visits, _cues(listed), (self._start_s, time_s)).tolist(), strict=True):
            if own in young and before >= 0 and not listed[before].is_continued:
                self._people[own] = self._people.get(keys[before], keys[before])
                listed[before].is_continued = True

    def change_frame(self, moved: Callable[[Array], Array], jacobian: Array) -> None:
        for visit in self._visits.values():
            visit.traits[[0, 2]] *= jacobian[2, 2]
            for end in (visit.come, visit.gone):
                end["xy_m"], end["velocity"] = moved(end["xy_m"]), jacobian[:2, :2] @ end["velocity"]

    def renamed(self, people: Tracks) -> Tracks:
        """If the one who was thought to have gone is back too, the link was wrong, and is undone."""
        if not self._people:
            return people
        own, taken = people.id.tolist(), set[int]()
        for each in sorted(own):
            if self._people.get(each, each) in taken:
                self._people[each] = each
            taken.add(self._people.get(each, each))
        return replace(people, id=np.array([self._people.get(each, each) for each in own], np.int64)).in_order()


def _cues(visits: Sequence[_Visit]) -> list[Samples]:
    cues = []
    for cue in sorted({cue for visit in visits for cue in visit.crops}):
        rows = [(index, *crop) for index, visit in enumerate(visits) for crop in visit.crops.get(cue, ())]
        cues.append(Samples(*map(np.array, zip(*rows, strict=True))))
    return cues
