"""Both networks, prepared apart and then trained end to end through the registration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from birdsight.defaults import DEFAULT_EPOCHS
from birdsight.learning.paper.examples import Example, looks_of
from birdsight.learning.paper.identities import fit_identities
from birdsight.learning.paper.loss import Weights, total_loss
from birdsight.learning.paper.model import Eyes, PaperModel
from birdsight.learning.paper.pretraining import ALIGNING_RATE, BATCH, fit_loconet
from birdsight.networks.loconet import LocoNet
from birdsight.networks.resnet import LastLayers, WholeResNet
from birdsight.registration.paper.propagation import Poses, register, similarities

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
