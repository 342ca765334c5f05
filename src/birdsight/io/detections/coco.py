"""Boxes and keypoints in JSON: COCO data sets and results (which AlphaPose writes too), and OpenPose's folders.

Both tell the camera and the frame by file names. Any pose model's joints become COCO's 17: by their names where a file
has them, else by whichever known order makes a human body of them.
"""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from birdsight.core import JOINT_NAMES, PERSON_CLASSES, Array, Sightings
from birdsight.io.detections.frames import (
    VideoInfo,
    corners,
    frames_spanned,
    sightings_of_frames,
)
from birdsight.io.files import parsing, read_text
from birdsight.io.names import CAMERA_WORD, tidy_name

log = logging.getLogger(__name__)

EXPORT_SUFFIX = re.compile(r"(_\w+\.rf\.\w+)?\.[A-Za-z]\w*$")  # the ending, and the hash that Roboflow puts before it

COCO = tuple(range(17))
ORDERS = {  # where COCO's joints may be, by the number of joints in the model; -1 where it has none
    17: (COCO, (9, -1, -1, -1, -1, 11, 14, 12, 15, 13, 16, 4, 1, 5, 2, 6, 3)),  # or Human3.6M
    18: ((0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10),),  # OpenPose's own COCO
    25: ((0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4, 12, 9, 13, 10, 14, 11), COCO),  # BODY_25, or BODY_25B
    33: ((0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28),),  # BlazePose
    **dict.fromkeys((26, 133, 135, 136), (COCO,)),  # Halpe and the whole-body models
}
# On each side of most bodies, and from most directions, the first two are nearer to each other than the last two.
NEARER = (
    (("nose", "eye"), ("nose", "shoulder")),
    (("nose", "ear"), ("shoulder", "hip")),
    (("nose", "shoulder"), ("nose", "hip")),
    (("shoulder", "elbow"), ("shoulder", "knee")),
    (("elbow", "wrist"), ("shoulder", "knee")),
    (("shoulder", "hip"), ("shoulder", "knee")),
    (("hip", "knee"), ("hip", "ankle")),
    (("knee", "ankle"), ("hip", "ankle")),
)
LEAST_PLAUSIBILITY = 0.5  # the share of people for whom the least true of those must hold
LEAST_JOINTS = 4  # fewer are a stray limb
# From the eyes to the ankles is 90 % of a stature. The crown and the soles add these shares of that.
CROWN, SOLES, FLESH = 0.07, 0.045, 0.04  # the last is beside the outermost joints


def read_coco(content: Any, path: Path, video: VideoInfo) -> Sightings:
    with parsing(path, "a COCO file"):
        is_results = isinstance(content, list)
        found = content if is_results else content["annotations"]
        categories = [] if is_results else content.get("categories", [])
        wanted = _person_categories(categories, found)
        joint_names = next((each.get("keypoints", ()) for each in categories if _id(each["id"]) in wanted), ())
        images = [{"id": key} for key in {_id(e["image_id"]): 0 for e in found}] if is_results else content["images"]
        if not images:
            raise ValueError("it lists no picture")
        people = defaultdict(list)
        for each in found:
            if _id(each.get("category_id", 1)) in wanted and not _id(each.get("iscrowd") or 0):
                people[_id(each["image_id"])].append(each)
        parts = []
        for name, frames in _cameras(images, path).items():
            image, numbers = next(iter(frames.values())), np.array(list(frames))
            size = (int(image["width"]), int(image["height"])) if "width" in image else video.size
            rows = [(number, each) for number, image in frames.items() for each in people[_id(image["id"])]]
            looked_at = frames_spanned(numbers) if is_results else numbers
            frame = np.array([number for number, _ in rows])
            columns = _columns([each for _, each in rows], joint_names, path)
            parts.append(sightings_of_frames(name, path, VideoInfo(video.fps, size), looked_at, frame, *columns))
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
    split = _split_at_frames([EXPORT_SUFFIX.sub("", name) for name in names])
    for image, name, (rest, number) in zip(images, names, split, strict=True):
        if cameras[rest].setdefault(number, image) is not image:
            raise ValueError(f"two pictures of one camera have the frame number of {name}")
    return dict(zip(_camera_names(list(cameras)) if len(cameras) > 1 else [path.stem], cameras.values(), strict=True))


def _columns(people: list[Any], joint_names: Sequence[str], path: Path) -> tuple[Array, Array, Array | None]:
    given = [each.get("bbox", each.get("box")) for each in people]
    try:
        joints = _coco_joints([each.get("keypoints") or () for each in people], joint_names)
    except ValueError as error:
        if None in given:
            raise
        log.warning("%s: only its boxes are used, since %s.", path, error)
        joints = _coco_joints([()] * len(people))
    boxes = np.empty((len(people), 4))
    for row, box in enumerate(given):
        if box is None and not joints[row].any():
            raise KeyError("bbox")
        boxes[row] = _box_round(joints[row]) if box is None else corners(np.array([box], float))
    joints[..., 2] = joints[..., 2].clip(max=1)  # labels have 1 for hidden and 2 for seen
    return boxes, np.array([each.get("score", 1.0) for each in people], float), joints if joints.any() else None


