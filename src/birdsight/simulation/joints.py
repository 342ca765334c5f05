"""A pose model's joints: jittered, dropped, and guessed where they are hidden."""

import numpy as np
from numpy.random import Generator

from birdsight.core import JOINT_NAMES, Array, Camera
from birdsight.simulation.faults import lasting_noise
from birdsight.simulation.occlusion import CLEAR
from birdsight.simulation.outlines import Outlines

JITTER = 0.012  # in body heights
# The way that the nose, the eyes and the ears face, from straight ahead, and how far round from there they show.
FACE_DEG = np.array([0, 25, -25, 100, -100])
SHOWN_DEG = np.array([100, 90, 90, 100, 100])


def noisy_joints(rng: Generator, camera: Camera, outlines: Outlines, times_s: Array) -> Array:
    """(N + 1, 17, 3) for the outlines' rows. The last row is blank, for boxes that hold nobody."""
    assert camera.world_from_camera is not None
    figures, count = outlines.figures, len(JOINT_NAMES)
    pixels, clear = outlines.pixels[:, :count], outlines.hider[:, :count] == CLEAR
    towards = camera.world_from_camera[:2, 3] - figures.xy_m
    bearing = np.arctan2(towards[:, 1], towards[:, 0]) - figures.heading_rad
    noise = lasting_noise(rng, figures.person, times_s[figures.instant], 3 * count, lasting=0.6).reshape(-1, count, 3)
    # The far arm of somebody seen from the side is behind their body.
    clear[:, 7:11] &= np.sin(bearing)[:, None] * (1, -1, 1, -1) > -0.85
    shown = noise[..., 2] > np.where(clear, -2.2, 0.0)
    turned_deg = np.abs(np.angle(np.exp(1j * (bearing[:, None] - np.radians(FACE_DEG))), deg=True))
    shown[:, :5] &= turned_deg < SHOWN_DEG + 15 * noise[:, :5, 2]
    stature_px = outlines.radius_px[:, -5:-4] / 0.062
    places = pixels + (JITTER * stature_px * np.where(clear, 1, 2.5))[..., None] * noise[..., :2]
    shown &= ((places >= 0) & (places <= camera.image_size)).all(axis=2)
    score = np.clip(np.where(clear, 0.76, 0.4) + 0.12 * noise[..., 2], 0.05, 1)
    joints = np.where(shown[..., None], np.dstack([places, score]), (np.nan, np.nan, 0))
    return np.concatenate([joints, np.full((1, count, 3), (np.nan, np.nan, 0))])
