"""The arithmetic of Gaussian factors, and the factor that a box gives about a body."""

import math

from birdsight.core import Array
from birdsight.measurement import (
    BY_STATURE,
    BY_X,
    BY_Y,
    PIXEL,
    Record,
    edge_error,
    inner,
    invert_symmetric,
    is_cut,
    variable,
)

LEFT, TOP, RIGHT, BOTTOM = map(variable, range(4))
PARTLY_HIDDEN = 0.15
WILD_SCALE = 4.0  # of a wild edge's error, in standard deviations
HIDDEN_FEET_SCALE = 10.0  # a box may hold no more than a head and shoulders


@inner
def clear(factor: Record) -> None:
    factor.level = 0.0
    for i in range(3):
        factor.pull[i] = 0.0
        for j in range(3):
            factor.information[i, j] = 0.0


@inner
def add(total: Record, factor: Record, sign: float) -> None:
    total.level += sign * factor.level
    for i in range(3):
        total.pull[i] += sign * factor.pull[i]
        for j in range(3):
            total.information[i, j] += sign * factor.information[i, j]


@inner
def solve(factor: Record, out: Record) -> float:
    """Fills in the factor's mean and covariance, and returns the log of its integral, apart from a constant."""
    m, c, fit = factor.information, out.covariance, 0.0
    invert_symmetric(m, c)
    for i in range(3):
        out.mean[i] = c[i, 0] * factor.pull[0] + c[i, 1] * factor.pull[1] + c[i, 2] * factor.pull[2]
        fit += out.mean[i] * factor.pull[i]
    return float(factor.level + 0.5 * (fit + math.log(max(c[2, 2] / (m[0, 0] * m[1, 1] - m[0, 1] ** 2), 1e-300))))


@inner
def stranger(factor: Record, spread_m: float, stature_m: float, stature_spread_m: float, density: float) -> None:
    """Anybody near the anchor, at a density per m². `stature_m` is measured from the anchor's."""
    clear(factor)
    factor.information[0, 0] = factor.information[1, 1] = 1 / spread_m**2
    factor.information[2, 2] = 1 / stature_spread_m**2
    factor.pull[2] = stature_m / stature_spread_m**2
    factor.level = math.log(2 * math.pi * density / stature_spread_m) - 0.5 * stature_m * factor.pull[2]


@inner
def edge_misfit(
    view: Record, box: Record, pixels: Array, outline: Record, edge: int, body: Record
) -> tuple[float, float, float, float]:
    """An edge's error from a body's mean, and its slopes by x, y and stature, in standard deviations."""
    e = outline.edges
    jx, jy, js = e[edge, BY_X], e[edge, BY_Y], e[edge, BY_STATURE]
    shift = jx * (body.mean[0] - outline.at[0]) + jy * (body.mean[1] - outline.at[1])
    error, weight = edge_error(view, pixels, edge, e[edge, PIXEL] + shift + js * (body.mean[2] - outline.at[2]))
    return error * weight - box.bias[edge], jx * weight, jy * weight, js * weight


@inner
def times(c: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        c[0, 0] * x + c[0, 1] * y + c[0, 2] * z,
        c[1, 0] * x + c[1, 1] * y + c[1, 2] * z,
        c[2, 0] * x + c[2, 1] * y + c[2, 2] * z,
    )


@inner
def fit_box(view: Record, manner: Record, box: Record, pixels: Array, outline: Record, work: Record) -> float:
    """The log likelihood of a box round the body `work.before`. Leaves the box's factor, with no level, in `work`.

    Each edge is either near the body's or wild, as when legs are hidden or two people share a box.
    """
    work.after = work.before
    body, factor, likelihood = work.after, work.factor, 1.0
    clear(factor)
    for turn in range(4):
        edge = 2 * (turn % 2) + turn // 2  # the bottom is the least sure, so the others judge it
        error, jx, jy, js = edge_misfit(view, box, pixels, outline, edge, body)
        work.trust[edge] = -1.0
        if jx == 0 and jy == 0:
            continue
        gain = times(body.covariance, jx, jy, js)
        doubt = jx * gain[0] + jy * gain[1] + js * gain[2]
        noise = manner.variance[edge] + outline.blur_m2 * (jx * jx + jy * jy)
        inwards = (error > 0) == (edge < 2)
        rates = manner.wild[int(outline.hidden > PARTLY_HIDDEN), edge]
        scale2 = doubt + (HIDDEN_FEET_SCALE if inwards and edge == BOTTOM else WILD_SCALE) ** 2
        wild = rates[int(inwards)] * 1.6 * math.sqrt(scale2) / (scale2 + error * error)
        tame = (1 - rates[0] - rates[1]) * math.exp(-0.5 * min(error * error / (doubt + noise), 200.0))
        cut = is_cut(view, edge, pixels[edge])
        if not cut:
            tame /= math.sqrt(doubt + noise)
            work.trust[edge] = tame / (tame + wild)
        likelihood *= tame + wild
        weight = tame * tame / (tame * tame + wild * wild) / noise
        slope, seen = (jx, jy, js), error + jx * body.mean[0] + jy * body.mean[1] + js * body.mean[2]
        share = weight / (1 + weight * doubt)
        for i in range(3):
            factor.pull[i] += weight * slope[i] * seen
            body.mean[i] += share * gain[i] * error
            for j in range(3):
                factor.information[i, j] += weight * slope[i] * slope[j]
                body.covariance[i, j] -= share * gain[i] * gain[j]
    return math.log(likelihood)


@inner
def settle(candidate: Record, work: Record) -> None:
    """Brings a candidate's place and odds up to date with its factors."""
    candidate.log_odds = solve(candidate.total, work.after) + candidate.log_turnout
    candidate.variance_m2 = work.after.covariance[0, 0] + work.after.covariance[1, 1]
    for i in range(3):
        candidate.mean[i] = candidate.anchor[i] + work.after.mean[i]


@inner
def join(candidate: Record, factor: Record, log_ratio: float, work: Record) -> None:
    """Adds a box's factor, whose level is set so that the candidate's odds grow by `log_ratio`."""
    before = solve(candidate.total, work.after)
    add(candidate.total, factor, 1.0)
    level = before + log_ratio - solve(candidate.total, work.after)
    factor.level += level
    candidate.total.level += level
    candidate.views += 1
