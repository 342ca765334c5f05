"""From a grown group to a map that can be trusted: one joint fit, a verdict on each camera, and its clocks.

Places the pieces of a knocked camera's recording, each with a pose of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import ASSUMED_STATURE_M, Array, Link
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import Bounds, anchored, bounds, refine, shared_plans
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.given import adult_stature
from birdsight.registration.fixed.ground_plane import Plan
from birdsight.registration.fixed.incremental import Candidate, Growth
from birdsight.registration.fixed.pose_changes import worst_knock
from birdsight.registration.fixed.single_view import single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import ENOUGH_EVIDENCE, ENOUGH_SHARE, Agreement, agreements
from birdsight.registration.fixed.voting import BOXES
from birdsight.registration.verdicts import Refusal

FINAL_BOXES, MOST_BOXES = 4000, 80_000  # for each camera, and for all
MOST_KNOCKS = 4  # of one camera; more, and it is not a fixed one
# The wobble that marks a moving camera, by its share of people in common. People who walk together can make 1.3°.
# A wide swing makes little more, since only the matches near its middle survive, but it lowers the share.
WOBBLE_SHARES, WOBBLES_DEG = (0.45, 0.7), (0.9, 1.5)
POSE = np.isin(np.arange(UNKNOWNS), unknown.MOUNT + unknown.PLACE)
LINK_EVIDENCE = 6.0
AGREEING_CLOCKS_S, CLOCK_SURENESS = 0.025, 4.0  # a smaller or less sure change leaves a clock as it was
# A camera is placed only if it is this sure, or nearly as sure for its distance from the people.
WIDEST_BOUNDS, WIDEST_SHARE_OF_RANGE = Bounds(position_m=1.0, heading_deg=8.0), 0.08
WIDEST_PAIR = Bounds(position_m=1.5, heading_deg=0.0)  # for the last two: one alone knows distances far worse


@dataclass(eq=False)
class Settled:
    plans: list[Plan]
    links: list[Link] = field(default_factory=list)
    bounds: dict[str, Bounds] = field(default_factory=dict)
    refused: dict[str, Refusal] = field(default_factory=dict)
    pieces: list[Tracklets] = field(default_factory=list)  # of knocked cameras, which need a pose of their own
    adult_m: float = ASSUMED_STATURE_M

    @property
    def estimates(self) -> list[Estimate]:
        return [plan.estimate for plan in self.plans]


def settle(group: Sequence[Plan], expected_clocks_s: dict[str, float]) -> Settled:
    """`expected_clocks_s` are the offsets that the cameras would have if their clocks were right."""
    settled = Settled(list(group))
    while len(settled.plans) > 1 and not _judged(settled):
        pass
    if len(settled.plans) > 1:
        _fit_finally(settled, expected_clocks_s)
    return settled


def _judged(settled: Settled) -> bool:
    """Fits all cameras together, and takes out the worst fault. True when there is none."""
    plans = shared_plans(settled.estimates, BOXES)
    if any(estimate.free[unknown.X] for estimate in settled.estimates):
        plans, _ = refine(plans, anchored(settled.estimates), [0.15])
    settled.plans, found = plans, agreements(plans)
    knock = worst_knock(plans, found)
    if knock and sum(piece.name == knock.plan.estimate.name for piece in settled.pieces) < MOST_KNOCKS:
        index = plans.index(knock.plan)
        kept, pieces = knock.pieces([plans[other].estimate for other in np.unique(found[index].neighbour)])
        if len(kept.tracklets):
            plans[index] = Plan.of(kept, knock.plan.instants)
            settled.pieces += pieces
            return False

    wobbles = _wobbles(found)
    if wobbles.max() > 1 and not all(plan.estimate.free[unknown.X] for plan in plans):
        # Where given poses suit the boxes poorly, matches lie to one side too. Only a sway survives a free fit.
        loose = [replace(plan.estimate, free=plan.estimate.free | POSE) for plan in plans]
        wobbles = _wobbles(agreements(refine(shared_plans(loose, BOXES), anchored(loose), [0.3, 0.15, 0.15])[0]))
    if wobbles.max() > 1:
        settled.refused[plans.pop(int(wobbles.argmax())).estimate.name] = Refusal.MOVES
        return False
    failing = [k for k, each in enumerate(found) if plans[k].estimate.free[unknown.X] and not each.convincing]
    if failing:
        worst = min(failing, key=lambda index: (found[index].evidence, -index))
        settled.refused[plans.pop(worst).estimate.name] = Refusal.DISAGREES
        return False
    shares = _shares(found)
    given = np.array([not plan.estimate.free[unknown.X] for plan in plans])
    _, part = connected_components(shares + np.outer(given, given), directed=False)
    joined = part == (part[given.argmax()] if given.any() else np.bincount(part).argmax())
    settled.refused |= {
        plan.estimate.name: Refusal.DISAGREES for plan, kept in zip(plans, joined, strict=True) if not kept
    }
    settled.plans = [plan for plan, kept in zip(plans, joined, strict=True) if kept]
    names = [plan.estimate.name for plan in plans]
    pairs = zip(*np.nonzero(np.triu(shares)), strict=True)
    settled.links = [Link((min(names[a], names[b]), max(names[a], names[b])), round(shares[a, b], 2)) for a, b in pairs]
    return bool(joined.all())


def _wobbles(found: Sequence[Agreement]) -> Array:
    """(C,) above 1 for a camera that sways."""
    return np.array([each.wobble_deg / np.interp(each.share, WOBBLE_SHARES, WOBBLES_DEG) for each in found])


def _shares(found: Sequence[Agreement]) -> Array:
    """(C, C) the share of people that two cameras agree on, or 0 where chance could explain it."""
    shares = np.zeros((len(found), len(found)))
    for index, agreement in enumerate(found):
        for other in np.unique(agreement.neighbour):
            share, evidence = agreement.among(agreement.neighbour == other)
            shares[index, other] = share if evidence > LINK_EVIDENCE and share >= ENOUGH_SHARE / 2 else 0
    return np.maximum(shares, shares.T)


def _fit_finally(settled: Settled, expected_clocks_s: dict[str, float]) -> None:
    estimates = settled.estimates
    free, all_given = anchored(estimates), not any(estimate.free[unknown.X] for estimate in estimates)
    plans = settled.plans if all_given else shared_plans(estimates, min(FINAL_BOXES, MOST_BOXES // len(estimates)))
    plans, fit = refine(plans, free, [0.15, 0.1] if all_given else [0.12, 0.08], final=True)
    covariance = fit.covariance()
    estimates = _steady_clocks(fit.estimates, covariance, expected_clocks_s)
    if not all_given:
        free[:, unknown.CLOCK] = False
        plans, fit = refine([Plan.of(each, plans[0].instants) for each in estimates], free, [0.08], final=True)
        estimates, settled.adult_m = list(fit.estimates), adult_stature(fit.statures, fit.passes.tracklet_weight)
    settled.plans = [replace(plan, estimate=estimate) for plan, estimate in zip(plans, estimates, strict=True)]

    _drop_unsure(settled, covariance)


def _drop_unsure(settled: Settled, covariance: Array) -> None:
    estimates, kept = settled.estimates, list(range(len(settled.plans)))
    widest = np.maximum([(WIDEST_SHARE_OF_RANGE * plan.range_m, 0) for plan in settled.plans], WIDEST_BOUNDS)
    while len(kept) > 1:
        found = bounds(estimates, covariance, kept)
        is_pair = len(kept) == 2 and all(estimates[index].free[unknown.X] for index in kept)
        excess = (np.array(found) / np.maximum(widest[kept], WIDEST_PAIR if is_pair else 0)).max(axis=1)
        if excess.max() <= 1:
            settled.bounds = {estimates[index].name: each for index, each in zip(kept, found, strict=True)}
            break
        settled.refused[estimates[kept.pop(int(np.argmax(excess)))].name] = Refusal.UNSURE
    settled.plans = [settled.plans[index] for index in kept]


def _steady_clocks(estimates: Sequence[Estimate], covariance: Array, expected_s: dict[str, float]) -> list[Estimate]:
    """Clocks that agree within what can be measured are set to agree exactly."""
    steady: list[Estimate] = []
    for index, estimate in enumerate(estimates):
        offset, drift = index * UNKNOWNS + unknown.OFFSET, index * UNKNOWNS + unknown.DRIFT
        span_s = np.ptp(estimate.tracklets.frame_time_s)
        if abs(estimate.drift) < max(AGREEING_CLOCKS_S / span_s, CLOCK_SURENESS * np.sqrt(covariance[drift, drift])):
            estimate = replace(estimate, drift=0.0)
        for earlier, other in enumerate(steady):
            theirs = earlier * UNKNOWNS + unknown.OFFSET
            spread_s = np.sqrt(
                abs(covariance[offset, offset] + covariance[theirs, theirs] - 2 * covariance[offset, theirs])
            )
            agreeing_s = other.offset_s + expected_s[estimate.name] - expected_s[other.name]
            if abs(estimate.offset_s - agreeing_s) < max(AGREEING_CLOCKS_S, CLOCK_SURENESS * spread_s):
                estimate = replace(estimate, offset_s=agreeing_s)
                break
        steady.append(estimate)
    return steady


def with_halves(growth: Growth, group: list[Plan], loners: Sequence[str]) -> list[Plan]:
    """A camera that was knocked midway joins no group, but each half of its recording does."""
    for name in sorted(loners):
        candidate = growth.candidates[name]
        whole, start = candidate.fits[0].tracklets, candidate.fits[0]
        if candidate.best_evidence < ENOUGH_EVIDENCE or candidate.torn:
            continue
        middle_s = float(np.median(whole.time_s))
        for half in (whole.between(-np.inf, middle_s), whole.between(middle_s, np.inf)):
            *_, last = _with_one_more(group, start.during(half), candidate.clock_guesses_s, growth.candidates)
            if last.estimate.name == name:
                group = [*group, Plan.of(last.estimate.during(whole), last.instants)]
                break
    return group


def _with_one_more(
    group: Sequence[Plan], start: Estimate, guesses_s: Array, others: Mapping[str, Candidate]
) -> list[Plan]:
    fits = single_view_fits(start)
    if not fits:
        return list(group)
    members = {p.estimate.name: Candidate([p.estimate], others[p.estimate.name].clock_guesses_s) for p in group}
    return Growth(members | {start.name: Candidate(fits, guesses_s)}).grown(group, {start.name})


def placed_pieces(settled: Settled) -> list[Estimate]:
    """The other poses of knocked cameras. Lenses, clocks and all other cameras stay as they are."""
    placed: list[Estimate] = []
    parents = {estimate.name: estimate for estimate in settled.estimates}
    pieces, budget = [piece for piece in settled.pieces if piece.name in parents], MOST_KNOCKS * len(settled.pieces)
    while pieces and (budget := budget - 1) >= 0:
        piece = pieces.pop()
        start = parents[piece.name].during(piece).freeing(unknown.MOUNT + unknown.PLACE + unknown.BOX_SHAPE)
        group = [replace(p, estimate=p.estimate.freeing([])) for p in settled.plans if p.estimate.name != piece.name]
        clocks = {p.estimate.name: Candidate([], np.array([p.estimate.offset_s])) for p in group}
        grown = _with_one_more(group, start, np.array([start.offset_s]), clocks)
        if len(grown) == len(group):
            continue
        plans = shared_plans([plan.estimate for plan in grown[::-1]], BOXES)
        if knock := worst_knock(plans, agreements(plans)[:1]):
            kept, more = knock.pieces([plan.estimate for plan in plans[1:]])
            placed, pieces = [*placed, kept], pieces + more
        else:
            placed.append(plans[0].estimate)
    return placed
