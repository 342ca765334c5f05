"""Tracks as users get them."""

from collections.abc import Sequence

import numpy as np

from birdsight.core import Array, InputError, Tracks, as_numbers
from birdsight.tracking.heading import UNKNOWN


def make_tracks(time_s: Array, ids: Array, xy_m: Array, heading_deg: Array, velocity: Array) -> Tracks:
    heading_deg = np.where(heading_deg == UNKNOWN, np.nan, heading_deg)
    tracks = Tracks(time_s, ids, xy_m, heading_deg, np.hypot(velocity[:, 0], velocity[:, 1]))
    return tracks[np.lexsort((ids, time_s))]


def join_tracks(parts: Sequence[Tracks]) -> Tracks:
    """Parts that follow each other in time."""
    nobody = Tracks(np.empty(0), np.empty(0, np.int64), np.empty((0, 2)), np.empty(0), np.empty(0))
    return Tracks(*(np.concatenate([vars(part)[name] for part in (nobody, *parts)]) for name in vars(nobody)))


def check_area(area: Array | None) -> Array | None:
    if area is None:
        return None
    corners = as_numbers(area, "An area's corners are rows of x, y")
    if corners.ndim != 2 or corners.shape[1] != 2 or len(corners) < 3 or not np.isfinite(corners).all():
        raise InputError("An area needs three or more corners, each with x and y in metres.")
    if np.linalg.matrix_rank(corners - corners[0]) < 2:
        raise InputError("The area's corners lie on one line, so nobody can be inside it.")
    return corners


def within(tracks: Tracks, area: Array | None) -> Tracks:
    """The rows inside a polygon: those from which a ray crosses its outline an odd number of times."""
    if area is None:
        return tracks
    x, y = tracks.xy_m.T
    inside = np.zeros(len(tracks), bool)
    for (x1, y1), (x2, y2) in zip(area, np.roll(area, 1, axis=0), strict=True):
        if y1 != y2:
            inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return tracks[inside]
