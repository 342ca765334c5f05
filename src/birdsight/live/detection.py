"""Detection in live pictures: of the latest instant, whenever a worker is free."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from threading import Event, Thread
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Frame, Instant, Sightings
from birdsight.io import Picture
from birdsight.live.distillation import OnlineDistillation
from birdsight.live.sources import POLL_S, FrameGrabber
from birdsight.live.state import CameraState
from birdsight.perception import (
    CLOCK_SEARCH_S,
    MOST_SAMPLES,
    SAMPLE_EVERY_S,
    Detections,
    GatedFrame,
    InputSize,
    MotionGate,
    PersonDetector,
    choose_input_size,
    clock_patches,
    resized,
    sightings_of,
    with_sparse_blank,
)

CLOCK_SEARCH_EVERY_S = 600.0  # people may hide a burnt-in clock, and a busy machine drops the frames that show it
CLOCK_STEP_S = 0.15  # it takes no more frames than this to see one
USUAL_SIZE = (640, 360)  # of a camera's smaller stream
MOST_UNTAKEN = 64  # bounds the memory for instants that the mapper has not taken


class _Job(NamedTuple):
    future: Future[list[Detections]]
    place: int  # of one picture in its stack
    is_repeat: bool = False


class OnlineSetup:
    """One camera's input size and motion gate, learnt as its pictures come. It lasts while they keep their size."""

    def __init__(self, image_size: tuple[int, int], input_size: InputSize) -> None:
        self.image_size, self.input_size, self._gate = image_size, input_size, MotionGate(input_size.size)
        self.job: _Job | None = None  # of the last picture that changed
        self._samples: list[Array] = []
        self._opening: list[tuple[float, Array]] = []
        self._next_sample_s = self._next_search_s = -math.inf

    def gate(self, time_s: float, picture: Array) -> GatedFrame:
        """Most IP cameras show the time, which would make an empty room change every second."""
        if time_s >= self._next_search_s:
            width, height = size = self._gate.input_size
            self._opening.append((time_s, resized(picture, (width // 2, height // 2))))
            self._next_search_s = time_s + CLOCK_STEP_S
            if time_s > self._opening[0][0] + CLOCK_SEARCH_S:
                self._gate.ignored, self._opening = clock_patches(self._opening, size), []
                self._next_search_s = math.inf if self._gate.ignored else time_s + CLOCK_SEARCH_EVERY_S
        return self._gate(time_s, picture)

    def sample(self, time_s: float, picture: Array) -> list[Array]:
        """Collects pictures with people. Once there are enough to choose the input size by, it gives them."""
        if time_s >= self._next_sample_s and self.job and self.job.future.done() and len(_found(self.job)["score"]):
            self._samples.append(picture)
            self._next_sample_s = time_s + SAMPLE_EVERY_S
        if len(self._samples) < MOST_SAMPLES:
            return []
        samples, self._samples, self._next_sample_s = self._samples, [], math.inf
        return samples


class _Pending(NamedTuple):
    image_size: tuple[int, int]
    motion: Array
    job: _Job


class DetectionWorker:
    def __init__(
        self,
        pictures: FrameGrabber,
        people: PersonDetector,
        image_sizes: set[tuple[int, int]],
        distillation: OnlineDistillation | None,
    ) -> None:
        for size in image_sizes or {USUAL_SIZE}:  # a size's first picture takes seconds, and may take a conversion
            people([np.zeros((*size[::-1], 3), np.uint8)], choose_input_size(people.detector, size, list))
        self._pictures, self._people, self._distillation = pictures, people, distillation
        self._setups: dict[str, OnlineSetup] = {}
        self._pool, self._sizer = ThreadPoolExecutor(people.detector.workers), ThreadPoolExecutor(1)
        self._begun: deque[Instant[_Pending]] = deque(maxlen=MOST_UNTAKEN)
        self._closed, self._is_spent = Event(), False
        self._failure: Exception | None = None
        self._thread = Thread(target=self._run, name="detection", daemon=True)

    @property
    def has_ended(self) -> bool:
        return self._is_spent and not self._begun

    def take(self) -> list[Instant[Sightings]]:
        if self._thread.ident is None:
            self._thread.start()
        if self._failure:
            raise self._failure
        instants = []
        while self._begun and all(frame.content.job.future.done() for frame in self._begun[0].frames):
            time_s, frames = self._begun.popleft()
            instants.append(Instant(time_s, [_finished(frame) for frame in frames]))
        return instants

    def states(self) -> list[CameraState]:
        states = self._pictures.states()
        if all(state.link == "ended" for state in states) and not self.has_ended:
            return [replace(state, link="running") for state in states]  # their last pictures are still detected
        return states

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        for pool in (self._pool, self._sizer):
            pool.shutdown(cancel_futures=True)
        if self._distillation:
            self._distillation.close()

    def _run(self) -> None:
        futures: set[Future[list[Detections]]] = set()
        try:
            while not (self._closed.is_set() or self._is_spent):
                futures = {future for future in futures if not future.done()}
                if len(futures) >= self._people.detector.workers:
                    wait(futures, POLL_S, FIRST_COMPLETED)
                    continue
                has_ended = self._pictures.has_ended
                if instant := self._pictures.latest(POLL_S):
                    self._begun.append(begun := self._begin(instant))
                    futures |= {frame.content.job.future for frame in begun.frames}
                self._is_spent = has_ended and not instant
        except Exception as error:
            self._failure = error

    def _begin(self, instant: Instant[Picture]) -> Instant[_Pending]:
        alike: dict[tuple[object, InputSize], list[tuple[OnlineSetup, Frame[GatedFrame]]]] = defaultdict(list)
        gated = []
        for name, time_s, make_picture in instant.frames:
            picture = make_picture()
            size, setup = (picture.shape[1], picture.shape[0]), self._setups.get(name)
            if not setup or setup.image_size != size:
                setup = self._setups[name] = OnlineSetup(size, choose_input_size(self._people.detector, size, list))
            gated.append((name, setup, frame := setup.gate(time_s, picture)))
            if not frame.changed:
                setup.job = setup.job and setup.job._replace(is_repeat=True)
                continue
            if self._distillation and (found := self._distillation.detect(name, time_s, picture, setup.input_size)):
                setup.job = _Job(Future(), 0)
                setup.job.future.set_result([self._people.embedded(found, frame)])
            else:
                alike[size, replace(setup.input_size, row_bias=0.0)].append((setup, Frame(name, time_s, frame)))
                if samples := setup.sample(time_s, picture):
                    self._sizer.submit(self._choose_size, setup, samples)
        for (_, input_size), group in alike.items():
            for first in range(0, len(group), input_size.stacked):
                setups, pictures = zip(*group[first : first + input_size.stacked], strict=True)
                row_bias = float(np.mean([setup.input_size.row_bias for setup in setups]))
                future = self._pool.submit(self._detected, pictures, replace(input_size, row_bias=row_bias))
                for place, each in enumerate(setups):
                    each.job = _Job(future, place)
        frames = [
            Frame(name, at.time_s, _Pending(own.image_size, at.motion, own.job)) for name, own, at in gated if own.job
        ]
        return Instant(instant.time_s, frames)

    def _detected(self, frames: Sequence[Frame[GatedFrame]], size: InputSize) -> list[Detections]:
        found = self._people([frame.content.picture for frame in frames], size)
        for frame, own in zip(frames, found, strict=True):
            if self._distillation:
                self._distillation.label(frame.camera, frame.time_s, frame.content.picture, size, own)
        return [self._people.embedded(own, frame.content) for frame, own in zip(frames, found, strict=True)]

    def _choose_size(self, setup: OnlineSetup, samples: list[Array]) -> None:
        setup.input_size = choose_input_size(
            self._people.detector, setup.image_size, lambda: (each for each in samples if not self._closed.is_set())
        )


def _found(job: _Job) -> Detections:
    found = job.future.result()[job.place]
    return with_sparse_blank(found) if job.is_repeat else found


def _finished(frame: Frame[_Pending]) -> Frame[Sightings]:
    name, time_s, (image_size, motion, job) = frame
    return Frame(name, time_s, sightings_of(name, image_size, [(time_s, motion, _found(job))]))
