"""Guesses at how one camera stands to another: take two spots for one person, and let the rest vote on the turn."""

import math

import numpy as np

from birdsight.association.compiled import inner, kernel
from birdsight.core import Array

TURNS = 48
ANCHORS = 10  # of the first camera's best-placed people, one is shared if any are
NOISE_M = 0.12
TURN = np.exp(2j * np.pi * np.arange(TURNS) / TURNS)


def spans(spots: Array) -> Array:
    """(N, N, 4) between one camera's spots: the distance, its variance, the direction in bins, the variance across."""
    found = np.zeros((len(spots), len(spots), 4))
    _fill_spans(spots, found)
    return found


@kernel
def _fill_spans(spots: Array, found: Array) -> None:
    for i in range(len(spots)):
        for k in range(len(spots)):
            dx, dy = spots[k].mean[0] - spots[i].mean[0], spots[k].mean[1] - spots[i].mean[1]
            a, b, length2 = spots[i].covariance, spots[k].covariance, dx * dx + dy * dy + 1e-9
            xx, xy, yy = a[0, 0] + b[0, 0], a[0, 1] + b[0, 1], a[1, 1] + b[1, 1]
            along = (xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy) / length2
            found[i, k, 0], found[i, k, 1] = math.sqrt(length2), along + NOISE_M**2
            found[i, k, 2], found[i, k, 3] = math.atan2(dy, dx) * TURNS / (2 * math.pi), xx + yy - along + NOISE_M**2


@inner
def same_way(first: complex, second: complex) -> float:
    """Nats for two von Mises directions being one. Left and right get swapped, so it is never far below 0."""
    both = first + second
    joined = math.sqrt(both.real**2 + both.imag**2 + 4) + 2
    apart = math.sqrt(first.real**2 + first.imag**2 + 4) + math.sqrt(second.real**2 + second.imag**2 + 4)
    return max(joined - apart, -3.0)


@kernel
def vote(
    first: Array, second: Array, first_spans: Array, second_spans: Array, looks: Array, density: float
) -> tuple[Array, Array, Array]:
    """For each anchoring pair of spots: its votes, and the turn and shift that lay the second camera on the first."""
    anchors, count = min(len(first), ANCHORS), len(second)
    cues = np.empty((len(first), count, TURNS), np.float32)
    for k in range(len(first)):
        for m in range(count):
            taller = first[k].mean[2] - second[m].mean[2]
            for turn in range(TURNS):
                cues[k, m, turn] = (
                    looks[k, m] + same_way(first[k].facing, TURN[turn] * second[m].facing) - 8 * taller**2
                )
    heights, turns = np.zeros(anchors * count), np.zeros(anchors * count, np.complex128)
    shifts, total, best = turns.copy(), np.zeros(TURNS, np.float32), np.zeros(TURNS, np.float32)
    for i in range(anchors):
        for j in range(count):
            for turn in range(TURNS):
                total[turn] = cues[i, j, turn]
            for k in range(i + 1, len(first)):
                voted = False
                for m in range(count):
                    gap, along = (
                        first_spans[i, k, 0] - second_spans[j, m, 0],
                        first_spans[i, k, 1] + second_spans[j, m, 1],
                    )
                    if gap * gap > 5 * along or m == j:
                        continue
                    across = first_spans[i, k, 3] + second_spans[j, m, 3]
                    nats = 1 - math.log(math.pi * density * math.sqrt(along * across) + 0.02) - gap * gap / along / 2
                    bins = 0.5 + math.sqrt(across) / first_spans[i, k, 0] * TURNS / (2 * math.pi)
                    middle, reach = first_spans[i, k, 2] - second_spans[j, m, 2] + 2 * TURNS, min(2 * bins, TURNS / 4)
                    for near in range(int(middle - reach) + 1, int(middle + reach) + 1):
                        turn = near % TURNS
                        best[turn] = max(best[turn], nats + cues[k, m, turn] - ((near - middle) / bins) ** 2 / 2)
                    voted = True
                if voted:
                    for turn in range(TURNS):
                        total[turn] += best[turn]
                        best[turn] = 0
            peak, slot = 0, i * count + j
            for turn in range(TURNS):
                if total[turn] > total[peak]:
                    peak = turn
            heights[slot], turns[slot] = total[peak], TURN[peak]
            shifts[slot] = complex(first[i].mean[0], first[i].mean[1])
            shifts[slot] -= TURN[peak] * complex(second[j].mean[0], second[j].mean[1])
    return heights, turns, shifts
