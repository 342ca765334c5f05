"""A network against labels that it did not learn from, and its second opinion on those that it did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core import Array
from birdsight.evaluation.instants import closest_pairs
from birdsight.evaluation.metrics import DETECTION_GATE_M
from birdsight.fusion.peaks import find_peaks
from birdsight.learning.scene.lessons import Lesson
from birdsight.learning.scene.training import Trainer


@dataclass(frozen=True)
class Agreement:
    """Of single instants' peaks, with no tracker. Doubtful places count for neither side."""

    instants: int
    people: int
    missed: int
    extra: int
    error_m: float  # the mean of those found

    @property
    def moda(self) -> float:
        return 100 * (1 - (self.missed + self.extra) / max(self.people, 1))

    @property
    def modp(self) -> float:
        return 100 * (1 - self.error_m / DETECTION_GATE_M)


def agreement(trainer: Trainer, lessons: Sequence[Lesson], threshold: float) -> Agreement:
    people = extra = 0
    errors_m: list[float] = []
    for lesson in lessons:
        labels, found_m = lesson.labels, find_peaks(trainer.outputs(lesson), trainer.grid, threshold)["xy_m"]
        distances_m = _distances_m(labels.xy_m[(labels.weight > 0) & trainer.grid.holds(labels.xy_m)], found_m)
        rows, columns = closest_pairs(distances_m, DETECTION_GATE_M)
        errors_m += distances_m[rows, columns].tolist()
        people += len(distances_m)
        extra += int((~_near(np.delete(found_m, columns, axis=0), labels.left_out_m)).sum())
    error_m = float(np.mean(errors_m)) if errors_m else DETECTION_GATE_M
    return Agreement(len(lessons), people, people - len(errors_m), extra, error_m)


def reconsidered(trainer: Trainer, lessons: Sequence[Lesson], threshold: float) -> list[Lesson]:
    """Unsure people whom the network finds too get full weight. Doubtful places where it finds nobody become empty."""
    result = []
    for lesson in lessons:
        labels, found_m = lesson.labels, find_peaks(trainer.outputs(lesson), trainer.grid, threshold)["xy_m"]
        weight = np.where(_near(labels.xy_m, found_m), 1.0, labels.weight)
        labels = replace(labels, weight=weight, doubtful_m=labels.doubtful_m[_near(labels.doubtful_m, found_m)])
        result.append(replace(lesson, labels=labels))
    return result


def _distances_m(places_m: Array, others_m: Array) -> Array:
    return np.asarray(np.linalg.norm(places_m[:, None] - others_m, axis=2))


def _near(places_m: Array, others_m: Array) -> Array:
    return np.asarray((_distances_m(places_m, others_m) < DETECTION_GATE_M).any(axis=1))
