"""Cameras with the flaws of real ones."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from birdsight.core import Camera, Lens
from birdsight.core.poses import pose_from_angles

OFF_CENTRE = 0.012  # standard deviation of the principal point, as a share of the picture's side


def lens(
    rng: Generator,
    size: tuple[int, int],
    field_deg: float,
    model: Literal["pinhole", "fisheye"] = "pinhole",
    *,
    corrected: bool = False,
) -> Lens:
    """A lens that spans about `field_deg` along the picture's longer side. A phone's is `corrected` in software."""
    half_field, half_side = np.radians(field_deg * rng.uniform(0.93, 1.07)) / 2, max(size) / 2
    distortion: tuple[float, ...]
    if model == "fisheye":
        k1, k2 = rng.uniform(-0.04, 0.02), rng.uniform(-0.004, 0.004)
        distortion = (k1, k2, 0.0, 0.0)
        focal = half_side / (half_field * (1 + k1 * half_field**2 + k2 * half_field**4))
    else:
        k1 = rng.uniform(-0.03, 0.05) if corrected else rng.uniform(-0.24, -0.05)
        k2 = k1**2 * rng.uniform(0.55, 0.9)  # above 0.45 k1², the picture never folds back
        distortion = (k1, k2, rng.normal(0, 4e-4), rng.normal(0, 4e-4), 0.0)
        edge = np.tan(half_field)
        focal = half_side / (edge * (1 + k1 * edge**2 + k2 * edge**4))
    cx, cy = np.multiply(size, 0.5 + rng.normal(0, OFF_CENTRE, 2))
    return Lens(model, float(focal), float(focal * rng.normal(1, 0.002)), float(cx), float(cy), distortion)


def aimed(
    rng: Generator,
    name: str,
    size: tuple[int, int],
    optics: Lens,
    at_m: tuple[float, float, float],
    towards_m: tuple[float, float, float],
    *,
    aim_deg: float = 3.0,
    roll_deg: float = 3.0,
) -> Camera:
    """A camera that points at a spot to within about `aim_deg`, rolled by up to `roll_deg`."""
    dx, dy, dz = np.subtract(towards_m, at_m)
    heading = np.degrees(np.arctan2(dy, dx)) + rng.normal(0, aim_deg)
    pitch = np.degrees(np.arctan2(-dz, np.hypot(dx, dy))) + rng.normal(0, aim_deg / 2)
    return Camera(name, size, optics, pose_from_angles(at_m, heading, pitch, rng.uniform(-roll_deg, roll_deg)))
