"""Robust bundle adjustment: the cameras, people and statures that best explain the boxes and joints.

Levenberg-Marquardt with a Student's t loss and the Schur complement (Triggs et al., 2000). What differs here: a point
is a person at one instant, measured by the four edges of a box. All the points of a tracklet share one stature, so the
statures are eliminated in a second Schur complement, and their prior sets the scale. A camera's unknowns include its
clock and the shape of its detector's boxes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from birdsight import measurement as body
from birdsight.core import ASSUMED_STATURE_M, JOINT_NAMES, Array, run_starts
from birdsight.measurement import JOINT_HEIGHTS, PIXEL, STATURE_SPREAD_M, VIEW, View, inner, kernel
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import CENTRE, CLOCK, LOG_FOCAL, UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of
from birdsight.registration.fixed.verification import people_of

# A row of the Jacobian holds the camera's unknowns, then the point's three, and then the error itself.
POINT, ERROR = UNKNOWNS, UNKNOWNS + 3
VISIBLE, HIDDEN, IGNORED = range(3)  # a box's lower edge is at the feet, is at or above them, or is left out
FITTED_JOINTS = [index for index, name in enumerate(JOINT_NAMES) if name.split("_")[-1] in JOINT_HEIGHTS]

# The noise model; all tuned.
POSTURE_SPREAD = 0.025  # how much one person's height varies as they walk and stoop, in statures
JOINT_NOISE = 0.012  # as a share of the height of the person's box
MIDDLE_WEIGHT = 0.95  # arms and strides move a box's sides in opposite ways, so its middle is surer than its width
# Detectors draw widths as they like, in ways that would bend the lens. Only a box that is alone has need of its width.
LONE_WIDTH_WEIGHT, WIDTH_WEIGHT = 0.5, 0.1
LONE_WEIGHT = 0.02  # a box that no other camera confirms may be anything, but steadies the lens outside the overlap
# Student's degrees of freedom. A box that ends too high is common, and so are children and people who sit.
TAIL, HIDDEN_FEET_TAIL, STATURE_TAIL = 4.0, 1.5, 3.0
STANDING_STRIDE_S = 8.0  # jitter averages out, so standing for this long counts as a stride
MOST_VIEWS_EACH = 400  # past so many independent boxes, what is left is bias, and must not drown the priors
MOST_PEOPLE_EACH = 6  # tracklets are the same few people again, whose statures must not outvote the triangulation
# Steps and ramps, where everybody comes out too short or too tall.
OFF_PLANE, PASSERS_BY = 0.06, 25  # in statures; the median of so many people strays less than half of that
VISIT_CELL_M = 2.0  # a tracklet counts once in each cell, so that one short person who stands is not taken for a step

# Priors on what boxes say little about; all tuned. Lengths in the picture are shares of its longer side.
USUAL_FOCAL = 0.85
PRIOR_SPREAD = np.full(UNKNOWNS, np.inf)
PRIOR_SPREAD[unknown.LENS] = 0.55, 0.15, 0.005, 0.007
PRIOR_SPREAD[unknown.CLOCK] = 5.0, 1e-3
PRIOR_SPREAD[unknown.BOX_SHAPE] = 0.05, 0.04
TRUE_CENTRE_SPREAD = 0.015  # centres stray this far, but boxes' small faults would drag so loose a prior farther still
ROLL_SPREAD_RAD = 0.15  # few cameras hang crooked, and people on one line cannot tell
ALIKE_BOX_SHAPE = (0.006, 0.015)  # one detector draws alike in all cameras
ALIKE_FOCALS = 0.02  # cameras of one picture size are often of one make. The tail is Cauchy's, since often they are not

# The solver.
# Per square metre: a point moves by some 7 m at most where nothing holds it. Summed over all points, that would hold
# the floor's stretch to 5 %, so a last fit has far less.
POINT_DAMPING, LAST_POINT_DAMPING = 0.02, 1e-4
LONGEST_TURN_RAD, LONGEST_ZOOM = 0.25, 0.3  # tuned: the trust region of one step
CONVERGED_COST = 0.3  # a smaller gain is a step of under one standard deviation
NUMERICAL_STEP, VALLEY_DAMPING = 1e-6, 1e-4
MOST_JOINT_VIEWS = 12_000  # bounds the cost
MANY_CAMERAS = 12  # a tracklet passes few of so many, and sparse matrices pay


class Observations(NamedTuple):
    """M views of L points on K tracklets. A point is a person at one instant, or one of their joints."""

    starts: Array  # (L + 1,) each point's views
    camera: Array  # (M,)
    pixels: Array  # (M, 4) a box, or a joint's x, y and standard deviation
    rate: Array  # (M, 4) pixels a second
    since_middle_s: Array  # (M,) of the camera's recording
    feet: Array  # (M,) VISIBLE, HIDDEN or IGNORED
    floor_m: Array  # (L,) the level that the person stands on
    is_joint: Array  # (L,)
    weight: Array  # (L,) below 1, because the errors of nearby instants are alike
    tracklet: Array  # (L,) a tracklet has one stature
    height: Array  # (L, 2) the point's usual height and its spread, in statures
    first_guess: Array  # (L, 3)

    @classmethod
    def of(cls, cameras: Sequence[GroundPoints], person: Array, keep: Array, lone_weight: float) -> "Observations":
        """`person` and `keep` run over the cameras' points, end to end. A lone view counts `lone_weight`."""
        rows, detections = np.flatnonzero(keep), [camera.detections for camera in cameras]

        def joined(columns: list[Array]) -> Array:
            return np.concatenate(columns)[rows]

        # The longest tracklet of a point's views comes first, and lends it its stature.
        offsets = np.cumsum([0, *(seen.tracklet.max(initial=0) + 1 for seen in detections)])
        tracklet = joined([seen.tracklet + offsets[index] for index, seen in enumerate(detections)])
        order = np.lexsort((-np.bincount(tracklet)[tracklet], person[rows]))
        rows, tracklet = rows[order], tracklet[order]
        _, first, point, views = np.unique(person[rows], True, True, True)

        certainty = 1 / joined([camera.variance_m2 for camera in cameras])
        place = np.add.reduceat(certainty * joined([camera.place for camera in cameras]), first)
        place /= np.bincount(point, certainty)
        strides = joined([each.weight + each.instants.step_s[each.instant] / STANDING_STRIDE_S for each in cameras])
        times_s = [c.estimate.own_time(c.instants.time_s[c.instant]) - c.estimate.tracklets.middle_s for c in cameras]
        hidden, level_m = np.hstack([each.estimate.floor_map.at(each.detections.boxes) for each in cameras])[:, rows]
        boxes = cls(
            starts=run_starts(point, len(first)),
            camera=joined([np.full(len(camera), index) for index, camera in enumerate(cameras)]),
            pixels=joined([seen.boxes for seen in detections]),
            rate=joined([(seen.after - seen.before) / seen.span_s[:, None] for seen in detections]),
            since_middle_s=joined(times_s),
            feet=np.where(level_m, IGNORED, hidden * HIDDEN).astype(int),  # a level in metres would set the scale
            floor_m=np.bincount(point, level_m) / views,
            is_joint=np.zeros(len(first), bool),
            weight=np.minimum(np.bincount(point, strides) / views, 1) * np.where(views > 1, 1, lone_weight),
            tracklet=np.unique(tracklet[first], return_inverse=True)[1],
            height=np.tile([1.0, POSTURE_SPREAD], (len(first), 1)),
            first_guess=np.column_stack([place.real, place.imag, np.full(len(first), ASSUMED_STATURE_M)]),
        )
        if sum(seen.joints is not None for seen in detections) < 2:
            return boxes
        shape = (len(JOINT_NAMES), 2)
        joints = [np.full((len(d.boxes), *shape), np.nan) if d.joints is None else d.joints for d in detections]
        return boxes._with_joints(joined(joints)[:, FITTED_JOINTS], point)

    def _with_joints(self, joints: Array, person: Array) -> "Observations":
        """Adds the joints that two cameras see. `joints` (M, J, 2) and `person` (M,) go with the boxes."""
        box, joint = np.nonzero(~np.isnan(joints[..., 0]))
        key, stride = person[box] * joints.shape[1] + joint, 1 + len(box) // MOST_JOINT_VIEWS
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
            feet=np.full(len(box), VISIBLE),
            floor_m=self.floor_m[owner],
            is_joint=np.ones(len(first), bool),
            weight=np.minimum(self.weight[owner] * stride, 1),
            tracklet=self.tracklet[owner],
            height=height,
            first_guess=self.first_guess[owner] * np.column_stack([np.ones((len(first), 2)), height[:, 0]]),
        )
        return Observations(*(np.concatenate(pair) for pair in zip(self, added, strict=True)))


