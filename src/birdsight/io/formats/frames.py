"""Sightings from files that count frames, and may not give their rate or size.

Other pose models' joints → COCO's 17: by their names where a file has them, else by the order that fits a body.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdsight.core import JOINT_NAMES, Array, InputError, Sightings
from birdsight.io.names import CAMERA_WORD, Fps, rate_of, tidy_name

MOST_FRAMES = 10_000_000  # four days at 30 a second
FULL_SCORE_PERCENTILE = 90  # of scores that are not from 0 to 1: AlphaPose's reach 3, and some detectors have no top


@dataclass(frozen=True)
class VideoInfo:
    """What the user says of the footage that the files came from."""

    fps: Fps = None
    size: tuple[int, int] | None = None

    def require(self, camera: str, path: Path) -> tuple[float, tuple[int, int]]:
        fps = rate_of(self.fps, camera)
        if not fps or not self.size:
            lacking = {"its frames per second with --fps": fps, "its size with --size, like 1920x1080": self.size}
            asked = ", and ".join(text for text, value in lacking.items() if not value)
            raise InputError(f"{path} does not fully describe the footage that it came from. Give {asked}.")
        return fps, self.size


def frames_spanned(numbers: Array) -> Array:
    """These frames and the ones between them, at the same step, which must have had nobody in them."""
    numbers = np.unique(numbers)
    step = max(int(np.gcd.reduce(np.diff(numbers))), 1)
    if (numbers[-1] - numbers[0]) / step > MOST_FRAMES:
        raise ValueError(f"its frames run from {numbers[0]} to {numbers[-1]}, so those are not frame numbers")
    return np.arange(numbers[0], numbers[-1] + 1, step)


def split_at_frames(names: Sequence[str]) -> list[tuple[tuple[str, str], int]]:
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


def camera_names(rests: Sequence[tuple[str, str]]) -> list[str]:
    """What tells the cameras apart: c1 and c2 in data/c1/frame_ and data/c2/frame_."""
    whole = ["".join(rest) for rest in rests]
    words = [re.split(r"(?<=[/_-])", text) for text in whole]
    before, after = (len(os.path.commonprefix([each[::step] for each in words])) for step in (1, -1))  # noqa: RUF071
    names = ["".join(each[before : len(each) - after]).strip("/_- ") for each in words]
    return names if all(names) and len(set(names)) == len(names) else whole


def framed(
    camera: str,
    path: Path,
    filming: VideoInfo,
    frames: Array,
    frame: Array,
    boxes: Array,
    score: Array,
    joints: Array | None = None,
) -> Sightings:
    """One camera's boxes, each with its `frame`. `frames` are all that were looked at, counted from time 0."""
    camera, (fps, size) = tidy_name(camera), filming.require(tidy_name(camera), path)
    if len(boxes) and ((boxes[:, :2] + boxes[:, 2:]) / 2 > np.array(size) * 1.1).any(axis=1).mean() > 0.02:
        raise InputError(f"{path} has boxes far outside pictures of {size[0]}×{size[1]}. Check --size.")
    if len(boxes) and np.abs(boxes).max() <= 2:
        raise InputError(f"{path} gives places as fractions of the picture. birdsight needs this format in pixels.")
    nobody = Sightings.from_rows(np.full(len(frames), camera), frames / fps, *_blanks(len(frames)), np.array(size))
    if not len(boxes):
        return nobody
    if not np.isfinite(score).all():
        raise InputError(f"{path} has a box whose score is not a number.")
    if score.min() < 0 or score.max() > 1:
        score = (score / max(np.percentile(score, FULL_SCORE_PERCENTILE), 1)).clip(0, 1)
    return Sightings.concatenate([nobody, Sightings.from_arrays(camera, frame / fps, boxes, size, score, joints)])


def corners(boxes: Array) -> Array:
    """(N, 4) left, top, width and height → x1, y1, x2, y2."""
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < 0).any():
        raise ValueError("a box must be four numbers: left, top, width and height")
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _blanks(count: int) -> tuple[Array, Array]:
    return np.full((count, 4), np.nan), np.full(count, np.nan)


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
LEAST_FIT = 0.5  # the share of people for whom the least true of those must hold
LEAST_JOINTS = 4  # fewer are a stray limb
# From the eyes to the ankles is 90 % of a stature. The crown and the soles add these shares of that.
CROWN, SOLES, FLESH = 0.07, 0.045, 0.04


def coco_joints(people: Sequence[Sequence[float]], names: Sequence[str] = ()) -> Array:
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
    best = max((joints[:, list(order)] for order in ORDERS[count]), key=_fit)
    if _fit(best) < LEAST_FIT:
        raise ValueError(f"its {count} joints make no human body in any order that birdsight knows")
    return best


def box_round(joints: Array) -> Array:
    """The box that a detector would draw round (17, 3) joints."""
    seen = joints[joints[:, 2] > 0, :2]
    low, high = seen.min(axis=0), seen.max(axis=0)
    return np.asarray(np.r_[low, high] + (high - low).max() * np.array([-FLESH, -CROWN, FLESH, SOLES]))


def _fit(joints: Array) -> float:
    places = np.where(joints[..., 2] > 0, joints[..., 0] + 1j * joints[..., 1], np.nan)

    def apart(side: str, *parts: str) -> Array:
        one, other = (JOINT_NAMES.index(part if part == "nose" else f"{side}_{part}") for part in parts)
        return np.asarray(np.abs(places[:, one] - places[:, other]))

    margins = [apart(side, *far) - apart(side, *near) for near, far in NEARER for side in ("left", "right")]
    # One imagined body that fits keeps a single odd one from deciding.
    return float(min(((each >= 0).sum() + 0.9) / (np.isfinite(each).sum() + 1) for each in margins))
