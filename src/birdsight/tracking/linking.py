"""Linking a whole recording's fixes into paths, with hindsight.

A sweep is the online tracker again, except that each fix brings with it what the rest of its path says: velocity,
stature, look and odds. So at every instant all paths are cut and their halves paired afresh, which undoes swaps and
bridges gaps. Sweeps alternate in direction, each using the beliefs that the one before left.
"""

import math
from typing import NamedTuple

import numpy as np

from birdsight.association.assignment import MOST_PAIRS, PAIR, assign, offer
from birdsight.association.compiled import Record, inner, kernel, softplus
from birdsight.association.people import CROWD_PER_M2, INDEPENDENT_S
from birdsight.core import Array
from birdsight.tracking.beliefs import SUREST_MISS, WORK, agree, begin, follow, log_turnover
from birdsight.tracking.motion import BELIEF, X, Y, within_reach

LONGEST_GAP_S = 4.0  # longer ones are left to `identities`
DOUBTFUL_GAP_S = 1.1  # for a piece that would not count as a person by itself
LOG_CROWD = math.log(CROWD_PER_M2)


class Paths(NamedTuple):
    """N fixes at T instants, linked. The first index of `neighbour` and `beliefs` is 0 for the past, 1 for the future."""

    times_s: Array  # (T,)
    starts: Array  # (T + 1,) instant t holds fixes `starts[t]:starts[t + 1]`
    instant: Array  # (N,)
    fixes: Array  # (N,) FIX
    neighbour: Array  # (2, N) the fix before and after, or -1
    beliefs: Array  # (2, N) BELIEF from the fix and all before it, or all after it


def link(times_s: Array, instant: Array, fixes: Array, key: Array, habits: Array, sweeps: int) -> Paths:
    """Starts from the paths that `key` (N,) names, in which no key comes twice at an instant."""
    order = np.argsort(key, kind="stable")
    joined = key[order[1:]] == key[order[:-1]]
    neighbour = np.full((2, len(fixes)), -1)
    neighbour[0, order[1:][joined]], neighbour[1, order[:-1][joined]] = order[:-1][joined], order[1:][joined]
    starts = np.searchsorted(instant, np.arange(len(times_s) + 1))
    paths = Paths(times_s, starts, instant, fixes, neighbour, np.zeros((2, len(fixes)), BELIEF))
    work = np.zeros(1, WORK)
    _sweep(paths, 1, False, habits, work)
    for sweep in range(sweeps):
        _sweep(paths, sweep % 2, True, habits, work)
    _sweep(paths, sweeps % 2, False, habits, work)
    return paths


def path_numbers(paths: Paths) -> Array:
    """(N,) for each fix, the first fix of its path."""
    first = np.where(paths.neighbour[0] < 0, np.arange(len(paths.fixes)), paths.neighbour[0])
    while not np.array_equal(first, further := first[first]):
        first = further
    return first


@inner
def log_opening(times_s: Array, instant: int, side: int, habits: Record) -> float:
    """The chance that a path has nothing on one side of an instant. At the recording's ends, that is certain."""
    beyond = instant + 2 * side - 1
    return log_turnover(habits, abs(times_s[beyond] - times_s[instant])) if 0 <= beyond < len(times_s) else 0.0


@inner
def _log_gap(paths: Paths, one: int, other: int) -> float:
    """The chance of going unseen between two fixes. Misses come in runs, so each further one costs less."""
    first, last = min(paths.instant[one], paths.instant[other]), max(paths.instant[one], paths.instant[other])
    if last - first < 2:
        return 0.0
    times_s = paths.times_s
    step_s = min(times_s[first + 1] - times_s[first], times_s[last] - times_s[last - 1], INDEPENDENT_S)
    misses = (last - first - 1) * step_s / INDEPENDENT_S
    unseen = max((paths.fixes[one].log_unseen + paths.fixes[other].log_unseen) / 2, SUREST_MISS)
    return float(unseen * min(misses, 1.0) - (0.5 - 0.4 * unseen) * math.log(max(misses, 1.0)))


@inner
def _waits(belief: Record, time_s: float, usual_opening: float) -> bool:
    sure = belief.log_odds + LOG_CROWD + usual_opening > 0
    return bool(abs(time_s - belief.time_s) < (LONGEST_GAP_S if sure else DOUBTFUL_GAP_S))


