"""Labelled instants to train on: from a scene's truth, or from a finished run, whose results are pseudo-labels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from birdsight import io, mapper
from birdsight.core import Array, InputError, Rig, Sightings, Tracks, nearest
from birdsight.inputs import chosen_s, given_rig
from birdsight.methods.graph_paper import dataset
from birdsight.methods.graph_paper.dataset import BOXES, Sample
from birdsight.methods.graph_paper.model import FrozenBackbone
from birdsight.perception import PoseModel
from birdsight.settings import InputSettings
from birdsight.store import SIGHTINGS, FinishedRun, is_run

MOST_RUN_INSTANTS = 600  # each box costs a pass of the pose model and of the ResNet


@dataclass(frozen=True, eq=False)
class LabelledSightings:
    folder: Path
    sightings: Sightings  # with `person_id`
    rig: Rig
    people: Tracks
    footage: dict[str, io.Footage]  # empty if there are no pictures

    def samples(self, backbone: FrozenBackbone, pose: PoseModel | None) -> list[Sample]:
        sightings, footage = self.sightings, self.footage
        if len(sightings.cameras) < 2:
            raise InputError(f"{self.folder} has only one placed camera, so there is nothing to register.")
        sightings = dataset.with_joints(sightings, footage, pose) if pose and footage else sightings
        if sightings.joints is None:
            raise InputError(f"The boxes of {self.folder} have no joints. Give --pose to find them in its footage.")
        sightings = replace(sightings, appearance=None)
        sightings = dataset.with_appearance(sightings, footage, backbone.crop_size, backbone) if footage else sightings
        if not (found := dataset.labelled_samples(sightings, self.rig, self.people)):
            raise InputError(f"{self.folder}: no box with joints has an id whose place and heading are known then.")
        return found


def labelled_folders(data: Iterable[Path]) -> list[Path]:
    folders = []
    for path in data:
        is_one = _is_scene(path) or is_run(path)
        if not (found := [path] if is_one else sorted(file.parent for file in path.glob("*/scene.json"))):
            raise InputError(
                f"{path} is not a scene, a folder of scenes or a run. `birdsight run` or `simulate csrd-o` makes one."
            )
        folders += [folder.resolve() for folder in found]
    return list(dict.fromkeys(folders))


def read_labelled(folder: Path, videos: Sequence[io.PathLike] | None, reading: InputSettings) -> LabelledSightings:
    return _from_scene(folder, reading) if _is_scene(folder) else _from_run(folder, videos, reading)


def _is_scene(folder: Path) -> bool:
    return (folder / "scene.json").exists()


def _from_scene(folder: Path, reading: InputSettings) -> LabelledSightings:
    true, sightings = io.read_scene(folder), io.read_sightings(folder / BOXES)
    sightings = sightings.between(*chosen_s(sightings.frame_time_s, reading))
    if sightings.person_id is None:
        raise InputError(
            f"{folder / BOXES} has no id column. Training needs to know who is in each box. "
            "A finished run of the footage can say so: give its folder."
        )
    if true.rig is None or not set(sightings.cameras) <= {camera.name for camera in true.rig.placed}:
        raise InputError(f"{folder} needs a rig.json with every camera's lens and pose.")
    if not len(sightings):
        raise InputError(f"{folder} has nobody to learn from between --start and --end.")
    sizes = {name: (size[0], size[1]) for name, size in zip(sightings.cameras, sightings.image_sizes, strict=True)}
    rig = given_rig(true.rig, sizes) or true.rig
    return LabelledSightings(folder, sightings, rig, true.truth, dataset.scene_footage(folder, reading.fps))


def _from_run(folder: Path, videos: Sequence[io.PathLike] | None, reading: InputSettings) -> LabelledSightings:
    run = FinishedRun(folder)
    if run.live:
        raise InputError(f"{folder} is a live map, which keeps no pictures. Record with `run ADDRESS --duration S`.")
    if (run.description.settings.model_extra or {}).get("method") == "paper":
        raise InputError(f"{folder} was made with --method paper, which cannot teach itself. Run without it.")
    footage, rig = run.footage(videos, reading.fps), run.rig.of_cameras([camera.name for camera in run.rig.placed])
    if unfilmed := set(rig.names) - footage.keys():
        raise InputError(f"{folder} has no footage of camera {min(unfilmed)}. Give its place with --videos.")
    if not rig.cameras or not len(people := _some_instants(run, run.chosen_s(reading.start, reading.end))):
        raise InputError(f"{folder} has no tracks to learn from, or none between --start and --end.")
    pieces, times_s = io.open_sightings(folder / SIGHTINGS).of_cameras(rig.names).pieces(), np.unique(people.time_s)
    sightings = Sightings.concatenate([_nearest_frames(piece, rig, times_s) for piece in pieces])
    ids = mapper.identify(sightings, rig, people)
    sightings = replace(sightings, person_id=ids).keep_boxes((ids >= 0) & (sightings.score >= dataset.LIKELY_SCORE))
    if not len(sightings):
        raise InputError(f"No box in {folder / SIGHTINGS} belongs to one of the run's tracks.")
    return LabelledSightings(folder, sightings, rig, people, footage)


def _some_instants(run: FinishedRun, span_s: tuple[float, float]) -> Tracks:
    """Spread evenly over those that have anybody."""
    times_s = np.concatenate([[], *(np.unique(piece.time_s) for piece in run.pieces(*span_s))])
    times_s = times_s[:: max(math.ceil(len(times_s) / MOST_RUN_INSTANTS), 1)]
    return Tracks.concatenate(piece[np.isin(piece.time_s, times_s)] for piece in run.pieces(*span_s)).in_order()


def _nearest_frames(sightings: Sightings, rig: Rig, times_s: Array) -> Sightings:
    chosen = np.zeros(len(sightings.frame_time_s), bool)
    for index, name in enumerate(sightings.cameras):
        frames = nearest(rig[name].reference_time(sightings.times_of(name)), times_s, dataset.WITHIN_S)
        chosen[np.flatnonzero(sightings.frame_camera == index)[frames[frames >= 0]]] = True
    return sightings.keep_frames(chosen)
