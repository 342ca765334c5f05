"""People's boxes in a picture, by any of transformers' detection models."""

import cv2
import numpy as np
from scipy.special import expit

from birdsight.core import Array, InputError
from birdsight.networks.checkpoint import find_checkpoint
from birdsight.networks.running import load_network

LOWEST_SCORE = 0.3  # doubtful boxes are kept: the other cameras confirm or refute them
PERSON_LABELS = ("person", "pedestrian", "human", "people")


class Detector:
    def __init__(self, name: str, device: str = "auto") -> None:
        checkpoint = find_checkpoint(name)
        labels = checkpoint.config.get("id2label") or {}
        self._people = [int(index) for index, label in labels.items() if label.lower() in PERSON_LABELS]
        if not self._people:
            raise InputError(f"The model {name} has no class named person, so it cannot be the detector.")
        self._classes = len(labels)
        self._network = load_network(checkpoint, "detection", device)
        self.fixed_size, self.workers = checkpoint.fixed_size, self._network.workers

    def __call__(self, picture: Array, input_size: tuple[int, int]) -> tuple[Array, Array]:
        """(N, 4) corners in the picture's own pixels and (N,) scores, the surest first."""
        logits, shapes = (output[0].astype(float) for output in self._network(resized(picture, input_size)[None]))
        scores = self._person_scores(logits)
        limits = np.tile(picture.shape[1::-1], 2)
        corners = np.hstack([shapes[:, :2] - shapes[:, 2:] / 2, shapes[:, :2] + shapes[:, 2:] / 2])
        boxes = (corners.clip(0, 1) * limits).round(2)
        kept = np.flatnonzero((scores >= LOWEST_SCORE) & (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1))
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        return boxes[kept], scores[kept].round(4)

    def _person_scores(self, logits: Array) -> Array:
        if logits.shape[1] == self._classes:  # each class is judged alone
            return np.asarray(expit(logits[:, self._people].max(axis=1)))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))  # the classes compete, and the last is "nothing"
        best = odds[:, :-1].max(axis=1) / odds.sum(axis=1)
        return np.where(np.isin(odds[:, :-1].argmax(axis=1), self._people), best, 0.0)


def resized(picture: Array, size: tuple[int, int]) -> Array:
    shrinks = size[0] * size[1] < picture.shape[0] * picture.shape[1]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
