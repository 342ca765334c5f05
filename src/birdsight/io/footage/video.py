"""Video files, read and written through PyAV.

Each frame is timed by its own timestamp, mended where the timestamps do not rise. It is shown as a player would show
it: upright, with square pixels, deinterlaced, and tone-mapped from HDR (ITU-R BT.2100) for an ordinary screen.
"""

import logging
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type

from birdsight.core import Array, InputError
from birdsight.io.files import SIGNATURE, PathLike, atomic_file, existing_file
from birdsight.io.footage.base import CLOCK_RESET_S, Footage, Frame, Sampling, checked_size, resized

log = logging.getLogger(__name__)

PQ, HLG = 16, 18  # H.273's numbers for the two kinds of HDR
WHITE_NITS, HLG_PEAK_NITS, HLG_GAMMA = 203.0, 1000.0, 1.2  # of a white sheet, and of the screen, by BT.2408
BRIGHTEST = 4.0  # times white: all that is brighter comes out the same
KNEE = 0.6  # of white: brighter light is squeezed, and dimmer light is not
SCREEN_GAMMA = 2.2  # sRGB's, nearly
BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])

START_KEYS = ("com.apple.quicktime.creationdate", "creation_time")  # the first survives editing
FOCAL_KEY = "com.apple.quicktime.camera.focal_length.35mm_equivalent"
# These keep no times to show frames at. A frame takes the time at which it leaves the decoder, less the first one's.
DECODING_ORDER = ("avi", "asf")
RUN_UP_S = 1.0  # decoded before a chosen start, so that the same frames are picked as without one
NEAR_FRAMES = 0.75  # the nearest frame to a tick is within half a frame of it, and a little more if they are uneven
THREADED_PIXELS = 900_000  # 720p. Threads add a fifth to the work on smaller frames, which are quick enough
CLOCK_RATE_HZ, MEASURED_FRAMES = 500.0, 50
MISSING_END_S = 2.0  # a file that ends earlier than it promises by more than this is cut off
SAMPLE_PIXELS = 30_000_000  # decoded on the way to one moment: a small share of the time to look at it

# Cameras write tags that are not UTF-8. Before version 19, PyAV refuses such a file unless it is told otherwise.
LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
TICK_S = Fraction(1, 90_000)  # MPEG's clock


