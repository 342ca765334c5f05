"""`train scfusion` and `adapt`: labelled footage → a scene model.

By default the trunk is frozen, and a step sees one window of the floor, so that a CPU trains in minutes. `adapt` is
self-training: a run's tracks are the pseudo-labels, and a second round weighs them by the network's own opinion.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.random import Generator
from scipy.spatial.distance import cdist
from torch import Tensor

from birdsight import io
from birdsight.core import Array, InputError
from birdsight.evaluation import DETECTION_GATE_M, closest_pairs
from birdsight.methods.scfusion.dataset import Dataset, Sample, colour_jitter, copy_paste, read_dataset
from birdsight.methods.scfusion.labels import read_labelled, read_run
from birdsight.methods.scfusion.loss import Targets, total_loss
from birdsight.methods.scfusion.model import MODEL_FILES, PUBLISHED, Design, Grid, SceneModel
from birdsight.methods.scfusion.network import Projector, SCFusion, Trunk, fused, mixed_precision
from birdsight.methods.scfusion.peaks import find_peaks
from birdsight.methods.scfusion.projection import Projection
from birdsight.perception import find_weights, torch_device
from birdsight.settings import DEFAULT_SCENE_BACKBONE, DEFAULT_SCENE_STEPS, Fps, InputSettings, Moment
from birdsight.store import check_not_live
from birdsight.training import Trainer, check_out, descend, load_weights, read_arrays, weights_of

CHECKPOINT, PLOT = "checkpoint.safetensors", "loss.png"
VALIDATIONS, PLOTTED_POINTS = 6, 60  # in one training
LEAST_MODA = 90.0  # against the run's sure people; the tracker mends about that much
# The recipe, chosen on the first half of terrace.
DROPPED_CAMERA = 0.4  # the share of steps that lack one, so that the model can do without
COPY_PASTE = 0.6  # the share of a frozen trunk's steps that get a second instant's people
NO_HISTORY = 0.1  # the share that lack the instant before, as a recording's first does
WARM_UP, FROZEN_NORM_FROM = 0.1, 0.75  # shares of the steps. From the second on, batch norm keeps its statistics
WEIGHT_DECAY, CLIP_NORM = 0.05, 5.0
SECOND_ROUND = 0.15  # its steps and its learning rate, as shares of the first's


@dataclass(frozen=True)
class TrainingSettings:
    steps: int = DEFAULT_SCENE_STEPS
    seed: int = 0
    learning_rate: float = 6e-3  # at the top of its one cycle
    frozen: bool = True  # the trunk, whose features are then computed once
    beta: float = 0.1  # of the consistency loss
    every_view: bool = False  # else one view at random stands for Eq. 9's sum
    window: float = 0.4  # a step sees so many cells for each feature pixel: the decoder then costs what the rest does


PUBLISHED_SETTINGS = TrainingSettings(18_000, learning_rate=1e-3, frozen=False, every_view=True, window=1e3)


@dataclass(frozen=True)
class Agreement:
    """Of single instants' peaks, with no tracker. Doubtful places count for neither side."""

    instants: int
    people: int
    missed: int
    extra: int
    error_m: float  # the mean of those found

    @property
    def moda(self) -> float:
        return 100 * (1 - (self.missed + self.extra) / max(self.people, 1))

    @property
    def modp(self) -> float:
        return 100 * (1 - self.error_m / DETECTION_GATE_M)


@dataclass(frozen=True)
class TrainingResult:
    model: SceneModel
    agreement: Agreement
    held_out: bool  # whether the agreement is on instants that it did not learn from
    rounds: int = 1

    @property
    def is_worse(self) -> bool:
        return self.agreement.moda < LEAST_MODA


