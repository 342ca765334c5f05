"""One file of an export, and what its header tells without decoding it."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import av

from birdsight.core import InputError
from birdsight.io.footage.exports.layouts import DAY_S, Name
from birdsight.io.footage.video import Video, frame_rate_hz, has_timestamps, opened_video, stated_start_s

HEAD_BYTES = 1 << 16
SHORT_S = 60.0  # such a file is soon read through
# Hikvision's .mp4 is an MPEG program stream, whose map has a descriptor with the local time of each key frame.
HIKVISION_TIME = re.compile(rb"\x00\x00\x01\xbc.{6}\x40\x0eHK..(.{6})", re.DOTALL)
HIKVISION_BITS = (8, 4, 5, 5, 6, 6, 10)  # from the year in this century to the millisecond
AXIS_TIME = re.compile(r"<StartTime>([^<]+)<")
AXIS_SOURCE = re.compile(r"<SourceToken>(\d+)<")


class Header(NamedTuple):
    zero_s: float  # the timestamp at which the file starts
    length_s: float
    rate_hz: float
    size: tuple[int, int]  # as coded
    stated_s: float  # its `creation_time`, or NaN
    inner_s: float  # its start to a fraction of a second, in whatever zone; or NaN
    by_ffmpeg: bool
    has_wall_clock: bool  # whether its timestamps are local times


@dataclass(slots=True, eq=False)
class Clip:
    path: str
    size: int  # in bytes
    name: Name
    start_s: float = math.nan  # the Unix times that its name stands for
    end_s: float = math.nan
    fault: str = ""  # why it is passed over
    is_named: bool = False  # whether the user has been told so
    leap_s: tuple[float, float] | None = None  # if its timestamps are local times that may leap: when, and how far
    fps: tuple[float | None, float | None] = (None, None)  # as `Video` takes them
    _header: Header | None = None
    _video: Video | None = None

    @property
    def known_header(self) -> Header | None:
        return self._header

    @property
    def header(self) -> Header | None:
        """None if it is damaged."""
        if not self._header and not self.fault:
            try:
                self._header = self._read_header()
            except InputError as error:
                self.fault = str(error)
        return None if self.fault else self._header

    @property
    def video(self) -> Video:
        self._video = self._video or Video(Path(self.path), *self.fps)
        return self._video

    def correct_rate(self, true_fps: float) -> None:
        self.fps, self._header, self._video = (self.fps[0], true_fps), None, None
        self.fault = "" if "--fps" in self.fault else self.fault

    def expect_leap(self, wall_s: float, forward_s: float) -> None:
        self.leap_s, self._header = (wall_s, forward_s), None

    def _read_header(self) -> Header:
        path = Path(self.path)
        with opened_video(path, path) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context or not stream.codec_context.width:
                raise InputError(f"{path} holds no video that can be decoded.")
            size, kind = (stream.codec_context.width, stream.codec_context.height), container.format.name
            rate_hz, unit_s = frame_rate_hz(stream, path), stream.time_base or 0
            first_s, length_s = float((stream.start_time or 0) * unit_s), float((stream.duration or 0) * unit_s)
            if kind.startswith("matroska"):  # it states when it ends
                length_s = (container.duration or 0) / av.time_base - first_s
            is_timed, stated_s = has_timestamps(container), stated_start_s(container.metadata)
            by_ffmpeg = any(value.startswith("Lavf") for value in container.metadata.values())
        is_rough = kind == "dhav" and (length_s < SHORT_S or self.leap_s)  # it states whole seconds on the wall's clock
        if is_rough or not is_timed or self.fps[1] or not 0 < length_s < DAY_S:
            (first_s, end_s), rate_hz = self.video.span_s, self.video.rate_hz
            length_s = end_s - first_s
        # These count from the cut, and the first frame comes a moment after it.
        zero_s = 0.0 if 0 < first_s < 1 and kind.startswith(("mov", "matroska")) else first_s
        inner_s = first_s if kind == "dhav" else hikvision_start_s(path) if kind == "mpeg" else math.nan
        if kind == "dhav" and self.leap_s and first_s < self.leap_s[0] < first_s + length_s:
            length_s -= self.leap_s[1]
        if math.isnan(inner_s) and stated_s % 1 > 0:
            inner_s = stated_s
        return Header(zero_s, length_s + first_s - zero_s, rate_hz, size, stated_s, inner_s, by_ffmpeg, kind == "dhav")


def hikvision_start_s(path: Path) -> float:
    """The local time of the first frame, counted as if it were UTC; or NaN."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        if found := HIKVISION_TIME.search(file.read(HEAD_BYTES)):
            bits, fields = f"{int.from_bytes(found[1]):048b}", []
            for count in HIKVISION_BITS:
                fields.append(int(bits[:count], 2))
                bits = bits[count:]
            year, month, day, hour, minute, second, ms = fields
            return datetime(2000 + year, month, day, hour, minute, second, 1000 * ms, UTC).timestamp()
    return math.nan


def axis_name(path: Path, name: Name) -> Name:
    """Axis writes each file's start beside it, and which of the device's sensors it is from two folders up."""
    with suppress(OSError, ValueError):
        if started := AXIS_TIME.search(path.with_suffix(".xml").read_text("utf-8")):
            start_s = datetime.fromisoformat(started[1].strip()).timestamp()
            name = name._replace(start_s=start_s, offset_s=0.0, precision_s=0.0)
    with suppress(OSError, ValueError):
        if (source := AXIS_SOURCE.search((path.parent.parent / "recording.xml").read_text("utf-8"))) and source[
            1
        ] != "1":
            name = name._replace(camera=f"{name.camera}-{source[1]}")
    return name
