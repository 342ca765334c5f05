"""Joins cameras into groups, one at a time, the surest first.

Tries one hypothesis: fits the camera to the group round it, and judges it on instants that the fit did not use.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import combinations, product

import numpy as np

from birdsight.core import Array, ahead
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import adjust, anchored, for_each, observed, refine, shared_plans
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import Instants, Plan
from birdsight.registration.fixed.verification import Agreement, people
from birdsight.registration.fixed.voting import BOXES, Hypothesis, Voters, hypotheses, likely_offsets, peaks, plans_of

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


PARTNERS = 3  # of a group, tried for one newcomer at a time
WORTH_A_TRIAL = 3.0  # nats, before any fit
MOST_TRIALS = 5
RIVAL = 0.5  # a hypothesis with this share of the winner's evidence is tried too
TIE = 0.75  # and with this share after its trial, neither is believed
NEAR_CLOCK_S = 12.0
REFINE_AT_GROWTH = 1.5
FOCALS_TRIED = 4


class Effort(IntEnum):
    GUESSED_CLOCKS = 0
    ANY_CLOCK = 1
    OTHER_FOCALS = 2


@dataclass(eq=False)
class Candidate:
    """A camera that waits for a place."""

    fits: list[Estimate]  # from its own view, likeliest first
    clock_guesses_s: Array  # (H,) adding the same entry of each camera's gives one clock; NaN where there is none
    best_evidence: float = 0.0
    best_share: float = 0.0
    torn: bool = False  # between two places
    tried: set[tuple[str, Effort]] = field(default_factory=set)


class Growth:
    def __init__(self, candidates: dict[str, Candidate]) -> None:
        self.candidates = candidates

    def groups(self, given: Sequence[Plan] = ()) -> list[list[Plan]]:
        """Every candidate in one group. The first is the map: the given cameras' group, or else the largest."""
        groups = [self.grown(given, set(self.candidates))] if given else []
        while waiting := set(self.candidates) - {name for group in groups for name in _names(group)}:
            seed = max(sorted(waiting), key=lambda name: max(self._affinity.get((name, other), 0) for other in waiting))
            groups.append(self.grown(shared_plans(self.candidates[seed].fits[:1], BOXES), waiting))
        if not given:
            groups.sort(key=lambda group: (-len(group), min(_names(group))))
        # A camera that failed with a rough lens gets another try with the lens that its own group has found.
        for plan in (plan for group in groups[1:] if len(group) > 1 for plan in group):
            self.candidates[plan.estimate.name].fits.insert(0, plan.estimate)
            self.candidates[plan.estimate.name].tried.clear()
        main = self.grown(groups[0], set(self.candidates))
        rest = [[plan for plan in group if plan.estimate.name not in _names(main)] for group in groups[1:]]
        return [main, *filter(None, rest)]

    def grown(self, group: Sequence[Plan], waiting: set[str]) -> list[Plan]:
        members, refined_at = {plan.estimate.name: plan for plan in group}, len(group)
        while trial := self._next_trial(members, waiting - set(members)):
            members |= {plan.estimate.name: plan for plan in trial.plans}
            if len(members) >= max(4, REFINE_AT_GROWTH * refined_at) and waiting - set(members):
                estimates = [plan.estimate for plan in members.values()]
                plans, _ = refine(shared_plans(estimates, BOXES // 2), anchored(estimates), [0.15])
                members, refined_at = dict(zip(members, plans, strict=True)), len(members)
        return list(members.values())

    def _next_trial(self, members: dict[str, Plan], waiting: set[str]) -> Trial | None:
        pairs = sorted(product(sorted(waiting), members), key=lambda pair: -self._affinity.get(pair, 0))
        for effort, (name, partner) in product(Effort, pairs):
            candidate = self.candidates[name]
            if (partner, effort) in candidate.tried:
                continue
            untried = [other for own, other in pairs if own == name and (other, effort) not in candidate.tried]
            # Partners that showed no sign of sharing people are worth only the search of all clocks.
            candidate.tried.update(
                (other, effort) for other in (untried[:PARTNERS] if effort == Effort.ANY_CLOCK else untried)
            )
            partners = [members[other].estimate for other in untried[:PARTNERS]]
            found = [
                each for partner in partners for each in self._hypotheses(candidate, partner, effort, len(members) == 1)
            ]
            if trial := self._decide(candidate, found, list(members.values()), effort):
                return trial
        return None

    def _hypotheses(self, candidate: Candidate, partner: Estimate, effort: Effort, alone: bool) -> Iterator[Hypothesis]:
        pairs = [(partner, candidate.fits[0])]
        if effort == Effort.OTHER_FOCALS:
            rough = alone and partner.name in self.candidates and partner in self.candidates[partner.name].fits
            partners = self.candidates[partner.name].fits[: FOCALS_TRIED - 1] if rough else [partner]
            pairs = list(product(partners, candidate.fits[:FOCALS_TRIED]))[1:]
        for first, second in pairs:
            offsets = [] if effort == Effort.ANY_CLOCK else self._guessed_offsets(candidate, first)
            offsets += (
                [] if effort == Effort.GUESSED_CLOCKS else likely_offsets(first, second)[: 3 if len(pairs) == 1 else 1]
            )
            for offset_s in offsets:
                yield from hypotheses(*plans_of(first, replace(second, offset_s=offset_s)))

    def _guessed_offsets(self, candidate: Candidate, partner: Estimate) -> list[float]:
        theirs = self.candidates[partner.name].clock_guesses_s
        guesses = partner.offset_s + candidate.clock_guesses_s - theirs
        return [
            float(guess)
            for index, guess in enumerate(guesses)
            if np.isfinite(guess) and not (abs(guesses[:index] - guess) < 0.3).any()
        ]

    def _decide(self, candidate: Candidate, found: list[Hypothesis], group: list[Plan], effort: Effort) -> Trial | None:
        """The one hypothesis that holds up, if there is just one."""
        queue = sorted((each for each in found if each.evidence > WORTH_A_TRIAL), key=lambda each: -each.evidence)
        passed: list[Trial] = []
        settled: list[Estimate] = []
        least, trials = 0.0, 0
        while queue and trials < MOST_TRIALS:
            hypothesis = queue.pop(0)
            people_at = hypothesis.people_at
            if hypothesis.evidence < least or any(
                same_answer(hypothesis.placed(), other, people_at, 1.5) for other in settled
            ):
                continue
            trial, trials = attempt(hypothesis, group), trials + 1
            if trial.agreement.evidence > candidate.best_evidence:
                candidate.best_evidence, candidate.best_share = trial.agreement.evidence, trial.agreement.share
            if not self._holds(candidate, trial):
                continue
            settled += [hypothesis.placed(), trial.newcomer]
            if not passed:
                least = RIVAL * hypothesis.evidence
                queue = sorted([*queue, *_at_nearby_clocks(hypothesis, trial)], key=lambda each: -each.evidence)
            passed.append(trial)
        if not passed:
            return None
        # A clock that was guessed beforehand wins a tie against one that a search came up with.
        merit = {
            trial: trial.agreement.evidence * (1 if self._on_guessed_clock(candidate, trial) else TIE**2)
            for trial in passed
        }
        best = max(passed, key=merit.__getitem__)
        people_at = complex(np.median(best.plans[-1].place.real), np.median(best.plans[-1].place.imag))
        candidate.torn = any(
            merit[trial] > TIE * merit[best] and not same_answer(trial.newcomer, best.newcomer, people_at)
            for trial in passed
        )
        return None if candidate.torn else best

    def _holds(self, candidate: Candidate, trial: Trial) -> bool:
        return trial.agreement.convincing and (trial.agreement.shows_clock or self._on_guessed_clock(candidate, trial))

    def _on_guessed_clock(self, candidate: Candidate, trial: Trial) -> bool:
        offsets = self._guessed_offsets(candidate, trial.plans[0].estimate)
        return any(same_clock(replace(trial.newcomer, offset_s=offset_s), trial.newcomer) for offset_s in offsets)

    @cached_property
    def _affinity(self) -> dict[tuple[str, str], float]:
        """A quick sign of which cameras share people, if their clocks agree. It only sets the order of the search."""
        plans = shared_plans([candidate.fits[0] for candidate in self.candidates.values()], BOXES)
        voters = dict(zip(self.candidates, map(Voters.of, plans), strict=True))
        pairs = list(combinations(voters, 2))
        heights = for_each(lambda pair: sum(peak.height for peak in peaks(voters[pair[0]], voters[pair[1]], 1)), pairs)
        return dict(zip(pairs + [(b, a) for a, b in pairs], heights * 2, strict=True))


def _at_nearby_clocks(hypothesis: Hypothesis, trial: Trial) -> Iterator[Hypothesis]:
    """Where people walk along one line, a wrong clock and a shift along that line half make up for each other."""
    first, second = hypothesis.first.estimate, replace(hypothesis.second.estimate, offset_s=trial.newcomer.offset_s)
    for offset_s in likely_offsets(first, second, NEAR_CLOCK_S)[:1]:
        if not same_clock(rival := replace(second, offset_s=offset_s), second):
            yield from hypotheses(*plans_of(first, rival))


def _names(group: Sequence[Plan]) -> list[str]:
    return [plan.estimate.name for plan in group]
