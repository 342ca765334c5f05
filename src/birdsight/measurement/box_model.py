"""The measurement model of a bounding box, with its Jacobian, and its inverse by Gauss-Newton.

A body is three upright ellipsoids, each projected to first order about its centre. Its box is theirs, so the model
holds for rolled, steep and fisheye views, where the bottom of a box is not the feet. `lift` turns each box into a
Gaussian over a person's place and stature.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array, Lens, fisheye, pinhole
from birdsight.measurement import human
from birdsight.measurement.human import FEET, HEAD, HEAD_RADIUS, PART_CENTRES, PART_HALF_HEIGHTS, TRUNK
from birdsight.measurement.jit import inner, kernel

# UNIFIED bends from a pinhole (bend 0) to a fisheye (about 2/3) by one number, which suits a lens that is being fitted.
PINHOLE, FISHEYE, UNIFIED = 0, 1, 2

# The columns of a (4, EDGE_COLUMNS) array, whose rows are a box's left, top, right and bottom edges: the pixel, its
# Jacobian by six numbers, and the height of the ellipsoid that makes the edge.
PIXEL, BY_X, BY_Y, BY_Z, BY_STATURE, BY_FOOT_RADIUS, BY_GIRTH, PART_HEIGHT_M, EDGE_COLUMNS = range(9)

FARTHEST_M = 300.0  # keeps a box that says nothing about its range from making the fit singular
MOST_ITERATIONS = 8
CONVERGED_CHI2 = 0.05  # a step's squared length, in standard deviations

# Tuned. Fusion learns each camera's own bias and variance on top of these.
EDGE_NOISE = np.array([0.035, 0.014, 0.035, 0.025])  # standard deviations, as shares of the person's size in pixels
PIXEL_NOISE = 0.0012  # and as a share of the picture's diagonal, since detectors work at a fixed resolution
BORDER = 0.012  # an edge this near the border, as a share of the picture, may have been cut by it

View: TypeAlias = Any  # one record of VIEW: a placed camera that compiled loops can project through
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
    view["foot_radius_m"], view["girth"] = human.FOOT_RADIUS_M, human.GIRTH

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
    """A world point's pixel u, v, then the Jacobian of u by x, y and z, then that of v."""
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


@kernel
def project_points(view: Array, points: Array) -> Array:
    """(N, 3) → (N, 2), through a (1,) array of VIEW."""
    pixels = np.empty((len(points), 2))
    for row in range(len(points)):
        pixels[row, 0], pixels[row, 1] = project(view[0], points[row, 0], points[row, 1], points[row, 2])[:2]
    return pixels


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


@inner
def body_edges(view: View, x: float, y: float, floor: float, stature: float, edges: Array) -> None:
    """Fills `edges` with the box of a person who stands at the height `floor`. It may reach outside the picture."""
    for part in (TRUNK, FEET, HEAD):
        z, half_height = floor + PART_CENTRES[part] * stature, PART_HALF_HEIGHTS[part] * stature
        radius = view.foot_radius_m if part == FEET else stature * (view.girth if part == TRUNK else HEAD_RADIUS)
        u, v, ux, uy, uz, vx, vy, vz = project(view, x, y, z)
        dx, dy, dz = x - view.position_m[0], y - view.position_m[1], z - view.position_m[2]
        distance2 = dx * dx + dy * dy + dz * dz + 1e-6
        for axis in range(2):
            centre, gx, gy, gz = (u, ux, uy, uz) if axis == 0 else (v, vx, vy, vz)
            across, limit = (v, view.height) if axis == 0 else (u, view.width)
            if part != TRUNK and not -0.05 * limit < across < 1.05 * limit:
                continue  # a part that the picture leaves out does not widen the box
            level2 = gx * gx + gy * gy
            extent = math.sqrt(radius * radius * level2 + (half_height * gz) ** 2 + 1e-12)
            for side in range(2):
                edge, reach = axis + 2 * side, extent * (2 * side - 1)
                if part != TRUNK and (centre + reach - edges[edge, PIXEL]) * reach <= 0:
                    continue
                shrink = reach / distance2
                by_radius = radius * level2 / reach
                edges[edge, PIXEL] = centre + reach
                edges[edge, BY_X] = gx - shrink * dx
                edges[edge, BY_Y] = gy - shrink * dy
                edges[edge, BY_Z] = gz - shrink * dz
                edges[edge, BY_STATURE] = (
                    0.0 if part == FEET else edges[edge, BY_Z] * PART_CENTRES[part] + reach / stature
                )
                edges[edge, BY_FOOT_RADIUS] = by_radius if part == FEET else 0.0
                edges[edge, BY_GIRTH] = by_radius * stature if part == TRUNK else 0.0
                edges[edge, PART_HEIGHT_M] = z


