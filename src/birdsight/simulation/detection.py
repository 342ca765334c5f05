"""What a simulated detector reports of a crowd.

A detector's mistakes, laid over exact outlines. `benchmarks/detector_faults.py` holds them beside real ones.
A pose model's joints: jittered, dropped, guessed where they are hidden, and now and then mirrored.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from birdsight.core import JOINT_NAMES, Array, Camera, Sightings
from birdsight.simulation.crowd import PART, RADIUS, Crowd, Figures
from birdsight.simulation.outlines import CLEAR, Outlines, near_view, outline
from birdsight.simulation.stage import Stage

NOBODY = -1
# Shares of an error's variance, and the seconds over which they change: posture, then clothes and background.
# The rest is new in every frame.
LASTING = ((0.2, 1.5), (0.55, 20.0))
SMALLEST = 0.06  # of the picture's shorter side: half of the people of this size are missed


@dataclass(frozen=True)
class Detector:
    jitter: tuple[float, float, float, float]  # of the left, top, right and bottom edge, in box heights
    margin: tuple[float, float, float, float]  # how far those edges lie outside the body
    shrinks: float  # logit of how far a box shrinks from the whole body to its visible part
    half_seen: float  # the share of a body in view at which half are found
    slips: float  # chance of a box with four times the jitter
    misses: float  # chance of missing anybody, however clear
    doubles: float  # chance of a second box on somebody in clear view
    fixtures: float  # mean number of things per camera that look like a person
    strays: float  # passing false boxes per frame
    # Logits of the scores of a clear view and of a false box, and their spread. None if every score is 1.
    scores: tuple[float, float, float] | None
    merges: float = 0.25  # chance that somebody who is missed widens the box of whoever hides them
    lowest_score: float = 0.3


DETECTORS = {
    # As DETR: finds nearly everybody with a score near 1, and adds many weak boxes.
    "confident": Detector(
        jitter=(0.024, 0.018, 0.024, 0.016),
        margin=(0.0, 0.0, 0.0, 0.014),
        shrinks=2.0,
        half_seen=0.15,
        slips=0.0,
        misses=0.002,
        doubles=0.32,
        fixtures=1.6,
        strays=0.1,
        scores=(7.0, -0.3, 1.7),
    ),
    # Between the other two, with scores that stay well below 1, as a pose model's do.
    "modest": Detector(
        jitter=(0.022, 0.016, 0.022, 0.016),
        margin=(0.02, 0.0, 0.02, 0.015),
        shrinks=0.0,
        half_seen=0.22,
        slips=0.02,
        misses=0.01,
        doubles=0.05,
        fixtures=0.8,
        strays=0.05,
        scores=(1.5, -0.6, 0.45),
    ),
    # Trained on whole bodies, hidden parts included, and cut at a threshold.
    "unscored": Detector(
        jitter=(0.038, 0.016, 0.038, 0.014),
        margin=(0.04, 0.0, 0.04, 0.018),
        shrinks=-3.0,
        half_seen=0.26,
        slips=0.05,
        misses=0.015,
        doubles=0.045,
        fixtures=0.5,
        strays=0.03,
        scores=None,
    ),
}


@dataclass(frozen=True, eq=False)
class Boxes:
    frame: Array
    boxes: Array
    score: Array
    source: Array  # row of the outlines, or NOBODY


def lasting_noise(rng: Generator, who: Array, time_s: Array, columns: int) -> Array:
    """(N, columns) standard normal noise, of which most changes only slowly for each `who`."""
    noise: Array = (
        rng.standard_normal((len(who), columns), np.float32) * (1 - sum(share for share, _ in LASTING)) ** 0.5
    )
    for share, lasts_s in LASTING:
        knots = rng.standard_normal((4093, columns), np.float32) * share**0.5
        position = time_s / lasts_s + who * 613.37
        knot = np.floor(position).astype(np.int64)
        angle = ((position - knot)[:, None] * np.pi / 2).astype(np.float32)
        knot %= len(knots)
        noise += knots[knot - 1] * np.cos(angle) + knots[knot] * np.sin(angle)
    return noise


def people_boxes(rng: Generator, detector: Detector, outlines: Outlines, times_s: Array, size: Array) -> Boxes:
    figures, hidden = outlines.figures, outlines.in_frame - outlines.in_view
    noise = lasting_noise(rng, figures.person, times_s[figures.instant], 7)
    boxes = outlines.whole + _sigmoid(detector.shrinks + 3 * noise[:, 4:5]) * (outlines.seen - outlines.whole)
    longer = np.maximum(boxes[:, 3] - boxes[:, 1], boxes[:, 2] - boxes[:, 0])

    # Being cut by the frame costs less than being hidden: nothing else claims those pixels.
    clarity = outlines.in_view / np.sqrt(np.maximum(outlines.in_frame, 0.15))
    evidence = (clarity - detector.half_seen) / 0.25 - 3 * (SMALLEST * size.min() / longer) ** 2 + noise[:, 5]
    found = (evidence > 0) & (rng.random(len(boxes)) > detector.misses)
    _merge(boxes, outlines, ~found & (rng.random(len(boxes)) < detector.merges))

    free = np.where((boxes > 0) & (boxes < np.tile(size, 2)), 1, 0.2)  # an edge on the frame's stays there
    error = noise[:, :4] * detector.jitter * (1 + hidden[:, None] * (1.5, 0.7, 1.5, 3.5))
    error[rng.random(len(error)) < detector.slips] *= 4
    boxes += free * longer[:, None] * (error + np.multiply(detector.margin, (-1, -1, 1, 1)))
    score = np.ones(len(boxes))
    if detector.scores:
        sure, doubt, spread = detector.scores
        score = _sigmoid(doubt + (sure - doubt) * np.clip(evidence / 3, 0, 1) ** 1.2 + spread / 2 * noise[:, 6])

    rows = np.flatnonzero(found)
    twice = rows[rng.random(len(rows)) < detector.doubles * (1 + 5 * hidden[rows])]
    second = boxes[twice] + longer[twice, None] * rng.normal(0, 0.04, (len(twice), 4))
    second[:, 3] -= (second[:, 3] - second[:, 1]) * np.maximum(rng.uniform(-0.6, 0.6, len(twice)), 0)
    source = np.concatenate([rows, twice])
    score = np.concatenate([score[rows], _false_scores(detector, rng.normal(-0.1, 0.9, len(twice)))])
    return Boxes(figures.instant[source], np.concatenate([boxes[rows], second]), score, source)


def false_boxes(rng: Generator, detector: Detector, outlines: Outlines, times_s: Array, size: Array) -> Boxes:
    """Things that stay in one place, and passing ones. Both look like a smallish person near where people go."""
    examples = outlines.whole[outlines.in_frame > 0.6]
    fixtures, strays = rng.poisson([detector.fixtures, detector.strays * len(times_s)]) * (len(examples) > 0)
    like = examples[rng.integers(max(len(examples), 1), size=fixtures + strays)]
    extent = (like[:, 2:] - like[:, :2]) * rng.uniform(0.35, 1.0, (len(like), 1))
    centre = (like[:, 2:] + like[:, :2]) / 2 + rng.normal(0, (0.15, 0.06), (len(like), 2)) * size
    shapes = np.column_stack([centre - extent / 2, centre + extent / 2])

    fixture, frame = np.divmod(np.arange(fixtures * len(times_s)), len(times_s))
    likeness = lasting_noise(rng, fixture, times_s[frame], 1)[:, 0] + rng.normal(-0.1, 0.7, fixtures)[fixture]
    fires = likeness > 0
    shape = np.concatenate([fixture[fires], fixtures + np.arange(strays)])
    frame = np.concatenate([frame[fires], rng.integers(len(times_s), size=strays)])
    boxes = shapes[shape] + extent[shape, 1:] * rng.normal(0, detector.jitter, (len(shape), 4))
    score = _false_scores(detector, np.concatenate([1.3 * likeness[fires] - 0.6, rng.normal(-0.3, 0.6, strays)]))
    return Boxes(frame, boxes, score, np.full(len(shape), NOBODY))


def _merge(boxes: Array, outlines: Outlines, missed: Array) -> None:
    """Widens the box of whoever hides a missed person of about their own size."""
    rows = np.flatnonzero(missed & (outlines.in_view > 0.1))
    hider, height = outlines.hider[rows].max(axis=1, initial=NOBODY), outlines.whole[:, 3] - outlines.whole[:, 1]
    alike = (hider >= 0) & (np.abs(np.log(height[rows] / height[hider])) < 0.35)
    rows, hider = rows[alike], hider[alike]
    boxes[hider, :2] = np.minimum(boxes[hider, :2], outlines.seen[rows, :2])
    boxes[hider, 2:] = np.maximum(boxes[hider, 2:], outlines.seen[rows, 2:])


def _false_scores(detector: Detector, deviation: Array) -> Array:
    return _sigmoid(detector.scores[1] + detector.scores[2] * deviation) if detector.scores else np.ones(len(deviation))


def _sigmoid(logit: Array) -> Array:
    share: Array = 1 / (1 + np.exp(-logit.astype(float)))
    return share


# For the nose, eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, as OpenPose has them.
_PER_KIND = (1, *[2] * 8)
JITTER = np.repeat([0.005, 0.005, 0.005, 0.009, 0.007, 0.008, 0.015, 0.011, 0.008], _PER_KIND)  # in statures
SCORE = np.repeat([0.88, 0.88, 0.87, 0.82, 0.85, 0.83, 0.67, 0.79, 0.78], _PER_KIND)
# The way that the nose, the eyes and the ears face, from straight ahead, and how far round from there they show.
FACE_DEG = np.array([0, 25, -25, 100, -100])
SHOWN_DEG = np.array([125, 110, 110, 115, 115])
MIRRORED = 0.03  # chance that the legs are taken for each other


def noisy_joints(rng: Generator, camera: Camera, outlines: Outlines, times_s: Array) -> Array:
    """(N + 1, 17, 3) for the outlines' rows. The last row is blank, for boxes that hold nobody."""
    figures, count = outlines.figures, len(JOINT_NAMES)
    pixels, clear = outlines.pixels[:, :count], outlines.hider[:, :count] == CLEAR
    bearing = np.angle(outlines.towards_m @ (1, 1j)) - figures.heading_rad
    noise = lasting_noise(rng, figures.person, times_s[figures.instant], 3 * count).reshape(-1, count, 3)
    # The far arm of somebody seen from the side is behind their body.
    clear[:, 7:11] &= np.sin(bearing)[:, None] * (1, -1, 1, -1) > -0.8
    shown = noise[..., 2] > np.where(clear, -1.8, 0.2)
    turned_deg = np.abs(np.angle(np.exp(1j * (bearing[:, None] - np.radians(FACE_DEG))), deg=True))
    shown[:, :5] &= turned_deg < SHOWN_DEG + 15 * noise[:, :5, 2]
    stature_px = outlines.radius_px[:, PART["chest"], None] / RADIUS[PART["chest"]]
    places = pixels + (JITTER * stature_px * np.where(clear, 1, 3))[..., None] * noise[..., :2]
    shown &= ((places >= 0) & (places <= camera.image_size)).all(axis=2)
    score = np.clip(np.where(clear, SCORE + 0.07 * noise[..., 2], 0.2 + 0.2 * noise[..., 2]), 0.05, 1)
    joints = np.where(shown[..., None], np.dstack([places.round(2), score.round(4)]), (np.nan, np.nan, 0))
    mirrored = rng.random(len(joints)) < MIRRORED
    joints[mirrored, 13:] = joints[mirrored][:, [14, 13, 16, 15]]
    return np.concatenate([joints, np.full((1, count, 3), (np.nan, np.nan, 0))])


