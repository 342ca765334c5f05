"""The size at which a camera's pictures go into the detector."""

from collections.abc import Callable, Iterable

import numpy as np

from birdsight.core import Array
from birdsight.perception.detector import Detector

STRIDE_PX = 32
LEAST_AREA_PX = 250_000  # DETR's boxes lose their fit on smaller pictures, however large the people are
USUAL_AREA_PX = 600_000  # more costs time and finds few more people, unless they are small
MOST_AREA_PX = 2_100_000
MOST_ENLARGEMENT = 2.0  # past this there is no more detail to bring out
SMALL_PERSON_PX = 48  # in the detector's input: below one and a half strides, many are missed
GOOD_PERSON_PX = 64
SURE_SCORE = 0.7


def choose_input_size(
    detector: Detector, image_size: tuple[int, int], glimpses: Callable[[], Iterable[Array]]
) -> tuple[int, int]:
    """One size for the whole recording, larger than usual if the people in a few glimpses of it are small."""
    if detector.fixed_size:
        return detector.fixed_size
    area = image_size[0] * image_size[1]
    usual = np.sqrt(np.clip(area, LEAST_AREA_PX, USUAL_AREA_PX) / area)
    largest = max(usual, min(np.sqrt(MOST_AREA_PX / area), MOST_ENLARGEMENT))
    for scale in sorted({usual, largest}):
        found = [detector(picture, _scaled(image_size, scale)) for picture in glimpses()]
        heights = [box[3] - box[1] for boxes, scores in found for box in boxes[scores >= SURE_SCORE]]
        if heights:
            small = np.median(heights) * usual < SMALL_PERSON_PX
            return _scaled(image_size, min(GOOD_PERSON_PX / np.median(heights), largest) if small else usual)
    return _scaled(image_size, usual)


def _scaled(image_size: tuple[int, int], scale: float) -> tuple[int, int]:
    width, height = (max(2, round(side * scale / STRIDE_PX)) * STRIDE_PX for side in image_size)
    return width, height
