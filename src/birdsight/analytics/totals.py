"""Running totals of footfall and dwell, for tracks that come in pieces and may never end."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shapely.geometry.base import BaseGeometry

from birdsight.analytics.events import Event, Watcher, is_line
from birdsight.core import Tracks


@dataclass
class _Tally:
    kinds: Counter[str] = field(default_factory=Counter)
    people: set[int] = field(default_factory=set)
    entered_s: dict[int, float] = field(default_factory=dict)  # of the visits that go on
    dwell_s: float = 0.0


class Totals:
    """At any moment, they are what `measure` gives for all rows so far."""

    def __init__(self, shapes: Mapping[str, BaseGeometry]) -> None:
        self._shapes, self._watcher = shapes, Watcher(shapes)
        self._tallies = {name: _Tally() for name in shapes}

    def update(self, tracks: Tracks) -> None:
        _add(self._watcher.update(tracks), self._tallies)

    def figures(self) -> dict[str, dict[str, float | None]]:
        """By shape, under the names of the columns of `Stats`."""
        pending = {name: _Tally(entered_s=dict(tally.entered_s)) for name, tally in self._tallies.items()}
        _add(self._watcher.pending(), pending)
        figures: dict[str, dict[str, float | None]] = {}
        for name, shape in self._shapes.items():
            sure, rest = self._tallies[name], pending[name]
            kinds, dwell_s = sure.kinds + rest.kinds, sure.dwell_s + rest.dwell_s
            figures[name] = {"people": len(sure.people) + len(rest.people - sure.people)}
            if is_line(shape):
                figures[name] |= {way: kinds[way] for way in ("left_to_right", "right_to_left")}
            else:
                mean_s = round(dwell_s / kinds["enter"], 3) if kinds["enter"] else None
                figures[name] |= {"visits": kinds["enter"], "total_dwell_s": round(dwell_s, 3), "mean_dwell_s": mean_s}
        return figures


def _add(events: Iterable[Event], tallies: Mapping[str, _Tally]) -> None:
    for time_s, person, name, kind in events:
        tally = tallies[name]
        tally.kinds[kind] += 1
        tally.people.add(person)
        if kind == "enter":
            tally.entered_s[person] = time_s
        elif kind == "leave":
            tally.dwell_s += time_s - tally.entered_s.pop(person)
