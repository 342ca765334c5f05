"""COCO JSON in: a data set with its images, or a detector's list of results, as AlphaPose writes too.

OpenPose JSON in: a folder with one file a frame.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from birdsight.core import PERSON_CLASSES, Array, Sightings
from birdsight.io.files import read_text
from birdsight.io.formats.frames import (
    LEAST_JOINTS,
    VideoInfo,
    box_round,
    camera_names,
    coco_joints,
    corners,
    framed,
    frames_spanned,
    split_at_frames,
)
from birdsight.io.formats.parsing import parsing
from birdsight.io.names import tidy_name

log = logging.getLogger(__name__)

EXPORT_SUFFIX = re.compile(r"(_\w+\.rf\.\w+)?\.[A-Za-z]\w*$")  # the ending, and the hash that Roboflow puts before it


def read_coco(content: Any, path: Path, filming: VideoInfo) -> Sightings:
    with parsing(path, "a COCO file"):
        is_results = isinstance(content, list)
        found = content if is_results else content["annotations"]
        categories = [] if is_results else content.get("categories", [])
        wanted = _person_categories(categories, found)
        joint_names: list[str] = next(
            (each.get("keypoints", []) for each in categories if _id(each["id"]) in wanted), []
        )
        images = (
            content["images"]
            if not is_results
            else [{"id": key} for key in {_id(each["image_id"]): 0 for each in found}]
        )
        if not images:
            raise ValueError("it lists no picture")
        people = defaultdict(list)
        for each in found:
            if _id(each.get("category_id", 1)) in wanted and not _id(each.get("iscrowd") or 0):
                people[_id(each["image_id"])].append(each)
        parts = []
        for name, frames in _cameras(images, path).items():
            image, numbers = next(iter(frames.values())), np.array(list(frames))
            size = (int(image["width"]), int(image["height"])) if "width" in image else filming.size
            rows = [(number, each) for number, image in frames.items() for each in people[_id(image["id"])]]
            looked_at = frames_spanned(numbers) if is_results else numbers
            frame = np.array([number for number, _ in rows])
            columns = _columns([each for _, each in rows], joint_names, path)
            parts.append(framed(name, path, VideoInfo(filming.fps, size), looked_at, frame, *columns))
        return Sightings.concatenate(parts)


def _id(value: Any) -> Any:
    """7, 7.0 and "7" are one id."""
    whole = re.fullmatch(r"(\d+)(\.0*)?", value) if isinstance(value, str) else None
    return int(whole[1]) if whole else int(value) if isinstance(value, float) and value.is_integer() else value


def _person_categories(categories: list[Any], found: list[Any]) -> set[Any]:
    if not categories:  # people are COCO's first class, which some detectors number 0
        return {0} if any(_id(each.get("category_id")) == 0 for each in found) else {1}
    wanted = {_id(each["id"]) for each in categories if tidy_name(str(each["name"])).lower() in PERSON_CLASSES}
    if not wanted and len(categories) > 1:
        raise ValueError("none of its categories is named person")
    return wanted or {_id(categories[0]["id"])}


def _cameras(images: list[Any], path: Path) -> dict[str, dict[int, Any]]:
    """Each camera's images by frame number."""
    cameras: dict[tuple[str, str], dict[int, Any]] = defaultdict(dict)
    names = [tidy_name(str(image.get("file_name", _id(image["id"])))).replace("\\", "/") for image in images]
    split = split_at_frames([EXPORT_SUFFIX.sub("", name) for name in names])
    for image, name, (rest, number) in zip(images, names, split, strict=True):
        if cameras[rest].setdefault(number, image) is not image:
            raise ValueError(f"two pictures of one camera have the frame number of {name}")
    return dict(zip(camera_names(list(cameras)) if len(cameras) > 1 else [path.stem], cameras.values(), strict=True))


def _columns(people: list[Any], joint_names: list[str], path: Path) -> tuple[Array, Array, Array | None]:
    given = [each.get("bbox", each.get("box")) for each in people]
    try:
        joints = coco_joints([each.get("keypoints") or () for each in people], joint_names)
    except ValueError as error:
        if None in given:
            raise
        log.warning("%s: only its boxes are used, since %s.", path, error)
        joints = coco_joints([()] * len(people))
    boxes = np.empty((len(people), 4))
    for row, box in enumerate(given):
        if box is None and not joints[row].any():
            raise KeyError("bbox")
        boxes[row] = box_round(joints[row]) if box is None else corners(np.array([box], float))
    joints[..., 2] = joints[..., 2].clip(max=1)  # labels have 1 for hidden and 2 for seen
    return boxes, np.array([each.get("score", 1.0) for each in people], float), joints if joints.any() else None


def read_openpose(files: Sequence[Path], filming: VideoInfo) -> Sightings:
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
