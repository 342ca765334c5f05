"""Which boxes are one person. Each camera in turn deals its boxes out afresh, given what all the others say."""

import math

from birdsight.core import Array
from birdsight.fusion.factors import BOTTOM, LEFT, RIGHT, TOP, add, fit_box, join, settle, solve, stranger, times
from birdsight.fusion.sensor_model import Instant, Lore
from birdsight.fusion.visibility import ELBOW_ROOM_M, draw
from birdsight.measurement import (
    BY_STATURE,
    BY_X,
    BY_Y,
    EDGE_NOISE,
    PIXEL,
    STATURE_SPREAD,
    WALKING_SPREAD_M_S,
    Assignment,
    Record,
    add_pair,
    assign,
    inner,
    softplus,
    variable,
)

CRUSH_LOG_ODDS = 8.0  # against two people in the very same place
FARTHEST_MERGE_M = 1.0
LEAST_EDGES = 3  # of a box, that must lie near a body's for the pair to be weighed


@inner
def _range(view: Record, outline: Record, edge: int, work: Record) -> tuple[float, float]:
    """Where an edge of the body `work.before` is expected in the picture, and how far from there it may lie."""
    e, mean, at = outline.edges, work.before.mean, outline.at
    jx, jy, js = e[edge, BY_X], e[edge, BY_Y], e[edge, BY_STATURE]
    pixel = e[edge, PIXEL] + jx * (mean[0] - at[0]) + jy * (mean[1] - at[1]) + js * (mean[2] - at[2])
    gain = times(work.before.covariance, jx, jy, js)
    variance = jx * gain[0] + jy * gain[1] + js * gain[2] + outline.blur_m2 * (jx * jx + jy * jy)
    size = max(e[2, PIXEL] - e[0, PIXEL], e[3, PIXEL] - e[1, PIXEL])
    reach = 3 * math.sqrt(variance + (1.5 * EDGE_NOISE[edge] * size) ** 2) + 0.005 * view.height
    return min(max(pixel, 0.0), view.width if edge % 2 == 0 else view.height), reach


@inner
def deal(lore: Lore, instant: Instant, turn: int, outlines: Array, work: Record, assignment: Assignment) -> None:
    """Gives each box of a frame to one of the outlined candidates, or to a new one."""
    frame, view = instant.frames[turn], instant.views[turn]
    manner = lore.manners[frame.camera]
    boxes, pixels, candidates = instant.boxes, instant.pixels, instant.candidates
    for row in range(frame.first, frame.end):
        if boxes[row].owner >= 0:
            owner = candidates[boxes[row].owner]
            add(owner.total, boxes[row].factor, -1.0)
            owner.views -= 1
            boxes[row].owner = -1

    offered = variable(0)
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate = candidates[outline.candidate]
        if candidate.views == 0 and not candidate.expected:
            continue
        log_miss = outline.log_miss
        odds = solve(candidate.total, work.before) + min(candidate.log_turnout - log_miss * (outline.box < 0), 0.0)
        left, top, right = (
            _range(view, outline, LEFT, work),
            _range(view, outline, TOP, work),
            _range(view, outline, RIGHT, work),
        )
        bottom, without = _range(view, outline, BOTTOM, work), softplus(odds + log_miss)
        for row in range(frame.first, frame.end):
            sides = (abs(pixels[row, 0] - left[0]) < left[1]) + (abs(pixels[row, 2] - right[0]) < right[1])
            if (
                sides == 0
                or sides + (abs(pixels[row, 1] - top[0]) < top[1]) + (abs(pixels[row, 3] - bottom[0]) < bottom[1])
                < LEAST_EDGES
            ):
                continue
            ratio = fit_box(view, manner, boxes[row], pixels[row], outline, work) + boxes[row].log_worth
            gain = softplus(odds + outline.log_found + ratio) - without - boxes[row].alone
            offered = add_pair(assignment.pairs, offered, index, row - frame.first, gain)

    assign(assignment, offered, len(outlines), frame.end - frame.first)
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate, outline.box = candidates[outline.candidate], -1
        if assignment.choice[index] >= 0:
            outline.box = frame.first + assignment.choice[index]
            box = boxes[outline.box]
            solve(candidate.total, work.before)
            ratio = fit_box(view, manner, box, pixels[outline.box], outline, work) + box.log_worth
            join(candidate, work.factor, ratio, work)
            box.owner, box.factor = outline.candidate, work.factor
        settle(candidate, work)


