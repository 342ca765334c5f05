"""A camera's lens, height, tilt and roll from its own boxes: people are upright, of one stature, on one floor."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from birdsight.core import ASSUMED_STATURE_M, Array, pose_from_angles
from birdsight.measurement import BORDER
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import Fit, Observations, adjust, focal_cost, usual_bend
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate, set_unified_lens
from birdsight.registration.fixed.ground_plane import GOLDEN, Instants, Plan
from birdsight.registration.fixed.tracklets import Glimpses

FOCALS = (0.3, 0.42, 0.6, 0.85, 1.2, 1.7, 2.4, 3.4)  # as shares of the picture's longer side: fisheye to long lens
BOXES = 300
WALK_S = 4.0
WIDEST_TILT_DEG = 12.0
WALKING_M_S, WALKING_SPREAD = 1.15, 0.3  # the spread is of the speed's logarithm
BOX_TRUST = 0.25  # boxes alone hint at the focal length mostly through their widths, which detectors draw as they like


def single_view_fits(start: Estimate, focal: float | None = None) -> list[Estimate]:
    """Fits for that focal length, or for several and likeliest first. One view says little about which is right."""
    if not len(start.tracklets):
        return []
    instants, glimpses = _sample(start)
    if not len(glimpses.boxes):
        return []
    # One walk across the picture is one measurement of pace, however many boxes it has.
    moving = _moving(glimpses)
    walks = (
        len(set(zip(glimpses.tracklet[moving], instants.time_s[glimpses.instant[moving]] // WALK_S, strict=True))) / 2
    )

    def fitted(estimate: Estimate) -> tuple[float, Estimate]:
        if estimate.free[unknown.Z]:
            estimate = estimate.posed(_rough_mount(estimate, glimpses.boxes))
        for tolerance in (6.0, 1.0):
            fit = _fit_mount(Plan.of(estimate, instants, glimpses), tolerance)
            estimate = fit.estimates[0]
        plan = Plan.of(estimate, instants, glimpses)
        if not len(fit.points) or not len(plan):
            return np.inf, estimate
        box_cost = fit.cost / fit.seen.weight.sum() + 3 * (1 - len(fit.points) / len(glimpses.boxes))
        box_cost *= BOX_TRUST * min(2 * walks + 2, 100)
        return box_cost + _pace_cost(plan, min(walks, 40)) + focal_cost(estimate), estimate

    if focal or not start.free[unknown.LOG_FOCAL]:
        cost, estimate = fitted(_with_focal(start, focal) if focal else start)
        return [estimate] if np.isfinite(cost) else []
    scored = [fitted(_with_focal(start, each)) for each in FOCALS]
    costs = np.array([cost for cost, _ in scored])
    if not np.isfinite(costs).any():
        return []
    between = fitted(_with_focal(start, np.exp(softmax(-costs / 2) @ np.log(FOCALS))))
    return [estimate for cost, estimate in [between, *sorted(scored, key=lambda pair: pair[0])] if np.isfinite(cost)]


def finds_floor(estimate: Estimate) -> bool:
    """Whether people were seen in enough places to tell the camera's tilt with no other camera's help."""
    instants, glimpses = _sample(estimate)
    fit = _fit_mount(Plan.of(estimate, instants, glimpses), 1.0)
    return bool(len(fit.points)) and 2 * np.sqrt(np.trace(fit.covariance()[:2, :2])) < np.radians(WIDEST_TILT_DEG)


def _sample(estimate: Estimate) -> tuple[Instants, Glimpses]:
    instants = Instants.shared_by([estimate], 10 * BOXES)
    return instants, _spread_out(estimate.tracklets.at(estimate.own_time(instants.time_s)), estimate.long_side)


def _fit_mount(plan: Plan, tolerance: float) -> Fit:
    free = np.zeros((1, UNKNOWNS), bool)
    free[0, [*unknown.MOUNT, unknown.BOX_GIRTH]] = True
    seen = Observations.of([plan], np.arange(len(plan)), np.ones(len(plan), bool), lone_weight=1)
    return adjust(seen, [plan.estimate], free, steps=4, tolerance=tolerance)


def _spread_out(glimpses: Glimpses, long_side: int) -> Glimpses:
    """Boxes from all over the picture, so that a crowd on some far steps is not taken for the floor."""
    boxes = glimpses.boxes
    cell = (boxes[:, 0] + boxes[:, 2]) / 2 // (long_side / 8) * 1000 + boxes[:, 3] // (long_side / 16)
    _, index, counts = np.unique(cell, return_inverse=True, return_counts=True)
    turn = np.arange(len(boxes)) * GOLDEN % 1 * counts[index]
    return glimpses.taking(np.sort(np.argsort(turn)[:BOXES]))


def _with_focal(start: Estimate, focal: float) -> Estimate:
    view = start.view.copy()
    set_unified_lens(view, focal * start.long_side, float(usual_bend(np.array(focal))))
    return replace(start, view=view)


def _rough_mount(estimate: Estimate, boxes: Array) -> Array:
    """A box's size tells its distance. The pitch is the one that then puts everybody's middle at one height."""
    size = np.array(estimate.tracklets.image_size)
    whole = (boxes[:, :2] > BORDER * size).all(axis=1) & (boxes[:, 2:] < (1 - BORDER) * size).all(axis=1)
    if whole.mean() > 0.15:
        boxes, whole = boxes[whole], whole[whole]
    middle = (boxes[:, :2] + boxes[:, 2:]) / 2
    pixels = np.stack(
        [middle, np.column_stack([boxes[:, 0], middle[:, 1]]), np.column_stack([middle[:, 0], boxes[:, 1]])]
    )
    ray, left, top = estimate.posed(np.eye(4)).rays(pixels)
    wide, tall = 2 * np.linalg.norm(left - ray, axis=1), 2 * np.linalg.norm(top - ray, axis=1)
    pitch = np.radians(np.arange(-20.0, 91.0, 1.5))[:, None]
    down = np.cos(pitch) * ray[:, 1] + np.sin(pitch) * ray[:, 2]
    by_height = (np.sqrt(np.maximum(1 - down**2, 0)) + 0.25 * abs(down)) / np.maximum(np.maximum(wide, tall), 1e-4)
    distance = ASSUMED_STATURE_M * np.where(whole, by_height, np.minimum(by_height, 0.33 / np.maximum(wide, 1e-4)))
    height = distance * down
    usual = np.median(height, axis=1)
    scatter = np.median(abs(height - usual[:, None]), axis=1) / np.median(distance, axis=1)
    implausible = (usual < -0.4 * ASSUMED_STATURE_M) + 0.01 * (pitch[:, 0] - 0.25) ** 2
    best = np.argmin(np.log(scatter + 0.003) + 10 * implausible)
    return pose_from_angles((0, 0, max(usual[best] + ASSUMED_STATURE_M / 2, 0.1)), 90, np.degrees(pitch[best, 0]), 0)


def _moving(glimpses: Glimpses) -> Array:
    """Told in the picture, so that the choice is the same for every focal length."""
    step = abs(glimpses.after - glimpses.before)
    size = glimpses.boxes[:, 3] - glimpses.boxes[:, 1]
    moving: Array = (np.maximum(step[:, ::2].min(axis=1), step[:, 3]) > 0.15 * size) & (glimpses.span_s > 1)
    return moving


def _pace_cost(plan: Plan, walks: float) -> float:
    """People walk as fast towards a camera as across its view, and a wrong focal length stretches only the former."""
    moving = _moving(plan.glimpses)
    if not moving.any():
        return 0.0
    log_speed = np.log(abs(plan.velocity[moving]) + 0.01)
    paces = np.log(WALKING_M_S) + np.linspace(-0.7, 0.7, 15)[:, None]
    like = 0.75 * np.exp(-(((log_speed - paces) / 0.22) ** 2) / 2) / 0.55 + 0.25 / 3
    cost = -np.log(like).mean(axis=1) * walks + ((paces[:, 0] - np.log(WALKING_M_S)) / WALKING_SPREAD) ** 2 / 2
    return float(cost.min())
