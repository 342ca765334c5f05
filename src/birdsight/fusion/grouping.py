"""Which boxes are one person. Each camera in turn deals its boxes out afresh, given what all the others say."""

import math

import numpy as np

from birdsight.association.assignment import MOST_PAIRS, PAIR, assign, offer
from birdsight.association.body import BY_X, BY_Y, PIXEL
from birdsight.association.compiled import Record, inner, softplus
from birdsight.association.people import STATURE_SPREAD, WALKING_SPREAD_M_S
from birdsight.core import Array
from birdsight.fusion.factors import add, fit_box, join, settle, solve, stranger
from birdsight.fusion.records import Instant, Lore
from birdsight.fusion.visibility import ELBOW_ROOM_M, draw

CRUSH_LOG_ODDS = 8.0  # against two people in the very same place
FARTHEST_MERGE_M = 1.0


@inner
def deal(lore: Lore, instant: Instant, frame: Record, outlines: Array, work: Record) -> None:
    """Gives each box of a frame to one of the outlined candidates, or to a new one."""
    view, manner = lore.views[frame.camera], lore.manners[frame.camera]
    boxes, pixels, candidates = instant.boxes, instant.pixels, instant.candidates
    for row in range(frame.first, frame.end):
        if boxes[row].owner >= 0:
            owner = candidates[boxes[row].owner]
            add(owner.total, boxes[row].factor, -1.0)
            owner.views -= 1
            boxes[row].owner = -1

    pairs, offered = np.empty(len(outlines) * MOST_PAIRS, PAIR), np.int64(0)
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate, e = candidates[outline.candidate], outline.edges
        if candidate.views == 0 and not candidate.expected:
            continue
        log_miss = math.log(1 - outline.found)
        odds = solve(candidate.total, work.before) + min(candidate.log_turnout - log_miss * (outline.box < 0), 0.0)
        spread = 3 * math.sqrt(work.before.covariance[0, 0] + work.before.covariance[1, 1] + outline.blur_m2)
        across, down = spread * math.hypot(e[0, BY_X], e[0, BY_Y]), spread * math.hypot(e[1, BY_X], e[1, BY_Y])
        without = softplus(odds + log_miss)
        for row in range(frame.first, frame.end):
            if pixels[row, 0] > e[2, PIXEL] + across or pixels[row, 2] < e[0, PIXEL] - across:
                continue
            if pixels[row, 1] > e[3, PIXEL] + down or pixels[row, 3] < e[1, PIXEL] - down:
                continue
            ratio = fit_box(view, manner, pixels[row], outline, work) + boxes[row].log_worth
            gain = softplus(odds + math.log(outline.found) + ratio) - without - boxes[row].alone
            offered = offer(pairs, offered, index, row - frame.first, gain)

    chosen = assign(pairs, offered, len(outlines), frame.end - frame.first)
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate, outline.box = candidates[outline.candidate], -1
        if chosen[index] >= 0:
            outline.box = frame.first + chosen[index]
            box = boxes[outline.box]
            solve(candidate.total, work.before)
            ratio = fit_box(view, manner, pixels[outline.box], outline, work) + box.log_worth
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
def list_boxes(instant: Instant) -> None:
    for index in range(len(instant.candidates)):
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
            draw(lore.views[frame.camera], trial, frame.lag_s, work.outline)
            work.outline.hidden = box.hidden
            solve(trial.total, work.before)
            ratio = fit_box(
                lore.views[frame.camera], lore.manners[frame.camera], instant.pixels[row], work.outline, work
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
