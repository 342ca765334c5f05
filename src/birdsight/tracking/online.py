"""Tracking one instant at a time, with no look ahead.

The ids of the online tracker's people.
"""

import math

import numpy as np

from birdsight.core import Array, Tracks
from birdsight.measurement import (
    CROWD_PER_M2,
    EXPECTED,
    INDEPENDENT_S,
    Assignment,
    Record,
    add_pair,
    assign,
    inner,
    kernel,
    softplus,
    variable,
)
from birdsight.tracking.gating import COLUMNS, ROOM, SLACK_M_S, alike, bounded, enter, gate, line_up, widest
from birdsight.tracking.heading import turn_tracks
from birdsight.tracking.kalman import (
    BELIEF,
    STATE,
    SUREST_MISS,
    VX,
    VY,
    WORK,
    X,
    Y,
    begin,
    follow,
    foresee,
    load,
    new_habits,
    weigh,
)
from birdsight.tracking.linking import LONGEST_GAP_S, OVERLAP_S, REMEMBERED, same_person
from birdsight.tracking.output import make_tracks

MISSED_S = 0.7  # after this, a track that overlapped a newer one is taken to have ended
YOUNG_S = 3.0  # a track this new may still turn out to be somebody known

PERSON = np.dtype([("belief", BELIEF), ("id", "i8"), ("known", "i8")], align=True)


class Register:
    """Gives ids to the online tracker's tracks, and remembers the people who have gone."""

    def __init__(self) -> None:
        self.people = np.zeros(REMEMBERED, PERSON)
        self._issued = 0
        self._work = np.zeros(1, WORK)

    def name(self, tracks: Array, time_s: float, habits: Array) -> None:
        if len(self.people) < REMEMBERED // 2 + len(tracks):
            self.people = np.concatenate([self.people, np.zeros(len(tracks), PERSON)])
        self._issued = _name(tracks, self.people, self._issued, time_s, habits, self._work)


@inner
def _recognise(tracks: Array, row: int, people: Array, absent: int, habits: Record, work: Record) -> int:
    """The slot of the person whom a track has found again, or -1."""
    track, belief, surest_stranger = tracks[row], tracks[row].belief, 0.0
    for other in range(len(tracks)):
        if other != row and tracks[other].shown:
            twin = tracks[other].belief
            likeness = alike(twin.look, twin.look_weight, belief.look, belief.look_weight, habits)
            surest_stranger = max(surest_stranger, likeness)
    gone_by_s = max(track.born_s, min(track.born_s + OVERLAP_S, belief.time_s - MISSED_S))
    best, best_odds = -1, 0.0
    for slot in range(len(people)):
        if people[slot].id > 0 and people[slot].belief.time_s < gone_by_s:
            odds = same_person(people[slot].belief, belief, absent, surest_stranger, habits, work)
            if odds > best_odds:
                best, best_odds = slot, odds
    return best


@inner
def _vacancy(people: Array) -> int:
    """An empty slot, or else that of whoever has been gone longest."""
    oldest = 0
    for slot in range(len(people)):
        if people[slot].id == 0:
            return slot
        if people[slot].belief.time_s < people[oldest].belief.time_s:
            oldest = slot
    return oldest


@kernel
def _name(tracks: Array, people: Array, issued: int, time_s: float, habits: Array, works: Array) -> int:
    absent = variable(1)
    for slot in range(len(people)):
        absent += people[slot].id > 0 and people[slot].belief.time_s < time_s - LONGEST_GAP_S
    for row in range(len(tracks)):
        track = tracks[row]
        if track.id > 0 and people[track.slot].id == track.id and track.fix >= 0:
            people[track.slot].belief = track.belief
    for row in range(len(tracks)):
        track = tracks[row]
        young = track.id > 0 and time_s - track.born_s < YOUNG_S and not people[track.slot].known
        if not track.shown or track.fix < 0 or not (track.id == 0 or young):
            continue
        slot = _recognise(tracks, row, people, absent, habits[0], works[0])
        if slot >= 0:
            for other in range(len(tracks)):
                if tracks[other].id == people[slot].id:  # it has been waiting in the wrong place
                    tracks[other].id, tracks[other].shown, tracks[other].belief.log_odds = 0, 0, -30.0
            if track.id > 0:
                people[track.slot].id = 0
            track.id, track.slot, people[slot].known = people[slot].id, slot, 1
        elif track.id == 0:
            issued, slot = issued + 1, _vacancy(people)
            track.id, track.slot, people[slot].id, people[slot].known = issued, slot, issued, 0
        people[track.slot].belief = track.belief
    return issued


