"""Bundle adjustment: the cameras, people and statures that best explain the boxes and joints.

Finds where the floor is not level, as on steps and ramps: everybody there comes out too short or too tall.
Association and bundle adjustment in turn, under a gate that shrinks.
How far each fitted camera may be off.
Cameras' own work runs side by side: most of it is in compiled loops, which let go of the interpreter.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from birdsight.core import ASSUMED_STATURE_M, Array, ahead
from birdsight.measurement import VIEW
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed import normal_equations as priors
from birdsight.registration.fixed.estimate import CENTRE, CLOCK, LOG_FOCAL, UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import Instants, Plan
from birdsight.registration.fixed.normal_equations import Equations, Observations, Prior, linearise
from birdsight.registration.fixed.verification import match, overlapping, people

STATURE_SPREAD_M, STATURE_TAIL = 0.09, 3.0  # the tail is for children, and for people who sit
# Past this many independent boxes, what is left is the detector's bias, and more of them must not drown the priors.
MOST_VIEWS_EACH = 400
MOST_PEOPLE_EACH = 6  # trails are the same few people again, and their statures must not outvote the triangulation
LONGEST_TURN_RAD, LONGEST_ZOOM = 0.25, 0.3  # in one step
SETTLED_COST = 0.3
MANY_CAMERAS = 12  # a trail passes few of so many


class Passes(NamedTuple):
    """The P pairs of a trail and a camera that sees it."""

    of_view: Array  # (M,)
    trail: Array  # (P,)
    camera: Array  # (P,)
    trail_weight: Array  # (K,) how much of one person's stature each trail stands for

    @classmethod
    def of(cls, seen: Observations, cameras: int) -> "Passes":
        keys, of_view = np.unique(np.repeat(seen.trail, np.diff(seen.starts)) * cameras + seen.camera, False, True)
        weight = np.minimum(np.bincount(seen.trail, seen.weight) / 3, 1)
        if cameras > 1:
            weight *= min(MOST_PEOPLE_EACH * cameras / (weight.sum() + 1e-9), 1)
        return cls(of_view, keys // cameras, keys % cameras, weight)


@dataclass(frozen=True, eq=False)
class Fit:
    seen: Observations
    passes: Passes
    estimates: Sequence[Estimate]
    free: Array  # (C * UNKNOWNS,)
    clock_steps: Array  # (C, 2)
    points: Array  # (L, 3)
    statures: Array  # (K,)
    tolerance: float  # widens the robust loss while the fit is still far off

    @cached_property
    def equations(self) -> Equations:
        pair, views = self.passes.of_view, self._views
        return linearise(self.seen, pair, views, self.clock_steps, self.points, self.statures, self.tolerance)

    @cached_property
    def cost(self) -> float:
        misfit = ((self.statures - ASSUMED_STATURE_M) / STATURE_SPREAD_M) ** 2
        statures = self.passes.trail_weight @ np.log1p(misfit / STATURE_TAIL) * (STATURE_TAIL + 1) / 2
        return float(self.equations.cost.sum() + statures + self._prior.cost)

    def stepped(self, damping: float) -> "Fit":
        information, pull = self._reduced
        scale = 1 / np.sqrt(np.diag(information) + 1e-9)
        scaled = information * scale * scale[:, None] + damping * np.eye(len(scale))
        step: Array = np.zeros((len(self.estimates), UNKNOWNS))
        step.flat[self.free] = scale * np.linalg.solve(scaled, scale * (pull.sum(axis=0) + self._prior.pull)[self.free])
        step /= max(abs(step[:, :3]).max() / LONGEST_TURN_RAD, abs(step[:, LOG_FOCAL]).max() / LONGEST_ZOOM, 1)
        return replace(
            self.with_people_stepped(step),
            estimates=[e.stepped(own) if own.any() else e for e, own in zip(self.estimates, step, strict=True)],
            clock_steps=self.clock_steps + step[:, CLOCK],
        )

    def with_people_stepped(self, camera_step: Array) -> "Fit":
        """Points and statures follow the cameras' (C, UNKNOWNS) step."""
        equations, seen, passes = self.equations, self.seen, self.passes
        information, pull = self._stature_equations
        followed = np.bincount(passes.trail, (equations.coupling * camera_step[passes.camera]).sum(axis=1))
        stature_step = (pull - followed) / information
        by_view = np.einsum("mau,mu->ma", equations.point_by_camera, camera_step[seen.camera])
        step = equations.point_step + equations.point_by_stature * stature_step[seen.trail, None]
        step -= np.add.reduceat(by_view, seen.starts[:-1])
        # A point that would jump round its camera is held back, and does not spoil the step for the rest.
        from_camera = self.points - self._views["position_m"][seen.camera[seen.starts[:-1]]]
        reach = 0.2 + 0.5 * np.linalg.norm(from_camera, axis=1, keepdims=True)
        points = self.points + step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / reach, 1)
        points[:, 2] = np.clip(points[:, 2], np.where(seen.is_joint, -0.5, 0.5), 3.0)
        return replace(self, points=points, statures=np.clip(self.statures + stature_step, 0.5, 3.0))

    def covariance(self) -> Array:
        """Of all cameras' unknowns: what the model expects, plus how far the trails disagree with each other."""
        information, pull = self._reduced
        scale = 1 / np.sqrt(np.diag(information) + 1e-9)
        scales = scale * scale[:, None]
        inverse = np.linalg.inv(information * scales + 1e-12 * np.eye(len(scale))) * scales
        stray = np.zeros(UNKNOWNS)
        stray[CENTRE] = (priors.TRUE_CENTRE_SPREAD**2 - priors.SPREAD[CENTRE] ** 2) / priors.SPREAD[CENTRE] ** 4
        scatter = np.diag(np.tile(stray, len(self.estimates))) + pull.T @ pull
        free, covariance = np.ix_(self.free, self.free), np.zeros(scatter.shape)
        covariance[free] = inverse + inverse @ scatter[free] @ inverse
        return covariance

    @cached_property
    def _views(self) -> Array:
        views: Array = np.concatenate([estimate.view for estimate in self.estimates], dtype=VIEW)
        return views

    @cached_property
    def _prior(self) -> Prior:
        return Prior.of(self.estimates, self._views)

    @cached_property
    def _stature_equations(self) -> tuple[Array, Array]:
        excess = self.statures - ASSUMED_STATURE_M
        tie = self.passes.trail_weight * (STATURE_TAIL + 1) / (STATURE_TAIL * STATURE_SPREAD_M**2 + excess**2)
        return self.equations.statures + tie + 1e-9, self.equations.stature_pull - tie * excess

    @cached_property
    def _reduced(self) -> tuple[Array, Any]:
        """The free unknowns' information, and each trail's pull on all unknowns, with the statures eliminated too."""
        equations, trail = self.equations, self.passes.trail
        information, pull = (column[trail, None] for column in self._stature_equations)
        scaled = self._by_trail(equations.coupling / np.sqrt(information))
        cameras = np.triu(equations.cameras) + np.triu(equations.cameras, 1).T + self._prior.information
        pulls = self._by_trail(equations.camera_pull - equations.coupling * pull / information)
        return (cameras - scaled.T @ scaled)[self.free][:, self.free], pulls

    def _by_trail(self, rows: Array) -> Any:
        """(P, UNKNOWNS) → (K, C * UNKNOWNS), sparse where that pays."""
        passes, shape = self.passes, (len(self.statures), len(self.free))
        if len(self.estimates) > MANY_CAMERAS:
            starts = np.searchsorted(passes.trail, np.arange(shape[0] + 1))
            return sparse.bsr_array((rows[:, None], passes.camera, starts), shape).tocsr()
        table = np.zeros((shape[0], len(self.estimates), UNKNOWNS))
        table[passes.trail, passes.camera] = rows
        return table.reshape(shape)


