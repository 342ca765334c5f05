"""One camera of an export: its files on one timeline of Unix times, each opened only when it is needed.

A name cuts the start down to a whole second. Files that follow each other bound each other's starts, so a file is put
at the earliest time that its own name and its neighbours' allow. What is left over between two files is spread over the
first. So there is no seam, no error adds up, and a frame's time does not depend on the stretch that is read.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdsight.core import QUARTER_HOUR_S, Array, InputError
from birdsight.io.footage.base import SAME_SHAPE, SEAM_S, Footage, Sampling, resized
from birdsight.io.footage.exports.clips import Clip, Header
from birdsight.io.footage.video import Video

log = logging.getLogger(__name__)

NEIGHBOURS, NEIGHBOURHOOD_S = 6, 1800.0  # on each side. Over a longer time, the camera's crystal would count
JITTER_S = 0.5  # of the moment at which a recorder reads its clock for a name
MOST_SPREAD = 0.1  # of a file's length: a larger difference is a gap or an overlap
KEY_FRAME_S = 10.0  # a file may start at the key frame before the time in its name
LONGEST_STEPS, LARGEST_FILES, LAST_STRETCHES = 48, 16, 8  # of each camera, these are looked into at once
TOO_SHORT = "%s is %.0f s shorter than its name says. It is taken to be cut off, and not to have had pauses cut out."


class Placement(NamedTuple):
    header: Header
    start_s: float
    scale: float  # true seconds in one of the file's
    leap_s: tuple[float, float]  # the timestamp at which they leap forward, and by how much

    def unix_s(self, own_s: float) -> float:
        own_s -= self.leap_s[1] if own_s >= self.leap_s[0] > self.header.zero_s else 0.0
        return self.start_s + (own_s - self.header.zero_s) * self.scale

    def own_s(self, unix_s: float) -> float:
        own_s = self.header.zero_s + (unix_s - self.start_s) / self.scale
        return own_s + (self.leap_s[1] if own_s >= self.leap_s[0] > self.header.zero_s else 0.0)

    @property
    def end_s(self) -> float:
        return self.start_s + self.header.length_s * self.scale


class Recording(Footage):
    counts_frames = True
    clock_zero_s = 0.0

    @classmethod
    def of(cls, clips: Sequence[Clip]) -> "Recording | None":
        """From files in the order of their starts. Those that are found damaged get their `fault`. None if all are."""
        ends_s = rough_ends_s(clips).tolist() if clips else []
        if not (video := _usual_video(clips)):
            return None
        return cls(_without_intruders([each for each in zip(clips, ends_s, strict=True) if not each[0].fault]), video)

    def __init__(self, kept: Sequence[tuple[Clip, float]], video: Video) -> None:
        """From each file and roughly when it ends, and one whose pictures are of the camera's size."""
        self.path, self.image_size, self.rate_hz = Path(kept[0][0].path), video.image_size, video.rate_hz
        self._clips = [clip for clip, _ in kept]
        self._starts_s, ends_s = np.array([(clip.start_s, end_s) for clip, end_s in kept]).T
        self._reach_s = np.maximum.accumulate(ends_s)
        overlaps_s = np.minimum(self._reach_s[:-1], ends_s[1:]) - self._starts_s[1:]
        self.overlap_s = float(overlaps_s[overlaps_s > SEAM_S].sum())
        opens = np.flatnonzero(self._starts_s - np.r_[-np.inf, self._reach_s[:-1]] > SEAM_S)
        closes = np.r_[opens[1:], len(kept)] - 1
        self._stretches_s = np.column_stack([self._starts_s[opens], self._reach_s[closes] + 1])
        for row in range(0 if len(kept) <= LONGEST_STEPS else max(len(opens) - LAST_STRETCHES, 0), len(opens)):
            if (first := self._placement(opens[row])) and (last := self._placement(closes[row])):
                is_last = ends_s[closes[row]] == self._reach_s[closes[row]]
                self._stretches_s[row] = first.start_s, last.end_s if is_last else self._stretches_s[row, 1]
        self.span_s = float(self._stretches_s[0, 0]), float(self._stretches_s[-1, 1])

    def __len__(self) -> int:
        return len(self._clips)

    @property
    def stretches_s(self) -> Array:
        return self._stretches_s

    def between(self, start_s: float, end_s: float) -> "Recording | None":
        """With only the files that this stretch needs, so that later ones change nothing. None if it has no frame."""
        stretches_s = self._stretches_s[(self._stretches_s[:, 1] > start_s) & (self._stretches_s[:, 0] < end_s)]
        if not len(stretches_s):
            return None
        chosen, own = self._near(start_s, end_s), copy(self)
        kept = slice(max(chosen.start - NEIGHBOURS - 2, 0), chosen.stop + NEIGHBOURS + 1)
        own._clips, own._starts_s, own._reach_s = self._clips[kept], self._starts_s[kept], self._reach_s[kept]
        own._stretches_s = stretches_s.clip(start_s, end_s)
        own.span_s = float(own._stretches_s[0, 0]), float(own._stretches_s[-1, 1])
        return own

    def scaled_to(self, image_size: tuple[int, int]) -> "Recording":
        own = copy(self)
        own.image_size = image_size if _are_one_shape(image_size, self.image_size) else self.image_size
        return own

    def files(self) -> list[Path]:
        return [Path(clip.path) for clip in self._clips]

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        latest_s = -math.inf
        for clip, placement, own in self._chosen(sampling):
            try:
                last_s, allowed_s = math.inf, SEAM_S + 2 / min(own.rate_hz or math.inf, placement.header.rate_hz)
                for own_s, picture in clip.video.frames(own):
                    time_s = round(placement.unix_s(own_s), 4)
                    if time_s - last_s > allowed_s:
                        _warn_once(
                            clip, f"{clip.path} has no frames for {time_s - last_s:.0f} s. It may be damaged there."
                        )
                    last_s = time_s
                    if time_s > latest_s and sampling.start_s <= time_s < sampling.end_s:
                        yield (latest_s := time_s), resized(picture, self.image_size, clip.path)
            except InputError as error:
                _warn_once(clip, f"Passed over: {error}")

    def sample_pictures(self, sampling: Sampling, count: int) -> Iterator[Array]:
        stretches_s = self._stretches_s.clip(sampling.start_s, sampling.end_s)
        passed_s = np.cumsum(np.diff(stretches_s))
        for share_s in (np.arange(count) + 0.5) / count * passed_s[-1]:
            row = int(np.searchsorted(passed_s, share_s))
            moment_s = stretches_s[row, 1] - (passed_s[row] - share_s)
            near = Sampling(None, max(moment_s - SEAM_S, stretches_s[row, 0]), min(moment_s + SEAM_S, sampling.end_s))
            for clip, _, own in islice(self._chosen(near), 1):
                with suppress(InputError):  # it is named when its frames are read
                    yield from (resized(each, self.image_size, "") for each in clip.video.sample_pictures(own, 1))

    def sound(self, sampling: Sampling, rate_hz: int) -> Iterator[tuple[float, Array]]:
        for clip, placement, own in self._chosen(sampling):
            piece = None
            with suppress(InputError):
                for own_s, piece in clip.video.sound(own, rate_hz):
                    yield placement.unix_s(own_s), piece
            if piece is None:  # or every file of a silent camera would be opened
                return

    def _near(self, start_s: float, end_s: float) -> range:
        first = int(np.searchsorted(self._reach_s, start_s - SEAM_S))
        first = min(first, max(int(np.searchsorted(self._starts_s, start_s)) - 1, 0))  # its end may be a guess
        return range(first, int(np.searchsorted(self._starts_s, end_s + KEY_FRAME_S)))

    def _chosen(self, sampling: Sampling) -> Iterator[tuple[Clip, Placement, Sampling]]:
        """The files in the stretch, each with the sampling on its own clock. Of an overlap, the earlier has all."""
        rate_hz = sampling.rate_for(self.rate_hz)
        for index in self._near(sampling.start_s, sampling.end_s):
            clip = self._clips[index]
            if not (placement := self._placement(index)):
                _warn_once(clip, f"Passed over: {clip.fault}")
                continue
            if clip.end_s - placement.end_s > KEY_FRAME_S and sampling.start_s <= placement.end_s < sampling.end_s:
                _warn_once(clip, TOO_SHORT % (clip.path, clip.end_s - placement.end_s))
            earlier = (self._placement(each) for each in range(self._near(placement.start_s, 0).start, index))
            taken_s = max((each.end_s - 0.5 / each.header.rate_hz for each in earlier if each), default=-math.inf)
            start_s = max(sampling.start_s - 1e-3, taken_s if taken_s > placement.start_s else -math.inf)
            if max(start_s, placement.start_s) >= min(
                sampling.end_s, placement.end_s + placement.header.has_wall_clock
            ):
                continue
            tick_s = placement.start_s - (placement.start_s - sampling.tick_s) % (1 / (rate_hz or 1))
            start_s, end_s, tick_s = map(placement.own_s, (start_s, sampling.end_s + 1e-3, tick_s))
            yield (
                clip,
                placement,
                Sampling((rate_hz or math.inf) * placement.scale, start_s, end_s, tick_s, goes_on=True),
            )

    def _placement(self, index: int) -> Placement | None:
        if not (header := self._clips[index].header):
            return None
        start_s, scale = self._start_s(index, header), 1.0
        if (step_s := self._step_s(index)) and (following := self._clips[index + 1].header):
            over_s = self._start_s(index + 1, following) - start_s - step_s
            scale += over_s / step_s if 1 / header.rate_hz < abs(over_s) <= MOST_SPREAD * step_s else 0.0
        return Placement(header, start_s, scale, self._clips[index].leap_s or (0.0, 0.0))

    def _start_s(self, index: int, header: Header) -> float:
        clip = self._clips[index]
        if (exact_s := _exact_start_s(clip, header)) is not None:
            return exact_s
        later_s, is_even = [0.0], True  # than its name, by each neighbour's
        for direction in (-1, 1):
            sum_s = 0.0
            for other in range(index + direction, index + direction * (NEIGHBOURS + 1), direction):
                first = min(other, other - direction)
                is_near = abs(self._clips[other - direction].start_s - clip.start_s) < NEIGHBOURHOOD_S
                if not is_near or not (step_s := self._step_s(first)):
                    break
                excess_s = self._clips[first + 1].start_s - self._clips[first].start_s - step_s
                is_even &= abs(excess_s) <= 1 / header.rate_hz  # how long a last frame lasts is a guess
                later_s.append(sum_s := sum_s + direction * excess_s)
        fits = max(later_s) - min(later_s) <= clip.name.precision_s + JITTER_S
        return clip.start_s + (min(max(later_s), clip.name.precision_s) if fits and not is_even else 0.0)

    def _step_s(self, index: int) -> float | None:
        """From this file's start to the next one's by their frames, if their names agree and are all that they have."""
        if not 0 <= index < len(self._clips) - 1:
            return None
        clip, following = self._clips[index : index + 2]
        if not (header := clip.header) or _exact_start_s(clip, header) is not None:
            return None
        named_s, allowed_s = following.start_s - clip.start_s, clip.name.precision_s + JITTER_S
        if (not header.zero_s and abs(named_s - header.length_s) > allowed_s) or not (other := following.header):
            return None
        steps_s = other.zero_s - header.zero_s, header.length_s  # timestamps may run on from file to file
        return next((step_s for step_s in steps_s if step_s > 0 and abs(named_s - step_s) <= allowed_s), None)


