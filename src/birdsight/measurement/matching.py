"""The marginals of a one-to-one matching, by loopy belief propagation (Williams and Lau, 2014)."""

import numpy as np

from birdsight.core import Array

MESSAGES = 8


def match_chances(odds: Array, i: Array, j: Array, count: int) -> Array:
    """The chance of each pair of an `i` and a `j`, both below `count`, from its odds against both staying single."""
    odds, backwards = np.minimum(odds, 1e9), np.ones(len(odds))
    for _ in range(MESSAGES):
        forwards = odds / (1 + np.maximum(np.bincount(i, odds * backwards, count)[i] - odds * backwards, 0))
        backwards = 1 / (1 + np.maximum(np.bincount(j, forwards, count)[j] - forwards, 0))
    by_exit = odds * backwards / (1 + np.bincount(i, odds * backwards, count)[i])
    return np.asarray(np.minimum(by_exit, forwards / (1 + np.bincount(j, forwards, count)[j])))
