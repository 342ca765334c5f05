"""Appearance by a network of the user's choice, such as one trained to tell people apart."""

from functools import cache

import numpy as np

from birdsight.core import Array
from birdsight.perception.detector import resized
from birdsight.perception.runtime.checkpoint import find_checkpoint
from birdsight.perception.runtime.running import load_network

KEPT_NUMBERS = 64
USUAL_SIDE_PX = 224


class Embedder:
    def __init__(self, name: str, device: str = "auto") -> None:
        checkpoint = find_checkpoint(name)
        self._size = checkpoint.crop_size or (USUAL_SIDE_PX, USUAL_SIDE_PX)
        self._network = load_network(checkpoint, "embedding", device)
        self(np.zeros((8, 8, 3), np.uint8), np.array([[0, 0, 8, 8]]))  # a model that cannot do this fails at once

    def __call__(self, picture: Array, boxes: Array) -> Array:
        """(N, KEPT_NUMBERS) for (N, 4) boxes inside the picture."""
        if not len(boxes):
            return np.zeros((0, KEPT_NUMBERS), np.float32)
        corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int)
        crops = np.stack([resized(picture[y1:y2, x1:x2], self._size) for x1, y1, x2, y2 in corners])
        features = self._network(crops)[0]
        directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-9)
        compact: Array = (directions @ _projection(features.shape[1])).astype(np.float32)
        return compact


@cache
def _projection(length: int) -> Array:
    """A fixed random projection keeps distances roughly, and needs no footage to be fitted to."""
    return np.random.default_rng(0).normal(0, KEPT_NUMBERS**-0.5, (length, KEPT_NUMBERS))
