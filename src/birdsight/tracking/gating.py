"""A quick, generous test of which people could be one, before the costly one.

Whether two beliefs are of one person: by place, course, stature and look.
"""

import math

from birdsight.core import Array
from birdsight.measurement import LOOK_SIZE, STATURE_SPREAD, WALKING_SPREAD_M_S, Record, inner
from birdsight.tracking.kalman import AGILITIES_M2_S3, MODES, STATURE, VX, VY, X, Y, agility_chance, density, predict

COLUMNS = 10  # x, y, their velocities, time, the covariance of place, the variance of velocity, and ROOM
ROOM = 9
SLACK_M = 0.15
SLACK_M_S = 0.3
GATE = 12.0  # χ² with two degrees of freedom
STRAIGHT_S = 2.0  # a course says nothing of where somebody is later than this


@inner
def line_up(xs: Array, names: Array, first: int, end: int) -> None:
    """Sorts `first:end` of both by `xs`, by Shell's method. Rows are entered in that order."""
    gap = end - first
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for row in range(first + gap, end):
            x, name, to = xs[row], names[row], row
            while to - gap >= first and xs[to - gap] > x:
                xs[to], names[to], to = xs[to - gap], names[to - gap], to - gap
            xs[to], names[to] = x, name


@inner
def widest(table: Array, first: int, end: int) -> tuple[float, float, float, float, float]:
    """Of the rows `first:end`: the most speed along x, variance of x and of velocity, and the first and last time."""
    speed, xx, vv, earliest, latest = 0.0, 0.0, 0.0, 1e30, -1e30
    for row in range(first, end):
        speed, xx, vv = max(speed, abs(table[2, row])), max(xx, table[5, row]), max(vv, table[8, row])
        earliest, latest = min(earliest, table[4, row]), max(latest, table[4, row])
    return speed, xx, vv, earliest, latest


@inner
def _first_past(table: Array, first: int, end: int, x: float) -> int:
    while first < end:
        middle = (first + end) // 2
        first, end = (middle + 1, end) if table[0, middle] < x else (first, middle)
    return first


@inner
def enter(table: Array, row: int, state: Record, time_s: float, slack_m: float) -> None:
    """Writes a state into a (COLUMNS, N) table."""
    c = state.covariance
    table[0, row], table[1, row] = state.mean[X], state.mean[Y]
    table[2, row], table[3, row], table[4, row] = state.mean[VX], state.mean[VY], time_s
    table[5, row], table[6, row], table[7, row] = c[X, X] + slack_m**2, c[X, Y], c[Y, Y] + slack_m**2
    table[8, row] = (c[VX, VX] + c[VY, VY]) / 2


@inner
def gate(
    table: Array, first: int, end: int, most: tuple[float, float, float, float, float], state: Record, time_s: float
) -> tuple[int, int]:
    """Narrows the rows to those near a state, and makes ROOM positive in any that could meet it halfway in time.

    `most` is what `widest` says of the rows.
    """
    c = state.covariance
    x, y, vx, vy = state.mean[X], state.mean[Y], state.mean[VX], state.mean[VY]
    xx, xy, yy, vv = c[X, X], c[X, Y], c[Y, Y], (c[VX, VX] + c[VY, VY]) / 2
    span = max(most[4] - time_s, time_s - most[3]) if end > first else 0.0
    half = min(span / 2, STRAIGHT_S)
    variance = xx + most[1] + SLACK_M**2 + (SLACK_M_S * span) ** 2 + half * half * (vv + most[2])
    reach = math.sqrt(GATE * variance) + half * (abs(vx) + most[0])
    first, end = _first_past(table, first, end, x - reach), _first_past(table, first, end, x + reach)
    xs, ys, vxs, vys, times_s = table[0, first:], table[1, first:], table[2, first:], table[3, first:], table[4, first:]
    xxs, xys, yys, vvs, room = table[5, first:], table[6, first:], table[7, first:], table[8, first:], table[9, first:]
    for row in range(end - first):  # no branches, so that the processor takes several rows at once
        span = times_s[row] - time_s
        half = min(max(span / 2, -STRAIGHT_S), STRAIGHT_S)
        dx, dy = xs[row] - x - half * (vx + vxs[row]), ys[row] - y - half * (vy + vys[row])
        slack = SLACK_M**2 + (SLACK_M_S * span) ** 2 + half * half * (vv + vvs[row])
        a, b, d = xx + xxs[row] + slack, xy + xys[row], yy + yys[row] + slack
        room[row] = GATE * (a * d - b * b) - (d * dx * dx - 2 * b * dx * dy + a * dy * dy)
    return first, end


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
