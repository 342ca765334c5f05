"""A camera whose pictures or boxes, and odometry, are handed over as they come: by a program, or from ROS.

Each frame is timed on this machine's clock, and waits for the odometry of its moment. The map gets odometry that never
jumps, since it is continued across resets from where it was.
"""

import cmath
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import RLock
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core import LONGEST_LAG_S, Array, Camera, InputError, Sightings, Sim2, as_numbers
from birdsight.io.footage.base import CLOCK_RESET_S, SAME_CLOCK_S, checked_size, is_motion
from birdsight.io.streams.connection import Clock, StreamClock, now
from birdsight.io.streams.consumers import Thinning
from birdsight.io.tracks import LONGEST_GAP_S, poses_at

BOXES_RATE_HZ = 10.0  # by default. Boxes cost no detection, but more than this add only work
AHEAD_S = 0.02  # a stamp that is no further in the future is from a clock that is set like this machine's
NEAR_S = 0.05  # odometry that is this near a frame stands for it, where there is none on the other side
HOME_M = 1.0  # odometry that comes back from a silence this near its origin has started again
FURTHEST_M = 1e8  # beyond the Earth's own coordinates
TOLD_S = 10.0  # how long a restart is shown
KEPT_S = 5.0  # of odometry, for frames that are late
MOST_HELD, MOST_GIVEN = 16, 256  # frames: waiting to be taken, and on their way through detection

Pose: TypeAlias = tuple[float, float, float]  # x_m, y_m and heading_deg


def transform_of(pose: Pose) -> Sim2:
    return Sim2(cmath.rect(1.0, math.radians(pose[2])), complex(pose[0], pose[1]))


def pose_of(transform: Sim2) -> Pose:
    return float(transform.shift_m.real), float(transform.shift_m.imag), math.degrees(cmath.phase(transform.turn))


class Exposure(NamedTuple):
    """One frame. Its camera has no name yet, and its boxes no time."""

    camera: Camera
    content: Array | Sightings  # an RGB picture, or boxes

    @classmethod
    def of_boxes(cls, camera: Camera, corners_px: ArrayLike, score: ArrayLike) -> "Exposure":
        seen = Sightings.from_arrays("", 0.0, corners_px, camera.image_size, score)
        if not np.isfinite(seen.score).all():
            raise InputError("Every box needs a score that is a number.")
        inside = Sightings.from_arrays(
            "", 0.0, seen.boxes.clip(0, camera.image_size * 2), camera.image_size, seen.score
        )
        inside.check_crowds()
        return cls(camera, inside)


class _Timing:
    """One sender's stamps, and how far this machine's clock is ahead of them."""

    def __init__(self) -> None:
        self.stamp_s = self.heard_s = -math.inf
        self.offset_s, self._clock, self._changed_s = math.nan, StreamClock(), -math.inf

    def note(self, stamp_s: float | None, now_s: float) -> float:
        """The time of arrival stands in for a stamp that is missing, or stays the same."""
        if stamp_s is not None and not abs(stamp_s) < 2**34:
            raise InputError(f"A time is a number of seconds, not {stamp_s}.")
        if stamp_s is not None and stamp_s != self.stamp_s:
            self.stamp_s, self._changed_s = stamp_s, now_s
        if stamp_s is None or now_s > self._changed_s + CLOCK_RESET_S:
            stamp_s = now_s
        self.heard_s, self.offset_s = now_s, self._clock.offset_s(stamp_s, now_s)
        return stamp_s


