"""A recording's figures as tables of named columns: dwell times, occupancy, footfall and each person's walk."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from shapely.geometry.base import BaseGeometry

from birdsight.analytics.events import LOST_S, Event, Stepper, Steps, Watcher, is_line
from birdsight.core import Array, InputError, Scale, Tracks
from birdsight.settings import DEFAULT_MARGIN_M

Table: TypeAlias = dict[str, Array]

INTERVALS_S = (1, 2, 5, 10, 30, 60, 300, 900, 3600, 6 * 3600, 24 * 3600)
USUAL_INTERVALS = 400  # at most, unless the user chooses their length
MOST_INTERVALS = 1_000_000  # as many rows as a spreadsheet holds
STRIDE_S = 1.0  # a path is measured in chords of a stride, so that sway and jitter add little to it


@dataclass(frozen=True, eq=False)
class Stats:
    """Each table is a dict of equal arrays, which `pandas.DataFrame` and `polars.DataFrame` take as it is."""

    zones: Table
    visits: Table
    occupancy: Table
    lines: Table
    crossings: Table
    people: Table
    scale: Scale | None = None  # of the run's metres, with their bound


def measure(
    tracks: Tracks,
    shapes: Mapping[str, BaseGeometry],
    margin_m: float = DEFAULT_MARGIN_M,
    interval_s: float | None = None,
    span_s: tuple[float, float] = (-math.inf, math.inf),
) -> Stats:
    """Events are found in all of the tracks, and then cut to `span_s`, so that stretches add up to the whole."""
    edges_s = _interval_edges(np.clip(tracks.time_s[[0, -1]] if len(tracks) else (0.0, 0.0), *span_s), interval_s)
    watcher = Watcher(shapes, margin_m)
    events = watcher.update(tracks) + watcher.finish()
    zones, lines = ([name for name, shape in shapes.items() if is_line(shape) == line] for line in (False, True))
    visits, crossed = _visits(events, *span_s), (e for e in events if e.kind not in ("enter", "leave"))
    crossings = _table(
        {"line": str, "id": int, "time_s": float, "direction": str},
        [(e.name, e.id, e.time_s, e.kind) for e in crossed if span_s[0] <= e.time_s < span_s[1]],
    )
    crossings = _in_order(crossings, "time_s")
    by_zone = {name: {key: column[visits["zone"] == name] for key, column in visits.items()} for name in zones}
    return Stats(
        zones=_zones(by_zone, edges_s[-1] - edges_s[0]),
        visits=visits,
        occupancy=_occupancy(by_zone, edges_s),
        lines=_lines(lines, crossings),
        crossings=crossings,
        people=_people(_during(tracks, *span_s)),
    )


def _interval_edges(span_s: Array, interval_s: float | None) -> Array:
    start_s, end_s = span_s
    if interval_s is None:
        interval_s = next((s for s in INTERVALS_S if end_s - start_s <= s * USUAL_INTERVALS), INTERVALS_S[-1])
    if not 0 < interval_s < math.inf or (end_s - start_s) / interval_s > MOST_INTERVALS:
        raise InputError(f"--interval must be above 0 s and give at most {MOST_INTERVALS:,} intervals.")
    round_s = np.arange(math.floor(start_s / interval_s), math.ceil(end_s / interval_s)) * interval_s
    return np.unique([start_s, *round_s[round_s > start_s], end_s]).astype(float)


def _visits(events: Sequence[Event], start_s: float, end_s: float) -> Table:
    entered_s, rows = {}, []
    for time_s, person, name, kind in events:
        if kind == "enter":
            entered_s[name, person] = time_s
        elif kind == "leave":
            from_s, to_s = max(entered_s[name, person], start_s), min(time_s, end_s)
            if from_s < to_s or start_s <= entered_s[name, person] < end_s:
                rows.append((name, person, from_s, to_s, to_s - from_s))
    kinds = {"zone": str, "id": int, "enter_s": float, "leave_s": float, "dwell_s": float}
    return _in_order(_table(kinds, rows), "enter_s")


def _zones(by_zone: Mapping[str, Table], length_s: float) -> Table:
    rows = []
    for name, visits in by_zone.items():
        dwell_s = visits["dwell_s"]
        typical = (dwell_s.mean(), np.median(dwell_s), dwell_s.max()) if len(dwell_s) else (np.nan,) * 3
        present = dwell_s.sum() / length_s if length_s else np.nan, _present(visits)[1].max(initial=0)
        rows.append((name, len(dwell_s), len(np.unique(visits["id"])), dwell_s.sum(), *typical, *present))
    dwell = dict.fromkeys(("total_dwell_s", "mean_dwell_s", "median_dwell_s", "longest_dwell_s"), float)
    return _table(
        {"zone": str, "visits": int, "people": int, **dwell, "mean_present": float, "most_present": int}, rows
    )


def _present(visits: Table) -> tuple[Array, Array]:
    """The times at which a zone's count changes, and the count from each on."""
    times_s, index = np.unique(np.concatenate([visits["enter_s"], visits["leave_s"]]), return_inverse=True)
    return times_s, np.bincount(index, np.repeat([1, -1], len(visits["id"]))).cumsum()


