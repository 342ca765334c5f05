"""Zone entries and line crossings, with hysteresis, one instant at a time or for a whole recording at once.

Tracks are cut into steps, from each row of a person to their next. As in a Schmitt trigger, an event counts only once
the person is a margin clear of the border, so that jitter gives none. Its time is that of passing the border itself.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from birdsight.analytics.columns import changes
from birdsight.analytics.shapes import Shapes
from birdsight.core import Array, InputError, Tracks
from birdsight.settings import DEFAULT_MARGIN_M

LOST_S = 5.0  # somebody who is missing for longer may have been anywhere meanwhile
# The tracker bridges short gaps with rows. So where its rows pause and go on this far away, the way between is unseen.
BLIND_M, PAUSE_S, PAUSE_STEPS = 2.0, 1.0, 2.5

SETTLED_S = 3.0  # jitter does not keep anybody on one side of a border for this long
BISECTIONS = 9  # find the border to a thousandth of a step


@dataclass(frozen=True, eq=False)
class Steps:
    """By person and then time. The first and last steps of each walk have no length."""

    id: Array
    from_s: Array
    to_s: Array
    from_m: Array  # x + iy
    to_m: Array
    first: Array
    last: Array
    row: Array  # of `rows`, that each step leads to
    rows: Tracks

    def __getitem__(self, chosen: Array) -> "Steps":
        if chosen.all():
            return self
        chosen = np.flatnonzero(chosen)
        return replace(self, **{each.name: getattr(self, each.name).take(chosen) for each in fields(self)[:-1]})

    @cached_property
    def level(self) -> Array:
        return np.asarray(self.rows.level[self.row])

    def within(self, bounds_m: tuple[float, float, float, float], reach_m: float) -> "Steps":
        """The steps that may come within reach of the rectangle x0, y0, x1, y1."""
        (x0, y0, x1, y1), (left, bottom, right, top) = bounds_m, self._bounds_m
        return self[(right >= x0 - reach_m) & (top >= y0 - reach_m) & (left <= x1 + reach_m) & (bottom <= y1 + reach_m)]

    def place_m(self, time_s: Array | float) -> Array:
        return np.asarray(self.from_m + (self.to_m - self.from_m) * (time_s - self.from_s) / (self.to_s - self.from_s))

    def cut(self, rows: Array, shares: Array) -> "Steps":
        """With each of these steps cut in two at that share of its length. Both are sorted."""
        from_s, to_s, from_m, to_m = (column[rows] for column in (self.from_s, self.to_s, self.from_m, self.to_m))
        cut_s, cut_m = from_s + shares * (to_s - from_s), from_m + shares * (to_m - from_m)
        return Steps(
            np.insert(self.id, rows, self.id[rows]),
            np.insert(self.from_s, rows + 1, cut_s),
            np.insert(self.to_s, rows, cut_s),
            np.insert(self.from_m, rows + 1, cut_m),
            np.insert(self.to_m, rows, cut_m),
            np.insert(self.first, rows, False),
            np.insert(self.last, rows, False),
            np.insert(self.row, rows, self.row[rows]),
            self.rows,
        )

    @cached_property
    def _bounds_m(self) -> list[Array]:
        axes = (self.from_m.real, self.to_m.real), (self.from_m.imag, self.to_m.imag)
        return [end(*axis) for end in (np.minimum, np.maximum) for axis in axes]


class Stepper:
    """Remembers each person's latest row, so that tracks may come in pieces of any length.

    A walk ends where its person is lost, changes level, or crosses a blind stretch.
    """

    def __init__(self) -> None:
        self._latest, self._steps_s = Tracks.concatenate([]), np.empty(0)  # with the steps that led to those rows

    def update(self, tracks: Tracks | None, now_s: float) -> Steps:
        rows = self._latest if tracks is None else Tracks.concatenate([self._latest, tracks])
        order = np.argsort(rows.id, kind="stable")
        ids, time_s, place_m, level = (each[order] for each in (rows.id, rows.time_s, rows.xy_m @ (1, 1j), rows.level))
        is_new, new_person = order >= len(self._latest), np.diff(ids, prepend=ids[:1] - 1) != 0
        step_s = np.where(new_person, np.nan, np.diff(time_s, prepend=np.nan))
        step_s[~is_new] = self._steps_s
        pauses = (step_s > np.maximum(PAUSE_S, PAUSE_STEPS * np.roll(step_s, 1))) & np.isfinite(rows.cameras[order])
        is_blind = pauses & (np.abs(place_m - np.roll(place_m, 1)) > BLIND_M)
        first = new_person | (step_s > LOST_S) | (level != np.roll(level, 1)) | is_blind
        awaited = np.roll(new_person, -1) & (now_s - time_s <= LOST_S)
        self._latest, self._steps_s = rows[order[awaited]], step_s[awaited]

        # Each new row gives the step that leads to it, and a row after which its person is lost gives their last.
        to, last = np.nonzero(np.column_stack([is_new, np.roll(first, -1) & ~awaited]))
        last = last.astype(bool)
        start = to - ~(first[to] | last)
        return Steps(
            ids[to], time_s[start], time_s[to], place_m[start], place_m[to], first[to] & ~last, last, order[to], rows
        )


Kind: TypeAlias = Literal["enter", "leave", "left_to_right", "right_to_left"]
Found: TypeAlias = Iterator[tuple[float, int, Kind]]  # when, who and what


@dataclass
class _Visit:
    entered_s: float
    entered_m: complex
    counts: bool = False
    left_s: float | None = None


class ZoneCounter:
    """A visit counts once the person has moved by the margin inside, or settled. It ends a margin outside."""

    def __init__(self, zone: BaseGeometry, margin_m: float) -> None:
        self._zone, self._margin_m, self._visits = zone, margin_m, dict[int, _Visit]()
        self._inward_m = min(margin_m, shapely.maximum_inscribed_circle([zone])[0].length)
        self._core, self._around = zone.buffer(-self._inward_m), zone.buffer(margin_m)
        self._border = zone.boundary

    def update(self, steps: Steps) -> Found:
        steps = steps.within(self._zone.bounds, self._margin_m)
        # Most steps stay well inside or well outside, and change nothing.
        stays_deep = within(self._core, steps.from_m) & within(self._core, steps.to_m)
        steps = self._between_passes(steps[~stays_deep | steps.first | steps.last])
        steps = steps[within(self._around, steps.from_m) | within(self._around, steps.to_m)]
        inside, near = within(self._zone, steps.to_m), within(self._around, steps.to_m)
        deep = within(self._core, steps.to_m)
        passes = inside != within(self._zone, steps.from_m)
        share = np.zeros(len(inside))
        share[passes] = self._share_to_border(steps.from_m[passes], steps.to_m[passes], inside[passes])
        passed_s = steps.from_s + share * (steps.to_s - steps.from_s)
        passed_m = steps.from_m + share * (steps.to_m - steps.from_m)

        # Between passing the border and getting clear of it, steps outside change nothing either.
        # Nor do those inside, once the person has settled.
        since_s = steps.to_s[np.maximum.accumulate(np.arange(len(passes)) * (passes | steps.first | changes(steps.id)))]
        used = (inside & (steps.from_s <= since_s + SETTLED_S)) | passes | ~near | steps.last
        columns = steps.id, steps.to_s, steps.to_m, steps.last, deep, inside, near, passed_s, passed_m
        for person, time_s, place_m, last, is_deep, is_inside, is_near, border_s, border_m in _rows(used, columns):
            visit = self._visits.get(person)
            if is_inside:
                visit = self._visits[person] = visit or _Visit(border_s, border_m)
                visit.left_s = None
            elif visit and visit.left_s is None:
                visit.left_s, time_s, place_m = border_s, border_s, border_m
            if visit and not visit.counts:
                moved = is_deep or abs(place_m - visit.entered_m) >= self._inward_m
                if moved or time_s - visit.entered_s >= SETTLED_S:
                    visit.counts = True
                    yield visit.entered_s, person, "enter"
            if visit and (last or not (is_near if visit.counts else is_inside)):
                del self._visits[person]
                if visit.counts:
                    yield time_s if visit.left_s is None else visit.left_s, person, "leave"

    def _between_passes(self, steps: Steps) -> Steps:
        """Cut so that each passes the border once at most: one step can lead right across a narrow zone."""
        # What a short and quick step does in between cannot count.
        is_long = np.abs(steps.to_m - steps.from_m) >= self._inward_m
        rows = np.flatnonzero((is_long | (steps.to_s - steps.from_s >= PAUSE_S)) & (steps.from_m != steps.to_m))
        ends_m = np.stack([steps.from_m[rows], steps.to_m[rows]], 1).view(float).reshape(-1, 2, 2)
        paths = np.asarray(shapely.linestrings(ends_m))
        shapely.prepare(self._border)
        meets = shapely.intersects(self._border, paths)
        passes_m, index = shapely.get_coordinates(shapely.intersection(paths[meets], self._border), return_index=True)
        rows = rows[meets][index]
        shares = np.abs((passes_m @ (1, 1j) - steps.from_m[rows]) / (steps.to_m[rows] - steps.from_m[rows]))
        shares, again = shares[np.lexsort((shares, rows))], np.flatnonzero(np.diff(rows) == 0)
        return steps.cut(rows[again], (shares[again] + shares[again + 1]) / 2) if len(again) else steps

    def _share_to_border(self, from_m: Array, to_m: Array, ends_inside: Array) -> Array:
        share = np.full(len(from_m), 0.5)
        for bisection in range(2, BISECTIONS + 2 if len(share) else 0):
            is_past = within(self._zone, from_m + share * (to_m - from_m)) == ends_inside
            share += np.where(is_past, -1, 1) / 2**bisection
        return share


@dataclass
class _Passage:
    from_afar: bool
    balance: int = 0  # crossings to the right less those to the left
    crossings: int = 0
    crossed_s: float = 0.0


class LineCounter:
    """A crossing counts once the person is a margin away from the line, on the other side from where they came."""

    def __init__(self, line: BaseGeometry, margin_m: float) -> None:
        self._line, self._margin_m, self._passages = line, margin_m, dict[int, _Passage]()
        self._around = line.buffer(margin_m)
        parts = [shapely.get_coordinates(part) @ (1, 1j) for part in shapely.get_parts(line)]
        self._segments = [(start, end) for corners in parts for start, end in pairwise(corners) if start != end]

    def update(self, steps: Steps) -> Found:
        steps = steps.within(self._line.bounds, self._margin_m)
        rightward, crossed_s = self._crossings(steps)
        near = within(self._around, steps.to_m)
        used = (near != within(self._around, steps.from_m)) | (rightward != 0) | (near & (steps.first | steps.last))
        columns = steps.id, steps.first, steps.last, near, rightward, crossed_s
        for person, first, last, is_near, direction, time_s in _rows(used, columns):
            passage = self._passages.get(person) or self._passages.setdefault(person, _Passage(not first))
            if direction:
                passage.balance += direction
                passage.crossings += 1
                passage.crossed_s = time_s
            if last or not is_near:
                del self._passages[person]
                # A track that starts or ends beside the line, as at a door, counts only if it crossed cleanly.
                clear_ends = passage.from_afar + (not is_near)
                if passage.balance and (clear_ends == 2 or clear_ends == passage.crossings == 1):
                    yield passage.crossed_s, person, "left_to_right" if passage.balance > 0 else "right_to_left"

    def _crossings(self, steps: Steps) -> tuple[Array, Array]:
        """Each step's crossings to the right less those to the left, and when it crosses."""
        rightward, share, along = np.zeros(len(steps.id), int), np.zeros(len(steps.id)), steps.to_m - steps.from_m
        for start, end in self._segments:
            before, after = (_leftward(end - start, place - start) for place in (steps.from_m, steps.to_m))
            between = (_leftward(along, start - steps.from_m) > 0) != (_leftward(along, end - steps.from_m) > 0)
            hit = between & ((before > 0) != (after > 0))
            rightward[hit] += np.where(before[hit] > 0, 1, -1)
            share[hit] = before[hit] / (before[hit] - after[hit])
        return rightward, steps.from_s + share * (steps.to_s - steps.from_s)


