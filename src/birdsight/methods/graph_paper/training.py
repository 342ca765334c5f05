"""Training as in §4.2, the sweep of the thresholds, and the measures of §4.3.

LocoNet is pre-trained on simulated skeletons and fitted to the user's. Then both networks are trained end to end,
through the registration. The paper starts from a re-identification network. Eq. 10 alone does not get there from
ImageNet's weights, so a supervised contrastive loss (Khosla et al., 2020) comes first.
"""

import logging
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from birdsight import io
from birdsight.core import Array, InputError, Sim2
from birdsight.inputs import given_rig
from birdsight.methods.graph_paper import dataset
from birdsight.methods.graph_paper import model as networks
from birdsight.methods.graph_paper.dataset import BOXES, VIDEOS, Sample, appearance_inputs
from birdsight.methods.graph_paper.loss import LossWeights, total_loss
from birdsight.methods.graph_paper.model import MODEL_FILES, FrozenBackbone, LocoNet, PaperModel
from birdsight.methods.graph_paper.propagation import (
    Poses,
    Registration,
    Thresholds,
    fuse_instant,
    register,
    similarities,
)
from birdsight.perception import PoseModel, torch_device
from birdsight.progress import progress_bar
from birdsight.registration import Order, path_lengths
from birdsight.settings import DEFAULT_BACKBONE, DEFAULT_EPOCHS, DEFAULT_LOCONET_STEPS, DEFAULT_LOCONET_WIDTH
from birdsight.simulation import skeletons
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
FINE_TUNING_EPOCHS, MOST_FINE_TUNING_STEPS = 8, 3000  # as long as the data bears without being learnt by heart
CONTRASTIVE_STEPS = (60, 2000)  # and between these, as many as there are instants and a quarter
SCENES_AT_ONCE, INSTANTS_OF_EACH = 2, 6  # in a contrastive batch
TEMPERATURE = 0.04  # of cosines. A low one spends the effort on the strangers who look most alike
SHIPPED_PEOPLE = 700  # whom the shipped head learnt from. Fewer are learnt gently, or those would be forgotten
INSTANTS_AT_ONCE = 4  # in an end-to-end batch
# By whether the whole ResNet is trained: the contrastive and the end-to-end rate. The last is the paper's.
RATES = {False: (1e-3, 1e-5), True: (3e-5, 1e-6)}

HELD_OUT = 0.2  # share of the scenes, or of the only scene's instants, on which the thresholds are swept
LEAST_INSTANTS = round(1 / HELD_OUT)
MOST_HELD_OUT = 200  # instants: more would only make the sweep slow
SIMILARITIES = tuple(np.arange(48, 96) / 200)  # from the published threshold to nearly the most that Eq. 1 gives
DISTANCES_M, ANGLES_DEG = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0), (10.0, 15.0, 25.0, 35.0, 50.0)
UNPLACED_M = 3.0  # in the sweep, leaving a camera out is as bad as placing it this far off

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
) -> tuple[Thresholds, "Errors"]:
    """Writes the model's folder. Gives its thresholds, and its errors on the instants that were held out."""
    if learning_rate is not None and not 0 < learning_rate < 1:
        raise InputError(f"--learning-rate must lie between 0 and 1, not {learning_rate:g}.")
    check_out(checkpoint := out / CHECKPOINT, MODEL_FILES, resume)
    backbone = str(Path(backbone).absolute()) if Path(backbone).is_dir() else backbone
    net, frozen = networks.load_loconet(loconet), FrozenBackbone(backbone, whole, torch_device(device))
    settings, folders, scenes = TrainingSettings(seed, learning_rate), _scene_folders(data), []
    pose_model = PoseModel(pose, device) if pose else None
    with progress_bar("Reading scenes", progress, len(folders)) as advance:
        for folder in folders:
            scenes.append(_read_samples(folder, frozen, pose_model))
            advance(len(scenes))
    scenes, held_out = _split(scenes)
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
            trainer.validations.append(astuple(sweep_thresholds(predict(model, held_out))))
        trainer.save(checkpoint, fingerprint)
    if len(trainer.losses) > epochs:
        raise InputError(f"{out} has had {len(trainer.losses)} epochs already, which is more than --epochs.")
    model.thresholds = Thresholds(*trainer.validations[0])
    for epoch in trainer.run(epochs, progress):
        trainer.save(checkpoint, fingerprint)
        log.info("Epoch %d: the mean loss is %.3f.", epoch, trainer.losses[-1])
    model.thresholds = sweep_thresholds(predictions := predict(model, held_out))
    model.save(out)
    return model.thresholds, evaluate(predictions, model.thresholds)


