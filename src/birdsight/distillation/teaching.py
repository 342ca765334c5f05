"""Teaching: pictures that the general detector has labelled → each camera's student, if it passes on held-out ones.

A doubtful box weighs more if the untaught student finds it too. Training runs in a process of its own, which keeps
PyTorch's memory and threads out of the caller's.
"""

import logging
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from threading import Lock
from typing import NamedTuple, TypeAlias

import numpy as np

from birdsight.core import Array, box_intersections, box_iou
from birdsight.distillation.audit import OTHER_VIEW, Agreement
from birdsight.distillation.background import (
    completed,
    covered,
    difference,
    foreground,
    median_background,
    relit,
    student_input,
)
from birdsight.distillation.network import CELL_PX, COARSEST_PX, Weights
from birdsight.distillation.storage import pretrained_weights
from birdsight.distillation.student import Answer, Student, StudentDetector, shrunk
from birdsight.distillation.teacher import SAME_PERSON_IOU, SURE_SCORE, Sample, Teacher

log = logging.getLogger(__name__)

# Tuned on terrace and plaza.
PERCENTILES, PERSON_PX = (
    (10, 90),
    (36.0, 135.0),
)  # small people get the first height, and large ones the second if it is cheap
CHEAP_AREA_PX = 60_000
FEWEST_PEOPLE = 40  # sure boxes, in all samples together
HELD_OUT = 7  # one sample in so many
TWIN_SHARE = 0.6  # of a doubtful box: if a surer one covers so much, it is the same person again
# The weights of labels. The general detector can be rather sure of a shadow.
SCORES, IF_CONFIRMED, IF_ALONE = (0.3, 0.75, SURE_SCORE, 0.99), (0.6, 1.0, 1.0, 1.0), (0.02, 0.2, 0.55, 1.0)
THUMBNAIL = (256, 160)

Groups: TypeAlias = Sequence[Sequence[Sample]]  # one camera's. Each is of about one time, and gets a background


class Teaching:
    """Its process starts at once, so that PyTorch is imported while the pictures are labelled. It teaches once."""

    def __init__(self, workers: int, niceness: int = 0) -> None:
        command = [sys.executable, "-P", "-m", "birdsight.distillation.fine_tuning", str(niceness)]
        # More threads gain little on so small a network.
        own = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        pipe, self._talking, self._workers = subprocess.PIPE, Lock(), workers
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | own, start_new_session=True
        )

    def close(self) -> None:
        """Safe to call from another thread, whose teaching then fails."""
        self._process.kill()
        with self._talking, self._process:  # closes its pipes, and waits for it
            pass

    def students(
        self, cameras: Mapping[str, tuple[Teacher, Groups]], steps: int, start: Weights | None = None
    ) -> dict[str, Student]:
        start = start or pretrained_weights()
        with ThreadPoolExecutor(self._workers) as pool:
            sets = dict(
                zip(cameras, pool.map(partial(_training_set, start), *zip(*cameras.values(), strict=True)), strict=True)
            )
            inputs = [one for each in sets.values() for one in each.inputs]
            labels = [one for each in sets.values() for one in each.labels]
            if sum(np.count_nonzero(each[:, 4] == 1) for each in labels) < FEWEST_PEOPLE:
                return {}
            if (weights := self._fine_tuned(start, inputs, labels, steps)) is None:
                return {}
            students = {name: Student(weights, each.backgrounds) for name, each in sets.items() if each.inputs}
            found = pool.map(lambda name: _agreement(students[name], cameras[name][0], sets[name].held_out), students)
            agreements = dict(zip(students, found, strict=True))
        log.info("On held-out pictures, the students agree so: %s", agreements)
        passed = {name: each for name, each in agreements.items() if not each.is_poor}
        together = reduce(Agreement.plus, passed.values(), Agreement())
        return {} if together.is_poor else {name: students[name] for name in passed}

    def _fine_tuned(self, *job: object) -> Weights | None:
        with self._talking:
            is_closed = self._process.returncode is not None
            output, errors = (b"", b"") if is_closed else self._process.communicate(pickle.dumps(job))
        if self._process.returncode:
            cause = errors.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
            raise OSError(f"The student's training failed: {cause}. --no-distill does without it.")
        weights: Weights | None = pickle.loads(output)
        return weights


