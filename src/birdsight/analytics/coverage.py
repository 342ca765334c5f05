"""Coverage: a figure is known only where and while a camera that gave pictures could see somebody.

Fields of view ignore walls, as they do on the map.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from birdsight.analytics.shapes import Shapes
from birdsight.core import ASSUMED_STATURE_M, Array, Camera, Rig

HEIGHTS_M = ASSUMED_STATURE_M * np.array([0.1, 0.5, 0.9])  # somebody is in a picture if one of these is
SMALLEST_PX = 20  # the stature below which no detector finds people
SAMPLES_ACROSS = 12  # of a shape
BLIND_SHARE = 0.05  # of a shape: the edges of the views are not known better
SLIVER_S = 1.0  # the cameras' first and last frames differ by less, so less is neither a gap nor a recording
MOST_POSES = 200  # that stand for the path of a camera that moves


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


class Sight:
    """What cameras see of some places. It remembers each camera's view for as long as that camera is asked about."""

    def __init__(self, xy_m: Array, level: Array) -> None:
        self._xy_m, self._level, self._views = xy_m, level, dict[Camera, Array]()

    def seen_and_lost(self, working: list[Camera], down: list[Camera]) -> tuple[Array, Array]:
        """(N,) the places in sight of a working camera, and those in sight of the others alone."""
        known = self._views
        self._views = {c: known[c] if c in known else in_sight([c], self._xy_m, self._level) for c in working + down}
        none = np.zeros(len(self._xy_m), bool)
        seen, missed = (np.any([none, *(self._views[camera] for camera in each)], axis=0) for each in (working, down))
        return seen, missed & ~seen


class ShapeSight:
    """The same of zones and lines, each as a grid of places."""

    def __init__(self, shapes: Shapes) -> None:
        samples = [_samples_m(shape) for shape in shapes.values()]
        self._count, self._owner = len(samples), np.repeat(np.arange(len(samples)), [len(each) for each in samples])
        level = np.array(list(shapes.levels.values()), str)[self._owner]
        self._sight = Sight(np.vstack([np.empty((0, 2)), *samples]), level)

    def seen_and_blind(self, working: list[Camera], down: list[Camera]) -> tuple[Array, Array]:
        """(S,) whether a working camera sees some of each shape, and whether too much of it is lost."""
        seen, lost = (np.bincount(self._owner, each, self._count) for each in self._sight.seen_and_lost(working, down))
        return seen > 0, lost > BLIND_SHARE * (seen + lost)


def _samples_m(shape: BaseGeometry) -> Array:
    shares = (np.arange(SAMPLES_ACROSS) + 0.5) / SAMPLES_ACROSS
    if not shape.area:
        return shapely.get_coordinates([shape.interpolate(share, normalized=True) for share in shares])
    low_m, high_m = np.reshape(shape.bounds, (2, 2))
    grid_m = low_m + np.dstack(np.meshgrid(shares, shares)).reshape(-1, 2) * (high_m - low_m)
    inside_m = grid_m[shapely.contains_xy(shape, *grid_m.T)]
    return inside_m if len(inside_m) >= SAMPLES_ACROSS else _samples_m(shape.boundary)


@dataclass(frozen=True, eq=False)
class Watched:
    """When something was in sight: in some of the stretches between the same sorted times."""

    edges_s: Array
    during: Array  # (len(edges_s) - 1,)

    def before_s(self, time_s: Array) -> Array:
        """How long it had been watched by each time."""
        return np.asarray(np.interp(time_s, self.edges_s, np.append(0, np.cumsum(self.during * np.diff(self.edges_s)))))

    def at(self, time_s: Array) -> Array:
        return np.asarray(np.pad(self.during, 1)[np.searchsorted(self.edges_s, time_s, "right")])

    def gaps_s(self) -> Array:
        """(N, 2) the stretches in which it was not."""
        gaps_s = self.edges_s[np.diff(np.pad(~self.during, 1))].reshape(-1, 2)
        return np.asarray(gaps_s[gaps_s[:, 1] - gaps_s[:, 0] >= SLIVER_S])


