"""More about boxes that are already known, from their pictures."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from birdsight.core import Array, InputError, Sightings
from birdsight.perception.detector import resized

SAME_FRAME_S = 0.02  # half a frame of ordinary video, and more than any file rounds its times by


def pictures_with_boxes(
    sightings: Sightings, frames_of: Callable[[str], Iterable[tuple[float, Array]]]
) -> Iterator[tuple[Array, Array]]:
    """The picture and the boxes of each frame that has any, in the sightings' order."""
    starts = sightings.frame_starts
    for index, name in enumerate(sightings.cameras):
        frames, time_s, picture = iter(frames_of(name)), -np.inf, None
        for frame in np.unique(sightings.frame[sightings.camera == index]):
            wanted_s = sightings.frame_time_s[frame]
            while time_s < wanted_s - SAME_FRAME_S:
                time_s, picture = next(frames, (np.inf, None))
            if picture is None or time_s > wanted_s + SAME_FRAME_S:
                raise InputError(f"Camera {name} has boxes at {wanted_s:g} s, but no picture then.")
            if picture.shape[1::-1] != tuple(sightings.image_sizes[index]):
                raise InputError(f"The boxes of camera {name} are for pictures of another size than its own.")
            yield picture, sightings.boxes[starts[frame] : starts[frame + 1]]


def crops(picture: Array, boxes: Array, size: tuple[int, int]) -> Array:
    """(N, height, width, 3): each box's part of the picture, stretched to one size."""
    limits = np.array(picture.shape[1::-1])
    first = np.clip(np.floor(boxes[:, :2]), 0, limits - 1).astype(int)
    end = np.clip(np.ceil(boxes[:, 2:]), first + 1, limits).astype(int)
    parts = [resized(picture[y1:y2, x1:x2], size) for (x1, y1), (x2, y2) in zip(first, end, strict=True)]
    return np.array(parts, np.uint8).reshape(len(boxes), size[1], size[0], 3)