def train_scfusion(
    data: Path,
    out: Path,
    *,
    preset: str = "default",
    start: Moment = None,
    end: Moment = None,
    fps: Fps = None,
    steps: int | None = None,
    seed: int = 0,
    dense: bool = False,
    weighted: bool = True,
    beta: float = TrainingSettings.beta,
    resume: bool = False,
    backbone: str = DEFAULT_SCENE_BACKBONE,
    device: str = "auto",
    progress: bool = False,
) -> TrainingResult:
    """From a scene's labels. Writes the model's folder, with a checkpoint and a plot of the loss."""
    if preset not in ("default", "paper"):
        raise InputError(f"There is no preset {preset!r}. Choose default or paper.")
    check_out(checkpoint := out / CHECKPOINT, (*MODEL_FILES, PLOT), resume)
    _check_not_a_map(out)
    source, device = read_labelled(data, InputSettings(start, end, fps=fps)), torch_device(device)
    design = PUBLISHED if preset == "paper" else Design(source.input_size())
    settings = PUBLISHED_SETTINGS if preset == "paper" else TrainingSettings()
    settings = replace(settings, steps=steps or settings.steps, seed=seed, beta=beta)
    trunk = load_trunk(backbone, design.last_blocks)
    design = replace(design, trunk_width=trunk.width, sparse=not dense, weighted=weighted)
    dataset = read_dataset(source, design, trunk, settings.frozen, device, progress)
    trainer = SceneTrainer(dataset, design, settings, device)
    places = zlib.crc32(np.concatenate([each.labels.xy_m for each in dataset.training]).tobytes())
    fingerprint = repr((places, dataset.grid, design, settings, backbone))
    if resume:
        trainer.resume(checkpoint, fingerprint)
    for _ in trainer.validated_run(progress):
        trainer.save(checkpoint, fingerprint)
        plot_losses(out / PLOT, trainer.losses, trainer.validations)
    result = trainer.result()
    result.model.save(out)
    return result


