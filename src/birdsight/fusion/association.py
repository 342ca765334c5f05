"""Multi-view data association: which boxes of one instant are one person.

It is a multi-dimensional assignment, solved by block coordinate ascent: each camera in turn assigns its boxes afresh,
given what all the others say. A candidate is worth log(1 + odds), so that a doubtful one claims little. Boxes that
nobody claims give birth to candidates, and neighbours merge where one person explains both.
"""

import math

import numpy as np

from birdsight.core import Array
from birdsight.fusion import factors
from birdsight.fusion.factors import BOTTOM, LEFT, RIGHT, TOP, fit_box, refresh, solve
from birdsight.fusion.records import FACTOR, OUTLINE, Instant, SensorModel
from birdsight.fusion.sensor_model import EXCLUSION_M, learn, project_candidates
from birdsight.measurement import (
    EDGE_NOISE,
    PIXEL,
    STATURE_SPREAD,
    WALKING_SPREAD_M_S,
    Assignment,
    Record,
    add_pair,
    assign,
    inner,
    invert_symmetric,
    kernel,
    softplus,
    variable,
)

ROUNDS = 2  # of assigning and merging
LEAST_EDGES = 3  # of a box, that must lie within the gate for the pair to be weighed

# Tuned.
EXCLUSION_LOG_ODDS = 8.0  # against two people in the very same place
FARTHEST_MERGE_M = 1.0
MOST_PREDICTED_LOG_ODDS = 4.0
SLACK_M = 0.05  # added to a predicted place, whose own errors repeat


@kernel
def associate(
    model: SensorModel, instant: Instant, predicted: Array, births: float, weight: float, works: Array, room: Assignment
) -> None:
    """Assigns and merges for some rounds. One more round only projects, and teaches the sensor model."""
    work, boxes, candidates = works[0], instant.boxes, instant.candidates
    size, free, used = len(candidates), len(predicted), len(predicted)
    places, flat = np.empty((3, size)), np.empty((8, size))
    all_outlines, scratch = np.empty(size, OUTLINE), np.empty(len(boxes), FACTOR)
    for index in range(len(predicted)):
        _from_prediction(candidates[index], predicted[index], work)
    for round_ in range(ROUNDS + 1):
        for index in range(used):
            candidate = candidates[index]
            candidate.neighbour, candidate.neighbour_m2 = -1, FARTHEST_MERGE_M**2
            candidate.next_pattern = candidate.next_unseen = 0.0
            _mark(places, index, candidate)
        for turn in range(len(instant.frames)):
            frame = instant.frames[turn]
            outlines = all_outlines[: project_candidates(model, instant, turn, places, used, all_outlines, flat)]
            for index in range(len(outlines)):
                candidates[outlines[index].candidate].outline = index
            for row in range(frame.first, frame.end):
                index = candidates[boxes[row].owner].outline
                if index < len(outlines) and outlines[index].candidate == boxes[row].owner:
                    outlines[index].box = row
            if round_ < ROUNDS:
                _assign_view(model, instant, turn, outlines, work, room)
            else:
                learn(model, instant, turn, outlines, weight, work)
            for index in range(len(outlines)):
                outline = outlines[index]
                candidate, log_miss = candidates[outline.candidate], outline.log_miss
                candidate.next_unseen += log_miss
                candidate.next_pattern += log_miss if outline.box < 0 else outline.log_found
                if outline.box >= 0:
                    boxes[outline.box].log_miss, boxes[outline.box].hidden = log_miss, outline.hidden
                _mark(places, outline.candidate, candidate)
            for row in range(frame.first, frame.end if round_ < ROUNDS else frame.first):
                if boxes[row].owner < 0:
                    while candidates[free].views > 0:  # there is one for each box, so some are free
                        free = free + 1 if free + 1 < size else len(predicted)
                    _give_birth(candidates[free], boxes[row], model.stature[0], births, work)
                    _mark(places, free, candidates[free])
                    boxes[row].owner, used = free, max(used, free + 1)
        _list_boxes(instant, used)
        for index in range(used):
            candidate = candidates[index]
            candidate.log_odds += candidate.next_pattern - candidate.log_pattern
            candidate.log_pattern, candidate.log_unseen = candidate.next_pattern, candidate.next_unseen
        for index in range(used if round_ < ROUNDS else 0):
            if candidates[index].neighbour >= 0:
                _merge(model, instant, index, work, scratch)


