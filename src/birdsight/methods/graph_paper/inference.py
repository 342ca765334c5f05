"""The paper's method on every instant of a recording, each alone.

A stand-in for Eq. 1 where there are no pictures. It is not the paper's.
Two sightings are taken for one person if, laid on each other, they bring the other people together too.
Joints as the paper's cameras would see them: upright, and through no lens.
The paper's method on one instant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

import numpy as np

from birdsight.core import (
    ASSUMED_STATURE_M,
    Array,
    Camera,
    Lens,
    Mount,
    Move,
    Rig,
    Scale,
    Sightings,
    Sim2,
    Verdict,
    moved_pose,
    pose_angles,
    pose_from_angles,
)
from birdsight.methods.graph_paper.propagation import (
    Poses,
    Registration,
    Thresholds,
    mean_poses,
    memberships,
    merge,
    register,
    similarities,
)
from birdsight.registration import AHEAD_DEG, Order, instants, through_person, with_path

GAIN = 10.0  # LocoNet's inputs are multiplied by this after the inverse camera matrix
SEEN_SCORE = 0.4  # pose models guess hidden joints, and score them lower than this
LEAST_JOINTS = 10  # somebody cut off at the knees and seen from behind has as many
LIKELY_SCORE = 0.5  # of a box
SAME_SKELETON = 0.04  # two skeletons this close on average, in box heights, are one person found twice
WIDEST_RAD = np.radians(80)  # from ahead: rays any wider hardly meet an upright picture


def upright_joints(joints: Array, lens: Lens, mount: Mount | None = None) -> Array:
    """(N, 17, 3) pixels and scores → (N, 17, 2) right and down, NaN where not seen. Any tilt of `mount` is undone."""
    tilt_deg = (mount.pitch_deg, mount.roll_deg) if mount else (0.0, 0.0)
    rays = lens.rays(joints[..., :2]) @ pose_from_angles((0, 0, 0), AHEAD_DEG, *tilt_deg)[:3, :3].T
    seen = (joints[..., 2] >= SEEN_SCORE) & (rays[..., 1] > np.cos(WIDEST_RAD))
    upright: Array = GAIN * rays[..., [0, 2]] * (1, -1) / np.where(seen, rays[..., 1], np.nan)[..., None]
    return upright.astype(np.float32)


def has_enough(upright: Array) -> Array:
    enough: Array = np.isfinite(upright[..., 0]).sum(axis=1) >= LEAST_JOINTS
    return enough


def distinct_skeletons(sightings: Sightings) -> Array:
    """(N,) mask of the likely boxes with enough joints, less a detector's second boxes on the same person."""
    assert sightings.joints is not None
    seen = sightings.joints[..., 2] >= SEEN_SCORE
    places = np.nan_to_num(sightings.joints[..., :2]) @ (1, 1j)
    kept: Array = (sightings.score >= LIKELY_SCORE) & (seen.sum(axis=1) >= LEAST_JOINTS)
    for first, end in pairwise(sightings.frame_starts):
        rows = first + np.flatnonzero(kept[first:end])
        rows = rows[np.argsort(-sightings.score[rows], kind="stable")]
        both = seen[rows, None] & seen[rows]
        apart_px = (np.abs(places[rows, None] - places[rows]) * both).sum(axis=2)
        near = apart_px < SAME_SKELETON * (sightings.boxes[rows, 3] - sightings.boxes[rows, 1]) * both.sum(axis=2)
        kept[rows] = ~np.tril(near, -1).any(axis=1)
    return kept


# How far two views of one person differ. Places do so more the further they are from the cameras and from the pair.
SPREAD_M, SPREAD_OF_RANGE, SPREAD_OF_LEVER, SPREAD_RAD = 0.15, 0.04, 0.1, np.radians(14)
ROOM_M2 = 50.0  # for each person, in which a stranger could stand by chance
SAME_TURN_RAD, SAME_SHIFT_M = np.radians(35), 2.5  # two pairs that move the people so much alike are no rivals
LEAST_LEAD = 4.0  # the log of how much likelier the best pair must be than its best rival
MOST_PEOPLE = 20  # the nearest of each camera: the work grows with the fourth power


def layout_leads(own: Poses) -> Array:
    """(N, N), zero but for the best pair of each two cameras, which has its lead."""
    leads, by_range = np.zeros((len(own.camera),) * 2), np.argsort(np.abs(own.place_m))
    nearest = [by_range[own.camera[by_range] == camera][:MOST_PEOPLE] for camera in np.unique(own.camera)]
    for ours, theirs in combinations(nearest, 2):
        a, b = np.repeat(ours, len(theirs)), np.tile(theirs, len(ours))
        turn, shift_m = through_person(Sim2(own.direction[a], own.place_m[a]), Sim2(own.direction[b], own.place_m[b]))
        moved_m = turn[:, None] * own.place_m[theirs] + shift_m[:, None]  # (pairs, theirs)
        lever_m = np.abs(moved_m - own.place_m[a, None])[..., None]
        ranges_m = np.hypot(np.abs(own.place_m[theirs, None]), np.abs(own.place_m[ours]))
        variance_m2 = SPREAD_M**2 + (SPREAD_OF_RANGE * ranges_m) ** 2 + (SPREAD_OF_LEVER * lever_m) ** 2
        misfit = np.abs(moved_m[..., None] - own.place_m[ours]) ** 2 / variance_m2  # (pairs, theirs, ours)
        misfit += np.abs((turn[:, None] * own.direction[theirs])[..., None] - own.direction[ours]) ** 2 / SPREAD_RAD**2
        odds = np.exp(-misfit / 2) * ROOM_M2 / (variance_m2 * SPREAD_RAD * np.sqrt(2 * np.pi))
        others = (theirs[:, None] != b[:, None, None]) & (ours != a[:, None, None])  # the pair itself always agrees
        evidence = np.log1p(odds * others)
        support = np.minimum(evidence.max(axis=1).sum(axis=1), evidence.max(axis=2).sum(axis=1))
        best = support.argmax()
        rivals = (np.abs(turn - turn[best]) > SAME_TURN_RAD) | (
            np.abs((moved_m - moved_m[best]).mean(axis=1)) > SAME_SHIFT_M
        )
        leads[a[best], b[best]] = leads[b[best], a[best]] = support[best] - support[rivals].max(initial=0.0)
    return leads


@dataclass(frozen=True, eq=False)
class Overview:
    """The cameras and P people on the root's floor."""

    registration: Registration
    person: Array  # (N,) for each sighting, or -1
    direction: Array  # (P,)
    place_m: Array  # (P,)


def overview(
    own: Poses, features: Array | None, thresholds: Thresholds, root: int = 0, order: Order = "breadth-first"
) -> Overview:
    """`features` is (N, D), or None where there were no pictures."""
    if features is None:
        found = register(own, layout_leads(own), LEAST_LEAD, root, order)
        alike = np.ones((len(own.camera),) * 2, bool)
    else:
        similarity = similarities(features)
        found = register(own, similarity, thresholds.similarity, root, order)
        alike = similarity > thresholds.similarity
    person = merge(found, alike, thresholds)
    return Overview(found, person, *mean_poses(memberships(person), found.poses.direction, found.poses.place_m))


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
