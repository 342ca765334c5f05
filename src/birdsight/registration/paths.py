"""What all methods share that give a camera a pose at each instant."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from birdsight.association.views import VIEW, make_view
from birdsight.core import Array, Camera, Move, Sightings, Verdict
from birdsight.core.poses import pose_angles, pose_from_angles
from birdsight.registration.graph import Transform

AHEAD_DEG = 90.0  # a camera's own floor has x to its right and y ahead
SAME_INSTANT_S = 0.1  # a walker moves by 0.13 m


def own_pose(camera: Camera) -> Array | None:
    """On its own floor, with the height and tilt of its mount, or else of its pose."""
    if mount := camera.mount:
        return pose_from_angles((0, 0, mount.height_m), AHEAD_DEG, mount.pitch_deg, mount.roll_deg)
    return None if camera.world_from_camera is None else on_own_floor(camera.world_from_camera)


def own_views(cameras: Sequence[Camera]) -> Array:
    views = [make_view(c.lens, c.image_size, pose) for c in cameras if c.lens and (pose := own_pose(c)) is not None]
    joined: Array = np.concatenate(views, dtype=VIEW)
    return joined


def on_own_floor(world_from_camera: Array) -> Array:
    return pose_from_angles((0, 0, world_from_camera[2, 3]), AHEAD_DEG, *pose_angles(world_from_camera)[1:])


def floor_pose(world_from_camera: Array) -> Transform:
    """What takes the camera's own floor to the world's."""
    return complex(np.exp(1j * np.radians(pose_angles(world_from_camera)[0] - AHEAD_DEG))), complex(
        *world_from_camera[:2, 3]
    )


def instants(sightings: Sightings, cameras: Sequence[Camera]) -> Iterator[tuple[float, Array]]:
    """The time of each frame of the first camera, and the rows of every camera's nearest frame."""
    frames = [np.flatnonzero(sightings.frame_camera == index) for index in range(len(cameras))]
    times_s = [camera.reference_time(sightings.frame_time_s[own]) for camera, own in zip(cameras, frames, strict=True)]
    starts, bounds = sightings.frame_starts, []
    for own, own_s in zip(frames, times_s, strict=True):
        if len(own):
            nearest = np.searchsorted((own_s[1:] + own_s[:-1]) / 2, times_s[0])
            in_time = np.abs(own_s[nearest] - times_s[0]) <= SAME_INSTANT_S
            bounds.append(np.column_stack([starts[own[nearest]], starts[own[nearest] + in_time]]))
    for index, time_s in enumerate(times_s[0].tolist()):
        yield time_s, np.concatenate([np.arange(*own[index]) for own in bounds])


def with_path(camera: Camera, moves: Sequence[Move], placed: Verdict, never_placed: Verdict) -> Camera:
    """The pose that stands for the camera is its first."""
    first = next((move.world_from_camera for move in moves if move.world_from_camera is not None), None)
    if first is None:
        return replace(camera, world_from_camera=None, moves=(), verdict=never_placed)
    return replace(camera, world_from_camera=first, moves=tuple(moves), verdict=placed)
