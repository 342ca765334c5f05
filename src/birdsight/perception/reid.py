"""Descriptors for re-identification after a long absence: DINOv2's patch tokens (Oquab et al., 2023), in stripes.

A few good crops of each person are enough, so the network sees about one for each camera in two seconds.
"""

import logging

import numpy as np

from birdsight.core import Array, InputError, box_intersections, packed
from birdsight.perception.appearance import crops
from birdsight.perception.runtime.checkpoint import Checkpoint, find_checkpoint
from birdsight.perception.runtime.inference import load_network
from birdsight.settings import DEFAULT_REID, NO_MODEL

log = logging.getLogger(__name__)

# These fix the meaning of the embeddings that sightings files hold.
STRIPES, STRIPE_LENGTH, PATCH_ROWS = 4, 96, 8
COLUMN_WEIGHTS = np.array([0.15, 0.35, 0.35, 0.15], np.float32)  # people are in the middle of their boxes

EVERY_S = 2.0  # at this rate, it is a twelfth of a student's run
LEAST_SCORE, LEAST_HEIGHT_PX, MOST_OVERLAP, BORDER_PX = 0.6, 32, 0.25, 2  # of a good crop; tuned


def reid_checkpoint(name: str, *, warns: bool = True) -> Checkpoint | None:
    """None if the user wants none, or if the default one cannot be had."""
    try:
        checkpoint = None if name == NO_MODEL else find_checkpoint(name)
    except InputError:
        if name != DEFAULT_REID:
            raise
        if warns:
            log.warning(
                "%s is not on this machine and could not be fetched, so people are known by colours alone.", name
            )
        return None
    if checkpoint and checkpoint.config.get("model_type") != "dinov2":
        raise InputError(
            f"--reid takes a DINOv2 model, or {NO_MODEL}. For other models, such as {name}, use --appearance."
        )
    return checkpoint


def is_due(time_s: float, before_s: float) -> bool:
    """Whether a picture is the first of its period."""
    return before_s < time_s // EVERY_S * EVERY_S


class ReidNetwork:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self._network, patch_px = load_network(checkpoint, "stripes", device), checkpoint.config["patch_size"]
        self._size = len(COLUMN_WEIGHTS) * patch_px, PATCH_ROWS * patch_px
        # A fixed random projection keeps distances roughly, and needs no fitting.
        noise = np.random.default_rng(0).normal(size=(checkpoint.config["hidden_size"], STRIPE_LENGTH))
        self._projection = np.linalg.qr(noise)[0].astype(np.float32)
        self(np.zeros((8, 8, 3), np.uint8), np.array([0, 0, 8, 8]))  # the first call may take a conversion

    def __call__(self, picture: Array, box: Array) -> bytes:
        tokens = self._network(crops(picture, box[None], self._size))[0]
        stripes = (COLUMN_WEIGHTS @ tokens.reshape(STRIPES, -1, len(COLUMN_WEIGHTS), tokens.shape[-1])).mean(axis=1)
        return packed((stripes @ self._projection).ravel())

    def of_one(self, time_s: float, picture: Array, boxes: Array, score: Array) -> Array:
        """(N,) embeddings, blank but for one good box. The people take turns."""
        embeddings, sizes = np.full(len(boxes), b"", object), boxes[:, 2:] - boxes[:, :2]
        sure = score >= LEAST_SCORE
        nearer = sure & (boxes[:, 3] > boxes[:, 3:] - 0.1 * sizes[:, 1:]) & ~np.eye(len(boxes), dtype=bool)
        is_clear = (box_intersections(boxes, boxes) * nearer).sum(axis=1) < MOST_OVERLAP * sizes.prod(axis=1)
        is_whole = np.minimum(boxes[:, :2], picture.shape[1::-1] - boxes[:, 2:]).min(axis=1) > BORDER_PX
        usable = sure & is_clear & (sizes[:, 1] >= LEAST_HEIGHT_PX)
        if len(good := np.flatnonzero(usable & is_whole if (usable & is_whole).any() else usable)):
            chosen = good[np.argsort(boxes[good, 0])][int(time_s // EVERY_S) % len(good)]
            embeddings[chosen] = self(picture, boxes[chosen])
        return embeddings
