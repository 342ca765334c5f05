"""The audit of a student, by sequential sampling: the general detector checks its most suspect pictures first.

A picture is suspect if change has gone unexplained in it for a while. One clean check of the worst picture passes a
whole stretch, and each faulty check calls for another.
"""

import math
from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, box_iou
from birdsight.distillation.student import Answer
from birdsight.distillation.teacher import LIKELY_SCORE, SAME_PERSON_IOU, SURE_SCORE, Sample, Teacher, is_alone

LEAST_AGREEMENT = 0.85  # tuned. Students that give the general detector's MODA reach 0.9 or more
CLAIMED_SCORE = 0.4  # a student that doubts everybody has not found them
LASTING_S, SLOT_S = 1.0, 3.0  # unexplained change counts once it has lasted, and one picture of each slot is kept
MOST_CHECKS, MOST_FAULTS = 6, 3  # the second is how far faulty checks may outnumber clean ones
OTHER_VIEW = 0.15  # of the picture: with so much unexplained, the camera has turned or the light is another


class Agreement(NamedTuple):
    """Counts of the boxes that either detector believed in."""

    pictures: int = 0
    boxes: int = 0
    agreed: int = 0
    overlooked: int = 0  # one was sure, and the other had nothing there at all

    @classmethod
    def of(cls, sample: Sample, answer: Answer) -> "Agreement":
        counts, claimed = np.zeros(3, int), answer.boxes[answer.scores >= CLAIMED_SCORE]
        for own, others in (
            (sample.boxes[sample.scores >= SURE_SCORE], claimed),
            (answer.boxes[answer.scores >= LIKELY_SCORE], sample.boxes),
        ):
            counts[:2] += len(own), (box_iou(own, others).max(axis=1, initial=0) >= SAME_PERSON_IOU).sum()
        for one, other in ((sample, answer), (answer, sample)):
            counts[2] += is_alone(one.boxes[one.scores >= SURE_SCORE], other.boxes).sum()
        return cls(1, *counts.tolist())

    def plus(self, other: "Agreement") -> "Agreement":
        return Agreement(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    @property
    def is_poor(self) -> bool:
        """Below the least agreement by over a standard deviation."""
        spread = math.sqrt(self.boxes * LEAST_AGREEMENT * (1 - LEAST_AGREEMENT))
        return self.agreed < LEAST_AGREEMENT * self.boxes - spread


class _Suspect(NamedTuple):
    suspicion: tuple[float, int]
    picture: Array
    answer: Answer


class Audit:
    """Of one stretch of one camera."""

    def __init__(self) -> None:
        self.agreement, self.is_other_view = Agreement(), False
        self._recent: deque[tuple[float, float]] = deque()
        self._suspects: dict[float, _Suspect] = {}

    def note(self, time_s: float, picture: Array, answer: Answer) -> None:
        self._recent.append((time_s, answer.unexplained))
        while len(self._recent) > 1 and self._recent[1][0] <= time_s - LASTING_S:
            self._recent.popleft()
        lasting = min(share for _, share in self._recent) if self._recent[0][0] <= time_s - LASTING_S else 0.0
        self.is_other_view |= lasting > OTHER_VIEW
        slot, suspicion = time_s // SLOT_S, (lasting, len(answer.scores))
        if slot not in self._suspects or suspicion > self._suspects[slot].suspicion:
            self._suspects[slot] = _Suspect(suspicion, picture, answer)
        if len(self._suspects) > MOST_CHECKS:
            del self._suspects[min(self._suspects, key=lambda each: self._suspects[each].suspicion)]

    def passes(self, teacher: Teacher) -> bool:
        suspects, faults = iter(sorted(self._suspects.values(), key=lambda each: each.suspicion, reverse=True)), 0
        while not self.is_other_view and (some := list(islice(suspects, teacher.size.stacked))):
            _, pictures, answers = zip(*some, strict=True)
            for check in map(Agreement.of, teacher.reconsidered(teacher.labelled(pictures), answers), answers):
                self.agreement = self.agreement.plus(check)
                faults += 1 if check.overlooked or check.is_poor else -1
            if faults >= MOST_FAULTS or (
                faults < 0 and self.agreement.agreed >= LEAST_AGREEMENT * self.agreement.boxes
            ):
                break
        return not self.is_other_view and faults <= 0 and not self.agreement.is_poor
