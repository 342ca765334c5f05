"""A focal length from the vanishing points of a picture's straight edges, in a Manhattan world.

Edges are a mixture of upright ones, level ones along two directions at right angles, and clutter (Coughlan and Yuille,
1999). What differs here: the people have already told the horizon. The likelihood is maximised over the rest for each
of many focal lengths, and that profile gives the estimate and its spread.
"""

import math

import numpy as np
from scipy.special import softmax

from birdsight.core import Array, LensCues
from birdsight.measurement import inner, kernel
from birdsight.registration.fixed.bundle_adjustment import PRIOR_SPREAD, USUAL_FOCAL, usual_bend
from birdsight.registration.fixed.estimate import BEND, BEND_RANGE, LOG_FOCAL, Estimate

FOCALS = np.geomspace(0.3, 3.4, 72)  # shares of the picture's longer side
BEARINGS = 30  # of the walls, tried over a quarter turn
# All tuned.
END_NOISE, BUILDERS_RAD = 0.0004, 0.005  # of a segment's ends, as a share of the longer side; and of a wall itself
INLIERS, TEMPERING = 0.5, 0.15  # the share of edges that follow the walls, and how much one of many alike counts
HORIZON_SPREAD, ROLL_SPREAD_RAD = 0.02, 0.03  # of the people's horizon: its height, in longer sides, and its slope
STATED_SPREAD = 0.1  # of a focal length in metadata: stabilisation and video modes crop the sensor
LEAST_SPREAD, MOST_SPREAD, LEAST_NATS = 0.05, 0.25, 4.0  # of the result's logarithm, and its evidence over clutter


def focal_cues(estimate: Estimate, cues: LensCues) -> tuple[tuple[float, float], ...]:
    """Focal lengths in pixels, each with the spread of its logarithm."""
    by_lines = _by_lines(estimate, cues.segments) if len(cues.segments) else None
    return tuple(filter(None, [by_lines, (cues.focal_px, STATED_SPREAD) if cues.focal_px else None]))


def _by_lines(estimate: Estimate, segments: Array) -> tuple[float, float] | None:
    side = estimate.long_side
    ends = (segments.reshape(-1, 2, 2) - np.divide(estimate.tracklets.image_size, 2)) / side
    noise = np.hypot(END_NOISE * 2**0.5 / np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1), BUILDERS_RAD)
    up = estimate.pose[2, :3]
    tilt = min(math.atan2(-up[2], math.hypot(*up[:2])), 1.3)
    horizon, roll = estimate.view["fx"][0] / side * math.tan(tilt), math.atan2(up[0], -up[1])
    nats = TEMPERING * np.array(
        [_best(ends, noise, focal, float(usual_bend(focal)), horizon, roll) for focal in FOCALS]
    )
    share = softmax(nats - (np.log(FOCALS / USUAL_FOCAL) / (2 * PRIOR_SPREAD[LOG_FOCAL])) ** 2 / 2)
    mean = share @ np.log(FOCALS)
    spread = math.sqrt(share @ (np.log(FOCALS) - mean) ** 2)
    if nats.max() < LEAST_NATS or spread > MOST_SPREAD:
        return None
    return side * math.exp(mean), math.hypot(spread, LEAST_SPREAD)


def _best(ends: Array, noise: Array, focal: float, bend: float, horizon: float, roll: float) -> float:
    """By a pattern search over the bend, the horizon, the roll and the walls' bearing, from coarse to fine."""
    spreads = np.array([1.5 * PRIOR_SPREAD[BEND], HORIZON_SPREAD * (1 + horizon**2), ROLL_SPREAD_RAD, 1e3])
    start = np.array([bend, horizon, roll, 0.0])
    return float(_search(ends, noise, float(focal), start, spreads * TEMPERING**0.5))


@kernel
def _search(ends: Array, noise: Array, focal: float, start: Array, spreads: Array) -> float:
    at, best, bearing = start.copy(), -1e30, 0.0
    for turn in range(BEARINGS):
        at[3] = turn * math.pi / 2 / BEARINGS
        nats = _log_likelihood(ends, noise, focal, at, 0.03)
        if nats > best:
            best, bearing = nats, at[3]
    at[3] = bearing
    for blur in (0.03, 0.015, 0.007, 0.003, 0.0):
        best = -1e30
        for trial in range(-1, 32):
            axis, step = trial // 2 % 4, (2 * (trial % 2) - 1) * (blur + 0.003) / 2 * (trial >= 0)
            step *= 8.0 if axis == 0 else 1.0
            at[axis] += step
            nats = _log_likelihood(ends, noise, focal, at, blur)
            for k in range(3):
                nats -= ((at[k] - start[k]) / spreads[k]) ** 2 / 2
            if nats > best and BEND_RANGE[0] <= at[0] <= BEND_RANGE[1]:
                best = nats
            else:
                at[axis] -= step
    return best


@kernel
def _log_likelihood(ends: Array, noise: Array, focal: float, at: Array, blur: float) -> float:
    """Against clutter, with all edges' errors wider by `blur` radians."""
    bend, tilt, roll, bearing = at[0], math.atan(at[1] / focal), at[2], at[3]
    right = math.cos(roll), math.sin(roll), 0.0
    up = math.sin(roll) * math.cos(tilt), -math.cos(roll) * math.cos(tilt), -math.sin(tilt)
    ahead = math.sin(roll) * math.sin(tilt), -math.cos(roll) * math.sin(tilt), math.cos(tilt)
    cos, sin, total = math.cos(bearing), math.sin(bearing), 0.0
    for row in range(len(ends)):
        a, b = (
            _ray(ends[row, 0, 0] / focal, ends[row, 0, 1] / focal, bend),
            _ray(ends[row, 1, 0] / focal, ends[row, 1, 1] / focal, bend),
        )
        normal = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
        middle = a[0] + b[0], a[1] + b[1], a[2] + b[2]
        n, m = (
            (_dot(normal, right), _dot(normal, ahead), _dot(normal, up)),
            (_dot(middle, right), _dot(middle, ahead), _dot(middle, up)),
        )
        variance, density = noise[row] ** 2 + blur**2, 0.0
        for d in ((0.0, 0.0, 1.0), (cos, sin, 0.0), (-sin, cos, 0.0)):
            # The sine of the angle between the segment and the way from its middle to the vanishing point.
            chi2 = _dot(n, d) ** 2 / (_dot(n, n) * (1 - _dot(m, d) ** 2 / _dot(m, m)) + 1e-18) / variance
            density += 1 / (1 + chi2 / 5) ** 3
        total += math.log(1 - INLIERS + INLIERS * math.pi / 3 * 0.38 * density / math.sqrt(variance))
    return total


@inner
def _ray(x: float, y: float, bend: float) -> tuple[float, float, float]:
    r2 = x * x + y * y
    z = (1 - bend * bend * r2) / (bend * math.sqrt(max(1 - (2 * bend - 1) * r2, 0.0)) + 1 - bend)
    return x, y, z


@inner
def _dot(a: tuple[float, float, float], b: tuple[float, float, float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
