"""Footage with floor labels: from a scene's folder, WILDTRACK's or MultiviewX's, or a finished run's pseudo-labels."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from birdsight import io
from birdsight.core import Array, Camera, InputError, Rig, Sightings, Sim2, Tracks, box_iou, nearest
from birdsight.inputs import chosen_s, given_rig
from birdsight.io import Footage, find_footage, parsing, read_text, visible
from birdsight.methods.scfusion.peaks import boxes_in_view, feet_of
from birdsight.settings import Fps, InputSettings
from birdsight.store import FinishedRun

# WILDTRACK's and MultiviewX's format, and what their files leave unsaid: by the folder of the lenses that fit the
# pictures, the area and whether y is counted down from its far side.
ANNOTATIONS, PICTURES = "annotations_positions", "Image_subsets"
RATE_HZ, STEP_M = 2.0, 0.025  # of the labels, and of the grid whose points `positionID` counts
LAYOUTS = {"calibrations/intrinsic_zero": ((-3, -9, 9, 27), False), "calibrations/intrinsic": ((0, 0, 25, 16), True)}

SAME_INSTANT_S = 0.02  # half a frame at 25 Hz
NEAREST_FRAME_S = 0.26  # half a step of footage at two frames a second
# The rest was chosen on the first half of terrace.
SAME_PERSON_IOU = 0.3  # of a detector's box and one drawn round a place on the floor
SURE_SCORE = 0.9
CONVINCING_VIEWS, LEAST_WEIGHT = 2, 0.3  # so many sure boxes give a pseudo-label full weight; a lighter one is ignored
CLIP = 6  # instants are chosen in runs, so that most have the one before them
PATCH_M = 1.0  # places this near teach much the same
MARGIN_M = 1.0  # round the floor on which a run saw people
STRAY_PERCENT = 0.2  # of a run's places, on each side, which would make the floor large for nothing
PERSON_PX = 64  # four of the trunk's coarsest pixels
INPUT_AREAS_PX = (30_000, 130_000)  # below, feet are too coarsely placed; above, a CPU is too slow
SQUEEZE = 0.8  # of the height: people are tall, and it is across the picture that they must be told apart
SIDE_STEP_PX = 16  # the stride of those pixels
SIZED_INSTANTS = 20


@dataclass(frozen=True, eq=False)
class Labels:
    time_s: float
    xy_m: Array  # (N, 2)
    id: Array  # (N,) -1 where unknown
    heading_deg: Array  # (N,) NaN where unknown
    weight: Array  # (N,) from 0 to 1; 0 leaves that place out of the loss
    doubtful_m: Array = field(default_factory=lambda: np.empty((0, 2)))  # more places to leave out

    @property
    def left_out_m(self) -> Array:
        return np.concatenate([self.xy_m[self.weight == 0], self.doubtful_m])


def labels_at(times_s: Array, people: Tracks) -> list[Labels]:
    people = people[np.argsort(people.time_s, kind="stable")]
    starts, ends = (np.searchsorted(people.time_s, times_s + side * SAME_INSTANT_S / 2) for side in (-1, 1))
    present = (people[start:end] for start, end in zip(starts, ends, strict=True))
    return [
        Labels(float(time_s), each.xy_m, each.id, each.heading_deg, np.ones(len(each)))
        for time_s, each in zip(times_s, present, strict=True)
    ]


def weighted_by_detections(labels: Sequence[Labels], sightings: Sightings, cameras: Sequence[Camera]) -> list[Labels]:
    """A person weighs as much as the boxes on them. A sure box on nobody makes its place doubtful."""
    starts, times_s, frames, result = sightings.frame_starts, np.array([each.time_s for each in labels]), [], []
    for camera in cameras:
        own = np.flatnonzero(sightings.frame_camera == sightings.cameras.index(camera.name))
        index = nearest(camera.reference_time(sightings.frame_time_s[own]), times_s, NEAREST_FRAME_S)
        frames.append(np.append(own, -1)[index])
    for each, *own_frames in zip(labels, *frames, strict=True):
        support, views, doubtful = np.zeros(len(each.id)), np.zeros(len(each.id)), [each.doubtful_m]
        for camera, frame in zip(cameras, own_frames, strict=True):
            if frame < 0:
                continue
            boxes, score = (column[starts[frame] : starts[frame + 1]] for column in (sightings.boxes, sightings.score))
            who, drawn, _ = boxes_in_view(camera, each.xy_m)
            same = box_iou(drawn, boxes) > SAME_PERSON_IOU
            support[who] += (same * score).max(axis=1, initial=0)
            views[who] += 1
            doubtful.append(camera.lift(feet_of(boxes[(score >= SURE_SCORE) & ~same.any(axis=0)])))
        weight, places_m = (support / views.clip(1, CONVINCING_VIEWS)).clip(0, 1), np.concatenate(doubtful)
        places_m = places_m[np.isfinite(places_m).all(axis=1)]
        result.append(replace(each, weight=weight * (weight >= LEAST_WEIGHT), doubtful_m=places_m))
    return result


def diverse_subset(labels: Sequence[Labels], most: int) -> list[Labels]:
    """At most so many, in clips. Each next clip is the one with most people where the others have fewest."""
    if len(labels) <= most:
        return list(labels)
    length = min(CLIP, most)
    clip = np.repeat(np.arange(len(labels)) // length, [len(each.id) for each in labels])
    patches = np.floor(np.concatenate([each.xy_m for each in labels]) / PATCH_M) @ (1, 1j)
    patch = np.unique(patches, return_inverse=True)[1]
    covered, chosen = np.zeros(patch.max(initial=0) + 1), np.zeros(-(-len(labels) // length), bool)
    for _ in range(most // length):
        novelty = np.bincount(clip, 1 / (1 + covered[patch]) ** 2, len(chosen))
        chosen[best := np.where(chosen, -1, novelty).argmax()] = True
        np.add.at(covered, patch[clip == best], 1)
    return [each for index, each in enumerate(labels) if chosen[index // length]]


@dataclass(frozen=True, eq=False)
class LabelledFootage:
    rig: Rig
    footage: dict[str, Footage]  # of every placed camera
    labels: list[Labels]
    area_m: tuple[float, ...]
    sightings: Sightings | None = None  # the boxes behind labels that are a run's own

    def __post_init__(self) -> None:
        if moved := [camera.name for camera in self.rig.cameras if camera.moves]:
            raise InputError(f"Camera {moved[0]} moves or was knocked. A scene model is for cameras that stay still.")
        if not self.rig.placed:
            raise InputError("No camera is placed, so there is no floor to learn.")
        if unfilmed := [camera.name for camera in self.rig.placed if camera.name not in self.footage]:
            raise InputError(f"There is no footage of camera {unfilmed[0]}. A scene model learns from pictures.")
        if not any(len(each.id) for each in self.labels):
            raise InputError("There is nobody to learn from between --start and --end.")

    def input_size(self) -> tuple[int, int]:
        """As small as the people allow, since area is time."""
        peopled, shares = [each for each in self.labels if len(each.id)], []
        for each in peopled[:: math.ceil(len(peopled) / SIZED_INSTANTS)]:
            for camera in self.rig.placed:
                boxes = boxes_in_view(camera, each.xy_m)[1]
                shares += ((boxes[:, 3] - boxes[:, 1]) / math.sqrt(math.prod(camera.image_size))).tolist()
        if not shares:
            raise InputError("No camera sees any labelled person: the labels and the rig are not of one scene.")
        area_px = np.clip((PERSON_PX / np.median(shares)) ** 2, *INPUT_AREAS_PX)
        aspect = np.median([np.divide(*camera.image_size) for camera in self.rig.placed])
        width, height = (round((area_px * each) ** 0.5 / SIDE_STEP_PX) for each in (aspect, SQUEEZE**2 / aspect))
        return max(width, 1) * SIDE_STEP_PX, max(height, 1) * SIDE_STEP_PX


def read_labelled(folder: Path, reading: InputSettings) -> LabelledFootage:
    if (folder / ANNOTATIONS).is_dir():
        return _from_annotations(folder, reading)
    if not (folder / "scene.json").exists():
        raise InputError(f"{folder} has neither a scene.json nor a folder {ANNOTATIONS}.")
    true = io.read_scene(folder)
    if true.rig is None:
        raise InputError(f"{folder} needs a rig.json with the cameras' lenses and poses.")
    footage, people = _footage(folder / "videos", reading.fps), true.truth
    times_s = np.unique(people.time_s)
    if true.positions:  # denser, but with no ids
        dense_s, xy_m = true.positions
        rows = nearest(times_s, dense_s, SAME_INSTANT_S) < 0
        times_s, rows = np.union1d(times_s, dense_s[rows]), rows & np.isfinite(xy_m[:, 0])
        unknown = np.full(rows.sum(), np.nan)
        more = Tracks(dense_s[rows], np.full(len(unknown), -1), xy_m[rows], unknown, unknown)
        people = Tracks.concatenate([people, more])
    return LabelledFootage(
        _fitted(true.rig, footage), footage, labels_at(_chosen(times_s, reading), people), true.area_m
    )


def read_run(folder: Path, videos: Iterable[io.PathLike] | None, reading: InputSettings) -> LabelledFootage:
    run = FinishedRun(folder)
    if run.live:
        raise InputError(f"{folder} is a live map, which keeps no pictures. Record with `run ADDRESS --duration S`.")
    sightings, footage = io.read_sightings(run.folder / "sightings.parquet"), run.footage(videos, reading.fps)
    if not footage:
        raise InputError(f"{folder} was not made from footage that is still there. Give its place with --videos.")
    if not run.rig.placed or not len(run.tracks):
        raise InputError(f"{folder} has no tracks to learn from.")
    reference, reading = run.rig.reference, InputSettings(*run.chosen_s(reading.start, reading.end))
    times_s = np.union1d(run.tracks.time_s, reference.reference_time(sightings.times_of(reference.name)))
    times_s = _chosen(times_s[np.diff(times_s, prepend=-np.inf) > SAME_INSTANT_S], reading)
    low_m, high_m = np.percentile(run.tracks.xy_m, [STRAY_PERCENT, 100 - STRAY_PERCENT], axis=0)
    area_m = tuple(np.concatenate([low_m - MARGIN_M, high_m + MARGIN_M]).round(2).tolist())
    sizes = {camera.name: camera.image_size for camera in run.rig.cameras}
    if other := [name for name in footage if footage[name].image_size != sizes[name]]:
        raise InputError(f"{footage[other[0]].path} has pictures of another size than the run's camera {other[0]}.")
    return LabelledFootage(run.rig, footage, labels_at(times_s, run.tracks), area_m, sightings)


def read_annotations(folder: Path) -> tuple[Array, Tracks]:
    """The labelled instants, the first at 0 s as the first picture is, and the people at them."""
    (x0, y0, x1, y1), left_handed = LAYOUTS[_lenses(folder)]
    files = [file for file in visible(folder / ANNOTATIONS, "*.json") if file.stem.isdecimal()]
    if not files:
        raise InputError(f"{folder / ANNOTATIONS} holds no numbered JSON files.")
    files.sort(key=lambda file: int(file.stem))
    numbers = np.array([int(file.stem) for file in files]) - int(files[0].stem)
    times_s, rows = numbers / max(np.gcd.reduce(numbers), 1) / RATE_HZ, []
    for index, file in enumerate(files):
        with parsing(file, "a list of people with personID and positionID"):
            rows += [(index, int(each["personID"]), int(each["positionID"])) for each in json.loads(read_text(file))]
    instant, person, position = np.array(rows, np.int64).reshape(-1, 3).T
    along_m, across_m = STEP_M * np.array(np.divmod(position, round((x1 - x0) / STEP_M)))
    xy_m = np.column_stack([x0 + across_m, y1 - along_m if left_handed else y0 + along_m])
    unknown = np.full(len(person), np.nan)
    return times_s, Tracks(times_s[instant], person, xy_m, unknown, unknown)


def _lenses(folder: Path) -> str:
    if not (found := [name for name in LAYOUTS if (folder / name).is_dir()]):
        raise InputError(f"{folder} has neither {' nor '.join(LAYOUTS)}.")
    return found[0]


def _from_annotations(folder: Path, reading: InputSettings) -> LabelledFootage:
    (times_s, people), footage = read_annotations(folder), _footage(folder / PICTURES, RATE_HZ)
    rig, (area_m, left_handed) = _fitted(folder / _lenses(folder), footage), LAYOUTS[_lenses(folder)]
    if left_handed:  # reading the rig negated y
        rig = Sim2(1, 1j * area_m[3]).rig(rig)
    return LabelledFootage(rig, footage, labels_at(_chosen(times_s, reading), people), area_m)


def _footage(folder: Path, fps: Fps) -> dict[str, Footage]:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder. A scene model learns from pictures.")
    return find_footage([(None, folder)], fps, as_export=False)


def _fitted(rig: Rig | Path, footage: dict[str, Footage]) -> Rig:
    fitted = given_rig(rig, {name: each.image_size for name, each in footage.items()})
    assert fitted is not None
    return fitted


def _chosen(times_s: Array, reading: InputSettings) -> Array:
    start_s, end_s = chosen_s(times_s, reading)
    return np.asarray(times_s[(times_s >= start_s) & (times_s < end_s)])
