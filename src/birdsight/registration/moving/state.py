"""The joint state of the EKF-SLAM, and its motion models.

Cameras and people have velocities that decay: integrated Ornstein-Uhlenbeck processes. Odometry and the background's
homography measure a camera's rates. Its path is smoothed by Rauch, Tung and Striebel's backward pass (1965), here over
that camera's block of the state alone.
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

# A camera's block. Angles are in radians. Each of the first six has a rate, which is its mean since the frame before.
X, Y, Z, HEADING, PITCH, ROLL, LOG_FOCAL, BEND, VX, VY, VZ, YAW_RATE, PITCH_RATE, ROLL_RATE, SIZE = range(15)
RATES, ANGULAR_RATES = slice(VX, SIZE), slice(YAW_RATE, SIZE)
PLACE, VELOCITY, PERSON_SIZE = slice(0, 2), slice(3, 5), 5  # a person's block, with the stature between them

# Tuned on simulated robots, and on terrace with panning cameras. Spreads are standard deviations.
RATE_MEMORY_S = np.array([3.0, 3.0, 0.3, 1.5, 0.3, 0.3])
# In m/s and rad/s. They start lively, and adapt within limits: a tripod pans, a robot drives, a head also nods.
RATE_SPREAD, ADAPTING_S = np.array([0.8, 0.8, 0.02, 0.4, 0.02, 0.02]), 4.0
RATE_SPREAD_LIMITS = (0.1, 0.1, 0.002, 0.12, 0.002, 0.002), (2.0, 2.0, 0.2, 1.5, 0.5, 0.4)
GIVEN_MOUNT_SPREAD, FITTED_MOUNT_SPREAD = (0.01, 0.005, 0.005), (0.15, 0.025, 0.025)  # height, pitch and roll
FITTED_LENS_SPREAD = (0.2, 0.08)  # the logarithm of the focal length, and the bend
WALKING_MEMORY_S = 3.0
STANDING_SHARE = 0.3  # of a walker's process noise, for somebody who stands: they are what holds a map steady
DOF = 3.0  # of the Student's t that weights each residual
EGO_DOF = 4.0
SLIP, CREEP = 0.06, 0.01  # of odometry: a share of each rate, and the least, in m/s and rad/s
TURN_SLIP = 0.05
PICTURE_SLIP, PICTURE_NOISE_RAD = 0.04, 0.001
PARALLAX_RAD_M = np.array([1, 0.3, 0.15]) / 4.0  # heading, pitch and roll, from driving past a background 4 m away
PLACED, LOST = (0.6, np.radians(4)), (1.0, np.radians(8))  # spreads of place and heading that end each
SETTLING_S = 0.7  # after relocalisation, whose first pose is rough
OVERLAP_MEMORY_S, LEAST_OVERLAP = 1.5, 0.5  # a camera that shares fewer of its people for that long is doubted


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

    def fix_gauge(self, rows: slice) -> None:
        """From now on, errors are relative to this camera's place and heading. No mean changes."""
        anchor = rows.start + np.array([X, Y, HEADING])
        jacobian = self.gauge_jacobian(complex(*self.mean[anchor[:2]]))
        self.covariance -= jacobian @ self.covariance[anchor]
        self.covariance -= self.covariance[:, anchor] @ jacobian.T

    def move_frame(self, change: Sim2) -> None:
        places, vectors, headings = self._planar_rows()
        for table in (self.mean, self.covariance, self.covariance.T):
            turned = change.turn / abs(change.turn) * (table[vectors] + 1j * table[vectors + 1])
            table[vectors], table[vectors + 1] = turned.real, turned.imag
        self.mean[places] += change.shift_m.real
        self.mean[places + 1] += change.shift_m.imag
        self.mean[headings] += np.angle(change.turn)

    def gauge_jacobian(self, pivot: complex) -> Array:
        """(D, 3) of the mean, by the whole map's x, y and heading about the pivot."""
        (places, vectors, headings), jacobian = self._planar_rows(), np.zeros((len(self.mean), 3))
        jacobian[places, 0] = jacobian[places + 1, 1] = jacobian[headings, 2] = 1
        jacobian[vectors, 2], jacobian[vectors + 1, 2] = -self.mean[vectors + 1], self.mean[vectors]
        jacobian[places, 2] += pivot.imag
        jacobian[places + 1, 2] -= pivot.real
        return jacobian

    def _planar_rows(self) -> tuple[Array, Array, Array]:
        """The x rows of all places, those of all places and velocities, and the rows of all headings."""
        cameras, people = np.arange(0, self.first_person, SIZE), self.person_rows[:, 0]
        vectors = np.concatenate([cameras, people, cameras + VX, people + VELOCITY.start])
        return np.concatenate([cameras, people]), vectors, cameras + HEADING


