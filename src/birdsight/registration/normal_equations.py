"""The bundle adjustment's compiled loop: errors and their slopes, with each point eliminated as it is met."""

import math
from typing import NamedTuple

import numpy as np

from birdsight.association import body
from birdsight.association.body import body_edges, edge_error
from birdsight.association.compiled import inner, kernel
from birdsight.association.lifting import invert_symmetric
from birdsight.association.views import View, project
from birdsight.core import Array
from birdsight.registration import estimate as unknown
from birdsight.registration.estimate import UNKNOWNS
from birdsight.registration.observations import Observations

# A row of slopes: by the camera's unknowns, then by the point's three, then the error itself.
POINT, ERROR = UNKNOWNS, UNKNOWNS + 3
# Arms and strides move a box's sides in opposite ways, so its middle is surer than its width.
MIDDLE_WEIGHT = 0.95
# Detectors draw widths as they like, in ways that would bend the lens. Only a box that is alone has need of its width.
LONE_WIDTH_WEIGHT, WIDTH_WEIGHT = 0.5, 0.1
TAIL = 4.0  # Student's degrees of freedom
HIDDEN_FEET_TAIL = 1.5  # a box that ends too high is common, and should pull less
POINT_DAMPING = 0.02


class Equations(NamedTuple):
    """With the points eliminated, in C cameras' unknowns and K trails' statures."""

    cameras: Array  # (C * UNKNOWNS, C * UNKNOWNS) information, on and above the diagonal
    coupling: Array  # (P, UNKNOWNS) for each pair of a trail and a camera that sees it
    statures: Array  # (K,) information
    camera_pull: Array  # (P, UNKNOWNS) right-hand side, kept apart by trail so that its spread can be told
    stature_pull: Array  # (K,)
    point_step: Array  # (L, 3) if nothing else moved
    point_by_camera: Array  # (M, 3, UNKNOWNS) and how a camera's step changes that
    point_by_stature: Array  # (L, 3)
    cost: Array  # (L,)


def linearise(
    seen: Observations, pair: Array, views: Array, clock_steps: Array, points: Array, statures: Array, tolerance: float
) -> Equations:
    """`pair` (M,) numbers each view's trail and camera. `clock_steps` (C, 2) are the moves since `seen` was sampled."""
    size, trails, most_views = len(views) * UNKNOWNS, len(statures), np.diff(seen.starts).max(initial=1)
    by_pair = (pair.max(initial=-1) + 1, UNKNOWNS)
    equations = Equations(
        *(np.zeros(shape) for shape in [(size, size), by_pair, trails, by_pair, trails, points.shape]),
        *(np.zeros(shape) for shape in [(len(seen.camera), 3, UNKNOWNS), points.shape, len(points)]),
    )
    delay_s = clock_steps[seen.camera, 0] + clock_steps[seen.camera, 1] * seen.since_middle_s
    scratch = [(4, body.EDGE_COLUMNS), (most_views, 4, ERROR + 1), (most_views, 3, UNKNOWNS), (3, 4), (3, 3)]
    _linearise(seen, pair, views, delay_s, points, statures, tolerance, equations, *map(np.zeros, scratch))
    return equations


def box_rows(view: Array, boxes: Array, points: Array) -> Array:
    """(N, 4, ERROR + 1) for boxes of one camera, whose people are at the (N, 3) points. Row 3 is the lower edge."""
    rows, scratch = np.zeros((len(boxes), 4, ERROR + 1)), (np.zeros(4), np.zeros((4, body.EDGE_COLUMNS)))
    _box_rows(view, np.ascontiguousarray(boxes, float), np.ascontiguousarray(points), rows, *scratch)
    return rows


@kernel
def _box_rows(view: Array, boxes: Array, points: Array, rows: Array, rates: Array, edges: Array) -> None:
    for k in range(len(boxes)):
        _view_rows(boxes[k], rates, 0.0, False, 2 * WIDTH_WEIGHT, view[0], points[k], 0.0, edges, rows[k])


