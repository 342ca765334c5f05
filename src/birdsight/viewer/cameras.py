"""What the page shows of a camera."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from birdsight.core import Array, Camera, Move, Verdict
from birdsight.core.poses import ahead, pose_angles

POINTS_PER_SIDE = 16
# A camera that moves at every instant is thinned, and its views are drawn with fewer points.
FINEST_STEP_S, MOST_STAYS, FEW_STAYS, COARSER = 0.2, 3000, 20, 4


def describe_camera(camera: Camera, bounds_m: Array) -> dict[str, Any]:
    verdict = camera.verdict or Verdict("given" if camera.placed else "not placed")
    travels, camera = camera.travels, replace(camera, moves=_thinned(camera.moves))
    return {
        "name": camera.name,
        "image_size": [int(side) for side in camera.image_size],
        "lens": _lens(camera),
        "time_offset_s": camera.time_offset_s,
        "verdict": asdict(verdict),
        "travels": travels,
        "moves": [{"time_s": move.time_s, "placed": move.world_from_camera is not None} for move in camera.moves],
        "stays": [_stay(camera, *stay, bounds_m) for stay in camera.stays()],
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


def _stay(camera: Camera, start_s: float, end_s: float, pose: Array, bounds_m: Array) -> dict[str, Any]:
    reach_m = float(np.linalg.norm(np.abs(bounds_m - pose[:2, 3]).max(axis=0)))
    floor_m = seen_floor_m(camera, pose, reach_m).round(2)
    corners_m = floor_m[::POINTS_PER_SIDE]
    return {
        "start_s": start_s if np.isfinite(start_s) else None,
        "end_s": end_s if np.isfinite(end_s) else None,
        "place_m": pose[:3, 3].round(3).tolist(),
        "heading_deg": np.angle(ahead(pose), deg=True).round(1),
        "pitch_deg": round(pose_angles(pose)[1], 1),
        "reach_m": round(reach_m, 1),
        "floor_m": floor_m[:: COARSER if len(camera.moves) > FEW_STAYS else 1].tolist(),
        "near_corners_m": corners_m[np.argsort(np.linalg.norm(corners_m - pose[:2, 3], axis=1))[:2]].tolist(),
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
