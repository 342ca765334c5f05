"""What a simulated detector reports of a crowd."""

import numpy as np
from numpy.random import Generator

from birdsight.core import Array, Camera, Sightings
from birdsight.simulation.crowd import Crowd
from birdsight.simulation.faults import NOBODY, Detector, false_boxes, people_boxes
from birdsight.simulation.joints import noisy_joints
from birdsight.simulation.outlines import Outlines, near_view, outline
from birdsight.simulation.stage import Stage

THINNEST_PX = 3


def sightings_of(rng: Generator, stage: Stage, crowd: Crowd, detector: Detector, joints: bool) -> Sightings:
    own_times_s = [recorder.own_times_s(stage.duration_s) for recorder in stage.recorders]
    parts, first_frame = [], 0
    for recorder in stage.recorders:
        for camera, times_s, _ in recorder.takes(stage.duration_s):
            outlines = outline(camera, near_view(camera, crowd, times_s), stage.walls_m)
            parts.append(detect(rng, detector, camera, outlines, times_s, joints))
            parts[-1]["frame"] += first_frame
            first_frame += len(times_s)
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Sightings(
        tuple(recorder.camera.name for recorder in stage.recorders),
        np.array([recorder.camera.image_size for recorder in stage.recorders]),
        np.repeat(np.arange(len(own_times_s)), [len(times) for times in own_times_s]),
        np.concatenate(own_times_s),
        **columns,
    )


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
