"""Each box as a Gaussian over a person's place and stature."""

import math
from typing import NamedTuple

import numpy as np

from birdsight.association.body import BY_STATURE, BY_X, BY_Y, EDGE_COLUMNS, PIXEL, body_edges, edge_error, is_cut
from birdsight.association.compiled import inner, kernel
from birdsight.association.views import View, rough_ray
from birdsight.core import ASSUMED_STATURE_M, Array

STATURE_SPREAD_M = 0.12
FARTHEST_M = 300.0  # keeps a box that says nothing about its range from making the fit singular
MOST_ROUNDS = 8
SETTLED = 0.05  # a step's squared length, in standard deviations


class Lifted(NamedTuple):
    mean: Array  # (N, 3) x, y and stature, in metres
    covariance: Array  # (N, 3, 3), with the prior on stature in it; long along the ray
    misfit: (
        Array  # (N,) χ² of the edges and the stature, about 2 for a person and large for a box that nobody could fill
    )


def lift(
    views: Array,
    view: Array,
    boxes: Array,
    stature_m: float = ASSUMED_STATURE_M,
    stature_spread_m: float = STATURE_SPREAD_M,
    *,
    feet_hidden: bool = False,
) -> Lifted:
    """`view` (N,) picks each box's record of `views`. With `feet_hidden`, the body may reach below its box."""
    lifted = Lifted(np.empty((len(boxes), 3)), np.empty((len(boxes), 3, 3)), np.empty(len(boxes)))
    view, boxes = np.ascontiguousarray(view, np.int64), np.ascontiguousarray(boxes, np.float64)
    scratch = np.empty((4, EDGE_COLUMNS)), np.empty((3, 3))
    _lift(views, view, boxes, float(stature_m), float(stature_spread_m), feet_hidden, *lifted, *scratch)
    return lifted


@inner
def invert_symmetric(m: Array, inverse: Array) -> None:
    """Of a 3×3 matrix, read from its upper triangle."""
    a, b, c, d, e, f = m[0, 0], m[0, 1], m[0, 2], m[1, 1], m[1, 2], m[2, 2]
    scale = 1 / (a * (d * f - e * e) + b * (c * e - b * f) + c * (b * e - c * d))
    inverse[0, 0], inverse[1, 1], inverse[2, 2] = (
        (d * f - e * e) * scale,
        (a * f - c * c) * scale,
        (a * d - b * b) * scale,
    )
    inverse[0, 1] = inverse[1, 0] = (c * e - b * f) * scale
    inverse[0, 2] = inverse[2, 0] = (b * e - c * d) * scale
    inverse[1, 2] = inverse[2, 1] = (b * c - a * e) * scale


@inner
def _first_guess(view: View, box: Array, stature: float, feet_hidden: bool) -> tuple[float, float]:
    """Along the ray through the box's middle, as far as the box's size suggests."""
    u, v = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    x, y, z = rough_ray(view, u, v)
    left, top = rough_ray(view, box[0], v), rough_ray(view, u, box[1])
    wide = 2 * math.sqrt((left[0] - x) ** 2 + (left[1] - y) ** 2 + (left[2] - z) ** 2)
    tall = 2 * math.sqrt((top[0] - x) ** 2 + (top[1] - y) ** 2 + (top[2] - z) ** 2)
    distance = stature * (math.sqrt(max(1 - z * z, 0.0)) + 0.2 * abs(z)) / max(wide, tall, 1e-4)
    if feet_hidden or is_cut(view, 1, box[1]) or is_cut(view, 3, box[3]):
        distance = min(distance, 0.36 * stature / max(min(wide, tall), 1e-4))
    return view.position_m[0] + distance * x, view.position_m[1] + distance * y


@kernel
def _lift(
    views: Array,
    view_of: Array,
    boxes: Array,
    usual_stature: float,
    spread: float,
    feet_hidden: bool,
    mean: Array,
    covariance: Array,
    misfit: Array,
    edges: Array,
    information: Array,
) -> None:
    for row in range(len(boxes)):
        view, box, inverse = views[view_of[row]], boxes[row], covariance[row]
        x, y = _first_guess(view, box, usual_stature, feet_hidden)
        stature = usual_stature
        for _ in range(MOST_ROUNDS):
            body_edges(view, x, y, stature, edges)
            information[0, 0] = information[1, 1] = 1 / FARTHEST_M**2
            information[0, 1] = information[0, 2] = information[1, 2] = 0.0
            information[2, 2] = 1 / spread**2
            gx, gy, gs = 0.0, 0.0, (usual_stature - stature) / spread**2
            chi2 = gs * (usual_stature - stature)
            for edge in range(4):
                error, weight = edge_error(view, box, edge, edges[edge, PIXEL])
                if feet_hidden and edge == 3 and error < 0:
                    continue
                error *= weight
                jx, jy, js = weight * edges[edge, BY_X], weight * edges[edge, BY_Y], weight * edges[edge, BY_STATURE]
                information[0, 0] += jx * jx
                information[0, 1] += jx * jy
                information[0, 2] += jx * js
                information[1, 1] += jy * jy
                information[1, 2] += jy * js
                information[2, 2] += js * js
                gx, gy, gs, chi2 = gx + jx * error, gy + jy * error, gs + js * error, chi2 + error * error
            invert_symmetric(information, inverse)
            dx = inverse[0, 0] * gx + inverse[0, 1] * gy + inverse[0, 2] * gs
            dy = inverse[1, 0] * gx + inverse[1, 1] * gy + inverse[1, 2] * gs
            ds = inverse[2, 0] * gx + inverse[2, 1] * gy + inverse[2, 2] * gs
            gain = dx * gx + dy * gy + ds * gs
            # Size goes with one over the distance, so a long step would overshoot.
            longest = 0.2 + 0.35 * math.hypot(x - view.position_m[0], y - view.position_m[1])
            share = min(1.0, longest / (math.hypot(dx, dy) + 1e-9))
            x, y = x + share * dx, y + share * dy
            stature = min(max(stature + share * ds, 0.3 * usual_stature), 1.7 * usual_stature)
            misfit[row] = chi2 - gain * share * (2 - share)
            if gain < SETTLED:
                break
        mean[row, 0], mean[row, 1], mean[row, 2] = x, y, stature