@inner
def _fill_row(view: View, point: Array, edges: Array, edge: int, row: Array) -> None:
    gx, gy, gz = edges[edge, body.BY_X], edges[edge, body.BY_Y], edges[edge, body.BY_Z]
    dx, dy = point[0] - view.position_m[0], point[1] - view.position_m[1]
    dz = edges[edge, body.PART_HEIGHT_M] - view.position_m[2]
    row[unknown.TILT_X], row[unknown.TILT_Y], row[unknown.HEADING] = (
        gy * dz - gz * dy,
        gz * dx - gx * dz,
        gx * dy - gy * dx,
    )
    row[unknown.X], row[unknown.Y], row[unknown.Z] = -gx, -gy, -gz
    across = edge % 2 == 0
    off_centre, long_side = edges[edge, body.PIXEL] - (view.cx if across else view.cy), max(view.width, view.height)
    distance = math.sqrt(dx * dx + dy * dy + dz * dz)
    depth = max(view.rotation[0, 2] * dx + view.rotation[1, 2] * dy + view.rotation[2, 2] * dz, 0.05 * distance)
    row[unknown.LOG_FOCAL] = off_centre
    row[unknown.BEND] = -off_centre * (distance - depth) / max(depth + view.bend * (distance - depth), 0.05 * distance)
    row[unknown.CENTRE_X], row[unknown.CENTRE_Y] = long_side * across, long_side * (not across)
    row[unknown.FOOT_RADIUS], row[unknown.BOX_GIRTH] = edges[edge, body.BY_FOOT_RADIUS], edges[edge, body.BY_GIRTH]
    row[POINT], row[POINT + 1], row[POINT + 2] = gx, gy, edges[edge, body.BY_STATURE]


@inner
def _view_rows(
    pixels: Array,
    rates: Array,
    since_middle_s: float,
    is_joint: bool,
    width_weight: float,
    view: View,
    point: Array,
    delay_s: float,
    edges: Array,
    rows: Array,
) -> None:
    """One box's or joint's errors and slopes, in standard deviations."""
    if is_joint:
        projected = project(view, point[0], point[1], point[2])
        for axis in range(2):
            edges[axis, body.PIXEL], edges[axis, body.PART_HEIGHT_M] = projected[axis], point[2]
            edges[axis, body.BY_X], edges[axis, body.BY_Y] = projected[2 + 3 * axis], projected[3 + 3 * axis]
            edges[axis, body.BY_Z] = edges[axis, body.BY_STATURE] = projected[4 + 3 * axis]
            edges[axis, body.BY_FOOT_RADIUS] = edges[axis, body.BY_GIRTH] = 0.0
    else:
        body_edges(view, point[0], point[1], point[2], edges)
    both_sides = not is_joint
    for edge in range(4):
        row, rate = rows[edge], rates[edge]
        expected = edges[edge, body.PIXEL] + rate * delay_s
        if is_joint:
            error, weight = pixels[edge] - expected, (edge < 2) / pixels[2]
        else:
            error, weight = edge_error(view, pixels, edge, expected)
        both_sides = both_sides and (weight > 0 or edge % 2 == 1)
        _fill_row(view, point, edges, edge, row)
        row[unknown.OFFSET], row[unknown.DRIFT], row[ERROR] = rate, rate * since_middle_s, error
        for column in range(ERROR + 1):
            row[column] *= weight
    if both_sides:
        for column in range(ERROR + 1):
            left, right = rows[0, column], rows[2, column]
            rows[0, column], rows[2, column] = MIDDLE_WEIGHT * (left + right), width_weight * (right - left)


