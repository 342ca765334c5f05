"""The paper's appearance network, whole or shrunk to what a CPU can train. Importing this imports PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from birdsight.core import InputError
from birdsight.networks.checkpoint import find_checkpoint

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
    from birdsight.networks.modules import load_module  # slow to import, and work on sightings needs none

    return load_module(checkpoint, "embedding")
