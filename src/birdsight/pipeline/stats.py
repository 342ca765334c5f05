"""A run's figures for zones, lines and people, and their folder."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from birdsight import analytics, io
from birdsight.analytics import Stats, measure
from birdsight.core import Tracks
from birdsight.io import SIGNATURE, read_drawing, write_table
from birdsight.settings import DEFAULT_MARGIN_M, InputSettings
from birdsight.store import PLOTS, FinishedRun

log = logging.getLogger(__name__)


def stats(
    run: io.PathLike | Tracks,
    zones: io.PathLike | Mapping[str, BaseGeometry] | None = None,
    *,
    start: float | None = None,
    end: float | None = None,
    margin: float = DEFAULT_MARGIN_M,
    interval: float | None = None,
    out: io.PathLike | None = None,
) -> Stats:
    """From a run's folder, a tracks file or tracks. `zones` is GeoJSON or named Shapely shapes; by default, the run's.

    With `out`, the tables and the plots are written to that folder.
    """
    start_s, end_s = InputSettings(start, end).span_s
    if isinstance(run, Tracks):
        tracks, scale = run, None
        shapes = zones or {} if zones is None or isinstance(zones, Mapping) else read_drawing(Path(zones), None).shapes
    else:
        finished = FinishedRun(run, (start_s, end_s))
        shapes = zones if isinstance(zones, Mapping) else finished.shapes(zones)
        tracks, scale = finished.tracks, finished.rig.scale
    trodden = shapely.box(*tracks.xy_m.min(axis=0), *tracks.xy_m.max(axis=0)) if len(tracks) else None
    if trodden and (astray := [name for name, shape in shapes.items() if shape.distance(trodden) > margin]):
        log.warning("Nobody comes near %s. Zones and lines are in the map's metres.", ", ".join(astray))
    found = replace(measure(tracks.between(start_s, end_s), shapes, margin, interval), scale=scale)
    if out is not None:
        _save(found, Path(out))
    return found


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