class Step(NamedTuple):
    """What the smoother needs of one frame."""

    time_s: float
    mean: Array  # as it was known just before the next frame
    predicted: Array  # for the next frame
    gain: Array
    spread: tuple[float, float]
    placed: bool


@dataclass(eq=False)
class CameraTrack:
    """A moving camera in a joint state, from when it is found until it is lost."""

    prior: Estimate  # its lens and mount, on its own floor
    time_s: float  # of its last frame
    settled_s: float = -np.inf
    state: JointState = field(default_factory=lambda: JointState(1))
    rows: slice = field(default_factory=lambda: slice(0, SIZE))
    rate_spread: Array = field(default_factory=RATE_SPREAD.copy)
    steps: list[Step] = field(default_factory=list)
    overlap: float = 1.0  # lately, the share of its people whom other cameras see too
    trusted: int = 0  # steps, up to the last at which it shared enough

    @classmethod
    def at(cls, prior: Estimate, world_from_camera: Array, place_covariance: Array, time_s: float) -> "CameraTrack":
        """In a state of its own, with this covariance of x, y and heading."""
        track, view, spread = cls(prior, time_s), prior.view[0], np.zeros(SIZE)
        angles = np.radians(pose_angles(world_from_camera))
        track.mean[:VX] = *world_from_camera[:3, 3], *angles, np.log(view["fx"]), view["bend"]
        spread[[Z, PITCH, ROLL]] = FITTED_MOUNT_SPREAD if prior.free[unknown.Z] else GIVEN_MOUNT_SPREAD
        spread[[LOG_FOCAL, BEND]] = np.multiply(FITTED_LENS_SPREAD, prior.free[unknown.LOG_FOCAL])
        spread[RATES] = RATE_SPREAD
        track.covariance[:] = np.diag(spread**2)
        track.covariance[np.ix_([X, Y, HEADING], [X, Y, HEADING])] = place_covariance
        return track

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
        return self.within(PLACED) and self.time_s >= self.settled_s

    def within(self, limits: tuple[float, float]) -> bool:
        metres, radians = self.spread
        return bool(metres < limits[0] and radians < limits[1])

    def predict(self, seen: Observation, time_s: float) -> None:
        """Up to this frame, with what it tells of the camera's own motion."""
        step_s, before, columns = time_s - self.time_s, self.mean.copy(), self.rows.start + np.arange(SIZE)
        self.state.predict_camera(self.rows, *self.record(step_s))
        self.time_s, measurements = time_s, []
        if seen.odometry is not None and np.isfinite(seen.odometry).all():
            measurements.append(odometry_model(seen.odometry, self.mean, step_s))
        if seen.picture_motion is not None and np.isfinite(seen.picture_motion).all():
            measurements.append(homography_model(seen.picture_motion, view_of(self.prior, before), self.mean, step_s))
        for jacobian, residuals, spread in measurements:
            self.state.update(columns, jacobian / spread[:, None], residuals / spread, EGO_DOF)

    def record(self, step_s: float) -> tuple[Array, Array]:
        """Keeps the last frame for the smoother. Gives the transition and process noise of the step to the next."""
        decay, transition = np.exp(-step_s / RATE_MEMORY_S), np.eye(SIZE)
        by_rates = np.vstack([step_s * np.eye(6), np.zeros((2, 6)), np.eye(6)])
        transition[:, RATES] = by_rates * decay
        noise, cross = by_rates * self.rate_spread**2 * (1 - decay**2) @ by_rates.T, transition @ self.covariance
        gain = np.linalg.solve(cross @ transition.T + noise + 1e-10 * np.eye(SIZE), cross).T.astype(np.float32)
        self.steps.append(Step(self.time_s, self.mean.copy(), transition @ self.mean, gain, self.spread, self.placed))
        return transition, noise

    def adapt(self, shared: int, boxes: int, step_s: float) -> None:
        """After an update with so many boxes, of whose people other cameras see `shared`."""
        self.overlap += min(step_s / OVERLAP_MEMORY_S, 1) * (shared / boxes - self.overlap)
        if min(self.overlap, shared / boxes) >= LEAST_OVERLAP and shared >= min(boxes, 2):
            self.trusted = len(self.steps) + 1
        if shared:  # with the right noise, the rates found are as large as what the updates took off their variance
            explained = np.maximum(self.rate_spread**2 - np.diag(self.covariance)[RATES], 0.02 * self.rate_spread**2)
            excess = np.clip(self.mean[RATES] ** 2 / explained - 1, -1, 4)
            factor = np.exp(excess * min(step_s / ADAPTING_S, 0.2) / 2)
            self.rate_spread = np.clip(self.rate_spread * factor, *RATE_SPREAD_LIMITS)

    def moved_into(self, state: JointState, slot: int) -> "CameraTrack":
        rows = slice(slot * SIZE, (slot + 1) * SIZE)
        state.set_camera(rows, self.mean, self.covariance)
        return replace(self, state=state, rows=rows)


