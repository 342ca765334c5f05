"""What the page shows of a camera."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from birdsight.core import Array, Camera, Move, Verdict
from birdsight.core.poses import ahead

POINTS_PER_SIDE = 16
# A camera that moves at every instant is thinned, and its views are drawn with fewer points.
FINEST_STEP_S, MOST_STAYS, FEW_STAYS, COARSER = 0.2, 3000, 20, 4
SAME_TILT, SAME_HEIGHT_M = np.radians(3), 0.15  # poses that differ by less share one outline of their view


def describe_camera(camera: Camera, bounds_m: Array, time_s: float) -> dict[str, Any]:
    verdict = camera.verdict or Verdict("given" if camera.placed else "not placed")
    travels, camera = camera.travels, replace(camera, moves=_thinned(camera.moves))
    told = [move for move in camera.moves if not travels or move.world_from_camera is None]
    return {
        "name": camera.name,
        "image_size": [int(side) for side in camera.image_size],
        "lens": _lens(camera),
        "time_offset_s": camera.clock_offset_s(time_s),
        "verdict": asdict(verdict),
        "travels": travels,
        "moves": [{"time_s": move.time_s, "placed": move.world_from_camera is not None} for move in told],
        **_stays(camera, bounds_m),
    }


def _thinned(moves: tuple[Move, ...]) -> tuple[Move, ...]:
    """Every loss and every return is kept."""
    if len(moves) <= FEW_STAYS:
        return moves
    times_s, lost = np.array([(move.time_s, move.world_from_camera is None) for move in moves]).T
    ticks = (times_s + 1e-6) // max(FINEST_STEP_S, np.ptp(times_s) / MOST_STAYS)
    keep = (np.diff(lost, prepend=-1) != 0) | ((np.diff(ticks, prepend=-np.inf) != 0) & (lost == 0))
    return tuple(moves[index] for index in np.flatnonzero(keep))


def _lens(camera: Camera) -> dict[str, Any] | None:
    if camera.lens is None:
        return None
    sides = camera.lens.rays(np.array([(0, camera.lens.cy), (camera.image_size[0], camera.lens.cy)]))
    return {"model": camera.lens.model, "field_deg": np.degrees(np.arccos(sides[:, 2]).sum())}


def _stays(camera: Camera, bounds_m: Array) -> dict[str, Any]:
    """A stay is its start, end, x, y, z, heading, pitch and the number of its view. `page/cameras.js` reads them."""
    if not (stays := camera.stays()):
        return {"stays": [], "views": []}
    starts_s, ends_s, poses = map(np.array, zip(*stays, strict=True))
    many = len(stays) > FEW_STAYS
    likeness = (poses[:, 2] / (SAME_TILT, SAME_TILT, SAME_TILT, SAME_HEIGHT_M)).round() if many else poses[:, 2]
    _, firsts, views = np.unique(likeness, axis=0, return_index=True, return_inverse=True)
    reach_m = float(np.linalg.norm(np.abs(bounds_m - np.median(poses[:, :2, 3], axis=0)).max(axis=0)))
    angles = [np.angle([ahead(pose) for pose in poses]), np.arcsin(np.clip(-poses[:, 2, 2], -1, 1))]
    times_s = (np.ma.masked_invalid(each.round(3)) for each in (starts_s, ends_s))  # with None for no end
    columns = *times_s, *poses[:, :3, 3].round(3).T, *np.degrees(angles).round(1), views.ravel()
    return {
        "stays": list(zip(*(column.tolist() for column in columns), strict=True)),
        "views": [_view(camera, poses[first], reach_m, COARSER if many else 1) for first in firsts],
    }


def _view(camera: Camera, pose: Array, reach_m: float, stride: int) -> dict[str, Any]:
    """The floor that it sees, in metres ahead of it and to its left."""
    floor = (seen_floor_m(camera, pose, reach_m) - pose[:2, 3]) @ (1, 1j) / ahead(pose)
    floor_m = np.column_stack([floor.real, floor.imag]).round(2)
    corners_m = floor_m[::POINTS_PER_SIDE]
    return {
        "reach_m": round(reach_m, 1),
        "floor_m": floor_m[::stride].tolist(),
        "near_corners_m": corners_m[np.argsort(np.linalg.norm(corners_m, axis=1))[:2]].tolist(),
    }


def seen_floor_m(camera: Camera, pose: Array, reach_m: float) -> Array:
    """(N, 2) the picture's border laid on the floor, no further from the camera than `reach_m`."""
    assert camera.lens is not None
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * camera.image_size
    border = np.linspace(corners, np.roll(corners, -1, axis=0), POINTS_PER_SIDE, endpoint=False, axis=1).reshape(-1, 2)
    rays = camera.lens.rays(border) @ pose[:3, :3].T
    level = np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-9)
    range_m = np.minimum(abs(pose[2, 3]) * level / np.maximum(-rays[:, 2], 1e-9), reach_m)
    outline: Array = pose[:2, 3] + rays[:, :2] * (range_m / level)[:, None]
    return outline
