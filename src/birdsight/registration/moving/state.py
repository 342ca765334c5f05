"""The joint state of the EKF-SLAM, and its motion models.

Cameras and people have velocities that decay: integrated Ornstein-Uhlenbeck processes. A camera's height and tilt also
return to those of its mount. Odometry and the background's homography measure its rates, with systematic errors that
are part of the state.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from birdsight.core import Array, Camera, Sim2, pose_angles, pose_from_angles
from birdsight.measurement import WALKING_SPREAD_M_S, rough_rays
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate, initial_estimate, set_unified_lens
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.graph import on_own_floor
from birdsight.registration.moving.observations import GRID, Observation, warp
from birdsight.registration.moving.worn import Worn

# A camera's block. Angles are in radians. Each of the first six has a rate, which is its mean since the frame before.
X, Y, Z, HEADING, PITCH, ROLL, LOG_FOCAL, BEND, VX, VY, VZ, YAW_RATE, PITCH_RATE, ROLL_RATE = range(14)
# Then the usual height, pitch and roll. The biases are odometry's errors in the length and the direction of a step, in
# the size of a turn and in turning while it should not, and last how much nearer than usual the background is.
MOUNT, BIASES, SIZE = slice(14, 17), slice(17, 22), 22
POSE, STANCE = [X, Y, HEADING], [Z, PITCH, ROLL]
RATES, ANGULAR_RATES = slice(VX, MOUNT.start), slice(YAW_RATE, MOUNT.start)
PLACE, VELOCITY, PERSON_SIZE = slice(0, 2), slice(3, 5), 5  # a person's block, with the stature between them

# Tuned on simulated robots, and on terrace with panning cameras. Spreads are standard deviations.
ADAPTING_S = 4.0
# In m/s and rad/s. Rates start lively, and adapt within limits: a tripod pans, a robot drives, a head also nods.
RATE_SPREAD_LIMITS = (0.1, 0.1, 0.002, 0.12, 0.002, 0.002), (2.0, 2.0, 0.2, 1.5, 0.5, 0.4)
GIVEN_MOUNT_SPREAD = (0.01, 0.005, 0.005)  # height, pitch and roll
MOUNT_MEMORY_S = 1.5
FITTED_LENS_SPREAD = (0.2, 0.08)  # the logarithm of the focal length, and the bend
WALKING_MEMORY_S = 3.0
STANDING_SHARE = 0.3  # of a walker's process noise, for somebody who stands: they are what holds a map steady
DOF = 3.0  # of the Student's t that weights each residual
EGO_DOF = 4.0
BIAS_SPREAD, BIAS_MEMORY_S = np.array([0.03, 0.015, 0.025, 0.003, 0.02]), 600.0
SLIP, CREEP = 0.025, 0.004  # what is left of odometry's error: a share of each rate, and the least, in m/s and rad/s
PICTURE_SLIP, PICTURE_NOISE_RAD = 0.05, 0.001
FOCAL_SHARE = 0.85  # of a focal length's error, that goes into a turn
FREE_TURN_RAD_S = 20.0  # where the picture tells a turn; expecting small ones would lengthen the lens
NEARNESS = 0.18  # one over the background's usual distance in metres
# What a step ahead and a step to the left look like, in heading, pitch, roll and zoom. The floor is the nearest part.
PARALLAX = np.array([(0, 1.0), (-0.25, 0), (0, 0.3), (1.0, 0)])
PARALLAX_RAD_M = np.array([0.05, 0.04, 0.05, 0.07])  # the spread about that, for each metre
PLACED, LOST = (0.6, np.radians(4)), (1.0, np.radians(8))  # spreads of place and heading that end each
SETTLING_S = 0.7  # after relocalisation, whose first pose is rough
CARRIED_S = 1.5  # after its last odometry
OVERLAP_MEMORY_S, LEAST_OVERLAP = 1.5, 0.5  # a camera that shares fewer of its people for that long is doubted


class Dynamics(NamedTuple):
    rate_memory_s: Array
    rate_spread: Array
    mount_spread: tuple[float, float, float]  # where it is not given


STEADY = Dynamics(
    np.array([3, 3, 0.3, 1.5, 0.3, 0.3]), np.array([0.8, 0.8, 0.02, 0.4, 0.02, 0.02]), (0.15, 0.025, 0.025)
)
WORN = Dynamics(np.array([2, 2, 0.2, 0.6, 0.3, 0.2]), np.array([0.6, 0.6, 0.05, 0.9, 0.17, 0.1]), (0.12, 0.06, 0.03))


def dynamics(prior: Estimate) -> Dynamics:
    return WORN if isinstance(prior, Worn) else STEADY


class JointState:
    """One Gaussian over the moving cameras and the people. Cameras come first, each in a slot of its own."""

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

    def set_camera(self, rows: slice, mean: Array | float, covariance: Array | float) -> None:
        self.covariance[rows] = self.covariance[:, rows] = 0
        self.mean[rows], self.covariance[rows, rows] = mean, covariance

    def predict_camera(self, rows: slice, transition: Array, noise: Array) -> None:
        self.mean[rows] = transition @ self.mean[rows]
        self.covariance[rows] = transition @ self.covariance[rows]
        self.covariance[:, rows] = self.covariance[:, rows] @ transition.T
        self.covariance[rows, rows] += noise

    def predict_people(self, step_s: float) -> None:
        place, velocity = self.person_rows[:, PLACE].ravel(), self.person_rows[:, VELOCITY].ravel()
        decay = np.exp(-step_s / WALKING_MEMORY_S)
        for table in (self.mean, self.covariance, self.covariance.T):
            table[place] += step_s * (1 + decay) / 2 * table[velocity]
            table[velocity] *= decay
        speed2 = (self.mean[velocity] ** 2 + self.covariance[velocity, velocity]).reshape(-1, 2).sum(axis=1).repeat(2)
        noise = WALKING_SPREAD_M_S**2 * (1 - decay**2) * np.clip(speed2 / 0.6, STANDING_SHARE, 1.5)
        self.covariance[velocity, velocity] += noise
        self.covariance[place, place] += noise * step_s**2 / 3
        self.covariance[place, velocity] += noise * step_s / 2
        self.covariance[velocity, place] += noise * step_s / 2

    def update(self, columns: Array, jacobian: Array, residuals: Array, dof: float) -> None:
        """The robust Kalman update, from whitened residuals and their (R, K) Jacobian by those columns."""
        cross = jacobian @ self.covariance[columns]
        predicted = cross[:, columns] @ jacobian.T
        innovation = predicted + np.diag(1 + residuals**2 / (np.diag(predicted) + 1) / dof)
        gain = cho_solve(cho_factor(innovation, check_finite=False), cross, check_finite=False)
        self.mean += residuals @ gain
        self.covariance -= cross.T @ gain
        self.covariance = (self.covariance + self.covariance.T) / 2

    def add_people(self, mean: Array, covariance: Array, columns: Array, jacobian: Array) -> None:
        """State augmentation with (N, 3) places and statures, which have this (N, 3, K) Jacobian by the columns."""
        count, size = len(mean), len(self.mean)
        jacobian = np.pad(jacobian, ((0, 0), (0, 2), (0, 0))).reshape(count * PERSON_SIZE, len(columns))
        cross = jacobian @ self.covariance[columns]
        self.covariance = np.block([[self.covariance, cross.T], [cross, cross[:, columns] @ jacobian.T]])
        self.mean = np.concatenate([self.mean, np.pad(mean, ((0, 0), (0, 2))).ravel()])
        rows = np.arange(size, len(self.mean)).reshape(count, PERSON_SIZE)
        self.covariance[rows[:, :3, None], rows[:, None, :3]] += covariance
        self.covariance[rows[:, VELOCITY], rows[:, VELOCITY]] += WALKING_SPREAD_M_S**2

    def set_people(self, mean: Array, covariance: Array) -> None:
        """In a state that has none, and independent of all else."""
        self.mean, self.covariance = np.append(self.mean, mean), np.pad(self.covariance, (0, mean.size))
        self.covariance[self.person_rows[:, :, None], self.person_rows[:, None]] = covariance

    def keep_people(self, keep: Array) -> None:
        if not keep.all():
            rows = np.concatenate([np.arange(self.first_person), self.person_rows[keep].ravel()])
            self.mean, self.covariance = self.mean[rows], self.covariance[np.ix_(rows, rows)]

    def fix_gauge(self, anchor: slice, members: Array) -> None:
        """From now on, the errors of these blocks are relative to that camera's place and heading. No mean changes."""
        rows = anchor.start + np.array(POSE)
        jacobian = self.gauge_jacobian(complex(*self.mean[rows[:2]]), members)
        self.covariance -= jacobian @ self.covariance[rows]
        self.covariance -= self.covariance[:, rows] @ jacobian.T

    def loosen(self, pivot: complex, members: Array, covariance: Array) -> None:
        """These blocks may together be off by an x, y and heading that have this covariance."""
        jacobian = self.gauge_jacobian(pivot, members)
        self.covariance += jacobian @ covariance @ jacobian.T

    def move_frame(self, change: Sim2, members: Array | None = None) -> None:
        places, vectors, headings = self._planar_rows(members)
        for table in (self.mean, self.covariance, self.covariance.T):
            turned = change.turn / abs(change.turn) * (table[vectors] + 1j * table[vectors + 1])
            table[vectors], table[vectors + 1] = turned.real, turned.imag
        self.mean[places] += change.shift_m.real
        self.mean[places + 1] += change.shift_m.imag
        self.mean[headings] += np.angle(change.turn)

    def gauge_jacobian(self, pivot: complex, members: Array | None = None) -> Array:
        """(D, 3) of the mean, by a common x, y and heading about the pivot. `members` are the blocks' first rows."""
        (places, vectors, headings), jacobian = self._planar_rows(members), np.zeros((len(self.mean), 3))
        jacobian[places, 0] = jacobian[places + 1, 1] = jacobian[headings, 2] = 1
        jacobian[vectors, 2], jacobian[vectors + 1, 2] = -self.mean[vectors + 1], self.mean[vectors]
        jacobian[places, 2] += pivot.imag
        jacobian[places + 1, 2] -= pivot.real
        return jacobian

    def _planar_rows(self, members: Array | None) -> tuple[Array, Array, Array]:
        """The x rows of the places, those of the places and velocities, and the rows of the headings."""
        if members is None:
            members = np.append(np.arange(0, self.first_person, SIZE), self.person_rows[:, 0])
        cameras, people = members[members < self.first_person], members[members >= self.first_person]
        return members, np.concatenate([members, cameras + VX, people + VELOCITY.start]), cameras + HEADING


