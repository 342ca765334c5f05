"""One Gaussian over the moving cameras and the people. Cameras come first, each in a place of its own."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from birdsight.core import Array
from birdsight.registration.moving import rider
from birdsight.registration.moving.rider import HEADING, SIZE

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
        anchor = slot * SIZE + np.array([rider.X, rider.Y, HEADING])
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
        vectors = np.concatenate([cameras, people, cameras + rider.VX, people + VELOCITY.start])
        return np.concatenate([cameras, people]), vectors, cameras + HEADING


def _rows(slot: int) -> slice:
    return slice(slot * SIZE, (slot + 1) * SIZE)
