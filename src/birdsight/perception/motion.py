"""The motion gate, which spares the detector the pictures that have not changed, and the background's motion.

The gate is frame differencing on cells of pixels, with a mask for a burnt-in clock. The background's motion, which
tells how the camera turned, is pyramidal Lucas-Kanade flow (Bouguet, 2000) on a grid, and a RANSAC homography.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from birdsight.core import Array

CELL_PX = 8  # of the detector's input, in which a small person covers some twenty cells
# Set by hand. On terrace, 30 % more or less of the next four changes the verdict on one frame in 120 at most.
CLEAR_LEVELS = 8.0  # a cell's mean moves less than this, out of 255, from noise and compression
CLEAR_SHARE = 0.2  # of the picture's own contrast, where that is less, as at night
# A lower patch, such as a far car, is nobody whom the detector could find. Many may be parts of somebody faint.
LOWEST_CELLS, FEWEST_CELLS = 3, 12
LONGEST_UNSEEN_S = 5.0  # bounds the harm of a change too faint to notice

CLOCK_SEARCH_S, CLOCK_SEARCH_RATE_HZ = 8.0, 4.0  # so much footage shows whether a clock is burnt into it
FEWEST_TICKS, FEWEST_FRAMES = 4, 21  # small digits do not all differ clearly from the next
TICK_GAPS_S = (0.6, 1.4)  # one second, as footage of at least three frames a second shows it
TALLEST_DIGIT = 0.1  # of the picture's height

BLANK_ROWS, BLANK_SHADES, CAPTION_SHARE = 24, 10, 0.05  # the rows that are sampled, and the greys that noise spans

FLOW_GAP_S = 1.5  # between frames further apart, the background cannot be followed
FLOW_SIDE_PX = 320  # the long side of the picture that is followed. The pixels below are of that picture
# A grid, since corners would crowd on to people and on to a burnt-in clock.
POINTS = np.array([(x, y) for x in np.linspace(0.06, 0.94, 14) for y in np.linspace(0.06, 0.94, 10)], np.float32)
STILL_PX, STILL_SHARE = 0.25, 0.25  # if that share of the points stays put, the rest are people
INLIER_PX, FEWEST_INLIERS, INLIER_SHARE = 1.5, 20, 0.4  # of RANSAC
UNKNOWN, STILL = np.full(9, np.nan), np.eye(3).ravel()

Patch = tuple[int, int, int, int]  # left, top, right and bottom, in cells


class GatedFrame(NamedTuple):
    time_s: float
    picture: Array
    changed: bool
    motion: Array  # (9,) the homography of the background, from the frame before
    before_s: float  # that frame's time, or -inf


class MotionGate:
    """Compares each picture with the last that counted as changed, so that slow changes add up.

    The first picture after each multiple of `unseen_s` counts too, so what comes later does not depend on what came
    before.
    """

    def __init__(
        self, input_size: tuple[int, int], ignored: Sequence[Patch] = (), unseen_s: float = LONGEST_UNSEEN_S
    ) -> None:
        self.input_size, self.ignored, self._unseen_s = input_size, ignored, unseen_s
        self._cells: Array = np.zeros(0)
        self._period = self._last_s = -np.inf
        self._flow = BackgroundFlow()
        self._skipped: Array | None = None  # the last picture, if the flow has not had it

    def __call__(self, time_s: float, picture: Array) -> GatedFrame:
        changed, motion, before_s = self.has_changed(time_s, picture), STILL, self._last_s
        if changed:
            if self._skipped is not None:
                self._flow = BackgroundFlow()
                self._flow(self._skipped)
            motion = self._flow(picture)
        self._skipped, self._last_s = None if changed else picture, time_s
        is_lost = changed and time_s - before_s > FLOW_GAP_S
        return GatedFrame(time_s, picture, changed, UNKNOWN if is_lost else motion, before_s)

    def over(self, frames: Iterable[tuple[float, Array]], start_s: float = -np.inf) -> Iterator[GatedFrame]:
        """From rising times and RGB pictures. Those before `start_s` only show how the background moved since."""
        for time_s, picture in frames:
            if time_s >= start_s:
                yield self(time_s, picture)
            else:
                self._skipped, self._last_s = picture, time_s

    def has_changed(self, time_s: float, picture: Array) -> bool:
        cells, period = _cells(picture, self.input_size), time_s // self._unseen_s
        if period == self._period:
            clear = _differing(cells, self._cells)
            for left, top, right, bottom in self.ignored:
                clear[top:bottom, left:right] = False
            if clear.sum() < FEWEST_CELLS and _patches(clear)[1][:, 3].max(initial=0) < LOWEST_CELLS:
                return False
        self._cells, self._period = cells, period
        return True


def clock_patches(frames: Iterable[tuple[float, Array]], input_size: tuple[int, int]) -> tuple[Patch, ...]:
    """The seconds of burnt-in clocks: small patches that change once a second and are still in between."""
    seen = [(time_s, _cells(picture, input_size)) for time_s, picture in frames]
    if len(seen) < FEWEST_FRAMES:
        return ()
    changes: Array = np.array([_differing(after, before) for (_, before), (_, after) in pairwise(seen)])
    times_s, rows = np.array([time_s for time_s, _ in seen[1:]]), changes.shape[1]
    # No one cell differs between all digits, so cells that touch are judged together.
    labels, extents = _patches(np.asarray(changes.any(axis=0)))
    patches = []
    for label, (left, top, width, height) in enumerate(extents.tolist(), 1):
        gaps_s = np.diff(times_s[changes[:, labels == label].any(axis=1)])
        ticks = len(gaps_s) + 1 >= FEWEST_TICKS and TICK_GAPS_S[0] <= gaps_s.min() <= TICK_GAPS_S[1]
        if ticks and max(height, width / 2) <= TALLEST_DIGIT * rows + 1:  # the tens are to the left
            patches.append((max(left - height - 1, 0), max(top - 1, 0), left + width + 1, top + height + 1))
    return tuple(patches)


def _patches(cells: Array) -> tuple[Array, Array]:
    """Each cell's patch, numbered from 1, and (P, 4) their left, top, width and height."""
    _, labels, extents, _ = cv2.connectedComponentsWithStats(cells.astype(np.uint8))
    return labels, extents[1:, :4]


