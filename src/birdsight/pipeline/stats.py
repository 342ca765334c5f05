"""A run's figures for zones, lines and people, and their folder."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from birdsight import analytics, io, viewer
from birdsight.analytics import HIDDEN_S, LOST_S, Shapes, Stats, Table, measure, spelled
from birdsight.core import UNIX_TIME_S, Array, Clock, Rig, Tracks, TrackSource
from birdsight.inputs import chosen_s
from birdsight.io import SIGNATURE, read_drawing
from birdsight.settings import DEFAULT_MARGIN_M, InputSettings, Moment
from birdsight.store import HEAT_MAP, PLOTS, WORKBOOK, FinishedRun

log = logging.getLogger(__name__)

CONTEXTS_S = (2 * HIDDEN_S, 3600, 86400)  # each is tried until nobody is present throughout it
ALWAYS = ("zones", "visits", "occupancy", "lines", "crossings", "people")  # written even with no rows
FIRST_SHEETS = ("lines", "zones", "queues", "flows", "paths", "crowd")
ROWS_AT_ONCE = 20_000
OWN_COLUMNS = 4  # a table with our first columns, this many or more, and no others, is an earlier one of ours


def stats(
    run: io.PathLike | Tracks,
    zones: io.PathLike | Mapping[str, BaseGeometry] | None = None,
    *,
    start: Moment = None,
    end: Moment = None,
    timezone: str | None = None,
    margin: float = DEFAULT_MARGIN_M,
    interval: float | None = None,
    out: io.PathLike | None = None,
) -> Stats:
    """From a run's folder, a tracks file or tracks. `zones` is GeoJSON or named Shapely shapes; by default, the run's.

    With `out`, the tables, the workbook, the plots and the heat map are written to that folder. If it lies in the
    run's, the report gets the shapes too.
    """
    if isinstance(run, Tracks):
        chosen, finished = InputSettings(start, end, timezone=timezone), None
        span_s = chosen_s(run.time_s, chosen)
        clock = Clock(chosen.timezone or "UTC") if len(run) and run.time_s[0] > UNIX_TIME_S else None
        if zones is None or isinstance(zones, Mapping):
            shapes = Shapes(zones)
        else:
            drawing = read_drawing(Path(zones), None)
            shapes = Shapes(drawing.shapes, drawing.levels, drawing.roles)
    else:
        finished = FinishedRun(run, timezone=timezone)
        span_s = finished.chosen_s(start, end)
        read_s = _with_context(finished, span_s)
        finished = FinishedRun(run, read_s, timezone) if finished.live else finished
        shapes, clock = Shapes(zones) if isinstance(zones, Mapping) else finished.shapes(zones), finished.clock
    pieces = partial(finished.pieces, *read_s) if finished else cast(Tracks, run).pieces
    rig, recorded, staff = (finished.rig, finished.recorded, finished.staff) if finished else (Rig(()), None, set())
    levels, trodden_m = [level.name for level in rig.levels] or _levels(pieces(), shapes), dict[str, Array]()
    shapes, noted = shapes.among(levels), _noting(pieces(), trodden_m)
    found = measure(noted, shapes, margin, interval, span_s, rig=rig, clock=clock, recorded=recorded, staff=staff)
    found = replace(found, scale=rig.scale if finished else None)
    _warn_of_strays(shapes, trodden_m, sorted({*levels, *trodden_m}), margin)
    if out is not None:
        _save(found, shapes, finished, Path(out))
        if finished and shapes and Path(out).resolve().parent == finished.folder.resolve():
            finished.show_in_report(shapes, found)
    return found


def _levels(pieces: Iterable[Tracks], shapes: Shapes) -> list[str]:
    """Of tracks that have no rig, as far as is needed to tell whether all are on one that has a name."""
    levels: set[str] = set()
    for piece in pieces if shapes else ():
        levels |= set(np.unique(piece.level).tolist())
        if "" in levels or len(levels) > 1:
            break
    return sorted(levels)


def _noting(pieces: Iterable[Tracks], trodden_m: dict[str, Array]) -> Iterator[Tracks]:
    """Notes for each level the corners of the rectangle round everybody."""
    for piece in filter(len, pieces):
        is_flat = (piece.level == piece.level[0]).all()
        for level in np.unique(piece.level[: 1 if is_flat else None]).tolist():
            axes_m = (piece.xy_m if is_flat else piece.xy_m[piece.level == level]).T
            corners_m = np.array([[end(axis_m) for axis_m in axes_m] for end in (np.min, np.max)])
            both_m = np.vstack([corners_m, trodden_m.get(level, corners_m)])
            trodden_m[level] = np.array([both_m.min(axis=0), both_m.max(axis=0)])
        yield piece


def _warn_of_strays(shapes: Shapes, trodden_m: Mapping[str, Array], levels: Sequence[str], margin_m: float) -> None:
    for level in sorted(set(shapes.levels.values())) if trodden_m else ():
        names = [name for name in shapes if shapes.levels[name] == level]
        if level not in levels:
            own, *known = (f"level {each}" if each else "the ground" for each in (level, *levels))
            log.warning("Nobody comes near %s, on %s. The map has %s.", ", ".join(names), own, ", ".join(known))
        elif level in trodden_m:
            trodden = shapely.box(*trodden_m[level].ravel())
            if astray := [name for name in names if shapes[name].distance(trodden) > margin_m]:
                log.warning("Nobody comes near %s. Zones and lines are in the map's metres.", ", ".join(astray))


def _with_context(run: TrackSource, span_s: tuple[float, float]) -> tuple[float, float]:
    """The stretch with the walks that lead into it and out of it, since those decide what counts and who is staff."""

    def near(time_s: float) -> set[int]:
        return set(run.between(time_s - HIDDEN_S - LOST_S, time_s + HIDDEN_S + LOST_S).id.tolist())

    def widened(edge_s: float, sign: int) -> float:
        there = near(edge_s) if math.isfinite(edge_s) else set()
        enough_s = (each for each in CONTEXTS_S if not (there and there & near(edge_s + sign * (each + HIDDEN_S))))
        return edge_s + sign * next(enough_s, CONTEXTS_S[-1])

    return widened(span_s[0], -1), widened(span_s[1], 1)


def _save(found: Stats, shapes: Shapes, finished: FinishedRun | None, folder: Path) -> None:
    tables = {name: _rounded(table) for name, table in found.tables.items()}
    filled = {name: table for name, table in tables.items() if len(next(iter(table.values())))}
    is_ours = {name: _is_earlier(folder / f"{name}.csv", table) for name, table in tables.items()}
    pictures = [file.name for file in folder.glob(f"{Path(HEAT_MAP).stem}*.png") if io.is_own(file)]
    with io.atomic_files(
        folder, dict.fromkeys([*pictures, *(f"{name}.csv" for name in tables if is_ours[name])])
    ) as staging:
        io.write_text(analytics.plots_svg(found, SIGNATURE), staging / PLOTS)
        for name in {*ALWAYS, *filled}:
            _write_csv(tables[name], staging / f"{name}.csv")
        for heat in found.heat_maps:
            names = (viewer.picture_name(viewer.PLAN, heat.level), *[viewer.FLOOR] * (not heat.level))
            floor = next(filter(None, map(finished.overlay, names)), None) if finished else None
            picture = analytics.heat_map_png(
                found, heat, shapes, (floor.picture, floor.edge_m) if floor else None, SIGNATURE
            )
            (staging / viewer.picture_name(HEAT_MAP, heat.level)).write_bytes(picture)
        _write_workbook(found, filled, staging / WORKBOOK)
        io.check_writable(
            folder / file.name for file in staging.iterdir() if not (file.suffix == ".csv" and is_ours[file.stem])
        )


def _rounded(table: Table) -> Table:
    return {
        name: each.round(4 if "per_m2" in name else 3) if each.dtype.kind == "f" else each
        for name, each in table.items()
    }


def _write_csv(table: Table, path: Path) -> None:
    """Not by `write_table`, whose start would be most of the work for dozens of small tables."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(",".join(table) + "\n")
        columns = {name: spelled(name, column) for name, column in table.items()}
        for start in range(0, len(next(iter(table.values()))), ROWS_AT_ONCE):
            file.write(io.csv_lines({name: column[start : start + ROWS_AT_ONCE] for name, column in columns.items()}))


