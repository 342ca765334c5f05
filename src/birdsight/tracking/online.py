"""Online multi-object tracking: global nearest neighbour association, track scores, and a gallery of ids.

Each instant's detections are assigned to the tracks so that the total of log(1 + odds) is greatest, so a doubtful
track or detection counts for little. A track is shown while its log odds are positive. It then gets an id: that of
somebody in the gallery whom it matches, or a new one.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from birdsight.core import Array, Sim2, Tracks, part_of, part_origin_m
from birdsight.measurement import (
    CROWD_PER_M2,
    FAST_M_S,
    INDEPENDENT_S,
    PREDICTION,
    Assignment,
    Record,
    add_pair,
    assign,
    inner,
    kernel,
    softplus,
    variable,
)
from birdsight.tracking import gating, kalman
from birdsight.tracking.gating import GATE_COLUMNS, MARGIN, OVERLAP_S, reid_log_ratio
from birdsight.tracking.heading import filter_headings
from birdsight.tracking.initiation import FastStarts
from birdsight.tracking.kalman import ESTIMATE, LEAST_LOG_MISS, STATE, VX, VY, WORK, X, Y
from birdsight.tracking.output import make_tracks
from birdsight.tracking.reidentification import Samples
from birdsight.tracking.visits import YOUNG_S, Visits

GALLERY_SIZE = 1024  # of those who may be hidden
CERTAIN_LOG_ODDS = 30.0  # keeps exp() finite

# Tuned.
DELETED_LOG_ODDS = -6.0
LONGEST_UNSEEN_S = 5.0
SHOWN_UNSEEN_M = 0.45  # the spread of place beyond which somebody unseen is left off the map
MISSED_S = 0.7  # after this, a track that overlapped a newer one is taken to have ended
SETTLED_S = 1.2  # a track that has lasted so long follows its person
# Guesses at how well a point detector knows where each point was at the instant before.
CAME_FROM_M, MOTION_NOISE_M = 0.3, 0.2

PERSON = np.dtype([("estimate", ESTIMATE), ("id", "i8"), ("recognised", "i8")], align=True)  # in the gallery
TRACK = np.dtype(
    [
        ("estimate", ESTIMATE),  # at its last detection
        ("now", STATE),
        ("key", "i8"),  # every track has its own, and they rise along the table
        ("id", "i8"),  # 0 until it is shown; a person who is found again gets the same
        ("slot", "i8"),  # in the gallery
        ("detection", "i8"),  # at this instant, or -1
        ("shown", "i8"),
        ("born_s", "f8"),
        ("facing", "c16", (2,)),
    ],
    align=True,
)


class Tracker:
    """Call `predict` and then `update` for each instant, in order of time."""

    def __init__(self) -> None:
        self.priors, self.time_s, self._elapsed_s = kalman.new_priors(), -1e18, 0.0
        self._tracks, self._assignment = np.zeros(64, TRACK), Assignment.of(64, 64)
        self._gallery, self._work = np.zeros(GALLERY_SIZE, PERSON), np.zeros(1, WORK)
        self._count = self._keys = self._ids = 0
        self._visits, self._starts = Visits(), FastStarts()

    @property
    def tracks(self) -> Array:
        return self._tracks[: self._count]

    @property
    def births_per_m2(self) -> float:
        """How densely people may have turned up since the last instant."""
        return CROWD_PER_M2 * float(kalman.turnover(self._elapsed_s, self.priors["stay_s"][0]))

    @property
    def weight(self) -> float:
        """Of this instant's evidence, which repeats the last one's if it follows closely."""
        return min(self._elapsed_s / INDEPENDENT_S, 1.0)

    def measure_motion(self, time_s: float, xy_m: Array, motion_m: Array) -> None:
        """Before `predict`: each point's way back to the last instant measures the velocity of the track there."""
        estimates, step_s = self.tracks["estimate"], time_s - self.time_s
        mean, covariance = estimates["state"]["mean"], estimates["state"]["covariance"]
        near = np.linalg.norm(mean[:, None, :2] - (xy_m + motion_m), axis=2) < CAME_FROM_M
        near &= (estimates["time_s"] == self.time_s)[:, None]
        track, point = np.nonzero(near & (near.sum(axis=0) == 1) & (near.sum(axis=1, keepdims=True) == 1))
        own = covariance[track]
        gain = own[:, :, VX:] @ np.linalg.inv(own[:, VX:, VX:] + np.eye(2) * (MOTION_NOISE_M / step_s) ** 2)
        mean[track] += (gain @ (-motion_m[point] / step_s - mean[track, VX:])[..., None])[..., 0]
        covariance[track] -= gain @ own[:, VX:]

    def predict(self, time_s: float) -> Array:
        """Moves on to an instant, and returns a PREDICTION for each track."""
        self._elapsed_s, self.time_s = time_s - self.time_s, time_s
        predicted = np.zeros(self._count, PREDICTION)
        self._count = _predict(self._tracks, predicted, time_s, self._elapsed_s, self.priors)
        return predicted[: self._count]

    def update(self, detections: Array, predicted: Array, usual_stature_m: float) -> Array:
        """Takes what `predict` gave, with `log_unseen` filled in. Returns the key of each detection's track."""
        self.priors["stature_m"] = usual_stature_m
        if self._count + len(detections) > len(self._tracks):
            self._tracks = np.concatenate([self._tracks, np.zeros(self._count + len(detections), TRACK)])
            self._assignment = Assignment.of(len(self._tracks), len(self._tracks))
        order, log_births = predicted["mean"][:, X].argsort(), math.log(self.births_per_m2)
        instant, scratch = (self.time_s, self.weight, log_births), (self._work, self._assignment)
        track_of, born = _update(self._tracks, predicted, order, detections, instant, self._keys, self.priors, *scratch)
        self._keys, self._count = self._keys + born, self._count + born
        self._start_fast(detections, track_of)
        return self._tracks["key"][track_of]

    def _start_fast(self, detections: Array, track_of: Array) -> None:
        state = self._tracks["estimate"]["state"]
        age_s = self.time_s - self._tracks["born_s"][track_of]
        rows = np.flatnonzero((age_s == 0) | ((age_s < SETTLED_S) & (detections["views"] < 2)))
        courses = self._starts.courses(self.time_s, detections["mean"][rows, :2])
        for row, course in zip(rows, courses, strict=True) if courses.any() else ():
            if course.any() and np.hypot(*state["mean"][track_of[row], VX:] - course) > FAST_M_S / 2:
                detections["course"][row] = course
                _restart(self._tracks, track_of[row], detections, int(row), self.time_s, self.priors, self._work)

    def people(self, detections: Array, cues: Callable[[bool], Sequence[Samples]] = lambda _: ()) -> Tracks:
        """Who is on the map at this instant, after `update`. `cues` gives the detections' crops: all, or the rare."""
        tracks = self.tracks
        if len(self._gallery) < GALLERY_SIZE // 2 + len(tracks):
            self._gallery = np.concatenate([self._gallery, np.zeros(len(tracks), PERSON)])
        self._ids = _give_ids(tracks, self._gallery, self._ids, self.time_s, self.priors, self._work)
        heading_deg = filter_headings(tracks, detections, self._elapsed_s)
        shown = np.flatnonzero(tracks["shown"] * tracks["id"])
        (mean, covariance), ids = (tracks["now"][name][shown] for name in ("mean", "covariance")), tracks["id"][shown]
        time_s, cameras = (
            np.full(len(shown), self.time_s),
            np.append(detections["cameras"], 0)[tracks["detection"][shown]],
        )
        if is_due := self._visits.is_due(self.time_s):
            self._visits.update(self.time_s, ids, tracks["estimate"][shown])
        for cue, samples in enumerate(cues(is_due)):
            owner = np.zeros(len(detections) + 1, np.int64)
            owner[tracks["detection"]] = tracks["id"]
            self._visits.add_crops(cue, samples._replace(owner=owner[samples.owner]))
        if is_due:
            self._visits.link(self.time_s, ids)
        return self._visits.renamed(
            make_tracks(time_s, ids, mean, covariance, heading_deg[shown], mean[:, VX:], cameras)
        )

    def labels(self, keys: Array) -> tuple[Array, Array]:
        """For some tracks, a number for each that is surely a person or -1, and their velocities as x + iy."""
        tracks = self.tracks[np.searchsorted(self.tracks["key"], keys)]
        return np.where(tracks["shown"], tracks["key"], -1), tracks["now"]["mean"][:, VX:] @ (1, 1j)

    def change_embedding(self, new_from_old: Array, spread: Array) -> None:
        """Follows a new fit of the re-identification metric."""
        self.priors["reid_spread"] = spread
        for estimates in (self.tracks["estimate"], self._gallery["estimate"]):
            estimates["reid"] = estimates["reid"] @ new_from_old

    def change_frame(self, change: Sim2) -> None:
        tracks, estimates = self.tracks, (self.tracks["estimate"], self._gallery["estimate"])
        turn = change.turn

        def moved(xy_m: Array) -> Array:
            origin_m = part_origin_m(part_of(xy_m))
            return np.asarray(change.points(xy_m - origin_m) + origin_m)

        jacobian = np.diag(np.full(5, abs(turn)))
        jacobian[:2, :2] = jacobian[VX:, VX:] = (turn.real, -turn.imag), (turn.imag, turn.real)
        for states in (tracks["now"], *(each["state"] for each in estimates)):
            places_m = moved(states["mean"][:, :2])
            states["mean"] = states["mean"] @ jacobian.T
            states["mean"][:, :2] = places_m
            states["covariance"] = jacobian @ states["covariance"] @ jacobian.T
        for each in estimates:
            each["origin_m"] = moved(each["origin_m"])
        self._visits.change_frame(moved, jacobian)
        tracks["facing"] *= (turn / abs(turn)) ** np.array([1, 2])

    def forget(self) -> None:
        """Everybody is a stranger from now on. No id is used again."""
        self._count, self._gallery["id"], self._visits = 0, 0, Visits()


