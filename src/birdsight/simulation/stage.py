"""What a preset decides: the place, its cameras and how people behave there.

Cameras with the flaws of real ones.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from birdsight.core import Array, Camera, Lens, pose_from_angles


@dataclass(frozen=True)
class Habits:
    stops: float = 0.35  # chance of standing still on reaching a goal
    stop_s: float = 4.0  # mean length of a stop
    leaves: float = 0.1  # chance that the next goal is a door, where one can be reached
    away_s: float = 6.0  # mean time until somebody comes in for one who left
    returns: float = 0.5  # chance that this is the same person
    reach_m: float = 12.0  # goals are no further than this along either axis
    speed_m_s: float = 1.2
    children: float = 0.0  # share of people
    pairs: float = 0.2  # share of people who keep beside somebody


@dataclass(frozen=True, eq=False)
class Recorder:
    """A true camera, and when it takes pictures."""

    camera: Camera
    rate_hz: float
    early_s: float = 0.0  # how long it has been recording when the last camera starts
    phase_s: float = 0.0  # its first timestamp
    route: Callable[[Array], list[Array]] | None = None  # a robot's poses at any times

    def own_times_s(self, duration_s: float) -> Array:
        count = max(int(np.ceil((duration_s + self.early_s) * self.rate_hz - 1e-9)), 1)
        return np.round(self.phase_s + np.arange(count) / self.rate_hz, 4)

    def takes(self, duration_s: float) -> Iterator[tuple[Camera, Array, Array]]:
        """The camera at each of its poses, with its frames' times there on the scene's clock and on its own."""
        own_s = self.own_times_s(duration_s)
        times_s = self.camera.reference_time(own_s)
        for start_s, end_s, pose in self.camera.stays():
            frames = (times_s >= start_s) & (times_s < end_s)
            yield replace(self.camera, world_from_camera=pose), times_s[frames], own_s[frames]


@dataclass(frozen=True, eq=False)
class Stage:
    recorders: tuple[Recorder, ...]  # by name; the first one's clock is the scene's
    area_m: tuple[float, float, float, float]  # the scored rectangle
    paths_m: Array  # (R, 4) overlapping rectangles x0, y0, x1, y1 that people keep to
    doors_m: Array  # (D, 2) places on the paths where people come and go
    people: int
    duration_s: float
    walls_m: Array = field(default_factory=lambda: np.empty((0, 5)))  # (W, 5) x0, y0, x1, y1, height
    habits: Habits = Habits()
    truth_every: int = 1  # the truth is given at every so many frames of the first camera
    labelled: bool = False  # for training: it always has joints, and is saved with its ids and videos
    alike: float = 0.0  # share of people who wear the same top and trousers as somebody else


OFF_CENTRE = 0.012  # standard deviation of the principal point, as a share of the picture's side


def lens(
    rng: Generator,
    size: tuple[int, int],
    field_deg: float,
    model: Literal["pinhole", "fisheye"] = "pinhole",
    *,
    corrected: bool = False,
) -> Lens:
    """A lens that spans about `field_deg` along the picture's longer side. A phone's is `corrected` in software."""
    half_field, half_side = np.radians(field_deg * rng.uniform(0.93, 1.07)) / 2, max(size) / 2
    distortion: tuple[float, ...]
    if model == "fisheye":
        k1, k2 = rng.uniform(-0.04, 0.02), rng.uniform(-0.004, 0.004)
        distortion = (k1, k2, 0.0, 0.0)
        focal = half_side / (half_field * (1 + k1 * half_field**2 + k2 * half_field**4))
    else:
        k1 = rng.uniform(-0.03, 0.05) if corrected else rng.uniform(-0.24, -0.05)
        k2 = k1**2 * rng.uniform(0.55, 0.9)  # above 0.45 k1², the picture never folds back
        distortion = (k1, k2, rng.normal(0, 4e-4), rng.normal(0, 4e-4), 0.0)
        edge = np.tan(half_field)
        focal = half_side / (edge * (1 + k1 * edge**2 + k2 * edge**4))
    cx, cy = np.multiply(size, 0.5 + rng.normal(0, OFF_CENTRE, 2))
    return Lens(model, float(focal), float(focal * rng.normal(1, 0.002)), float(cx), float(cy), distortion)


def aimed(
    rng: Generator,
    name: str,
    size: tuple[int, int],
    optics: Lens,
    at_m: tuple[float, float, float],
    towards_m: tuple[float, float, float],
    *,
    aim_deg: float = 3.0,
    roll_deg: float = 3.0,
) -> Camera:
    """A camera that points at a spot to within about `aim_deg`, rolled by up to `roll_deg`."""
    dx, dy, dz = np.subtract(towards_m, at_m)
    heading = np.degrees(np.arctan2(dy, dx)) + rng.normal(0, aim_deg)
    pitch = np.degrees(np.arctan2(-dz, np.hypot(dx, dy))) + rng.normal(0, aim_deg / 2)
    return Camera(name, size, optics, pose_from_angles(at_m, heading, pitch, rng.uniform(-roll_deg, roll_deg)))
