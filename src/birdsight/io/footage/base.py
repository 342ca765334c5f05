"""What all kinds of footage offer, and temporal subsampling: which of their frames are used.

A frame is used if it is the nearest to a tick. Ticks are multiples of the sampling period, so that cameras whose clocks
agree give the same instants.
"""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

import cv2
import numpy as np

from birdsight.core import Array, Camera, InputError, Lens, Mount, Sightings
from birdsight.io.tracks import frame_odometry

log = logging.getLogger(__name__)

VIDEO_ENDINGS = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv", ".asf"),
    *(".flv", ".3gp", ".ogv", ".mxf", ".dav", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}
PICTURE_ENDINGS = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}

DEFAULT_RATE_HZ = 4.0  # a walker moves a third of a metre between frames
SLOW_RATE_HZ = 6.5  # by default, footage up to this rate loses no frame: thinning it would only make it uneven
TIE_S = 0.001  # so that an instant midway between two frames takes the same one in every camera
SEAM_S = 2.0  # files' start times are whole seconds, so a shorter gap between two is none
CLOCK_RESET_S = 1.0  # a longer step back in time is a new clock; a shorter one is a stray or reordered frame
RUN_UP_FRAMES = 3  # before a chosen start, so that the same frames are picked as without one
MOST_PIXELS = 8192 * 8192  # twice 8K video; a file that states more would only exhaust the memory
LEAST_SIDE_PX = 16  # one macroblock
SAME_SHAPE = 0.02  # the relative difference of two aspect ratios that rounding explains
SAME_CLOCK_S = 2.0  # a message that comes sooner after its stamp was only on its way
FASTEST_M_S, FASTEST_DEG_S, LEAST_JUMP_M, LEAST_JUMP_DEG = 15.0, 720.0, 0.3, 20.0  # of a robot

Frame = TypeVar("Frame")


@dataclass(frozen=True)
class Sampling:
    rate_hz: float | None = None
    start_s: float = -math.inf
    end_s: float = math.inf
    tick_s: float = 0.0  # one of the instants to sample at
    goes_on: bool = False  # whether another file's frames follow, so that the last serves the ticks just after it

    def rate_for(self, own_rate_hz: float) -> float | None:
        """The rate to thin such footage to, or None to keep every frame."""
        if self.rate_hz is None:
            return DEFAULT_RATE_HZ if own_rate_hz > SLOW_RATE_HZ else None
        return self.rate_hz if own_rate_hz > self.rate_hz * 1.01 else None

    def within(self, span_s: tuple[float, float]) -> tuple[float, float]:
        return max(span_s[0], self.start_s), min(span_s[1], self.end_s)

    def pick(self, frames: Iterable[tuple[float, Frame]], own_rate_hz: float) -> Iterator[tuple[float, Frame]]:
        rate_hz = self.rate_for(own_rate_hz)
        if rate_hz:
            frames = _nearest_to_ticks(frames, rate_hz, 1 / own_rate_hz, self.tick_s, self.goes_on)
        for time_s, frame in frames:
            if time_s >= self.end_s:
                return
            if time_s >= self.start_s:
                yield time_s, frame


class Footage(Protocol):
    """It can be pickled, and read on any machine that has its files."""

    path: Path  # as the user gave it
    image_size: tuple[int, int]  # width and height, upright and with square pixels
    span_s: tuple[float, float]  # the first and last timestamp, roughly
    rate_hz: float  # of its frames, roughly
    clock_zero_s: float | None  # the Unix time of timestamp 0, by the file's own word
    is_start_sure: bool = True  # many files state their end as their start, or a local time as UTC
    counts_frames: bool = False  # whether its times follow from a frame rate, which the user may correct
    topic: str = ""  # which of the files' cameras it is
    focal_35mm: float | None = None  # the focal length that would give its view on 35 mm film
    lens: Lens | None = None  # these three are what the files themselves say of the camera
    mount: Mount | None = None
    odometry: Array | None = None  # (N, 4) time_s, x_m, y_m and heading_deg

    @property
    def stretches_s(self) -> Array:
        """(N, 2) the times from and to which it has frames, roughly, in order."""
        return np.array([self.span_s])

    def between(self, start_s: float, end_s: float) -> "Footage | None":
        """Footage of many files keeps only those that this stretch needs, and gives None if there are none."""
        return self

    def scaled_to(self, image_size: tuple[int, int]) -> "Footage":
        """Only a recorder's camera takes another size of the same shape, since its resolution may have been changed."""
        return self

    def files(self) -> list[Path]:
        """All that it reads, by absolute paths."""

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        """Rising timestamps and (H, W, 3) RGB pictures."""

    def sample_pictures(self, sampling: Sampling, count: int) -> Iterator[Array]:
        """A few pictures from all over the chosen stretch."""

    def sound(self, sampling: Sampling, rate_hz: int) -> Iterator[tuple[float, Array]]:
        """Pieces of mono sound with their start times, if there is any."""
        return iter(())