class EndToEndTrainer(Trainer):
    """A step is a pass over all samples. `validations` holds the thresholds that it trains with."""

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
    """The graph only chooses which poses are chained, so the gradient passes through every link."""
    device, counts = model.backbone.device, [len(sample.person) for sample in batch]
    directions, places_m = model.loconet(torch.tensor(np.concatenate([each.joints for each in batch]), device=device))
    features = model.appearance(torch.tensor(appearance_inputs(batch), device=device))
    outputs, losses = (output.split(counts) for output in (directions, places_m, features)), []
    for sample, root, direction, place_m, own_features in zip(batch, roots, *outputs, strict=True):
        own, similarity = Poses(sample.true.camera, direction, place_m), similarities(own_features)
        found = register(own, similarity.detach().cpu().numpy(), model.thresholds.similarity, root)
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
    steps = min(1 + FINE_TUNING_EPOCHS * sum(len(each[0]) for each in people) // BATCH, MOST_FINE_TUNING_STEPS)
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


@dataclass(frozen=True, eq=False)
class Prediction:
    """A sample, with what the networks make of it."""

    sample: Sample
    own: Poses
    features: Array | None


@dataclass(frozen=True, eq=False)
class Errors:
    cameras: Array  # (K, 3) metres, degrees and path length of each camera that is placed, the root aside
    people: Array  # (P, 2) metres and degrees of each merged person, against whoever most of their sightings show
    placed: float  # share of the cameras
    found: float  # share of the people present
    doubled: float  # share of the merged people who are somebody's second
    pairing: float  # F1 of the pairs of sightings that are merged


def predict(model: PaperModel, samples: Sequence[Sample]) -> list[Prediction]:
    features = (None if each.appearance is None else model.features(each.appearance) for each in samples)
    poses = (Poses(each.true.camera, *model.locate(each.joints)) for each in samples)
    return list(map(Prediction, samples, poses, features))


def evaluate(predictions: Sequence[Prediction], thresholds: Thresholds, order: Order = "breadth-first") -> Errors:
    """§4.3: in the root camera's frame, with no alignment."""
    cameras: list[tuple[float, float, int]] = []
    people: list[tuple[float, float]] = []
    found, pairs = 0, np.zeros(2)
    for prediction in predictions:
        seen, sample = fuse_instant(prediction.own, prediction.features, thresholds, 0, order), prediction.sample
        cameras += _camera_errors(sample, 0, seen.registration)
        same, true = sample.person[:, None] == sample.person, sample.seen_from(0)[1]
        merged = (seen.person[:, None] == seen.person) & (seen.person >= 0)
        votes = (same & merged).sum(axis=1)
        rows = [int((votes * (seen.person == person)).argmax()) for person in range(len(seen.place_m))]
        people += zip(*_apart(Sim2(seen.direction, seen.place_m), true[rows].sim2), strict=True)
        found += len(set(sample.person[rows].tolist()))
        counted = np.triu(seen.registration.placed[:, None] & seen.registration.placed, 1)
        pairs += 2 * (same & merged)[counted].sum(), same[counted].sum() + merged[counted].sum()
    return Errors(
        np.reshape(cameras, (-1, 3)),
        np.reshape(people, (-1, 2)),
        placed=len(cameras) / max(sum(len(prediction.sample.world_from) - 1 for prediction in predictions), 1),
        found=found / sum(prediction.sample.present for prediction in predictions),
        doubled=1 - found / max(len(people), 1),
        pairing=pairs[0] / max(pairs[1], 1),
    )


def sweep_thresholds(predictions: Sequence[Prediction]) -> Thresholds:
    """The similarity that places the cameras best, and then the distance and angle that pair the sightings best."""
    similarity = float(min(SIMILARITIES, key=lambda threshold: camera_cost_m(predictions, threshold)))
    choices = [Thresholds(similarity, *limits) for limits in product(DISTANCES_M, ANGLES_DEG)]
    return max(choices, key=lambda thresholds: evaluate(predictions, thresholds).pairing)


def camera_cost_m(predictions: Sequence[Prediction], threshold: float) -> float:
    """The mean error of all cameras, with each in turn as the root."""
    costs_m = []
    for prediction in predictions:
        similarity, cameras = similarities(prediction.features), len(prediction.sample.world_from)
        for root in range(cameras):
            placed = _camera_errors(prediction.sample, root, register(prediction.own, similarity, threshold, root))
            costs_m += [metres for metres, _, _ in placed] + [UNPLACED_M] * (cameras - 1 - len(placed))
    return float(np.mean(costs_m))


def _camera_errors(sample: Sample, root: int, found: Registration) -> list[tuple[float, float, int]]:
    true, lengths = sample.seen_from(root)[0], path_lengths(found.edges, root)
    return [(*_apart(found.root_from[child], true[child]), lengths[child]) for _, child in found.edges]


def _apart(found: Sim2, true: Sim2) -> tuple[Any, Any]:
    """Metres and degrees, of one pose or of many."""
    return np.abs(found.shift_m - true.shift_m), np.abs(np.angle(found.turn / true.turn, deg=True))


def _scene_folders(data: Iterable[Path]) -> list[Path]:
    folders = []
    for path in data:
        found = [path] if (path / "scene.json").exists() else sorted(f.parent for f in path.glob("*/scene.json"))
        if not found:
            raise InputError(f"{path} is not a scene or a folder of scenes. `birdsight simulate csrd-o` makes one.")
        folders += [folder.resolve() for folder in found]
    return list(dict.fromkeys(folders))


def _read_samples(folder: Path, backbone: FrozenBackbone, pose: PoseModel | None) -> list[Sample]:
    true, sightings, footage = io.read_scene(folder), io.read_sightings(folder / BOXES), dataset.scene_footage(folder)
    if sightings.person_id is None:
        raise InputError(f"{folder / BOXES} has no id column. Training needs to know who is in each box.")
    if true.rig is None or not set(sightings.cameras) <= {camera.name for camera in true.rig.placed}:
        raise InputError(f"{folder} needs a rig.json with every camera's lens and pose.")
    if len(sightings.cameras) < 2:
        raise InputError(f"{folder} has only one camera, so there is nothing to register.")
    sightings = dataset.with_joints(sightings, footage, pose) if pose and footage else sightings
    if sightings.joints is None:
        raise InputError(f"{folder / BOXES} has no joints. Give --pose to find them in {folder / VIDEOS}.")
    sightings = replace(sightings, appearance=None)
    sightings = dataset.with_appearance(sightings, footage, backbone.crop_size, backbone) if footage else sightings
    sizes = {name: (size[0], size[1]) for name, size in zip(sightings.cameras, sightings.image_sizes, strict=True)}
    if not (found := dataset.labelled_samples(sightings, given_rig(true.rig, sizes) or true.rig, true.truth)):
        raise InputError(f"{folder}: no box with joints has its id and time in both truth.csv and headings.csv.")
    return found


def _split(scenes: Sequence[list[Sample]]) -> tuple[list[list[Sample]], list[Sample]]:
    """The scenes to learn from, and the instants held out."""
    pictured, blind = ([scene for scene in scenes if (scene[0].appearance is None) == lacks] for lacks in (False, True))
    if sum(map(len, pictured)) < LEAST_INSTANTS:
        raise InputError(f"Training needs {LEAST_INSTANTS} or more labelled instants in scenes that have {VIDEOS}/.")
    if len(pictured) == 1:
        log.warning("With one scene, the thresholds are swept on the people who were learnt. Several scenes do better.")
        first_held = -math.ceil(HELD_OUT * len(pictured[0]))
        pictured = [pictured[0][:first_held], pictured[0][first_held:]]
    first_held = -math.ceil(HELD_OUT * len(pictured))
    held_out = [sample for scene in pictured[first_held:] for sample in scene]
    return pictured[:first_held] + blind, held_out[:: math.ceil(len(held_out) / MOST_HELD_OUT)]
