"""Offline tracking: iterated forward and backward linking, re-identification over long gaps, and smoothing.

A sweep is the online tracker again, except that each detection brings what the rest of its track says: velocity,
stature, appearance and odds. So at every instant all tracks are cut and their halves paired afresh, which undoes swaps
and bridges gaps. A head may also wait for a track that begins a little later. Sweeps alternate in direction. The two
directions' estimates then make a two-filter smoother.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Tracks, run_starts
from birdsight.measurement import (
    CROWD_PER_M2,
    INDEPENDENT_S,
    PREDICTION,
    Assignment,
    Record,
    add_pair,
    assign,
    inner,
    kernel,
    softplus,
    sum_rows,
    variable,
)
from birdsight.tracking import gating, kalman
from birdsight.tracking.gating import GATE_COLUMNS, LONGEST_GAP_S, LONGEST_HIDING_S, MARGIN, OVERLAP_S
from birdsight.tracking.handover import ends_of, traits_of
from birdsight.tracking.heading import smooth_headings
from birdsight.tracking.kalman import ESTIMATE, LEAST_LOG_MISS, LOG_CROWD, MOST_REID_WEIGHT, WORK, X, turnover
from birdsight.tracking.output import make_tracks
from birdsight.tracking.reidentification import Samples
from birdsight.tracking.visits import Visited

# Tuned.
CELL_M = 2.0  # of the birth and death map: about a doorway and a stride
SURE_DETECTIONS, SURE_S = 4, 1.5  # shorter tracks may be false
BREAK_S = 2.0  # tracks that end where the recording pauses for this long have not left
PRIOR_PASSAGES = 0.3  # behind the guess that a cell is like any other
LEAST_RATE, MOST_RATE = 0.1, 50.0  # of births or deaths, times the usual one
OUTLIER_STEPS = 1e-3  # the share of the steps along a track
FRESH_MISSES = 0.12  # the share of a run of misses that is independent of the rest
DOUBTFUL_GAP_S = 1.1  # the longest gap for a piece that would not count as a person by itself
LATER_SHARE = 0.5  # of a later tail's gain: passing over a detection that joins both sides would break the track
BEYOND_S, BEYOND_LOG_ODDS = 1.1, 1.0  # how long past a track's ends its person is still looked for, and how surely
PRIOR_STAYS = 2  # behind the mean time in view

# One person at one instant, between two detections of a track.
STEP = np.dtype([("track", "i8"), ("instant", "i8"), ("early", "i8"), ("late", "i8"), ("detection", "i8")])


class Links(NamedTuple):
    """N detections at T instants, linked into tracks. A first index of two is 0 for the past and 1 for the future."""

    times_s: Array  # (T,)
    starts: Array  # (T + 1,) instant t holds detections `starts[t]:starts[t + 1]`
    instant: Array  # (N,)
    detections: Array  # (N,) DETECTION
    log_rates: Array  # (2, N) of births and deaths there, against the usual ones
    log_end: Array  # (2, N) log chance that a track begins there, or ends; at the recording's ends that is certain
    neighbour: Array  # (2, N) the detection before and after, or -1
    estimates: Array  # (2, N) ESTIMATE from the detection and all before it, or all after it


class OfflineTracker:
    """`key` (N,) is a first guess at which detections are one person, and `sweeps` how often it is gone over."""

    def __init__(
        self, times_s: Array, instant: Array, detections: Array, key: Array, priors: Array, sweeps: int = 2
    ) -> None:
        self.cues: list[Samples] = []  # of the detections
        self.priors, self.links = priors, _link(times_s, instant, detections, key, priors, sweeps)
        self.track = _roots(self.links.neighbour[0])  # each detection's, named by its first
        self.real = (self.links.estimates["log_odds"][1] + self.links.log_end[0] + LOG_CROWD)[self.track] > 0
        self.births_per_m2 = CROWD_PER_M2 * turnover(np.diff(times_s, prepend=-np.inf), priors["stay_s"])

        ends = self.real & (self.links.neighbour[1] < 0)
        stayed_s = np.sum(times_s[instant[ends]] - times_s[instant[self.track[ends]]])
        left = np.count_nonzero(ends & (instant < len(times_s) - 1))
        priors["stay_s"] = (PRIOR_STAYS * priors["stay_s"] + stayed_s) / (PRIOR_STAYS + left)

    def predictions(self) -> tuple[Array, Array, Array]:
        """Where the other instants put everybody: PREDICTION records, the track of each, and (T + 1,) their bounds."""
        steps = _steps(self.links, self.real, BEYOND_S)
        predicted = _smoothed(self.links, steps, self.priors, with_own=False)
        predicted["log_odds"] = np.where((steps["early"] >= 0) & (steps["late"] >= 0), 30.0, BEYOND_LOG_ODDS)
        predicted["walked"] = np.bincount(self.track, self.links.estimates["walked"].max(axis=0))[steps["track"]] > 0
        return predicted, steps["track"], run_starts(steps["instant"], len(self.links.times_s))

    def labels(self, trusted_s: float) -> tuple[Array, Array]:
        """(N,) a number for each stretch of a track that lasts `trusted_s`, or -1; and velocities as x + iy, or 0."""
        times_s = self.links.times_s
        stretch = ((times_s - times_s[0]) // trusted_s).astype(np.int64)[self.links.instant]
        steps = _steps(self.links, self.real)
        steps = steps[steps["detection"] >= 0]
        velocity = np.zeros(len(self.track), complex)
        velocity[steps["detection"]] = _smoothed(self.links, steps, self.priors, with_own=True)["velocity"] @ (1, 1j)
        return np.where(self.real, self.track + len(self.track) * stretch, -1), velocity

    def relabel(self, label: Array) -> None:
        """Visits with one label become one, and those with -1 go. The labels keep their order."""
        self.visit = np.append(np.unique([-1, *label], return_inverse=True)[1][1:] - 1, -1)[self.visit]
        self.real = self.visit >= 0

    def tracks(self, *, walking: bool = True, by_visit: bool = False) -> Tracks:
        """Without `walking`, headings come from the detections' evidence alone. `by_visit` hands nobody over."""
        visit = self.visit
        links, ids = _bridged(self.links, visit + 1), visit + 1 if by_visit else self._ids()
        steps = _steps(links, self.real)
        states, ids = _smoothed(links, steps, self.priors, with_own=True), ids[steps["track"]]
        order = np.argsort(steps["track"], kind="stable")
        heading_deg = smooth_headings(steps, states, order, links.times_s, links.detections, float(walking))
        # Where one track hands a person over to the next, the better placed of the two speaks.
        rows = np.lexsort((states["covariance"][:, 0, 0] + states["covariance"][:, 1, 1], ids, steps["instant"]))
        rows = rows[(np.diff(ids[rows], prepend=0) != 0) | (np.diff(steps["instant"][rows], prepend=-1) != 0)]
        time_s, cameras = links.times_s[steps["instant"][rows]], np.append(links.detections["cameras"], 0)
        mean, covariance, velocity = (states[name][rows] for name in ("mean", "covariance", "velocity"))
        return make_tracks(
            time_s, ids[rows], mean, covariance, heading_deg[rows], velocity, cameras[steps["detection"][rows]]
        )

    def visited(self) -> Visited:
        links, visit, rows = self.links, self.visit, np.flatnonzero(self.visit >= 0)
        first, last = (each[np.unique(visit[each], return_index=True)[1]] for each in (rows, rows[::-1]))
        steps_s = np.diff(links.times_s, prepend=-np.inf).clip(0, 1)
        traits = sum_rows(traits_of(links.estimates[0], 1.0), steps_s[links.instant], visit, len(first))[:, :-1]
        cues = [each._replace(owner=visit[each.owner]).thinned() for each in self.cues]
        return Visited(ends_of(links.estimates[1, first]), ends_of(links.estimates[0, last]), traits, cues)

    def _ids(self) -> Array:
        """(N,) from 1, in order of first appearance, and 0 for false detections. Several visits may share one."""
        visited, times_s = self.visited(), self.links.times_s
        person = _roots(visited.handed_over((times_s[0], times_s[-1])))
        return np.append(np.unique(person, return_inverse=True)[1] + 1, 0)[self.visit]

    @cached_property
    def visit(self) -> Array:
        """(N,) from 0, or -1 for false detections. Tracks share one if their person was only hidden nearby."""
        first, last = (np.flatnonzero(self.real & (side < 0)) for side in self.links.neighbour)
        number, detections = np.where(self.real, np.searchsorted(first, self.track), -1), self.links.detections
        comes, gones = self.links.estimates[1, first], self.links.estimates[0, last]
        sums = sum_rows(detections["reid"].astype(float), detections["reid_weight"].copy(), number, len(first))
        comes["reid"] = sums[:, :-1] / (sums[:, -1:] + 1e-9)
        comes["reid_weight"] = np.minimum(sums[:, -1], MOST_REID_WEIGHT)
        gones["reid"], gones["reid_weight"] = comes["reid"][number[last]], comes["reid_weight"][number[last]]
        comes["log_turnover"], gones["log_turnover"] = self.links.log_rates[0, first], self.links.log_rates[1, last]
        starts_s, ends_s = comes["time_s"][number[last]], gones["time_s"][np.argsort(number[last])]
        assignment = Assignment.of(len(comes), len(gones))
        gone = _rejoin(comes, gones, starts_s, ends_s, self.priors, np.zeros(1, WORK), assignment)
        person = _roots(np.where(gone < 0, -1, number[last][gone]))
        return np.append(np.unique(person, return_inverse=True)[1], -1)[number]


