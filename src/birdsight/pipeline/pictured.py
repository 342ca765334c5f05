"""Sightings that lie in a scene's folder, and what its videos add to them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from birdsight.core import JOINT_NAMES, Array, InputError, Sightings
from birdsight.io.footage import Footage, Sampling, find_footage
from birdsight.perception.revisiting import SAME_FRAME_S, crops, pictures_with_boxes
from birdsight.registration.paper.upright import distinct_skeletons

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