def _occupancy(by_zone: Mapping[str, Table], edges_s: Array) -> Table:
    rows: list[tuple[Any, ...]] = []
    for name, visits in by_zone.items() if len(edges_s) > 1 else ():
        changes_s, counts = _present(visits)
        times_s = np.union1d(edges_s, changes_s[changes_s < edges_s[-1]])
        present = np.append(0, counts)[np.searchsorted(changes_s, times_s[:-1], "right")]
        starts = np.searchsorted(times_s, edges_s[:-1])
        mean = np.add.reduceat(present * np.diff(times_s), starts) / np.diff(edges_s)
        most = np.maximum.reduceat(present, starts)
        rows += [(name, *row) for row in zip(edges_s[:-1], edges_s[1:], mean, most, strict=True)]
    return _table({"zone": str, "from_s": float, "to_s": float, "mean_present": float, "most_present": int}, rows)


def _lines(names: Sequence[str], crossings: Table) -> Table:
    rows = []
    for name in names:
        own = crossings["line"] == name
        rightward = (crossings["direction"][own] == "left_to_right").sum()
        rows.append((name, own.sum(), rightward, own.sum() - rightward, len(np.unique(crossings["id"][own]))))
    return _table({"line": str} | dict.fromkeys(("crossings", "left_to_right", "right_to_left", "people"), int), rows)


def _during(tracks: Tracks, start_s: float, end_s: float) -> Tracks:
    """With a row at either end for everybody who is between two rows then."""

    def at(time_s: float, steps: Steps) -> Tracks:
        places_m, unknown = steps.place_m(time_s), np.full(len(steps.id), np.nan)
        xy_m = places_m.view(float).reshape(-1, 2)
        return Tracks(np.full(len(steps.id), time_s), steps.id, xy_m, unknown, unknown, level=steps.level)

    first, last = (Stepper().update(tracks.between(s - LOST_S, s + LOST_S), math.inf) for s in (start_s, end_s))
    parts = (
        at(start_s, first[(first.from_s < start_s) & (first.to_s > start_s)]),
        tracks.between(start_s, end_s),
        at(end_s, last[(last.from_s < end_s) & (last.to_s >= end_s)]),
    )
    return Tracks.concatenate(parts)


def _people(tracks: Tracks) -> Table:
    steps = Stepper().update(tracks, math.inf)
    steps = steps[steps.first | steps.last | (steps.to_s // STRIDE_S != steps.from_s // STRIDE_S)]
    chord_m, chord_s = (np.abs(np.diff(to, prepend=to[:1])) * ~steps.first for to in (steps.to_m, steps.to_s))
    ids, starts = np.unique(steps.id, return_index=True)
    distance_m, seen_s = np.add.reduceat(chord_m, starts), np.add.reduceat(chord_s, starts)
    speed_m_s = chord_m / np.where(chord_s >= STRIDE_S / 2, chord_s, np.nan)
    return {
        "id": ids,
        "first_s": steps.to_s[starts],
        "last_s": np.maximum.reduceat(steps.to_s, starts),
        "seen_s": seen_s,
        "distance_m": distance_m,
        "mean_speed_m_s": distance_m / np.where(seen_s > 0, seen_s, np.nan),
        "top_speed_m_s": np.fmax.reduceat(speed_m_s, starts),
    }


def _in_order(table: Table, key: str) -> Table:
    order = np.argsort(table[key], kind="stable")
    return {name: column[order] for name, column in table.items()}


def _table(kinds: Mapping[str, type], rows: Sequence[Sequence[Any]]) -> Table:
    return {name: np.array([row[i] for row in rows], kind) for i, (name, kind) in enumerate(kinds.items())}
