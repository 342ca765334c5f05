"""Teaching: pictures that the general detector has labelled → each camera's student, if it passes on held-out ones.

A box weighs more if the picture differs from the background there. Training runs in a process of its own, which keeps
PyTorch's memory and threads out of the caller's.
"""

import math
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, box_intersections
from birdsight.distillation.audit import OTHER_VIEW, SURE_SCORE, Agreement
from birdsight.distillation.background import covered, difference, foreground, median_background, relit, student_input
from birdsight.distillation.network import CELL_PX, COARSEST_PX, Weights
from birdsight.distillation.storage import pretrained_weights
from birdsight.distillation.student import Student, StudentDetector, shrunk

# Tuned on terrace and plaza.
SMALL_PERSON_PX, SMALL_PERCENT = 36.0, 10  # the student's size makes all but that share of people so tall
LEAST_AREA_PX = 48_000  # a smaller size would save little
FEWEST_PEOPLE = 40  # sure boxes, in all samples together
HELD_OUT = 7  # one sample in so many
LIKELY_SCORE = 0.7  # such a box is left out of the background
TWIN_SHARE = 0.6  # of a doubtful box: if a surer one covers so much, it is the same person again
CHANGED_SHARE = 0.2  # of a box's cells
SCORES, IF_CHANGED, IF_UNCHANGED = (0.3, 0.6, SURE_SCORE), (0.45, 0.8, 1.0), (0.05, 0.3, 1.0)  # the weights of labels
THUMBNAIL = (256, 160)


class Sample(NamedTuple):
    picture: Array  # no larger than the general detector's input
    boxes: Array
    scores: Array


class Teaching:
    """Its process starts at once, so that PyTorch is imported while the pictures are labelled. It teaches once."""

    def __init__(self, threads: int, niceness: int = 0) -> None:
        command = [sys.executable, "-P", "-m", "birdsight.distillation.fine_tuning", str(niceness)]
        own = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | own)

    def close(self) -> None:
        """Safe to call from another thread, whose teaching then fails."""
        self._process.kill()
        with suppress(OSError, ValueError):
            self._process.communicate()

    def students(
        self, groups: Mapping[str, Sequence[Sequence[Sample]]], steps: int, start: Weights | None = None
    ) -> dict[str, Student]:
        """Each camera's samples come in groups of about the same time, each of which gets a background."""
        inputs, labels, held_out, backgrounds = [], [], {name: list[Sample]() for name in groups}, dict[str, Array]()
        for name, own in groups.items():
            size, found = _student_size([sample for group in own for sample in group]), []
            for group in own:
                small = [_scaled(sample, size) for sample in group]
                likely = [each.boxes[each.scores >= LIKELY_SCORE] for each in small]
                background = median_background([each.picture for each in small], likely)
                differences = [difference(each.picture, relit(background, each.picture)) for each in small]
                if np.median(list(map(_unexplained, differences, likely))) > OTHER_VIEW / 2:  # the camera moves
                    continue
                found.append(background)
                for index, (sample, differs) in enumerate(zip(small, differences, strict=True), 1):
                    if index % HELD_OUT == HELD_OUT // 2 + 1:
                        held_out[name].append(sample)
                    else:
                        inputs.append(student_input(sample.picture, differs))
                        labels.append(_labels(sample, foreground(differs)))
            backgrounds |= {name: np.array(found)} if found else {}
        if sum(np.count_nonzero(each[:, 4] == 1) for each in labels) < FEWEST_PEOPLE:
            return {}
        weights = self._fine_tuned(start or pretrained_weights(), inputs, labels, steps)
        if weights is None:
            return {}
        students = {name: Student(weights, own) for name, own in backgrounds.items()}
        agreements = {name: _agreement(student, held_out[name]) for name, student in students.items()}
        passed = {name: each for name, each in agreements.items() if not each.is_poor}
        together = Agreement(*np.sum([Agreement(), *passed.values()], axis=0).tolist())
        return {} if together.is_poor else {name: students[name] for name in passed}

    def _fine_tuned(self, *job: object) -> Weights | None:
        output, errors = self._process.communicate(pickle.dumps(job))
        if self._process.returncode:
            cause = errors.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
            raise OSError(f"The student's training failed: {cause}. --no-distill does without it.")
        weights: Weights | None = pickle.loads(output)
        return weights


def most_varied(pictures: Sequence[Array], count: int) -> tuple[list[int], float]:
    """Greedily, those with the most change in places that earlier ones left out; and the share that show any change."""
    small = [shrunk(picture, THUMBNAIL) for picture in pictures]
    some = small[:: len(small) // 9 + 1]
    background = median_background(some, [np.empty((0, 4))] * len(some))
    cells = np.array([foreground(difference(each, relit(background, each))).ravel() for each in small], np.float32)
    worth, fresh, chosen = np.ones(cells.shape[1]), np.ones(len(cells)), []
    for _ in range(min(count, len(cells))):
        chosen.append(best := int(np.argmax((np.sqrt(cells @ worth) + 1) * fresh)))
        worth[cells[best] > 0] /= 2
        fresh[max(best - 1, 0) : best + 2] /= 2
        fresh[best] = 0
    return sorted(chosen), float(cells.any(axis=1).mean())


def _student_size(samples: Sequence[Sample]) -> tuple[int, int]:
    height, width = samples[-1].picture.shape[:2]
    sure = [each.boxes[each.scores >= SURE_SCORE] * height / len(each.picture) for each in samples]
    heights = np.concatenate([boxes[:, 3] - boxes[:, 1] for boxes in sure])
    scale = SMALL_PERSON_PX / np.percentile(heights, SMALL_PERCENT) if len(heights) >= FEWEST_PEOPLE / 8 else 1.0
    scale = max(min(scale, 1.0), math.sqrt(LEAST_AREA_PX / (width * height)))
    across, down = (COARSEST_PX * max(round(side * scale / COARSEST_PX), 2) for side in (width, height))
    return across, down


def _scaled(sample: Sample, size: tuple[int, int]) -> Sample:
    scale = np.tile(np.divide(size, sample.picture.shape[1::-1]), 2)
    return Sample(shrunk(sample.picture, size), sample.boxes * scale, sample.scores)


def _unexplained(differs: Array, boxes: Array) -> float:
    cells = foreground(differs)
    for where in covered(boxes, CELL_PX):
        cells[where] = 0
    return float(cells.mean())


def _labels(sample: Sample, cells: Array) -> Array:
    """(N, 5) corners and weights."""
    _, boxes, scores = sample
    shares = box_intersections(boxes, boxes) / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, keepdims=True)
    is_twin = ((shares > TWIN_SHARE) & (scores > scores[:, None])).any(axis=1) & (scores < SURE_SCORE)
    is_changed = [cells[where].mean() > CHANGED_SHARE for where in covered(boxes, CELL_PX)]
    weights = np.where(is_changed, np.interp(scores, SCORES, IF_CHANGED), np.interp(scores, SCORES, IF_UNCHANGED))
    return np.asarray(np.column_stack([boxes, weights])[~is_twin], np.float32)


def _agreement(student: Student, samples: Sequence[Sample]) -> Agreement:
    detector, total = StudentDetector(student), Agreement()
    for picture, boxes, scores in samples:
        detector.restart()
        total = total.plus(Agreement.of((boxes, scores), detector(0.0, picture)[:2]))
    return total
