"""Whether a picture is worth looking at. Most of what a fixed camera records is the same as the moment before."""

import cv2
import numpy as np

from birdsight.core import Array

CELL_PX = 8  # of the detector's input, in which a small person covers some twenty cells
CLEAR_LEVELS = 8.0  # a cell's mean moves less than this, out of 255, from noise and compression
CLEAR_SHARE = 0.2  # of the picture's own contrast, where that is less, as at night
FEWEST_CELLS = 2
LONGEST_UNSEEN_S = 5.0  # bounds the harm of a change too faint to notice


class Change:
    """Compares each picture with the last that counted as changed, so that slow changes add up."""

    def __init__(self, input_size: tuple[int, int]) -> None:
        self._cells = input_size[0] // CELL_PX, input_size[1] // CELL_PX
        self._last: Array = np.zeros(0)
        self._last_s = -np.inf

    def __call__(self, time_s: float, picture: Array) -> bool:
        # Sampling and then averaging by a whole factor is ten times quicker than averaging every pixel.
        sampled = cv2.resize(picture, (4 * self._cells[0], 4 * self._cells[1]), interpolation=cv2.INTER_LINEAR)
        cells = cv2.resize(sampled, self._cells, interpolation=cv2.INTER_AREA).astype(np.float32)
        if time_s - self._last_s < LONGEST_UNSEEN_S:
            clear = np.abs(cells - self._last) > min(CLEAR_LEVELS, CLEAR_SHARE * float(cells.std()))
            if clear.any(axis=2).sum() < FEWEST_CELLS:
                return False
        self._last, self._last_s = cells, time_s
        return True