@dataclass(eq=False)
class CameraTrack:
    """A moving camera in a joint state."""

    prior: Estimate  # its lens and mount, on its own floor
    time_s: float  # of its last frame
    rate_spread: Array
    settled_s: float = -np.inf
    state: JointState = field(default_factory=lambda: JointState(1))
    rows: slice = field(default_factory=lambda: slice(0, SIZE))
    overlap: float = 1.0  # lately, the share of its people whom other cameras see too
    trusted_s: float = -np.inf  # when it last shared enough
    odometry_s: float = -np.inf  # when it last had any

    @classmethod
    def at(cls, prior: Estimate, world_from_camera: Array, place_covariance: Array, time_s: float) -> "CameraTrack":
        """In a state of its own, with this covariance of x, y and heading."""
        track, view, spread = cls(prior, time_s, dynamics(prior).rate_spread), prior.view[0], np.zeros(SIZE)
        angles = np.radians(pose_angles(world_from_camera))
        track.mean[:VX] = *world_from_camera[:3, 3], *angles, np.log(view["fx"]), view["bend"]
        track.mean[MOUNT] = track.mean[STANCE]
        spread[MOUNT] = dynamics(prior).mount_spread if prior.free[unknown.Z] else GIVEN_MOUNT_SPREAD
        spread[[LOG_FOCAL, BEND]] = np.multiply(FITTED_LENS_SPREAD, prior.free[unknown.LOG_FOCAL])
        spread[RATES], spread[BIASES] = track.rate_spread, BIAS_SPREAD
        root = np.diag(spread)
        root[STANCE] = root[MOUNT]
        root[STANCE, STANCE] = track.rate_spread[STANCE] * np.sqrt(
            dynamics(prior).rate_memory_s[STANCE] * MOUNT_MEMORY_S
        )
        track.covariance[:] = root @ root.T
        track.covariance[np.ix_(POSE, POSE)] = place_covariance
        return track

    @property
    def place(self) -> complex:
        return complex(self.mean[X], self.mean[Y])

    @property
    def is_worn(self) -> bool:
        return isinstance(self.prior, Worn)

    @property
    def carried(self) -> bool:
        """By its odometry."""
        return self.odometry_s > self.time_s - CARRIED_S

    @property
    def mean(self) -> Array:
        return self.state.mean[self.rows]

    @property
    def covariance(self) -> Array:
        return self.state.covariance[self.rows, self.rows]

    @property
    def spread(self) -> tuple[float, float]:
        """Of its place and heading."""
        variances = np.diag(self.covariance)
        return float(abs(variances[X] + variances[Y]) ** 0.5), float(abs(variances[HEADING]) ** 0.5)

    @property
    def placed(self) -> bool:
        return (self.carried or self.within(PLACED)) and self.time_s >= self.settled_s

    def within(self, limits: tuple[float, float]) -> bool:
        metres, radians = self.spread
        return bool(metres < limits[0] and radians < limits[1])

    def predict(self, seen: Observation, time_s: float) -> None:
        """Up to this frame, with what it tells of the camera's own motion."""
        step_s, before, columns = time_s - self.time_s, self.mean.copy(), self.rows.start + np.arange(SIZE)
        self.state.predict_camera(self.rows, *self.motion_model(step_s, self.is_worn and seen.has_picture_motion))
        self.time_s, measurements = time_s, []
        if seen.has_odometry:
            self.odometry_s = time_s
        if seen.odometry is not None and np.isfinite(seen.odometry).all():
            measurements.append(odometry_model(seen.odometry, self.mean, step_s))
        if seen.picture_motion is not None and seen.has_picture_motion:
            measurements.append(
                homography_model(seen.picture_motion, view_of(self.prior, before), before, self.mean, step_s)
            )
        for jacobian, residuals, spread in measurements:
            self.state.update(columns, jacobian / spread[:, None], residuals / spread, EGO_DOF)

    def motion_model(self, step_s: float, turns_freely: bool = False) -> tuple[Array, Array]:
        """The transition and the process noise."""
        decay, transition, rates = (
            np.exp(-step_s / dynamics(self.prior).rate_memory_s),
            np.eye(SIZE),
            np.zeros((6, SIZE)),
        )
        rates[:, RATES], pull = np.diag(decay), (1 - decay[STANCE]) / (MOUNT_MEMORY_S + step_s)
        rates[STANCE, STANCE], rates[STANCE, MOUNT] = -pull, np.diag(pull)
        by_rates = np.zeros((SIZE, 6))
        by_rates[:6], by_rates[RATES], transition[RATES] = step_s * np.eye(6), np.eye(6), 0
        spread = np.where(turns_freely & (np.arange(6) == HEADING), FREE_TURN_RAD_S, self.rate_spread)
        noise = by_rates * spread**2 * (1 - decay**2) @ by_rates.T
        transition[BIASES] *= (kept := np.exp(-step_s / BIAS_MEMORY_S))
        noise[BIASES, BIASES] = np.diag(BIAS_SPREAD**2 * (1 - kept**2))
        return transition + by_rates @ rates, noise

    def adapt(self, shared: int, boxes: int, step_s: float) -> None:
        """After an update with so many boxes, of whose people other cameras see `shared`."""
        self.overlap += min(step_s / OVERLAP_MEMORY_S, 1) * (shared / boxes - self.overlap)
        if min(self.overlap, shared / boxes) >= LEAST_OVERLAP and shared >= min(boxes, 2):
            self.trusted_s = self.time_s
        if (
            shared and not self.is_worn
        ):  # with the right noise, the rates found are as large as what the updates took off their variance
            explained = np.maximum(self.rate_spread**2 - np.diag(self.covariance)[RATES], 0.02 * self.rate_spread**2)
            excess = np.clip(self.mean[RATES] ** 2 / explained - 1, -1, 4)
            factor = np.exp(excess * min(step_s / ADAPTING_S, 0.2) / 2)
            self.rate_spread = np.clip(self.rate_spread * factor, *RATE_SPREAD_LIMITS)

    def moved_into(self, state: JointState, slot: int) -> "CameraTrack":
        rows = slice(slot * SIZE, (slot + 1) * SIZE)
        state.set_camera(rows, self.mean, self.covariance)
        return replace(self, state=state, rows=rows)


