"""How a camera's pictures go into the detector: as small as its people allow, since time grows with the area."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from birdsight.core import Array
from birdsight.perception.detector import Detector, resized

STRIDE_PX = 32
# On a smaller input DETR reports people twice, however large they are. Two small pictures side by side cure that as
# well as enlarging each does, at half the cost.
LEAST_AREA_PX = 200_000
WIDEST_ABREAST = 1.5  # the aspect ratio above which a pair would be wider than anything it was trained on
USUAL_AREA_PX = 600_000  # more costs time and finds few more people, unless most are small
MOST_AREA_PX = 2_100_000
AREA_PER_PERSON_PX = 10_000  # a crowd needs room to be told apart
MOST_ENLARGEMENT = 2.0  # past this there is no more detail to bring out
GOOD_PERSON_PX = 64  # two strides of the detector's input; below one and a half, many are missed
SMALLER_PEOPLE_PERCENT = 20
SURE_SCORE = 0.7
FEWEST_PEOPLE = 5  # in all glimpses together, to trust that no smaller ones come


@dataclass(frozen=True)
class InputSize:
    size: tuple[int, int]  # of each picture
    abreast: int = 1  # how many pictures go in side by side


def choose_input_size(
    detector: Detector, image_size: tuple[int, int], glimpses: Callable[[], Iterable[Array]]
) -> InputSize:
    """One size for the whole recording, from the people in a few glimpses of it."""
    if detector.fixed_size:
        return InputSize(detector.fixed_size)
    area = image_size[0] * image_size[1]
    pairs = area < LEAST_AREA_PX and image_size[0] <= WIDEST_ABREAST * image_size[1]
    least = np.sqrt(max(area, LEAST_AREA_PX / 2) / area if pairs else LEAST_AREA_PX / area)
    usual = max(least, min(np.sqrt(USUAL_AREA_PX / area), 1))
    largest = max(least, min(np.sqrt(MOST_AREA_PX / area), MOST_ENLARGEMENT))
    for scale in sorted({usual, largest}):
        size = _scaled(image_size, scale, pairs)
        found = [seen for picture in glimpses() for seen in find_people(detector, [picture], size)]
        heights = [(boxes[:, 3] - boxes[:, 1])[scores >= SURE_SCORE] for boxes, scores in found]
        if len(everybody := np.concatenate([[], *heights])):
            smaller_px, typical_px = np.percentile(everybody, [SMALLER_PEOPLE_PERCENT, 50])
            roomy = np.sqrt(np.median([len(one) for one in heights]) * AREA_PER_PERSON_PX / area)
            wanted = max(min(GOOD_PERSON_PX / smaller_px, usual), GOOD_PERSON_PX / typical_px, roomy)
            lowest = least if len(everybody) >= FEWEST_PEOPLE else usual
            return _scaled(image_size, np.clip(wanted, lowest, largest), pairs)
    return _scaled(image_size, usual, pairs)


def find_people(detector: Detector, pictures: Sequence[Array], input_size: InputSize) -> list[tuple[Array, Array]]:
    """Each picture's boxes and scores, from one pass over at most `abreast` pictures of one size."""
    (width, height), abreast = input_size.size, input_size.abreast
    if abreast == 1:
        return [detector(pictures[0], input_size.size)]
    filled = [*pictures, *pictures[-1:] * (abreast - len(pictures))]
    boxes, scores = detector(np.hstack([resized(one, input_size.size) for one in filled]), (abreast * width, height))
    place = boxes[:, ::2].mean(axis=1) // width
    shares = ((boxes - np.outer(place, [width, 0, width, 0])) / (2 * [width, height])).clip(0, 1)
    boxes = (shares * np.tile(pictures[0].shape[1::-1], 2)).round(2)
    return [(boxes[place == index], scores[place == index]) for index in range(len(pictures))]


def _scaled(image_size: tuple[int, int], scale: float, pairs: bool) -> InputSize:
    width, height = (max(2, round(side * scale / STRIDE_PX)) * STRIDE_PX for side in image_size)
    return InputSize((width, height), 2 if pairs and width * height < 0.9 * LEAST_AREA_PX else 1)
