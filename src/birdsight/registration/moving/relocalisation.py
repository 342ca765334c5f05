"""Finds a lost camera again. One instant only suggests places; each is then followed, without touching the map.

A moving camera in a belief, from when it is found until it is lost.
A camera's states from when it is found until it is lost, smoothed with hindsight.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from birdsight.core import Array, moved_pose
from birdsight.measurement import VIEW
from birdsight.registration.moving import state as rider
from birdsight.registration.moving.association import Frame
from birdsight.registration.moving.observations import Shot, own_motion
from birdsight.registration.moving.state import HEADING, SEEN, SIZE, Belief, Onlookers, Rider, X, Y
from birdsight.registration.single_frame.layout import Fitter
from birdsight.registration.single_frame.observations import MOST_SPOTS, SPOT, Spots, looks_alike
from birdsight.registration.single_frame.search import pair_guesses

WIDEST_M, WIDEST_RAD = 0.6, np.radians(4)  # standard deviations past which a frame is not placed
UNNOTICED_S, SETTLING_S = 1.5, 0.7


@dataclass(eq=False)
class Journey:
    time_s: list[float] = field(default_factory=list)
    states: list[Array] = field(default_factory=list)  # each as it was known just before the next frame
    foretold: list[Array] = field(default_factory=list)  # for the next frame
    gains: list[Array] = field(default_factory=list)
    spreads: list[tuple[float, float]] = field(default_factory=list)  # metres and radians
    found: bool = True  # by a search, whose first guess is rough
    sharing: float = 1.0  # lately, the share of its people whom other cameras see too
    trusted: int = 0  # frames, up to the last at which it shared enough
    strayed: bool = False  # it ended lost or elsewhere, which it was some time before that showed

    def share(self, shared: int, boxes: int, weight: float, enough: float) -> None:
        self.sharing += weight * (shared / boxes - self.sharing)
        if min(self.sharing, shared / boxes) >= enough and shared >= min(boxes, 2):
            self.trusted = len(self.time_s) + 1

    def note(self, time_s: float, state: Array, covariance: Array, transition: Array, noise: Array) -> None:
        """The frame at `time_s`, as the camera goes on to the next."""
        cross = transition @ covariance
        self.time_s.append(time_s)
        self.states.append(state.copy())
        self.foretold.append(transition @ state)
        gain = np.linalg.solve(cross @ transition.T + noise + 1e-10 * np.eye(SIZE), cross).T
        self.gains.append(gain.astype(np.float32))
        self.spreads.append(spread_of(covariance))

    def forget_past(self) -> None:
        """Keeps its first frame and its last."""
        for column in (self.time_s, self.states, self.foretold, self.gains, self.spreads):
            del column[1:-1]

    def change_frame(self) -> None:
        """The errors before and after are measured from different cameras, so the later say nothing of the earlier."""
        if self.gains:
            self.gains[-1][:] = 0

    def smoothed(self) -> Array:
        """(F, SIZE), by Rauch, Tung and Striebel's pass over the camera's own part of the belief."""
        states = np.array(self.states)
        for k in range(len(states) - 2, -1, -1):
            states[k] += self.gains[k] @ (states[k + 1] - self.foretold[k])
        return states

    def sure(self) -> Array:
        metres, radians = np.array(self.spreads).T
        sure: Array = (metres < WIDEST_M) & (radians < WIDEST_RAD)
        if self.strayed:
            sure &= np.array(self.time_s) < self.time_s[min(self.trusted, len(sure) - 1)] - UNNOTICED_S
        sure &= np.array(self.time_s) >= self.time_s[0] + SETTLING_S * self.found
        return sure


def spread_of(covariance: Array) -> tuple[float, float]:
    return float(abs(covariance[X, X] + covariance[Y, Y]) ** 0.5), float(abs(covariance[HEADING, HEADING]) ** 0.5)


MOTION_TAIL = 4.0
LOST_M, LOST_RAD = 1.0, np.radians(8)  # standard deviations


@dataclass(eq=False)
class Ride:
    rider: Rider
    belief: Belief
    slot: int
    time_s: float  # of its last frame
    journey: Journey = field(default_factory=Journey)
    nats: float = 0.0  # lately, for its being where it is thought to be

    @property
    def state(self) -> tuple[Array, Array]:
        return self.belief.camera(self.slot)

    @property
    def lost(self) -> bool:
        metres, radians = spread_of(self.state[1])
        return metres > LOST_M or radians > LOST_RAD

    def advance(self, shot: Shot, time_s: float) -> None:
        step_s, before = time_s - self.time_s, self.rider.view(self.state[0])
        self.belief.move_camera(self.slot, *self.note(step_s))
        self.time_s = time_s
        for slopes, errors in own_motion(shot, self.state[0], before, step_s):
            self.belief.update(self.slot * SIZE + np.arange(SIZE), slopes, errors, MOTION_TAIL)

    def note(self, step_s: float) -> tuple[Array, Array]:
        """Writes the last frame into the journey. Gives the transition and noise of the step to the next."""
        motion = self.rider.motion(step_s)
        self.journey.note(self.time_s, *self.state, *motion)
        return motion

    def frame(self, shot: Shot, stature_m: float) -> Frame:
        state, columns = self.state[0], self.slot * SIZE + np.arange(SEEN.stop)
        return Frame(self.rider.view(state), columns, rider.from_unknowns(state), shot.boxes, shot.trust, stature_m)


SEARCH_EVERY_S = 0.55
GUESS_COVARIANCE = np.diag([0.4, 0.4, 0.06]) ** 2  # x, y and heading
FRESH_M, LEAST_FRESH = 0.5, 0.1  # people who have walked this far are new evidence, and those who stand a little
ENOUGH, MARGIN = 10.0, 7.0  # nats, with the cost of the search taken off
WORTH_FOLLOWING, HOPELESS = -6.0, -10.0
MOST_TRIALS = 3
SAME_M, SAME_RAD = 1.2, 0.15


@dataclass(eq=False)
class Trial:
    ride: Ride
    tracklets: dict[int, int] = field(default_factory=dict)  # by the person's name


@dataclass(eq=False)
class Finder:
    rider: Rider
    stature_m: float
    trials: list[Trial] = field(default_factory=list)
    searched_s: float = -np.inf

    def offer(self, shot: Shot, time_s: float, others: Onlookers) -> Ride | None:
        """The camera's ride so far, once it is sure."""
        for trial in self.trials:
            self._follow(trial, shot, time_s, others)
        self.trials = [each for each in self.trials if each.ride.nats > HOPELESS and not each.ride.lost]
        if time_s >= self.searched_s + SEARCH_EVERY_S and min(len(shot.boxes), len(others.people)) > 1:
            self.searched_s = time_s
            self.trials += [Trial(ride) for ride in self._guesses(shot, time_s, others)]
        kept: list[Trial] = []
        for trial in sorted(self.trials, key=lambda each: -each.ride.nats - 2 * bool(each.tracklets)):
            if len(kept) < MOST_TRIALS and not any(same_place(trial.ride, other.ride) for other in kept):
                kept.append(trial)
        self.trials = kept
        if (
            not kept
            or not kept[0].tracklets
            or kept[0].ride.nats < max([ENOUGH, *(each.ride.nats + MARGIN for each in kept[1:])])
        ):
            return None
        self.trials = []
        return kept[0].ride

    def _follow(self, trial: Trial, shot: Shot, time_s: float, others: Onlookers) -> None:
        ride, step_s = trial.ride, time_s - trial.ride.time_s
        ride.advance(shot, time_s)
        if not len(shot.boxes):
            return
        belief, seen = ride.belief, ride.frame(shot, self.stature_m)
        belief.set_people(others.mean, others.covariance)
        tracklets = np.array([trial.tracklets.get(name, -1) for name in others.people["name"].tolist()], int)
        pairs = seen.pairs(belief, shot.nats(seen.ray, others.people, tracklets, continuing=False))
        seen.correct(belief, pairs, step_s)
        belief.keep_people(np.zeros(len(others.people), bool))
        trial.tracklets |= zip(others.people["name"][pairs.person].tolist(), shot.tracklet[pairs.box], strict=True)
        ride.nats += pairs.nats * np.clip(others.speed_m_s * step_s / FRESH_M, LEAST_FRESH * min(step_s / 0.2, 1), 1)

    def _guesses(self, shot: Shot, time_s: float, others: Onlookers) -> list[Ride]:
        start = self.rider.start
        own = Spots.of(start.view, np.zeros(len(shot.boxes), int), shot.boxes, shot.joints)
        if len(own.row) < 2:
            return []
        best = np.argsort(others.covariance[:, 0, 0] + others.covariance[:, 1, 1])[: 2 * MOST_SPOTS]
        people, last = np.zeros(len(best), SPOT), others.people[best]
        people["mean"], people["covariance"] = others.mean[best, :3], others.covariance[best, :3, :3]
        people["facing"] = 4 * last["facing"]
        camera = np.repeat([0, 1], [len(people), len(own.spots)])
        looks = looks_alike(np.concatenate([last["looks"], shot.looks[own.row]]), camera)
        # The map is a first camera, which has no picture that people could be missing from.
        views = np.concatenate([np.zeros(1, VIEW), own.views], dtype=VIEW)
        both = Spots(views, camera, np.concatenate([people, own.spots], dtype=SPOT), looks, self.stature_m, camera)
        rides = []
        for nats, place in pair_guesses(both, Fitter(both))[0, 1][:MOST_TRIALS]:
            if nats > WORTH_FOLLOWING:
                rides.append(Ride(replace(self.rider), Belief(1), 0, time_s, nats=nats))
                rides[-1].belief.set_camera(
                    0, *self.rider.first_state(moved_pose(start.pose, *place), GUESS_COVARIANCE)
                )
        return rides


def same_place(first: Ride, second: Ride) -> bool:
    apart = first.state[0] - second.state[0]
    return bool(np.hypot(*apart[:2]) < SAME_M and abs(np.exp(1j * apart[HEADING]) - 1) < SAME_RAD)