class Step(NamedTuple):
    """A camera at one frame, as it was known just before the next."""

    time_s: float
    mean: Array
    spread: tuple[float, float]
    map: int
    placed: bool  # on that map
    rate_spread: Array
    adrift: bool = False  # the map was shown, though no fixed camera held it

    @classmethod
    def of(cls, track: CameraTrack, label: int, placed: bool, adrift: bool = False) -> "Step":
        return cls(track.time_s, track.mean.copy(), track.spread, label, placed, track.rate_spread, adrift)


def odometry_model(odometry: Array, mean: Array, step_s: float) -> tuple[Array, Array, Array]:
    """The Jacobian, residuals and noise of a camera's velocity and yaw rate, from its (2, 3) odometry."""
    moved, (longer, skew, wider, drift, _) = odometry[1] - odometry[0], mean[BIASES]
    yaw_rate = np.angle(np.exp(1j * np.radians(moved[2]))) / step_s
    # Into the world, by way of the camera's heading at the frame before.
    turn = np.exp(longer + 1j * (skew + mean[HEADING] - step_s * mean[YAW_RATE] - np.radians(odometry[0, 2])))
    velocity, jacobian = complex(*moved[:2]) / step_s * turn, np.eye(SIZE)[[VX, VY, YAW_RATE]]
    jacobian[:2, HEADING] = velocity.imag, -velocity.real
    jacobian[:2, YAW_RATE] = -step_s * jacobian[:2, HEADING]
    jacobian[:, BIASES][:, :4] = (
        (-velocity.real, velocity.imag, 0, 0),
        (-velocity.imag, -velocity.real, 0, 0),
        (0, 0, -yaw_rate, -1),
    )
    residuals = np.array([velocity.real, velocity.imag, yaw_rate * (1 + wider) + drift]) - mean[[VX, VY, YAW_RATE]]
    return jacobian, residuals, odometry_noise(np.abs([velocity, velocity, yaw_rate]), step_s)


