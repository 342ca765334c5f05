"""SCFusion's network: encoder (Eq. 1), projection (Eq. 2), weighted sum of views (Eq. 6) and decoder (Eq. 7 and 8).

The decoder is four convolutions, two of them dilated, in place of TrackTacular's U-Net. A heading head is added.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, interpolate, max_pool2d, relu

from birdsight.core import Array
from birdsight.methods.scfusion.model import CENTRE, OUTPUTS, Design
from birdsight.methods.scfusion.projection import Projection
from birdsight.perception import IMAGENET_MEAN, IMAGENET_SPREAD
from birdsight.training import load_weights

DILATIONS = (2, 4, 1)
EMPTY_FLOOR_LOGIT = -4.0  # where training starts: nearly all cells hold nobody


def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _layer(inputs, outputs, 3, outputs // inputs)
        self.conv2, self.bn2 = _layer(outputs, outputs, 3)
        self.downsample = nn.Identity() if inputs == outputs else _layer(inputs, outputs, 1, 2)

    def forward(self, maps: Tensor) -> Tensor:
        return relu(self.downsample(maps) + self.bn2(self.conv2(relu(self.bn1(self.conv1(maps))))))


class Trunk(nn.Module):
    """(B, H, W, 3) RGB bytes → ResNet-18's first three stages. Its weights have the names that timm gives them."""

    def __init__(self, width: int, last_blocks: int = 2) -> None:
        super().__init__()
        self.mean = nn.Buffer(255 * torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.gain = nn.Buffer(1 / (255 * torch.tensor(IMAGENET_SPREAD).view(3, 1, 1)), persistent=False)
        self.width = width
        self.conv1, self.bn1 = _layer(3, width, 7, 2)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(before * width, own * width), _Block(own * width, own * width))[:blocks]
            for before, own, blocks in ((1, 1, 2), (1, 2, 2), (2, 4, last_blocks))
        )

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = (pictures.permute(0, 3, 1, 2).float() - self.mean) * self.gain
        fine = self.layer1(max_pool2d(relu(self.bn1(self.conv1(maps))), 3, 2, 1))
        middle = self.layer2(fine)
        return fine, middle, self.layer3(middle)


class Neck(nn.Module):
    """The stages → (B, h, w, heights, channels) features at the finest one's size."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        width, self.channels = design.neck_width, design.channels
        self.fine, self.middle, self.coarse = (_layer(design.trunk_width * k, width, 1) for k in (1, 2, 4))
        self.mix = _layer(width, width, 3)
        self.out = nn.Conv2d(width, len(design.heights_m) * design.channels, 1)

    def forward(self, stages: Sequence[Tensor], bearings: Tensor) -> Tensor:
        maps = relu(self.middle(stages[1]) + interpolate(self.coarse(stages[2]), scale_factor=2.0, mode="bilinear"))
        maps = relu(self.fine(stages[0]) + interpolate(self.mix(maps), scale_factor=2.0, mode="bilinear"))
        features = self.out(maps).permute(0, 2, 3, 1).unflatten(3, (-1, self.channels))
        # A picture shows which way somebody faces relative to its ray. Two channels are turned into the map's frame,
        # so that the views agree on them.
        rest, along, across = features.split([self.channels - 2, 1, 1], dim=4)
        cos, sin = bearings[:, :, :, None, :1], bearings[:, :, :, None, 1:]
        return torch.cat([rest, cos * along - sin * across, sin * along + cos * across], dim=4)


class Encoder(nn.Module):
    """Eq. 1, shared by all cameras."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.trunk, self.neck = Trunk(design.trunk_width, design.last_blocks), Neck(design)

    def forward(self, pictures: Tensor, bearings: Tensor) -> Tensor:
        features: Tensor = self.neck(self.trunk(pictures), bearings)
        return features


class Decoder(nn.Module):
    """Eq. 7 and 8: (B, rows, columns, heights × channels) maps of two instants → (B, OUTPUTS, rows, columns)."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        width = design.decoder_width
        self.join = nn.Conv2d(2 * len(design.heights_m) * design.channels, width, 1, bias=False)
        self.spread = _layer(width, width, 5)
        self.dilated = nn.ModuleList(_layer(width, width, 3, dilation=dilation) for dilation in DILATIONS)
        self.heads = nn.Conv2d(width, OUTPUTS, 1)
        assert self.heads.bias is not None
        self.heads.weight.data *= 0.1
        self.heads.bias.data.zero_()[CENTRE] = EMPTY_FLOOR_LOGIT

    def forward(self, now: Tensor, before: Tensor) -> Tensor:
        maps = relu(self.spread(self.join(torch.cat([now, before], dim=3).permute(0, 3, 1, 2))))
        for layer in self.dilated:
            maps = relu(maps + layer(maps))
        outputs: Tensor = self.heads(maps)
        return outputs


class SCFusion(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(design), Decoder(design)
        self.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    @classmethod
    def of(cls, design: Design, weights: Mapping[str, Array]) -> "SCFusion":
        load_weights(net := cls(design), weights, "The scene model's weights are not those that model.json describes.")
        return net


class _Gather(torch.autograd.Function):
    """A table times features. Its gradient is a gather too, which is far quicker than the scatter of autograd."""

    @staticmethod
    def forward(context: Any, features: Tensor, table: list[Tensor], transposed: list[Tensor]) -> Tensor:
        context.transposed = transposed
        return _gathered(features, *table)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _gathered(gradients[0], *context.transposed), None, None


def _gathered(rows: Tensor, index: Tensor, starts: Tensor, share: Tensor) -> Tensor:
    return embedding_bag(index, rows.float().contiguous(), starts, mode="sum", per_sample_weights=share)


class Projector:
    """A `Projection` on a device."""

    def __init__(self, projection: Projection, device: str) -> None:
        def parts(table: csr_array) -> list[Tensor]:
            index, starts = (torch.tensor(each, device=device).long() for each in (table.indices, table.indptr[:-1]))
            return [index, starts, torch.tensor(table.data, device=device)]

        self._tables = parts(projection.table), parts(projection.table.T.tocsr())
        self.valid = torch.tensor(projection.mask.any(axis=2), device=device)
        self.confidence = torch.tensor(projection.confidence[..., None], device=device)
        self.bearings = torch.tensor(projection.bearings, device=device)

    def __call__(self, features: Tensor) -> Tensor:
        """Eq. 2: (h, w, heights, channels) → (rows, columns, heights, channels)."""
        cells: Tensor = _Gather.apply(features.flatten(0, 2), *self._tables)  # type: ignore[no-untyped-call]
        return cells.unflatten(0, self.confidence.shape[:3])  # type: ignore[no-untyped-call,no-any-return]


def fused(maps: Sequence[Tensor], confidences: Sequence[Tensor]) -> Tensor:
    """Eq. 6: (rows, columns, heights × channels)."""
    total = maps[0] * confidences[0]
    for each, confidence in zip(maps[1:], confidences[1:], strict=True):
        total = torch.addcmul(total, each, confidence)
    return total.flatten(2)


def mixed_precision(device: str) -> torch.autocast:
    """bfloat16 has float32's range, so training needs no loss scaling. Older cards only emulate it, and slowly."""
    on_gpu = device.startswith("cuda")
    if on_gpu:
        with torch.cuda.device(device):
            on_gpu = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda" if on_gpu else "cpu", torch.bfloat16, enabled=on_gpu)
