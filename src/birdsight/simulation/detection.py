"""The sensor models: a detector's boxes, a pose model's joints and a robot's wheel odometry, with their errors.

Errors are laid over exact silhouettes, and are correlated in time. `benchmarks/detector_faults.py` holds them beside
those of real detectors.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from birdsight.core import JOINT_NAMES, Array, Camera, Sightings, pose_angles
from birdsight.simulation.crowd import PART, RADIUS, Crowd, Pedestrians
from birdsight.simulation.presets import Scenario
from birdsight.simulation.silhouettes import CLEAR, Silhouettes, in_frustum, project_people

NOBODY, NO_BOXES = -1, np.empty((0, 4))
# Shares of an error's variance, and the seconds over which they change: posture, then clothes and background.
# The rest is new in every frame.
NOISE_CORRELATION = ((0.2, 1.5), (0.55, 20.0))
SMALLEST = 0.06  # of the picture's shorter side: half of the people of this size are missed
MERGED = 0.25  # chance that somebody who is missed widens the box of whoever hides them
LOWEST_SCORE, THINNEST_PX = 0.3, 3  # of a box that is reported

# For the nose, eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, as OpenPose has them.
_PER_KIND = (1, *[2] * 8)
JITTER = np.repeat([0.005, 0.005, 0.005, 0.009, 0.007, 0.008, 0.015, 0.011, 0.008], _PER_KIND)  # in statures
SCORE = np.repeat([0.88, 0.88, 0.87, 0.82, 0.85, 0.83, 0.67, 0.79, 0.78], _PER_KIND)
# The way that the nose, the eyes and the ears face, from straight ahead, and how far round from there they show.
FACE_DEG = np.array([0, 25, -25, 100, -100])
SHOWN_DEG = np.array([125, 110, 110, 115, 115])
MIRRORED = 0.03  # chance that the legs are taken for each other

SLIP, TURN_SLIP, CREEP_DEG_S = 0.03, 0.02, 0.3  # of odometry: shares of the way and of each turn, and drift


@dataclass(frozen=True)
class DetectorModel:
    jitter: tuple[float, float, float, float]  # of the left, top, right and bottom edge, in box heights
    margin: tuple[float, float, float, float]  # how far those edges lie outside the body
    shrinks: float  # logit of how far a box shrinks from the whole body to its visible part
    half_seen: float  # the share of a body in view at which half are found
    outliers: float  # chance of a box with four times the jitter
    misses: float  # chance of missing anybody, however clear
    duplicates: float  # chance of a second box on somebody in clear view
    static: float  # mean number of things per camera that look like a person
    transient: float  # passing false boxes per frame
    # Logits of the scores of a clear view and of a false box, and their spread. None if every score is 1.
    scores: tuple[float, float, float] | None


DETECTORS = {
    # As DETR: finds nearly everybody with a score near 1, and adds many weak boxes.
    "confident": DetectorModel(
        jitter=(0.024, 0.018, 0.024, 0.016),
        margin=(0.0, 0.0, 0.0, 0.014),
        shrinks=2.0,
        half_seen=0.15,
        outliers=0.0,
        misses=0.002,
        duplicates=0.32,
        static=1.6,
        transient=0.1,
        scores=(7.0, -0.3, 1.7),
    ),
    # Between the other two, with scores that stay well below 1, as a pose model's do.
    "modest": DetectorModel(
        jitter=(0.022, 0.016, 0.022, 0.016),
        margin=(0.02, 0.0, 0.02, 0.015),
        shrinks=0.0,
        half_seen=0.22,
        outliers=0.02,
        misses=0.01,
        duplicates=0.05,
        static=0.8,
        transient=0.05,
        scores=(1.5, -0.6, 0.45),
    ),
    # Trained on whole bodies, hidden parts included, and cut at a threshold.
    "unscored": DetectorModel(
        jitter=(0.038, 0.016, 0.038, 0.014),
        margin=(0.04, 0.0, 0.04, 0.018),
        shrinks=-3.0,
        half_seen=0.26,
        outliers=0.05,
        misses=0.015,
        duplicates=0.045,
        static=0.5,
        transient=0.03,
        scores=None,
    ),
}


@dataclass(frozen=True, eq=False)
class Boxes:
    frame: Array
    boxes: Array
    score: Array
    source: Array  # row of the silhouettes, or NOBODY


def correlated_noise(rng: Generator, who: Array, time_s: Array, columns: int) -> Array:
    """(N, columns) standard normal noise, of which most changes only slowly for each `who`."""
    fresh = 1 - sum(share for share, _ in NOISE_CORRELATION)
    noise: Array = rng.standard_normal((len(who), columns), np.float32) * fresh**0.5
    for share, lasts_s in NOISE_CORRELATION:
        knots = rng.standard_normal((4093, columns), np.float32) * share**0.5
        position = time_s / lasts_s + who * 613.37
        knot = np.floor(position).astype(np.int64)
        angle = ((position - knot)[:, None] * np.pi / 2).astype(np.float32)
        knot %= len(knots)
        noise += knots[knot - 1] * np.cos(angle) + knots[knot] * np.sin(angle)
    return noise


def true_positives(
    rng: Generator, detector: DetectorModel, silhouettes: Silhouettes, times_s: Array, size: Array
) -> Boxes:
    people, hidden = silhouettes.people, silhouettes.in_frame - silhouettes.in_view
    noise = correlated_noise(rng, people.person, times_s[people.instant], 7)
    boxes = silhouettes.whole + expit(detector.shrinks + 3 * noise[:, 4:5], dtype=float) * (
        silhouettes.seen - silhouettes.whole
    )
    longer = np.maximum(boxes[:, 3] - boxes[:, 1], boxes[:, 2] - boxes[:, 0])

    # Being cut by the frame costs less than being hidden: nothing else claims those pixels.
    clarity = silhouettes.in_view / np.sqrt(np.maximum(silhouettes.in_frame, 0.15))
    evidence = (clarity - detector.half_seen) / 0.25 - 3 * (SMALLEST * size.min() / longer) ** 2 + noise[:, 5]
    found = (evidence > 0) & (rng.random(len(boxes)) > detector.misses)
    _merge(boxes, silhouettes, ~found & (rng.random(len(boxes)) < MERGED))

    free = np.where((boxes > 0) & (boxes < np.tile(size, 2)), 1, 0.2)  # an edge on the frame's stays there
    error = noise[:, :4] * detector.jitter * (1 + hidden[:, None] * (1.5, 0.7, 1.5, 3.5))
    error[rng.random(len(error)) < detector.outliers] *= 4
    boxes += free * longer[:, None] * (error + np.multiply(detector.margin, (-1, -1, 1, 1)))
    score = np.ones(len(boxes))
    if detector.scores:
        sure, doubt, spread = detector.scores
        score = expit(doubt + (sure - doubt) * np.clip(evidence / 3, 0, 1) ** 1.2 + spread / 2 * noise[:, 6])

    rows = np.flatnonzero(found)
    twice = rows[rng.random(len(rows)) < detector.duplicates * (1 + 5 * hidden[rows])]
    second = boxes[twice] + longer[twice, None] * rng.normal(0, 0.04, (len(twice), 4))
    second[:, 3] -= (second[:, 3] - second[:, 1]) * np.maximum(rng.uniform(-0.6, 0.6, len(twice)), 0)
    source = np.concatenate([rows, twice])
    score = np.concatenate([score[rows], _false_scores(detector, rng.normal(-0.1, 0.9, len(twice)))])
    return Boxes(people.instant[source], np.concatenate([boxes[rows], second]), score, source)


def lookalikes(rng: Generator, silhouettes: Silhouettes, count: int, size: Array) -> Array:
    """(count, 4) boxes like a smallish person near where people go; none if nobody is seen."""
    examples = silhouettes.whole[silhouettes.in_frame > 0.6]
    like = examples[rng.integers(max(len(examples), 1), size=count * (len(examples) > 0))]
    extent = (like[:, 2:] - like[:, :2]) * rng.uniform(0.35, 1.0, (len(like), 1))
    centre = (like[:, 2:] + like[:, :2]) / 2 + rng.normal(0, (0.15, 0.06), (len(like), 2)) * size
    return np.column_stack([centre - extent / 2, centre + extent / 2])


def false_positives(
    rng: Generator, detector: DetectorModel, silhouettes: Silhouettes, times_s: Array, size: Array, fixtures: Array
) -> Boxes:
    """Things that stay in one place, among them the given `fixtures`, and passing ones."""
    is_anybody = (silhouettes.in_frame > 0.6).any()
    static, transient = rng.poisson([detector.static, detector.transient * len(times_s)]) * is_anybody
    shapes = np.concatenate([fixtures, lookalikes(rng, silhouettes, static + transient, size)])
    static, extent = static + len(fixtures), shapes[:, 2:] - shapes[:, :2]

    source, frame = np.divmod(np.arange(static * len(times_s)), len(times_s))
    likeness = correlated_noise(rng, source, times_s[frame], 1)[:, 0] + rng.normal(-0.1, 0.7, static)[source]
    fires = likeness > 0
    shape = np.concatenate([source[fires], static + np.arange(transient)])
    frame = np.concatenate([frame[fires], rng.integers(len(times_s), size=transient)])
    boxes = shapes[shape] + extent[shape, 1:] * rng.normal(0, detector.jitter, (len(shape), 4))
    score = _false_scores(detector, np.concatenate([1.3 * likeness[fires] - 0.6, rng.normal(-0.3, 0.6, transient)]))
    return Boxes(frame, boxes, score, np.full(len(shape), NOBODY))


def _merge(boxes: Array, silhouettes: Silhouettes, missed: Array) -> None:
    """Widens the box of whoever hides a missed person of about their own size."""
    rows = np.flatnonzero(missed & (silhouettes.in_view > 0.1))
    occluder, height = (
        silhouettes.occluder[rows].max(axis=1, initial=NOBODY),
        silhouettes.whole[:, 3] - silhouettes.whole[:, 1],
    )
    alike = (occluder >= 0) & (np.abs(np.log(height[rows] / height[occluder])) < 0.35)
    rows, occluder = rows[alike], occluder[alike]
    boxes[occluder, :2] = np.minimum(boxes[occluder, :2], silhouettes.seen[rows, :2])
    boxes[occluder, 2:] = np.maximum(boxes[occluder, 2:], silhouettes.seen[rows, 2:])


def _false_scores(detector: DetectorModel, deviation: Array) -> Array:
    logit = detector.scores[1] + detector.scores[2] * deviation if detector.scores else np.full(len(deviation), np.inf)
    return np.asarray(expit(logit))


def noisy_joints(rng: Generator, camera: Camera, silhouettes: Silhouettes, times_s: Array) -> Array:
    """(N + 1, 17, 3) for the silhouettes' rows. The last row is blank, for boxes that hold nobody."""
    people, count = silhouettes.people, len(JOINT_NAMES)
    pixels, clear = silhouettes.pixels[:, :count], silhouettes.occluder[:, :count] == CLEAR
    bearing = np.angle(silhouettes.towards_m @ (1, 1j)) - people.heading_rad
    noise = correlated_noise(rng, people.person, times_s[people.instant], 3 * count).reshape(-1, count, 3)
    # The far arm of somebody seen from the side is behind their body.
    clear[:, 7:11] &= np.sin(bearing)[:, None] * (1, -1, 1, -1) > -0.8
    shown = noise[..., 2] > np.where(clear, -1.8, 0.2)
    turned_deg = np.abs(np.angle(np.exp(1j * (bearing[:, None] - np.radians(FACE_DEG))), deg=True))
    shown[:, :5] &= turned_deg < SHOWN_DEG + 15 * noise[:, :5, 2]
    stature_px = silhouettes.radius_px[:, PART["chest"], None] / RADIUS[PART["chest"]]
    places = pixels + (JITTER * stature_px * np.where(clear, 1, 3))[..., None] * noise[..., :2]
    shown &= ((places >= 0) & (places <= camera.image_size)).all(axis=2)
    score = np.clip(np.where(clear, SCORE + 0.07 * noise[..., 2], 0.2 + 0.2 * noise[..., 2]), 0.05, 1)
    joints = np.where(shown[..., None], np.dstack([places.round(2), score.round(4)]), (np.nan, np.nan, 0))
    mirrored = rng.random(len(joints)) < MIRRORED
    joints[mirrored, 13:] = joints[mirrored][:, [14, 13, 16, 15]]
    return np.concatenate([joints, np.full((1, count, 3), (np.nan, np.nan, 0))])


