"""The one human model: how tall people are, where their joints lie, and which way those say that they face."""

import numpy as np

from birdsight.core import JOINT_NAMES, Array

STATURE_SPREAD_M = 0.11  # adults of both sexes spread by 0.09 m, and posture adds the rest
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
