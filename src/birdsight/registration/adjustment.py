"""Bundle adjustment: the cameras, people and statures that best explain the boxes and joints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.registration.estimate import (
    BOX_SHAPE,
    CENTRE,
    CLOCK,
    LOG_FOCAL,
    PRIOR_SPREAD,
    TRUE_CENTRE_SPREAD,
    UNKNOWNS,
    Estimate,
)
from birdsight.registration.normal_equations import Equations, linearise
from birdsight.registration.observations import Observations

STATURE_SPREAD_M, STATURE_TAIL = 0.09, 3.0  # the tail is for children, and for people who sit
MOST_PEOPLE_EACH = 6  # trails are the same few people again, and their statures must not outvote the triangulation
ALIKE_BOX_SHAPE = (0.015, 0.015)  # one detector draws alike in all cameras
LONGEST_TURN_RAD, LONGEST_ZOOM = 0.25, 0.3  # in one step
SETTLED_COST = 0.3


@dataclass(frozen=True, eq=False)
class Fit:
    seen: Observations
    estimates: Sequence[Estimate]
    free: Array  # (C * UNKNOWNS,)
    clock_steps: Array  # (C, 2)
    points: Array  # (L, 3)
    statures: Array  # (K,)
    tolerance: float  # widens the robust loss while the fit is still far off

    @cached_property
    def equations(self) -> Equations:
        views = np.concatenate([estimate.view for estimate in self.estimates])
        return linearise(self.seen, views, self.clock_steps, self.points, self.statures, self.tolerance)

    @cached_property
    def cost(self) -> float:
        misfit = ((self.statures - ASSUMED_STATURE_M) / STATURE_SPREAD_M) ** 2
        statures = self._trail_weight @ np.log1p(misfit / STATURE_TAIL) * (STATURE_TAIL + 1) / 2
        return float(self.equations.cost.sum() + statures + self._prior[0])

    def stepped(self, damping: float) -> "Fit":
        information, pull, stature_information, stature_pull = self._reduced
        step = np.zeros(len(self.free))
        scale = 1 / np.sqrt(np.diag(information) + 1e-9)
        scaled = information * scale * scale[:, None] + damping * np.eye(len(scale))
        step[self.free] = scale * np.linalg.solve(scaled, scale * (pull.sum(axis=0) + self._prior[2][self.free]))
        by_camera = step.reshape(-1, UNKNOWNS)
        too_long = max(
            abs(by_camera[:, :3]).max() / LONGEST_TURN_RAD, abs(by_camera[:, LOG_FOCAL]).max() / LONGEST_ZOOM
        )
        step /= max(too_long, 1)

        equations, seen = self.equations, self.seen
        stature_step = (stature_pull - equations.coupling @ step) / stature_information
        point_step = equations.point_step + equations.point_by_stature * stature_step[seen.trail, None]
        point_step -= np.add.reduceat(
            (equations.point_by_camera @ by_camera[seen.camera, :, None])[..., 0], seen.starts[:-1]
        )
        points = self.points + point_step
        # A point that would jump round its camera is held back, and does not spoil the step for the rest.
        cameras = np.array([estimate.view["position_m"][0] for estimate in self.estimates])
        reach = 0.2 + 0.5 * np.linalg.norm(self.points - cameras[seen.camera[seen.starts[:-1]]], axis=1, keepdims=True)
        points = self.points + point_step / np.maximum(np.linalg.norm(point_step, axis=1, keepdims=True) / reach, 1)
        points[:, 2] = np.clip(points[:, 2], np.where(seen.is_joint, -0.5, 0.5), 3.0)
        return replace(
            self,
            estimates=[e.stepped(own) if own.any() else e for e, own in zip(self.estimates, by_camera, strict=True)],
            clock_steps=self.clock_steps + by_camera[:, CLOCK],
            points=points,
            statures=np.clip(self.statures + stature_step, 0.5, 3.0),
        )

    def covariance(self) -> Array:
        """Of all cameras' unknowns: what the model expects, plus how far the trails disagree with each other."""
        information, pull = self._reduced[:2]
        scale = 1 / np.sqrt(np.diag(information) + 1e-9)
        inverse = (
            np.linalg.inv(information * scale * scale[:, None] + 1e-12 * np.eye(len(scale))) * scale * scale[:, None]
        )
        stray = np.zeros(UNKNOWNS)
        stray[CENTRE] = np.sqrt(TRUE_CENTRE_SPREAD**2 - PRIOR_SPREAD[CENTRE] ** 2) / PRIOR_SPREAD[CENTRE] ** 2
        influence = np.vstack([pull @ inverse, np.tile(stray, len(self.estimates))[self.free, None] * inverse])
        covariance = np.zeros((len(self.free), len(self.free)))
        covariance[np.ix_(self.free, self.free)] = inverse + influence.T @ influence
        return covariance

    @cached_property
    def _trail_weight(self) -> Array:
        weight: Array = np.minimum(np.bincount(self.seen.trail, self.seen.weight) / 3, 1)
        if len(self.estimates) > 1:
            weight *= min(MOST_PEOPLE_EACH * len(self.estimates) / weight.sum(), 1)
        return weight

    @cached_property
    def _reduced(self) -> tuple[Array, Array, Array, Array]:
        """The free unknowns' information and each trail's pull on them, with the statures eliminated too."""
        equations, excess = self.equations, self.statures - ASSUMED_STATURE_M
        tie = self._trail_weight * (STATURE_TAIL + 1) / (STATURE_TAIL * STATURE_SPREAD_M**2 + excess**2)
        stature_information, stature_pull = equations.statures + tie + 1e-9, equations.stature_pull - tie * excess
        coupling = equations.coupling[:, self.free]
        scaled = coupling / np.sqrt(stature_information)[:, None]
        if len(self.estimates) > 12:  # a trail passes few of so many cameras
            scaled = sparse.csr_array(scaled)
        information = np.triu(equations.cameras) + np.triu(equations.cameras, 1).T + self._prior[1]
        information = information[np.ix_(self.free, self.free)] - scaled.T @ scaled
        pull = equations.camera_pull[:, self.free] - coupling * (stature_pull / stature_information)[:, None]
        return information, pull, stature_information, stature_pull

    @cached_property
    def _prior(self) -> tuple[float, Array, Array]:
        """Cost, information and pull."""
        priors = [estimate.prior() for estimate in self.estimates]
        cost = sum(excess @ excess for excess, _ in priors) / 2
        information = linalg.block_diag(*(slopes.T @ slopes for _, slopes in priors))
        pull = -np.concatenate([excess @ slopes for excess, slopes in priors])
        count = len(self.estimates)
        for unknown, field, spread in zip(BOX_SHAPE, ("foot_radius_m", "girth"), ALIKE_BOX_SHAPE, strict=True):
            values = np.array([estimate.view[field][0] for estimate in self.estimates])
            alike = (np.eye(count) - 1 / count) / spread**2
            cost += values @ alike @ values / 2
            information[unknown::UNKNOWNS, unknown::UNKNOWNS] += alike
            pull[unknown::UNKNOWNS] -= alike @ values
        return cost, information, pull


def adjust(seen: Observations, estimates: Sequence[Estimate], free: Array, steps: int, tolerance: float = 1.0) -> Fit:
    """Levenberg-Marquardt over the unknowns that are True in `free` (C, UNKNOWNS) and that the user did not give."""
    free = (free & np.array([estimate.free for estimate in estimates])).ravel()
    statures = np.full(seen.trail.max(initial=-1) + 1, ASSUMED_STATURE_M)
    fit = Fit(seen, estimates, free, np.zeros((len(estimates), 2)), seen.first_guess, statures, tolerance)
    if not len(statures):
        return fit
    # The points settle first. Their first errors would otherwise look like outliers, or be blamed on the cameras.
    fit = replace(
        replace(fit, free=np.zeros_like(free), tolerance=10 * tolerance).stepped(1), free=free, tolerance=tolerance
    )
    damping = 1e-6
    for _ in range(steps):
        trial = fit.stepped(damping)
        gain = fit.cost - trial.cost
        fit, damping = (trial, damping / 5) if gain > 0 else (fit, max(20 * damping, 1e-4))
        if abs(gain) < SETTLED_COST or damping > 0.3:
            break
    return fit
