"""How people move: a Gaussian over place, stature and velocity, carried through time and met with evidence.

Velocity wanders and fades at one of several agilities, and a fix strays by one of several amounts. Every step weighs
all the combinations, and the recording teaches how common each is.
What the recording has taught about its people.
Starting a belief about a person, and adding fixes to it.
"""

import math

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.measurement import (
    CROWD_PER_M2,
    INDEPENDENT_S,
    LOOK_SIZE,
    STANDING_M_S,
    STATURE_SPREAD,
    WALKING_SPREAD_M_S,
    Record,
    inner,
    variable,
)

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


RAREST_MODE = 0.02
MOOD_S = 1.0  # how long somebody keeps their agility

HABITS = np.dtype(
    [
        ("agility", "f8", (MODES,)),  # how common each is
        ("stray", "f8", (MODES,)),
        ("steps", "f8"),  # that they were learnt from
        ("stay_s", "f8"),  # the mean time in view
        ("stature_m", "f8"),
        ("look_spread", "f8", (LOOK_SIZE,)),  # variance between people
    ],
    align=True,
)


def new_habits() -> Array:
    habits = np.zeros(1, HABITS)
    habits["agility"], habits["stray"], habits["steps"] = (0.35, 0.45, 0.2), (0.55, 0.4, 0.05), 50
    habits["stay_s"], habits["stature_m"] = 30.0, ASSUMED_STATURE_M
    return habits


@inner
def log_turnover(habits: Record, duration_s: float) -> float:
    """The share of people who come, or go, in a time."""
    return math.log(-math.expm1(-max(duration_s, INDEPENDENT_S) / habits.stay_s))


@inner
def agility_chance(belief: Record, habits: Record, duration_s: float, mode: int) -> float:
    kept = 0.9 * MOOD_S / (MOOD_S + abs(duration_s))
    return float(kept * belief.agility[mode] + (1 - kept) * (habits.agility[mode] + RAREST_MODE))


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
