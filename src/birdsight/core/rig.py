"""A rig: each camera's intrinsics, extrinsics and clock, how far they can be trusted, and the map's scale."""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from birdsight.core.arrays import Array, InputError, as_numbers
from birdsight.core.geometry import moved_pose
from birdsight.core.lens import Lens

MOST_MOVES_OF_A_FIXED_CAMERA, RESTLESS_S = 20, 1800.0  # within so long. Over months, it may have more
# The mean of adults in shoes, over both sexes and many countries.
ASSUMED_STATURE_M = 1.70
MOST_CAMERAS = 200


@dataclass(frozen=True)
class Mount:
    """What is known of a camera that has no place yet."""

    height_m: float
    pitch_deg: float
    roll_deg: float


@dataclass(frozen=True)
class Level:
    """A storey. Its cameras' poses are measured from its own floor, which lies at this height."""

    name: str
    height_m: float


GROUND = Level("", 0.0)


@dataclass(frozen=True, eq=False)
class Move:
    """From `time_s` on the reference clock, a knocked camera has this pose, or none that can be trusted."""

    time_s: float
    world_from_camera: Array | None
    position_m: float | None = None  # 95 % bounds of a moving camera's pose, as in a Verdict
    heading_deg: float | None = None


@dataclass(frozen=True)
class Verdict:
    status: Literal["placed", "given", "not placed"]
    position_m: float | None = None  # 95 % bounds of a placed camera's errors, with the map's frame and scale aside
    heading_deg: float | None = None
    reason: str = ""  # why it is not placed, or what happened to it
    advice: str = ""  # what the user can do
    group: tuple[str, ...] = ()  # cameras, itself included, that join each other but not the map


def corrected(own_s: Array, corrections: Sequence[tuple[float, float]]) -> Array:
    return own_s + np.interp(own_s, *np.transpose(corrections)) if corrections else own_s


def uncorrected(steady_s: Array, corrections: Sequence[tuple[float, float]]) -> Array:
    return corrected(steady_s, [(own_s + by_s, -by_s) for own_s, by_s in corrections])


@dataclass(frozen=True, eq=False)
class Camera:
    name: str
    image_size: tuple[int, int]
    lens: Lens | None = None
    world_from_camera: Array | None = None  # (4, 4); the pose until the first of `moves`
    time_offset_s: float = 0.0
    clock_drift_ppm: float = 0.0
    mount: Mount | None = None
    moves: tuple[Move, ...] = ()
    verdict: Verdict | None = None
    # For a clock that steps: timestamps, each with the seconds to add to it before the drift and the offset apply.
    # In between, the correction is linear, and before and after it is constant.
    clock_corrections: tuple[tuple[float, float], ...] = ()
    group: str = ""  # if a pin joined it to the map, and not people whom they share
    level: Level = GROUND

    @property
    def placed(self) -> bool:
        return self.lens is not None and self.world_from_camera is not None

    @property
    def travels(self) -> bool:
        """Whether it has a path, as opposed to a pose that a few knocks changed: each of those leaves a gap."""
        placed = [move.world_from_camera is not None for move in self.moves[: MOST_MOVES_OF_A_FIXED_CAMERA + 1]]
        is_restless = (
            len(placed) > MOST_MOVES_OF_A_FIXED_CAMERA
            and self.moves[len(placed) - 1].time_s - self.moves[0].time_s < RESTLESS_S
        )
        return is_restless or (True, True) in pairwise(placed)

    def moved(self, turn: complex, shift_m: complex) -> "Camera":
        """After the floor's points x + iy become `turn * point + shift_m`. Heights scale with them."""

        def moved(pose: Array | None) -> Array | None:
            return None if pose is None else moved_pose(pose, turn, shift_m)

        def later(move: Move) -> Move:
            bound_m = move.position_m and move.position_m * abs(turn)
            return Move(move.time_s, moved(move.world_from_camera), bound_m, move.heading_deg)

        return replace(
            self,
            world_from_camera=moved(self.world_from_camera),
            mount=self.mount and replace(self.mount, height_m=abs(turn) * self.mount.height_m),
            moves=tuple(map(later, self.moves)),
        )

    def reference_time(self, own_time_s: Array) -> Array:
        return corrected(own_time_s, self.clock_corrections) * (1 + self.clock_drift_ppm * 1e-6) + self.time_offset_s

    def own_time(self, reference_s: Array) -> Array:
        return uncorrected(
            (reference_s - self.time_offset_s) / (1 + self.clock_drift_ppm * 1e-6), self.clock_corrections
        )

    def clock_offset_s(self, reference_s: float) -> float:
        """What is added to its timestamps at that time. `time_offset_s` is for time 0, which may be 1970."""
        drift, steady_s = (
            self.clock_drift_ppm * 1e-6,
            replace(self, clock_corrections=()).own_time(np.array(reference_s)),
        )
        correction_s = steady_s - uncorrected(steady_s, self.clock_corrections)
        return float((self.time_offset_s + drift * reference_s) / (1 + drift) + correction_s)

    def stays(self) -> list[tuple[float, float, Array]]:
        """Start, end and pose of each stretch of the reference clock in which the camera is placed."""
        starts = [-np.inf, *(move.time_s for move in self.moves)]
        poses = [self.world_from_camera, *(move.world_from_camera for move in self.moves)]
        stays = zip(starts, [*starts[1:], np.inf], poses, strict=True)
        return [(start, end, pose) for start, end, pose in stays if pose is not None and self.lens is not None]

    def pose_at(self, time_s: float) -> Array | None:
        made = bisect_right(self.moves, time_s, key=lambda move: move.time_s)
        return self.moves[made - 1].world_from_camera if made else self.world_from_camera

    def project(self, points_m: Array) -> Array:
        """(..., 3) world points → (..., 2) pixels, NaN where the lens cannot see."""
        lens, pose = self._geometry()
        return lens.project((as_numbers(points_m, "Points are rows of x, y, z", 3) - pose[:3, 3]) @ pose[:3, :3])

    def lift(self, pixels: Array, height_m: float = 0.0) -> Array:
        """(..., 2) pixels → (..., 2) places where their rays reach that height, NaN where they never do."""
        lens, pose = self._geometry()
        rays = lens.rays(pixels) @ pose[:3, :3].T
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = (height_m - pose[2, 3]) / rays[..., 2:]
        places: Array = np.where(np.isfinite(reach) & (reach > 0), reach, np.nan) * rays[..., :2] + pose[:2, 3]
        return places

    def _geometry(self) -> tuple[Lens, Array]:
        if self.lens is None or self.world_from_camera is None:
            raise InputError(f"Camera {self.name} is not placed.")
        return self.lens, self.world_from_camera


