"""LocoNet: one person's joints → where they stand and which way they face. Importing this imports PyTorch.

The paper's appearance network, whole or shrunk to what a CPU can train. Importing this imports PyTorch.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from birdsight.core import ASSUMED_STATURE_M, InputError
from birdsight.perception import find_checkpoint

PUBLISHED_WIDTH = 1024
DROPOUT = 0.2
GAIN = 10.0  # by which the inputs were multiplied
# For the nose and the eyes, ears, shoulders, elbows, wrists, hips, knees and ankles of somebody who stands:
HEIGHTS = (0.92, 0.94, 0.93, 0.815, 0.635, 0.48, 0.526, 0.28, 0.04)  # in statures
STEADINESS = (0.3, 0.3, 0.3, 1.0, 0.1, 0.02, 1.0, 0.3, 0.3)  # how well each keeps its place
SMALLEST = 0.01  # stature over range, at 170 m
FEATURES = 3 * 17 + 3


class LocoNet(nn.Module):
    def __init__(self, width: int = PUBLISHED_WIDTH) -> None:
        super().__init__()
        self.entry = _layer(FEATURES, width)
        self.residual = nn.Sequential(_layer(width, width), _layer(width, width))
        self.exit = _layer(width, width)
        self.head = nn.Linear(width, 4)

    def forward(self, joints: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 17, 2) upright joints, NaN where not seen → (N,) complex directions and places in metres.

        Both are on the camera's own floor, with x to its right and y ahead.
        """
        return self.posed(*framed(joints))

    def posed(self, features: Tensor, ray: Tensor, range_m: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.entry(features)
        further, aside, cos, sin = self.head(self.exit(hidden + self.residual(hidden))).unbind(dim=1)
        facing = torch.complex(cos, sin)  # relative to the ray
        return ray * facing / facing.abs().clamp(min=1e-6), ray * torch.complex(
            range_m * (further / 10).exp(), aside / 10
        )


def framed(joints: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Features of the joints in a picture turned towards the person and scaled to them; that ray; a rough range.

    This has no weights and loses nothing. It spares the layers learning each pose again at every place and size.
    """
    seen = joints[..., 0].isfinite()
    right, down = (joints.nan_to_num() / GAIN).unbind(dim=2)
    heights, steadiness = (joints.new_tensor(kinds).repeat_interleave(2)[1:] for kinds in (HEIGHTS, STEADINESS))
    weights = seen * steadiness / (seen * steadiness).sum(dim=1, keepdim=True)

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


PUBLISHED_CROP, SMALL_CROP = (128, 256), (32, 64)  # width and height
STRIPES = (8, 4, 1, 1, 1)  # of the stem and each stage. The early ones know the colours, and where they are
EMPHASIS = (1.0, 1.0, 0.5, 0.2, 0.1)  # at the start. The late ones are many, and know more of posture than of clothes
HIDDEN, OUTPUTS = 192, 128


class WholeResNet(nn.Module):
    """(N, 256, 128, 3) RGB bytes → features of length 1, as published."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.resnet = _resnet(backbone)
        self.outputs: int = self.resnet.model.config.hidden_sizes[-1]

    def forward(self, crops: Tensor) -> Tensor:
        return normalize(self.resnet(crops)[0])


class FrozenResNet(nn.Module):
    """(N, 64, 32, 3) RGB bytes → the means of every stage over stripes down the middle, where the person is."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.resnet = _resnet(backbone)
        channels = torch.tensor([self.resnet.model.config.embedding_size, *self.resnet.model.config.hidden_sizes])
        self.emphasis = torch.tensor(EMPHASIS).repeat_interleave(channels * torch.tensor(STRIPES))

    def forward(self, crops: Tensor) -> Tensor:
        maps = self.resnet.outputs(crops, output_hidden_states=True).hidden_states
        # Plain means: Apple's GPUs have no adaptive pooling that shrinks one side and widens the other.
        middles = [each[..., (rim := each.shape[3] // 4) : each.shape[3] - rim] for each in maps]
        stripes = [each.unflatten(2, (count, -1)) for each, count in zip(middles, STRIPES, strict=True)]
        return torch.cat([each.mean(dim=(3, 4)).flatten(1) for each in stripes], dim=1)


class LastLayers(nn.Module):
    """`FrozenResNet`'s numbers → features of length 1. All that is trained of the shrunk network."""

    outputs = OUTPUTS

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean, self.spread = nn.Buffer(torch.zeros(inputs)), nn.Buffer(torch.ones(inputs))
        self.layers = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, OUTPUTS))

    def standardise(self, looks: Tensor, emphasis: Tensor) -> None:
        spread = looks.float().std(dim=0)
        self.mean.copy_(looks.float().mean(dim=0))
        self.spread.copy_((spread + 0.1 * spread.mean()) / emphasis)  # a channel that never fired has no spread

    def forward(self, looks: Tensor) -> Tensor:
        return normalize(self.layers((looks.float() - self.mean) / self.spread))


def _resnet(backbone: str) -> Any:
    checkpoint = find_checkpoint(backbone)
    if checkpoint.config.get("model_type") != "resnet" or len(checkpoint.config["depths"]) != len(STRIPES) - 1:
        raise InputError(f"The model {backbone} is not a ResNet of four stages.")
    from birdsight.perception import load_module  # slow to import, and work on sightings needs none

    return load_module(checkpoint, "embedding")
