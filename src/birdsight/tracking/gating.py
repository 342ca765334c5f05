"""Gating, and the likelihood ratios of track-to-track association: by place, course, stature and appearance.

The gate is the usual Mahalanobis ellipse, tested only within a window of rows that are sorted by x. Appearance is
scored as in probabilistic linear discriminant analysis, in the space that `fusion.ReidModel` has fitted.
"""

import math

import numpy as np

from birdsight.core import Array
from birdsight.measurement import REID_SIZE, STATURE_SPREAD, WALKING_SPREAD_M_S, Record, inner
from birdsight.tracking.kalman import (
    LOG_CROWD,
    MODES,
    PROCESS_NOISE_M2_S3,
    STATURE,
    VX,
    VY,
    X,
    Y,
    agreement,
    mode_prior,
    predict,
    velocity_variance,
)

# The gate's table holds x, y, their velocities, the covariance of place, the variance of velocity, and MARGIN.
MARGIN, GATE_COLUMNS = 8, 9
GATE_CHI2 = 12.0  # the 99.75 % quantile, with two degrees of freedom
HOPELESS_DENSITY = 1e-6  # saves time only
RUNNING_M_S = 3.0  # a jogger's pace

# Tuned.
SLACK_M, SLACK_M_S = 0.15, 0.3  # widen the gate: at once, and for each second
STRAIGHT_S = 2.0  # a course says nothing of where somebody is later than this
TURN_LAG_S3 = 0.03  # times the process noise: how far both sides of a track lag behind a turn
OUTLIER_M, OUTLIER_M_S = 0.3, 0.5  # how far apart two sides of one track may lie: at once, and for each second
REID_BIAS = 0.2  # the share of a sighting's scatter that no number of them averages out
REID_TEMPERING = 0.5  # the numbers of an embedding are neither Gaussian nor independent
MOST_REID_LOG_RATIO = 8.0
LONGEST_GAP_S = 4.0  # that linking bridges; longer ones are left to `log_odds_hidden`
USUAL_HIDING_S, LONGEST_HIDING_S = 3.0, 30.0  # of those longer gaps
HIDDEN_SHARE = 0.3  # of tracks that end though their person stays
HIDDEN_OUTLIERS = 0.3  # of those; ends that agreed better would have been linked already
OVERLAP_S = 2.0  # one track may take a person over from another before that has ended
STRANGERS_MARGIN = 1.0  # in log odds, since a wrong id is worse than a new one


@inner
def enter(table: Array, row: int, state: Record, slack_m: float) -> None:
    """Writes a state into a (GATE_COLUMNS, N) table, whose rows must end up in order of x."""
    m, c = state.mean, state.covariance
    table[0, row], table[1, row], table[2, row], table[3, row] = m[X], m[Y], m[VX], m[VY]
    table[4, row], table[5, row], table[6, row] = c[X, X] + slack_m**2, c[X, Y], c[Y, Y] + slack_m**2
    table[7, row] = velocity_variance(state)


@inner
def extremes(table: Array, count: int) -> tuple[float, float, float]:
    """The greatest speed along x, variance of x and variance of velocity."""
    speed, xx, vv = 0.0, 0.0, 0.0
    for row in range(count):
        speed, xx, vv = max(speed, abs(table[2, row])), max(xx, table[4, row]), max(vv, table[7, row])
    return speed, xx, vv


@inner
def gate(
    table: Array, start: int, stop: int, most: tuple[float, float, float], state: Record, span_s: float
) -> tuple[int, int]:
    """Narrows rows `start:stop` to those near a state. MARGIN is positive in those that could meet it halfway in time.

    The rows are `span_s` later than the state, and `most` is their `extremes`.
    """
    c, half = state.covariance, min(max(span_s / 2, -STRAIGHT_S), STRAIGHT_S)
    x, y, vx, vy = state.mean[X], state.mean[Y], state.mean[VX], state.mean[VY]
    slack = SLACK_M**2 + (SLACK_M_S * span_s) ** 2 + half * half * velocity_variance(state)
    xx, xy, yy = c[X, X] + slack, c[X, Y], c[Y, Y] + slack
    reach = math.sqrt(GATE_CHI2 * (xx + most[1] + half * half * most[2])) + abs(half) * (abs(vx) + most[0])
    xs = table[0, start:stop]
    first, end = start + np.searchsorted(xs, x - reach), start + np.searchsorted(xs, x + reach)
    for row in range(first, end):
        dx, dy = table[0, row] - x - half * (vx + table[2, row]), table[1, row] - y - half * (vy + table[3, row])
        drift = half * half * table[7, row]
        a, b, d = xx + table[4, row] + drift, xy + table[5, row], yy + table[6, row] + drift
        table[MARGIN, row] = GATE_CHI2 * (a * d - b * b) - (d * dx * dx - 2 * b * dx * dy + a * dy * dy)
    return int(first), int(end)