class Blocks(NamedTuple):
    """The sparsity pattern between statures and cameras: the P pairs of a tracklet and a camera that sees it."""

    of_view: Array  # (M,)
    tracklet: Array  # (P,)
    camera: Array  # (P,)
    stature_weight: Array  # (K,) how much of one person's stature each tracklet stands for

    @classmethod
    def of(cls, seen: Observations, cameras: int) -> "Blocks":
        keys, of_view = np.unique(np.repeat(seen.tracklet, np.diff(seen.starts)) * cameras + seen.camera, False, True)
        weight = np.minimum(np.bincount(seen.tracklet, seen.weight) / 3, 1)
        if cameras > 1:
            weight *= min(MOST_PEOPLE_EACH * cameras / (weight.sum() + 1e-9), 1)
        return cls(of_view, keys // cameras, keys % cameras, weight)


class NormalEquations(NamedTuple):
    """With the points eliminated, in C cameras' unknowns and K tracklets' statures. `rhs` is minus the gradient."""

    cameras: Array  # (C * UNKNOWNS, C * UNKNOWNS) information, on and above the diagonal
    coupling: Array  # (P, UNKNOWNS) between a stature and a camera
    camera_rhs: Array  # (P, UNKNOWNS) kept apart by tracklet, so that its scatter can be told
    statures: Array  # (K,) information
    stature_rhs: Array  # (K,)
    point_step: Array  # (L, 3) if nothing else moved
    point_by_stature: Array  # (L, 3) and how a stature's step changes that
    point_by_camera: Array  # (M, 3, UNKNOWNS) or a camera's
    cost: Array  # (L,)


class Term(NamedTuple):
    """Further evidence on some cameras' poses and lenses, such as a known length. Its Jacobian is numerical."""

    cameras: tuple[str, ...]
    errors: Callable[..., Array]  # from those cameras' estimates, in standard deviations
    tail: float = TAIL

    def linearised(self, estimates: Sequence[Estimate]) -> tuple[Array, Array, Array]:
        """The unknowns that it depends on, its errors, and its Jacobian by those."""
        indices = [[each.name for each in estimates].index(name) for name in self.cameras]
        own = [estimates[index] for index in indices]
        errors, columns, jacobian = self.errors(*own), [], []
        for k, index in enumerate(indices):
            for column in np.flatnonzero(own[k].free[: unknown.OFFSET]):
                stepped = own[k].stepped(NUMERICAL_STEP * (np.arange(UNKNOWNS) == column))
                jacobian.append((self.errors(*own[:k], stepped, *own[k + 1 :]) - errors) / NUMERICAL_STEP)
                columns.append(index * UNKNOWNS + column)
        return np.array(columns, int), errors, np.reshape(jacobian, (len(columns), len(errors))).T


class Prior(NamedTuple):
    """On all cameras' unknowns."""

    cost: float
    information: Array  # (C * UNKNOWNS, C * UNKNOWNS)
    rhs: Array  # (C * UNKNOWNS,)

    @staticmethod
    def excess(estimates: Sequence[Estimate], views: Array) -> Array:
        """(C, UNKNOWNS) over the usual values."""
        long_side, excess = np.maximum(views["width"], views["height"]), np.zeros((len(views), UNKNOWNS))
        focal = views["fx"] / long_side
        excess[:, LOG_FOCAL] = np.log(focal / USUAL_FOCAL)
        excess[:, unknown.BEND] = views["bend"] - usual_bend(focal)
        excess[:, unknown.CENTRE_X] = (views["cx"] - views["width"] / 2) / long_side
        excess[:, unknown.CENTRE_Y] = (views["cy"] - views["height"] / 2) / long_side
        excess[:, unknown.DRIFT] = [estimate.drift for estimate in estimates]
        excess[:, unknown.FOOT_RADIUS] = views["foot_radius_m"] - body.FOOT_RADIUS_M
        excess[:, unknown.BOX_GIRTH] = views["girth"] - body.GIRTH
        return excess

    @classmethod
    def of(cls, estimates: Sequence[Estimate], views: Array, terms: Sequence[Term] = ()) -> "Prior":
        count, excess = len(views), cls.excess(estimates, views)
        # A stated frame rate can be far off, so the drift's tail is Cauchy's.
        drifts, spreads = excess[:, unknown.DRIFT] / PRIOR_SPREAD[unknown.DRIFT], np.tile(PRIOR_SPREAD, (count, 1))
        spreads[:, unknown.DRIFT] *= np.sqrt(1 + drifts**2)
        information = np.diag(spreads.ravel() ** -2)
        for column, spread in zip(unknown.BOX_SHAPE, ALIKE_BOX_SHAPE, strict=True):
            information[column::UNKNOWNS, column::UNKNOWNS] += (np.eye(count) - 1 / count) / spread**2
        cost = excess.ravel() @ information @ excess.ravel() / 2
        cost += (np.log1p(drifts**2) - drifts**2 / (1 + drifts**2)).sum() / 2

        size = np.maximum(views["width"], views["height"]) + 1j * np.minimum(views["width"], views["height"])
        alike = 2 * (size == size[:, None]) / (size == size[:, None]).sum(axis=1)
        apart = (excess[:, LOG_FOCAL] - excess[:, LOG_FOCAL, None]) ** 2
        ties = 2 * alike / (ALIKE_FOCALS**2 + apart)
        information[LOG_FOCAL::UNKNOWNS, LOG_FOCAL::UNKNOWNS] += np.diag(ties.sum(axis=1)) - ties
        cost += (alike * np.log1p(apart / ALIKE_FOCALS**2)).sum() / 2
        rhs = -information @ excess.ravel()

        right = views["rotation"][:, :, 0] / ROLL_SPREAD_RAD  # level, unless the camera is rolled
        jacobian = right[:, [1, 0]] * (1, -1)
        tilts = np.arange(count * UNKNOWNS).reshape(count, -1)[:, [unknown.TILT_X, unknown.TILT_Y]]
        information[tilts[:, :, None], tilts[:, None]] += jacobian[:, :, None] * jacobian[:, None]
        rhs[tilts] -= jacobian * right[:, 2:]
        for index, estimate in enumerate(estimates):
            for focal_px, spread in estimate.focal_cues:
                error, at = math.log(views["fx"][index] / focal_px) / spread, index * UNKNOWNS + LOG_FOCAL
                information[at, at] += (weight := 1 / (1 + error**2 / TAIL)) / spread**2
                rhs[at] -= weight * error / spread
                cost += TAIL / 2 * math.log1p(error**2 / TAIL)
        for term in terms:
            columns, errors, jacobian = term.linearised(estimates)
            weighted = jacobian.T / (1 + errors**2 / term.tail)
            information[np.ix_(columns, columns)] += weighted @ jacobian
            rhs[columns] -= weighted @ errors
            cost += term.tail / 2 * np.log1p(errors**2 / term.tail).sum()
        return cls(float(cost + right[:, 2] @ right[:, 2] / 2), information, rhs)


def usual_bend(focal: Array) -> Array:
    """Wide lenses bend more. `focal` is a share of the picture's longer side."""
    return np.interp(focal, [0.35, 0.8], [0.55, 0.15])


@dataclass(frozen=True, eq=False)
class Solution:
    """The values of all unknowns at one iteration."""

    seen: Observations
    blocks: Blocks
    estimates: Sequence[Estimate]
    free: Array  # (C * UNKNOWNS,)
    clock_steps: Array  # (C, 2) since `seen` was interpolated
    points: Array  # (L, 3)
    statures: Array  # (K,)
    loss_scale: float  # widens the robust loss while the fit is still far off
    terms: Sequence[Term] = ()
    point_damping: float = POINT_DAMPING

    @cached_property
    def equations(self) -> NormalEquations:
        seen, size, points = self.seen, len(self.free), self.points
        by_block, by_tracklet, by_view = (len(self.blocks.camera), UNKNOWNS), len(self.statures), len(seen.camera)
        shapes = [(size, size), by_block, by_block, by_tracklet, by_tracklet, points.shape, points.shape]
        equations = NormalEquations._make(map(np.zeros, [*shapes, (by_view, 3, UNKNOWNS), len(points)]))
        delay_s = self.clock_steps[seen.camera, 0] + self.clock_steps[seen.camera, 1] * seen.since_middle_s
        most = np.diff(seen.starts).max(initial=1)
        scratch = map(np.zeros, [(4, body.EDGE_COLUMNS), (4, ERROR + 1), (most, 3, UNKNOWNS), (3, 4), (3, 3)])
        state = self._views, delay_s, points, self.statures, self.point_damping
        _linearise(seen, self.blocks.of_view, state, float(self.loss_scale), equations, tuple(scratch))
        return equations

    @cached_property
    def cost(self) -> float:
        misfit = ((self.statures - ASSUMED_STATURE_M) / STATURE_SPREAD_M) ** 2
        statures = self.blocks.stature_weight @ np.log1p(misfit / STATURE_TAIL) * (STATURE_TAIL + 1) / 2
        return float(self.equations.cost.sum() + statures + self._prior.cost)

    def stepped(self, damping: float) -> "Solution":
        information, scale, rhs = self._reduced
        rhs, step = (rhs.sum(axis=0) + self._prior.rhs)[self.free], np.zeros((len(self.estimates), UNKNOWNS))
        step.flat[self.free] = scale * np.linalg.solve(information + damping * np.eye(len(scale)), scale * rhs)
        step /= max(abs(step[:, :3]).max() / LONGEST_TURN_RAD, abs(step[:, LOG_FOCAL]).max() / LONGEST_ZOOM, 1)
        estimates = [each.stepped(own) if own.any() else each for each, own in zip(self.estimates, step, strict=True)]
        return replace(self.back_substituted(step), estimates=estimates, clock_steps=self.clock_steps + step[:, CLOCK])

    def back_substituted(self, camera_step: Array) -> "Solution":
        """Points and statures follow the cameras' (C, UNKNOWNS) step."""
        equations, seen, blocks = self.equations, self.seen, self.blocks
        information, rhs = self._stature_equations
        followed = np.bincount(blocks.tracklet, (equations.coupling * camera_step[blocks.camera]).sum(axis=1))
        stature_step = (rhs - followed) / information
        by_view = np.einsum("mau,mu->ma", equations.point_by_camera, camera_step[seen.camera])
        step = equations.point_step + equations.point_by_stature * stature_step[seen.tracklet, None]
        points = self.points + step - np.add.reduceat(by_view, seen.starts[:-1])
        points[:, 2] = np.clip(points[:, 2], np.where(seen.is_joint, -0.5, 0.5), 3.0)
        return replace(self, points=points, statures=np.clip(self.statures + stature_step, 0.5, 3.0))

    def covariance(self) -> Array:
        """Of all cameras' unknowns: what the model expects, plus a sandwich estimate of how the tracklets disagree."""
        information, scale, rhs = self._reduced
        inverse = np.linalg.inv(information + 1e-12 * np.eye(len(scale))) * scale * scale[:, None]
        stray = np.zeros(UNKNOWNS)
        stray[CENTRE] = (TRUE_CENTRE_SPREAD**2 - PRIOR_SPREAD[CENTRE] ** 2) / PRIOR_SPREAD[CENTRE] ** 4
        scatter = np.diag(np.tile(stray, len(self.estimates))) + rhs.T @ rhs
        free, covariance = np.ix_(self.free, self.free), np.zeros(scatter.shape)
        covariance[free] = inverse + inverse @ scatter[free] @ inverse
        return covariance

    @cached_property
    def _views(self) -> Array:
        return np.asarray(np.concatenate([estimate.view for estimate in self.estimates], dtype=VIEW))

    @cached_property
    def _prior(self) -> Prior:
        return Prior.of(self.estimates, self._views, self.terms)

    @cached_property
    def _stature_equations(self) -> tuple[Array, Array]:
        excess = self.statures - ASSUMED_STATURE_M
        tie = self.blocks.stature_weight * (STATURE_TAIL + 1) / (STATURE_TAIL * STATURE_SPREAD_M**2 + excess**2)
        return self.equations.statures + tie + 1e-9, self.equations.stature_rhs - tie * excess

    @cached_property
    def _reduced(self) -> tuple[Array, Array, Any]:
        """The reduced camera system: its information with a unit diagonal, the scale of that, and rhs by tracklet."""
        equations = self.equations
        information, rhs = (column[self.blocks.tracklet, None] for column in self._stature_equations)
        coupling = self._by_tracklet(equations.coupling / np.sqrt(information))
        cameras = np.triu(equations.cameras) + np.triu(equations.cameras, 1).T + self._prior.information
        reduced = (cameras - coupling.T @ coupling)[self.free][:, self.free]
        scale = 1 / np.sqrt(np.diag(reduced) + 1e-9)
        by_tracklet = self._by_tracklet(equations.camera_rhs - equations.coupling * rhs / information)
        return reduced * scale * scale[:, None], scale, by_tracklet

    def _by_tracklet(self, rows: Array) -> Any:
        """(P, UNKNOWNS) → (K, C * UNKNOWNS)."""
        blocks, shape = self.blocks, (len(self.statures), len(self.free))
        if len(self.estimates) > MANY_CAMERAS:
            starts = run_starts(blocks.tracklet, shape[0])
            return sparse.bsr_array((rows[:, None], blocks.camera, starts), shape).tocsr()
        table = np.zeros((shape[0], len(self.estimates), UNKNOWNS))
        table[blocks.tracklet, blocks.camera] = rows
        return table.reshape(shape)


def adjust(
    seen: Observations,
    estimates: Sequence[Estimate],
    free: Array,
    steps: int,
    loss_scale: float,
    terms: Sequence[Term] | None = None,
    most_views: float = MOST_VIEWS_EACH,
) -> Solution:
    """Levenberg-Marquardt over the unknowns that are True in `free` (C, UNKNOWNS) and that the user did not give.

    With `terms`, even none, it is a last fit, and goes on to the bottom.
    """
    thorough, terms = terms is not None, terms or ()
    free = (free & np.array([estimate.free for estimate in estimates])).ravel()
    camera_weight = np.bincount(seen.camera, np.repeat(seen.weight, np.diff(seen.starts)), 1)
    seen = seen._replace(weight=seen.weight * min(most_views / (camera_weight.mean() + 1e-9), 1))
    blocks, unmoved = Blocks.of(seen, len(estimates)), np.zeros((len(estimates), UNKNOWNS))
    statures = np.full(len(blocks.stature_weight), ASSUMED_STATURE_M)
    best = Solution(seen, blocks, estimates, free, unmoved[:, CLOCK], seen.first_guess, statures, 10 * loss_scale)
    if not len(statures):
        return best
    # The points move first. Their first errors would otherwise look like outliers, or be blamed on the cameras.
    best, damping = replace(best.back_substituted(unmoved), loss_scale=loss_scale, terms=terms), 1e-6
    if thorough:
        best, damping = replace(best.back_substituted(unmoved), point_damping=LAST_POINT_DAMPING), 1e-8
    for _ in range(steps):
        tried = best.stepped(damping)
        if tried.cost > best.cost and thorough:
            # Few cameras leave a long, curved valley. A step along it leaves its floor, and a damped one returns.
            tried = tried.stepped(VALLEY_DAMPING)
        gain = best.cost - tried.cost
        best, damping = (tried, damping / 5) if gain > 0 else (best, max(20 * damping, 1e-6 if thorough else 1e-4))
        if abs(gain) < CONVERGED_COST / (1 + 5 * thorough) or damping > 0.3:
            break
    return best


def associate_and_adjust(
    cameras: Sequence[GroundPoints],
    free: Array,
    slacks_m: Sequence[float],
    *,
    final: bool = False,
    terms: Sequence[Term] | None = None,
    most_views: float = MOST_VIEWS_EACH,
) -> tuple[list[GroundPoints], Solution]:
    """One round for each slack, under a gate that shrinks with it.

    A `final` fit is not verified afterwards, so it uses all instants. It is close enough to tell steps from the floor.
    """
    for slack_m in slacks_m:
        seen, estimates = observations(cameras, people_of(cameras, slack_m), free, final), estimates_of(cameras)
        loss_scale = 1 + (slack_m / 0.2) ** 2
        if final:
            points = adjust(seen, estimates, np.zeros_like(free), 1, loss_scale).points
            seen = seen._replace(weight=seen.weight * _off_plane_weights(seen, points))
        solution = adjust(
            seen, estimates, free, (4 if final else 3) if terms is None else 12, loss_scale, terms, most_views
        )
        cameras = [
            camera if estimate is camera.estimate else GroundPoints.of(estimate, camera.instants)
            for camera, estimate in zip(cameras, solution.estimates, strict=True)
        ]
    return list(cameras), solution


def gauge_fixed(estimates: Sequence[Estimate]) -> Array:
    """(C, UNKNOWNS) all free but the frame and the clock, which the first camera holds unless given ones do."""
    free = np.ones((len(estimates), UNKNOWNS), bool)
    free[0, CLOCK], free[0, unknown.PLACE] = False, any(estimate.is_given for estimate in estimates)
    return free


def observations(cameras: Sequence[GroundPoints], person: Array, free: Array, held_out: bool = False) -> Observations:
    """Of the people whom a free camera sees."""
    keep = np.concatenate([~camera.held_out | held_out for camera in cameras])
    keep &= np.bincount(person, np.repeat(free.any(axis=1), [len(camera) for camera in cameras]))[person] > 0
    return Observations.of(cameras, person, keep, LONE_WEIGHT)


def _off_plane_weights(seen: Observations, points: Array) -> Array:
    """(L,) 1 for points on the common floor, and down to 0 for those off it. `points` (L, 3) are triangulated."""
    rows = np.flatnonzero((np.diff(seen.starts) > 1) & ~seen.is_joint)
    visits = np.column_stack([seen.tracklet[rows], points[rows, :2] // VISIT_CELL_M])
    passers_by = points[rows[np.unique(visits, axis=0, return_index=True)[1]]]
    if len(passers_by) < 4 * PASSERS_BY:
        return np.ones(len(points))
    nearest = KDTree(passers_by[:, :2]).query(points[:, :2], PASSERS_BY)[1]
    excess = np.median(passers_by[nearest, 2], axis=1) / np.median(passers_by[:, 2]) - 1
    return np.asarray(1 / (1 + (excess / OFF_PLANE) ** 6))


def box_jacobians(view: Array, boxes: Array, points: Array) -> Array:
    """(N, 4, ERROR + 1) for boxes of one camera, whose people are at the (N, 3) points. Row 3 is the lower edge."""
    rows, scratch = np.zeros((len(boxes), 4, ERROR + 1)), (np.zeros(4), np.zeros((4, body.EDGE_COLUMNS)))
    _box_jacobians(view, np.ascontiguousarray(boxes, float), np.ascontiguousarray(points), rows, *scratch)
    return rows


@kernel
def _box_jacobians(view: Array, boxes: Array, points: Array, rows: Array, rates: Array, edges: Array) -> None:
    for k in range(len(boxes)):
        _view_jacobian((boxes[k], rates, 0.0, 0.0, 0.0), False, 2 * WIDTH_WEIGHT, view[0], points[k], edges, rows[k])


@inner
def _edge_jacobian(view: View, point: Array, edges: Array, edge: int, row: Array) -> None:
    gx, gy, gz = edges[edge, body.BY_X], edges[edge, body.BY_Y], edges[edge, body.BY_Z]
    dx, dy = point[0] - view.position_m[0], point[1] - view.position_m[1]
    dz = edges[edge, body.PART_HEIGHT_M] - view.position_m[2]
    row[unknown.TILT_X], row[unknown.TILT_Y] = gy * dz - gz * dy, gz * dx - gx * dz
    row[unknown.HEADING], row[unknown.X], row[unknown.Y], row[unknown.Z] = gx * dy - gy * dx, -gx, -gy, -gz
    across = edge % 2 == 0
    off_centre, long_side = edges[edge, PIXEL] - (view.cx if across else view.cy), max(view.width, view.height)
    distance = math.sqrt(dx * dx + dy * dy + dz * dz)
    depth = max(view.rotation[0, 2] * dx + view.rotation[1, 2] * dy + view.rotation[2, 2] * dz, 0.05 * distance)
    row[LOG_FOCAL] = off_centre
    row[unknown.BEND] = -off_centre * (distance - depth) / max(depth + view.bend * (distance - depth), 0.05 * distance)
    row[unknown.CENTRE_X], row[unknown.CENTRE_Y] = long_side * across, long_side * (not across)
    row[unknown.FOOT_RADIUS], row[unknown.BOX_GIRTH] = edges[edge, body.BY_FOOT_RADIUS], edges[edge, body.BY_GIRTH]
    row[POINT], row[POINT + 1], row[POINT + 2] = gx, gy, edges[edge, body.BY_STATURE]


@inner
def _view_jacobian(
    sighted: Any, is_joint: bool, width_weight: float, view: View, point: Array, edges: Array, rows: Array
) -> None:
    """Fills one box's or joint's rows, in standard deviations."""
    pixels, rates, since_middle_s, delay_s, floor_m = sighted
    if is_joint:
        projected = body.project(view, point[0], point[1], floor_m + point[2])
        for axis in range(2):
            edges[axis, PIXEL], edges[axis, body.PART_HEIGHT_M] = projected[axis], floor_m + point[2]
            edges[axis, body.BY_X], edges[axis, body.BY_Y] = projected[2 + 3 * axis], projected[3 + 3 * axis]
            edges[axis, body.BY_Z] = edges[axis, body.BY_STATURE] = projected[4 + 3 * axis]
            edges[axis, body.BY_FOOT_RADIUS] = edges[axis, body.BY_GIRTH] = 0.0
    else:
        body.body_edges(view, point[0], point[1], floor_m, point[2], edges)
    both_sides = not is_joint
    for edge in range(4):
        row, rate = rows[edge], rates[edge]
        expected = edges[edge, PIXEL] + rate * delay_s
        if is_joint:
            error, weight = pixels[edge] - expected, (edge < 2) / pixels[2]
        else:
            error, weight = body.edge_error(view, pixels, edge, expected)
        both_sides = both_sides and (weight > 0 or edge % 2 == 1)
        _edge_jacobian(view, point, edges, edge, row)
        row[unknown.OFFSET], row[unknown.DRIFT], row[ERROR] = rate, rate * since_middle_s, error
        for column in range(ERROR + 1):
            row[column] *= weight
    if both_sides:
        for column in range(ERROR + 1):
            left, right = rows[0, column], rows[2, column]
            rows[0, column], rows[2, column] = MIDDLE_WEIGHT * (left + right), width_weight * (right - left)


@kernel
def _linearise(
    seen: Observations, block: Array, state: Any, loss_scale: float, out: NormalEquations, scratch: Any
) -> None:
    """Sums the normal equations, and eliminates each point as it is met."""
    (views, delay_s, points, statures, damping), (edges, rows, mixed, own, inverse) = state, scratch
    cameras, coupling, camera_rhs, by_camera = out.cameras, out.coupling, out.camera_rhs, out.point_by_camera
    for point in range(len(points)):
        first, end = seen.starts[point], seen.starts[point + 1]
        tracklet, weight, is_joint = seen.tracklet[point], seen.weight[point], seen.is_joint[point]
        width_weight = LONE_WIDTH_WEIGHT if end == first + 1 else WIDTH_WEIGHT
        for a in range(3):  # `own` is the point's information, with its right-hand side as a fourth column
            for b in range(4):
                own[a, b] = weight * damping * (a == b)

        for m in range(first, end):
            view, at, k = views[seen.camera[m]], seen.camera[m] * UNKNOWNS, m - first
            sighted = seen.pixels[m], seen.rate[m], seen.since_middle_s[m], delay_s[m], seen.floor_m[point]
            _view_jacobian(sighted, is_joint, width_weight, view, points[point], edges, rows)
            for a in range(3):  # `mixed` couples the point with each of its cameras
                for p in range(UNKNOWNS):
                    mixed[k, a, p] = 0.0
            lower_counts = seen.feet[m] == VISIBLE or (seen.feet[m] == HIDDEN and rows[3, ERROR] > 0)
            for edge in range(3 + lower_counts):
                row = rows[edge]
                tail = loss_scale * (HIDDEN_FEET_TAIL if edge == 3 and row[ERROR] < 0 else TAIL)
                out.cost[point] += weight * tail / 2 * math.log1p(row[ERROR] ** 2 / tail)
                robust = weight / (1 + row[ERROR] ** 2 / tail)
                for a in range(3):
                    for b in range(4):
                        own[a, b] += robust * row[POINT + a] * row[POINT + b]
                    for p in range(UNKNOWNS):
                        mixed[k, a, p] += robust * row[POINT + a] * row[p]
                for p in range(UNKNOWNS):
                    camera_rhs[block[m], p] += robust * row[p] * row[ERROR]
                    for q in range(p, UNKNOWNS):
                        cameras[at + p, at + q] += robust * row[p] * row[q]

        # The error is relative to the stature. In metres, it would reward a fit for shrinking the whole world.
        share, spread = points[point, 2] / statures[tracklet], seen.height[point, 1] * statures[tracklet]
        excess = points[point, 2] - seen.height[point, 0] * statures[tracklet]
        out.cost[point] += weight * loss_scale * TAIL / 2 * math.log1p(excess**2 / (loss_scale * TAIL * spread**2))
        tie = weight / (spread**2 + excess**2 / (loss_scale * TAIL))
        own[2, 2] += tie
        own[2, 3] -= tie * excess

        body.invert_symmetric(own, inverse)
        step = out.point_step[point]
        for a in range(3):
            step[a] = inverse[a, 0] * own[0, 3] + inverse[a, 1] * own[1, 3] + inverse[a, 2] * own[2, 3]
            out.point_by_stature[point, a] = inverse[a, 2] * tie * share
        out.statures[tracklet] += tie * share**2 * (1 - tie * inverse[2, 2])
        out.stature_rhs[tracklet] += tie * share * (excess + step[2])
        for m in range(first, end):
            at, k = seen.camera[m] * UNKNOWNS, m - first
            for p in range(UNKNOWNS):
                m0, m1, m2 = mixed[k, 0, p], mixed[k, 1, p], mixed[k, 2, p]
                for a in range(3):
                    by_camera[m, a, p] = inverse[a, 0] * m0 + inverse[a, 1] * m1 + inverse[a, 2] * m2
                camera_rhs[block[m], p] -= m0 * step[0] + m1 * step[1] + m2 * step[2]
                coupling[block[m], p] += tie * share * by_camera[m, 2, p]
            for n in range(end - first):
                to = seen.camera[first + n] * UNKNOWNS
                if to < at:
                    continue
                for p in range(UNKNOWNS):
                    b0, b1, b2 = by_camera[m, 0, p], by_camera[m, 1, p], by_camera[m, 2, p]
                    for q in range(UNKNOWNS):
                        cameras[at + p, to + q] -= b0 * mixed[n, 0, q] + b1 * mixed[n, 1, q] + b2 * mixed[n, 2, q]
