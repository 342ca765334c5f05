"""The feed that finds people in live pictures, with the general detector.

What is learnt of one camera's pictures as they come, which a recording gives away beforehand.
"""

import math
from collections import defaultdict, deque
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from threading import Event, Thread
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Instant, Sightings
from birdsight.inputs import GLIMPSE_EVERY_S, MOST_GLIMPSES
from birdsight.io import Picture
from birdsight.live.sources import POLL_S, Pictures
from birdsight.live.state import CameraState
from birdsight.perception import (
    FLOW_GAP_S,
    STILL,
    TICKING_S,
    UNKNOWN,
    Change,
    Describe,
    Detector,
    Flow,
    InputSize,
    Seen,
    choose_input_size,
    find_people,
    resized,
    ticking_patches,
)

CLOCK_SEARCH_EVERY_S = 600.0  # people may hide a burnt-in clock, and a busy machine drops the frames that show it
CLOCK_STEP_S = 0.15  # it takes no more frames than this to see one


class Eye:
    """It lasts for as long as the pictures keep their size. Slow work is done `aside`, until that is `closed`."""

    def __init__(self, image_size: tuple[int, int], detector: Detector, aside: Executor, closed: Event) -> None:
        self.image_size, self.input_size = image_size, choose_input_size(detector, image_size, list)
        self._detector, self._aside, self._closed = detector, aside, closed
        self._compared_size = self.input_size.size
        self._has_changed, self._flow = Change(self._compared_size), Flow(image_size)
        self._glimpses: list[Array] = []
        self._opening: list[tuple[float, Array]] = []
        self._last_s = self._next_glimpse_s = self._next_search_s = -math.inf

    def notice(self, time_s: float, picture: Array) -> Array | None:
        """How the background has moved, or None if the picture is not worth looking at."""
        gap_s, self._last_s = time_s - self._last_s, time_s
        if time_s >= self._next_search_s:
            self._search_clock(time_s, picture)
        if not self._has_changed(time_s, picture):
            return None
        warp = self._flow(picture)
        return warp if gap_s <= FLOW_GAP_S or warp is STILL else UNKNOWN

    def glimpse(self, time_s: float, picture: Array) -> None:
        """From a few pictures with people, the input size is chosen once."""
        if time_s >= self._next_glimpse_s:
            self._glimpses.append(picture)
            self._next_glimpse_s = time_s + GLIMPSE_EVERY_S
            if len(self._glimpses) == MOST_GLIMPSES:
                self._next_glimpse_s = math.inf
                self._aside.submit(self._choose_size)

    def _choose_size(self) -> None:
        glimpses, self._glimpses = self._glimpses, []
        self.input_size = choose_input_size(
            self._detector, self.image_size, lambda: (each for each in glimpses if not self._closed.is_set())
        )

    def _search_clock(self, time_s: float, picture: Array) -> None:
        """Most IP cameras show the time, which would make an empty room worth a look every second."""
        width, height = self._compared_size
        self._opening.append((time_s, resized(picture, (width // 2, height // 2))))
        self._next_search_s = time_s + CLOCK_STEP_S
        if time_s > self._opening[0][0] + TICKING_S:
            patches, self._opening = ticking_patches(self._opening, self._compared_size), []
            self._next_search_s = math.inf if patches else time_s + CLOCK_SEARCH_EVERY_S
            if patches:
                self._has_changed = Change(self._compared_size, patches)


USUAL_SIZE = (640, 360)  # of a camera's smaller stream
MOST_UNTAKEN = 64  # instants


class _Look(NamedTuple):
    job: Future[list[Seen]]
    place: int  # in the job's stack


class _Shot(NamedTuple):
    camera: str
    time_s: float
    image_size: tuple[int, int]
    motion: Array
    look: _Look


class Looker:
    """It takes the latest instant whenever a worker is free."""

    def __init__(self, pictures: Pictures, detector: Detector, describe: Describe) -> None:
        self._pictures, self._detector, self._describe = pictures, detector, describe
        self._eyes: dict[str, Eye] = {}
        self._looks: dict[str, _Look] = {}  # each camera's latest
        self._pool, self._sizer = ThreadPoolExecutor(detector.workers), ThreadPoolExecutor(1)
        self._begun: deque[list[_Shot]] = deque(maxlen=MOST_UNTAKEN)
        self._closed, self._is_spent = Event(), False
        self._failure: Exception | None = None
        self._thread = Thread(target=self._watch, name="looking", daemon=True)

    def warm_up(self, image_sizes: set[tuple[int, int]]) -> None:
        """The first picture of a size takes seconds, and the very first may take a conversion."""
        for size in image_sizes or {USUAL_SIZE}:
            self._look([np.zeros((*size[::-1], 3), np.uint8)], choose_input_size(self._detector, size, list))

    def take(self) -> list[Sightings]:
        if self._thread.ident is None:
            self._thread.start()
        if self._failure:
            raise self._failure
        found = []
        while self._begun and all(shot.look.job.done() for shot in self._begun[0]):
            found += [_sightings(shot) for shot in self._begun.popleft()]
        return found

    def states(self) -> list[CameraState]:
        states = self._pictures.states()
        if all(state.link == "ended" for state in states) and (self._begun or not self._is_spent):
            return [replace(state, link="running") for state in states]  # their last pictures are still looked at
        return states

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        self._pictures.close()
        for pool in (self._pool, self._sizer):
            pool.shutdown(cancel_futures=True)

    def _watch(self) -> None:
        jobs: set[Future[list[Seen]]] = set()
        try:
            while not (self._closed.is_set() or self._is_spent):
                jobs = {job for job in jobs if not job.done()}
                if len(jobs) >= self._detector.workers:
                    wait(jobs, POLL_S, FIRST_COMPLETED)
                    continue
                have_ended = all(state.link == "ended" for state in self._pictures.states())
                if instant := self._pictures.latest(POLL_S):
                    self._begun.append(shots := self._begin(instant))
                    jobs |= {shot.look.job for shot in shots}
                self._is_spent = have_ended and not instant
        except Exception as error:
            self._failure = error

    def _begin(self, instant: Instant[Picture]) -> list[_Shot]:
        alike: dict[tuple[object, InputSize], list[tuple[str, Array]]] = defaultdict(list)  # these may share a pass
        warps = {}
        for name, time_s, make_picture in instant.frames:
            picture = make_picture()
            eye, last = self._eye(name, (picture.shape[1], picture.shape[0])), self._looks.get(name)
            if (warp := eye.notice(time_s, picture)) is not None:
                warps[name] = warp
                alike[eye.image_size, replace(eye.input_size, slip=0.0)].append((name, picture))
                if last and last.job.done() and len(last.job.result()[last.place][0]):
                    eye.glimpse(time_s, picture)
        for (_, size), group in alike.items():
            for first in range(0, len(group), size.stacked):
                names, pictures = zip(*group[first : first + size.stacked], strict=True)
                slip = float(np.mean([self._eyes[name].input_size.slip for name in names]))
                job = self._pool.submit(self._look, list(pictures), replace(size, slip=slip))
                self._looks |= {name: _Look(job, place) for place, name in enumerate(names)}
        return [
            _Shot(name, time_s, self._eyes[name].image_size, warps.get(name, STILL), self._looks[name])
            for name, time_s, _ in instant.frames
        ]

    def _eye(self, name: str, image_size: tuple[int, int]) -> Eye:
        if name not in self._eyes or self._eyes[name].image_size != image_size:
            self._eyes[name] = Eye(image_size, self._detector, self._sizer, self._closed)
        return self._eyes[name]

    def _look(self, pictures: list[Array], size: InputSize) -> list[Seen]:
        found = zip(pictures, find_people(self._detector, pictures, size), strict=True)
        return [(boxes, scores, *self._describe(picture, boxes)) for picture, (boxes, scores) in found]


def _sightings(shot: _Shot) -> Sightings:
    boxes, score, appearance, pose_features, *joints = shot.look.job.result()[shot.look.place]
    return Sightings(
        cameras=(shot.camera,),
        image_sizes=np.array([shot.image_size]),
        frame_camera=np.zeros(1, np.int64),
        frame_time_s=np.array([shot.time_s]),
        picture_motion=np.array([shot.motion], np.float32),
        frame=np.zeros(len(boxes), np.int64),
        boxes=boxes,
        score=score,
        appearance=appearance,
        pose_features=pose_features,
        joints=joints[0] if joints else None,
    )
