"""A recording's figures as tables of named columns, from one pass through its tracks."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from tempfile import SpooledTemporaryFile

import numpy as np
from shapely.geometry.base import BaseGeometry

from birdsight.analytics import queues
from birdsight.analytics.columns import Table, changes, from_rows, in_order, reduced, stacked, take
from birdsight.analytics.coverage import SLIVER_S, Recording, Watched
from birdsight.analytics.events import is_line
from birdsight.analytics.figures import Figures, stops_in
from birdsight.analytics.flows import Flows, innermost
from birdsight.analytics.heat import HeatMap
from birdsight.analytics.motion import Motion
from birdsight.analytics.periods import HOUR_S, Periods, local_times
from birdsight.analytics.shapes import Shapes
from birdsight.analytics.stops import stopped_s
from birdsight.analytics.visits import Link, VisitCounter
from birdsight.analytics.walks import SPANS, Strides, Walks
from birdsight.core import Array, Clock, Rig, Scale, Tracks
from birdsight.settings import DEFAULT_MARGIN_M

SCRATCH_BYTES = 1 << 24  # more goes to disk
UNRECORDED_S = HOUR_S  # where it is not known when cameras ran, a longer time with nobody counts as not recorded
TIMES = ("from_s", "to_s", "time_s", "enter_s", "join_s", "leave_s", "first_s", "last_s")
COUNTS = frozenset(
    [
        "visits",
        "people",
        "most_present",
        "stops",
        "crossings",
        "left_to_right",
        "right_to_left",
        "footfall_in",
        "footfall_out",
        "joined",
        "served",
        "gave_up",
        "longest_length",
        "moves",
        "trips",
        "groups",
    ]
)
VISITS = {"zone": str, "id": int, "enter_s": float, "leave_s": float, "vanished": bool}


@dataclass(frozen=True, eq=False)
class Stats:
    """Each table is a dict of equal arrays, which `pandas.DataFrame` and `polars.DataFrame` take as it is."""

    zones: Table
    visits: Table
    occupancy: Table
    lines: Table
    crossings: Table
    people: Table
    queues: Table
    flows: Table
    paths: Table
    crowd: Table
    zones_by_hour: Table
    lines_by_hour: Table
    queues_by_hour: Table
    flows_by_hour: Table
    paths_by_hour: Table
    crowd_by_hour: Table
    zones_by_day: Table
    lines_by_day: Table
    queues_by_day: Table
    flows_by_day: Table
    paths_by_day: Table
    crowd_by_day: Table
    zones_by_weekday: Table
    lines_by_weekday: Table
    queues_by_weekday: Table
    flows_by_weekday: Table
    paths_by_weekday: Table
    crowd_by_weekday: Table
    waits: Table
    stops: Table
    pairs: Table
    groups: Table
    distances: Table
    staff: Table
    gaps: Table
    heat_map: Table
    heat_maps: list[HeatMap]  # one for each level
    span_s: tuple[float, float]
    clock: Clock | None = None
    scale: Scale | None = None  # of the run's metres, with their bound

    @property
    def tables(self) -> dict[str, Table]:
        return {name: getattr(self, name) for name in TABLES}


TABLES = tuple(each.name for each in fields(Stats) if each.type == Table)


class _Pass:
    """All that is kept of the tracks."""

    def __init__(self, pieces: Iterable[Tracks], counter: VisitCounter, walks: Walks, strides: Strides) -> None:
        visits, crossings, ends, self.links, edges_s = [], [], [], list[Link](), [np.empty(0)]
        for piece in chain((each for each in pieces if len(each)), [None]):
            steps, now_s = counter.steps(piece)
            counted = counter.update(steps, now_s)
            walks.update(steps)
            strides.update(steps, now_s)
            visits.append(from_rows(VISITS, counted.visits))
            rows = [(name, person, time_s, kind) for time_s, person, name, kind in counted.crossings]
            crossings.append(from_rows({"line": str, "id": int, "time_s": float, "direction": str}, rows))
            ends.append(take({"id": steps.id, "time_s": steps.to_s, "first": steps.first}, steps.first | steps.last))
            self.links += counted.links
            edges_s += [] if piece is None else [_stretches_s(piece.time_s, piece.time_s).ravel()]
        self.visits, self.crossings, self.people = stacked(visits), stacked(crossings), walks.people()
        self.ends = stacked(ends)  # of walks
        self.peopled_s = _stretches_s(*np.concatenate(edges_s).reshape(-1, 2).T)


def _stretches_s(from_s: Array, to_s: Array) -> Array:
    """(N, 2) these sorted stretches, joined across all but long pauses."""
    opens = np.append(True, from_s[1:] - to_s[:-1] > UNRECORDED_S)[: len(from_s)]
    return np.column_stack([from_s[opens], to_s[np.roll(opens, -1)]])


def measure(
    tracks: Tracks | Iterable[Tracks],
    shapes: Mapping[str, BaseGeometry],
    margin_m: float = DEFAULT_MARGIN_M,
    interval_s: float | None = None,
    span_s: tuple[float, float] = (-math.inf, math.inf),
    *,
    rig: Rig | None = None,
    clock: Clock | None = None,
    recorded: Mapping[str, Array] | None = None,
    staff: Collection[int] = (),
) -> Stats:
    """From tracks, or their pieces in order of time. `recorded` has each camera's (N, 2) stretches with pictures.

    Events are found in all of the tracks, and then cut to `span_s`, so that stretches add up to the whole.
    """
    shapes, counter = Shapes(shapes), VisitCounter(shapes, margin_m)
    Periods.intervals((0, 0), interval_s, None)  # refuses before the work
    with SpooledTemporaryFile(SCRATCH_BYTES) as scratch:
        strides = Strides(span_s, scratch)
        found = _Pass(tracks.pieces() if isinstance(tracks, Tracks) else tracks, counter, Walks(span_s), strides)
        start_s, end_s = np.clip(_ends_s(found.peopled_s, recorded or {}), *span_s).tolist()
        recording = Recording(rig or Rig(()), recorded or {"": found.peopled_s}, (start_s, end_s))
        watched = recording.of_shapes(shapes, {*found.visits["zone"].tolist(), *found.crossings["line"].tolist()})
        intervals = Periods.intervals((start_s, end_s), interval_s, clock)
        calendar = Periods.calendar((start_s, end_s), clock, recording.anywhere)

        person = _persons(found.links)
        behind = found.visits["id"][np.isin(found.visits["zone"], shapes.with_role("staff"))]
        staff_ids = np.unique(person(np.append(behind, np.array(list(staff), int))))
        links = [
            Link(a._replace(id=int(person(np.array([a.id]))[0])), b)
            for a, b in sorted(set(found.links), key=lambda link: link.lost[:2])
        ]
        edges_s = np.unique(np.concatenate([intervals.edges_s, *(each.edges_s for each in calendar.values())]))
        motion = Motion(strides, [link for link in links if link.lost.id not in staff_ids], edges_s)
        motion.gather(shapes.only([name for name in shapes if not is_line(shapes[name])]), watched, person, staff_ids)

    rows = _rows(found, motion, shapes, span_s, person, staff_ids)
    flows = Flows(_legs(rows, shapes, person), _exits(rows["crossings"], shapes, person))
    others = {
        "people": _joined(rows["people"], person),
        "ends": take(found.ends, ~np.isin(person(found.ends["id"]), staff_ids)),
    }
    figures = Figures(shapes, watched, recording.anywhere, motion, rows | others)
    tables = rows | {"occupancy": figures.occupancy(intervals), "distances": motion.neighbours.distances()}
    is_outside = bool(recorded) and start_s == end_s and start_s in span_s  # with a length, it is blank and not 0
    whole = Periods.whole((start_s, end_s + is_outside))
    for suffix, periods in {"": whole, **{f"_by_{name}": each for name, each in calendar.items()}}.items():
        tables |= {name + suffix: table for name, table in _by(periods, figures, flows).items()}
    for heat in motion.heat_maps:
        heat.finish(recording)
    blank = take(HeatMap.over("", np.zeros((2, 2))).table(1.0), slice(0))
    tables["heat_map"] = stacked([blank, *(heat.table(end_s - start_s) for heat in motion.heat_maps)])
    tables["gaps"] = _gaps(watched, recording.anywhere)
    tables["visits"] = {name: column for name, column in rows["visits"].items() if name != "vanished"}
    finished = {name: _finished(table, clock) for name, table in tables.items()}
    return Stats(**finished, heat_maps=motion.heat_maps, span_s=(start_s, end_s), clock=clock, scale=None)


def _ends_s(peopled_s: Array, recorded: Mapping[str, Array]) -> Array:
    """Of the recording. They are those of the tracks, unless the cameras ran on with nobody in sight."""
    times_s = np.concatenate([peopled_s.ravel(), *(each.ravel() for each in recorded.values())])
    ends_s = np.array([times_s.min(), times_s.max()] if len(times_s) else [0.0, 0.0])
    own_s = peopled_s.ravel()[[0, -1]] if len(peopled_s) else ends_s
    return np.where(np.abs(ends_s - own_s) < SLIVER_S, own_s, ends_s)


def _persons(links: Sequence[Link]) -> Callable[[Array], Array]:
    """A function that gives, for ids, the first id of the same person."""
    first: dict[int, int] = {}
    for lost, found in links:
        first.setdefault(found.id, first.setdefault(lost.id, lost.id))
    ids, firsts = np.array(sorted({-1: -1, **first}.items())).T

    def person(own: Array) -> Array:
        index = ids.searchsorted(own).clip(max=len(ids) - 1)
        return np.where(ids[index] == own, firsts[index], own)

    return person


def _rows(
    found: _Pass,
    motion: Motion,
    shapes: Shapes,
    span_s: tuple[float, float],
    person: Callable[[Array], Array],
    staff: Array,
) -> dict[str, Table]:
    """The tables with a row for each event or person: within the span, and without the staff."""
    (start_s, end_s), is_staff = span_s, np.isin(person(found.people["id"]), staff)
    is_behind = np.isin(found.visits["zone"], shapes.with_role("staff"))  # those tell when a counter was staffed
    visits = take(found.visits, is_behind | ~np.isin(person(found.visits["id"]), staff))
    crossings = take(found.crossings, ~np.isin(person(found.crossings["id"]), staff))
    enter_s, leave_s = visits["enter_s"].clip(*span_s), visits["leave_s"].clip(*span_s)
    during = (enter_s < leave_s) | ((visits["enter_s"] >= start_s) & (visits["enter_s"] < end_s))
    vanished = visits.pop("vanished") | (visits["leave_s"] > end_s)
    visits |= {"enter_s": enter_s, "leave_s": leave_s, "dwell_s": leave_s - enter_s, "stopped_s": 0 * enter_s}
    visits, stops = in_order(take(visits | {"vanished": vanished}, during), "enter_s"), motion.stops.table(span_s)
    ids = person(visits["id"])
    for name in np.unique(visits["zone"]).tolist():
        own = visits["zone"] == name
        visits["stopped_s"][own] = stopped_s(
            stops_in(stops, shapes, name), ids[own], visits["enter_s"][own], visits["leave_s"][own]
        )
    pairs, groups = motion.neighbours.pairs_and_groups()
    return {
        "visits": visits,
        "crossings": in_order(
            take(crossings, (crossings["time_s"] >= start_s) & (crossings["time_s"] < end_s)), "time_s"
        ),
        "people": take(found.people, ~is_staff),
        "staff": take(found.people, is_staff),
        "waits": queues.waits(visits | {"id": ids}, shapes),
        "stops": stops,
        "pairs": pairs,
        "groups": groups,
    }


def _joined(people: Table, person: Callable[[Array], Array]) -> Table:
    people = in_order({"id": person(people["id"]), "first_s": people["first_s"]}, "id")
    return reduced(people, changes(people["id"]), SPANS)


def _legs(rows: dict[str, Table], shapes: Shapes, person: Callable[[Array], Array]) -> Table:
    """The visits that make up paths. Of a queue, only the waits do."""
    visits, waits = rows["visits"], rows["waits"]
    visits = take(
        visits, np.isin(visits["zone"], [n for n in innermost(shapes) if shapes.roles.get(n) not in ("queue", "staff")])
    )
    waited = {"zone": waits["zone"], "id": waits["id"], "enter_s": waits["join_s"], "leave_s": waits["leave_s"]}
    return stacked([waited, visits | {"id": person(visits["id"])}])


def _exits(crossings: Table, shapes: Shapes, person: Callable[[Array], Array]) -> Table:
    ways = {"in_on_left": "left_to_right", "in_on_right": "right_to_left"}
    out = [
        np.isin(crossings["line"], shapes.with_role(role)) & (crossings["direction"] == way)
        for role, way in ways.items()
    ]
    return take(crossings | {"id": person(crossings["id"])}, out[0] | out[1])


def _by(periods: Periods, figures: Figures, flows: Flows) -> dict[str, Table]:
    if not periods.count:  # the same columns, with no rows
        some = _by(Periods.between(np.array([0.0, 1.0])), figures, flows)
        return {name: take(table, slice(0)) for name, table in some.items()}
    tables = {name: getattr(figures, name)(periods) for name in ("zones", "lines", "queues", "crowd")}
    return tables | {"flows": flows.flows(periods, figures.watched), "paths": flows.paths(periods, figures.watched)}


def _gaps(watched: Mapping[str, Watched], recorded: Watched) -> Table:
    """When nothing was recorded, under no name, and when else each shape was not watched."""
    blind = {name: Watched(own.edges_s, own.during | ~recorded.during) for name, own in watched.items()}
    rows = [(name, *gap_s) for name, own in {"": recorded, **blind}.items() for gap_s in own.gaps_s().tolist()]
    return in_order(from_rows({"name": str, "from_s": float, "to_s": float}, rows), "from_s")


def _finished(table: Table, clock: Clock | None) -> Table:
    """With counts as integers, unless one is blank or a mean, and with the local times."""
    counts = {name: table[name].astype(int) for name in COUNTS & table.keys() if (table[name] % 1 == 0).all()}
    local = {f"{name[:-2]}_local": local_times(clock, table[name]) for name in table if name in TIMES} if clock else {}
    return table | counts | local


def spelled(name: str, column: Array) -> Array:
    """For writing: counts as text if some are blank, so that the others stay whole numbers."""
    if name not in COUNTS or column.dtype.kind != "f" or (np.nan_to_num(column) % 1).any():
        return column
    return np.where(np.isnan(column), "", np.nan_to_num(column).astype(int).astype(str))
