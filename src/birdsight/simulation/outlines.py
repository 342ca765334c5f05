"""What a camera would see of each person, before any detector errs."""

from dataclasses import dataclass, fields

import numpy as np

from birdsight.association.jit_cache import cached_njit
from birdsight.core import Array, Camera
from birdsight.core.arrays import run_starts
from birdsight.simulation.balls import project_balls
from birdsight.simulation.bodies import PARENT, RADIUS, SHARE, body_points, girth
from birdsight.simulation.crowd import Crowd, Figures
from birdsight.simulation.occlusion import BEHIND_WALL, CLEAR, find_hidden

BODY_REACH_M = 1.3  # no part of anybody is further from their middle


@dataclass(frozen=True, eq=False)
class Outlines:
    """N people, each in one frame of one camera, by frame."""

    figures: Figures
    whole: Array  # (N, 4) box of all that lies in the frame and in front of the walls; NaN if nothing does
    seen: Array  # (N, 4) box of what other people leave in view; NaN if nothing
    in_frame: Array  # (N,) share of the body that `whole` holds
    in_view: Array  # (N,) share of the body that `seen` holds
    pixels: Array  # (N, parts, 2)
    radius_px: Array  # (N, parts)
    hider: Array  # (N, parts) row of whoever hides the part, CLEAR or BEHIND_WALL
    towards_m: Array  # (N, 2) from each person to the camera


def outline(camera: Camera, figures: Figures, walls_m: Array) -> Outlines:
    assert camera.world_from_camera is not None and camera.lens is not None
    eye_m = camera.world_from_camera[:3, 3].copy()
    points = body_points(figures)
    hider = np.full(points.shape[:2], CLEAR)
    starts = run_starts(figures.instant, figures.instant.max(initial=0) + 1)
    find_hidden(eye_m, walls_m, starts, figures.xy_m, figures.stature_m, points, hider)
    radius_m = RADIUS * (figures.stature_m * np.sqrt(girth(figures.person)))[:, None]
    pixels, radius_px = project_balls(camera, points, radius_m)
    boxes, shares = np.full((2, len(pixels), 4), np.nan), np.zeros((2, len(pixels)))
    for index, shown in enumerate((hider != BEHIND_WALL, hider == CLEAR)):
        _bound(pixels, radius_px, shown, np.array(camera.image_size, float), PARENT, SHARE, boxes[index], shares[index])
    return Outlines(
        figures, boxes[0], boxes[1], shares[0], shares[1], pixels, radius_px, hider, eye_m[:2] - figures.xy_m
    )


def near_view(camera: Camera, crowd: Crowd, times_s: Array) -> Figures:
    """Those who may be in the picture: a cheap test that spares posing the others."""
    assert camera.world_from_camera is not None and camera.lens is not None
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0), (0, 0.5), (1, 0.5), (0.5, 1)]) * camera.image_size
    eye_m, axis = camera.world_from_camera[:3, 3], camera.world_from_camera[:3, 2]
    reach_m = np.linalg.norm(camera.lift(corners) - eye_m[:2], axis=1).max() + BODY_REACH_M
    figures = crowd.at(times_s, eye_m, reach_m if np.isfinite(reach_m) else np.inf)
    middle = np.column_stack([figures.xy_m, figures.stature_m / 2]) - eye_m
    distance_m = np.linalg.norm(middle, axis=1)
    widest = np.arccos(camera.lens.rays(corners)[:, 2].min())
    near = np.arccos(middle @ axis / distance_m) < widest + np.arcsin(np.minimum(BODY_REACH_M / distance_m, 1))
    return Figures(*(getattr(figures, column.name)[near] for column in fields(Figures)))


@cached_njit
def _bound(
    pixels: Array, radius_px: Array, shown: Array, size: Array, parent: Array, share: Array, boxes: Array, shares: Array
) -> None:
    """The box round the shown parts within the frame. A limb that crosses the frame's edge counts up to the edge."""
    for row in range(len(pixels)):
        x1, y1, x2, y2 = np.inf, np.inf, -np.inf, -np.inf
        for part in range(len(parent)):
            if not shown[row, part]:
                continue
            x, y, radius = pixels[row, part, 0], pixels[row, part, 1], radius_px[row, part]
            inside = 0 <= x <= size[0] and 0 <= y <= size[1]
            if inside:
                shares[row] += share[part]
                x1, y1, x2, y2 = min(x1, x - radius), min(y1, y - radius), max(x2, x + radius), max(y2, y + radius)
            to_x, to_y = pixels[row, parent[part], 0], pixels[row, parent[part], 1]
            if inside == (0 <= to_x <= size[0] and 0 <= to_y <= size[1]) or not shown[row, parent[part]]:
                continue
            if not inside:
                x, y, to_x, to_y = to_x, to_y, x, y
            if to_x == to_x:  # not NaN: the lens sees it
                reach_x = (min(max(to_x, 0.0), size[0]) - x) / (to_x - x) if to_x != x else 1.0
                reach_y = (min(max(to_y, 0.0), size[1]) - y) / (to_y - y) if to_y != y else 1.0
                x, y = x + min(reach_x, reach_y) * (to_x - x), y + min(reach_x, reach_y) * (to_y - y)
                x1, y1, x2, y2 = min(x1, x), min(y1, y), max(x2, x), max(y2, y)
        if shares[row] > 0:
            boxes[row, 0], boxes[row, 1] = max(x1, 0.0), max(y1, 0.0)
            boxes[row, 2], boxes[row, 3] = min(x2, size[0]), min(y2, size[1])