@kernel
def _sweep(paths: Paths, side: int, relink: bool, all_habits: Array, works: Array) -> None:
    """Rebuilds the beliefs of one side: forwards in time for 0, backwards for 1."""
    habits, work, times_s, starts, fixes = all_habits[0], works[0], paths.times_s, paths.starts, paths.fixes
    behind, ahead = paths.beliefs[side], paths.beliefs[1 - side]
    before, after = paths.neighbour[side], paths.neighbour[1 - side]
    step, usual = 1 - 2 * side, log_turnover(habits, 0.0)
    heads, tails, head_count, tail_count = np.empty(len(fixes), np.int64), np.empty(len(fixes), np.int64), 0, 0
    for turn in range(len(times_s)):
        now = turn if side == 0 else len(times_s) - 1 - turn
        time_s = times_s[now]
        if relink:
            # Heads have no next fix yet. Tails are this instant's fixes, and the later ones that start a piece.
            tail_count, later = 0, now
            while 0 <= later < len(times_s) and abs(times_s[later] - time_s) < LONGEST_GAP_S:
                for fix in range(starts[later], starts[later + 1]):
                    starts_piece = before[fix] < 0 or (paths.instant[before[fix]] - now) * step < 0
                    if starts_piece and _waits(ahead[fix], time_s, usual):
                        tails[tail_count] = fix
                        tail_count += 1
                later += step
            present = starts[now + 1] - starts[now]
            chosen = _pair(paths, side, heads[:head_count], tails[:tail_count], present, habits, work)
            for fix in range(starts[now], starts[now + 1]):
                before[fix] = -1
            kept = 0
            for row in range(head_count):
                head = heads[row]
                if 0 <= chosen[row] < present:
                    before[tails[chosen[row]]], after[head] = head, tails[chosen[row]]
                elif _waits(behind[head], time_s, usual):
                    heads[kept] = head
                    kept += 1
            head_count = kept
        for fix in range(starts[now], starts[now + 1]):
            if before[fix] < 0:
                begin(behind[fix], fixes[fix], time_s, habits, work)
                behind[fix].log_odds = log_opening(times_s, now, side, habits) + fixes[fix].log_evidence
            else:
                behind[fix] = behind[before[fix]]
                evidence = follow(behind[fix], fixes[fix], time_s, habits, work)
                behind[fix].log_odds += evidence + _log_gap(paths, before[fix], fix)
            if relink:
                heads[head_count], after[fix] = fix, -1
                head_count += 1


@inner
def _pair(paths: Paths, side: int, heads: Array, tails: Array, present: int, habits: Record, work: Record) -> Array:
    """Each head's tail, or -1. The first `present` tails are at this instant."""
    behind, ahead = paths.beliefs[side], paths.beliefs[1 - side]
    places = np.empty((len(tails), 5))
    for column in range(len(tails)):
        tail = ahead[tails[column]]
        places[column, 0], places[column, 1], places[column, 2] = tail.state.mean[X], tail.state.mean[Y], tail.time_s
        places[column, 3] = tail.state.covariance[X, X] + tail.state.covariance[Y, Y]
        opening = log_opening(paths.times_s, paths.instant[tails[column]], side, habits)
        places[column, 4] = softplus(LOG_CROWD + opening + tail.log_odds)
    pairs, offered = np.empty(len(heads) * MOST_PAIRS, PAIR), np.int64(0)
    for row in range(len(heads)):
        head, first = behind[heads[row]], offered
        closing = log_opening(paths.times_s, paths.instant[heads[row]], 1 - side, habits)
        alone = softplus(LOG_CROWD + head.log_odds + closing)
        for column in range(len(tails)):
            if column == present and offered == first:
                break  # nothing is decided for this head at this instant
            if within_reach(head, places[column, 0], places[column, 1], places[column, 3], places[column, 2]):
                tail = ahead[tails[column]]
                joint = agree(head, tail, habits, work) + _log_gap(paths, heads[row], tails[column])
                gain = softplus(LOG_CROWD + head.log_odds + joint + tail.log_odds) - alone - places[column, 4]
                offered = offer(pairs, offered, row, column, gain)
    return assign(pairs, offered, len(heads), len(tails))
