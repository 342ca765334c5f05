"""Both networks, prepared apart and then trained end to end through the registration.

The four-part loss of one instant: Eq. 9 to 14. Angles are in radians, and wrap.
A training run's state after an epoch, to resume from.
Teaches the appearance network to tell people apart, before the paper's own training.
The paper starts from weights that can already. Eq. 10 alone does not get there from ImageNet's: it weighs the rare
strangers who look alike no more than all the others.
LocoNet alone, on people whose poses are known: simulated ones first, and then those of the user's data.
The paper's measures, in the root camera's frame with no alignment, and its sweep of the thresholds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import product
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from torch import Tensor

from birdsight.core import Array, InputError, Sim2
from birdsight.io import SIGNATURE, atomic_file, existing_file
from birdsight.methods.graph_paper.dataset import Example, looks_of
from birdsight.methods.graph_paper.inference import has_enough, overview, upright_joints
from birdsight.methods.graph_paper.model import Eyes, PaperModel
from birdsight.methods.graph_paper.networks import LastLayers, LocoNet, WholeResNet, framed
from birdsight.methods.graph_paper.propagation import (
    Poses,
    Registration,
    Thresholds,
    mean_poses,
    memberships,
    register,
    similarities,
)
from birdsight.registration import Order, path_lengths
from birdsight.settings import DEFAULT_EPOCHS
from birdsight.simulation import skeletons


@dataclass(frozen=True)
class Weights:
    """Table 1."""

    camera: float = 0.2
    appearance: float = 1.0
    consistency: float = 0.1
    subject: float = 0.2
    distance: float = 0.5
    angle: float = 0.5
    identity: float = 0.5


def total_loss(example: Example, root: int, found: Registration, similarity: Tensor, weights: Weights) -> Tensor:
    """Eq. 14. People are grouped by their labels here: union-find is for inference only."""
    rows, device = np.flatnonzero(found.placed), similarity.device
    true_cameras, true = example.seen_from(root)
    poses = Poses(found.poses.camera[rows], found.poses.direction[rows], found.poses.place_m[rows])
    _, first, person = np.unique(example.person[rows], return_index=True, return_inverse=True)
    mean = mean_poses(torch.tensor(memberships(person), device=device), poses.direction, poses.place_m)
    true_people = [torch.tensor(column[rows[first]], device=device) for column in (true.direction, true.place_m)]

    camera = sum(pose_loss(found.root_from[child], true_cameras[child]) for _, child in found.edges)  # Eq. 9
    same = torch.tensor(person[:, None] == person, device=device)
    appearance = (similarity[rows][:, rows] - similarity_labels(poses, same, weights)).square().sum().sqrt()  # Eq. 10
    consistency = pose_loss(Sim2(poses.direction, poses.place_m), Sim2(mean[0][person], mean[1][person]))  # Eq. 12
    subject = pose_loss(Sim2(*mean), Sim2(*true_people))  # Eq. 13
    total: Tensor = weights.camera * camera + weights.appearance * appearance
    return total + weights.consistency * consistency + weights.subject * subject


def pose_loss(found: Sim2, wanted: Sim2) -> Tensor:
    """Distance plus angle, summed."""
    loss: Tensor = ((found[1] - wanted[1]).abs() + (found[0] / wanted[0]).angle().abs()).sum()
    return loss


@torch.no_grad()
def similarity_labels(poses: Poses, same: Tensor, weights: Weights) -> Tensor:
    """Eq. 11, with distances and angles scaled to 0–1 and inverted, so that near means similar."""
    apart_m = (poses.place_m[:, None] - poses.place_m).abs()
    near = 1 - apart_m / apart_m.max().clamp(min=1e-6)
    aligned = 1 - (poses.direction[:, None] / poses.direction).angle().abs() / torch.pi
    labels: Tensor = (1 - weights.identity) * (weights.distance * near + weights.angle * aligned)
    return labels + weights.identity * same


SCENES_AT_ONCE, INSTANTS_OF_EACH = 2, 6
TEMPERATURE = 0.04  # of cosines. A low one spends the effort on the strangers who look most alike


def fit_identities(
    net: torch.nn.Module,
    scenes: Sequence[Sequence[Example]],
    steps: int,
    rate: float,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> None:
    """Each sighting must pick out the other sightings of its person."""
    device, optimiser = next(net.parameters()).device, torch.optim.AdamW(net.parameters(), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        chosen = [
            (scene, scenes[scene][instant])
            for scene in rng.permutation(len(scenes))[:SCENES_AT_ONCE]
            for instant in rng.permutation(len(scenes[scene]))[:INSTANTS_OF_EACH]
        ]
        person = np.concatenate([example.person * len(scenes) + scene for scene, example in chosen])
        features = net(torch.tensor(looks_of([example for _, example in chosen]), device=device))
        itself = torch.eye(len(person), dtype=torch.bool, device=device)
        same = torch.tensor(person[:, None] == person, device=device) & ~itself
        log_chance = (features @ features.T / TEMPERATURE).masked_fill(itself, -1e4).log_softmax(dim=1)
        optimiser.zero_grad()
        (-(log_chance * same).sum(dim=1) / same.sum(dim=1).clamp(min=1)).mean().backward()
        optimiser.step()
        advance(step + 1)


BATCH = 256
PER_CAMERA = 1000  # simulated skeletons
SEEN_TIMES = 5  # each simulated skeleton, on average: making one takes as long as learning from it
PRETRAINING_RATE = 3e-3
ALIGNING_RATE = 1e-3
DROPOUT_UNTIL = 0.2  # share of the steps. Its noise blurs a regression, so the rest sharpen it
WEIGHT_DECAY = 0.05
MIRRORED_JOINTS = [0, *(joint + (1 if joint % 2 else -1) for joint in range(1, 17))]

Known = tuple[Array, Array, Array]  # (N, 17, 2) upright joints; (N,) directions and places on the camera's own floor


def pretrained_loconet(seed: int, width: int, steps: int, advance: Callable[[float], None]) -> LocoNet:
    rng, parts = np.random.default_rng(seed), []
    for _ in range(1 + steps * BATCH // (SEEN_TIMES * PER_CAMERA)):
        seen = skeletons(rng, PER_CAMERA)
        assert seen.camera.lens is not None
        joints = upright_joints(seen.joints, seen.camera.lens, seen.camera.mount)
        parts.append([column[has_enough(joints)] for column in (joints, seen.direction, seen.place_m)])
    torch.manual_seed(seed)
    joints, direction, place_m = (np.concatenate(column) for column in zip(*parts, strict=True))
    return fit_loconet(LocoNet(width), (joints, direction, place_m), steps, PRETRAINING_RATE, advance)


def fit_loconet(net: LocoNet, known: Known, steps: int, rate: float, advance: Callable[[float], None]) -> LocoNet:
    """By distance plus angle. The distance is a share of the range, or the far people's would drown the rest."""
    device = net.head.weight.device
    joints, direction, place_m = (torch.tensor(column, device=device) for column in _with_mirror_images(known))
    inputs = [torch.cat(column) for column in zip(*map(framed, torch.split(joints, 16 * BATCH)), strict=True)]
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    net.train()
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min(20 * (step + 1) / steps, 1 - step / steps)
        if step == int(DROPOUT_UNTIL * steps):
            _stop_dropout(net)
        rows = torch.randint(len(joints), (BATCH,))
        found_direction, found_m = net.posed(*(column[rows] for column in inputs))
        loss: Tensor = (found_m / place_m[rows] - 1).abs() + (found_direction / direction[rows]).angle().abs()
        optimiser.zero_grad()
        torch.autograd.backward(loss.mean())
        optimiser.step()
        advance(step + 1)
    return net.eval()


