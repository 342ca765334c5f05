"""What boxes say beyond place: who somebody is and which way they face.

A metric for appearance, fitted to the scene from boxes that geometry has already matched.
Which way a box's person faces: from its joints, or from its picture by a model that the scene's walkers teach.
"""

import numpy as np

from birdsight.core import JOINT_NAMES, Array, InputError, Sightings
from birdsight.fusion.fuser import Fused
from birdsight.fusion.schedule import Shots
from birdsight.measurement import LOOK_SIZE, Record, inner, kernel, project, sum_rows

SHRINKAGE = 0.05  # of each number's whole variance, added to its scatter within a person
PRIOR_SIGHTINGS = 20.0  # behind a camera's colours needing no correction
MOST_SIGHTINGS = 50_000.0  # light changes
SCENE_SHARE = 0.8  # the people seen so far do not show all the ways in which the next may differ


class LookModel:
    """Corrects each camera's colours, and keeps the directions in which people differ more than views of one do."""

    def __init__(self, size: int) -> None:
        self._offsets = np.zeros((0, size + 1))  # for each camera: sums, then the weight
        self._moments = np.zeros((size + 1, size + 1))
        self._within = np.zeros((size, size))
        self._within_weight = 0.0
        self._projection = np.zeros((size + 1, LOOK_SIZE))
        self.spread = np.zeros(LOOK_SIZE)  # variance between people, in units of that within one

    def learn(self, descriptors: Array, camera: Array, person: Array, weight: Array) -> Array:
        """`person` (N,) groups the boxes of one person. Returns the matrix that turns old looks into new."""
        descriptors = descriptors.astype(float)
        names, person = np.unique(person, return_inverse=True)
        self._make_room(camera)
        earlier = self._offsets
        for _ in range(3):
            corrected = descriptors - self._offset(camera)
            sums = sum_rows(corrected, weight, person, len(names))
            means = sums[person, :-1] / (sums[person, -1:] + 1e-9)
            self._offsets = earlier + sum_rows(descriptors - means, weight, camera, len(earlier))
        root = np.sqrt(weight)[:, None]
        scatter, whole = root * (corrected - means), np.hstack([root * corrected, root])
        self._within += scatter.T @ scatter
        self._within_weight += float(weight @ (1 - weight / (sums[person, -1] + 1e-9)))
        self._moments += whole.T @ whole
        kept = min(1.0, MOST_SIGHTINGS / (self._moments[-1, -1] + 1e-9))
        self._offsets, self._moments, self._within = kept * self._offsets, kept * self._moments, kept * self._within
        self._within_weight *= kept
        return self._refit() if self._within_weight > len(self._within) else np.eye(LOOK_SIZE)

    def describe(self, fixes: Array, descriptors: Array, camera: Array, fix: Array, weight: Array) -> None:
        """Gives fixes the mean look of their boxes."""
        if not self.spread.any():
            return
        self._make_room(camera)
        shifts = self._projection[-1] - self._offset(np.arange(len(self._offsets))) @ self._projection[:-1]
        looks = descriptors @ self._projection[:-1].astype(np.float32) + shifts[camera]
        sums = sum_rows(looks, weight, fix, len(fixes))
        fixes["look"], fixes["look_weight"] = sums[:, :-1] / (sums[:, -1:] + 1e-9), sums[:, -1]

    def _make_room(self, camera: Array) -> None:
        if (more := camera.max(initial=0) + 1 - len(self._offsets)) > 0:
            self._offsets = np.pad(self._offsets, ((0, more), (0, 0)))

    def _offset(self, camera: Array) -> Array:
        offsets: Array = (self._offsets[:, :-1] / (self._offsets[:, -1:] + PRIOR_SIGHTINGS))[camera]
        return offsets

    def _refit(self) -> Array:
        mean = self._moments[-1, :-1] / self._moments[-1, -1]
        total = self._moments[:-1, :-1] / self._moments[-1, -1] - np.outer(mean, mean)
        size = len(total)
        variances = np.diag(total) + 1e-3 * np.trace(total) / size + 1e-12
        floor = np.diag((SHRINKAGE + size / self._within_weight) * variances)
        whiten = np.linalg.inv(np.linalg.cholesky(self._within / self._within_weight + floor)).T
        ratios, axes = np.linalg.eigh(whiten.T @ (total + floor) @ whiten)
        kept = min(size, LOOK_SIZE)
        projection = np.zeros((size, LOOK_SIZE))
        projection[:, :kept] = whiten @ axes[:, ::-1][:, :kept]
        self.spread[:kept] = np.maximum(ratios[::-1][:kept] - 1, 0)
        self.spread[:kept] = SCENE_SHARE * self.spread[:kept] + (1 - SCENE_SHARE) * self.spread[:kept].mean()
        old, self._projection = self._projection[:-1], np.vstack([projection, -mean @ projection])
        change: Array = np.linalg.solve(old.T @ total @ old + 1e-6 * np.eye(LOOK_SIZE), old.T @ total @ projection)
        return change