def _roots(before: Array) -> Array:
    """(N,) the first of each chain, from each member's predecessor or -1, by pointer jumping."""
    first = np.where(before < 0, np.arange(len(before)), before)
    while not np.array_equal(first, further := first[first]):
        first = further
    return first


def _birth_and_death_rates(times_s: Array, instant: Array, xy_m: Array, first: Array, stay_s: float) -> Array:
    """(2, N) how many times more often than usual tracks begin, and end, around each detection.

    At a door, one who leaves and one who enters are rarely one person. In the middle of a room they nearly always are.
    """
    last = np.zeros(len(first), np.int64)
    last[first] = np.arange(len(first))
    last = last[first]
    time_s, steps_s = times_s[instant], np.diff(times_s, prepend=-np.inf, append=np.inf)
    sure = (np.bincount(first)[first] >= SURE_DETECTIONS) & (time_s[last] - time_s[first] >= SURE_S)
    passes = sure & (steps_s[instant[first]] < BREAK_S), sure & (steps_s[instant[last] + 1] < BREAK_S)
    spans_s = np.where(steps_s < BREAK_S, steps_s, INDEPENDENT_S)

    passages, present_s = np.zeros((2, len(first))), np.zeros(len(first))
    for shift in ((0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)):  # the mean of four grids, half a cell apart
        cell = np.unique(np.floor(xy_m / CELL_M + shift) @ (1, 2**24), return_inverse=True)[1]
        present_s += np.bincount(cell, sure * spans_s[instant])[cell] / 4
        for side, end in enumerate((first, last)):
            here = np.bincount(cell, passes[side] & (end == np.arange(len(first))))[cell]
            passages[side] += (here - passes[side] * (cell[end] == cell)) / 4  # a track is no witness for itself
    usual = np.array([np.maximum(CROWD_PER_M2 * CELL_M**2 * spans_s.sum(), present_s), present_s]) / stay_s
    return np.asarray(np.clip((passages + PRIOR_PASSAGES) / (usual + PRIOR_PASSAGES), LEAST_RATE, MOST_RATE))


