"""Worn and hand-held cameras: telling one, a first guess at its lens and mount, and where its wearer stands.

Its tilt changes too fast for single-view calibration. But it is at about eye level, so people's heads mark the horizon.
The lens is left to the filter: barrel distortion hides the focal length from a turning camera's homographies.
"""

from dataclasses import dataclass, fields

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array, Mount
from birdsight.measurement import BORDER
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.single_view import with_focal
from birdsight.registration.fixed.tracklets import Tracklets, is_uncut
from birdsight.registration.graph import mount_pose

# Between a forehead and a phone at arm's length: how far the wearer stands behind the camera, and reaches above it.
BEHIND_M, ABOVE_M, WEARER_SPREAD_M = 0.12, 0.12, np.array([0.12, 0.12, 0.1])
EYE_LEVEL_M = 0.45  # how far from it a worn camera may seem, or twice that if it nods hard
# Tuned on simulated wearers. Focal lengths are shares of the picture's longer side.
NODS, FEWEST_STEPS = 0.004, 20  # the speed at which all heads rise and sink together, in such shares a second
UNLIKE_SIZES, FEWEST_PAIRS = 0.2, 8  # the first is the logarithm of a ratio
FOCAL = 0.58  # between an action camera's and a phone's


@dataclass(frozen=True, eq=False)
class Worn(Estimate):
    """The prior of a camera that somebody wears or holds."""


def worn_priors(start: Estimate) -> list[Estimate]:
    """One, or none for a camera that does not nod or is not at eye level."""
    height_m = height_by_heads(start.tracklets) if start.free[unknown.Z] else start.pose[2, 3]
    nods, off_m = nodding(start.tracklets), abs(height_m - ASSUMED_STATURE_M + ABOVE_M)
    if not ((nods > NODS and off_m < EYE_LEVEL_M) or (nods > 3 * NODS and not off_m > 2 * EYE_LEVEL_M)):
        return []
    prior: Estimate = Worn(*(getattr(start, field.name) for field in fields(start)))
    prior = with_focal(prior, FOCAL) if start.free[unknown.LOG_FOCAL] else prior
    return [prior.posed(mount_pose(_at_eye_level(prior))) if start.free[unknown.Z] else prior]


def wearer(poses: Array) -> tuple[Array, Array]:
    """(N, 3) the place and stature of who wears each of N poses, and their Jacobian by x, y, z and heading."""
    cos, sin = np.cos(poses[:, 3]), np.sin(poses[:, 3])
    jacobian = np.tile(np.eye(3, 4), (len(poses), 1, 1))
    jacobian[:, 0, 3], jacobian[:, 1, 3] = BEHIND_M * sin, -BEHIND_M * cos
    return poses[:, :3] + np.column_stack([-BEHIND_M * cos, -BEHIND_M * sin, np.full(len(poses), ABOVE_M)]), jacobian


def nodding(tracklets: Tracklets) -> float:
    """How fast the tops of two boxes in one frame usually go the same way."""
    top, time_s = tracklets.boxes[:, 1] / max(tracklets.image_size), tracklets.time_s
    rows = np.flatnonzero(np.diff(tracklets.tracklet) == 0)
    rows = rows[np.argsort(time_s[rows], kind="stable")]
    speed = (top[rows + 1] - top[rows]) / (time_s[rows + 1] - time_s[rows])
    one, other = np.array([speed[:-1], speed[1:]])[:, np.diff(time_s[rows]) == 0]
    return float(np.sum(np.sign(one * other) * np.minimum(abs(one), abs(other))) / max(len(one), FEWEST_STEPS))


def height_by_heads(tracklets: Tracklets) -> float:
    """Whatever the tilt, the horizon cuts everybody in a frame at the camera's height. NaN if too few tell."""
    rows = np.flatnonzero(is_uncut(tracklets.boxes, tracklets.image_size))
    rows = rows[np.argsort(tracklets.time_s[rows], kind="stable")]
    top, bottom = tracklets.boxes[rows, 1::2].T
    size = bottom - top
    pairs = (np.diff(tracklets.time_s[rows]) == 0) & (abs(np.diff(np.log(size))) > UNLIKE_SIZES)
    slopes = np.diff(top)[pairs] / np.diff(size)[pairs]
    return float(ASSUMED_STATURE_M * (1 + np.median(slopes))) if len(slopes) >= FEWEST_PAIRS else np.nan


def _at_eye_level(prior: Estimate) -> Mount:
    boxes, height = prior.tracklets.boxes, prior.tracklets.image_size[1]
    boxes = boxes[boxes[:, 1] >= min(BORDER * height, boxes[:, 1].max())]
    eyes = np.column_stack(
        [boxes[:, ::2].mean(axis=1), boxes[:, 1] + ABOVE_M / ASSUMED_STATURE_M * (boxes[:, 3] - boxes[:, 1])]
    )
    _, down, ahead = prior.posed(np.eye(4)).rays(eyes).T
    return Mount(ASSUMED_STATURE_M - ABOVE_M, -float(np.degrees(np.median(np.arctan2(down, ahead)))), 0.0)
