"""Tracks as users get them: in order, within an area, and with ids even where no filter has run."""

from collections.abc import Iterable

import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment

from birdsight.core import Array, InputError, Tracks, as_numbers
from birdsight.tracking.heading import UNKNOWN

PLACE_ERROR_M = 1.0  # of somebody who was placed at one instant alone
BRISK_M_S = 1.8  # a fast walk
LONGEST_STEP_S = 1.5  # after this, anybody could be anybody


def make_tracks(
    time_s: Array, ids: Array, mean: Array, covariance: Array, heading_deg: Array, velocity: Array, cameras: Array
) -> Tracks:
    """The first two numbers of `mean` and `covariance` are the place."""
    heading_deg, speed_m_s = np.where(heading_deg == UNKNOWN, np.nan, heading_deg), np.hypot(*velocity.T)
    error_m = np.sqrt(covariance[:, 0, 0] + covariance[:, 1, 1])
    return Tracks(time_s, ids, mean[:, :2], heading_deg, speed_m_s, cameras=1.0 * cameras, error_m=error_m).in_order()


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
    """The rows inside a polygon."""
    if area is None:
        return tracks
    return tracks[np.asarray(shapely.intersects_xy(shapely.Polygon(area), *tracks.xy_m.T))]


def link_nearest(instants: Iterable[tuple[float, Array, Array]]) -> Tracks:
    """From times, and complex directions and places. Each person takes the id of a near one of the instant before."""
    parts, count, before_s = [], 0, -np.inf
    before_m, before = np.empty(0, complex), np.empty(0, np.int64)
    for time_s, direction, place_m in instants:
        ids = np.full(len(place_m), -1)
        if time_s - before_s <= LONGEST_STEP_S:
            reach_m = PLACE_ERROR_M + BRISK_M_S * (time_s - before_s)
            apart_m = np.minimum(np.abs(place_m[:, None] - before_m), reach_m)
            rows, columns = linear_sum_assignment(apart_m)
            ids[rows] = np.where(apart_m[rows, columns] < reach_m, before[columns], -1)
        new = np.flatnonzero(ids < 0)
        ids[new], count = count + 1 + np.arange(len(new)), count + len(new)
        xy_m, heading_deg = np.column_stack([place_m.real, place_m.imag]), np.angle(direction, deg=True)
        now = Tracks(np.full(len(ids), time_s), ids, xy_m.astype(float), heading_deg, np.full(len(ids), np.nan))
        parts.append(now[np.argsort(ids)])
        before_s, before_m, before = time_s, place_m.astype(complex), ids
    return Tracks.concatenate(parts)
