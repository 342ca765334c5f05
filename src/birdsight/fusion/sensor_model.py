"""The sensor model, learnt from the recording: detection probability, clutter, and the noise of a box's edges.

Two online logistic regressions on hashed features share one table of fixed size. One calibrates the detector's scores,
and so finds false boxes. The other gives the chance that a camera detects somebody, from occlusion, size and place. The
edges' bias, variance and outlier rates follow by online expectation maximisation. The other cameras give the labels.
"""

import math

import numpy as np

from birdsight.core import Array
from birdsight.fusion import factors
from birdsight.fusion.factors import BOTTOM, PARTLY_HIDDEN, TOP, fit_box, project_body, solve
from birdsight.fusion.records import BOX_NOISE, FEATURES, MOVING, Instant, SensorModel
from birdsight.measurement import (
    CROWD_PER_M2,
    PIXEL,
    STANDING_M_S,
    STATURE_SPREAD,
    Lifted,
    Record,
    inner,
    is_cut,
    kernel,
    shared_area,
    sigmoid,
    softplus,
    variable,
)

SLOTS_PER_CAMERA = 2**13
SHARED = -1.0  # in place of a camera, for what all cameras have in common
# The kinds of feature, which need only differ. Those from 100 add a level of size to their number.
SHOWN, CAMERA_SHOWN, SIZE, RANGE, SCORE, OVERLAP, SHAPE, CAMERA, BLIND_AREA = np.arange(9.0)
FIXTURE, REGION = 100.0, 200.0
PLACELESS = 4  # a box's features before these many say nothing of where it is

# Chosen bounds and shares.
LEAST_RECALL, MOST_RECALL = 0.01, 0.95
LEAST_OUTLIERS, MOST_OUTLIERS = 0.005, 0.45
OPACITY = 0.9  # of a box: bodies do not fill their boxes
NESTED = 0.8  # of the smaller box
REGIONS = 5  # along each side of a picture; within one, what the lens model gets wrong is about constant

# Tuned.
EXCLUSION_M = 0.3  # two candidates closer than this are rivals for one person, and neither hides the other
BLIND_CELLS_M = (3.0, 0.75)
FIXTURE_CELL = 0.3  # of a box's longer side
MOST_BOX_LOG_ODDS = 4.0
MOST_SCORE_LOG_ODDS = 2.0  # until the recording has shown what the scores mean
SURE_LOG_ODDS = 2.0  # of a person who may serve as a label
PRIOR_REGION_BOXES = 15.0
BIAS_DECAY = 0.02  # or the cameras could agree to shift the whole map
LEAST_VARIANCE = 0.15  # in units of the box model's
MOST_EVIDENCE, MOST_BOXES, MOST_STATURES = 60.0, 400.0, 3000.0  # what a weight, a camera and the stature remember


def new_noise(count: int) -> Array:
    noise = np.zeros(count, BOX_NOISE)
    noise["variance"], noise["outlier"], noise["boxes"] = 1.3, 0.02, 30
    noise["outlier"][:, 1, :, 1] = 0.08
    noise["outlier"][:, :, 3, 1] = 0.08, 0.3
    return noise


