"""The four-part loss of one instant: Eq. 9 to 14. Angles are in radians, and wrap."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from birdsight.learning.paper.examples import Example
from birdsight.registration.graph import Transform
from birdsight.registration.paper.merging import mean_poses, memberships
from birdsight.registration.paper.propagation import Poses, Registration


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
    consistency = pose_loss((poses.direction, poses.place_m), (mean[0][person], mean[1][person]))  # Eq. 12
    subject = pose_loss(mean, (true_people[0], true_people[1]))  # Eq. 13
    total: Tensor = weights.camera * camera + weights.appearance * appearance
    return total + weights.consistency * consistency + weights.subject * subject


def pose_loss(found: Transform, wanted: Transform) -> Tensor:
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
