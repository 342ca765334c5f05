"""Other pose models' joints → COCO's 17: by their names where a file has them, else by the order that fits a body."""

import re
from collections.abc import Sequence

import numpy as np

from birdsight.core import JOINT_NAMES, Array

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
