"""Sightings from files that count frames, and may not give the footage's rate or size."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdsight.core import Array, InputError, Sightings
from birdsight.io.names import Fps, rate_of, tidy_name
from birdsight.io.sightings import LARGEST_FRACTION

MOST_FRAMES = 10_000_000  # four days at 30 a second
OUTSIDE, MOST_OUTSIDE = 1.1, 0.02  # --size is wrong if more than this share of the centres are past 1.1 times it
FULL_SCORE_PERCENTILE = 90  # of scores that are not from 0 to 1: AlphaPose's reach 3, and some detectors have no top


@dataclass(frozen=True)
class VideoInfo:
    """What the user says of the footage that the files came from."""

    fps: Fps = None
    size: tuple[int, int] | None = None

    def require(self, camera: str, path: Path) -> tuple[float, tuple[int, int]]:
        fps = rate_of(self.fps, camera)
        if not fps or not self.size:
            lacking = {"its frames per second with --fps": fps, "its size with --size, like 1920x1080": self.size}
            asked = ", and ".join(text for text, value in lacking.items() if not value)
            raise InputError(f"{path} does not fully describe the footage that it came from. Give {asked}.")
        return fps, self.size


def frames_spanned(numbers: Array) -> Array:
    """These frames and the ones between them, at the same step, which must have had nobody in them."""
    numbers = np.unique(numbers)
    step = max(int(np.gcd.reduce(np.diff(numbers))), 1)
    if (numbers[-1] - numbers[0]) / step > MOST_FRAMES:
        raise ValueError(f"its frames run from {numbers[0]} to {numbers[-1]}, so those are not frame numbers")
    return np.arange(numbers[0], numbers[-1] + 1, step)


def sightings_of_frames(
    camera: str,
    path: Path,
    video: VideoInfo,
    frames: Array,
    frame: Array,
    boxes: Array,
    score: Array,
    joints: Array | None = None,
) -> Sightings:
    """One camera's boxes, each with its `frame`. `frames` are all that were looked at, counted from time 0."""
    camera, (fps, size) = tidy_name(camera), video.require(tidy_name(camera), path)
    if len(boxes) and ((boxes[:, :2] + boxes[:, 2:]) / 2 > np.array(size) * OUTSIDE).any(axis=1).mean() > MOST_OUTSIDE:
        raise InputError(f"{path} has boxes far outside pictures of {size[0]}×{size[1]}. Check --size.")
    if len(boxes) and np.abs(boxes).max() <= LARGEST_FRACTION:
        raise InputError(f"{path} gives places as fractions of the picture. birdsight needs this format in pixels.")
    blank = np.full((len(frames), 4), np.nan)
    nobody = Sightings.from_rows(np.full(len(frames), camera), frames / fps, blank, blank[:, 0], np.array(size))
    if not len(boxes):
        return nobody
    if not np.isfinite(score).all():
        raise InputError(f"{path} has a box whose score is not a number.")
    if score.min() < 0 or score.max() > 1:
        score = (score / max(np.percentile(score, FULL_SCORE_PERCENTILE), 1)).clip(0, 1)
    return Sightings.concatenate([nobody, Sightings.from_arrays(camera, frame / fps, boxes, size, score, joints)])


def corners(boxes: Array) -> Array:
    """(N, 4) left, top, width and height → x1, y1, x2, y2."""
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < 0).any():
        raise ValueError("a box must be four numbers: left, top, width and height")
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