THINNEST_PX = 3


def sightings_of(rng: Generator, stage: Stage, crowd: Crowd, detector: Detector, joints: bool) -> Sightings:
    own_times_s = [recorder.own_times_s(stage.duration_s) for recorder in stage.recorders]
    parts, first_frame = [], 0
    for recorder in stage.recorders:
        takes = [
            (camera, outline(camera, near_view(camera, crowd, times_s), stage.walls_m), times_s)
            for camera, times_s, _ in recorder.takes(stage.duration_s)
            if len(times_s)
        ]
        # A driving camera has a take for each frame. Its faults last longer than that, and no false box stays put.
        own = (
            replace(detector, fixtures=0, strays=detector.strays + detector.fixtures / 4)
            if recorder.route
            else detector
        )
        for camera, outlines, times_s in [_as_one(takes)] if recorder.route else takes:
            parts.append(detect(rng, own, camera, outlines, times_s, joints))
            parts[-1]["frame"] += first_frame
            first_frame += len(times_s)
    columns: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Sightings(
        tuple(recorder.camera.name for recorder in stage.recorders),
        np.array([recorder.camera.image_size for recorder in stage.recorders]),
        np.repeat(np.arange(len(own_times_s)), [len(times) for times in own_times_s]),
        np.concatenate(own_times_s),
        **columns,
    )


