"""The field's detection and tracking metrics, in percent, with distance on the floor in place of the boxes' overlap.

MODA and MODP (Kasturi et al., 2009), CLEAR MOT (Bernardin and Stiefelhagen, 2008), IDF1 (Ristani et al., 2016) and HOTA
(Luiten et al., 2021). Each labelled instant is compared with the result's nearest. Ids must be numbered from 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from birdsight.core import Array, Tracks, nearest

SAME_INSTANT_S = 0.05  # a walker moves 7 cm meanwhile

DETECTION_GATE_M = 0.5  # as the multi-view detection papers score WILDTRACK
TRACKING_GATE_M = 1.0  # as the multi-view tracking papers do
MOSTLY = 0.8  # the share of a life that makes it mostly tracked or mostly lost, as in MOTChallenge
# HOTA's similarity falls from 1 to 0 over this distance, so that its middle threshold is the tracking gate.
UNRELATED_M = 2 * TRACKING_GATE_M
HOTA_THRESHOLDS = np.arange(1, 20) / 20  # the paper's


@dataclass(frozen=True, eq=False)
class ScoredInstant:
    true: Tracks
    found: Tracks

    def distances_m(self) -> Array:
        """(true, found). Not kept, as a long crowded scene's would fill the memory."""
        return np.asarray(np.abs(places(self.true)[:, None] - places(self.found)))


def places(tracks: Tracks) -> Array:
    """(N,) x + iy."""
    return np.asarray(tracks.xy_m[:, 0] + 1j * tracks.xy_m[:, 1])


def by_instant(tracks: Tracks) -> tuple[Array, list[Tracks]]:
    times_s, starts = np.unique(tracks.time_s, return_index=True)
    return times_s, [tracks[start:end] for start, end in pairwise([*starts, len(tracks)])]


def scored_instants(truth: Tracks, found: Tracks) -> list[ScoredInstant]:
    """Each labelled instant with the result's nearest one, or with nobody if none is near enough."""
    true_s, true = by_instant(truth)
    found_s, given = by_instant(found)
    indices = nearest(found_s, true_s, SAME_INSTANT_S)
    return [ScoredInstant(labels, given[i] if i >= 0 else found[:0]) for labels, i in zip(true, indices, strict=True)]


def closest_pairs(distances_m: Array, gate_m: float) -> tuple[Array, Array]:
    """As many one-to-one pairs within the gate as there can be, and of those the closest."""
    within = distances_m < gate_m
    rows, columns = linear_sum_assignment(np.where(within, distances_m - gate_m * (len(within) + 1), 0))
    return rows[within[rows, columns]], columns[within[rows, columns]]


def detection(instants: Sequence[ScoredInstant]) -> dict[str, float]:
    errors_m = np.concatenate([d[closest_pairs(d, DETECTION_GATE_M)] for d in map(ScoredInstant.distances_m, instants)])
    labels, points = sum(len(at.true) for at in instants), sum(len(at.found) for at in instants)
    missed, false = labels - len(errors_m), points - len(errors_m)
    return {
        "MODA": 100 * (1 - (missed + false) / labels),
        "MODP": _closeness(errors_m, DETECTION_GATE_M),
        "precision": 100 * len(errors_m) / max(points, 1),
        "recall": 100 * len(errors_m) / labels,
    }


