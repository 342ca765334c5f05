"""A camera's floor map: where in its picture people's feet are hidden, and where they stand on another level.

Both belong to the pixel at the foot of a box. Boxes that a shelf cuts short all end on the shelf's upper edge, and
those of people on a stage end on the stage. So the map is a nearest-neighbour regression on that pixel.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from birdsight.core import Array

NEIGHBOURS = 15  # tuned: enough to outvote a box that another person cuts short


@dataclass(frozen=True, eq=False)
class FloorMap:
    """Without samples, it is one level floor in full view."""

    samples: KDTree | None = None
    feet_hidden: Array | None = None
    level_m: Array | None = None

    @classmethod
    def of(cls, boxes: Array, feet_hidden: Array, level_m: Array) -> "FloorMap":
        return cls(KDTree(_feet(boxes)), feet_hidden, level_m) if feet_hidden.any() or level_m.any() else cls()

    def __bool__(self) -> bool:
        return self.samples is not None

    def at(self, boxes: Array) -> tuple[Array, Array]:
        """(N,) whether each box lacks its feet, and the height of the floor that its person stands on."""
        if self.samples is None or self.feet_hidden is None or self.level_m is None:
            return np.zeros(len(boxes), bool), np.zeros(len(boxes))
        nearest = self.samples.query(_feet(boxes))[1]
        return self.feet_hidden[nearest], self.level_m[nearest]


def local_medians(boxes: Array, values: Array) -> Array:
    """(K, N) of the (K, N) values round the foot of each of N boxes. NaN where most of those are."""
    if not (count := min(NEIGHBOURS, len(boxes))):
        return values
    near = np.sort(values[:, KDTree(_feet(boxes)).query(_feet(boxes), np.arange(count) + 1)[1]], axis=2)
    known = np.isfinite(near).sum(axis=2)
    return np.where(2 * known > NEIGHBOURS, np.take_along_axis(near, known[..., None] // 2, axis=2)[..., 0], np.nan)


def _feet(boxes: Array) -> Array:
    return np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]])
