"""Data association between cameras, and hypothesis verification by a likelihood-ratio test.

Pairs of points get their probabilities as in the "cheap JPDA" (Fitzgerald, 1986), with the other camera's density of
people as the clutter. A camera is verified when a mixture of inliers and clutter explains its neighbours' points far
better than clutter alone, as in MLESAC (Torr and Zisserman, 2000). Two things differ here. The test uses instants that
no fit has seen. And any straight walk matches any other once the floor is turned and shifted, so a second test gives
each such walk a total weight of 1, however long it is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import i0

from birdsight.core import Array
from birdsight.measurement import kernel
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.ground_plane import GroundPoints

# Association; all tuned.
DETECTION_PROBABILITY = 0.6  # of somebody in a camera's view: others hide them, and tracklets break
LEAST_VISIBILITY = 0.02  # below this, a place counts as out of a camera's view
SPEED_NOISE_M_S = 0.25
GATE, TAIL = 30.0, 5.0  # χ², and Student's degrees of freedom: hidden feet and merged boxes make large errors common
SAME_VELOCITY_RATIO = 3.0  # walkers who also agree in velocity are about this much likelier to be one person
FACING_CONCENTRATION = 2.5  # von Mises, of the angle between two cameras' ideas of where somebody faces
LEAST_DENSITY_PER_M2 = 0.03  # caps what one coincidence can prove
APPEARANCE_NATS = 1.5  # for each unit of cosine similarity

# Verification; tuned, unless said otherwise.
SLACK_M = 0.08  # the error that a fitted camera may add to its points
INLIER_RATIOS = np.linspace(0, 0.9, 19)  # the grid on which the likeliest is sought
TIME_SHIFTS = (0.31, 0.62)  # shares of the recording, which match no round period
LONGEST_WALK_S, SAME_WALK_M, SAME_WALK_M_S = 12.0, 0.9, 0.45  # wide enough for companions who walk abreast
JOINT_GAP_M, FEWEST_JOINTS = 0.045, 6  # rays to one joint pass closer than this
WIDEST_BEARING_DEG, FEW_PAIRS = 5.0, 100  # so that neither wrong matches nor a handful of right ones look like sway
ENOUGH_EVIDENCE = 18.0  # nats. A search over turns, shifts, stretches and clocks finds about 12 in anything
# Decorrelated nats. Unrelated recordings reached 8 at one offset of the clocks, and 17 at the best of all offsets.
ENOUGH_DECORRELATED, ENOUGH_AT_ANY_CLOCK = 15.0, 26.0
ENOUGH_INLIER_RATIO = 0.25
ENOUGH_STRIDES = 12.0  # in common view, from which walkers alone must agree


class Matches(NamedTuple):
    """K candidate pairs between the N points of a first camera and those of a second."""

    first: Array  # (K,)
    second: Array  # (K,)
    probability: Array  # (K,) that the pair is one person
    information: Array  # (K, 3) xx, xy, yy: the inverse covariance of the gap between them
    visibility: Array  # (N,) how well the second camera sees that place and time, from 0 to 1
    ratio: Array  # (N,) how much likelier the second camera's boxes are if it sees this person too, than by chance

    def likely(self) -> tuple[Array, Array]:
        return self.first[self.probability > 0.5], self.second[self.probability > 0.5]


def associate(
    first: GroundPoints, second: GroundPoints, slack_m: float | Array, clutter: Array | None = None
) -> Matches:
    """`slack_m` allows for the estimates' errors. `clutter` is the second camera's density at the first's points."""
    clutter = second.density.at(first.place) if clutter is None else clutter
    # Where a camera has seen as many people as the other, it sees well. That needs no map of the walls.
    visibility = np.minimum(clutter / (DETECTION_PROBABILITY * first.density.at(first.place) + 1e-9), 1)
    visibility *= second.recording[first.instant]
    ours, theirs = ((g.starts, g.place, g.covariance, g.velocity, g.detections.span_s) for g in (first, second))
    i, j, likelihood, information = _gated_pairs(ours, theirs, np.where(visibility > LEAST_VISIBILITY, slack_m, -1.0))
    facing = FACING_CONCENTRATION * first.facing[i] * second.facing[j].conj()
    likelihood *= np.where(first.walking[i], SAME_VELOCITY_RATIO, np.exp(facing.real) / i0(abs(facing)))
    likelihood *= _appearance_ratio(first, i, second, j)
    detected = DETECTION_PROBABILITY * visibility[i]
    ratio = likelihood / np.maximum(clutter[i], LEAST_DENSITY_PER_M2)
    odds = detected / (1 - detected) * ratio
    # One person is one point in each camera, so rivals on either side count against a pair.
    probability = odds / (1 + np.bincount(i, odds)[i] + np.bincount(j, odds)[j] - odds)
    return Matches(i, j, probability, information, visibility, np.bincount(i, ratio, len(first)))


