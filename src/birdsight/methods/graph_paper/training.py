"""`train registration` and `train loconet`: training as in §4.2.

LocoNet is pre-trained on simulated skeletons and fitted to the user's. Then both networks are trained end to end,
through the registration. The paper starts from a re-identification network. Eq. 10 alone does not get there from
ImageNet's weights, so a supervised contrastive loss (Khosla et al., 2020) comes first.
"""

import logging
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from birdsight import io
from birdsight.core import Array, InputError
from birdsight.methods.graph_paper import dataset
from birdsight.methods.graph_paper import model as networks
from birdsight.methods.graph_paper.dataset import VIDEOS, Sample, appearance_inputs
from birdsight.methods.graph_paper.labels import labelled_folders, read_labelled
from birdsight.methods.graph_paper.loss import LossWeights, total_loss
from birdsight.methods.graph_paper.model import MODEL_FILES, FrozenBackbone, LocoNet, PaperModel
from birdsight.methods.graph_paper.propagation import Poses, Thresholds, register, similarities
from birdsight.methods.graph_paper.validation import Errors, evaluate, predict, sweep_thresholds
from birdsight.perception import PoseModel, torch_device
from birdsight.progress import progress_bar
from birdsight.settings import (
    DEFAULT_BACKBONE,
    DEFAULT_EPOCHS,
    DEFAULT_LOCONET_STEPS,
    DEFAULT_LOCONET_WIDTH,
    Fps,
    InputSettings,
    Moment,
)
from birdsight.simulation import skeletons
from birdsight.store import is_run
from birdsight.training import Trainer, check_out, descend, weights_of, write_arrays

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"
MIRRORED_JOINTS = [0, *(joint + (1 if joint % 2 else -1) for joint in range(1, 17))]  # in COCO's order
# The recipe that made the shipped model.
BATCH, WEIGHT_DECAY = 256, 0.05  # of LocoNet
PRETRAINING_RATE, FINE_TUNING_RATE = 3e-3, 1e-3
PER_CAMERA = 1000  # simulated skeletons
SEEN_TIMES = 5  # each simulated skeleton, on average: making one takes as long as learning from it
DROPOUT_UNTIL = 0.2  # share of the steps. Its noise blurs a regression, so the rest sharpen it
FINE_TUNING_EPOCHS = (8, 40)  # the fewest and the most. Any longer, and the data is learnt by heart
FINE_TUNING_STEPS, MOST_FINE_TUNING_STEPS = 400, 3000  # the first is what it takes to learn a pose model's habits
CONTRASTIVE_STEPS = (60, 2000)  # and between these, as many as there are instants and a quarter
SCENES_AT_ONCE, INSTANTS_OF_EACH = 2, 6  # in a contrastive batch
TEMPERATURE = 0.04  # of cosines. A low one spends the effort on the strangers who look most alike
SHIPPED_PEOPLE = 700  # whom the shipped head learnt from. Fewer are learnt gently, or those would be forgotten
INSTANTS_AT_ONCE = 4  # in an end-to-end batch
# By whether the whole ResNet is trained: the contrastive and the end-to-end rate. The last is the paper's.
RATES = {False: (1e-3, 1e-5), True: (3e-5, 1e-6)}

HELD_OUT = 0.2  # share of the scenes and runs, or of the only one's instants, on which the thresholds are swept
LEAST_INSTANTS = round(1 / HELD_OUT)
BLOCKS = 20  # of the only scene. Holding out its end would leave the people who come late unlearnt
MOST_HELD_OUT = 200  # instants: more would only make the sweep slow

Advance = Callable[[float], None]  # of a progress bar


@dataclass(frozen=True)
class TrainingSettings:
    seed: int = 0
    rate: float | None = None
    weights: LossWeights = field(default_factory=LossWeights)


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
        write_arrays(weights_of(pretrained_loconet(seed, width, steps, advance)), out)


