"""Telling a frozen camera from one that films a still room.

A sensor's noise makes every picture differ from the last. Video codecs drop that noise between key frames, and may then
repeat a picture for seconds. So only a key frame that equals the one before, pixel for pixel, shows a frozen camera.
"""

import math

import av
import cv2
import numpy as np

from birdsight.core import Array

CLEAR_LEVELS = 48  # out of 255. An encoder that refines a still picture changes no pixel by so much


class FreezeDetector:
    def __init__(self) -> None:
        self._key: Array = np.empty((0, 0), np.uint8)
        self._new_s, self._repeats = -math.inf, False

    @property
    def since_s(self) -> float:
        """When the picture that is being repeated first came; infinite if none is."""
        return self._new_s if self._repeats else math.inf

    def add(self, time_s: float, frame: av.VideoFrame, is_key: bool) -> None:
        grey = frame.to_ndarray(format="gray")
        change = cv2.norm(grey, self._key, cv2.NORM_INF) if grey.shape == self._key.shape else math.inf
        if change > (0 if is_key else CLEAR_LEVELS):
            self._new_s, self._repeats = time_s, False
        elif is_key:
            self._repeats = True
        if is_key:
            self._key = grey
