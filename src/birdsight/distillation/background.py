"""Background subtraction for the student, by an approximate running median (McFarlane and Schofield, 1995).

It starts from the median of labelled pictures, and follows changes of exposure. Detected people are left out of both,
so somebody who keeps still is not absorbed.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from birdsight.core import Array
from birdsight.distillation.network import CELL_PX

USUAL_LEVEL, DARKEST_LEVEL, DIFFERENCE_GAIN = 110.0, 25.0, 3.0  # the pretrained weights depend on these
CLEAR_DIFFERENCE = 45  # of a cell: 15 levels in usual light, which is above noise and most shadows
SAMPLE_PX = 12  # between the pixels that measure the light
NOTABLE_GAIN = 0.03  # a smaller change would be lost in rounding
STEP_LEVELS = 4  # at each update: what was put down is absorbed in a quarter of a minute
MARGIN = 0.06  # of a box's height, for hands and feet beyond it


def difference(picture: Array, background: Array) -> Array:
    """(H, W) bytes. It is the same in dim light as in bright."""
    level = sum(cv2.mean(background[::SAMPLE_PX])) / 3
    grey = cv2.cvtColor(cv2.absdiff(picture, background), cv2.COLOR_RGB2GRAY)
    return cv2.convertScaleAbs(grey, alpha=DIFFERENCE_GAIN * USUAL_LEVEL / max(level, DARKEST_LEVEL))


def student_input(picture: Array, differs: Array) -> Array:
    return np.asarray(cv2.insertChannel(differs, cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA), 3))


def foreground(differs: Array) -> Array:
    """Bytes that mark the cells which clearly differ."""
    height, width = differs.shape
    cells = cv2.resize(differs, (2 * width // CELL_PX, 2 * height // CELL_PX))  # whole factors are the quick ones
    cells = cv2.resize(cells, (width // CELL_PX, height // CELL_PX), interpolation=cv2.INTER_AREA)
    return np.asarray(cells > CLEAR_DIFFERENCE).view(np.uint8)


def relit(background: Array, picture: Array) -> Array:
    """In the picture's exposure and white balance."""
    ours, theirs = (each[::SAMPLE_PX, ::SAMPLE_PX].reshape(-1, 3) + np.float32(2) for each in (background, picture))
    gains = np.sort(theirs / ours, axis=0)[len(ours) // 2]
    return background if abs(gains - 1).max() < NOTABLE_GAIN else cv2.transform(background, np.diag(gains))


def updated(background: Array, picture: Array, boxes: Array) -> Array:
    step = (STEP_LEVELS,) * 4
    nearer = cv2.min(cv2.max(picture, cv2.subtract(background, step)), cv2.add(background, step))  # type: ignore[call-overload]
    for where in covered(boxes):
        nearer[where] = background[where]
    return np.asarray(nearer)


def covered(boxes: Array, cell_px: int = 1) -> list[tuple[slice, slice]]:
    """The rows and columns of each box, with its margin."""
    margins = MARGIN * (boxes[:, 3:4] - boxes[:, 1:2]) * (-1, -1, 1, 1)
    corners = ((boxes[:, :4] + margins) / cell_px).clip(0).astype(int).tolist()
    return [(slice(top, bottom + 1), slice(left, right + 1)) for left, top, right, bottom in corners]


def median_background(pictures: Sequence[Array], boxes: Sequence[Array]) -> tuple[Array, Array]:
    """Of each pixel, in the pictures where no box covers it. Also marks the pixels that are always covered."""
    is_covered = np.zeros((len(pictures), *pictures[0].shape[:2]), bool)
    for mask, own in zip(is_covered, boxes, strict=True):
        for where in covered(own):
            mask[where] = True
    is_covered &= ~(is_unknown := is_covered.all(axis=0))
    # Covered pixels count as black and as white in turn, which leaves the median where it is.
    filling = (255 * (np.cumsum(is_covered, axis=0, dtype=np.uint8) % 2)).astype(np.uint8)
    ranked = [relit(picture, pictures[len(pictures) // 2]).copy() for picture in pictures]
    for picture, mask, levels in zip(ranked, is_covered, filling, strict=True):
        cv2.copyTo(cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB), mask.view(np.uint8), picture)
    middle = (len(ranked) - 1) // 2
    for rank in range(middle + 1):  # a selection sort of whole pictures is ten times quicker than NumPy's median
        for other in range(rank + 1, len(ranked)):
            ranked[rank], ranked[other] = cv2.min(ranked[rank], ranked[other]), cv2.max(ranked[rank], ranked[other])
    return ranked[middle], np.asarray(is_unknown)


def completed(medians: Sequence[tuple[Array, Array]]) -> list[Array]:
    """Where somebody stood throughout, a background takes the pixels of the nearest one in time that knows them."""
    backgrounds = []
    for index, (background, is_unknown) in enumerate(medians):
        backgrounds.append(whole := background.copy())
        for other in sorted(range(len(medians)), key=lambda other: abs(other - index)):
            if (is_filled := is_unknown & ~medians[other][1]).any():
                whole[is_filled], is_unknown = relit(medians[other][0], background)[is_filled], is_unknown & ~is_filled
    return backgrounds
