"""The size at which a camera's pictures go into the detector: as small as its people allow, since area is time."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from birdsight.core import Array
from birdsight.perception.detector import Detector
from birdsight.perception.stacking import InputSize, find_people, slips_px

STRIDE_PX = 32
LOWEST_ALONE_PX = 448  # lower pictures are stacked
LEAST_AREA_PX = 200_000  # DETR's boxes lose their fit on a smaller input, however large the people are
USUAL_AREA_PX = 600_000  # more costs time and finds few more people, unless most are small
MOST_AREA_PX = 2_100_000
AREA_PER_PERSON_PX = 10_000  # a crowd needs room to be told apart
MOST_ENLARGEMENT = 2.0  # past this there is no more detail to bring out
GOOD_PERSON_PX = 64  # two strides of the detector's input; below one and a half, many are missed
SMALLER_PEOPLE_PERCENT = 20
SAME_SCALE = 0.1  # a smaller change is within what other glimpses would have shown
SURE_SCORE = 0.7
FEWEST_PEOPLE = 5  # in all glimpses together, to trust what they show


def choose_input_size(
    detector: Detector, image_size: tuple[int, int], glimpses: Callable[[], Iterable[Array]]
) -> InputSize:
    """One size for the whole recording, from the people in a few glimpses of it."""
    if detector.fixed_size:
        return InputSize(detector.fixed_size)
    area, is_landscape = image_size[0] * image_size[1], image_size[0] >= image_size[1]
    least = np.sqrt(np.clip(area, LEAST_AREA_PX / (2 if is_landscape else 1), LEAST_AREA_PX) / area)
    usual = max(least, min(np.sqrt(USUAL_AREA_PX / area), 1))
    largest = max(least, min(np.sqrt(MOST_AREA_PX / area), MOST_ENLARGEMENT))
    for scale in sorted({usual, largest}):
        tried = _scaled(image_size, scale)
        looks = _sure_boxes(detector, glimpses(), tried)
        heights = [found[0][:, 3] - found[0][:, 1] for found in looks]
        if len(everybody := np.concatenate([[], *heights])):
            smaller_px, typical_px = np.percentile(everybody, [SMALLER_PEOPLE_PERCENT, 50])
            roomy = np.sqrt(np.median([len(one) for one in heights]) * AREA_PER_PERSON_PX / area)
            wanted = max(min(GOOD_PERSON_PX / smaller_px, usual), GOOD_PERSON_PX / typical_px, roomy)
            wanted = np.clip(wanted, least if len(everybody) >= FEWEST_PEOPLE else usual, largest)
            chosen = tried if abs(wanted / scale - 1) < SAME_SCALE else _scaled(image_size, wanted)
            if chosen.stacked == 1:
                return chosen
            looks = looks if chosen == tried else _sure_boxes(detector, glimpses(), chosen)
            slips = np.concatenate([slips_px(*found) for found in looks]) / image_size[1]
            return replace(chosen, slip=round(float(np.median(slips)), 4)) if len(slips) >= FEWEST_PEOPLE else chosen
    return _scaled(image_size, usual)


def _sure_boxes(detector: Detector, pictures: Iterable[Array], size: InputSize) -> list[list[Array]]:
    """For each picture, what it gives in each place of the stack."""
    looks = (find_people(detector, [picture] * size.stacked, size) for picture in pictures)
    return [[boxes[scores >= SURE_SCORE] for boxes, scores in found] for found in looks]


def _scaled(image_size: tuple[int, int], scale: float) -> InputSize:
    width, height = (max(2, round(side * scale / STRIDE_PX)) * STRIDE_PX for side in image_size)
    return InputSize((width, height), 2 if height < LOWEST_ALONE_PX else 1)
