"""An edge of the camera graph from all the pairs of people who agree. This is not from the paper.

The paper lays one person on themselves, so an edge's turn is as wrong as two headings together. Pose models give poor
headings for small people, and far better places. This is RANSAC (Fischler and Bolles, 1981) with every minimal sample
tried: two similar pairs make a hypothesis, which is fitted again to the pairs that agree with it.
"""

import numpy as np

from birdsight.core import Array, Sim2

# One view gives a range only as well as it guesses the stature, which spreads by 0.09 m in 1.70.
SPREAD_OF_RANGE = 0.053
# Chosen on the first half of terrace.
SPREAD_RAD = 0.5  # between two views of one person's heading
WRONG_HEADINGS = 0.5  # what a pair is still worth if its headings disagree altogether
HEADING_LEVER_M2 = 0.3  # in a fit, a heading counts as a place at the root of this from the middle
SURE_ABOVE = 0.1  # a pair whose similarity is this far over the threshold has full weight
SAME_TURN_RAD = 0.5  # hypotheses that are closer are no rivals
MOST_PAIRS = 24  # the most similar ones: the work grows with the fourth power


def consensus(ours: Sim2, theirs: Sim2, surplus: Array) -> tuple[float, Sim2]:
    """The margin, and our camera's floor from theirs. `surplus` is (N, M) similarity less its threshold.

    A hypothesis has the support of about 1 from each pair that agrees. The margin is the best one's lead over any
    rival, and over any pair alone, since that always agrees with itself.
    """
    order = np.argsort(-surplus, axis=None, kind="stable")[: min(MOST_PAIRS, np.count_nonzero(surplus > 0))]
    if len(order) < 2:
        return 0.0, Sim2()
    row, column = np.unravel_index(order, surplus.shape)
    sureness, alone = np.minimum(surplus[row, column] / SURE_ABOVE, 1), np.eye(len(order))
    ours, theirs = Sim2(ours.turn[row], ours.shift_m[row]), Sim2(theirs.turn[column], theirs.shift_m[column])
    exclusive = (row[:, None] == row) | (column[:, None] == column)
    first, second = np.nonzero(np.triu(~exclusive))
    weights = np.vstack([alone, alone[first] + alone[second]])  # (hypotheses, pairs)
    variance_m2 = SPREAD_OF_RANGE**2 * (np.abs(ours.shift_m) ** 2 + np.abs(theirs.shift_m) ** 2)
    for _ in range(2):
        turn, shift_m = _fitted(ours, theirs, weights + 1e-9)
        moved = Sim2(turn[:, None], shift_m[:, None]) @ theirs
        near = np.exp(-(np.abs(moved.shift_m - ours.shift_m) ** 2) / variance_m2 / 2)
        aligned = np.exp(-(np.abs(moved.turn - ours.turn) ** 2) / SPREAD_RAD**2 / 2)
        weights = sureness * near * (WRONG_HEADINGS + (1 - WRONG_HEADINGS) * aligned)
        weights *= weights >= (weights[:, None] * exclusive).max(axis=2)  # nobody has two partners
    support = weights.sum(axis=1)
    best = support.argmax()
    rival = support[np.abs(turn - turn[best]) > SAME_TURN_RAD].max(initial=sureness[0])
    return float(support[best] - rival), Sim2(turn[best], shift_m[best])


def _fitted(ours: Sim2, theirs: Sim2, weights: Array) -> Sim2:
    """Orthogonal Procrustes on places and headings, for each row of weights. For one pair, this is Eq. 3 to 6."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    our_middle_m, their_middle_m = weights @ ours.shift_m, weights @ theirs.shift_m
    products = ours.shift_m * theirs.shift_m.conj() + HEADING_LEVER_M2 * ours.turn * theirs.turn.conj()
    turn = np.exp(1j * np.angle(weights @ products - our_middle_m * their_middle_m.conj()))
    return Sim2(turn, our_middle_m - turn * their_middle_m)