@inner
def seed(candidate: Record, box: Record, stature_m: float, newcomers: float, work: Record) -> None:
    """Makes a newcomer of a box that nobody claims."""
    for i in range(3):
        candidate.anchor[i] = box.seed[i]
    stranger(candidate.prior, box.seed_spread_m, stature_m - box.seed[2], STATURE_SPREAD * stature_m, newcomers)
    candidate.total, box.factor = candidate.prior, box.seed_factor
    add(candidate.total, box.factor, 1.0)
    candidate.velocity[0] = candidate.velocity[1] = 0.0
    candidate.velocity_variance, candidate.views = WALKING_SPREAD_M_S**2, 1
    candidate.log_turnout = candidate.log_unseen = candidate.next_turnout = candidate.next_unseen = 0.0
    candidate.neighbour, candidate.neighbour_m2 = -1, FARTHEST_MERGE_M**2
    settle(candidate, work)


@inner
def log_crush(one: Record, other: Record) -> float:
    """How much less likely two people are for standing this close."""
    apart2 = (one.mean[0] - other.mean[0]) ** 2 + (one.mean[1] - other.mean[1]) ** 2
    room2 = ELBOW_ROOM_M**2 + one.variance_m2 + other.variance_m2
    return float(-CRUSH_LOG_ODDS * ELBOW_ROOM_M**2 / room2 * math.exp(-apart2 / room2))


@inner
def list_boxes(instant: Instant, used: int) -> None:
    for index in range(used):
        instant.candidates[index].box = -1
    for row in range(len(instant.boxes)):
        box = instant.boxes[row]
        if box.owner >= 0:
            box.sibling, instant.candidates[box.owner].box = instant.candidates[box.owner].box, row


@inner
def merge(lore: Lore, instant: Instant, source: int, work: Record, factors: Array) -> None:
    """Hands a candidate's boxes to its neighbour, if one person explains them better than two. `factors` is scratch."""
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
        factors[row].level = 0.0
        if rival < 0:
            frame = instant.frames[box.frame]
            draw(instant.views[box.frame], trial, frame.lag_s, work.outline)
            work.outline.hidden = box.hidden
            solve(trial.total, work.before)
            ratio = fit_box(
                instant.views[box.frame], lore.manners[frame.camera], box, instant.pixels[row], work.outline, work
            )
            if ratio + box.log_worth > box.log_miss:
                join(trial, work.factor, ratio + box.log_worth, work)
                trial.log_turnout = min(trial.log_turnout - box.log_miss, 0.0)
                factors[row] = work.factor
        row = box.sibling
    settle(trial, work)
    left = solve(giver.prior, work.after) + giver.log_unseen if giver.expected else -30.0
    weaker, stronger = min(giver.log_odds, taker.log_odds), max(giver.log_odds, taker.log_odds)
    if softplus(trial.log_odds) + softplus(left) <= softplus(stronger) + softplus(weaker + log_crush(giver, taker)):
        return
    instant.candidates[giver.neighbour], row = trial, giver.box
    while row >= 0:
        box = boxes[row]
        following, box.owner = box.sibling, -1
        if factors[row].level != 0:
            box.owner, box.factor, box.sibling, taker.box = giver.neighbour, factors[row], taker.box, row
        row = following
    giver.total, giver.views, giver.box, giver.log_turnout = giver.prior, 0, -1, giver.log_unseen
    settle(giver, work)
