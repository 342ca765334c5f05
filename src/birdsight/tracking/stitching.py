"""Stitching of windows that were tracked apart: where two overlap, visits are matched by the Hungarian method.

Rows near the seam weigh most, so that whoever is in view there keeps their id even if either window swapped two people
earlier. The visits of the last hour are remembered, so that somebody who was out of sight at a seam is handed over as
they would be within a window.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from birdsight.core import APART_M, Array, Tracks
from birdsight.tracking.visits import Visited, Visits

REMEMBERED = 200  # visits that have ended
SAME_M, SAME_S = 0.5, 0.5  # two windows place one person at least this close together
NEAR_S = 2.0  # rows so far from the seam weigh a quarter
LEAST_SHARE = 0.5  # of the lighter track's weight, that must lie on the other


class Stitcher:
    """Each window has tracks for each of a site's maps. `last` are the rows before the first, with their final ids."""

    def __init__(self, last: Sequence[Tracks] = (), last_id: int = 0) -> None:
        self._last, self.last_id, self._last_key = last, last_id, last_id  # a key stands for a visit
        self._ids = {own: own for each in last for own in np.unique(each.id).tolist()}
        self._visits = Visits()

    def stitched(
        self, window: Sequence[Tracks], start_s: float, end_s: float, visited: Visited | None = None
    ) -> list[Tracks]:
        """The window's rows from `start_s` to `end_s`. With `visited`, its ids are those visits' numbers from 1."""
        own = np.concatenate([each.id for each in window])
        time_s = np.concatenate([each.time_s for each in window])
        key = np.zeros(own.max(initial=len(visited.come) if visited else 0) + 1, np.int64)
        if self._last and start_s > -np.inf:
            later, earlier = _matches(window, self._last, start_s)
            key[later] = [0 if self._visits.is_continued(each) else each for each in earlier.tolist()]
        new = np.unique(own[(time_s >= start_s) & (time_s < end_s) & (key[own] == 0)])
        key[new], self._last_key = self._last_key + 1 + np.arange(len(new)), self._last_key + len(new)
        before, keys = dict[int, int](), set(key.tolist())
        if visited and len(own):
            for gone in self._visits.forget(time_s.min(), keys, REMEMBERED):
                del self._ids[gone]
            self._visits.extend(key[1:], visited, time_s.min())
            before = self._visits.predecessors(set(key[new].tolist()), time_s.max()) if len(new) else {}
        elif len(own):
            self._ids = {each: self._ids[each] for each in keys & self._ids.keys()}
        for each in key[new].tolist():
            self.last_id += each not in before
            self._ids[each] = self._ids[before[each]] if each in before else self.last_id
        ids = np.array([self._ids.get(each, 0) for each in key.tolist()], np.int64)
        self._last = [replace(each, id=key[each.id])[key[each.id] > 0] for each in window]
        return [replace(each, id=ids[each.id]).between(start_s, end_s).in_order() for each in window]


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
