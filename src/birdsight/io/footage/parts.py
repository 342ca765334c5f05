"""One camera's recording that is split over several files, put in order and on one clock."""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, InputError
from birdsight.io.footage.base import SEAM_S, Footage, Sampling, resized
from birdsight.io.footage.pictures import stamp_s
from birdsight.io.names import GOPRO

log = logging.getLogger(__name__)

TO_THE_MINUTE = re.compile(r"(?<!\d)20\d\d\D?\d\d\D?\d\d\D{0,4}\d\d\D?\d\d(?!\d)")
TIME_OF_DAY = re.compile(r"(?<!\d)([01]\d|2[0-3])[-_.:h]([0-5]\d)[-_.:m]([0-5]\d)(?!\d)")


class _Start(NamedTuple):
    time_s: float  # NaN if it is not known
    seam_s: float = SEAM_S


class SplitRecording(Footage):
    def __init__(self, parts: Sequence[Footage]) -> None:
        (first, _), *later = _in_order(list({part.path.resolve(): part for part in parts}.values()))
        self.path, self.image_size, self.focal_35mm = first.path, first.image_size, first.focal_35mm
        self.clock_zero_s, self.counts_frames = first.clock_zero_s, all(part.counts_frames for part in parts)
        self.rate_hz, self.is_start_sure = first.rate_hz, first.is_start_sure
        self._parts = [(first, 0.0)]  # each with what is added to its timestamps
        for part, pause_s in later:
            self._parts.append((part, _shift_s(*self._parts[-1], part, pause_s)))
        last, shift_s = self._parts[-1]
        self.span_s = first.span_s[0], last.span_s[1] + shift_s

    def files(self) -> list[Path]:
        return [file for part, _ in self._parts for file in part.files()]

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        latest_s = -math.inf
        for part, shift_s, own in self._chosen(sampling):
            for time_s, picture in part.frames(own):
                if time_s + shift_s > latest_s:
                    latest_s = time_s + shift_s
                    yield round(latest_s, 6), resized(picture, self.image_size, str(part.path))

    def sample_pictures(self, sampling: Sampling, count: int) -> Iterator[Array]:
        chosen = self._chosen(sampling)
        for part, _, own in chosen[:: len(chosen) // count + 1]:
            for picture in part.sample_pictures(own, math.ceil(count / len(chosen))):
                yield resized(picture, self.image_size, str(part.path))

    def sound(self, sampling: Sampling, rate_hz: int) -> Iterator[tuple[float, Array]]:
        for part, shift_s, own in self._chosen(sampling):
            yield from ((time_s + shift_s, piece) for time_s, piece in part.sound(own, rate_hz))

    def _chosen(self, sampling: Sampling) -> list[tuple[Footage, float, Sampling]]:
        """The parts in the stretch, each with the sampling on its own clock."""
        start_s, end_s = sampling.start_s, sampling.end_s
        return [
            (part, shift_s, replace(sampling, start_s=start_s - shift_s, end_s=end_s - shift_s, tick_s=-shift_s))
            for part, shift_s in self._parts
            if part.span_s[0] + shift_s < end_s and part.span_s[1] + shift_s > start_s
        ]


def check_not_parts(cameras: Sequence[Footage]) -> None:
    """Refuses what would be two cameras, though one starts just as the other ends."""
    starts_s = {camera: (_named_start(camera).time_s, _stated_start(camera, 0.0).time_s) for camera in cameras}
    for earlier, later in permutations(cameras, 2):
        length_s = earlier.span_s[1] - earlier.span_s[0]
        gaps_s = np.subtract(starts_s[later], starts_s[earlier]) - length_s
        follows = (np.abs(gaps_s) <= SEAM_S).any() and length_s > 2 * SEAM_S
        if (follows or _is_later_chapter(earlier.path, later.path)) and earlier.image_size == later.image_size:
            raise InputError(
                f"{later.path} starts as {earlier.path} ends, so they may be one camera's recording. If so, give them "
                f"one name, as in door={earlier.path} door={later.path}, or door=FOLDER. If not, give each its own."
            )


def _is_later_chapter(earlier: Path, later: Path) -> bool:
    one, other = GOPRO.fullmatch(earlier.stem), GOPRO.fullmatch(later.stem)
    if not one or not other or earlier.parent != later.parent:
        return False
    return one["recording"] == other["recording"] and int(one["chapter"] or 0) + 1 == int(other["chapter"] or 0)


def _stated_start(part: Footage, unknown_s: float = math.nan) -> _Start:
    return _Start((part.clock_zero_s or unknown_s) + part.span_s[0])


def _named_start(part: Footage) -> _Start:
    stem = part.path.stem
    if not math.isnan(time_s := stamp_s(stem)):
        return _Start(time_s)
    if minute := TO_THE_MINUTE.search(stem):
        return _Start(stamp_s(f"{minute[0]}00"), 60.0)
    time = TIME_OF_DAY.search(stem)
    return _Start(3600 * int(time[1]) + 60 * int(time[2]) + int(time[3]) if time else math.nan)


def _in_order(parts: list[Footage]) -> list[tuple[Footage, float]]:
    """By the times in their names, or else by those that they state, if by those none overlap. Else as given."""
    for start_of in (_named_start, _stated_start):
        starts = {part: start_of(part) for part in parts}
        if np.ptp([start.time_s for start in starts.values()]) > 0:
            by_time = _with_pauses(sorted(parts, key=starts.__getitem__), starts)
            if all(pause_s >= 0 for _, pause_s in by_time):
                return by_time
    return _with_pauses(parts, starts)


def _with_pauses(parts: list[Footage], starts: Mapping[Footage, _Start]) -> list[tuple[Footage, float]]:
    """Each with the pause since the one before it ended. A recording's chapters may all state its start."""
    paused, begun_s, end_s = [], math.nan, math.nan
    for part in parts:
        start_s, seam_s = starts[part]
        start_s, begun_s = end_s if start_s == begun_s else start_s, start_s
        paused.append((part, start_s - end_s if abs(start_s - end_s) > seam_s else 0.0))
        end_s = start_s + part.span_s[1] - part.span_s[0]
    return paused


def _shift_s(earlier: Footage, earlier_shift_s: float, part: Footage, pause_s: float) -> float:
    """A part starts where the last ended, unless its timestamps run on or its start time shows a pause."""
    seamless_s = earlier.span_s[1] - part.span_s[0]
    if seamless_s <= min(SEAM_S, (earlier.span_s[1] - earlier.span_s[0]) / 2):
        return earlier_shift_s
    if pause_s > 0:
        log.warning(f"{part.path} starts {pause_s:.0f} s after {earlier.path.name} ends, by the files' own times.")
    return earlier_shift_s + seamless_s + max(pause_s, 0)
