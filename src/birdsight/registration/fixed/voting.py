"""Hough voting for the relative pose and clock offset of two cameras, refined by expectation-maximisation.

Each pair of simultaneous points votes for the turns and shifts that would lay one on the other, as in the generalised
Hough transform (Ballard, 1981). Busy places and standing objects draw votes at any offset of the clocks. Votes of
points paired at wrong times measure that, and a peak counts by how far it stands out from them. Each good peak then
starts an EM-ICP (Granger and Pennec, 2002), here over an affine map and a delay, since focal lengths are still rough.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Sim2, run_starts
from birdsight.measurement import kernel
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.ground_plane import BOXES, GroundPoints, Instants
from birdsight.registration.fixed.verification import Matches, Score, associate

# The accumulator and its peaks; all tuned.
TURNS, CELLS, SMALLEST_CELL_M = 36, 40, 0.45
TURN_OF_BIN = np.exp(2j * np.pi * np.arange(TURNS) / TURNS)
SURE_M = 0.7  # a point that is vaguer than this has less of a vote
SLOWEST_M_S = 0.3  # a slower point's direction is noise
SPEED_RATIO = 1.7  # two cameras' speeds for one walker can differ this much while their focal lengths are rough
PEAKS = 4

# EM-ICP; all tuned.
AFFINE_SPREAD, DELAY_SPREAD_S = 0.2, 0.5  # the priors: a rough focal length stretches the floor by about this share
ROUNDS, LAST_SLACK_M = 9, 0.2

# The search over clock offsets. These bound its cost.
SCAN_STEP_S, SHORTEST_OVERLAP_S = 0.5, 15.0
SCAN_POINTS = (700, 8571)  # of the first camera and of the second, which makes six million pairs
NEAR_SCAN_S, LONGEST_SCAN_S = 120.0, 6 * 3600.0  # of the recording: for nearby offsets, and for any


class Peak(NamedTuple):
    height: float
    first_from_second: Sim2
    cell_m: float


class HoughPoints(NamedTuple):
    starts: Array  # (I + 1,) by instant
    place: Array  # (N,) from `middle`
    direction: Array  # (N,) of walking or facing, in turn bins
    leeway: Array  # (N,) how many bins the direction may be off
    speed: Array  # (N,) 0 for those who stand
    weight: Array  # (N,)
    middle: complex
    radius_m: float

    @classmethod
    def of(cls, camera: GroundPoints, *, walkers_only: bool = False, most: int | None = None) -> "HoughPoints":
        walking = camera.walking & (abs(camera.velocity) > SLOWEST_M_S)
        weight = camera.weight / (1 + camera.variance_m2 / SURE_M**2)
        rows = np.flatnonzero((weight > 0.01) & (walking | (not walkers_only)))
        rows = np.sort(rows[np.argsort(-weight[rows], kind="stable")[:most]])
        place, weight = camera.place[rows], weight[rows]
        middle = complex(np.average(place, weights=weight)) if len(rows) else 0j
        radius_m = 1.3 * np.sqrt(np.average(abs(place - middle) ** 2, weights=weight)) if len(rows) else 0.0
        direction = np.angle(np.where(walking, camera.velocity, camera.facing)[rows]) * TURNS / (2 * np.pi)
        leeway = np.where(walking, 2, np.where(abs(camera.facing) > 0.6, 4, TURNS // 2))[rows]
        speed = np.where(walking, abs(camera.velocity), 0)[rows]
        starts = run_starts(camera.instant[rows], len(camera.instants))
        return cls(starts, place - middle, direction, leeway, speed, weight, middle, float(radius_m))


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`second` belongs where `first_from_second` takes it, and `delay_s` later on the clock."""

    evidence: float
    first: GroundPoints
    second: GroundPoints
    first_from_second: Sim2
    delay_s: float
    matches: Matches

    @property
    def people_at(self) -> complex:
        """The middle of the people that the two cameras share."""
        return complex(np.average(self.first.place[self.matches.first], weights=self.matches.probability))

    def placed(self) -> Estimate:
        """The second camera, in the first one's frame and on its clock."""
        estimate = self.second.estimate
        return replace(estimate.moved(self.first_from_second), offset_s=estimate.offset_s + self.delay_s)


def hypotheses(first: Estimate, second: Estimate) -> list[Hypothesis]:
    """Best first, near the cameras' present clock offsets."""
    instants = Instants.shared_by([first, second], BOXES)
    ours, theirs = GroundPoints.of(first, instants), GroundPoints.of(second, instants)
    found = peaks(HoughPoints.of(ours), HoughPoints.of(theirs), PEAKS)
    refined = [_em_icp(ours, theirs, peak) for peak in found if peak.height > 0.5 * found[0].height]
    return sorted(filter(None, refined), key=lambda each: -each.evidence)


