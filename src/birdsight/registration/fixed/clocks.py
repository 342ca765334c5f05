"""Clocks that step, lose frames or run at a wrong rate, followed by dynamic time warping.

With the poses known, each second of a camera's walkers says how well it fits its neighbours' at every lag. The Viterbi
algorithm finds the likeliest path through those lags, which becomes a rate and a piecewise linear correction.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import shapely

from birdsight.core import Array, uncorrected
from birdsight.measurement import kernel
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.ground_plane import EVEN_STEP_S, GroundPoints, Instants, parallel_map
from birdsight.registration.fixed.verification import (
    DETECTION_PROBABILITY,
    LEAST_DENSITY_PER_M2,
    TAIL,
    associate,
    overlapping,
)

# These bound the cost.
BOXES_EACH, MOST_BOXES, PARTNERS, MOST_PASSES = 60_000, 300_000, 3, 4
REACH, EVERY = 48, 3  # in ticks: the longest lag, which is 12 s, and how often a camera's own points are taken
LAGS_S = np.arange(-2 * REACH, 2 * REACH + 2) * EVEN_STEP_S / 2
# All tuned.
SHORTEST_S = 30.0  # of a recording in which a clock's path can be told
SLACK_M, SPEED_SLACK_M_S = 0.15, 0.6
SLIDE_NATS, STEP_NATS, ENOUGH_NATS = 2.5, 20.0, 40.0  # for each of LAGS_S, for any step, and for a path over none
LEAST_CHANGE_S, TOLERANCE_S, STEP_S = 0.3, 0.15, 0.35  # the least that is corrected, how closely, and what is a step
LAG_PARTS, LAG_SLACK_M, LEAST_LAG_S, LAG_DEVIATIONS = 6, 0.5, 0.05, 4.0
STILL_FITTING = 0.5  # of the evidence for a lag, the most that the steady clock may have at those times


def even_points(estimates: Sequence[Estimate]) -> list[GroundPoints]:
    instants = Instants.evenly(estimates, min(BOXES_EACH, MOST_BOXES // len(estimates)))
    return parallel_map(lambda estimate: GroundPoints.of(estimate, instants), estimates)


def with_clocks_followed(estimates: Sequence[Estimate]) -> list[Estimate] | None:
    """None if every clock is steady. The map keeps the first camera's clock, so the others follow outwards from it."""
    if max(np.ptp(each.tracklets.frame_time_s) for each in estimates) < SHORTEST_S:
        return None
    cameras, shared = even_points(estimates), np.zeros((len(estimates),) * 2)
    for a, b in overlapping(cameras):
        shared[a, b] = shared[b, a] = _shared(cameras[a], cameras[b])
    done, changed = [int(np.argmin([each.name for each in estimates]))], False
    while waiting := [own for own in range(len(cameras)) if own not in done]:
        own = max(waiting, key=lambda own: shared[own, done].max())
        partners = [cameras[k] for k in sorted(done, key=lambda k: -shared[own, k])[:PARTNERS] if shared[own, k]]
        for _ in range(MOST_PASSES):  # a rate that leaves the searched lags comes within them, pass by pass
            gain, path = _likeliest_path(cameras[own], partners)
            if gain < ENOUGH_NATS:
                break
            cameras[own], changed = GroundPoints.of(_retimed(cameras[own].estimate, path), cameras[own].instants), True
        done.append(own)
    return [_steadied(camera.estimate) for camera in cameras] if changed else None


def has_lag(cameras: Sequence[GroundPoints]) -> bool:
    """Whether any camera's walkers are ahead of its neighbours', or behind, throughout or in a part of the time.

    It is far quicker than following a clock: each match's gap is regressed on its velocity.
    """
    sums = np.zeros((3, len(cameras), LAG_PARTS))
    for a, b in overlapping(cameras):
        ours, theirs = cameras[a], cameras[b]
        i, j, probability, information, *_ = associate(ours, theirs, LAG_SLACK_M)
        gap, velocity = ours.place[i] - theirs.place[j], (ours.velocity[i] + theirs.velocity[j]) / 2
        xx, xy, yy = information.T * probability * ours.walking[i] * theirs.walking[j]
        along = xx * velocity.real + xy * velocity.imag + 1j * (xy * velocity.real + yy * velocity.imag)
        ahead, weight = ((along * each.conj()).real for each in (gap, velocity))
        part = ours.instant[i] * LAG_PARTS // len(ours.instants)
        own = np.array([np.bincount(part, each, LAG_PARTS) for each in (ahead, weight, ahead**2)])
        sums[:, a] += own
        sums[:, b] += own * [[-1], [1], [1]]
    ahead, weight, squares = np.concatenate([sums, sums.sum(axis=2, keepdims=True)], axis=2)
    return bool((abs(ahead) > LEAST_LAG_S * weight + LAG_DEVIATIONS * np.sqrt(squares)).any())


