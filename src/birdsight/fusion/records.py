"""The records that fusion's loops share."""

from typing import NamedTuple

import numpy as np

from birdsight.association.body import EDGE_COLUMNS
from birdsight.core import Array

FEATURES = 6

# A Gaussian factor over place and stature, measured from a candidate's anchor. Factors multiply by adding.
FACTOR = np.dtype([("information", "f8", (3, 3)), ("pull", "f8", (3,)), ("level", "f8")], align=True)
GAUSSIAN = np.dtype([("mean", "f8", (3,)), ("covariance", "f8", (3, 3))], align=True)

# One camera's share of an instant: boxes `first:end`, taken `lag_s` after it. `stance` names the pose.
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
