"""A connection's packets → the few frames that are looked at, timed on this machine's clock."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TypeAlias

import av

from birdsight.core import Array
from birdsight.io.footage.display import Display
from birdsight.io.footage.sampling import Sampling, checked_size
from birdsight.io.streams.connection import Arrival

Picture: TypeAlias = Callable[[], Array]  # makes the RGB picture, which a dropped frame never needs
Deliver: TypeAlias = Callable[[float, Picture], None]

BEHIND_S = 0.5  # of decoding still to do; past this, packets are skipped up to a key frame
ONE_THREAD_PIXELS = 2_100_000  # larger pictures need more threads, each of which holds a frame back
THREADS = 3
FADING = 0.1


class Decoder:
    def __init__(self, rate_hz: float | None, deliver: Deliver) -> None:
        self.tick_s = 0.0  # one of the instants to sample at
        self._sampling, self._deliver = Sampling(rate_hz), deliver
        self._last_s, self._period_s, self._tick = -math.inf, math.nan, -math.inf

    def __call__(self, stream: av.VideoStream, arrivals: Iterator[Arrival]) -> None:
        codec = stream.codec_context
        large = codec.width * codec.height > ONE_THREAD_PIXELS and not codec.codec.intra_only
        codec.thread_type, codec.thread_count = ("AUTO", THREADS) if large else ("SLICE", 1)
        for arrival, frame in self._single(stream, arrivals) if codec.codec.intra_only else _kept_up(stream, arrivals):
            time_s = _time_s(arrival, frame.time)
            if codec.codec.intra_only or self._wanted(time_s):
                checked_size(frame.width, frame.height, Path("it"))
                self._deliver(time_s, partial(Display.of(stream, frame).picture, frame))

    def _single(self, stream: av.VideoStream, arrivals: Iterator[Arrival]) -> Iterator[tuple[Arrival, av.VideoFrame]]:
        """Frames that stand alone are decoded only if they are wanted."""
        for arrival in arrivals:
            packet = arrival.packet
            stamp_s = None if packet.pts is None else float(packet.pts * packet.time_base)
            if packet.size and self._wanted(_time_s(arrival, stamp_s)):
                with suppress(av.InvalidDataError):
                    yield from ((arrival, frame) for frame in stream.codec_context.decode(packet))

    def _wanted(self, time_s: float) -> bool:
        """The frame nearest to each tick, so that all cameras give the same instants."""
        step_s = time_s - self._last_s
        if step_s <= 0:
            return False
        if step_s < math.inf:
            usual_s = min(step_s, 1 / 25) if math.isnan(self._period_s) else self._period_s
            self._period_s = usual_s + FADING * (min(step_s, 1.0) - usual_s)
        self._last_s = time_s
        if math.isnan(self._period_s) or not (rate_hz := self._sampling.rate_for(1 / self._period_s)):
            return True
        before, self._tick = self._tick, math.floor((time_s - self.tick_s + self._period_s / 2) * rate_hz)
        return self._tick > before


def _kept_up(stream: av.VideoStream, arrivals: Iterator[Arrival]) -> Iterator[tuple[Arrival, av.VideoFrame]]:
    behind_s, latest_s, needs_key = 0.0, math.inf, True
    for arrival in arrivals:
        packet = arrival.packet
        if packet.pts is not None:
            stamp_s = float(packet.pts * packet.time_base)
            behind_s, latest_s = max(behind_s - abs(stamp_s - latest_s), 0.0), stamp_s
        needs_key = behind_s > BEHIND_S or (needs_key and not packet.is_keyframe)
        if not needs_key:
            began_s, frames = monotonic(), []
            with suppress(av.InvalidDataError):
                frames = stream.codec_context.decode(packet)
            behind_s += monotonic() - began_s if packet.pts is not None else 0.0
            yield from ((arrival, frame) for frame in frames)


def _time_s(arrival: Arrival, stamp_s: float | None) -> float:
    if stamp_s is None or arrival.offset_s is None:
        return arrival.arrived_s
    return min(stamp_s + arrival.offset_s, arrival.arrived_s)
