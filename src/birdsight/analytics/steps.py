"""Tracks as steps from each row of a person to their next."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from birdsight.core import Array, Tracks

LOST_S = 5.0  # somebody who is missing for longer may have been anywhere meanwhile


@dataclass(frozen=True, eq=False)
class Steps:
    """By person and then time. A person's first and last steps have no length."""

    id: Array
    from_s: Array
    to_s: Array
    from_m: Array  # x + iy
    to_m: Array
    first: Array
    last: Array

    def __getitem__(self, rows: Array) -> "Steps":
        rows = np.flatnonzero(rows)
        return Steps(*(getattr(self, column.name).take(rows) for column in fields(self)))

    def within(self, bounds_m: tuple[float, float, float, float], reach_m: float) -> "Steps":
        """The steps that may come within reach of the rectangle x0, y0, x1, y1."""
        (x0, y0, x1, y1), (left, bottom, right, top) = bounds_m, self._bounds_m
        return self[(right >= x0 - reach_m) & (top >= y0 - reach_m) & (left <= x1 + reach_m) & (bottom <= y1 + reach_m)]

    @cached_property
    def _bounds_m(self) -> list[Array]:
        axes = (self.from_m.real, self.to_m.real), (self.from_m.imag, self.to_m.imag)
        return [end(*axis) for end in (np.minimum, np.maximum) for axis in axes]


class Stepper:
    """Remembers each person's latest row, so that tracks may come in pieces of any length."""

    def __init__(self) -> None:
        self._latest = np.empty(0, np.int64), np.empty(0), np.empty(0, complex)

    def update(self, tracks: Tracks | None, now_s: float) -> Steps:
        new = (tracks.id, tracks.time_s, tracks.xy_m @ (1, 1j)) if tracks is not None else [c[:0] for c in self._latest]
        ids, time_s, place_m = (np.concatenate(pair) for pair in zip(self._latest, new, strict=True))
        order = np.argsort(ids, kind="stable")
        ids, time_s, place_m, is_new = ids[order], time_s[order], place_m[order], order >= len(self._latest[0])
        new_person = np.diff(ids, prepend=ids[:1] - 1) != 0
        first = new_person | (np.diff(time_s, prepend=np.nan) > LOST_S)
        awaited = np.roll(new_person, -1) & (now_s - time_s <= LOST_S)
        self._latest = ids[awaited], time_s[awaited], place_m[awaited]

        # Each new row gives the step that leads to it, and a row after which its person is lost gives their last.
        to, last = np.nonzero(np.column_stack([is_new, np.roll(first, -1) & ~awaited]))
        last = last.astype(bool)
        start = to - ~(first[to] | last)
        return Steps(ids[to], time_s[start], time_s[to], place_m[start], place_m[to], first[to] & ~last, last)
