"""A pose model's joints: jittered, dropped, guessed where they are hidden, and now and then mirrored."""

import numpy as np
from numpy.random import Generator

from birdsight.core import JOINT_NAMES, Array, Camera
from birdsight.simulation.bodies import PART, RADIUS
from birdsight.simulation.faults import lasting_noise
from birdsight.simulation.occlusion import CLEAR
from birdsight.simulation.outlines import Outlines

# For the nose, eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, as OpenPose has them.
_PER_KIND = (1, *[2] * 8)
JITTER = np.repeat([0.005, 0.005, 0.005, 0.009, 0.007, 0.008, 0.015, 0.011, 0.008], _PER_KIND)  # in statures
SCORE = np.repeat([0.88, 0.88, 0.87, 0.82, 0.85, 0.83, 0.67, 0.79, 0.78], _PER_KIND)
# The way that the nose, the eyes and the ears face, from straight ahead, and how far round from there they show.
FACE_DEG = np.array([0, 25, -25, 100, -100])
SHOWN_DEG = np.array([125, 110, 110, 115, 115])
MIRRORED = 0.03  # chance that the legs are taken for each other


def noisy_joints(rng: Generator, camera: Camera, outlines: Outlines, times_s: Array) -> Array:
    """(N + 1, 17, 3) for the outlines' rows. The last row is blank, for boxes that hold nobody."""
    figures, count = outlines.figures, len(JOINT_NAMES)
    pixels, clear = outlines.pixels[:, :count], outlines.hider[:, :count] == CLEAR
    bearing = np.angle(outlines.towards_m @ (1, 1j)) - figures.heading_rad
    noise = lasting_noise(rng, figures.person, times_s[figures.instant], 3 * count).reshape(-1, count, 3)
    # The far arm of somebody seen from the side is behind their body.
    clear[:, 7:11] &= np.sin(bearing)[:, None] * (1, -1, 1, -1) > -0.8
    shown = noise[..., 2] > np.where(clear, -1.8, 0.2)
    turned_deg = np.abs(np.angle(np.exp(1j * (bearing[:, None] - np.radians(FACE_DEG))), deg=True))
    shown[:, :5] &= turned_deg < SHOWN_DEG + 15 * noise[:, :5, 2]
    stature_px = outlines.radius_px[:, PART["chest"], None] / RADIUS[PART["chest"]]
    places = pixels + (JITTER * stature_px * np.where(clear, 1, 3))[..., None] * noise[..., :2]
    shown &= ((places >= 0) & (places <= camera.image_size)).all(axis=2)
    score = np.clip(np.where(clear, SCORE + 0.07 * noise[..., 2], 0.2 + 0.2 * noise[..., 2]), 0.05, 1)
    joints = np.where(shown[..., None], np.dstack([places.round(2), score.round(4)]), (np.nan, np.nan, 0))
    mirrored = rng.random(len(joints)) < MIRRORED
    joints[mirrored, 13:] = joints[mirrored][:, [14, 13, 16, 15]]
    return np.concatenate([joints, np.full((1, count, 3), (np.nan, np.nan, 0))])
