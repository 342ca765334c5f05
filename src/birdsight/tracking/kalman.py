"""A Kalman filter for one person's place, stature and velocity, and the log odds that the person is real.

Velocity is an Ornstein-Uhlenbeck process. Process noise and measurement noise are each a mixture of three levels: a
step weighs all nine combinations, and updates once, at their mean. As in an interacting multiple model (IMM) filter, a
track tends to keep its level of process noise. The recording teaches how common each level is.
The log odds are the track score of a sequential probability ratio test, capped while the track could be a poster.
"""

import math

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.measurement import (
    CROWD_PER_M2,
    FAST_M_S,
    INDEPENDENT_S,
    REID_SIZE,
    STANDING_M_S,
    STATURE_SPREAD,
    WALKING_SPREAD_M_S,
    Record,
    inner,
    variable,
)

X, Y, STATURE, VX, VY = range(5)
MODES = 3
LOG_CROWD = math.log(CROWD_PER_M2)

# Tuned.
PROCESS_NOISE_M2_S3 = (0.008, 0.12, 1.2)  # standing or striding on; strolling; turning, starting or stopping
MODE_MEMORY_S = 1.0  # how long somebody keeps one of those
JITTER_M = (0.01, 0.09, 0.3)  # measurement noise beyond a detection's own covariance
LEAST_MODE_PRIOR = 0.02
STATURE_DRIFT_M2_S = 3e-4  # people stoop, and cameras disagree
MOST_STATURE_CHI2 = 16.0  # people bend and sit
LEAST_LOG_MISS = -3.0  # cameras fail together, as when somebody crouches or a bus passes
MOST_STEPS = 2000.0  # that the priors remember
MOST_REID_WEIGHT = 40.0  # in sightings; a track forgets, so that one mistake does not stain it for ever
WALKED_M, WALKED_STRIDES = 0.8, 3.0  # somebody who has gone this far, in this many independent steps, is no poster
MOST_STANDING_LOG_ODDS = 1.0  # for each step

STATE = np.dtype([("mean", "f8", (5,)), ("covariance", "f8", (5, 5))], align=True)
WORK = np.dtype([("ahead", STATE), ("other", STATE), ("gains", STATE), ("modes", "f8", (2, MODES))], align=True)

# What a track's detections up to `time_s`, or from then on, say about its person.
ESTIMATE = np.dtype(
    [
        ("state", STATE),
        ("time_s", "f8"),
        ("process", "f8", (MODES,)),  # the chance of each level of process noise, at the last step
        ("log_odds", "f8"),
        ("log_turnover", "f8"),  # how much more often than usual people come, or go, here
        ("origin_m", "f8", (2,)),
        ("strides", "f8"),  # recent independent steps at a walking pace
        ("walked", "i8"),
        ("reid", "f4", (REID_SIZE,)),
        ("reid_weight", "f8"),
    ],
    align=True,
)

# What the recording has taught about its people.
PRIORS = np.dtype(
    [
        ("process", "f8", (MODES,)),  # how common each level is
        ("jitter", "f8", (MODES,)),
        ("steps", "f8"),  # that this was learnt from
        ("stay_s", "f8"),  # the mean time in view
        ("stature_m", "f8"),
        ("reid_spread", "f8", (REID_SIZE,)),  # variance between people
    ],
    align=True,
)


def new_priors() -> Array:
    return np.array([((0.35, 0.45, 0.2), (0.55, 0.4, 0.05), 50, 30.0, ASSUMED_STATURE_M, 0.0)], PRIORS)


def turnover(duration_s: Array | float, stay_s: Array | float) -> Array:
    """The share of people who come, or go, in a time."""
    return np.asarray(-np.expm1(-np.maximum(duration_s, INDEPENDENT_S) / stay_s))


@inner
def transition(duration_s: float, process_noise: float) -> tuple[float, float, float, float, float]:
    """How velocity carries into place and is kept; then the variances gained by place, by both and by velocity."""
    span, spread = abs(duration_s), WALKING_SPREAD_M_S**2
    u = span * (process_noise + min(0.02 * span * span, 0.4)) / (2 * spread)  # nobody keeps a course for long
    series = 1 + u * (0.5 + u / 6)
    kept = 1 / (1 + u * series)  # exp(-u) and, below, the process's integrals, as rational approximations
    carry, lost = duration_s * series * kept, u * series * kept
    place = spread * span * span * 2 * u / (3 + u * (2.25 + u))
    return carry, kept, place, spread * carry * lost, spread * lost * (1 + kept)


