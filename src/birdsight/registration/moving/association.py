"""Which of a frame's boxes is which person. An error of the camera moves all alike, so they are decided together.

One frame against a belief: where its boxes put people, and what they say of the camera.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from birdsight.core import Array
from birdsight.measurement import lift
from birdsight.registration.fixed.bundle_adjustment import ERROR, POINT, box_jacobians
from birdsight.registration.moving.state import Belief

SEEN_BEFORE = 0.8  # the chance that a box is of somebody on the map
TAIL = 8.0
BEAM, HOPELESS = 12, 6.0  # ways kept, and nats below the best
SURE, SURELY_NEW = 0.7, 0.7


class Pairs(NamedTuple):
    box: Array
    person: Array
    strangers: Array  # boxes of nobody on the map. Those that may be either are in neither list
    nats: float  # for the camera seeing the map's people, against its seeing as many others


def decide(box: Array, person: Array, gap: Array, covariance: Array, cue: Array, boxes: int, density: float) -> Pairs:
    """From P candidates, sorted by box, with their (2P,) gaps on the floor and the covariance of those."""
    nats, chosen, gaps, spreads = np.zeros(1), np.zeros((1, len(box)), bool), gap[None], covariance[None]
    for first, end in zip(*_runs(box), strict=True):
        count = end - first
        rows = np.arange(2 * count).reshape(count, 2)
        own, spread = gaps[:, rows], spreads[:, rows[:, :, None], rows[:, None]]
        matched = (
            nats[:, None]
            + log_density(spread, own)
            + cue[first:end]
            + np.log(SEEN_BEFORE / (1 - SEEN_BEFORE) / density)
        )
        matched[chosen @ (person[:, None] == person[first:end])] = -np.inf
        options = np.column_stack([matched, nats]).ravel()
        best = np.argsort(-options)[:BEAM]
        parent, pick = np.divmod(best[options[best] > options[best[0]] - HOPELESS], count + 1)
        nats, chosen, taken = options[parent * (count + 1) + pick], chosen[parent], pick < count
        chosen[taken, first + pick[taken]] = True
        pick, rest = np.minimum(pick, count - 1), slice(2 * count, None)
        cross = spreads[parent[:, None], rows[pick], rest] * taken[:, None, None]
        gain = np.linalg.solve(spread[parent, pick], cross)
        gaps = gaps[parent, rest] - np.einsum("ka,kab->kb", own[parent, pick], gain)
        spreads = spreads[parent, rest, rest] - cross.transpose(0, 2, 1) @ gain
    total = np.logaddexp.reduce(nats)
    chance = np.exp(nats - total) @ chosen
    strangers = np.flatnonzero(np.bincount(box, chance, boxes) < 1 - SURELY_NEW)
    return Pairs(box[chance > SURE], person[chance > SURE], strangers, float(total + boxes * np.log(1 - SEEN_BEFORE)))


def log_density(spread: Array, gap: Array) -> Array:
    """Student's, from (..., 2, 2) and (..., 2)."""
    xx, xy, yy, x, y = spread[..., 0, 0], spread[..., 0, 1], spread[..., 1, 1], gap[..., 0], gap[..., 1]
    determinant = np.maximum(xx * yy - xy * xy, 1e-9)
    chi2 = abs(yy * x * x - 2 * xy * x * y + xx * y * y) / determinant
    nats: Array = -np.log(2 * np.pi * np.sqrt(determinant)) - (TAIL / 2 + 1) * np.log1p(chi2 / TAIL)
    return nats


def _runs(box: Array) -> tuple[Array, Array]:
    return np.flatnonzero(np.diff(box, prepend=-1)), np.flatnonzero(np.diff(box, append=-1)) + 1


STATURE_SPREAD_M, FARTHEST_M = 0.11, 10.0
BLUR_M = 0.08
PEOPLE_PER_M2 = 0.1
CANDIDATES, UNLIKELY = 3, -4.0  # people for each box, and the log density that they must pass
INDEPENDENT_S = 0.4  # boxes of one person that are closer in time err alike
FRAME_TAIL = 3.0


