"""A camera's stream written to Matroska files, timed on this machine's clock."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import Any

import av
from av.container import OutputContainer

from birdsight.io.files import SIGNATURE
from birdsight.io.streams.connection import Arrival

COPIED = ("h264", "hevc", "mjpeg", "mpeg4", "vp8", "vp9", "av1", "libdav1d")
SETTLING_S = 2.0  # a connection's first packets come in a lump, which says nothing of their times
FRAME_S = 0.04
TICK = Fraction(1, 1000)  # Matroska's


class Tape:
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
