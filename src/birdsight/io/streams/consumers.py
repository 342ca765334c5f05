"""The two consumers of a connection's packets, which both time them on this machine's clock.

`Decoder` gives the few frames that a live map looks at. `StreamRecorder` writes them all to Matroska files.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Any, TypeAlias

import av
from av.container import OutputContainer

from birdsight.core import Array
from birdsight.io.files import SIGNATURE
from birdsight.io.footage.base import Sampling, checked_size
from birdsight.io.footage.video import DisplayTransform, packet_time_s
from birdsight.io.streams.connection import Arrival
from birdsight.io.streams.freezing import FreezeDetector

BEHIND_S = 0.5  # of decoding still to do; past this, packets are skipped up to a key frame
ONE_THREAD_PIXELS = 2_100_000  # 1080p. Larger pictures need more threads, each of which holds a frame back
THREADS = 3  # for such pictures
PERIOD_SMOOTHING = 0.1  # the weight of the latest step in the moving average of the frame period

COPIED = ("h264", "hevc", "mjpeg", "mpeg4", "vp8", "vp9", "av1", "libdav1d")
SETTLING_S = 2.0  # a connection's first packets come in a lump, which says nothing of their times
FRAME_S = 0.04  # assumed until the stream shows its own: 25 frames a second
TICK = Fraction(1, 1000)  # Matroska's

Picture: TypeAlias = Callable[[], Array]  # makes the RGB picture, which a dropped frame never needs
Deliver: TypeAlias = Callable[[float, Picture], None]


class Thinning:
    """Chooses frames as they come, without waiting for the next."""

    def __init__(self, rate_hz: float | None) -> None:
        self.tick_s = 0.0  # one of the instants to sample at
        self._sampling = Sampling(rate_hz)
        self._last_s, self._period_s, self._tick = -math.inf, math.nan, -math.inf

    def wants(self, time_s: float) -> bool:
        """The frame nearest to each tick, so that all cameras give the same instants."""
        step_s = time_s - self._last_s
        if step_s <= 0:
            return False
        if step_s < math.inf:
            usual_s = min(step_s, FRAME_S) if math.isnan(self._period_s) else self._period_s
            self._period_s = usual_s + PERIOD_SMOOTHING * (min(step_s, 1.0) - usual_s)
        self._last_s = time_s
        if math.isnan(self._period_s) or not (rate_hz := self._sampling.rate_for(1 / self._period_s)):
            return True
        before, self._tick = self._tick, math.floor((time_s - self.tick_s + self._period_s / 2) * rate_hz)
        return self._tick > before


class Decoder:
    """A picture that has been repeated for longer than `patience_s` is no longer delivered."""

    def __init__(self, rate_hz: float | None, deliver: Deliver, patience_s: float = math.inf) -> None:
        self.thinning, self._deliver, self._patience_s = Thinning(rate_hz), deliver, patience_s
        self._freezing = FreezeDetector()

    def is_frozen(self, time_s: float) -> bool:
        return time_s > self._freezing.since_s + self._patience_s

    def __call__(self, stream: av.VideoStream, arrivals: Iterator[Arrival]) -> None:
        codec = stream.codec_context
        large = codec.width * codec.height > ONE_THREAD_PIXELS and not codec.codec.intra_only
        codec.thread_type, codec.thread_count = ("AUTO", THREADS) if large else ("SLICE", 1)
        if codec.name == "mjpeg":  # else a damaged picture is given as far as it goes
            codec.options = codec.options | {"err_detect": "explode"}
        for arrival, frame in (
            self._single(stream, arrivals) if codec.codec.intra_only else _decoded_in_time(stream, arrivals)
        ):
            time_s, is_key = _time_s(arrival, frame.time), codec.codec.intra_only or frame.key_frame
            is_wanted = codec.codec.intra_only or self.thinning.wants(time_s)
            if is_wanted or is_key:
                checked_size(frame.width, frame.height, Path("it"))
                self._freezing.add(time_s, frame, is_key)
            if is_wanted and not self.is_frozen(time_s):
                self._deliver(time_s, partial(DisplayTransform.of(stream, frame).picture, frame))

    def _single(self, stream: av.VideoStream, arrivals: Iterator[Arrival]) -> Iterator[tuple[Arrival, av.VideoFrame]]:
        """Frames that stand alone are decoded only if they are wanted."""
        for arrival in arrivals:
            packet = arrival.packet
            if packet.size and self.thinning.wants(_time_s(arrival, packet_time_s(packet))):
                with suppress(av.InvalidDataError):
                    yield from ((arrival, frame) for frame in stream.codec_context.decode(packet))


def _decoded_in_time(stream: av.VideoStream, arrivals: Iterator[Arrival]) -> Iterator[tuple[Arrival, av.VideoFrame]]:
    behind_s, latest_s, needs_key = 0.0, math.inf, True
    for arrival in arrivals:
        packet = arrival.packet
        if (stamp_s := packet_time_s(packet)) is not None:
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


class StreamRecorder:
    """One file through any number of connections, and another if the camera's format changes."""

    def __init__(self, stem: Path, zero_s: float) -> None:
        self.parts: list[tuple[Path, tuple[int, int]]] = []
        self.failure: OSError | None = None
        self._stem, self._zero_s, self._lock = stem, zero_s, Lock()
        self._file: OutputContainer | None = None
        self._format: object = None
        self._last, self._is_closed = -1, False

    def __call__(self, stream: av.VideoStream, arrivals: Iterator[Arrival]) -> None:
        is_copied, has_begun = stream.codec_context.name in COPIED, False
        for time_s, packet in _steadily_timed(arrivals):
            tick = round((time_s - self._zero_s) / TICK)
            has_begun = has_begun or ((packet.is_keyframe or not is_copied) and tick > self._last)
            if not has_begun or tick < 0:
                continue
            try:
                with self._lock:
                    if not self._is_closed:
                        self._copy(stream, packet, tick) if is_copied else self._encode(stream, packet, tick)
            except OSError as error:  # of the disk, not the camera
                self.failure = OSError(error.errno, error.strerror, str(self._stem.parent))
                return

    def close(self) -> None:
        with self._lock, suppress(av.FFmpegError):
            self._is_closed = True
            self._finish()

    def _copy(self, stream: av.VideoStream, packet: "av.Packet[Any]", tick: int) -> None:
        codec = stream.codec_context
        if self._is_new((codec.name, codec.width, codec.height, codec.extradata)):
            self._begin((codec.width, codec.height)).add_stream_from_template(stream, opaque=True)
        assert self._file
        # Matroska keeps no time of decoding, and RTSP gives none that can be trusted.
        packet.stream, packet.time_base = self._file.streams[0], TICK
        packet.pts, packet.dts, packet.duration, self._last = tick, 0, 0, max(self._last, tick)
        self._file.mux_one(packet)

    def _encode(self, stream: av.VideoStream, packet: "av.Packet[Any]", tick: int) -> None:
        for frame in stream.codec_context.decode(packet):
            size = frame.width // 2 * 2, frame.height // 2 * 2
            if self._is_new(size):
                new = self._begin(size).add_stream("libx264", options={"preset": "veryfast", "crf": "20"}).codec_context
                (new.width, new.height), new.pix_fmt, new.time_base = size, "yuv420p", TICK
            assert self._file
            if tick > self._last:
                frame.pts, frame.time_base, self._last = tick, TICK, tick
                frame.pict_type = av.video.frame.PictureType.NONE
                self._file.mux(self._file.streams.video[0].encode(frame))

    def _is_new(self, kind: object) -> bool:
        before, self._format = self._format, kind
        return kind != before

    def _begin(self, size: tuple[int, int]) -> OutputContainer:
        self._finish()
        path = self._stem.with_name(f"{self._stem.name}{f'-{len(self.parts) + 1}' if self.parts else ''}.mkv")
        self.parts.append((path, size))
        self._file = av.open(str(path.absolute()), "w", format="matroska")
        self._file.metadata["comment"], self._is_encoded = SIGNATURE, self._format == size
        return self._file

    def _finish(self) -> None:
        if file := self._file:
            self._file = None
            with file:
                if self._is_encoded:
                    file.mux(file.streams.video[0].encode())


def _steadily_timed(arrivals: Iterator[Arrival]) -> Iterator[tuple[float, "av.Packet[Any]"]]:
    """One offset serves for as long as it is nearly right, so that the frames stay evenly spaced."""
    first: list[Arrival] = []
    for arrival in arrivals:
        first.append(arrival)
        if arrival.arrived_s > first[0].arrived_s + SETTLING_S:
            break
    offset_s = min((each.offset_s for each in first if each.offset_s is not None), default=None)
    stamps_s = (float(each.packet.pts * each.packet.time_base) for each in first if each.packet.pts is not None)
    stamp_s = min(stamps_s, default=0.0) - FRAME_S  # for RTSP's first packet, which has none
    for index, (packet, arrived_s, latest_s) in enumerate(chain(first, arrivals)):
        stamp_s = stamp_s + float(TICK) if packet.pts is None else float(packet.pts * packet.time_base)
        if index >= len(first) and offset_s is not None and abs((latest_s or offset_s) - offset_s) > SETTLING_S:
            offset_s = latest_s
        if packet.size:
            yield arrived_s if offset_s is None else stamp_s + offset_s, packet
