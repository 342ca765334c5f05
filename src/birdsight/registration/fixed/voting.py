"""Pairs of points vote on how one plan lies on another: by which turn and shift, and at which delay.

Busy places and standing objects draw votes at any delay. The votes of points that are paired at wrong times measure
that, and a peak counts by how far it stands out from them.
Hypotheses on how one camera stands to another, from their plans alone.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, fit_similarity, run_starts
from birdsight.measurement import kernel
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.ground_plane import Instants, Plan
from birdsight.registration.fixed.verification import Matches, best_share, match

TURNS, CELLS = 36, 40
SMALLEST_CELL_M = 0.45
SHUFFLES = 2
SURE_M = 0.7  # a point that is vaguer than this has less of a vote
SLOWEST_M_S = 0.3
SPEED_RATIO = 1.7  # two cameras' speeds for one walker can differ this much while their focal lengths are rough


class Peak(NamedTuple):
    """The second plan's place z is at `turn * z + shift_m` in the first."""

    height: float
    turn: complex
    shift_m: complex
    cell_m: float


class Voters(NamedTuple):
    starts: Array  # (I + 1,) by instant
    place: Array  # (N,) from the plan's middle
    direction: Array  # (N,) of walking or facing, in turn bins
    leeway: Array  # (N,) how many bins the direction may be off
    speed: Array  # (N,) 0 for those who stand
    weight: Array  # (N,)
    middle: complex
    radius_m: float

    @classmethod
    def of(cls, plan: Plan, *, walkers_only: bool = False, most: int = 10**9) -> "Voters":
        walking = plan.walking & (abs(plan.velocity) > SLOWEST_M_S)
        weight = plan.fresh / (1 + (plan.spread[:, 0] + plan.spread[:, 2]) / SURE_M**2)
        rows = np.flatnonzero((weight > 0.01) & (walking | (not walkers_only)))
        rows = np.sort(rows[np.argsort(-weight[rows], kind="stable")[:most]])
        place, weight = plan.place[rows], weight[rows]
        middle = complex(np.average(place, weights=weight)) if len(rows) else 0j
        radius_m = 1.3 * np.sqrt(np.average(abs(place - middle) ** 2, weights=weight)) if len(rows) else 0.0
        direction = np.angle(np.where(walking, plan.velocity, plan.facing)[rows]) * TURNS / (2 * np.pi)
        leeway = np.where(walking, 2, np.where(abs(plan.facing) > 0.6, 4, TURNS // 2))[rows]
        speed = np.where(walking, abs(plan.velocity), 0)[rows]
        starts = run_starts(plan.instant[rows], len(plan.instants))
        return cls(starts, place - middle, direction, leeway, speed, weight, middle, float(radius_m))


def peaks(first: Voters, second: Voters, count: int) -> list[Peak]:
    """The best ways to lay the second plan on the first, which has the same instants."""
    instants, cell_m = len(first.starts) - 1, _cell_m(first, second)
    shuffles = [
        lag for k in range(SHUFFLES) for lag in (instants * (k + 1) // (SHUFFLES + 1) - np.array([0, instants]))
    ]
    votes, pairs = _tally(first, second, [0], cell_m)
    chance, chance_pairs = _tally(first, second, shuffles, cell_m)
    # Somebody who stands throughout votes alike at all times. Part of that must stay, or a room of them says nothing.
    chance *= min(pairs / max(chance_pairs, 1e-9), 1 / SHUFFLES)
    height = ((votes - 0.7 * chance) / np.sqrt(chance + 1)).reshape(TURNS, CELLS, CELLS)
    found = []
    for _ in range(count):
        turn_bin, column, row = np.unravel_index(height.argmax(), height.shape)
        if height[turn_bin, column, row] <= 0:
            break
        turn = complex(np.exp(2j * np.pi * turn_bin / TURNS))
        shift_m = complex(column - CELLS / 2, row - CELLS / 2) * cell_m + first.middle - turn * second.middle
        found.append(Peak(float(height[turn_bin, column, row]), turn, shift_m, cell_m))
        near_turns = (turn_bin + np.arange(-3, 4)) % TURNS
        height[near_turns, max(column - 3, 0) : column + 4, max(row - 3, 0) : row + 4] = 0
    return found


def height_by_lag(first: Voters, second: Voters, lags: Array) -> Array:
    """The best peak when instant i of the first plan is instant i + lag of the second, for each lag."""
    cell_m = _cell_m(first, second)
    chance, pairs = _tally(first, second, lags[:: 1 + len(lags) // 100], cell_m)
    heights, votes = np.zeros(len(lags)), np.zeros_like(chance)
    _scan(first, second, lags, cell_m, chance / max(pairs, 1e-9), votes, np.zeros(len(votes) + 1, np.int64), heights)
    return heights


def _cell_m(first: Voters, second: Voters) -> float:
    return max(SMALLEST_CELL_M, 2 * (first.radius_m + second.radius_m) / CELLS)


def _tally(first: Voters, second: Voters, lags: Array | list[int], cell_m: float) -> tuple[Array, float]:
    votes = np.zeros(TURNS * CELLS * CELLS, np.float32)
    touched = np.zeros(len(votes) + 1, np.int64)
    return votes, sum(_vote(first, second, int(lag), cell_m, votes, touched, 0)[0] for lag in lags)


_TURN = np.exp(2j * np.pi * np.arange(TURNS) / TURNS)


@kernel
def _vote(
    first: Voters, second: Voters, lag: int, cell_m: float, votes: Array, touched: Array, count: int
) -> tuple[float, int]:
    """Adds the votes at one lag, and lists the cells that it touches first. Gives the weight of all pairs."""
    total, per_cell = 0.0, 1 / cell_m
    for instant in range(max(0, -lag), min(len(first.starts) - 1, len(second.starts) - 1 - lag)):
        for i in range(first.starts[instant], first.starts[instant + 1]):
            for j in range(second.starts[instant + lag], second.starts[instant + lag + 1]):
                weight = math.sqrt(first.weight[i] * second.weight[j])
                total += weight
                if first.speed[i] > SPEED_RATIO * second.speed[j] or second.speed[j] > SPEED_RATIO * first.speed[i]:
                    continue
                leeway = max(first.leeway[i], second.leeway[j])
                low = int(first.direction[i] - second.direction[j] + 2 * TURNS + 1) - leeway
                for turn_bin in range(low, low + 2 * leeway):
                    shift = (first.place[i] - _TURN[turn_bin % TURNS] * second.place[j]) * per_cell
                    column, row = shift.real + CELLS / 2, shift.imag + CELLS / 2
                    if 0 <= column < CELLS - 1 and 0 <= row < CELLS - 1:
                        corner = (turn_bin % TURNS * CELLS + int(column)) * CELLS + int(row)
                        for cell in (corner, corner + 1, corner + CELLS, corner + CELLS + 1):
                            touched[count] = cell
                            count += votes[cell] == 0
                            votes[cell] += weight
    return total, count


@kernel
def _scan(
    first: Voters,
    second: Voters,
    lags: Array,
    cell_m: float,
    chance: Array,
    votes: Array,
    touched: Array,
    heights: Array,
) -> None:
    for index in range(len(lags)):
        pairs, count = _vote(first, second, lags[index], cell_m, votes, touched, lags[index] * 0)
        for k in range(count):
            cell = touched[k]
            expected = pairs * chance[cell]
            heights[index] = max(heights[index], (votes[cell] - expected) / math.sqrt(expected + 1))
            votes[cell] = 0


BOXES = 1200
PEAKS = 4
WARP_SPREAD = 0.2  # a rough focal length stretches a plan by about this much
DELAY_SPREAD_S = 0.5
BLUR_M = 0.2
WARP_ROUNDS = 9
SCAN_STEP_S = 0.5
SCAN_VOTERS = 700  # of the first camera; the second has all that it saw, up to SCAN_PAIRS in all
SCAN_PAIRS = 6_000_000
SHORTEST_OVERLAP_S = 15.0
NEAR_SCAN_S = 120.0  # of the recording is enough to compare nearby offsets
LONGEST_SCAN_S = 6 * 3600.0  # round the middle of a camera's boxes, for any offset
DELAYS = 3


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`second` belongs where the similarity (`turn`, `shift_m`) takes it, and `delay_s` later on the clock."""

    evidence: float
    first: Plan
    second: Plan
    turn: complex
    shift_m: complex
    delay_s: float
    matches: Matches

    @property
    def people_at(self) -> complex:
        """The middle of the people that the two cameras share."""
        return complex(np.average(self.first.place[self.matches.first], weights=self.matches.chance))

    def placed(self) -> Estimate:
        """The second camera, in the first one's frame and on its clock."""
        estimate = self.second.estimate
        turn = self.turn if estimate.free[unknown.Z] else self.turn / abs(self.turn)
        return replace(estimate.moved(turn, self.shift_m), offset_s=estimate.offset_s + self.delay_s)


def hypotheses(first: Plan, second: Plan, found: list[Peak] | None = None) -> list[Hypothesis]:
    """Best first. The plans share their instants."""
    found = peaks(Voters.of(first), Voters.of(second), PEAKS) if found is None else found
    grown = [_grow(first, second, peak) for peak in found if peak.height > 0.5 * found[0].height]
    return sorted((each for each in grown if each is not None), key=lambda each: -each.evidence)


def plans_of(first: Estimate, second: Estimate) -> tuple[Plan, Plan]:
    instants = Instants.shared_by([first, second], BOXES)
    return Plan.of(first, instants), Plan.of(second, instants)


def likely_offsets(first: Estimate, second: Estimate, reach_s: float = np.inf) -> list[float]:
    """Values of the second camera's `offset_s`, within reach of its own, at which both see walkers move alike."""
    spans = np.array([each.common_time(each.tracklets.frame_time_s[[0, -1]]) for each in (first, second)])
    middles_s = np.array([[np.median(each.common_time(each.tracklets.time_s))] for each in (first, second)])
    if np.isfinite(reach_s):
        middle_s = np.clip(middles_s[1, 0], spans[:, 0].max(), spans[:, 1].min())
        spans = np.clip(spans, middle_s - NEAR_SCAN_S / 2, middle_s + NEAR_SCAN_S / 2)
    else:
        spans = np.clip(spans, middles_s - LONGEST_SCAN_S / 2, middles_s + LONGEST_SCAN_S / 2)
    voters: list[Voters] = []
    starts_s = spans[:, 0]
    for estimate, (start_s, end_s) in zip((first, second), spans, strict=True):
        plan = Plan.of(estimate, Instants(np.arange(start_s, end_s, SCAN_STEP_S)))
        voters.append(Voters.of(plan, walkers_only=True, most=SCAN_PAIRS // SCAN_VOTERS if voters else SCAN_VOTERS))
    overlap = int(SHORTEST_OVERLAP_S / SCAN_STEP_S)
    lags = np.arange(overlap - len(voters[0].starts), len(voters[1].starts) - overlap)
    lags = lags[abs(starts_s[0] - starts_s[1] - lags * SCAN_STEP_S) <= reach_s]
    heights = height_by_lag(voters[0], voters[1], lags)
    offsets: list[float] = []
    while len(offsets) < DELAYS and heights.max(initial=0) > 0:
        best = heights.argmax()
        offsets.append(second.offset_s + starts_s[0] - starts_s[1] - lags[best] * SCAN_STEP_S)
        heights[max(best - 4, 0) : best + 5] = 0
    return offsets


def _grow(first: Plan, second: Plan, peak: Peak) -> Hypothesis | None:
    """From a peak to the affine map and delay that fit the whole overlap, by expectation-maximisation."""
    # The unknowns change the peak's map: turn, skew and shift, each a complex number, and the delay.
    spread = np.array([WARP_SPREAD] * 4 + [3 * peak.cell_m] * 2 + [DELAY_SPREAD_S])
    turned, change = second.warped(peak.turn, 0, peak.shift_m, 0), np.zeros(7)
    pivot = complex(
        np.average(turned.place, weights=np.minimum(first.density.at(turned.place), 0.05) * second.fresh + 1e-9)
    )
    arm = turned.place - pivot
    slopes = np.column_stack([arm, 1j * arm, arm.conj(), 1j * arm.conj(), arm * 0 + 1, arm * 0 + 1j, -turned.velocity])
    fitted = first.fresh * ~first.held_out
    for vagueness in [*np.linspace(1, 0, WARP_ROUNDS) ** 1.5, 0]:
        turn, skew, shift_m = 1 + complex(*change[:2]), complex(*change[2:4]), complex(*change[4:6])
        shift_m += pivot - turn * pivot - skew * pivot.conjugate()
        unshifted = first.place - shift_m
        in_turned = (turn.conjugate() * unshifted - skew * unshifted.conj()) / (area := abs(turn) ** 2 - abs(skew) ** 2)
        if not 0.15 < area < 6:
            return None
        blur_m = BLUR_M + vagueness * (0.6 * peak.cell_m + 0.08 * abs(first.place - pivot))
        density = second.density.at((in_turned - peak.shift_m) / peak.turn) / area
        matches = match(first, turned.warped(turn, skew, shift_m, change[6]), blur_m, density)
        i, j = matches.first, matches.second
        weight = matches.chance * fitted[i]
        if weight.sum() < 0.5:
            return None
        change = _least_squares(
            slopes[j], first.place[i] - turned.place[j], matches.information * weight[:, None], spread
        )
    similarity = fit_similarity(second.place[j], first.place[i], weight * matches.information[:, ::2].min(axis=1))
    if not second.estimate.free[unknown.Z]:
        similarity = fit_similarity(second.place[j], first.place[i], weight, scaled=False)
    evidence = best_share(matches.seen, matches.ratio, first.fresh)[1]
    return Hypothesis(evidence, first, second, *similarity, float(change[6]), matches)


def _least_squares(slopes: Array, gap: Array, information: Array, prior_spread: Array) -> Array:
    xx, xy, yy = information.T[:, :, None]
    by_x, by_y = xx * slopes.real + xy * slopes.imag, xy * slopes.real + yy * slopes.imag
    normal = by_x.T @ slopes.real + by_y.T @ slopes.imag + np.diag(prior_spread**-2)
    return np.linalg.solve(normal, gap.real @ by_x + gap.imag @ by_y)