# Left and right joint; then, in statures, their height, how far apart they are, and how far that span strays.
PAIRS = tuple(
    (JOINT_NAMES.index(f"left_{part}"), JOINT_NAMES.index(f"right_{part}"), height, span, stray)
    for part, height, span, stray in (("shoulder", 0.82, 0.19, 0.025), ("hip", 0.53, 0.125, 0.025))
)
NOSE = JOINT_NAMES.index("nose")
NOSE_AHEAD, NOSE_STRAY = 0.07, 0.05  # from the shoulders, in statures; heads turn
JOINT_NOISE = 0.001  # as a share of the picture's diagonal
LEAST_JOINT_SCORE = 0.1

RIDGE = 0.02  # for each example, and
PRIOR_EXAMPLES = 300.0  # once, in units of a feature's variance
PICTURE_TRUST = 0.5  # the views of one person err alike
MOST_EXAMPLES = 20_000.0


@inner
def _span(
    view: Record, fix: Record, height: float, du: float, dv: float, arm: complex, stray: float, tilt: float
) -> None:
    """Adds a span between joints, seen as (du, dv). It is `arm` times the facing; `tilt` is its vertical stray."""
    stature = fix.mean[2]
    _, _, ux, uy, uz, vx, vy, vz = project(view, fix.mean[0], fix.mean[1], height * stature)
    upright = np.sqrt(uz * uz + vz * vz + 1e-12)
    for a, b, loose in ((vz / upright, -uz / upright, 0.0), (uz / upright, vz / upright, tilt)):
        slope = complex(a * ux + b * vx, a * uy + b * vy)
        noise = (abs(slope) * stray * stature) ** 2 + (upright * loose * stature) ** 2
        noise += JOINT_NOISE**2 * (view.width**2 + view.height**2)
        slope *= stature * arm.conjugate()
        fix.facing[0] += (a * du + b * dv) * slope / noise
        fix.facing[1] -= slope * slope / (4 * noise)


@kernel
def face_by_joints(fixes: Array, views: Array, joints: Array, view_of: Array, fix_of: Array) -> None:
    """`joints` (N, 17, 3) may hold no NaN."""
    for row in range(len(joints)):
        if fix_of[row] < 0:
            continue
        view, fix, j = views[view_of[row]], fixes[fix_of[row]], joints[row]
        for left, right, height, span, stray in PAIRS:
            score = min(j[left, 2], j[right, 2], 1.0)
            if score < LEAST_JOINT_SCORE:
                continue
            doubt = 1 / min(0.7, score) * 0.7
            du, dv = j[left, 0] - j[right, 0], j[left, 1] - j[right, 1]
            _span(view, fix, height, du, dv, 1j * span, stray * doubt, stray * doubt)
            if left == PAIRS[0][0] and j[NOSE, 2] >= LEAST_JOINT_SCORE:
                du, dv = j[NOSE, 0] - (j[left, 0] + j[right, 0]) / 2, j[NOSE, 1] - (j[left, 1] + j[right, 1]) / 2
                _span(view, fix, height, du, dv, NOSE_AHEAD + 0j, NOSE_STRAY * doubt, 10.0)


class FacingModel:
    """A ridge regression from a box's pose features to the way its person walks, as seen from the camera."""

    def __init__(self, size: int) -> None:
        self._moments = np.zeros((size + 3, size + 3))  # of the features, 1, and the direction
        self._weights = np.zeros((size + 1, 2), np.float32)

    def learn(self, features: Array, direction: Array, weight: Array) -> None:
        """`direction` (N,) is a unit vector, 1 for somebody who walks straight away from the camera."""
        rows = np.column_stack([features, np.ones(len(weight)), direction.real, direction.imag])
        rows *= np.sqrt(weight)[:, None]
        self._moments += rows.T @ rows
        self._moments *= min(1.0, MOST_EXAMPLES / (self._moments[-3, -3] + 1e-9))
        count = self._moments[-3, -3]
        if count < PRIOR_EXAMPLES / 3:
            return
        mean = self._moments[-3] / count
        centred = self._moments - count * np.outer(mean, mean)
        gram, cross = centred[:-3, :-3], centred[:-3, -2:]
        ridge = (RIDGE + PRIOR_EXAMPLES / count) * np.trace(gram) / len(gram) + 1e-9
        slopes = np.linalg.solve(gram + ridge * np.eye(len(gram)), cross)
        unexplained = (np.trace(centred[-2:, -2:]) - np.sum(slopes * cross)) / count + len(gram) / count
        # The walkers' mean direction is left out: it says nothing of those who stand.
        self._weights[:] = np.vstack([slopes, -mean[:-3] @ slopes]) * 2 * PICTURE_TRUST / unexplained

    def describe(self, fixes: Array, features: Array, bearing: Array, fix: Array, weight: Array) -> None:
        """Adds the boxes' evidence to their fixes."""
        seen = features.astype(np.float32) @ self._weights[:-1] + self._weights[-1]
        evidence = (seen[:, 0] + 1j * seen[:, 1]) * bearing * weight
        np.add.at(fixes["facing"][:, 0], fix[fix >= 0], evidence[fix >= 0])


