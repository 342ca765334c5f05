"""The two networks of §3.1, and the folder that holds them with their thresholds.

LocoNet lifts one person's 2D joints to a place and a heading, as in MonoLoco++. Here the joints are first brought into
a canonical view. The appearance network is a ResNet for re-identification: trained whole as published, or by default
frozen under a small projection head, which a CPU can train.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from birdsight.core import ASSUMED_STATURE_M, JOINT_NAMES, Array, InputError
from birdsight.io import SIGNATURE, Document, atomic_files, read_document, write_document
from birdsight.methods.graph_paper.dataset import GAIN
from birdsight.methods.graph_paper.propagation import Thresholds
from birdsight.perception import DEVICE_LOCK, find_checkpoint
from birdsight.settings import DEFAULT_BACKBONE
from birdsight.training import load_weights, read_arrays, weights_of, write_arrays

SHIPPED = Path(__file__).parent / "shipped"
MODEL_FILES = ABOUT, LOCONET, APPEARANCE = "model.json", "loconet.safetensors", "appearance.safetensors"
CROPS_AT_ONCE = 96
DROPOUT = 0.2  # MonoLoco++'s
# The rest is part of the format: stored weights were trained with these numbers.
# For the nose and the eyes, ears, shoulders, elbows, wrists, hips, knees and ankles of somebody who stands:
HEIGHTS = (0.92, 0.94, 0.93, 0.815, 0.635, 0.48, 0.526, 0.28, 0.04)  # in statures
JOINT_WEIGHTS = (0.3, 0.3, 0.3, 1.0, 0.1, 0.02, 1.0, 0.3, 0.3)  # how well each keeps its place
SMALLEST = 0.01  # stature over range, at 170 m
PUBLISHED_CROP, SMALL_CROP = (128, 256), (32, 64)  # width and height
STRIPES = (8, 4, 1, 1, 1)  # of the stem and each stage. The early ones know the colours, and where they are
STAGE_GAINS = (1.0, 1.0, 0.5, 0.2, 0.1)  # at the start. The late ones are many, and know more of posture than clothes
HIDDEN, OUTPUTS = 192, 128  # of the projection head


class LocoNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.entry = _layer(3 * len(JOINT_NAMES) + 3, width)
        self.residual = nn.Sequential(_layer(width, width), _layer(width, width))
        self.exit = _layer(width, width)
        self.head = nn.Linear(width, 4)

    def forward(self, joints: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 17, 2) upright joints, NaN where not seen → (N,) complex directions and places in metres.

        Both are on the camera's own floor, with x to its right and y ahead.
        """
        return self.from_canonical(*canonical_view(joints))

    def from_canonical(self, features: Tensor, ray: Tensor, range_m: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.entry(features)
        further, aside, cos, sin = self.head(self.exit(hidden + self.residual(hidden))).unbind(dim=1)
        facing = torch.complex(cos, sin)  # relative to the ray
        place_m = torch.complex(range_m * (further / 10).exp(), aside / 10)
        return ray * facing / facing.abs().clamp(min=1e-6), ray * place_m


def canonical_view(joints: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Features of the joints in a picture turned towards the person and scaled to them; that ray; a rough range.

    This has no weights and loses nothing. It spares the layers learning each pose again at every place and size.
    """
    seen = joints[..., 0].isfinite()
    right, down = (joints.nan_to_num() / GAIN).unbind(dim=2)
    heights, trust = (joints.new_tensor(kinds).repeat_interleave(2)[1:] for kinds in (HEIGHTS, JOINT_WEIGHTS))
    weights = seen * trust / (seen * trust).sum(dim=1, keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (weights * values).sum(dim=1, keepdim=True)

    ray = torch.complex(mean(right), torch.ones_like(right[:, :1])).sgn()
    along = (right * ray.real + ray.imag).clamp(min=SMALLEST)
    right, down = (right * ray.imag - ray.real) / along, down / along
    rise = heights - mean(heights)
    size = (-mean(rise * down) / mean(rise * rise)).clamp(min=SMALLEST)
    floor = mean(down) + size * mean(heights)
    shape = torch.cat([seen * 10 * right / size, seen * 30 * ((floor - down) / size - heights)], dim=1).clamp(-10, 10)
    view = [2 * (floor / size).asinh(), size.log() + 1.5, 3 * mean(down).atan()]
    return torch.cat([shape, ~seen, *view], dim=1), ray[:, 0], ASSUMED_STATURE_M / size[:, 0]


def _layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(DROPOUT)
    )


class WholeResNet(nn.Module):
    """(N, 256, 128, 3) RGB bytes → features of length 1, as published."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.resnet = _resnet(backbone)
        self.outputs: int = self.resnet.model.config.hidden_sizes[-1]

    def forward(self, crops: Tensor) -> Tensor:
        return normalize(self.resnet(crops)[0])


class PooledResNet(nn.Module):
    """(N, 64, 32, 3) RGB bytes → the means of every stage over stripes down the middle, where the person is."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.resnet = _resnet(backbone)
        channels = torch.tensor([self.resnet.model.config.embedding_size, *self.resnet.model.config.hidden_sizes])
        self.gains = torch.tensor(STAGE_GAINS).repeat_interleave(channels * torch.tensor(STRIPES))

    def forward(self, crops: Tensor) -> Tensor:
        maps = self.resnet.outputs(crops, output_hidden_states=True).hidden_states
        # Plain means: Apple's GPUs have no adaptive pooling that shrinks one side and widens the other.
        middles = [each[..., (rim := each.shape[3] // 4) : each.shape[3] - rim] for each in maps]
        stripes = [each.unflatten(2, (count, -1)) for each, count in zip(middles, STRIPES, strict=True)]
        return torch.cat([each.mean(dim=(3, 4)).flatten(1) for each in stripes], dim=1)


class ProjectionHead(nn.Module):
    """`PooledResNet`'s numbers → features of length 1. All that is trained of the shrunk network."""

    outputs = OUTPUTS

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean, self.spread = nn.Buffer(torch.zeros(inputs)), nn.Buffer(torch.ones(inputs))
        self.layers = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, OUTPUTS))

    def standardise(self, pooled: Tensor, gains: Tensor) -> None:
        spread = pooled.float().std(dim=0)
        self.mean.copy_(pooled.float().mean(dim=0))
        self.spread.copy_((spread + 0.1 * spread.mean()) / gains)  # a channel that never fired has no spread

    def forward(self, pooled: Tensor) -> Tensor:
        return normalize(self.layers((pooled.float() - self.mean) / self.spread))