def _is_earlier(path: Path, table: Table) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        names = file.readline().decode(errors="replace").rstrip("\n").split(",")
    names, own = ([name for name in each if not name.endswith("_local")] for each in (names, table))
    return len(names) >= min(OWN_COLUMNS, len(own)) and names == own[: len(names)]


def _write_workbook(found: Stats, tables: Mapping[str, Table], path: Path) -> None:
    """The summaries come first, and local times take the places of the timestamps."""

    def dated(table: Table) -> Table:
        names = [local if (local := f"{name[:-2]}_local") in table else name for name in table]
        return {name: table[name] for name in dict.fromkeys([*names, *table])}

    first = [name for kind in FIRST_SHEETS for name in tables if name.partition("_by_")[0] == kind]
    sheets = {name: dated(tables[name]) for name in dict.fromkeys([*first, *tables]) if name != "heat_map"}
    heats = {f"heat_map {index + 1}".removesuffix(" 1"): heat for index, heat in enumerate(found.heat_maps)}
    span = [found.clock.text(each) if found.clock else f"{each:.15g} s" for each in found.span_s]
    notes = [("from", span[0]), ("to", span[1]), *([("time zone", found.clock.timezone)] if found.clock else [])]
    notes += [
        ("empty cells", "The figure is not known: nothing was recorded, the cameras were blind, or nobody came."),
        ("coverage", "The share of the row's time that was watched. Counts are what was seen, not scaled up."),
        ("weekdays", "Counts are those of a mean day."),
        ("staff", f"{len(found.staff['id'])} ids are left out of all figures as staff."),
        *(
            (name, f"Seconds spent in each cell of {heat.level or 'the ground'}, in metres.")
            for name, heat in heats.items()
        ),
    ]
    io.write_workbook(sheets, {name: (*heat.centres_m, heat.seconds) for name, heat in heats.items()}, notes, path)
