"""`track`: sightings and a rig, or floor points alone → tracks."""

from pathlib import Path
from typing import Any

import numpy as np

from birdsight import io
from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.inputs import Inputs, chosen_s, is_table, named_paths
from birdsight.mapper import track_points
from birdsight.pipeline.run import run, run_opened
from birdsight.progress import progress_bar
from birdsight.settings import PathLike, Settings
from birdsight.store import RIG, TRACKS_FILE, Result, check_output, used_rig_file


def track(
    sightings: Sightings | PathLike | Array,
    rig: Rig | PathLike | None = None,
    *,
    progress: bool = False,
    **options: Any,
) -> Tracks:
    """Follows the people. Floor points, as a file or as (N, 3) rows of time_s, x_m and y_m, need no rig.

    `options` are those of `run`.
    """
    if isinstance(sightings, Sightings) or not (isinstance(sightings, np.ndarray) or _holds_points(sightings)):
        return run(sightings, rig=rig, progress=progress, **options).tracks
    settings = Settings.of(options)
    if (
        rig is not None
        or settings.calibration.is_measured
        or settings.calibration.moving
        or settings.calibration.odometry
    ):
        raise InputError("Floor points are on the map already, so they take no rig, known length or moving cameras.")
    points = (
        sightings
        if isinstance(sightings, np.ndarray)
        else np.column_stack(io.read_points(sightings, settings.inputs.timezone))
    )
    if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
        raise InputError("Floor points are rows of three numbers: time_s, x_m and y_m.")
    start_s, end_s = chosen_s(points[:, 0], settings.inputs)
    points = points[(points[:, 0] >= start_s) & (points[:, 0] < end_s)].astype(float)
    if not len(points):
        raise InputError(f"{'The array' if isinstance(sightings, np.ndarray) else sightings} has no points to track.")
    points, chosen = points[np.lexsort(points.T[::-1])], settings.tracking
    with progress_bar("Tracking", progress):
        return track_points(points[:, 0].copy(), points[:, 1:].copy(), online=chosen.online, area=chosen.polygon)


def track_into(out: Path, sightings: Path, options: dict[str, Any]) -> tuple[Result, Path] | Tracks:
    """The command. Gives the result as it is saved, and the file of the rig that was used; or floor points' tracks."""
    sources = [*(path for _, path in named_paths(sightings)), options["rig"], options["odometry"], options["pins"]]
    are_points = _holds_points(sightings)
    is_runs = check_output(out, (".csv", ".parquet"), sources, updates=None if are_points else TRACKS_FILE)
    if are_points:
        io.write_tracks(tracks := track(sightings, progress=True, **options), out)
        return tracks
    settings, rig_file = Settings.of(options), out.parent / RIG if is_runs else used_rig_file(out)
    io.check_writable([] if is_runs else [rig_file])
    result = run_opened(
        Inputs(sightings, settings.inputs), settings, out.parent if is_runs else None, True, None, out.parent
    )
    if not is_runs:
        with io.atomic_files(out.parent) as staging:
            io.write_tracks(result.lazy_tracks, staging / out.name)
            io.write_rig(result.rig, staging / rig_file.name)
    return result, rig_file


def _holds_points(source: PathLike) -> bool:
    path = named_paths(source)[0][1]
    return is_table(path) and not io.sightings_files(path) and io.holds_points(path)
