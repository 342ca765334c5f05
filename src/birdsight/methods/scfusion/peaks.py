"""People from a scene model's maps, and where the cameras would see them.

A scene model's peaks, through the one tracker: instant by instant, and again with hindsight.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.special import expit, logit

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, Tracks, box_intersections
from birdsight.fusion import LESSON_S, LookModel
from birdsight.methods.scfusion.model import CENTRE, FACING, MOTION, OFFSET, Grid
from birdsight.tracking import Hindsight, Tracker, follow_instant, join_tracks, point_fixes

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
    hidden = (box_intersections(boxes, boxes) * (range_m < range_m[:, None])).sum(axis=1) / _areas(boxes)
    return who, boxes, in_frame[who] * (1 - hidden).clip(0)


def feet_of(boxes: Array) -> Array:
    return np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, 3]])


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


PEAK_SHARPNESS = 3.0  # the focal loss trains scores to be about this many times too timid, in log odds
SUREST_PEAK = 4.0  # in log odds
FACING_TRUST = 0.5  # a model is surer of headings on the instants that it learnt from than it should be elsewhere


class Views(NamedTuple):
    """What the cameras show of an instant's peaks: one row for each peak in each picture."""

    peak: Array
    camera: Array
    appearance: Array
    weight: Array  # a box that is cut, or partly somebody else, says little

    @classmethod
    def concatenate(cls, parts: Sequence["Views"]) -> "Views":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Step(NamedTuple):
    """What hindsight needs of one instant."""

    time_s: float
    fixes: Array
    keys: Array  # of the track that took each fix
    views: Views


class Follower:
    """A peak whose score is `threshold` has even odds."""

    def __init__(self, threshold: float) -> None:
        self._threshold, self._tracker = threshold, Tracker()
        self._looks: LookModel | None = None
        self._lessons: list[Views] = []  # with people's numbers in place of the peaks
        self._lesson_s = -math.inf

    def update(self, time_s: float, peaks: Array, views: Views) -> tuple[Tracks, Step]:
        odds = peaks["score"] / (1 - peaks["score"] + 1e-9) * (1 - self._threshold) / self._threshold
        fixes = point_fixes(peaks["xy_m"], np.minimum(PEAK_SHARPNESS * np.log(odds), SUREST_PEAK))
        fixes["facing"][:, 0] = FACING_TRUST * peaks["facing"]
        if self._looks:
            self._looks.describe(fixes, views.appearance, views.camera, views.peak, views.weight)
        track = follow_instant(self._tracker, time_s, fixes, peaks["motion_m"])
        people, keys = self._tracker.people(fixes), self._tracker.tracks["key"][track]
        self._lessons.append(views._replace(peak=self._tracker.labels(track)[0][views.peak]))
        if time_s >= self._lesson_s:
            lesson, self._lessons, self._lesson_s = Views.concatenate(self._lessons), [], time_s + LESSON_S
            self._looks = self._looks or LookModel(views.appearance.shape[1])
            if (change := _learn(self._looks, lesson, lesson.peak)) is not None:
                self._tracker.change_looks(change, self._looks.spread)
        return people, Step(time_s, fixes, keys, views)

    def hindsight(self, steps: Sequence[Step]) -> Tracks:
        """From all that `update` gave. Looks are learnt anew, from the whole."""
        counts, times_s = [len(each.fixes) for each in steps], np.array([each.time_s for each in steps])
        if not sum(counts):
            return join_tracks([])
        instant, fixes = np.repeat(np.arange(len(steps)), counts), np.concatenate([each.fixes for each in steps])
        firsts = np.cumsum(counts) - counts
        views = Views.concatenate(
            [each.views._replace(peak=each.views.peak + first) for each, first in zip(steps, firsts, strict=True)]
        )
        fixes["look_weight"] = 0  # each is in the metric of its own time
        draft = Hindsight(times_s, instant, fixes, np.concatenate([each.keys for each in steps]), self._tracker.habits)
        looks = LookModel(views.appearance.shape[1])
        _learn(looks, views, draft.labels(LESSON_S)[0][views.peak])
        looks.describe(fixes, views.appearance, views.camera, views.peak, views.weight)
        draft.habits["look_spread"] = looks.spread
        return Hindsight(times_s, instant, fixes, draft.path, draft.habits).tracks()


def _learn(looks: LookModel, views: Views, person: Array) -> Array | None:
    use = (person >= 0) & (views.weight > 0)
    return looks.learn(views.appearance[use], views.camera[use], person[use], views.weight[use]) if use.any() else None