def _with_mirror_images(known: Known) -> Known:
    joints, direction, place_m = known
    return (
        np.concatenate([joints, joints[:, MIRRORED_JOINTS] * np.array([-1, 1], np.float32)]),
        np.concatenate([direction, -direction.conj()]).astype(np.complex64),
        np.concatenate([place_m, -place_m.conj()]).astype(np.complex64),
    )


def _stop_dropout(net: LocoNet) -> None:
    for module in net.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()


INSTANTS_AT_ONCE = 4
# Preparation is as long as the data can bear without being learnt by heart, up to where more gains nothing.
ALIGNING_PASSES, MOST_ALIGNING_STEPS = 8, 3000
IDENTITY_STEPS = (60, 2000)  # and between these, as many as there are instants and a quarter
SHIPPED_PEOPLE = 700  # whom the shipped layers learnt from. Fewer are learnt gently, or those would be forgotten
# By whether the whole ResNet is trained: the rates of telling people apart and of end-to-end training.
RATES = {False: (1e-3, 1e-5), True: (3e-5, 1e-6)}


@dataclass(frozen=True)
class Course:
    epochs: int = DEFAULT_EPOCHS
    seed: int = 0
    rate: float | None = None
    weights: Weights = field(default_factory=Weights)


def untrained(loconet: LocoNet, eyes: Eyes, examples: Sequence[Example], seed: int) -> PaperModel:
    torch.manual_seed(seed)
    if eyes.whole:
        return PaperModel(loconet, eyes, WholeResNet(eyes.backbone))
    looks = torch.tensor(looks_of(examples))
    layers = LastLayers(looks.shape[1])
    layers.standardise(looks, eyes.frozen.emphasis)
    return PaperModel(loconet, eyes, layers)


