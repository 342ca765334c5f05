"""Frames at which most of a camera's trails break or jump at once, as they do when it is knocked."""

from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.registration.estimate import Estimate

JOLT, JOLTED_SHARE = 0.1, 0.8  # a knock moves about that share of the boxes by so much of their height


class Jolts(NamedTuple):
    time_s: Array  # (F,) on the common clock
    nats: Array  # (F,) for a knock just after that frame, against the camera's usual faults

    @classmethod
    def of(cls, estimate: Estimate) -> "Jolts":
        trails = estimate.trails
        rows = np.flatnonzero(trails.trail[1:-1] == trails.trail[:-2]) + 1
        rows = rows[trails.recording(trails.time_s[rows] + 0.5)]
        time_s, boxes = trails.time_s, trails.boxes
        ahead = (time_s[rows + 1] - time_s[rows]) / (time_s[rows] - time_s[rows - 1])
        stray = boxes[rows + 1] - boxes[rows] - ahead[:, None] * (boxes[rows] - boxes[rows - 1])
        jump = abs(stray).reshape(-1, 2, 2).min(axis=1).max(axis=1, initial=0) / (boxes[rows, 3] - boxes[rows, 1])
        jolted = (trails.trail[rows + 1] != trails.trail[rows]) | (jump > JOLT)
        usual = (jolted.sum() + 1) / (len(jolted) + 2)
        frames_s, frame = np.unique(time_s[rows], return_inverse=True)
        nats = np.bincount(frame, np.log(np.where(jolted, JOLTED_SHARE / usual, (1 - JOLTED_SHARE) / (1 - usual))))
        return cls(estimate.common_time(frames_s), nats)

    def sharpest(self) -> tuple[float, float]:
        """Its time, and its evidence beyond what the best of so many frames has by chance."""
        if not len(self.nats):
            return 0.0, -np.inf
        return float(self.time_s[self.nats.argmax()]), float(self.nats.max() - np.log(len(self.nats)))
