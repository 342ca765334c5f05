"""Whether a camera that still roughly agrees with the others would agree much better if it were turned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.registration import estimate as unknown
from birdsight.registration.estimate import UNKNOWNS, Estimate
from birdsight.registration.evidence import Agreement
from birdsight.registration.pairing import BOXES
from birdsight.registration.plan import Instants, Plan
from birdsight.registration.refinement import refine

BLURS_M = (0.6, 0.3, 0.12)
CLEAR_GAIN = 10.0  # nats; three more unknowns gain about two in anything
SLIGHTEST_DEG = 1.5  # boxes' own faults turn a camera by up to half of this


class Turned(NamedTuple):
    pose: Array
    gain: float  # nats

    @classmethod
    def of(cls, estimate: Estimate, neighbours: Sequence[Estimate]) -> "Turned":
        instants = Instants.shared_by([estimate], BOXES // 2)
        loose = estimate.freeing([unknown.TILT_X, unknown.TILT_Y, unknown.HEADING])
        plan, *others = (Plan.of(each, instants) for each in [loose, *neighbours])
        free = np.zeros((1 + len(others), UNKNOWNS), bool)
        free[0] = True
        turned = refine([plan, *others], free, BLURS_M)[0][0]
        before, after = (Agreement.of(each, others) for each in (plan, turned))
        return cls(turned.estimate.pose, after.overall[1] - before.overall[1])


def degrees_between(first_pose: Array, second_pose: Array) -> float:
    cosine = (np.trace(first_pose[:3, :3].T @ second_pose[:3, :3]) - 1) / 2
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))


def gain_from_turning(estimate: Estimate, neighbours: Sequence[Estimate]) -> float:
    """Nats, or 0 unless the turn and the gain are both clear."""
    pose, gain = Turned.of(estimate, neighbours)
    return gain * (gain > CLEAR_GAIN and degrees_between(pose, estimate.pose) > SLIGHTEST_DEG)


def gain_from_splitting(estimate: Estimate, neighbours: Sequence[Estimate], own_s: float) -> float:
    """The same, for one turn before that time and another after it."""
    halves = estimate.trails.between(-np.inf, own_s), estimate.trails.between(own_s, np.inf)
    if not all(map(len, halves)):
        return 0.0
    early, late = (Turned.of(estimate.during(half), neighbours) for half in halves)
    gain = early.gain + late.gain
    return gain * (gain > CLEAR_GAIN and degrees_between(early.pose, late.pose) > SLIGHTEST_DEG)
