"""Time synchronisation: which frames of several cameras make one instant.

A recording's instants are the first camera's frame times, continued by the others' where it has none, and each camera
gives an instant its nearest frame. Frames that come one by one go through `Synchroniser`, an approximate-time
synchroniser like that of ROS's message_filters, which also knows when to stop waiting for a slow or dead camera.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median, median_low
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from birdsight.core.arrays import Array
from birdsight.core.rig import Rig

SIMULTANEOUS_S = 0.002  # timestamps are often rounded to milliseconds
LONGEST_LAG_S = 0.5  # past this, a walker's place cannot be carried from a frame to an instant
OWN_INSTANT = 0.75  # a frame this many frame intervals from every instant makes one of its own

# Set by hand. On simulated streams, 30 % more or less of the next five moves the frames lost by half a point at most.
WINDOW = 0.8  # of the usual time between a camera's frames: an instant spans less, so that it holds one of each
FIRST_INTERVAL_S = 0.1  # assumed until a camera's second frame
GRACE_S = 0.1  # a frame is awaited this much longer than its camera's usually take
LONGEST_DELAY_S = 2.0  # nobody waits for a camera that is slower than this
FADING = 0.2  # how much of a camera's worst delay each prompter frame makes good
MOST_HELD = 1024  # bounds the memory for one camera, whose clock is far ahead of the others'
FORGOTTEN_S = 600.0  # bounds the memory for cameras that come and go

Content = TypeVar("Content")


def common_instants(frame_times_s: Iterable[Array]) -> Array:
    """From each camera's sorted times, all on one clock."""
    times_s = np.empty(0)
    for own_s in frame_times_s:
        interval_s = np.median(np.diff(times_s)) if len(times_s) > 1 else np.inf
        reach_s = min(OWN_INSTANT * interval_s, 1.01 * LONGEST_LAG_S)
        times_s = np.union1d(times_s, own_s[nearest(times_s, own_s, reach_s) < 0])
    return times_s


def nearest(sorted_s: Array, wanted_s: Array, within_s: float = LONGEST_LAG_S) -> Array:
    """For each wanted time, the index of the nearest of the sorted ones, or -1 if none is within reach."""
    if not len(sorted_s):
        return np.full(len(wanted_s), -1)
    index = np.searchsorted((sorted_s[1:] + sorted_s[:-1]) / 2, wanted_s)
    return np.where(np.abs(sorted_s[index] - wanted_s) <= within_s, index, -1)


class Frame(NamedTuple, Generic[Content]):
    camera: str
    time_s: float  # on this machine's clock
    content: Content


class Instant(NamedTuple, Generic[Content]):
    time_s: float  # the latest frame's, on the map's clock
    frames: list[Frame[Content]]  # by camera


@dataclass
class _Queue(Generic[Content]):
    held: deque[Frame[Content]] = field(default_factory=lambda: deque(maxlen=MOST_HELD))
    last_s: float = -math.inf
    steps_s: deque[float] = field(default_factory=lambda: deque(maxlen=5))
    interval_s: float | None = None
    delay_s: float = 0.0


class Synchroniser(Generic[Content]):
    """An instant is ready as soon as no other frame of it is to be expected."""

    def __init__(self) -> None:
        self._queues: dict[str, _Queue[Content]] = {}
        self._offsets_s: dict[str, float] = {}
        self._given_s = -math.inf

    def align(self, rig: Rig) -> None:
        """From now on, frames belong together by the rig's clocks."""
        self._offsets_s = {camera.name: camera.time_offset_s for camera in rig.cameras}

    def add(self, frame: Frame[Content], now_s: float) -> None:
        queue = self._queues.get(frame.camera) or self._queues.setdefault(frame.camera, _Queue())
        if frame.time_s <= queue.last_s:
            return
        if queue.last_s > -math.inf:
            queue.steps_s.append(frame.time_s - queue.last_s)
            queue.interval_s = median_low(queue.steps_s)
        delay_s = min(now_s - frame.time_s, LONGEST_DELAY_S)
        queue.last_s, queue.delay_s = frame.time_s, max(delay_s, queue.delay_s + FADING * (delay_s - queue.delay_s))
        queue.held.append(frame)

    def ready(self, now_s: float) -> list[Instant[Content]]:
        instants = []
        while instant := self._next(now_s):
            instants.append(instant)
        return instants

    def _next(self, now_s: float) -> Instant[Content] | None:
        fresh_s = self._given_s + SIMULTANEOUS_S  # an earlier frame starts no instant, but may join the next
        queues = [(queue, self._offsets_s.get(name, 0.0)) for name, queue in self._queues.items()]
        start_s = math.inf
        for queue, offset_s in queues:
            while len(queue.held) > 1 and queue.held[0].time_s + offset_s < fresh_s:
                queue.held.popleft()
            if queue.held and fresh_s <= (first_s := queue.held[0].time_s + offset_s) < start_s:
                start_s = first_s
        if start_s == math.inf:
            return None
        usual_s = median([queue.interval_s or FIRST_INTERVAL_S for queue, _ in queues if queue.held])
        end_s = start_s + min(WINDOW * usual_s, LONGEST_LAG_S)
        for queue, offset_s in queues:
            due_s = queue.last_s + (queue.interval_s or usual_s)
            if (
                queue.last_s + offset_s < fresh_s
                and due_s + offset_s < end_s
                and now_s < due_s + queue.delay_s + GRACE_S
            ):
                return None
        taken = [(queue, queue.held[0].time_s + offset_s) for queue, offset_s in queues if queue.held]
        frames = [(time_s, queue.held.popleft()) for queue, time_s in taken if time_s < end_s or time_s == start_s]
        self._given_s = max(time_s for time_s, _ in frames)
        self._queues = {
            name: queue for name, queue in self._queues.items() if queue.held or queue.last_s > now_s - FORGOTTEN_S
        }
        kept = [frame for time_s, frame in frames if time_s >= self._given_s - LONGEST_LAG_S]
        return Instant(self._given_s, sorted(kept, key=lambda frame: frame.camera))