def grown_table(table: Array, cameras: int) -> Array:
    """A table with room for so many cameras. Doubling by repetition leaves every feature its weight."""
    size = SLOTS_PER_CAMERA * 2 ** math.ceil(math.log2(cameras + 1))
    return np.tile(table, (max(size // len(table), 1), 1))


@inner
def slot(table: Array, kind: float, whose: float, a: float, b: float) -> int:
    """The row of a feature of one camera, one pose or all cameras. `a` and `b` are rounded down."""
    mixed = int(kind) * 0x2545F491 + int(whose) * 0x9E3779B1 + math.floor(a) * 0x85EBCA6B + math.floor(b) * 0xC2B2AE35
    return ((mixed ^ (mixed >> 15)) * 0x27D4EB2F >> 13) & (len(table) - 1)


@inner
def pose_slot(table: Array, kind: float, frame: Record, a: float, b: float) -> int:
    """The row of a feature that holds for one pose only. A camera on the move has one row for the whole kind."""
    if frame.pose_id == MOVING:
        return slot(table, -kind, float(frame.camera), 0.0, 0.0)
    return slot(table, kind, float(frame.pose_id), a, b)


@inner
def log_odds(table: Array, features: Array, prior: float, count: int) -> float:
    """From the first `count` features."""
    for i in range(count):
        prior += table[features[i], 0]
    return prior


@inner
def logistic_update(table: Array, features: Array, prior: float, outcome: float, weight: float) -> None:
    """One step of a Kalman filter on the weights, each with a variance of 1 at first."""
    p, variance = sigmoid(log_odds(table, features, prior, variable(FEATURES))), 0.0
    for i in range(FEATURES):
        variance += 1 / (1 + table[features[i], 1])
    curvature = weight * max(p * (1 - p), 0.04)
    for i in range(FEATURES):
        row = features[i]
        table[row, 0] += weight * (outcome - p) / (1 + table[row, 1]) / (1 + curvature * variance)
        table[row, 1] = min(table[row, 1] + curvature / (1 + curvature * variance), MOST_EVIDENCE)


@inner
def _overlap(pixels: Array, scores: Array, frame: Record, row: int) -> tuple[float, float]:
    """The most that a box has in common with a better one, over their union and over the smaller."""
    union, smaller = 0.0, 0.0
    area = (pixels[row, 2] - pixels[row, 0]) * (pixels[row, 3] - pixels[row, 1])
    for other in range(frame.first, frame.end):
        both = shared_area(pixels, row, other)
        if both > 0:
            other_area = (pixels[other, 2] - pixels[other, 0]) * (pixels[other, 3] - pixels[other, 1])
            if scores[other] > scores[row] or (scores[other] == scores[row] and other_area > area):
                union = max(union, both / (area + other_area - both))
                smaller = max(smaller, both / min(area, other_area))
    return union, smaller


@inner
def _place_features(table: Array, frame: Record, view: Record, pixels: Array, box: Record) -> None:
    """The rows of what has been learnt about boxes of this size in this part of the picture."""
    size = math.log(max(pixels[2] - pixels[0], pixels[3] - pixels[1]))
    u, v = (pixels[0] + pixels[2]) / 2, (pixels[1] + pixels[3]) / 2
    for grid in range(2):  # two grids, half a cell apart, find the false boxes that stay in one place
        level = math.floor(2.5 * size + 0.5 * grid)
        cell = FIXTURE_CELL * math.exp((level + 0.5 - 0.5 * grid) / 2.5)
        kind = FIXTURE + 2 * level + grid
        box.features[PLACELESS + grid] = pose_slot(table, kind, frame, u / cell + 0.5 * grid, v / cell + 0.5 * grid)
    kind = REGION + math.floor(1.5 * size)
    box.region = slot(table, kind, float(frame.camera), REGIONS * u / view.width, REGIONS * v / view.height) // 4 * 4


@kernel
def score_boxes(
    model: SensorModel, instant: Instant, scores: Array, lifted: Lifted, births: float, works: Array
) -> None:
    """Fills in what each box says by itself: how likely it is a person's, and where that person would stand."""
    work, table, stature = works[0], model.table, model.stature[0]
    for index in range(len(instant.frames)):
        frame = instant.frames[index]
        view, noise = instant.views[index], model.noise[frame.camera]
        for row in range(frame.first, frame.end):
            box, pixels, trial = instant.boxes[row], instant.pixels[row], work.trial
            score = min(max(scores[row], 1e-3), 1 - 1e-4)
            logit = math.log(score / (1 - score))
            box.frame, box.owner, box.prior = index, -1, min(max(logit, -MOST_SCORE_LOG_ODDS), MOST_SCORE_LOG_ODDS)
            union, smaller = _overlap(instant.pixels, scores, frame, row)
            box.nested = smaller > NESTED
            cut = is_cut(view, TOP, pixels[TOP]) or is_cut(view, BOTTOM, pixels[BOTTOM])
            box.features[0] = slot(table, SCORE, SHARED, 2 * math.asinh(logit), 0.0)
            box.features[1] = slot(table, OVERLAP, SHARED, 6 * union, smaller + 0.15)
            box.features[2] = slot(table, SHAPE, SHARED, math.log(max(lifted.misfit[row], 2.0)), 1.0 * cut)
            box.features[3] = slot(table, CAMERA, float(frame.camera), 0.0, 0.0)
            _place_features(table, frame, view, pixels, box)
            for edge in range(4):
                box.bias[edge] = noise.bias[edge] + table[box.region + edge, 0]

            for i in range(3):
                box.birth[i] = trial.anchor[i] = trial.mean[i] = lifted.mean[row, i]
            box.birth_spread_m = math.sqrt(9 + 10 * (lifted.covariance[row, 0, 0] + lifted.covariance[row, 1, 1]))
            distance = math.hypot(box.birth[0] - view.position_m[0], box.birth[1] - view.position_m[1])
            noise.reach_m = max(noise.reach_m, distance)
            trial.velocity[0] = trial.velocity[1] = trial.log_pattern = 0.0
            trial.floor_m, trial.velocity_variance, work.outline.hidden = box.floor_m, 1.0, 0.0
            project_body(view, trial, frame.lag_s, work.outline)
            factors.birth_prior(trial.total, box.birth_spread_m, stature - box.birth[2], STATURE_SPREAD * stature, 1.0)
            log_area = solve(trial.total, work.before)
            anywhere = fit_box(view, noise, box, pixels, work.outline, work) + log_area
            odds = log_odds(table, box.features, box.prior, variable(FEATURES))
            log_ratio = min(odds, MOST_BOX_LOG_ODDS) - math.log(CROWD_PER_M2)
            box.log_scale, box.alone = log_ratio - anywhere, softplus(log_ratio + math.log(births) - 1)
            factors.join(trial, work.factor, log_ratio - log_area, work)
            box.birth_factor = work.factor


@inner
def project_candidates(
    model: SensorModel, instant: Instant, turn: int, places: Array, used: int, outlines: Array, flat: Array
) -> int:
    """Fills `outlines` with the candidates in a frame's view, and returns their number.

    `places` (3, count) holds x, y and whether each of the `used` candidates is alive, for speed. `flat` is scratch.
    """
    frame, view, table, count = instant.frames[turn], instant.views[turn], model.table, 0
    reach2, axis, narrowest = (model.noise[frame.camera].reach_m + 3) ** 2, view.rotation, math.cos(view.widest_rad)
    for index in range(used):
        dx, dy, dz = places[0, index] - view.position_m[0], places[1, index] - view.position_m[1], view.position_m[2]
        range2 = dx * dx + dy * dy
        if range2 > reach2 or places[2, index] == 0:
            continue
        distance = math.sqrt(range2 + (dz - 1) ** 2)
        if dx * axis[0, 2] + dy * axis[1, 2] + (1 - dz) * axis[2, 2] + 1 < narrowest * distance:
            continue
        candidate, outline = instant.candidates[index], outlines[count]
        project_body(view, candidate, frame.lag_s, outline)
        left, top = outline.edges[0, PIXEL], outline.edges[1, PIXEL]
        right, bottom = outline.edges[2, PIXEL], outline.edges[3, PIXEL]
        x1, y1, x2, y2 = max(left, 0.0), max(top, 0.0), min(right, view.width), min(bottom, view.height)
        if min(x2 - x1, y2 - y1) < -0.5 * (right - left):
            continue
        area = max(x2 - x1, 0.0) * max(y2 - y1, 0.0)
        outline.candidate, outline.box, outline.inside = index, -1, area / ((right - left) * (bottom - top) + 1e-9)
        flat[0, count], flat[1, count], flat[2, count], flat[3, count], flat[4, count] = x1, y1, x2, y2, range2
        flat[5, count] = OPACITY * sigmoid(candidate.log_odds)
        flat[6, count], flat[7, count] = places[0, index], places[1, index]
        count += 1

    for row in range(count):
        outline, shown = outlines[row], 1.0
        candidate = instant.candidates[outline.candidate]
        x1, y1, x2, y2 = flat[0, row], flat[1, row], flat[2, row], flat[3, row]
        for other in range(count):
            wide = min(x2, flat[2, other]) - max(x1, flat[0, other])
            if wide <= 0 or other == row:
                continue
            apart2 = (flat[6, row] - flat[6, other]) ** 2 + (flat[7, row] - flat[7, other]) ** 2
            if apart2 < candidate.neighbour_m2 and flat[5, other] > 0.1:
                candidate.neighbour, candidate.neighbour_m2 = outlines[other].candidate, apart2
            tall = min(y2, flat[3, other]) - max(y1, flat[1, other])
            if tall > 0 and flat[4, other] < flat[4, row] and apart2 > EXCLUSION_M**2:
                shown *= 1 - flat[5, other] * wide * tall / ((x2 - x1) * (y2 - y1))
        outline.hidden = 1 - shown

        _detection_probability(table, frame, view, outline, flat[6, row], flat[7, row], flat[4, row])
    return count


@inner
def _detection_probability(
    table: Array, frame: Record, view: Record, outline: Record, x: float, y: float, range2: float
) -> None:
    """From how much of the body shows, corrected by what the recording has taught."""
    inside, hidden, features, own = outline.inside, outline.hidden, outline.features, float(frame.camera)
    usual = 0.02 + 0.88 * min(1.8 * inside, 1.0) * min(1.35 * (1 - hidden), 1.0) ** 2
    outline.prior = math.log(usual / (1 - usual))
    size = max(outline.edges[3, PIXEL] - outline.edges[1, PIXEL], 1.0) / view.height
    features[0] = slot(table, SHOWN, SHARED, 3.99 * inside + 0.8, 6 * hidden + 0.5)
    features[1] = slot(table, CAMERA_SHOWN, own, inside + 0.5, 2.5 * hidden)
    features[2] = slot(table, SIZE, SHARED, 3 * math.log(size), inside + 0.5)
    features[3] = slot(table, RANGE, own, 2 * math.log(range2 + 1), 0.0)
    for level in range(2):
        cell = BLIND_CELLS_M[level]
        features[4 + level] = pose_slot(table, BLIND_AREA + level, frame, x / cell, y / cell)
    found = sigmoid(log_odds(table, features, outline.prior, variable(FEATURES)))
    found = min(max(found * min(10 * inside, 1.0), LEAST_RECALL), MOST_RECALL)
    outline.log_found, outline.log_miss = math.log(found), math.log(1 - found)


@inner
def learn(model: SensorModel, instant: Instant, turn: int, outlines: Array, weight: float, work: Record) -> None:
    """From one frame, once its boxes are assigned."""
    frame = instant.frames[turn]
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate, found = instant.candidates[outline.candidate], outline.box >= 0
        if not candidate.walked and candidate.views - found < 2:
            continue  # it may be a poster, which would teach that the other cameras are blind
        if found and candidate.views < 2 and instant.boxes[outline.box].nested:
            continue  # or a second box on somebody, which would teach that hidden people are found
        work.rest = candidate.total
        if found:
            factors.add(work.rest, instant.boxes[outline.box].factor, -1.0)
        own = 0.0 if found else outline.log_miss
        if solve(work.rest, work.before) + min(candidate.log_pattern - own, 0.0) < SURE_LOG_ODDS:
            continue  # judged without this camera, so that its finds and misses count alike
        if outline.inside > 0.05:
            logistic_update(model.table, outline.features, outline.prior, 1.0 * found, weight)
        if found:
            _learn_edges(model, instant, outline, weight, work)
            model.stature[1] = min(model.stature[1] + weight, MOST_STATURES)
            model.stature[0] += weight * (candidate.mean[2] - model.stature[0]) / model.stature[1]

    for row in range(frame.first, frame.end):
        box, real = instant.boxes[row], 0.0
        if box.owner >= 0:
            owner = instant.candidates[box.owner]
            real = sigmoid(owner.log_odds)
            if owner.views < 2 and (box.nested or not owner.walked):  # being there every time proves nothing
                real = sigmoid(log_odds(model.table, box.features, box.prior, variable(PLACELESS)) + owner.log_pattern)
            elif owner.views < 2 and owner.velocity[0] ** 2 + owner.velocity[1] ** 2 < STANDING_M_S**2:
                continue  # somebody has stopped here, or their track has caught on a poster
        logistic_update(model.table, box.features, box.prior, real, weight)


@inner
def _learn_edges(model: SensorModel, instant: Instant, outline: Record, weight: float, work: Record) -> None:
    """A step of expectation maximisation, against the body `work.before`."""
    box, pixels = instant.boxes[outline.box], instant.pixels[outline.box]
    view, noise, table = instant.views[box.frame], model.noise[instant.frames[box.frame].camera], model.table
    fit_box(view, noise, box, pixels, outline, work)
    noise.boxes = min(noise.boxes + weight, MOST_BOXES)
    for edge in range(4):
        inlier, rate = work.inlier[edge], weight / noise.boxes
        if inlier < 0:
            continue
        error, jx, jy, js = factors.edge_residual(view, box, pixels, outline, edge, work.after)
        gain = factors.multiply(work.after.covariance, jx, jy, js)
        square = error * error + jx * gain[0] + jy * gain[1] + js * gain[2] - outline.blur_m2 * (jx * jx + jy * jy)
        variance = noise.variance[edge] + rate * inlier * (square - noise.variance[edge])
        noise.variance[edge] = max(variance, LEAST_VARIANCE)
        if instant.candidates[outline.candidate].views > 1:
            noise.bias[edge] += rate * (inlier * error - BIAS_DECAY * noise.bias[edge])
            local = table[box.region + edge]
            local[1] = min(local[1] + weight, MOST_BOXES / 2)
            local[0] += weight * (inlier * error - 2.5 * BIAS_DECAY * local[0]) / (PRIOR_REGION_BOXES + local[1])
        rates = noise.outlier[int(outline.hidden > PARTLY_HIDDEN), edge]
        for inwards in range(2):
            outlier = (1 - inlier) * (((error > 0) == (edge < 2)) == inwards)
            rates[inwards] = min(max(rates[inwards] + rate * (outlier - rates[inwards]), LEAST_OUTLIERS), MOST_OUTLIERS)
