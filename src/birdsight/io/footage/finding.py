"""What the user named → cameras and their footage.

One camera's recording, split over several files.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, InputError
from birdsight.io.files import is_own
from birdsight.io.footage.bags import BAG_ENDINGS, is_bag
from birdsight.io.footage.pictures import Pictures, stamp_s
from birdsight.io.footage.sampling import SEAM_S, Footage, Sampling, fitted
from birdsight.io.footage.video import Video
from birdsight.io.names import GOPRO, OTHERS, Fps, by_camera, recording_order, tidy_name

log = logging.getLogger(__name__)

TO_THE_MINUTE = re.compile(r"(?<!\d)20\d\d\D?\d\d\D?\d\d\D{0,4}\d\d\D?\d\d(?!\d)")
TIME_OF_DAY = re.compile(r"(?<!\d)([01]\d|2[0-3])[-_.:h]([0-5]\d)[-_.:m]([0-5]\d)(?!\d)")


class _Part(NamedTuple):
    part: Footage
    pause_s: float  # since the one before it ended


class _Start(NamedTuple):
    time_s: float  # NaN if it is not known
    seam_s: float = SEAM_S


class Parts(Footage):
    def __init__(self, parts: Sequence[Footage]) -> None:
        first, *later = _in_order(list({part.path.resolve(): part for part in parts}.values()))
        self.path, self.image_size = first.part.path, first.part.image_size
        self.clock_zero_s, self.counts_frames = first.part.clock_zero_s, all(part.counts_frames for part in parts)
        self._parts = [(first.part, 0.0)]  # each with what is added to its timestamps
        for part, pause_s in later:
            self._parts.append((part, _shift_s(*self._parts[-1], part, pause_s)))
        last, shift_s = self._parts[-1]
        self.span_s = first.part.span_s[0], last.span_s[1] + shift_s

    def files(self) -> list[Path]:
        return [file for part, _ in self._parts for file in part.files()]

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        latest_s = -math.inf
        for part, shift_s, own in self._chosen(sampling):
            for time_s, picture in part.frames(own):
                if time_s + shift_s > latest_s:
                    latest_s = time_s + shift_s
                    yield round(latest_s, 6), fitted(picture, self.image_size, str(part.path))

    def sample_pictures(self, sampling: Sampling, count: int) -> Iterator[Array]:
        chosen = self._chosen(sampling)
        for part, _, own in chosen[:: len(chosen) // count + 1]:
            for picture in part.sample_pictures(own, math.ceil(count / len(chosen))):
                yield fitted(picture, self.image_size, str(part.path))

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


def _in_order(parts: list[Footage]) -> list[_Part]:
    """By the times in their names, or else by those that they state, if by those none overlap. Else as given."""
    for start_of in (_named_start, _stated_start):
        starts = {part: start_of(part) for part in parts}
        if np.ptp([start.time_s for start in starts.values()]) > 0:
            by_time = _with_pauses(sorted(parts, key=starts.__getitem__), starts)
            if all(pause_s >= 0 for _, pause_s in by_time):
                return by_time
    return _with_pauses(parts, starts)


def _with_pauses(parts: list[Footage], starts: Mapping[Footage, _Start]) -> list[_Part]:
    """A recording's chapters may all state its start."""
    paused, begun_s, end_s = [], math.nan, math.nan
    for part in parts:
        start_s, seam_s = starts[part]
        start_s, begun_s = end_s if start_s == begun_s else start_s, start_s
        paused.append(_Part(part, start_s - end_s if abs(start_s - end_s) > seam_s else 0.0))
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


VIDEO_ENDINGS = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv", ".asf"),
    *(".flv", ".3gp", ".ogv", ".mxf", ".dav", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}
PICTURE_ENDINGS = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
FOOTAGE_ENDINGS = VIDEO_ENDINGS | PICTURE_ENDINGS | BAG_ENDINGS


