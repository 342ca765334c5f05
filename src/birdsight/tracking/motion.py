"""How people move: a Gaussian over place, stature and velocity, carried through time and met with evidence.

Velocity wanders and fades at one of several agilities, and a fix strays by one of several amounts. Every step weighs
all the combinations, and the recording teaches how common each is.
"""

import math

import numpy as np

from birdsight.association.compiled import Record, inner
from birdsight.association.people import LOOK_SIZE, WALKING_SPREAD_M_S

X, Y, STATURE, VX, VY = range(5)
AGILITIES_M2_S3 = (0.008, 0.12, 1.2)  # standing or striding on; strolling; turning, starting or stopping
STRAYS_M = (0.01, 0.09, 0.3)  # beyond the fix's own covariance
STATURE_DRIFT_M2_S = 3e-4  # people stoop, and cameras disagree
MODES = 3

STATE = np.dtype([("mean", "f8", (5,)), ("covariance", "f8", (5, 5))], align=True)

# What one side of a path says about a person at `time_s`.
BELIEF = np.dtype(
    [
        ("state", STATE),
        ("time_s", "f8"),
        ("agility", "f8", (MODES,)),  # chances, at the last step
        ("log_odds", "f8"),
        ("log_door", "f8"),  # how much more often than usual people come or go here; see `doors`
        ("origin_m", "f8", (2,)),
        ("strides", "f8"),  # recent independent steps at a walking pace
        ("walked", "i8"),
        ("look", "f4", (LOOK_SIZE,)),
        ("look_weight", "f8"),
    ],
    align=True,
)


@inner
def transition(duration_s: float, agility: float) -> tuple[float, float, float, float, float]:
    """How velocity carries into place and is kept; then the variances gained by place, by both and by velocity."""
    span, spread = abs(duration_s), WALKING_SPREAD_M_S**2
    u = span * (agility + min(0.02 * span * span, 0.4)) / (2 * spread)  # nobody keeps a course for long
    series = 1 + u * (0.5 + u / 6)
    kept = 1 / (1 + u * series)  # exp(-u), and below the integrals of an Ornstein-Uhlenbeck velocity, as ratios
    carry, lost = duration_s * series * kept, u * series * kept
    place = spread * span * span * 2 * u / (3 + u * (2.25 + u))
    return carry, kept, place, spread * carry * lost, spread * lost * (1 + kept)


@inner
def predict(state: Record, duration_s: float, agility: float, out: Record) -> None:
    """`state` after a time, or before it if that is negative."""
    carry, kept, place, both, velocity = transition(duration_s, agility)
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
def density(state: Record, other: Record, scratch: Record) -> float:
    """The density with which two states agree."""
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
def meet(state: Record, other: Record, size: int, gains: Record) -> None:
    """`state` learns from the first `size` numbers of `other`, which is overwritten, as is `gains`."""
    error, joint, cross = other.mean, other.covariance, gains.covariance
    for i in range(size):
        error[i] -= state.mean[i]
        for j in range(5):
            joint[i, j] += state.covariance[i, j]
            cross[i, j] = state.covariance[i, j]
    for k in range(size):
        precision, surprise = 1 / joint[k, k], error[k]
        gain = (cross[k, 0], cross[k, 1], cross[k, 2], cross[k, 3], cross[k, 4])
        for i in range(k + 1, size):
            share = joint[k, i] * precision
            error[i] -= share * surprise
            for j in range(5):
                joint[i, j] -= share * joint[k, j]
                cross[i, j] -= share * gain[j]
        for i in range(5):
            share = gain[i] * precision
            state.mean[i] += share * surprise
            for j in range(5):
                state.covariance[i, j] -= share * gain[j]
