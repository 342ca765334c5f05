"""The bundle adjustment's compiled loop: errors and their slopes, with each point eliminated as it is met.

What cameras and detectors are usually like, as a cost on the unknowns that people's boxes say little about.
What a bundle adjustment fits: boxes and joints, grouped by the points that they are views of.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, JOINT_NAMES, Array, run_starts
from birdsight.measurement import (
    BY_FOOT_RADIUS,
    BY_GIRTH,
    BY_STATURE,
    BY_X,
    BY_Y,
    BY_Z,
    EDGE_COLUMNS,
    FOOT_RADIUS_M,
    GIRTH,
    JOINT_HEIGHTS,
    PART_HEIGHT_M,
    PIXEL,
    View,
    body_edges,
    edge_error,
    inner,
    invert_symmetric,
    kernel,
    project,
)
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import Plan

POSTURE_SPREAD = 0.025  # how much one person's height varies as they walk and stoop
STANDING_FRESH_S = 8.0  # jitter averages out, so somebody who stands goes on counting a little
FITTED_JOINTS = [index for index, name in enumerate(JOINT_NAMES) if name.split("_")[-1] in JOINT_HEIGHTS]
JOINT_NOISE = 0.012  # as a share of the height of the person's box
MOST_JOINT_VIEWS = 12_000


class Observations(NamedTuple):
    """M views of L points on K trails. A point is a person at one instant, or one of their joints."""

    starts: Array  # (L + 1,) each point's views
    camera: Array  # (M,)
    pixels: Array  # (M, 4) a box, or a joint's x, y and standard deviation
    rate: Array  # (M, 4) pixels a second
    since_middle_s: Array  # (M,) of the camera's recording
    is_joint: Array  # (L,)
    weight: Array  # (L,) below 1, because the errors of nearby instants are alike
    trail: Array  # (L,) a trail has one stature
    height: Array  # (L, 2) the point's usual height and its spread, in statures
    first_guess: Array  # (L, 3)

    @classmethod
    def of(cls, plans: Sequence[Plan], person: Array, keep: Array, lone_weight: float) -> "Observations":
        """`person` and `keep` run over the plans' points, end to end. One camera's view alone counts `lone_weight`."""
        views = np.bincount(person)[person]
        rows = np.flatnonzero(keep & ((views > 1) | (lone_weight > 0)))

        def joined(columns: list[Array]) -> Array:
            return np.concatenate(columns)[rows]

        # The longest trail of a point's views comes first, and lends it its stature.
        trail_offsets = np.cumsum([0, *(plan.glimpses.trail.max(initial=0) + 1 for plan in plans)])
        trail = joined([plan.glimpses.trail + trail_offsets[index] for index, plan in enumerate(plans)])
        order = np.lexsort((-np.bincount(trail)[trail], person[rows]))
        rows, trail = rows[order], trail[order]
        point = np.cumsum(np.diff(person[rows], prepend=-1) > 0) - 1
        starts = run_starts(point, point.max(initial=-1) + 1)
        first = starts[:-1]

        certainty = 1 / joined([plan.spread[:, 0] + plan.spread[:, 2] for plan in plans])
        place = np.add.reduceat(certainty * joined([plan.place for plan in plans]), first) / np.bincount(
            point, certainty
        )
        fresh = joined([plan.fresh + plan.instants.step_s[plan.instant] / STANDING_FRESH_S for plan in plans])
        weight = np.minimum(np.bincount(point, fresh) / np.diff(starts), 1) * np.where(
            np.diff(starts) > 1, 1, lone_weight
        )
        glimpses = [plan.glimpses for plan in plans]
        boxes = cls(
            starts=starts,
            camera=joined([np.full(len(plan), index) for index, plan in enumerate(plans)]),
            pixels=joined([seen.boxes for seen in glimpses]),
            rate=joined([(seen.after - seen.before) / seen.span_s[:, None] for seen in glimpses]),
            since_middle_s=joined(
                [p.estimate.own_time(p.instants.time_s[p.instant]) - p.estimate.trails.middle_s for p in plans]
            ),
            is_joint=np.zeros(len(first), bool),
            weight=weight,
            trail=np.unique(trail[first], return_inverse=True)[1],
            height=np.tile([1.0, POSTURE_SPREAD], (len(first), 1)),
            first_guess=np.column_stack([place.real, place.imag, np.full(len(first), ASSUMED_STATURE_M)]),
        )
        if sum(seen.joints is not None for seen in glimpses) < 2:
            return boxes
        unseen = (len(JOINT_NAMES), 2)
        joints = [
            np.full((len(seen.trail), *unseen), np.nan) if seen.joints is None else seen.joints for seen in glimpses
        ]
        return boxes._with_joints(joined(joints)[:, FITTED_JOINTS], point)

    def _with_joints(self, joints: Array, person: Array) -> "Observations":
        """Adds the joints that two cameras see. `joints` (M, J, 2) and `person` (M,) go with the boxes."""
        stride = 1 + np.count_nonzero(~np.isnan(joints[..., 0])) // MOST_JOINT_VIEWS
        box, joint = np.nonzero(~np.isnan(joints[..., 0]))
        key = person[box] * joints.shape[1] + joint
        rows = np.flatnonzero((np.bincount(key)[key] > 1) & ((person[box] + joint) % stride == 0))
        rows = rows[np.argsort(key[rows], kind="stable")]
        box, joint = box[rows], joint[rows]
        first = np.flatnonzero(np.diff(key[rows], prepend=-1))
        owner = person[box[first]]
        height = np.array([JOINT_HEIGHTS[JOINT_NAMES[index].split("_")[-1]] for index in FITTED_JOINTS])[joint[first]]
        noise = JOINT_NOISE * np.abs(self.pixels[box, 2:] - self.pixels[box, :2]).max(axis=1, initial=0) + 0.5
        added = Observations(
            starts=len(self.camera) + np.append(first, len(rows))[1:],
            camera=self.camera[box],
            pixels=np.column_stack([joints[box, joint], noise, noise]),
            rate=np.tile((self.rate[box, :2] + self.rate[box, 2:]) / 2, 2),
            since_middle_s=self.since_middle_s[box],
            is_joint=np.ones(len(first), bool),
            weight=np.minimum(self.weight[owner] * stride, 1),
            trail=self.trail[owner],
            height=height,
            first_guess=self.first_guess[owner] * np.column_stack([np.ones((len(first), 2)), height[:, 0]]),
        )
        return Observations(*(np.concatenate(pair) for pair in zip(self, added, strict=True)))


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
    scratch = [(4, EDGE_COLUMNS), (most_views, 4, ERROR + 1), (most_views, 3, UNKNOWNS), (3, 4), (3, 3)]
    _linearise(seen, pair, views, delay_s, points, statures, tolerance, equations, *map(np.zeros, scratch))
    return equations


def box_rows(view: Array, boxes: Array, points: Array) -> Array:
    """(N, 4, ERROR + 1) for boxes of one camera, whose people are at the (N, 3) points. Row 3 is the lower edge."""
    rows, scratch = np.zeros((len(boxes), 4, ERROR + 1)), (np.zeros(4), np.zeros((4, EDGE_COLUMNS)))
    _box_rows(view, np.ascontiguousarray(boxes, float), np.ascontiguousarray(points), rows, *scratch)
    return rows


@kernel
def _box_rows(view: Array, boxes: Array, points: Array, rows: Array, rates: Array, edges: Array) -> None:
    for k in range(len(boxes)):
        _view_rows(boxes[k], rates, 0.0, False, 2 * WIDTH_WEIGHT, view[0], points[k], 0.0, edges, rows[k])


@inner
def _fill_row(view: View, point: Array, edges: Array, edge: int, row: Array) -> None:
    gx, gy, gz = edges[edge, BY_X], edges[edge, BY_Y], edges[edge, BY_Z]
    dx, dy = point[0] - view.position_m[0], point[1] - view.position_m[1]
    dz = edges[edge, PART_HEIGHT_M] - view.position_m[2]
    row[unknown.TILT_X], row[unknown.TILT_Y], row[unknown.HEADING] = (
        gy * dz - gz * dy,
        gz * dx - gx * dz,
        gx * dy - gy * dx,
    )
    row[unknown.X], row[unknown.Y], row[unknown.Z] = -gx, -gy, -gz
    across = edge % 2 == 0
    off_centre, long_side = edges[edge, PIXEL] - (view.cx if across else view.cy), max(view.width, view.height)
    distance = math.sqrt(dx * dx + dy * dy + dz * dz)
    depth = max(view.rotation[0, 2] * dx + view.rotation[1, 2] * dy + view.rotation[2, 2] * dz, 0.05 * distance)
    row[unknown.LOG_FOCAL] = off_centre
    row[unknown.BEND] = -off_centre * (distance - depth) / max(depth + view.bend * (distance - depth), 0.05 * distance)
    row[unknown.CENTRE_X], row[unknown.CENTRE_Y] = long_side * across, long_side * (not across)
    row[unknown.FOOT_RADIUS], row[unknown.BOX_GIRTH] = edges[edge, BY_FOOT_RADIUS], edges[edge, BY_GIRTH]
    row[POINT], row[POINT + 1], row[POINT + 2] = gx, gy, edges[edge, BY_STATURE]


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
            edges[axis, PIXEL], edges[axis, PART_HEIGHT_M] = projected[axis], point[2]
            edges[axis, BY_X], edges[axis, BY_Y] = projected[2 + 3 * axis], projected[3 + 3 * axis]
            edges[axis, BY_Z] = edges[axis, BY_STATURE] = projected[4 + 3 * axis]
            edges[axis, BY_FOOT_RADIUS] = edges[axis, BY_GIRTH] = 0.0
    else:
        body_edges(view, point[0], point[1], point[2], edges)
    both_sides = not is_joint
    for edge in range(4):
        row, rate = rows[edge], rates[edge]
        expected = edges[edge, PIXEL] + rate * delay_s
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


USUAL_FOCAL = 0.85  # as a share of the picture's longer side
SPREAD = np.full(UNKNOWNS, np.inf)
SPREAD[unknown.LENS] = 0.55, 0.15, 0.005, 0.007  # the centre as a share of the picture's longer side
SPREAD[unknown.CLOCK] = 5.0, 1e-4
SPREAD[unknown.BOX_SHAPE] = 0.05, 0.04
# Lenses' centres stray farther than that prior, but boxes' small faults would drag a looser one farther still.
TRUE_CENTRE_SPREAD = 0.015
ROLL_SPREAD = 0.15  # in radians: few cameras hang crooked, and people on one line cannot tell
ALIKE_BOX_SHAPE = (0.006, 0.015)  # one detector draws alike in all cameras


ALIKE_FOCALS = 0.02  # cameras of one picture size are often of one make. The tail is Cauchy's, since often they are not


class Prior(NamedTuple):
    cost: float
    information: Array  # (C * UNKNOWNS, C * UNKNOWNS)
    pull: Array  # (C * UNKNOWNS,)

    @classmethod
    def of(cls, estimates: Sequence[Estimate], views: Array) -> "Prior":
        count, long_side = len(views), np.maximum(views["width"], views["height"])
        focal, excess = views["fx"] / long_side, np.zeros((count, UNKNOWNS))
        excess[:, unknown.LOG_FOCAL] = np.log(focal / USUAL_FOCAL)
        excess[:, unknown.BEND] = views["bend"] - usual_bend(focal)
        excess[:, unknown.CENTRE_X] = (views["cx"] - views["width"] / 2) / long_side
        excess[:, unknown.CENTRE_Y] = (views["cy"] - views["height"] / 2) / long_side
        excess[:, unknown.DRIFT] = [estimate.drift for estimate in estimates]
        excess[:, unknown.FOOT_RADIUS] = views["foot_radius_m"] - FOOT_RADIUS_M
        excess[:, unknown.BOX_GIRTH] = views["girth"] - GIRTH

        information = np.diag(np.tile(SPREAD**-2, count))
        for column, spread in zip(unknown.BOX_SHAPE, ALIKE_BOX_SHAPE, strict=True):
            information[column::UNKNOWNS, column::UNKNOWNS] += (np.eye(count) - 1 / count) / spread**2
        cost = excess.ravel() @ information @ excess.ravel() / 2

        size = long_side + 1j * np.minimum(views["width"], views["height"])
        alike = 2 * (size == size[:, None]) / (size == size[:, None]).sum(axis=1)
        apart = (excess[:, unknown.LOG_FOCAL] - excess[:, unknown.LOG_FOCAL, None]) ** 2
        ties = 2 * alike / (ALIKE_FOCALS**2 + apart)
        information[unknown.LOG_FOCAL :: UNKNOWNS, unknown.LOG_FOCAL :: UNKNOWNS] += np.diag(ties.sum(axis=1)) - ties
        cost += (alike * np.log1p(apart / ALIKE_FOCALS**2)).sum() / 2
        pull = -information @ excess.ravel()

        right = views["rotation"][:, :, 0] / ROLL_SPREAD  # level, unless the camera is rolled
        slopes = right[:, [1, 0]] * (1, -1)
        tilts = np.arange(count * UNKNOWNS).reshape(count, -1)[:, [unknown.TILT_X, unknown.TILT_Y]]
        information[tilts[:, :, None], tilts[:, None]] += slopes[:, :, None] * slopes[:, None]
        pull[tilts] -= slopes * right[:, 2:]
        return cls(float(cost + right[:, 2] @ right[:, 2] / 2), information, pull)


def usual_bend(focal: Array) -> Array:
    """Wide lenses bend more. `focal` is a share of the picture's longer side."""
    return np.interp(focal, [0.35, 0.8], [0.55, 0.15])


def focal_cost(estimate: Estimate) -> float:
    return float(np.log(estimate.view["fx"][0] / estimate.long_side / USUAL_FOCAL) / SPREAD[unknown.LOG_FOCAL]) ** 2 / 2
