"""Bundle adjustment: the cameras, people and statures that best explain the boxes and joints.

Finds where the floor is not level, as on steps and ramps: everybody there comes out too short or too tall.
Association and bundle adjustment in turn, under a gate that shrinks.
How far each fitted camera may be off.
Cameras' own work runs side by side: most of it is in compiled loops, which let go of the interpreter.
"""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from birdsight.core import ASSUMED_STATURE_M, JOINT_NAMES, Array, ahead, run_starts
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
    VIEW,
    View,
    body_edges,
    edge_error,
    inner,
    invert_symmetric,
    kernel,
    project,
)
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import CENTRE, CLOCK, LOG_FOCAL, UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import Instants, Plan
from birdsight.registration.fixed.verification import match, overlapping, people

POSTURE_SPREAD = 0.025  # how much one person's height varies as they walk and stoop
STANDING_FRESH_S = 8.0  # jitter averages out, so somebody who stands goes on counting a little
FITTED_JOINTS = [index for index, name in enumerate(JOINT_NAMES) if name.split("_")[-1] in JOINT_HEIGHTS]
JOINT_NOISE = 0.012  # as a share of the height of the person's box
MOST_JOINT_VIEWS = 12_000


class Observations(NamedTuple):
    """M views of L points on K tracklets. A point is a person at one instant, or one of their joints."""

    starts: Array  # (L + 1,) each point's views
    camera: Array  # (M,)
    pixels: Array  # (M, 4) a box, or a joint's x, y and standard deviation
    rate: Array  # (M, 4) pixels a second
    since_middle_s: Array  # (M,) of the camera's recording
    is_joint: Array  # (L,)
    weight: Array  # (L,) below 1, because the errors of nearby instants are alike
    tracklet: Array  # (L,) a tracklet has one stature
    height: Array  # (L, 2) the point's usual height and its spread, in statures
    first_guess: Array  # (L, 3)

    @classmethod
    def of(cls, plans: Sequence[Plan], person: Array, keep: Array, lone_weight: float) -> "Observations":
        """`person` and `keep` run over the plans' points, end to end. One camera's view alone counts `lone_weight`."""
        views = np.bincount(person)[person]
        rows = np.flatnonzero(keep & ((views > 1) | (lone_weight > 0)))

        def joined(columns: list[Array]) -> Array:
            return np.concatenate(columns)[rows]

        # The longest tracklet of a point's views comes first, and lends it its stature.
        tracklet_offsets = np.cumsum([0, *(plan.glimpses.tracklet.max(initial=0) + 1 for plan in plans)])
        tracklet = joined([plan.glimpses.tracklet + tracklet_offsets[index] for index, plan in enumerate(plans)])
        order = np.lexsort((-np.bincount(tracklet)[tracklet], person[rows]))
        rows, tracklet = rows[order], tracklet[order]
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
                [p.estimate.own_time(p.instants.time_s[p.instant]) - p.estimate.tracklets.middle_s for p in plans]
            ),
            is_joint=np.zeros(len(first), bool),
            weight=weight,
            tracklet=np.unique(tracklet[first], return_inverse=True)[1],
            height=np.tile([1.0, POSTURE_SPREAD], (len(first), 1)),
            first_guess=np.column_stack([place.real, place.imag, np.full(len(first), ASSUMED_STATURE_M)]),
        )
        if sum(seen.joints is not None for seen in glimpses) < 2:
            return boxes
        unseen = (len(JOINT_NAMES), 2)
        joints = [
            np.full((len(seen.tracklet), *unseen), np.nan) if seen.joints is None else seen.joints for seen in glimpses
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
            tracklet=self.tracklet[owner],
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
    """With the points eliminated, in C cameras' unknowns and K tracklets' statures."""

    cameras: Array  # (C * UNKNOWNS, C * UNKNOWNS) information, on and above the diagonal
    coupling: Array  # (P, UNKNOWNS) for each pair of a tracklet and a camera that sees it
    statures: Array  # (K,) information
    camera_pull: Array  # (P, UNKNOWNS) right-hand side, by tracklet, so that its spread can be told
    stature_pull: Array  # (K,)
    point_step: Array  # (L, 3) if nothing else moved
    point_by_camera: Array  # (M, 3, UNKNOWNS) and how a camera's step changes that
    point_by_stature: Array  # (L, 3)
    cost: Array  # (L,)


def linearise(
    seen: Observations, pair: Array, views: Array, clock_steps: Array, points: Array, statures: Array, tolerance: float
) -> Equations:
    """`pair` (M,) numbers each view's tracklet and camera. `clock_steps` (C, 2) count from `seen`."""
    size, tracklets, most_views = len(views) * UNKNOWNS, len(statures), np.diff(seen.starts).max(initial=1)
    by_pair = (pair.max(initial=-1) + 1, UNKNOWNS)
    equations = Equations(
        *(np.zeros(shape) for shape in [(size, size), by_pair, tracklets, by_pair, tracklets, points.shape]),
        *(np.zeros(shape) for shape in [(len(seen.camera), 3, UNKNOWNS), points.shape, len(points)]),
    )
    delay_s = clock_steps[seen.camera, 0] + clock_steps[seen.camera, 1] * seen.since_middle_s
    scratch = [(4, EDGE_COLUMNS), (most_views, 4, ERROR + 1), (most_views, 3, UNKNOWNS), (3, 4), (3, 3)]
    _linearise(seen, pair, views, delay_s, points, statures, tolerance, equations, *map(np.zeros, scratch))
    return equations


def box_jacobians(view: Array, boxes: Array, points: Array) -> Array:
    """(N, 4, ERROR + 1) for boxes of one camera, whose people are at the (N, 3) points. Row 3 is the lower edge."""
    rows, scratch = np.zeros((len(boxes), 4, ERROR + 1)), (np.zeros(4), np.zeros((4, EDGE_COLUMNS)))
    _box_jacobians(view, np.ascontiguousarray(boxes, float), np.ascontiguousarray(points), rows, *scratch)
    return rows


@kernel
def _box_jacobians(view: Array, boxes: Array, points: Array, rows: Array, rates: Array, edges: Array) -> None:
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
        tracklet, weight, is_joint = seen.tracklet[point], seen.weight[point], seen.is_joint[point]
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
        share, spread = points[point, 2] / statures[tracklet], seen.height[point, 1] * statures[tracklet]
        excess = points[point, 2] - seen.height[point, 0] * statures[tracklet]
        out.cost[point] += weight * tolerance * TAIL / 2 * math.log1p(excess**2 / (tolerance * TAIL * spread**2))
        tie = weight / (spread**2 + excess**2 / (tolerance * TAIL))
        own[2, 2] += tie
        own[2, 3] -= tie * excess

        invert_symmetric(own, inverse)
        step = out.point_step[point]
        for a in range(3):
            step[a] = inverse[a, 0] * own[0, 3] + inverse[a, 1] * own[1, 3] + inverse[a, 2] * own[2, 3]
            out.point_by_stature[point, a] = inverse[a, 2] * tie * share
        out.statures[tracklet] += tie * share**2 * (1 - tie * inverse[2, 2])
        out.stature_pull[tracklet] += tie * share * (excess + step[2])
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


STATURE_SPREAD_M, STATURE_TAIL = 0.09, 3.0  # the tail is for children, and for people who sit
# Past this many independent boxes, what is left is the detector's bias, and more of them must not drown the
MOST_VIEWS_EACH = 400
MOST_PEOPLE_EACH = 6  # tracklets are the same few people, whose statures must not outvote the triangulation
LONGEST_TURN_RAD, LONGEST_ZOOM = 0.25, 0.3  # in one step
SETTLED_COST = 0.3
MANY_CAMERAS = 12  # a tracklet passes few of so many


class Passes(NamedTuple):
    """The P pairs of a tracklet and a camera that sees it."""

    of_view: Array  # (M,)
    tracklet: Array  # (P,)
    camera: Array  # (P,)
    tracklet_weight: Array  # (K,) how much of one person's stature each tracklet stands for

    @classmethod
    def of(cls, seen: Observations, cameras: int) -> "Passes":
        keys, of_view = np.unique(np.repeat(seen.tracklet, np.diff(seen.starts)) * cameras + seen.camera, False, True)
        weight = np.minimum(np.bincount(seen.tracklet, seen.weight) / 3, 1)
        if cameras > 1:
            weight *= min(MOST_PEOPLE_EACH * cameras / (weight.sum() + 1e-9), 1)
        return cls(of_view, keys // cameras, keys % cameras, weight)


@dataclass(frozen=True, eq=False)
class Fit:
    seen: Observations
    passes: Passes
    estimates: Sequence[Estimate]
    free: Array  # (C * UNKNOWNS,)
    clock_steps: Array  # (C, 2)
    points: Array  # (L, 3)
    statures: Array  # (K,)
    tolerance: float  # widens the robust loss while the fit is still far off

    @cached_property
    def equations(self) -> Equations:
        pair, views = self.passes.of_view, self._views
        return linearise(self.seen, pair, views, self.clock_steps, self.points, self.statures, self.tolerance)

    @cached_property
    def cost(self) -> float:
        misfit = ((self.statures - ASSUMED_STATURE_M) / STATURE_SPREAD_M) ** 2
        statures = self.passes.tracklet_weight @ np.log1p(misfit / STATURE_TAIL) * (STATURE_TAIL + 1) / 2
        return float(self.equations.cost.sum() + statures + self._prior.cost)

    def stepped(self, damping: float) -> "Fit":
        information, pull = self._reduced
        scale = 1 / np.sqrt(np.diag(information) + 1e-9)
        scaled = information * scale * scale[:, None] + damping * np.eye(len(scale))
        step: Array = np.zeros((len(self.estimates), UNKNOWNS))
        step.flat[self.free] = scale * np.linalg.solve(scaled, scale * (pull.sum(axis=0) + self._prior.pull)[self.free])
        step /= max(abs(step[:, :3]).max() / LONGEST_TURN_RAD, abs(step[:, LOG_FOCAL]).max() / LONGEST_ZOOM, 1)
        return replace(
            self.with_people_stepped(step),
            estimates=[e.stepped(own) if own.any() else e for e, own in zip(self.estimates, step, strict=True)],
            clock_steps=self.clock_steps + step[:, CLOCK],
        )

    def with_people_stepped(self, camera_step: Array) -> "Fit":
        """Points and statures follow the cameras' (C, UNKNOWNS) step."""
        equations, seen, passes = self.equations, self.seen, self.passes
        information, pull = self._stature_equations
        followed = np.bincount(passes.tracklet, (equations.coupling * camera_step[passes.camera]).sum(axis=1))
        stature_step = (pull - followed) / information
        by_view = np.einsum("mau,mu->ma", equations.point_by_camera, camera_step[seen.camera])
        step = equations.point_step + equations.point_by_stature * stature_step[seen.tracklet, None]
        step -= np.add.reduceat(by_view, seen.starts[:-1])
        # A point that would jump round its camera is held back, and does not spoil the step for the rest.
        from_camera = self.points - self._views["position_m"][seen.camera[seen.starts[:-1]]]
        reach = 0.2 + 0.5 * np.linalg.norm(from_camera, axis=1, keepdims=True)
        points = self.points + step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / reach, 1)
        points[:, 2] = np.clip(points[:, 2], np.where(seen.is_joint, -0.5, 0.5), 3.0)
        return replace(self, points=points, statures=np.clip(self.statures + stature_step, 0.5, 3.0))

    def covariance(self) -> Array:
        """Of all cameras' unknowns: what the model expects, plus how far the tracklets disagree with each other."""
        information, pull = self._reduced
        scale = 1 / np.sqrt(np.diag(information) + 1e-9)
        scales = scale * scale[:, None]
        inverse = np.linalg.inv(information * scales + 1e-12 * np.eye(len(scale))) * scales
        stray = np.zeros(UNKNOWNS)
        stray[CENTRE] = (TRUE_CENTRE_SPREAD**2 - SPREAD[CENTRE] ** 2) / SPREAD[CENTRE] ** 4
        scatter = np.diag(np.tile(stray, len(self.estimates))) + pull.T @ pull
        free, covariance = np.ix_(self.free, self.free), np.zeros(scatter.shape)
        covariance[free] = inverse + inverse @ scatter[free] @ inverse
        return covariance

    @cached_property
    def _views(self) -> Array:
        views: Array = np.concatenate([estimate.view for estimate in self.estimates], dtype=VIEW)
        return views

    @cached_property
    def _prior(self) -> Prior:
        return Prior.of(self.estimates, self._views)

    @cached_property
    def _stature_equations(self) -> tuple[Array, Array]:
        excess = self.statures - ASSUMED_STATURE_M
        tie = self.passes.tracklet_weight * (STATURE_TAIL + 1) / (STATURE_TAIL * STATURE_SPREAD_M**2 + excess**2)
        return self.equations.statures + tie + 1e-9, self.equations.stature_pull - tie * excess

    @cached_property
    def _reduced(self) -> tuple[Array, Any]:
        """The free unknowns' information, and each tracklet's pull on all unknowns, with statures eliminated too."""
        equations, tracklet = self.equations, self.passes.tracklet
        information, pull = (column[tracklet, None] for column in self._stature_equations)
        scaled = self._by_tracklet(equations.coupling / np.sqrt(information))
        cameras = np.triu(equations.cameras) + np.triu(equations.cameras, 1).T + self._prior.information
        pulls = self._by_tracklet(equations.camera_pull - equations.coupling * pull / information)
        return (cameras - scaled.T @ scaled)[self.free][:, self.free], pulls

    def _by_tracklet(self, rows: Array) -> Any:
        """(P, UNKNOWNS) → (K, C * UNKNOWNS), sparse where that pays."""
        passes, shape = self.passes, (len(self.statures), len(self.free))
        if len(self.estimates) > MANY_CAMERAS:
            starts = np.searchsorted(passes.tracklet, np.arange(shape[0] + 1))
            return sparse.bsr_array((rows[:, None], passes.camera, starts), shape).tocsr()
        table = np.zeros((shape[0], len(self.estimates), UNKNOWNS))
        table[passes.tracklet, passes.camera] = rows
        return table.reshape(shape)


def adjust(seen: Observations, estimates: Sequence[Estimate], free: Array, steps: int, tolerance: float = 1.0) -> Fit:
    """Levenberg-Marquardt over the unknowns that are True in `free` (C, UNKNOWNS) and that the user did not give."""
    free = (free & np.array([estimate.free for estimate in estimates])).ravel()
    camera_weight = np.bincount(seen.camera, np.repeat(seen.weight, np.diff(seen.starts)), 1)
    seen = seen._replace(weight=seen.weight * min(MOST_VIEWS_EACH / (camera_weight.mean() + 1e-9), 1))
    passes, unmoved = Passes.of(seen, len(estimates)), np.zeros((len(estimates), UNKNOWNS))
    statures = np.full(len(passes.tracklet_weight), ASSUMED_STATURE_M)
    fit = Fit(seen, passes, estimates, free, unmoved[:, CLOCK], seen.first_guess, statures, tolerance)
    if not len(statures):
        return fit
    # The points settle first. Their first errors would otherwise look like outliers, or be blamed on the cameras.
    fit = replace(replace(fit, tolerance=10 * tolerance).with_people_stepped(unmoved), tolerance=tolerance)
    damping = 1e-6
    for _ in range(steps):
        trial = fit.stepped(damping)
        gain = fit.cost - trial.cost
        fit, damping = (trial, damping / 5) if gain > 0 else (fit, max(20 * damping, 1e-4))
        if abs(gain) < SETTLED_COST or damping > 0.3:
            break
    return fit


CELL_M = 2.0  # a tracklet counts once in each cell, so that one short person who stands is not taken for a step
PASSERS_BY = 25
OFF_LEVEL = 0.06  # a share of stature. The median of so many people strays less than half of that


def levelness(seen: Observations, points: Array) -> Array:
    """(L,) 1 for points on the common floor, and down to 0 for those off it. `points` (L, 3) are triangulated."""
    rows = np.flatnonzero((np.diff(seen.starts) > 1) & ~seen.is_joint)
    visits = np.column_stack([seen.tracklet[rows], points[rows, :2] // CELL_M])
    passers_by = points[rows[np.unique(visits, axis=0, return_index=True)[1]]]
    if len(passers_by) < 4 * PASSERS_BY:
        return np.ones(len(points))
    nearest = KDTree(passers_by[:, :2]).query(points[:, :2], PASSERS_BY)[1]
    excess = np.median(passers_by[nearest, 2], axis=1) / np.median(passers_by[:, 2]) - 1
    weight: Array = 1 / (1 + (excess / OFF_LEVEL) ** 6)
    return weight


Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
MOST_THREADS = 4  # more would only wait for the interpreter


def for_each(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        return list(pool.map(function, items))


# A box that no other camera confirms may be anything, but steadies the lens where views do not overlap.
LONE_WEIGHT = 0.02
STEPS, FINAL_STEPS = 3, 4


def anchored(estimates: Sequence[Estimate]) -> Array:
    """(C, UNKNOWNS) all free but the frame and the clock, which the first camera holds unless given ones do."""
    free = np.ones((len(estimates), UNKNOWNS), bool)
    free[0, unknown.CLOCK] = False
    free[0, unknown.PLACE] = not all(estimate.free[unknown.X] for estimate in estimates)
    return free


def refine(
    plans: Sequence[Plan], free: Array, blurs_m: Sequence[float], *, final: bool = False
) -> tuple[list[Plan], Fit]:
    """One round for each blur. Gives the plans of the fitted cameras, and the last fit.

    A `final` fit is not judged afterwards, so it uses all instants. It is close enough to tell steps from the floor.
    """
    plans = list(plans)
    for blur_m in blurs_m:
        pairs = {(a, b): match(plans[a], plans[b], blur_m) for a, b in overlapping(plans)}
        seen, estimates = observed(plans, people(plans, pairs), free, final), [plan.estimate for plan in plans]
        tolerance = 1 + (blur_m / 0.2) ** 2
        if final:
            points = adjust(seen, estimates, np.zeros_like(free), 1, tolerance).points
            seen = seen._replace(weight=seen.weight * levelness(seen, points))
        fit = adjust(seen, estimates, free, FINAL_STEPS if final else STEPS, tolerance)
        plans = replanned(plans, fit.estimates)
    return plans, fit


def observed(plans: Sequence[Plan], person: Array, free: Array, held_out_too: bool = False) -> Observations:
    """The people whom a free camera sees."""
    keep = np.concatenate([~plan.held_out | held_out_too for plan in plans])
    of_free_camera = np.repeat(free.any(axis=1), [len(plan) for plan in plans])
    keep &= np.bincount(person, of_free_camera)[person] > 0
    return Observations.of(plans, person, keep, LONE_WEIGHT)


def replanned(plans: Sequence[Plan], estimates: Sequence[Estimate]) -> list[Plan]:
    return [
        plan if estimate is plan.estimate else Plan.of(estimate, plan.instants)
        for plan, estimate in zip(plans, estimates, strict=True)
    ]


def shared_plans(estimates: Sequence[Estimate], boxes_each: int) -> list[Plan]:
    instants = Instants.shared_by(estimates, boxes_each)
    return for_each(lambda estimate: Plan.of(estimate, instants), estimates)


DRAWS = 1000
# Boxes differ from the body's model in ways that no amount of footage averages out. Set so that the bounds hold
# the truth 95 times in 100 on simulated scenes.
POSITION_WIDENING = 1.5


class Bounds(NamedTuple):
    """95 % of errors are smaller."""

    position_m: float
    heading_deg: float


def bounds(estimates: Sequence[Estimate], covariance: Array, among: Sequence[int]) -> list[Bounds]:
    """For some of the cameras. Unless given cameras hold the frame, its turn, shift and scale are no error."""
    columns = (np.array(among)[:, None] * UNKNOWNS + np.arange(unknown.Y + 1)).ravel()
    values, vectors = np.linalg.eigh(covariance[np.ix_(columns, columns)])
    normal = np.random.default_rng(0).standard_normal((DRAWS, len(columns)))
    draws = (normal * np.sqrt(np.maximum(values, 0)) @ vectors.T).reshape(DRAWS, len(among), -1)
    poses = np.array([estimates[index].pose for index in among])
    shift = draws[..., unknown.X] + 1j * draws[..., unknown.Y]
    # A tilt of a camera that looks down swings its heading too.
    forward, level = poses[:, :3, 2], np.array([ahead(pose) for pose in poses])
    swing = -forward[:, 2] / np.maximum(np.hypot(forward[:, 0], forward[:, 1]), 0.17)
    turn = draws[..., unknown.HEADING] + swing * (
        draws[..., unknown.TILT_X] * level.real + draws[..., unknown.TILT_Y] * level.imag
    )
    if all(estimate.free[unknown.X] for estimate in estimates) and len(among) > 1:
        place = poses[:, 0, 3] + 1j * poses[:, 1, 3]
        place, shift = place - place.mean(), shift - shift.mean(axis=1, keepdims=True)
        frame = (shift @ place.conj() / (np.vdot(place, place).real + 1e-9))[:, None]
        # With two cameras, a change of scale would explain every error of their distance.
        shift, turn = shift - (frame if len(among) > 2 else 1j * frame.imag) * place, turn - frame.imag
    position_m = POSITION_WIDENING * np.quantile(abs(shift), 0.95, axis=0)
    heading_deg = np.degrees(np.quantile(abs(turn), 0.95, axis=0))
    return [Bounds(float(metres), float(degrees)) for metres, degrees in zip(position_m, heading_deg, strict=True)]