class _TrainingSet(NamedTuple):
    inputs: list[Array]
    labels: list[Array]
    held_out: list[Sample]
    backgrounds: Array


def _training_set(start: Weights, teacher: Teacher, groups: Groups) -> _TrainingSet:
    size = _student_size([sample for group in groups for sample in group])
    small = [[_scaled(sample, size) for sample in group] for group in groups]
    backgrounds = completed(
        [median_background([each.picture for each in own], [each.boxes for each in own]) for own in small]
    )
    # Where the pictures of a group have no background in common, the camera moves.
    fixed = [
        index
        for index, own in enumerate(small)
        if np.median([_unexplained(each, backgrounds[index]) for each in own]) < OTHER_VIEW
    ]
    found = _TrainingSet([], [], [], np.array([backgrounds[index] for index in fixed]))
    samples = [sample for index in fixed for sample in groups[index]]
    answers = _answers(Student(start, found.backgrounds), samples) if samples else []
    own_backgrounds = (backgrounds[index] for index in fixed for _ in groups[index])
    for number, (sample, background) in enumerate(
        zip(teacher.reconsidered(samples, answers), own_backgrounds, strict=True)
    ):
        if number % HELD_OUT == HELD_OUT // 2:
            found.held_out.append(sample)
        else:
            labels, picture = _labels(sample, answers[number]), shrunk(sample.picture, size)
            labels[:, :4] *= np.tile(np.divide(size, sample.picture.shape[1::-1]), 2)
            found.inputs.append(student_input(picture, difference(picture, relit(background, picture))))
            found.labels.append(labels)
    return found


def most_varied(pictures: Sequence[Array], count: int) -> tuple[list[int], float]:
    """Greedily, those with the most change in places that earlier ones left out; and the share that show any change."""
    small = [shrunk(picture, THUMBNAIL) for picture in pictures]
    some = small[:: len(small) // 9 + 1]
    background, _ = median_background(some, [np.empty((0, 4))] * len(some))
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
    small_px, large_px = np.percentile(heights, PERCENTILES) if len(heights) >= FEWEST_PEOPLE / 8 else PERSON_PX
    scale = min(
        max(PERSON_PX[0] / small_px, min(PERSON_PX[1] / large_px, math.sqrt(CHEAP_AREA_PX / (width * height)))), 1
    )
    across, down = (COARSEST_PX * max(round(side * scale / COARSEST_PX), 2) for side in (width, height))
    return across, down


def _scaled(sample: Sample, size: tuple[int, int]) -> Sample:
    scale = np.tile(np.divide(size, sample.picture.shape[1::-1]), 2)
    return Sample(shrunk(sample.picture, size), sample.boxes * scale, sample.scores)


def _unexplained(sample: Sample, background: Array) -> float:
    cells = foreground(difference(sample.picture, relit(background, sample.picture)))
    for where in covered(sample.boxes, CELL_PX):
        cells[where] = 0
    return float(cells.mean())


def _labels(sample: Sample, answer: Answer) -> Array:
    """(N, 5) corners and weights."""
    _, boxes, scores = sample
    shares = box_intersections(boxes, boxes) / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, keepdims=True)
    is_twin = ((shares > TWIN_SHARE) & (scores > scores[:, None])).any(axis=1) & (scores < SURE_SCORE)
    is_confirmed = box_iou(boxes, answer.boxes[answer.scores >= SURE_SCORE]).max(axis=1, initial=0) >= SAME_PERSON_IOU
    weights = np.where(is_confirmed, np.interp(scores, SCORES, IF_CONFIRMED), np.interp(scores, SCORES, IF_ALONE))
    return np.asarray(np.column_stack([boxes, weights])[~is_twin], np.float32)


def _answers(student: Student, samples: Sequence[Sample]) -> list[Answer]:
    detector, answers = StudentDetector(student), []
    for sample in samples:
        detector.restart()
        answers.append(detector(0.0, sample.picture))
    return answers


def _agreement(student: Student, teacher: Teacher, samples: Sequence[Sample]) -> Agreement:
    answers = _answers(student, samples)
    return reduce(Agreement.plus, map(Agreement.of, teacher.reconsidered(samples, answers), answers), Agreement())
