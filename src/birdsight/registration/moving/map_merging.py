"""Map merging by track-to-track association: the rigid motion that lays one map's latest people on another's.

Cameras that seldom share anybody never see enough at one instant. But odometry holds a map together for half a minute,
and the few people whom two maps share in that time must all fit one motion. Each two pairs of tracks suggest a motion,
as in RANSAC. The best are refined by weighted Procrustes and ranked by their evidence in the Laplace approximation.
Scores are log likelihood ratios, in nats, against the maps having different people.
"""

from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Sim2
from birdsight.measurement import CROWD_PER_M2, STATURE_SPREAD_M, WALKING_SPREAD_M_S
from birdsight.registration.moving.association import APPEARANCE_SCORE, Landmarks
from birdsight.registration.moving.state import PLACE, VELOCITY

TICK_S, MEMORY_S = 0.5, 40.0  # between two looks at the people, and how long those are kept
MOST_MATCHES, MOST_ANCHORS, REFINED = 900, 48, 6  # these bound the cost
# Tuned on simulated robots. Spreads are standard deviations along one axis.
PLACE_NOISE_M, STATURE_NOISE_M = 0.1, 0.07  # between two maps' tracks of one person
BOX_SHARE = 0.2  # of a box's variance, which is left in a track's along one axis
VELOCITY_SHARE, WIDEST_VELOCITY_M_S = 0.3, 0.6  # two filters lag alike, so they differ by less than their variances
STANDING_SHARE = 0.25  # of people
TOGETHER, MOST_TOGETHER = 0.25, 3.0  # nats for each tick that two tracks walk on together
MISSED, MOST_MISSED, REACH_M = 0.3, 2.0, (1.5, 12.0)  # nats for each tick in which a track is in view, but unseen
AREA_M2 = 300.0  # in which a camera could be that shares anybody
ASTRAY = -5.0  # nats: the prior that a camera is not where its covariance says
SHORTEST_BASE_M, SAME_M, SAME_RAD = 1.0, 1.0, 0.15

VIEWPOINT = np.dtype([("tick", "i8"), ("camera", "i8"), ("place", "c16"), ("ahead", "c16"), ("widest_cos", "f8")])


class History(NamedTuple):
    """Whom each camera saw at each tick, and from where. Both are in order of time."""

    people: Array
    viewpoints: Array

    @classmethod
    def empty(cls, appearance_size: int) -> "History":
        numbers = [(name, "f8") for name in ("stature_m", "place_m2", "velocity_m2_s2")]
        fields = [("tick", "i8"), ("camera", "i8"), ("id", "i8"), ("place", "c16"), ("velocity", "c16"), *numbers]
        return cls(np.zeros(0, [*fields, ("appearance", "f4", (appearance_size,))]), np.zeros(0, VIEWPOINT))

    def added(self, tick: int, time_s: float, landmarks: Landmarks, viewpoints: Array) -> "History":
        """With the people of now, taken on to the time of the tick."""
        state, table = landmarks.state, landmarks.table
        rows = state.person_rows[:, VELOCITY]
        variance = state.covariance[rows, rows].mean(axis=1)
        person, camera = np.nonzero((table["seen_s"] > time_s - TICK_S) & (variance < WIDEST_VELOCITY_M_S**2)[:, None])
        new, mean = np.zeros(len(person), self.people.dtype), state.people[person]
        new["tick"], new["camera"], new["id"], new["stature_m"] = tick, camera, table["id"][person], mean[:, 2]
        new["velocity"], new["velocity_m2_s2"] = mean[:, VELOCITY] @ (1, 1j), VELOCITY_SHARE * variance[person]
        new["place"] = mean[:, PLACE] @ (1, 1j) + (tick * TICK_S - time_s) * new["velocity"]
        new["place_m2"], new["appearance"] = BOX_SHARE * table["box_m2"][person], table["appearance"][person]
        return History(
            *(np.concatenate(pair, dtype=pair[0].dtype) for pair in zip(self, (new, viewpoints), strict=True))
        )

    def between(self, first: float, end: float) -> "History":
        return History(*(each[slice(*np.searchsorted(each["tick"], (first, end)))] for each in self))

    def of(self, cameras: Array) -> "History":
        """Of those in a (C,) mask."""
        return History(*(each[cameras[each["camera"]]] for each in self))

    def delayed(self, ticks: int) -> "History":
        people, viewpoints = self.people.copy(), self.viewpoints.copy()
        people["tick"] += ticks
        viewpoints["tick"] += ticks
        return History(people, viewpoints)

    def move(self, change: Sim2, cameras: Array) -> None:
        for table, direction in zip(self, ("velocity", "ahead"), strict=True):
            own = cameras[table["camera"]]
            table["place"][own] = change(table["place"][own])
            table[direction][own] *= change.turn


