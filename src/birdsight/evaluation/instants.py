"""The truth and a result, side by side at each labelled instant."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight.core import Array, Tracks

SAME_INSTANT_S = 0.05


@dataclass(frozen=True, eq=False)
class Instant:
    true: Tracks
    found: Tracks

    def distances_m(self) -> Array:
        """(true, found). Not kept, as a long crowded scene's would fill the memory."""
        distances: Array = np.abs(places(self.true)[:, None] - places(self.found))
        return distances


def places(tracks: Tracks) -> Array:
    """(N,) x + iy."""
    complex_places: Array = tracks.xy_m[:, 0] + 1j * tracks.xy_m[:, 1]
    return complex_places


def by_instant(tracks: Tracks) -> tuple[Array, list[Tracks]]:
    times_s, starts = np.unique(tracks.time_s, return_index=True)
    return times_s, [tracks[start:end] for start, end in pairwise([*starts, len(tracks)])]


def side_by_side(truth: Tracks, found: Tracks) -> list[Instant]:
    """Each labelled instant with the result's nearest one, or with nobody if none is near enough."""
    true_s, true = by_instant(truth)
    found_s, given = by_instant(found)
    nearest, near = nearest_instants(true_s, found_s)
    return [Instant(labels, given[i] if ok else found[:0]) for labels, i, ok in zip(true, nearest, near, strict=True)]


def nearest_instants(wanted_s: Array, times_s: Array) -> tuple[Array, Array]:
    """The index of the nearest of the sorted `times_s`, and whether it counts as the same instant."""
    padded = np.concatenate([[-np.inf], times_s, [np.inf]])
    after = np.searchsorted(padded, wanted_s)
    nearest = after - (wanted_s - padded[after - 1] <= padded[after] - wanted_s)
    return nearest - 1, np.abs(padded[nearest] - wanted_s) <= SAME_INSTANT_S


def closest_pairs(distances_m: Array, gate_m: float) -> tuple[Array, Array]:
    """As many one-to-one pairs within the gate as there can be, and of those the closest."""
    within = distances_m < gate_m
    rows, columns = linear_sum_assignment(np.where(within, distances_m - gate_m * (len(within) + 1), 0))
    return rows[within[rows, columns]], columns[within[rows, columns]]