class ContinuedOdometry:
    """A reset between two close poses hides no motion. After a restart, the motion is unknown: a new run begins."""

    def __init__(self) -> None:
        self.timing, self.continued_from_own, self.run, self.restarted_s = _Timing(), Sim2(), 0, -math.inf
        self._rows: deque[tuple[float, ...]] = deque()  # stamps and continued poses

    @property
    def reach_s(self) -> float:
        return self._rows[-1][0] if self._rows else -math.inf

    def add(self, pose: Pose, stamp_s: float | None, now_s: float, is_restart: bool) -> None:
        stamp_s, own = self.timing.note(stamp_s, now_s), transform_of(pose)
        if self._rows:
            _, x_m, y_m, heading_deg = self._rows[-1]
            last, step_s = transform_of((x_m, y_m, heading_deg)), stamp_s - self.reach_s
            if -CLOCK_RESET_S < step_s <= 0 and not is_restart:
                return
            step = last.inverse @ self.continued_from_own @ own
            is_reset = not is_motion(abs(step.shift_m), pose_of(step)[2], step_s)
            is_home = abs(own.shift_m) < HOME_M and not is_motion(abs(step.shift_m), pose_of(step)[2], 0.0)
            if is_restart or step_s < 0 or (step_s > LONGEST_GAP_S and (is_reset or is_home)):
                is_reset, self.run = True, self.run + 1
                self._rows.clear()
            if is_reset:
                self.continued_from_own, self.restarted_s = last @ own.inverse, now_s
        self._rows.append((stamp_s, *pose_of(self.continued_from_own @ own)))
        while self._rows[0][0] < stamp_s - KEPT_S:
            self._rows.popleft()

    def at(self, stamp_s: float) -> Array | None:
        if not self._rows:
            return None
        rows = np.array(self._rows)
        pose, nearest = poses_at(rows, np.array([stamp_s]))[0], rows[np.abs(rows[:, 0] - stamp_s).argmin()]
        return pose if np.isfinite(pose[0]) else nearest[1:] if abs(nearest[0] - stamp_s) < NEAR_S else None


@dataclass
class _Held:
    time_s: float
    odometry_s: float  # its stamp, on the odometry's clock
    arrived_s: float
    exposure: Exposure