def _link(times_s: Array, instant: Array, detections: Array, key: Array, priors: Array, sweeps: int) -> Links:
    """Starts from the tracks that `key` (N,) names, in which no key comes twice at an instant."""
    order = np.argsort(key, kind="stable")
    joined = key[order[1:]] == key[order[:-1]]
    neighbour = np.full((2, len(detections)), -1)
    neighbour[0, order[1:][joined]], neighbour[1, order[:-1][joined]] = order[:-1][joined], order[1:][joined]
    starts, stay_s = run_starts(instant, len(times_s)), float(priors["stay_s"][0])
    rates = _birth_and_death_rates(times_s, instant, detections["mean"][:, :2], _roots(neighbour[0]), stay_s)
    log_end = np.log(turnover(np.diff(times_s, prepend=-np.inf, append=np.inf)[[instant, instant + 1]], stay_s / rates))
    estimates = np.zeros((2, len(detections)), ESTIMATE)
    links = Links(times_s, starts, instant, detections, np.log(rates), log_end, neighbour, estimates)
    # At most, all the detections within a gap of an instant are waiting, and those of the next.
    room = int(np.max(starts[np.searchsorted(times_s, times_s + LONGEST_GAP_S, "right")] - starts[:-1]))
    room += int(np.max(np.diff(starts))) + 1
    waiting, table = np.empty((2, room), np.int64), np.empty((GATE_COLUMNS + 1, room))
    scratch = np.zeros(1, WORK), Assignment.of(room, room), waiting, table
    for sweep in range(-1, sweeps + 1):  # the first and the last only filter
        side, relink = sweep % 2, 0 <= sweep < sweeps
        by_x = np.lexsort((links.estimates["state"]["mean"][1 - side, :, X], instant)) if relink else order
        _sweep(links, side, relink, by_x, priors, *scratch)
    return links


