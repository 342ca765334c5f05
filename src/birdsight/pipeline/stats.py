"""A run's figures for zones, lines and people, and their folder."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from birdsight import analytics, io
from birdsight.analytics import LOST_S, Shapes, Stats, measure
from birdsight.core import Rig, Tracks
from birdsight.inputs import chosen_s
from birdsight.io import SIGNATURE, read_drawing, write_table
from birdsight.settings import DEFAULT_MARGIN_M, InputSettings, Moment
from birdsight.store import PLOTS, FinishedRun

log = logging.getLogger(__name__)

CONTEXTS_S = (60, 3600, 86400)  # each is tried until nobody is present throughout it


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

    With `out`, the tables and the plots are written to that folder. If it lies in the run's, the report gets the
    shapes too.
    """
    if isinstance(run, Tracks):
        start_s, end_s = chosen_s(run.time_s, InputSettings(start, end, timezone=timezone))
        tracks, rig, finished = run, Rig(()), None
        if zones is None or isinstance(zones, Mapping):
            shapes = Shapes(zones)
        else:
            drawing = read_drawing(Path(zones), None)
            shapes = Shapes(drawing.shapes, drawing.levels, drawing.roles)
    else:
        start_s, end_s = FinishedRun(run, timezone=timezone).chosen_s(start, end)
        finished = _with_context(run, start_s, end_s, timezone)
        shapes = Shapes(zones) if isinstance(zones, Mapping) else finished.shapes(zones)
        tracks, rig = finished.tracks, finished.rig
    levels = [level.name for level in rig.levels] or np.unique(tracks.level).tolist()
    shapes, scale = shapes.among(levels), rig.scale if finished else None
    _warn_of_strays(shapes, tracks, levels, margin)
    found = replace(measure(tracks, shapes, margin, interval, (start_s, end_s)), scale=scale)
    if out is not None:
        _save(found, Path(out))
        if finished and shapes and Path(out).resolve().parent == finished.folder.resolve():
            finished.show_in_report(shapes)
    return found


def _warn_of_strays(shapes: Shapes, tracks: Tracks, levels: Sequence[str], margin_m: float) -> None:
    for level in sorted(set(shapes.levels.values())) if len(tracks) else ():
        names, xy_m = [name for name in shapes if shapes.levels[name] == level], tracks.xy_m[tracks.level == level]
        if level not in levels:
            own, *known = (f"level {each}" if each else "the ground" for each in (level, *levels))
            log.warning("Nobody comes near %s, on %s. The map has %s.", ", ".join(names), own, ", ".join(known))
        elif len(xy_m):
            trodden = shapely.box(*xy_m.min(axis=0), *xy_m.max(axis=0))
            if astray := [name for name in names if shapes[name].distance(trodden) > margin_m]:
                log.warning("Nobody comes near %s. Zones and lines are in the map's metres.", ", ".join(astray))


def _with_context(run: io.PathLike, start_s: float, end_s: float, timezone: str | None) -> FinishedRun:
    """Of a live map, the stretch with the walks that lead into it and out of it, since those decide what counts."""
    for context_s in CONTEXTS_S:
        finished = FinishedRun(run, (start_s - context_s, end_s + context_s), timezone)
        edges_s = (start_s, start_s - context_s), (end_s, end_s + context_s)
        there = [[set(finished.tracks.between(s - LOST_S, s + LOST_S).id.tolist()) for s in pair] for pair in edges_s]
        if not (finished.live and any(inner & outer for inner, outer in there)):
            break
    return finished


def _save(found: Stats, folder: Path) -> None:
    with io.atomic_files(folder) as staging:
        io.write_text(analytics.plots_svg(found, SIGNATURE), staging / PLOTS)
        for name, table in (each for each in vars(found).items() if isinstance(each[1], dict)):
            rounded = {key: column.round(3) if column.dtype.kind == "f" else column for key, column in table.items()}
            write_table(rounded, staging / f"{name}.csv")
        # A table with these very columns is an earlier one of ours.
        others = [file.name for file in staging.iterdir() if not _same_header(file, folder / file.name)]
        io.check_writable(folder / name for name in others)


def _same_header(new: Path, old: Path) -> bool:
    if new.suffix != ".csv" or not old.is_file():
        return False
    with new.open("rb") as first, old.open("rb") as second:
        return first.readline() == second.readline()