def smooth(steps: list[Step]) -> Array:
    """(F, SIZE) means."""
    means = np.array([step.mean for step in steps])
    for k in range(len(means) - 2, -1, -1):
        means[k] += steps[k].gain @ (means[k + 1] - steps[k].predicted)
    return means


def odometry_model(odometry: Array, mean: Array, step_s: float) -> tuple[Array, Array, Array]:
    """The Jacobian, residuals and noise of a camera's velocity and yaw rate, from its (2, 3) odometry."""
    moved = odometry[1] - odometry[0]
    yaw_rate = np.angle(np.exp(1j * np.radians(moved[2]))) / step_s
    # Into the world, by way of the camera's heading at the frame before.
    turn = np.exp(1j * (mean[HEADING] - step_s * mean[YAW_RATE] - np.radians(odometry[0, 2])))
    velocity, jacobian = complex(*moved[:2]) / step_s * turn, np.eye(SIZE)[[VX, VY, YAW_RATE]]
    jacobian[:2, HEADING] = velocity.imag, -velocity.real
    jacobian[:2, YAW_RATE] = -step_s * jacobian[:2, HEADING]
    residuals = np.array([velocity.real, velocity.imag, yaw_rate]) - mean[[VX, VY, YAW_RATE]]
    spread = CREEP + np.array([SLIP, SLIP, TURN_SLIP]) * np.abs([velocity, velocity, yaw_rate])
    return jacobian, residuals, spread / np.sqrt(min(step_s, 1.0))  # wheels slip in the same way for about a second


def homography_model(homography: Array, view: Array, mean: Array, step_s: float) -> tuple[Array, Array, Array]:
    """The same of its angular rates, from the rotation that best fits the background's motion since that view."""
    pixels, before = GRID * (view["width"][0], view["height"][0]), view["rotation"][0]
    left, _, right = np.linalg.svd(rough_rays(view, pixels).T @ rough_rays(view, warp(homography, pixels)[0]))
    turn = np.angle(np.exp(1j * np.radians(np.subtract(pose_angles(left @ right @ before), pose_angles(before)))))
    driven_m = step_s * np.hypot(mean[VX], mean[VY])
    spread = PICTURE_NOISE_RAD + PICTURE_SLIP * np.linalg.norm(turn) + driven_m * PARALLAX_RAD_M
    return step_s * np.eye(SIZE)[ANGULAR_RATES], turn - step_s * mean[ANGULAR_RATES], spread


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
