"""What is drawn into a camera's picture: the floor's grid and the people, both from the map."""

import math
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, Tracks

GRID_STEPS_M = (1, 2, 5, 10, 20, 50, 100)
MOST_GRID_LINES = 40
POINTS_PER_LINE = 65
RING_M, RING_POINTS = 0.3, 16
LONGEST_STEP_S = 1.0  # people are not drawn across a longer gap between instants


@dataclass(frozen=True, eq=False)
class Marks:
    """In the camera's pixels."""

    grid: list[Array]  # (K, 2) lines
    person: Array  # (N,) each one's rank among the ids, far people first
    rings: Array  # (N, RING_POINTS, 2) on the floor round them
    heads: Array  # (N, 2)


class Marker:
    def __init__(self, tracks: Tracks, bounds_m: Array) -> None:
        self.ids, person = np.unique(tracks.id, return_inverse=True)
        self._tracks = replace(tracks, id=person)
        self._instants_s, starts = np.unique(tracks.time_s, return_index=True)
        self._starts = np.append(starts, len(tracks))
        self.step_m = next((m for m in GRID_STEPS_M if np.ptp(bounds_m, axis=0).max() <= m * MOST_GRID_LINES), 1000)
        (left, bottom), (right, top) = (np.array([np.floor, np.ceil][i](bounds_m[i] / self.step_m)) for i in (0, 1))
        ends = [((x, bottom, 0), (x, top, 0)) for x in np.arange(left, right + 1)]
        ends += [((left, y, 0), (right, y, 0)) for y in np.arange(bottom, top + 1)]
        from_m, to_m = np.moveaxis(np.array(ends) * self.step_m, 1, 0)
        self.grid_m = np.linspace(from_m, to_m, POINTS_PER_LINE, axis=1)

    def people_at(self, time_s: float) -> Tracks:
        """With ranks for ids. Those in the nearest instant, each on the way to their place in the other."""
        after = int(np.searchsorted(self._instants_s, time_s))
        around = [index for index in (after - 1, after) if 0 <= index < len(self._instants_s)]
        around.sort(key=lambda index: abs(self._instants_s[index] - time_s))
        if not around or abs(self._instants_s[around[0]] - time_s) > LONGEST_STEP_S / 2:
            return self._tracks[:0]
        near, far = (self._tracks[self._starts[index] : self._starts[index + 1]] for index in (around[0], around[-1]))
        xy_m, step_s = near.xy_m.copy(), far.time_s[0] - near.time_s[0]
        if 0 < abs(step_s) <= LONGEST_STEP_S:
            _, own, other = np.intersect1d(near.id, far.id, assume_unique=True, return_indices=True)
            xy_m[own] += (far.xy_m[other] - xy_m[own]) * (time_s - near.time_s[0]) / step_s
        return replace(near, xy_m=xy_m)

    def trails(self, from_s: float, to_s: float) -> Tracks:
        return self._tracks[slice(*np.searchsorted(self._tracks.time_s, [from_s, to_s]))]

    def marks(self, camera: Camera, time_s: float) -> Marks | None:
        """None while the camera is off the map."""
        pose = camera.pose_at(time_s)
        if pose is None or camera.lens is None:
            return None
        camera, people, size = replace(camera, world_from_camera=pose), self.people_at(time_s), camera.image_size
        people = people[np.argsort(-np.linalg.norm(people.xy_m - pose[:2, 3], axis=1))]
        feet_m = np.column_stack([people.xy_m, np.zeros(len(people))])
        angles = np.linspace(0, 2 * math.pi, RING_POINTS, endpoint=False)
        rings = camera.project(feet_m[:, None] + RING_M * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))
        heads = camera.project(feet_m + np.array([0, 0, ASSUMED_STATURE_M]))
        shown = _within(heads, size, 0) | _within(rings, size, 0).any(axis=1)
        shown &= _within(heads, size, 2) & _within(rings, size, 2).all(axis=1)
        grid = []
        for line in camera.project(self.grid_m):
            edges = np.flatnonzero(np.diff(_within(line, size, 0.5), prepend=False, append=False)).reshape(-1, 2)
            grid += [line[start:end] for start, end in edges if end - start > 1]
        return Marks(grid, people.id[shown], rings[shown], heads[shown])


def _within(pixels: Array, size: tuple[int, int], slack: float) -> Array:
    return np.asarray((np.abs(pixels / size - 0.5) <= 0.5 + slack).all(axis=-1))
