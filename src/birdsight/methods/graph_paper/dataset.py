"""Labelled instants, as training and the experiments take them.

Sightings that lie in a scene's folder, and what its videos add to them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from birdsight.core import JOINT_NAMES, Array, InputError, Rig, Sightings, Sim2, Tracks, pose_angles
from birdsight.io import Footage, Sampling, find_footage
from birdsight.methods.graph_paper.inference import distinct_skeletons, own_cameras, upright_sightings
from birdsight.methods.graph_paper.propagation import Poses
from birdsight.perception import SAME_FRAME_S, crops, pictures_with_boxes
from birdsight.registration import AHEAD_DEG, SAME_INSTANT_S, instants

NEAREST_S = SAME_INSTANT_S / 2  # between a frame and its labels, as in scoring


@dataclass(frozen=True, eq=False)
class Example:
    """N sightings by C cameras at one instant."""

    joints: Array  # (N, 17, 2) upright
    looks: Array | None  # (N, ...) what the trained part of the appearance network takes; None without pictures
    person: Array  # (N,)
    true: Poses  # in the world
    world_from: Array  # (C, 2) each camera's own floor, as (turn, shift_m)
    present: int  # people, seen or not

    def seen_from(self, root: int) -> tuple[list[Sim2], Poses]:
        """The true cameras and people on the root's floor."""
        turn, shift_m = root_from_world = Sim2(*self.world_from[root].tolist()).inverse
        cameras = [root_from_world @ Sim2(*each) for each in self.world_from.tolist()]
        return cameras, Poses(self.true.camera, turn * self.true.direction, turn * self.true.place_m + shift_m)

    def of_first(self, cameras: int) -> "Example":
        rows = self.true.camera < cameras
        true = Poses(self.true.camera[rows], self.true.direction[rows], self.true.place_m[rows])
        looks = None if self.looks is None else self.looks[rows]
        return Example(self.joints[rows], looks, self.person[rows], true, self.world_from[:cameras], self.present)

    def on_own_floors(self) -> tuple[Array, Array]:
        """What LocoNet should give."""
        turn, shift_m = Sim2(*self.world_from[self.true.camera].T).inverse
        return turn * self.true.direction, turn * self.true.place_m + shift_m


def examples(sightings: Sightings, rig: Rig, truth: Tracks) -> list[Example]:
    """From sightings with joints and ids, whose `appearance` holds their looks, if anything.

    Left out are the people with no true pose, and the instants with nobody or with a camera that has no pose.
    """
    cameras = own_cameras(sightings, rig)
    sightings, joints = upright_sightings(sightings, cameras)
    assert sightings.person_id is not None
    truth, camera_of, found = truth[np.isfinite(truth.heading_deg)], sightings.camera, []
    labelled_s = np.unique(truth.time_s)
    for time_s, rows in instants(sightings, cameras) if len(truth) else ():
        then_s = labelled_s[np.searchsorted((labelled_s[1:] + labelled_s[:-1]) / 2, time_s)]
        now = truth[np.searchsorted(truth.time_s, then_s) : np.searchsorted(truth.time_s, then_s, "right")]
        rows = rows[np.isin(sightings.person_id[rows], now.id)]
        poses = [pose for name in sightings.cameras if (pose := rig[name].pose_at(time_s)) is not None]
        if abs(then_s - time_s) > NEAREST_S or not len(rows) or len(poses) < len(cameras):
            continue
        who = now[np.searchsorted(now.id, sightings.person_id[rows])]
        direction, place_m = np.exp(1j * np.radians(who.heading_deg)), who.xy_m @ (1, 1j)
        world_from = [(1j ** ((pose_angles(pose)[0] - AHEAD_DEG) / 90), complex(*pose[:2, 3])) for pose in poses]
        true = Poses(camera_of[rows], direction.astype(np.complex64), place_m.astype(np.complex64))
        looks = None if sightings.appearance is None else sightings.appearance[rows]
        found.append(Example(joints[rows], looks, who.id, true, np.array(world_from), len(now)))
    return found


def looks_of(chosen: Sequence[Example]) -> Array:
    return np.concatenate([example.looks for example in chosen if example.looks is not None])


BOXES, VIDEOS = "detections.csv", "videos"
EVERY_FRAME_HZ = 1e6
FRAMES_AT_ONCE = 64


def scene_footage(folder: Path) -> dict[str, Footage]:
    """Empty if the folder is not a scene, or has no videos."""
    has_videos = (folder / "scene.json").exists() and any((folder / VIDEOS).glob("*"))
    return find_footage([(None, folder / VIDEOS)], None) if has_videos else {}


def with_joints(
    sightings: Sightings, footage: Mapping[str, Footage], pose: Callable[[Array, Array], Array]
) -> Sightings:
    joints = [pose(picture, boxes) for picture, boxes in _pictures(sightings, footage)]
    return replace(sightings, joints=np.concatenate([np.zeros((0, len(JOINT_NAMES), 3)), *joints]))


def with_looks(
    sightings: Sightings, footage: Mapping[str, Footage], crop_size: tuple[int, int], look: Callable[[Array], Array]
) -> Sightings:
    """Only the sightings that the paper's method uses, with what `look` makes of their crops as their appearance."""
    sightings = sightings.keep_boxes(distinct_skeletons(sightings))
    cut, looks = (crops(picture, boxes, crop_size) for picture, boxes in _pictures(sightings, footage)), []
    while batch := list(islice(cut, FRAMES_AT_ONCE)):
        looks.append(look(np.concatenate(batch)))
    return replace(sightings, appearance=np.concatenate(looks) if looks else None)


def _pictures(sightings: Sightings, footage: Mapping[str, Footage]) -> Iterator[tuple[Array, Array]]:
    if missing := set(sightings.cameras) - footage.keys():
        raise InputError(f"The scene's {VIDEOS} folder has nothing of camera {min(missing)}.")
    sampling = Sampling(EVERY_FRAME_HZ, sightings.frame_time_s.min() - SAME_FRAME_S)
    return pictures_with_boxes(sightings, lambda name: footage[name].frames(sampling))