def _warn_once(clip: Clip, text: str) -> None:
    if not clip.is_named:
        log.warning("%s", text)
    clip.is_named = True


def _exact_start_s(clip: Clip, header: Header) -> float | None:
    if not clip.name.precision_s:
        return clip.start_s
    later_s = (header.inner_s - clip.start_s + QUARTER_HOUR_S / 2) % QUARTER_HOUR_S - QUARTER_HOUR_S / 2
    return clip.start_s + later_s if abs(later_s) <= KEY_FRAME_S else None


def rough_ends_s(clips: Sequence[Clip]) -> Array:
    """By the headers of the files before the longest steps and of the largest. The rest last no longer than those."""
    starts_s, ends_s, sizes = np.array([(clip.start_s, clip.end_s, clip.size) for clip in clips]).T
    steps_s = np.diff(starts_s, append=np.inf)
    unexplained_s = np.where(np.isnan(ends_s), steps_s, steps_s - (ends_s - starts_s))
    chosen = {*np.argsort(-unexplained_s)[:LONGEST_STEPS].tolist(), *np.argsort(-sizes)[:LARGEST_FILES].tolist()}
    chosen |= {index for index, clip in enumerate(clips) if clip.known_header}
    lengths_s = {index: header.length_s for index in sorted(chosen) if (header := clips[index].header)}
    longest_s = max(lengths_s.values(), default=0.0)
    guesses_s = np.where(steps_s <= longest_s + SEAM_S, steps_s, longest_s)
    ends_s = np.where(np.isnan(ends_s), starts_s + guesses_s, ends_s)
    ends_s[list(lengths_s)] = starts_s[list(lengths_s)] + list(lengths_s.values())
    return np.asarray(ends_s)