def adjust(seen: Observations, estimates: Sequence[Estimate], free: Array, steps: int, tolerance: float = 1.0) -> Fit:
    """Levenberg-Marquardt over the unknowns that are True in `free` (C, UNKNOWNS) and that the user did not give."""
    free = (free & np.array([estimate.free for estimate in estimates])).ravel()
    camera_weight = np.bincount(seen.camera, np.repeat(seen.weight, np.diff(seen.starts)), 1)
    seen = seen._replace(weight=seen.weight * min(MOST_VIEWS_EACH / (camera_weight.mean() + 1e-9), 1))
    passes, unmoved = Passes.of(seen, len(estimates)), np.zeros((len(estimates), UNKNOWNS))
    statures = np.full(len(passes.trail_weight), ASSUMED_STATURE_M)
    fit = Fit(seen, passes, estimates, free, unmoved[:, CLOCK], seen.first_guess, statures, tolerance)
    if not len(statures):
        return fit
    # The points settle first. Their first errors would otherwise look like outliers, or be blamed on the cameras.
    fit = replace(replace(fit, tolerance=10 * tolerance).with_people_stepped(unmoved), tolerance=tolerance)
    damping = 1e-6
    for _ in range(steps):
        trial = fit.stepped(damping)
        gain = fit.cost - trial.cost
        fit, damping = (trial, damping / 5) if gain > 0 else (fit, max(20 * damping, 1e-4))
        if abs(gain) < SETTLED_COST or damping > 0.3:
            break
    return fit


