"""The student in PyTorch, and its loss.

Cells are given to people by task-aligned assignment (Feng et al., 2021). Scores learn their box's IoU under the quality
focal loss (Li et al., 2020). Edges learn under a Laplace likelihood whose spread the network gives too (He et al.,
2019), so that cells at a person's feet can outvote the others on where those are.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from birdsight.core import Array
from birdsight.distillation import network
from birdsight.distillation.network import CELL_PX, DISTANCES, LAYERS, SCORE, SPREADS, USUAL_DISTANCE_PX

ACROSS, ALONG = 0.3, 0.4  # standard deviations of the prior on a person's cells, in widths and heights of the box
LEAST_SPREAD = 0.004  # of a box's height: no detector's edges are surer
IOU_WEIGHT, EDGE_WEIGHT = 2.0, 0.25


def convolved(weights: Mapping[str, Tensor], name: str, maps: Tensor) -> Tensor:
    shape, kernel, bias = LAYERS[name], weights[f"{name}.weight"], weights.get(f"{name}.bias")
    return functional.conv2d(maps, kernel, bias, shape.stride, shape.padding, shape.dilation)


def outputs(weights: Mapping[str, Tensor], inputs: Array) -> Tensor:
    """(B, H, W, 4) bytes → (B, 9, H / 8, W / 8)."""

    def layer(name: str, maps: Tensor) -> Tensor:
        maps = convolved(weights, name, maps)
        return maps if name == "head" else functional.relu6(maps, inplace=True)

    found: Tensor = network.forward(as_maps(inputs), layer, torch.nn.PixelShuffle(2))
    return found


def as_maps(inputs: Array) -> Tensor:
    return torch.from_numpy(inputs).permute(0, 3, 1, 2) / network.INPUT_LEVELS


def detection_loss(heads: Tensor, labels: Sequence[Array]) -> Tensor:
    """Each picture's labels are (N, 5): corners and a weight, which lowers its score. One of 0 is ignored."""
    padded = np.zeros((len(labels), max(1, *map(len, labels)), 5), np.float32)
    for row, each in zip(padded, labels, strict=True):
        row[: len(each)] = each
    boxes, weight = torch.from_numpy(padded[..., :4]), torch.from_numpy(padded[..., 4])
    rows, columns = (torch.arange(count) for count in heads.shape[2:])
    centres = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * CELL_PX
    heads = heads.float().flatten(2).transpose(1, 2)
    reach = USUAL_DISTANCE_PX * heads[..., DISTANCES].clamp(max=4).exp()
    found = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)

    with torch.no_grad():  # on the pairs of a cell and a box that holds it
        inside = ((centres[:, None] > boxes[:, None, :, :2]) & (centres[:, None] < boxes[:, None, :, 2:])).all(dim=3)
        picture, cell, person = inside.nonzero(as_tuple=True)
        own, trust, number = boxes[picture, person], weight[picture, person], picture * boxes.shape[1] + person
        size = own[:, 2:] - own[:, :2]
        across, along = ((centres[cell] - (own[:, :2] + own[:, 2:]) / 2) / size / torch.tensor([ACROSS, ALONG])).T
        iou = _iou(found[picture, cell], own)
        fit = (iou**3 + 1e-4) * torch.exp(-(across**2 + along**2) / 2)
        fit /= _largest(fit, number, weight.numel())
        place = picture * len(centres) + cell
        claim = fit * (0.2 + trust)  # a doubtful box yields to a sure one
        wins = claim >= _largest(claim, place, inside.shape[0] * len(centres))
        target, counts = torch.zeros(heads.shape[:2]), torch.ones(heads.shape[:2])
        target.view(-1)[place[wins]] = (iou * fit * trust)[wins]
        # Large people have many cells, and would otherwise be all that is learnt.
        cells = torch.zeros(weight.numel()).index_add_(0, number, fit * wins)[number]
        counts.view(-1)[place[wins]] = ((trust > 0) * (4 / cells.clamp(min=4)).sqrt())[wins]
        share = wins * trust * (fit + 0.3 * torch.exp(-(across**2)) * iou)
        share *= trust**2 / torch.zeros(weight.numel()).index_add_(0, number, share)[number].clamp(min=1e-6)
        taught = share > 0
        picture, cell, own, share, height = (each[taught] for each in (picture, cell, own, share, size[:, 1:]))

    logits = heads[..., SCORE]
    entropy = functional.binary_cross_entropy_with_logits(logits, target, counts, reduction="none")
    scores = (entropy * (logits.sigmoid() - target) ** 2).sum()
    found, spread = found[picture, cell], LEAST_SPREAD + 0.05 * heads[picture, cell][:, SPREADS].clamp(max=4).exp()
    edges = ((found - own).abs() / (height * spread) + (spread / LEAST_SPREAD).log()).mean(dim=1)
    placing = (share * (IOU_WEIGHT * (1 - _iou(found, own)) + EDGE_WEIGHT * edges)).sum()
    return (scores + placing) / weight.sum().clamp(min=len(labels))


def _iou(one: Tensor, other: Tensor) -> Tensor:
    both = (torch.minimum(one[:, 2:], other[:, 2:]) - torch.maximum(one[:, :2], other[:, :2])).clamp(min=0)
    first, second, shared = (
        each[:, 0] * each[:, 1] for each in (one[:, 2:] - one[:, :2], other[:, 2:] - other[:, :2], both)
    )
    return shared / (first + second - shared)


def _largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """For each value, the largest of its group."""
    return torch.zeros(count).scatter_reduce_(0, groups, values, "amax")[groups]
