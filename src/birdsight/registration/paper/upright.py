"""Joints as the paper's cameras would see them: upright, and through no lens."""

from itertools import pairwise

import numpy as np

from birdsight.core import Array, Lens, Mount, Sightings
from birdsight.core.poses import pose_from_angles
from birdsight.registration.paths import AHEAD_DEG

GAIN = 10.0  # LocoNet's inputs are multiplied by this after the inverse camera matrix
SEEN_SCORE = 0.4  # pose models guess hidden joints, and score them lower than this
LEAST_JOINTS = 10  # somebody cut off at the knees and seen from behind has as many
LIKELY_SCORE = 0.5  # of a box
SAME_SKELETON = 0.04  # two skeletons this close on average, in box heights, are one person found twice
WIDEST_RAD = np.radians(80)  # from ahead: rays any wider hardly meet an upright picture


def upright_joints(joints: Array, lens: Lens, mount: Mount | None = None) -> Array:
    """(N, 17, 3) pixels and scores → (N, 17, 2) right and down, NaN where not seen. Any tilt of `mount` is undone."""
    tilt_deg = (mount.pitch_deg, mount.roll_deg) if mount else (0.0, 0.0)
    rays = lens.rays(joints[..., :2]) @ pose_from_angles((0, 0, 0), AHEAD_DEG, *tilt_deg)[:3, :3].T
    seen = (joints[..., 2] >= SEEN_SCORE) & (rays[..., 1] > np.cos(WIDEST_RAD))
    upright: Array = GAIN * rays[..., [0, 2]] * (1, -1) / np.where(seen, rays[..., 1], np.nan)[..., None]
    return upright.astype(np.float32)


def has_enough(upright: Array) -> Array:
    enough: Array = np.isfinite(upright[..., 0]).sum(axis=1) >= LEAST_JOINTS
    return enough


def distinct_skeletons(sightings: Sightings) -> Array:
    """(N,) mask of the likely boxes with enough joints, less a detector's second boxes on the same person."""
    assert sightings.joints is not None
    seen = sightings.joints[..., 2] >= SEEN_SCORE
    places = np.nan_to_num(sightings.joints[..., :2]) @ (1, 1j)
    kept: Array = (sightings.score >= LIKELY_SCORE) & (seen.sum(axis=1) >= LEAST_JOINTS)
    for first, end in pairwise(sightings.frame_starts):
        rows = first + np.flatnonzero(kept[first:end])
        rows = rows[np.argsort(-sightings.score[rows], kind="stable")]
        both = seen[rows, None] & seen[rows]
        apart_px = (np.abs(places[rows, None] - places[rows]) * both).sum(axis=2)
        near = apart_px < SAME_SKELETON * (sightings.boxes[rows, 3] - sightings.boxes[rows, 1]) * both.sum(axis=2)
        kept[rows] = ~np.tril(near, -1).any(axis=1)
    return kept
