"""Smoothing and mapping (Dellaert and Kaess, 2006): all moving cameras' paths and all people's in one factor graph.

The unknowns are each camera's pose at each frame, its lens, mount, clock and odometry's errors, each person's place at
knots in time, and each tracklet's stature. Factors are boxes, odometry, the background's motion, and how smoothly
cameras and people move. The filter's paths are the first guess. Who is who is decided afresh in each round, under the
uncertainty that the last one left, so a meeting also mends the stretch before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, run_starts
from birdsight.measurement import STATURE_SPREAD_M, VIEW, WALKING_SPREAD_M_S, lift, link_boxes, rough_rays
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import ERROR, POINT, box_jacobians
from birdsight.registration.fixed.estimate import Estimate, set_unified_lens
from birdsight.registration.fixed.tracklets import FEWEST_BOXES, LONGEST_GAP_S
from birdsight.registration.moving import state as block
from birdsight.registration.moving.association import INDEPENDENT_S
from birdsight.registration.moving.least_squares import Factors, NormalEquations, Term
from birdsight.registration.moving.observations import Observations
from birdsight.registration.moving.state import DOF, EGO_DOF, HEADING, PITCH, POSE, ROLL, STANCE, X, Y
from birdsight.registration.moving.track_association import KNOT_S, associate, candidates, point_type
from birdsight.registration.moving.worn import WEARER_SPREAD_M, Worn, wearer

# A camera's constants: its lens, then MOUNT and BIASES as in the filter, then what is added to its clock.
LOG_FOCAL, BEND, MOUNT, BIASES, CLOCK, CONSTANTS = 0, 1, np.arange(2, 5), np.arange(5, 10), 10, 11
# All cameras': the usual stature, and the detector's habits. The margin is below the feet, as a share of the height.
USUAL_STATURE, MARGIN, GIRTH, FOOT_RADIUS = range(4)

ROUNDS, STEPS = 4, 2  # of association, and of Gauss-Newton in each
MOST_BOXES = 16  # of a moving camera's frame, the nearest; bounds the cost
HELD = 1e-4  # the spread of a constant that is given
LONGEST_STEPS = [np.array(each) for each in ((3.0, 3.0, 0.2, 0.5, 0.1, 0.1), 0.3, 0.1, 0.2, 3.0)]  # of the Unknowns
# Tuned on simulated robots, and on terrace with panning cameras. Spreads are standard deviations.
COMMON_SPREAD = np.array([0.04, 0.012, 0.04, 0.04])
VIEW_STATURE_M = 0.04  # between two cameras' tracklets of one person
WALKING_CHANGE_M_S, WALKING_DOF = 0.3, 3.0  # of a velocity, from knot to knot
CLOCK_SPREAD_S, SAME_CLOCK_S = 0.3, 0.06  # a smaller offset is taken for none
LENS_DOUBT, LENS_MATCHES = 4.0, 30  # times a fitted lens's spread, and the matches that a camera needs to have one
ACROSS_SHARE = 0.5  # of the motion that a smaller map would smooth, and that a shorter lens would not
ODOMETRY_LIMITS = (1.0, 10.0)  # times its usual noise


class Path(NamedTuple):
    """One camera at F of its frames, and what the filter made of them."""

    prior: Estimate  # a fixed camera's has nothing free
    frames: Array  # (F,) rows of the sightings
    time_s: Array  # (F,) on the common clock
    means: Array  # (F, SIZE) with no jump of a whole turn in the heading
    spreads: Array  # (F, 2) of the place and the heading
    maps: Array  # (F,) the map that it was placed on, or NO_MAP
    rate_spread: Array | None  # None for a fixed camera


class Unknowns(NamedTuple):
    """The values of the unknowns, or their columns."""

    poses: Array  # (F, 6)
    constants: Array  # (C, CONSTANTS)
    common: Array  # (4,)
    statures: Array  # (T,)
    places: Array  # (M, 2)


class FactorGraph:
    def __init__(self, observations: Observations, paths: Sequence[Path], stature_m: float) -> None:
        self.observations, self.paths, seen = observations, paths, observations.sightings
        self.starts = np.cumsum([0, *(len(path.frames) for path in paths)])
        self.camera = np.arange(len(paths)).repeat(np.diff(self.starts))
        self.frames, self._stamps_s, means = (self.joined(name) for name in ("frames", "time_s", "means"))
        self.moves = np.array([path.rate_spread is not None for path in paths])
        self._rate_spread = np.array(
            [block.STEADY.rate_spread if p.rate_spread is None else p.rate_spread for p in paths]
        )
        self._memory_s = np.array([block.dynamics(path.prior).rate_memory_s for path in paths])
        self.is_worn = np.array([isinstance(path.prior, Worn) for path in paths])[self.camera]
        self._odometry_factor = np.ones((len(paths), 6))
        self._later = np.flatnonzero((np.diff(self.camera, prepend=-1) == 0) & self.moves[self.camera])
        self.odometry = np.full((len(means), 3), np.nan) if seen.odometry is None else seen.odometry[self.frames]
        self._usual, self._spread = (np.array(each) for each in zip(*map(_constants, paths), strict=True))
        self._lens_spread = self._spread[:, : BEND + 1].copy()
        if self.moves.all():
            self._spread[0, CLOCK] = HELD
        self._usual_common = np.array([stature_m, 0.0, *paths[0].prior.view[["girth", "foot_radius_m"]].item()])
        constants, nobody = self._usual.copy(), np.empty(0)
        constants[:, BIASES] = means[self.starts[1:] - 1, block.BIASES]
        self.values = Unknowns(means[:, :6].copy(), constants, self._usual_common.copy(), nobody, np.empty((0, 2)))
        self.samples: Unknowns | None = None  # of the errors, along a last axis

    @property
    def time_s(self) -> Array:
        """(F,) on the common clock, as it is now thought to be."""
        return np.asarray(self._stamps_s + self.values.constants[self.camera, CLOCK])

    def optimise(self, spreads: Array, maps: Array, rounds: int = ROUNDS) -> None:
        """The first round trusts the poses within (F, 2) spreads, for frames that are on the same of (F,) maps."""
        for done in range(rounds):
            if done == ROUNDS - 1 and self.samples:
                offset_s, spread_s = self.values.constants[:, CLOCK], self.samples.constants[:, CLOCK].std(axis=1)
                agrees = abs(offset_s) < np.maximum(SAME_CLOCK_S, 3 * spread_s)
                offset_s[agrees], self._spread[agrees, CLOCK] = 0, HELD
            self.associate(None if done else (spreads, maps))
            for step in range(STEPS):  # people's first places are too rough to tell a sharp turn by
                equations, motion, odometry = self._step(WALKING_DOF if step else np.inf)
            samples = equations.samples()
            self.samples = Unknowns(*(samples[each] for each in self.columns))
            # How lively each camera is, and how good its odometry, is learnt from the residuals.
            factor = np.sqrt(motion[0].variance_factors(samples, motion[1], self._rate_spread.size)).reshape(-1, 6)
            self._rate_spread = np.clip(self._rate_spread * factor, *block.RATE_SPREAD_LIMITS)
            factor = np.sqrt(odometry[0].variance_factors(samples, odometry[1], self._odometry_factor.size))
            self._odometry_factor = np.clip(self._odometry_factor * factor.reshape(-1, 6), *ODOMETRY_LIMITS)

    def errors_at(self, frames: Array, place: Array) -> Array:
        """(N, SAMPLES) how far the errors of these frames' poses move N places, as x + iy."""
        assert self.samples
        errors, poses = self.samples.poses, self.values.poses
        arm = place - poses[frames, X] - 1j * poses[frames, Y]
        return np.asarray(errors[frames, X] + 1j * (errors[frames, Y] + errors[frames, HEADING] * arm[:, None]))

    def lens_view(self, camera: int) -> Array:
        view = self.paths[camera].prior.view.copy()
        if self.paths[camera].prior.free[unknown.LOG_FOCAL]:
            set_unified_lens(
                view, np.exp(self.values.constants[camera, LOG_FOCAL]), self.values.constants[camera, BEND]
            )
        return view

    def lens_spread(self, camera: int) -> float:
        """Of the logarithm of its focal length, which errs by more than its boxes alone would say."""
        assert self.samples
        is_fitted = self._spread[camera, LOG_FOCAL] > HELD
        spread = LENS_DOUBT * self.samples.constants[camera, LOG_FOCAL].std() if is_fitted else np.inf
        return float(min(spread, self._lens_spread[camera, LOG_FOCAL] * 0.7))

    def joined(self, name: str) -> Array:
        return np.concatenate([getattr(path, name) for path in self.paths])

    def _views(self) -> Array:
        views = np.concatenate([self.lens_view(camera) for camera in range(len(self.paths))], dtype=VIEW)[self.camera]
        views["rotation"], views["position_m"] = block.rotations(self.values.poses), self.values.poses[:, :3]
        views["girth"], views["foot_radius_m"] = self.values.common[GIRTH:].clip(0.02)
        return np.asarray(views)

    # Who is who

    def associate(self, trust: tuple[Array, Array] | None = None) -> None:
        views, time_s, seen = self._views(), self.time_s, self.observations.sightings
        row, frame, tracklet = self._tracklets(views)
        hidden = self.observations.weights[row, 1] < 1
        lifted = lift(views, frame, seen.boxes[row], self.values.common[USUAL_STATURE], feet_hidden=hidden)
        # A wearer is one more tracklet, whose rows are -1.
        worn = np.flatnonzero(self.is_worn & (np.bincount(self.camera)[self.camera] > 1))
        row, frame = np.append(row, np.full(len(worn), -1)), np.append(frame, worn)
        opens = (np.diff(self.camera[worn], prepend=-1) != 0) | (np.diff(time_s[worn], prepend=-np.inf) > LONGEST_GAP_S)
        tracklet = np.append(tracklet, tracklet.max(initial=-1) + np.cumsum(opens))
        mean = np.concatenate([lifted.mean, wearer(self.values.poses[worn])[0]])
        covariance = np.concatenate([lifted.covariance, np.tile(np.diag(WEARER_SPREAD_M**2), (len(worn), 1, 1))])
        points, point = self._points(row, frame, tracklet, mean, covariance)
        self.points, (a, b) = points, candidates(points)
        person, a, b = associate(points, a, b, self._pose_covariance(points, a, b, trust))

        # Those whom only a fixed camera sees tell nothing.
        tells = self.moves[points["camera"]] | (np.bincount(person)[person] > 1)
        is_kept = np.bincount(points["tracklet"], tells) > 0
        own, boxes, number = is_kept[points["tracklet"]], is_kept[tracklet], np.cumsum(is_kept) - 1
        person[own] = np.unique(person[own], return_inverse=True)[1]
        self._row, self._frame, self._tracklet = row[boxes], frame[boxes], number[tracklet[boxes]]
        self._knot, self._nodes = points["knot"][point[boxes]], person[point[boxes, None] + np.arange(2)]
        self._ties = np.unique(number[points["tracklet"][[a, b]]], axis=1)
        self.matches = points["frame"][[a, b]]
        # People move more smoothly through a wrong lens than through the right one, so only shared ones may tell it.
        shares = np.bincount(self.camera[self.matches.ravel()], minlength=len(self.paths)) >= LENS_MATCHES
        self._spread[:, : BEND + 1] = np.where(shares[:, None], self._lens_spread, HELD)
        points, person = points[own], person[own]
        walks = np.flatnonzero(points["tracklet"][2:] == points["tracklet"][:-2])
        self._walks = np.unique(person[walks[:, None] + (0, 1, 2)], axis=0)
        opens = np.flatnonzero(np.diff(points["tracklet"], prepend=-1))
        self._first_steps = np.unique(person[opens[:, None] + (0, 1)], axis=0)

        weight = 1 / np.trace(points["covariance"], axis1=1, axis2=2)
        places = np.column_stack([np.bincount(person, weight * points["mean"][:, k]) for k in (X, Y)])
        statures = np.bincount(self._tracklet, mean[boxes, 2]) / np.bincount(self._tracklet)
        values = self.values = self.values._replace(
            statures=statures, places=places / np.bincount(person, weight)[:, None]
        )
        ends = np.cumsum([0, *(each.size for each in values)])
        self.columns = Unknowns(*(ends[k] + np.arange(each.size).reshape(each.shape) for k, each in enumerate(values)))
        self._needed_s = np.full(ends[-1], np.inf)
        self._needed_s[self.columns.poses] = time_s[:, None]
        self._needed_s[self.columns.places[person]] = KNOT_S * points["knot"][:, None]
        self._needed_s[self.columns.statures[self._tracklet]] = time_s[self._frame] + KNOT_S

    def _tracklets(self, views: Array) -> tuple[Array, Array, Array]:
        """Each box's row, frame and tracklet, by tracklet and time. They are linked with the camera's turns undone."""
        seen, parts, found = self.observations.sightings, [], 0
        for camera, path in enumerate(self.paths):
            row = np.flatnonzero(np.isin(seen.frame, path.frames))
            frame = np.searchsorted(path.frames, seen.frame[row])
            order = np.lexsort((seen.boxes[row, 1] - seen.boxes[row, 3], frame))
            keep = order[(np.arange(len(row)) - np.searchsorted(frame, frame) < MOST_BOXES) | ~self.moves[camera]]
            row, frame, boxes = row[keep], frame[keep], seen.boxes[row[keep]].astype(float)
            if self.moves[camera]:
                own = self.starts[camera] + frame
                boxes = _on_panorama(views[own], self.values.poses[own, HEADING], boxes)
            first = link_boxes(path.time_s, run_starts(frame, len(path.frames)), boxes, LONGEST_GAP_S)
            order = np.argsort(first, kind="stable")
            order = order[np.bincount(first)[first[order]] >= FEWEST_BOXES]
            names, tracklet = np.unique(first[order], return_inverse=True)
            parts.append((row[order], self.starts[camera] + frame[order], found + tracklet))
            found += len(names)
        row, frame, tracklet = map(np.concatenate, zip(*parts, strict=True))
        return row, frame, tracklet

    def _points(self, row: Array, frame: Array, tracklet: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """Each tracklet at the knots that span it, and the point that comes before each box."""
        at, observations = self.time_s[frame] / KNOT_S, self.observations
        first, last = (np.flatnonzero(np.diff(tracklet, **{side: -1})) for side in ("prepend", "append"))
        knot = np.floor(at).astype(np.int64)
        counts = knot[last] - knot[first] + 2
        offset = np.cumsum(counts) - counts - knot[first]
        points = np.zeros(counts.sum(), point_type(observations.appearance.shape[1]))
        own = points["tracklet"] = np.arange(len(counts)).repeat(counts)
        points["knot"] = np.arange(len(points)) - offset[own]
        after = np.searchsorted(tracklet + 1j * at, own + 1j * points["knot"]).clip(first[own] + 1, last[own])
        share = ((points["knot"] - at[after - 1]) / (at[after] - at[after - 1] + 1e-9)).clip(-0.5, 1.5)
        near = after - (share < 0.5)
        points["mean"] = mean[after - 1] + share[:, None] * (mean[after] - mean[after - 1])
        points["covariance"] = covariance[near] * (1 + 4 * (points["knot"] - at[near]) ** 2)[:, None, None]
        points["frame"], points["camera"] = frame[near], self.camera[frame[near]]
        ray = (points["mean"][:, :2] - self.values.poses[frame[near], :2]) @ (1, 1j)
        points["facing"] = observations.facing[row[near]] * ray / (abs(ray) + 1e-9)
        points["appearance"] = observations.appearance[row[near]]
        points["is_wearer"] = row[near] < 0
        points["facing"][row[near] < 0] = points["appearance"][row[near] < 0] = 0
        return points, offset[tracklet] + knot

    def _pose_covariance(self, points: Array, a: Array, b: Array, trust: tuple[Array, Array] | None) -> Array:
        """(P, 2, 2) of the gaps between points."""
        place, frames = points["mean"][a, :2] @ (1, 1j), points["frame"][[a, b]]
        if trust is None:
            errors = self.errors_at(frames[0], place) - self.errors_at(frames[1], place)
            errors = np.stack([errors.real, errors.imag], axis=1)
            return np.asarray(errors @ errors.mT / errors.shape[2])
        spreads, maps = (each[frames] for each in trust)
        range_m = abs(place - self.values.poses[frames, :2] @ (1, 1j))
        variance = (spreads[..., 0] ** 2 + (spreads[..., 1] * range_m) ** 2).sum(axis=0) / 4
        return np.asarray(np.where((maps[0] == maps[1]) & (maps[0] >= 0), variance, 1e4)[:, None, None] * np.eye(2))

    # The factors

    def _step(self, walking_dof: float) -> tuple[NormalEquations, tuple[Factors, Array], tuple[Factors, Array]]:
        """Also gives the factors of the cameras' motion and of their odometry, with each one's camera and axis."""
        values, columns, views = self.values, self.columns, self._views()
        background, pictured = self._background()
        motion, odometry, priors = self._camera_motion(pictured), self._odometry(), self._priors()
        factors = [motion[0], odometry[0], *self._walking(walking_dof), self._boxes(views), background, *priors]
        equations = NormalEquations(factors, self._needed_s)
        # All motion is smoother in a smaller world, which thousands of factors would shrink. So a force along the
        # map's scale is a further unknown, and only the priors on heights, statures and odometry have a say in it.
        step, by_force = equations.step(), equations.solve(self._log_range_gradient()) * len(self._row)
        residuals, slopes = (
            np.concatenate(side)
            for side in zip(*((f.residuals - f.change(step), f.change(by_force)) for f in priors[:2]), strict=True)
        )
        step += by_force * (slopes @ residuals) / (slopes @ slopes + 1)
        for value, column, longest in zip(values, columns, LONGEST_STEPS, strict=True):
            value += np.clip(step[column], -longest, longest)
        return equations, motion, odometry

    def _log_range_gradient(self) -> Array:
        """Of the mean logarithm of the boxes' ranges."""
        nodes, size = self._nodes[:, 0], len(self._needed_s)
        ray = self.values.places[nodes] - self.values.poses[self._frame, :2]
        slope = (ray / ((ray**2).sum(axis=1, keepdims=True) + 1) / len(ray)).ravel()
        ends = self.columns.places[nodes], self.columns.poses[self._frame, :2]
        gradient = np.bincount(ends[0].ravel(), slope, size) - np.bincount(ends[1].ravel(), slope, size)
        focal = self.columns.constants[self.camera[self._frame], LOG_FOCAL]  # which stretches the map along one axis
        return np.asarray(gradient - ACROSS_SHARE * np.bincount(focal, minlength=size) / max(len(ray), 1))

    def _boxes(self, views: Array) -> Factors:
        values, columns, frame, nodes = self.values, self.columns, self._frame, self._nodes
        boxes, camera = self.observations.sightings.boxes[self._row], self.camera[frame]
        share, (before, after) = self.time_s[frame] / KNOT_S - self._knot, values.places[nodes.T]
        people = np.column_stack([before + share[:, None] * (after - before), values.statures[self._tracklet]])
        rows, order = np.zeros((len(frame), 4, ERROR + 1)), np.argsort(frame, kind="stable")
        order, worn = order[self._row[order] >= 0], self._row < 0
        for own in np.split(order, np.flatnonzero(np.diff(frame[order])) + 1) if len(order) else ():
            rows[own] = box_jacobians(views[frame[own[0]] :][:1], boxes[own], people[own])
        expected, jacobian = wearer(values.poses[frame[worn]])
        whitened = np.zeros((len(expected), 3, ERROR + 1))
        whitened[..., [unknown.X, unknown.Y, unknown.Z, unknown.HEADING]] = -jacobian
        whitened[..., POINT:ERROR], whitened[..., ERROR] = np.eye(3), expected - people[worn]
        rows[worn, :3] = whitened / WEARER_SPREAD_M[:, None]
        by_margin = np.zeros((len(frame), 4))
        by_margin[:, 3] = np.maximum(rows[:, 3, unknown.Z], 0) * people[:, 2]
        rows[..., ERROR] -= by_margin * values.common[MARGIN]
        weights = np.where(worn[:, None], 1, self.observations.weights[self._row])
        scale = weights[:, :1] * np.where((np.arange(4) == 3) & (rows[..., ERROR] < 0), weights[:, 1:], 1)

        moves, heading = self.moves[camera, None], values.poses[frame, HEADING, None]
        by_pitch = np.cos(heading) * rows[..., unknown.TILT_Y] - np.sin(heading) * rows[..., unknown.TILT_X]
        by_roll = np.einsum("nea,na->ne", rows[..., :3], views["rotation"][frame, :, 2])
        by_pose = *(rows[..., k] for k in (unknown.X, unknown.Y, unknown.Z, unknown.HEADING)), by_pitch, by_roll
        by_clock = np.einsum("nea,na->ne", rows[..., POINT : POINT + 2], after - before) / KNOT_S
        by_constants = {LOG_FOCAL: rows[..., unknown.LOG_FOCAL], BEND: rows[..., unknown.BEND], CLOCK: by_clock}
        terms = [(columns.poses[frame, k, None], moves * slope) for k, slope in enumerate(by_pose)]
        for k, slope in by_constants.items():
            terms.append((columns.constants[camera, k, None], (self._spread[camera, k, None] > HELD) * slope))
        for side, part in enumerate((1 - share, share)):
            terms += [(columns.places[nodes[:, side], k, None], part[:, None] * rows[..., POINT + k]) for k in (X, Y)]
        terms += [(columns.statures[self._tracklet, None], rows[..., POINT + 2]), (columns.common[MARGIN], by_margin)]
        terms += [
            (columns.common[GIRTH], rows[..., unknown.BOX_GIRTH]),
            (columns.common[FOOT_RADIUS], rows[..., unknown.FOOT_RADIUS]),
        ]
        step_s = np.diff(self._stamps_s, prepend=-np.inf)[frame, None]
        return Factors.of(terms, rows[..., ERROR], 1 / scale, DOF, np.minimum(abs(step_s) / INDEPENDENT_S, 1))

    def _walking(self, dof: float) -> list[Factors]:
        places, columns, decay = self.values.places, self.columns.places, np.exp(-KNOT_S / block.WALKING_MEMORY_S)
        factors = []
        for nodes, slopes, spread in (
            (self._walks, (decay, -1 - decay, 1.0), WALKING_CHANGE_M_S),
            (self._first_steps, (-1.0, 1.0), WALKING_SPREAD_M_S),
        ):
            terms = [(columns[own], slope) for own, slope in zip(nodes.T, slopes, strict=True)]
            residuals = -np.einsum("k,nka->na", slopes, places[nodes])
            factors.append(Factors.of(terms, residuals, KNOT_S * spread, dof))
        return factors

    def _camera_motion(self, pictured: Array) -> tuple[Factors, Array]:
        """The filter's motion model. Where odometry or the background tells a step, it only bridges their faults."""
        now, columns = self._later, self.columns
        goes_on, camera = np.isin(now - 1, now)[:, None], self.camera[now]
        before = now - 1 - goes_on[:, 0]
        step_s = (self._stamps_s[now] - self._stamps_s[now - 1])[:, None]
        last_s = np.where(goes_on, (self._stamps_s[now - 1] - self._stamps_s[before])[:, None], 1)
        decay, is_stance = goes_on * np.exp(-step_s / self._memory_s[camera]), np.isin(np.arange(6), STANCE)
        pull, mount = is_stance * (1 - decay) / (block.MOUNT_MEMORY_S + step_s), MOUNT[[0, 0, 0, 0, 1, 2]]
        slopes = 1 / step_s, pull - 1 / step_s - decay / last_s, decay / last_s, -pull
        own, values = (
            (each.poses[now], each.poses[now - 1], each.poses[before], each.constants[camera[:, None], mount])
            for each in (columns, self.values)
        )
        residuals = -np.sum([slope * value for slope, value in zip(slopes, values, strict=True)], axis=0)
        driven = np.isfinite(self.odometry[now, :1] + self.odometry[now - 1, :1]) & ~is_stance
        pictured = np.isin(now, pictured)[:, None] & (np.arange(6) == HEADING)
        spread = np.select(
            [pictured, driven], [block.FREE_TURN_RAD_S, block.RATE_SPREAD_LIMITS[1]], self._rate_spread[camera]
        )
        factors = Factors.of(list(zip(own, slopes, strict=True)), residuals, spread * np.sqrt(1 - decay**2), EGO_DOF)
        return factors, np.where(pictured | driven, self._rate_spread.size, 6 * camera[:, None] + np.arange(6)).ravel()

    def _odometry(self) -> tuple[Factors, Array]:
        now = self._later[np.isfinite(self.odometry[self._later, 0] + self.odometry[self._later - 1, 0])]
        camera, poses, columns = self.camera[now], self.values.poses, self.columns
        moved, step_s = self.odometry[now] - self.odometry[now - 1], self._stamps_s[now] - self._stamps_s[now - 1]
        longer, skew, wider, drift, _ = self.values.constants[camera[:, None], BIASES].T
        turn = np.angle(np.exp(1j * np.radians(moved[:, 2])))
        way = (
            moved[:, :2]
            @ (1, 1j)
            * np.exp(longer + 1j * (skew + poses[now - 1, HEADING] - np.radians(self.odometry[now - 1, 2])))
        )
        along, across = (
            np.column_stack([way.real, way.imag, 0 * turn]),
            np.column_stack([-way.imag, way.real, 0 * turn]),
        )
        turns, biases = np.eye(3)[2], columns.constants[camera[:, None], BIASES]
        residuals = (
            along + np.outer(turn * (1 + wider) + drift * step_s, turns) - (poses[now] - poses[now - 1])[:, POSE]
        )
        terms: list[Term] = [(columns.poses[now][:, POSE], 1.0), (columns.poses[now - 1][:, POSE], -1.0)]
        terms += [(columns.poses[now - 1, HEADING, None], -across), (biases[:, [0]], -along), (biases[:, [1]], -across)]
        terms += [(biases[:, [2]], -np.outer(turn, turns)), (biases[:, [3]], -np.outer(step_s, turns))]
        step_s = step_s[:, None]
        spread = (
            step_s
            * block.odometry_noise(np.abs([way, way, turn]).T / step_s, step_s)
            * self._odometry_factor[camera][:, POSE]
        )
        return Factors.of(terms, residuals, spread, EGO_DOF), (6 * camera[:, None] + POSE).ravel()

    def _background(self) -> tuple[Factors, Array]:
        """Its motion tells each turn, and a little of each step. Also gives the frames that have it."""
        motion, poses, columns = self.observations.sightings.picture_motion, self.values.poses, self.columns
        turns = np.full((len(poses), 4), np.nan)
        for index, path in enumerate(self.paths):
            if motion is not None and self.moves[index]:
                own, (first, last) = slice(*self.starts[index : index + 2]), path.frames[[0, -1]]
                homographies = motion[first + 1 : last + 1]
                turns[own][1:] = block.picture_turns(
                    homographies, path.frames - first, self.lens_view(index), poses[own]
                )
        now = np.flatnonzero(np.isfinite(turns[:, 0]))
        camera, moved = self.camera[now], poses[now] - poses[now - 1]
        turn = turns[now]
        turn[:, 0] *= np.exp(self.values.constants[camera, BIASES[2]])
        by_step, turned = block.parallax(poses[now, HEADING] - moved[:, HEADING] / 2), np.array([1.0, 1, 1, 0])
        shift = (by_step @ moved[:, :2, None])[..., 0]
        nearness, angles = (
            self.values.constants[camera, BIASES[-1], None] + block.NEARNESS,
            [HEADING, PITCH, ROLL, ROLL],
        )
        expected = turned * moved[:, angles] + nearness * shift
        yaw, pitch, roll = np.eye(4)[:3, None] * expected[:, :1]
        terms: list[Term] = [(columns.constants[camera, LOG_FOCAL, None], block.FOCAL_SHARE * yaw)]
        terms += [(columns.constants[camera, BIASES[2], None], -yaw)]
        terms += [(columns.poses[now - 1, ROLL, None], pitch), (columns.poses[now - 1, PITCH, None], -roll)]
        terms += [(columns.constants[camera, BIASES[-1], None], shift)]
        terms += [
            (columns.poses[now, HEADING, None], nearness * (by_step @ (moved[:, [Y, X], None] * [[1], [-1]]))[..., 0])
        ]
        for frame, sign in ((now, 1), (now - 1, -1)):
            terms += [(columns.poses[frame][:, angles], sign * turned)]
            terms += [(columns.poses[frame, k, None], sign * nearness * by_step[..., k]) for k in (X, Y)]
        residuals = turn - expected
        return Factors.of(
            terms,
            residuals,
            block.picture_noise(turn, np.hypot(moved[:, X], moved[:, Y]), np.diff(self._stamps_s)[now - 1]),
            EGO_DOF,
        ), now

    def _priors(self) -> list[Factors]:
        values, columns, (one, other) = self.values, self.columns, self._ties
        # A fixed camera stays. A moving one's first pose holds the frame, unless a fixed one or another does.
        held = np.union1d(self.starts[:-1], np.flatnonzero(~self.moves[self.camera]))
        spread = np.where(self.moves[self.camera[held], None], (30.0, 30.0, 0.3, 3.0, 0.3, 0.3), 1e-9)
        if self.moves.all():
            spread[0, POSE] = 0.01
        usual, views = values.common[USUAL_STATURE], 1 + np.bincount(self._ties.ravel(), minlength=len(values.statures))
        terms = [(columns.statures, 1.0), (columns.common[USUAL_STATURE], -1.0)]
        ties = [(columns.statures[one], 1.0), (columns.statures[other], -1.0)]
        return [
            Factors.of([(columns.constants, 1.0)], self._usual - values.constants, self._spread),
            Factors.of([(columns.common, 1.0)], self._usual_common - values.common, COMMON_SPREAD),
            Factors.of([(columns.poses[held], 1.0)], np.zeros(spread.shape), spread),
            Factors.of(terms, usual - values.statures, STATURE_SPREAD_M, DOF, 1 / views),
            Factors.of(
                ties,
                values.statures[other] - values.statures[one],
                VIEW_STATURE_M,
                DOF,
                2 / (views[one] + views[other]),
            ),
        ]


def _constants(path: Path) -> tuple[Array, Array]:
    """Their priors' means and spreads."""
    prior, usual, spread = path.prior, np.zeros(CONSTANTS), np.full(CONSTANTS, HELD)
    start = block.CameraTrack.at(prior, prior.pose, np.zeros((3, 3)), 0.0)
    rows = np.r_[block.LOG_FOCAL, block.BEND, block.MOUNT, block.BIASES]
    usual[:CLOCK] = start.mean[rows]
    if path.rate_spread is not None:
        spread[:CLOCK], spread[CLOCK] = np.sqrt(start.covariance[rows, rows]).clip(HELD), CLOCK_SPREAD_S
    return usual, spread


def _on_panorama(views: Array, heading: Array, boxes: Array) -> Array:
    """The boxes on an upright cylinder that does not turn with the camera."""
    middle, view = (boxes[:, :2] + boxes[:, 2:]) / 2, views[:1].copy()
    pixels = np.where(np.eye(2, dtype=bool)[[0, 1, 0, 1]], boxes[..., None], middle[:, None])
    view["rotation"] = np.eye(3)
    rays = rough_rays(view, pixels.reshape(-1, 2)).reshape(-1, 4, 3) @ views["rotation"].mT
    level = (rays[..., 0] + 1j * rays[..., 1]) * np.exp(-1j * heading[:, None])
    across, down = -heading[:, None] - np.angle(level), -rays[..., 2] / np.maximum(abs(level), 0.3)
    return np.asarray(1000 * np.where([True, False, True, False], across, down))
