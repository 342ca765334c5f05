"""How the background moves from each picture to the next, which is how the camera turned."""

import cv2
import numpy as np

from birdsight.core import Array

LONG_SIDE_PX = 320
# A grid, since corners would crowd on to people and on to a burnt-in clock.
POINTS = np.array([(x, y) for x in np.linspace(0.06, 0.94, 14) for y in np.linspace(0.06, 0.94, 10)], np.float32)
STILL_PX, STILL_SHARE = 0.25, 0.25  # if that share of the points stays put, the rest are people
FITTING_PX, FEWEST_POINTS, FITTING_SHARE = 1.5, 20, 0.4
UNKNOWN, STILL = np.full(9, np.nan), np.eye(3).ravel()


class Flow:
    def __init__(self, image_size: tuple[int, int]) -> None:
        scale = LONG_SIDE_PX / max(image_size)
        self._size = max(round(scale * image_size[0]), 16), max(round(scale * image_size[1]), 16)
        self._to_small = np.diag([*np.divide(self._size, image_size), 1])
        self._points = POINTS * np.array(self._size, np.float32)
        self._last: Array | None = None

    def __call__(self, picture: Array) -> Array:
        """(9,) the homography from the last picture's pixels to this one's; NaN where that cannot be told."""
        sampled = cv2.resize(picture, (2 * self._size[0], 2 * self._size[1]), interpolation=cv2.INTER_LINEAR)
        grey = cv2.cvtColor(cv2.resize(sampled, self._size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY)
        last, self._last = self._last, grey
        if last is None:
            return UNKNOWN
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            last, grey, self._points, self._points.copy(), winSize=(15, 15), maxLevel=4
        )
        before, after = self._points[found[:, 0] > 0], moved[found[:, 0] > 0]
        if len(before) < FEWEST_POINTS:
            return UNKNOWN
        if (np.linalg.norm(after - before, axis=1) < STILL_PX).mean() > STILL_SHARE:
            return STILL
        warp, fitting = cv2.findHomography(before, after, cv2.RANSAC, FITTING_PX, maxIters=200)
        if warp is None or fitting.sum() < max(FEWEST_POINTS, FITTING_SHARE * len(before)):
            return UNKNOWN
        whole: Array = np.linalg.inv(self._to_small) @ warp @ self._to_small
        return whole.ravel()
