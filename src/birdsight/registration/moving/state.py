"""One Gaussian over the moving cameras and the people. Cameras come first, each in a place of its own.

Who the people of the belief are: which camera last saw each, when, on which tracklet, and how they looked.
A moving camera's part of the filter's state, and how that changes from one of its frames to the next.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from birdsight.core import Array, Camera, pose_angles, pose_from_angles
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate, initial_estimate, set_unified_lens
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.graph import on_own_floor

# Angles are in radians. Each of the first six has a rate, which is its mean since the frame before.
X, Y, Z, HEADING, PITCH, ROLL, LOG_FOCAL, BEND = range(8)
POSE, SEEN, RATES, SIZE = slice(0, 6), slice(0, 8), slice(8, 14), 14
VX, VY, TURNING = 8 + X, 8 + Y, 8 + HEADING

MEMORY_S = np.array([3.0, 3.0, 0.3, 1.5, 0.3, 0.3])  # of each rate
# Standard deviations of the rates. They start lively, and adapt: a tripod pans, a robot drives, a head also nods.
FIRST_PACE = np.array([0.8, 0.8, 0.02, 0.4, 0.02, 0.02])
SLOWEST_PACE = np.array([0.1, 0.1, 0.002, 0.12, 0.002, 0.002])
FASTEST_PACE = np.array([2.0, 2.0, 0.2, 1.5, 0.5, 0.4])
ADAPTING_S = 4.0
GIVEN_MOUNT_SPREAD, FITTED_MOUNT_SPREAD = (0.01, 0.005, 0.005), (0.15, 0.025, 0.025)  # height, pitch and roll
FITTED_LENS_SPREAD = (0.2, 0.08)


@dataclass(eq=False)
class Rider:
    start: Estimate  # on its own floor
    pace: Array = field(default_factory=FIRST_PACE.copy)

    @classmethod
    def of_fixed(cls, camera: Camera) -> "Rider":
        """A fixed camera is looked for like a moving one, on a map that has drifted away from it."""
        start = initial_estimate(Tracklets.empty(camera.name, camera.image_size), camera).fixing(unknown.MOUNT)
        return cls(start.posed(on_own_floor(camera.stays()[0][2])))

    def first_state(self, world_from_camera: Array, place_covariance: Array) -> tuple[Array, Array]:
        """Mean and covariance, from a pose and the covariance of its x, y and heading."""
        view, free, mean, spread = self.start.view[0], self.start.free, np.zeros(SIZE), np.zeros(SIZE)
        mean[SEEN] = (
            *world_from_camera[:3, 3],
            *np.radians(pose_angles(world_from_camera)),
            np.log(view["fx"]),
            view["bend"],
        )
        spread[[Z, PITCH, ROLL]] = FITTED_MOUNT_SPREAD if free[unknown.Z] else GIVEN_MOUNT_SPREAD
        spread[[LOG_FOCAL, BEND]] = np.multiply(FITTED_LENS_SPREAD, free[unknown.LOG_FOCAL])
        spread[RATES] = self.pace
        covariance = np.diag(spread**2)
        covariance[np.ix_([X, Y, HEADING], [X, Y, HEADING])] = place_covariance
        return mean, covariance

    def view(self, state: Array) -> Array:
        view, pose = self.start.view.copy(), pose_of(state)
        view["rotation"], view["position_m"] = pose[:3, :3], pose[:3, 3]
        if self.start.free[unknown.LOG_FOCAL]:
            set_unified_lens(view, np.exp(state[LOG_FOCAL]), state[BEND])
        return view

    def motion(self, step_s: float) -> tuple[Array, Array]:
        """The transition and its noise."""
        kept = np.exp(-step_s / MEMORY_S)
        pushes = np.vstack([step_s * np.eye(6), np.zeros((2, 6)), np.eye(6)])
        transition = np.eye(SIZE)
        transition[:, RATES] = pushes * kept
        return transition, pushes * self.pace**2 * (1 - kept**2) @ pushes.T

    def adapt(self, state: Array, covariance: Array, step_s: float) -> None:
        """With the right pace, the rates found are as large as what the measurements took off their variance."""
        explained = np.maximum(self.pace**2 - np.diag(covariance)[RATES], 0.02 * self.pace**2)
        excess = np.clip(state[RATES] ** 2 / explained - 1, -1, 4)
        self.pace = np.clip(self.pace * np.exp(excess * min(step_s / ADAPTING_S, 0.2) / 2), SLOWEST_PACE, FASTEST_PACE)


def pose_of(state: Array) -> Array:
    return pose_from_angles(state[:3], *np.degrees(state[HEADING : ROLL + 1]))


def from_unknowns(state: Array) -> Array:
    """(UNKNOWNS, 8) turns slopes by the bundle adjustment's unknowns into slopes by the state."""
    mixing = np.zeros((unknown.UNKNOWNS, BEND + 1))
    mixing[[unknown.X, unknown.Y, unknown.Z, unknown.HEADING], [X, Y, Z, HEADING]] = 1
    mixing[[unknown.LOG_FOCAL, unknown.BEND], [LOG_FOCAL, BEND]] = 1
    mixing[:2, PITCH] = -np.sin(state[HEADING]), np.cos(state[HEADING])
    mixing[:3, ROLL] = pose_of(state)[:3, 2]
    return mixing


