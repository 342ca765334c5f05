"""The work of detection, in pieces that give the same sightings wherever they are cut and whoever does them.

What detection is asked for and gives back, on this machine or on a cluster.
"""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Protocol

import numpy as np

from birdsight.core import Array, Sightings
from birdsight.io import Footage, Sampling
from birdsight.perception import (
    FLOW_GAP_S,
    TICKING_RATE_HZ,
    TICKING_S,
    Change,
    Describe,
    Detector,
    Embedder,
    InputSize,
    Noticed,
    Patch,
    PoseModel,
    choose_input_size,
    noticed,
    observe,
    ticking_patches,
)
from birdsight.perception import describe as describe_boxes
from birdsight.settings import InputSettings
from birdsight.viewer import MOST_STILLS, STILL_PX, shrunk

log = logging.getLogger(__name__)

STRETCH_S = 60.0  # of footage. Detection starts afresh at each multiple of this, so stretches can be done in any order


@dataclass(frozen=True, eq=False)
class Source:
    """The chosen frames of one camera."""

    name: str
    footage: Footage
    sampling: Sampling

    @property
    def span_s(self) -> tuple[float, float]:
        return self.sampling.within(self.footage.span_s)

    def still_slot(self, time_s: float) -> int:
        """The first frame of each slot is kept as a still, for the floor's picture."""
        start_s, end_s = self.span_s
        return min(max(int((time_s - start_s) / (end_s - start_s) * MOST_STILLS), 0), MOST_STILLS - 1)


@dataclass(frozen=True)
class Gaze:
    """How one camera's pictures are looked at, chosen once for its whole recording."""

    input_size: InputSize
    ticking: tuple[Patch, ...]


@dataclass(frozen=True, eq=False)
class Task:
    """Each end is that of the sampling, of a stretch or of a piece."""

    source: Source
    gaze: Gaze
    start_s: float
    end_s: float


@dataclass(frozen=True, eq=False)
class Piece:
    """All that was seen with start_s <= time < end_s."""

    start_s: float
    end_s: float
    seen: Sightings | None  # None if there was no frame
    stills: dict[float, Array]  # small pictures by their times


class Workforce(Protocol):
    """Each result is given as soon as it is there."""

    def gazes(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Gaze]]: ...

    def pieces(self, tasks: Sequence[Task]) -> Iterator[tuple[Source, Piece]]: ...


MOST_GLIMPSES = 6
GLIMPSE_EVERY_S = 8.0  # sooner, much the same people stand in much the same places
UNSEEN_S = STRETCH_S / 2  # looking at an unchanged picture this often adds a tenth to the cost of decoding 1080p
PIECE_WORK_S = 10.0  # on the clock. About so much is lost when a process is killed


class Detection:
    """On this machine."""

    def __init__(self, reading: InputSettings) -> None:
        self._reading = reading
        self._models: tuple[Detector, Describe] | None = None

    def models(self) -> tuple[Detector, Describe]:
        """Loaded when first needed: a run that is started again may have nothing left to detect."""
        self._models = self._models or (
            Detector(self._reading.detector, self._reading.device),
            describer(self._reading),
        )
        return self._models

    def gazes(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Gaze]]:
        if sources:
            with ThreadPoolExecutor(self.models()[0].workers) as pool:
                yield from zip(sources, pool.map(self.gaze, sources), strict=True)

    def gaze(self, source: Source) -> Gaze:
        footage, (start_s, end_s) = source.footage, source.span_s
        count = math.ceil(min((end_s - start_s) / GLIMPSE_EVERY_S, MOST_GLIMPSES))
        size = choose_input_size(
            self.models()[0], footage.image_size, partial(footage.sample_pictures, source.sampling, count)
        )
        log.info("%s goes into the detector as %s.", footage.path, size)
        opening = Sampling(TICKING_RATE_HZ, start_s, start_s + TICKING_S)
        return Gaze(size, ticking_patches(footage.frames(opening), size.size) if opening.end_s < end_s else ())

    def pieces(self, tasks: Sequence[Task]) -> Iterator[tuple[Source, Piece]]:
        for task in tasks:
            yield from ((task.source, piece) for piece in self._pieces(task))

    def _pieces(self, task: Task) -> Iterator[Piece]:
        """They follow each other from the task's start to its end."""
        (detector, describe), source, size = self.models(), task.source, task.gaze.input_size
        run_up = replace(source.sampling, start_s=max(task.start_s - FLOW_GAP_S, source.sampling.start_s))
        has_changed = Change(size.size, task.gaze.ticking, UNSEEN_S)
        cutter = _Cutter(
            task, noticed(source.footage.frames(run_up), source.footage.image_size, has_changed, task.start_s)
        )
        start_s = task.start_s
        while start_s < task.end_s:
            stills: dict[float, Array] = {}
            frames = _keeping_stills(cutter.piece(), source, stills)
            seen = observe(source.name, source.footage.image_size, frames, detector, size, describe)
            if seen is not None:
                _blank_people(stills, seen)
            yield Piece(start_s, cutter.next_s, seen, stills)
            start_s = cutter.next_s


class _Cutter:
    """Ends a piece with its stretch, or when its time is up at a frame that owes nothing to the earlier ones."""

    def __init__(self, task: Task, frames: Iterator[Noticed]) -> None:
        self._frames, self._end_s, self._stacked = frames, task.end_s, task.gaze.input_size.stacked
        self._held: list[Noticed] = []
        self.next_s = task.start_s

    def piece(self) -> Iterator[Noticed]:
        held, self._held, self.next_s = self._held, [], self._end_s
        looks, stretch, due_s = 0, math.inf, math.inf
        for frame in chain(held, self._frames):
            if frame.time_s >= self._end_s:
                return
            opens_batch = frame.changed and looks % self._stacked == 0
            if frame.time_s // STRETCH_S > stretch or (opens_batch and time.monotonic() >= due_s):
                self._held, self.next_s = [frame], frame.time_s
                return
            if not looks:
                stretch, due_s = frame.time_s // STRETCH_S, time.monotonic() + PIECE_WORK_S
            looks += frame.changed
            yield frame


def describer(reading: InputSettings) -> Describe:
    embed = Embedder(reading.appearance, reading.device) if reading.appearance else None
    pose = PoseModel(reading.pose, reading.device) if reading.pose else None
    from birdsight.methods import paper_method

    paper = paper_method(reading, filmed=True)

    def describe(picture: Array, boxes: Array) -> tuple[Array, ...]:
        looks, pose_features = describe_boxes(picture, boxes)
        if embed:
            looks = np.hstack([looks, embed(picture, boxes)])
        if paper:
            looks = paper.describe(picture, boxes)
        return (looks, pose_features, pose(picture, boxes)) if pose else (looks, pose_features)

    return describe


def _keeping_stills(frames: Iterator[Noticed], source: Source, stills: dict[float, Array]) -> Iterator[Noticed]:
    for frame in frames:
        if frame.before_s == -math.inf or source.still_slot(frame.before_s) != source.still_slot(frame.time_s):
            stills[frame.time_s] = shrunk(frame.picture, STILL_PX)
        yield frame


def _blank_people(stills: dict[float, Array], seen: Sightings) -> None:
    """The floor's picture leaves them out anyway, so no picture of them need be sent or stored."""
    for time_s, still in stills.items():
        boxes = seen.boxes[seen.time_s == time_s] * still.shape[1] / seen.image_sizes[0, 0]
        for x1, y1, x2, y2 in boxes.astype(int):
            still[y1:y2, x1:x2] = 0
