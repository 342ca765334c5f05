"""SCFusion's losses, Eq. 9 to 11: CornerNet's focal loss (Law and Deng, 2018) on the fused map and on single views.

Added here: L1 losses on the offset and the motion, a von Mises loss on the heading, and weights for pseudo-labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from birdsight.core import Array
from birdsight.evaluation import DETECTION_GATE_M
from birdsight.methods.scfusion.labels import Labels
from birdsight.methods.scfusion.model import CENTRE, FACING, MOTION, OFFSET, Grid
from birdsight.methods.scfusion.peaks import AROUND

ALPHA, GAMMA = 2, 4  # the paper's exponents
SPREAD_M = 0.2  # of the Gaussian round each person: a body's radius
OFFSET_PER_M, MOTION_PER_M, FACING_WEIGHT = 4.0, 2.0, 0.3  # chosen on the first half of terrace


@dataclass(frozen=True, eq=False)
class Targets:
    found: Tensor  # (rows, columns) the weight of somebody in this cell
    empty: Tensor  # the weight of nobody, which fades towards each person
    cells: Tensor  # (M, 2) column and row of the cells round each person, in which the other heads learn
    weight: Tensor  # (M,)
    offset: Tensor  # (M, 2) in cells
    motion_m: Tensor  # (M, 2) NaN where unknown
    facing: Tensor  # (M, 2) unit vectors; NaN where unknown

    @classmethod
    def of(cls, labels: Labels, before: Labels | None, grid: Grid, device: str) -> "Targets":
        exact = grid.cells(labels.xy_m)
        centres = np.rint(exact).astype(int)
        near = np.exp(-0.5 * _nearest_m2(centres, grid) / SPREAD_M**2)
        empty = (1 - near) ** GAMMA * (_nearest_m2(grid.cells(labels.left_out_m), grid) > DETECTION_GATE_M**2)
        found, cells = np.zeros_like(empty), centres[:, None] + AROUND
        inside = ((cells >= 0) & (cells < (grid.columns, grid.rows))).all(axis=2)
        own = inside[:, len(AROUND) // 2]
        found[centres[own, 1], centres[own, 0]] = labels.weight[own]
        motion_m = np.full_like(exact, np.nan)
        if before is not None:
            now, then = np.nonzero((labels.id[:, None] == before.id) & (before.id >= 0))
            motion_m[now] = before.xy_m[then] - labels.xy_m[now]
        heading = np.radians(labels.heading_deg)
        who, cells, facing = np.nonzero(inside)[0], cells[inside], np.column_stack([np.cos(heading), np.sin(heading)])

        def put(values: Array) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        others = (labels.weight[who] / len(AROUND), exact[who] - cells, motion_m[who], facing[who])
        return cls(put(found), put(empty), put(cells).long(), *map(put, others))


def total_loss(outputs: Tensor, targets: Targets, valid: Sequence[Tensor], beta: float, cell_m: float) -> Tensor:
    """Eq. 11 and the other heads, per person. `outputs` are of the fused map, and then of each view in `valid`."""
    loss = focal_loss(outputs[0], targets, torch.ones_like(targets.found)) + heads_loss(outputs[0], targets, cell_m)
    for own, cells in zip(outputs[1:], valid, strict=True):  # Eq. 9
        loss = loss + beta * focal_loss(own, targets, cells)
    return loss / (1 + targets.found.sum())


def focal_loss(outputs: Tensor, targets: Targets, valid: Tensor) -> Tensor:
    """Eq. 10 for the fused map, and one term of Eq. 9 for a view's: summed over the valid cells."""
    logits = outputs[CENTRE]
    chance = torch.sigmoid(logits)
    missed = targets.found * (1 - chance) ** ALPHA * logsigmoid(logits)
    false = targets.empty * chance**ALPHA * logsigmoid(-logits)
    return -((missed + false) * valid).sum()


def heads_loss(outputs: Tensor, targets: Targets, cell_m: float) -> Tensor:
    said = outputs[:, targets.cells[:, 1], targets.cells[:, 0]].T
    offset = (said[:, OFFSET] - targets.offset).abs().sum(dim=1) * cell_m
    motion = (said[:, MOTION] - targets.motion_m.nan_to_num()).abs().sum(dim=1) * targets.motion_m[:, 0].isfinite()
    # The von Mises likelihood, so that a long vector means a sure heading.
    sureness = (said[:, FACING].square().sum(dim=1) + 1e-6).sqrt()
    facing = torch.special.i0e(sureness).log() + sureness - (said[:, FACING] * targets.facing.nan_to_num()).sum(dim=1)
    facing = facing * targets.facing[:, 0].isfinite()
    loss: Tensor = (targets.weight * (OFFSET_PER_M * offset + MOTION_PER_M * motion + FACING_WEIGHT * facing)).sum()
    return loss


def _nearest_m2(cells: Array, grid: Grid) -> Array:
    """(rows, columns) the squared distance to the nearest of (N, 2) columns and rows."""
    across, down = (np.arange(grid.columns) - cells[:, :1]) ** 2, (np.arange(grid.rows) - cells[:, 1:]) ** 2
    return np.asarray((down[:, :, None] + across[:, None]).astype(float).min(axis=0, initial=np.inf) * grid.cell_m**2)