def _usual_video(clips: Sequence[Clip]) -> Video | None:
    """One with the largest pictures of the main stream's commonest shape. Files of another shape get a fault."""
    sizes = {clip: clip.known_header.size for clip in clips if clip.known_header and not clip.fault}
    main = {clip: size for clip, size in sizes.items() if clip.name.is_main} or sizes
    counts = Counter(round(width / height, 1) for width, height in main.values())
    for clip in sorted(main, key=lambda c: (-counts[round(main[c][0] / main[c][1], 1)], -math.prod(main[c]), c.size)):
        try:
            video = Video(Path(clip.path), *clip.fps, scans=False)
        except InputError as error:
            clip.fault = str(error)
            continue
        for other, (width, height) in sizes.items():
            if not _are_one_shape((width, height), main[clip]):
                other.fault = f"{other.path} is {width}×{height}, and its camera's other files have another shape."
        return video
    return None


def _are_one_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) <= SAME_SHAPE


def _without_intruders(clips: list[tuple[Clip, float]]) -> list[tuple[Clip, float]]:
    """Where a clock was set back, two series of files share some time. The first keeps it while it goes on."""
    kept, reach_s = list[tuple[Clip, float]](), -math.inf
    for index, (clip, end_s) in enumerate(clips):
        if clip.start_s < reach_s - SEAM_S and end_s > reach_s:
            rivals = clips[index + 1 : index + NEIGHBOURS]
            if any(abs(other.start_s - reach_s) <= SEAM_S and other_s >= end_s for other, other_s in rivals):
                clip.fault = (
                    f"{clip.path} has the same times as other files of its camera. Its clock may have been set back."
                )
                continue
        kept.append((clip, end_s))
        reach_s = max(reach_s, end_s)
    return kept
