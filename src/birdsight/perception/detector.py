"""Person detection by any of transformers' detection models, such as DETR (Carion et al., 2020), and its input size.

Time grows with the input's area, so each camera gets the smallest input that its people allow. DETR was trained on
inputs at least 480 pixels high. On lower ones it reports people twice and puts their heads too low, however large they
are. So low pictures go in as pairs, one above the other, which cures that as enlarging each would, at half the cost.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.special import expit

from birdsight.core import Array, InputError
from birdsight.perception.runtime.checkpoint import find_checkpoint
from birdsight.perception.runtime.inference import load_network

LOWEST_SCORE = 0.3  # doubtful boxes are kept: the other cameras confirm or refute them
PERSON_LABELS = ("person", "pedestrian", "human", "people")
SAME_BOX = 0.15  # of a box's height: two boxes whose edges all agree so well hold the same person
AT_EDGE = 0.01  # of the picture's height: a box that ends nearer to the edge is cut by it

STRIDE_PX = 32  # of a ResNet's last stage
LOWEST_ALONE_PX = 448  # one stride under DETR's lowest training size. Lower pictures are stacked
LEAST_AREA_PX = 200_000  # DETR's boxes lose their fit on a smaller input, however large the people are
USUAL_AREA_PX = 600_000  # more costs time and finds few more people, unless most are small
MOST_AREA_PX = 2_100_000  # 1080p
AREA_PER_PERSON_PX = 10_000  # a crowd needs room to be told apart
MOST_ENLARGEMENT = 2.0  # past this there is no more detail to bring out
GOOD_PERSON_PX = 2 * STRIDE_PX  # below one and a half strides, many are missed
SMALLER_PEOPLE_PERCENT = 20  # the percentile of people's heights that should reach that
SAME_SCALE = 0.1  # a smaller change is within what other samples would have shown
MOST_SAMPLES, SAMPLE_EVERY_S = 6, 8.0  # pictures to choose by. Sooner, much the same people stand in the same places
SURE_SCORE, FEWEST_PEOPLE = 0.7, 5  # so many boxes this sure, in all samples together, are trusted


class Detector:
    def __init__(self, name: str, device: str = "auto") -> None:
        checkpoint = find_checkpoint(name)
        labels = checkpoint.config.get("id2label") or {}
        self._people = [int(index) for index, label in labels.items() if label.lower() in PERSON_LABELS]
        if not self._people:
            raise InputError(f"The model {name} has no class named person, so it cannot be the detector.")
        self._classes = len(labels)
        self._network = load_network(checkpoint, "detection", device)
        self.fixed_size, self.workers = checkpoint.fixed_size, self._network.workers

    def __call__(self, picture: Array, input_size: tuple[int, int]) -> tuple[Array, Array]:
        """(N, 4) corners in the picture's own pixels and (N,) scores, the surest first."""
        logits, shapes = (output[0].astype(float) for output in self._network(resized(picture, input_size)[None]))
        scores = self._person_scores(logits)
        limits = np.tile(picture.shape[1::-1], 2)
        corners = np.hstack([shapes[:, :2] - shapes[:, 2:] / 2, shapes[:, :2] + shapes[:, 2:] / 2])
        boxes = (corners.clip(0, 1) * limits).round(2)
        kept = np.flatnonzero((scores >= LOWEST_SCORE) & (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1))
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        return boxes[kept], scores[kept].round(4)

    def _person_scores(self, logits: Array) -> Array:
        if logits.shape[1] == self._classes:  # each class is judged alone
            return np.asarray(expit(logits[:, self._people].max(axis=1)))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))  # the classes compete, and the last is "nothing"
        best = odds[:, :-1].max(axis=1) / odds.sum(axis=1)
        return np.where(np.isin(odds[:, :-1].argmax(axis=1), self._people), best, 0.0)


def resized(picture: Array, size: tuple[int, int]) -> Array:
    shrinks = size[0] * size[1] < picture.shape[0] * picture.shape[1]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


@dataclass(frozen=True)
class InputSize:
    size: tuple[int, int]  # of each picture
    stacked: int = 1  # how many pictures go in at once: one or two
    row_bias: float = 0.0  # how much lower boxes come out in the lower picture, as a share of its height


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
    shares[:, 1::2] = (rows - inside * (lower[:, None] - 0.5) * input_size.row_bias).clip(0, 1)
    boxes = (shares * np.tile(pictures[0].shape[1::-1], 2)).round(2)
    whole = boxes[:, 3] > boxes[:, 1]
    return [(boxes[whole & own], scores[whole & own]) for own in (~lower, lower)[: len(pictures)]]


def _row_biases_px(upper: Array, lower: Array) -> Array:
    """How much lower each person came out below than above, from the boxes of one picture stacked on itself."""
    differences = lower - upper[:, None]
    same = np.abs(differences).max(axis=2, initial=0) < SAME_BOX * (upper[:, 3] - upper[:, 1])[:, None]
    return np.asarray(differences[same][:, 1::2].mean(axis=1))


def choose_input_size(
    detector: Detector, image_size: tuple[int, int], samples: Callable[[], Iterable[Array]]
) -> InputSize:
    """One size for the whole recording, from the people in a few samples of it."""
    if detector.fixed_size:
        return InputSize(detector.fixed_size)
    area, is_landscape = image_size[0] * image_size[1], image_size[0] >= image_size[1]
    least = np.sqrt(np.clip(area, LEAST_AREA_PX / (2 if is_landscape else 1), LEAST_AREA_PX) / area)
    usual = max(least, min(np.sqrt(USUAL_AREA_PX / area), 1))
    largest = max(least, min(np.sqrt(MOST_AREA_PX / area), MOST_ENLARGEMENT))
    for scale in sorted({usual, largest}):
        tried = _scaled(image_size, scale)
        detections = _sure_boxes(detector, samples(), tried)
        heights = [found[0][:, 3] - found[0][:, 1] for found in detections]
        if len(everybody := np.concatenate([[], *heights])):
            smaller_px, typical_px = np.percentile(everybody, [SMALLER_PEOPLE_PERCENT, 50])
            for_crowd = np.sqrt(np.median([len(one) for one in heights]) * AREA_PER_PERSON_PX / area)
            wanted = max(min(GOOD_PERSON_PX / smaller_px, usual), GOOD_PERSON_PX / typical_px, for_crowd)
            wanted = np.clip(wanted, least if len(everybody) >= FEWEST_PEOPLE else usual, largest)
            chosen = tried if abs(wanted / scale - 1) < SAME_SCALE else _scaled(image_size, wanted)
            if chosen.stacked == 1:
                return chosen
            detections = detections if chosen == tried else _sure_boxes(detector, samples(), chosen)
            biases = np.concatenate([_row_biases_px(*found) for found in detections]) / image_size[1]
            return replace(chosen, row_bias=round(float(np.median(biases)), 4) if len(biases) >= FEWEST_PEOPLE else 0.0)
    return _scaled(image_size, usual)


def _sure_boxes(detector: Detector, pictures: Iterable[Array], size: InputSize) -> list[list[Array]]:
    """For each picture, what it gives in each place of the stack."""
    detections = (find_people(detector, [picture] * size.stacked, size) for picture in pictures)
    return [[boxes[scores >= SURE_SCORE] for boxes, scores in found] for found in detections]


def _scaled(image_size: tuple[int, int], scale: float) -> InputSize:
    width, height = (max(2, round(side * scale / STRIDE_PX)) * STRIDE_PX for side in image_size)
    return InputSize((width, height), 2 if height < LOWEST_ALONE_PX else 1)
