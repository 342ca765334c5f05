"""Stitching of windows that were tracked apart: where two overlap, ids are matched by the Hungarian method.

Rows near the seam weigh most, so that whoever is in view there keeps their id even if either window swapped two people
earlier. Somebody who is hidden at the seam keeps theirs if the later window saw them before it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from birdsight.core import APART_M, Array, Tracks

SAME_M, SAME_S = 0.5, 0.5  # two windows place one person at least this close together
NEAR_S = 2.0  # rows so far from the seam weigh a quarter
LEAST_SHARE = 0.5  # of the lighter track's weight, that must lie on the other


class Stitcher:
    """Each window has tracks for each of a site's maps. `last` are the rows before the first, with their final ids."""

    def __init__(self, last: Sequence[Tracks] = (), last_id: int = 0) -> None:
        self._last, self.last_id = last, last_id

    def stitched(self, window: Sequence[Tracks], start_s: float, end_s: float) -> list[Tracks]:
        """The window's rows from `start_s` to `end_s`. New people are numbered in the order in which they appear."""
        own = np.concatenate([each.id for each in window])
        time_s = np.concatenate([each.time_s for each in window])
        final = np.zeros(own.max(initial=0) + 1, np.int64)
        if self._last and start_s > -np.inf:
            later, earlier = _matches(window, self._last, start_s)
            final[later] = earlier
        new = np.unique(own[(time_s >= start_s) & (time_s < end_s) & (final[own] == 0)])
        final[new], self.last_id = self.last_id + 1 + np.arange(len(new)), self.last_id + len(new)
        self._last = [replace(each, id=final[each.id])[final[each.id] > 0] for each in window]
        return [each.between(start_s, end_s).in_order() for each in self._last]


def _matches(later: Sequence[Tracks], earlier: Sequence[Tracks], seam_s: float) -> tuple[Array, Array]:
    levels = np.unique(np.concatenate([each.level for each in (*later, *earlier)]))
    (ours, our_ids), (theirs, their_ids) = (_points(each, levels, seam_s) for each in (later, earlier))
    first, last = ours[:, 2].min(initial=np.inf), theirs[:, 2].max(initial=-np.inf)
    if first > last:
        return our_ids[:0], our_ids[:0]
    sides = []
    for points, ids in ((ours, our_ids), (theirs, their_ids)):
        rows = (points[:, 2] >= first - SAME_M) & (points[:, 2] <= last + SAME_M)
        weight = (1 + abs(points[rows, 2]) * SAME_S / SAME_M / NEAR_S) ** -2
        sides.append((points[rows], weight, *np.unique(ids[rows], return_inverse=True)))
    (ours, weight, our_ids, row), (theirs, their_weight, their_ids, column) = sides
    apart, nearest = KDTree(theirs).query(ours, distance_upper_bound=SAME_M)
    shared, found = np.zeros((len(our_ids), len(their_ids))), np.isfinite(apart)
    np.add.at(shared, (row[found], column[nearest[found]]), weight[found])
    shared *= shared >= LEAST_SHARE * np.minimum.outer(np.bincount(row, weight), np.bincount(column, their_weight))
    rows, columns = linear_sum_assignment(shared, maximize=True)
    return our_ids[rows[shared[rows, columns] > 0]], their_ids[columns[shared[rows, columns] > 0]]


def _points(maps: Sequence[Tracks], levels: Array, seam_s: float) -> tuple[Array, Array]:
    """(N, 4) place, time from the seam, and map and level, all as metres; and (N,) ids."""
    tracks, part = Tracks.concatenate(maps), np.repeat(np.arange(len(maps)), [len(each) for each in maps])
    apart_m = APART_M * (part * len(levels) + np.searchsorted(levels, tracks.level))
    return np.column_stack([tracks.xy_m, (tracks.time_s - seam_s) * SAME_M / SAME_S, apart_m]), tracks.id
