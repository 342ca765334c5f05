"""Geometry that all stages share: camera poses as angles, boxes in a picture, and areas of the floor."""

from typing import Any

import numpy as np

from birdsight.core.arrays import Array, InputError, as_numbers

# Steeper than this, a camera's heading is the direction up its picture: its axis hardly points anywhere.
STRAIGHT_DOWN_DEG = 80.0


def pose_from_angles(
    position_m: Array | tuple[float, ...], heading_deg: float, pitch_deg: float, roll_deg: float
) -> Array:
    """The 4×4 `world_from_camera`. Pitch is positive looking down, roll when the picture's right side dips."""
    heading, pitch, roll = np.radians([heading_deg, pitch_deg, roll_deg])
    forward = np.array([np.cos(heading) * np.cos(pitch), np.sin(heading) * np.cos(pitch), -np.sin(pitch)])
    right = np.array([np.sin(heading), -np.cos(heading), 0.0])
    down = np.cross(forward, right)
    pose = np.eye(4)
    pose[:3, 0] = np.cos(roll) * right + np.sin(roll) * down
    pose[:3, 1] = np.cos(roll) * down - np.sin(roll) * right
    pose[:3, 2] = forward
    pose[:3, 3] = position_m
    return pose


def pose_angles(world_from_camera: Array) -> tuple[float, float, float]:
    """Heading, pitch and roll in degrees: the inverse of `pose_from_angles`."""
    right, down, forward = world_from_camera[:3, :3].T
    level = np.hypot(forward[0], forward[1])
    if level < 1e-6:
        heading, roll = np.arctan2(right[0], -right[1]), 0.0
    else:
        heading, roll = np.arctan2(forward[1], forward[0]), np.arctan2(-right[2], -down[2])
    return float(np.degrees(heading)), float(np.degrees(np.arctan2(-forward[2], level))), float(np.degrees(roll))


def ahead(world_from_camera: Array) -> complex:
    """The unit direction on the floor that is ahead of a camera, as x + iy."""
    steep = pose_angles(world_from_camera)[1] > STRAIGHT_DOWN_DEG
    direction = complex(*(-world_from_camera[:2, 1] if steep else world_from_camera[:2, 2]))
    return direction / abs(direction)


def moved_pose(world_from_camera: Array, turn: complex, shift_m: complex) -> Array:
    """The pose after the floor's points x + iy become `turn * point + shift_m`. Heights scale with them."""
    scale = abs(turn)
    cos, sin = turn.real / scale, turn.imag / scale
    pose = world_from_camera.copy()
    pose[:2] = np.array([[cos, -sin], [sin, cos]]) @ pose[:2]
    pose[:3, 3] = scale * pose[:3, 3] + (shift_m.real, shift_m.imag, 0.0)
    return pose


def fit_similarity(
    source: Array, target: Array, weights: Array | None = None, *, scaled: bool = True
) -> tuple[complex, complex]:
    """The least-squares (turn, shift) of `target = turn * source + shift`, for (N,) complex points."""
    weights = np.ones(len(source)) if weights is None else weights
    source_mean, target_mean = np.average(source, weights=weights), np.average(target, weights=weights)
    centred = source - source_mean
    product = np.vdot(weights * centred, target - target_mean)
    turn = 1.0 if product == 0 else product / (np.vdot(weights * centred, centred).real if scaled else abs(product))
    return complex(turn), complex(target_mean - turn * source_mean)


def box_intersections(boxes: Array, others: Array) -> Array:
    """(N, M) the areas that (N, 4) and (M, 4) corners share."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return np.asarray(sides.clip(0).prod(axis=2))


def box_iou(boxes: Array, others: Array) -> Array:
    """(N, M) intersection over union."""
    shared = box_intersections(boxes, others)
    ours, theirs = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, others))
    return np.asarray(shared / (ours[:, None] + theirs - shared + 1e-9))


def area_polygon(area: Any) -> Array:
    """(N, 2) corners, from x0, y0, x1, y1 or from a polygon's three or more corners."""
    numbers = as_numbers(area, "An area is x0,y0,x1,y1, or the x,y of its corners").ravel()
    if len(numbers) < 4 or len(numbers) % 2 or not np.isfinite(numbers).all():
        raise InputError("An area is x0,y0,x1,y1, or the x,y of three or more corners, in metres.")
    corners = (numbers[[0, 1, 2, 1, 2, 3, 0, 3]] if len(numbers) == 4 else numbers).reshape(-1, 2)
    if np.linalg.matrix_rank(corners - corners[0]) < 2:
        raise InputError("The area's corners lie on one line, so nobody could be inside it.")
    return corners


def snapped(boxes: Array) -> Array:
    """(N, 4) whole pixels on a grid that suits each box's height, so that boxes which jitter give the same."""
    step = 2 ** np.floor(np.log2(np.maximum(boxes[:, 3:] - boxes[:, 1:2], 8) / 4))
    first = np.floor(boxes[:, :2] / step + 0.25) * step
    return np.hstack([first, np.maximum(np.ceil(boxes[:, 2:] / step - 0.25) * step, first + step)]).astype(np.int64)