@kernel
def draw_boxes(view: Array, people: Array) -> Array:
    """(N, 3) places and statures → (N, 4) boxes, through a (1,) array of VIEW."""
    boxes, edges = np.zeros((len(people), 4)), np.zeros((4, EDGE_COLUMNS))
    for row in range(len(people)):
        body_edges(view[0], people[row, 0], people[row, 1], 0.0, people[row, 2], edges)
        for edge in range(4):
            boxes[row, edge] = edges[edge, PIXEL]
    return boxes


@inner
def is_cut(view: View, edge: int, pixel: float) -> bool:
    limit = view.width if edge % 2 == 0 else view.height
    return bool(pixel < BORDER * limit if edge < 2 else pixel > (1 - BORDER) * limit)


@inner
def edge_error(view: View, box: Array, edge: int, expected: float) -> tuple[float, float]:
    """How far an edge is from where it is expected, in pixels, and one over its standard deviation.

    An edge at the border says only that the body reaches that far. If the body does, both numbers are 0.
    """
    seen = box[edge]
    if is_cut(view, edge, seen):
        seen = min(max(seen, 0.0), view.width if edge % 2 == 0 else view.height)
        if (expected - seen) * (edge - 1.5) > 0:
            return 0.0, 0.0
    width, height = box[2] - box[0], box[3] - box[1]
    size = max(width, height, 2.5 * min(width, height))  # the shorter side still tells, if cut or seen from above
    floor2 = PIXEL_NOISE**2 * (view.width**2 + view.height**2)
    return seen - expected, 1 / math.sqrt((EDGE_NOISE[edge] * size) ** 2 + floor2)


@inner
def shared_area(boxes: Array, one: int, other: int) -> float:
    """Of two rows of (N, 4) corners, for compiled loops."""
    width = min(boxes[one, 2], boxes[other, 2]) - max(boxes[one, 0], boxes[other, 0])
    height = min(boxes[one, 3], boxes[other, 3]) - max(boxes[one, 1], boxes[other, 1])
    return float(max(width, 0.0) * max(height, 0.0))


class Lifted(NamedTuple):
    mean: Array  # (N, 3) x, y and stature, in metres
    covariance: Array  # (N, 3, 3), with the prior on stature in it; long along the ray
    misfit: Array  # (N,) χ² of the edges and the stature: about 2 for a person, large for a box that nobody could fill


def lift(
    views: Array,
    view: Array,
    boxes: Array,
    stature_m: float = ASSUMED_STATURE_M,
    stature_spread_m: float = human.STATURE_SPREAD_M,
    *,
    feet_hidden: bool | Array = False,
    floor_m: float | Array = 0.0,
) -> Lifted:
    """`view` (N,) picks each box's record of `views`. With `feet_hidden`, the body may reach below its box."""
    lifted = Lifted(np.empty((len(boxes), 3)), np.empty((len(boxes), 3, 3)), np.empty(len(boxes)))
    view, boxes = np.ascontiguousarray(view, np.int64), np.ascontiguousarray(boxes, np.float64)
    feet = np.full(len(boxes), feet_hidden, bool), np.full(len(boxes), floor_m, float)
    _lift(views, view, boxes, float(stature_m), float(stature_spread_m), feet, lifted)
    return lifted


