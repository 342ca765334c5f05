"""The networks' inputs: upright joints and crops of each sighting, and for training, labelled instants.

The paper's cameras are upright and free of distortion, so any lens and tilt are undone first.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from birdsight.core import (
    JOINT_NAMES,
    Array,
    Camera,
    InputError,
    Lens,
    Mount,
    Rig,
    Sightings,
    Sim2,
    Tracks,
    nearest,
    pose_angles,
    pose_from_angles,
)
from birdsight.io import Footage, Sampling, find_footage, is_own
from birdsight.measurement import SURE_JOINT_SCORE
from birdsight.methods.graph_paper.propagation import Poses
from birdsight.perception import SAME_FRAME_S, crops, pictures_with_boxes
from birdsight.registration import AHEAD_DEG, SAME_INSTANT_S, floor_pose, instants
from birdsight.settings import Fps

BOXES, VIDEOS = "detections.csv", "videos"
GAIN = 10.0  # LocoNet's inputs are multiplied by this after the inverse camera matrix, as MonoLoco++'s are
ASSUMED_FIELD_DEG = 65.0  # of the paper's cameras
WIDEST_RAD = np.radians(80)  # from ahead: rays any wider hardly meet an upright picture
LEAST_JOINTS = 10  # somebody cut off at the knees and seen from behind has as many
LIKELY_SCORE = 0.5  # of a box: even odds
SAME_SKELETON = 0.04  # two skeletons this close on average, in box heights, are one person found twice
WITHIN_S = 0.15  # of the root's frame. At the default rate, the nearest of a camera that is out of step is that near
FRAMES_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Sample:
    """N sightings by C cameras at one labelled instant."""

    joints: Array  # (N, 17, 2) upright
    appearance: Array | None  # (N, ...) what the trained part of the appearance network takes; None without pictures
    person: Array  # (N,)
    true: Poses  # in the world
    world_from: Array  # (C, 2) the `Sim2` of each camera's own floor
    present: int  # people, seen or not

    def seen_from(self, root: int) -> tuple[list[Sim2], Poses]:
        """The true cameras and people on the root's floor."""
        root_from_world = Sim2(*self.world_from[root].tolist()).inverse
        cameras = [root_from_world @ Sim2(*each) for each in self.world_from.tolist()]
        return cameras, Poses(self.true.camera, *root_from_world @ self.true.sim2)

    def on_own_floors(self) -> Sim2:
        """What LocoNet should give."""
        return Sim2(*self.world_from[self.true.camera].T).inverse @ self.true.sim2


def labelled_samples(sightings: Sightings, rig: Rig, truth: Tracks) -> list[Sample]:
    """From sightings with joints and ids.

    Left out are the people with no true pose, and the instants with nobody or with a camera that has no pose.
    """
    cameras = own_cameras(sightings, rig)
    sightings, joints = upright_sightings(sightings, cameras)
    assert sightings.person_id is not None
    truth, camera_of, samples = truth[np.isfinite(truth.heading_deg)], sightings.camera, []
    labelled_s = np.unique(truth.time_s)
    for time_s, rows in instants(sightings, cameras, WITHIN_S):
        if (then := nearest(labelled_s, np.array([time_s]), SAME_INSTANT_S / 2)[0]) < 0:  # as near as in scoring
            continue
        now = truth[truth.time_s == labelled_s[then]]
        rows = rows[np.isin(sightings.person_id[rows], now.id)]
        world_from = [floor_pose(pose) for name in sightings.cameras if (pose := rig[name].pose_at(time_s)) is not None]
        if len(rows) and len(world_from) == len(cameras):
            who = now[np.searchsorted(now.id, sightings.person_id[rows])]
            direction, place_m = np.exp(1j * np.radians(who.heading_deg)), who.xy_m @ (1, 1j)
            true = Poses(camera_of[rows], direction.astype(np.complex64), place_m.astype(np.complex64))
            appearance = None if sightings.appearance is None else sightings.appearance[rows]
            samples.append(Sample(joints[rows], appearance, who.id, true, np.array(world_from), len(now)))
    return samples


def appearance_inputs(samples: Sequence[Sample]) -> Array:
    return np.concatenate([sample.appearance for sample in samples if sample.appearance is not None])


def upright_joints(joints: Array, lens: Lens, mount: Mount | None = None) -> Array:
    """(N, 17, 3) pixels and scores → (N, 17, 2) right and down, NaN where not seen. Any tilt of `mount` is undone."""
    tilt_deg = (mount.pitch_deg, mount.roll_deg) if mount else (0.0, 0.0)
    rays = lens.rays(joints[..., :2]) @ pose_from_angles((0, 0, 0), AHEAD_DEG, *tilt_deg)[:3, :3].T
    seen = (joints[..., 2] >= SURE_JOINT_SCORE) & (rays[..., 1] > np.cos(WIDEST_RAD))
    upright: Array = GAIN * rays[..., [0, 2]] * (1, -1) / np.where(seen, rays[..., 1], np.nan)[..., None]
    return upright.astype(np.float32)


def has_enough(upright: Array) -> Array:
    enough: Array = np.isfinite(upright[..., 0]).sum(axis=1) >= LEAST_JOINTS
    return enough


def distinct_skeletons(sightings: Sightings) -> Array:
    """(N,) mask of the likely boxes with enough joints, less a detector's second boxes on the same person."""
    assert sightings.joints is not None
    seen = sightings.joints[..., 2] >= SURE_JOINT_SCORE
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


def scene_footage(folder: Path, fps: Fps = None) -> dict[str, Footage]:
    """Empty if the folder is not a scene, or has no videos."""
    has_videos = (folder / "scene.json").exists() and any((folder / VIDEOS).glob("*"))
    return find_footage([(None, folder / VIDEOS)], fps, as_export=False) if has_videos else {}


def is_simulated(footage: Mapping[str, Footage]) -> bool:
    """Whether all of it lies in scenes that birdsight drew. Its signature alone is on recorded streams too."""
    files = [file for each in footage.values() for file in each.files()]
    return all(is_own(file) and is_own(file.parent.parent / "scene.json") for file in files)


def with_joints(
    sightings: Sightings, footage: Mapping[str, Footage], pose: Callable[[Array, Array], Array]
) -> Sightings:
    joints = [pose(picture, boxes) for picture, boxes in _pictures(sightings, footage)]
    return replace(sightings, joints=np.concatenate([np.zeros((0, len(JOINT_NAMES), 3)), *joints]))


def with_appearance(
    sightings: Sightings, footage: Mapping[str, Footage], crop_size: tuple[int, int], encode: Callable[[Array], Array]
) -> Sightings:
    """Only the sightings that the paper's method uses, with what `encode` makes of their crops as appearance."""
    sightings = sightings.keep_boxes(distinct_skeletons(sightings))
    cut, appearance = (crops(picture, boxes, crop_size) for picture, boxes in _pictures(sightings, footage)), []
    while batch := list(islice(cut, FRAMES_AT_ONCE)):
        appearance.append(encode(np.concatenate(batch)))
    return replace(sightings, appearance=np.concatenate(appearance) if appearance else None)


def _pictures(sightings: Sightings, footage: Mapping[str, Footage]) -> Iterator[tuple[Array, Array]]:
    if missing := set(sightings.cameras) - footage.keys():
        raise InputError(f"The scene's {VIDEOS} folder has nothing of camera {min(missing)}.")
    sampling = Sampling(np.inf, sightings.frame_time_s.min() - SAME_FRAME_S)
    return pictures_with_boxes(sightings, lambda name: footage[name].frames(sampling))
