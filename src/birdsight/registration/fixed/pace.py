"""Walking pace as a cue for the lenses: people walk as fast in one direction as in another.

Two views leave the focal lengths nearly free, and a wrong pair of them stretches the floor along some axis. The stretch
shows as the second harmonic of the logarithm of speed over direction, which a robust regression measures. Each person
is compared only with themselves, since those who hurry often keep to one way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.measurement import project_points
from birdsight.registration.fixed.bundle_adjustment import Term
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.ground_plane import GroundPoints

# All tuned.
WALKING_M_S, STEADY = (0.45, 2.5), 0.12  # a walk is steady if it strays by less than this share of its length
PACE_SCATTER, WALK_S, FEWEST_WALKS = 0.15, 4.0, 8  # of the logarithm, and the time for which it stays alike
LEAST_TURNING = 0.1  # of 0.5 at most. With less, as in a corridor, slowing down to turn would pass for a stretch
SITE_ANISOTROPY = 0.03  # people do hurry along some ways, and dawdle across them


class Walks(NamedTuple):
    """N people in steady motion, each as all the cameras that see them have it."""

    place: Array
    velocity: Array
    tracklet: Array  # (N,)
    walk: Array  # (N,) the same number for those that are not independent
    camera: Array  # (N,) one that sees them

    @classmethod
    def of(cls, cameras: Sequence[GroundPoints], person: Array) -> "Walks":
        def joined(name: str) -> Array:
            return np.concatenate([getattr(camera, name) for camera in cameras])

        xx, xy, yy = joined("covariance").T + np.array([1e-3, 0, 1e-3])[:, None]
        whole = np.concatenate([camera.detections.span_s for camera in cameras]) > 1
        information = np.array([[yy, -xy], [-xy, xx]]).T * (whole / (xx * yy - xy * xy))[:, None, None]
        _, first, person = np.unique(person, return_index=True, return_inverse=True)
        values = np.column_stack([joined(name) for name in ("place", "velocity", "swerve")])
        total, sums = np.zeros((len(first), 2, 2)), np.zeros((len(first), 2, 3))
        np.add.at(total, person, information)
        np.add.at(sums, person, information @ np.stack([values.real, values.imag], axis=1))
        place, velocity, swerve = ((1, 1j) @ np.linalg.solve(total + 1e-9 * np.eye(2), sums)).T
        speed, views = abs(velocity), np.bincount(person, whole)
        keep = (views >= min(2, len(cameras))) & (speed > WALKING_M_S[0]) & (speed < WALKING_M_S[1])
        keep &= abs(swerve) < STEADY * speed
        camera = np.repeat(np.arange(len(cameras)), [len(each) for each in cameras])
        tracklet = np.concatenate([each.detections.tracklet for each in cameras]) * len(cameras) + camera
        order = np.lexsort((-np.bincount(tracklet)[tracklet], person))  # each person's longest tracklet comes first
        first = order[np.searchsorted(person[order], np.flatnonzero(keep))]
        walk = tracklet[first] + 1j * (cameras[0].instants.time_s[joined("instant")[first]] // WALK_S)
        numbers = (np.unique(each, return_inverse=True)[1] for each in (tracklet[first], walk))
        return cls(place[keep], velocity[keep], next(numbers), next(numbers), camera[first])

    @property
    def are_enough(self) -> bool:
        return bool(self.walk.max(initial=0) >= FEWEST_WALKS)

    def terms(self, estimates: Sequence[Estimate]) -> list[Term]:
        """The walks are drawn into one camera, so that a change of that camera moves them as it does the floor."""
        if not self.are_enough:
            return []
        turn, log_speed = (self.velocity / abs(self.velocity)) ** 2, np.log(abs(self.velocity))
        columns, errors = np.array([turn.real, turn.imag, log_speed]), np.zeros(len(turn))
        for _ in range(5):
            weight = 1 / (1 + (errors / PACE_SCATTER) ** 2) / np.bincount(self.walk)[self.walk] ** 0.5
            means = np.array([np.bincount(self.tracklet, weight * row) for row in columns]) / np.bincount(
                self.tracklet, weight
            )
            design, speeds = np.split(columns - means[:, self.tracklet], [2])
            solver = np.linalg.solve(design * weight @ design.T + 1e-6 * np.eye(2), design * weight)
            errors = speeds[0] - solver @ log_speed @ design
        if np.linalg.eigvalsh(design * weight @ design.T)[0] < LEAST_TURNING * weight.sum():
            return []
        by_walk = np.array([np.bincount(self.walk, row) for row in solver])
        whiten = np.linalg.inv(
            np.linalg.cholesky(PACE_SCATTER**2 * by_walk @ by_walk.T + SITE_ANISOTROPY**2 * np.eye(2))
        )

        seer = estimates[int(np.bincount(self.camera).argmax())]
        own = self.camera == np.bincount(self.camera).argmax()
        middle = self.place[own].mean()
        ends = middle + np.outer((-0.5, 0.5), self.velocity / abs(self.velocity)).ravel()
        pixels = project_points(seer.view, np.column_stack([ends.real, ends.imag, np.zeros(len(ends))]))

        def length(estimate: Estimate) -> Array:
            rays = estimate.rays(pixels)
            return np.asarray(abs(np.subtract(*(rays[:, :2] @ (1, 1j) / rays[:, 2]).reshape(2, -1))))

        at_first = log_speed - np.log(length(seer))
        return [Term((seer.name,), lambda estimate: whiten @ solver @ (at_first + np.log(length(estimate))))]
