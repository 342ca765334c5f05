"""The paper's two networks and its thresholds, and the folder that holds them."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from birdsight.core import Array, InputError
from birdsight.io import SIGNATURE, Document, atomic_file, atomic_files, existing_file, read_document, write_document
from birdsight.methods.graph_paper.networks import (
    PUBLISHED_CROP,
    SMALL_CROP,
    FrozenResNet,
    LastLayers,
    LocoNet,
    WholeResNet,
)
from birdsight.methods.graph_paper.propagation import Thresholds
from birdsight.perception import DEVICE_LOCK
from birdsight.settings import DEFAULT_BACKBONE

SHIPPED = Path(__file__).parent / "shipped"
MODEL_FILES = ABOUT, LOCONET, APPEARANCE = "model.json", "loconet.safetensors", "appearance.safetensors"
CROPS_AT_ONCE = 96


class ModelFile(Document):
    format: Literal["birdsight.registration-model"]
    version: Literal[1]
    origin: str
    backbone: str
    whole: bool
    thresholds: Thresholds


@dataclass(eq=False)
class Eyes:
    """Crops → looks: the part of the appearance network that is not trained, so that training runs it once."""

    backbone: str = DEFAULT_BACKBONE
    whole: bool = False  # all of the network is trained, so the looks are the crops
    device: str = "cpu"

    @property
    def crop_size(self) -> tuple[int, int]:
        return PUBLISHED_CROP if self.whole else SMALL_CROP

    def __call__(self, crops: Array) -> Array:
        return crops if self.whole else _in_batches(self.frozen, crops, self.device).astype(np.float16)

    @cached_property
    def frozen(self) -> FrozenResNet:
        net = FrozenResNet(self.backbone)
        with DEVICE_LOCK:
            return net.to(self.device)


@dataclass(eq=False)
class PaperModel:
    loconet: LocoNet
    eyes: Eyes
    appearance: LastLayers | WholeResNet
    thresholds: Thresholds = field(default_factory=Thresholds)

    def __post_init__(self) -> None:
        # Batch statistics and dropout stay off: an instant is no fair sample.
        self.networks = nn.ModuleList([self.loconet, self.appearance]).to(self.eyes.device).eval()

    @classmethod
    def load(cls, folder: Path | None = None, device: str = "cpu") -> "PaperModel":
        folder = folder or SHIPPED
        about = read_document(folder / ABOUT, ModelFile, "a model of `train registration`")
        weights = _read(folder / APPEARANCE)
        appearance = WholeResNet(about.backbone) if about.whole else LastLayers(len(weights.get("mean", [0])))
        _fill(appearance, weights, folder / APPEARANCE)
        eyes = Eyes(about.backbone, about.whole, device)
        return cls(load_loconet(folder / LOCONET), eyes, appearance, about.thresholds)

    def save(self, folder: Path) -> None:
        heading = {"format": "birdsight.registration-model", "version": 1, "origin": SIGNATURE}
        own = {"backbone": self.eyes.backbone, "whole": self.eyes.whole, "thresholds": self.thresholds}
        with atomic_files(folder) as staging:
            write_document(ModelFile.model_validate(heading | own), staging / ABOUT)
            save_weights(self.loconet, staging / LOCONET)
            save_weights(self.appearance, staging / APPEARANCE, torch.float32 if self.eyes.whole else torch.float16)

    @torch.inference_mode()
    def locate(self, joints: Array) -> tuple[Array, Array]:
        direction, place_m = self.loconet(torch.tensor(joints, device=self.eyes.device))
        return direction.cpu().numpy(), place_m.cpu().numpy()

    def features(self, looks: Array) -> Array:
        return _in_batches(self.appearance, looks, self.eyes.device)

    def describe(self, crops: Array) -> Array:
        """(N, D) features, as the sightings keep them."""
        features = self.features(self.eyes(crops)) if len(crops) else np.zeros((0, self.appearance.outputs))
        return features.astype(np.float16)


def load_loconet(path: Path | None = None) -> LocoNet:
    weights = _read(path := path or SHIPPED / LOCONET)
    net = LocoNet(len(weights.get("entry.0.weight", [0])))
    _fill(net, weights, path)
    return net.eval()


def save_weights(net: nn.Module, path: Path, precision: torch.dtype = torch.float32) -> None:
    weights = {
        name: each.to(precision) if each.is_floating_point() else each for name, each in net.state_dict().items()
    }
    with atomic_file(path) as staged:
        staged.write_bytes(save({name: each.contiguous() for name, each in weights.items()}, {"origin": SIGNATURE}))


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(existing_file(path))
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file.") from error


def _fill(net: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    try:
        net.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not hold the weights of a {type(net).__name__}.") from error


@torch.inference_mode()
def _in_batches(net: nn.Module, inputs: Array, device: str) -> Array:
    batches = torch.split(torch.tensor(inputs), CROPS_AT_ONCE)
    with DEVICE_LOCK:
        return torch.cat([net(batch.to(device)).cpu() for batch in batches]).numpy()
