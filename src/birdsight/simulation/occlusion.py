"""Which parts of whom a camera cannot see."""

import math

from birdsight.association.jit_cache import cached_njit
from birdsight.core import Array

CLEAR, BEHIND_WALL = -1, -2


@cached_njit
def _half_width(height: float) -> float:
    """Of a body seen from any side, in statures, at a height in statures."""
    return 0.05 if height > 0.85 else 0.115 if height > 0.45 else 0.07


@cached_njit
def find_hidden(
    eye_m: Array, walls_m: Array, starts: Array, xy_m: Array, stature_m: Array, points: Array, hider: Array
) -> None:
    """Marks in `hider` (N, parts) the row of whoever hides each point. `starts` bounds each instant's rows."""
    for instant in range(len(starts) - 1):
        for row in range(starts[instant], starts[instant + 1]):
            to_x, to_y = xy_m[row, 0] - eye_m[0], xy_m[row, 1] - eye_m[1]
            range_m = math.sqrt(to_x * to_x + to_y * to_y)
            for other in range(starts[instant], starts[instant + 1]):
                x, y = xy_m[other, 0] - eye_m[0], xy_m[other, 1] - eye_m[1]
                along = x * to_x + y * to_y
                if other == row or not 0 < along < range_m**2 or abs(x * to_y - y * to_x) > 0.8 * range_m:
                    continue
                for part in range(points.shape[1]):
                    ray_x, ray_y = points[row, part, 0] - eye_m[0], points[row, part, 1] - eye_m[1]
                    length2 = ray_x * ray_x + ray_y * ray_y + 1e-9
                    share = (x * ray_x + y * ray_y) / length2
                    height = (eye_m[2] + share * (points[row, part, 2] - eye_m[2])) / stature_m[other]
                    half_width_m = _half_width(height) * stature_m[other]
                    if 0 < share < 1 and height < 1 and (x * ray_y - y * ray_x) ** 2 < half_width_m**2 * length2:
                        hider[row, part] = other
            for wall in range(len(walls_m)):
                x, y = walls_m[wall, 0] - eye_m[0], walls_m[wall, 1] - eye_m[1]
                run_x, run_y = walls_m[wall, 2] - walls_m[wall, 0], walls_m[wall, 3] - walls_m[wall, 1]
                offset = x * run_y - y * run_x
                if offset * (offset - (to_x * run_y - to_y * run_x)) > 0:
                    continue  # the person and the camera are on the same side
                for part in range(points.shape[1]):
                    ray_x, ray_y = points[row, part, 0] - eye_m[0], points[row, part, 1] - eye_m[1]
                    cross = ray_x * run_y - ray_y * run_x + 1e-12
                    height_m = eye_m[2] + offset / cross * (points[row, part, 2] - eye_m[2])
                    if 0 <= (x * ray_y - y * ray_x) / cross <= 1 and height_m < walls_m[wall, 4]:
                        hider[row, part] = BEHIND_WALL
