"""Sets of stretches of time, as sorted (N, 2) arrays of starts and ends that do not overlap. An end is not included."""

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core.arrays import Array


def merged(stretches_s: ArrayLike, gap_s: float = 0.0) -> Array:
    """From any rows. Those that overlap, or are at most `gap_s` apart, become one."""
    rows = np.asarray(stretches_s, float).reshape(-1, 2)
    rows = rows[rows[:, 0] < rows[:, 1]]
    if not len(rows):
        return rows
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    reached_s = np.maximum.accumulate(rows[:, 1])
    breaks = np.flatnonzero(rows[1:, 0] > reached_s[:-1] + gap_s)
    return np.column_stack([rows[np.r_[0, breaks + 1], 0], reached_s[np.r_[breaks, -1]]])


def outside(stretches_s: ArrayLike) -> Array:
    return merged(np.r_[-np.inf, np.ravel(stretches_s), np.inf])


def common(one_s: ArrayLike, other_s: ArrayLike) -> Array:
    return outside(merged(np.vstack([outside(one_s), outside(other_s)])))


def during(stretches_s: ArrayLike, time_s: Array) -> Array:
    """(T,) whether each time lies in one."""
    return np.asarray(np.searchsorted(np.ravel(stretches_s), time_s, "right") % 2 == 1)
