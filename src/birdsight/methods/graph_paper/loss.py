"""The four-part loss of one instant: Eq. 9 to 14. Angles are in radians, and wrap."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from birdsight.core import Sim2
from birdsight.methods.graph_paper.dataset import Sample
from birdsight.methods.graph_paper.propagation import Poses, Registration, mean_poses


@dataclass(frozen=True)
class LossWeights:
    """Table 1."""

    camera: float = 0.2
    appearance: float = 1.0
    consistency: float = 0.1
    subject: float = 0.2
    distance: float = 0.5
    angle: float = 0.5
    identity: float = 0.5


def total_loss(sample: Sample, root: int, found: Registration, similarity: Tensor, weights: LossWeights) -> Tensor:
    """Eq. 14. People are grouped by their labels here: union-find is for inference only."""
    rows, tensor = np.flatnonzero(found.placed), partial(torch.tensor, device=similarity.device)
    (true_cameras, true), poses = sample.seen_from(root), found.poses[rows]
    _, first, person = np.unique(sample.person[rows], return_index=True, return_inverse=True)
    mean, same = mean_poses(poses, person, tensor), tensor(person[:, None] == person)

    camera = sum(pose_loss(found.root_from[child], true_cameras[child]) for _, child in found.edges)  # Eq. 9
    appearance = (similarity[rows][:, rows] - similarity_labels(poses, same, weights)).square().sum().sqrt()  # Eq. 10
    consistency = pose_loss(poses.sim2, Sim2(mean.turn[person], mean.shift_m[person]))  # Eq. 12
    subject = pose_loss(mean, Sim2(*map(tensor, true[rows[first]].sim2)))  # Eq. 13
    total: Tensor = weights.camera * camera + weights.appearance * appearance
    return total + weights.consistency * consistency + weights.subject * subject


def pose_loss(found: Sim2, wanted: Sim2) -> Tensor:
    """Distance plus angle, summed."""
    loss: Tensor = ((found.shift_m - wanted.shift_m).abs() + (found.turn / wanted.turn).angle().abs()).sum()
    return loss


@torch.no_grad()
def similarity_labels(poses: Poses, same: Tensor, weights: LossWeights) -> Tensor:
    """Eq. 11, with distances and angles scaled to 0–1 and inverted, so that near means similar."""
    apart_m = (poses.place_m[:, None] - poses.place_m).abs()
    near = 1 - apart_m / apart_m.max().clamp(min=1e-6)
    aligned = 1 - (poses.direction[:, None] / poses.direction).angle().abs() / torch.pi
    labels: Tensor = (1 - weights.identity) * (weights.distance * near + weights.angle * aligned)
    return labels + weights.identity * same