def _appearance_ratio(first: GroundPoints, i: Array, second: GroundPoints, j: Array) -> Array | float:
    """How much likelier appearance makes each pair, scaled so that strangers average 1."""
    ours, theirs = first.estimate.tracklets.appearance, second.estimate.tracklets.appearance
    if ours is None or theirs is None or not len(i):
        return 1.0
    ours, theirs = ours[first.detections.tracklet[i]], theirs[second.detections.tracklet[j]]
    strangers = np.exp(APPEARANCE_NATS * np.einsum("kd,kd->k", ours[:200], theirs[::-1][:200])).mean()
    return np.asarray(np.exp(APPEARANCE_NATS * np.einsum("kd,kd->k", ours, theirs)) / max(strangers, 1))


@kernel
def _gated_pairs(ours: tuple[Array, ...], theirs: tuple[Array, ...], slack_m: Array) -> tuple[Array, ...]:
    """The pairs that agree in place and velocity. A point of ours with a negative slack is left out."""
    starts, place, covariance, velocity, span_s = ours
    other_starts, other_place, other_covariance, other_velocity, other_span_s = theirs
    room = 8 * len(place)
    first, second = np.zeros(room, np.int64), np.zeros(room, np.int64)
    likelihood, information, count = np.zeros(room), np.zeros((room, 3)), 0
    for instant in range(len(starts) - 1):
        for i in range(starts[instant], starts[instant + 1]):
            if slack_m[i] < 0:
                continue
            for j in range(other_starts[instant], other_starts[instant + 1]):
                dx, dy = place[i].real - other_place[j].real, place[i].imag - other_place[j].imag
                xx = covariance[i, 0] + other_covariance[j, 0] + slack_m[i] ** 2
                yy = covariance[i, 2] + other_covariance[j, 2] + slack_m[i] ** 2
                if dx * dx > GATE * xx or dy * dy > GATE * yy or count == room:
                    continue
                xy = covariance[i, 1] + other_covariance[j, 1]
                determinant = xx * yy - xy * xy
                chi2 = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
                # A velocity is the difference of two places, over their span.
                dx, dy = velocity[i].real - other_velocity[j].real, velocity[i].imag - other_velocity[j].imag
                a, b, floor = 2 / span_s[i] ** 2, 2 / other_span_s[j] ** 2, SPEED_NOISE_M_S**2 + 0.3 * slack_m[i] ** 2
                vxx = a * covariance[i, 0] + b * other_covariance[j, 0] + floor
                vxy = a * covariance[i, 1] + b * other_covariance[j, 1]
                vyy = a * covariance[i, 2] + b * other_covariance[j, 2] + floor
                chi2 += max((vyy * dx * dx - 2 * vxy * dx * dy + vxx * dy * dy) / (vxx * vyy - vxy * vxy) - 1, 0.0)
                if chi2 < GATE:
                    first[count], second[count] = i, j
                    likelihood[count] = (1 + chi2 / TAIL) ** (-TAIL / 2 - 1) / (2 * math.pi * math.sqrt(determinant))
                    information[count, 0], information[count, 2] = yy / determinant, xx / determinant
                    information[count, 1] = -xy / determinant
                    count += 1
    return first[:count], second[:count], likelihood[:count], information[:count]


