"""`train scfusion` and `adapt`: labelled footage → a scene model. Importing this imports PyTorch."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from birdsight import io
from birdsight.core import Array, InputError, Rig
from birdsight.methods.scfusion import training as checkpoints
from birdsight.methods.scfusion import training as judging
from birdsight.methods.scfusion import training as lessons
from birdsight.methods.scfusion.dataset import Labelled, read_labelled, read_run
from birdsight.methods.scfusion.design import PUBLISHED, Design, Grid
from birdsight.methods.scfusion.labels import Labels, instants_at, shrunk, varied, weighed
from birdsight.methods.scfusion.model import MODEL_FILES, MOST_CELLS, SceneModel, read_arrays
from birdsight.methods.scfusion.network import SCFusion, Trunk
from birdsight.methods.scfusion.training import (
    CHECKPOINT,
    PLOT,
    PUBLISHED_COURSE,
    Agreement,
    Course,
    Lesson,
    Trainer,
    Validation,
)
from birdsight.perception import find_weights, torch_device
from birdsight.progress import progress_bar
from birdsight.settings import DEFAULT_SCENE_BACKBONE, Fps, InputSettings
from birdsight.store import check_not_live

MOST_FEATURE_BYTES, MOST_PICTURE_BYTES = 1.2e9, 12e9  # a laptop's share, and a GPU machine's
MOST_FROZEN_INSTANTS = 480  # the default steps see each of these about five times, alone or overlaid
CHECKS = 6  # validations and checkpoints in one training
SECOND_ROUND_STEPS, SECOND_ROUND_RATE = 0.15, 0.15  # as shares of the first's
LEAST_AGREEMENT = 90.0  # in MODA against the run's sure people; the tracker mends about that much


@dataclass(frozen=True)
class TrainingResult:
    model: SceneModel
    agreement: Agreement
    held_out: bool  # whether the agreement is on instants that it did not learn from
    rounds: int = 1

    @property
    def is_worse(self) -> bool:
        return self.agreement.moda < LEAST_AGREEMENT


@dataclass(frozen=True, eq=False)
class Material:
    """All that is read from the footage. Networks whose design has the same input size can share it."""

    rig: Rig
    grid: Grid
    trunk: Trunk
    taught: list[Lesson]
    held_out: list[Lesson]
    backgrounds: Array


def train_scfusion(
    data: Path,
    out: Path,
    *,
    preset: str = "default",
    start: float | None = None,
    end: float | None = None,
    fps: Fps = None,
    steps: int | None = None,
    seed: int = 0,
    dense: bool = False,
    weighted: bool = True,
    beta: float = Course.beta,
    resume: bool = False,
    backbone: str = DEFAULT_SCENE_BACKBONE,
    device: str = "auto",
    progress: bool = False,
) -> TrainingResult:
    """From a scene's labels. Writes the model's folder, with a checkpoint and a plot of the loss."""
    if preset not in ("default", "paper"):
        raise InputError(f"There is no preset {preset!r}. Choose default or paper.")
    io.check_writable(out / name for name in (*MODEL_FILES, CHECKPOINT, PLOT))
    if resume != (out / CHECKPOINT).exists():
        earlier = "holds an earlier training. Give --resume to go on with it, or another --out"
        raise InputError(f"{out} {f'has no {CHECKPOINT} to resume from' if resume else earlier}.")
    _check_not_a_map(out)
    labelled, device = read_labelled(data, InputSettings(start, end, fps=fps)), torch_device(device)
    design, course = (PUBLISHED, PUBLISHED_COURSE) if preset == "paper" else (Design(labelled.input_size()), Course())
    course = replace(course, steps=steps or course.steps, seed=seed, beta=beta)
    trunk = load_trunk(backbone, design.last_blocks)
    design = replace(design, trunk_width=trunk.width, sparse=not dense, weighted=weighted)
    material = read_material(labelled, design, trunk, course.frozen, device, progress)
    trainer = new_trainer(material, design, course, device)
    places = zlib.crc32(np.concatenate([each.labels.xy_m for each in material.taught]).tobytes())
    run = repr((places, material.grid, design, course, backbone))
    losses, scores = checkpoints.load_checkpoint(out / CHECKPOINT, trainer, run) if resume else ([], [])
    for _ in train(trainer, material, design, losses, scores, progress):
        checkpoints.save_checkpoint(out / CHECKPOINT, trainer, losses, scores, run)
        checkpoints.plot_losses(out / PLOT, losses, scores)
    taught = judged(trainer, material, design)
    taught.model.save(out)
    return taught


def adapt(
    run: io.PathLike,
    out: io.PathLike,
    *,
    videos: Iterable[io.PathLike] | None = None,
    start: float | None = None,
    end: float | None = None,
    fps: Fps = None,
    steps: int | None = None,
    seed: int = 0,
    backbone: str = DEFAULT_SCENE_BACKBONE,
    device: str = "auto",
    progress: bool = False,
) -> TrainingResult:
    """Learns a scene model from a finished run's own rig and tracks, and writes its folder."""
    out = Path(out)
    io.check_writable(out / name for name in (*MODEL_FILES, PLOT))
    _check_not_a_map(out)
    labelled, device = read_run(Path(run), videos, InputSettings(start, end, fps=fps)), torch_device(device)
    design, course = Design(labelled.input_size()), Course(steps or Course.steps, seed)
    trunk = load_trunk(backbone, design.last_blocks)
    design = replace(design, trunk_width=trunk.width)
    material = read_material(labelled, design, trunk, course.frozen, device, progress)
    trainer, losses, scores = new_trainer(material, design, course, device), list[float](), list[Validation]()
    list(train(trainer, material, design, losses, scores, progress))
    taught = judged(trainer, material, design)
    if taught.held_out:  # else nothing could tell whether a second round helps
        material = replace(material, taught=judging.reconsidered(trainer, material.taught, design.threshold))
        steps, rate = math.ceil(SECOND_ROUND_STEPS * course.steps), SECOND_ROUND_RATE * course.learning_rate
        trainer.course = replace(course, steps=steps, seed=seed + 1, learning_rate=rate)
        list(train(trainer, material, design, [], [], progress))
        second = replace(judged(trainer, material, design), rounds=2)
        taught = max(taught, second, key=lambda each: (each.agreement.moda, each.agreement.modp))
    taught.model.save(out)
    checkpoints.plot_losses(out / PLOT, losses, scores)
    return taught