@inner
def _log_gap(links: Links, one: int, other: int) -> float:
    """The chance of going unseen between two detections. Misses come in runs, so each further one costs less."""
    first, last = min(links.instant[one], links.instant[other]), max(links.instant[one], links.instant[other])
    if last - first < 2:
        return 0.0
    times_s = links.times_s
    step_s = min(times_s[first + 1] - times_s[first], times_s[last] - times_s[last - 1], INDEPENDENT_S)
    misses = (last - first - 1) * step_s / INDEPENDENT_S
    unseen = (links.detections[one].log_unseen + links.detections[other].log_unseen) / 2
    first_miss = max(unseen, LEAST_LOG_MISS)
    run = first_miss * min(misses, 1.0) - (0.5 - 0.4 * first_miss) * math.log(max(misses, 1.0))
    return float(run + FRESH_MISSES * unseen * misses)


@inner
def _waits(end: Record, time_s: float, priors: Record) -> bool:
    """Whether a piece of track may still be joined at that time."""
    sure = end.log_odds + LOG_CROWD + math.log(INDEPENDENT_S / priors.stay_s) > 0
    return bool(abs(time_s - end.time_s) < (LONGEST_GAP_S if sure else DOUBTFUL_GAP_S))


@kernel
def _sweep(
    links: Links,
    side: int,
    relink: bool,
    by_x: Array,
    priors: Array,
    works: Array,
    assignment: Assignment,
    ends: Array,
    table: Array,
) -> None:
    """Rebuilds one side's estimates: forwards in time for 0, backwards for 1. `by_x` sorts each instant's rows."""
    work, detections, behind, waiting = works[0], links.detections, links.estimates[side], variable(0)
    before, after, heads, tails = links.neighbour[side], links.neighbour[1 - side], ends[0], ends[1]
    for turn in range(len(links.times_s)):
        now = turn if side == 0 else len(links.times_s) - 1 - turn
        time_s, first, end = links.times_s[now], links.starts[now], links.starts[now + 1]
        if relink:  # heads have no next detection yet
            count, waiting, own = waiting, variable(0), tails[: _list_tails(links, side, now, by_x, priors[0], tails)]
            pairs = _weigh_pairs(links, side, heads[:count], own, end - first, priors[0], work, assignment.pairs, table)
            assign(assignment, pairs, count, len(own))
            for row in range(first, end):
                before[row] = -1
            for row in range(count):
                head = heads[row]
                if 0 <= assignment.choice[row] < end - first:
                    before[tails[assignment.choice[row]]], after[head] = head, tails[assignment.choice[row]]
                elif _waits(behind[head], time_s, priors[0]):
                    heads[waiting], waiting = head, waiting + 1
        for row in range(first, end):
            if before[row] < 0:
                kalman.initiate(behind[row], detections[row], time_s, priors[0], work)
                behind[row].log_odds = links.log_end[side, row] + detections[row].log_evidence
            else:
                behind[row] = behind[before[row]]
                evidence = kalman.advance(behind[row], detections[row], time_s, priors[0], work)
                behind[row].log_odds += evidence + _log_gap(links, before[row], row)
            if relink:
                heads[waiting], after[row], waiting = row, -1, waiting + 1


