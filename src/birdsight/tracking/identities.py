"""Who is who across long gaps: somebody who was hidden for long, or who left and came back."""

import math

import numpy as np

from birdsight.association.assignment import Market, assign, offer
from birdsight.association.compiled import Record, inner, kernel, variable
from birdsight.association.people import CROWD_PER_M2, STATURE_SPREAD, log_normal, sum_rows
from birdsight.core import Array
from birdsight.tracking.agreement import agree, alike
from birdsight.tracking.beliefs import MOST_LOOKS, WORK
from birdsight.tracking.habits import log_turnover
from birdsight.tracking.linking import LONGEST_GAP_S, Paths, path_numbers
from birdsight.tracking.motion import STATURE, X, Y

LONGEST_HIDING_S = 30.0
HIDING_S = 3.0  # the usual length of the longer gaps
HIDDEN_SHARE = 0.3  # of tracks that end though their person stays
GLITCHES = 0.3  # of those; ends that agreed better would have been linked already
OVERLAP_S = 2.0  # one path may take a person over from another before that has ended
RETURNING_ODDS = 0.1  # that a newcomer has been here before; low, since a wrong id is worse than a new one
RUNNING_M_S = 3.0
REMEMBERED = 1024  # absent people; more than this cannot be told apart by their looks
STRANGERS_MARGIN = 1.0  # in log odds, over the most alike of those who were there together


@inner
def same_person(gone: Record, come: Record, absent: int, surest_stranger: float, habits: Record, work: Record) -> float:
    """Log odds that a belief which ends and one which begins later are one person, out of some who are absent."""
    one, other, span = gone.state, come.state, abs(come.time_s - gone.time_s)
    variance = other.covariance[X, X] + other.covariance[Y, Y]
    reach = RUNNING_M_S * span + 1 + 3 * math.sqrt(variance + one.covariance[X, X] + one.covariance[Y, Y])
    apart = math.sqrt((one.mean[X] - other.mean[X]) ** 2 + (one.mean[Y] - other.mean[Y]) ** 2)
    if apart > reach:
        return -1.0
    odds = -1.0
    if span < LONGEST_HIDING_S and apart < 2 + 2 * math.sqrt(span) + 3 * math.sqrt(variance):
        hiding = math.log(HIDDEN_SHARE * HIDING_S / (HIDING_S + span) ** 2) - log_turnover(habits, 1.0)
        odds = agree(gone, come, GLITCHES, habits, work) + hiding - math.log(CROWD_PER_M2) - STRANGERS_MARGIN
        odds -= come.log_door + max(gone.log_door, 0.0)
    if gone.look_weight > 0 and come.look_weight > 0 and come.time_s > gone.time_s:
        looks = alike(gone.look, gone.look_weight, come.look, come.look_weight, habits)
        doubt = one.covariance[STATURE, STATURE] + other.covariance[STATURE, STATURE] + 0.04**2
        stature = log_normal(one.mean[STATURE] - other.mean[STATURE], doubt)
        stature -= log_normal(0.0, doubt + (STATURE_SPREAD * habits.stature_m) ** 2 / 2)
        needed = max(math.log(absent / RETURNING_ODDS), surest_stranger + STRANGERS_MARGIN)
        odds = max(odds, looks + max(stature, -6.0) - needed)
    return odds


def identify(paths: Paths, keep: Array, habits: Array) -> Array:
    """(N,) an id from 1 for each fix that `keep` marks, in order of first appearance."""
    path = path_numbers(paths.neighbour)
    first = np.flatnonzero(keep & (paths.neighbour[0] < 0))
    last = np.flatnonzero(keep & (paths.neighbour[1] < 0))
    number = np.where(keep, np.searchsorted(first, path), -1)
    comes, gones = paths.beliefs[1, first], paths.beliefs[0, last]
    sums = sum_rows(paths.fixes["look"].astype(float), paths.fixes["look_weight"].copy(), number, len(first))
    looks, weights = sums[:, :-1] / (sums[:, -1:] + 1e-9), np.minimum(sums[:, -1], MOST_LOOKS)
    comes["look"], comes["look_weight"] = looks, weights
    gones["look"], gones["look_weight"] = looks[number[last]], weights[number[last]]
    comes["log_door"], gones["log_door"] = paths.doors[0, first], paths.doors[1, last]
    ends_s = np.empty(len(first))
    ends_s[number[last]] = gones["time_s"]
    starts_s, market = comes["time_s"][number[last]], Market.of(len(comes), len(gones))
    gone = _rejoin(comes, gones, starts_s, ends_s, habits, np.zeros(1, WORK), market)
    root = np.where(gone < 0, np.arange(len(first)), number[last][gone])
    while not np.array_equal(root, further := root[root]):
        root = further
    return np.append(np.unique(root, return_inverse=True)[1] + 1, 0)[number]


@kernel
def _rejoin(
    comes: Array, gones: Array, starts_s: Array, ends_s: Array, all_habits: Array, works: Array, market: Market
) -> Array:
    """For each path that begins, the one that ended before it, or -1. Both are in order of time.

    `starts_s` are when the paths of `gones` began, and `ends_s` when those of `comes` end.
    """
    habits, pairs, offered, ended = all_habits[0], market.pairs, variable(0), 0
    for row in range(len(comes)):
        come, surest = comes[row], 0.0
        while ended < len(gones) and gones[ended].time_s < come.time_s + OVERLAP_S:
            ended += 1
        for other in range(max(row - REMEMBERED, 0), min(row + REMEMBERED, len(comes)) if come.look_weight > 0 else 0):
            if other != row and min(ends_s[row], ends_s[other]) - max(come.time_s, comes[other].time_s) > LONGEST_GAP_S:
                twin = comes[other]
                surest = max(surest, alike(twin.look, twin.look_weight, come.look, come.look_weight, habits))
        for column in range(ended - 1, -1, -1):
            span = come.time_s - gones[column].time_s
            if span > LONGEST_HIDING_S and (come.look_weight == 0 or ended - column > REMEMBERED):
                break
            if starts_s[column] >= come.time_s or gones[column].time_s >= ends_s[row]:
                continue
            odds = same_person(gones[column], come, min(ended, REMEMBERED), surest, habits, works[0])
            offered = offer(pairs, offered, row, column, odds)
    assign(market, offered, len(comes), len(gones))
    return market.choice[: len(comes)]
