"""A detector's mistakes, laid over exact outlines."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from birdsight.core import Array
from birdsight.simulation.outlines import Outlines

LASTING_S = 1.0  # how long the slow part of an error stays alike
NOBODY = -1


@dataclass(frozen=True)
class Detector:
    jitter: tuple[float, float, float, float] = (0.025, 0.015, 0.025, 0.022)  # of each edge, in box heights
    half_seen: float = 0.35  # the share of a body in view at which half are found
    misses: float = 0.02  # of people in clear view
    merges: float = 0.25  # chance that somebody half hidden and missed widens the box of who hides them
    doubles: float = 0.1  # chance of a second box
    fixtures: float = 1.5  # mean number of things per camera that look like a person
    strays: float = 0.05  # passing false boxes per frame
    sure: float = 5.0  # logit of a clear view's score; infinite if the detector gives no scores
    doubt: float = 0.0  # mean logit of a false box's score
    lowest_score: float = 0.3


DETECTORS = {
    "confident": Detector(),
    "modest": Detector(sure=1.7, doubt=-0.6, doubles=0.03, fixtures=0.7, lowest_score=0.25),
    "unscored": Detector(sure=np.inf, half_seen=0.45, doubles=0.02, fixtures=0.4, strays=0.02),
}


@dataclass(frozen=True, eq=False)
class Boxes:
    frame: Array
    boxes: Array
    score: Array
    source: Array  # row of the outlines, or NOBODY


def lasting_noise(rng: Generator, who: Array, time_s: Array, columns: int, lasting: float) -> Array:
    """(N, columns) standard normal noise, of whose variance the share `lasting` changes only slowly for each `who`."""
    knots = rng.standard_normal((8191, columns))
    position = time_s / (1.5 * LASTING_S) + who * 613.37
    knot = np.floor(position).astype(np.int64)
    angle = (position - knot)[:, None] * np.pi / 2
    slow = knots[knot % len(knots)] * np.cos(angle) + knots[(knot + 1) % len(knots)] * np.sin(angle)
    noise: Array = np.sqrt(lasting) * slow + np.sqrt(1 - lasting) * rng.standard_normal(slow.shape)
    return noise


def _sigmoid(logit: Array) -> Array:
    return 1 / (1 + np.exp(-logit))


def people_boxes(
    rng: Generator, detector: Detector, outlines: Outlines, times_s: Array, size: tuple[int, int]
) -> Boxes:
    figures, in_view = outlines.figures, outlines.in_view
    noise = lasting_noise(rng, figures.person, times_s[figures.instant], 7, lasting=0.5)
    # A detector completes a partly hidden person at some times and boxes only the visible part at others.
    shrunk = _sigmoid(2.5 * noise[:, 4:5] - 0.5)
    boxes = outlines.whole + shrunk * (outlines.seen - outlines.whole)
    height = boxes[:, 3] - boxes[:, 1]
    longer = np.maximum(height, boxes[:, 2] - boxes[:, 0])
    small = np.maximum(0.045 * min(size) / longer, 0) ** 3
    evidence = (in_view - detector.half_seen) / 0.14 - 2 * small + noise[:, 5]
    found = (evidence > 0) & (rng.random(len(boxes)) > detector.misses)

    hider = outlines.hider.max(axis=1)
    merged = np.flatnonzero(~found & (in_view > 0.1) & (hider >= 0) & (rng.random(len(boxes)) < detector.merges))
    merged = merged[np.abs(np.log(height[merged] / height[hider[merged]])) < 0.35]
    boxes[hider[merged], :2] = np.minimum(boxes[hider[merged], :2], outlines.seen[merged, :2])
    boxes[hider[merged], 2:] = np.maximum(boxes[hider[merged], 2:], outlines.seen[merged, 2:])

    hidden = outlines.in_frame - in_view
    spread = (longer * (1 + 1.5 * hidden))[:, None] * detector.jitter
    boxes += np.where((boxes > 0) & (boxes < np.tile(size, 2)), 1, 0.2) * spread * noise[:, :4]
    logit = detector.sure * (np.minimum(evidence / 4, 1.1) + 0.15 * noise[:, 6] + 0.1) if detector.sure < np.inf else 99

    rows = np.flatnonzero(found)
    twice = rows[rng.random(len(rows)) < detector.doubles * (0.5 + 3 * hidden[rows])]
    second = boxes[twice] + longer[twice, None] * rng.normal(0, 0.05, (len(twice), 4))
    second[:, 3] -= height[twice] * rng.uniform(0, 0.5, len(twice)) * (rng.random(len(twice)) < 0.5)
    source = np.concatenate([rows, twice])
    score = np.concatenate(
        [_sigmoid(np.broadcast_to(logit, len(boxes))[rows]), _false_scores(rng, detector, len(twice))]
    )
    return Boxes(figures.instant[source], np.concatenate([boxes[rows], second]), score, source)


def _false_scores(rng: Generator, detector: Detector, count: int) -> Array:
    return _sigmoid(rng.normal(detector.doubt, detector.sure / 5, count)) if detector.sure < np.inf else np.ones(count)


def false_boxes(rng: Generator, detector: Detector, outlines: Outlines, times_s: Array, size: tuple[int, int]) -> Boxes:
    """Things that stay in one place, and passing ones. Both look like a smallish person near where people go."""
    examples = outlines.whole[outlines.in_frame > 0.6]
    fixtures, strays = rng.poisson([detector.fixtures, detector.strays * len(times_s)]) * (len(examples) > 0)
    like = examples[rng.integers(max(len(examples), 1), size=fixtures + strays)]
    extent = (like[:, 2:] - like[:, :2]) * rng.uniform(0.35, 1.0, (len(like), 1))
    centre = (like[:, 2:] + like[:, :2]) / 2 + rng.normal(0, (0.15, 0.06), (len(like), 2)) * size
    shapes = np.column_stack([centre - extent / 2, centre + extent / 2])

    fixture, frame = np.divmod(np.arange(fixtures * len(times_s)), len(times_s))
    fires = (
        lasting_noise(rng, fixture, times_s[frame] / 3, 1, lasting=0.6)[:, 0] > rng.normal(0.3, 0.8, fixtures)[fixture]
    )
    shape = np.concatenate([fixture[fires], fixtures + np.arange(strays)])
    frame = np.concatenate([frame[fires], rng.integers(len(times_s), size=strays)])
    boxes = shapes[shape] + extent[shape, 1:] * rng.normal(0, detector.jitter, (len(shape), 4))
    return Boxes(frame, boxes, _false_scores(rng, detector, len(shape)), np.full(len(shape), NOBODY))