def odometry_noise(rates: Array, step_s: Array | float) -> Array:
    """The spread of rates in m/s or rad/s. Wheels slip in the same way for about a second."""
    return np.asarray((CREEP + SLIP * rates) / np.sqrt(np.minimum(step_s, 1.0)))


def homography_model(
    homography: Array, view: Array, before: Array, mean: Array, step_s: float
) -> tuple[Array, Array, Array]:
    """The same of the background's motion since it had that view and mean."""
    turn, nearness = picture_turns(homography[None], np.arange(2), view, before[None]), NEARNESS + mean[BIASES][-1]
    jacobian, by_velocity = np.zeros((4, SIZE)), step_s * parallax(before[[HEADING]] + turn[:, 0] / 2)[0]
    jacobian[:3, ANGULAR_RATES], jacobian[:, [VX, VY]] = step_s * np.eye(3), nearness * by_velocity
    # A longer lens takes the same shift for less of a turn, and odometry's error in turns is this sensor's too.
    turn[0, 0] *= np.exp(mean[BIASES][2] - FOCAL_SHARE * (mean[LOG_FOCAL] - before[LOG_FOCAL]))
    residuals = turn[0] - jacobian @ mean
    jacobian[0, LOG_FOCAL], jacobian[0, BIASES.start + 2] = FOCAL_SHARE * turn[0, 0], -turn[0, 0]
    jacobian[1, ROLL], jacobian[2, PITCH] = turn[0, 0], -turn[0, 0]  # a turn trades the errors of the two
    jacobian[:, BIASES.stop - 1] = by_velocity @ mean[[VX, VY]]
    jacobian[:, HEADING] = nearness * by_velocity @ (mean[VY], -mean[VX])
    return jacobian, residuals, picture_noise(turn, step_s * np.hypot(mean[[VX]], mean[[VY]]), np.array([step_s]))[0]


