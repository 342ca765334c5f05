"""Finds where the floor is not level, as on steps and ramps: everybody there comes out too short or too tall."""

import numpy as np
from scipy.spatial import KDTree

from birdsight.core import Array
from birdsight.registration.observations import Observations

CELL_M = 2.0  # a trail counts once in each cell, so that one short person who stands is not taken for a step
PASSERS_BY = 25
OFF_LEVEL = 0.06  # a share of stature. The median of so many people strays less than half of that


def levelness(seen: Observations, points: Array) -> Array:
    """(L,) 1 for points on the common floor, and down to 0 for those off it. `points` (L, 3) are triangulated."""
    rows = np.flatnonzero((np.diff(seen.starts) > 1) & ~seen.is_joint)
    visits = np.column_stack([seen.trail[rows], points[rows, :2] // CELL_M])
    passers_by = points[rows[np.unique(visits, axis=0, return_index=True)[1]]]
    if len(passers_by) < 4 * PASSERS_BY:
        return np.ones(len(points))
    nearest = KDTree(passers_by[:, :2]).query(points[:, :2], PASSERS_BY)[1]
    excess = np.median(passers_by[nearest, 2], axis=1) / np.median(passers_by[:, 2]) - 1
    weight: Array = 1 / (1 + (excess / OFF_LEVEL) ** 6)
    return weight
