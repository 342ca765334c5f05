"""Whole visits from broken tracks.

Somebody who stands behind a shelf or behind others is lost for a while, and may come back under another id. So a walk
that ends standing is linked to the next that starts at the same spot, and a visit that spans the link is one visit.
Walkers are never linked: at the edge of the view, one who leaves and one who comes are two people.
"""

import math
from collections.abc import Mapping
from copy import deepcopy
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from shapely.geometry.base import BaseGeometry

from birdsight.analytics.events import LOST_S, Event, Steps, Watcher
from birdsight.core import Tracks
from birdsight.settings import DEFAULT_MARGIN_M

HIDDEN_S, SAME_SPOT_M, STANDING_M_S = 60.0, 1.2, 0.5


class Visit(NamedTuple):
    name: str
    id: int  # their first
    enter_s: float
    leave_s: float
    vanished: bool  # in the zone, as opposed to walking out of it


class End(NamedTuple):
    """Either end of a walk."""

    time_s: float
    id: int
    place_m: complex
    level: str
    is_standing: bool


class Link(NamedTuple):
    lost: End
    found: End


class Counted(NamedTuple):
    visits: list[Visit]
    crossings: list[Event]
    links: list[Link]


class VisitCounter:
    """It holds events back until the links before them are known. How the tracks are cut up changes nothing."""

    def __init__(self, shapes: Mapping[str, BaseGeometry], margin_m: float = DEFAULT_MARGIN_M) -> None:
        self._watcher, self._events = Watcher(shapes, margin_m), list[Event]()
        self._starts, self._ends = list[End](), dict[tuple[int, float], End]()
        self._links: dict[tuple[int, float], End] = {}  # by the id and time at which a walk starts
        self._linked: set[End] = set()
        self._open: dict[tuple[str, int], tuple[int, float]] = {}  # the first id and the time of entry
        self._lost: dict[tuple[str, int, float], Visit] = {}

    def steps(self, tracks: Tracks | None) -> tuple[Steps, float]:
        """Of the next rows, with the time that they reach. None ends all walks."""
        now_s = math.inf if tracks is None else tracks.time_s.max(initial=-math.inf)
        return self._watcher.stepper.update(tracks, now_s), now_s

    def update(self, steps: Steps, now_s: float) -> Counted:
        """What these steps make final."""
        self._starts += _ends(steps[steps.first])
        self._ends |= {(end.id, end.time_s): end for end in _ends(steps[steps.last])}
        self._events = sorted(self._events + self._watcher.events(steps), key=attrgetter("time_s"))
        known_s, counted = now_s - LOST_S - 1, Counted([], [], [])
        counted.links.extend(self._link(known_s))
        for event in (event for event in self._events if event.time_s < known_s):
            self._count(event, counted)
        self._events = [event for event in self._events if event.time_s >= known_s]
        old_s = known_s - HIDDEN_S - LOST_S
        counted.visits.extend(self._lost.pop(key) for key in list(self._lost) if key[2] < old_s)
        self._ends = {key: end for key, end in self._ends.items() if end.time_s >= old_s}
        self._links = {key: end for key, end in self._links.items() if key[1] >= old_s}
        self._linked = set(self._links.values())
        return counted

    def pending(self) -> Counted:
        """What the end of the tracks would give now. The count goes on."""
        twin = deepcopy(self, self._watcher.geometries)
        return twin.update(*twin.steps(None))

    def _link(self, known_s: float) -> list[Link]:
        ends, links = sorted((end for end in self._ends.values() if end.is_standing), key=lambda end: end[:2]), []
        times_s = np.array([end.time_s for end in ends])
        for start in sorted((each for each in self._starts if each.time_s < known_s), key=lambda each: each[:2]):
            near = [
                (end.id != start.id, abs(end.place_m - start.place_m), end.id, end.time_s)
                for end in ends[slice(*times_s.searchsorted((start.time_s - HIDDEN_S, start.time_s)))]
                if abs(end.place_m - start.place_m) < SAME_SPOT_M
                and end.level == start.level
                and end not in self._linked
            ]
            if near:
                end = self._links[start.id, start.time_s] = self._ends[min(near)[2:]]
                self._linked.add(end)
                links.append(Link(end, start))
        self._starts = [each for each in self._starts if each.time_s >= known_s]
        return links

    def _count(self, event: Event, counted: Counted) -> None:
        time_s, person, name, kind = event
        if kind == "enter":
            end = self._links.get((person, time_s))
            earlier = end and self._lost.pop((name, end.id, end.time_s), None)
            self._open[name, person] = (earlier.id, earlier.enter_s) if earlier else (person, time_s)
        elif kind == "leave":
            visit = Visit(name, *self._open.pop((name, person)), time_s, (person, time_s) in self._ends)
            if visit.vanished:
                self._lost[name, person, time_s] = visit
            else:
                counted.visits.append(visit)
        else:
            counted.crossings.append(event)


def _ends(steps: Steps) -> list[End]:
    columns = steps.to_s, steps.id, steps.to_m, steps.level, steps.rows.speed_m_s[steps.row] < STANDING_M_S
    return list(map(End, *(column.tolist() for column in columns)))
