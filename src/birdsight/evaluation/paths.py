"""How far cameras are off at each instant, as the graph-registration paper measures it: with no alignment."""

import numpy as np

from birdsight.core import Array, Rig
from birdsight.core.poses import ahead

SAME_TIME_S = 1e-3  # files round their times


def path_errors(found: Rig, true: Rig, times_s: Array) -> Array:
    """(T, C, 2) metres and degrees, by the true cameras' names, as seen from the first that is placed at each time.

    NaN for that camera, and for those that are not placed.
    """
    names = sorted(true.names)
    place, way = np.stack([_paths(rig, names, times_s) for rig in (found, true)], axis=1)
    instant, root = np.arange(len(times_s)), np.isfinite(place.sum(axis=0)).argmax(axis=1)
    place, way = (
        (place - place[:, instant, root, None]) * way[:, instant, root, None].conj(),
        way * way[:, instant, root, None].conj(),
    )
    errors = np.stack([abs(place[0] - place[1]), abs(np.angle(way[0] * way[1].conj(), deg=True))], axis=-1)
    errors[instant, root] = np.nan
    return errors


def score_paths(found: Rig, true: Rig, times_s: Array) -> dict[str, float]:
    errors = path_errors(found, true, times_s).reshape(-1, 2)
    errors = errors[np.isfinite(errors[:, 0])]
    scores = {"placed_percent": 100 * len(errors) / max(len(times_s) * (len(true.cameras) - 1), 1)}
    for unit, column in zip(("m", "deg"), errors.T if len(errors) else (), strict=False):
        scores |= {f"mean_{unit}": float(column.mean()), f"median_{unit}": float(np.median(column))}
    return scores


def _paths(rig: Rig, names: list[str], times_s: Array) -> Array:
    """(2, T, C) places and directions."""
    paths = np.full((2, len(times_s), len(names)), np.nan, complex)
    for camera in rig.cameras:
        for instant, time_s in enumerate(times_s.tolist() if camera.name in names else ()):
            if (pose := camera.pose_at(time_s + SAME_TIME_S)) is not None:
                paths[:, instant, names.index(camera.name)] = complex(*pose[:2, 3]), ahead(pose)
    return paths
