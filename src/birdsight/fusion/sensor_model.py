"""The records that fusion's loops share.

Logistic regressions on hashed features, learnt one example at a time in a table of fixed size.
"""

import math
from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.measurement import EDGE_COLUMNS, Record, chance, inner, variable

FEATURES = 6

# A Gaussian factor over place and stature, measured from a candidate's anchor. Factors multiply by adding.
FACTOR = np.dtype([("information", "f8", (3, 3)), ("pull", "f8", (3,)), ("level", "f8")], align=True)
GAUSSIAN = np.dtype([("mean", "f8", (3,)), ("covariance", "f8", (3, 3))], align=True)

# One camera's share of an instant: boxes `first:end`, taken `lag_s` after it. `stance` names the pose.
MOVING = -1  # in place of a stance
FRAME = np.dtype([("camera", "i8"), ("stance", "i8"), ("first", "i8"), ("end", "i8"), ("lag_s", "f8")], align=True)

# What the recording has taught about one camera's boxes. Lengths are in the body model's standard deviations.
MANNER = np.dtype(
    [
        ("bias", "f8", (4,)),
        ("variance", "f8", (4,)),
        ("wild", "f8", (2, 4, 2)),  # how often an edge is far out: [body partly hidden, edge, inwards]
        ("boxes", "f8"),  # that it was learnt from
        ("reach_m", "f8"),  # of its farthest box
    ],
    align=True,
)

BOX = np.dtype(
    [
        ("frame", "i8"),
        ("features", "i8", (FEATURES,)),
        ("prior", "f8"),  # log odds that it is a person's, before anything is learnt
        ("nested", "i8"),  # whether it lies within a better box, as a second box on one person does
        ("region", "i8"),  # the first of the table's four rows that hold each edge's further bias around here
        ("bias", "f8", (4,)),
        ("log_worth", "f8"),  # turns the likelihood of its edges into a ratio against its being false
        ("alone", "f8"),  # its worth as a newcomer
        ("seed", "f8", (3,)),  # where it alone puts somebody
        ("seed_spread_m", "f8"),
        ("seed_factor", FACTOR),
        ("owner", "i8"),  # a candidate, or -1
        ("factor", FACTOR),
        ("log_miss", "f8"),  # of its owner in its camera
        ("hidden", "f8"),
        ("sibling", "i8"),  # the owner's next box
    ],
    align=True,
)

# Somebody who may be there.
CANDIDATE = np.dtype(
    [
        ("anchor", "f8", (3,)),
        ("prior", FACTOR),
        ("total", FACTOR),  # with the boxes
        ("mean", "f8", (3,)),
        ("variance_m2", "f8"),
        ("log_odds", "f8"),
        ("velocity", "f8", (2,)),
        ("velocity_variance", "f8"),
        ("expected", "i8"),
        ("walked", "i8"),
        ("views", "i8"),
        ("box", "i8"),  # the first of them
        ("log_turnout", "f8"),  # the chance that just these cameras find it, as of the last round
        ("log_unseen", "f8"),  # and that none does
        ("next_turnout", "f8"),
        ("next_unseen", "f8"),
        ("outline", "i8"),  # in the frame at hand, if it is in view
        ("neighbour", "i8"),
        ("neighbour_m2", "f8"),
    ],
    align=True,
)

# A candidate as one camera would see it.
OUTLINE = np.dtype(
    [
        ("candidate", "i8"),
        ("at", "f8", (3,)),  # where the edges were worked out, from the anchor
        ("edges", "f8", (4, EDGE_COLUMNS)),
        ("blur_m2", "f8"),  # from the frame's lag
        ("inside", "f8"),  # the share of it in the picture
        ("hidden", "f8"),  # the share of that behind others
        ("features", "i8", (FEATURES,)),
        ("prior", "f8"),
        ("log_found", "f8"),  # the chance that the camera finds it
        ("log_miss", "f8"),
        ("box", "i8"),
    ],
    align=True,
)

WORK = np.dtype(
    [
        ("rest", FACTOR),
        ("factor", FACTOR),
        ("before", GAUSSIAN),
        ("after", GAUSSIAN),
        ("outline", OUTLINE),
        ("trial", CANDIDATE),
        ("trust", "f8", (4,)),  # the chance that each edge of the last box fitted is not wild; -1 if it is cut
    ],
    align=True,
)


class Lore(NamedTuple):
    """What the recording has taught about the cameras."""

    manners: Array  # (C,) MANNER
    table: Array  # (size, 2) weights of features and their evidence; see `odds`
    stature: Array  # (2,) the usual one in metres, and the sightings it was learnt from


class Instant(NamedTuple):
    frames: Array  # (F,) FRAME
    views: Array  # (F,) VIEW
    pixels: Array  # (N, 4)
    boxes: Array  # (N,) BOX
    candidates: Array  # CANDIDATE: the expected people, then room for a newcomer from each box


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