WALKING_M_S = 0.5
LESSON_S = 5.0  # a track is trusted to be one person for this long
BOXES_AT_ONCE = 8192  # whose descriptors are unpacked, which bounds the memory
MOST_LESSONS = 20_000  # boxes, spread over a recording; more teach nothing new


def can_teach(sightings: Sightings) -> bool:
    return sightings.appearance is not None or sightings.pose_features is not None


class Cues:
    """The models that a scene teaches."""

    def __init__(self) -> None:
        self.looks: LookModel | None = None
        self.facing: FacingModel | None = None
        self.noted = 0  # boxes since the last `learn`
        self._sizes: dict[str, int] = {}
        self._look_lessons: list[tuple[Array, ...]] = []
        self._facing_lessons: list[tuple[Array, ...]] = []

    @property
    def look_spread(self) -> Array:
        return self.looks.spread if self.looks else np.zeros(LOOK_SIZE)

    def add_looks(self, fused: Fused, shots: Shots) -> None:
        if self.looks and shots.sightings.appearance is not None:
            appearance, weight = self._known("appearance", fused, shots, slice(None))
            self.looks.describe(fused.fixes, appearance, shots.camera, fused.fix, weight)

    def add_facing(self, fused: Fused, shots: Shots) -> None:
        if not len(fused.fixes):
            return
        if shots.sightings.joints is not None:
            joints = shots.sightings.joints[shots.rows].astype(float)
            joints[~np.isfinite(joints).all(axis=2)] = 0.0
            face_by_joints(fused.fixes, shots.views, joints, shots.frame, fused.fix)
        if self.facing and shots.sightings.pose_features is not None:
            bearings = _bearings(fused, shots)
            for first in range(0, len(bearings), BOXES_AT_ONCE):
                boxes = slice(first, first + BOXES_AT_ONCE)
                features, weight = self._known("pose_features", fused, shots, boxes)
                self.facing.describe(fused.fixes, features, bearings[boxes], fused.fix[boxes], weight)

    def note(self, fused: Fused, shots: Shots, person: Array, velocity: Array) -> None:
        """Keeps a lesson for `learn`. For each fix, `person` is a number or -1, and `velocity` is x + iy or 0."""
        if not len(fused.fixes):
            return
        self.noted += len(fused.fix)
        person, velocity = np.append(person, -1)[fused.fix], velocity[fused.fix]
        if shots.sightings.appearance is not None:
            boxes = np.flatnonzero(person >= 0)
            if stride := len(boxes) // MOST_LESSONS:  # a person's boxes teach only together
                boxes = boxes[np.unique(person[boxes], return_inverse=True)[1] % (stride + 1) == 0]
            appearance, weight = self._known("appearance", fused, shots, boxes)
            use, boxes = weight > 0, boxes[weight > 0]
            self._look_lessons.append((appearance[use], shots.camera[boxes], person[boxes], weight[use]))
        if shots.sightings.pose_features is not None:
            boxes = np.flatnonzero((person >= 0) & (np.abs(velocity) > WALKING_M_S))
            boxes = boxes[:: 1 + len(boxes) // MOST_LESSONS]
            features, weight = self._known("pose_features", fused, shots, boxes)
            use, boxes = weight > 0, boxes[weight > 0]
            direction = velocity[boxes] / np.abs(velocity[boxes]) / _bearings(fused, shots)[boxes]
            self._facing_lessons.append((features[use], direction, weight[use]))

    def learn(self) -> Array:
        """Fits the models to the lessons noted. Returns the matrix that turns old looks into new ones."""
        self.noted = 0
        if lesson := _gathered(self._facing_lessons):
            self.facing = self.facing or FacingModel(lesson[0].shape[1])
            self.facing.learn(*lesson)
        if lesson := _gathered(self._look_lessons):
            self.looks = self.looks or LookModel(lesson[0].shape[1])
            return self.looks.learn(*lesson)
        return np.eye(LOOK_SIZE)

    def _known(self, column: str, fused: Fused, shots: Shots, boxes: Array | slice) -> tuple[Array, Array]:
        """The boxes' descriptors without blanks, and their weights. A box that is partly somebody else says little."""
        descriptors = getattr(shots.sightings, column)[shots.rows[boxes]]
        if self._sizes.setdefault(column, descriptors.shape[1]) != descriptors.shape[1]:
            raise InputError(f"These sightings cannot follow the last: their {column} comes from another model.")
        known = np.isfinite(descriptors).all(axis=1)
        descriptors[~known] = 0
        return descriptors, known * fused.shown[boxes] ** 3


def _gathered(lessons: list[tuple[Array, ...]]) -> list[Array]:
    columns = [np.concatenate(column) for column in zip(*lessons, strict=True)]
    lessons.clear()
    return columns


def _bearings(fused: Fused, shots: Shots) -> Array:
    """(N,) unit vectors x + iy from each box's camera towards its person."""
    away = fused.fixes["mean"][fused.fix, :2] - shots.views["position_m"][shots.frame, :2]
    units: Array = np.exp(1j * np.arctan2(away[:, 1], away[:, 0]))
    return units
