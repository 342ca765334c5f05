"""Which of the floor the cameras watch now: a count is known only where a running camera could see somebody.

Fields of view ignore walls, as they do on the map.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from birdsight.analytics import Shapes
from birdsight.core import ASSUMED_STATURE_M, Array, Camera, Rig
from birdsight.live.state import NO_RIG, Snapshot

# In sight of running cameras; partly in sight of lost ones alone; in sight of none.
Watch: TypeAlias = Literal["watched", "blind", "unseen"]

HEIGHTS_M = ASSUMED_STATURE_M * np.array([0.1, 0.5, 0.9])  # somebody is in a picture if one of these is
SMALLEST_PX = 20  # the stature below which no detector finds people
SAMPLES_ACROSS = 12  # of a shape
BLIND_SHARE = 0.05  # of a shape: the edges of the views are not known better
FINDING_S = 1.0  # for the tracker to find people again, once a camera is back


def present_cameras(snapshot: Snapshot) -> dict[str, Camera]:
    """Every camera that has been described, with its present pose alone."""
    return _posed(snapshot.rig or NO_RIG)[0] | {camera.name: camera for camera in snapshot.moving}


@lru_cache(maxsize=2)
def _posed(rig: Rig) -> tuple[dict[str, Camera], dict[str, Camera]]:
    """With their present poses, and with the last that they had."""
    present = {each.name: replace(each, world_from_camera=each.pose_at(math.inf), moves=()) for each in rig.cameras}
    last = {c.name: replace(c, world_from_camera=stay[2], moves=()) for c in rig.cameras for stay in c.stays()[-1:]}
    return present, last


def working_and_down(snapshot: Snapshot) -> tuple[list[Camera], list[Camera]]:
    """The cameras that are running and placed, and the others where they last stood."""
    present, links = present_cameras(snapshot), {state.name: state.link for state in snapshot.cameras}
    working = {name: each for name, each in present.items() if each.placed and links.get(name) == "running"}
    known = _posed(snapshot.rig or NO_RIG)[1] | {each.name: each for each in snapshot.moving if each.placed}
    return list(working.values()), [each for name, each in known.items() if name in links and name not in working]


def in_sight(cameras: Iterable[Camera], xy_m: Array, level: Array) -> Array:
    """(N,) whether any of these placed cameras would show somebody who stands there, on the level of that name."""
    seen = np.zeros(len(xy_m), bool)
    bodies_m = np.dstack(np.broadcast_arrays(xy_m[:, :1], xy_m[:, 1:], HEIGHTS_M))
    for camera in cameras if len(xy_m) else ():
        assert camera.lens is not None and camera.world_from_camera is not None
        pixels, range_m = camera.project(bodies_m), np.linalg.norm(xy_m - camera.world_from_camera[:2, 3], axis=1)
        is_near = range_m * SMALLEST_PX <= camera.lens.fx * ASSUMED_STATURE_M
        seen |= (
            is_near
            & (level == camera.level.name)
            & np.any(np.all((pixels >= 0) & (pixels <= camera.image_size), axis=2), axis=1)
        )
    return seen


class Coverage:
    """Of zones and lines, each as a grid of places."""

    def __init__(self, shapes: Shapes) -> None:
        samples = [_samples_m(shape) for shape in shapes.values()]
        self._names, self._places_m = list(shapes), np.vstack([np.empty((0, 2)), *samples])
        self._owner = np.repeat(np.arange(len(samples)), [len(each) for each in samples])
        self._level = np.array(list(shapes.levels.values()), str)[self._owner]
        self._seen: dict[Camera, Array] = {}
        self._blind_s = np.full(len(samples), -math.inf)

    def watches(self, snapshot: Snapshot) -> dict[str, Watch]:
        working, down = working_and_down(snapshot)
        self._seen = {
            c: self._seen[c] if c in self._seen else in_sight([c], self._places_m, self._level) for c in working + down
        }
        none = np.zeros(len(self._owner), bool)
        seen, missed = (np.any([none, *(self._seen[camera] for camera in each)], axis=0) for each in (working, down))
        watched, lost = (np.bincount(self._owner, each, len(self._names)) for each in (seen, missed & ~seen))
        is_blind = lost > BLIND_SHARE * (watched + lost)
        self._blind_s = np.where(is_blind, snapshot.time_s, np.minimum(self._blind_s, snapshot.time_s))
        is_blind = snapshot.time_s < self._blind_s + FINDING_S
        return {
            name: "blind" if blind else "watched" if count else "unseen"
            for name, blind, count in zip(self._names, is_blind, watched, strict=True)
        }


def _samples_m(shape: BaseGeometry) -> Array:
    shares = (np.arange(SAMPLES_ACROSS) + 0.5) / SAMPLES_ACROSS
    if not shape.area:
        return shapely.get_coordinates([shape.interpolate(share, normalized=True) for share in shares])
    low_m, high_m = np.reshape(shape.bounds, (2, 2))
    grid_m = low_m + np.dstack(np.meshgrid(shares, shares)).reshape(-1, 2) * (high_m - low_m)
    inside_m = grid_m[shapely.contains_xy(shape, *grid_m.T)]
    return inside_m if len(inside_m) >= SAMPLES_ACROSS else _samples_m(shape.boundary)
