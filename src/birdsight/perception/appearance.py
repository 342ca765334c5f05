"""Appearance descriptors, for re-identification, and pose features, for the way that a person faces.

Appearance is colour moments (Stricker and Orengo, 1995) of horizontal stripes, in Lab. Pose features are a histogram of
oriented gradients (Dalal and Triggs, 2005) with no blocks, and the head's colours. They cost a hundredth of a network
and need no download; fusion learns from the scene which of their numbers matter. `Embedder` adds a network's features.
"""

from functools import cache

import cv2
import numpy as np

from birdsight.core import Array, packed, snapped
from birdsight.measurement import kernel
from birdsight.perception.detector import resized
from birdsight.perception.runtime.checkpoint import find_checkpoint
from birdsight.perception.runtime.inference import load_network

# These fix the length and the meaning of the descriptors that sightings files hold and nodes send.
WIDTH, HEIGHT = 32, 64  # pixels, to which every box is resampled
STRIPES, ORIENTATIONS = 8, 6
CELL, HEAD_CELL, HEAD_ROWS = 8, 4, 16  # pixels
EMBEDDING_LENGTH, THUMBNAIL_SIZE = 64, (4, 16)
USUAL_SIDE_PX = 224  # ImageNet's, for a model that states no size

# People are in the middle of their boxes, and narrowest at the head.
_ACROSS = (np.arange(WIDTH) + 0.5) / WIDTH - 0.5
_SPREAD = np.interp(np.arange(HEIGHT) / HEIGHT, [0.1, 0.2, 0.5, 1.0], [0.11, 0.17, 0.17, 0.2])
BODY = np.exp(-0.5 * (_ACROSS / _SPREAD[:, None]) ** 2).reshape(STRIPES, -1).astype(np.float32)
BODY /= BODY.sum(axis=1, keepdims=True)
LAB_UNITS = ((np.arange(256)[None, :, None] - np.array([0, 128, 128])) / (100, 20, 20)).astype(np.float32)


def describe(picture: Array, boxes: Array) -> tuple[Array, Array]:
    """An RGB picture and (N, 4) boxes → (N, D) appearance and (N, P) pose features, as float16."""
    lab, count = _lab_crops(picture, boxes), len(boxes)
    return _colours(lab)[:count].astype(np.float16), _pose_features(lab)[:count].astype(np.float16)


def colours(picture: Array, boxes: Array) -> Array:
    """The appearance alone."""
    return _colours(_lab_crops(picture, boxes))[: len(boxes)].astype(np.float16)


def colour_distance(one: Array, other: Array) -> Array:
    """(N,) between two sets of `colours`, by the stripes' means: a picture's sharpness does not change those."""
    means = (one.astype(np.float32) - other).reshape(len(one), STRIPES, -1)[..., :3] * (1, 0.25, 0.25)
    return np.asarray(np.sqrt((means**2).sum(axis=2).mean(axis=1)))


def _lab_crops(picture: Array, boxes: Array) -> Array:
    """(N × HEIGHT, WIDTH, 3), with lightness in hundreds and colour in twenties."""
    crops = np.concatenate([_crop(picture, box) for box in boxes.tolist()] or [np.zeros((HEIGHT, WIDTH, 3), np.uint8)])
    return np.asarray(cv2.LUT(cv2.cvtColor(crops, cv2.COLOR_RGB2LAB), LAB_UNITS))