def _cells(picture: Array, input_size: tuple[int, int]) -> Array:
    across, down = input_size[0] // CELL_PX, input_size[1] // CELL_PX
    # Sampling and then averaging by a whole factor is ten times quicker than averaging every pixel.
    sampled = cv2.resize(picture, (4 * across, 4 * down), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(sampled, (across, down), interpolation=cv2.INTER_AREA).astype(np.float32)


def _differing(cells: Array, before: Array) -> Array:
    return np.asarray((np.abs(cells - before) > min(CLEAR_LEVELS, CLEAR_SHARE * float(cells.std()))).any(axis=2))


class BackgroundFlow:
    def __init__(self) -> None:
        self._last: Array | None = None

    def __call__(self, picture: Array) -> Array:
        """(9,) the homography from the last picture's pixels to this one's; NaN where that cannot be told."""
        image_size = picture.shape[1::-1]
        width, height = (max(round(FLOW_SIDE_PX / max(image_size) * side), 16) for side in image_size)
        if image_size[0] > 2 * width:
            picture = cv2.resize(picture, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
        grey = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (width, height))  # halving averages
        last, self._last = self._last, grey
        if last is None:
            return UNKNOWN
        points = POINTS * np.array([width, height], np.float32)
        # Most cameras are fixed, and a quick look at a few points shows it.
        before, after = _followed(last, grey, few := points[::3], 0, 3)
        if (np.linalg.norm(after - before, axis=1) < STILL_PX).sum() > STILL_SHARE * len(few):
            return STILL
        before, after = _followed(last, grey, points, 4, 12)
        if len(before) < FEWEST_INLIERS:
            return UNKNOWN
        if (np.linalg.norm(after - before, axis=1) < STILL_PX).mean() > STILL_SHARE:
            return STILL
        warp, inliers = cv2.findHomography(before, after, cv2.RANSAC, INLIER_PX, maxIters=200)
        if warp is None or inliers.sum() < max(FEWEST_INLIERS, INLIER_SHARE * len(before)):
            return UNKNOWN
        small_from_whole = np.diag([*np.divide((width, height), image_size), 1])
        return np.ravel(np.linalg.inv(small_from_whole) @ warp @ small_from_whole)


def _followed(last: Array, grey: Array, points: Array, levels: int, steps: int) -> tuple[Array, Array]:
    ending = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 0.01
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        last, grey, points.copy(), points.copy(), winSize=(15, 15), maxLevel=levels, criteria=ending
    )
    return points[found[:, 0] > 0], moved[found[:, 0] > 0]


def is_blank(picture: Array) -> bool:
    """Whether it is all of one shade, but for a caption: the lens is covered, the room is dark, or the signal lost."""
    step = max(len(picture) // BLANK_ROWS, 1)
    shades = np.sort(picture[step // 2 :: step, step // 2 :: step, 1], axis=None)
    spared = int(CAPTION_SHARE * len(shades))
    return bool((shades[len(shades) - spared - 1 :] - shades[: spared + 1]).min() <= BLANK_SHADES)