PLACE, STATURE, VELOCITY, PERSON_SIZE = slice(0, 2), 2, slice(3, 5), 5
WALKING_M_S, WALKING_MEMORY_S = 0.9, 3.0  # the standard deviation of a velocity along one axis, and how long it lasts
STANDING_SHARE = 0.3  # of a walker's changes of velocity, for somebody who stands: they are what holds a map steady


class Belief:
    def __init__(self, cameras: int) -> None:
        self.first_person = cameras * SIZE
        self.mean, self.covariance = np.zeros(self.first_person), np.zeros((self.first_person,) * 2)

    @property
    def people(self) -> Array:
        """(M, PERSON_SIZE) a view of the mean."""
        return self.mean[self.first_person :].reshape(-1, PERSON_SIZE)

    @property
    def person_rows(self) -> Array:
        return np.arange(self.first_person, len(self.mean)).reshape(-1, PERSON_SIZE)

    def camera(self, slot: int) -> tuple[Array, Array]:
        """Views of its mean and covariance."""
        rows = _rows(slot)
        return self.mean[rows], self.covariance[rows, rows]

    def set_camera(self, slot: int, mean: Array | float, covariance: Array | float) -> None:
        rows = _rows(slot)
        self.covariance[rows] = self.covariance[:, rows] = 0
        self.mean[rows], self.covariance[rows, rows] = mean, covariance

    def move_camera(self, slot: int, transition: Array, noise: Array) -> None:
        rows = _rows(slot)
        self.mean[rows] = transition @ self.mean[rows]
        self.covariance[rows] = transition @ self.covariance[rows]
        self.covariance[:, rows] = self.covariance[:, rows] @ transition.T
        self.covariance[rows, rows] += noise

    def move_people(self, step_s: float) -> None:
        place, velocity = self.person_rows[:, PLACE].ravel(), self.person_rows[:, VELOCITY].ravel()
        kept = np.exp(-step_s / WALKING_MEMORY_S)
        for table in (self.mean, self.covariance, self.covariance.T):
            table[place] += step_s * (1 + kept) / 2 * table[velocity]
            table[velocity] *= kept
        speed2 = (self.mean[velocity] ** 2 + self.covariance[velocity, velocity]).reshape(-1, 2).sum(axis=1).repeat(2)
        noise = WALKING_M_S**2 * (1 - kept**2) * np.clip(speed2 / 0.6, STANDING_SHARE, 1.5)
        self.covariance[velocity, velocity] += noise
        self.covariance[place, place] += noise * step_s**2 / 3
        self.covariance[place, velocity] += noise * step_s / 2
        self.covariance[velocity, place] += noise * step_s / 2

    def update(self, columns: Array, slopes: Array, errors: Array, tail: float) -> None:
        """Measurements in standard deviations, whose (R, K) slopes are by those columns. Outliers count for less."""
        cross = slopes @ self.covariance[columns]
        spread = cross[:, columns] @ slopes.T
        surprise = errors**2 / (np.diag(spread) + 1)
        gain = cho_solve(
            cho_factor(spread + np.diag(1 + surprise / tail), check_finite=False), cross, check_finite=False
        )
        self.mean += errors @ gain
        self.covariance -= cross.T @ gain
        self.covariance = (self.covariance + self.covariance.T) / 2

    def add_people(self, mean: Array, covariance: Array, columns: Array, slopes: Array) -> None:
        """(N, 3) places and statures, whose errors have these (N, 3, K) slopes by those of the columns."""
        count, size = len(mean), len(self.mean)
        mixing = np.pad(slopes, ((0, 0), (0, 2), (0, 0))).reshape(count * PERSON_SIZE, len(columns))
        cross = mixing @ self.covariance[columns]
        self.covariance = np.block([[self.covariance, cross.T], [cross, cross[:, columns] @ mixing.T]])
        self.mean = np.concatenate([self.mean, np.pad(mean, ((0, 0), (0, 2))).ravel()])
        rows = np.arange(size, len(self.mean)).reshape(count, PERSON_SIZE)
        self.covariance[rows[:, :3, None], rows[:, None, :3]] += covariance
        self.covariance[rows[:, VELOCITY], rows[:, VELOCITY]] += WALKING_M_S**2

    def set_people(self, mean: Array, covariance: Array) -> None:
        """In a belief that has none, and independent of all else."""
        self.mean, self.covariance = np.append(self.mean, mean), np.pad(self.covariance, (0, mean.size))
        self.covariance[self.person_rows[:, :, None], self.person_rows[:, None]] = covariance

    def keep_people(self, keep: Array) -> None:
        if not keep.all():
            rows = np.concatenate([np.arange(self.first_person), self.person_rows[keep].ravel()])
            self.mean, self.covariance = self.mean[rows], self.covariance[np.ix_(rows, rows)]

    def anchor(self, slot: int) -> None:
        """From now on, the frame's errors are those of this camera. No mean changes."""
        anchor = slot * SIZE + np.array([X, Y, HEADING])
        drag = self._drag(complex(*self.mean[anchor[:2]]))
        self.covariance -= drag @ self.covariance[anchor]
        self.covariance -= self.covariance[:, anchor] @ drag.T

    def move_frame(self, turn: complex, shift_m: complex) -> None:
        places, vectors, headings = self._directed()
        for table in (self.mean, self.covariance, self.covariance.T):
            turned = turn * (table[vectors] + 1j * table[vectors + 1])
            table[vectors], table[vectors + 1] = turned.real, turned.imag
        self.mean[places] += shift_m.real
        self.mean[places + 1] += shift_m.imag
        self.mean[headings] += np.angle(turn)

    def loosen_frame(self, covariance: Array, pivot: complex) -> None:
        """Adds an error of the whole map, in x, y and heading about the pivot."""
        self.covariance += self._drag(pivot) @ covariance @ self._drag(pivot).T

    def _drag(self, pivot: complex) -> Array:
        """(D, 3) how the mean follows the whole map's x, y and heading."""
        (places, vectors, headings), drag = self._directed(), np.zeros((len(self.mean), 3))
        drag[places, 0] = drag[places + 1, 1] = drag[headings, 2] = 1
        drag[vectors, 2], drag[vectors + 1, 2] = -self.mean[vectors + 1], self.mean[vectors]
        drag[places, 2] += pivot.imag
        drag[places + 1, 2] -= pivot.real
        return drag

    def _directed(self) -> tuple[Array, Array, Array]:
        """The x rows of all places, those of all places and velocities, and the rows of all headings."""
        cameras, people = np.arange(0, self.first_person, SIZE), self.person_rows[:, 0]
        vectors = np.concatenate([cameras, people, cameras + VX, people + VELOCITY.start])
        return np.concatenate([cameras, people]), vectors, cameras + HEADING


