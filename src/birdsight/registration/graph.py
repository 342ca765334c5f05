"""The co-visibility graph of the cameras: its spanning trees, and each camera's floor frame and instants.

Each camera has a floor frame of its own, with the origin under it. An edge is the `Sim2` between two such frames.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from birdsight.core import Array, Camera, Mount, Move, Sightings, Sim2, Verdict, nearest, pose_angles, pose_from_angles
from birdsight.measurement import VIEW, make_view

Order: TypeAlias = Literal["breadth-first", "depth-first", "straight", "strongest"]
Edge: TypeAlias = tuple[int, int]  # parent, child

AHEAD_DEG = 90.0  # a camera's own floor has x to its right and y ahead
SAME_INSTANT_S = 0.1  # a walker moves by 0.13 m


def traverse(weights: Array, root: int, order: Order = "breadth-first") -> list[Edge]:
    """A tree over the cameras that `root` reaches, each parent before its children.

    `weights` is (C, C) and symmetric, with an edge wherever it is above 0. Breadth-first gives the shortest paths, and
    of those the one whose last edge is strongest. Depth-first goes on by the strongest edge. Straight keeps only the
    root's own edges. Strongest gives the maximum spanning tree.
    """
    weights = np.where(weights > 0, weights, 0.0)
    np.fill_diagonal(weights, 0.0)
    if order == "straight":
        return [(root, child) for child in np.flatnonzero(weights[root]).tolist()]
    if order == "depth-first":
        return _depth_first(weights, root)
    edges: list[Edge] = []
    reached = np.arange(len(weights)) == root
    parent, strength = np.full(len(weights), root), weights[root].copy()  # each camera's best edge into the tree
    while (offers := np.where(reached, 0.0, strength)).any():
        children = [int(offers.argmax())] if order == "strongest" else np.flatnonzero(offers).tolist()
        edges += [(int(parent[child]), child) for child in children]
        reached[children] = True
        for child in children:
            better = weights[child] > strength
            parent[better], strength[better] = child, weights[child, better]
    return edges


def path_lengths(edges: Iterable[Edge], root: int) -> dict[int, int]:
    lengths = {root: 0}
    for parent, child in edges:
        lengths[child] = lengths[parent] + 1
    return lengths


def _depth_first(weights: Array, root: int) -> list[Edge]:
    edges: list[Edge] = []
    waiting, path = np.arange(len(weights)) != root, [root]
    while path:
        offers = weights[path[-1]] * waiting
        if not offers.any():
            path.pop()
            continue
        child = int(offers.argmax())
        edges.append((path[-1], child))
        waiting[child] = False
        path.append(child)
    return edges


def mount_pose(mount: Mount) -> Array:
    return pose_from_angles((0, 0, mount.height_m), AHEAD_DEG, mount.pitch_deg, mount.roll_deg)


def own_pose(camera: Camera) -> Array | None:
    """On its own floor, with the height and tilt of its mount, or else of its pose."""
    if camera.mount:
        return mount_pose(camera.mount)
    return None if camera.world_from_camera is None else on_own_floor(camera.world_from_camera)


def own_views(cameras: Sequence[Camera]) -> Array:
    views = [make_view(c.lens, c.image_size, pose) for c in cameras if c.lens and (pose := own_pose(c)) is not None]
    joined: Array = np.concatenate(views, dtype=VIEW)
    return joined


def on_own_floor(world_from_camera: Array) -> Array:
    return pose_from_angles((0, 0, world_from_camera[2, 3]), AHEAD_DEG, *pose_angles(world_from_camera)[1:])


def floor_pose(world_from_camera: Array) -> Sim2:
    """What takes the camera's own floor to the world's."""
    turn = np.exp(1j * np.radians(pose_angles(world_from_camera)[0] - AHEAD_DEG))
    return Sim2(complex(turn), complex(*world_from_camera[:2, 3]))


def instants(
    sightings: Sightings, cameras: Sequence[Camera], within_s: float = SAME_INSTANT_S
) -> Iterator[tuple[float, Array]]:
    """The time of each frame of the first camera, which is the root, and the rows of every camera's nearest frame."""
    frames = [np.flatnonzero(sightings.frame_camera == index) for index in range(len(cameras))]
    times_s = [camera.reference_time(sightings.frame_time_s[own]) for camera, own in zip(cameras, frames, strict=True)]
    instants_s, starts = times_s[0], sightings.frame_starts
    chosen = np.column_stack([nearest(own_s, instants_s, within_s) for own_s in times_s])
    for time_s, indices in zip(instants_s.tolist(), chosen, strict=True):
        present = [own[index] for own, index in zip(frames, indices, strict=True) if index >= 0]
        yield time_s, np.concatenate([np.arange(starts[frame], starts[frame + 1]) for frame in present])


def with_path(camera: Camera, moves: Sequence[Move], placed: Verdict, never_placed: Verdict) -> Camera:
    """The pose that stands for the camera is its first."""
    first = next((move.world_from_camera for move in moves if move.world_from_camera is not None), None)
    if first is None:
        return replace(camera, world_from_camera=None, moves=(), verdict=never_placed)
    return replace(camera, world_from_camera=first, moves=tuple(moves), verdict=placed)
