"""Skeletons of all builds and postures, seen through many lenses from many heights, to teach LocoNet."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from birdsight.core import JOINT_NAMES, Array, Camera, Mount
from birdsight.core.poses import pose_from_angles
from birdsight.simulation.bodies import PART, body_points
from birdsight.simulation.cameras import lens
from birdsight.simulation.crowd import ADULT_STATURE_M, Figures
from birdsight.simulation.joints import JITTER, noisy_joints
from birdsight.simulation.outlines import outline

PICTURE_SIZE = (1024, 768)
HEIGHTS_M = (0.3, 6.0)
FURTHEST_M = 28.0
TOGETHER = 8  # people at one instant, who may hide each other
RESTLESS = 0.5  # share who turn their heads, lean and move their arms, as people at work do
GUESSING = 0.25  # share of pose models that give every joint, hidden or not


@dataclass(frozen=True, eq=False)
class Skeletons:
    """N people before a camera that stands at the origin and looks along y."""

    camera: Camera  # its mount is what the user believes, a little off the true pose
    joints: Array  # (N, 17, 3)
    direction: Array  # (N,) complex
    place_m: Array  # (N,) complex


def skeletons(rng: Generator, count: int) -> Skeletons:
    field_deg, height_m = rng.uniform(40, 110), np.exp(rng.uniform(*np.log(HEIGHTS_M)))
    pitch_deg = np.degrees(np.arctan2(height_m - 0.9, rng.uniform(4, 12)))
    believed = Mount(height_m, pitch_deg + rng.normal(0, 1.5), rng.normal(0, 0.7))
    optics = lens(rng, PICTURE_SIZE, field_deg, "fisheye" if field_deg > 95 else "pinhole")
    camera = Camera("c", PICTURE_SIZE, optics, pose_from_angles((0, 0, height_m), 90, pitch_deg, 0), mount=believed)

    nearest_m = 1.2 + 0.4 * height_m
    range_m = nearest_m + (FURTHEST_M - nearest_m) * rng.random(count) ** 2
    place_m = range_m * np.exp(1j * np.radians(90 + field_deg * rng.uniform(-0.5, 0.5, count)))
    figures = Figures(
        instant=np.arange(count) // TOGETHER,
        person=np.arange(count),
        xy_m=np.column_stack([place_m.real, place_m.imag]),
        heading_rad=rng.uniform(-np.pi, np.pi, count),
        strides=rng.random(count),
        speed_m_s=rng.uniform(-0.7, 1.8, count).clip(0),
        stature_m=rng.normal(*ADULT_STATURE_M, count),
    )
    pixels = camera.project(_varied(rng, figures))
    outlines = replace(outline(camera, figures, np.empty((0, 5))), pixels=pixels)
    joints = noisy_joints(rng, camera, outlines, np.zeros(count))
    stature_px = (optics.fy * figures.stature_m / np.hypot(range_m, height_m))[:, None, None]
    if rng.random() < GUESSING:
        guessed = pixels + 2 * stature_px * JITTER[:, None] * rng.standard_normal(pixels.shape)
        in_frame = ((guessed >= 0) & (guessed <= PICTURE_SIZE)).all(axis=2)
        joints[:-1][in_frame] = np.column_stack([guessed[in_frame], np.ones(in_frame.sum())])
    return Skeletons(camera, joints[:-1], np.exp(1j * figures.heading_rad), place_m)


def _varied(rng: Generator, figures: Figures) -> Array:
    """(N, 17, 3) joints in the world. The simulator's own people all have one build and look straight ahead."""
    count = len(figures.person)
    at_origin = replace(figures, xy_m=np.zeros((count, 2)), heading_rad=np.zeros(count))
    points = body_points(at_origin)[:, : len(JOINT_NAMES)]
    floor, up = points[..., 0] + 1j * points[..., 1], points[..., 2]
    restless = (rng.random((count, 1)) < RESTLESS) * rng.uniform(0.3, 1.3, (count, 1))

    def drawn(spread: float, columns: int = 1) -> Array:
        amounts: Array = restless * rng.normal(0, spread, (count, columns))
        return amounts

    face, hips = slice(0, PART["left_shoulder"]), slice(PART["left_hip"], PART["left_knee"])
    elbows, wrists = slice(PART["left_elbow"], PART["left_wrist"]), slice(PART["left_wrist"], PART["left_hip"])
    floor[:, face] *= (1 + drawn(0.12)) * np.exp(1j * drawn(0.5))
    floor[:, hips] *= 1 + np.abs(drawn(0.2))
    up[:, PART["nose"]] += drawn(0.02)[:, 0]
    raised_m = np.abs(drawn(0.15, 2))
    for part, reach in ((elbows, 0.6), (wrists, 2.0)):
        floor[:, part] += reach * (raised_m.clip(max=0.25) + 1j * drawn(0.06, 2))
        up[:, part] += reach * raised_m * rng.random((count, 2))
    above_hips_m = (up - up[:, hips].mean(axis=1, keepdims=True)).clip(0)
    floor += above_hips_m * (np.abs(drawn(0.2)) + 1j * drawn(0.05))
    floor += drawn(0.012, len(JOINT_NAMES)) + 1j * drawn(0.012, len(JOINT_NAMES))
    up += drawn(0.015, len(JOINT_NAMES))
    floor = floor * np.exp(1j * figures.heading_rad[:, None]) + (figures.xy_m @ (1, 1j))[:, None]
    return np.dstack([floor.real, floor.imag, up])