def train_registration(
    data: Iterable[Path],
    out: Path,
    *,
    videos: Sequence[io.PathLike] | None = None,
    start: Moment = None,
    end: Moment = None,
    fps: Fps = None,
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
) -> tuple[Thresholds, Errors]:
    """From scenes and finished runs. Writes the model's folder, and gives its thresholds and held-out errors."""
    if learning_rate is not None and not 0 < learning_rate < 1:
        raise InputError(f"--learning-rate must lie between 0 and 1, not {learning_rate:g}.")
    check_out(checkpoint := out / CHECKPOINT, MODEL_FILES, resume)
    backbone = str(Path(backbone).absolute()) if Path(backbone).is_dir() else backbone
    net, frozen = networks.load_loconet(loconet), FrozenBackbone(backbone, whole, torch_device(device))
    settings, folders, scenes = TrainingSettings(seed, learning_rate), labelled_folders(data), []
    if videos and (len(folders) > 1 or not is_run(folders[0])):
        raise InputError("--videos says where one run's footage is, so give that run alone.")
    reading, simulated = InputSettings(start, end, fps=fps), True
    pose_model = PoseModel(pose, device) if pose else None
    with progress_bar("Looking at people", progress, len(folders)) as advance:
        for folder in folders:
            source = read_labelled(folder, videos, reading)
            scenes.append(source.samples(frozen, pose_model))
            simulated &= dataset.is_simulated(source.footage)
            advance(len(scenes))
    scenes, held_out = split(scenes)
    pictured = [sample for scene in scenes for sample in scene if sample.appearance is not None]

    if shipped := backbone == DEFAULT_BACKBONE and not whole:
        model = PaperModel(net, frozen, PaperModel.load().appearance)
    else:
        model = initial_model(net, frozen, pictured, seed)
    trainer = EndToEndTrainer(model, pictured, settings)
    labels = zlib.crc32(np.concatenate([sample.true.place_m for scene in scenes for sample in scene]).tobytes())
    fingerprint = repr((labels, len(pictured), settings, backbone, whole, net.head.in_features, pose))
    if resume:
        trainer.resume(checkpoint, fingerprint)
    else:
        with progress_bar("Preparing", progress, 1) as advance:
            pretrain(model, scenes, seed, advance, shipped)
            trainer.validations.append((sweep_thresholds(predict(model, held_out)).similarity,))
        trainer.save(checkpoint, fingerprint)
    if len(trainer.losses) > epochs:
        raise InputError(f"{out} has had {len(trainer.losses)} epochs already, which is more than --epochs.")
    model.thresholds, model.simulated = Thresholds(trainer.validations[0][0]), simulated
    for epoch in trainer.run(epochs, progress):
        trainer.save(checkpoint, fingerprint)
        log.info("Epoch %d: the mean loss is %.3f.", epoch, trainer.losses[-1])
    model.thresholds = sweep_thresholds(predictions := predict(model, held_out))
    model.save(out)
    return model.thresholds, evaluate(predictions, model.thresholds)


class EndToEndTrainer(Trainer):
    """A step is a pass over all samples. `validations` holds the similarity threshold that it trains with."""

    unit, remedy = "epoch", "Give a lower --learning-rate."

    def __init__(self, model: PaperModel, samples: Sequence[Sample], settings: TrainingSettings) -> None:
        super().__init__(model.networks, torch.optim.Adam(model.networks.parameters(), fused=True))
        self._model, self._samples, self._settings = model, samples, settings

    def step(self, index: int) -> float:
        rng, total = np.random.default_rng([self._settings.seed, index]), 0.0
        order, rate = rng.permutation(len(self._samples)), self._settings.rate or RATES[self._model.backbone.whole][1]
        for first in range(0, len(order), INSTANTS_AT_ONCE):
            batch = [self._samples[each] for each in order[first : first + INSTANTS_AT_ONCE]]
            roots = [int(rng.choice(sample.true.camera)) for sample in batch]
            total += descend(self.optimiser, batch_loss(self._model, batch, roots, self._settings.weights), rate)
        return total / len(order)