@inner
def invert_symmetric(m: Array, inverse: Array) -> None:
    """Of a 3×3 matrix, read from its upper triangle."""
    a, b, c, d, e, f = m[0, 0], m[0, 1], m[0, 2], m[1, 1], m[1, 2], m[2, 2]
    scale = 1 / (a * (d * f - e * e) + b * (c * e - b * f) + c * (b * e - c * d))
    inverse[0, 0] = (d * f - e * e) * scale
    inverse[1, 1] = (a * f - c * c) * scale
    inverse[2, 2] = (a * d - b * b) * scale
    inverse[0, 1] = inverse[1, 0] = (c * e - b * f) * scale
    inverse[0, 2] = inverse[2, 0] = (b * e - c * d) * scale
    inverse[1, 2] = inverse[2, 1] = (b * c - a * e) * scale


@inner
def _first_guess(view: View, box: Array, stature: float, feet_hidden: bool) -> tuple[float, float]:
    """Along the ray through the box's middle, as far as the box's size suggests."""
    u, v = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    x, y, z = rough_ray(view, u, v)
    left, top = rough_ray(view, box[0], v), rough_ray(view, u, box[1])
    wide = 2 * math.sqrt((left[0] - x) ** 2 + (left[1] - y) ** 2 + (left[2] - z) ** 2)
    tall = 2 * math.sqrt((top[0] - x) ** 2 + (top[1] - y) ** 2 + (top[2] - z) ** 2)
    distance = stature * (math.sqrt(max(1 - z * z, 0.0)) + 0.2 * abs(z)) / max(wide, tall, 1e-4)
    if feet_hidden or is_cut(view, 1, box[1]) or is_cut(view, 3, box[3]):
        distance = min(distance, 0.36 * stature / max(min(wide, tall), 1e-4))
    return view.position_m[0] + distance * x, view.position_m[1] + distance * y


@kernel
def _lift(
    views: Array, view_of: Array, boxes: Array, usual_stature: float, spread: float, feet: Any, lifted: Lifted
) -> None:
    (mean, covariance, misfit), edges, information = lifted, np.empty((4, EDGE_COLUMNS)), np.empty((3, 3))
    for row in range(len(boxes)):
        view, box, inverse = views[view_of[row]], boxes[row], covariance[row]
        feet_hidden, floor = feet[0][row], feet[1][row]
        x, y = _first_guess(view, box, usual_stature, feet_hidden)
        stature = usual_stature
        for _ in range(MOST_ITERATIONS):
            body_edges(view, x, y, floor, stature, edges)
            information[0, 0] = information[1, 1] = 1 / FARTHEST_M**2
            information[0, 1] = information[0, 2] = information[1, 2] = 0.0
            information[2, 2] = 1 / spread**2
            gx, gy, gs = 0.0, 0.0, (usual_stature - stature) / spread**2
            chi2 = gs * (usual_stature - stature)
            for edge in range(4):
                error, weight = edge_error(view, box, edge, edges[edge, PIXEL])
                if feet_hidden and edge == 3 and error < 0:
                    continue
                error *= weight
                jx, jy, js = weight * edges[edge, BY_X], weight * edges[edge, BY_Y], weight * edges[edge, BY_STATURE]
                information[0, 0] += jx * jx
                information[0, 1] += jx * jy
                information[0, 2] += jx * js
                information[1, 1] += jy * jy
                information[1, 2] += jy * js
                information[2, 2] += js * js
                gx, gy, gs, chi2 = gx + jx * error, gy + jy * error, gs + js * error, chi2 + error * error
            invert_symmetric(information, inverse)
            dx = inverse[0, 0] * gx + inverse[0, 1] * gy + inverse[0, 2] * gs
            dy = inverse[1, 0] * gx + inverse[1, 1] * gy + inverse[1, 2] * gs
            ds = inverse[2, 0] * gx + inverse[2, 1] * gy + inverse[2, 2] * gs
            gain = dx * gx + dy * gy + ds * gs
            # Size goes with one over the distance, so a long step would overshoot.
            longest = 0.2 + 0.35 * math.hypot(x - view.position_m[0], y - view.position_m[1])
            share = min(1.0, longest / (math.hypot(dx, dy) + 1e-9))
            x, y = x + share * dx, y + share * dy
            stature = min(max(stature + share * ds, 0.3 * usual_stature), 1.7 * usual_stature)
            misfit[row] = chi2 - gain * share * (2 - share)
            if gain < CONVERGED_CHI2:
                break
        mean[row, 0], mean[row, 1], mean[row, 2] = x, y, stature
