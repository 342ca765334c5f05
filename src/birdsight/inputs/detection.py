"""Detection in recorded footage, in pieces that give the same sightings wherever they are cut and whoever does them."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, groupby, pairwise, takewhile
from queue import SimpleQueue
from threading import Event
from typing import TypeAlias

import numpy as np

from birdsight.core import Array, Sightings, stretches
from birdsight.distillation import Agreement, Audit, Student, StudentDetector, Teacher
from birdsight.io import Footage, Sampling
from birdsight.perception import (
    CLOCK_SEARCH_RATE_HZ,
    CLOCK_SEARCH_S,
    FLOW_GAP_S,
    MOST_SAMPLES,
    SAMPLE_EVERY_S,
    Appearance,
    Detections,
    GatedFrame,
    InputSize,
    MotionGate,
    Patch,
    PersonDetector,
    choose_input_size,
    clock_patches,
    cpu_workers,
    detect_sequence,
    is_blank,
    one_thread_each,
    sightings_of,
)
from birdsight.settings import InputSettings
from birdsight.viewer import MOST_STILLS, STILL_PX, shrunk

log = logging.getLogger(__name__)

STRETCH_S = 60.0  # of footage. Detection starts afresh at each multiple of this, so stretches can be done in any order
UNSEEN_S = STRETCH_S / 2  # looking at an unchanged picture this often adds a tenth to the cost of decoding 1080p
ROUGH_S, LEAST_NEW_S = 5.0, 1.0  # how far off the ends of footage may be, and the least that is added to a run
PIECE_WORK_S = 10.0  # on the clock. About so much is lost when a process is killed

# Loads the chosen method's own appearance model, if it has one. Workers import this function by its name.
AppearanceLoader: TypeAlias = Callable[[InputSettings], Appearance | None]


@dataclass(frozen=True, eq=False)
class Source:
    """The chosen frames of one camera."""

    name: str
    footage: Footage
    sampling: Sampling
    wanted_s: Array  # (N, 2) stretches, with room for what the footage says only roughly of its ends
    stretches_s: Array  # those in which it has frames

    @classmethod
    def of(cls, name: str, footage: Footage, sampling: Sampling, known_s: Array | None = None) -> "Source":
        """Without the nights, and without the stretches that are known already."""
        filmed_s = stretches.merged(footage.stretches_s)
        wanted_s = stretches.merged(filmed_s + np.array([-ROUGH_S, ROUGH_S]))
        wanted_s[:1, 0], wanted_s[-1:, 1] = -math.inf, math.inf
        wanted_s = stretches.common(wanted_s, (sampling.start_s, sampling.end_s))

        def has_frames(start_s: float, end_s: float) -> bool:
            if np.diff(stretches.common(filmed_s, (start_s, end_s))).sum() < LEAST_NEW_S:
                return False
            return next(footage.frames(replace(sampling, start_s=start_s, end_s=end_s)), None) is not None

        if known_s is not None and len(known_s):
            left_s = stretches.common(wanted_s, stretches.outside(known_s)).tolist()
            wanted_s = np.reshape([each for each in left_s if has_frames(*each)], (-1, 2))
        return cls(name, footage, sampling, wanted_s, stretches.common(wanted_s, filmed_s))

    @property
    def span_s(self) -> tuple[float, float]:
        return float(self.stretches_s[0, 0]), float(self.stretches_s[-1, 1])

    def length_s(self, start_s: float = -math.inf, end_s: float = math.inf) -> float:
        return float(np.diff(self.stretches_s.clip(start_s, end_s)).sum())

    def near(self, start_s: float, end_s: float) -> "Source":
        """With only the files that this stretch needs."""
        footage = self.footage.between(start_s - ROUGH_S, end_s + ROUGH_S) or self.footage
        return self if footage is self.footage else replace(self, footage=footage)

    @property
    def rate_hz(self) -> float:
        return self.sampling.rate_for(self.footage.rate_hz) or self.footage.rate_hz

    def still_slot(self, time_s: float) -> int:
        """The first frame of each slot is kept as a still, for the floor's picture."""
        return min(int(self.length_s(end_s=time_s) / self.length_s() * MOST_STILLS), MOST_STILLS - 1)


