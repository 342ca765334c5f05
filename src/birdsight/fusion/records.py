"""The records that fusion's compiled loops share."""

from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.measurement import EDGE_COLUMNS

FEATURES = 6  # of each logistic regression
MOVING = -1  # in place of a pose's id

# A Gaussian over place and stature in information form, measured from a candidate's anchor. `level` is its log scale.
FACTOR = np.dtype([("information", "f8", (3, 3)), ("vector", "f8", (3,)), ("level", "f8")], align=True)
GAUSSIAN = np.dtype([("mean", "f8", (3,)), ("covariance", "f8", (3, 3))], align=True)

# One camera's share of an instant: boxes `first:end`, taken `lag_s` after it.
FRAME = np.dtype([("camera", "i8"), ("pose_id", "i8"), ("first", "i8"), ("end", "i8"), ("lag_s", "f8")], align=True)

# What the recording has taught about one camera's boxes. Lengths are in the body model's standard deviations.
BOX_NOISE = np.dtype(
    [
        ("bias", "f8", (4,)),
        ("variance", "f8", (4,)),
        ("outlier", "f8", (2, 4, 2)),  # how often an edge is far out: [body partly hidden, edge, inwards]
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
        ("log_scale", "f8"),  # turns the likelihood of its edges into a ratio against its being false
        ("alone", "f8"),  # its worth as a newcomer
        ("floor_m", "f8"),  # the height that its person would stand at
        ("birth", "f8", (3,)),  # where it alone puts somebody
        ("birth_spread_m", "f8"),
        ("birth_factor", FACTOR),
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
        ("floor_m", "f8"),
        ("prior", FACTOR),
        ("total", FACTOR),  # with the boxes
        ("mean", "f8", (3,)),
        ("variance_m2", "f8"),
        ("log_odds", "f8"),
        ("velocity", "f8", (2,)),
        ("velocity_variance", "f8"),
        ("predicted", "i8"),
        ("walked", "i8"),
        ("views", "i8"),
        ("box", "i8"),  # the first of them
        ("log_pattern", "f8"),  # the chance that just these cameras detect it, as of the last round
        ("log_unseen", "f8"),  # and that none does
        ("next_pattern", "f8"),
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
        ("inlier", "f8", (4,)),  # the chance that each edge of the last box fitted is no outlier; -1 if it is cut
    ],
    align=True,
)


class SensorModel(NamedTuple):
    """What the recording has taught about the cameras."""

    noise: Array  # (C,) BOX_NOISE
    table: Array  # (size, 2) weights of features and their evidence
    stature: Array  # (2,) the usual one in metres, and the sightings it was learnt from


class Instant(NamedTuple):
    frames: Array  # (F,) FRAME
    views: Array  # (F,) VIEW
    pixels: Array  # (N, 4)
    boxes: Array  # (N,) BOX
    candidates: Array  # CANDIDATE: the predicted people, then room for a newcomer from each box