class IndexedFootage(Footage):
    """Its pictures' times are known beforehand, and each picture is decoded on its own."""

    _times_s: Array

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        faults: list[str] = []
        try:
            for index, picture in self._pictures(self._picked(sampling), faults):
                yield float(self._times_s[index]), resized(picture, self.image_size, self._where(index))
        finally:  # a reader may stop early
            if faults:
                log.warning("%s It is left out%s.", faults[0], f", as are {len(faults) - 1} more" if faults[1:] else "")

    def sample_pictures(self, sampling: Sampling, count: int) -> Iterator[Array]:
        picked = list(self._picked(sampling))
        for index in sorted({int((part + 0.5) / count * len(picked)) for part in range(count)} if picked else ()):
            yield from (picture for _, picture in self._pictures([picked[index]], []))

    def _picked(self, sampling: Sampling) -> Iterator[int]:
        first = max(int(np.searchsorted(self._times_s, sampling.start_s)) - RUN_UP_FRAMES, 0)
        timed = ((float(self._times_s[index]), index) for index in range(first, len(self._times_s)))
        return (index for _, index in sampling.pick(timed, self.rate_hz))

    @abstractmethod
    def _pictures(self, indices: Iterable[int], faults: list[str]) -> Iterator[tuple[int, Array]]:
        """Each with its index. A damaged one is left out, and adds a sentence to `faults`."""

    @abstractmethod
    def _where(self, index: int) -> str:
        """A picture, as an error names it."""


def checked_size(width: int, height: int, path: Path) -> tuple[int, int]:
    if width * height > MOST_PIXELS or min(width, height) < LEAST_SIDE_PX:
        limits = f"from {LEAST_SIDE_PX} pixels a side to {MOST_PIXELS // 10**6} megapixels"
        raise InputError(f"{path} has pictures of {width}×{height}. birdsight takes {limits}.")
    return width, height


def resized(picture: Array, image_size: tuple[int, int], where: str) -> Array:
    """A picture at its camera's size, for cameras that change their resolution on the way."""
    (height, width), (own_width, own_height) = picture.shape[:2], image_size
    if abs(width * own_height / (height * own_width) - 1) > SAME_SHAPE:
        raise InputError(f"{where} is {width}×{height}, though this camera's first was {own_width}×{own_height}.")
    return picture if (width, height) == image_size else cv2.resize(picture, image_size, interpolation=cv2.INTER_AREA)


def _nearest_to_ticks(
    frames: Iterable[tuple[float, Frame]], rate_hz: float, period_s: float, tick_s: float, goes_on: bool
) -> Iterator[tuple[float, Frame]]:
    def ticks_before(time_s: float) -> int:
        return math.floor((time_s - tick_s + TIE_S) * rate_hz)

    held, ticks = None, 0
    for time_s, frame in frames:
        midway = ticks_before(time_s - period_s / 2 if held is None else (held[0] + time_s) / 2)
        if held is not None and midway > ticks:
            yield held
        held, ticks = (time_s, frame), midway
    if held is not None and ticks_before(held[0] + goes_on * period_s / 2) > ticks:
        yield held


def is_motion(way_m: Array | float, turn_deg: Array | float, step_s: Array | float) -> Array:
    """Which steps of odometry a robot can take. The others are resets."""
    is_near = way_m <= np.maximum(FASTEST_M_S * step_s, LEAST_JUMP_M)
    return np.asarray(is_near & (np.abs(turn_deg) <= np.maximum(FASTEST_DEG_S * step_s, LEAST_JUMP_DEG)))


def described(cameras: Mapping[str, Footage]) -> tuple[Camera, ...]:
    """Those that have a lens or a mount."""
    stating = {name: each for name, each in cameras.items() if each.lens or each.mount}
    return tuple(Camera(name, each.image_size, each.lens, mount=each.mount) for name, each in stating.items())


def with_own_odometry(sightings: Sightings, cameras: Mapping[str, Footage]) -> Sightings:
    """The sightings' times must be the footage's own."""
    poses = frame_odometry(sightings, lambda name: cameras[name].odometry)
    return replace(sightings, odometry=poses) if np.isfinite(poses).any() else sightings
