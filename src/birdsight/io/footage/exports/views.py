"""Whether two files are from one camera, by the correlation of small grey pictures."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np

from birdsight.core import Array, InputError
from birdsight.io.footage.base import Sampling
from birdsight.io.footage.exports.clips import Clip
from birdsight.io.footage.video import Video

THUMBNAIL_PX = 32, 18
SAME_FRAME = 0.9  # also from another stream of the camera
SAME_VIEW = 0.6  # between two of several pictures. People near the camera lower it, and other cameras reach 0.5
NAME_ERROR_S, SAMPLES = 1.2, 6


def show_one_moment(earlier: Clip, later: Clip, after_s: float) -> bool | None:
    """Whether the earlier has the later's first frame, about so long after its own. None if it ends before."""
    if not earlier.header or not 0 <= after_s < earlier.header.length_s - min(NAME_ERROR_S, after_s):
        return None
    near = _thumbnails(earlier, after_s - NAME_ERROR_S, after_s + NAME_ERROR_S)
    return next((any(first @ each >= SAME_FRAME for each in near) for first in islice(_thumbnails(later), 1)), None)


def show_other_views(one: Clip, other: Clip) -> bool:
    """Whether they have pictures, and none of one is like any of the other."""
    ours, theirs = list[Array](), list[Array]()
    own = (chain(islice(_thumbnails(clip), 1), _thumbnails(clip, count=SAMPLES)) for clip in (one, other))
    for our, their in zip(*own, strict=False):
        ours, theirs = [*ours, our], [*theirs, their]
        if np.inner(ours, theirs).max() >= SAME_VIEW:
            return False
    return bool(ours)


def _thumbnails(clip: Clip, start_s: float = 0.0, end_s: float = math.inf, count: int = 0) -> Iterator[Array]:
    """All of that stretch of the file, or so many from all over it; each with mean 0 and length 1. None is blank."""
    if not (header := clip.header):
        return
    sampling = Sampling(math.inf, header.zero_s + start_s, header.zero_s + min(end_s, header.length_s))
    with suppress(InputError):
        video = Video(Path(clip.path), *clip.fps, scans=False)
        for picture in (
            video.sample_pictures(sampling, count) if count else (each for _, each in video.frames(sampling))
        ):
            grey = cv2.resize(picture, THUMBNAIL_PX, interpolation=cv2.INTER_AREA).mean(axis=2).ravel()
            if grey.std() > 0:
                yield (grey - grey.mean()) / np.linalg.norm(grey - grey.mean())