def clear_mot(instants: Sequence[ScoredInstant]) -> dict[str, float]:
    """A person keeps the track that they last had for as long as it is within the gate."""
    labels, points = _lengths(instants)
    last_track, tracked = np.full(len(labels), -1), np.zeros(len(labels))
    errors_m, switches = [], 0
    for at in instants:
        distances_m, before = at.distances_m(), last_track[at.true.id]
        rows, columns = np.nonzero((before[:, None] == at.found.id) & (distances_m < TRACKING_GATE_M))
        columns, first_claim = np.unique(columns, return_index=True)
        rows = rows[first_claim]
        open_m = distances_m.copy()
        open_m[rows] = open_m[:, columns] = np.inf
        new_rows, new_columns = closest_pairs(open_m, TRACKING_GATE_M)
        switches += int(np.count_nonzero((before[new_rows] >= 0) & (before[new_rows] != at.found.id[new_columns])))
        rows, columns = np.append(rows, new_rows), np.append(columns, new_columns)
        last_track[at.true.id[rows]] = at.found.id[columns]
        tracked[at.true.id[rows]] += 1
        errors_m.append(distances_m[rows, columns])
    missed, false = labels.sum() - tracked.sum(), points.sum() - tracked.sum()
    tracked, lengths = tracked[labels > 0], labels[labels > 0]
    return {
        "MOTA": 100 * (1 - (missed + false + switches) / labels.sum()),
        "MOTP": _closeness(np.concatenate(errors_m), TRACKING_GATE_M),
        "id_switches": switches,
        "MT": 100 * float(np.mean(tracked / lengths > MOSTLY)),
        "ML": 100 * float(np.mean((lengths - tracked) / lengths > MOSTLY)),
    }


def idf1(instants: Sequence[ScoredInstant]) -> float:
    labels, points = _lengths(instants)
    near = (np.nonzero(at.distances_m() < TRACKING_GATE_M) for at in instants)
    met = [(at.true.id[rows], at.found.id[columns]) for at, (rows, columns) in zip(instants, near, strict=True)]
    person, track = (np.concatenate(column) for column in zip(*met, strict=True))
    together = csr_array((np.ones(len(person)), (person, track)), (len(labels), len(points)))
    # Everybody must be matched, so each also gets a track of their own, and each match counts one more.
    together.data += 1
    gains = hstack([together, eye_array(len(labels))], "csr")
    agreed = gains[min_weight_full_bipartite_matching(gains, maximize=True)].sum() - len(labels)
    return float(100 * 2 * agreed / (labels.sum() + points.sum()))


def hota(instants: Sequence[ScoredInstant]) -> float:
    """Higher order tracking accuracy: the geometric mean of detection and association, over 19 thresholds."""
    labels, points = _lengths(instants)
    overlaps = []
    for at in instants:
        alike = _similarity(at)
        rows, columns = np.nonzero(alike)
        rivals = alike.sum(axis=1)[rows] + alike.sum(axis=0)[columns] - alike[rows, columns]
        overlaps.append((at.true.id[rows] * len(points) + at.found.id[columns], alike[rows, columns] / rivals))
    pair, share = (np.concatenate(column) for column in zip(*overlaps, strict=True))
    met, index = np.unique(pair, return_inverse=True)
    shared = np.bincount(index, share)
    alignment = shared / np.maximum(labels[met // len(points)] + points[met % len(points)] - shared, 1)

    matches = []
    for at, (pair, _) in zip(instants, overlaps, strict=True):
        alike = _similarity(at)
        worth = alike.copy()
        worth[alike > 0] *= alignment[np.searchsorted(met, pair)]
        rows, columns = linear_sum_assignment(worth, maximize=True)
        matches.append((at.true.id[rows] * len(points) + at.found.id[columns], alike[rows, columns]))
    pair, similarity = (np.concatenate(column) for column in zip(*matches, strict=True))

    scores = []
    for threshold in HOTA_THRESHOLDS:
        pairs, hits = np.unique(pair[similarity >= threshold - 1e-12], return_counts=True)
        person, track = np.divmod(pairs, len(points))
        association = hits / (labels[person] + points[track] - hits)
        scores.append(np.sqrt(hits @ association / (labels.sum() + points.sum() - hits.sum())))
    return float(100 * np.mean(scores))


def _similarity(at: ScoredInstant) -> Array:
    return np.asarray(np.maximum(1 - at.distances_m() / UNRELATED_M, 0))


def _lengths(instants: Sequence[ScoredInstant]) -> tuple[Array, Array]:
    """At how many instants each person is labelled, and each track is given."""
    true, found = np.concatenate([at.true.id for at in instants]), np.concatenate([at.found.id for at in instants])
    return np.bincount(true), np.bincount(found, minlength=1)


def _closeness(errors_m: Array, gate_m: float) -> float:
    return float(100 * (1 - errors_m.mean() / gate_m)) if len(errors_m) else 0.0