@inner
def _mark(places: Array, index: int, candidate: Record) -> None:
    places[0, index], places[1, index] = candidate.mean[0], candidate.mean[1]
    places[2, index] = candidate.predicted + candidate.views


@inner
def _from_prediction(candidate: Record, predicted: Record, work: Record) -> None:
    for i in range(3):
        candidate.anchor[i] = predicted.mean[i]
        for j in range(3):
            work.after.covariance[i, j] = predicted.covariance[i, j]
        work.after.covariance[i, i] += SLACK_M**2 if i < 2 else 0.02**2
    invert_symmetric(work.after.covariance, candidate.prior.information)
    candidate.prior.level = min(predicted.log_odds, MOST_PREDICTED_LOG_ODDS) - solve(candidate.prior, work.after)
    candidate.total, candidate.predicted, candidate.walked = candidate.prior, 1, predicted.walked
    candidate.velocity[0], candidate.velocity[1] = predicted.velocity[0], predicted.velocity[1]
    candidate.velocity_variance = predicted.velocity_variance
    refresh(candidate, work)


@inner
def _gate(view: Record, outline: Record, edge: int, work: Record) -> tuple[float, float]:
    """Where an edge of the body `work.before` is expected in the picture, and how far from there it may lie."""
    e, (pixel, jx, jy, js) = outline.edges, factors.linearised(outline, edge, work.before)
    gain = factors.multiply(work.before.covariance, jx, jy, js)
    variance = jx * gain[0] + jy * gain[1] + js * gain[2] + outline.blur_m2 * (jx * jx + jy * jy)
    size = max(e[2, PIXEL] - e[0, PIXEL], e[3, PIXEL] - e[1, PIXEL])
    reach = 3 * math.sqrt(variance + (1.5 * EDGE_NOISE[edge] * size) ** 2) + 0.005 * view.height
    return min(max(pixel, 0.0), view.width if edge % 2 == 0 else view.height), reach


@inner
def _assign_view(
    model: SensorModel, instant: Instant, turn: int, outlines: Array, work: Record, assignment: Assignment
) -> None:
    """Gives each box of a frame to one of the outlined candidates, or to a new one."""
    frame, view = instant.frames[turn], instant.views[turn]
    noise = model.noise[frame.camera]
    boxes, pixels, candidates = instant.boxes, instant.pixels, instant.candidates
    for row in range(frame.first, frame.end):
        if boxes[row].owner >= 0:
            owner = candidates[boxes[row].owner]
            factors.add(owner.total, boxes[row].factor, -1.0)
            owner.views -= 1
            boxes[row].owner = -1

    pairs = variable(0)
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate = candidates[outline.candidate]
        if candidate.views == 0 and not candidate.predicted:
            continue
        log_miss = outline.log_miss
        odds = solve(candidate.total, work.before) + min(candidate.log_pattern - log_miss * (outline.box < 0), 0.0)
        left, top = _gate(view, outline, LEFT, work), _gate(view, outline, TOP, work)
        right, bottom = _gate(view, outline, RIGHT, work), _gate(view, outline, BOTTOM, work)
        without = softplus(odds + log_miss)
        for row in range(frame.first, frame.end):
            sides = (abs(pixels[row, 0] - left[0]) < left[1]) + (abs(pixels[row, 2] - right[0]) < right[1])
            if sides == 0:
                continue
            ends = (abs(pixels[row, 1] - top[0]) < top[1]) + (abs(pixels[row, 3] - bottom[0]) < bottom[1])
            if sides + ends < LEAST_EDGES:
                continue
            ratio = fit_box(view, noise, boxes[row], pixels[row], outline, work) + boxes[row].log_scale
            gain = softplus(odds + outline.log_found + ratio) - without - boxes[row].alone
            pairs = add_pair(assignment.pairs, pairs, index, row - frame.first, gain)

    assign(assignment, pairs, len(outlines), frame.end - frame.first)
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate, outline.box = candidates[outline.candidate], -1
        if assignment.choice[index] >= 0:
            outline.box = frame.first + assignment.choice[index]
            box = boxes[outline.box]
            solve(candidate.total, work.before)
            ratio = fit_box(view, noise, box, pixels[outline.box], outline, work) + box.log_scale
            factors.join(candidate, work.factor, ratio, work)
            box.owner, box.factor = outline.candidate, work.factor
        refresh(candidate, work)