def _as_one(takes: list[tuple[Camera, Outlines, Array]]) -> tuple[Camera, Outlines, Array]:
    cameras, outlines, times_s = zip(*takes, strict=True)
    rows, frames = (np.cumsum([0, *counts]) for counts in ([len(each.whole) for each in outlines], map(len, times_s)))
    figures = [replace(each.figures, instant=each.figures.instant + frames[k]) for k, each in enumerate(outlines)]
    shifted = [replace(each, hider=each.hider + rows[k] * (each.hider >= 0)) for k, each in enumerate(outlines)]
    joined = Figures(*(np.concatenate([getattr(each, field.name) for each in figures]) for field in fields(Figures)))
    columns = (np.concatenate([getattr(each, field.name) for each in shifted]) for field in fields(Outlines)[1:])
    return cameras[len(cameras) // 2], Outlines(joined, *columns), np.concatenate(times_s)


def detect(
    rng: Generator, detector: Detector, camera: Camera, outlines: Outlines, times_s: Array, joints: bool = False
) -> dict[str, Array]:
    """One camera's columns of `Sightings`, by frame."""
    size, posing = np.array(camera.image_size), rng.spawn(1)[0]
    true, false = (make(rng, detector, outlines, times_s, size) for make in (people_boxes, false_boxes))
    frame, score = np.concatenate([true.frame, false.frame]), np.concatenate([true.score, false.score])
    boxes = np.clip(np.concatenate([true.boxes, false.boxes]), 0, np.tile(size, 2))
    rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] >= THINNEST_PX).all(axis=1) & (score >= detector.lowest_score))
    rows = rows[np.argsort(frame[rows] + rng.random(len(rows)))]  # the order within a frame must tell nothing
    source = np.concatenate([true.source, false.source])[rows]
    columns = {"frame": frame[rows], "boxes": boxes[rows].round(2), "score": score[rows].round(4)}
    columns["person_id"] = np.append(outlines.figures.person, NOBODY)[source]
    if joints:
        columns["joints"] = noisy_joints(posing, camera, outlines, times_s)[source]
    return columns