def prepare(
    model: PaperModel,
    scenes: Sequence[Sequence[Example]],
    seed: int,
    advance: Callable[[float], None],
    *,
    shipped: bool = False,
) -> None:
    """Fits LocoNet to these cameras and people, by all scenes, and the appearance by those that have pictures.

    `advance` is told the share that is done. `shipped` says that the appearance starts from the shipped layers.
    """
    torch.manual_seed(seed)
    columns = zip(*[(example.joints, *example.on_own_floors()) for scene in scenes for example in scene], strict=True)
    joints, direction, place_m = map(np.concatenate, columns)
    aligning = min(1 + ALIGNING_PASSES * len(joints) // BATCH, MOST_ALIGNING_STEPS)
    known = joints, direction, place_m
    fit_loconet(model.loconet, known, aligning, ALIGNING_RATE, lambda step: advance(step / aligning / 2))

    pictured = [scene for scene in scenes if scene[0].looks is not None]
    steps = int(np.clip(1.25 * sum(map(len, pictured)), *IDENTITY_STEPS))
    rate, rng = RATES[model.eyes.whole][0], np.random.default_rng(seed)
    if shipped:
        people = sum(len(np.unique(np.concatenate([example.person for example in scene]))) for scene in pictured)
        rate *= float(np.clip(people / SHIPPED_PEOPLE, 0.1, 1))
    fit_identities(model.appearance, pictured, steps, rate, rng, lambda step: advance(0.5 + step / steps / 2))


def new_optimiser(model: PaperModel, course: Course) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.networks.parameters(), course.rate or RATES[model.eyes.whole][1], fused=True)


def train_epoch(
    model: PaperModel, optimiser: torch.optim.Optimizer, examples: Sequence[Example], course: Course, epoch: int
) -> float:
    """The mean loss of an instant. An epoch's draws depend on its number alone, so a resumed run is the same run."""
    rng, total = np.random.default_rng([course.seed, epoch]), 0.0
    order = rng.permutation(len(examples))
    for first in range(0, len(order), INSTANTS_AT_ONCE):
        batch = [examples[index] for index in order[first : first + INSTANTS_AT_ONCE]]
        loss = batch_loss(model, batch, [int(rng.choice(example.true.camera)) for example in batch], course.weights)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        total += loss.item()
    return total / len(examples)


def batch_loss(model: PaperModel, batch: Sequence[Example], roots: Sequence[int], weights: Weights) -> torch.Tensor:
    """The graph only chooses which poses are chained, so the gradient passes through every link."""
    device, counts = model.eyes.device, [len(example.person) for example in batch]
    directions, places_m = model.loconet(torch.tensor(np.concatenate([each.joints for each in batch]), device=device))
    features = model.appearance(torch.tensor(looks_of(batch), device=device))
    outputs, losses = (output.split(counts) for output in (directions, places_m, features)), []
    for example, root, direction, place_m, own_features in zip(batch, roots, *outputs, strict=True):
        own, similarity = Poses(example.true.camera, direction, place_m), similarities(own_features)
        found = register(own, similarity.detach().cpu().numpy(), model.thresholds.similarity, root)
        losses.append(total_loss(example, root, found, similarity, weights))
    return torch.stack(losses).sum()


CHECKPOINT = "checkpoint.pt"


def save_checkpoint(path: Path, model: PaperModel, optimiser: torch.optim.Optimizer, epochs: int, run: str) -> None:
    """`run` stands for the data and the settings."""
    about = {"origin": SIGNATURE, "run": run, "epochs": epochs, "similarity": model.thresholds.similarity}
    content = BytesIO()  # PyTorch's own writer does not say that a disk is full
    torch.save(about | {"networks": model.networks.state_dict(), "optimiser": optimiser.state_dict()}, content)
    with atomic_file(path) as staged:
        staged.write_bytes(content.getbuffer())


