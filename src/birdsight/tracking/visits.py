"""Hand-over as time goes on: the latest visits are kept, and linked as in hindsight when somebody new has appeared."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core import Array, Tracks
from birdsight.tracking.handover import VISIT, describe, ends_of, hand_over, traits_of
from birdsight.tracking.reidentification import MOST_CROPS, Samples

MOST_ABSENT, FORGOTTEN_S = 128, 3600.0  # docs/privacy.md promises these
SAMPLE_S, YOUNG_S = 1.0, 3.0  # a newcomer is looked at so often, and keeps their id from this age on


class Visited(NamedTuple):
    """V visits, in the order in which they began."""

    come: Array  # (V,) END
    gone: Array
    traits: Array  # (V, 5)
    cues: Sequence[Samples]

    def handed_over(self, span_s: tuple[float, float]) -> Array:
        """For each, the one that it continues, or -1."""
        visits = np.zeros(len(self.come), VISIT)
        visits["come"], visits["gone"] = self.come, self.gone
        describe(visits, self.traits)
        return hand_over(visits, self.cues, span_s) if len(visits) else np.empty(0, np.int64)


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
        self.forget(time_s, set(ids.tolist()), MOST_ABSENT)

    def extend(self, ids: Array, visited: Visited, start_s: float) -> None:
        """With visits that were followed from `start_s` on. Some go on from earlier ones; one with id 0 is left out."""
        self._start_s = self._start_s if self._visits else start_s
        for own, come, gone, traits in zip(ids.tolist(), *visited[:3], strict=True):
            if own:
                visit = self._visits.setdefault(own, _Visit(come.copy()))
                visit.gone, visit.traits = gone.copy(), visit.traits + traits
        for cue, samples in enumerate(visited.cues):
            self.add_crops(cue, samples._replace(owner=ids[samples.owner]))

    def forget(self, time_s: float, present: set[int], most: int) -> list[int]:
        """Gives those that are no longer kept."""
        absent, gone = sorted(self._visits.keys() - present, key=lambda own: self._visits[own].gone["time_s"]), []
        for place, own in enumerate(absent):
            if place < len(absent) - most or self._visits[own].gone["time_s"] < time_s - FORGOTTEN_S:
                self._start_s = max(self._start_s, float(self._visits.pop(own).gone["time_s"]))
                self._people.pop(own, None)
                gone.append(own)
        return gone

    def is_continued(self, own: int) -> bool:
        return own in self._visits and self._visits[own].is_continued

    def link(self, time_s: float, ids: Array) -> None:
        ages_s = {own: time_s - self._visits[own].come["time_s"] for own in ids.tolist() if own not in self._people}
        young = {own for own, age_s in ages_s.items() if YOUNG_S / 2 < age_s < YOUNG_S}
        if young and len(self._visits) > len(ids):
            for own, before in self.predecessors(young, time_s, ids).items():
                self._people[own] = self._people.get(before, before)

    def predecessors(self, new: Collection[int], time_s: float, present: ArrayLike = ()) -> dict[int, int]:
        """The visit that each of the `new` ones continues, if any."""
        keys = sorted(self._visits, key=lambda own: self._visits[own].come["time_s"])
        listed, found = [self._visits[own] for own in keys], {}
        come, gone, traits = (np.array([getattr(each, name) for each in listed]) for name in Visited._fields[:3])
        gone["time_s"][np.isin(keys, present)] = time_s
        befores = Visited(come, gone, traits, _cues(listed)).handed_over((self._start_s, time_s))
        for own, before in zip(keys, befores.tolist(), strict=True):
            if own in new and before >= 0 and not listed[before].is_continued:
                found[own], listed[before].is_continued = keys[before], True
        return found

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
