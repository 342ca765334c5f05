"""One frame against the belief: which box is which person, and what they say of the camera."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight.association.lifting import lift
from birdsight.core import Array
from birdsight.registration.moving.belief import Belief
from birdsight.registration.moving.rider import HEADING, PITCH, SEEN
from birdsight.registration.normal_equations import ERROR, POINT, box_rows

STATURE_SPREAD_M = 0.12
PLAUSIBLE_MISFIT = 40.0
BLUR_M = 0.08
TAIL = 5.0
NEWCOMERS_PER_M2 = 0.02  # boxes of nobody known, whether new people or false
SWERVE = 9.0  # times the variance of a usual turn between frames, for the sudden ones
MOST_TURNS = 40


@dataclass(frozen=True, eq=False)
class Frame:
    view: Array  # (1,) VIEW
    columns: Array  # of the belief: the camera's SEEN, or none for a fixed camera
    mixing: Array  # (UNKNOWNS, len(columns))
    boxes: Array  # (N, 4)
    hidden_feet: Array  # (N,)
    stature_m: float  # the usual one

    def rows(self, boxes: Array, points: Array) -> tuple[Array, Array, Array]:
        """(N, 4, 3) slopes by the person, (N, 4, K) by the camera, and (N, 4) errors, in standard deviations."""
        rows = box_rows(self.view, self.boxes[boxes], points)
        rows[self.hidden_feet[boxes] & (rows[:, 3, ERROR] < 0), 3] *= 0.2
        return rows[..., POINT:ERROR], rows[..., :POINT] @ self.mixing, rows[..., ERROR]

    def lifted(self) -> tuple[Array, Array, Array, Array]:
        """The plausible boxes, with their (N, 3) means, covariances, and (N, 3, K) slopes by the camera."""
        mean, covariance, misfit = lift(
            self.view, np.zeros(len(self.boxes), int), self.boxes, self.stature_m, STATURE_SPREAD_M
        )
        boxes = np.flatnonzero(misfit < PLAUSIBLE_MISFIT)
        by_person, by_camera, _ = self.rows(boxes, mean[boxes])
        return boxes, mean[boxes], covariance[boxes], -covariance[boxes] @ by_person.transpose(0, 2, 1) @ by_camera


def associate(frame: Frame, belief: Belief, turn_variance: Array) -> tuple[Array, Array, Array, Array]:
    """Boxes, their people, the nats of each pair, and the (2,) surprise in the camera's heading and pitch.

    A turn moves all boxes alike, so each likely pair proposes one, and the turn that suits the most pairs wins.
    """
    boxes, mean, covariance, by_camera = frame.lifted()
    people, nobody = belief.people, np.empty(0, int)
    by_stature = covariance[:, :2, 2] / covariance[:, 2, 2:]
    own = covariance[:, :2, :2] - by_stature[:, :, None] * covariance[:, None, 2, :2] + BLUR_M**2 * np.eye(2)
    by_camera = by_camera[:, :2] - by_stature[:, :, None] * by_camera[:, None, 2]
    gap = mean[:, None, :2] + by_stature[:, None] * (people[:, 2] - mean[:, None, 2])[..., None] - people[:, :2]
    reach_m = 2 + 0.4 * np.linalg.norm(mean[:, :2] - frame.view["position_m"][:, :2], axis=1)
    i, j = np.nonzero(np.linalg.norm(gap, axis=-1) < reach_m[:, None])
    if not len(i):
        return nobody, nobody, np.empty(0), np.zeros(2)

    slopes = np.concatenate(
        [-by_camera[i], np.broadcast_to(np.eye(2), (len(i), 2, 2)), -by_stature[i, :, None]], axis=2
    )
    columns = np.column_stack([np.tile(frame.columns, (len(i), 1)), belief.person_rows[j, :3]])
    cross = slopes @ belief.covariance[columns[:, :, None], columns[:, None]]
    spread, gap, turn = own[i] + cross @ slopes.transpose(0, 2, 1), gap[i, j], np.zeros(2)
    if len(frame.columns) == SEEN.stop:
        spread, gap, turn = _best_turn(spread, gap, slopes[:, :, [HEADING, PITCH]], turn_variance, i)
    nats = np.zeros((len(boxes), len(people)))
    nats[i, j] = np.maximum(_nats(spread, gap[None])[0], 0)
    i, j = linear_sum_assignment(nats, maximize=True)
    i, j = i[nats[i, j] > 0], j[nats[i, j] > 0]
    return boxes[i], j, nats[i, j], turn


def _best_turn(spread: Array, gap: Array, by_turn: Array, variance: Array, box: Array) -> tuple[Array, Array, Array]:
    """The pairs' spreads and gaps once the camera's latest turn is known, and that turn."""
    spread = spread - 0.9 * (by_turn * variance) @ by_turn.transpose(0, 2, 1)
    wide = spread + SWERVE * (by_turn * variance) @ by_turn.transpose(0, 2, 1)
    likely = np.argsort(-_nats(wide, gap[None])[0])[:MOST_TURNS]
    turns = (
        SWERVE
        * variance
        * (by_turn[likely].transpose(0, 2, 1) @ np.linalg.solve(wide[likely], gap[likely, :, None]))[..., 0]
    )
    turns = np.vstack([np.zeros(2), turns])
    gaps = gap - np.einsum("pab,tb->tpa", by_turn, turns)
    by_box = np.maximum.reduceat(_nats(spread, gaps), np.flatnonzero(np.diff(box, prepend=-1)), axis=1)
    best = np.argmax(np.logaddexp(by_box, 0).sum(axis=1) - 2.5 * np.log1p((turns**2 / variance).sum(axis=1) / 3))
    return spread, gaps[best], turns[best]


def _nats(spread: Array, gaps: Array) -> Array:
    """(T, P) from (P, 2, 2) and (T, P, 2)."""
    xx, xy, yy, x, y = spread[:, 0, 0], spread[:, 0, 1], spread[:, 1, 1], gaps[..., 0], gaps[..., 1]
    determinant = np.maximum(xx * yy - xy * xy, 1e-9)
    chi2 = abs(yy * x * x - 2 * xy * x * y + xx * y * y) / determinant
    nats: Array = -np.log(2 * np.pi * NEWCOMERS_PER_M2 * np.sqrt(determinant)) - (TAIL / 2 + 1) * np.log1p(chi2 / TAIL)
    return nats