def parallax(heading: Array) -> Array:
    """(N, 4, 2) by x and y, of a background that is 1 m away."""
    cos, sin = np.cos(heading), np.sin(heading)
    return np.asarray(PARALLAX @ np.array([(cos, sin), (-sin, cos)]).transpose(2, 0, 1))


def picture_turns(homographies: Array, frames: Array, view: Array, poses: Array) -> Array:
    """(F - 1, 4) changes of heading, pitch, roll and log size between F rising frames, from 0; NaN if not known.

    Homography k leads on from frame k, and stands for the rotation that best fits it. `poses` are at those frames.
    """
    lens, pixels = view.copy(), GRID * (view["width"][0], view["height"][0])
    lens["rotation"], known = np.eye(3), np.isfinite(homographies.sum(axis=1))
    moved = warp(np.where(known[:, None], homographies, np.eye(3).ravel()), pixels)
    rays = rough_rays(lens, moved.reshape(-1, 2)).reshape(len(moved), -1, 3)
    left, _, right = np.linalg.svd((grid := rough_rays(lens, pixels)).T @ rays)
    zoom = np.log(rays.var(axis=1).sum(axis=1) / grid.var(axis=0).sum() + 1e-9) / 2
    before = poses[np.arange(len(frames) - 1).repeat(np.diff(frames))]
    after = rotations(before) @ left @ right
    (x, y, z), level = after[:, :, 2].T, after[:, 2]
    angles = np.column_stack([np.arctan2(y, x), np.arctan2(-z, np.hypot(x, y)), np.arctan2(-level[:, 0], -level[:, 1])])
    turns = np.column_stack([np.angle(np.exp(1j * (angles - before[:, HEADING : ROLL + 1]))), zoom])
    turns[~known] = np.nan
    return np.add.reduceat(turns, frames[:-1]) if len(turns) else turns