def adapt(
    run: io.PathLike,
    out: io.PathLike,
    *,
    videos: Iterable[io.PathLike] | None = None,
    start: Moment = None,
    end: Moment = None,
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
    source, device = read_run(Path(run), videos, InputSettings(start, end, fps=fps)), torch_device(device)
    design, settings = Design(source.input_size()), TrainingSettings(steps or TrainingSettings.steps, seed)
    trunk = load_trunk(backbone, design.last_blocks)
    design = replace(design, trunk_width=trunk.width)
    dataset = read_dataset(source, design, trunk, settings.frozen, device, progress)
    trainer = SceneTrainer(dataset, design, settings, device)
    list(trainer.validated_run(progress))
    result, losses, validations = trainer.result(), trainer.losses, trainer.validations
    if result.held_out:  # else nothing could tell whether a second round helps
        trainer.dataset = replace(dataset, training=list(map(trainer.relabelled, dataset.training)))
        steps, rate = math.ceil(SECOND_ROUND * settings.steps), SECOND_ROUND * settings.learning_rate
        trainer.settings, trainer.losses = replace(settings, steps=steps, seed=seed + 1, learning_rate=rate), []
        list(trainer.run(steps, progress))
        result = max(result, trainer.result(rounds=2), key=lambda each: (each.agreement.moda, each.agreement.modp))
    result.model.save(out)
    plot_losses(out / PLOT, losses, validations)
    return result


def load_trunk(backbone: str, last_blocks: int) -> Trunk:
    weights = read_arrays(find_weights(backbone))
    trunk = Trunk(len(weights.get("conv1.weight", [0])), last_blocks)
    needed = {name: weights[name] for name in weights.keys() & trunk.state_dict().keys()}
    load_weights(trunk, needed, f"The model {backbone} is not a ResNet-18 with timm's names for its weights.")
    return trunk.eval()


class SceneTrainer(Trainer):
    """A step is one augmented instant. `validations` holds the step, MODA and MODP."""

    unit, remedy = "step", "Try another --seed."
    net: SCFusion

    def __init__(self, dataset: Dataset, design: Design, settings: TrainingSettings, device: str) -> None:
        self.dataset, self.design, self.settings, self._device = dataset, design, settings, device
        self._views = [Projector(Projection.of(camera, dataset.grid, design), device) for camera in dataset.rig.placed]
        torch.manual_seed(settings.seed)
        net = SCFusion(design).to(device)
        net.encoder.trunk.requires_grad_(not settings.frozen).load_state_dict(dataset.trunk.state_dict())
        trained = [each for each in net.parameters() if each.requires_grad]
        super().__init__(net, torch.optim.AdamW(trained, weight_decay=WEIGHT_DECAY, fused=True))

    def step(self, index: int) -> float:
        settings, samples, done = self.settings, self.dataset.training, (index + 0.5) / self.settings.steps
        epoch, turn = divmod(index, len(samples))
        sample = samples[np.random.default_rng([settings.seed, 0, epoch]).permutation(len(samples))[turn]]
        for part in (self.net.encoder.neck, self.net.decoder):
            part.train(done < FROZEN_NORM_FROM)
        rng = np.random.default_rng([settings.seed, 1, index])
        if settings.frozen and rng.random() < COPY_PASTE:
            sample = copy_paste(sample, samples, self.dataset.rig.placed, rng)
        rate = settings.learning_rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        return descend(self.optimiser, self._loss(sample, rng), rate, CLIP_NORM)

    def validated_run(self, progress: bool) -> Iterator[None]:
        """Yields after each validation."""
        for done in self.run(steps := self.settings.steps, progress):
            if done * VALIDATIONS // steps > (done - 1) * VALIDATIONS // steps:
                found = self.validate()
                self.validations.append((done, found.moda, found.modp))
                yield

    def result(self, rounds: int = 1) -> TrainingResult:
        data = self.dataset
        model = SceneModel(self.design, data.grid, data.learnt, data.rig, weights_of(self.net), data.backgrounds)
        return TrainingResult(model, self.validate(), bool(data.held_out), rounds)

    def validate(self) -> Agreement:
        samples, people, extra, errors_m = self.dataset.held_out or self.dataset.training, 0, 0, []
        for sample in samples:
            labels, found_m = sample.labels, self.peaks(sample, self.design.threshold)["xy_m"]
            distances_m = cdist(labels.xy_m[(labels.weight > 0) & self.dataset.grid.holds(labels.xy_m)], found_m)
            rows, columns = closest_pairs(distances_m, DETECTION_GATE_M)
            errors_m += distances_m[rows, columns].tolist()
            people += len(distances_m)
            extra += int((~_near(np.delete(found_m, columns, axis=0), labels.left_out_m)).sum())
        error_m = float(np.mean(errors_m)) if errors_m else DETECTION_GATE_M
        return Agreement(len(samples), people, people - len(errors_m), extra, error_m)

    def relabelled(self, sample: Sample) -> Sample:
        """Unsure people whom the network finds get full weight. Doubtful places where it finds nobody become empty."""
        labels, found_m = sample.labels, self.peaks(sample, self.design.threshold)["xy_m"]
        weight = np.where(_near(labels.xy_m, found_m), 1.0, labels.weight)
        labels = replace(labels, weight=weight, doubtful_m=labels.doubtful_m[_near(labels.doubtful_m, found_m)])
        return replace(sample, labels=labels)

    @torch.no_grad()
    def peaks(self, sample: Sample, least_score: float) -> Array:
        self.net.eval()
        kept, confidences = list(range(len(sample.cameras))), [self._views[each].confidence for each in sample.cameras]
        with mixed_precision(self._device):
            now = fused(self._maps(sample, kept, None), confidences)
            then = fused(self._maps(sample.before, kept, None), confidences) if sample.before else now
            outputs = self.net.decoder(now[None], then[None])[0]
        return find_peaks(outputs.float().cpu().numpy(), self.dataset.grid, least_score)

    def _loss(self, sample: Sample, rng: Generator) -> Tensor:
        kept = list(range(len(sample.cameras)))
        if len(kept) > 2 and rng.random() < DROPPED_CAMERA:
            kept.pop(rng.integers(len(kept)))
        before = sample.before if rng.random() > NO_HISTORY else None
        grid, window = self._window(rng)
        views = [self._views[sample.cameras[index]] for index in kept]
        alone = list(range(len(kept))) if self.settings.every_view else [int(rng.integers(len(kept)))]
        alone = alone if self.settings.beta else []

        def decoder_inputs(instant: Sample) -> Tensor:
            maps = [each[window] for each in self._maps(instant, kept, rng)]
            together = fused(maps, [view.confidence[window] for view in views])
            return torch.stack([together, *(maps[index].flatten(2) for index in alone)])

        with mixed_precision(self._device):
            now = decoder_inputs(sample)
            with torch.no_grad():
                then = decoder_inputs(before) if before else now.detach()
            outputs = self.net.decoder(now, then).float()
        targets = Targets.of(sample.labels, before.labels if before else None, grid, self._device)
        beta = self.settings.beta * len(kept) / max(len(alone), 1)
        return total_loss(outputs, targets, [views[index].valid[window] for index in alone], beta, grid.cell_m)

    def _maps(self, sample: Sample, kept: list[int], rng: Generator | None) -> list[Tensor]:
        views = [self._views[sample.cameras[index]] for index in kept]
        stages = [(each if len(kept) == len(each) else each[kept]).to(self._device) for each in sample.inputs]
        if not self.settings.frozen:
            stages = self.net.encoder.trunk(colour_jitter(stages[0], rng) if rng else stages[0])
        bearings = torch.stack([view.bearings for view in views])
        features = self.net.encoder.neck([each.float() for each in stages], bearings)
        return [view(each) for view, each in zip(views, features, strict=True)]

    def _window(self, rng: Generator) -> tuple[Grid, tuple[slice, slice]]:
        whole = np.array([(grid := self.dataset.grid).columns, grid.rows])
        cells = self.settings.window * sum(view.bearings[..., 0].numel() for view in self._views)
        size = np.minimum(whole, round(max(cells**0.5, cells / whole.min())))
        # Drawn past the edges and pushed back, or the floor's rim would seldom be seen.
        column, row = rng.integers(-size // 4, whole - size + size // 4 + 1).clip(0, whole - size).tolist()
        corner_m = grid.corner_m[0] + column * grid.cell_m, grid.corner_m[1] + row * grid.cell_m
        part = replace(grid, corner_m=corner_m, rows=int(size[1]), columns=int(size[0]))
        return part, (slice(row, row + part.rows), slice(column, column + part.columns))


def _near(places_m: Array, others_m: Array) -> Array:
    return np.asarray((cdist(places_m, others_m) < DETECTION_GATE_M).any(axis=1))


def plot_losses(path: Path, losses: list[float], validations: list[tuple[float, ...]]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.add_subplot(121), figure.add_subplot(122)
    parts = np.array_split(np.arange(len(losses)), min(PLOTTED_POINTS, len(losses)))
    left.plot([part[-1] + 1 for part in parts], [np.take(losses, part).mean() for part in parts])
    left.set(xlabel="step", title="Training loss")
    steps, moda, modp = zip(*validations, strict=True)
    right.plot(steps, moda, "o-", label="MODA")
    right.plot(steps, modp, "o-", label="MODP")
    right.set(xlabel="step", title="Validation", ylim=(0, 100))
    right.legend()
    with io.atomic_file(path) as staged:
        figure.savefig(staged, metadata={"Software": io.SIGNATURE})


def _check_not_a_map(out: Path) -> None:
    check_not_live(out)
    if (out / "scene.json").exists() or (out / "tracks.csv").exists():
        raise InputError(f"{out} is a scene or a run, whose rig a model would replace. Choose another --out.")
