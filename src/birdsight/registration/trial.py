"""Tries one hypothesis: fits the camera to the group round it, and judges it on instants that the fit did not use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core.poses import ahead
from birdsight.registration import estimate as unknown
from birdsight.registration.adjustment import adjust
from birdsight.registration.estimate import UNKNOWNS, Estimate
from birdsight.registration.evidence import Agreement
from birdsight.registration.matching import people
from birdsight.registration.pairing import BOXES, Hypothesis
from birdsight.registration.plan import Instants, Plan
from birdsight.registration.refinement import anchored, observed, refine

SETTLED_GROUP = 3  # a group this large holds still while a newcomer is fitted to it
MOST_NEIGHBOURS = 4
BLURS_M = (0.35, 0.2, 0.12)
OTHER_PLACE_M, OTHER_HEADING_DEG, OTHER_CLOCK_S = 1.0, 10.0, 0.7


@dataclass(frozen=True, eq=False)
class Trial:
    plans: list[Plan]  # the neighbours, then the newcomer
    agreement: Agreement

    @property
    def newcomer(self) -> Estimate:
        return self.plans[-1].estimate


def attempt(hypothesis: Hypothesis, group: Sequence[Plan]) -> Trial:
    """The hypothesis's first camera is one of the group."""
    anchor = hypothesis.first
    moved = replace(hypothesis.placed(), offset_s=hypothesis.second.estimate.offset_s)
    pair = [anchor, replace(hypothesis.second.warped(hypothesis.turn, 0, hypothesis.shift_m, 0), estimate=moved)]
    free = anchored([anchor.estimate, moved])
    free[0] &= len(group) == 1
    free[:, unknown.DRIFT] = False
    seen = observed(pair, people(pair, {(0, 1): hypothesis.matches}), free)
    fit = adjust(seen, [anchor.estimate, moved], free, steps=8, tolerance=10)

    newcomer = fit.estimates[1]
    neighbours = [fit.estimates[0], *_neighbours(newcomer, anchor, group)]
    instants = Instants.shared_by([newcomer, neighbours[0]], BOXES)
    plans = [Plan.of(estimate, instants) for estimate in [*neighbours, newcomer]]
    free = np.ones((len(plans), UNKNOWNS), bool)
    free[:-1] = anchored(neighbours) & (len(neighbours) == len(group) < SETTLED_GROUP)
    free[:, unknown.DRIFT] = False
    plans, _ = refine(plans, free, BLURS_M)
    return Trial(plans, Agreement.of(plans[-1], plans[:-1]))


def same_clock(first: Estimate, second: Estimate) -> bool:
    return abs(first.offset_s - second.offset_s) < OTHER_CLOCK_S


def same_answer(first: Estimate, second: Estimate, people_at: complex, leeway: float = 1.0) -> bool:
    """Whether two estimates of a camera see a place on the floor from the same side, at the same time."""
    views = [(people_at - complex(*each.pose[:2, 3])) / ahead(each.pose) for each in (first, second)]
    turn_deg = abs(np.angle(ahead(first.pose) / ahead(second.pose), deg=True))
    # A rough focal length moves a camera along its axis, and leaves the people where they are.
    apart = abs(first.pose[2, 3] - second.pose[2, 3]), abs((views[0] - views[1]).imag)
    along = abs(views[0].real / first.view["fx"][0] - views[1].real / second.view["fx"][0]) * first.view["fx"][0]
    near = max(*apart, along - 0.1 * abs(views[0])) < leeway * OTHER_PLACE_M
    return bool(near and turn_deg < leeway * OTHER_HEADING_DEG and same_clock(first, second))


def _neighbours(newcomer: Estimate, anchor: Plan, group: Sequence[Plan]) -> list[Estimate]:
    others = [member for member in group if member.estimate.name != anchor.estimate.name]
    if len(group) < SETTLED_GROUP:
        return [member.estimate for member in others]
    place = Plan.of(newcomer, anchor.instants).place
    overlap = [np.minimum(member.density.at(place), 0.02).sum() for member in others]
    return [
        others[index].estimate for index in np.argsort(overlap)[::-1][: MOST_NEIGHBOURS - 1] if overlap[index] > 0.1
    ]