def _resnet(backbone: str) -> Any:
    checkpoint = find_checkpoint(backbone)
    if checkpoint.config.get("model_type") != "resnet" or len(checkpoint.config["depths"]) != len(STRIPES) - 1:
        raise InputError(f"The model {backbone} is not a ResNet of four stages.")
    from birdsight.perception import load_module  # slow to import, and work on sightings needs none

    return load_module(checkpoint, "embedding")


class ModelFile(Document):
    format: Literal["birdsight.registration-model"]
    version: Literal[1]
    origin: str
    backbone: str
    whole: bool
    thresholds: Thresholds
    simulated: bool = False


@dataclass(eq=False)
class FrozenBackbone:
    """The part of the appearance network that is not trained, so that training runs it once on each crop."""

    name: str = DEFAULT_BACKBONE
    whole: bool = False  # all of the network is trained, so the crops pass through
    device: str = "cpu"

    @property
    def crop_size(self) -> tuple[int, int]:
        return PUBLISHED_CROP if self.whole else SMALL_CROP

    def __call__(self, crops: Array) -> Array:
        return crops if self.whole else _in_batches(self.resnet, crops, self.device).astype(np.float16)

    @cached_property
    def resnet(self) -> PooledResNet:
        net = PooledResNet(self.name)
        with DEVICE_LOCK:
            return net.to(self.device)


@dataclass(eq=False)
class PaperModel:
    loconet: LocoNet
    backbone: FrozenBackbone
    appearance: ProjectionHead | WholeResNet
    thresholds: Thresholds = field(default_factory=Thresholds)
    simulated: bool = True  # it has seen no real people

    def __post_init__(self) -> None:
        # Batch statistics and dropout stay off: an instant is no fair sample.
        self.networks = nn.ModuleList([self.loconet, self.appearance]).to(self.backbone.device).eval()

    @classmethod
    def load(cls, folder: Path | None = None, device: str = "cpu") -> "PaperModel":
        folder = folder or SHIPPED
        about = read_document(folder / ABOUT, ModelFile, "a model of `train registration`")
        weights = read_arrays(folder / APPEARANCE)
        appearance = WholeResNet(about.backbone) if about.whole else ProjectionHead(len(weights.get("mean", [0])))
        load_weights(appearance, weights, f"{folder / APPEARANCE} does not hold the weights that {ABOUT} describes.")
        backbone = FrozenBackbone(about.backbone, about.whole, device)
        return cls(load_loconet(folder / LOCONET), backbone, appearance, about.thresholds, about.simulated)

    def save(self, folder: Path) -> None:
        heading = {"format": "birdsight.registration-model", "version": 1, "origin": SIGNATURE}
        own = {"backbone": self.backbone.name, "whole": self.backbone.whole, "thresholds": self.thresholds}
        own |= {"simulated": self.simulated}
        appearance = self.appearance if self.backbone.whole else deepcopy(self.appearance).half()
        with atomic_files(folder) as staging:
            write_document(ModelFile.model_validate(heading | own), staging / ABOUT)
            write_arrays(weights_of(self.loconet), staging / LOCONET)
            write_arrays(weights_of(appearance), staging / APPEARANCE)

    @torch.inference_mode()
    def locate(self, joints: Array) -> tuple[Array, Array]:
        direction, place_m = self.loconet(torch.tensor(joints, device=self.backbone.device))
        return direction.cpu().numpy(), place_m.cpu().numpy()

    def features(self, inputs: Array) -> Array:
        return _in_batches(self.appearance, inputs, self.backbone.device)

    def describe(self, crops: Array) -> Array:
        """(N, D) features, as the sightings keep them."""
        features = self.features(self.backbone(crops)) if len(crops) else np.zeros((0, self.appearance.outputs))
        return features.astype(np.float16)


def load_loconet(path: Path | None = None) -> LocoNet:
    weights = read_arrays(path := path or SHIPPED / LOCONET)
    net = LocoNet(len(weights.get("entry.0.weight", [0])))
    load_weights(net, weights, f"{path} does not hold the weights of a LocoNet.")
    return net.eval()


@torch.inference_mode()
def _in_batches(net: nn.Module, inputs: Array, device: str) -> Array:
    batches = torch.split(torch.tensor(inputs), CROPS_AT_ONCE)
    with DEVICE_LOCK:
        return torch.cat([net(batch.to(device)).cpu() for batch in batches]).numpy()