@inner
def _list_tails(links: Links, side: int, now: int, by_x: Array, priors: Record, tails: Array) -> int:
    """This instant's detections by x, and then the later ones that start a track. Returns their number."""
    count, later, step = 0, now, 1 - 2 * side
    while 0 <= later < len(links.times_s) and abs(links.times_s[later] - links.times_s[now]) < LONGEST_GAP_S:
        for place in range(links.starts[later], links.starts[later + 1]):
            before = links.neighbour[side, by_x[place]]
            starts = before < 0 or (links.instant[before] - now) * step < 0
            if starts and _waits(links.estimates[1 - side, by_x[place]], links.times_s[now], priors):
                tails[count], count = by_x[place], count + 1
        later += step
    return count


@inner
def _weigh_pairs(
    links: Links,
    side: int,
    heads: Array,
    tails: Array,
    present: int,
    priors: Record,
    work: Record,
    pairs: Array,
    table: Array,
) -> int:
    """Fills `pairs` with what each head gains by joining each tail near it, and returns their number."""
    behind, ahead, count = links.estimates[side], links.estimates[1 - side], variable(0)
    for column in range(len(tails)):
        tail = ahead[tails[column]]
        gating.enter(table, column, tail.state, 0.0)
        table[GATE_COLUMNS, column] = softplus(LOG_CROWD + links.log_end[side, tails[column]] + tail.log_odds)
    most = gating.extremes(table, len(tails))
    for row in range(len(heads) if present else 0):
        head, listed, start = behind[heads[row]], count, 0
        alone = softplus(LOG_CROWD + head.log_odds + links.log_end[1 - side, heads[row]])
        while start < len(tails) and (start == 0 or count > listed):  # later tails matter only as rivals
            stop = start + 1
            while stop < len(tails) and (stop < present or links.instant[tails[stop]] == links.instant[tails[start]]):
                stop = max(stop + 1, present)
            first, end = gating.gate(table, start, stop, most, head.state, ahead[tails[start]].time_s - head.time_s)
            for column in range(first, end):
                if table[MARGIN, column] > 0 or links.neighbour[side, tails[column]] == heads[row]:  # as last time
                    tail = ahead[tails[column]]
                    joint = gating.link_log_density(head, tail, OUTLIER_STEPS, priors, work)
                    joint += LOG_CROWD + head.log_odds + tail.log_odds + _log_gap(links, heads[row], tails[column])
                    gain = softplus(joint) - alone - table[GATE_COLUMNS, column]
                    count = add_pair(pairs, count, row, column, gain * (LATER_SHARE if start else 1.0))
            start = stop
    return count


