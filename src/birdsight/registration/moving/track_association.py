"""Track-to-track association between cameras whose poses are known, but not exactly.

Each camera's tracklets are put on the floor at common knots in time. Two of them score by their gap in place, stature
and velocity, under the poses' own uncertainty, and by appearance and facing. Scores are averaged along the pair, so a
tracklet that jumps to another person only matches in part. Belief propagation then weighs rivals against each other.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from birdsight.core import Array
from birdsight.measurement import CROWD_PER_M2, STATURE_SPREAD_M, match_chances
from birdsight.registration.moving.association import APPEARANCE_SCORE, FACING_SCORE, MATCH_DOF, NEAR_M
from birdsight.registration.moving.map_merging import velocity_density

KNOT_S = 0.4
# Tuned on simulated robots.
GAP_NOISE_M, VELOCITY_NOISE_M_S = np.array([0.08, 0.08, 0.03]), 0.2  # beside what the boxes' own errors explain
AVERAGED_KNOTS, FULL_KNOTS = 3, 4  # to either side, and the overlap that a pair needs to count in full
PRIOR_SCORE, SURE = -0.5, 0.7


def point_type(appearance_size: int) -> np.dtype:
    """One tracklet at one knot. `frame` is its camera's nearest."""
    numbers = [(name, "i8") for name in ("tracklet", "knot", "camera", "frame")]
    gaussian = [("mean", "f8", (3,)), ("covariance", "f8", (3, 3))]
    return np.dtype(
        [*numbers, *gaussian, ("is_wearer", "?"), ("facing", "c16"), ("appearance", "f4", (appearance_size,))]
    )


def candidates(points: Array) -> tuple[Array, Array]:
    """Pairs of different cameras' points that are near each other."""
    tree = KDTree(np.column_stack([points["mean"][:, :2], 2 * NEAR_M * points["knot"]]))
    a, b = tree.query_pairs(NEAR_M, output_type="ndarray").T
    a, b = np.where(points["camera"][a] < points["camera"][b], (a, b), (b, a))
    order = np.lexsort((a, points["tracklet"][b], points["tracklet"][a]))
    order = order[(points["camera"][a] != points["camera"][b])[order]]
    return a[order], b[order]


def associate(points: Array, a: Array, b: Array, pose_covariance: Array) -> tuple[Array, Array, Array]:
    """Each point's person at its knot, and the pairs that match. `pose_covariance` (P, 2, 2) is of each pair's gap."""
    if not len(a):
        return np.arange(len(points)), a, b
    pair = np.cumsum(np.append(0, np.diff(points["tracklet"][[a, b]]).any(axis=0)))
    key, score = pair + 1j * points["knot"][a], np.append(0, np.cumsum(_scores(points, a, b, pose_covariance)))
    first, end = (
        np.searchsorted(key, key - 1j * AVERAGED_KNOTS),
        np.searchsorted(key, key + 1j * AVERAGED_KNOTS, "right"),
    )
    score = (score[end] - score[first]) / np.maximum(end - first, FULL_KNOTS) + PRIOR_SCORE
    cameras = points["camera"].max() + 1
    ours, theirs = (np.unique(i * cameras + points["camera"][j], return_inverse=True)[1] for i, j in ((a, b), (b, a)))
    sure = np.flatnonzero(match_chances(np.exp(score), ours, theirs, len(a)) > SURE)
    while True:  # a person has one point of each camera at most
        links = sparse.coo_array((np.ones(len(sure)), (a[sure], b[sure])), (len(points),) * 2)
        person = connected_components(links, directed=False)[1].astype(np.int64)
        views, counts = np.unique(person * cameras + points["camera"], return_counts=True)
        doubted = sure[np.isin(person[a[sure]], views[counts > 1] // cameras)]
        if not len(doubted):
            return person, a[sure], b[sure]
        doubted = doubted[np.argsort(score[doubted])]
        sure = np.setdiff1d(sure, doubted[np.unique(person[a[doubted]], return_index=True)[1]])


def velocities(points: Array) -> tuple[Array, Array]:
    """As x + iy, from the knots before and after, with their variances."""
    rows, place, tracklet = np.arange(len(points)), points["mean"][:, :2] @ (1, 1j), points["tracklet"]
    before, after = rows - (np.diff(tracklet, prepend=-1) == 0), rows + (np.diff(tracklet, append=-1) == 0)
    variance = points["covariance"][:, 0, 0] + points["covariance"][:, 1, 1]
    return (place[after] - place[before]) / (KNOT_S * (after - before)), variance / (after - before) ** 2


def _scores(points: Array, a: Array, b: Array, pose_covariance: Array) -> Array:
    """Log likelihood ratios of being one person, against being strangers."""
    mean, covariance = points["mean"], points["covariance"]
    gap, spread = mean[a] - mean[b], covariance[a] + covariance[b] + np.diag(GAP_NOISE_M**2)
    spread[:, :2, :2] += pose_covariance
    chi2 = (gap * np.linalg.solve(spread, gap[..., None])[..., 0]).sum(axis=1)
    score = -np.linalg.slogdet(2 * np.pi * spread)[1] / 2 - np.log(CROWD_PER_M2 / (3.5 * STATURE_SPREAD_M))

    velocity, variance = velocities(points)
    variance = variance[a] + variance[b] + VELOCITY_NOISE_M_S**2
    strangers = np.sqrt(velocity_density(velocity[a], variance) * velocity_density(velocity[b], variance))
    chi2 += abs(velocity[a] - velocity[b]) ** 2 / variance
    score -= np.log(2 * np.pi * variance * strangers) + (MATCH_DOF + 5) / 2 * np.log1p(chi2 / MATCH_DOF)

    ours, theirs, turn = (
        points["appearance"][a],
        points["appearance"][b],
        points["facing"][a] * points["facing"][b].conj(),
    )
    score += APPEARANCE_SCORE[0] * (ours * theirs).sum(axis=1) - APPEARANCE_SCORE[1] * (ours.any(1) & theirs.any(1))
    return np.asarray(np.clip(score + FACING_SCORE[0] * turn.real - FACING_SCORE[1] * abs(turn), -8, 12))
