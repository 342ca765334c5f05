"""The front end of the EKF-SLAM: which cameras move, and what the filter is given of each frame."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Sightings, run_starts
from birdsight.measurement import draw_boxes, facing, lift, sure_joints, unit_appearance
from birdsight.registration.fixed.tracklets import confident
from birdsight.registration.single_frame.observations import POINT, find_overlaps, fit_skeletons, has_skeleton

JOINTS_WEIGHT, HIDDEN_FEET_WEIGHT = 2.0, 0.2  # factors of one over the standard deviation; tuned on simulated robots
PARKED = 1e-3  # odometry that changes by less, in metres and degrees, stands still
# A camera moves if its picture shifts by this share of its diagonal, about a degree, in many stretches of this length.
SHAKE, SHAKE_S, SHAKY_SHARE = 0.012, 2.0, 0.15
GRID = np.array([(x, y) for x in (0.25, 0.5, 0.75) for y in (0.25, 0.5, 0.75)])  # where a homography is sampled


class Observation(NamedTuple):
    """One frame's N boxes, and how its camera has moved since the frame before."""

    boxes: Array  # (N, 4)
    joints: Array | None
    weights: Array  # (N, 2) of a box, and of its lower edge if that is higher than expected
    appearance: Array  # (N, D) unit length; D may be 0
    facing: Array  # (N,) x + iy, where 1 is straight away from the camera
    odometry: Array | None  # (2, 3) at the frame before and at this one
    picture_motion: Array | None  # (9,)

    @property
    def has_picture_motion(self) -> bool:
        return self.picture_motion is not None and bool(np.isfinite(self.picture_motion).all())

    @property
    def has_odometry(self) -> bool:
        return self.odometry is not None and bool(np.isfinite(self.odometry[1, 0]))


class Observations:
    """The Observation of each frame, from confident boxes whose appearance has unit length."""

    def __init__(self, sightings: Sightings) -> None:
        double, covered = find_overlaps(sightings.frame_starts, np.ascontiguousarray(sightings.boxes, float))
        self.sightings = seen = sightings.keep_boxes(~double)
        joints = None if seen.joints is None else sure_joints(seen.joints)
        self.weights = np.where(covered[~double, None], (1, HIDDEN_FEET_WEIGHT), 1)
        if joints is not None:
            self.weights[has_skeleton(joints)] = JOINTS_WEIGHT, 1
        self._starts, self.facing = seen.frame_starts, facing(joints, seen.boxes, np.ones(len(seen)))
        self.appearance = np.empty((len(seen), 0)) if seen.appearance is None else seen.appearance

    @classmethod
    def of_recording(cls, sightings: Sightings) -> "Observations":
        seen = sightings.keep_boxes(confident(sightings.score))
        if seen.appearance is not None:
            bounds = pairwise(run_starts(seen.camera, len(seen.cameras)))
            seen = replace(seen, appearance=np.concatenate([unit_appearance(seen.appearance[a:b]) for a, b in bounds]))
        return cls(seen)

    def __getitem__(self, frame: int) -> Observation:
        seen, rows = self.sightings, slice(*self._starts[frame : frame + 2])
        return Observation(
            seen.boxes[rows],
            None if seen.joints is None else seen.joints[rows],
            self.weights[rows],
            self.appearance[rows],
            self.facing[rows],
            None if seen.odometry is None else seen.odometry[[frame - 1, frame]],
            None if seen.picture_motion is None else seen.picture_motion[frame],
        )


def shaky_cameras(sightings: Sightings) -> set[str]:
    """Those whose background keeps moving in the picture."""
    if sightings.picture_motion is None:
        return set()
    shaky = set()
    for index, name in enumerate(sightings.cameras):
        frames, size = sightings.frame_camera == index, sightings.image_sizes[index]
        shift = np.nan_to_num(warp(sightings.picture_motion[frames], GRID * size) - GRID * size)
        block = np.unique(sightings.frame_time_s[frames] // SHAKE_S, return_index=True)[1]
        moved = np.linalg.norm(np.add.reduceat(shift, block), axis=-1).mean(axis=1) > SHAKE * np.hypot(*size)
        if moved.sum() > max(SHAKY_SHARE * len(moved), 2):
            shaky.add(name)
    return shaky


def still_cameras(sightings: Sightings) -> set[str]:
    """Those whose background was followed in most frames, and does not keep moving."""
    if sightings.picture_motion is None:
        return set()
    followed, count = np.isfinite(sightings.picture_motion[:, 0]), len(sightings.cameras)
    is_known = np.bincount(sightings.frame_camera, followed - 0.5, count) > 0
    return set(compress(sightings.cameras, is_known)) - shaky_cameras(sightings)


def driven_cameras(sightings: Sightings) -> set[str]:
    """Those whose odometry says that they moved."""
    if sightings.odometry is None:
        return set()
    moved = (abs(np.diff(sightings.odometry, axis=0)) > PARKED).any(axis=1) & (np.diff(sightings.frame_camera) == 0)
    return {sightings.cameras[camera] for camera in np.unique(sightings.frame_camera[1:][moved])}


def warp(homographies: Array, pixels: Array) -> Array:
    """(F, 9) and (N, 2) → (F, N, 2)."""
    moved = np.column_stack([pixels, np.ones(len(pixels))]) @ homographies.reshape(-1, 3, 3).transpose(0, 2, 1)
    return np.asarray(moved[..., :2] / moved[..., 2:])


def boxes_from_joints(sightings: Sightings, views: Mapping[str, Array]) -> Sightings:
    """Redraws the boxes round fitted skeletons, free of a detector's margins and of what others hide.

    The views are on their own floors. They may be rough, as their errors cancel on the way back to the picture.
    """
    if sightings.joints is None:
        return sightings
    boxes, camera = sightings.boxes.astype(float), sightings.camera
    for name, view in views.items():
        rows = np.flatnonzero(camera == sightings.cameras.index(name))
        points = np.zeros(len(rows), POINT)
        points["mean"] = lift(view, 0 * rows, boxes[rows]).mean
        fitted = fit_skeletons(points, view, 0 * rows, sure_joints(sightings.joints[rows]))
        drawn = np.clip(draw_boxes(view, points["mean"][fitted]), 0, np.tile((view["width"][0], view["height"][0]), 2))
        whole = (drawn[:, 2:] > drawn[:, :2]).all(axis=1)
        boxes[rows[fitted[whole]]] = drawn[whole]
    return replace(sightings, boxes=boxes)
