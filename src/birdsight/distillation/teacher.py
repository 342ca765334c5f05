"""The general detector as a teacher, with a second look at the people whom a student claims and it has missed.

At the size that a whole recording allows, it takes many small people for birds or for nothing. So the disputed places
are enlarged and laid side by side in one more picture.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from birdsight.core import Array, box_intersections, box_iou
from birdsight.distillation.student import Answer
from birdsight.perception import Detector, InputSize, find_people

SURE_SCORE, LIKELY_SCORE = 0.9, 0.6
SAME_PERSON_IOU = 0.45  # the general detector is no steadier than this on small people
NEAR_SHARE = (
    0.3  # of a box: if another covers so much of it, the two disagree on a shape and not on somebody's presence
)
TILE_PX, FILLED = (128, 160), 0.7  # at least; and the share of a tile that a box fills


class Sample(NamedTuple):
    picture: Array
    boxes: Array
    scores: Array

    @property
    def people(self) -> int:
        return int(np.count_nonzero(self.scores >= SURE_SCORE))


class Teacher(NamedTuple):
    """For one camera."""

    detector: Detector
    size: InputSize

    def labelled(self, pictures: Sequence[Array]) -> list[Sample]:
        batches = (pictures[first : first + self.size.stacked] for first in range(0, len(pictures), self.size.stacked))
        found = (one for batch in batches for one in find_people(self.detector, batch, self.size))
        return [Sample(picture, *own) for picture, own in zip(pictures, found, strict=True)]

    def reconsidered(self, samples: Sequence[Sample], answers: Sequence[Answer]) -> list[Sample]:
        """With those of the student's other boxes that it confirms."""
        disputed = [
            (index, box)
            for index, (sample, (boxes, scores, _)) in enumerate(zip(samples, answers, strict=True))
            for box in boxes[(scores >= SURE_SCORE) & is_alone(boxes, sample.boxes)]
        ]
        counts = np.maximum(np.floor_divide(self.size.size, TILE_PX), 1)
        tile, each = np.floor_divide(self.size.size, counts), int(counts.prod())
        # Spare tiles show the scene. DETR takes plain grey for padding, and then misplaces its boxes.
        mosaics = [cv2.resize(samples[index].picture, self.size.size) for index, _ in disputed[::each]]
        drawn = np.empty((len(disputed), 4))
        for number, (index, box) in enumerate(disputed):
            scale, middle = FILLED * (tile / (box[2:] - box[:2])).min(), (box[:2] + box[2:]) / 2
            left, top = corner = tile * divmod(number % each, counts[0])[::-1]
            warp = np.column_stack([scale * np.eye(2), tile / 2 - scale * middle])
            crop = cv2.warpAffine(samples[index].picture, warp, tile.tolist(), borderMode=cv2.BORDER_REPLICATE)
            mosaics[number // each][top : top + tile[1], left : left + tile[0]] = crop
            drawn[number] = (scale * box.reshape(2, 2) + warp[:, 2] + corner).ravel()
        looks, samples = self.labelled(mosaics), list(samples)
        for number, (index, box) in enumerate(disputed):
            (_, boxes, scores), (picture, own, own_scores) = looks[number // each], samples[index]
            score = scores[box_iou(boxes, drawn[number, None])[:, 0] >= SAME_PERSON_IOU].max(initial=0)
            if score >= LIKELY_SCORE:
                samples[index] = Sample(picture, np.vstack([own, box]), np.append(own_scores, score))
        return samples


def is_alone(boxes: Array, others: Array) -> Array:
    """Whether none of the others is near each box."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return np.asarray(box_intersections(boxes, others).max(axis=1, initial=0) < NEAR_SHARE * areas)
