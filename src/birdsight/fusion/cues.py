"""Self-supervised cues: a re-identification metric and a heading regression, both fitted to the scene's own tracks.

The metric is linear discriminant analysis with shrinkage, after a colour offset for each camera. Heading comes from a
ridge regression on a box's pose features, whose targets are the walkers' courses, and from joints where there are any.
"""

import numpy as np

from birdsight.core import JOINT_NAMES, Array, InputError
from birdsight.fusion.fuser import Fused
from birdsight.fusion.schedule import FrameSet
from birdsight.measurement import REID_SIZE, SKELETON, Record, inner, kernel, project, sum_rows

BOXES_AT_ONCE = 8192  # whose descriptors are unpacked, which bounds the memory
MOST_SAMPLES = 20_000  # boxes, spread over a recording; more teach nothing new

# Tuned.
SHRINKAGE = 0.05  # of each number's whole variance, added to its scatter within a person
PRIOR_SIGHTINGS = 20.0  # behind a camera's colours needing no correction
MOST_SIGHTINGS = 50_000.0  # that the metric remembers, since light changes
SCENE_SHARE = 0.8  # the people seen so far do not show all the ways in which the next may differ
RIDGE, PRIOR_SAMPLES = 0.02, 300.0  # in units of a feature's variance: for each sample, and once
PICTURE_TEMPERING = 0.5  # the views of one person err alike
WALKING_M_S = 0.5  # from this speed, somebody faces their course
SPAN_SPREAD, NOSE_SPREAD = (
    0.027,
    0.05,
)  # in statures: of a left joint from its right one, and of the nose, as heads turn
JOINT_NOISE = 0.001  # as a share of the picture's diagonal
LEAST_JOINT_SCORE, FULL_JOINT_SCORE = 0.1, 0.7

# The left joint, which the right one follows; then their height, their distance and its spread, in statures.
PAIRS = tuple(
    (JOINT_NAMES.index(f"left_{name}"), joint.up, 2 * joint.left, SPAN_SPREAD)
    for name, joint in SKELETON.items()
    if name in ("shoulder", "hip")
)
NOSE, NOSE_AHEAD = JOINT_NAMES.index("nose"), SKELETON["nose"].ahead


class ReidModel:
    """Corrects each camera's colours, and keeps the directions in which people differ more than views of one do."""

    def __init__(self, size: int) -> None:
        self._offsets = np.zeros((0, size + 1))  # for each camera: sums, then the weight
        self._moments = np.zeros((size + 1, size + 1))
        self._within = np.zeros((size, size))
        self._within_weight = 0.0
        self._projection = np.zeros((size + 1, REID_SIZE))
        self.spread = np.zeros(REID_SIZE)  # variance between people, in units of that within one

    def learn(self, descriptors: Array, camera: Array, person: Array, weight: Array) -> Array:
        """`person` (N,) groups the boxes of one person. Returns the matrix that turns old embeddings into new."""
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
        return self._refit() if self._within_weight > len(self._within) else np.eye(REID_SIZE)

    def describe(self, detections: Array, descriptors: Array, camera: Array, group: Array, weight: Array) -> None:
        """Gives detections the mean embedding of their boxes."""
        if not self.spread.any():
            return
        self._make_room(camera)
        shifts = self._projection[-1] - self._offset(np.arange(len(self._offsets))) @ self._projection[:-1]
        embeddings = descriptors @ self._projection[:-1].astype(np.float32) + shifts[camera]
        sums = sum_rows(embeddings, weight, group, len(detections))
        detections["reid"], detections["reid_weight"] = sums[:, :-1] / (sums[:, -1:] + 1e-9), sums[:, -1]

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
        kept = min(size, REID_SIZE)
        projection = np.zeros((size, REID_SIZE))
        projection[:, :kept] = whiten @ axes[:, ::-1][:, :kept]
        self.spread[:kept] = np.maximum(ratios[::-1][:kept] - 1, 0)
        self.spread[:kept] = SCENE_SHARE * self.spread[:kept] + (1 - SCENE_SHARE) * self.spread[:kept].mean()
        old, self._projection = self._projection[:-1], np.vstack([projection, -mean @ projection])
        change: Array = np.linalg.solve(old.T @ total @ old + 1e-6 * np.eye(REID_SIZE), old.T @ total @ projection)
        return change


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
        self._moments *= min(1.0, MOST_SAMPLES / (self._moments[-3, -3] + 1e-9))
        count = self._moments[-3, -3]
        if count < PRIOR_SAMPLES / 3:
            return
        mean = self._moments[-3] / count
        centred = self._moments - count * np.outer(mean, mean)
        gram, cross = centred[:-3, :-3], centred[:-3, -2:]
        ridge = (RIDGE + PRIOR_SAMPLES / count) * np.trace(gram) / len(gram) + 1e-9
        coefficients = np.linalg.solve(gram + ridge * np.eye(len(gram)), cross)
        unexplained = (np.trace(centred[-2:, -2:]) - np.sum(coefficients * cross)) / count + len(gram) / count
        # The walkers' mean direction is left out: it says nothing of those who stand.
        self._weights[:] = np.vstack([coefficients, -mean[:-3] @ coefficients]) * 2 * PICTURE_TEMPERING / unexplained

    def describe(self, detections: Array, features: Array, bearing: Array, detection: Array, weight: Array) -> None:
        """Adds the boxes' evidence to their detections."""
        seen = features.astype(np.float32) @ self._weights[:-1] + self._weights[-1]
        evidence = (seen[:, 0] + 1j * seen[:, 1]) * bearing * weight
        np.add.at(detections["facing"][:, 0], detection[detection >= 0], evidence[detection >= 0])


