"""Single-view calibration from pedestrians: a camera's height, tilt, roll and rough focal length from its own boxes.

People are upright, alike in stature and on one floor (Lv, Zhao and Nevatia, 2002). Here a bundle adjustment of the
boxes takes the place of vanishing points. It runs once for each of several focal lengths, and walking pace ranks them.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from birdsight.core import ASSUMED_STATURE_M, Array, Mount
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import (
    PRIOR_SPREAD,
    USUAL_FOCAL,
    Observations,
    Solution,
    adjust,
    usual_bend,
)
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate, set_unified_lens
from birdsight.registration.fixed.floor_map import FloorMap
from birdsight.registration.fixed.ground_plane import GOLDEN, GroundPoints, Instants
from birdsight.registration.fixed.occlusion import floor_map_by_shape
from birdsight.registration.fixed.tracklets import Detections, Tracklets, is_moving, is_uncut
from birdsight.registration.graph import mount_pose

FOCALS = (0.3, 0.42, 0.6, 0.85, 1.2, 1.7, 2.4, 3.4)  # shares of the picture's longer side, half an octave apart
FOCAL_STEP = np.log(2) / 2
UNDER_THE_FLOOR_M = 0.25  # more than a low camera's fit errs by
SAMPLE_BOXES = 300  # tuned
WALK_S = 4.0  # tuned: a walk of this length is one measurement of pace, however many boxes it has
PACE_M_S, PACE_SPREAD = 1.15, 0.3  # tuned: a scene's usual pace, and the spread of its logarithm
BOX_TRUST = 0.25  # tuned: boxes hint at the focal length mostly through their widths, which detectors draw as they like
WIDEST_TILT_DEG = 12.0  # tuned: two standard deviations, for a camera that makes a map alone


def single_view_fits(start: Estimate, focal: float | None = None) -> list[Estimate]:
    """Fits for that focal length, or for several and likeliest first. One view says little about which is right."""
    fits = _fits(replace(start, floor_map=FloorMap()), focal)
    if fits and fits[0].pose[2, 3] < -UNDER_THE_FLOOR_M:  # as a camera that hangs upside down seems to be
        turned = _fits(replace(start, tracklets=start.tracklets.flipped(down=True), floor_map=FloorMap()), focal)
        if turned and turned[0].pose[2, 3] > 0:
            return [turned_over(each, start.tracklets) for each in turned]
    for _ in range(2):  # hidden feet spoil the first tilt, and so the first judgement of the boxes' shapes
        if fits and (floor_map := floor_map_by_shape(fits[0])):
            fits = _fits(replace(start, floor_map=floor_map), focal)
        else:
            break
    return fits


def turned_over(fit: Estimate, tracklets: Tracklets) -> Estimate:
    """The camera that hangs upside down, from a fit to its tracklets once they were turned."""
    return replace(fit, tracklets=tracklets, floor_map=FloorMap()).posed(fit.pose @ np.diag([-1.0, -1, 1, 1]))


def _fits(start: Estimate, focal: float | None) -> list[Estimate]:
    if not len(start.tracklets):
        return []
    instants, seen = _sample(start)
    if not len(seen.boxes):
        return []
    moving = is_moving(seen)
    walks = len(set(zip(seen.tracklet[moving], instants.time_s[seen.instant[moving]] // WALK_S, strict=True))) / 2

    def fitted(estimate: Estimate) -> tuple[float, Estimate]:
        if estimate.free[unknown.Z]:
            estimate = estimate.posed(mount_pose(_rough_mount(estimate, seen.boxes)))
        for loss_scale in (6.0, 1.0):
            solution = fit_mount(GroundPoints.of(estimate, instants, seen), loss_scale)
            estimate = solution.estimates[0]
        camera = GroundPoints.of(estimate, instants, seen)
        if not len(solution.points) or not len(camera):
            return np.inf, estimate
        box_cost = solution.cost / solution.seen.weight.sum() + 3 * (1 - len(solution.points) / len(seen.boxes))
        box_cost *= BOX_TRUST * min(2 * walks + 2, 100)
        unusual = np.log(estimate.view["fx"][0] / estimate.long_side / USUAL_FOCAL) / PRIOR_SPREAD[unknown.LOG_FOCAL]
        return box_cost + _pace_cost(camera, min(walks, 40)) + unusual**2 / 2, estimate

    if focal or not start.free[unknown.LOG_FOCAL]:
        scored = [fitted(with_focal(start, focal) if focal else start)]
    else:
        scored = [fitted(with_focal(start, each)) for each in FOCALS]
        costs = np.array([cost for cost, _ in scored])
        scored.sort(key=lambda pair: pair[0])
        if np.isfinite(costs).any():
            mean, spread = softmax(-costs / 2) @ np.log(FOCALS), FOCAL_STEP
            for cue_px, cue_spread in start.focal_cues:  # they are finer than the grid
                share = spread**2 / (spread**2 + cue_spread**2)
                mean, spread = mean + share * (np.log(cue_px / start.long_side) - mean), spread * (1 - share) ** 0.5
            scored.insert(0, fitted(with_focal(start, np.exp(mean))))
    return [estimate for cost, estimate in scored if np.isfinite(cost)]


def finds_floor(estimate: Estimate) -> bool:
    """Whether people were seen in enough places to tell the camera's tilt with no other camera's help."""
    fit = fit_mount(GroundPoints.of(estimate, *_sample(estimate)), 1.0)
    return (
        len(fit.points) > 0
        and estimate.pose[2, 3] > 0
        and 2 * np.sqrt(np.trace(fit.covariance()[:2, :2])) < np.radians(WIDEST_TILT_DEG)
    )


def _sample(estimate: Estimate) -> tuple[Instants, Detections]:
    """Boxes from all over the picture, so that a crowd on some far steps is not taken for the floor."""
    instants = Instants.shared_by([estimate], 10 * SAMPLE_BOXES)
    seen, side = estimate.tracklets.at(estimate.own_time(instants.time_s)), estimate.long_side
    cell = (seen.boxes[:, 0] + seen.boxes[:, 2]) / 2 // (side / 8) * 1000 + seen.boxes[:, 3] // (side / 16)
    _, index, counts = np.unique(cell, return_inverse=True, return_counts=True)
    rank = np.arange(len(cell)) * GOLDEN % 1 * counts[index]
    return instants, seen.select(np.sort(np.argsort(rank)[:SAMPLE_BOXES]))


def fit_mount(camera: GroundPoints, loss_scale: float) -> Solution:
    free = np.isin([np.arange(UNKNOWNS)], [*unknown.MOUNT, unknown.BOX_GIRTH])
    seen = Observations.of([camera], np.arange(len(camera)), np.ones(len(camera), bool), lone_weight=1)
    return adjust(seen, [camera.estimate], free, 4, loss_scale)


def with_focal(start: Estimate, focal: float) -> Estimate:
    view = start.view.copy()
    set_unified_lens(view, focal * start.long_side, float(usual_bend(np.array(focal))))
    return replace(start, view=view)


def _rough_mount(estimate: Estimate, boxes: Array) -> Mount:
    """A box's size tells its distance. The pitch is the one that then puts everybody's middle at one height."""
    whole = is_uncut(boxes, estimate.tracklets.image_size) & ~estimate.floor_map.at(boxes)[0]
    if whole.mean() > 0.15:
        boxes, whole = boxes[whole], whole[whole]
    middle = (boxes[:, :2] + boxes[:, 2:]) / 2
    pixels = np.stack([middle, np.c_[boxes[:, 0], middle[:, 1]], np.c_[middle[:, 0], boxes[:, 1]]])
    ray, left, top = estimate.posed(np.eye(4)).rays(pixels)
    wide, tall = 2 * np.linalg.norm(left - ray, axis=1), 2 * np.linalg.norm(top - ray, axis=1)
    pitch = np.radians(np.arange(-20.0, 91.0, 1.5))[:, None]
    down = np.cos(pitch) * ray[:, 1] + np.sin(pitch) * ray[:, 2]
    by_height = (np.sqrt(np.maximum(1 - down**2, 0)) + 0.25 * abs(down)) / np.maximum(np.maximum(wide, tall), 1e-4)
    distance = ASSUMED_STATURE_M * np.where(whole, by_height, np.minimum(by_height, 0.33 / np.maximum(wide, 1e-4)))
    height = distance * down
    usual = np.median(height, axis=1)
    scatter = np.median(abs(height - usual[:, None]), axis=1) / np.median(distance, axis=1)
    best = np.argmin(np.where(usual < -0.4 * ASSUMED_STATURE_M, np.inf, scatter))  # the camera is above the floor
    return Mount(max(usual[best] + ASSUMED_STATURE_M / 2, 0.1), np.degrees(pitch[best, 0]), 0)


def _pace_cost(camera: GroundPoints, walks: float) -> float:
    """People walk as fast towards a camera as across its view, and a wrong focal length stretches only the former."""
    moving = is_moving(camera.detections)
    if not moving.any():
        return 0.0
    log_speed, log_paces = np.log((abs(camera.velocity[moving]) + 0.01) / PACE_M_S), np.linspace(-0.7, 0.7, 15)
    likelihood = 0.75 * np.exp(-(((log_speed - log_paces[:, None]) / 0.22) ** 2) / 2) / 0.55 + 0.25 / 3
    return float((-np.log(likelihood).mean(axis=1) * walks + (log_paces / PACE_SPREAD) ** 2 / 2).min())