CELL_M = 2.0  # a trail counts once in each cell, so that one short person who stands is not taken for a step
PASSERS_BY = 25
OFF_LEVEL = 0.06  # a share of stature. The median of so many people strays less than half of that


def levelness(seen: Observations, points: Array) -> Array:
    """(L,) 1 for points on the common floor, and down to 0 for those off it. `points` (L, 3) are triangulated."""
    rows = np.flatnonzero((np.diff(seen.starts) > 1) & ~seen.is_joint)
    visits = np.column_stack([seen.trail[rows], points[rows, :2] // CELL_M])
    passers_by = points[rows[np.unique(visits, axis=0, return_index=True)[1]]]
    if len(passers_by) < 4 * PASSERS_BY:
        return np.ones(len(points))
    nearest = KDTree(passers_by[:, :2]).query(points[:, :2], PASSERS_BY)[1]
    excess = np.median(passers_by[nearest, 2], axis=1) / np.median(passers_by[:, 2]) - 1
    weight: Array = 1 / (1 + (excess / OFF_LEVEL) ** 6)
    return weight


Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
MOST_THREADS = 4  # more would only wait for the interpreter


def for_each(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        return list(pool.map(function, items))


# A box that no other camera confirms may be anything, but steadies the lens where views do not overlap.
LONE_WEIGHT = 0.02
STEPS, FINAL_STEPS = 3, 4


def anchored(estimates: Sequence[Estimate]) -> Array:
    """(C, UNKNOWNS) all free but the frame and the clock, which the first camera holds unless given ones do."""
    free = np.ones((len(estimates), UNKNOWNS), bool)
    free[0, unknown.CLOCK] = False
    free[0, unknown.PLACE] = not all(estimate.free[unknown.X] for estimate in estimates)
    return free


def refine(
    plans: Sequence[Plan], free: Array, blurs_m: Sequence[float], *, final: bool = False
) -> tuple[list[Plan], Fit]:
    """One round for each blur. Gives the plans of the fitted cameras, and the last fit.

    A `final` fit is not judged afterwards, so it uses all instants. It is close enough to tell steps from the floor.
    """
    plans = list(plans)
    for blur_m in blurs_m:
        pairs = {(a, b): match(plans[a], plans[b], blur_m) for a, b in overlapping(plans)}
        seen, estimates = observed(plans, people(plans, pairs), free, final), [plan.estimate for plan in plans]
        tolerance = 1 + (blur_m / 0.2) ** 2
        if final:
            points = adjust(seen, estimates, np.zeros_like(free), 1, tolerance).points
            seen = seen._replace(weight=seen.weight * levelness(seen, points))
        fit = adjust(seen, estimates, free, FINAL_STEPS if final else STEPS, tolerance)
        plans = replanned(plans, fit.estimates)
    return plans, fit


def observed(plans: Sequence[Plan], person: Array, free: Array, held_out_too: bool = False) -> Observations:
    """The people whom a free camera sees."""
    keep = np.concatenate([~plan.held_out | held_out_too for plan in plans])
    of_free_camera = np.repeat(free.any(axis=1), [len(plan) for plan in plans])
    keep &= np.bincount(person, of_free_camera)[person] > 0
    return Observations.of(plans, person, keep, LONE_WEIGHT)


def replanned(plans: Sequence[Plan], estimates: Sequence[Estimate]) -> list[Plan]:
    return [
        plan if estimate is plan.estimate else Plan.of(estimate, plan.instants)
        for plan, estimate in zip(plans, estimates, strict=True)
    ]


def shared_plans(estimates: Sequence[Estimate], boxes_each: int) -> list[Plan]:
    instants = Instants.shared_by(estimates, boxes_each)
    return for_each(lambda estimate: Plan.of(estimate, instants), estimates)


DRAWS = 1000
# Boxes differ from the body's model in ways that no amount of footage averages out. Set so that the bounds hold
# the truth 95 times in 100 on simulated scenes.
POSITION_WIDENING = 1.5


class Bounds(NamedTuple):
    """95 % of errors are smaller."""

    position_m: float
    heading_deg: float


def bounds(estimates: Sequence[Estimate], covariance: Array, among: Sequence[int]) -> list[Bounds]:
    """For some of the cameras. Unless given cameras hold the frame, its turn, shift and scale are no error."""
    columns = (np.array(among)[:, None] * UNKNOWNS + np.arange(unknown.Y + 1)).ravel()
    values, vectors = np.linalg.eigh(covariance[np.ix_(columns, columns)])
    normal = np.random.default_rng(0).standard_normal((DRAWS, len(columns)))
    draws = (normal * np.sqrt(np.maximum(values, 0)) @ vectors.T).reshape(DRAWS, len(among), -1)
    poses = np.array([estimates[index].pose for index in among])
    shift = draws[..., unknown.X] + 1j * draws[..., unknown.Y]
    # A tilt of a camera that looks down swings its heading too.
    forward, level = poses[:, :3, 2], np.array([ahead(pose) for pose in poses])
    swing = -forward[:, 2] / np.maximum(np.hypot(forward[:, 0], forward[:, 1]), 0.17)
    turn = draws[..., unknown.HEADING] + swing * (
        draws[..., unknown.TILT_X] * level.real + draws[..., unknown.TILT_Y] * level.imag
    )
    if all(estimate.free[unknown.X] for estimate in estimates) and len(among) > 1:
        place = poses[:, 0, 3] + 1j * poses[:, 1, 3]
        place, shift = place - place.mean(), shift - shift.mean(axis=1, keepdims=True)
        frame = (shift @ place.conj() / (np.vdot(place, place).real + 1e-9))[:, None]
        # With two cameras, a change of scale would explain every error of their distance.
        shift, turn = shift - (frame if len(among) > 2 else 1j * frame.imag) * place, turn - frame.imag
    position_m = POSITION_WIDENING * np.quantile(abs(shift), 0.95, axis=0)
    heading_deg = np.degrees(np.quantile(abs(turn), 0.95, axis=0))
    return [Bounds(float(metres), float(degrees)) for metres, degrees in zip(position_m, heading_deg, strict=True)]