def load_trunk(backbone: str, last_blocks: int) -> Trunk:
    weights = read_arrays(find_weights(backbone))
    trunk = Trunk(len(weights.get("conv1.weight", [0])), last_blocks)
    needed = trunk.state_dict()
    if any(name not in weights or weights[name].shape != each.shape for name, each in needed.items()):
        raise InputError(f"The model {backbone} is not a ResNet-18 with timm's names for its weights.")
    trunk.load_state_dict({name: torch.tensor(weights[name]) for name in needed})
    return trunk.eval()


def read_material(
    labelled: Labelled, design: Design, trunk: Trunk, frozen: bool, device: str, progress: bool
) -> Material:
    cameras, grid = labelled.rig.placed, Grid.over(labelled.area_m, design.cell_m)
    if not 0 < grid.rows * grid.columns <= MOST_CELLS:
        raise InputError(f"The floor has {grid.columns}×{grid.rows} cells. A scene model takes {MOST_CELLS:,}.")
    fitting = (MOST_FEATURE_BYTES if frozen else MOST_PICTURE_BYTES) / lessons.bytes_per_picture(design, frozen)
    most = math.ceil(min(fitting / len(cameras), MOST_FROZEN_INSTANTS if frozen else math.inf))
    chosen = varied(labelled.labels, most)
    if labelled.sightings:
        chosen = weighed(chosen, labelled.sightings, Rig(cameras))
    with progress_bar("InputSettings footage", progress, len(chosen)) as advance:

        def pictured() -> Iterator[tuple[Labels, dict[int, Array]]]:
            read = instants_at(cameras, labelled.footage, np.array([each.time_s for each in chosen]))
            for index, (labels, (_, frames)) in enumerate(zip(chosen, read, strict=True)):
                advance(index)
                if own := {at: frames[camera.name][1] for at, camera in enumerate(cameras) if camera.name in frames}:
                    yield labels, shrunk(own, design.input_size)

        found, medians = lessons.gather_lessons(pictured(), len(chosen), trunk.to(device) if frozen else None, device)
    if blind := [camera.name for index, camera in enumerate(cameras) if index not in medians]:
        raise InputError(f"The footage of camera {blind[0]} has no frame at any labelled instant.")
    backgrounds = np.array([medians[index] for index in range(len(cameras))])
    return Material(labelled.rig, grid, trunk, *lessons.split(found), backgrounds)


def new_trainer(material: Material, design: Design, course: Course, device: str) -> Trainer:
    torch.manual_seed(course.seed)
    net = SCFusion(design)
    net.encoder.trunk.load_state_dict(material.trunk.state_dict())
    return Trainer(net, design, material.grid, Rig(material.rig.placed), course, device)


def train(
    trainer: Trainer, material: Material, design: Design, losses: list[float], scores: list[Validation], progress: bool
) -> Iterator[None]:
    """Goes on after the steps that `losses` has, and adds to it and to `scores`. Yields after each validation."""
    steps = trainer.course.steps
    with progress_bar("Training", progress, steps) as advance:
        for step in range(len(losses), steps):
            losses.append(trainer.step(material.taught, step))
            if not math.isfinite(losses[-1]):
                raise InputError(f"Training broke down in step {step + 1}. Try another --seed.")
            advance(step + 1)
            if (step + 1) * CHECKS // steps > step * CHECKS // steps:
                found = judging.agreement(trainer, _judges(material), design.threshold)
                scores.append((step + 1, found.moda, found.modp))
                yield


def judged(trainer: Trainer, material: Material, design: Design) -> TrainingResult:
    learnt, weights = lessons.teachable(material.taught), trainer.net.weights()
    model = SceneModel(design, material.grid, learnt, material.rig, weights, material.backgrounds)
    return TrainingResult(
        model, judging.agreement(trainer, _judges(material), design.threshold), bool(material.held_out)
    )


def _judges(material: Material) -> Sequence[Lesson]:
    return material.held_out or material.taught


def _check_not_a_map(out: Path) -> None:
    check_not_live(out)
    if (out / "scene.json").exists() or (out / "tracks.csv").exists():
        raise InputError(f"{out} is a scene or a run, whose rig a model would replace. Choose another --out.")