class Feed:
    """A live map's input that your program hands pictures to, or with `boxes=True`, the people's boxes.

    Any thread may call it, and no call waits. A time is in seconds on any one clock, and by default it is now.
    """

    def __init__(self, *, boxes: bool = False, clock: Clock = now) -> None:
        self.has_boxes, self.is_closed = boxes, False
        self.remark = ""  # why there are no frames, or what is assumed of them
        self.framed_s = -math.inf  # when the last frame came
        self._clock, self._lock, self._timing, self._odometry = clock, RLock(), _Timing(), ContinuedOdometry()
        self._held: deque[_Held] = deque(maxlen=MOST_HELD)
        self._given: deque[tuple[float, int, Array | None]] = deque(maxlen=MOST_GIVEN)  # time, run and odometry
        self._mapped_run, self._trusted_s = 0, -math.inf
        self._located: tuple[int, Sim2] | None = None
        self.thin_to(None)

    def add_picture(self, picture: ArrayLike, time_s: float | None = None, odometry: ArrayLike | None = None) -> None:
        """(H, W, 3) RGB or (H, W) grey bytes. It is copied if it is used, so you may write over it."""
        values = np.asarray(picture)
        if self.has_boxes:
            raise InputError("This feed takes boxes. For pictures, make it as Feed().")
        if values.dtype != np.uint8 or values.ndim < 2 or values.shape[2:] not in ((), (3,)):
            raise InputError(f"A picture is (H, W, 3) RGB or (H, W) grey uint8, not {values.shape} {values.dtype}.")
        camera = Camera("", checked_size(values.shape[1], values.shape[0], Path("The feed")))
        rgb = np.broadcast_to(np.atleast_3d(values), (*values.shape[:2], 3))
        self._add(lambda: Exposure(camera, rgb.copy()), time_s, odometry)

    def add_boxes(
        self,
        corners_px: ArrayLike,
        image_size: tuple[int, int],
        score: ArrayLike = 1.0,
        time_s: float | None = None,
        odometry: ArrayLike | None = None,
    ) -> None:
        """One picture's people, as (N, 4) x1, y1, x2, y2. Hand over empty frames too."""
        if not self.has_boxes:
            raise InputError("This feed takes pictures. For boxes, make it as Feed(boxes=True).")
        width, height = as_numbers(image_size, "A picture's size is its width and height", 2).astype(int).tolist()
        exposure = Exposure.of_boxes(Camera("", checked_size(width, height, Path("The feed"))), corners_px, score)
        self._add(lambda: exposure, time_s, odometry)

    def add_odometry(self, pose: ArrayLike, time_s: float | None = None, *, restarted: bool = False) -> None:
        """The camera's own x_m, y_m and heading_deg, in any frame. `restarted` says that the frame is a new one."""
        numbers = as_numbers(pose, "Odometry is x_m, y_m and heading_deg", 3)
        if numbers.ndim > 1 or not (np.abs(numbers) < FURTHEST_M).all():
            raise InputError(f"Odometry is x_m, y_m and heading_deg, not {numbers}.")
        with self._lock:
            self._odometry.add(tuple(numbers.tolist()), time_s, self._clock(), restarted)

    def close(self) -> None:
        """There are no more frames. The map ends when all its inputs have."""
        self.is_closed = True

    @property
    def correction(self) -> Pose | None:
        """Where the odometry's frame lies on the map, as x_m, y_m and heading_deg; None while that is not known."""
        with self._lock:
            if self._located is None or self._located[0] != self._odometry.run:
                return None
            return pose_of(self._located[1] @ self._odometry.continued_from_own)

    # The rest is for sources and maps.
    def add(self, expose: Callable[[], Exposure], stamp_s: float | None, skew_s: float = 0.0) -> None:
        """`expose` is called only if the frame is used. This machine's clock is `skew_s` ahead of the sender's."""
        with self._lock:
            now_s = self._clock()
            stamp_s, offset_s = self._timing.note(stamp_s, now_s), self._timing.offset_s
            shift_s = offset_s - self._odometry.timing.offset_s
            if not abs(shift_s) > SAME_CLOCK_S:  # then odometry, which needs no detection, tells the clock's best
                offset_s, shift_s = offset_s - (shift_s if shift_s > 0 and self._has_odometry(now_s) else 0.0), 0.0
            time_s = stamp_s + (skew_s if -AHEAD_S < offset_s - skew_s < SAME_CLOCK_S else offset_s)
            if self.is_closed or not self.thinning.wants(time_s):
                return
        held = _Held(time_s, stamp_s + shift_s, now_s, expose())
        with self._lock:
            self._held.append(held)
            self.framed_s = now_s

    def thin_to(self, rate_hz: float | None) -> None:
        self.thinning = Thinning(rate_hz or (BOXES_RATE_HZ if self.has_boxes else None))

    def take(self) -> list[tuple[float, Exposure]]:
        """The frames whose odometry has come, or is not to be expected."""
        taken = []
        with self._lock:
            while self._held and self._is_ready(self._held[0], self._clock()):
                held = self._held.popleft()
                self._given.append((held.time_s, self._odometry.run, self._odometry.at(held.odometry_s)))
                taken.append((held.time_s, held.exposure))
        return taken

    def odometry_of(self, time_s: float) -> Array | None:
        """Of a taken frame, as it goes into the map. The first of a new run has none, so no step joins the runs."""
        with self._lock:
            _, run, pose = next((each for each in reversed(self._given) if each[0] == time_s), (0, 0, None))
            if pose is None:
                return None
            before, self._mapped_run = self._mapped_run, run
            if run != before:  # for a moment, the map still speaks of the frames before
                self._located, self._trusted_s = None, self._clock() + LONGEST_GAP_S
            return pose if run == before else None

    def locate(self, map_from_continued: Sim2 | None) -> None:
        with self._lock:
            is_trusted = self._clock() > self._trusted_s
            self._located = (self._mapped_run, map_from_continued) if map_from_continued and is_trusted else None

    @property
    def has_ended(self) -> bool:
        return self.is_closed and not self._held

    @property
    def odometry_fault(self) -> str:
        if (now_s := self._clock()) < self._odometry.restarted_s + TOLD_S:
            return "its odometry has started again"
        return "its odometry is silent" if self._odometry.reach_s > -math.inf and not self._has_odometry(now_s) else ""

    def _add(self, expose: Callable[[], Exposure], time_s: float | None, odometry: ArrayLike | None) -> None:
        time_s = self._clock() if time_s is None else float(time_s)
        if odometry is not None:
            self.add_odometry(odometry, time_s)
        self.add(expose, time_s)

    def _has_odometry(self, now_s: float) -> bool:
        return now_s < self._odometry.timing.heard_s + 2 * LONGEST_GAP_S

    def _is_ready(self, held: _Held, now_s: float) -> bool:
        is_awaited = self._has_odometry(now_s) and self._odometry.reach_s < held.odometry_s
        return self.is_closed or not is_awaited or now_s > held.arrived_s + LONGEST_LAG_S
