"""A placed camera as one record that compiled loops can project through."""

import math
from typing import Any, TypeAlias

import numpy as np

from birdsight.association.compiled import inner, kernel
from birdsight.core import Array, Lens
from birdsight.core.lens import fisheye, pinhole

View: TypeAlias = Any  # one record of VIEW

# UNIFIED bends from a pinhole (bend 0) to a fisheye (about 2/3) by one number, which suits a lens that is being fitted.
PINHOLE, FISHEYE, UNIFIED = 0, 1, 2

# A box reaches past the place where somebody stands, by the foot that is nearer to the camera.
FOOT_RADIUS_M = 0.17
GIRTH = 0.15  # half the width of a box, in statures

VIEW = np.dtype(
    [
        ("rotation", "f8", (3, 3)),  # world from camera
        ("position_m", "f8", (3,)),
        ("model", "i8"),
        *((name, "f8") for name in ("fx", "fy", "cx", "cy")),
        ("distortion", "f8", (5,)),
        ("bend", "f8"),  # of the UNIFIED lens, or of the one that is most like this lens
        ("widest_rad", "f8"),
        ("widest_cot", "f8"),
        *((name, "f8") for name in ("width", "height", "foot_radius_m", "girth")),
    ],
    align=True,
)

_pinhole = inner(pinhole)
_fisheye = inner(fisheye)


def make_view(lens: Lens, image_size: tuple[int, int], world_from_camera: Array) -> Array:
    """A (1,) array of VIEW."""
    view = np.zeros(1, VIEW)
    view["rotation"], view["position_m"] = world_from_camera[:3, :3], world_from_camera[:3, 3]
    view["model"] = PINHOLE if lens.model == "pinhole" else FISHEYE
    view["fx"], view["fy"], view["cx"], view["cy"] = lens.fx, lens.fy, lens.cx, lens.cy
    view["distortion"][0, : len(lens.distortion)] = lens.distortion
    view["width"], view["height"] = image_size
    view["foot_radius_m"], view["girth"] = FOOT_RADIUS_M, GIRTH

    corners = lens.rays(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * image_size)
    widest = min(np.arccos(corners[:, 2].min()) + 0.2, 0.97 * lens.widest_rad)
    view["widest_rad"], view["widest_cot"] = widest, 1 / np.tan(widest)
    sin, cos = np.sin(0.6 * widest), np.cos(0.6 * widest)
    radius = (lens.project(np.array([sin, 0, cos]))[0] - lens.cx) / lens.fx
    view["bend"] = np.clip((sin / radius - cos) / (1 - cos), 0, 0.8)
    return view


@inner
def _through_lens(view: View, x: float, y: float, z: float) -> tuple[float, float]:
    # Past the widest angle, go on outwards instead of folding back, so that a fit can find its way in.
    nearest_z = view.widest_cot * math.sqrt(x * x + y * y + 1e-12)
    beyond = 1.0
    if z < nearest_z:
        beyond += 2 * (nearest_z - z) / math.sqrt(x * x + y * y + z * z + 1e-12)
        z = nearest_z
    k = view.distortion
    if view.model == UNIFIED:
        depth = (1 - view.bend) * z + view.bend * math.sqrt(x * x + y * y + z * z)
        a, b = x / depth, y / depth
    elif view.model == PINHOLE:
        a, b = _pinhole(x, y, z, k[0], k[1], k[2], k[3], k[4])
    else:
        a, b = _fisheye(x, y, z, k[0], k[1], k[2], k[3])
    return view.cx + view.fx * a * beyond, view.cy + view.fy * b * beyond


@inner
def project(view: View, x: float, y: float, z: float) -> tuple[float, float, float, float, float, float, float, float]:
    """A world point's pixel u, v, then the slopes of u by x, y and z, then those of v."""
    r = view.rotation
    x, y, z = x - view.position_m[0], y - view.position_m[1], z - view.position_m[2]
    a = r[0, 0] * x + r[1, 0] * y + r[2, 0] * z
    b = r[0, 1] * x + r[1, 1] * y + r[2, 1] * z
    c = r[0, 2] * x + r[1, 2] * y + r[2, 2] * z
    u, v = _through_lens(view, a, b, c)
    if view.model == UNIFIED and c > view.widest_cot * math.sqrt(a * a + b * b + 1e-12):  # the fits' hot path
        distance = math.sqrt(x * x + y * y + z * z)
        ahead, out, scale = 1 - view.bend, view.bend / distance, 1 / (c + view.bend * (distance - c))
        dx, dy, dz = ahead * r[0, 2] + out * x, ahead * r[1, 2] + out * y, ahead * r[2, 2] + out * z
        fx, fy, du, dv = scale * view.fx, scale * view.fy, scale * (u - view.cx), scale * (v - view.cy)
        ux, uy, uz = fx * r[0, 0] - du * dx, fx * r[1, 0] - du * dy, fx * r[2, 0] - du * dz
        return u, v, ux, uy, uz, fy * r[0, 1] - dv * dx, fy * r[1, 1] - dv * dy, fy * r[2, 1] - dv * dz
    step = 1e-5
    ux, vx = _through_lens(view, a + step * r[0, 0], b + step * r[0, 1], c + step * r[0, 2])
    uy, vy = _through_lens(view, a + step * r[1, 0], b + step * r[1, 1], c + step * r[1, 2])
    uz, vz = _through_lens(view, a + step * r[2, 0], b + step * r[2, 1], c + step * r[2, 2])
    return u, v, (ux - u) / step, (uy - u) / step, (uz - u) / step, (vx - v) / step, (vy - v) / step, (vz - v) / step


@inner
def rough_ray(view: View, u: float, v: float) -> tuple[float, float, float]:
    """A pixel's unit ray in the world: exact for a UNIFIED lens, and a first guess for the others."""
    a, b, bend = (u - view.cx) / view.fx, (v - view.cy) / view.fy, view.bend
    r2 = a * a + b * b
    c = (1 - bend * bend * r2) / (bend * math.sqrt(max(1 - (2 * bend - 1) * r2, 0.0)) + 1 - bend)
    length, r = math.sqrt(r2 + c * c), view.rotation
    return (
        (r[0, 0] * a + r[0, 1] * b + r[0, 2] * c) / length,
        (r[1, 0] * a + r[1, 1] * b + r[1, 2] * c) / length,
        (r[2, 0] * a + r[2, 1] * b + r[2, 2] * c) / length,
    )


@kernel
def rough_rays(view: Array, pixels: Array) -> Array:
    """(N, 2) → (N, 3), through a (1,) array of VIEW."""
    rays = np.empty((len(pixels), 3))
    for row in range(len(pixels)):
        rays[row, 0], rays[row, 1], rays[row, 2] = rough_ray(view[0], pixels[row, 0], pixels[row, 1])
    return rays
