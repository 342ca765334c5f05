"""OpenPose JSON in: a folder with one file a frame."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from birdsight.core import Sightings
from birdsight.io.files import read_text
from birdsight.io.formats.frames import Filming, camera_names, framed, split_at_frames
from birdsight.io.formats.joints import LEAST_JOINTS, box_round, coco_joints
from birdsight.io.formats.parsing import parsing


def read_openpose(files: Sequence[Path], filming: Filming) -> Sightings:
    """A folder's files are one camera's, unless their names differ in more than the frame's number."""
    folder, listed = files[0].absolute().parent, []
    for file in files:
        with parsing(file, "an OpenPose file"):
            listed.append([_numbers(person) for person in json.loads(read_text(file))["people"]])
    with parsing(folder, "a folder of OpenPose files"):
        rests, numbers = zip(*split_at_frames([file.stem for file in files]), strict=True)
        joints = coco_joints([person for people in listed for person in people])
    cameras = list(dict.fromkeys(rests))
    if len(cameras) == 1:
        names = [re.sub(r"(?<=.)_json$", "", folder.name)]
    elif len({after for _, after in cameras}) == 1:
        names = [re.sub(r"[_-]$", "", before) for before, _ in cameras]
    else:
        names = camera_names(cameras)
    camera, frames = np.array([cameras.index(rest) for rest in rests]), np.array(numbers)
    source = np.repeat(np.arange(len(files)), [len(people) for people in listed])
    seen, parts = (joints[..., 2] > 0).sum(axis=1), []
    for index, name in enumerate(names):
        own = (camera[source] == index) & (seen >= LEAST_JOINTS)
        boxes = np.array([box_round(each) for each in joints[own]]).reshape(-1, 4)
        score = joints[own, :, 2].sum(axis=1) / seen[own]
        parts.append(
            framed(name, folder, filming, frames[camera == index], frames[source[own]], boxes, score, joints[own])
        )
    return Sightings.concatenate(parts)


def _numbers(person: dict[str, list[float]]) -> list[float]:
    return person["pose_keypoints" if "pose_keypoints" in person else "pose_keypoints_2d"] or []