@kernel
def _linearise(
    seen: Observations,
    pair: Array,
    views: Array,
    delay_s: Array,
    points: Array,
    statures: Array,
    tolerance: float,
    out: Equations,
    edges: Array,
    rows: Array,
    mixed: Array,
    own: Array,
    inverse: Array,
) -> None:
    cameras, coupling, camera_pull, by_camera = out.cameras, out.coupling, out.camera_pull, out.point_by_camera
    for point in range(len(points)):
        first, count = seen.starts[point], seen.starts[point + 1] - seen.starts[point]
        trail, weight, is_joint = seen.trail[point], seen.weight[point], seen.is_joint[point]
        width_weight = LONE_WIDTH_WEIGHT if count == 1 else WIDTH_WEIGHT
        for a in range(3):  # `own` is the point's information, with its right-hand side as a fourth column
            for b in range(4):
                own[a, b] = weight * POINT_DAMPING * (a == b)

        for k in range(count):
            view, at = views[seen.camera[first + k]], seen.camera[first + k] * UNKNOWNS
            sighted = seen.pixels[first + k], seen.rate[first + k], seen.since_middle_s[first + k]
            _view_rows(*sighted, is_joint, width_weight, view, points[point], delay_s[first + k], edges, rows[k])
            for a in range(3):
                for p in range(UNKNOWNS):
                    mixed[k, a, p] = 0.0
            for edge in range(4):
                row = rows[k, edge]
                tail = tolerance * (HIDDEN_FEET_TAIL if edge == 3 and row[ERROR] < 0 else TAIL)
                out.cost[point] += weight * tail / 2 * math.log1p(row[ERROR] ** 2 / tail)
                trust = weight / (1 + row[ERROR] ** 2 / tail)
                for a in range(3):
                    for b in range(4):
                        own[a, b] += trust * row[POINT + a] * row[POINT + b]
                    for p in range(UNKNOWNS):
                        mixed[k, a, p] += trust * row[POINT + a] * row[p]
                for p in range(UNKNOWNS):
                    camera_pull[pair[first + k], p] += trust * row[p] * row[ERROR]
                    for q in range(p, UNKNOWNS):
                        cameras[at + p, at + q] += trust * row[p] * row[q]

        # The error is relative to the stature. In metres, it would reward a fit for shrinking the whole world.
        share, spread = points[point, 2] / statures[trail], seen.height[point, 1] * statures[trail]
        excess = points[point, 2] - seen.height[point, 0] * statures[trail]
        out.cost[point] += weight * tolerance * TAIL / 2 * math.log1p(excess**2 / (tolerance * TAIL * spread**2))
        tie = weight / (spread**2 + excess**2 / (tolerance * TAIL))
        own[2, 2] += tie
        own[2, 3] -= tie * excess

        invert_symmetric(own, inverse)
        step = out.point_step[point]
        for a in range(3):
            step[a] = inverse[a, 0] * own[0, 3] + inverse[a, 1] * own[1, 3] + inverse[a, 2] * own[2, 3]
            out.point_by_stature[point, a] = inverse[a, 2] * tie * share
        out.statures[trail] += tie * share**2 * (1 - tie * inverse[2, 2])
        out.stature_pull[trail] += tie * share * (excess + step[2])
        for k in range(count):
            at = seen.camera[first + k] * UNKNOWNS
            for p in range(UNKNOWNS):
                m0, m1, m2 = mixed[k, 0, p], mixed[k, 1, p], mixed[k, 2, p]
                for a in range(3):
                    by_camera[first + k, a, p] = inverse[a, 0] * m0 + inverse[a, 1] * m1 + inverse[a, 2] * m2
                camera_pull[pair[first + k], p] -= m0 * step[0] + m1 * step[1] + m2 * step[2]
                coupling[pair[first + k], p] += tie * share * by_camera[first + k, 2, p]
            for other in range(count):
                to = seen.camera[first + other] * UNKNOWNS
                if to < at:
                    continue
                for p in range(UNKNOWNS):
                    b0, b1, b2 = by_camera[first + k, 0, p], by_camera[first + k, 1, p], by_camera[first + k, 2, p]
                    for q in range(UNKNOWNS):
                        cameras[at + p, to + q] -= (
                            b0 * mixed[other, 0, q] + b1 * mixed[other, 1, q] + b2 * mixed[other, 2, q]
                        )
