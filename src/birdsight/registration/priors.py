"""What cameras and detectors are usually like, as a cost on the unknowns that people's boxes say little about."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.association.views import FOOT_RADIUS_M, GIRTH
from birdsight.core import Array
from birdsight.registration import estimate as unknown
from birdsight.registration.estimate import UNKNOWNS, Estimate

USUAL_FOCAL = 0.85  # as a share of the picture's longer side
SPREAD = np.full(UNKNOWNS, np.inf)
SPREAD[unknown.LENS] = 0.55, 0.15, 0.005, 0.007  # the centre as a share of the picture's longer side
SPREAD[unknown.CLOCK] = 5.0, 1e-4
SPREAD[unknown.BOX_SHAPE] = 0.05, 0.04
# Lenses' centres stray farther than that prior, but boxes' small faults would drag a looser one farther still.
TRUE_CENTRE_SPREAD = 0.015
ROLL_SPREAD = 0.15  # in radians: few cameras hang crooked, and people on one line cannot tell
ALIKE_BOX_SHAPE = (0.006, 0.015)  # one detector draws alike in all cameras


ALIKE_FOCALS = 0.02  # cameras of one picture size are often of one make. The tail is Cauchy's, since often they are not


class Prior(NamedTuple):
    cost: float
    information: Array  # (C * UNKNOWNS, C * UNKNOWNS)
    pull: Array  # (C * UNKNOWNS,)

    @classmethod
    def of(cls, estimates: Sequence[Estimate], views: Array) -> "Prior":
        count, long_side = len(views), np.maximum(views["width"], views["height"])
        focal, excess = views["fx"] / long_side, np.zeros((count, UNKNOWNS))
        excess[:, unknown.LOG_FOCAL] = np.log(focal / USUAL_FOCAL)
        excess[:, unknown.BEND] = views["bend"] - usual_bend(focal)
        excess[:, unknown.CENTRE_X] = (views["cx"] - views["width"] / 2) / long_side
        excess[:, unknown.CENTRE_Y] = (views["cy"] - views["height"] / 2) / long_side
        excess[:, unknown.DRIFT] = [estimate.drift for estimate in estimates]
        excess[:, unknown.FOOT_RADIUS] = views["foot_radius_m"] - FOOT_RADIUS_M
        excess[:, unknown.BOX_GIRTH] = views["girth"] - GIRTH

        information = np.diag(np.tile(SPREAD**-2, count))
        for column, spread in zip(unknown.BOX_SHAPE, ALIKE_BOX_SHAPE, strict=True):
            information[column::UNKNOWNS, column::UNKNOWNS] += (np.eye(count) - 1 / count) / spread**2
        cost = excess.ravel() @ information @ excess.ravel() / 2

        size = long_side + 1j * np.minimum(views["width"], views["height"])
        alike = 2 * (size == size[:, None]) / (size == size[:, None]).sum(axis=1)
        apart = (excess[:, unknown.LOG_FOCAL] - excess[:, unknown.LOG_FOCAL, None]) ** 2
        ties = 2 * alike / (ALIKE_FOCALS**2 + apart)
        information[unknown.LOG_FOCAL :: UNKNOWNS, unknown.LOG_FOCAL :: UNKNOWNS] += np.diag(ties.sum(axis=1)) - ties
        cost += (alike * np.log1p(apart / ALIKE_FOCALS**2)).sum() / 2
        pull = -information @ excess.ravel()

        right = views["rotation"][:, :, 0] / ROLL_SPREAD  # level, unless the camera is rolled
        slopes = right[:, [1, 0]] * (1, -1)
        tilts = np.arange(count * UNKNOWNS).reshape(count, -1)[:, [unknown.TILT_X, unknown.TILT_Y]]
        information[tilts[:, :, None], tilts[:, None]] += slopes[:, :, None] * slopes[:, None]
        pull[tilts] -= slopes * right[:, 2:]
        return cls(float(cost + right[:, 2] @ right[:, 2] / 2), information, pull)


def usual_bend(focal: Array) -> Array:
    """Wide lenses bend more. `focal` is a share of the picture's longer side."""
    return np.interp(focal, [0.35, 0.8], [0.55, 0.15])


def focal_cost(estimate: Estimate) -> float:
    return float(np.log(estimate.view["fx"][0] / estimate.long_side / USUAL_FOCAL) / SPREAD[unknown.LOG_FOCAL]) ** 2 / 2
