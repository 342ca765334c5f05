"""What boxes say beyond place: who somebody is and which way they face."""

import numpy as np

from birdsight.association.people import LOOK_SIZE
from birdsight.core import Array, Sightings
from birdsight.fusion.facing import FacingModel, face_by_joints
from birdsight.fusion.fuser import Fused
from birdsight.fusion.looks import LookModel
from birdsight.fusion.schedule import Shots

WALKING_M_S = 0.5
LESSON_S = 5.0  # a track is trusted to be one person for this long


def can_teach(sightings: Sightings) -> bool:
    return sightings.appearance is not None or sightings.pose_features is not None


class Cues:
    """The models that a scene teaches."""

    def __init__(self) -> None:
        self.looks: LookModel | None = None
        self.facing: FacingModel | None = None
        self._look_lessons: list[tuple[Array, ...]] = []
        self._facing_lessons: list[tuple[Array, ...]] = []

    @property
    def look_spread(self) -> Array:
        return self.looks.spread if self.looks else np.zeros(LOOK_SIZE)

    def add_looks(self, fused: Fused, shots: Shots) -> None:
        if self.looks and (appearance := shots.sightings.appearance) is not None:
            self.looks.describe(fused.fixes, appearance[shots.rows], shots.camera, fused.fix, _weights(fused))

    def add_facing(self, fused: Fused, shots: Shots) -> None:
        if not len(fused.fixes):
            return
        weights = _weights(fused)
        if shots.sightings.joints is not None:
            joints = shots.sightings.joints[shots.rows].astype(float)
            joints[~np.isfinite(joints).all(axis=2)] = 0.0
            face_by_joints(fused.fixes, shots.views, joints, shots.frame, fused.fix)
        if self.facing and (features := shots.sightings.pose_features) is not None:
            self.facing.describe(fused.fixes, features[shots.rows], _bearings(fused, shots), fused.fix, weights)

    def note(self, fused: Fused, shots: Shots, person: Array, velocity: Array) -> None:
        """Keeps a lesson for `learn`. For each fix, `person` is a number or -1, and `velocity` is x + iy or 0."""
        if not len(fused.fixes):
            return
        person, velocity = person[fused.fix], velocity[fused.fix]
        weight = _weights(fused) * (fused.fix >= 0) * (person >= 0)
        if (appearance := shots.sightings.appearance) is not None:
            use = np.flatnonzero(weight)
            self._look_lessons.append((appearance[shots.rows[use]], shots.camera[use], person[use], weight[use]))
        if (features := shots.sightings.pose_features) is not None:
            use = np.flatnonzero(weight * (np.abs(velocity) > WALKING_M_S))
            direction = velocity[use] / np.abs(velocity[use]) / _bearings(fused, shots)[use]
            self._facing_lessons.append((features[shots.rows[use]], direction, weight[use]))

    def learn(self) -> Array:
        """Fits the models to the lessons noted. Returns the matrix that turns old looks into new ones."""
        if lesson := _gathered(self._facing_lessons):
            self.facing = self.facing or FacingModel(lesson[0].shape[1])
            self.facing.learn(*lesson)
        if lesson := _gathered(self._look_lessons):
            self.looks = self.looks or LookModel(lesson[0].shape[1])
            return self.looks.learn(*lesson)
        return np.eye(LOOK_SIZE)


def _gathered(lessons: list[tuple[Array, ...]]) -> list[Array]:
    columns = [np.concatenate(column) for column in zip(*lessons, strict=True)]
    lessons.clear()
    return columns


def _weights(fused: Fused) -> Array:
    """A box that is partly somebody else says little."""
    weights: Array = fused.shown**3
    return weights


def _bearings(fused: Fused, shots: Shots) -> Array:
    """(N,) unit vectors x + iy from each box's camera towards its person."""
    away = fused.fixes["mean"][fused.fix, :2] - shots.views["position_m"][shots.frame, :2]
    units: Array = np.exp(1j * np.arctan2(away[:, 1], away[:, 0]))
    return units
