"""Linking a whole recording's fixes into paths, with hindsight.

A sweep is the online tracker again, except that each fix brings with it what the rest of its path says: velocity,
stature, look and odds. So at every instant all paths are cut and their halves paired afresh, which undoes swaps and
bridges gaps. Sweeps alternate in direction, each using the beliefs that the one before left.
Where people come and go, learnt from where a first set of paths begin and end.
At a door, one who leaves and one who enters are rarely one person. In the middle of a room they nearly always are.
Who is who across long gaps: somebody who was hidden for long, or who left and came back.
"""

import math
from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.measurement import (
    CROWD_PER_M2,
    INDEPENDENT_S,
    STATURE_SPREAD,
    Assignment,
    Record,
    add_pair,
    assign,
    inner,
    kernel,
    log_normal,
    softplus,
    sum_rows,
    variable,
)
from birdsight.tracking.gating import COLUMNS, ROOM, agree, alike, enter, gate, line_up, widest
from birdsight.tracking.kalman import BELIEF, MOST_LOOKS, STATURE, SUREST_MISS, WORK, X, Y, begin, follow, log_turnover

CELL_M = 2.0  # about a doorway and a stride; counts are averaged over four grids, half a cell apart
SURE_FIXES, SURE_S = 4, 1.5  # shorter paths may be false
BREAK_S = 2.0  # paths that end where the recording pauses for this long have not left
PRIOR_PASSAGES = 0.3  # behind the guess that a place is like any other
RAREST, COMMONEST = 0.1, 50.0  # times the usual rate


def door_rates(times_s: Array, instant: Array, xy_m: Array, path: Array, stay_s: float) -> Array:
    """(2, N) how many times more often than usual people come, and go, at each fix. `path` is its path's first fix."""
    last = np.zeros(len(path), np.int64)
    last[path] = np.arange(len(path))
    last = last[path]
    time_s, steps_s = times_s[instant], np.diff(times_s, prepend=-np.inf, append=np.inf)
    sure = (np.bincount(path)[path] >= SURE_FIXES) & (time_s[last] - time_s[path] >= SURE_S)
    passes = sure & (steps_s[instant[path]] < BREAK_S), sure & (steps_s[instant[last] + 1] < BREAK_S)
    spans_s = np.where(steps_s < BREAK_S, steps_s, INDEPENDENT_S)

    passages, present_s = np.zeros((2, len(path))), np.zeros(len(path))
    for shift in ((0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)):
        cell = np.unique(np.floor(xy_m / CELL_M + shift) @ (1, 2**24), return_inverse=True)[1]
        present_s += np.bincount(cell, sure * spans_s[instant])[cell] / 4
        for side, end in enumerate((path, last)):
            here = np.bincount(cell, passes[side] & (end == np.arange(len(path))))[cell]
            passages[side] += (here - passes[side] * (cell[end] == cell)) / 4  # a path is no witness for itself
    usual = np.array([np.maximum(CROWD_PER_M2 * CELL_M**2 * spans_s.sum(), present_s), present_s]) / stay_s
    rates: Array = np.clip((passages + PRIOR_PASSAGES) / (usual + PRIOR_PASSAGES), RAREST, COMMONEST)
    return rates


LONGEST_GAP_S = 4.0  # longer ones are left to `identities`
DOUBTFUL_GAP_S = 1.1  # for a piece that would not count as a person by itself
GLITCHES = 1e-3  # of the steps along a path
FRESH_MISSES = 0.12  # the share of a run that is independent of the rest
# Of a later tail's gain. Passing over a fix that could join both sides would leave the path broken there.
LATER_SHARE = 0.5
LOG_CROWD = math.log(CROWD_PER_M2)


class Paths(NamedTuple):
    """N fixes at T instants, linked. A first index of two is 0 for the past and 1 for the future."""

    times_s: Array  # (T,)
    starts: Array  # (T + 1,) instant t holds fixes `starts[t]:starts[t + 1]`
    instant: Array  # (N,)
    fixes: Array  # (N,) FIX
    doors: Array  # (2, N) the log of how much more often than usual people come, or go, there
    openings: Array  # (2, N) log chance that a path has nothing before, or after; at the ends that is certain
    neighbour: Array  # (2, N) the fix before and after, or -1
    beliefs: Array  # (2, N) BELIEF from the fix and all before it, or all after it


