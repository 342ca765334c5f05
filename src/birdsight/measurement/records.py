"""What passes between fusion and tracking: predicted states one way, and fused detections the other."""

import numpy as np

from birdsight.core import Array
from birdsight.measurement.jit import kernel

REID_SIZE = 16  # numbers in a re-identification embedding
INDEPENDENT_S = 0.25  # frames closer than this repeat each other's mistakes; tuned

# Somebody who may be there, from one instant's evidence alone.
DETECTION = np.dtype(
    [
        ("mean", "f8", (3,)),  # x, y and stature
        ("covariance", "f8", (3, 3)),
        ("course", "f4", (2,)),  # the velocity that other instants suggest; only a track's start uses it
        ("log_evidence", "f8"),  # times a density of people per m², the odds that somebody is there
        ("log_unseen", "f8"),  # the chance that somebody there would have gone undetected
        ("cameras", "i4"),
        ("views", "i4"),  # its boxes, without those that lie within a better one
        ("reid", "f4", (REID_SIZE,)),  # in units of one sighting's scatter
        ("reid_weight", "f8"),  # in sightings; 0 without an embedding
        # The log likelihood of facing the unit vector f = x + iy is Re(facing[0] / f + facing[1] / f²).
        ("facing", "c16", (2,)),
    ],
    align=True,
)

# Somebody whom other instants put there.
PREDICTION = np.dtype(
    [
        ("mean", "f8", (3,)),
        ("covariance", "f8", (3, 3)),
        ("velocity", "f8", (2,)),
        ("velocity_variance", "f8"),
        ("log_odds", "f8"),
        ("walked", "i8"),  # whether they have been seen to move, as no poster has
        ("log_unseen", "f8"),  # filled in by fusion
    ],
    align=True,
)


@kernel
def sum_rows(values: Array, weights: Array, group: Array, count: int) -> Array:
    """(count, D + 1) each group's weighted sum of (N, D) `values`, then its weight. Group -1 is left out."""
    sums = np.zeros((count, values.shape[1] + 1))
    for row in range(len(values)):
        if group[row] >= 0:
            sums[group[row], values.shape[1]] += weights[row]
            for column in range(values.shape[1]):
                sums[group[row], column] += weights[row] * values[row, column]
    return sums