def _crop(picture: Array, box: list[float]) -> Array:
    height, width = picture.shape[:2]
    left, top = min(max(round(box[0]), 0), width - 1), min(max(round(box[1]), 0), height - 1)
    part = picture[top : max(round(box[3]), top + 1), left : max(round(box[2]), left + 1)]
    if len(part) > 2 * HEIGHT:  # halving is the one averaging that is quick
        part = cv2.resize(part, (2 * WIDTH, 2 * HEIGHT), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(part, (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR)


def _colours(lab: Array) -> Array:
    """The mean and spread of each stripe's colour, and the mean of its dark and light parts."""
    stripes = lab.reshape(-1, STRIPES, BODY.shape[1], 3)
    mean = (BODY[:, None] @ stripes)[:, :, 0]
    spread = np.sqrt(np.maximum((BODY[:, None] @ stripes**2)[:, :, 0] - mean**2, 0))
    shade = (BODY[:, None] @ np.log(stripes[..., :1] + np.float32(0.1)))[:, :, 0]
    mean[..., 1:] = np.arcsinh(4 * mean[..., 1:]) / 2  # most clothes are nearly grey
    return np.concatenate([mean, np.log(spread + 0.05), shade], axis=2).reshape(len(stripes), -1)


def _pool(image: Array, cell: int) -> Array:
    """The means of square cells of a stack of crops, as (N, rows, columns, channels)."""
    pooled = cv2.resize(image, (WIDTH // cell, len(image) // cell), interpolation=cv2.INTER_AREA)
    return pooled.reshape(len(image) // HEIGHT, HEIGHT // cell, WIDTH // cell, -1)


def _pose_features(lab: Array) -> Array:
    """Histograms of edge directions over the body, and the layout of light and colour round the head."""
    light: Array = np.sqrt(lab[..., 0]).reshape(-1, HEIGHT, WIDTH)
    edges = _histograms(*cv2.cartToPolar(*_gradients(light)))
    totals = edges.sum(axis=2, keepdims=True)
    edges = np.sqrt(edges / (totals + 0.5 * totals.mean(axis=1, keepdims=True) + 1e-3))
    head = _pool(lab, HEAD_CELL)[:, : HEAD_ROWS // HEAD_CELL, 1:-1, :2]
    head = head - head.mean(axis=(1, 2), keepdims=True)
    return np.concatenate([edges.reshape(len(light), -1), 0.4 * head.reshape(len(light), -1)], axis=1)


@kernel
def _gradients(light: Array) -> tuple[Array, Array]:
    """Across and down, as stacks of crops: central differences, and one-sided ones at a crop's border."""
    across, down = np.empty_like(light), np.empty_like(light)
    for crop in range(len(light)):
        for row in range(HEIGHT):
            above, below = max(row - 1, 0), min(row + 1, HEIGHT - 1)
            for column in range(WIDTH):
                left, right = max(column - 1, 0), min(column + 1, WIDTH - 1)
                across[crop, row, column] = (light[crop, row, right] - light[crop, row, left]) / (right - left)
                down[crop, row, column] = (light[crop, below, column] - light[crop, above, column]) / (below - above)
    return across.reshape(-1, WIDTH), down.reshape(-1, WIDTH)


@kernel
def _histograms(strength: Array, angle: Array) -> Array:
    """(N, cells, ORIENTATIONS). Each pixel is shared between its two nearest directions."""
    edges = np.zeros((len(angle) // CELL, WIDTH // CELL, ORIENTATIONS))
    for row in range(len(angle)):
        for column in range(WIDTH):
            position = angle[row, column] * (ORIENTATIONS / np.pi)
            lower = int(position)
            upper_share = strength[row, column] * (position - lower)
            edges[row // CELL, column // CELL, lower % ORIENTATIONS] += strength[row, column] - upper_share
            edges[row // CELL, column // CELL, (lower + 1) % ORIENTATIONS] += upper_share
    return edges.reshape(len(angle) // HEIGHT, -1, ORIENTATIONS)


def thumbnails(picture: Array, boxes: Array) -> Array:
    """(N,) objects. Brightness and contrast are taken out, so that changes of light do not show."""
    parts = (
        cv2.resize(_crop(picture, box), THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for box in snapped(boxes).tolist()
    )
    greys = (part.sum(axis=2, dtype=np.float32).ravel() for part in parts)
    return np.array([packed(grey - grey.mean()) for grey in greys], object)


def crops(picture: Array, boxes: Array, size: tuple[int, int]) -> Array:
    """(N, height, width, 3): each box's part of the picture, stretched to one size."""
    limits = np.array(picture.shape[1::-1])
    first = np.clip(np.floor(boxes[:, :2]), 0, limits - 1).astype(int)
    end = np.clip(np.ceil(boxes[:, 2:]), first + 1, limits).astype(int)
    parts = [resized(picture[y1:y2, x1:x2], size) for (x1, y1), (x2, y2) in zip(first, end, strict=True)]
    return np.array(parts, np.uint8).reshape(len(boxes), size[1], size[0], 3)


class Embedder:
    """Appearance by a network of the user's choice, such as one trained for re-identification."""

    def __init__(self, name: str, device: str = "auto") -> None:
        checkpoint = find_checkpoint(name)
        self._size = checkpoint.crop_size or (USUAL_SIDE_PX, USUAL_SIDE_PX)
        self._network = load_network(checkpoint, "embedding", device)
        self(np.zeros((8, 8, 3), np.uint8), np.array([[0, 0, 8, 8]]))  # a model that cannot do this fails at once

    def __call__(self, picture: Array, boxes: Array) -> Array:
        """(N, EMBEDDING_LENGTH) for (N, 4) boxes."""
        if not len(boxes):
            return np.zeros((0, EMBEDDING_LENGTH), np.float32)
        features = self._network(crops(picture, boxes, self._size))[0]
        directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-9)
        return np.asarray(directions @ _projection(features.shape[1]), np.float32)


@cache
def _projection(length: int) -> Array:
    """A fixed random projection keeps distances roughly (Johnson and Lindenstrauss, 1984), and needs no fitting."""
    return np.random.default_rng(0).normal(0, EMBEDDING_LENGTH**-0.5, (length, EMBEDDING_LENGTH))
