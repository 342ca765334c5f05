"""Distillation on live cameras. The general detector's own results are the labels, and teaching has a low priority.

A student's boxes are used while its last audit has passed. Otherwise it runs beside the general detector, and is taught
again. The past cannot be redone here, so the audits come often.
"""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from birdsight.core import Array
from birdsight.distillation import FEWEST_PEOPLE, Audit, Sample, Student, StudentDetector, Teacher, Teaching, shrunk
from birdsight.perception import Detections, InputSize, PersonDetector

log = logging.getLogger(__name__)

AUDIT_S, SAMPLE_S = 15.0, 2.0
FIRST_WAIT_S, LONGEST_WAIT_S = 60.0, 3600.0  # before teaching. It doubles while that fails, as on moving cameras
MOST_SAMPLES, GROUP = 160, 10  # of all cameras, though each may have one group
STEPS, NICENESS = 600, 10


@dataclass
class _Running:
    """One camera's student."""

    detector: StudentDetector
    due_s: float
    audit: Audit = field(default_factory=Audit)
    verdict: Future[bool] | None = None
    is_trusted: bool = False


class OnlineDistillation:
    def __init__(self, people: PersonDetector, students: Mapping[str, Student]) -> None:
        self._people, self._running = people, dict[str, _Running]()
        self._ready = {name: StudentDetector(student) for name, student in students.items()}
        self._samples: dict[str, deque[tuple[float, Sample]]] = defaultdict(deque)
        self._teachers: dict[str, Teacher] = {}
        self._auditor, self._pool = ThreadPoolExecutor(1, "audit"), ThreadPoolExecutor(1, "teaching")
        self._teaching: Teaching | None = None
        self._taught: Future[dict[str, StudentDetector]] | None = None
        self._due_s, self._wait_s = math.inf, FIRST_WAIT_S

    def detect(self, camera: str, time_s: float, picture: Array, size: InputSize) -> Detections | None:
        """None leaves the picture to the general detector."""
        self._teachers[camera] = Teacher(self._people.detector, size)
        self._teach_if_due(time_s)
        if camera in self._ready:
            self._running[camera] = _Running(self._ready.pop(camera), time_s + AUDIT_S / 3)
        if not (own := self._running.get(camera)):
            return None
        own.audit.note(time_s, picture, answer := own.detector(time_s, picture))
        if own.verdict and own.verdict.done():
            own.is_trusted, own.verdict = own.verdict.result(), None
        own.is_trusted &= not own.audit.is_other_view
        if time_s >= own.due_s and not own.verdict:
            own.verdict = self._auditor.submit(own.audit.passes, self._teachers[camera])
            own.audit, own.due_s = Audit(), time_s + AUDIT_S
        if not own.is_trusted:
            return None
        self._samples.pop(camera, None)
        return self._people.described(picture, answer.boxes, answer.scores)

    def label(self, camera: str, time_s: float, picture: Array, size: InputSize, found: Detections) -> None:
        """With what the general detector found. The latest pictures with people are kept."""
        own = self._samples[camera]
        is_full = len(own) >= max(GROUP, MOST_SAMPLES // max(len(self._samples), 4))
        if (own and time_s < own[-1][0] + SAMPLE_S) or (is_full and not len(found["score"])):
            return
        small = shrunk(picture, min(size.size, (picture.shape[1], picture.shape[0])))
        scale = 2 * [small.shape[1] / picture.shape[1], small.shape[0] / picture.shape[0]]
        self._due_s = min(self._due_s, time_s + self._wait_s)
        own.append((time_s, Sample(small, found["boxes"] * scale, found["score"])))
        if is_full:
            own.popleft()

    def close(self) -> None:
        if self._teaching:
            self._teaching.close()
        for pool in (self._auditor, self._pool):
            pool.shutdown(cancel_futures=True)

    def _teach_if_due(self, time_s: float) -> None:
        if self._taught and self._taught.done():
            self._ready, self._taught = self._ready | (new := self._taught.result()), None
            self._wait_s = FIRST_WAIT_S if new.keys() >= self._samples.keys() else min(2 * self._wait_s, LONGEST_WAIT_S)
            self._due_s = time_s + self._wait_s
        if self._taught or time_s < self._due_s:
            return
        samples = {name: [each for _, each in own.copy()] for name, own in self._samples.copy().items()}
        samples = {name: own for name, own in samples.items() if len(own) >= GROUP}
        self._due_s = time_s + AUDIT_S if self._samples else math.inf
        if sum(each.people for own in samples.values() for each in own) >= 2 * FEWEST_PEOPLE:
            self._teaching = Teaching(1, NICENESS)
            self._taught = self._pool.submit(_taught, self._teaching, samples, dict(self._teachers))


def _taught(
    teaching: Teaching, samples: Mapping[str, list[Sample]], teachers: Mapping[str, Teacher]
) -> dict[str, StudentDetector]:
    """A live map must outlast a training that the system has killed."""
    groups = {
        name: [own[end - GROUP : end] for end in range(len(own), GROUP - 1, -GROUP)] for name, own in samples.items()
    }
    with closing(teaching):
        try:
            students = teaching.students({name: (teachers[name], own) for name, own in groups.items()}, STEPS)
            return {name: StudentDetector(student) for name, student in students.items()}
        except OSError as error:
            log.info("%s", error)
            return {}
