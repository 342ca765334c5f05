"""Starting a belief about a person, and adding fixes to it."""

import math

import numpy as np

from birdsight.association.compiled import Record, inner, variable
from birdsight.association.people import (
    CROWD_PER_M2,
    INDEPENDENT_S,
    LOOK_SIZE,
    STANDING_M_S,
    STATURE_SPREAD,
    WALKING_SPREAD_M_S,
)
from birdsight.tracking.habits import RAREST_MODE, agility_chance
from birdsight.tracking.motion import (
    AGILITIES_M2_S3,
    MODES,
    STATE,
    STATURE,
    STATURE_DRIFT_M2_S,
    STRAYS_M,
    VX,
    VY,
    X,
    Y,
    meet,
    predict,
    transition,
)

WORK = np.dtype(
    [*((name, STATE) for name in ("ahead", "other", "gains")), ("modes", "f8", (2, MODES))],
    align=True,
)

SUREST_MISS = -3.0  # in log odds; cameras fail together, as when somebody crouches or a bus passes
SUREST_STATURE = 16.0  # χ²; people bend and sit
MOST_STEPS = 2000.0  # habits change
WALKED_M = 0.8
WALKED_STRIDES = 3.0
SUREST_STANDING = 1.0  # in log odds for each step
MOST_LOOKS = 40.0  # a belief's look forgets, so that one mistake does not stain it for ever


@inner
def load(fix: Record, stray_m: float, out: Record) -> None:
    for i in range(3):
        out.mean[i] = fix.mean[i]
        for j in range(5):
            out.covariance[i, j] = fix.covariance[i, j] if j < 3 else 0.0
    out.covariance[X, X] += stray_m * stray_m
    out.covariance[Y, Y] += stray_m * stray_m


@inner
def begin(belief: Record, fix: Record, time_s: float, habits: Record, work: Record) -> None:
    """A stranger at a fix. The caller sets the odds."""
    state = belief.state
    for i in range(5):
        state.mean[i] = fix.mean[i] if i < 2 else 0.0
        for j in range(5):
            state.covariance[i, j] = 0.0
    state.mean[STATURE] = habits.stature_m
    state.covariance[X, X] = state.covariance[Y, Y] = 1e5
    state.covariance[STATURE, STATURE] = (STATURE_SPREAD * habits.stature_m) ** 2
    state.covariance[VX, VX] = state.covariance[VY, VY] = WALKING_SPREAD_M_S**2
    stray = 0.0
    for mode in range(MODES):
        belief.agility[mode] = habits.agility[mode]
        stray += habits.stray[mode] * STRAYS_M[mode] ** 2
    load(fix, math.sqrt(stray), work.other)
    meet(state, work.other, variable(3), work.gains)
    belief.time_s, belief.walked, belief.strides, belief.look_weight = time_s, 0, 0.0, fix.look_weight
    belief.origin_m[X], belief.origin_m[Y] = state.mean[X], state.mean[Y]
    for i in range(LOOK_SIZE):
        belief.look[i] = fix.look[i]


@inner
def usual_agility(chances: tuple[float, float, float]) -> float:
    """One agility that stands for a mixture of them."""
    total = 0.0
    for mode in range(MODES):
        total += chances[mode] * AGILITIES_M2_S3[mode]
    return total / (chances[0] + chances[1] + chances[2])


@inner
def weigh(belief: Record, fix: Record, time_s: float, habits: Record, work: Record) -> float:
    """The log density per m² of a fix, against a stranger's stature. Leaves each mode's weight in `work`."""
    total, span, m, p, r = 0.0, time_s - belief.time_s, belief.state.mean, belief.state.covariance, fix.covariance
    hh = p[STATURE, STATURE] + r[STATURE, STATURE] + STATURE_DRIFT_M2_S * abs(span)
    dh, stranger = fix.mean[STATURE] - m[STATURE], (STATURE_SPREAD * habits.stature_m) ** 2 + r[STATURE, STATURE]
    for mode in range(MODES):
        work.modes[0, mode] = work.modes[1, mode] = 0.0
    for mode in range(MODES):
        k, _, gained, _, _ = transition(span, AGILITIES_M2_S3[mode])
        xh, yh = p[X, STATURE] + k * p[VX, STATURE] + r[X, STATURE], p[Y, STATURE] + k * p[VY, STATURE] + r[Y, STATURE]
        dx, dy = fix.mean[X] - m[X] - k * m[VX] - xh * dh / hh, fix.mean[Y] - m[Y] - k * m[VY] - yh * dh / hh
        xx = p[X, X] + k * (2 * p[X, VX] + k * p[VX, VX]) + gained + r[X, X] - xh * xh / hh
        yy = p[Y, Y] + k * (2 * p[Y, VY] + k * p[VY, VY]) + gained + r[Y, Y] - yh * yh / hh
        xy = p[X, Y] + k * (p[X, VY] + p[VX, Y] + k * p[VX, VY]) + r[X, Y] - xh * yh / hh
        prior = agility_chance(belief, habits, span, mode)
        for stray in range(MODES):
            a, d = xx + STRAYS_M[stray] ** 2, yy + STRAYS_M[stray] ** 2
            inverse = 1 / (a * d - xy * xy)
            distance = (d * dx * dx - 2 * xy * dx * dy + a * dy * dy) * inverse
            weight = (
                prior * (habits.stray[stray] + RAREST_MODE) * math.sqrt(inverse) * math.exp(-0.5 * min(distance, 400.0))
            )
            work.modes[0, mode] += weight
            work.modes[1, stray] += weight
            total += weight
    statures = (fix.mean[STATURE] - habits.stature_m) ** 2 / stranger - dh * dh / hh
    return math.log(total / (2 * math.pi) * math.sqrt(stranger / hh)) + 0.5 * max(statures, -SUREST_STATURE)


