"""Balls through a lens, in one compiled pass: a crowded hall has tens of millions."""

import math

import numpy as np
from numba import njit

from birdsight.association.jit_cache import cached_njit
from birdsight.core import Array, Camera
from birdsight.core.lens import fisheye, pinhole

_pinhole, _fisheye = njit(pinhole), njit(fisheye)


def project_balls(camera: Camera, centres_m: Array, radius_m: Array) -> tuple[Array, Array]:
    """(..., 3) centres and (...) radii → their pixels and radii in pixels, NaN where the lens cannot see."""
    assert camera.world_from_camera is not None and camera.lens is not None
    lens, pose = camera.lens, camera.world_from_camera
    turned_m = centres_m.reshape(-1, 3) @ pose[:3, :3]
    pixels, radius_px = np.full((*radius_m.shape, 2), np.nan), radius_m.copy()
    numbers = np.array([lens.fx, lens.fy, lens.cx, lens.cy, np.cos(lens.widest_rad)])
    eye_m, distortion = pose[:3, 3] @ pose[:3, :3], np.array(lens.distortion, float)
    _project(turned_m, eye_m, numbers, lens.model == "fisheye", distortion, pixels.reshape(-1, 2), radius_px.ravel())
    return pixels, radius_px


@cached_njit
def _project(centres: Array, eye: Array, lens: Array, is_fisheye: bool, k: Array, pixels: Array, radius: Array) -> None:
    for ball in range(len(centres)):
        x, y, z = centres[ball, 0] - eye[0], centres[ball, 1] - eye[1], centres[ball, 2] - eye[2]
        if z <= lens[4] * math.sqrt(x * x + y * y + z * z):
            radius[ball] = np.nan
            continue
        u, v = (
            _fisheye(x, y, z, k[0], k[1], k[2], k[3]) if is_fisheye else _pinhole(x, y, z, k[0], k[1], k[2], k[3], k[4])
        )
        pixels[ball, 0], pixels[ball, 1] = lens[0] * u + lens[2], lens[1] * v + lens[3]
        # A ball is magnified as much as the circle through it round the lens's axis.
        radius[ball] *= lens[0] * math.sqrt((u * u + v * v) / (x * x + y * y + 1e-18))
