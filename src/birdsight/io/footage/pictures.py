"""An image sequence: a folder of one camera's pictures, ordered and timed by their names."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from birdsight.core import Array, InputError
from birdsight.io.files import existing_file
from birdsight.io.footage.base import IndexedFootage, checked_size
from birdsight.io.names import CAMERA_WORD, name_parts, natural_order

log = logging.getLogger(__name__)

UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9})(\.\d+|(?:\d{3}){0,3})(?!\d)")
DATE = re.compile(r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D{0,4}(\d\d)\D?(\d\d)\D?(\d\d)(?:[.,_-]?(\d{3}|\d{6}))?(?!\d)")
SHORTEST_PERIOD_S = 1 / 250  # names whose times are closer than this end in a counter
LAST_COUNT = 9999  # after which cameras count from 1 again
EVEN = 0.25  # of the usual step: how far numbers that count milliseconds stray from it


class ImageSequence(IndexedFootage):
    def __init__(self, files: Sequence[Path], fps: float | None) -> None:
        files = _one_series(files)
        self.path, self._folder = files[0].parent, files[0].parent.absolute()
        self.clock_zero_s: float | None = None
        self.is_start_sure = not DATE.search(files[0].stem)
        if (named_s := _stamps_s(files)) is not None:
            self.clock_zero_s, self.rate_hz = float(named_s.min()), float(1 / np.median(np.diff(np.sort(named_s))))
            if fps and abs(fps / self.rate_hz - 1) > EVEN:
                log.warning("%s is timed by its names, at %.3g a second, and not by --fps.", self.path, self.rate_hz)
        elif fps is None:
            raise InputError(f"{self.path} holds pictures, which have no timestamps. Give their rate with --fps.")
        else:  # a gap in the numbering is a gap in time
            numbers, self.counts_frames = _frame_numbers(files), True
            named_s, self.rate_hz = (np.arange(len(files)) if numbers is None else numbers) / fps, fps
        self._names, self._named_s = [files[index].name for index in np.argsort(named_s)], np.sort(named_s)
        self._count_from(self._named_s[0])
        height, width = _read(self.path / self._names[0]).shape[:2]
        self.image_size, self.focal_35mm = (width, height), _focal_35mm(self.path / self._names[0])

    @staticmethod
    def count_together(cameras: Sequence["ImageSequence"]) -> None:
        """Cameras whose numberings overlap count from the same instant."""
        firsts_s = [camera._named_s[0] for camera in cameras]
        if cameras and max(firsts_s) < min(camera._named_s[-1] for camera in cameras):
            for camera in cameras:
                camera._count_from(min(firsts_s))

    def files(self) -> list[Path]:
        return [self._folder / name for name in self._names]

    def _pictures(self, indices: Iterable[int], faults: list[str]) -> Iterator[tuple[int, Array]]:
        for index in indices:
            try:
                yield index, _read(self._folder / self._names[index])
            except InputError as error:
                faults.append(str(error))

    def _where(self, index: int) -> str:
        return str(self._folder / self._names[index])

    def _count_from(self, zero_s: float) -> None:
        self._times_s = (self._named_s - zero_s).round(6)
        self.span_s = float(self._times_s[0]), float(self._times_s[-1] + 1 / self.rate_hz)
        self.clock_zero_s = self.clock_zero_s and float(zero_s)


def read_still(path: Path) -> tuple[Array, float | None]:
    """One picture, and its focal length on 35 mm film if its Exif data has that."""
    return _read(existing_file(path)), _focal_35mm(path)


def _focal_35mm(path: Path) -> float | None:
    with suppress(OSError, ValueError, TypeError), Image.open(path) as image:
        return float(image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm, 0)) or None
    return None


def _one_series(files: Sequence[Path]) -> list[Path]:
    """Without the odd picture that is named unlike the rest."""
    files = sorted(files, key=natural_order)
    patterns = [tuple(name_parts(file)[::2]) for file in files]
    usual, count = Counter(patterns).most_common(1)[0]
    if count == len(files) or count**2 < max(len(files), 2):  # the names are all alike, or all unlike
        return files
    series = [file for file, pattern in zip(files, patterns, strict=True) if pattern == usual]
    odd = next(file for file, pattern in zip(files, patterns, strict=True) if pattern != usual)
    if count < 2 * (len(files) - count):
        raise _mixed(series[0], odd)
    others = f" and {len(files) - count - 1} more are" if len(files) - count > 1 else " is"
    log.warning("%s%s left out: the other pictures are named like %s.", odd, others, series[0].name)
    return series


def _stamps_s(files: Sequence[Path]) -> Array | None:
    """(N,) Unix times, if each name has its own, or a date and time."""
    stamps = np.array([stamp_s(file.stem) for file in files])
    if np.isnan(stamps).any() or len(np.unique(stamps)) < max(len(files), 2):
        return None
    counted = np.ptp(stamps // 1) == 0 or np.median(np.diff(np.sort(stamps))) < SHORTEST_PERIOD_S
    return None if counted else stamps  # a counter after the time when the series began is no fraction of a second


def _frame_numbers(files: Sequence[Path]) -> Array | None:
    """(N,) from the one number that varies in the names, scaled so that the usual step is 1."""
    numbers = _varying_number(files)
    if numbers is None:
        return None
    order = np.argsort(numbers, kind="stable")
    steps = np.diff(numbers[order])
    if not steps.all():
        raise _mixed(files[order[steps.argmin()]], files[order[steps.argmin() + 1]])
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    even = np.abs(steps - usual) <= EVEN * usual
    if even.mean() >= 0.5 and np.mean(steps < (1 - EVEN) * usual) <= 0.2:
        unit = usual if np.mean(steps == usual) > 0.9 else steps[even].mean()
    elif not (steps % steps.min()).any():
        unit = steps.min()
    else:
        shown = ", ".join(files[index].name for index in order[:4])
        raise InputError(
            f"{files[0].parent}: the numbers of {shown} and so on rise unevenly, so their times are unclear. "
            "Number the pictures by frames, or name them by their Unix times."
        )
    scaled: Array = numbers / unit
    return scaled


def _varying_number(files: Sequence[Path]) -> Array | None:
    names = [name_parts(file) for file in files]
    if len({tuple(name[::2]) for name in names}) > 1 or len(files) < 2:
        return None
    varying = [index for index, parts in enumerate(zip(*names, strict=True)) if len(set(parts)) > 1]
    if not varying:
        raise _mixed(*files[:2])
    first = varying[0]
    if varying == [first, first + 2] and names[0][first + 1] == ".":
        return np.array([float(f"{name[first]}.{name[first + 2]}") for name in names])
    for index in varying if varying[1:] else ():
        if CAMERA_WORD.search(names[0][index - 1]):
            other = next(file for file, name in zip(files, names, strict=True) if name[index] != names[0][index])
            raise _mixed(files[0], other)
    if varying[1:]:
        return None
    counts = [int(name[first]) for name in names]
    numbers = np.array([count - counts[0] for count in counts] if max(counts) > 2**53 else counts, float)
    if max(counts) == LAST_COUNT and min(counts) <= 1 and np.diff(numbers).max() > LAST_COUNT / 2:
        numbers[: np.diff(numbers).argmax() + 1] += LAST_COUNT + 1 - min(counts)
    if all(re.fullmatch(r"[0-2]\d([0-5]\d){2}", name[first]) for name in names):  # hhmmss skips 40 a minute
        seconds = numbers // 10_000 * 3600 + numbers // 100 % 100 * 60 + numbers % 100
        return min(numbers, seconds, key=lambda reading: len(np.unique(np.diff(reading))))
    return numbers


def stamp_s(stem: str) -> float:
    """The Unix time that a name gives, else NaN."""
    if date := DATE.search(stem):
        with suppress(ValueError):
            year, month, day, hour, minute, second = map(int, date.groups()[:6])
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp() + float(f"0.{date[7] or 0}")
    unix = UNIX_TIME.search(stem)
    return float(f"{unix[1]}.{unix[2].lstrip('.')}") if unix else np.nan


def _mixed(one: Path, other: Path) -> InputError:
    return InputError(
        f"{one.parent} holds more than one series of pictures, such as {one.name} and {other.name}. "
        "Give each camera a folder of its own."
    )


def _read(file: Path) -> Array:
    try:
        with Image.open(file) as image:
            checked_size(*image.size, file)
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # Pillow would clip these to white
                levels = np.asarray(upright)  # industrial cameras fill only 12 of the bits
                upright = Image.fromarray((levels >> (8 if levels.max() >> 12 else 4)).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{file} cannot be read as a picture: {str(error).replace(repr(str(file)), '').strip()}."
        ) from error