@dataclass(frozen=True)
class Link:
    """An edge of the camera graph."""

    cameras: tuple[str, str]
    shared: float  # of the people that both could see, the share that they agree on


@dataclass(frozen=True)
class Scale:
    """Where the map's metres come from."""

    source: Literal["given rig", "assumed stature", "stature", "camera height", "camera distance", "pins"] = "given rig"
    length_m: float | None = None
    error_percent: float | None = None  # a 95 % bound on the map's distances; None where the user's rig sets them
    advice: str = ""  # the one measurement that would narrow a wide bound


@dataclass(frozen=True)
class Platform:
    """A stage, a step or a pit: a polygon in which people stand at another height than the floor's."""

    height_m: float
    corners_m: tuple[tuple[float, float], ...]
    level: str = ""

    def holds(self, xy_m: Array) -> Array:
        import shapely

        return np.asarray(shapely.intersects_xy(shapely.Polygon(self.corners_m), xy_m[:, 0], xy_m[:, 1]))

    def moved(self, turn: complex, shift_m: complex) -> "Platform":
        corners = (turn * complex(*corner) + shift_m for corner in self.corners_m)
        corners_m = tuple((float(z.real), float(z.imag)) for z in corners)
        return replace(self, height_m=float(abs(turn) * self.height_m), corners_m=corners_m)


@dataclass(frozen=True, eq=False)
class Rig:
    cameras: tuple[Camera, ...]
    links: tuple[Link, ...] = ()
    scale: Scale = field(default_factory=Scale)
    origin_deg: tuple[float, float] | None = None  # latitude and longitude, if the map is pinned with x east, y north
    platforms: tuple[Platform, ...] = ()

    def __getitem__(self, name: str) -> Camera:
        return {camera.name: camera for camera in self.cameras}[name]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(camera.name for camera in self.cameras)

    @property
    def placed(self) -> tuple[Camera, ...]:
        return tuple(camera for camera in self.cameras if camera.placed)

    @property
    def levels(self) -> tuple[Level, ...]:
        """Those with a placed camera, from the lowest."""
        found = {camera.level for camera in self.cameras if camera.stays()}
        return tuple(sorted(found, key=lambda level: (level.height_m, level.name)))

    def of_cameras(self, names: Collection[str]) -> "Rig":
        """With the links between them, and the platforms that are nearest to them."""
        cameras = tuple(camera for camera in self.cameras if camera.name in names)
        links = tuple(link for link in self.links if all(name in names for name in link.cameras))
        platforms = tuple(each for each in self.platforms if self._nearest(each) in names)
        return replace(self, cameras=cameras, links=links, platforms=platforms)

    def _nearest(self, platform: Platform) -> str:
        middle_m = np.mean(platform.corners_m, axis=0)
        near = [
            (c.level.name != platform.level, math.dist(middle_m, pose[:2, 3]), c.name)
            for c in self.cameras
            for _, _, pose in c.stays()[:1]
        ]
        return min(near)[-1] if near else ""

    def with_cameras_of(self, other: "Rig") -> "Rig":
        """They take the place of any with their names. Both rigs are in one frame."""
        kept = self.of_cameras(set(self.names) - set(other.names))
        cameras = tuple(sorted((*kept.cameras, *other.cameras), key=lambda camera: camera.name))
        return replace(
            self, cameras=cameras, links=kept.links + other.links, platforms=kept.platforms + other.platforms
        )

    def delayed(self, by_s: float) -> "Rig":
        """On a clock that shows so much more."""

        def delayed(camera: Camera) -> Camera:
            moves = tuple(replace(move, time_s=move.time_s + by_s) for move in camera.moves)
            return replace(camera, time_offset_s=camera.time_offset_s + by_s, moves=moves)

        return replace(self, cameras=tuple(map(delayed, self.cameras)))

    def in_group(self, group: str, level: Level) -> "Rig":
        cameras = tuple(replace(c, group=group, level=level) if c.stays() else c for c in self.cameras)
        return replace(
            self, cameras=cameras, platforms=tuple(replace(each, level=level.name) for each in self.platforms)
        )

    @property
    def move_times_s(self) -> Array:
        """Sorted: when any camera takes a new pose, or loses its place."""
        return np.unique([move.time_s for camera in self.cameras for move in camera.moves])

    @property
    def reference(self) -> Camera:
        """The camera whose clock the map keeps."""
        return min(self.placed, key=lambda camera: camera.name)
