"""A folder of one camera's pictures."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from birdsight.core import Array, InputError
from birdsight.io.footage.sampling import Sampling, checked_size, fitted


class Pictures:
    """`first_number` is the number in the name of the picture taken at time 0, if other cameras have an earlier one."""

    clock_zero_s: float | None = None

    def __init__(self, files: Sequence[Path], fps: float | None, first_number: int | None = None) -> None:
        self._files = sorted(files, key=natural_order)
        self.path = self._files[0].parent
        if fps is None:
            raise InputError(f"{self.path} holds pictures, which have no timestamps. Give their rate with --fps.")
        steps = np.arange(len(files))
        if numbers := frame_numbers(self._files):  # a gap in the numbering is a gap in time
            origin = numbers[0] if first_number is None else first_number
            steps = np.array([number - origin for number in numbers]) / np.gcd.reduce(np.diff(numbers))
        self._times_s, self._fps = (steps / fps).round(6), fps
        self.span_s = float(self._times_s[0]), float(self._times_s[-1] + 1 / fps)
        height, width = _read(self._files[0]).shape[:2]
        self.image_size = width, height

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        for time_s, file in self._picked(sampling):
            yield time_s, fitted(_read(file), self.image_size, str(file))

    def glimpses(self, sampling: Sampling, count: int) -> Iterator[Array]:
        picked = list(self._picked(sampling))
        for index in sorted({int((part + 0.5) / count * len(picked)) for part in range(count)} if picked else ()):
            yield _read(picked[index][1])

    def sound(self, sampling: Sampling, rate_hz: int) -> Iterator[tuple[float, Array]]:
        return iter(())

    def _picked(self, sampling: Sampling) -> Iterator[tuple[float, Path]]:
        return sampling.pick(zip(self._times_s.tolist(), self._files, strict=True), self._fps)


def natural_order(path: Path) -> list[str | int]:
    """frame2 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.stem.lower()))]


def frame_numbers(files: Sequence[Path]) -> list[int] | None:
    """The sorted numbers in the names, if they count frames: one number varies, mostly by one and the same step."""
    names = [natural_order(file) for file in files]
    if len(names) < 2 or len({len(name) for name in names}) > 1:
        return None
    varying = [parts for parts in zip(*names, strict=True) if len(set(parts)) > 1]
    numbers = sorted(part for part in varying[0] if isinstance(part, int)) if len(varying) == 1 else []
    if len(numbers) < 2 or numbers[-1] >= 100_000_000:
        return None
    steps = np.diff(numbers)
    is_clock = len(str(numbers[-1])) == 6 and all(number % 100 < 60 for number in numbers)  # hhmmss skips 40 a minute
    return numbers if steps.min() > 0 and not is_clock and np.mean(steps == np.gcd.reduce(steps)) >= 0.5 else None


def _read(file: Path) -> Array:
    try:
        with Image.open(file) as image:
            checked_size(*image.size, file)
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # Pillow would clip these to white
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{file} cannot be read as a picture: {str(error).replace(repr(str(file)), '').strip()}."
        ) from error
