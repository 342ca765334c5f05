"""Whether two beliefs are of one person: by place, course, stature and look."""

import math

from birdsight.association.compiled import Record, inner
from birdsight.association.people import LOOK_SIZE, STATURE_SPREAD, WALKING_SPREAD_M_S
from birdsight.core import Array
from birdsight.tracking.habits import agility_chance
from birdsight.tracking.motion import AGILITIES_M2_S3, MODES, STATURE, VX, VY, X, Y, density, predict

TURN_LAG_S3 = 0.03
HOPELESS_DENSITY = 1e-6
GLITCH_M, GLITCH_M_S = 0.3, 0.5  # how far apart two sides of one path may lie: at once, and for each second
LOOK_BIAS = 0.2  # the share of a sighting's scatter that no number of them averages out
LOOK_TRUST = 0.5  # the numbers of a look are neither Gaussian nor independent
SUREST_LOOK = 8.0


@inner
def alike(look: Array, weight: float, other: Array, other_weight: float, habits: Record) -> float:
    """The log likelihood ratio of two looks being one person's rather than two."""
    if weight <= 0 or other_weight <= 0:
        return 0.0
    noise, other_noise = 1 / weight + LOOK_BIAS, 1 / other_weight + LOOK_BIAS
    distance, volume = 0.0, 1.0
    for i in range(LOOK_SIZE):
        spread = habits.look_spread[i]
        known = spread / (spread + noise)
        same, anybody = known * noise + other_noise, spread + other_noise
        distance += other[i] ** 2 / anybody - (other[i] - known * look[i]) ** 2 / same
        volume *= anybody / same
    return LOOK_TRUST * 0.5 * (distance + math.log(volume))


@inner
def bounded(log_ratio: float) -> float:
    """Looks alone never overrule where somebody clearly is."""
    return log_ratio / math.sqrt(1 + (log_ratio / SUREST_LOOK) ** 2)


@inner
def agree(early: Record, late: Record, glitches: float, habits: Record, work: Record) -> float:
    """The log density per m² of what one side of a path says, given the other side, against a stranger's.

    With the chance `glitches`, the two only lie roughly together: somebody sat down, or one side took a wrong box.
    """
    mean, covariance = late.state.mean, late.state.covariance
    stature = (STATURE_SPREAD * habits.stature_m) ** 2 + covariance[STATURE, STATURE]
    speed = WALKING_SPREAD_M_S**2 + (covariance[VX, VX] + covariance[VY, VY]) / 2
    oddness = min((mean[STATURE] - habits.stature_m) ** 2 / stature, 6.0)  # children are not that rare
    oddness += min((mean[VX] ** 2 + mean[VY] ** 2) / speed, 100.0)
    total = weigh_modes(early, late, habits, work) * (2 * math.pi) ** 1.5 * speed * math.sqrt(stature)
    total = total * math.exp(0.5 * oddness) + glitches * roughly(early, late)
    return math.log(total) + bounded(alike(early.look, early.look_weight, late.look, late.look_weight, habits))


@inner
def roughly(early: Record, late: Record) -> float:
    """The density per m² with which two beliefs meet halfway in time, whatever their statures and courses."""
    one, other, span = early.state, late.state, late.time_s - early.time_s
    half = 0.5 * span / (1 + abs(span) / 3)
    dx = other.mean[X] - one.mean[X] - half * (one.mean[VX] + other.mean[VX])
    dy = other.mean[Y] - one.mean[Y] - half * (one.mean[VY] + other.mean[VY])
    slack = GLITCH_M**2 + (GLITCH_M_S * span) ** 2
    a, d = one.covariance[X, X] + other.covariance[X, X] + slack, one.covariance[Y, Y] + other.covariance[Y, Y] + slack
    b = one.covariance[X, Y] + other.covariance[X, Y]
    distance = (d * dx * dx - 2 * b * dx * dy + a * dy * dy) / (a * d - b * b)
    return float(1 / (2 * math.pi * math.sqrt(a * d - b * b) * (1 + distance / 6) ** 4))  # Student's t


@inner
def weigh_modes(early: Record, late: Record, habits: Record, work: Record) -> float:
    """The density with which two sides of a path agree. Leaves each agility's weight in `work`."""
    total, span = 0.0, late.time_s - early.time_s
    for mode in range(MODES - 1, -1, -1):
        work.modes[0, mode] = 0.0
        if 0 < total < HOPELESS_DENSITY:
            continue  # what the most agile cannot reach, the others cannot either
        predict(early.state, span, AGILITIES_M2_S3[mode], work.ahead)
        for axis in range(2):  # both sides lag behind a turn
            work.ahead.covariance[axis, axis] += TURN_LAG_S3 * AGILITIES_M2_S3[mode]
        prior = (agility_chance(early, habits, span, mode) + agility_chance(late, habits, span, mode)) / 2
        work.modes[0, mode] = prior * density(work.ahead, late.state, work.other)
        total += work.modes[0, mode]
    return total