class Recording:
    """Which cameras worked in each stretch of `span_s`, and how they stood.

    `recorded` has each camera's (N, 2) stretches with pictures. Those under the name "" hold for all cameras.
    """

    def __init__(self, rig: Rig, recorded: Mapping[str, Array], span_s: tuple[float, float]) -> None:
        stretches = {camera: recorded.get(camera.name, recorded.get("", np.empty((0, 2)))) for camera in rig.cameras}
        stays = {camera: _thinned(camera) for camera, own in stretches.items() if len(own) and camera.stays()}
        times_s = [
            np.array(span_s),
            *(own.ravel() for own in recorded.values()),
            *(each.ravel() for each, _ in stays.values()),
        ]
        edges_s = np.unique(np.clip(np.concatenate(times_s), *span_s))
        middles_s, self._poses = (edges_s[1:] + edges_s[:-1]) / 2, [poses for _, poses in stays.values()]
        works = np.array([_holds(stretches[c], middles_s) & _holds(own, middles_s) for c, (own, _) in stays.items()])
        pose = [(np.searchsorted(own[:, 0], middles_s) - 1).clip(0) for own, _ in stays.values()]
        states = np.transpose(2 * np.array(pose, int) + works).reshape(len(middles_s), len(stays))
        self._states, self._state = np.unique(states, axis=0, return_inverse=True)
        running = works if stays else [_holds(own, middles_s) for own in recorded.values()]
        self.anywhere = Watched(edges_s, np.any([np.zeros(len(middles_s), bool), *running], axis=0))

    def _cameras(self) -> Iterator[tuple[list[Camera], list[Camera]]]:
        """In each state: those that work, and the others where they last stood."""
        for state in self._states.tolist():
            cameras = [(poses[each // 2], each % 2) for poses, each in zip(self._poses, state, strict=True)]
            yield [each for each, works in cameras if works], [each for each, works in cameras if not works]

    def of_shapes(self, shapes: Shapes, visited: Iterable[str]) -> dict[str, Watched]:
        """A shape that was `visited` outside all known views counts as watched whenever any camera works."""
        sight = ShapeSight(shapes)
        judged = np.reshape(
            [sight.seen_and_blind(*each) for each in self._cameras()], (len(self._states), 2, len(shapes))
        )
        during = (judged[:, 0].astype(bool) & ~judged[:, 1].astype(bool))[self._state]
        others = set(visited if self._poses else shapes)
        return {
            name: self.anywhere if name in others and not is_known else Watched(self.anywhere.edges_s, own)
            for name, own, is_known in zip(shapes, during.T, judged.sum(axis=(0, 1)), strict=True)
        }

    def seconds_in_sight(self, xy_m: Array, level: str) -> Array:
        """(N,) for each place."""
        sight, total_s = Sight(xy_m, np.full(len(xy_m), level)), np.zeros(len(xy_m))
        lasts_s = np.bincount(self._state, np.diff(self.anywhere.edges_s) * self.anywhere.during, len(self._states))
        for cameras, length_s in zip(self._cameras(), lasts_s, strict=True):
            total_s += length_s * (sight.seen_and_lost(*cameras)[0] if self._poses else 1)
        return total_s


def _thinned(camera: Camera) -> tuple[Array, list[Camera]]:
    """(N, 2) the stretches in which it is placed, and the camera as it stands in each."""
    stays = camera.stays()
    step = -(-len(stays) // MOST_POSES)
    poses = [replace(camera, world_from_camera=pose, moves=()) for _, _, pose in stays[::step]]
    return np.array([(stays[i][0], stays[i : i + step][-1][1]) for i in range(0, len(stays), step)]), poses


def _holds(stretches_s: Array, time_s: Array) -> Array:
    starts_s, ends_s = np.sort(stretches_s, axis=0).T
    return np.asarray(np.searchsorted(starts_s, time_s, "right") > np.searchsorted(ends_s, time_s, "right"))