def picture_noise(turns: Array, moved_m: Array, step_s: Array) -> Array:
    """(N, 4) the spreads of such turns. The background keeps its shape for about a second."""
    size, moved_m = np.linalg.norm(turns, axis=1), np.maximum(moved_m, abs(turns[:, 3]) / NEARNESS)
    parallax_rad = np.outer(moved_m / np.sqrt(np.minimum(step_s, 1.0)), PARALLAX_RAD_M)
    return np.asarray(PICTURE_NOISE_RAD + PICTURE_SLIP * size[:, None] + parallax_rad)


def rotations(poses: Array) -> Array:
    """(N, 3, 3) world from camera, of N blocks or their first six numbers."""
    (ch, cp, cr), (sh, sp, sr) = (function(poses[:, HEADING : ROLL + 1].T) for function in (np.cos, np.sin))
    right, down = np.array([sh, -ch, 0 * ch]), np.array([-ch * sp, -sh * sp, -cp])
    return np.array([cr * right + sr * down, cr * down - sr * right, [ch * cp, sh * cp, -sp]]).T


def known_prior(camera: Camera) -> Estimate:
    """Of a camera with a lens, and a pose or else a mount."""
    prior = initial_estimate(Tracklets.empty(camera.name, camera.image_size), camera).fixing(unknown.MOUNT)
    return prior.posed(on_own_floor(stays[0][2])) if (stays := camera.stays()) else prior


def pose_of(mean: Array) -> Array:
    return pose_from_angles(mean[:3], *np.degrees(mean[HEADING : ROLL + 1]))


def view_of(prior: Estimate, mean: Array) -> Array:
    view = prior.posed(pose_of(mean)).view
    if prior.free[unknown.LOG_FOCAL]:
        set_unified_lens(view, np.exp(mean[LOG_FOCAL]), mean[BEND])
    return view
