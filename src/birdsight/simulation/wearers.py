"""Head-worn cameras: where their wearers look, and how the background then moves in the picture.

A wearer looks at somebody or along their way for a few seconds, and now and then at the floor. The head follows with a
lag, and nods and sways with each step. A walker looks only as far round as the neck allows. The background is a room,
so it has parallax.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from birdsight.core import Array, Camera, pose_from_angles
from birdsight.simulation.crowd import STEP_S, Crowd
from birdsight.simulation.presets import Scenario, driven

EYE_HEIGHT, EYE_AHEAD_M = 0.94, 0.1  # the first is in statures
GAZE_S, AT_SOMEBODY, AT_THE_FLOOR = (1.0, 4.0), 0.7, 0.08  # how long a look lasts, and the shares of looks
NECK_RAD, HEAD_LAG_S, STANDING_M_S = np.radians(70), 0.35, 0.3
PITCH_DEG, FLOOR_PITCH_DEG = (4.0, 14.0), 25.0  # the range of wearers' usual pitch, and how much a look down adds
GAZE_SPREAD_DEG, STEP_DEG, STEP_M = (10.0, 5.0, 3.0), (1.5, 1.5, 2.0), 0.025  # heading, pitch and roll; and the bob

ROOM_MARGIN_M, CEILING_M = 2.0, 3.5
FLOW_POINTS = np.array([(x, y) for x in np.linspace(0.06, 0.94, 14) for y in np.linspace(0.06, 0.94, 10)])
FLOW_NOISE, FLOW_INLIER, FLOW_REACH = 0.001, 0.005, 0.2  # as shares of the picture's width
FEWEST_FOLLOWED, FLOW_FAILS = 40, 0.03


def worn(scenario: Scenario, crowd: Crowd, rng: Generator) -> Scenario:
    """With a pose at each frame for the cameras that have a wearer."""
    cameras = [
        each
        if each.wearer is None
        else driven(replace(each, route=partial(_poses, crowd, _head(crowd, each.wearer, rng))), scenario.duration_s)
        for each in scenario.cameras
    ]
    return replace(scenario, cameras=tuple(cameras))


def _head(crowd: Crowd, slot: int, rng: Generator) -> Array:
    """(T, 6) its place, and its heading, pitch and roll in degrees, at each of the crowd's steps."""
    place, (body, strides, speed) = crowd.state[..., :2] @ (1, 1j), crowd.state[:, slot, 2:].T.astype(float)
    angles, start = np.tile([0, rng.uniform(*PITCH_DEG), 0], (len(body), 1)), 0
    while start < len(body):
        look = slice(start, start + round(rng.uniform(*GAZE_S) / STEP_S))
        bearings = np.angle((place[look] - place[look, slot, None]) * np.exp(-1j * body[look, None]))
        walks, kind = speed[look].mean() > STANDING_M_S, rng.random()
        others = np.setdiff1d(np.flatnonzero((abs(bearings[0]) < np.pi / 2) | ~walks), slot)
        if kind < AT_SOMEBODY and len(others):
            reach = NECK_RAD if walks else np.inf
            angles[look, 0] = np.degrees(np.unwrap(bearings[:, rng.choice(others)]).clip(-reach, reach))
        elif not walks:
            angles[look, 0] = angles[start - 1, 0]
        angles[look] += rng.normal(0, GAZE_SPREAD_DEG) + np.array([0, FLOOR_PITCH_DEG * (kind > 1 - AT_THE_FLOOR), 0])
        start = look.stop
    angles[:, 0] = np.unwrap(angles[:, 0] + np.degrees(body), period=360)
    gait = np.minimum(speed, 1)[:, None] * np.sin(2 * np.pi * strides[:, None] * (1, 2, 1))
    angles = gaussian_filter1d(angles, HEAD_LAG_S / STEP_S, axis=0) + gait * STEP_DEG
    eye = place[:, slot] + EYE_AHEAD_M * np.exp(1j * np.radians(angles[:, 0]))
    return np.column_stack([eye.real, eye.imag, EYE_HEIGHT * crowd.stature_m[slot] + STEP_M * gait[:, 1], angles])


def _poses(crowd: Crowd, head: Array, times_s: Array) -> list[Array]:
    steps_s = crowd.start_s + STEP_S * np.arange(len(head))
    rows = np.column_stack([np.interp(times_s, steps_s, column) for column in head.T])
    return [pose_from_angles(row[:3], *row[3:]) for row in rows]


def picture_motion(rng: Generator, camera: Camera, area_m: tuple[float, float, float, float]) -> Array:
    """(F, 9) the homography that RANSAC fits to the room's flow from the frame before; NaN where that is lost."""
    assert camera.lens is not None
    poses = [pose for move in camera.moves if (pose := move.world_from_camera) is not None]
    pixels, width = FLOW_POINTS * camera.image_size, camera.image_size[0]
    corners = np.column_stack([np.reshape(area_m, (2, 2)) + np.array([[-1], [1]]) * ROOM_MARGIN_M, (0, CEILING_M)])
    motion, own_rays = np.full((len(poses), 9), np.nan), camera.lens.rays(pixels)
    for frame, (before, pose) in enumerate(pairwise(poses), 1):
        rays = own_rays @ before[:3, :3].T
        reach_m = ((np.where(rays < 0, *corners) - before[:3, 3]) / rays).min(axis=1, keepdims=True)
        moved = camera.lens.project((before[:3, 3] + reach_m * rays - pose[:3, 3]) @ pose[:3, :3])
        moved += rng.normal(0, FLOW_NOISE * width, moved.shape)
        kept = ((moved > 0) & (moved < camera.image_size) & (abs(moved - pixels) < FLOW_REACH * width)).all(axis=1)
        if kept.sum() >= FEWEST_FOLLOWED and rng.random() > FLOW_FAILS:
            fitted, inliers = cv2.findHomography(
                pixels[kept], moved[kept], cv2.RANSAC, FLOW_INLIER * width, maxIters=200
            )
            motion[frame] = fitted.ravel() if inliers.sum() >= 0.4 * kept.sum() else np.nan
    return motion
