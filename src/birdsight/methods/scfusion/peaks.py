"""Peak extraction, as in CenterNet: a scene model's heat map becomes floor points for the tracker, and boxes."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.special import expit, logit

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, box_intersections
from birdsight.mapper import Crops, Points
from birdsight.measurement import GIRTH
from birdsight.methods.scfusion.model import CENTRE, FACING, MOTION, OFFSET, Grid

PEAK = np.dtype(
    [
        ("xy_m", "f8", (2,)),
        ("score", "f8"),
        ("motion_m", "f8", (2,)),  # to where they were at the instant before; NaN where unknown
        ("facing", "c16"),  # x + iy, as long as it is sure: a von Mises concentration
    ]
)
APART_M = 0.3  # two bodies' centres are never closer
LEAST_IN_FRAME = 0.3  # of a body's box, for the camera to count as seeing it
PEAK_SHARPNESS = 3.0  # the focal loss trains scores to be about this many times too timid, in log odds
MOST_PEAK_LOG_ODDS = 4.0  # as for a box in fusion
FACING_TEMPERING = 0.5  # a model is surer of headings on the instants that it learnt from than it should be elsewhere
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


def peak_points(peaks: Array, threshold: float, crops: Sequence[Crops] = ()) -> Points:
    """What the tracker takes. A peak whose score is `threshold` has even odds."""
    odds = peaks["score"] / (1 - peaks["score"] + 1e-9) * (1 - threshold) / threshold
    log_odds = np.minimum(PEAK_SHARPNESS * np.log(odds), MOST_PEAK_LOG_ODDS)
    points = Points.of(peaks["xy_m"], log_odds, crops, peaks["motion_m"])
    points.fused.detections["facing"][:, 0] = FACING_TEMPERING * peaks["facing"]
    return points


def boxes_in_view(camera: Camera, xy_m: Array) -> tuple[Array, Array, Array]:
    """Which of the people are in the picture, their boxes, and the share of each that is neither cut nor hidden."""
    assert camera.world_from_camera is not None
    ends_m = np.zeros((2, len(xy_m), 3))
    ends_m[..., :2], ends_m[1, :, 2] = xy_m, ASSUMED_STATURE_M
    ends = camera.project(ends_m)
    reach = np.linalg.norm(ends[1] - ends[0], axis=1, keepdims=True) * (GIRTH, 0.0)
    whole = np.hstack([ends.min(axis=0) - reach, ends.max(axis=0) + reach])
    boxes = whole.clip(0, np.tile(camera.image_size, 2))
    in_frame = _areas(boxes) / (_areas(whole) + 1e-9)
    who = np.flatnonzero(in_frame > LEAST_IN_FRAME)
    boxes, range_m = boxes[who], np.linalg.norm(xy_m[who] - camera.world_from_camera[:2, 3], axis=1)
    hidden = (box_intersections(boxes, boxes) * (range_m < range_m[:, None])).sum(axis=1) / _areas(boxes)
    return who, boxes, in_frame[who] * (1 - hidden).clip(0)


def feet_of(boxes: Array) -> Array:
    return np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]])


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
