"""The one human model: people's size, shape and pace, where their joints lie, and how alike two of them look."""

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
STATURE_SPREAD = 0.09  # of any stranger, as a share of the usual stature; tuned wide enough to let children in

# Tuned.
WALKING_SPREAD_M_S = 0.9  # of a stranger's velocity along one axis
FAST_M_S = 2.4  # nobody walks so fast, so a new track would not reach it by itself
STANDING_M_S = 0.3
CROWD_PER_M2 = 0.1  # how densely people, and so false boxes, lie where there are any

# An adult's rough proportions. The body is three upright ellipsoids: feet, trunk and head.
FEET, TRUNK, HEAD = 0, 1, 2
PART_CENTRES, PART_HALF_HEIGHTS = (0.0, 0.66, 0.935), (0.0, 0.17, 0.065)  # in statures
GIRTH, HEAD_RADIUS = 0.15, 0.058  # the radii of trunk and head, in statures
FOOT_RADIUS_M = 0.17  # a box reaches past the place where somebody stands, by the foot that is nearer to the camera
SKELETON = {
    "nose": Joint(0.065, 0.0, 0.915, 0.025, 0.016),
    "eye": Joint(0.055, 0.019, 0.935, 0.03, 0.02),
    "ear": Joint(0.005, 0.044, 0.925, 0.025, 0.016),
    "shoulder": Joint(0.0, 0.1, 0.815, 0.016, 0.012),
    "hip": Joint(0.0, 0.06, 0.52, 0.02, 0.018),
    "knee": Joint(0.02, 0.055, 0.285, 0.05, 0.018),
    "ankle": Joint(-0.01, 0.055, 0.05, 0.1, 0.016),
}
# The usual height of each joint that bundle adjustment fits, and its spread over all postures, in statures.
_SPREADS = {"nose": 0.05, "shoulder": 0.05, "hip": 0.05, "knee": 0.035, "ankle": 0.025}
JOINT_HEIGHTS = {name: (SKELETON[name].up, spread) for name, spread in _SPREADS.items()}
JOINT_HEIGHTS |= {"elbow": (0.63, 0.12), "wrist": (0.5, 0.25)}
SURE_JOINT_SCORE = 0.4
NOSE, LEFT_SHOULDER, RIGHT_SHOULDER, LEFT_HIP, RIGHT_HIP = (
    JOINT_NAMES.index(name) for name in ("nose", "left_shoulder", "right_shoulder", "left_hip", "right_hip")
)


def sure_joints(joints: Array) -> Array:
    """(N, 17, 3) → (N, 17, 2), NaN where unsure."""
    return np.where(joints[..., 2:] >= SURE_JOINT_SCORE, joints[..., :2], np.nan)


def facing(joints: Array | None, boxes: Array, ray: Array) -> Array:
    """(N,) x + iy, as long as it is sure, up to 1. `ray` is the unit direction from the camera to each person.

    By weak perspective, so no pose is needed. Shoulders and hips show how squarely somebody faces the camera, and the
    nose shows to which side.
    """
    if joints is None:
        return np.zeros(len(ray), complex)
    across = joints[..., 0].T / (boxes[:, 3] - boxes[:, 1])
    shoulders = (across[RIGHT_SHOULDER] - across[LEFT_SHOULDER]) / (2 * SKELETON["shoulder"].left)
    hips = (across[RIGHT_HIP] - across[LEFT_HIP]) / (2 * SKELETON["hip"].left)
    away = np.where(np.isnan(hips), shoulders, 0.75 * shoulders + 0.25 * hips)
    sideways = (across[NOSE] - (across[LEFT_SHOULDER] + across[RIGHT_SHOULDER]) / 2) / SKELETON["nose"].ahead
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