@inner
def _give_birth(candidate: Record, box: Record, stature_m: float, births: float, work: Record) -> None:
    """Makes a newcomer of a box that nobody claims."""
    for i in range(3):
        candidate.anchor[i] = box.birth[i]
    spread_m = STATURE_SPREAD * stature_m
    factors.birth_prior(candidate.prior, box.birth_spread_m, stature_m - box.birth[2], spread_m, births)
    candidate.total, box.factor = candidate.prior, box.birth_factor
    factors.add(candidate.total, box.factor, 1.0)
    candidate.velocity[0] = candidate.velocity[1] = 0.0
    candidate.floor_m, candidate.velocity_variance, candidate.views = box.floor_m, WALKING_SPREAD_M_S**2, 1
    candidate.log_pattern = candidate.log_unseen = candidate.next_pattern = candidate.next_unseen = 0.0
    candidate.neighbour, candidate.neighbour_m2 = -1, FARTHEST_MERGE_M**2
    refresh(candidate, work)


@inner
def log_exclusion(one: Record, other: Record) -> float:
    """How much less likely two people are for standing this close."""
    apart2 = (one.mean[0] - other.mean[0]) ** 2 + (one.mean[1] - other.mean[1]) ** 2
    room2 = EXCLUSION_M**2 + one.variance_m2 + other.variance_m2
    return float(-EXCLUSION_LOG_ODDS * EXCLUSION_M**2 / room2 * math.exp(-apart2 / room2))


@inner
def _list_boxes(instant: Instant, used: int) -> None:
    """Chains each candidate's boxes into a linked list."""
    for index in range(used):
        instant.candidates[index].box = -1
    for row in range(len(instant.boxes)):
        box = instant.boxes[row]
        if box.owner >= 0:
            box.sibling, instant.candidates[box.owner].box = instant.candidates[box.owner].box, row


@inner
def _merge(model: SensorModel, instant: Instant, source: int, work: Record, scratch: Array) -> None:
    """Hands a candidate's boxes to its neighbour, if one person explains them better than two."""
    boxes, giver = instant.boxes, instant.candidates[source]
    taker = instant.candidates[giver.neighbour]
    if giver.views == 0 or taker.box < 0 or giver.box < 0:
        return
    work.trial = taker
    trial, row = work.trial, giver.box
    while row >= 0:
        box, rival = boxes[row], taker.box
        while rival >= 0 and boxes[rival].frame != box.frame:
            rival = boxes[rival].sibling
        scratch[row].level = 0.0
        if rival < 0:
            frame, view = instant.frames[box.frame], instant.views[box.frame]
            factors.project_body(view, trial, frame.lag_s, work.outline)
            work.outline.hidden = box.hidden
            solve(trial.total, work.before)
            ratio = fit_box(view, model.noise[frame.camera], box, instant.pixels[row], work.outline, work)
            if ratio + box.log_scale > box.log_miss:
                factors.join(trial, work.factor, ratio + box.log_scale, work)
                trial.log_pattern = min(trial.log_pattern - box.log_miss, 0.0)
                scratch[row] = work.factor
        row = box.sibling
    refresh(trial, work)
    left = solve(giver.prior, work.after) + giver.log_unseen if giver.predicted else -30.0
    weaker, stronger = min(giver.log_odds, taker.log_odds), max(giver.log_odds, taker.log_odds)
    if softplus(trial.log_odds) + softplus(left) <= softplus(stronger) + softplus(weaker + log_exclusion(giver, taker)):
        return
    instant.candidates[giver.neighbour], row = trial, giver.box
    while row >= 0:
        box = boxes[row]
        following, box.owner = box.sibling, -1
        if scratch[row].level != 0:
            box.owner, box.factor, box.sibling, taker.box = giver.neighbour, scratch[row], taker.box, row
        row = following
    giver.total, giver.views, giver.box, giver.log_pattern = giver.prior, 0, -1, giver.log_unseen
    refresh(giver, work)