@kernel
def _predict(tracks: Array, predicted: Array, time_s: float, elapsed_s: float, priors: Array) -> int:
    """Deletes the tracks that have faded, and returns the number of the others."""
    count, leaving = 0, max(elapsed_s, 1e-6) / priors[0].stay_s
    for old in range(len(predicted)):
        estimate = tracks[old].estimate
        estimate.log_odds = -leaving - math.log(math.exp(-estimate.log_odds) - math.expm1(-leaving))
        if estimate.log_odds < DELETED_LOG_ODDS or time_s - estimate.time_s > LONGEST_UNSEEN_S:
            continue
        kalman.extrapolate(estimate, time_s, priors[0], tracks[old].now)
        kalman.to_prediction(tracks[old].now, predicted[count])
        predicted[count].log_odds, predicted[count].walked = estimate.log_odds, estimate.walked
        tracks[old].detection = -1
        tracks[count] = tracks[old]
        count += 1
    return count


@kernel
def _update(
    tracks: Array,
    predicted: Array,
    order: Array,
    detections: Array,
    instant: tuple[float, float, float],
    next_key: int,
    priors: Array,
    works: Array,
    assignment: Assignment,
) -> tuple[Array, int]:
    """Returns each detection's track, and the number of new ones. `order` sorts the tracks by x."""
    time_s, weight, log_births = instant
    work, count, pairs, table = works[0], len(predicted), variable(0), np.empty((GATE_COLUMNS, len(predicted)))
    for place in range(count):
        track = tracks[order[place]]
        gating.enter(table, place, track.now, gating.SLACK_M_S * (time_s - track.estimate.time_s))
    most = gating.extremes(table, count)
    for row in range(len(detections)):
        detection = detections[row]
        kalman.load(detection, 0.0, work.other)
        first, end = gating.gate(table, variable(0), count, most, work.other, 0.0)
        alone = softplus(log_births + detection.log_evidence)
        for place in range(first, end):
            if table[MARGIN, place] > 0:
                column, estimate = order[place], tracks[order[place]].estimate
                fit = kalman.log_likelihood(estimate, detection, time_s, priors[0], work)
                fit += gating.bounded(reid_log_ratio(estimate, detection, priors[0]))
                missed = softplus(estimate.log_odds + max(predicted[column].log_unseen, LEAST_LOG_MISS))
                gain = softplus(estimate.log_odds + detection.log_evidence + fit) - missed - alone
                pairs = add_pair(assignment.pairs, pairs, row, column, gain)
    assign(assignment, pairs, len(detections), count)

    track_of, born = np.empty(len(detections), np.int64), 0
    for row in range(len(detections)):
        track_of[row] = assignment.choice[row] if assignment.choice[row] >= 0 else count + born
        track, estimate = tracks[track_of[row]], tracks[track_of[row]].estimate
        if track_of[row] < count:
            log_odds = estimate.log_odds + kalman.advance(estimate, detections[row], time_s, priors[0], work)
        else:
            kalman.initiate(estimate, detections[row], time_s, priors[0], work)
            log_odds = max(log_births + detections[row].log_evidence, -CERTAIN_LOG_ODDS)
            track.key, track.id, track.born_s, born = next_key + born, 0, time_s, born + 1
            track.facing[0] = track.facing[1] = 0.0
        estimate.log_odds, track.now, track.detection = min(log_odds, CERTAIN_LOG_ODDS), estimate.state, row
        detections[row].course[0], detections[row].course[1] = estimate.state.mean[VX], estimate.state.mean[VY]

    for column in range(count + born):
        track = tracks[column]
        if track.detection < 0:
            repeated = 1 + (time_s - track.estimate.time_s) / 2  # whatever hid them is probably still there
            track.estimate.log_odds += weight * max(predicted[column].log_unseen, LEAST_LOG_MISS) / repeated
        located = track.detection >= 0 or track.now.covariance[X, X] + track.now.covariance[Y, Y] < SHOWN_UNSEEN_M**2
        track.shown = track.estimate.log_odds > 0 and located
    return track_of, born


