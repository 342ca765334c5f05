"""A folder of one camera's pictures."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from birdsight.core import Array, InputError
from birdsight.io.footage.numbering import EVEN, frame_numbers, one_series, stamps_s
from birdsight.io.footage.sampling import Footage, Sampling, checked_size, fitted

log = logging.getLogger(__name__)


class Pictures(Footage):
    def __init__(self, files: Sequence[Path], fps: float | None) -> None:
        files = one_series(files)
        self.path, self._folder = files[0].parent, files[0].parent.absolute()
        self.clock_zero_s: float | None = None
        if (named_s := stamps_s(files)) is not None:
            self.clock_zero_s, self._fps = float(named_s.min()), float(1 / np.median(np.diff(np.sort(named_s))))
            if fps and abs(fps / self._fps - 1) > EVEN:
                log.warning("%s is timed by its names, at %.3g a second, and not by --fps.", self.path, self._fps)
        elif fps is None:
            raise InputError(f"{self.path} holds pictures, which have no timestamps. Give their rate with --fps.")
        else:  # a gap in the numbering is a gap in time
            numbers, self.counts_frames = frame_numbers(files), True
            named_s, self._fps = (np.arange(len(files)) if numbers is None else numbers) / fps, fps
        self._names, self._named_s = [files[index].name for index in np.argsort(named_s)], np.sort(named_s)
        self._count_from(self._named_s[0])
        height, width = _read(self.path / self._names[0]).shape[:2]
        self.image_size = width, height

    @staticmethod
    def count_together(cameras: Sequence["Pictures"]) -> None:
        """Cameras whose numberings overlap count from the same instant."""
        firsts_s = [camera._named_s[0] for camera in cameras]
        if cameras and max(firsts_s) < min(camera._named_s[-1] for camera in cameras):
            for camera in cameras:
                camera._count_from(min(firsts_s))

    def files(self) -> list[Path]:
        return [self._folder / name for name in self._names]

    def frames(self, sampling: Sampling) -> Iterator[tuple[float, Array]]:
        faults = []
        try:
            for time_s, file in self._picked(sampling):
                try:
                    picture = _read(file)
                except InputError as error:
                    faults.append(error)
                else:
                    yield time_s, fitted(picture, self.image_size, str(file))
        finally:  # a reader may stop early
            if faults:
                log.warning("%s It is left out%s.", faults[0], f", as are {len(faults) - 1} more" if faults[1:] else "")

    def glimpses(self, sampling: Sampling, count: int) -> Iterator[Array]:
        picked = list(self._picked(sampling))
        for index in sorted({int((part + 0.5) / count * len(picked)) for part in range(count)} if picked else ()):
            with suppress(InputError):  # it is reported when the frames are read
                yield _read(picked[index][1])

    def sound(self, sampling: Sampling, rate_hz: int) -> Iterator[tuple[float, Array]]:
        return iter(())

    def _count_from(self, zero_s: float) -> None:
        self._times_s = (self._named_s - zero_s).round(6)
        self.span_s = float(self._times_s[0]), float(self._times_s[-1] + 1 / self._fps)
        self.clock_zero_s = self.clock_zero_s and float(zero_s)

    def _picked(self, sampling: Sampling) -> Iterator[tuple[float, Path]]:
        picked = sampling.pick(zip(self._times_s.tolist(), self._names, strict=True), self._fps)
        return ((time_s, self._folder / name) for time_s, name in picked)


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