def sightings_of(rng: Generator, scenario: Scenario, crowd: Crowd, detector: DetectorModel, joints: bool) -> Sightings:
    own_times_s = [simulated.own_times_s(scenario.duration_s) for simulated in scenario.cameras]
    parts, first_frame = [], 0
    driving = replace(detector, static=0, transient=detector.transient + detector.static / 4)  # no false box stays put
    for simulated in scenario.cameras:
        shots = [
            (camera, project_people(camera, in_frustum(camera, crowd, times_s), scenario.walls_m), times_s)
            for camera, times_s, _ in simulated.shots(scenario.duration_s)
            if len(times_s)
        ]
        # A driving camera has a shot for each frame, and its errors last longer than that.
        for camera, silhouettes, times_s in [_concatenated(shots)] if simulated.route else shots:
            parts.append(detect(rng, driving if simulated.route else detector, camera, silhouettes, times_s, joints))
            parts[-1]["frame"] += first_frame
            first_frame += len(times_s)
    columns: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Sightings(
        tuple(simulated.camera.name for simulated in scenario.cameras),
        np.array([simulated.camera.image_size for simulated in scenario.cameras]),
        np.repeat(np.arange(len(own_times_s)), [len(times) for times in own_times_s]),
        np.concatenate(own_times_s),
        **columns,
    )