class Video(Footage):
    counts_frames = True

    def __init__(self, path: Path, fps: float | None, true_fps: float | None = None, *, scans: bool = True) -> None:
        """`fps` is for a file with no timestamps. `true_fps` also corrects those of a file that has some.

        Without `scans`, no file is read through to find its length. That is enough for a look at a picture.
        """
        fps = true_fps or fps
        self.path, self._file = existing_file(path), path.absolute()
        with self._opened() as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError(f"{path} holds no video that can be decoded.")
            if stream.codec_context.width:
                checked_size(stream.codec_context.width, stream.codec_context.height, path)
            self._index = stream.index
            self._is_timed = has_timestamps(container)
            if not self._is_timed and fps is None:
                raise InputError(f"{path} has no timestamps. Give its frames per second with --fps.")
            stated_hz = frame_rate_hz(stream, self._file) if self._is_timed else fps or 0.0
            self.rate_hz = true_fps or stated_hz
            self._stretch = stated_hz / self.rate_hz  # true seconds in one of the file's
            may_reorder = stream.codec_context.name in ("h264", "hevc")
            self._is_reordered = container.format.name in DECODING_ORDER and may_reorder
            self._time_base, self._delay_s = stream.time_base or 1, 0.0
            first = next(self._decoded(container), None)
            if first is None:
                raise InputError(f"{path} holds no picture that can be decoded.")
            if self._is_reordered:
                self._delay_s, first = first[0], (0.0, first[1])
            self._display = DisplayTransform.of(stream, first[1])
            height, width = self._upright(first[1]).shape[:2]
            self.image_size = checked_size(width, height, path)
            started_s = stated_start_s(container.metadata)
            self.clock_zero_s = None if math.isnan(started_s) else started_s - first[0]
            self.is_start_sure = START_KEYS[0] in container.metadata
            stated = re.match(r"\d+\.?\d*", (container.metadata | stream.metadata).get(FOCAL_KEY, ""))
            self.focal_35mm = float(stated[0]) if stated else None
            length_s = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
            counted = PacketScan(first[0] + self._stretch * length_s, 0.0, True) if length_s and stream.frames else None
            stated_s = (container.duration or 0) / av.time_base if container.format.name.startswith("matroska") else 0.0
        self._scan = counted or PacketScan(math.inf, 0.0, self._is_timed)
        if scans and not counted:
            with self._opened() as container:
                self._scan = _scan_packets(container, self._index, 1 / self.rate_hz, self._is_timed, self._stretch)
        self.span_s = first[0], max(self._scan.end_s, first[0] + 1 / self.rate_hz)
        # Matroska states the length of its longest stream, which may be the sound.
        is_short = stated_s - self._scan.file_end_s > MISSING_END_S
        self._promised_end_s = counted.end_s if counted else self._stretch * stated_s if is_short else -math.inf

    def files(self) -> list[Path]:
        return [self._file]

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        with self._opened() as container:
            self._seek(container, sampling.start_s - RUN_UP_S - self._scan.overshoot_s)
            decoded = self._decoded(container, sampling, log.warning)
            time_s = -math.inf
            for time_s, frame in sampling.pick(decoded, self.rate_hz):
                yield (
                    time_s,
                    resized(self._upright(frame), self.image_size, f"{self.path}: the frame at {time_s:.2f} s"),
                )
            allowed_s = MISSING_END_S + 2 / (sampling.rate_for(self.rate_hz) or self.rate_hz)
            if -math.inf < time_s < min(self._promised_end_s, sampling.end_s) - allowed_s:
                log.warning(f"{self.path} is cut off: it ends at {time_s:.0f} s, not at {self._promised_end_s:.0f} s.")

    def sample_pictures(self, sampling: Sampling, count: int) -> Iterator[Array]:
        start_s, end_s = sampling.within(self.span_s)
        with self._opened() as container:
            if not self._scan.is_steady:  # there is no seeking, so one a second from the start
                seconds = Sampling(1.0, start_s, end_s).pick(self._decoded(container), self.rate_hz)
                yield from (self._upright(frame) for _, frame in islice(seconds, count))
                return
            shown, most_steps = set(), SAMPLE_PIXELS // math.prod(self.image_size)
            for moment_s in start_s + (np.arange(count) + 0.5) / count * (end_s - start_s):
                self._seek(container, moment_s)  # to the key frame before it
                allowed = enumerate(found for found in self._decoded(container) if found[0] >= start_s)
                near = (found for steps, found in allowed if found[0] >= moment_s or steps >= most_steps)
                time_s, frame = next(near, (0, None))
                if frame is not None and time_s not in shown:
                    shown.add(time_s)
                    yield self._upright(frame)

    def sound(self, sampling: Sampling, rate_hz: int) -> Iterator[tuple[float, Array]]:
        with self._opened() as container, suppress(av.FFmpegError, ValueError):  # sound is only a hint
            if not container.streams.audio or self._stretch != 1:
                return
            self._seek(container, sampling.start_s)
            resampler = av.AudioResampler("flt", "mono", rate_hz, frame_size=rate_hz)
            for frame in container.decode(audio=0):
                for piece in resampler.resample(frame):
                    if piece.time is None or piece.time >= sampling.end_s:
                        return
                    yield piece.time, piece.to_ndarray()[0]

    def _opened(self) -> InputContainer:
        return opened_video(self._file, self.path)

    def _seek(self, container: InputContainer, time_s: float) -> None:
        if self._scan.is_steady and time_s > self.span_s[0]:
            with suppress(av.FFmpegError):  # then it is decoded from where it is
                container.seek(round(min(time_s, self.span_s[1]) / self._stretch * av.time_base))

    def _decoded(
        self, container: InputContainer, sampling: Sampling | None = None, warn: Callable[[str], None] = log.debug
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Frames with rising times."""
        stamped = ((self._stamp_s(frame), frame) for frame in self._intact(container, sampling, warn))
        return _monotonic(stamped, 1 / self.rate_hz, lambda fault: warn(f"{self.path}: {fault}"))

    def _stamp_s(self, frame: av.VideoFrame) -> float | None:
        stamp = frame.dts if self._is_reordered else frame.pts
        if stamp is None or not self._is_timed:
            return None
        return float(stamp * self._time_base) * self._stretch - self._delay_s

    def _intact(
        self, container: InputContainer, sampling: Sampling | None, warn: Callable[[str], None]
    ) -> Iterator[av.VideoFrame]:
        """Skips damaged frames, and those far from a tick of the sampling on which no other frame depends."""
        stream = container.streams[self._index]
        assert isinstance(stream, av.VideoStream)
        decoder, damaged = stream.codec_context, 0
        if not decoder.is_open:
            decoder.thread_type = "AUTO" if decoder.width * decoder.height >= THREADED_PIXELS else "NONE"
        rate_hz, tick_s = (sampling.rate_for(self.rate_hz), sampling.tick_s) if sampling else (None, 0.0)
        can_skip = self._is_timed and container.format.name.startswith(("mov", "matroska"))  # their packets have times
        try:
            for packet in container.demux(stream):
                if rate_hz and can_skip and (stamp_s := packet_time_s(packet)) is not None:
                    ticks = (stamp_s * self._stretch - tick_s) * rate_hz
                    far = abs(ticks - round(ticks)) / rate_hz > NEAR_FRAMES / self.rate_hz
                    decoder.skip_frame = "NONREF" if far else "DEFAULT"
                try:
                    yield from decoder.decode(packet)
                except av.FFmpegError:
                    damaged += 1
        except av.FFmpegError as error:
            warn(f"{self.path} cannot be read to its end: {error.strerror}.")
        finally:  # a reader may stop early
            if damaged:
                warn(f"{self.path}: {damaged} damaged frames were left out.")

    def _upright(self, frame: av.VideoFrame) -> Array:
        checked_size(round(frame.width * self._display.pixel_aspect), frame.height, self.path)
        return self._display.picture(frame)


@dataclass(frozen=True)
class PacketScan:
    end_s: float
    overshoot_s: float  # how far past its aim a seek may land
    is_steady: bool  # whether the file's own timestamps needed no mending, so that seeking finds them
    file_end_s: float = math.inf  # the last timestamp of any stream


def _monotonic(
    stamped: Iterable[tuple[float | None, Frame]], period_s: float, warn: Callable[[str], None]
) -> Iterator[tuple[float, Frame]]:
    """A missing timestamp follows the last, as does a clock that starts again. A stray one is left out."""
    last_s, shift_s = None, 0.0
    leap: tuple[float, Frame] | None = None  # held until the next frame shows whether it is a pause or a stray
    for stamp_s, frame in stamped:
        if leap and (stamp_s is None or stamp_s + shift_s >= leap[0] - CLOCK_RESET_S):
            last_s = leap[0]
            yield leap
        elif leap:
            warn(f"a frame after {last_s:.1f} s has a stray timestamp, and is left out.")
        leap, next_s = None, 0.0 if last_s is None else last_s + period_s
        time_s = round(next_s if stamp_s is None else stamp_s + shift_s, 6)
        if last_s is not None and stamp_s is not None and time_s > next_s + CLOCK_RESET_S:
            leap = time_s, frame
            continue
        if last_s is not None and time_s < last_s - CLOCK_RESET_S:
            warn(f"its clock starts again at {last_s:.1f} s. Its times are continued from there.")
            shift_s, time_s = shift_s + next_s - time_s, round(next_s, 6)
        if last_s is None or time_s > last_s:
            last_s = time_s
            yield time_s, frame
    if leap:
        yield leap


def _scan_packets(container: InputContainer, index: int, period_s: float, is_timed: bool, stretch: float) -> PacketScan:
    """Reads all packets and decodes none, for files that do not count their frames: their stated length is a guess."""
    file_end_s = -math.inf

    def stamped() -> Iterator[tuple[float | None, "av.Packet[Any]"]]:
        nonlocal file_end_s
        with suppress(av.FFmpegError):  # it is reported when the frames are read
            for packet in container.demux():
                if packet.pts is not None:
                    file_end_s = max(file_end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if not packet.size or packet.stream_index != index:
                    continue
                if not is_timed:
                    yield None, packet
                elif packet.dts is not None:  # unlike the times to show them, these always rise
                    yield stretch * float(packet.dts * packet.time_base), packet

    faults: list[str] = []
    end_s, key_s, key_gap_s = -math.inf, None, 0.0
    for time_s, packet in _monotonic(stamped(), period_s, faults.append):
        delay = packet.pts - packet.dts if is_timed and packet.pts is not None and packet.dts is not None else 0
        end_s = max(end_s, time_s + stretch * float(delay * packet.time_base) + period_s)
        key_s = time_s if key_s is None else key_s
        key_gap_s = max(key_gap_s, time_s - key_s)
        key_s = time_s if packet.is_keyframe else key_s
    has_no_index = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
    return PacketScan(end_s, key_gap_s if has_no_index else 0.0, is_timed and not faults, file_end_s)


@dataclass(frozen=True, eq=False)
class DisplayTransform:
    pixel_aspect: float
    turn: Array  # (2, 2) takes a row x, y to where players show it
    transfer: int

    @classmethod
    def of(cls, stream: av.VideoStream, first: av.VideoFrame) -> "DisplayTransform":
        data = first.side_data.get(Type.DISPLAYMATRIX)  # `first.rotation` would take a mirror for a half turn
        turn = np.eye(2) if data is None else np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2]
        codec = stream.codec_context
        return cls(float(stream.sample_aspect_ratio or codec.sample_aspect_ratio or 1), turn, int(codec.color_trc))

    def picture(self, frame: av.VideoFrame) -> Array:
        """(H, W, 3) RGB, upright and with square pixels."""
        picture: Array = frame.to_ndarray(width=round(frame.width * self.pixel_aspect), format="rgb24", threads=1)
        if frame.interlaced_frame:
            picture = _one_field(picture)
        if self.transfer in (PQ, HLG):
            light: Array = cv2.transform(cv2.LUT(picture, _light(self.transfer)), BT709_FROM_BT2020)
            picture = np.take(_levels(), light)
        (a, b), (c, d) = self.turn
        picture, down, across = (picture, d, a) if abs(a) >= abs(b) else (picture.swapaxes(0, 1), b, c)
        return np.ascontiguousarray(picture[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])


def _one_field(picture: Array) -> Array:
    """The odd rows show another instant. A filter that compares frames would need those that sampling skips."""
    even, whole = picture[::2], picture.copy()
    between = cv2.addWeighted(even, 0.5, np.concatenate([even[1:], even[-1:]]), 0.5, 0)
    whole[1::2] = between[: len(picture) // 2]
    return whole


@cache
def _light(transfer: int) -> Array:
    """(256,) each level's light by BT.2100, with 65535 for BRIGHTEST."""
    level = np.arange(256) / 255
    if transfer == PQ:
        power = level ** (32 / 2523)
        nits = 10_000 * ((power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    else:
        scene = np.where(level <= 0.5, level**2 / 3, (np.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = HLG_PEAK_NITS * scene**HLG_GAMMA
    return np.asarray((65535 * (nits / WHITE_NITS / BRIGHTEST).clip(0, 1)).round(), np.uint16)


@cache
def _levels() -> Array:
    """(65536,) the ordinary level for that light."""
    light = np.linspace(0, BRIGHTEST, 65536)
    shown = np.where(light < KNEE, light, KNEE + (1 - KNEE) * np.tanh((light - KNEE) / (1 - KNEE)))
    return np.asarray((255 * shown ** (1 / SCREEN_GAMMA)).round(), np.uint8)


def frame_rate_hz(stream: av.VideoStream, file: Path) -> float:
    """As stated. Files of uneven frames may state their clock's rate instead, so then it is that of the first few."""
    if (stated_hz := float(stream.average_rate or stream.guessed_rate or 25)) < CLOCK_RATE_HZ:
        return stated_hz
    with opened_video(file, file) as container, suppress(av.FFmpegError):
        packets = islice(container.demux(container.streams[stream.index]), MEASURED_FRAMES)
        if len(times_s := {time_s for packet in packets if (time_s := packet_time_s(packet)) is not None}) > 1:
            return (len(times_s) - 1) / (max(times_s) - min(times_s))
    return stated_hz


def stated_start_s(metadata: dict[str, str]) -> float:
    """The Unix time that a file states, or NaN."""
    for key in START_KEYS:
        with suppress(KeyError, ValueError):
            started = datetime.fromisoformat(metadata[key])
            return started.replace(tzinfo=started.tzinfo or UTC).timestamp()
    return math.nan


def opened_video(file: Path, name: Path) -> InputContainer:
    try:
        # A playlist that poses as a video must not reach the network.
        return open_container(str(file), {"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        cause = f"{name} cannot be read as a video: {error.strerror}."
        raise InputError(f"{cause} It may be damaged, cut off or another kind of file.") from error


def open_container(source: str, options: dict[str, str], **others: Any) -> InputContainer:
    # Which options apply is known only once the source has answered.
    warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)
    container: InputContainer = av.open(source, "r", container_options=options, **others, **LENIENT)
    return container


def has_timestamps(container: InputContainer) -> bool:
    return av.format.Flags.no_timestamps not in av.format.Flags(container.format.flags)


def packet_time_s(packet: "av.Packet[Any]") -> float | None:
    """When it is to be shown."""
    return None if packet.pts is None else float(packet.pts * packet.time_base)


def write_video(path: PathLike, frames: Iterable[tuple[float, Array]]) -> None:
    """From times, which must rise from zero or later, and (H, W, 3) RGB pictures."""
    with atomic_file(path) as staged, av.open(str(staged), "w") as container:
        container.metadata["comment"] = SIGNATURE
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "21", "bf": "0"})
        codec = stream.codec_context
        stream.time_base = codec.time_base = TICK_S
        for index, (time_s, picture) in enumerate(frames):
            if index == 0:
                codec.height, codec.width = picture.shape[:2]
                codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts, frame.time_base = round(time_s / TICK_S), TICK_S
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
