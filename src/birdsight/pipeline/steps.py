"""Placing and tracking, as the jobs in `stages` share them."""

from dataclasses import replace

import numpy as np

from birdsight import io, registration
from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.io.formats.sightings import sightings_files
from birdsight.pipeline.given import taken_as_given, with_described
from birdsight.pipeline.inputs import is_table, named_paths
from birdsight.pipeline.progress import progress_bar
from birdsight.recording import track_recording
from birdsight.tracking.points import track_points


def holds_points(source: Sightings | io.PathLike) -> bool:
    if isinstance(source, Sightings):
        return False
    path = named_paths(source)[0][1]
    return is_table(path) and not sightings_files(path) and io.holds_points(path)


def placed(
    sightings: Sightings,
    given: Rig | None,
    known: registration.KnownLength | None,
    moving: list[str],
    online: bool,
    progress: bool,
) -> Rig:
    if online and given and not (known or moving) and len(given.placed) == len(sightings.cameras):
        return taken_as_given(given)  # checking it would use later frames
    with progress_bar("Placing cameras", progress):
        found = registration.calibrate(sightings, with_described(given, sightings, known), known=known, moving=moving)
    return replace(found, origin_deg=given.origin_deg) if given and given.placed else found


def tracked(sightings: Sightings, rig: Rig, online: bool, polygon: Array | None, progress: bool) -> Tracks:
    if not any(camera.stays() for camera in rig.cameras):
        return Tracks(np.empty(0), np.empty(0, np.int64), np.empty((0, 2)), np.empty(0), np.empty(0))
    with progress_bar("Tracking", progress):
        return track_recording(sightings, rig, online=online, area=polygon)


def tracked_points(
    source: io.PathLike | Array, span_s: tuple[float, float], online: bool, polygon: Array | None, progress: bool
) -> Tracks:
    points = source if isinstance(source, np.ndarray) else np.column_stack(io.read_points(source))
    if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
        raise InputError("Floor points are rows of three numbers: time_s, x_m and y_m.")
    points = points[(points[:, 0] >= span_s[0]) & (points[:, 0] < span_s[1])].astype(float)
    if not len(points):
        raise InputError(f"{'The array' if isinstance(source, np.ndarray) else source} has no points to track.")
    points = points[np.lexsort(points.T[::-1])]
    with progress_bar("Tracking", progress):
        return track_points(points[:, 0].copy(), points[:, 1:].copy(), online=online, area=polygon)
