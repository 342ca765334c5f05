"""Ids for people who were placed at each instant alone. Their places and headings stay as they are."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight.core import Array, Tracks
from birdsight.tracking.output import join_tracks

ERRS_BY_M = 1.0  # from one instant to the next
BRISK_M_S = 1.8
LONGEST_STEP_S = 1.5  # after this, anybody could be anybody


def numbered(instants: Iterable[tuple[float, Array, Array]]) -> Tracks:
    """From times, and complex directions and places. Each person takes the id of a near one of the instant before."""
    parts, count, before_s = [], 0, -np.inf
    before_m, before = np.empty(0, complex), np.empty(0, np.int64)
    for time_s, direction, place_m in instants:
        ids = np.full(len(place_m), -1)
        if time_s - before_s <= LONGEST_STEP_S:
            reach_m = ERRS_BY_M + BRISK_M_S * (time_s - before_s)
            apart_m = np.minimum(np.abs(place_m[:, None] - before_m), reach_m)
            rows, columns = linear_sum_assignment(apart_m)
            ids[rows] = np.where(apart_m[rows, columns] < reach_m, before[columns], -1)
        new = np.flatnonzero(ids < 0)
        ids[new], count = count + 1 + np.arange(len(new)), count + len(new)
        xy_m, heading_deg = np.column_stack([place_m.real, place_m.imag]), np.angle(direction, deg=True)
        now = Tracks(np.full(len(ids), time_s), ids, xy_m.astype(float), heading_deg, np.full(len(ids), np.nan))
        parts.append(now[np.argsort(ids)])
        before_s, before_m, before = time_s, place_m.astype(complex), ids
    return join_tracks(parts)
