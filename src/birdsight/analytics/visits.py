"""Whole visits from broken tracks.

Somebody who stands behind a shelf or behind others is lost for a while, and may come back under another id. So a visit
that begins in the middle of a zone continues one that ended nearby. Unless the id and the spot are the same, that holds
only in a closed zone: one that people have mostly left across its border. Where a zone has a door or the edge of the
view in it, one who vanishes and one who appears are two people, and their speeds do not tell so.
"""

import math
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

from shapely.geometry.base import BaseGeometry

from birdsight.analytics.events import LOST_S, Event, Steps, Watcher
from birdsight.core import Tracks
from birdsight.settings import DEFAULT_MARGIN_M

HIDDEN_S, NEAR_M, SAME_SPOT_M = 90.0, 3.0, 1.0
STANDING_M_S, STROLLING_M_S = 0.5, 0.7  # the most at one end of a link, and on average over both
FLICKER_S = 15.0  # in a closed zone, whoever appears and vanishes again within this is a false track
LEAVERS, LEAVERS_EACH = 3, 2  # a zone is closed once so many have walked out, and so many more for each who vanished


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
    speed_m_s: float


class Link(NamedTuple):
    lost: End
    found: End


class Counted(NamedTuple):
    visits: list[Visit]
    crossings: list[Event]
    links: list[Link]


class _Open(NamedTuple):
    id: int
    enter_s: float
    appeared: bool


class VisitCounter:
    """It holds events back until all before them are known, so how the tracks are cut up changes nothing."""

    def __init__(self, shapes: Mapping[str, BaseGeometry], margin_m: float = DEFAULT_MARGIN_M) -> None:
        self._watcher, self._events = Watcher(shapes, margin_m), list[Event]()
        self._starts, self._ends = dict[tuple[int, float], End](), dict[tuple[int, float], End]()
        self._open, self._lost = dict[tuple[str, int], _Open](), {name: dict[End, _Open]() for name in shapes}
        self._surplus = Counter[str]()  # of those who walked out of each zone, over LEAVERS_EACH for each who vanished

    def steps(self, tracks: Tracks | None) -> tuple[Steps, float]:
        """Of the next rows, with the time that they reach. None ends all walks."""
        now_s = math.inf if tracks is None else tracks.time_s.max(initial=-math.inf)
        return self._watcher.stepper.update(tracks, now_s), now_s

    def update(self, steps: Steps, now_s: float) -> Counted:
        """What these steps make final."""
        for known, chosen in ((self._starts, steps.first), (self._ends, steps.last)):
            known |= {(end.id, end.time_s): end for end in _ends(steps[chosen])}
        self._events = sorted(self._events + self._watcher.events(steps), key=lambda event: (event.time_s, event.id))
        known_s, counted = now_s - LOST_S - 1, Counted([], [], [])
        for event in (event for event in self._events if event.time_s < known_s):
            self._count(event, counted)
        self._events = [event for event in self._events if event.time_s >= known_s]
        for name in self._lost:
            self._give_up(name, known_s, counted)
        self._starts, self._ends = (
            {key: end for key, end in known.items() if end.time_s >= known_s - HIDDEN_S}
            for known in (self._starts, self._ends)
        )
        return counted

    def pending(self) -> Counted:
        """What the end of the tracks would give now. The count goes on."""
        twin = deepcopy(self, self._watcher.geometries)
        return twin.update(*twin.steps(None))

    def _count(self, event: Event, counted: Counted) -> None:
        time_s, person, name, kind = event
        self._give_up(name, time_s, counted)
        if kind == "enter":
            start, lost = self._starts.get((person, time_s)), self._lost[name]
            self._open[name, person] = _Open(person, time_s, start is not None)
            if start and (near := [end for end in lost if _may_be_one(end, start, self._surplus[name] >= LEAVERS)]):
                end = min(near, key=lambda end: (end.id != person, abs(end.place_m - start.place_m)))
                self._open[name, person] = lost.pop(end)
                counted.links.append(Link(end, start))
        elif kind != "leave":
            counted.crossings.append(event)
        elif (person, time_s) in self._ends:
            self._lost[name][self._ends[person, time_s]] = self._open.pop((name, person))
            self._surplus[name] -= LEAVERS_EACH
        else:
            counted.visits.append(Visit(name, *self._open.pop((name, person))[:2], time_s, False))
            self._surplus[name] += 1

    def _give_up(self, name: str, time_s: float, counted: Counted) -> None:
        """Ends the visits of those who have been hidden for too long by then."""
        for end in [end for end in self._lost[name] if end.time_s < time_s - HIDDEN_S]:
            first, enter_s, appeared = self._lost[name].pop(end)
            is_false = appeared and end.time_s - enter_s < FLICKER_S and end.speed_m_s < STANDING_M_S
            if not (is_false and self._surplus[name] >= LEAVERS):
                counted.visits.append(Visit(name, first, enter_s, end.time_s, True))


def _ends(steps: Steps) -> list[End]:
    columns = steps.to_s, steps.id, steps.to_m, steps.level, steps.rows.speed_m_s[steps.row]
    return list(map(End, *(column.tolist() for column in columns)))


def _may_be_one(end: End, start: End, is_closed: bool) -> bool:
    (slower, faster), apart_m = sorted((end.speed_m_s, start.speed_m_s)), abs(end.place_m - start.place_m)
    is_sure = end.id == start.id and apart_m < SAME_SPOT_M and faster < STANDING_M_S
    is_likely = is_closed and apart_m < NEAR_M and slower < STANDING_M_S and (slower + faster) / 2 < STROLLING_M_S
    return end.time_s < start.time_s and (is_sure or is_likely)
