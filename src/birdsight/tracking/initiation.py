"""Track initiation for runners and cyclists, by the logic method: four detections that lie evenly on a line.

A new track expects a walker, so it would lose somebody fast at the very next instant.
"""

import math
from collections import deque

import numpy as np

from birdsight.core import Array
from birdsight.measurement import FAST_M_S, kernel

FASTEST_M_S = 12.0  # docs/tracking.md promises 10
LEAST_STEP_S, LONGEST_S = 0.15, 2.0  # between two of the detections, and from the first to the last
OFF_LINE_M = 0.35  # tuned


class FastStarts:
    def __init__(self) -> None:
        self._recent: deque[tuple[float, Array]] = deque(maxlen=3)

    def courses(self, time_s: float, xy_m: Array) -> Array:
        """(N, 2) the velocities of detections that no settled track has taken; 0 for those that are not fast."""
        courses = np.zeros((len(xy_m), 2))
        if self._recent and time_s < self._recent[-1][0] + LEAST_STEP_S:
            return courses
        if len(self._recent) == 3 and time_s - self._recent[0][0] < LONGEST_S:
            ages_s, places = tuple(time_s - each for each, _ in self._recent), tuple(each for _, each in self._recent)
            if len(xy_m) and all(map(len, places)):
                _find_lines(xy_m, ages_s, places, courses)
        self._recent.append((time_s, xy_m))
        return courses


@kernel
def _find_lines(xy_m: Array, ages_s: tuple[float, ...], places: tuple[Array, ...], courses: Array) -> None:
    for row in range(len(xy_m)):
        least_m2 = 2 * OFF_LINE_M**2
        for first in range(len(places[0])):
            vx, vy = (xy_m[row, 0] - places[0][first, 0]) / ages_s[0], (xy_m[row, 1] - places[0][first, 1]) / ages_s[0]
            if not FAST_M_S < math.hypot(vx, vy) < FASTEST_M_S:
                continue
            total_m2 = 0.0
            for step in range(1, 3):
                x, y, nearest_m2 = xy_m[row, 0] - vx * ages_s[step], xy_m[row, 1] - vy * ages_s[step], math.inf
                for other in range(len(places[step])):
                    nearest_m2 = min(nearest_m2, (places[step][other, 0] - x) ** 2 + (places[step][other, 1] - y) ** 2)
                total_m2 += nearest_m2
            if total_m2 < least_m2:
                least_m2, courses[row, 0], courses[row, 1] = total_m2, vx, vy