@inner
def predict(state: Record, duration_s: float, process_noise: float, out: Record) -> None:
    """`state` after a time, or before it if that is negative."""
    carry, kept, place, both, velocity = transition(duration_s, process_noise)
    out.mean[STATURE] = state.mean[STATURE]
    for axis in range(2):
        out.mean[axis] = state.mean[axis] + carry * state.mean[VX + axis]
        out.mean[VX + axis] = kept * state.mean[VX + axis]
    before, after = state.covariance, out.covariance
    for i in range(5):
        after[STATURE, i] = before[STATURE, i]
        for axis in range(2):
            after[axis, i] = before[axis, i] + carry * before[VX + axis, i]
            after[VX + axis, i] = kept * before[VX + axis, i]
    for i in range(5):
        for axis in range(2):
            after[i, axis] += carry * after[i, VX + axis]
            after[i, VX + axis] *= kept
    after[STATURE, STATURE] += STATURE_DRIFT_M2_S * abs(duration_s)
    for axis in range(2):
        after[axis, axis] += place
        after[axis, VX + axis] += both
        after[VX + axis, axis] += both
        after[VX + axis, VX + axis] += velocity


@inner
def agreement(state: Record, other: Record, scratch: Record) -> float:
    """The Gaussian density of two states' difference."""
    error, joint = scratch.mean, scratch.covariance
    for i in range(5):
        error[i] = other.mean[i] - state.mean[i]
        for j in range(i, 5):
            joint[i, j] = other.covariance[i, j] + state.covariance[i, j]
    distance, volume = 0.0, (2 * math.pi) ** 5
    for k in range(5):  # Gaussian elimination: each number in turn, given those before it
        precision = 1 / joint[k, k]
        distance += error[k] * error[k] * precision
        volume *= joint[k, k]
        for i in range(k + 1, 5):
            share = joint[k, i] * precision
            error[i] -= share * error[k]
            for j in range(i, 5):
                joint[i, j] -= share * joint[k, j]
    return math.exp(-0.5 * min(distance, 400.0)) / math.sqrt(volume)


@inner
def kalman_update(state: Record, other: Record, size: int, gains: Record) -> None:
    """Updates `state` with a measurement of its first `size` numbers. Overwrites `other` and `gains`."""
    error, joint, cross = other.mean, other.covariance, gains.covariance
    for i in range(size):
        error[i] -= state.mean[i]
        for j in range(5):
            joint[i, j] += state.covariance[i, j]
            cross[i, j] = state.covariance[i, j]
    for k in range(size):
        precision, innovation = 1 / joint[k, k], error[k]
        gain = (cross[k, 0], cross[k, 1], cross[k, 2], cross[k, 3], cross[k, 4])
        for i in range(k + 1, size):
            share = joint[k, i] * precision
            error[i] -= share * innovation
            for j in range(5):
                joint[i, j] -= share * joint[k, j]
                cross[i, j] -= share * gain[j]
        for i in range(5):
            share = gain[i] * precision
            state.mean[i] += share * innovation
            for j in range(5):
                state.covariance[i, j] -= share * gain[j]


@inner
def load(detection: Record, jitter_m: float, out: Record) -> None:
    """A detection as a STATE, to measure with."""
    for i in range(3):
        out.mean[i] = detection.mean[i]
        for j in range(5):
            out.covariance[i, j] = detection.covariance[i, j] if j < 3 else 0.0
    out.covariance[X, X] += jitter_m * jitter_m
    out.covariance[Y, Y] += jitter_m * jitter_m


@inner
def mode_mean(levels: tuple[float, float, float], weights: Array) -> float:
    total = weights[0] * levels[0] + weights[1] * levels[1] + weights[2] * levels[2]
    return float(total / (weights[0] + weights[1] + weights[2]))


