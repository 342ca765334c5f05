"""People from a scene model's maps, and where the cameras would see them."""

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.special import expit, logit

from birdsight.core import ASSUMED_STATURE_M, Array, Camera
from birdsight.networks.scene.design import CENTRE, FACING, MOTION, OFFSET, Grid

PEAK = np.dtype(
    [
        ("xy_m", "f8", (2,)),
        ("score", "f8"),
        ("motion_m", "f8", (2,)),  # to where they were at the instant before; NaN where unknown
        ("facing", "c16"),  # x + iy, as long as it is sure: a von Mises concentration
    ]
)
APART_M = 0.3  # two bodies' centres are never closer
BODY_WIDTH = 0.3  # in statures
LEAST_IN_FRAME = 0.3
AROUND = np.array([(column, row) for row in (-1, 0, 1) for column in (-1, 0, 1)])


def find_peaks(outputs: Array, grid: Grid, least_score: float) -> Array:
    """The 3×3 maxima of the decoder's (OUTPUTS, rows, columns), the highest first. Each cell round one has a say."""
    centre = outputs[CENTRE]
    row, column = np.nonzero((centre == maximum_filter(centre, 3)) & (centre > logit(least_score)))
    order = np.argsort(-centre[row, column], kind="stable")
    row, column = row[order], column[order]
    cells = (np.column_stack([column, row])[:, None] + AROUND).clip(0, (grid.columns - 1, grid.rows - 1))
    said = np.moveaxis(outputs[:, cells[..., 1], cells[..., 0]], 0, -1)
    said[..., OFFSET] += cells
    weight = expit(said[..., CENTRE, None])
    mean = (said * weight).sum(axis=1) / weight.sum(axis=1)
    peaks = np.zeros(len(row), PEAK)
    peaks["xy_m"], peaks["score"] = grid.places(mean[:, OFFSET]), expit(centre[row, column])
    peaks["motion_m"], peaks["facing"] = mean[:, MOTION], mean[:, FACING] @ (1, 1j)
    places = peaks["xy_m"] @ (1, 1j)
    return np.asarray(peaks[~np.tril(np.abs(places[:, None] - places) < APART_M, -1).any(axis=1)])


def boxes_in_view(camera: Camera, xy_m: Array) -> tuple[Array, Array, Array]:
    """Which of the people are in the picture, their boxes, and the share of each that is neither cut nor hidden."""
    assert camera.world_from_camera is not None
    ends_m = np.zeros((2, len(xy_m), 3))
    ends_m[..., :2], ends_m[1, :, 2] = xy_m, ASSUMED_STATURE_M
    ends = camera.project(ends_m)
    reach = np.linalg.norm(ends[1] - ends[0], axis=1, keepdims=True) * (BODY_WIDTH / 2, 0.0)
    whole = np.hstack([ends.min(axis=0) - reach, ends.max(axis=0) + reach])
    boxes = whole.clip(0, np.tile(camera.image_size, 2))
    in_frame = _areas(boxes) / (_areas(whole) + 1e-9)
    who = np.flatnonzero(in_frame > LEAST_IN_FRAME)
    boxes, range_m = boxes[who], np.linalg.norm(xy_m[who] - camera.world_from_camera[:2, 3], axis=1)
    hidden = (_shared(boxes, boxes) * (range_m < range_m[:, None])).sum(axis=1) / _areas(boxes)
    return who, boxes, in_frame[who] * (1 - hidden).clip(0)


def overlaps(boxes: Array, others: Array) -> Array:
    """(N, M) intersection over union."""
    shared = _shared(boxes, others)
    return np.asarray(shared / (_areas(boxes)[:, None] + _areas(others) - shared + 1e-9))


def feet_of(boxes: Array) -> Array:
    return np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]])


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def _shared(boxes: Array, others: Array) -> Array:
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return np.asarray(sides.clip(0).prod(axis=2))
