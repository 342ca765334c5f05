"""Blurring the people in one camera's pictures, for a film that others will see.

All that the detector boxed at about that time is blurred, tracked or not, with room for how far they can have run
since. So are the masks, and whatever differs from the background (MOG2; Zivkovic, 2004), in case the detector missed
somebody. Where the detector was not looking, the whole picture is blurred.
"""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from birdsight.core import Array, Sightings

READ_S = 60.0  # the sightings of so long are held at one time
NEARBY_S = 1.0  # boxes of frames so near count too, since a detector misses somebody now and then
UNSEEN_S, BEYOND_S = 1.5, 0.1  # a longer pause between its frames is not bridged, nor more than so long past the last
MARGIN, RUNNING = 0.12, 2.5  # of a box's longer side, and of that side each second
CELLS, CELLS_ACROSS_BOX = 24, 3  # the most that are left of the picture's longer side, and of a person's width
MOTION_PX, MOTION_MARGIN_PX, LEARNING_RATE = 192, 6, 0.002  # for the background model, whose pictures are small
FEATHER = 0.01  # of the picture's longer side


class Blur:
    """`seen` gives the camera's sightings in a stretch of its own clock. `masks` are (N, 4) corners in its pixels."""

    def __init__(self, seen: Callable[[float, float], Sightings] | None, masks: Array) -> None:
        self._read, self._masks = seen, masks
        self._minute = lru_cache(1)(self._read_minute)
        self._background = cv2.createBackgroundSubtractorMOG2(detectShadows=False)

    def applied(self, picture: Array, time_s: float) -> Array:
        """For its pictures in order of time, at any size."""
        height, width = picture.shape[:2]
        hidden, widest_px = self._moving(picture), 0.0
        if (found := self._boxes(time_s)) is None:
            return _smeared(picture, max(height, width) / (CELLS / 2))
        for (x1, y1, x2, y2), margin in zip(*(each * width for each in found), strict=True):
            (left, top), (right, bottom) = np.clip([(x1 - margin, y1 - margin), (x2 + margin, y2 + margin)], 0, None)
            hidden[int(top) : int(bottom) + 1, int(left) : int(right) + 1] = 255
            widest_px = max(widest_px, min(x2 - x1, y2 - y1))
        reach = 2 * round(FEATHER * max(height, width)) + 1
        share = cv2.blur(cv2.dilate(hidden, np.ones((reach, reach), np.uint8)), (reach, reach)).astype(np.float32) / 255
        smeared = _smeared(picture, max(max(height, width) / CELLS, widest_px / CELLS_ACROSS_BOX))
        return np.asarray(cv2.blendLinear(smeared, picture, share, 1 - share))

    def _read_minute(self, number: float) -> Sightings | None:
        return self._read and self._read(number * READ_S - UNSEEN_S, (number + 1) * READ_S + UNSEEN_S)

    def _boxes(self, time_s: float) -> tuple[Array, Array] | None:
        """(N, 4) corners and (N,) margins, as shares of the picture's width. None if the detector was not looking."""
        if (seen := self._minute(time_s // READ_S)) is None or not len(seen.frame_time_s):
            return None
        apart_s = seen.frame_time_s - time_s
        before_s, after_s = (abs(apart_s[side]).min(initial=np.inf) for side in (apart_s <= 0, apart_s >= 0))
        if before_s + after_s > UNSEEN_S and min(before_s, after_s) > BEYOND_S:
            return None
        boxes, box_s = seen.boxes[near := abs(apart_s[seen.frame]) <= NEARBY_S], apart_s[seen.frame][near]
        running = RUNNING * min(before_s, after_s) * ((box_s >= -before_s) & (box_s <= after_s))
        margins = (MARGIN + running) * (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        width_px = seen.image_sizes[seen.frame_camera[0], 0]
        return np.vstack([boxes, self._masks]) / width_px, np.append(margins, np.zeros(len(self._masks))) / width_px

    def _moving(self, picture: Array) -> Array:
        """All of the first picture, since nothing is known of the background yet."""
        factor = MOTION_PX / max(picture.shape[:2])
        small = cv2.resize(picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        moving: Array = self._background.apply(small, learningRate=LEARNING_RATE)
        moving = cv2.morphologyEx(moving, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))  # specks are noise
        moving = cv2.dilate(moving, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * MOTION_MARGIN_PX + 1,) * 2))
        return cv2.resize(moving, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST)


def _smeared(picture: Array, cell_px: float) -> Array:
    """Nothing is left but the mean colour of each cell, so it cannot be sharpened again."""
    cells = [max(1, round(side / cell_px)) for side in picture.shape[1::-1]]
    coarse = cv2.resize(picture, cells, interpolation=cv2.INTER_AREA)
    return cv2.resize(coarse, picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)