@inner
def follow(belief: Record, fix: Record, time_s: float, habits: Record, work: Record) -> float:
    """Adds a fix to a belief, and learns from it. Returns the log evidence that the step gives for a real person."""
    log_density, span, w = weigh(belief, fix, time_s, habits, work), time_s - belief.time_s, work.modes
    news, total = min(abs(span) / INDEPENDENT_S, 1.0), w[0, 0] + w[0, 1] + w[0, 2]
    predict(belief.state, span, usual_agility((w[0, 0], w[0, 1], w[0, 2])), work.ahead)
    change = (fix.mean[STATURE] - work.ahead.mean[STATURE]) ** 2
    if change > SUREST_STATURE * (work.ahead.covariance[STATURE, STATURE] + fix.covariance[STATURE, STATURE]):
        work.ahead.covariance[STATURE, STATURE] += change / SUREST_STATURE
    load(fix, (w[1, 0] * STRAYS_M[0] + w[1, 1] * STRAYS_M[1] + w[1, 2] * STRAYS_M[2]) / total, work.other)
    meet(work.ahead, work.other, variable(3), work.gains)
    belief.state, belief.time_s = work.ahead, time_s
    rate = 1 / habits.steps if belief.log_odds > 0 else 0.0
    habits.steps = min(habits.steps + (rate > 0), MOST_STEPS)
    for mode in range(MODES):
        belief.agility[mode] = work.modes[0, mode] / total
        habits.agility[mode] += rate * (belief.agility[mode] - habits.agility[mode])
        habits.stray[mode] += rate * (work.modes[1, mode] / total - habits.stray[mode])

    if fix.look_weight > 0:
        share = news * fix.look_weight / (belief.look_weight + news * fix.look_weight + 1e-9)
        belief.look_weight = min(belief.look_weight + news * fix.look_weight, MOST_LOOKS)
        for i in range(LOOK_SIZE):
            belief.look[i] += share * (fix.look[i] - belief.look[i])

    # A poster is found in the same place every time, too. And a second box on somebody follows them about.
    walking = _stride(belief, fix, abs(span))
    if fix.views < 2 - belief.walked:
        log_density = min(log_density, math.log(CROWD_PER_M2))
    elif not walking:
        log_density = min(log_density, math.log(CROWD_PER_M2) + SUREST_STANDING)
    return float(news * (fix.log_evidence + log_density))


@inner
def _stride(belief: Record, fix: Record, duration_s: float) -> bool:
    """Whether somebody is walking now. Notes when they have walked far enough to be no fixture."""
    m, p, c = belief.state.mean, belief.state.covariance, fix.covariance
    speed2 = m[VX] ** 2 + m[VY] ** 2
    doubt = (p[VX, VX] * m[VX] ** 2 + 2 * p[VX, VY] * m[VX] * m[VY] + p[VY, VY] * m[VY] ** 2) / (speed2 + 1e-9)
    walking = speed2 > STANDING_M_S**2 + 2 * doubt
    belief.strides = max(belief.strides + min(duration_s / INDEPENDENT_S, 1.0) * (1 if walking else -0.5), 0.0)
    dx, dy = m[X] - belief.origin_m[X], m[Y] - belief.origin_m[Y]
    along = (c[X, X] * dx * dx + 2 * c[X, Y] * dx * dy + c[Y, Y] * dy * dy) / (dx * dx + dy * dy + 1e-9)
    if belief.strides >= WALKED_STRIDES and dx * dx + dy * dy > WALKED_M**2 + 6 * along:
        belief.walked = 1
    return bool(walking)


@inner
def foresee(belief: Record, time_s: float, habits: Record, out: Record) -> None:
    """The state at another time, at the mean agility."""
    agility, span = 0.0, time_s - belief.time_s
    for mode in range(MODES):
        agility += agility_chance(belief, habits, span, mode) * AGILITIES_M2_S3[mode]
    predict(belief.state, span, agility, out)