def _concatenated(shots: list[tuple[Camera, Silhouettes, Array]]) -> tuple[Camera, Silhouettes, Array]:
    cameras, silhouettes, times_s = zip(*shots, strict=True)
    rows, frames = (
        np.cumsum([0, *counts]) for counts in ([len(each.whole) for each in silhouettes], map(len, times_s))
    )
    people = [replace(each.people, instant=each.people.instant + frames[k]) for k, each in enumerate(silhouettes)]
    shifted = [
        replace(each, occluder=each.occluder + rows[k] * (each.occluder >= 0)) for k, each in enumerate(silhouettes)
    ]
    joined = Pedestrians(
        *(np.concatenate([getattr(each, field.name) for each in people]) for field in fields(Pedestrians))
    )
    columns = (np.concatenate([getattr(each, field.name) for each in shifted]) for field in fields(Silhouettes)[1:])
    return cameras[len(cameras) // 2], Silhouettes(joined, *columns), np.concatenate(times_s)


def detect(
    rng: Generator,
    detector: DetectorModel,
    camera: Camera,
    silhouettes: Silhouettes,
    times_s: Array,
    joints: bool = False,
    fixtures: Array = NO_BOXES,
) -> dict[str, Array]:
    """One camera's columns of `Sightings`, by frame."""
    size, posing = np.array(camera.image_size), rng.spawn(1)[0]
    true = true_positives(rng, detector, silhouettes, times_s, size)
    false = false_positives(rng, detector, silhouettes, times_s, size, fixtures)
    frame, score = np.concatenate([true.frame, false.frame]), np.concatenate([true.score, false.score])
    boxes = np.clip(np.concatenate([true.boxes, false.boxes]), 0, np.tile(size, 2))
    rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] >= THINNEST_PX).all(axis=1) & (score >= LOWEST_SCORE))
    rows = rows[np.argsort(frame[rows] + rng.random(len(rows)))]  # the order within a frame must tell nothing
    source = np.concatenate([true.source, false.source])[rows]
    columns = {"frame": frame[rows], "boxes": boxes[rows].round(2), "score": score[rows].round(4)}
    columns["person_id"] = np.append(silhouettes.people.person, NOBODY)[source]
    if joints:
        columns["joints"] = noisy_joints(posing, camera, silhouettes, times_s)[source]
    return columns


def wheel_odometry(rng: Generator, camera: Camera, times_s: Array) -> Array:
    """(F, 3) x, y and heading in degrees, from the start and drifting; NaN for a camera that does not drive."""
    poses = [move.world_from_camera for move in camera.moves if move.world_from_camera is not None]
    if len(poses) != len(times_s):
        return np.full((len(times_s), 3), np.nan)
    place = np.array([complex(*pose[:2, 3]) for pose in poses])
    heading = np.unwrap(np.radians([pose_angles(pose)[0] for pose in poses]))
    slips = rng.normal(size=(3, 1)) * 0.7 + rng.normal(size=(3, len(place) - 1)) * 0.7
    turns = np.diff(heading) * (1 + TURN_SLIP * slips[0]) + np.radians(CREEP_DEG_S) * np.diff(times_s) * slips[1]
    believed = np.append(0, np.cumsum(turns))
    way = np.append(0, np.cumsum(np.diff(place) * (1 + SLIP * slips[2]) * np.exp(1j * (believed - heading)[:-1])))
    return np.column_stack([way.real, way.imag, np.degrees(believed)])