def batch_loss(model: PaperModel, batch: Sequence[Sample], roots: Sequence[int], weights: LossWeights) -> torch.Tensor:
    """The graph only chooses which poses are chained, so the gradient passes through every link, each of one pair."""
    published = Thresholds(model.thresholds.similarity)
    device, counts = model.backbone.device, [len(sample.person) for sample in batch]
    directions, places_m = model.loconet(torch.tensor(np.concatenate([each.joints for each in batch]), device=device))
    features = model.appearance(torch.tensor(appearance_inputs(batch), device=device))
    outputs, losses = (output.split(counts) for output in (directions, places_m, features)), []
    for sample, root, direction, place_m, own_features in zip(batch, roots, *outputs, strict=True):
        own, similarity = Poses(sample.true.camera, direction, place_m), similarities(own_features)
        found = register(own, similarity.detach().cpu().numpy(), published, root)
        losses.append(total_loss(sample, root, found, similarity, weights))
    return torch.stack(losses).sum()


def initial_model(loconet: LocoNet, backbone: FrozenBackbone, samples: Sequence[Sample], seed: int) -> PaperModel:
    torch.manual_seed(seed)
    if backbone.whole:
        return PaperModel(loconet, backbone, networks.WholeResNet(backbone.name))
    appearance = torch.tensor(appearance_inputs(samples))
    layers = networks.ProjectionHead(appearance.shape[1])
    layers.standardise(appearance, backbone.resnet.gains)
    return PaperModel(loconet, backbone, layers)


