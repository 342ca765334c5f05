"""Running totals of footfall and dwell, for tracks that come in pieces and may never end."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from shapely.geometry.base import BaseGeometry

from birdsight.analytics.events import is_line
from birdsight.analytics.visits import Counted, VisitCounter
from birdsight.core import Tracks


@dataclass
class _Tally:
    kinds: Counter[str] = field(default_factory=Counter)
    people: set[int] = field(default_factory=set)
    dwell_s: float = 0.0


class Totals:
    """At any moment, they are what `measure` gives for all rows so far, if nobody is staff."""

    def __init__(self, shapes: Mapping[str, BaseGeometry]) -> None:
        self._shapes, self._counter = shapes, VisitCounter(shapes)
        self._tallies = {name: _Tally() for name in shapes}

    def update(self, tracks: Tracks) -> None:
        _add(self._counter.update(*self._counter.steps(tracks)), self._tallies)

    def figures(self) -> dict[str, dict[str, float | None]]:
        """By shape, under the names of the columns of `Stats`."""
        pending = {name: _Tally() for name in self._tallies}
        _add(self._counter.pending(), pending)
        figures: dict[str, dict[str, float | None]] = {}
        for name, shape in self._shapes.items():
            sure, rest = self._tallies[name], pending[name]
            kinds, dwell_s = sure.kinds + rest.kinds, sure.dwell_s + rest.dwell_s
            figures[name] = {"people": len(sure.people) + len(rest.people - sure.people)}
            if is_line(shape):
                figures[name] |= {way: kinds[way] for way in ("left_to_right", "right_to_left")}
            else:
                mean_s = round(dwell_s / kinds["visit"], 3) if kinds["visit"] else None
                figures[name] |= {"visits": kinds["visit"], "total_dwell_s": round(dwell_s, 3), "mean_dwell_s": mean_s}
        return figures


def _add(counted: Counted, tallies: Mapping[str, _Tally]) -> None:
    for crossing in counted.crossings:
        tallies[crossing.name].kinds[crossing.kind] += 1
        tallies[crossing.name].people.add(crossing.id)
    for visit in counted.visits:
        tallies[visit.name].kinds["visit"] += 1
        tallies[visit.name].people.add(visit.id)
        tallies[visit.name].dwell_s += visit.leave_s - visit.enter_s