def peaks(first: HoughPoints, second: HoughPoints, count: int) -> list[Peak]:
    """Highest first. The two have the same instants."""
    instants, cell_m = len(first.starts) - 1, _cell_m(first, second)
    wrong_lags = [instants * third // 3 - wrap for third in (1, 2) for wrap in (0, instants)]
    votes, pairs = _accumulate(first, second, [0], cell_m)
    chance, chance_pairs = _accumulate(first, second, wrong_lags, cell_m)
    # Somebody who stands throughout votes alike at all times. Part of that must stay, or a room of them says nothing.
    chance *= min(pairs / max(chance_pairs, 1e-9), 1 / 2)
    height = ((votes - 0.7 * chance) / np.sqrt(chance + 1)).reshape(TURNS, CELLS, CELLS)
    found: list[Peak] = []
    while len(found) < count and height.max() > 0:
        turn_bin, column, row = np.unravel_index(height.argmax(), height.shape)
        turn = complex(TURN_OF_BIN[turn_bin])
        shift_m = complex(column - CELLS / 2, row - CELLS / 2) * cell_m + first.middle - turn * second.middle
        found.append(Peak(float(height[turn_bin, column, row]), Sim2(turn, shift_m), cell_m))
        height[(turn_bin + np.arange(-3, 4)) % TURNS, max(column - 3, 0) : column + 4, max(row - 3, 0) : row + 4] = 0
    return found


def likely_offsets(first: Estimate, second: Estimate, count: int, reach_s: float = np.inf) -> list[float]:
    """Values of the second camera's `offset_s`, within reach of its own, at which both see walkers move alike."""
    spans = np.array([each.common_time(each.tracklets.frame_time_s[[0, -1]]) for each in (first, second)])
    middles_s = np.array([[np.median(each.common_time(each.tracklets.time_s))] for each in (first, second)])
    if np.isfinite(reach_s):
        middle_s = np.clip(middles_s[1, 0], spans[:, 0].max(), spans[:, 1].min())
        spans = np.clip(spans, middle_s - NEAR_SCAN_S / 2, middle_s + NEAR_SCAN_S / 2)
    else:
        spans = np.clip(spans, middles_s - LONGEST_SCAN_S / 2, middles_s + LONGEST_SCAN_S / 2)
    grids = [Instants(np.arange(start_s, end_s, SCAN_STEP_S)) for start_s, end_s in spans]
    ours, theirs = (
        HoughPoints.of(GroundPoints.of(each, grid), walkers_only=True, most=most)
        for each, grid, most in zip((first, second), grids, SCAN_POINTS, strict=True)
    )
    overlap, apart_s = int(SHORTEST_OVERLAP_S / SCAN_STEP_S), spans[0, 0] - spans[1, 0]
    lags = np.arange(overlap - len(ours.starts), len(theirs.starts) - overlap)
    lags = lags[abs(apart_s - lags * SCAN_STEP_S) <= reach_s]
    cell_m = _cell_m(ours, theirs)
    chance, pairs = _accumulate(ours, theirs, lags[:: 1 + len(lags) // 100], cell_m)
    heights = _highest_peaks(ours, theirs, lags, cell_m, chance / max(pairs, 1e-9), _empty_accumulator())
    offsets: list[float] = []
    while len(offsets) < count and heights.max(initial=0) > 0:
        best = heights.argmax()
        offsets.append(second.offset_s + apart_s - lags[best] * SCAN_STEP_S)
        heights[max(best - 4, 0) : best + 5] = 0
    return offsets


def _cell_m(first: HoughPoints, second: HoughPoints) -> float:
    return max(SMALLEST_CELL_M, 2 * (first.radius_m + second.radius_m) / CELLS)


def _empty_accumulator() -> tuple[Array, Array]:
    """The votes, and room to list the cells that have any."""
    return np.zeros(TURNS * CELLS * CELLS, np.float32), np.zeros(TURNS * CELLS * CELLS + 1, np.int64)


def _accumulate(first: HoughPoints, second: HoughPoints, lags: Iterable[int], cell_m: float) -> tuple[Array, float]:
    votes, touched = _empty_accumulator()
    return votes, sum(_vote(first, second, int(lag), cell_m, votes, touched)[0] for lag in lags)


@kernel
def _vote(
    first: HoughPoints, second: HoughPoints, lag: int, cell_m: float, votes: Array, touched: Array
) -> tuple[float, int]:
    """Pairs the first's instant i with the second's i + lag. Gives the pairs' weight, and how many cells it listed."""
    total, count, per_cell = 0.0, 0, 1 / cell_m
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
                    shift = (first.place[i] - TURN_OF_BIN[turn_bin % TURNS] * second.place[j]) * per_cell
                    column, row = shift.real + CELLS / 2, shift.imag + CELLS / 2
                    if 0 <= column < CELLS - 1 and 0 <= row < CELLS - 1:
                        corner = (turn_bin % TURNS * CELLS + int(column)) * CELLS + int(row)
                        for cell in (corner, corner + 1, corner + CELLS, corner + CELLS + 1):
                            touched[count] = cell
                            count += votes[cell] == 0
                            votes[cell] += weight
    return total, count


@kernel
def _highest_peaks(
    first: HoughPoints, second: HoughPoints, lags: Array, cell_m: float, chance: Array, accumulator: tuple[Array, Array]
) -> Array:
    """One for each lag, in standard deviations above chance."""
    heights, (votes, touched) = np.zeros(len(lags)), accumulator
    for index in range(len(lags)):
        pairs, count = _vote(first, second, lags[index], cell_m, votes, touched)
        for k in range(count):
            cell = touched[k]
            expected = pairs * chance[cell]
            heights[index] = max(heights[index], (votes[cell] - expected) / math.sqrt(expected + 1))
            votes[cell] = 0
    return heights


def _em_icp(first: GroundPoints, second: GroundPoints, peak: Peak) -> Hypothesis | None:
    # The unknowns change the peak's map: turn, skew and shift, each a complex number, and the delay.
    prior = np.diag(np.array([AFFINE_SPREAD] * 4 + [3 * peak.cell_m] * 2 + [DELAY_SPREAD_S]) ** -2)
    turned, change = second.warped(peak.first_from_second), np.zeros(7)
    in_common = np.minimum(first.density.at(turned.place), 0.05) * second.weight + 1e-9
    pivot = complex(np.average(turned.place, weights=in_common))
    jacobian, fitted = affine_jacobian(turned, pivot), first.weight * ~first.held_out
    for annealing in [*np.linspace(1, 0, ROUNDS) ** 1.5, 0]:
        move, skew = affine_map(change, pivot)
        if not 0.15 < (area := abs(move.turn) ** 2 - abs(skew) ** 2) < 6:
            return None
        unshifted = first.place - move.shift_m
        unwarped = (move.turn.conjugate() * unshifted - skew * unshifted.conj()) / area
        clutter = second.density.at(peak.first_from_second.inverse(unwarped)) / area
        slack_m = LAST_SLACK_M + annealing * (0.6 * peak.cell_m + 0.08 * abs(first.place - pivot))
        matches = associate(first, turned.warped(move, skew, change[6]), slack_m, clutter)
        i, j = matches.first, matches.second
        weight = matches.probability * fitted[i]
        if weight.sum() < 0.5:
            return None
        xx, xy, yy = (matches.information * weight[:, None]).T[:, :, None]
        by_x, by_y, gap = jacobian[j].real, jacobian[j].imag, first.place[i] - turned.place[j]
        weighted_x, weighted_y = (xx * by_x + xy * by_y).T, (xy * by_x + yy * by_y).T
        information = weighted_x @ by_x + weighted_y @ by_y + prior
        change = np.linalg.solve(information, weighted_x @ gap.real + weighted_y @ gap.imag)
    scaled = bool(second.estimate.free[unknown.Z])  # a given height leaves no freedom of scale
    weight = weight * matches.information[:, ::2].min(axis=1) if scaled else weight
    similarity = Sim2.fit(second.place[j], first.place[i], weight, scaled=scaled)
    evidence = Score.of(matches.visibility, matches.ratio, first.weight).evidence
    return Hypothesis(evidence, first, second, similarity, float(change[6]), matches)


def affine_map(change: Array, pivot: complex) -> tuple[Sim2, complex]:
    """The arguments of `GroundPoints.warped` for a change of turn, skew and shift about a pivot."""
    turn, skew, shift_m = 1 + complex(*change[:2]), complex(*change[2:4]), complex(*change[4:6])
    return Sim2(turn, shift_m + pivot - turn * pivot - skew * pivot.conjugate()), skew


def affine_jacobian(camera: GroundPoints, pivot: complex) -> Array:
    """(N, 7) of the places, by that change and by the delay."""
    arm, one = camera.place - pivot, np.ones(len(camera))
    return np.column_stack([arm, 1j * arm, arm.conj(), 1j * arm.conj(), one, 1j * one, -camera.velocity])
