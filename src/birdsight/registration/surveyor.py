"""Placing the cameras of a live map, from the sightings so far."""

from collections import deque

from birdsight.core import InputError, Rig, Sightings
from birdsight.registration.assembly import on_reference_clock
from birdsight.registration.fixed import calibrate_fixed

FIRST_TRY_S = 5.0  # of footage before the first calibration; each wait is half as long again as the last
LONGEST_WAIT_S = 30.0
PATIENCE_S = 60.0  # after this, the map starts without the cameras that are not placed yet
GATHERED_S = 180.0
GATHERED_ROWS = 200_000  # boxes and frames


class Surveyor:
    """Keeps the latest sightings, and tries now and then to place the cameras from them."""

    def __init__(self) -> None:
        self._parts: deque[tuple[float, Sightings]] = deque()
        self._size = 0
        self._clocks: dict[str, float] = {}  # they may differ, so each is counted from its own start
        self._footage_s, self._next_try_s = 0.0, FIRST_TRY_S

    def offer(self, sightings: Sightings, rig: Rig | None) -> Rig | None:
        """A rig that places more cameras than `rig` and keeps its frame, or None."""
        for camera, time_s in zip(sightings.frame_camera.tolist(), sightings.frame_time_s.tolist(), strict=True):
            self._footage_s = max(self._footage_s, time_s - self._clocks.setdefault(sightings.cameras[camera], time_s))
        placed = {camera.name for camera in rig.placed} if rig else set()
        if placed >= self._clocks.keys():
            self._parts.clear()
            self._size = 0
            return None
        self._parts.append((self._footage_s, sightings))
        self._size += len(sightings) + len(sightings.frame_time_s)
        while len(self._parts) > 1 and (self._size > GATHERED_ROWS or self._parts[0][0] < self._footage_s - GATHERED_S):
            _, oldest = self._parts.popleft()
            self._size -= len(oldest) + len(oldest.frame_time_s)
        if self._footage_s < self._next_try_s:
            return None
        self._next_try_s = self._footage_s + min(max(self._footage_s / 2, FIRST_TRY_S), LONGEST_WAIT_S)
        gathered = Sightings.concatenate([part for _, part in self._parts])
        if not len(gathered):
            return None
        try:
            found = on_reference_clock(calibrate_fixed(gathered, rig))
        except InputError:  # too few people so far
            return None
        complete = len(found.placed) == len(self._clocks)
        return found if len(found.placed) > len(placed) and (complete or self._footage_s > PATIENCE_S) else None