def pretrain(model: PaperModel, scenes: Sequence[Sequence[Sample]], seed: int, advance: Advance, shipped: bool) -> None:
    """Fits LocoNet by all scenes, and the appearance by those with pictures. `shipped` is where the latter starts."""
    torch.manual_seed(seed)
    people = [(sample.joints, *sample.on_own_floors()) for scene in scenes for sample in scene]
    fewest, most = (1 + epochs * sum(len(each[0]) for each in people) // BATCH for epochs in FINE_TUNING_EPOCHS)
    steps = min(max(FINE_TUNING_STEPS, fewest), most, MOST_FINE_TUNING_STEPS)
    fit_loconet(model.loconet, people, steps, FINE_TUNING_RATE, lambda step: advance(step / steps / 2))

    pictured = [scene for scene in scenes if scene[0].appearance is not None]
    steps = int(np.clip(1.25 * sum(map(len, pictured)), *CONTRASTIVE_STEPS))
    rate, rng = RATES[model.backbone.whole][0], np.random.default_rng(seed)
    if shipped:
        ids = sum(len(np.unique(np.concatenate([sample.person for sample in scene]))) for scene in pictured)
        rate *= float(np.clip(ids / SHIPPED_PEOPLE, 0.1, 1))
    fit_contrastive(model.appearance, pictured, steps, rate, rng, lambda step: advance(0.5 + step / steps / 2))


def pretrained_loconet(seed: int, width: int, steps: int, advance: Advance) -> LocoNet:
    rng, people = np.random.default_rng(seed), []
    for _ in range(1 + steps * BATCH // (SEEN_TIMES * PER_CAMERA)):
        seen = skeletons(rng, PER_CAMERA)
        assert seen.camera.lens is not None
        joints = dataset.upright_joints(seen.joints, seen.camera.lens, seen.camera.mount)
        people.append([column[dataset.has_enough(joints)] for column in (joints, seen.direction, seen.place_m)])
    torch.manual_seed(seed)
    return fit_loconet(LocoNet(width), people, steps, PRETRAINING_RATE, advance)


def fit_loconet(net: LocoNet, people: Sequence[Sequence[Array]], steps: int, rate: float, advance: Advance) -> LocoNet:
    """From groups of upright joints, directions and places, and their mirror images.

    The loss is distance plus angle. The distance is a share of the range, or the far people's would drown the rest.
    """
    device, (joints, *pose) = net.head.weight.device, map(np.concatenate, zip(*people, strict=True))
    joints = np.concatenate([joints, joints[:, MIRRORED_JOINTS] * np.array([-1, 1], np.float32)])
    direction, place_m = (torch.tensor(np.r_[z, -z.conj()].astype(np.complex64), device=device) for z in pose)
    views = map(networks.canonical_view, torch.split(torch.tensor(joints, device=device), 16 * BATCH))
    inputs = [torch.cat(column) for column in zip(*views, strict=True)]
    optimiser = torch.optim.AdamW(net.train().parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    dropouts = torch.nn.ModuleList(each for each in net.modules() if isinstance(each, torch.nn.Dropout))
    for step in range(steps):
        dropouts.train(step < int(DROPOUT_UNTIL * steps))
        rows = torch.randint(len(joints), (BATCH,))
        found_direction, found_m = net.from_canonical(*(column[rows] for column in inputs))
        loss = (found_m / place_m[rows] - 1).abs() + (found_direction / direction[rows]).angle().abs()
        descend(optimiser, loss.mean(), rate * min(20 * (step + 1) / steps, 1 - step / steps))
        advance(step + 1)
    return net.eval()


def fit_contrastive(
    net: torch.nn.Module,
    scenes: Sequence[Sequence[Sample]],
    steps: int,
    rate: float,
    rng: np.random.Generator,
    advance: Advance,
) -> None:
    """Each sighting must pick out the other sightings of its person."""
    device, optimiser = next(net.parameters()).device, torch.optim.AdamW(net.parameters(), fused=True)
    for step in range(steps):
        chosen = [
            (scene, scenes[scene][instant])
            for scene in rng.permutation(len(scenes))[:SCENES_AT_ONCE]
            for instant in rng.permutation(len(scenes[scene]))[:INSTANTS_OF_EACH]
        ]
        person = np.concatenate([sample.person * len(scenes) + scene for scene, sample in chosen])
        features = net(torch.tensor(appearance_inputs([sample for _, sample in chosen]), device=device))
        itself = torch.eye(len(person), dtype=torch.bool, device=device)
        same = torch.tensor(person[:, None] == person, device=device) & ~itself
        log_chance = (features @ features.T / TEMPERATURE).masked_fill(itself, -1e4).log_softmax(dim=1)
        loss = -(log_chance * same).sum(dim=1) / same.sum(dim=1).clamp(min=1)
        descend(optimiser, loss.mean(), rate * (1 - step / steps))
        advance(step + 1)


def split(scenes: Sequence[list[Sample]]) -> tuple[list[list[Sample]], list[Sample]]:
    """The scenes to learn from, and the instants held out."""
    pictured, blind = ([scene for scene in scenes if (scene[0].appearance is None) == lacks] for lacks in (False, True))
    if sum(map(len, pictured)) < LEAST_INSTANTS:
        raise InputError(
            f"Training needs {LEAST_INSTANTS} or more labelled instants, in runs or scenes that have {VIDEOS}/."
        )
    if len(pictured) == 1:
        log.warning("With one recording, the thresholds are swept on the people who were learnt. Several do better.")
        blocks = np.array_split(np.arange(len(only := pictured[0])), min(BLOCKS, len(only)))
        held = set(np.concatenate(blocks[LEAST_INSTANTS // 2 :: LEAST_INSTANTS]).tolist())
        pictured = [[each for at, each in enumerate(only) if (at in held) == is_held] for is_held in (False, True)]
    first_held = -math.ceil(HELD_OUT * len(pictured))
    held_out = [sample for scene in pictured[first_held:] for sample in scene]
    return pictured[:first_held] + blind, held_out[:: math.ceil(len(held_out) / MOST_HELD_OUT)]
