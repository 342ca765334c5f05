"""What a live map takes in and gives out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core import Camera, Frame, Instant, Rig, Sightings, Synchroniser, Tracks

NO_RIG = Rig(())
NO_PICTURE_S = 2.4  # a camera is lost after so long without a new picture, and every reader knows within 3 s


@dataclass(frozen=True)
class CameraState:
    name: str
    link: Literal["connecting", "running", "lost", "ended"]
    rate_hz: float = 0.0  # of the frames that reach the map
    delay_s: float | None = None  # from a frame's arrival to its people's publication
    note: str = ""  # why it is lost; never an address with its password


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The map at one instant."""

    time_s: float  # Unix time
    people: Tracks
    rig: Rig | None  # the same object for as long as it does not change
    cameras: tuple[CameraState, ...]
    waiting_for: str = ""  # what the map lacks, in words
    malformed_messages: int = 0
    moving: tuple[Camera, ...] = ()  # where they are now, with no pose while lost. `rig` has no pose for them
    frame: int | None = None  # changes when the frame moves, and not when the rig is only refined. None: not known
    age_s: float = 0.0  # of its instant, which is repeated until there is a newer one
    recording_fault: str = ""  # why the folder is not being written
    # As the map had it in each camera's last frame, which is the moment of a moving one's pose.
    odometry: Mapping[str, tuple[float, float, float] | None] = field(default_factory=dict)


class Source(Protocol):
    """Cameras' frames as they come, on this machine's clock. Each is a `Sightings` of its own."""

    def take(self) -> list[Instant[Sightings]]:
        """The instants that have become ready since the last call. It does not wait."""

    def align(self, rig: Rig) -> None:
        """From now on, frames belong together by the rig's clocks."""

    def states(self) -> list[CameraState]: ...


class Sink(Protocol):
    def publish(self, snapshot: Snapshot) -> None:
        """It neither waits for a reader nor fails for the lack of one."""

    def close(self) -> None: ...


class MapperLike(Protocol):
    """What the live loop asks of a `Mapper`, and of whatever wraps or replaces one."""

    @property
    def rig(self) -> Rig | None: ...

    @property
    def moving(self) -> tuple[Camera, ...]: ...

    @property
    def waiting_for(self) -> str: ...

    def update(self, sightings: Sightings) -> Tracks:
        """From one frame of each of some cameras."""


def single_frame(camera: str, image_size: ArrayLike, time_s: float, columns: Mapping[str, Any]) -> Sightings:
    rows = np.zeros(len(columns["score"]), np.int64)
    return Sightings((camera,), np.array([image_size]), np.zeros(1, np.int64), np.array([time_s]), rows, **columns)


def add_frames(synchroniser: Synchroniser[Sightings], frames: Iterable[Sightings], now_s: float) -> None:
    for frame in frames:
        synchroniser.add(Frame(frame.cameras[0], float(frame.frame_time_s[0]), frame), now_s)