def _leftward(direction: Array | complex, offset: Array) -> Array:
    return np.asarray(direction.real * offset.imag - direction.imag * offset.real)


def within(area: BaseGeometry, places_m: Array) -> Array:
    (x0, y0, x1, y1), x, y = area.bounds, places_m.real, places_m.imag
    inside = (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)
    if area.area < (x1 - x0) * (y1 - y0) * (1 - 1e-12):  # else it is that rectangle
        shapely.prepare(area)
        inside[inside] = shapely.intersects_xy(area, x[inside], y[inside])
    return np.asarray(inside)


def _rows(used: Array, columns: tuple[Array, ...]) -> Iterator[tuple[Any, ...]]:
    return zip(*(column[used].tolist() for column in columns), strict=True)


class Event(NamedTuple):
    time_s: float  # when the person passed the border, which is a little before that is certain
    id: int
    name: str  # of the zone or line
    kind: Kind  # left and right are as seen along the line, from its first point


def is_line(shape: BaseGeometry) -> bool:
    return shape.geom_type in ("LineString", "MultiLineString")


class Watcher:
    """Watches named Shapely polygons and lines. However the tracks are cut up in time, the events are the same.

    They lie on the ground, unless they are `Shapes` with other levels.
    """

    def __init__(self, shapes: Mapping[str, BaseGeometry], margin_m: float = DEFAULT_MARGIN_M) -> None:
        if not 0 <= margin_m < math.inf:
            raise InputError(f"The margin is a length of 0 m or more, not {margin_m:g}.")
        self.stepper, self._levels = Stepper(), Shapes(shapes).levels
        self._counters: dict[str, LineCounter | ZoneCounter] = {}
        for name, shape in shapes.items():
            if not is_line(shape) and not shape.area:
                raise InputError(f"{name} is neither a line nor a zone with an area.")
            self._counters[name] = (LineCounter if is_line(shape) else ZoneCounter)(shape, max(margin_m, 1e-6))

    def update(self, tracks: Tracks, time_s: float | None = None) -> list[Event]:
        """The events that these rows make certain. Give the time of an instant with nobody in it, to end visits."""
        now_s = tracks.time_s.max(initial=-math.inf) if time_s is None else time_s
        return self.events(self.stepper.update(tracks, now_s))

    def drop(self, name: str) -> None:
        """Stops watching one shape, with no more events for it."""
        del self._counters[name]

    def finish(self) -> list[Event]:
        """Ends every visit where its person was last seen."""
        return self.events(self.stepper.update(None, math.inf))

    @property
    def geometries(self) -> dict[int, Any]:
        """For `deepcopy` to share: they never change, and are slow to copy."""
        parts = (part for counter in self._counters.values() for part in vars(counter).values())
        return {id(part): part for part in parts if isinstance(part, BaseGeometry | list)}

    def events(self, steps: Steps) -> list[Event]:
        """Of the next steps of its `stepper`."""
        on = {level: steps[steps.level == level] for level in set(self._levels.values())}
        events = [
            Event(time_s, person, name, kind)
            for name, counter in self._counters.items()
            for time_s, person, kind in counter.update(on[self._levels[name]])
        ]
        return sorted(events, key=attrgetter("time_s"))