class Cues:
    """The models that a scene teaches, and their samples. A box's labels are those of its detection."""

    def __init__(self) -> None:
        self.reid: ReidModel | None = None
        self.facing: FacingModel | None = None
        self.collected = 0  # boxes since the last `learn`
        self._sizes: dict[str, int] = {}
        self._reid_samples: list[tuple[Array, ...]] = []
        self._facing_samples: list[tuple[Array, ...]] = []

    @property
    def reid_spread(self) -> Array:
        return self.reid.spread if self.reid else np.zeros(REID_SIZE)

    def add_reid(self, fused: Fused, appearance: Array | None) -> None:
        if self.reid and appearance is not None:
            appearance, weight = self._weighted("appearance", appearance, fused.visible)
            self.reid.describe(fused.detections, appearance, fused.camera, fused.detection_of, weight)

    def add_facing(self, fused: Fused, seen: FrameSet) -> None:
        if not len(fused.detections):
            return
        if seen.sightings.joints is not None:
            joints = seen.sightings.joints[seen.rows].astype(float)
            joints[~np.isfinite(joints).all(axis=2)] = 0.0
            _face_by_joints(fused.detections, seen.views, joints, seen.frame, fused.detection_of)
        if self.facing and (column := seen.sightings.pose_features) is not None:
            bearings = _bearings(fused, seen)
            for first in range(0, len(bearings), BOXES_AT_ONCE):
                boxes = slice(first, first + BOXES_AT_ONCE)
                features, weight = self._weighted("pose_features", column[seen.rows[boxes]], fused.visible[boxes])
                self.facing.describe(fused.detections, features, bearings[boxes], fused.detection_of[boxes], weight)

    def collect(
        self, fused: Fused, appearance: Array | None, seen: FrameSet | None, labels: tuple[Array, Array]
    ) -> None:
        """Keeps samples for `learn`. Each detection's labels are its person or -1, and its velocity as x + iy."""
        person, velocity = (np.append(label, -1)[fused.detection_of] for label in labels)
        self.collected += len(person)
        if appearance is not None:
            boxes = np.flatnonzero(person >= 0)
            if stride := len(boxes) // MOST_SAMPLES:  # a person's boxes teach only together
                boxes = boxes[np.unique(person[boxes], return_inverse=True)[1] % (stride + 1) == 0]
            appearance, weight = self._weighted("appearance", appearance[boxes], fused.visible[boxes])
            self._reid_samples.append((appearance, fused.camera[boxes], person[boxes], weight))
        if seen and (column := seen.sightings.pose_features) is not None and len(fused.detections):
            boxes = np.flatnonzero((person >= 0) & (np.abs(velocity) > WALKING_M_S))
            boxes = boxes[:: 1 + len(boxes) // MOST_SAMPLES]
            features, weight = self._weighted("pose_features", column[seen.rows[boxes]], fused.visible[boxes])
            direction = velocity[boxes] / np.abs(velocity[boxes]) / _bearings(fused, seen)[boxes]
            self._facing_samples.append((features, direction, weight))

    def learn(self) -> Array:
        """Fits the models to the samples. Returns the matrix that turns old embeddings into new ones."""
        self.collected = 0
        if samples := _taken(self._facing_samples):
            self.facing = self.facing or FacingModel(samples[0].shape[1])
            self.facing.learn(*samples)
        if samples := _taken(self._reid_samples):
            self.reid = self.reid or ReidModel(samples[0].shape[1])
            return self.reid.learn(*samples)
        return np.eye(REID_SIZE)

    def _weighted(self, column: str, descriptors: Array, visible: Array) -> tuple[Array, Array]:
        """The descriptors without blanks, and their weights. A box that is partly somebody else says little."""
        if self._sizes.setdefault(column, descriptors.shape[1]) != descriptors.shape[1]:
            raise InputError(f"These sightings cannot follow the last: their {column} comes from another model.")
        known = np.asarray(np.isfinite(descriptors).all(axis=1))
        return descriptors if known.all() else np.where(known[:, None], descriptors, 0), known * visible**3


def _taken(samples: list[tuple[Array, ...]]) -> list[Array]:
    """Empties a list of samples, and returns the columns of those whose weight, in the last one, is not 0."""
    columns = [np.concatenate(column) for column in zip(*samples, strict=True)]
    samples.clear()
    return [column[columns[-1] > 0] for column in columns]


def _bearings(fused: Fused, seen: FrameSet) -> Array:
    """(N,) unit vectors x + iy from each box's camera towards its person."""
    away = fused.detections["mean"][fused.detection_of, :2] - seen.views["position_m"][seen.frame, :2]
    return np.asarray(np.exp(1j * np.arctan2(away[:, 1], away[:, 0])))


@kernel
def _face_by_joints(detections: Array, views: Array, joints: Array, view_of: Array, detection_of: Array) -> None:
    """Unlike `measurement.facing`, it projects through each camera's pose. `joints` (N, 17, 3) may hold no NaN."""
    for row in range(len(joints)):
        if detection_of[row] < 0:
            continue
        view, detection, j = views[view_of[row]], detections[detection_of[row]], joints[row]
        for left, height, span, spread in PAIRS:
            score = min(j[left, 2], j[left + 1, 2])
            if score < LEAST_JOINT_SCORE:
                continue
            wider = max(FULL_JOINT_SCORE / score, 1.0)
            seen = j[left, 0] - j[left + 1, 0], j[left, 1] - j[left + 1, 1]
            _add_span(view, detection, height, seen, 1j * span, spread * wider, spread * wider)
            if left == PAIRS[0][0] and j[NOSE, 2] >= LEAST_JOINT_SCORE:
                seen = j[NOSE, 0] - j[left, 0] + seen[0] / 2, j[NOSE, 1] - j[left, 1] + seen[1] / 2
                _add_span(view, detection, height, seen, NOSE_AHEAD + 0j, NOSE_SPREAD * wider, 10.0)


@inner
def _add_span(
    view: Record, detection: Record, height: float, seen: tuple[float, float], arm: complex, spread: float, tilt: float
) -> None:
    """Adds a vector between joints, `seen` in pixels. It is `arm` times the facing; `tilt` is its vertical spread."""
    stature = detection.mean[2]
    _, _, ux, uy, uz, vx, vy, vz = project(view, detection.mean[0], detection.mean[1], height * stature)
    upright = np.sqrt(uz * uz + vz * vz + 1e-12)
    for a, b, loose in ((vz / upright, -uz / upright, 0.0), (uz / upright, vz / upright, tilt)):
        jacobian = complex(a * ux + b * vx, a * uy + b * vy)
        noise = (abs(jacobian) * spread * stature) ** 2 + (upright * loose * stature) ** 2
        noise += JOINT_NOISE**2 * (view.width**2 + view.height**2)
        jacobian *= stature * arm.conjugate()
        detection.facing[0] += (a * seen[0] + b * seen[1]) * jacobian / noise
        detection.facing[1] -= jacobian * jacobian / (4 * noise)