def overlapping(cameras: Sequence[GroundPoints]) -> list[tuple[int, int]]:
    """The pairs of cameras that have people in the same places."""
    samples = [camera.place[:: 1 + len(camera) // 300] for camera in cameras]
    pairs = combinations(range(len(cameras)), 2)
    return [(a, b) for a, b in pairs if np.count_nonzero(cameras[b].density.at(samples[a])) > 2]


def people_of(cameras: Sequence[GroundPoints], slack_m: float) -> Array:
    """A person for each point of the cameras, end to end."""
    return cluster(cameras, {(a, b): associate(cameras[a], cameras[b], slack_m) for a, b in overlapping(cameras)})


def cluster(cameras: Sequence[GroundPoints], pairs: dict[tuple[int, int], Matches]) -> Array:
    """A person for each point of the cameras, end to end. Likelier pairs join first; nobody has two of one camera."""
    offsets = np.cumsum([0, *map(len, cameras)])
    camera = np.repeat(np.arange(len(cameras)), np.diff(offsets))
    edges = [np.c_[offsets[a] + m.first, offsets[b] + m.second, m.probability] for (a, b), m in pairs.items()]
    likely = np.concatenate([np.empty((0, 3)), *(edge[edge[:, 2] > 0.5] for edge in edges)])
    likeliest_first = np.ascontiguousarray(likely[np.argsort(-likely[:, 2], kind="stable"), :2], np.int64)
    person = np.arange(len(camera))
    _join(likeliest_first, camera, person, person.copy())
    return person


@kernel
def _join(edges: Array, camera: Array, person: Array, ring: Array) -> None:
    """`ring` leads from each point round the others of its person."""
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        clash, ours, theirs = False, a, b
        while not clash:
            clash, theirs = camera[ours] == camera[theirs], ring[theirs]
            if theirs == b:
                ours = ring[ours]
                if ours == a:
                    break
        if not clash:
            while person[theirs] != person[a]:
                person[theirs], theirs = person[a], ring[theirs]
            ring[a], ring[b] = ring[b], ring[a]


class Score(NamedTuple):
    """Both are near 0 for cameras that see other people."""

    inlier_ratio: float  # the likeliest share of the people in common view that both cameras see
    evidence: float  # for that share against none

    @classmethod
    def of(cls, visibility: Array, ratio: Array, weight: Array) -> "Score":
        rows = (visibility > LEAST_VISIBILITY) & (weight > 0)
        evidence = log_ratios(visibility[rows], ratio[rows]) @ weight[rows]
        return cls(float(INLIER_RATIOS[evidence.argmax()]), float(evidence.max()))


def log_ratios(visibility: Array, ratio: Array, inlier_ratios: Array = INLIER_RATIOS) -> Array:
    """(S, N) each point's evidence at each inlier ratio."""
    return np.asarray(np.log1p(inlier_ratios[:, None] * (visibility * (ratio - 1))))


@dataclass(frozen=True, eq=False)
class Agreement:
    """Of a camera with its neighbours: one row for each of its points and each neighbour that could see it."""

    neighbour: Array
    time_s: Array  # on the common clock
    held_out: Array
    walking: Array
    visibility: Array
    ratio: Array
    weight: Array  # the point's, split among its rows
    decorrelated_weight: Array  # the same, with a straight walk counted once
    joint_evidence: Array
    watched: Array  # whether the neighbour saw anybody at all then
    bearing_error_deg: Array  # from the point to its match, as the camera sees them; NaN without a match
    tilt_error_deg: Array  # the same, upwards

    @classmethod
    def of(
        cls, camera: GroundPoints, neighbours: Sequence[GroundPoints], numbers: Sequence[int] | None = None
    ) -> "Agreement":
        visibility, ratio, joints, watched = np.zeros((4, len(neighbours), len(camera)))
        (bearing_deg, tilt_deg), standpoint = np.full((2, *ratio.shape), np.nan), camera.estimate.place
        for index, other in enumerate(neighbours):
            clutter = other.density.at(camera.place)
            matches = associate(camera, other, SLACK_M, clutter)
            i, j = matches.likely()
            visibility[index], joints[index] = matches.visibility, _joint_evidence(camera, i, other, j)
            watched[index] = np.diff(other.starts)[camera.instant] > 0
            bearing_deg[index, i] = np.angle((other.place[j] - standpoint) / (camera.place[i] - standpoint), deg=True)
            tilt_deg[index, i] = _elevation_deg(camera.estimate, other, j) - _elevation_deg(camera.estimate, camera, i)
            # Where people keep to lanes or all walk one way, more of them match by chance than their density says.
            shifted = [associate(camera, other.time_shifted(share), SLACK_M, clutter).ratio for share in TIME_SHIFTS]
            weight = camera.walking_weight * matches.visibility
            by_chance = (weight @ np.minimum(np.mean(shifted, axis=0), 30) + 10) / (weight.sum() + 10)
            ratio[index] = matches.ratio / np.where(camera.walking, by_chance, 1)
        rows = neighbour, point = np.nonzero(visibility > LEAST_VISIBILITY)
        viewers = np.maximum(visibility.sum(axis=0), 1)[point]
        split = 1 / viewers**0.7  # neighbours err apart, but share this camera's luck
        return cls(
            neighbour=neighbour if numbers is None else np.array(numbers, int)[neighbour],
            time_s=camera.instants.time_s[camera.instant[point]],
            held_out=camera.held_out[point],
            walking=camera.walking[point],
            visibility=visibility[rows],
            ratio=ratio[rows],
            weight=camera.weight[point] * split,
            decorrelated_weight=_decorrelated_weights(camera)[point] / viewers,
            joint_evidence=joints[rows] * split,
            watched=watched[rows] > 0,
            bearing_error_deg=bearing_deg[rows],
            tilt_error_deg=tilt_deg[rows],
        )

    def among(self, rows: Array) -> Score:
        inlier_ratio, evidence = Score.of(self.visibility[rows], self.ratio[rows], self.weight[rows])
        return Score(inlier_ratio, evidence + float(self.joint_evidence[rows].sum()))

    def neighbours(self, cameras: Sequence[GroundPoints]) -> list[Estimate]:
        return [cameras[index].estimate for index in np.unique(self.neighbour)]

    @cached_property
    def overall(self) -> Score:
        return self.among(np.ones_like(self.walking))

    @cached_property
    def walkers(self) -> Score:
        return self.among(self.walking)

    @property
    def strides(self) -> float:
        """That the neighbours could have seen."""
        return float(self.weight[self.walking] @ self.visibility[self.walking])

    @cached_property
    def held_out_evidence(self) -> float:
        """Somebody who stands through all the held-out instants counts in full."""
        share = max(self.held_out.mean(), 0.3) if len(self.held_out) else 1
        weight = self.weight * self.held_out / np.where(self.walking, 1, share)
        return Score.of(self.visibility, self.ratio, weight).evidence + float(self.joint_evidence @ self.held_out)

    @cached_property
    def decorrelated_evidence(self) -> float:
        score = Score.of(self.visibility, self.ratio, self.decorrelated_weight)
        return score.evidence + float(self.joint_evidence.sum())

    @property
    def median_bearing_error_deg(self) -> float:
        return float(np.nanmedian(self.bearing_error_deg)) if np.isfinite(self.bearing_error_deg).any() else 0.0

    @property
    def median_error_deg(self) -> float:
        """How far its matches usually lie to one side, or above or below."""
        errors_deg = (self.bearing_error_deg + 1j * self.tilt_error_deg)[np.isfinite(self.bearing_error_deg)]
        return float(max(abs(np.median(errors_deg.real)), abs(np.median(errors_deg.imag)))) if len(errors_deg) else 0.0

    @property
    def sway_deg(self) -> float:
        """How far the matches of one instant all lie to one side together."""
        rows = np.isfinite(self.bearing_error_deg)
        errors_deg = self.bearing_error_deg[rows] - self.median_bearing_error_deg
        errors_deg = np.clip(errors_deg, -WIDEST_BEARING_DEG, WIDEST_BEARING_DEG)
        _, instant, count = np.unique(self.time_s[rows] + 1j * self.neighbour[rows], False, True, True)
        together = (np.bincount(instant, errors_deg) ** 2).sum() - errors_deg @ errors_deg
        return float(np.sqrt(max(together, 0) / (count @ (count - 1) + FEW_PAIRS)))

    @property
    def verifies_pose(self) -> bool:
        # People who stand agree at any offset of the clocks, so they cannot outvote walkers who do not.
        walkers_object = self.strides > ENOUGH_STRIDES and self.walkers.inlier_ratio < ENOUGH_INLIER_RATIO
        enough = self.held_out_evidence >= ENOUGH_EVIDENCE and self.decorrelated_evidence >= ENOUGH_DECORRELATED
        return enough and self.overall.inlier_ratio >= ENOUGH_INLIER_RATIO and not walkers_object

    @property
    def verifies_clock(self) -> bool:
        """Whether it holds at an offset that a search came up with. Only walkers can tell."""
        walkers = self.among(self.walking & self.held_out)
        return self.decorrelated_evidence >= ENOUGH_AT_ANY_CLOCK and walkers.evidence >= ENOUGH_EVIDENCE


def _elevation_deg(viewer: Estimate, points: GroundPoints, rows: Array) -> Array:
    """Of these people's middles."""
    up_m, away_m = points.stature_m[rows] / 2 - viewer.pose[2, 3], abs(points.place[rows] - viewer.place)
    return np.asarray(np.degrees(np.arctan2(up_m, away_m)))


def agreements(cameras: Sequence[GroundPoints]) -> list[Agreement]:
    """Of each camera with all the others."""
    pairs = overlapping(cameras)
    neighbours = [[a + b - own for a, b in pairs if own in (a, b)] for own in range(len(cameras))]
    return [Agreement.of(cameras[own], [cameras[k] for k in near], near) for own, near in enumerate(neighbours)]


def _decorrelated_weights(camera: GroundPoints) -> Array:
    """(N,) they add up to about 1 along each straight walk, and for each person who stands."""
    time_s, variance, alike = camera.instants.time_s[camera.instant], camera.variance_m2, np.zeros(len(camera))
    speed_variance = variance / camera.detections.span_s**2
    _sum_over_walks(time_s, camera.place, camera.velocity, variance, speed_variance, camera.walking_weight, alike)
    return np.asarray(camera.standing_weight + camera.walking_weight / np.maximum(alike, 1))


@kernel
def _sum_over_walks(
    time_s: Array, place: Array, velocity: Array, variance: Array, speed_variance: Array, weight: Array, total: Array
) -> None:
    """For each point, the weight of all those that a constant velocity predicts from it."""
    for i in range(len(time_s)):
        total[i] += weight[i]
        for j in range(i + 1, len(time_s)):
            gap_s = time_s[j] - time_s[i]
            if gap_s > LONGEST_WALK_S:
                break
            change, stray = velocity[j] - velocity[i], place[j] - place[i] - gap_s * (velocity[i] + velocity[j]) / 2
            leeway = SAME_WALK_M_S**2 + speed_variance[i] + speed_variance[j]
            reach = SAME_WALK_M**2 + variance[i] + variance[j] + gap_s**2 * leeway / 4
            if change.real**2 + change.imag**2 < leeway and stray.real**2 + stray.imag**2 < reach:
                total[i] += weight[j]
                total[j] += weight[i]


def _joint_evidence(first: GroundPoints, i: Array, second: GroundPoints, j: Array) -> Array:
    """(N,) the epipolar constraint: whether the rays to a matched person's joints meet. A posture lasts a second."""
    if first.detections.joints is None or second.detections.joints is None:
        return np.zeros(len(first))
    normal = np.cross(
        first.estimate.rays(first.detections.joints[i]), second.estimate.rays(second.detections.joints[j])
    )
    baseline = second.estimate.pose[:3, 3] - first.estimate.pose[:3, 3]
    gap_m = abs(normal @ baseline) / (np.linalg.norm(normal, axis=-1) + 1e-9)
    enough = np.isfinite(gap_m).sum(axis=1) >= FEWEST_JOINTS
    evidence = np.clip(3 * np.log(JOINT_GAP_M / (np.nanmean(np.minimum(gap_m[enough], 0.15), axis=1) + 1e-9)), -2, 2)
    return np.bincount(i[enough], evidence * first.instants.step_s[first.instant[i[enough]]], len(first))