def link(times_s: Array, instant: Array, fixes: Array, key: Array, habits: Array, sweeps: int) -> Paths:
    """Starts from the paths that `key` (N,) names, in which no key comes twice at an instant."""
    order = np.argsort(key, kind="stable")
    joined = key[order[1:]] == key[order[:-1]]
    neighbour = np.full((2, len(fixes)), -1)
    neighbour[0, order[1:][joined]], neighbour[1, order[:-1][joined]] = order[:-1][joined], order[1:][joined]
    starts = np.searchsorted(instant, np.arange(len(times_s) + 1))
    stay_s = float(habits["stay_s"][0])
    rates = door_rates(times_s, instant, fixes["mean"][:, :2], path_numbers(neighbour), stay_s)
    steps_s = np.maximum(np.diff(times_s, prepend=-np.inf, append=np.inf), INDEPENDENT_S)
    openings = np.log(-np.expm1(-rates * steps_s[[instant, instant + 1]] / stay_s))
    beliefs = np.zeros((2, len(fixes)), BELIEF)
    paths = Paths(times_s, starts, instant, fixes, np.log(rates), openings, neighbour, beliefs)
    # At most, all the fixes within a gap of an instant are waiting.
    room = int(np.max(starts[np.searchsorted(times_s, times_s + 2 * LONGEST_GAP_S, "right")] - starts[:-1])) + 1
    room += int(np.max(np.diff(starts)))
    scratch = np.zeros(1, WORK), Assignment.of(room, room), np.empty((2, room), np.int64), np.empty((COLUMNS + 1, room))
    _sweep(paths, 1, False, habits, *scratch)
    for sweep in range(sweeps):
        _sweep(paths, sweep % 2, True, habits, *scratch)
    _sweep(paths, sweeps % 2, False, habits, *scratch)
    return paths


def path_numbers(neighbour: Array) -> Array:
    """(N,) for each fix, the first fix of its path."""
    first = np.where(neighbour[0] < 0, np.arange(neighbour.shape[1]), neighbour[0])
    while not np.array_equal(first, further := first[first]):
        first = further
    return first


@inner
def _log_gap(paths: Paths, one: int, other: int) -> float:
    """The chance of going unseen between two fixes. Misses come in runs, so each further one costs less."""
    first, last = min(paths.instant[one], paths.instant[other]), max(paths.instant[one], paths.instant[other])
    if last - first < 2:
        return 0.0
    times_s = paths.times_s
    step_s = min(times_s[first + 1] - times_s[first], times_s[last] - times_s[last - 1], INDEPENDENT_S)
    misses = (last - first - 1) * step_s / INDEPENDENT_S
    unseen = (paths.fixes[one].log_unseen + paths.fixes[other].log_unseen) / 2
    first_miss = max(unseen, SUREST_MISS)
    run = first_miss * min(misses, 1.0) - (0.5 - 0.4 * first_miss) * math.log(max(misses, 1.0))
    return float(run + FRESH_MISSES * unseen * misses)


@inner
def _waits(belief: Record, time_s: float, usual_opening: float) -> bool:
    sure = belief.log_odds + LOG_CROWD + usual_opening > 0
    return bool(abs(time_s - belief.time_s) < (LONGEST_GAP_S if sure else DOUBTFUL_GAP_S))


@kernel
def _sweep(
    paths: Paths,
    side: int,
    relink: bool,
    all_habits: Array,
    works: Array,
    assignment: Assignment,
    waiting: Array,
    table: Array,
) -> None:
    """Rebuilds the beliefs of one side: forwards in time for 0, backwards for 1."""
    habits, work, times_s, starts, fixes = all_habits[0], works[0], paths.times_s, paths.starts, paths.fixes
    behind, ahead = paths.beliefs[side], paths.beliefs[1 - side]
    before, after = paths.neighbour[side], paths.neighbour[1 - side]
    step, usual = 1 - 2 * side, log_turnover(habits, 0.0)
    heads, tails, head_count, tail_count = waiting[0], waiting[1], 0, 0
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
            _pair(paths, side, heads[:head_count], tails[:tail_count], present, habits, work, assignment, table)
            for fix in range(starts[now], starts[now + 1]):
                before[fix] = -1
            kept = 0
            for row in range(head_count):
                head = heads[row]
                if 0 <= assignment.choice[row] < present:
                    before[tails[assignment.choice[row]]], after[head] = head, tails[assignment.choice[row]]
                elif _waits(behind[head], time_s, usual):
                    heads[kept] = head
                    kept += 1
            head_count = kept
        for fix in range(starts[now], starts[now + 1]):
            if before[fix] < 0:
                begin(behind[fix], fixes[fix], time_s, habits, work)
                behind[fix].log_odds = paths.openings[side, fix] + fixes[fix].log_evidence
            else:
                behind[fix] = behind[before[fix]]
                evidence = follow(behind[fix], fixes[fix], time_s, habits, work)
                behind[fix].log_odds += evidence + _log_gap(paths, before[fix], fix)
            if relink:
                heads[head_count], after[fix] = fix, -1
                head_count += 1