class Alignment(NamedTuple):
    change: Sim2  # takes our map to theirs
    covariance: Array  # of x, y and heading, about the pivot
    score: float
    margin: float  # over the best other motion


def align(
    ours: History, theirs: History, tick: float, pivot: complex, drift_m_s: float, prior: Array | None = None
) -> Alignment | None:
    """As the maps lie at that tick. `prior` is the covariance of the motion about the pivot, if they are one map."""
    matches = _Matches.of(ours.people, theirs.people, tick, drift_m_s)
    if matches is None or not len((seeds := matches.seeds()).turn):
        return None
    score, weights = matches.scored(seeds)
    weights = weights[np.argsort(-score)[: 3 * REFINED]]
    for keep in (REFINED, REFINED):
        changes, covariances = matches.fitted(weights, pivot)
        score, weights = matches.scored(changes)
        moved, best = changes(pivot), np.argsort(-score)
        same = (abs(moved - moved[:, None]) < SAME_M) & (abs(changes.turn - changes.turn[:, None]) < SAME_RAD)
        best = best[~np.tril(same[np.ix_(best, best)], -1).any(axis=1)][:keep]
        score, weights, covariances = score[best], weights[best], covariances[best]
    changes = Sim2(changes.turn[best], changes.shift_m[best])

    score -= _missed(matches.ours, matches.our_row, weights, changes, theirs.viewpoints)
    score -= _missed(matches.theirs, matches.their_row, weights, changes.inverse, ours.viewpoints)
    density = np.full(len(score), -np.log(2 * np.pi * AREA_M2))
    if prior is not None:
        gap, spread = as_vector(changes, pivot), covariances + prior
        chi2 = (gap * np.linalg.solve(spread, gap[..., None])[..., 0]).sum(axis=1)
        density = np.logaddexp(density + ASTRAY, -(chi2 + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2)
    score += density + np.linalg.slogdet(2 * np.pi * covariances)[1] / 2
    first, *others = np.argsort(-score)
    change = Sim2(complex(changes.turn[first]), complex(changes.shift_m[first]))
    return Alignment(change, covariances[first], score[first], score[first] - score[others].max(initial=-np.inf))


def as_vector(change: Sim2, pivot: complex) -> Array:
    """(..., 3) how far it moves the pivot along x and y, and turns."""
    moved = change(pivot) - pivot
    return np.stack([np.real(moved), np.imag(moved), np.angle(change.turn)], axis=-1)


class _Matches(NamedTuple):
    """N pairs of our person and theirs at one tick. Those of one pair of tracks are together, in order of time."""

    ours: Array
    theirs: Array
    our_row: Array  # (N,)
    their_row: Array
    pair: Array  # (N,)
    place_m2: Array  # (N,) the variance of their gap
    velocity_m2_s2: Array
    most: Array  # (N,) the score with no gap

    @classmethod
    def of(cls, ours: Array, theirs: Array, tick: float, drift_m_s: float) -> "_Matches | None":
        shared = np.intersect1d(ours["id"], theirs["id"])  # they agree because they were made to
        ours, theirs = (each[~np.isin(each["id"], shared)] for each in (ours, theirs))
        ours, theirs = (
            each[np.unique(each["tick"] + 1j * each["id"], return_index=True)[1]] for each in (ours, theirs)
        )
        first, end = (np.searchsorted(theirs["tick"], ours["tick"], side) for side in ("left", "right"))
        i = np.arange(len(ours)).repeat(end - first)
        j = np.arange(len(i)) + (end - np.cumsum(end - first))[i]
        rows = np.argsort(abs(ours["tick"][i] - tick), kind="stable")[:MOST_MATCHES]
        rows = rows[drift_m_s * TICK_S * abs(ours["tick"][i[rows]] - tick) < SAME_M]
        if len(rows) < 2:
            return None
        rows = rows[np.lexsort((i[rows], theirs["id"][j[rows]], ours["id"][i[rows]]))]
        a, b = ours[i[rows]], theirs[j[rows]]
        place_m2 = a["place_m2"] + b["place_m2"] + PLACE_NOISE_M**2 + (drift_m_s * TICK_S * (a["tick"] - tick)) ** 2
        velocity_m2_s2 = a["velocity_m2_s2"] + b["velocity_m2_s2"]
        strangers = np.sqrt(np.prod([velocity_density(each["velocity"], velocity_m2_s2) for each in (a, b)], axis=0))
        most = -np.log(2 * np.pi * place_m2 * CROWD_PER_M2) - np.log(2 * np.pi * velocity_m2_s2 * strangers)
        most += np.log(2**0.5 * STATURE_SPREAD_M / STATURE_NOISE_M)
        most -= 2 * np.log1p(((a["stature_m"] - b["stature_m"]) / STATURE_NOISE_M) ** 2 / 3)
        most += APPEARANCE_SCORE[0] * (a["appearance"] * b["appearance"]).sum(axis=1)
        most -= APPEARANCE_SCORE[1] * (a["appearance"].any(axis=1) & b["appearance"].any(axis=1))
        pair = np.unique(a["id"] + 1j * b["id"], return_inverse=True)[1]
        return cls(ours, theirs, i[rows], j[rows], pair, place_m2, velocity_m2_s2, most)

    def column(self, name: str) -> tuple[Array, Array]:
        return self.ours[name][self.our_row], self.theirs[name][self.their_row]

    def seeds(self) -> Sim2:
        """For each anchor, the motions that it makes with the best match of its own pair, and of another."""
        (a, b), (u, w) = self.column("place"), self.column("velocity")
        merit = self.most - (abs(u) - abs(w)) ** 2 / (2 * self.velocity_m2_s2)
        order = np.lexsort((merit, self.pair))
        anchors = order[np.diff(self.pair[order], append=-1) != 0]
        anchors = anchors[np.argsort(-merit[anchors])[:MOST_ANCHORS], None]
        ours, theirs = a - a[anchors], b - b[anchors]
        turn = theirs * ours.conj() / (abs(theirs * ours) + 1e-9)
        worth = self.most - (abs(ours) - abs(theirs)) ** 2 / (2 * (self.place_m2 + self.place_m2[anchors]))
        worth -= abs(turn * u - w) ** 2 / (2 * self.velocity_m2_s2)
        worth -= abs(turn * u[anchors] - w[anchors]) ** 2 / (2 * self.velocity_m2_s2[anchors])
        worth = np.where(np.minimum(abs(ours), abs(theirs)) > SHORTEST_BASE_M, worth + np.log(abs(ours) + 1), -np.inf)
        own = self.pair == self.pair[anchors]
        choices = np.concatenate([np.where(own, worth, -np.inf), np.where(own, -np.inf, worth)])
        row = np.flatnonzero(choices.max(axis=1) > 0)
        other, row = choices[row].argmax(axis=1), row % len(anchors)
        turn, anchor = turn[row, other], anchors[row, 0]
        return Sim2(turn, (b[anchor] + b[other] - turn * (a[anchor] + a[other])) / 2)

    def scored(self, changes: Sim2) -> tuple[Array, Array]:
        """(S,) scores of S motions, and (S, N) the information that each match then gives."""
        (a, b), (u, w), (turn, shift_m) = self.column("place"), self.column("velocity"), changes
        chi2 = abs(turn[:, None] * a + shift_m[:, None] - b) ** 2 / self.place_m2
        each = self.most - 5 * np.log1p((chi2 + abs(turn[:, None] * u - w) ** 2 / self.velocity_m2_s2) / 8)
        starts, ticks = np.unique(self.pair, return_index=True, return_counts=True)[1:]
        # Strangers who walk in step for a moment go on doing so, so a pair's ticks are far from independent.
        walked = np.add.reduceat((each > 0) * np.minimum(abs(w), 1), starts, axis=1)
        gain = np.add.reduceat(each, starts, axis=1) / ticks + np.minimum(TOGETHER * (walked - 1), MOST_TOGETHER)
        gain, totals = np.maximum(gain, 0), []
        for ids in self.column("id"):  # each track counts once
            order = np.argsort(ids[starts], kind="stable")
            firsts = np.unique(ids[starts][order], return_index=True)[1]
            totals.append(np.maximum.reduceat(gain[:, order], firsts, axis=1).sum(axis=1))
        weight = (gain > 0)[:, self.pair] * (each > -2) / (self.place_m2 * (1 + chi2 / 8) * np.sqrt(ticks)[self.pair])
        return np.minimum(*totals), weight + 1e-9

    def fitted(self, weights: Array, pivot: complex) -> tuple[Sim2, Array]:
        """The S motions for (S, N) weights, and their covariances about the pivot."""
        (a, b), total = self.column("place"), weights.sum(axis=1)
        ours, theirs = weights @ a / total, weights @ b / total
        product = (weights * (b - theirs[:, None]) * (a - ours[:, None]).conj()).sum(axis=1) + 1e-12
        changes = Sim2(product / abs(product), theirs - product / abs(product) * ours)
        arm = 1j * (changes(pivot) - theirs)
        by_heading = np.column_stack([arm.real, arm.imag, np.ones(len(arm))]) / np.sqrt(abs(product) + 1)[:, None]
        shift = np.diag([1.0, 1.0, 0.0]) / (total[:, None, None] + 0.1)
        return changes, by_heading[:, :, None] * by_heading[:, None] + shift


def velocity_density(velocity: Array, noise_m2_s2: Array) -> Array:
    """Of anybody's."""
    variances = noise_m2_s2 + np.array([[0.0], [WALKING_SPREAD_M_S**2]])
    densities = np.exp(-(np.minimum(abs(velocity), 1.5) ** 2) / (2 * variances)) / (2 * np.pi * variances)
    return np.asarray((STANDING_SHARE, 1 - STANDING_SHARE) @ densities)


def _missed(people: Array, row: Array, weights: Array, changes: Sim2, viewpoints: Array) -> Array:
    """(S,) the cost of the tracks that have no match, though the other map's cameras look their way."""
    person, viewpoint = np.nonzero(people["tick"][(rows := np.unique(row)), None] == viewpoints["tick"])
    seen_from, track = viewpoints[viewpoint], np.unique(people["id"], return_inverse=True)[1]
    ray = changes.turn[:, None] * people["place"][rows[person]] + changes.shift_m[:, None] - seen_from["place"]
    in_view = (ray * seen_from["ahead"].conj()).real > seen_from["widest_cos"] * abs(ray)
    in_view &= (abs(ray) > REACH_M[0]) & (abs(ray) < REACH_M[1])
    costs = []
    for looked, weight in zip(in_view, weights, strict=True):
        ticks = np.bincount(track[np.unique(rows[person[looked]])], minlength=track.max() + 1)
        ticks[track[row[weight > 1e-6]]] = 0
        costs.append(np.minimum(MISSED * ticks, MOST_MISSED).sum())
    return np.array(costs)
