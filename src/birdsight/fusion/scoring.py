"""What each box says by itself: how likely it is a person's, and where that person would stand.

What one instant teaches about the cameras: where they are blind, which boxes are false, and how edges stray.
"""

import math

import numpy as np

from birdsight.core import Array
from birdsight.fusion.factors import BOTTOM, PARTLY_HIDDEN, TOP, add, edge_misfit, fit_box, join, solve, stranger, times
from birdsight.fusion.sensor_model import (
    CAMERA,
    FEATURES,
    FIXTURE,
    MANNER,
    OVERLAP,
    REGION,
    SCORE,
    SHAPE,
    SHARED,
    Instant,
    Lore,
    log_odds,
    slot,
    stance_slot,
    teach,
)
from birdsight.fusion.visibility import draw
from birdsight.measurement import (
    CROWD_PER_M2,
    STANDING_M_S,
    STATURE_SPREAD,
    Lifted,
    Record,
    chance,
    inner,
    is_cut,
    kernel,
    softplus,
    variable,
)

PLACELESS = 4  # the features before these many say nothing of where a box is
FIXTURE_CELL = 0.3  # of a box's longer side
REGIONS = 5  # along each side of a picture; within one, what the lens model gets wrong is about constant
NESTED = 0.8  # of the smaller box
SUREST_BOX = 4.0  # in log odds
SUREST_SCORE = 2.0  # until the recording has shown what the scores mean


@inner
def _overlap(pixels: Array, scores: Array, frame: Record, row: int) -> tuple[float, float]:
    """The most that a box has in common with a better one, over their union and over the smaller."""
    union, smaller = 0.0, 0.0
    area = (pixels[row, 2] - pixels[row, 0]) * (pixels[row, 3] - pixels[row, 1])
    for other in range(frame.first, frame.end):
        wide = min(pixels[row, 2], pixels[other, 2]) - max(pixels[row, 0], pixels[other, 0])
        if wide > 0:
            both = wide * max(min(pixels[row, 3], pixels[other, 3]) - max(pixels[row, 1], pixels[other, 1]), 0.0)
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
        box.features[PLACELESS + grid] = stance_slot(table, kind, frame, u / cell + 0.5 * grid, v / cell + 0.5 * grid)
    kind = REGION + math.floor(1.5 * size)
    box.region = slot(table, kind, float(frame.camera), REGIONS * u / view.width, REGIONS * v / view.height) // 4 * 4


@kernel
def appraise(lore: Lore, instant: Instant, scores: Array, lifted: Lifted, newcomers: float, works: Array) -> None:
    """Fills in the instant's boxes."""
    work, table, stature = works[0], lore.table, lore.stature[0]
    for index in range(len(instant.frames)):
        frame = instant.frames[index]
        view, manner = instant.views[index], lore.manners[frame.camera]
        for row in range(frame.first, frame.end):
            box, pixels, trial = instant.boxes[row], instant.pixels[row], work.trial
            score = min(max(scores[row], 1e-3), 1 - 1e-4)
            logit = math.log(score / (1 - score))
            box.frame, box.owner, box.prior = index, -1, min(max(logit, -SUREST_SCORE), SUREST_SCORE)
            union, smaller = _overlap(instant.pixels, scores, frame, row)
            box.nested = smaller > NESTED
            cut = is_cut(view, TOP, pixels[TOP]) or is_cut(view, BOTTOM, pixels[BOTTOM])
            box.features[0] = slot(table, SCORE, SHARED, 2 * math.asinh(logit), 0.0)
            box.features[1] = slot(table, OVERLAP, SHARED, 6 * union, smaller + 0.15)
            box.features[2] = slot(table, SHAPE, SHARED, math.log(max(lifted.misfit[row], 2.0)), 1.0 * cut)
            box.features[3] = slot(table, CAMERA, float(frame.camera), 0.0, 0.0)
            _place_features(table, frame, view, pixels, box)
            for edge in range(4):
                box.bias[edge] = manner.bias[edge] + table[box.region + edge, 0]

            for i in range(3):
                box.seed[i] = trial.anchor[i] = trial.mean[i] = lifted.mean[row, i]
            box.seed_spread_m = math.sqrt(9 + 10 * (lifted.covariance[row, 0, 0] + lifted.covariance[row, 1, 1]))
            distance = math.hypot(box.seed[0] - view.position_m[0], box.seed[1] - view.position_m[1])
            manner.reach_m = max(manner.reach_m, distance)
            trial.velocity[0] = trial.velocity[1] = trial.log_turnout = 0.0
            trial.velocity_variance, work.outline.hidden = 1.0, 0.0
            draw(view, trial, frame.lag_s, work.outline)
            stranger(trial.total, box.seed_spread_m, stature - box.seed[2], STATURE_SPREAD * stature, 1.0)
            log_area = solve(trial.total, work.before)
            anywhere = fit_box(view, manner, box, pixels, work.outline, work) + log_area
            odds = log_odds(table, box.features, box.prior, variable(FEATURES))
            log_ratio = min(odds, SUREST_BOX) - math.log(CROWD_PER_M2)
            box.log_worth, box.alone = log_ratio - anywhere, softplus(log_ratio + math.log(newcomers) - 1)
            join(trial, work.factor, log_ratio - log_area, work)
            box.seed_factor = work.factor


