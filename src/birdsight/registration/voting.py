"""Pairs of points vote on how one plan lies on another: by which turn and shift, and at which delay.

Busy places and standing objects draw votes at any delay. The votes of points that are paired at wrong times measure
that, and a peak counts by how far it stands out from them.
"""

import math
from typing import NamedTuple

import numpy as np

from birdsight.association.compiled import kernel
from birdsight.core import Array
from birdsight.core.arrays import run_starts
from birdsight.registration.plan import Plan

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