def find_footage(
    inputs: Sequence[tuple[str | None, Path]], fps: Fps, topics: Sequence[str] | str = ()
) -> dict[str, Footage]:
    """From paths, each with the name that the user gave its camera, if any. All are opened, so faults show at once."""
    found: list[tuple[str | None, Footage]] = []
    parts: dict[str, list[Footage]] = {}
    bags: list[tuple[str, bool, Path]] = []
    for name, path in inputs:
        if own := _bags(path):
            bags += [(name or _own_name(bag), bool(name), bag) for bag in own]
            if is_bag(path) or not _files(path, VIDEO_ENDINGS):
                continue
        cameras = [_opened(each, name, by_camera(fps)) for each in (_in_folder(path) if path.is_dir() else [path])]
        if not name:
            found += [(None, footage) for footage in cameras]
        elif len(cameras) > 1 and not isinstance(cameras[0], Video):
            raise InputError(f"{name}={path} gives one name to {len(cameras)} cameras. Name each of them, or none.")
        else:  # videos that are given one name are one recording
            parts.setdefault(name, []).extend(cameras)
    unnamed, alone = [footage for _, footage in found], [own[0] for own in parts.values() if len(own) == 1]
    check_not_parts([footage for footage in unnamed if isinstance(footage, Video)])
    Pictures.count_together([footage for footage in (*unnamed, *alone) if isinstance(footage, Pictures)])
    found += [(name, Parts(own) if len(own) > 1 else own[0]) for name, own in parts.items()]
    listed = [(name or _own_name(footage.path), bool(name), footage) for name, footage in found]
    if bags:
        from birdsight.io.footage.bags.cameras import bag_cameras  # slow to import, and videos need none

        listed += bag_cameras(bags, topics)
    elif topics:
        raise InputError("--topics chooses among a bag's pictures, and no input is a bag.")
    plain = Counter(name for name, _, _ in listed)
    named: dict[str, Footage] = {}
    for name, given, footage in listed:
        name = f"{_own_name(footage.path.absolute().parent)}/{name}" if plain[name] > 1 and not given else name
        if name in named:
            clash = f"{named[name].path} and {footage.path} would both be camera {name}."
            raise InputError(f"{clash} Name them, as in left={footage.path}.")
        named[name] = footage
    return dict(sorted(named.items()))


def _bags(path: Path) -> list[Path]:
    """The bag itself, or those in the folder. An export of birdsight's own is none of the user's recordings."""
    if is_bag(path):
        return [path]
    return [each for each in _entries(path) if is_bag(each) and not is_own(each)] if path.is_dir() else []


def _opened(source: Path | list[Path], name: str | None, rates: dict[str, float]) -> Footage:
    """A video, or a camera's pictures."""
    path = source[0].parent if isinstance(source, list) else source
    names = [name] if name else [f"{_own_name(path.absolute().parent)}/{_own_name(path)}", _own_name(path)]
    true_fps = next((rates[each] for each in names if each in rates), None)
    if isinstance(source, list):
        return Pictures(source, true_fps or rates.get(OTHERS))
    if path.suffix.lower() in PICTURE_ENDINGS and path.exists():
        raise InputError(f"{path} is one picture. Give the folder of this camera's pictures, and --fps.")
    return Video(path, rates.get(OTHERS), true_fps)


def _in_folder(folder: Path) -> list[Path] | list[list[Path]]:
    """Its videos, or each camera's pictures."""
    if videos := _files(folder, VIDEO_ENDINGS):
        return videos
    inner = [path for path in _entries(folder) if path.is_dir()]
    cameras = [files for path in inner if (files := _files(path, PICTURE_ENDINGS))]
    own = _files(folder, PICTURE_ENDINGS)
    if len(own) > max((len(files) for files in cameras), default=0) or [len(own)] == [len(files) for files in cameras]:
        cameras = [own]  # and what lies below is thumbnails or the like
    if not cameras:
        nearby = [str(path) for path in inner if _files(path, VIDEO_ENDINGS)]
        hint = f" There are videos in {', '.join(nearby[:3])}." if nearby else ""
        if any(_files(path, {".heic", ".heif"}) for path in (folder, *inner)):
            raise InputError(f"{folder} holds HEIC pictures, which birdsight cannot read. Export them as JPEG.")
        raise InputError(f"{folder} holds no videos, bags, pictures or folders of pictures.{hint}")
    return cameras


def _files(folder: Path, endings: set[str]) -> list[Path]:
    return [path for path in _entries(folder) if path.suffix.lower() in endings and not path.is_dir()]


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=recording_order)
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error


def _own_name(path: Path) -> str:
    name = (path.name if path.name not in ("", "..") else path.resolve().name) if path.is_dir() else path.stem
    return tidy_name(name.encode(errors="replace").decode())  # old archives hold bytes that are no text
