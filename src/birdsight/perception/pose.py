"""COCO's 17 joints of the person in each box, by a top-down pose model."""

from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from birdsight.core import JOINT_NAMES, Array, InputError
from birdsight.perception.runtime.checkpoint import find_checkpoint
from birdsight.perception.runtime.inference import LANDMARK_SIDE_PX, LandmarkNetwork, load_network

MARGIN = 1.25  # both kinds of model were trained on crops this much larger than the person
UNSEEN_SCORE = 0.05  # under this, a joint is stored as not seen
COCO_LANDMARKS = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]  # among MediaPipe's 33
PRESENCE = 0.5  # MediaPipe's own threshold on whether a crop holds a person
HEAT_BLUR, FAINTEST_HEAT = 0.8, 1e-3  # in cells, and as a score: as transformers decodes heat maps


class PoseModel:
    """A transformers model that gives heat maps, such as ViTPose, or MediaPipe's landmark file."""

    def __init__(self, name: str, device: str = "auto") -> None:
        if Path(name).suffix.lower() == ".tflite":
            self._landmarks = LandmarkNetwork(Path(name).expanduser())
            self._size, self._find = (LANDMARK_SIDE_PX, LANDMARK_SIDE_PX), self._by_landmarks
            return
        checkpoint = find_checkpoint(name)
        is_pose_model = (checkpoint.config.get("architectures") or [""])[0].endswith("ForPoseEstimation")
        if not is_pose_model or checkpoint.fixed_size is None:
            raise InputError(f"The model {name} is not a top-down pose model, such as ViTPose.")
        self._heat_maps = load_network(checkpoint, "pose", device)
        self._size, self._find = checkpoint.fixed_size, self._by_heat_maps
        if (count := self._find(np.zeros((1, *self._size[::-1], 3), np.uint8)).shape[1]) != len(JOINT_NAMES):
            raise InputError(f"The model {name} gives {count} joints, not COCO's 17.")

    def __call__(self, picture: Array, boxes: Array) -> Array:
        """(N, 17, 3) pixels and scores for (N, 4) boxes. A joint that is not seen has a NaN place and score 0."""
        if not len(boxes):
            return np.zeros((0, len(JOINT_NAMES), 3))
        extent = MARGIN * ((boxes[:, 2:] - boxes[:, :2]) / self._size).max(axis=1, keepdims=True) * self._size
        corner = (boxes[:, :2] + boxes[:, 2:] - extent) / 2
        joints = self._find(np.stack([self._crop(picture, *window) for window in zip(corner, extent, strict=True)]))
        places = corner[:, None] + joints[..., :2] * extent[:, None]
        seen = (joints[..., 2] >= UNSEEN_SCORE) & ((places >= 0) & (places <= picture.shape[1::-1])).all(axis=2)
        found = np.dstack([places.round(2), joints[..., 2].clip(max=1).round(4)])
        return np.where(seen[..., None], found, (np.nan, np.nan, 0.0))

    def _crop(self, picture: Array, corner: Array, extent: Array) -> Array:
        step = extent / np.subtract(self._size, 1)
        picture_from_crop = np.column_stack([np.diag(step), corner])
        return cv2.warpAffine(picture, picture_from_crop, self._size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    def _by_landmarks(self, crops: Array) -> Array:
        """(N, 17, 3) with places as shares of the crop, as from `_by_heat_maps`."""
        landmarks, presence = self._landmarks(crops)
        x, y, _, unhidden, in_frame = np.moveaxis(landmarks[:, COCO_LANDMARKS].astype(float), 2, 0)
        score = expit(np.minimum(unhidden, in_frame)) * (presence[:, None] >= PRESENCE)
        return np.dstack([x / LANDMARK_SIDE_PX, y / LANDMARK_SIDE_PX, score])

    def _by_heat_maps(self, crops: Array) -> Array:
        heat = self._heat_maps(crops)[0].astype(float)
        return peaks(heat.reshape(-1, *heat.shape[2:])).reshape(*heat.shape[:2], 3)


def peaks(heat: Array) -> Array:
    """(M, 3) places, as shares of the (M, H, W) maps, and heights. A Newton step on the log refines them.

    This is DARK (Zhang et al., 2020).
    """
    each, (row, column) = np.arange(len(heat)), np.divmod(heat.reshape(len(heat), -1).argmax(axis=1), heat.shape[2])
    smooth = np.log(gaussian_filter(heat, HEAT_BLUR, axes=(1, 2)).clip(FAINTEST_HEAT))
    smooth = np.pad(smooth, ((0, 0), (1, 1), (1, 1)), mode="edge")

    def rise(right: int, down: int) -> Array:
        difference: Array = smooth[each, row + 1 + down, column + 1 + right] - smooth[each, row + 1, column + 1]
        return difference

    gradient = np.stack([rise(1, 0) - rise(-1, 0), rise(0, 1) - rise(0, -1)], axis=1) / 2
    xx, yy = rise(1, 0) + rise(-1, 0), rise(0, 1) + rise(0, -1)
    xy = (rise(1, 1) + rise(-1, -1) - xx - yy) / 2
    step = -(np.linalg.pinv(np.moveaxis(np.array([[xx, xy], [xy, yy]]), 2, 0)) @ gradient[..., None])[..., 0]
    places = np.column_stack([column, row]) + step.clip(-1, 1)  # a longer step comes of a flat map
    return np.column_stack([places / np.subtract(heat.shape[:0:-1], 1), heat[each, row, column]])
