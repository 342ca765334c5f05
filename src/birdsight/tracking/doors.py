"""Where people come and go, learnt from where a first set of paths begin and end.

At a door, one who leaves and one who enters are rarely one person. In the middle of a room they nearly always are.
"""

import numpy as np

from birdsight.association.people import CROWD_PER_M2, INDEPENDENT_S
from birdsight.core import Array

CELL_M = 2.0  # about a doorway and a stride; counts are averaged over four grids, half a cell apart
SURE_FIXES, SURE_S = 4, 1.5  # shorter paths may be false
BREAK_S = 2.0  # paths that end where the recording pauses for this long have not left
PRIOR_PASSAGES = 0.3  # behind the guess that a place is like any other
RAREST, COMMONEST = 0.1, 50.0  # times the usual rate


def door_rates(times_s: Array, instant: Array, xy_m: Array, path: Array, stay_s: float) -> Array:
    """(2, N) how many times more often than usual people come, and go, at each fix. `path` is its path's first fix."""
    last = np.zeros(len(path), np.int64)
    last[path] = np.arange(len(path))
    last = last[path]
    time_s, steps_s = times_s[instant], np.diff(times_s, prepend=-np.inf, append=np.inf)
    sure = (np.bincount(path)[path] >= SURE_FIXES) & (time_s[last] - time_s[path] >= SURE_S)
    passes = sure & (steps_s[instant[path]] < BREAK_S), sure & (steps_s[instant[last] + 1] < BREAK_S)
    spans_s = np.where(steps_s < BREAK_S, steps_s, INDEPENDENT_S)

    passages, present_s = np.zeros((2, len(path))), np.zeros(len(path))
    for shift in ((0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)):
        cell = np.unique(np.floor(xy_m / CELL_M + shift) @ (1, 2**24), return_inverse=True)[1]
        present_s += np.bincount(cell, sure * spans_s[instant])[cell] / 4
        for side, end in enumerate((path, last)):
            here = np.bincount(cell, passes[side] & (end == np.arange(len(path))))[cell]
            passages[side] += (here - passes[side] * (cell[end] == cell)) / 4  # a path is no witness for itself
    usual = np.array([np.maximum(CROWD_PER_M2 * CELL_M**2 * spans_s.sum(), present_s), present_s]) / stay_s
    rates: Array = np.clip((passages + PRIOR_PASSAGES) / (usual + PRIOR_PASSAGES), RAREST, COMMONEST)
    return rates
