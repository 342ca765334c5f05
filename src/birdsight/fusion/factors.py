"""Gaussian factors in information form, which multiply by adding, and the robust factor that a box gives.

Each edge of a box is a mixture of a Gaussian inlier and a Cauchy outlier. The edges update a body one after another, as
in an extended Kalman filter, each with a weight by its chance of being an inlier.
"""

import math

from birdsight.core import Array
from birdsight.measurement import (
    BY_STATURE,
    BY_X,
    BY_Y,
    PIXEL,
    Record,
    body_edges,
    edge_error,
    inner,
    invert_symmetric,
    is_cut,
    variable,
)

LEFT, TOP, RIGHT, BOTTOM = map(variable, range(4))

# Tuned.
PARTLY_HIDDEN = 0.15  # the share of a body from which its edges have outlier rates of their own
OUTLIER_SCALE = 4.0  # of an outlier's error, in standard deviations
HIDDEN_FEET_SCALE = 10.0  # the same for a bottom that is too high: a box may hold no more than a head and shoulders


@inner
def clear(factor: Record) -> None:
    factor.level = 0.0
    for i in range(3):
        factor.vector[i] = 0.0
        for j in range(3):
            factor.information[i, j] = 0.0


@inner
def add(total: Record, factor: Record, sign: float) -> None:
    total.level += sign * factor.level
    for i in range(3):
        total.vector[i] += sign * factor.vector[i]
        for j in range(3):
            total.information[i, j] += sign * factor.information[i, j]


@inner
def solve(factor: Record, out: Record) -> float:
    """Fills in the factor's mean and covariance, and returns the log of its integral, apart from a constant."""
    m, c, fit = factor.information, out.covariance, 0.0
    invert_symmetric(m, c)
    for i in range(3):
        out.mean[i] = c[i, 0] * factor.vector[0] + c[i, 1] * factor.vector[1] + c[i, 2] * factor.vector[2]
        fit += out.mean[i] * factor.vector[i]
    return float(factor.level + 0.5 * (fit + math.log(max(c[2, 2] / (m[0, 0] * m[1, 1] - m[0, 1] ** 2), 1e-300))))


@inner
def birth_prior(factor: Record, spread_m: float, stature_m: float, stature_spread_m: float, density: float) -> None:
    """Anybody near the anchor, at a density per m². `stature_m` is measured from the anchor's."""
    clear(factor)
    factor.information[0, 0] = factor.information[1, 1] = 1 / spread_m**2
    factor.information[2, 2] = 1 / stature_spread_m**2
    factor.vector[2] = stature_m / stature_spread_m**2
    factor.level = math.log(2 * math.pi * density / stature_spread_m) - 0.5 * stature_m * factor.vector[2]


@inner
def project_body(view: Record, candidate: Record, lag_s: float, outline: Record) -> None:
    """Fills in the outline's edges at the time of a frame."""
    mean, velocity = candidate.mean, candidate.velocity
    stature = max(mean[2], 0.3)
    x, y = mean[0] + lag_s * velocity[0], mean[1] + lag_s * velocity[1]
    body_edges(view, x, y, candidate.floor_m, stature, outline.edges)
    for i in range(3):
        outline.at[i] = (stature if i == 2 else mean[i]) - candidate.anchor[i]
    outline.blur_m2 = candidate.velocity_variance * lag_s * lag_s


@inner
def linearised(outline: Record, edge: int, body: Record) -> tuple[float, float, float, float]:
    """An edge's pixel at a body's mean, and its Jacobian by x, y and stature."""
    e, mean, at = outline.edges, body.mean, outline.at
    jx, jy, js = e[edge, BY_X], e[edge, BY_Y], e[edge, BY_STATURE]
    return e[edge, PIXEL] + jx * (mean[0] - at[0]) + jy * (mean[1] - at[1]) + js * (mean[2] - at[2]), jx, jy, js


@inner
def edge_residual(
    view: Record, box: Record, pixels: Array, outline: Record, edge: int, body: Record
) -> tuple[float, float, float, float]:
    """An edge's error from a body's mean, and its Jacobian, in standard deviations."""
    pixel, jx, jy, js = linearised(outline, edge, body)
    error, weight = edge_error(view, pixels, edge, pixel)
    return error * weight - box.bias[edge], jx * weight, jy * weight, js * weight


@inner
def multiply(c: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        c[0, 0] * x + c[0, 1] * y + c[0, 2] * z,
        c[1, 0] * x + c[1, 1] * y + c[1, 2] * z,
        c[2, 0] * x + c[2, 1] * y + c[2, 2] * z,
    )


@inner
def fit_box(view: Record, noise: Record, box: Record, pixels: Array, outline: Record, work: Record) -> float:
    """The log likelihood of a box round the body `work.before`. Leaves the box's factor, with no level, in `work`."""
    work.after = work.before
    body, factor, likelihood = work.after, work.factor, 1.0
    clear(factor)
    for turn in range(4):
        edge = 2 * (turn % 2) + turn // 2  # the bottom is the least sure, so the others judge it
        error, jx, jy, js = edge_residual(view, box, pixels, outline, edge, body)
        work.inlier[edge] = -1.0
        if jx == 0 and jy == 0:
            continue
        gain = multiply(body.covariance, jx, jy, js)
        variance = jx * gain[0] + jy * gain[1] + js * gain[2]
        spread = noise.variance[edge] + outline.blur_m2 * (jx * jx + jy * jy)
        inwards = (error > 0) == (edge < 2)
        rates = noise.outlier[int(outline.hidden > PARTLY_HIDDEN), edge]
        scale2 = variance + (HIDDEN_FEET_SCALE if inwards and edge == BOTTOM else OUTLIER_SCALE) ** 2
        outlier = rates[int(inwards)] * 1.6 * math.sqrt(scale2) / (scale2 + error * error)
        inlier = (1 - rates[0] - rates[1]) * math.exp(-0.5 * min(error * error / (variance + spread), 200.0))
        if not is_cut(view, edge, pixels[edge]):
            inlier /= math.sqrt(variance + spread)
            work.inlier[edge] = inlier / (inlier + outlier)
        likelihood *= inlier + outlier
        weight = inlier * inlier / (inlier * inlier + outlier * outlier) / spread
        jacobian, seen = (jx, jy, js), error + jx * body.mean[0] + jy * body.mean[1] + js * body.mean[2]
        share = weight / (1 + weight * variance)
        for i in range(3):
            factor.vector[i] += weight * jacobian[i] * seen
            body.mean[i] += share * gain[i] * error
            for j in range(3):
                factor.information[i, j] += weight * jacobian[i] * jacobian[j]
                body.covariance[i, j] -= share * gain[i] * gain[j]
    return math.log(likelihood)


@inner
def refresh(candidate: Record, work: Record) -> None:
    """Brings a candidate's place and odds up to date with its factors."""
    candidate.log_odds = solve(candidate.total, work.after) + candidate.log_pattern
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
