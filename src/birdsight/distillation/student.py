"""The student at work: a camera's pictures → boxes, and how much change they leave unexplained.

The network looks only at the part of the picture that differs from the background or last held somebody. Its cells'
boxes are merged by non-maximum suppression with variance voting (He et al., 2019).
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from birdsight.core import Array
from birdsight.distillation.background import covered, difference, foreground, relit, student_input, updated
from birdsight.distillation.network import CELL_PX, COARSEST_PX, USUAL_DISTANCE_PX, Weights, openvino_model
from birdsight.measurement import kernel

LOWEST_QUALITY, LOWEST_VOTER = 0.25, 0.03  # the network's scores, which estimate a box's IoU
SAME_PERSON_IOU, VOTER_IOU = 0.55, 0.65
DOUBTFUL_QUALITY, DOUBTFUL_IOU = 0.45, 0.4  # a poor box is sooner taken for a part of a better one
QUALITIES, SCORES = (LOWEST_QUALITY, 0.45, 0.6, 0.9), (0.3, 0.85, 0.97, 0.999)  # to the general detector's scale
UPDATE_S = 1.0  # between updates of the background, and between looks at the whole picture
CONTEXT_CELLS = 3  # round what is looked at
UPRIGHT = np.ones((3, 1), np.uint8)  # of cells: lower change is nobody


class Student(NamedTuple):
    """One camera's."""

    weights: Weights
    backgrounds: Array  # (V, H, W, 3) from several times, at the size at which it looks
    footage: str = ""  # the fingerprint of what it was taught on


class Answer(NamedTuple):
    boxes: Array  # (N, 4) in the picture's own pixels, the surest first
    scores: Array
    unexplained: float  # the share of the picture that has changed, outside the boxes


class StudentDetector:
    """For one camera's pictures in the order of time, on one thread: each is too little work for more."""

    def __init__(self, student: Student) -> None:
        import openvino as ov

        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        self._request = ov.Core().compile_model(openvino_model(student.weights), "CPU", settings).create_infer_request()
        self._choices, self._size = student.backgrounds, (student.backgrounds.shape[2], student.backgrounds.shape[1])
        self.restart()

    def restart(self) -> None:
        """Forgets the earlier pictures. The next takes the background that suits it best."""
        self._background: Array | None = None
        self._boxes, self._updated_s = np.empty((0, 4)), -math.inf

    def __call__(self, time_s: float, picture: Array) -> Answer:
        small, is_due = shrunk(picture, self._size), time_s >= self._updated_s + UPDATE_S
        if self._background is None:
            self._background = min(
                (relit(each, small) for each in self._choices), key=lambda each: cv2.norm(each, small, cv2.NORM_L1)
            )
        cells = foreground(differs := difference(small, self._background))
        if (is_due or 3 * cv2.countNonZero(cells) > cells.size) and (
            lit := relit(self._background, small)
        ) is not self._background:
            self._background, cells = lit, foreground(differs := difference(small, lit))
        cells = cv2.erode(cells, UPRIGHT)
        left, top, right, bottom = (0, 0, *self._size) if is_due else self._region(cells)
        self._boxes, qualities = np.empty((0, 4)), np.empty(0)
        if right > left:
            part = slice(top, bottom), slice(left, right)
            inputs = student_input(small[part], differs[part])[None]
            boxes, qualities = voted_boxes(self._request.infer(inputs, share_inputs=True, share_outputs=True)[0][0])
            self._boxes = boxes + np.array([left, top, left, top])
        if is_due:
            self._background, self._updated_s = (
                updated(self._background, small, self._boxes[qualities > DOUBTFUL_QUALITY]),
                time_s,
            )
        for where in covered(self._boxes, CELL_PX):
            cells[where] = 0
        scale = np.array([picture.shape[1] / self._size[0], picture.shape[0] / self._size[1]] * 2)
        scores = np.interp(qualities, QUALITIES, SCORES).round(4)
        return Answer((self._boxes * scale).round(2), scores, cv2.countNonZero(cells) / cells.size)

    def _region(self, cells: Array) -> tuple[int, int, int, int]:
        """On the network's coarsest grid, so that its cells lie as in the whole picture."""
        marked = cells.copy()
        for where in covered(self._boxes, CELL_PX):
            marked[where] = 1
        left, top, width, height = cv2.boundingRect(marked)
        if not width:
            return 0, 0, 0, 0
        step = COARSEST_PX // CELL_PX
        first = [max(each - CONTEXT_CELLS, 0) // step * COARSEST_PX for each in (left, top)]
        end = [-(-(each + CONTEXT_CELLS) // step) * COARSEST_PX for each in (left + width, top + height)]
        return first[0], first[1], min(end[0], self._size[0]), min(end[1], self._size[1])


def shrunk(picture: Array, size: tuple[int, int]) -> Array:
    """Halving and then sampling is several times quicker than averaging by a fraction."""
    while picture.shape[1] > 2 * size[0]:
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return picture if picture.shape[1::-1] == size else cv2.resize(picture, size)


@kernel
def voted_boxes(heads: Array) -> tuple[Array, Array]:
    """(N, 4) boxes and their (N,) qualities, the best first."""
    rows, columns = np.nonzero(heads[0] > math.log(LOWEST_VOTER / (1 - LOWEST_VOTER)))
    count, limits = len(rows), (heads.shape[2] * CELL_PX, heads.shape[1] * CELL_PX)
    boxes, votes, qualities = np.empty((count, 4)), np.empty((count, 4)), np.empty(count)
    for cell in range(count):
        own = heads[:, rows[cell], columns[cell]]
        qualities[cell] = 1 / (1 + math.exp(-own[0]))
        for edge in range(4):
            centre = ((rows[cell] if edge % 2 else columns[cell]) + 0.5) * CELL_PX
            reach = USUAL_DISTANCE_PX * math.exp(min(own[1 + edge], 4)) * (1 if edge > 1 else -1)
            boxes[cell, edge] = min(max(centre + reach, 0), limits[edge % 2])
            votes[cell, edge] = qualities[cell] / (0.08 + math.exp(min(own[5 + edge], 4))) ** 2
    found, best, kept, left = np.zeros((count, 4)), np.empty(count), 0, qualities.copy()
    while count and left.max() >= LOWEST_QUALITY:
        top, total = left.argmax(), np.zeros(4)
        for cell in range(count):
            one, other = boxes[top], boxes[cell]
            across = max(min(one[2], other[2]) - max(one[0], other[0]), 0)
            shared = across * max(min(one[3], other[3]) - max(one[1], other[1]), 0)
            both = (one[2] - one[0]) * (one[3] - one[1]) + (other[2] - other[0]) * (other[3] - other[1]) - shared
            if shared >= VOTER_IOU * both:
                for edge in range(4):
                    found[kept, edge] += votes[cell, edge] * other[edge]
                    total[edge] += votes[cell, edge]
            if shared >= (SAME_PERSON_IOU if qualities[cell] > DOUBTFUL_QUALITY else DOUBTFUL_IOU) * both:
                left[cell] = 0
        for edge in range(4):
            found[kept, edge] /= total[edge]
        best[kept], kept = qualities[top], kept + 1
    return found[:kept], best[:kept]