@inner
def _pair(
    paths: Paths,
    side: int,
    heads: Array,
    tails: Array,
    present: int,
    habits: Record,
    work: Record,
    assignment: Assignment,
    table: Array,
) -> None:
    """Chooses each head's tail. The first `present` tails are at this instant."""
    behind, ahead, offered = paths.beliefs[side], paths.beliefs[1 - side], variable(0)
    for column in range(len(tails)):
        table[0, column] = ahead[tails[column]].state.mean[X]
    line_up(table[0], tails, variable(0), present)
    line_up(table[0], tails, present, len(tails))
    for column in range(len(tails)):
        tail = ahead[tails[column]]
        enter(table, column, tail.state, tail.time_s, 0.0)
        table[COLUMNS, column] = softplus(LOG_CROWD + paths.openings[side, tails[column]] + tail.log_odds)
    most = widest(table, variable(0), present), widest(table, present, len(tails))
    for row in range(len(heads)):
        head, before = behind[heads[row]], offered
        alone = softplus(LOG_CROWD + head.log_odds + paths.openings[1 - side, heads[row]])
        for part in range(2):
            first, end = part * present, present if part == 0 else len(tails)
            if part == 1 and offered == before:
                break  # nothing is decided for this head at this instant
            first, end = gate(table, first, end, most[part], head.state, head.time_s)
            for column in range(first, end):
                if table[ROOM, column] > 0 or paths.neighbour[side, tails[column]] == heads[row]:  # as last time
                    tail = ahead[tails[column]]
                    joint = agree(head, tail, GLITCHES, habits, work) + _log_gap(paths, heads[row], tails[column])
                    gain = softplus(LOG_CROWD + head.log_odds + joint + tail.log_odds) - alone - table[COLUMNS, column]
                    offered = add_pair(assignment.pairs, offered, row, column, gain * (LATER_SHARE if part else 1.0))
    assign(assignment, offered, len(heads), len(tails))


LONGEST_HIDING_S = 30.0
HIDING_S = 3.0  # the usual length of the longer gaps
HIDDEN_SHARE = 0.3  # of tracks that end though their person stays
IDENTITIES_GLITCHES = 0.3  # of those; ends that agreed better would have been linked already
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
        odds = agree(gone, come, IDENTITIES_GLITCHES, habits, work) + hiding - math.log(CROWD_PER_M2) - STRANGERS_MARGIN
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
    starts_s, assignment = comes["time_s"][number[last]], Assignment.of(len(comes), len(gones))
    gone = _rejoin(comes, gones, starts_s, ends_s, habits, np.zeros(1, WORK), assignment)
    root = np.where(gone < 0, np.arange(len(first)), number[last][gone])
    while not np.array_equal(root, further := root[root]):
        root = further
    return np.append(np.unique(root, return_inverse=True)[1] + 1, 0)[number]


@kernel
def _rejoin(
    comes: Array, gones: Array, starts_s: Array, ends_s: Array, all_habits: Array, works: Array, assignment: Assignment
) -> Array:
    """For each path that begins, the one that ended before it, or -1. Both are in order of time.

    `starts_s` are when the paths of `gones` began, and `ends_s` when those of `comes` end.
    """
    habits, pairs, offered, ended = all_habits[0], assignment.pairs, variable(0), 0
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
            offered = add_pair(pairs, offered, row, column, odds)
    assign(assignment, offered, len(comes), len(gones))
    return assignment.choice[: len(comes)]
