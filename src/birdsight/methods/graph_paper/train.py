"""`train`: labelled scenes → the graph-registration paper's model. Importing this imports PyTorch."""

import logging
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdsight import io
from birdsight.core import InputError
from birdsight.inputs import given_rig
from birdsight.methods.graph_paper import training
from birdsight.methods.graph_paper import training as judging
from birdsight.methods.graph_paper.dataset import (
    BOXES,
    VIDEOS,
    Example,
    examples,
    scene_footage,
    with_joints,
    with_looks,
)
from birdsight.methods.graph_paper.model import MODEL_FILES, Eyes, PaperModel, load_loconet, save_weights
from birdsight.methods.graph_paper.propagation import Thresholds
from birdsight.methods.graph_paper.training import CHECKPOINT, load_checkpoint, pretrained_loconet, save_checkpoint
from birdsight.perception import PoseModel, torch_device
from birdsight.progress import progress_bar
from birdsight.settings import DEFAULT_BACKBONE, DEFAULT_EPOCHS, DEFAULT_LOCONET_STEPS, DEFAULT_LOCONET_WIDTH

log = logging.getLogger(__name__)

HELD_OUT = 0.2  # share of the scenes, or of the only scene's instants, on which the thresholds are swept
MOST_HELD_OUT = 200  # instants: more would only make the sweep slow
LEAST_INSTANTS = 5


def train_loconet(
    out: Path,
    *,
    seed: int = 0,
    width: int = DEFAULT_LOCONET_WIDTH,
    steps: int = DEFAULT_LOCONET_STEPS,
    progress: bool = False,
) -> None:
    """On simulated skeletons alone."""
    io.check_writable([out])
    with progress_bar("Training LocoNet", progress, steps) as advance:
        save_weights(pretrained_loconet(seed, width, steps, advance), out)


def train_registration(
    data: Iterable[Path],
    out: Path,
    *,
    epochs: int = DEFAULT_EPOCHS,
    learning_rate: float | None = None,
    seed: int = 0,
    resume: bool = False,
    whole: bool = False,
    backbone: str = DEFAULT_BACKBONE,
    loconet: Path | None = None,
    pose: str | None = None,
    device: str = "auto",
    progress: bool = False,
) -> tuple[Thresholds, judging.Errors]:
    """Writes the model's folder. Gives its thresholds, and its errors on the instants that were held out."""
    if learning_rate is not None and not 0 < learning_rate < 1:
        raise InputError(f"--learning-rate must lie between 0 and 1, not {learning_rate:g}.")
    _check_out(out, resume)
    backbone = str(Path(backbone).absolute()) if Path(backbone).is_dir() else backbone
    net, eyes = load_loconet(loconet), Eyes(backbone, whole, torch_device(device))
    course, folders, scenes = training.Course(epochs, seed, learning_rate), _scene_folders(data), []
    pose_model = PoseModel(pose, device) if pose else None
    with progress_bar("Reading scenes", progress, len(folders)) as advance:
        for folder in folders:
            scenes.append(_read_examples(folder, eyes, pose_model))
            advance(len(scenes))
    scenes, held_out = _split(scenes)
    pictured = [example for scene in scenes for example in scene if example.looks is not None]

    shipped = backbone == DEFAULT_BACKBONE and not whole
    model = (
        PaperModel(net, eyes, PaperModel.load().appearance)
        if shipped
        else training.untrained(net, eyes, pictured, seed)
    )
    optimiser = training.new_optimiser(model, course)
    labels = zlib.crc32(np.concatenate([example.true.place_m for scene in scenes for example in scene]).tobytes())
    run = repr((labels, len(pictured), replace(course, epochs=0), backbone, whole, net.head.in_features, pose))
    if resume:
        done = load_checkpoint(out / CHECKPOINT, model, optimiser, run)
    else:
        with progress_bar("Preparing", progress, 1) as advance:
            training.prepare(model, scenes, seed, advance, shipped=shipped)
            model.thresholds = judging.swept(judging.trials(model, held_out))
        save_checkpoint(out / CHECKPOINT, model, optimiser, done := 0, run)
    if done > epochs:
        raise InputError(f"{out} has had {done} epochs already, which is more than --epochs.")
    with progress_bar("Training", progress, epochs) as advance:
        for epoch in range(done, epochs):
            loss = training.train_epoch(model, optimiser, pictured, course, epoch)
            if not math.isfinite(loss):
                raise InputError(f"Training broke down in epoch {epoch + 1}. Give a lower --learning-rate.")
            save_checkpoint(out / CHECKPOINT, model, optimiser, epoch + 1, run)
            log.info("Epoch %d: the mean loss is %.3f.", epoch + 1, loss)
            advance(epoch + 1)
    tried = judging.trials(model, held_out)
    model.thresholds = judging.swept(tried)
    model.save(out)
    return model.thresholds, judging.errors(tried, model.thresholds)


