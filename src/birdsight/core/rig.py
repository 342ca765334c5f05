"""The cameras of one map."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from birdsight.core.arrays import Array
from birdsight.core.camera import Camera

# The mean of adults in shoes, over both sexes and many countries.
ASSUMED_STATURE_M = 1.70
MOST_CAMERAS = 200


@dataclass(frozen=True)
class Link:
    """An edge of the camera graph."""

    cameras: tuple[str, str]
    shared: float  # of the people that both could see, the share that they agree on


@dataclass(frozen=True)
class Scale:
    """Where the map's metres come from."""

    source: Literal["given rig", "assumed stature", "stature", "camera height", "camera distance"] = "given rig"
    length_m: float | None = None


@dataclass(frozen=True, eq=False)
class Rig:
    cameras: tuple[Camera, ...]
    links: tuple[Link, ...] = ()
    scale: Scale = field(default_factory=Scale)
    origin_deg: tuple[float, float] | None = None  # latitude and longitude, if the map is pinned with x east, y north

    def __getitem__(self, name: str) -> Camera:
        return {camera.name: camera for camera in self.cameras}[name]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(camera.name for camera in self.cameras)

    @property
    def placed(self) -> tuple[Camera, ...]:
        return tuple(camera for camera in self.cameras if camera.placed)

    @property
    def move_times_s(self) -> Array:
        """Sorted: when any camera takes a new pose, or loses its place."""
        return np.unique([move.time_s for camera in self.cameras for move in camera.moves])

    @property
    def reference(self) -> Camera:
        """The camera whose clock the map keeps."""
        return min(self.placed, key=lambda camera: camera.name)
