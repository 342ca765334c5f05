"""Incremental registration: cameras join a group one at a time, the surest first.

The scheme is that of incremental structure from motion (Schönberger and Frahm, 2016). Hough voting proposes a
newcomer's pose and clock, a local bundle adjustment fits it to its neighbours, and held-out instants verify it. What
differs here: a link must beat its rivals at other clocks too, and if two hypotheses hold, neither is believed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import combinations, product

import numpy as np

from birdsight.core import Array, ahead
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import adjust, associate_and_adjust, gauge_fixed, observations
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import (
    BOXES,
    GroundPoints,
    Instants,
    estimates_of,
    ground_points,
    parallel_map,
)
from birdsight.registration.fixed.rivals import Rivals
from birdsight.registration.fixed.verification import Agreement, cluster
from birdsight.registration.fixed.voting import HoughPoints, Hypothesis, hypotheses, likely_offsets, peaks

# All tuned.
RIGID_GROUP = 3  # a group this large holds still while a newcomer is fitted to it
PARTNERS = 3  # of a group: voted with at a time, and added to the one that a newcomer is fitted to
SLACKS_M = (0.35, 0.2, 0.12)
OTHER_PLACE_M, OTHER_HEADING_DEG, OTHER_CLOCK_S = 1.0, 10.0, 0.7  # two estimates this far apart are rivals
LEAST_EVIDENCE, MOST_VERIFIED = 3.0, 5  # the nats that a hypothesis needs to be verified, and how many are
RIVAL = 0.5  # a hypothesis with this share of the winner's evidence is verified too
TIE = 0.75  # and with this share after that, neither is believed
NEAR_CLOCK_S = 12.0  # how far from the winner's clock a rival is sought
ADJUST_AT_GROWTH = 1.5  # the whole group is adjusted whenever it has grown by this factor
FOCALS_TRIED, MOST_CLOCKS = 4, 3


class Search(IntEnum):
    """From the cheapest to the widest."""

    GUESSED_CLOCKS = 0
    ANY_CLOCK = 1
    OTHER_FOCALS = 2


@dataclass(eq=False)
class Candidate:
    """A camera that waits for a place."""

    fits: list[Estimate]  # from its own view, likeliest first
    clock_guesses_s: Array  # (H,) adding the same entry of each camera's gives one clock; NaN where there is none
    best_evidence: float = 0.0
    best_inlier_ratio: float = 0.0
    ambiguous: bool = False  # between two places
    mirrored: bool = False
    tried: set[tuple[str, Search]] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class LocalFit:
    cameras: list[GroundPoints]  # the neighbours, then the newcomer
    agreement: Agreement

    @classmethod
    def of(cls, hypothesis: Hypothesis, group: Sequence[GroundPoints]) -> "LocalFit":
        """Fits the newcomer to the hypothesis's first camera, and then to its other neighbours, which closes loops."""
        partner, move = hypothesis.first, hypothesis.first_from_second
        pair = [partner, replace(hypothesis.second.warped(move), estimate=hypothesis.second.estimate.moved(move))]
        free = gauge_fixed(estimates_of(pair))
        free[0] &= len(group) == 1
        free[:, unknown.DRIFT] = False
        seen = observations(pair, cluster(pair, {(0, 1): hypothesis.matches}), free)
        fitted_partner, newcomer = adjust(seen, estimates_of(pair), free, steps=8, loss_scale=10).estimates

        neighbours = [fitted_partner, *_other_neighbours(newcomer, partner, group)]
        instants = Instants.shared_by([newcomer, fitted_partner], BOXES)
        cameras = [GroundPoints.of(estimate, instants) for estimate in [*neighbours, newcomer]]
        free = np.ones((len(cameras), UNKNOWNS), bool)
        free[:-1] = gauge_fixed(neighbours) & (len(group) < RIGID_GROUP)
        free[:, unknown.DRIFT] = False
        cameras, _ = associate_and_adjust(cameras, free, SLACKS_M)
        return cls(cameras, Agreement.of(cameras[-1], cameras[:-1]))

    @property
    def newcomer(self) -> Estimate:
        return self.cameras[-1].estimate


