"""Low pictures go into the detector in pairs, one above the other.

DETR was trained on inputs at least 480 pixels high. On lower ones it reports people twice and puts their heads too low,
however large they are. Stacking two pictures cures that as enlarging each would, at half the cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from birdsight.core import Array
from birdsight.perception.detector import Detector, resized

SAME_BOX = 0.15  # of a box's height: two boxes whose edges all agree so well hold the same person
AT_EDGE = 0.01  # of the picture's height


@dataclass(frozen=True)
class InputSize:
    size: tuple[int, int]  # of each picture
    stacked: int = 1  # how many pictures go in at once: one or two
    slip: float = 0.0  # how much lower boxes come out in the lower picture, as a share of its height


def find_people(detector: Detector, pictures: Sequence[Array], input_size: InputSize) -> list[tuple[Array, Array]]:
    """Each picture's boxes and scores, from one pass over at most `stacked` pictures of one size."""
    if input_size.stacked == 1:
        return [detector(pictures[0], input_size.size)]
    width, height = input_size.size
    stack = np.vstack([resized(picture, input_size.size) for picture in (pictures[0], pictures[-1])])
    boxes, scores = detector(stack, (width, 2 * height))
    shares = boxes / (2 * [width, height])
    lower = shares[:, 1::2].mean(axis=1) >= 1
    rows = shares[:, 1::2] - lower[:, None]
    inside = np.abs(rows - 0.5) < 0.5 - AT_EDGE  # a person who is cut by the frame stays so
    shares[:, 1::2] = (rows - inside * (lower[:, None] - 0.5) * input_size.slip).clip(0, 1)
    boxes = (shares * np.tile(pictures[0].shape[1::-1], 2)).round(2)
    whole = boxes[:, 3] > boxes[:, 1]
    return [(boxes[whole & own], scores[whole & own]) for own in (~lower, lower)[: len(pictures)]]


def slips_px(upper: Array, lower: Array) -> Array:
    """How much lower each person came out below than above, from the boxes of one picture stacked on itself."""
    differences = lower - upper[:, None]
    same = np.abs(differences).max(axis=2, initial=0) < SAME_BOX * (upper[:, 3] - upper[:, 1])[:, None]
    return np.asarray(differences[same][:, 1::2].mean(axis=1))