@inner
def mode_prior(track: Record, priors: Record, duration_s: float, mode: int) -> float:
    kept = 0.9 * MODE_MEMORY_S / (MODE_MEMORY_S + abs(duration_s))
    return float(kept * track.process[mode] + (1 - kept) * (priors.process[mode] + LEAST_MODE_PRIOR))


@inner
def extrapolate(track: Record, time_s: float, priors: Record, out: Record) -> None:
    """The state at another time, at the mean process noise."""
    process_noise, span = 0.0, time_s - track.time_s
    for mode in range(MODES):
        process_noise += mode_prior(track, priors, span, mode) * PROCESS_NOISE_M2_S3[mode]
    predict(track.state, span, process_noise, out)


@inner
def initiate(track: Record, detection: Record, time_s: float, priors: Record, work: Record) -> None:
    """Starts an ESTIMATE at a detection. The caller sets the odds."""
    state = track.state
    for i in range(5):
        state.mean[i] = detection.mean[i] if i < 2 else 0.0
        for j in range(5):
            state.covariance[i, j] = 0.0
    if math.hypot(detection.course[0], detection.course[1]) > FAST_M_S:
        state.mean[VX], state.mean[VY] = detection.course[0], detection.course[1]
    state.mean[STATURE] = priors.stature_m
    state.covariance[X, X] = state.covariance[Y, Y] = 1e5
    state.covariance[STATURE, STATURE] = (STATURE_SPREAD * priors.stature_m) ** 2
    state.covariance[VX, VX] = state.covariance[VY, VY] = WALKING_SPREAD_M_S**2
    for mode in range(MODES):
        track.process[mode] = priors.process[mode]
    variance = mode_mean((JITTER_M[0] ** 2, JITTER_M[1] ** 2, JITTER_M[2] ** 2), priors.jitter)
    load(detection, math.sqrt(variance), work.other)
    kalman_update(state, work.other, variable(3), work.gains)
    track.time_s, track.walked, track.strides, track.reid_weight = time_s, 0, 0.0, detection.reid_weight
    track.origin_m[X], track.origin_m[Y] = state.mean[X], state.mean[Y]
    for i in range(REID_SIZE):
        track.reid[i] = detection.reid[i]


@inner
def log_likelihood(track: Record, detection: Record, time_s: float, priors: Record, work: Record) -> float:
    """The log density per m² of a detection, against a stranger's stature. Leaves each mode's weight in `work`."""
    total, span, m, p = 0.0, time_s - track.time_s, track.state.mean, track.state.covariance
    z, r = detection.mean, detection.covariance
    hh = p[STATURE, STATURE] + r[STATURE, STATURE] + STATURE_DRIFT_M2_S * abs(span)
    dh, stranger = z[STATURE] - m[STATURE], (STATURE_SPREAD * priors.stature_m) ** 2 + r[STATURE, STATURE]
    for mode in range(MODES):
        work.modes[0, mode] = work.modes[1, mode] = 0.0
    for mode in range(MODES):  # the innovation of place and its covariance, given that of stature
        k, _, gained, _, _ = transition(span, PROCESS_NOISE_M2_S3[mode])
        xh, yh = p[X, STATURE] + k * p[VX, STATURE] + r[X, STATURE], p[Y, STATURE] + k * p[VY, STATURE] + r[Y, STATURE]
        dx, dy = z[X] - m[X] - k * m[VX] - xh * dh / hh, z[Y] - m[Y] - k * m[VY] - yh * dh / hh
        xx = p[X, X] + k * (2 * p[X, VX] + k * p[VX, VX]) + gained + r[X, X] - xh * xh / hh
        yy = p[Y, Y] + k * (2 * p[Y, VY] + k * p[VY, VY]) + gained + r[Y, Y] - yh * yh / hh
        xy = p[X, Y] + k * (p[X, VY] + p[VX, Y] + k * p[VX, VY]) + r[X, Y] - xh * yh / hh
        process_prior = mode_prior(track, priors, span, mode)
        for level in range(MODES):
            a, d = xx + JITTER_M[level] ** 2, yy + JITTER_M[level] ** 2
            inverse = 1 / (a * d - xy * xy)
            chi2 = (d * dx * dx - 2 * xy * dx * dy + a * dy * dy) * inverse
            prior = process_prior * (priors.jitter[level] + LEAST_MODE_PRIOR)
            weight = prior * math.sqrt(inverse) * math.exp(-0.5 * min(chi2, 400.0))
            work.modes[0, mode] += weight
            work.modes[1, level] += weight
            total += weight
    statures = (z[STATURE] - priors.stature_m) ** 2 / stranger - dh * dh / hh
    return math.log(total / (2 * math.pi) * math.sqrt(stranger / hh)) + 0.5 * max(statures, -MOST_STATURE_CHI2)