TRACK = np.dtype(
    [
        ("belief", BELIEF),  # at its last fix
        ("now", STATE),
        ("key", "i8"),  # every track has its own
        ("id", "i8"),  # 0 until it is shown; a person who is found again gets the same
        ("slot", "i8"),  # in the register
        ("fix", "i8"),  # at this instant, or -1
        ("shown", "i8"),
        ("born_s", "f8"),
        ("facing", "c16", (2,)),
    ],
    align=True,
)

FORGOTTEN_LOG_ODDS = -6.0
LONGEST_UNSEEN_S = 5.0
SHOWN_UNSEEN_M = 0.45  # the spread of place beyond which somebody unseen is left off the map


class Tracker:
    """Call `expect` and then `update` for each instant, in order of time."""

    def __init__(self) -> None:
        self.habits = new_habits()
        self.time_s = -1e18
        self._tracks = np.zeros(64, TRACK)
        self._assignment = Assignment.of(64, 64)
        self._count = 0
        self._keys = 0
        self._elapsed_s = 0.0
        self._work = np.zeros(1, WORK)
        self._register = Register()

    @property
    def tracks(self) -> Array:
        return self._tracks[: self._count]

    @property
    def newcomers_per_m2(self) -> float:
        """How densely people may have turned up since the last instant."""
        return CROWD_PER_M2 * -math.expm1(-max(self._elapsed_s, INDEPENDENT_S) / float(self.habits["stay_s"][0]))

    @property
    def news(self) -> float:
        """The weight of this instant's evidence."""
        return min(self._elapsed_s / INDEPENDENT_S, 1.0)

    def expect(self, time_s: float) -> Array:
        """Moves on to an instant, and returns an EXPECTED for each track."""
        self._elapsed_s, self.time_s = time_s - self.time_s, time_s
        expected = np.zeros(self._count, EXPECTED)
        self._count = _expect(self._tracks, expected, time_s, self._elapsed_s, self.habits)
        return expected[: self._count]

    def update(self, fixes: Array, expected: Array, usual_stature_m: float) -> Array:
        """Takes the instant's fixes, and what `expect` gave with `log_unseen` filled in. Returns each fix's track."""
        self.habits["stature_m"] = usual_stature_m
        if self._count + len(fixes) > len(self._tracks):
            self._tracks = np.concatenate([self._tracks, np.zeros(self._count + len(fixes), TRACK)])
            self._assignment = Assignment.of(len(self._tracks), len(self._tracks))
        log_newcomers = math.log(self.newcomers_per_m2)
        track_of, count = _update(
            self._tracks,
            expected,
            fixes,
            self.time_s,
            self.news,
            log_newcomers,
            self._keys,
            self.habits,
            self._work,
            self._assignment,
        )
        self._keys += count - self._count
        self._count = count
        return track_of

    def people(self, fixes: Array) -> Tracks:
        """Who is on the map at this instant, after `update`."""
        tracks = self.tracks
        self._register.name(tracks, self.time_s, self.habits)
        heading_deg = turn_tracks(tracks, fixes, self._elapsed_s)
        shown = np.flatnonzero(tracks["shown"] * tracks["id"])
        now = tracks["now"]["mean"][shown]
        return make_tracks(
            np.full(len(shown), self.time_s), tracks["id"][shown], now[:, :2], heading_deg[shown], now[:, VX:]
        )

    def labels(self, track: Array) -> tuple[Array, Array]:
        """For some tracks, a number for each that is surely a person or -1, and their velocities as x + iy."""
        tracks = self.tracks[track]
        return np.where(tracks["shown"], tracks["key"], -1), tracks["now"]["mean"][:, VX:] @ (1, 1j)

    def change_looks(self, change: Array, spread: Array) -> None:
        """Follows a new fit of the metric for appearance."""
        self.habits["look_spread"] = spread
        for beliefs in (self.tracks["belief"], self._register.people["belief"]):
            beliefs["look"] = beliefs["look"] @ change

    def move_frame(self, turn: complex, shift_m: complex) -> None:
        """After the floor's points x + iy become `turn * point + shift_m`."""
        tracks, beliefs = self.tracks, (self.tracks["belief"], self._register.people["belief"])
        mixing = np.diag(np.full(5, abs(turn)))
        mixing[:2, :2] = mixing[VX:, VX:] = (turn.real, -turn.imag), (turn.imag, turn.real)
        for states in (tracks["now"], *(each["state"] for each in beliefs)):
            states["mean"] = states["mean"] @ mixing.T + (shift_m.real, shift_m.imag, 0, 0, 0)
            states["covariance"] = mixing @ states["covariance"] @ mixing.T
        for each in beliefs:
            each["origin_m"] = each["origin_m"] @ mixing[:2, :2].T + (shift_m.real, shift_m.imag)
        tracks["facing"] *= (turn / abs(turn)) ** np.array([1, 2])

    def forget(self) -> None:
        """Everybody is a stranger from now on. No id is used again."""
        self._count, self._register.people["id"] = 0, 0