@inner
def reid_log_ratio(one: Record, other: Record, priors: Record) -> float:
    """The log likelihood ratio of two embeddings being one person's rather than two."""
    if one.reid_weight <= 0 or other.reid_weight <= 0:
        return 0.0
    noise, other_noise = 1 / one.reid_weight + REID_BIAS, 1 / other.reid_weight + REID_BIAS
    distance, volume = 0.0, 1.0
    for i in range(REID_SIZE):
        spread = priors.reid_spread[i]
        known = spread / (spread + noise)
        same, anybody = known * noise + other_noise, spread + other_noise
        distance += other.reid[i] ** 2 / anybody - (other.reid[i] - known * one.reid[i]) ** 2 / same
        volume *= anybody / same
    return REID_TEMPERING * 0.5 * (distance + math.log(volume))


@inner
def bounded(log_ratio: float) -> float:
    """Appearance alone never overrules where somebody clearly is."""
    return log_ratio / math.sqrt(1 + (log_ratio / MOST_REID_LOG_RATIO) ** 2)


@inner
def weigh_modes(early: Record, late: Record, priors: Record, work: Record) -> float:
    """The density with which two sides of a track agree. Leaves each process noise's weight in `work`."""
    total, span = 0.0, late.time_s - early.time_s
    for mode in range(MODES - 1, -1, -1):
        work.modes[0, mode] = 0.0
        if 0 < total < HOPELESS_DENSITY:
            continue  # what the most agile cannot reach, the others cannot either
        predict(early.state, span, PROCESS_NOISE_M2_S3[mode], work.ahead)
        for axis in range(2):
            work.ahead.covariance[axis, axis] += TURN_LAG_S3 * PROCESS_NOISE_M2_S3[mode]
        prior = (mode_prior(early, priors, span, mode) + mode_prior(late, priors, span, mode)) / 2
        work.modes[0, mode] = prior * agreement(work.ahead, late.state, work.other)
        total += work.modes[0, mode]
    return total


@inner
def _outlier_density(one: Record, other: Record, span_s: float) -> float:
    """The density per m² with which two states meet halfway in time, whatever their statures and courses."""
    half = 0.5 * span_s / (1 + abs(span_s) / 3)
    dx = other.mean[X] - one.mean[X] - half * (one.mean[VX] + other.mean[VX])
    dy = other.mean[Y] - one.mean[Y] - half * (one.mean[VY] + other.mean[VY])
    p, q, slack = one.covariance, other.covariance, OUTLIER_M**2 + (OUTLIER_M_S * span_s) ** 2
    a, b, d = p[X, X] + q[X, X] + slack, p[X, Y] + q[X, Y], p[Y, Y] + q[Y, Y] + slack
    chi2 = (d * dx * dx - 2 * b * dx * dy + a * dy * dy) / (a * d - b * b)
    return float(1 / (2 * math.pi * math.sqrt(a * d - b * b) * (1 + chi2 / 6) ** 4))  # Student's t


@inner
def link_log_density(early: Record, late: Record, outliers: float, priors: Record, work: Record) -> float:
    """The log density per m² of what one side of a track says, given the other side, against a stranger's.

    With the chance `outliers`, the two only lie roughly together: somebody sat down, or one side took a wrong box.
    """
    mean = late.state.mean
    stature = (STATURE_SPREAD * priors.stature_m) ** 2 + late.state.covariance[STATURE, STATURE]
    speed = WALKING_SPREAD_M_S**2 + velocity_variance(late.state)
    chi2 = min((mean[STATURE] - priors.stature_m) ** 2 / stature, 6.0)  # children are not that rare
    chi2 += min((mean[VX] ** 2 + mean[VY] ** 2) / speed, 100.0)
    stranger = math.exp(-0.5 * chi2) / ((2 * math.pi) ** 1.5 * speed * math.sqrt(stature))
    total = weigh_modes(early, late, priors, work) / stranger
    total += outliers * _outlier_density(early.state, late.state, late.time_s - early.time_s)
    return math.log(total) + bounded(reid_log_ratio(early, late, priors))


@inner
def log_odds_hidden(gone: Record, come: Record, priors: Record, work: Record) -> float:
    """That a track which ends and one which begins later are one person, who was hidden nearby."""
    one, other, span = gone.state, come.state, abs(come.time_s - gone.time_s)
    variance = other.covariance[X, X] + other.covariance[Y, Y]
    apart = math.sqrt((one.mean[X] - other.mean[X]) ** 2 + (one.mean[Y] - other.mean[Y]) ** 2)
    if apart > RUNNING_M_S * span + 1 + 3 * math.sqrt(variance + one.covariance[X, X] + one.covariance[Y, Y]):
        return -1.0
    if span >= LONGEST_HIDING_S or apart >= 2 + 2 * math.sqrt(span) + 3 * math.sqrt(variance):
        return -1.0
    hiding = math.log(HIDDEN_SHARE * USUAL_HIDING_S / (USUAL_HIDING_S + span) ** 2 * priors.stay_s)
    odds = link_log_density(gone, come, HIDDEN_OUTLIERS, priors, work) + hiding - LOG_CROWD - STRANGERS_MARGIN
    return float(odds - come.log_turnover - max(gone.log_turnover, 0.0))
