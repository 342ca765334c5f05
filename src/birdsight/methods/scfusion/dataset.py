"""Footage with labels: from a scene's folder, a data set's, or a finished run.

Floor labels in the layout that WILDTRACK and MultiviewX share: a JSON file for each instant.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from birdsight import io
from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.inputs import given_rig
from birdsight.io import Footage, find_footage, parsing, read_text, visible
from birdsight.methods.scfusion.labels import SAME_INSTANT_S, Labels, labels_at
from birdsight.methods.scfusion.peaks import boxes_in_view
from birdsight.settings import Fps, InputSettings
from birdsight.store import FinishedRun

ANNOTATIONS, PICTURES = "annotations_positions", "Image_subsets"
RATE_HZ = 2.0
STEP_M = 0.025  # of the grid whose points `positionID` counts


@dataclass(frozen=True)
class Layout:
    """What the files leave unsaid."""

    lenses: str  # the folder of those that fit the pictures
    area_m: tuple[float, float, float, float]
    left_handed: bool  # then y is counted down from the area's far side


LAYOUTS = (
    Layout("calibrations/intrinsic_zero", (-3, -9, 9, 27), left_handed=False),
    Layout("calibrations/intrinsic", (0, 0, 25, 16), left_handed=True),
)


def layout_of(folder: Path) -> Layout:
    for layout in LAYOUTS:
        if (folder / layout.lenses).is_dir():
            return layout
    raise InputError(f"{folder} has neither {' nor '.join(layout.lenses for layout in LAYOUTS)}.")


def read_annotations(folder: Path, layout: Layout) -> tuple[Array, Tracks]:
    """The labelled instants, the first at 0 s as the first picture is, and the people at them."""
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
    x0, y0, x1, y1 = layout.area_m
    along_m, across_m = STEP_M * np.array(np.divmod(position, round((x1 - x0) / STEP_M)))
    xy_m = np.column_stack([x0 + across_m, y1 - along_m if layout.left_handed else y0 + along_m])
    unknown = np.full(len(person), np.nan)
    return times_s, Tracks(times_s[instant], person, xy_m, unknown, unknown)


MARGIN_M = 1.0  # round the floor on which a run saw people
STRAY_PERCENT = 0.2  # of a run's places, on each side, which would make the floor large for nothing
PERSON_PX = 64  # four of the trunk's coarsest pixels
INPUT_AREAS_PX = (30_000, 130_000)  # below, feet are too coarsely placed; above, a CPU is too slow
SQUEEZE = 0.8  # of the height: people are tall, and it is across the picture that they must be told apart
SIDE_STEP_PX = 16
SIZED_INSTANTS = 20


@dataclass(frozen=True, eq=False)
class Labelled:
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


def read_labelled(folder: Path, reading: InputSettings) -> Labelled:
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
        own = np.abs(times_s[np.searchsorted(times_s, dense_s - SAME_INSTANT_S).clip(max=len(times_s) - 1)] - dense_s)
        times_s, rows = np.union1d(times_s, dense_s[own > SAME_INSTANT_S]), own > SAME_INSTANT_S
        rows &= np.isfinite(xy_m[:, 0])
        unknown = np.full(rows.sum(), np.nan)
        more = Tracks(dense_s[rows], np.full(len(unknown), -1), xy_m[rows], unknown, unknown)
        people = Tracks(*map(np.concatenate, zip(vars(people).values(), vars(more).values(), strict=True)))
    return Labelled(_fitted(true.rig, footage), footage, labels_at(_chosen(times_s, reading), people), true.area_m)


def read_run(folder: Path, videos: Iterable[io.PathLike] | None, reading: InputSettings) -> Labelled:
    run = FinishedRun(folder)
    if run.live:
        raise InputError(f"{folder} is a live map, which keeps no pictures. Record with `run ADDRESS --duration S`.")
    sightings, footage = io.read_sightings(run.folder / "sightings.parquet"), run.footage(videos, reading.fps)
    if not footage:
        raise InputError(f"{folder} was not made from footage that is still there. Give its place with --videos.")
    if not run.rig.placed or not len(run.tracks):
        raise InputError(f"{folder} has no tracks to learn from.")
    reference = run.rig.reference
    times_s = np.union1d(run.tracks.time_s, reference.reference_time(sightings.times_of(reference.name)))
    times_s = _chosen(times_s[np.diff(times_s, prepend=-np.inf) > SAME_INSTANT_S], reading)
    low_m, high_m = np.percentile(run.tracks.xy_m, [STRAY_PERCENT, 100 - STRAY_PERCENT], axis=0)
    area_m = tuple(np.concatenate([low_m - MARGIN_M, high_m + MARGIN_M]).round(2).tolist())
    sizes = {camera.name: camera.image_size for camera in run.rig.cameras}
    if other := [name for name in footage if footage[name].image_size != sizes[name]]:
        raise InputError(f"{footage[other[0]].path} has pictures of another size than the run's camera {other[0]}.")
    return Labelled(run.rig, footage, labels_at(times_s, run.tracks), area_m, sightings)


def _from_annotations(folder: Path, reading: InputSettings) -> Labelled:
    layout = layout_of(folder)
    times_s, people = read_annotations(folder, layout)
    footage = _footage(folder / PICTURES, RATE_HZ)
    rig = _fitted(folder / layout.lenses, footage)
    if layout.left_handed:  # reading the rig negated y
        rig = replace(rig, cameras=tuple(camera.moved(1, 1j * layout.area_m[3]) for camera in rig.cameras))
    return Labelled(rig, footage, labels_at(_chosen(times_s, reading), people), layout.area_m)


def _footage(folder: Path, fps: Fps) -> dict[str, Footage]:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder. A scene model learns from pictures.")
    return find_footage([(None, folder)], fps)


def _fitted(rig: Rig | Path, footage: dict[str, Footage]) -> Rig:
    fitted = given_rig(rig, {name: each.image_size for name, each in footage.items()})
    assert fitted is not None
    return fitted


def _chosen(times_s: Array, reading: InputSettings) -> Array:
    return np.asarray(times_s[(times_s >= reading.span_s[0]) & (times_s < reading.span_s[1])])