@kernel
def _restart(
    tracks: Array, index: int, detections: Array, row: int, time_s: float, priors: Array, works: Array
) -> None:
    kalman.initiate(tracks[index].estimate, detections[row], time_s, priors[0], works[0])
    tracks[index].now = tracks[index].estimate.state


@kernel
def _give_ids(tracks: Array, gallery: Array, last_id: int, time_s: float, priors: Array, works: Array) -> int:
    """Returns the last id that has been given."""
    for row in range(len(tracks)):
        track = tracks[row]
        if track.id > 0 and gallery[track.slot].id == track.id and track.detection >= 0:
            gallery[track.slot].estimate = track.estimate
    for row in range(len(tracks)):
        track = tracks[row]
        young = track.id > 0 and time_s - track.born_s < YOUNG_S and not gallery[track.slot].recognised
        if not track.shown or track.detection < 0 or not (track.id == 0 or young):
            continue
        slot = _recognise(tracks, row, gallery, priors[0], works[0])
        if slot >= 0:
            for other in range(len(tracks)):
                if tracks[other].id == gallery[slot].id:  # it has been waiting in the wrong place
                    tracks[other].id, tracks[other].shown, tracks[other].estimate.log_odds = 0, 0, -CERTAIN_LOG_ODDS
            if track.id > 0:
                gallery[track.slot].id = 0
            track.id, track.slot, gallery[slot].recognised = gallery[slot].id, slot, 1
        elif track.id == 0:
            last_id, slot = last_id + 1, _vacancy(gallery)
            track.id, track.slot, gallery[slot].id, gallery[slot].recognised = last_id, slot, last_id, 0
        gallery[track.slot].estimate = track.estimate
    return last_id


@inner
def _recognise(tracks: Array, row: int, gallery: Array, priors: Record, work: Record) -> int:
    """The slot of the person whom a track has found again, or -1."""
    track = tracks[row]
    gone_by_s = max(track.born_s, min(track.born_s + OVERLAP_S, track.estimate.time_s - MISSED_S))
    best, best_odds = -1, 0.0
    for slot in range(len(gallery)):
        if gallery[slot].id > 0 and gallery[slot].estimate.time_s < gone_by_s:
            odds = gating.log_odds_hidden(gallery[slot].estimate, track.estimate, priors, work)
            if odds > best_odds:
                best, best_odds = slot, odds
    return best


@inner
def _vacancy(gallery: Array) -> int:
    """An empty slot, or else that of whoever has been gone longest."""
    oldest = 0
    for slot in range(len(gallery)):
        if gallery[slot].id == 0:
            return slot
        if gallery[slot].estimate.time_s < gallery[oldest].estimate.time_s:
            oldest = slot
    return oldest
