"""The paper's method on every instant of a recording, each alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from birdsight.core import Array, Camera, Lens, Mount, Move, Rig, Sightings, Verdict
from birdsight.core.poses import moved_pose, pose_angles, pose_from_angles
from birdsight.core.rig import ASSUMED_STATURE_M, Scale
from birdsight.registration.paper.instant import overview
from birdsight.registration.paper.merging import Thresholds
from birdsight.registration.paper.propagation import Poses
from birdsight.registration.paper.upright import GAIN, distinct_skeletons, has_enough, upright_joints
from birdsight.registration.paths import AHEAD_DEG, instants, with_path

Locate = Callable[[Array], tuple[Array, Array]]  # LocoNet: upright joints → directions and places
People = tuple[float, Array, Array]  # an instant's time, and its people's directions and places

ASSUMED_FIELD_DEG = 65.0  # of the paper's cameras
HIPS, HIP_HEIGHT_M = slice(11, 13), 0.526 * ASSUMED_STATURE_M
NEVER_JOINED = Verdict(
    "not placed",
    reason="at no instant does it share anybody, for sure, with a camera that is placed",
    advice="let it see whole people whom the first camera also sees, on one clock, or use the default method",
)


def place_instants(
    sightings: Sightings, given: Rig | None, locate: Locate, thresholds: Thresholds
) -> tuple[Rig, list[People]]:
    """The first camera is the root, and stays at the origin. Every camera has a move at each of the root's frames."""
    cameras = own_cameras(sightings, given)
    sightings, joints = upright_sightings(sightings, cameras)
    direction, place_m = locate(joints)
    camera_of = sightings.camera
    hips_m = np.nanmax(joints[:, HIPS, 1], axis=1, initial=-np.inf) / GAIN * place_m.imag
    standing = [_on_own_floor(camera, hips_m[camera_of == index]) for index, camera in enumerate(cameras)]
    moves: list[list[Move]] = [[] for _ in cameras]
    people = []
    for time_s, rows in instants(sightings, cameras):
        features = None if sightings.appearance is None else sightings.appearance[rows].astype(np.float32)
        seen = overview(Poses(camera_of[rows], direction[rows], place_m[rows]), features, thresholds)
        people.append((time_s, seen.direction, seen.place_m))
        for index, pose in enumerate(standing):
            root_from = seen.registration.root_from.get(index)
            moves[index].append(Move(time_s, root_from and moved_pose(pose, *map(complex, root_from))))
    placed = tuple(with_path(*each, Verdict("placed"), NEVER_JOINED) for each in zip(cameras, moves, strict=True))
    return Rig(placed, scale=Scale("stature", ASSUMED_STATURE_M)), people


def own_cameras(sightings: Sightings, given: Rig | None) -> list[Camera]:
    """Each camera with a lens and with no place. A given pose counts only for its height and tilt."""
    cameras = []
    for name, (width, height) in zip(sightings.cameras, sightings.image_sizes.tolist(), strict=True):
        camera = given[name] if given and name in given.names else Camera(name, (width, height))
        mount, pose = camera.mount, camera.world_from_camera
        if pose is not None:
            mount = Mount(float(pose[2, 3]), *pose_angles(pose)[1:])
        assumed = Lens.ideal((width, height), max(width, height) / 2 / np.tan(np.radians(ASSUMED_FIELD_DEG / 2)))
        cameras.append(replace(camera, lens=camera.lens or assumed, mount=mount, world_from_camera=None, moves=()))
    return cameras


def upright_sightings(sightings: Sightings, cameras: Sequence[Camera]) -> tuple[Sightings, Array]:
    """The sightings that the method can use, and their (N, 17, 2) upright joints."""
    sightings = sightings.keep_boxes(distinct_skeletons(sightings))
    assert sightings.joints is not None
    camera_of, parts = sightings.camera, []
    for index, camera in enumerate(cameras):
        assert camera.lens is not None
        parts.append(upright_joints(sightings.joints[camera_of == index], camera.lens, camera.mount))
    joints = np.concatenate(parts)
    return sightings.keep_boxes(has_enough(joints)), joints[has_enough(joints)]


def _on_own_floor(camera: Camera, above_hips_m: Array) -> Array:
    """The method works from above. A height that is not given is only for drawing, and comes from people's hips."""
    above_hips_m = above_hips_m[np.isfinite(above_hips_m)]
    mount = camera.mount or Mount(HIP_HEIGHT_M + (float(np.median(above_hips_m)) if len(above_hips_m) else 0.0), 0, 0)
    return pose_from_angles((0, 0, mount.height_m), AHEAD_DEG, mount.pitch_deg, mount.roll_deg)