def _rows(slot: int) -> slice:
    return slice(slot * SIZE, (slot + 1) * SIZE)


LATELY_S, GONE_S = 0.7, 1.1
MOST_PEOPLE = 150  # the belief costs their square, and more would place no camera better
SETTLED_S = 0.3  # after this, somebody's velocity is known well enough to tell whether two cameras see one person
SAME_PERSON, CLEARLY = 0.0, 0.5  # nats over chance, and over any rival
# How densely other people lie in place, stature and velocity, and how far two views of one person differ in those.
STRANGERS = 0.15 / 0.25 / 5.0
APART = np.array([0.15, 0.15, 0.06, 0.2, 0.2])
NEAR_M = 2.5


class Onlookers(NamedTuple):
    """What the other cameras know of the people, each taken alone."""

    people: Array
    mean: Array
    covariance: Array

    @property
    def speed_m_s(self) -> float:
        return float(np.linalg.norm(self.mean[:, VELOCITY], axis=1).sum() / max(len(self.mean), 1))


class Company:
    def __init__(self, cameras: int, look_size: int) -> None:
        by_camera = [("seen_s", "f8", (cameras,)), ("tracklet", "i8", (cameras,))]
        last_seen = [("looks", "f4", (look_size,)), ("facing", "c16")]
        self.people = np.zeros(0, [*by_camera, ("first_s", "f8"), ("name", "i8"), *last_seen])
        self._named = 0

    def add(self, camera: int, shot: Any, boxes: Array, ray: Array, time_s: float) -> None:
        new = np.zeros(len(boxes), self.people.dtype)
        new["seen_s"], new["tracklet"], new["first_s"] = -np.inf, -1, time_s
        new["name"], self._named = self._named + np.arange(len(new)), self._named + len(new)
        self.people = np.concatenate([self.people, new], dtype=new.dtype)
        self.saw(camera, np.arange(len(self.people) - len(new), len(self.people)), shot, boxes, ray, time_s)

    def saw(self, camera: int, people: Array, shot: Any, boxes: Array, ray: Array, time_s: float) -> None:
        """`boxes` index the shot and its rays."""
        own, tracklets = self.people["tracklet"][:, camera], shot.tracklet[boxes]
        own[(own[:, None] == tracklets).any(axis=1)] = -1
        own[people], self.people["seen_s"][people, camera] = tracklets, time_s
        self.people["looks"][people], self.people["facing"][people] = shot.looks[boxes], (shot.facing * ray)[boxes]

    def forget(self, camera: int) -> None:
        self.people["seen_s"][:, camera], self.people["tracklet"][:, camera] = -np.inf, -1

    def lately(self, time_s: float) -> Array:
        """(M, C) who has lately been seen by which camera."""
        lately: Array = self.people["seen_s"] > time_s - LATELY_S
        return lately

    def known_to_others(self, camera: int, time_s: float) -> Array:
        lately = self.lately(time_s)
        known: Array = lately.sum(axis=1) > lately[:, camera]
        return known

    def onlookers(self, belief: Belief, camera: int, time_s: float) -> Onlookers:
        known = self.known_to_others(camera, time_s)
        rows = belief.person_rows[known]
        return Onlookers(self.people[known], belief.mean[rows], belief.covariance[rows[:, :, None], rows[:, None]])

    def prune(self, belief: Belief, time_s: float) -> None:
        keep = self.people["seen_s"].max(axis=1, initial=-np.inf) > time_s - GONE_S
        self._keep(belief, keep & (np.cumsum(keep) <= MOST_PEOPLE))

    def merge_doubles(self, belief: Belief, camera: int, time_s: float) -> None:
        """Joins each of the camera's people to the one whom another camera clearly sees in their place."""
        lately, place = self.lately(time_s).astype(float), belief.people[:, PLACE] @ (1, 1j)
        own = lately[:, camera] > 0
        a, b = np.nonzero(own[:, None] & (lately @ lately.T == 0) & (abs(place - place[:, None]) < NEAR_M))
        if not len(a):
            return
        rows, difference = np.hstack([belief.person_rows[a], belief.person_rows[b]]), np.eye(PERSON_SIZE)
        difference = np.hstack([difference, -difference])
        spread = difference @ belief.covariance[rows[:, :, None], rows[:, None]] @ difference.T + np.diag(APART**2)
        gap = belief.mean[rows] @ difference.T
        chi2 = (gap * np.linalg.solve(spread, gap[..., None])[..., 0]).sum(axis=1)
        odds = np.exp(-chi2 / 2) / np.sqrt(np.linalg.det(2 * np.pi * spread)) / STRANGERS
        # Two of other cameras' people are no rivals if they may be one themselves.
        rivals = ((a == a[:, None]) & (lately[b] @ lately[b].T > 0)) | (b == b[:, None])
        settled = np.maximum(self.people["first_s"][a], self.people["first_s"][b]) <= time_s - SETTLED_S
        sure = np.flatnonzero(
            settled & (odds > np.exp(SAME_PERSON)) & (odds > np.exp(CLEARLY) * (rivals @ odds - odds))
        )
        sure = sure[np.argsort(-odds[sure])]
        sure = sure[np.unique(a[sure], return_index=True)[1]]
        if len(sure):
            slopes = block_diag(*[difference / APART[:, None]] * len(sure))
            belief.update(rows[sure].ravel(), slopes, -(gap[sure] / APART).ravel(), np.inf)
            self._absorb(belief, np.minimum(a, b)[sure], np.maximum(a, b)[sure])

    def _absorb(self, belief: Belief, older: Array, younger: Array) -> None:
        seen_s, tracklet = self.people["seen_s"], self.people["tracklet"]
        tracklet[older] = np.where(seen_s[younger] > seen_s[older], tracklet[younger], tracklet[older])
        seen_s[older] = np.maximum(seen_s[older], seen_s[younger])
        self._keep(belief, ~np.isin(np.arange(len(self.people)), younger))

    def _keep(self, belief: Belief, keep: Array) -> None:
        belief.keep_people(keep)
        self.people = self.people[keep]