class IncrementalRegistration:
    def __init__(self, candidates: dict[str, Candidate], widest: Search = Search.OTHER_FOCALS) -> None:
        self.candidates, self._searches = candidates, list(Search)[: widest + 1]

    def groups(self, given: Sequence[GroundPoints] = ()) -> list[list[GroundPoints]]:
        """Every candidate in one group. The first is the map: the given cameras' group, or else the largest."""
        groups = [self.grown(given, set(self.candidates))] if given else []
        while waiting := set(self.candidates) - {camera.name for group in groups for camera in group}:
            seed = max(sorted(waiting), key=lambda name: max(self._affinity.get((name, other), 0) for other in waiting))
            groups.append(self.grown(ground_points(self.candidates[seed].fits[:1]), waiting))
        if not given:
            groups.sort(key=lambda group: (-len(group), min(camera.name for camera in group)))
        # A camera that failed with a rough lens gets another try with the lens that its own group has found.
        for camera in (camera for group in groups[1:] if len(group) > 1 for camera in group):
            self.candidates[camera.name].fits.insert(0, camera.estimate)
            self.candidates[camera.name].tried.clear()
        main = self.grown(groups[0], set(self.candidates))
        placed = {camera.name for camera in main}
        return [main, *filter(None, ([each for each in group if each.name not in placed] for group in groups[1:]))]

    def grown(self, group: Sequence[GroundPoints], waiting: set[str]) -> list[GroundPoints]:
        members, adjusted_at = {camera.name: camera for camera in group}, len(group)
        while fit := self._register_next(members, waiting - set(members)):
            members |= {camera.name: camera for camera in fit.cameras}
            if len(members) >= max(RIGID_GROUP + 1, ADJUST_AT_GROWTH * adjusted_at) and waiting - set(members):
                estimates = estimates_of(members.values())
                cameras, _ = associate_and_adjust(ground_points(estimates, BOXES // 2), gauge_fixed(estimates), [0.15])
                members, adjusted_at = dict(zip(members, cameras, strict=True)), len(members)
        return list(members.values())

    def _register_next(self, members: dict[str, GroundPoints], waiting: set[str]) -> LocalFit | None:
        pairs = sorted(product(sorted(waiting), members), key=lambda pair: -self._affinity.get(pair, 0))
        for search, (name, partner) in product(self._searches, pairs):
            candidate = self.candidates[name]
            if (partner, search) in candidate.tried:
                continue
            untried = [other for own, other in pairs if own == name and (other, search) not in candidate.tried]
            # Partners that showed no sign of sharing people are worth only the search of all clocks.
            candidate.tried.update(product(untried[:PARTNERS] if search == Search.ANY_CLOCK else untried, [search]))
            partners, alone = [members[other].estimate for other in untried[:PARTNERS]], len(members) == 1
            found = [each for partner in partners for each in self._hypotheses(candidate, partner, search, alone)]
            if fit := self._verify(candidate, found, list(members.values())):
                return fit
        return None

    def _hypotheses(self, candidate: Candidate, partner: Estimate, search: Search, alone: bool) -> Iterator[Hypothesis]:
        pairs = [(partner, candidate.fits[0])]
        if search == Search.OTHER_FOCALS:
            own_fits = self.candidates[partner.name].fits
            partners = own_fits[: FOCALS_TRIED - 1] if alone and partner in own_fits else [partner]
            pairs = list(product(partners, candidate.fits[:FOCALS_TRIED]))[1:]
        for first, second in pairs:
            offsets = [] if search == Search.ANY_CLOCK else self._guessed_offsets(candidate, first)
            if search != Search.GUESSED_CLOCKS:
                offsets += likely_offsets(first, second, 3 if len(pairs) == 1 else 1)
            for offset_s in offsets:
                yield from hypotheses(first, replace(second, offset_s=offset_s))

    def _guessed_offsets(self, candidate: Candidate, partner: Estimate) -> list[float]:
        guesses = partner.offset_s + candidate.clock_guesses_s - self.candidates[partner.name].clock_guesses_s
        repeated = np.tril(abs(guesses - guesses[:, None]) < 0.3, -1).any(axis=1)
        return [float(guess) for guess in guesses[np.isfinite(guesses) & ~repeated]]

    def _verify(self, candidate: Candidate, found: list[Hypothesis], group: list[GroundPoints]) -> LocalFit | None:
        """The one hypothesis that holds, if there is just one."""
        queue = sorted((each for each in found if each.evidence > LEAST_EVIDENCE), key=lambda each: -each.evidence)
        merit: dict[LocalFit, float] = {}
        known: list[Estimate] = []
        least, tries = 0.0, 0
        while queue and tries < MOST_VERIFIED and queue[0].evidence >= least:
            hypothesis = queue.pop(0)
            if any(same_answer(hypothesis.placed(), other, hypothesis.people_at, 1.5) for other in known):
                continue
            fit, tries = LocalFit.of(hypothesis, group), tries + 1
            fit, rivals = _at_best_clock(fit, hypothesis, group)
            evidence = fit.agreement.held_out_evidence
            if evidence > candidate.best_evidence:
                candidate.best_evidence, candidate.best_inlier_ratio = evidence, fit.agreement.overall.inlier_ratio
            guesses_s = self._guessed_offsets(candidate, fit.cameras[0].estimate)
            was_guessed = any(abs(guess_s - fit.newcomer.offset_s) < OTHER_CLOCK_S for guess_s in guesses_s)
            if not (rivals and rivals.are_beaten(was_guessed) and (was_guessed or fit.agreement.verifies_clock)):
                continue
            known += [hypothesis.placed(), fit.newcomer]
            if not merit:
                least = RIVAL * hypothesis.evidence
                queue = sorted([*queue, *_at_nearby_clocks(hypothesis, fit)], key=lambda each: -each.evidence)
            merit[fit] = evidence * (1 if was_guessed else TIE**2)  # a guessed clock wins a tie against a found one
        if not merit:
            return None
        best = max(merit, key=merit.__getitem__)
        people_at = complex(np.median(best.cameras[-1].place.real), np.median(best.cameras[-1].place.imag))
        close = [fit for fit in merit if merit[fit] > TIE * merit[best]]
        candidate.ambiguous = not all(same_answer(fit.newcomer, best.newcomer, people_at) for fit in close)
        return None if candidate.ambiguous else best

    @cached_property
    def _affinity(self) -> dict[tuple[str, str], float]:
        """A quick sign of which cameras share people, if their clocks agree. It only sets the order of the search."""
        cameras = ground_points([candidate.fits[0] for candidate in self.candidates.values()])
        points = {camera.name: HoughPoints.of(camera) for camera in cameras}
        pairs = list(combinations(points, 2))
        heights = parallel_map(lambda ab: sum(peak.height for peak in peaks(points[ab[0]], points[ab[1]], 1)), pairs)
        return dict(zip(pairs + [(b, a) for a, b in pairs], heights * 2, strict=True))


def same_answer(first: Estimate, second: Estimate, people_at: complex, leeway: float = 1.0) -> bool:
    """Whether two estimates of a camera see a place on the floor from the same side, at the same time."""
    views = [(people_at - each.place) / ahead(each.pose) for each in (first, second)]
    turn_deg = abs(np.angle(ahead(first.pose) / ahead(second.pose), deg=True))
    # A rough focal length moves a camera along its axis, and leaves the people where they are.
    apart = abs(first.pose[2, 3] - second.pose[2, 3]), abs((views[0] - views[1]).imag)
    along = abs(views[0].real / first.view["fx"][0] - views[1].real / second.view["fx"][0]) * first.view["fx"][0]
    near = max(*apart, along - 0.1 * abs(views[0])) < leeway * OTHER_PLACE_M and turn_deg < leeway * OTHER_HEADING_DEG
    return bool(near and abs(first.offset_s - second.offset_s) < OTHER_CLOCK_S)


def _other_neighbours(newcomer: Estimate, partner: GroundPoints, group: Sequence[GroundPoints]) -> list[Estimate]:
    others = [member for member in group if member.name != partner.name]
    if len(group) < RIGID_GROUP:
        return estimates_of(others)
    place = GroundPoints.of(newcomer, partner.instants).place
    overlap = [np.minimum(member.density.at(place), 0.02).sum() for member in others]
    return [others[index].estimate for index in np.argsort(overlap)[::-1][:PARTNERS] if overlap[index] > 0.1]


def _at_best_clock(
    fit: LocalFit, hypothesis: Hypothesis, group: Sequence[GroundPoints]
) -> tuple[LocalFit, Rivals | None]:
    """With no rivals if it does not even hold. On laps, a wrong clock and a turn make up for each other."""
    for turn in range(MOST_CLOCKS):
        if not fit.agreement.verifies_pose or fit.newcomer.pose[2, 3] < 0:
            return fit, None
        rivals = Rivals.of(fit.cameras[0].estimate, fit.newcomer)
        if not rivals.has_better_clock or turn == MOST_CLOCKS - 1:
            break
        retimed = replace(hypothesis.second.estimate, offset_s=fit.newcomer.offset_s + rivals.delay_s)
        if not (found := hypotheses(hypothesis.first.estimate, retimed)):
            break
        fit = LocalFit.of(found[0], group)
    return fit, rivals


def _at_nearby_clocks(hypothesis: Hypothesis, fit: LocalFit) -> Iterator[Hypothesis]:
    """Where people walk along one line, a wrong clock and a shift along that line half make up for each other."""
    first, second = hypothesis.first.estimate, replace(hypothesis.second.estimate, offset_s=fit.newcomer.offset_s)
    for offset_s in likely_offsets(first, second, 1, NEAR_CLOCK_S):
        if abs(offset_s - second.offset_s) >= OTHER_CLOCK_S:
            yield from hypotheses(first, replace(second, offset_s=offset_s))
