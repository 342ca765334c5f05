"""Logistic regressions on hashed features, learnt one example at a time in a table of fixed size."""

import math

import numpy as np

from birdsight.association.compiled import Record, chance, inner, variable
from birdsight.core import Array
from birdsight.fusion.records import FEATURES
from birdsight.fusion.viewpoints import MOVING

SLOTS_PER_CAMERA = 2**13
MOST_EVIDENCE = 60.0  # so that a weight can still follow a change
SHARED = -1.0  # in place of a camera, for what all cameras have in common

# The kinds of feature, which need only differ. Those from 100 add a level of size to their number.
SHOWN, CAMERA_SHOWN, SIZE, RANGE, SCORE, OVERLAP, SHAPE, CAMERA, BLIND_AREA = np.arange(9.0)
FIXTURE, REGION = 100.0, 200.0


def grown_table(table: Array, cameras: int) -> Array:
    """A table with room for so many cameras. Doubling by repetition leaves every feature its weight."""
    size = SLOTS_PER_CAMERA * 2 ** math.ceil(math.log2(cameras + 1))
    return np.tile(table, (max(size // len(table), 1), 1))


@inner
def slot(table: Array, kind: float, whose: float, a: float, b: float) -> int:
    """The row of a feature of one camera, one stance or all cameras. `a` and `b` are rounded down."""
    mixed = int(kind) * 0x2545F491 + int(whose) * 0x9E3779B1 + math.floor(a) * 0x85EBCA6B + math.floor(b) * 0xC2B2AE35
    return ((mixed ^ (mixed >> 15)) * 0x27D4EB2F >> 13) & (len(table) - 1)


@inner
def stance_slot(table: Array, kind: float, frame: Record, a: float, b: float) -> int:
    """The row of a feature that holds for one pose only. A camera on the move has one row for the whole kind."""
    if frame.stance == MOVING:
        return slot(table, -kind, float(frame.camera), 0.0, 0.0)
    return slot(table, kind, float(frame.stance), a, b)


@inner
def log_odds(table: Array, features: Array, prior: float, count: int) -> float:
    """From the first `count` features."""
    for i in range(count):
        prior += table[features[i], 0]
    return prior


@inner
def teach(table: Array, features: Array, prior: float, outcome: float, weight: float) -> None:
    """One step of a Kalman filter on the weights, each with a variance of 1 at first."""
    p, doubt = chance(log_odds(table, features, prior, variable(FEATURES))), 0.0
    for i in range(FEATURES):
        doubt += 1 / (1 + table[features[i], 1])
    curvature = weight * max(p * (1 - p), 0.04)
    for i in range(FEATURES):
        row = features[i]
        table[row, 0] += weight * (outcome - p) / (1 + table[row, 1]) / (1 + curvature * doubt)
        table[row, 1] = min(table[row, 1] + curvature / (1 + curvature * doubt), MOST_EVIDENCE)