@kernel
def _rejoin(
    comes: Array, gones: Array, starts_s: Array, ends_s: Array, priors: Array, works: Array, assignment: Assignment
) -> Array:
    """For each track that begins, the same person's that ended before it, or -1. Both are in order of time.

    `starts_s` are when the tracks of `gones` began, and `ends_s` when those of `comes` end.
    """
    pairs, ended = variable(0), 0
    for row in range(len(comes)):
        come = comes[row]
        while ended < len(gones) and gones[ended].time_s < come.time_s + OVERLAP_S:
            ended += 1
        for column in range(ended - 1, -1, -1):
            if come.time_s - gones[column].time_s > LONGEST_HIDING_S:
                break
            if starts_s[column] < come.time_s and gones[column].time_s < ends_s[row]:
                odds = gating.log_odds_hidden(gones[column], come, priors[0], works[0])
                pairs = add_pair(assignment.pairs, pairs, row, column, odds)
    assign(assignment, pairs, len(comes), len(gones))
    return assignment.choice[: len(comes)]


def _bridged(links: Links, ids: Array) -> Links:
    """With links over the short gaps between tracks that turned out to be one person's."""
    order = np.argsort(ids, kind="stable")
    early, late, neighbour = order[:-1], order[1:], links.neighbour.copy()
    gap_s = np.diff(links.times_s[links.instant[order]])
    loose = (ids[early] > 0) & (ids[early] == ids[late]) & (neighbour[1, early] < 0) & (neighbour[0, late] < 0)
    short = loose & (gap_s > 0) & (gap_s < LONGEST_GAP_S)
    neighbour[1, early[short]], neighbour[0, late[short]] = late[short], early[short]
    return links._replace(neighbour=neighbour)


def _steps(links: Links, keep: Array, beyond_s: float = 0.0) -> Array:
    """The STEPs, by instant, of the tracks whose detections `keep` (N,) marks, and of a time beyond their ends."""
    kept = np.flatnonzero(keep)
    before, after = links.neighbour[:, kept]
    instant, time_s = links.instant[kept], links.times_s[links.instant[kept]]
    first = np.where(before < 0, np.searchsorted(links.times_s, time_s - beyond_s), instant)
    end = np.where(after < 0, np.searchsorted(links.times_s, time_s + beyond_s, "right"), links.instant[after])
    row = np.repeat(np.arange(len(kept)), end - first)
    at = np.arange(len(row)) - np.repeat(np.cumsum(end - first) - end, end - first)
    order = np.argsort(at, kind="stable")
    row, at = row[order], at[order]
    steps = np.empty(len(row), STEP)
    steps["track"], steps["instant"] = _roots(links.neighbour[0])[kept[row]], at
    steps["early"] = np.where(at > instant[row], kept[row], before[row])
    steps["late"] = np.where(at < instant[row], kept[row], after[row])
    steps["detection"] = np.where(at == instant[row], kept[row], -1)
    return steps


def _smoothed(links: Links, steps: Array, priors: Array, *, with_own: bool) -> Array:
    """A PREDICTION for each step, without its odds. Without its own detection, it is what the other instants say."""
    return _smooth(links, steps, priors, with_own, np.zeros(len(steps), PREDICTION), np.zeros(1, WORK))


@kernel
def _smooth(links: Links, steps: Array, priors: Array, with_own: bool, smoothed: Array, works: Array) -> Array:
    work = works[0]
    for row in range(len(steps)):
        step, time_s = steps[row], links.times_s[steps[row].instant]
        alone = step.early < 0 and step.late < 0
        early = step.detection if step.detection >= 0 and (with_own or alone) else step.early
        one = links.estimates[0, early] if early >= 0 else links.estimates[1, step.late]
        if early >= 0 and step.late >= 0:
            other = links.estimates[1, step.late]
            gating.weigh_modes(one, other, priors[0], work)
            process_noise = kalman.mode_mean(kalman.PROCESS_NOISE_M2_S3, work.modes[0])
            kalman.predict(one.state, time_s - one.time_s, process_noise, work.ahead)
            kalman.predict(other.state, time_s - other.time_s, process_noise, work.other)
            kalman.kalman_update(work.ahead, work.other, variable(5), work.gains)
        else:
            kalman.extrapolate(one, time_s, priors[0], work.ahead)
        kalman.to_prediction(work.ahead, smoothed[row])
    return smoothed
