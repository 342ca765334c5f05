"""What a box's picture says about who is in it and which way they face. The scene later teaches what matters.

Colours and edges, measured directly: a hundredth of the cost of a network, and no download.
"""

import cv2
import numpy as np

from birdsight.core import Array

WIDTH, HEIGHT = 32, 64  # every box is resampled to this
STRIPES = 8
CELL = 8
ORIENTATIONS = 6
HEAD_ROWS, HEAD_CELL = 16, 4

# People are in the middle of their boxes, and narrowest at the head.
_ACROSS = (np.arange(WIDTH) + 0.5) / WIDTH - 0.5
_SPREAD = np.interp(np.arange(HEIGHT) / HEIGHT, [0.1, 0.2, 0.5, 1.0], [0.11, 0.17, 0.17, 0.2])
BODY = np.exp(-0.5 * (_ACROSS / _SPREAD[:, None]) ** 2).reshape(STRIPES, -1).astype(np.float32)
BODY /= BODY.sum(axis=1, keepdims=True)


def describe(picture: Array, boxes: Array) -> tuple[Array, Array]:
    """An RGB picture and (N, 4) boxes → (N, D) appearance and (N, P) pose features, as float16."""
    lab, count = _lab_crops(picture, boxes), len(boxes)
    return _colours(lab)[:count].astype(np.float16), _shapes(lab)[:count].astype(np.float16)


def colours(picture: Array, boxes: Array) -> Array:
    """The appearance alone."""
    return _colours(_lab_crops(picture, boxes))[: len(boxes)].astype(np.float16)


def colour_distance(one: Array, other: Array) -> Array:
    """(N,) between two sets of `colours`, by the stripes' means: a picture's sharpness does not change those."""
    means = (one.astype(np.float32) - other).reshape(len(one), STRIPES, -1)[..., :3] * (1, 0.25, 0.25)
    return np.asarray(np.sqrt((means**2).sum(axis=2).mean(axis=1)))


def _lab_crops(picture: Array, boxes: Array) -> Array:
    crops = np.concatenate([_crop(picture, box) for box in boxes] or [np.zeros((HEIGHT, WIDTH, 3), np.uint8)])
    lab: Array = cv2.cvtColor(crops, cv2.COLOR_RGB2LAB).astype(np.float32)
    return np.asarray((lab - np.array([0, 128, 128], np.float32)) / np.array([100, 20, 20], np.float32))


def _crop(picture: Array, box: Array) -> Array:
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
    shade = (BODY * np.log(stripes[..., 0] + 0.1)).sum(axis=2, keepdims=True)
    mean[..., 1:] = np.arcsinh(4 * mean[..., 1:]) / 2  # most clothes are nearly grey
    return np.concatenate([mean, np.log(spread + 0.05), shade], axis=2).reshape(len(stripes), -1)


def _pool(image: Array, cell: int) -> Array:
    """The means of square cells of a stack of crops, as (N, rows, columns, channels)."""
    pooled = cv2.resize(image, (WIDTH // cell, len(image) // cell), interpolation=cv2.INTER_AREA)
    return pooled.reshape(len(image) // HEIGHT, HEIGHT // cell, WIDTH // cell, -1)


def _shapes(lab: Array) -> Array:
    """Histograms of edge directions over the body, and the layout of light and colour round the head."""
    light: Array = np.sqrt(lab[..., 0]).reshape(-1, HEIGHT, WIDTH)
    down, across = np.gradient(light, axis=(1, 2))
    strength, angle = cv2.cartToPolar(across.reshape(-1, WIDTH), down.reshape(-1, WIDTH))
    position = angle.ravel() * np.float32(ORIENTATIONS / np.pi)
    lower = position.astype(np.int64)
    upper_share = strength.ravel() * (position - lower)
    row, column = np.arange(len(lab))[:, None] // CELL, np.arange(WIDTH) // CELL
    first = ((row * (WIDTH // CELL) + column) * ORIENTATIONS).ravel()
    size = strength.size // CELL**2 * ORIENTATIONS
    edges = np.bincount(first + lower % ORIENTATIONS, strength.ravel() - upper_share, size)
    edges += np.bincount(first + (lower + 1) % ORIENTATIONS, upper_share, size)
    edges = edges.reshape(len(light), -1, ORIENTATIONS)
    totals = edges.sum(axis=2, keepdims=True)
    edges = np.sqrt(edges / (totals + 0.5 * totals.mean(axis=1, keepdims=True) + 1e-3))
    head = _pool(lab, HEAD_CELL)[:, : HEAD_ROWS // HEAD_CELL, 1:-1, :2]
    head = head - head.mean(axis=(1, 2), keepdims=True)
    return np.concatenate([edges.reshape(len(light), -1), 0.4 * head.reshape(len(light), -1)], axis=1)
