"""How people move: a Gaussian over place, stature and velocity, carried through time and met with evidence.

Velocity wanders and fades at one of several agilities, and a fix strays by one of several amounts. Every step weighs all
the combinations, and the recording teaches how common each is.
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
        ("origin_m", "f8", (2,)),
        ("walked", "i8"),
        ("look", "f4", (LOOK_SIZE,)),
        ("look_weight", "f8"),
    ],
    align=True,
)


@inner
def predict(state: Record, duration_s: float, mode: int, out: Record) -> None:
    """`state` after a time, or before it if that is negative."""
    span = abs(duration_s)
    agility = AGILITIES_M2_S3[mode] + min(0.02 * span * span, 0.4)  # nobody keeps a course for long
    spread = WALKING_SPREAD_M_S**2
    memory_s = 2 * spread / agility
    u = span / memory_s
    lost = -math.expm1(-u)
    carry, kept = math.copysign(memory_s * lost, duration_s), 1 - lost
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
    after[STATURE, STATURE] += STATURE_DRIFT_M2_S * span
    for axis in range(2):
        after[axis, axis] += spread * memory_s**2 * max(2 * u - 2 * lost - lost * lost, 0.0)
        after[axis, VX + axis] += spread * carry * lost
        after[VX + axis, axis] += spread * carry * lost
        after[VX + axis, VX + axis] += spread * lost * (1 + kept)


@inner
def meet(state: Record, other: Record, size: int, gains: Record, update: bool) -> float:
    """The log density that two states agree in their first `size` numbers. With `update`, `state` learns from that.

    `other` and `gains` are overwritten.
    """
    error, joint, cross = other.mean, other.covariance, gains.covariance
    for i in range(size):
        error[i] -= state.mean[i]
        for j in range(5):
            joint[i, j] += state.covariance[i, j]
            cross[i, j] = state.covariance[i, j]
    distance, volume = 0.0, 1.0
    for k in range(size):  # Gaussian elimination: each number in turn, given those before it
        precision = 1 / joint[k, k]
        distance += error[k] * error[k] * precision
        volume *= 2 * math.pi * joint[k, k]
        for i in range(k + 1, size):
            share = joint[k, i] * precision
            error[i] -= share * error[k]
            for j in range(5):
                joint[i, j] -= share * joint[k, j]
                cross[i, j] -= share * cross[k, j]
        if update:
            for i in range(5):
                share = cross[k, i] * precision
                state.mean[i] += share * error[k]
                for j in range(5):
                    state.covariance[i, j] -= share * cross[k, j]
    return -0.5 * (distance + math.log(volume))


@inner
def blend(mixture: Record, held: float, part: Record, weight: float) -> float:
    """Adds a Gaussian to a mixture that holds some weight already, keeping mean and covariance. Returns the total."""
    share = weight / (held + weight)
    for i in range(5):
        for j in range(5):
            apart = (part.mean[i] - mixture.mean[i]) * (part.mean[j] - mixture.mean[j])
            own = (1 - share) * (mixture.covariance[i, j] + share * apart)
            mixture.covariance[i, j] = own + share * part.covariance[i, j]
    for i in range(5):
        mixture.mean[i] += share * (part.mean[i] - mixture.mean[i])
    return held + weight


@inner
def within_reach(belief: Record, x: float, y: float, variance: float, time_s: float) -> bool:
    """A quick, generous test of whether somebody could get to an uncertain place."""
    state, span = belief.state, time_s - belief.time_s
    ahead_s = math.copysign(min(abs(span), 1.5), span) * 0.7
    dx, dy = x - state.mean[X] - ahead_s * state.mean[VX], y - state.mean[Y] - ahead_s * state.mean[VY]
    speed2 = state.covariance[VX, VX] + state.covariance[VY, VY]
    spread = variance + state.covariance[X, X] + state.covariance[Y, Y] + speed2 * ahead_s * ahead_s
    return bool(dx * dx + dy * dy < 9 * spread + (0.8 + 1.6 * abs(span)) ** 2)
