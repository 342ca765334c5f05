"""Logistic regressions on hashed features, learnt one example at a time in a table of fixed size."""

import math

import numpy as np

from birdsight.association.compiled import chance, inner
from birdsight.core import Array
from birdsight.fusion.records import FEATURES

SLOTS_PER_VIEW = 2**13
MOST_EVIDENCE = 60.0  # so that a weight can still follow a change
SHARED = -1  # in place of a view, for what all cameras have in common


def new_table(views: int) -> Array:
    return np.zeros((SLOTS_PER_VIEW * 2 ** math.ceil(math.log2(views + 1)), 2), np.float32)


@inner
def slot(table: Array, kind: float, view: float, a: float, b: float) -> int:
    """The row of a feature. `a` and `b` are rounded down."""
    mixed = int(kind) * 0x2545F491 + int(view) * 0x9E3779B1 + math.floor(a) * 0x85EBCA6B + math.floor(b) * 0xC2B2AE35
    return ((mixed ^ (mixed >> 15)) * 0x27D4EB2F >> 13) & (len(table) - 1)


@inner
def log_odds(table: Array, features: Array, prior: float, count: int) -> float:
    """From the first `count` features."""
    for i in range(count):
        prior += table[features[i], 0]
    return prior


@inner
def teach(table: Array, features: Array, prior: float, outcome: float, weight: float) -> None:
    """One step of a Kalman filter on the weights, each with a variance of 1 at first."""
    p, doubt = chance(log_odds(table, features, prior, np.int64(FEATURES))), 0.0
    for i in range(FEATURES):
        doubt += 1 / (1 + table[features[i], 1])
    curvature = weight * max(p * (1 - p), 0.04)
    for i in range(FEATURES):
        row = features[i]
        table[row, 0] += weight * (outcome - p) / (1 + table[row, 1]) / (1 + curvature * doubt)
        table[row, 1] = min(table[row, 1] + curvature / (1 + curvature * doubt), MOST_EVIDENCE)
