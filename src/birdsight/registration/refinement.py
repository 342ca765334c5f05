"""Association and bundle adjustment in turn, under a gate that shrinks."""

from collections.abc import Sequence

import numpy as np

from birdsight.core import Array
from birdsight.registration import estimate as unknown
from birdsight.registration.adjustment import Fit, adjust
from birdsight.registration.estimate import UNKNOWNS, Estimate
from birdsight.registration.levelness import levelness
from birdsight.registration.matching import match, overlapping, people
from birdsight.registration.observations import Observations
from birdsight.registration.plan import Instants, Plan
from birdsight.registration.threads import for_each

# A box that no other camera confirms may be anything, but steadies the lens where views do not overlap.
LONE_WEIGHT = 0.02
STEPS, FINAL_STEPS = 3, 4


def anchored(estimates: Sequence[Estimate]) -> Array:
    """(C, UNKNOWNS) all free but the frame and the clock, which the first camera holds unless given ones do."""
    free = np.ones((len(estimates), UNKNOWNS), bool)
    free[0, unknown.CLOCK] = False
    free[0, unknown.PLACE] = not all(estimate.free[unknown.X] for estimate in estimates)
    return free


def refine(
    plans: Sequence[Plan], free: Array, blurs_m: Sequence[float], *, final: bool = False
) -> tuple[list[Plan], Fit]:
    """One round for each blur. Gives the plans of the fitted cameras, and the last fit.

    A `final` fit is not judged afterwards, so it uses all instants. It is close enough to tell steps from the floor.
    """
    plans = list(plans)
    for blur_m in blurs_m:
        pairs = {(a, b): match(plans[a], plans[b], blur_m) for a, b in overlapping(plans)}
        seen, estimates = observed(plans, people(plans, pairs), free, final), [plan.estimate for plan in plans]
        tolerance = 1 + (blur_m / 0.2) ** 2
        if final:
            points = adjust(seen, estimates, np.zeros_like(free), 1, tolerance).points
            seen = seen._replace(weight=seen.weight * levelness(seen, points))
        fit = adjust(seen, estimates, free, FINAL_STEPS if final else STEPS, tolerance)
        plans = replanned(plans, fit.estimates)
    return plans, fit


def observed(plans: Sequence[Plan], person: Array, free: Array, held_out_too: bool = False) -> Observations:
    """The people whom a free camera sees."""
    keep = np.concatenate([~plan.held_out | held_out_too for plan in plans])
    of_free_camera = np.repeat(free.any(axis=1), [len(plan) for plan in plans])
    keep &= np.bincount(person, of_free_camera)[person] > 0
    return Observations.of(plans, person, keep, LONE_WEIGHT)


def replanned(plans: Sequence[Plan], estimates: Sequence[Estimate]) -> list[Plan]:
    return [
        plan if estimate is plan.estimate else Plan.of(estimate, plan.instants)
        for plan, estimate in zip(plans, estimates, strict=True)
    ]


def shared_plans(estimates: Sequence[Estimate], boxes_each: int) -> list[Plan]:
    instants = Instants.shared_by(estimates, boxes_each)
    return for_each(lambda estimate: Plan.of(estimate, instants), estimates)
