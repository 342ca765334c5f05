"""The box that a camera draws round a standing person, and how far real boxes stray from it.

A body is three upright ellipsoids: feet, trunk and head. Its box is theirs, so the model holds for rolled, steep and
fisheye views, where the bottom of a box is not the feet.
"""

import math

import numpy as np

from birdsight.association.compiled import inner
from birdsight.association.views import View, project
from birdsight.core import Array

# The columns of a (4, EDGE_COLUMNS) array, whose rows are a box's left, top, right and bottom edges.
PIXEL = 0
BY_X, BY_Y, BY_Z = 1, 2, 3  # slopes of the pixel as the body moves
BY_STATURE, BY_FOOT_RADIUS, BY_GIRTH = 4, 5, 6
PART_HEIGHT_M = 7  # of the ellipsoid that makes the edge
EDGE_COLUMNS = 8

FEET, TRUNK, HEAD = 0, 1, 2
PART_CENTRES = (0.0, 0.66, 0.935)  # in statures
PART_HALF_HEIGHTS = (0.0, 0.17, 0.065)
HEAD_RADIUS = 0.058

EDGE_NOISE = np.array(
    [0.035, 0.014, 0.035, 0.025]
)  # standard deviations, as shares of the person's size in the picture
PIXEL_NOISE = 0.0012  # and as a share of the picture's diagonal, since detectors work at a fixed resolution
BORDER = 0.012  # an edge this near the border, as a share of the picture, may have been cut by it


@inner
def body_edges(view: View, x: float, y: float, stature: float, edges: Array) -> None:
    """Fills `edges` with the box of a person, which may reach outside the picture."""
    for part in (TRUNK, FEET, HEAD):
        z, half_height = PART_CENTRES[part] * stature, PART_HALF_HEIGHTS[part] * stature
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
                edges[edge, BY_STATURE] = 0.0 if part == FEET else (edges[edge, BY_Z] * z + reach) / stature
                edges[edge, BY_FOOT_RADIUS] = by_radius if part == FEET else 0.0
                edges[edge, BY_GIRTH] = by_radius * stature if part == TRUNK else 0.0
                edges[edge, PART_HEIGHT_M] = z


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
