"""Who has entered a zone or crossed a line, with jitter on the border left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from birdsight.analytics.steps import Steps
from birdsight.core import Array

Kind: TypeAlias = Literal["enter", "leave", "left_to_right", "right_to_left"]
Found: TypeAlias = Iterator[tuple[float, int, Kind]]  # when, who and what

SETTLED_S = 3.0  # jitter does not keep anybody on one side of a border for this long
HALVINGS = 9  # find the border to a thousandth of a step


@dataclass
class _Visit:
    entered_s: float
    entered_m: complex
    counts: bool = False
    left_s: float | None = None


class ZoneBorder:
    """A visit counts once the person has moved by the margin inside, or settled. It ends a margin outside."""

    def __init__(self, zone: BaseGeometry, margin_m: float) -> None:
        self._zone, self._margin_m, self._visits = zone, margin_m, dict[int, _Visit]()
        self._inward_m = min(margin_m, shapely.maximum_inscribed_circle([zone])[0].length)
        self._core, self._around = zone.buffer(-self._inward_m), zone.buffer(margin_m)

    def update(self, steps: Steps) -> Found:
        steps = steps.within(self._zone.bounds, self._margin_m)
        # Most steps stay well inside or well outside, and change nothing.
        stays_deep = _holds(self._core, steps.from_m) & _holds(self._core, steps.to_m)
        steps = steps[~stays_deep | steps.first | steps.last]
        steps = steps[_holds(self._around, steps.from_m) | _holds(self._around, steps.to_m)]
        inside, near = _holds(self._zone, steps.to_m), _holds(self._around, steps.to_m)
        deep = _holds(self._core, steps.to_m)
        passes = inside != _holds(self._zone, steps.from_m)
        share = np.zeros(len(inside))
        share[passes] = self._share_to_border(steps.from_m[passes], steps.to_m[passes], inside[passes])
        passed_s = steps.from_s + share * (steps.to_s - steps.from_s)
        passed_m = steps.from_m + share * (steps.to_m - steps.from_m)

        # Between passing the border and getting clear of it, steps outside change nothing either.
        used = inside | passes | ~near | steps.last
        columns = steps.id, steps.to_s, steps.to_m, steps.last, deep, inside, near, passed_s, passed_m
        for person, time_s, place_m, last, is_deep, is_inside, is_near, border_s, border_m in _rows(used, columns):
            visit = self._visits.get(person)
            if is_inside:
                visit = self._visits[person] = visit or _Visit(border_s, border_m)
                visit.left_s = None
                moved = is_deep or abs(place_m - visit.entered_m) >= self._inward_m
                if not visit.counts and (moved or time_s - visit.entered_s >= SETTLED_S):
                    visit.counts = True
                    yield visit.entered_s, person, "enter"
            elif visit and visit.left_s is None:
                visit.left_s = border_s
            if visit and (last or not (is_near if visit.counts else is_inside)):
                del self._visits[person]
                if visit.counts:
                    yield time_s if visit.left_s is None else visit.left_s, person, "leave"

    def _share_to_border(self, from_m: Array, to_m: Array, ends_inside: Array) -> Array:
        share = np.full(len(from_m), 0.5)
        for halving in range(2, HALVINGS + 2 if len(share) else 0):
            is_past = _holds(self._zone, from_m + share * (to_m - from_m)) == ends_inside
            share += np.where(is_past, -1, 1) / 2**halving
        return share


@dataclass
class _Passage:
    from_afar: bool
    balance: int = 0  # crossings to the right less those to the left
    crossings: int = 0
    crossed_s: float = 0.0


class LineBorder:
    """A crossing counts once the person is a margin away from the line, on the other side from where they came."""

    def __init__(self, line: BaseGeometry, margin_m: float) -> None:
        self._line, self._margin_m, self._passages = line, margin_m, dict[int, _Passage]()
        self._around = line.buffer(margin_m)
        parts = [shapely.get_coordinates(part) @ (1, 1j) for part in shapely.get_parts(line)]
        self._segments = [(start, end) for corners in parts for start, end in pairwise(corners) if start != end]

    def update(self, steps: Steps) -> Found:
        steps = steps.within(self._line.bounds, self._margin_m)
        rightward, crossed_s = self._crossings(steps)
        near = _holds(self._around, steps.to_m)
        used = (near != _holds(self._around, steps.from_m)) | (rightward != 0) | (near & (steps.first | steps.last))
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


def _holds(area: BaseGeometry, places_m: Array) -> Array:
    shapely.prepare(area)
    return np.asarray(shapely.intersects_xy(area, places_m.real, places_m.imag))


def _rows(used: Array, columns: tuple[Array, ...]) -> Iterator[tuple[Any, ...]]:
    return zip(*(column[used].tolist() for column in columns), strict=True)
