"""What empty pictures and metadata say of the lenses, from footage or from `--background`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from birdsight import io, perception
from birdsight.core import Array, InputError, LensCues
from birdsight.settings import PathLike

FILM_WIDTH_MM = 35.0  # between a 3:2 frame's 36 mm and the 34.6 mm of a 4:3 one with the same diagonal
FOCALS_35MM = (8.0, 400.0)  # outside these, the tag holds something else


def lens_cues(background: Array | None, focal_35mm: float | None, image_size: tuple[int, int]) -> LensCues:
    segments = np.empty((0, 4)) if background is None else perception.line_segments(background, image_size)
    is_stated = focal_35mm and FOCALS_35MM[0] <= focal_35mm <= FOCALS_35MM[1]
    return LensCues(segments, max(image_size) * focal_35mm / FILM_WIDTH_MM if focal_35mm and is_stated else None)


def read_backgrounds(files: Mapping[str, PathLike], image_sizes: Mapping[str, tuple[int, int]]) -> dict[str, LensCues]:
    cues = {}
    for name, file in files.items():
        (picture, focal_35mm), (width, height) = io.read_still(Path(file).expanduser()), image_sizes[name]
        if abs(picture.shape[1] * height / (picture.shape[0] * width) - 1) > io.SAME_SHAPE:
            raise InputError(
                f"{file} is {picture.shape[1]}×{picture.shape[0]}, but camera {name}'s pictures are {width}×{height}. "
                "Give a whole picture from that camera."
            )
        cues[name] = lens_cues(picture, focal_35mm, (width, height))
    return cues