SURE_LOG_ODDS = 2.0
MOST_BOXES = 400.0
PRIOR_REGION_BOXES = 15.0
BIAS_DECAY = 0.02  # or the cameras could agree to shift the whole map
MOST_STATURES = 3000.0
LEAST_VARIANCE = 0.15
RAREST_WILD = 0.005
COMMONEST_WILD = 0.45


def new_manners(count: int) -> Array:
    manners = np.zeros(count, MANNER)
    manners["variance"], manners["wild"], manners["boxes"] = 1.3, 0.02, 30
    manners["wild"][:, 1, :, 1] = 0.08
    manners["wild"][:, :, 3, 1] = 0.08, 0.3
    return manners


@inner
def learn(lore: Lore, instant: Instant, turn: int, outlines: Array, news: float, work: Record) -> None:
    """From one frame, once its boxes are dealt. `news` is the frame's weight."""
    frame, view = instant.frames[turn], instant.views[turn]
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate, found = instant.candidates[outline.candidate], outline.box >= 0
        if not candidate.walked and candidate.views - found < 2:
            continue  # it may be a poster, which would teach that the other cameras are blind
        if found and candidate.views < 2 and instant.boxes[outline.box].nested:
            continue  # or a second box on somebody, which would teach that hidden people are found
        work.rest = candidate.total
        if found:
            add(work.rest, instant.boxes[outline.box].factor, -1.0)
        own = 0.0 if found else outline.log_miss
        if solve(work.rest, work.before) + min(candidate.log_turnout - own, 0.0) < SURE_LOG_ODDS:
            continue  # judged without this camera, so that its finds and misses count alike
        if outline.inside > 0.05:
            teach(lore.table, outline.features, outline.prior, 1.0 * found, news)
        if found:
            manner, pixels = lore.manners[frame.camera], instant.pixels[outline.box]
            _learn_edges(
                lore.table, view, manner, instant.boxes[outline.box], pixels, outline, candidate.views, news, work
            )
            lore.stature[1] = min(lore.stature[1] + news, MOST_STATURES)
            lore.stature[0] += news * (candidate.mean[2] - lore.stature[0]) / lore.stature[1]

    for row in range(frame.first, frame.end):
        box, real = instant.boxes[row], 0.0
        if box.owner >= 0:
            owner = instant.candidates[box.owner]
            real = chance(owner.log_odds)
            if owner.views < 2 and (box.nested or not owner.walked):  # being there every time proves nothing
                real = chance(log_odds(lore.table, box.features, box.prior, variable(PLACELESS)) + owner.log_turnout)
            elif owner.views < 2 and owner.velocity[0] ** 2 + owner.velocity[1] ** 2 < STANDING_M_S**2:
                continue  # somebody has stopped here, or their track has caught on a poster
        teach(lore.table, box.features, box.prior, real, news)


@inner
def _learn_edges(
    table: Array,
    view: Record,
    manner: Record,
    box: Record,
    pixels: Array,
    outline: Record,
    views: int,
    news: float,
    work: Record,
) -> None:
    """A step of expectation maximisation, against the body `work.before`."""
    fit_box(view, manner, box, pixels, outline, work)
    manner.boxes = min(manner.boxes + news, MOST_BOXES)
    for edge in range(4):
        trust, rate = work.trust[edge], news / manner.boxes
        if trust < 0:
            continue
        error, jx, jy, js = edge_misfit(view, box, pixels, outline, edge, work.after)
        gain = times(work.after.covariance, jx, jy, js)
        square = error * error + jx * gain[0] + jy * gain[1] + js * gain[2] - outline.blur_m2 * (jx * jx + jy * jy)
        variance = manner.variance[edge] + rate * trust * (square - manner.variance[edge])
        manner.variance[edge] = max(variance, LEAST_VARIANCE)
        if views > 1:
            manner.bias[edge] += rate * (trust * error - BIAS_DECAY * manner.bias[edge])
            local = table[box.region + edge]
            local[1] = min(local[1] + news, MOST_BOXES / 2)
            local[0] += news * (trust * error - 2.5 * BIAS_DECAY * local[0]) / (PRIOR_REGION_BOXES + local[1])
        rates = manner.wild[int(outline.hidden > PARTLY_HIDDEN), edge]
        for inwards in range(2):
            wild = (1 - trust) * (((error > 0) == (edge < 2)) == inwards)
            rates[inwards] = min(max(rates[inwards] + rate * (wild - rates[inwards]), RAREST_WILD), COMMONEST_WILD)
