"""Which camera last saw each person of the belief, and when."""

import numpy as np

from birdsight.core import Array
from birdsight.registration.moving.belief import PLACE, VELOCITY, Belief

LATELY_S, GONE_S = 0.7, 1.3
MOST_PEOPLE = 150  # the belief costs their square, and more would place no camera better
SAME_PERSON = 1.5  # nats
PEOPLE_PER_M2, VELOCITIES_M2_S2, BLUR = 0.1, 5.0, (0.1, 0.1, 0.2, 0.2)


class Company:
    def __init__(self, cameras: int) -> None:
        self.seen_s = np.empty((0, cameras))
        self.sightings = np.empty(0, int)
        self.last_row = np.empty(0, int)

    def add(self, camera: int, rows: Array, time_s: float) -> None:
        seen_s = np.full((len(rows), self.seen_s.shape[1]), -np.inf)
        seen_s[:, camera] = time_s
        self.seen_s, self.last_row = np.vstack([self.seen_s, seen_s]), np.append(self.last_row, rows)
        self.sightings = np.append(self.sightings, np.ones(len(rows), int))

    def saw(self, camera: int, people: Array, rows: Array, time_s: float) -> bool:
        """True if another camera has lately seen any of them."""
        self.seen_s[people, camera], self.last_row[people] = time_s, rows
        self.sightings[people] += 1
        return bool(self.known_to_others(camera, time_s)[people].any())

    def forget(self, camera: int) -> None:
        self.seen_s[:, camera] = -np.inf

    def known_to_others(self, camera: int, time_s: float) -> Array:
        lately = self.seen_s > time_s - LATELY_S
        known: Array = lately.sum(axis=1) > lately[:, camera]
        return known

    def seeing(self, time_s: float) -> Array:
        """(C, C) how many people each two cameras have both lately seen."""
        lately = (self.seen_s > time_s - LATELY_S).astype(float)
        return lately.T @ lately

    def prune(self, belief: Belief, time_s: float) -> None:
        keep = self.seen_s.max(axis=1, initial=-np.inf) > time_s - GONE_S
        keep &= np.cumsum(keep) <= MOST_PEOPLE
        keep[self._doubles(belief, time_s)] = False
        belief.keep_people(keep)
        self.seen_s, self.sightings, self.last_row = self.seen_s[keep], self.sightings[keep], self.last_row[keep]

    def _doubles(self, belief: Belief, time_s: float) -> Array:
        """The less seen of two who are alike, and whom no one camera sees both of. Its cameras then take the other."""
        lately, place = (self.seen_s > time_s - LATELY_S).astype(float), belief.people[:, PLACE] @ (1, 1j)
        a, b = np.nonzero(np.triu((lately @ lately.T == 0) & (abs(place - place[:, None]) < 2), 1))
        first, second = (
            np.hstack([rows[:, PLACE], rows[:, VELOCITY]]) for rows in (belief.person_rows[a], belief.person_rows[b])
        )

        def block(rows: Array, columns: Array) -> Array:
            covariance: Array = belief.covariance[rows[:, :, None], columns[:, None]]
            return covariance

        spread = (
            block(first, first)
            + block(second, second)
            - block(first, second)
            - block(second, first)
            + np.diag(BLUR) ** 2
        )
        gap = belief.mean[first] - belief.mean[second]
        chi2 = (gap * np.linalg.solve(spread, gap[..., None])[..., 0]).sum(axis=1)
        nats = np.log(VELOCITIES_M2_S2 / PEOPLE_PER_M2 / (2 * np.pi) ** 2) - (np.linalg.slogdet(spread)[1] + chi2) / 2
        doubles: Array = np.where(self.sightings[a] < self.sightings[b], a, b)[nats > SAME_PERSON]
        return doubles
