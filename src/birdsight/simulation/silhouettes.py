"""Projection and occlusion: what a camera would see of each person, before any detector errs.

The kernels are compiled, since a crowded hall has tens of millions of spheres.
"""

import math
from dataclasses import dataclass, fields

import numpy as np
from numba import njit

from birdsight.core import Array, Camera, fisheye, pinhole, run_starts
from birdsight.measurement import cached_njit
from birdsight.simulation.crowd import PARENT, RADIUS, SHARE, Crowd, Pedestrians, body_points, girth

_pinhole, _fisheye = njit(pinhole), njit(fisheye)

CLEAR, BEHIND_WALL = -1, -2

WEARER_M = 0.2  # a camera this near the top of somebody's head is theirs
BODY_REACH_M = 1.3  # no part of anybody is further from their middle


def project_spheres(camera: Camera, centres_m: Array, radius_m: Array) -> tuple[Array, Array]:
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
    for sphere in range(len(centres)):
        x, y, z = centres[sphere, 0] - eye[0], centres[sphere, 1] - eye[1], centres[sphere, 2] - eye[2]
        if z <= lens[4] * math.sqrt(x * x + y * y + z * z):
            radius[sphere] = np.nan
            continue
        k0, k1, k2, k3 = k[:4]
        u, v = _fisheye(x, y, z, k0, k1, k2, k3) if is_fisheye else _pinhole(x, y, z, k0, k1, k2, k3, k[4])
        pixels[sphere, 0], pixels[sphere, 1] = lens[0] * u + lens[2], lens[1] * v + lens[3]
        # A sphere is magnified as much as the circle through it round the lens's axis.
        radius[sphere] *= lens[0] * math.sqrt((u * u + v * v) / (x * x + y * y + 1e-18))


@cached_njit
def _half_width(height: float) -> float:
    """Of a body seen from any side, in statures, at a height in statures."""
    return 0.05 if height > 0.85 else 0.115 if height > 0.45 else 0.07


@cached_njit
def find_occluders(
    eye_m: Array, walls_m: Array, starts: Array, xy_m: Array, stature_m: Array, points: Array, occluder: Array
) -> None:
    """Marks in `occluder` (N, parts) the row of whoever hides each point. `starts` bounds each instant's rows."""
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
                        occluder[row, part] = other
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
                        occluder[row, part] = BEHIND_WALL


@dataclass(frozen=True, eq=False)
class Silhouettes:
    """N people, each in one frame of one camera, by frame."""

    people: Pedestrians
    whole: Array  # (N, 4) box of all that lies in the frame and in front of the walls; NaN if nothing does
    seen: Array  # (N, 4) box of what other people leave in view; NaN if nothing
    in_frame: Array  # (N,) share of the body that `whole` holds
    in_view: Array  # (N,) share of the body that `seen` holds
    pixels: Array  # (N, parts, 2)
    radius_px: Array  # (N, parts)
    occluder: Array  # (N, parts) row of whoever hides the part, CLEAR or BEHIND_WALL
    towards_m: Array  # (N, 2) from each person to the camera


def project_people(camera: Camera, people: Pedestrians, walls_m: Array) -> Silhouettes:
    assert camera.world_from_camera is not None and camera.lens is not None
    eye_m = camera.world_from_camera[:3, 3].copy()
    points = body_points(people)
    occluder = np.full(points.shape[:2], CLEAR)
    starts = run_starts(people.instant, people.instant.max(initial=0) + 1)
    find_occluders(eye_m, walls_m, starts, people.xy_m, people.stature_m, points, occluder)
    radius_m = RADIUS * (people.stature_m * np.sqrt(girth(people.person)))[:, None]
    pixels, radius_px = project_spheres(camera, points, radius_m)
    boxes, shares = np.full((2, len(pixels), 4), np.nan), np.zeros((2, len(pixels)))
    for index, shown in enumerate((occluder != BEHIND_WALL, occluder == CLEAR)):
        _bounding_boxes(
            pixels, radius_px, shown, np.array(camera.image_size, float), PARENT, SHARE, boxes[index], shares[index]
        )
    towards_m = eye_m[:2] - people.xy_m
    return Silhouettes(people, boxes[0], boxes[1], shares[0], shares[1], pixels, radius_px, occluder, towards_m)


def in_frustum(camera: Camera, crowd: Crowd, times_s: Array) -> Pedestrians:
    """Those who may be in the picture: a cheap test that spares posing the others."""
    assert camera.world_from_camera is not None and camera.lens is not None
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0), (0, 0.5), (1, 0.5), (0.5, 1)]) * camera.image_size
    eye_m, axis = camera.world_from_camera[:3, 3], camera.world_from_camera[:3, 2]
    reach_m = np.linalg.norm(camera.lift(corners) - eye_m[:2], axis=1).max() + BODY_REACH_M
    people = crowd.at(times_s, eye_m, reach_m if np.isfinite(reach_m) else np.inf)
    middle = np.column_stack([people.xy_m, people.stature_m / 2]) - eye_m
    distance_m = np.linalg.norm(middle, axis=1)
    widest = np.arccos(camera.lens.rays(corners)[:, 2].min())
    near = np.arccos(middle @ axis / distance_m) < widest + np.arcsin(np.minimum(BODY_REACH_M / distance_m, 1))
    near &= (np.hypot(*middle[:, :2].T) > WEARER_M) | (abs(eye_m[2] - people.stature_m) > WEARER_M)
    return Pedestrians(*(getattr(people, column.name)[near] for column in fields(Pedestrians)))


@cached_njit
def _bounding_boxes(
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