@inner
def describe(state: Record, expected: Record) -> None:
    for i in range(3):
        expected.mean[i] = state.mean[i]
        for j in range(3):
            expected.covariance[i, j] = state.covariance[i, j]
    expected.velocity[X], expected.velocity[Y] = state.mean[VX], state.mean[VY]
    expected.velocity_variance = (state.covariance[VX, VX] + state.covariance[VY, VY]) / 2


@kernel
def _expect(tracks: Array, expected: Array, time_s: float, elapsed_s: float, habits: Array) -> int:
    count = 0
    for old in range(len(expected)):
        belief = tracks[old].belief
        leaving = max(elapsed_s, 1e-6) / habits[0].stay_s
        belief.log_odds = -leaving - math.log(math.exp(-belief.log_odds) - math.expm1(-leaving))
        span = time_s - belief.time_s
        if belief.log_odds < FORGOTTEN_LOG_ODDS or span > LONGEST_UNSEEN_S:
            continue
        tracks[count] = tracks[old]
        track = tracks[count]
        foresee(track.belief, time_s, habits[0], track.now)
        describe(track.now, expected[count])
        expected[count].log_odds, expected[count].walked = track.belief.log_odds, track.belief.walked
        track.fix = -1
        count += 1
    return count


@kernel
def _update(
    tracks: Array,
    expected: Array,
    fixes: Array,
    time_s: float,
    news: float,
    log_newcomers: float,
    keys: int,
    all_habits: Array,
    works: Array,
    assignment: Assignment,
) -> tuple[Array, int]:
    habits, work, count = all_habits[0], works[0], len(expected)
    table, track_of, offered = np.empty((COLUMNS, count)), np.empty(len(fixes), np.int64), variable(0)
    order = np.empty(count, np.int64)
    for column in range(count):
        table[0, column], order[column] = tracks[column].now.mean[X], column
    line_up(table[0], order, variable(0), count)
    for place in range(count):
        track = tracks[order[place]]
        enter(table, place, track.now, time_s, SLACK_M_S * (time_s - track.belief.time_s))
    most = widest(table, variable(0), count)
    for row in range(len(fixes)):
        fix = fixes[row]
        load(fix, 0.0, work.other)
        first, end = gate(table, variable(0), count, most, work.other, time_s)
        alone = softplus(log_newcomers + fix.log_evidence)
        for place in range(first, end):
            if table[ROOM, place] > 0:
                column = order[place]
                belief = tracks[column].belief
                fit = weigh(belief, fix, time_s, habits, work)
                fit += bounded(alike(belief.look, belief.look_weight, fix.look, fix.look_weight, habits))
                missed = softplus(belief.log_odds + max(expected[column].log_unseen, SUREST_MISS))
                gain = softplus(belief.log_odds + fix.log_evidence + fit) - missed - alone
                offered = add_pair(assignment.pairs, offered, row, column, gain)

    assign(assignment, offered, len(fixes), count)
    for row in range(len(fixes)):
        track_of[row] = assignment.choice[row]
        if track_of[row] >= 0:
            track = tracks[track_of[row]]
            evidence = follow(track.belief, fixes[row], time_s, habits, work)
            track.belief.log_odds = min(track.belief.log_odds + evidence, 30.0)
        else:
            track, track_of[row] = tracks[count], count
            begin(track.belief, fixes[row], time_s, habits, work)
            track.belief.log_odds = max(min(log_newcomers + fixes[row].log_evidence, 30.0), -30.0)
            track.key, track.id, track.born_s = keys + count - len(expected), 0, time_s
            track.facing[0] = track.facing[1] = 0.0
            count += 1
        track.now, track.fix = track.belief.state, row

    for column in range(count):
        track = tracks[column]
        if track.fix < 0:
            repeated = 1 + (time_s - track.belief.time_s) / 2  # whatever hid them is probably still there
            track.belief.log_odds += news * max(expected[column].log_unseen, SUREST_MISS) / repeated
        located = track.fix >= 0 or track.now.covariance[X, X] + track.now.covariance[Y, Y] < SHOWN_UNSEEN_M**2
        track.shown = track.belief.log_odds > 0 and located
    return track_of, count
