"""What boxes say beyond place: who somebody is and which way they face."""

import numpy as np

from birdsight.association.people import LOOK_SIZE
from birdsight.core import Array, Sightings
from birdsight.fusion.facing import FacingModel, bearings, face_by_joints
from birdsight.fusion.fuser import Fused
from birdsight.fusion.looks import LookModel

WALKING_M_S = 0.5
LESSON_S = 5.0  # a track is trusted to be one person for this long


class Cues:
    """The models that a scene teaches. In every method, `rows` are the sightings' boxes and `view` their cameras."""

    def __init__(self, views: Array) -> None:
        self.views = views
        self.looks: LookModel | None = None
        self.facing: FacingModel | None = None
        self._lessons: list[tuple[Array, ...]] = []

    @property
    def look_spread(self) -> Array:
        return self.looks.spread if self.looks else np.zeros(LOOK_SIZE)

    def add_looks(self, fused: Fused, sightings: Sightings, rows: Array, view: Array) -> None:
        if self.looks and sightings.appearance is not None:
            self.looks.describe(fused.fixes, sightings.appearance[rows], view, fused.fix, _weights(fused))

    def add_facing(self, fused: Fused, sightings: Sightings, rows: Array, view: Array) -> None:
        if not len(fused.fixes):
            return
        if sightings.joints is not None:
            joints = sightings.joints[rows].astype(float)
            joints[np.isnan(joints).any(axis=2)] = 0.0
            face_by_joints(fused.fixes, self.views, joints, view, fused.fix)
        if self.facing and sightings.pose_features is not None:
            bearing = bearings(self.views, view, fused.fixes["mean"][fused.fix, :2])
            self.facing.describe(fused.fixes, sightings.pose_features[rows], bearing, fused.fix, _weights(fused))

    def note(
        self, fused: Fused, sightings: Sightings, rows: Array, view: Array, person: Array, velocity: Array
    ) -> None:
        """Keeps a lesson for `learn`. For each fix, `person` is a number or -1, and `velocity` is x + iy or 0."""
        if not len(fused.fixes) or (sightings.appearance is None and sightings.pose_features is None):
            return
        weight = _weights(fused) * (fused.fix >= 0) * (person[fused.fix] >= 0)
        used = np.flatnonzero(weight)
        fix, weight, rows, view = fused.fix[used], weight[used], rows[used], view[used]
        seen = velocity[fix] / bearings(self.views, view, fused.fixes["mean"][fix, :2])
        appearance, pose = (
            np.empty((len(rows), 0)) if column is None else column[rows]
            for column in (sightings.appearance, sightings.pose_features)
        )
        if self._lessons and (appearance.shape[1:], pose.shape[1:]) != tuple(c.shape[1:] for c in self._lessons[0][:2]):
            self._lessons = []
        self._lessons.append((appearance, pose, view, person[fix], seen, weight))

    def learn(self) -> Array:
        """Fits the models to the lessons noted. Returns the matrix that turns old looks into new ones."""
        lessons, self._lessons = self._lessons, []
        if not lessons:
            return np.eye(LOOK_SIZE)
        appearance, pose, view, person, seen, weight = (np.concatenate(column) for column in zip(*lessons, strict=True))
        if pose.shape[1]:
            self.facing = self.facing or FacingModel(pose.shape[1])
            self.facing.learn(pose, np.exp(1j * np.angle(seen)), weight * (np.abs(seen) > WALKING_M_S))
        if not appearance.shape[1]:
            return np.eye(LOOK_SIZE)
        self.looks = self.looks or LookModel(len(self.views), appearance.shape[1])
        return self.looks.learn(appearance, view, person, weight)


def _weights(fused: Fused) -> Array:
    """A box that is partly somebody else says little."""
    weights: Array = fused.shown**3
    return weights