def _check_out(out: Path, resume: bool) -> None:
    io.check_writable(out / name for name in (*MODEL_FILES, CHECKPOINT))
    if resume and not (out / CHECKPOINT).exists():
        raise InputError(f"{out} has no {CHECKPOINT} to resume from.")
    if not resume and (out / CHECKPOINT).exists():
        raise InputError(f"{out} holds an earlier training. Give --resume to go on with it, or another --out.")


def _scene_folders(data: Iterable[Path]) -> list[Path]:
    folders = []
    for path in data:
        found = [path] if (path / "scene.json").exists() else sorted(f.parent for f in path.glob("*/scene.json"))
        if not found:
            raise InputError(f"{path} is not a scene or a folder of scenes. `birdsight simulate csrd-o` makes one.")
        folders += [folder.resolve() for folder in found]
    return list(dict.fromkeys(folders))


def _read_examples(folder: Path, eyes: Eyes, pose: PoseModel | None) -> list[Example]:
    true, sightings, footage = io.read_scene(folder), io.read_sightings(folder / BOXES), scene_footage(folder)
    if sightings.person_id is None:
        raise InputError(f"{folder / BOXES} has no id column. Training needs to know who is in each box.")
    if true.rig is None or not set(sightings.cameras) <= {camera.name for camera in true.rig.placed}:
        raise InputError(f"{folder} needs a rig.json with every camera's lens and pose.")
    if len(sightings.cameras) < 2:
        raise InputError(f"{folder} has only one camera, so there is nothing to register.")
    sightings = with_joints(sightings, footage, pose) if pose and footage else sightings
    if sightings.joints is None:
        raise InputError(f"{folder / BOXES} has no joints. Give --pose to find them in {folder / VIDEOS}.")
    sightings = with_looks(sightings, footage, eyes.crop_size, eyes) if footage else replace(sightings, appearance=None)
    sizes = {name: (size[0], size[1]) for name, size in zip(sightings.cameras, sightings.image_sizes, strict=True)}
    if not (found := examples(sightings, given_rig(true.rig, sizes) or true.rig, true.truth)):
        raise InputError(f"{folder}: no box with joints has its id and time in both truth.csv and headings.csv.")
    return found


def _split(scenes: Sequence[list[Example]]) -> tuple[list[list[Example]], list[Example]]:
    """The scenes to learn from, and the instants held out."""
    pictured, blind = ([scene for scene in scenes if (scene[0].looks is None) == lacks] for lacks in (False, True))
    if sum(map(len, pictured)) < LEAST_INSTANTS:
        raise InputError(f"Training needs {LEAST_INSTANTS} or more labelled instants in scenes that have {VIDEOS}/.")
    if len(pictured) == 1:
        log.warning("With one scene, the thresholds are swept on the people who were learnt. Several scenes do better.")
        first_held = -math.ceil(HELD_OUT * len(pictured[0]))
        pictured = [pictured[0][:first_held], pictured[0][first_held:]]
    first_held = -math.ceil(HELD_OUT * len(pictured))
    held_out = [example for scene in pictured[first_held:] for example in scene]
    return pictured[:first_held] + blind, held_out[:: math.ceil(len(held_out) / MOST_HELD_OUT)]