@dataclass(frozen=True, eq=False)
class Frame:
    view: Array  # (1,) VIEW
    columns: Array  # (K,) of the belief: the camera's, or none for a fixed camera
    mixing: Array  # (UNKNOWNS, K)
    boxes: Array  # (N, 4)
    trust: Array  # (N, 2) as in `Shot`
    stature_m: float  # the usual one

    @cached_property
    def lifted(self) -> tuple[Array, Array, Array]:
        """(N, 3) places and statures, their covariances, and their (N, 3, K) slopes by the camera."""
        mean = lift(self.view, np.zeros(len(self.boxes), int), self.boxes, self.stature_m, STATURE_SPREAD_M).mean
        by_person, by_camera, _ = self._rows(np.arange(len(mean)), mean)
        prior = np.diag(np.array([FARTHEST_M, FARTHEST_M, STATURE_SPREAD_M]) ** -2)
        covariance = np.linalg.inv(by_person.transpose(0, 2, 1) @ by_person + prior)
        return mean, covariance, -covariance @ by_person.transpose(0, 2, 1) @ by_camera

    @cached_property
    def ray(self) -> Array:
        offset = (self.lifted[0][:, :2] - self.view["position_m"][:, :2]) @ (1, 1j)
        ray: Array = offset / (abs(offset) + 1e-9)
        return ray

    def pairs(self, belief: Belief, cue: Array) -> Pairs:
        """`cue` (N, M) is in nats."""
        (mean, covariance, by_camera), people = self.lifted, belief.people
        # Given a person's stature, a box says where on the floor they are.
        by_stature = covariance[:, :2, 2] / covariance[:, 2, 2:]
        own = covariance[:, :2, :2] - by_stature[:, :, None] * covariance[:, None, 2, :2] + BLUR_M**2 * np.eye(2)
        by_camera = by_camera[:, :2] - by_stature[:, :, None] * by_camera[:, None, 2]
        gap = mean[:, None, :2] + by_stature[:, None] * (people[:, 2] - mean[:, None, 2])[..., None] - people[:, :2]
        slopes = np.concatenate([-by_camera, np.broadcast_to(np.eye(2), own.shape), -by_stature[..., None]], axis=2)
        columns = np.column_stack([np.tile(self.columns, (len(people), 1)), belief.person_rows[:, :3]])
        known = belief.covariance[columns[:, :, None], columns[:, None]]
        spread = own[:, None] + slopes[:, None] @ known @ slopes[:, None].transpose(0, 1, 3, 2)
        alone = log_density(spread, gap) + cue
        box, person = np.nonzero((alone > UNLIKELY) & ((-alone).argsort(axis=1).argsort(axis=1) < CANDIDATES))

        rows = np.arange(2 * len(box)).reshape(-1, 2, 1)
        joint = np.zeros((2 * len(box), len(belief.mean)))
        joint[rows, columns[person, None]] = slopes[box]
        together = joint @ belief.covariance @ joint.T
        together[rows, rows.transpose(0, 2, 1)] += own[box]
        return decide(box, person, gap[box, person].ravel(), together, cue[box, person], len(mean), PEOPLE_PER_M2)

    def correct(self, belief: Belief, pairs: Pairs, step_s: float) -> None:
        if len(pairs.box):
            by_person, by_camera, errors = self._rows(pairs.box, belief.people[pairs.person, :3])
            slopes = np.hstack([by_camera.reshape(errors.size, -1), block_diag(*by_person)])
            columns = np.concatenate([self.columns, belief.person_rows[pairs.person, :3].ravel()])
            trust = np.sqrt(min(step_s / INDEPENDENT_S, 1))
            belief.update(columns, trust * slopes, trust * errors.ravel(), FRAME_TAIL * trust**2)

    def _rows(self, boxes: Array, points: Array) -> tuple[Array, Array, Array]:
        """(N, 4, 3) slopes by the person, (N, 4, K) by the camera, and (N, 4) errors, in standard deviations."""
        rows = box_jacobians(self.view, self.boxes[boxes], points)
        rows[:, 3] *= np.where(rows[:, 3, ERROR] < 0, self.trust[boxes, 1], 1)[:, None]
        rows *= self.trust[boxes, :1, None]
        return rows[..., POINT:ERROR], rows[..., :POINT] @ self.mixing, rows[..., ERROR]