def _steadied(estimate: Estimate) -> Estimate:
    """Without corrections that amount to a rate, as those of several passes may."""
    tracklets = estimate.tracklets
    if not tracklets.corrections:
        return estimate
    frames_s, time_s = (uncorrected(each, tracklets.corrections) for each in (tracklets.frame_time_s, tracklets.time_s))
    own = replace(tracklets, frame_time_s=frames_s, time_s=time_s, corrections=())
    steady = _linear(
        replace(estimate, tracklets=own, offset_s=0.0, drift=0.0),
        frames_s,
        estimate.common_time(tracklets.frame_time_s) - frames_s,
    )
    return steady or estimate


def _linear(estimate: Estimate, own_s: Array, lag_s: Array) -> Estimate | None:
    """With these lags added to its clock, if they lie on a line."""
    line = np.polyfit(since_s := own_s - estimate.tracklets.middle_s, lag_s, 1)
    if np.quantile(abs(lag_s - np.polyval(line, since_s)), 0.95) > TOLERANCE_S:
        return None
    return replace(estimate, offset_s=estimate.offset_s + line[1], drift=estimate.drift + line[0])


def _shared(first: GroundPoints, second: GroundPoints) -> float:
    return float(np.minimum(second.density.at(first.place[:: 1 + len(first) // 300]), 0.02).mean())


def _likeliest_path(camera: GroundPoints, others: Sequence[GroundPoints]) -> tuple[float, Array]:
    """Its gain over the best steady clock, and (K, 2) the times at which it has evidence, with their lags."""
    time_s, rows = (
        camera.instants.time_s,
        np.flatnonzero((camera.instant % EVERY == 0) & (camera.walking_weight > 0.02)),
    )
    if not others or not len(rows):
        return 0.0, np.empty((0, 2))
    instants, own_bin = np.unique(camera.instant[rows], return_inverse=True)
    nats, ticks = np.zeros((len(instants), len(LAGS_S))), np.rint((time_s - time_s[0]) / EVEN_STEP_S).astype(np.int64)
    ours = own_bin, camera.instant[rows], camera.place[rows], camera.velocity[rows], camera.covariance[rows]
    strides = np.minimum(EVERY * camera.walking_weight[rows], 1)
    for other in others:
        clutter = other.density.at(camera.place[rows])
        visible = np.minimum(clutter / (DETECTION_PROBABILITY * camera.density.at(camera.place[rows]) + 1e-9), 1)
        theirs = other.starts, other.recording, other.place, other.velocity, other.covariance
        chances = (
            DETECTION_PROBABILITY * visible,
            np.maximum(clutter, LEAST_DENSITY_PER_M2),
            strides / len(others) ** 0.5,
        )
        _add_evidence(ours, theirs, chances, ticks, nats, np.zeros(len(LAGS_S)))
    nats = np.maximum(nats, 0)  # where no lag fits, the fault is not the clock's
    lags = _viterbi(nats, np.zeros(nats.shape, np.float32), np.zeros(len(nats), np.int64))
    own = nats[np.arange(len(lags)), lags]
    gain = own.sum() - np.minimum(SLIDE_NATS * abs(np.diff(lags)), STEP_NATS).sum()
    steady = nats[:, abs(LAGS_S) < LEAST_CHANGE_S / 2]
    # Where a wrong pose passes for a lag, those who walk another way still fit the steady clock.
    lagging = abs(LAGS_S[lags]) >= LEAST_CHANGE_S
    is_clock = steady[lagging].max(axis=1, initial=0).sum() < STILL_FITTING * own[lagging].sum()
    path = np.column_stack([time_s[instants], LAGS_S[lags]])[own > 1]
    return float(gain - steady.sum(axis=0).max()) * (is_clock and len(path) > 1), path


@kernel
def _add_evidence(
    ours: tuple[Array, ...],
    theirs: tuple[Array, ...],
    chances: tuple[Array, ...],
    ticks: Array,
    nats: Array,
    ratio: Array,
) -> None:
    (own_bin, instant, place, velocity, covariance), (detected, clutter, weight) = ours, chances
    starts, recording, other_place, other_velocity, other_covariance = theirs
    for i in range(len(place)):
        for lag in range(-REACH, REACH + 1):
            then = instant[i] + lag
            if not (0 <= then < len(ticks) and ticks[then] == ticks[instant[i]] + lag and recording[then]):
                continue
            for half in range(2):
                ratio[half] = 0.0
            for j in range(starts[then], starts[then + 1]):
                xx = covariance[i, 0] + other_covariance[j, 0] + SLACK_M**2
                yy = covariance[i, 2] + other_covariance[j, 2] + SLACK_M**2
                gap, change = place[i] - other_place[j], velocity[i] - other_velocity[j]
                if gap.real**2 > 25 * xx or gap.imag**2 > 25 * yy:
                    continue
                xy = covariance[i, 1] + other_covariance[j, 1]
                determinant, course = (
                    xx * yy - xy * xy,
                    (change.real**2 + change.imag**2) / (SPEED_SLACK_M_S**2 + xx + yy),
                )
                for half in range(2):
                    dx, dy = (
                        gap.real - half * LAGS_S[2 * REACH + 1] * other_velocity[j].real,
                        gap.imag - half * LAGS_S[2 * REACH + 1] * other_velocity[j].imag,
                    )
                    base = 1 + ((yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant + 2 * course) / TAIL
                    ratio[half] += 1 / (base**3 * math.sqrt(base * determinant) * math.pi)
            for half in range(2):
                odds = 1 + detected[i] * (ratio[half] / clutter[i] - 1)
                nats[own_bin[i], 2 * (lag + REACH) + half] += weight[i] * math.log(odds)


@kernel
def _viterbi(nats: Array, scores: Array, path: Array) -> Array:
    """Fills `path` with a column for each row. `scores` is scratch."""
    columns = nats.shape[1]
    for row in range(len(nats)):
        own = scores[row]
        best = scores[row - 1].max() if row else 0.0
        for column in range(columns):
            own[column] = max(scores[row - 1, column] - best, -STEP_NATS) if row else -0.01 * abs(column - 2 * REACH)
        for column in range(1, columns):
            own[column] = max(own[column], own[column - 1] - SLIDE_NATS)
        for column in range(columns - 2, -1, -1):
            own[column] = max(own[column], own[column + 1] - SLIDE_NATS)
        for column in range(columns):
            own[column] += nats[row, column]
    for row in range(len(nats) - 1, -1, -1):
        best = -1e30
        for column in range(columns):
            change = 0.0 if row == len(nats) - 1 else min(SLIDE_NATS * abs(column - path[row + 1]), STEP_NATS)
            if scores[row, column] - change > best:
                best, path[row] = scores[row, column] - change, column
    return path


def _retimed(estimate: Estimate, path: Array) -> Estimate:
    """The longest steady piece of the path sets the rate, and what is left becomes corrections."""
    tracklets, own_s, lag_s = (
        estimate.tracklets,
        estimate.own_time(path[:, 0]) - estimate.tracklets.middle_s,
        path[:, 1],
    )
    if steady := _linear(estimate, own_s + tracklets.middle_s, lag_s):
        return steady
    steps = np.flatnonzero(abs(np.diff(lag_s)) > STEP_S) + 1
    pieces = [_simplified(own_s[a:b], lag_s[a:b]) for a, b in pairwise([0, *steps, len(lag_s)]) if b - a > 2]
    if not pieces:
        return estimate
    frames_s = tracklets.frame_time_s - tracklets.middle_s
    for before, after in pairwise(pieces):
        _place_step(before, after, frames_s)
    knots = np.concatenate(pieces)
    knots = knots[np.append(True, np.diff(np.maximum.accumulate(knots[:, 0])) > 0)]
    longest = max(pieces, key=lambda piece: np.ptp(piece[:, 0]))
    rate = np.polyfit(longest[:, 0], longest[:, 1], 1)[0]
    rate *= abs(rate) * np.ptp(own_s) > 1.0  # a slighter one is left in the corrections
    knots[:, 1] -= rate * knots[:, 0]
    offset_s = knots[0, 1]
    # Time must go on rising, however steep a correction is.
    steady_s = np.maximum.accumulate(0.9 * knots[:, 0] + knots[:, 1] - offset_s) + 0.1 * knots[:, 0]
    corrections = np.column_stack([knots[:, 0] + tracklets.middle_s, steady_s - knots[:, 0]])
    estimate = replace(estimate, offset_s=estimate.offset_s + offset_s, drift=estimate.drift + rate)
    return estimate.during(tracklets.retimed(list(map(tuple, corrections.tolist()))))


def _simplified(own_s: Array, lag_s: Array) -> Array:
    """(K, 2) knots by the Douglas-Peucker algorithm, with their heights by least squares."""
    knots_s = shapely.get_coordinates(
        shapely.LineString(np.c_[own_s, lag_s]).simplify(TOLERANCE_S, preserve_topology=False)
    )[:, 0]
    basis = np.array([np.interp(own_s, knots_s, row) for row in np.eye(len(knots_s))]).T
    return np.column_stack([knots_s, np.linalg.lstsq(basis, lag_s)[0]])


def _place_step(before: Array, after: Array, frames_s: Array) -> None:
    """Between the two frames whose distance in time best explains it, such as where the timestamps leap."""
    first, end = np.searchsorted(frames_s, (before[-1, 0] - 2, after[0, 0] + 2))
    first = max(min(first - 1, len(frames_s) - 2), 0)
    near_s, usual_s = frames_s[first : max(end + 1, first + 2)], np.median(np.diff(frames_s))
    misfit = abs(np.diff(near_s) - usual_s + after[0, 1] - before[-1, 1])
    best = (misfit + 0.1 * abs(near_s[1:] + near_s[:-1] - before[-1, 0] - after[0, 0])).argmin()
    if before[-2, 0] < near_s[best] and near_s[best + 1] < after[1, 0]:
        before[-1, 0], after[0, 0] = near_s[best : best + 2]
