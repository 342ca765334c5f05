"""The periods that figures are given for: local hours, days and weekdays, intervals of any length, or the whole."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from birdsight.analytics.columns import Table, changes, ratio
from birdsight.analytics.coverage import SLIVER_S, Watched
from birdsight.core import Array, Clock, InputError

HOUR_S, DAY_S = 3600, 24 * 3600
INTERVALS_S = (1, 2, 5, 10, 30, 60, 300, 900, HOUR_S, 6 * HOUR_S, DAY_S)
USUAL_INTERVALS = 400  # at most, unless the user chooses their length
MOST_INTERVALS = 1_000_000  # as many rows as a spreadsheet holds
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
EPOCH_WEEKDAY = 3


def local_times(clock: Clock, time_s: Array) -> Array:
    """What the local clocks showed, as `datetime64`."""
    unix_s = np.floor(np.round(clock.zero_s + time_s, 3)).astype(np.int64)
    quarters, index = np.unique(unix_s // 900, return_inverse=True)  # clocks change only between quarters of an hour
    offsets = [clock.local(900 * each - clock.zero_s + 1).utcoffset() for each in quarters.tolist()]
    offsets_s = np.array([each.total_seconds() if each else 0 for each in offsets], np.int64)
    return np.asarray((unix_s + offsets_s[index]).astype("datetime64[s]"))


def _round_times_s(span_s: tuple[float, float], length_s: float, clock: Clock | None) -> Array:
    """The multiples of that length on the local clock, from the last before the span to the first after it."""
    ends_s, spare = np.array(span_s), 0
    if clock:
        ends_s, spare = local_times(clock, ends_s).astype(np.int64), math.ceil(HOUR_S / length_s) + 1
        spare = spare if length_s >= 1 else math.ceil(2 / length_s)
    edges_s = (
        np.arange(math.floor(ends_s[0] / length_s) - spare, math.ceil(ends_s[1] / length_s) + spare + 1) * length_s
    )
    if clock:
        first_s, second_s = clock.readings_s(edges_s).T
        edges_s = np.unique(np.append(first_s, second_s[(second_s > first_s) & (length_s <= HOUR_S)]).round(6))
    return np.asarray(
        edges_s[max(edges_s.searchsorted(span_s[0], "right") - 1, 0) : edges_s.searchsorted(span_s[1]) + 1], float
    )


@dataclass(frozen=True, eq=False)
class Periods:
    """The stretches between `edges_s`. Each goes into one row of a table, which the `keys` name."""

    edges_s: Array
    row: Array
    keys: Table
    count: int

    @classmethod
    def between(cls, edges_s: Array) -> "Periods":
        count = max(len(edges_s) - 1, 0)
        return cls(edges_s, np.arange(count), {"from_s": edges_s[:-1], "to_s": edges_s[1:]}, count)

    @classmethod
    def whole(cls, span_s: tuple[float, float]) -> "Periods":
        return cls(np.array(span_s), np.zeros(1, int), {}, 1)

    @classmethod
    def intervals(cls, span_s: tuple[float, float], length_s: float | None, clock: Clock | None) -> "Periods":
        """The first and the last are cut to the span."""
        start_s, end_s = span_s
        if length_s is None:
            length_s = next((s for s in INTERVALS_S if end_s - start_s <= s * USUAL_INTERVALS), INTERVALS_S[-1])
        if not 0 < length_s < math.inf or (end_s - start_s) / length_s > MOST_INTERVALS:
            raise InputError(f"--interval must be above 0 s and give at most {MOST_INTERVALS:,} intervals.")
        return cls.between(np.unique(np.clip([*span_s, *_round_times_s(span_s, length_s, clock)], *span_s)))

    @classmethod
    def calendar(cls, span_s: tuple[float, float], clock: Clock | None, recorded: Watched) -> dict[str, "Periods"]:
        """Hours, days and weekdays. With no clock, there are only hours from timestamp 0."""
        none = cls.between(np.empty(0))
        if not 0 < span_s[1] - span_s[0] <= HOUR_S * MOST_INTERVALS:
            return {"hour": none, "day": none, "weekday": none}
        hours, days = (cls.between(_round_times_s(span_s, each, clock)) for each in (HOUR_S, DAY_S))
        if clock is None:
            return {"hour": hours, "day": none, "weekday": none}
        weekday = (local_times(clock, days.edges_s[:-1]).astype(np.int64) // DAY_S + EPOCH_WEEKDAY) % 7
        known, row = np.unique(weekday, return_inverse=True)
        keys = {"weekday": np.array(WEEKDAYS)[known], "days": np.bincount(row, days.coverage(recorded) > 0).astype(int)}
        return {"hour": hours, "day": days, "weekday": cls(days.edges_s, row, keys, len(known))}

    def rows(self, time_s: Array) -> Array:
        return np.asarray(self.row[self.edges_s[1:-1].searchsorted(time_s, "right")])

    def sum(self, time_s: Array, values: Array | None = None) -> Array:
        """Or the count."""
        return np.bincount(self.rows(time_s), values, self.count).astype(float)

    def mean(self, time_s: Array, values: Array) -> Array:
        return ratio(self.sum(time_s, values), self.sum(time_s))

    def quantile(self, time_s: Array, values: Array, share: float) -> Array:
        rows, counts = self.rows(time_s), self.sum(time_s).astype(int)
        ranked = np.append(values[np.lexsort((values, rows))], np.nan)
        rank = np.where(counts > 0, counts.cumsum() - counts + share * (counts - 1), len(values))
        return np.asarray((ranked[np.floor(rank).astype(int)] + ranked[np.ceil(rank).astype(int)]) / 2)

    def distinct(self, time_s: Array, ids: Array) -> Array:
        """For a weekday, the sum over its days."""
        stretch = self.edges_s[1:-1].searchsorted(time_s, "right")
        order = np.lexsort((ids, stretch))
        return self.sum(time_s[order][changes(stretch[order], ids[order])])

    def watched_s(self, watched: Watched) -> Array:
        each_s, lengths_s = np.diff(watched.before_s(self.edges_s)), np.diff(self.edges_s)
        each_s[(each_s < np.minimum(SLIVER_S, lengths_s / 2)) & (each_s < watched.before_s(np.array(np.inf)))] = 0
        return np.bincount(self.row, each_s, self.count)

    def coverage(self, watched: Watched) -> Array:
        return np.asarray(np.nan_to_num(ratio(self.watched_s(watched), self._lengths_s)).clip(0, 1))

    def each_day(self, totals: Array, watched: Watched) -> Array:
        """For weekdays, totals become those of a mean day on which there is any figure."""
        if "weekday" not in self.keys:
            return totals
        return ratio(totals, np.bincount(self.row, Periods.between(self.edges_s).coverage(watched) > 0, self.count))

    def presence(self, from_s: Array, to_s: Array, watched: Watched) -> tuple[Array, Array]:
        """The mean and the greatest number of these stretches that go on at once, while watched."""
        times_s = np.unique(np.concatenate([self.edges_s, from_s, to_s]))
        present = np.sort(from_s).searchsorted(times_s[:-1], "right") - np.sort(to_s).searchsorted(
            times_s[:-1], "right"
        )
        lasts_s, most = np.diff(watched.before_s(times_s)), np.zeros(self.count)
        np.maximum.at(most, self.rows(times_s[:-1]), present * (lasts_s > 0))
        return ratio(self.sum(times_s[:-1], present * lasts_s), self.watched_s(watched)), most

    def table(self, names: dict[str, str], figures: Table, watched: Watched) -> Table:
        """With its keys and its coverage. A period that was not watched is blank."""
        coverage = self.coverage(watched)
        blank = (coverage == 0) & (self._lengths_s > 0)
        figures = {name: np.where(blank, np.nan, column) for name, column in figures.items()}
        return (
            {key: np.full(self.count, name) for key, name in names.items()}
            | self.keys
            | figures
            | {"coverage": coverage}
        )

    @cached_property
    def _lengths_s(self) -> Array:
        return np.bincount(self.row, np.diff(self.edges_s), self.count)
