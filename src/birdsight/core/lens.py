"""OpenCV's pinhole and fisheye lens models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from birdsight.core.arrays import Array, as_numbers

WIDEST_RAD = {"pinhole": np.radians(85), "fisheye": np.radians(115)}
TANGENTIAL_ROUNDS = 8


# The two formulas take numbers or arrays, so that compiled loops can share them.
def pinhole(x: Any, y: Any, z: Any, k1: float, k2: float, p1: float, p2: float, k3: float) -> tuple[Any, Any]:
    a, b = x / z, y / z
    r2 = a * a + b * b
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    return (
        a * radial + 2 * p1 * a * b + p2 * (r2 + 2 * a * a),
        b * radial + 2 * p2 * a * b + p1 * (r2 + 2 * b * b),
    )


def fisheye(x: Any, y: Any, z: Any, k1: float, k2: float, k3: float, k4: float) -> tuple[Any, Any]:
    r = np.sqrt(x * x + y * y + 1e-24)
    angle = np.arctan2(r, z)
    a2 = angle * angle
    scale = angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4)))) / r
    return x * scale, y * scale


@dataclass(frozen=True)
class Lens:
    """`distortion` is (k1, k2, p1, p2, k3) for a pinhole and (k1, k2, k3, k4) for a fisheye."""

    model: Literal["pinhole", "fisheye"]
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...]

    @classmethod
    def ideal(
        cls, image_size: tuple[int, int], focal_px: float, model: Literal["pinhole", "fisheye"] = "pinhole"
    ) -> "Lens":
        width, height = image_size
        return cls(model, focal_px, focal_px, width / 2, height / 2, (0.0,) * (5 if model == "pinhole" else 4))

    @property
    def widest_rad(self) -> float:
        """The angle from the axis past which the polynomial folds back and means nothing."""
        return float(self._profile[0][-1])

    def project(self, points: Array) -> Array:
        """(..., 3) points in the camera's frame → (..., 2) pixels, NaN where the lens cannot see."""
        points = as_numbers(points, "Points are rows of x, y, z", 3)
        visible = points[..., 2] > np.cos(self.widest_rad) * np.linalg.norm(points, axis=-1)
        normalised = self._normalised(np.where(visible[..., None], points, np.nan))
        pixels: Array = normalised * (self.fx, self.fy) + (self.cx, self.cy)
        return pixels

    def rays(self, pixels: Array) -> Array:
        """(..., 2) pixels → (..., 3) unit rays in the camera's frame, no wider than `widest_rad`."""
        wanted = (as_numbers(pixels, "Pixels are rows of u, v", 2) - (self.cx, self.cy)) / (self.fx, self.fy)
        aim, rays = wanted, self._radial_rays(wanted)
        if self.model == "pinhole" and any(self.distortion[2:4]):
            for _ in range(TANGENTIAL_ROUNDS):
                aim = aim + wanted - self._normalised(rays)
                rays = self._radial_rays(aim)
        return rays

    def _normalised(self, points: Array) -> Array:
        formula = pinhole if self.model == "pinhole" else fisheye
        return np.stack(formula(points[..., 0], points[..., 1], points[..., 2], *self.distortion), axis=-1)

    def _radial_rays(self, normalised: Array) -> Array:
        angles, radii = self._profile
        radius = np.linalg.norm(normalised, axis=-1, keepdims=True)
        angle = np.interp(radius, radii, angles)
        return np.concatenate([normalised / np.maximum(radius, 1e-12) * np.sin(angle), np.cos(angle)], axis=-1)

    @cached_property
    def _profile(self) -> tuple[Array, Array]:
        """Angles from the axis and their radii in the picture, as far as the radius grows."""
        angles = np.linspace(0, WIDEST_RAD[self.model], 8192)
        right = np.stack([np.sin(angles), np.zeros_like(angles), np.cos(angles)], axis=-1)
        # Tangential terms are the same on both sides, so they cancel.
        radii = (self._normalised(right) - self._normalised(right * (-1, 1, 1)))[:, 0] / 2
        growing = np.logical_and.accumulate(np.diff(radii, prepend=-1) > 0)
        return angles[growing], radii[growing]