@inner
def advance(track: Record, detection: Record, time_s: float, priors: Record, work: Record) -> float:
    """Predicts and updates an ESTIMATE, and learns from the step. Returns what it adds to the track's log odds."""
    log_density, span, modes = log_likelihood(track, detection, time_s, priors, work), time_s - track.time_s, work.modes
    predict(track.state, span, mode_mean(PROCESS_NOISE_M2_S3, modes[0]), work.ahead)
    needed = (detection.mean[STATURE] - work.ahead.mean[STATURE]) ** 2 / MOST_STATURE_CHI2
    if needed > work.ahead.covariance[STATURE, STATURE] + detection.covariance[STATURE, STATURE]:
        work.ahead.covariance[STATURE, STATURE] += needed  # somebody has sat down, or stood up
    load(detection, mode_mean(JITTER_M, modes[1]), work.other)
    kalman_update(work.ahead, work.other, variable(3), work.gains)
    track.state, track.time_s = work.ahead, time_s
    rate, total = (track.log_odds > 0) / priors.steps, modes[0, 0] + modes[0, 1] + modes[0, 2]
    priors.steps = min(priors.steps + (rate > 0), MOST_STEPS)
    for mode in range(MODES):
        track.process[mode] = modes[0, mode] / total
        priors.process[mode] += rate * (track.process[mode] - priors.process[mode])
        priors.jitter[mode] += rate * (modes[1, mode] / total - priors.jitter[mode])

    weight = min(abs(span) / INDEPENDENT_S, 1.0)
    added = weight * detection.reid_weight
    if added > 0:
        for i in range(REID_SIZE):
            track.reid[i] += added / (track.reid_weight + added) * (detection.reid[i] - track.reid[i])
        track.reid_weight = min(track.reid_weight + added, MOST_REID_WEIGHT)

    # A poster is found in the same place every time, too. And a second box on somebody follows them about.
    walking = _is_walking(track, detection, weight)
    if detection.views < 2 - track.walked:
        log_density = min(log_density, LOG_CROWD)
    elif not walking:
        log_density = min(log_density, LOG_CROWD + MOST_STANDING_LOG_ODDS)
    return float(weight * (detection.log_evidence + log_density))


@inner
def _is_walking(track: Record, detection: Record, weight: float) -> bool:
    """Also notes when somebody has walked far enough to be no poster."""
    m, p, c = track.state.mean, track.state.covariance, detection.covariance
    speed2 = m[VX] ** 2 + m[VY] ** 2
    variance = (p[VX, VX] * m[VX] ** 2 + 2 * p[VX, VY] * m[VX] * m[VY] + p[VY, VY] * m[VY] ** 2) / (speed2 + 1e-9)
    walking = speed2 > STANDING_M_S**2 + 2 * variance
    track.strides = max(track.strides + weight * (1 if walking else -0.5), 0.0)
    dx, dy = m[X] - track.origin_m[X], m[Y] - track.origin_m[Y]
    along = (c[X, X] * dx * dx + 2 * c[X, Y] * dx * dy + c[Y, Y] * dy * dy) / (dx * dx + dy * dy + 1e-9)
    if track.strides >= WALKED_STRIDES and dx * dx + dy * dy > WALKED_M**2 + 6 * along:
        track.walked = 1
    return bool(walking)


@inner
def velocity_variance(state: Record) -> float:
    return float((state.covariance[VX, VX] + state.covariance[VY, VY]) / 2)


@inner
def to_prediction(state: Record, prediction: Record) -> None:
    for i in range(3):
        prediction.mean[i] = state.mean[i]
        for j in range(3):
            prediction.covariance[i, j] = state.covariance[i, j]
    prediction.velocity[X], prediction.velocity[Y] = state.mean[VX], state.mean[VY]
    prediction.velocity_variance = velocity_variance(state)
