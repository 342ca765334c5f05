"""The one human model: how tall people are, where their joints lie, and which way those say that they face."""

from typing import NamedTuple

import numpy as np

from birdsight.core import JOINT_NAMES, Array


class Joint(NamedTuple):
    """A left joint of somebody who stands or walks, in statures. The right one is its mirror image."""

    ahead: float  # of the body's axis
    left: float
    up: float
    level_spread: float  # standard deviations about that place
    upright_spread: float


STATURE_SPREAD_M = 0.11  # adults of both sexes spread by 0.09 m, and posture adds the rest
SKELETON = {
    "nose": Joint(0.065, 0.0, 0.915, 0.025, 0.016),
    "eye": Joint(0.055, 0.019, 0.935, 0.03, 0.02),
    "ear": Joint(0.005, 0.044, 0.925, 0.025, 0.016),
    "shoulder": Joint(0.0, 0.1, 0.815, 0.016, 0.012),
    "hip": Joint(0.0, 0.06, 0.52, 0.02, 0.018),
    "knee": Joint(0.02, 0.055, 0.285, 0.05, 0.018),
    "ankle": Joint(-0.01, 0.055, 0.05, 0.1, 0.016),
}
# The usual height of each joint and its spread, in statures.
JOINT_HEIGHTS = {"nose": (0.91, 0.05), "shoulder": (0.81, 0.05), "elbow": (0.63, 0.12), "wrist": (0.5, 0.25)}
JOINT_HEIGHTS |= {"hip": (0.52, 0.05), "knee": (0.28, 0.035), "ankle": (0.05, 0.025)}
SURE_JOINT_SCORE = 0.4
SHOULDERS_APART, HIPS_APART, NOSE_AHEAD = 0.19, 0.12, 0.08  # in statures
NOSE, LEFT_SHOULDER, RIGHT_SHOULDER, LEFT_HIP, RIGHT_HIP = (
    JOINT_NAMES.index(name) for name in ("nose", "left_shoulder", "right_shoulder", "left_hip", "right_hip")
)


def sure_joints(joints: Array) -> Array:
    """(N, 17, 3) → (N, 17, 2), NaN where unsure."""
    return np.where(joints[..., 2:] >= SURE_JOINT_SCORE, joints[..., :2], np.nan)


def facing(joints: Array | None, boxes: Array, ray: Array) -> Array:
    """(N,) x + iy, as long as it is sure, up to 1. `ray` is the unit direction from the camera to each person.

    Shoulders and hips show how squarely somebody faces the camera, and the nose shows to which side.
    """
    if joints is None:
        return np.zeros(len(ray), complex)
    across = joints[..., 0].T / (boxes[:, 3] - boxes[:, 1])
    shoulders = (across[RIGHT_SHOULDER] - across[LEFT_SHOULDER]) / SHOULDERS_APART
    hips = (across[RIGHT_HIP] - across[LEFT_HIP]) / HIPS_APART
    away = np.where(np.isnan(hips), shoulders, 0.75 * shoulders + 0.25 * hips)
    sideways = (across[NOSE] - (across[LEFT_SHOULDER] + across[RIGHT_SHOULDER]) / 2) / NOSE_AHEAD
    turn = np.nan_to_num(away) - 1j * np.nan_to_num(sideways)
    direction: Array = turn / np.maximum(abs(turn), 1) * ray
    return direction


def unit_appearance(appearance: Array, usual: Array | None = None) -> Array:
    """One camera's (N, D) descriptors, standardised by their own statistics or by those of `usual`, at length 1.

    The dot product of two is their cosine similarity. A row is all 0 where the appearance is not known.
    """
    usual = appearance if usual is None else usual
    known = usual[np.isfinite(usual[:, 0])].astype(np.float32)
    if not len(known):
        return np.zeros(appearance.shape, np.float32)
    standard = np.nan_to_num((appearance - known.mean(axis=0)) / (known.std(axis=0) + 1e-6))
    return np.asarray(standard / (np.linalg.norm(standard, axis=1, keepdims=True) + 1e-6))
