"""masks.csv: rectangles of the cameras' pictures in which nobody is looked for, such as a mirror or a poster."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from birdsight.core import Array, Sightings, box_intersections
from birdsight.io.files import PathLike
from birdsight.io.sightings import CORNERS
from birdsight.io.tables import open_table, write_table

MASKS = "masks.csv"
MASKED_SHARE = 0.8  # of a box. Somebody who passes in front of a poster is larger than it, and stays


@dataclass(frozen=True, eq=False)
class Masks:
    camera: Array = field(default_factory=lambda: np.empty(0, str))  # (N,) names
    corners: Array = field(default_factory=lambda: np.empty((0, 4)))  # (N, 4) pixels

    def __len__(self) -> int:
        return len(self.camera)

    def applied(self, sightings: Sightings) -> Sightings:
        """Without the boxes that lie within the masks."""
        keep = np.ones(len(sightings), bool)
        for name in set(self.camera.tolist()) & set(sightings.cameras):
            rows = sightings.camera == sightings.cameras.index(name)
            boxes = sightings.boxes[rows]
            covered = box_intersections(boxes, _cells(self.corners[self.camera == name])).sum(axis=1)
            keep[rows] = covered < MASKED_SHARE * np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
        return sightings if keep.all() else sightings.keep_boxes(keep)


def _cells(corners: Array) -> Array:
    """Rectangles that cover the same area and do not overlap."""
    xs, cells = np.unique(corners[:, ::2]), []
    for left, right in pairwise(xs):
        reached = -np.inf
        for _, top, _, bottom in sorted(
            corners[(corners[:, 0] <= left) & (corners[:, 2] >= right)], key=lambda c: c[1]
        ):
            if bottom > reached:
                cells.append((left, max(top, reached), right, reached := bottom))
    return np.reshape(cells, (-1, 4))


def read_masks(path: PathLike) -> Masks:
    with open_table(path, ("camera", *CORNERS)) as table:
        camera, columns = table.text("camera"), table.numbers(CORNERS, required=CORNERS)
        corners = np.column_stack([columns[name] for name in CORNERS])
        table.refuse(camera == "", "camera is empty")
        table.refuse(np.min(corners[:, 2:] - corners[:, :2], axis=1) <= 0, "x2,y2 must be the lower right corner")
        table.refuse(np.max(corners, axis=1) <= 1, "the corners are in pixels, not in fractions of the picture")
    return Masks(camera, corners)


def write_masks(masks: Masks, path: PathLike) -> None:
    write_table({"camera": masks.camera} | dict(zip(CORNERS, masks.corners.T.round(1), strict=True)), path)