@dataclass(frozen=True)
class DetectorSetup:
    """Chosen once for a camera's whole recording."""

    input_size: InputSize
    clocks: tuple[Patch, ...]  # burnt into the picture


@dataclass(frozen=True, eq=False)
class Task:
    """Each end is that of the sampling, of a stretch or of a piece."""

    source: Source
    setup: DetectorSetup
    start_s: float
    end_s: float
    student: Student | None = None  # with one, a stretch that fails its audit gives no piece

    @property
    def span_s(self) -> tuple[float, float]:
        first_s, last_s = self.source.span_s
        return min(max(self.start_s, first_s), last_s), max(min(self.end_s, last_s), first_s)

    def gated_frames(self) -> Iterator[GatedFrame]:
        """They go on past its end."""
        sampling = self.source.sampling
        run_up = replace(sampling, start_s=max(self.start_s - FLOW_GAP_S, sampling.start_s))
        gate = MotionGate(self.setup.input_size.size, self.setup.clocks, UNSEEN_S)
        return gate.over(self.source.footage.frames(run_up), self.start_s)


def split(task: Task, most: float = math.inf) -> list[Task]:
    """At the ends of stretches, into about so many parts at most."""
    first, last = int(task.span_s[0] // STRETCH_S) + 1, math.ceil(task.span_s[1] / STRETCH_S)
    cuts_s = [index * STRETCH_S for index in range(first - 1, last, int(max(last - first, 0) // most) + 1)[1:]]
    return [replace(task, start_s=one, end_s=other) for one, other in pairwise([task.start_s, *cuts_s, task.end_s])]


@dataclass(frozen=True, eq=False)
class Piece:
    """All that was seen with start_s <= time < end_s."""

    start_s: float
    end_s: float
    seen: Sightings | None  # None if there was no frame
    stills: dict[float, Array]  # small pictures by their times
    audit: Agreement | None = None  # if a student did it
    blank_s: tuple[float, ...] = ()  # the times of pictures that are all of one shade


class LocalExecutor:
    """Detects on this machine. Like a cluster, it gives each result as soon as it is there."""

    def __init__(self, settings: InputSettings, load_appearance: AppearanceLoader | None) -> None:
        self._people = PersonDetector(settings, load_appearance(settings) if load_appearance else None)
        self.detector = self._people.detector

    def setups(self, sources: Sequence[Source]) -> Iterator[tuple[Source, DetectorSetup]]:
        with ThreadPoolExecutor(self._people.detector.workers) as pool:
            yield from zip(sources, pool.map(self.setup, sources), strict=True)

    def setup(self, source: Source) -> DetectorSetup:
        footage, (start_s, end_s) = source.footage, source.span_s
        count = math.ceil(min(source.length_s() / SAMPLE_EVERY_S, MOST_SAMPLES))
        samples = partial(footage.sample_pictures, source.sampling, count)
        size = choose_input_size(self._people.detector, footage.image_size, samples)
        log.info("%s goes into the detector as %s.", footage.path, size)
        opening = Sampling(CLOCK_SEARCH_RATE_HZ, start_s, start_s + CLOCK_SEARCH_S)
        return DetectorSetup(size, clock_patches(footage.frames(opening), size.size) if opening.end_s < end_s else ())

    def pieces(self, tasks: Sequence[Task]) -> Iterator[tuple[Source, Piece]]:
        """All of the tasks have a student, or none has. Each task's pieces come in the order of time."""
        if tasks and tasks[0].student:
            yield from self._side_by_side(tasks)
            return
        for task in tasks:
            source, size, cutter = task.source, task.setup.input_size, _Cutter(task, task.gated_frames())
            while (start_s := cutter.next_s) < task.end_s:
                stills, blank_s = dict[float, Array](), list[float]()
                frames = _noting(cutter.piece(), source, stills, blank_s)
                seen = detect_sequence(source.name, source.footage.image_size, frames, self._people, size)
                if seen is not None:
                    _blank_people(stills, seen)
                yield source, Piece(start_s, cutter.next_s, seen, stills, None, tuple(blank_s))

    def _side_by_side(self, tasks: Sequence[Task]) -> Iterator[tuple[Source, Piece]]:
        """A student needs its pictures in order, so the cores take different footage."""
        workers, stop = cpu_workers(), Event()
        parts = [part for task in tasks for part in split(task, workers if len(tasks) % workers else 1)]
        results: SimpleQueue[tuple[Source, Piece] | Future[None]] = SimpleQueue()

        def work(task: Task) -> None:
            for piece in self._by_student(task, stop):
                results.put((task.source, piece))

        with one_thread_each(), ThreadPoolExecutor(workers) as pool:
            try:
                for part in parts:
                    pool.submit(work, part).add_done_callback(results.put)
                for _ in parts:
                    while not isinstance(result := results.get(), Future):
                        yield result
                    result.result()
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)

    def _by_student(self, task: Task, stop: Event) -> Iterator[Piece]:
        assert task.student
        source, size, student, start_s = task.source, task.setup.input_size, StudentDetector(task.student), task.start_s
        frames = takewhile(lambda frame: frame.time_s < task.end_s and not stop.is_set(), task.gated_frames())
        for stretch, own in groupby(frames, lambda frame: frame.time_s // STRETCH_S):
            student.restart()
            audit, stills, rows = Audit(), dict[float, Array](), list[tuple[float, Array, Detections]]()
            for frame in _noting(own, source, stills, blank_s := list[float]()):
                time_s, picture, changed, motion, _ = frame
                if changed or not rows:
                    answer = student(time_s, picture)
                    found = self._people.described(picture, answer.boxes, answer.scores)
                audit.note(time_s, picture, answer)
                if audit.is_other_view:
                    break
                rows.append((time_s, motion, self._people.embedded(found, frame)))
            end_s = min((stretch + 1) * STRETCH_S, task.end_s)
            if audit.passes(Teacher(self.detector, size)):
                _blank_people(stills, seen := sightings_of(source.name, source.footage.image_size, rows))
                yield Piece(start_s, end_s, seen, stills, audit.agreement, tuple(blank_s))
            start_s = end_s
        if start_s < task.end_s:
            yield Piece(start_s, task.end_s, None, {})


class _Cutter:
    """Ends a piece with its stretch, or when its time is up at a frame that owes nothing to the earlier ones."""

    def __init__(self, task: Task, frames: Iterator[GatedFrame]) -> None:
        self._frames, self._end_s, self._stacked = frames, task.end_s, task.setup.input_size.stacked
        self._held: list[GatedFrame] = []
        self.next_s = task.start_s

    def piece(self) -> Iterator[GatedFrame]:
        held, self._held, self.next_s = self._held, [], self._end_s
        detected, stretch, due_s = 0, math.inf, math.inf
        for frame in chain(held, self._frames):
            if frame.time_s >= self._end_s:
                return
            opens_batch = frame.changed and detected % self._stacked == 0
            if frame.time_s // STRETCH_S > stretch or (opens_batch and time.monotonic() >= due_s):
                self._held, self.next_s = [frame], frame.time_s
                return
            if not detected:
                stretch, due_s = frame.time_s // STRETCH_S, time.monotonic() + PIECE_WORK_S
            detected += frame.changed
            yield frame


def _noting(
    frames: Iterator[GatedFrame], source: Source, stills: dict[float, Array], blank_s: list[float]
) -> Iterator[GatedFrame]:
    slot = lru_cache(2)(source.still_slot)
    for frame in frames:
        if frame.before_s == -math.inf or slot(frame.before_s) != slot(frame.time_s):
            stills[frame.time_s] = shrunk(frame.picture, STILL_PX)
        if is_blank(frame.picture):
            blank_s.append(frame.time_s)
        yield frame


def _blank_people(stills: dict[float, Array], seen: Sightings) -> None:
    """The floor's picture leaves them out anyway, so no picture of them need be sent or stored."""
    for time_s, still in stills.items():
        boxes = seen.boxes[seen.time_s == time_s] * still.shape[1] / seen.image_sizes[0, 0]
        for x1, y1, x2, y2 in boxes.astype(int):
            still[y1:y2, x1:x2] = 0