def load_checkpoint(path: Path, model: PaperModel, optimiser: torch.optim.Optimizer, run: str) -> int:
    """Gives the number of epochs done."""
    try:
        state = torch.load(existing_file(path), map_location="cpu", weights_only=True)
    except (RuntimeError, UnpicklingError, EOFError, OSError) as error:
        raise InputError(f"{path} is damaged. Delete it, and train again without --resume.") from error
    if state["run"] != run:
        raise InputError(f"{path} comes of other data or settings. Only --epochs and --device may differ on resuming.")
    model.networks.load_state_dict(state["networks"])
    optimiser.load_state_dict(state["optimiser"])
    model.thresholds = Thresholds(state["similarity"])
    return int(state["epochs"])


SIMILARITIES = tuple(np.arange(48, 96) / 200)
DISTANCES_M = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
ANGLES_DEG = (10.0, 15.0, 25.0, 35.0, 50.0)
UNPLACED_M = 3.0  # in the sweep, leaving a camera out is as bad as placing it this far off


@dataclass(frozen=True, eq=False)
class Trial:
    """An example, with what the networks make of it."""

    example: Example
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


def trials(model: PaperModel, examples: Sequence[Example]) -> list[Trial]:
    return [
        Trial(e, Poses(e.true.camera, *model.locate(e.joints)), None if e.looks is None else model.features(e.looks))
        for e in examples
    ]


def errors(tried: Sequence[Trial], thresholds: Thresholds, order: Order = "breadth-first") -> Errors:
    cameras: list[tuple[float, float, int]] = []
    people: list[tuple[float, float]] = []
    found, pairs = 0, np.zeros(2)
    for trial in tried:
        seen, example = overview(trial.own, trial.features, thresholds, 0, order), trial.example
        cameras += _camera_errors(example, 0, seen.registration)
        same, true = example.person[:, None] == example.person, example.seen_from(0)[1]
        merged = (seen.person[:, None] == seen.person) & (seen.person >= 0)
        votes = (same & merged).sum(axis=1)
        rows = [int((votes * (seen.person == person)).argmax()) for person in range(len(seen.place_m))]
        people += zip(
            *_apart(Sim2(seen.direction, seen.place_m), Sim2(true.direction[rows], true.place_m[rows])), strict=True
        )
        found += len(set(example.person[rows].tolist()))
        counted = np.triu(seen.registration.placed[:, None] & seen.registration.placed, 1)
        pairs += 2 * (same & merged)[counted].sum(), same[counted].sum() + merged[counted].sum()
    return Errors(
        np.reshape(cameras, (-1, 3)),
        np.reshape(people, (-1, 2)),
        placed=len(cameras) / max(sum(len(trial.example.world_from) - 1 for trial in tried), 1),
        found=found / sum(trial.example.present for trial in tried),
        doubled=1 - found / max(len(people), 1),
        pairing=pairs[0] / max(pairs[1], 1),
    )


def swept(tried: Sequence[Trial]) -> Thresholds:
    """The similarity that places the cameras best, and then the distance and angle that pair the sightings best."""
    similarity = float(min(SIMILARITIES, key=lambda threshold: placing_cost_m(tried, threshold)))
    choices = [Thresholds(similarity, *limits) for limits in product(DISTANCES_M, ANGLES_DEG)]
    return max(choices, key=lambda thresholds: errors(tried, thresholds).pairing)


def placing_cost_m(tried: Sequence[Trial], threshold: float) -> float:
    """The mean error of all cameras, with each in turn as the root."""
    costs_m = []
    for trial in tried:
        similarity, cameras = similarities(trial.features), len(trial.example.world_from)
        for root in range(cameras):
            placed = _camera_errors(trial.example, root, register(trial.own, similarity, threshold, root))
            costs_m += [metres for metres, _, _ in placed] + [UNPLACED_M] * (cameras - 1 - len(placed))
    return float(np.mean(costs_m))


def _camera_errors(example: Example, root: int, found: Registration) -> list[tuple[float, float, int]]:
    true, lengths = example.seen_from(root)[0], path_lengths(found.edges, root)
    return [(*_apart(found.root_from[child], true[child]), lengths[child]) for _, child in found.edges]


def _apart(found: Sim2, true: Sim2) -> tuple[Any, Any]:
    """Metres and degrees, of one pose or of many."""
    return np.abs(found[1] - true[1]), np.abs(np.angle(found[0] / true[0], deg=True))
