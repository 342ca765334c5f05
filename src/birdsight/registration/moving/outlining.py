"""Boxes redrawn round people's joints, free of a detector's margins and of what others hide."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from birdsight.association.body import EDGE_COLUMNS, PIXEL, body_edges
from birdsight.association.compiled import kernel
from birdsight.association.lifting import lift
from birdsight.core import ASSUMED_STATURE_M, Array, Sightings
from birdsight.registration.facing import sure_joints
from birdsight.registration.instant.skeletons import sharpen
from birdsight.registration.instant.spots import SCALE_SPREAD_M, SPOT


def outlined(sightings: Sightings, views: Mapping[str, Array]) -> Sightings:
    """The views are on their own floors. They may be rough, as their errors cancel on the way back to the picture."""
    if sightings.joints is None:
        return sightings
    boxes, camera = sightings.boxes.astype(float), sightings.camera
    for name, view in views.items():
        rows = np.flatnonzero(camera == sightings.cameras.index(name))
        spots, joints = np.zeros(len(rows), SPOT), sure_joints(sightings.joints[rows])
        spots["mean"] = lift(view, 0 * rows, boxes[rows]).mean
        sharp = sharpen(spots, view, 0 * rows, joints, ASSUMED_STATURE_M, SCALE_SPREAD_M)
        drawn = np.zeros((len(sharp), 4))
        _draw(view, spots["mean"][sharp], np.zeros((4, EDGE_COLUMNS)), drawn)
        drawn = np.clip(drawn, 0, np.tile((view["width"][0], view["height"][0]), 2))
        whole = (drawn[:, 2:] > drawn[:, :2]).all(axis=1)
        boxes[rows[sharp[whole]]] = drawn[whole]
    return replace(sightings, boxes=boxes)


@kernel
def _draw(view: Array, people: Array, edges: Array, boxes: Array) -> None:
    for row in range(len(people)):
        body_edges(view[0], people[row, 0], people[row, 1], people[row, 2], edges)
        for edge in range(4):
            boxes[row, edge] = edges[edge, PIXEL]
