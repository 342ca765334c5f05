"""A camera's picture at any time of the map's clock."""

import math
from collections.abc import Iterator
from threading import Lock

import numpy as np

from birdsight.core import Array, Camera
from birdsight.io.footage import Footage, Sampling

RATE_HZ = 15.0  # faster footage is thinned to this
SEEK_S = 4.0  # a longer jump ahead is quicker from a key frame
FURTHEST_S = 1.5  # a frame further than this from the time asked for shows another moment


class Playback:
    """Decodes on from where it was, so that playing costs no more than reading the file once."""

    def __init__(self, camera: Camera, footage: Footage) -> None:
        self.camera, self._footage, self._lock = camera, footage, Lock()
        self._frames: Iterator[tuple[float, Array]] = iter(())
        self._asked_s = math.inf
        self._held: tuple[float, Array] | None = None
        self._next: tuple[float, Array] | None = None

    def at(self, time_s: float) -> tuple[float, Array] | None:
        """The nearest frame with its time on the map's clock, or None while the camera was not recording."""
        own_s = (time_s - self.camera.time_offset_s) / (1 + self.camera.clock_drift_ppm * 1e-6)
        if not self._footage.span_s[0] - FURTHEST_S <= own_s <= self._footage.span_s[1] + FURTHEST_S:
            return None
        with self._lock:
            if not 0 <= own_s - self._asked_s <= SEEK_S:
                self._frames = self._footage.frames(Sampling(RATE_HZ, own_s - FURTHEST_S / 3))
                self._held, self._next = next(self._frames, None), next(self._frames, None)
            while self._held and self._next and self._next[0] - own_s < own_s - self._held[0]:
                self._held, self._next = self._next, next(self._frames, None)
            self._asked_s, held = own_s, self._held
        if held is None or abs(held[0] - own_s) > FURTHEST_S:
            return None
        return float(self.camera.reference_time(np.array(held[0]))), held[1]
