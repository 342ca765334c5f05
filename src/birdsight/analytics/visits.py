"""Whole visits from broken tracks.

Somebody who stands behind a shelf or behind others is lost for a while, and may come back under another id. So a visit
that begins in the middle of a zone continues one that ended nearby. Unless the id and the spot are the same, that holds
only in a closed zone: one that people have mostly left across its border. Where a zone has a door or the edge of the
view in it, one who vanishes and one who appears are two people, and their speeds do not tell so.

Nor can anybody be in a closed zone without walking in or out. What appears and vanishes at one spot is a false track.
"""

import math
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from shapely.geometry.base import BaseGeometry

from birdsight.analytics.events import LOST_S, Event, Steps, Watcher
from birdsight.core import Tracks
from birdsight.settings import DEFAULT_MARGIN_M

HIDDEN_S, NEAR_M, SAME_SPOT_M = 90.0, 3.0, 1.5
STANDING_M_S, STROLLING_M_S = 0.5, 0.7  # the most at one end of a link, and on average over both
LEAVERS, LEAVERS_EACH = 3, 4  # a zone is closed once so many have walked out, and so many more for each who walked off
WAKING_S = 10.0  # after a time with no tracks, for all who are there to be found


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
    appeared: End | None  # in the zone, while others were being tracked. None again once they have walked
    earlier: "tuple[Link, _Open] | None" = None  # another id's visit, which this continues unless it is false


class VisitCounter:
    """It holds events back until all before them are known, so how the tracks are cut up changes nothing."""

    def __init__(self, shapes: Mapping[str, BaseGeometry], margin_m: float = DEFAULT_MARGIN_M) -> None:
        self._watcher, self._events = Watcher(shapes, margin_m), list[Event]()
        self._starts, self._ends = dict[tuple[int, float], End](), dict[tuple[int, float], End]()
        self._open, self._lost = dict[tuple[str, int], _Open](), {name: dict[End, _Open]() for name in shapes}
        self._surplus = Counter[str]()  # of those who left each zone by its border, over those who vanished walking
        self._woke_s, self._latest_s = np.empty(0), -math.inf  # when tracks began again after a time with none

    def steps(self, tracks: Tracks | None) -> tuple[Steps, float]:
        """Of the next rows, with the time that they reach. None ends all walks."""
        now_s = math.inf if tracks is None else tracks.time_s.max(initial=-math.inf)
        if tracks is not None and len(tracks):
            wakes = np.diff(tracks.time_s, prepend=self._latest_s) > LOST_S
            self._woke_s = np.append(self._woke_s[self._woke_s > self._latest_s - HIDDEN_S], tracks.time_s[wakes])
            self._latest_s = now_s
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
            self._open[name, person] = self._entered(name, person, time_s, counted)
        elif kind == "leave":
            visit, end = self._open.pop((name, person)), self._ends.get((person, time_s))
            if not (end and visit.appeared and _stands(visit.appeared, end)):
                counted.links.extend(visit.earlier[:1] if visit.earlier else ())
                visit = visit.earlier[1] if visit.earlier else visit._replace(appeared=None)
            if end:
                self._lost[name][end] = visit
                self._surplus[name] -= 0 if end.speed_m_s < STANDING_M_S else LEAVERS_EACH
            else:
                counted.visits.append(Visit(name, visit.id, visit.enter_s, time_s, False))
                self._surplus[name] += 1
        else:
            counted.crossings.append(event)

    def _entered(self, name: str, person: int, time_s: float, counted: Counted) -> _Open:
        if not (start := self._starts.get((person, time_s))):
            return _Open(person, time_s, None)
        lost, is_closed = self._lost[name], self._surplus[name] >= LEAVERS
        is_waking = self._woke_s.searchsorted(time_s, "right") > self._woke_s.searchsorted(time_s - WAKING_S)
        visit = _Open(person, time_s, None if is_waking else start)
        near = [
            end for end in lost if _may_be_one(end, start, is_closed and (end.id == person or not lost[end].appeared))
        ]
        if not near:
            return visit
        end = min(near, key=lambda end: (end.id != person, abs(end.place_m - start.place_m)))
        if end.id != person:
            return visit._replace(earlier=(Link(end, start), lost.pop(end)))
        counted.links.append(Link(end, start))
        return lost.pop(end)

    def _give_up(self, name: str, time_s: float, counted: Counted) -> None:
        """Ends the visits of those who have been hidden for too long by then."""
        for end in [end for end in self._lost[name] if end.time_s < time_s - HIDDEN_S]:
            first, enter_s, appeared, earlier = self._lost[name].pop(end)
            if earlier:
                counted.visits.append(Visit(name, earlier[1].id, earlier[1].enter_s, earlier[0].lost.time_s, True))
            if not appeared or self._surplus[name] < LEAVERS:
                counted.visits.append(Visit(name, first, enter_s, end.time_s, True))


def _ends(steps: Steps) -> list[End]:
    columns = steps.to_s, steps.id, steps.to_m, steps.level, steps.rows.speed_m_s[steps.row]
    return list(map(End, *(column.tolist() for column in columns)))


def _stands(one: End, other: End) -> bool:
    is_still = one.speed_m_s < STANDING_M_S and other.speed_m_s < STANDING_M_S
    return is_still and abs(one.place_m - other.place_m) < SAME_SPOT_M


def _may_be_one(end: End, start: End, is_closed: bool) -> bool:
    (slower, faster), apart_m = sorted((end.speed_m_s, start.speed_m_s)), abs(end.place_m - start.place_m)
    is_likely = is_closed and apart_m < NEAR_M and slower < STANDING_M_S and (slower + faster) / 2 < STROLLING_M_S
    return end.time_s < start.time_s and (is_likely or (end.id == start.id and _stands(end, start)))