def read_openpose(files: Sequence[Path], video: VideoInfo) -> Sightings:
    """A folder's files are one camera's, unless their names differ in more than the frame's number."""
    folder, listed = files[0].absolute().parent, []
    for file in files:
        with parsing(file, "an OpenPose file"):
            listed.append([_numbers(person) for person in json.loads(read_text(file))["people"]])
    with parsing(folder, "a folder of OpenPose files"):
        rests, numbers = zip(*_split_at_frames([file.stem for file in files]), strict=True)
        joints = _coco_joints([person for people in listed for person in people])
    cameras = list(dict.fromkeys(rests))
    if len(cameras) == 1:
        names = [re.sub(r"(?<=.)_json$", "", folder.name)]
    elif len({after for _, after in cameras}) == 1:
        names = [re.sub(r"[_-]$", "", before) for before, _ in cameras]
    else:
        names = _camera_names(cameras)
    camera, frames = np.array([cameras.index(rest) for rest in rests]), np.array(numbers)
    source = np.repeat(np.arange(len(files)), [len(people) for people in listed])
    seen, parts = (joints[..., 2] > 0).sum(axis=1), []
    for index, name in enumerate(names):
        own = (camera[source] == index) & (seen >= LEAST_JOINTS)
        boxes = np.array([_box_round(each) for each in joints[own]]).reshape(-1, 4)
        score = joints[own, :, 2].sum(axis=1) / seen[own]
        parts.append(
            sightings_of_frames(
                name, folder, video, frames[camera == index], frames[source[own]], boxes, score, joints[own]
            )
        )
    return Sightings.concatenate(parts)


def _numbers(person: dict[str, list[float]]) -> list[float]:
    return person["pose_keypoints" if "pose_keypoints" in person else "pose_keypoints_2d"] or []


def _split_at_frames(names: Sequence[str]) -> list[tuple[tuple[str, str], int]]:
    """For each name, what stands before and after its frame's number, and that number.

    That is the number that varies most, among those that no word marks as a camera's. Of equals it is the last.
    """
    fields = [list(re.finditer(r"\d+", name))[::-1] for name in names]
    for name in (name for name, own in zip(names, fields, strict=True) if not own):
        raise ValueError(f"the name {name} has no frame number")

    def merit(column: Sequence[re.Match[str]]) -> tuple[bool, int]:
        return not CAMERA_WORD.search(column[0].string[: column[0].start()]), len({int(each[0]) for each in column})

    found = max(zip(*fields, strict=False), key=merit)
    split = [((each.string[: each.start()], each.string[each.end() :]), int(each[0])) for each in found]
    if len({rest for rest, _ in split}) == len({number for _, number in split}) == len(split) > 2:
        raise ValueError(f"names such as {names[0]} and {names[1]} do not tell the camera from the frame")
    return split


def _camera_names(rests: Sequence[tuple[str, str]]) -> list[str]:
    """What tells the cameras apart: c1 and c2 in data/c1/frame_ and data/c2/frame_."""
    whole = ["".join(rest) for rest in rests]
    words = [re.split(r"(?<=[/_-])", text) for text in whole]
    before, after = (len(os.path.commonprefix([each[::step] for each in words])) for step in (1, -1))  # noqa: RUF071
    names = ["".join(each[before : len(each) - after]).strip("/_- ") for each in words]
    return names if all(names) and len(set(names)) == len(names) else whole


def _coco_joints(people: Sequence[Sequence[float]], names: Sequence[str] = ()) -> Array:
    """(N, 17, 3), with zeros where unseen, from each one's x, y and score of each joint, which may be none."""
    counts = {len(each) / 3 for each in people} - {0}
    if len(counts) > 1:
        raise ValueError("its people have different numbers of joints")
    count = int(max(counts, default=len(COCO)))
    joints = np.zeros((len(people), count + 1, 3))  # the last stands for a joint that the model lacks
    for row, numbers in enumerate(people):
        joints[row, :count] = np.reshape(np.array(numbers, float), (count, 3)) if len(numbers) else 0
    joints[~np.isfinite(joints).all(axis=2)] = 0
    plain = [re.sub(r"[\W_]+|(?<=^l)eft|(?<=^r)ight", "", str(name).lower()) for name in names]
    wanted = [re.sub(r"(?<=^l)eft_|(?<=^r)ight_", "", name) for name in JOINT_NAMES]
    if len(plain) == count and len(set(plain) & set(wanted)) >= LEAST_JOINTS:
        return joints[:, [plain.index(name) if name in plain else -1 for name in wanted]]
    if count not in ORDERS:
        raise ValueError(f"its people have {count} joints, where birdsight knows {sorted(ORDERS)}")
    best = max((joints[:, list(order)] for order in ORDERS[count]), key=_plausibility)
    if _plausibility(best) < LEAST_PLAUSIBILITY:
        raise ValueError(f"its {count} joints make no human body in any order that birdsight knows")
    return best


def _box_round(joints: Array) -> Array:
    """The box that a detector would draw round (17, 3) joints."""
    seen = joints[joints[:, 2] > 0, :2]
    low, high = seen.min(axis=0), seen.max(axis=0)
    return np.asarray(np.r_[low, high] + (high - low).max() * np.array([-FLESH, -CROWN, FLESH, SOLES]))


def _plausibility(joints: Array) -> float:
    places = np.where(joints[..., 2] > 0, joints[..., 0] + 1j * joints[..., 1], np.nan)

    def apart(side: str, *parts: str) -> Array:
        one, other = (JOINT_NAMES.index(part if part == "nose" else f"{side}_{part}") for part in parts)
        return np.asarray(np.abs(places[:, one] - places[:, other]))

    margins = [apart(side, *far) - apart(side, *near) for near, far in NEARER for side in ("left", "right")]
    # One imagined body that fits keeps a single odd one from deciding.
    return float(min(((each >= 0).sum() + 0.9) / (np.isfinite(each).sum() + 1) for each in margins))
