"""Which of a detector's classes are people."""

import numpy as np

from birdsight.core.arrays import Array

PERSON_CLASSES = ("person", "people", "pedestrian", "human", "player", "goalkeeper", "referee")
UPRIGHT = 1.3  # a box's height over its width: people are above this, and balls and vehicles below


def numbered_person(classes: Array, boxes: Array) -> int | None:
    """People are COCO's first class, which some detectors count from 0 and others from 1. Its boxes must be upright."""
    first = 0 if (classes == 0).any() else 1
    width, height = (boxes[classes == first, 2:] - boxes[classes == first, :2]).T
    return first if 2 * np.count_nonzero(height > UPRIGHT * width) > len(width) else None
