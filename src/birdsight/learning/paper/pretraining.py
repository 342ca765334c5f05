"""LocoNet alone, on people whose poses are known: simulated ones first, and then those of the user's data."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from birdsight.core import Array
from birdsight.networks.loconet import LocoNet, framed
from birdsight.registration.paper.upright import has_enough, upright_joints
from birdsight.simulation.skeletons import skeletons

BATCH = 256
PER_CAMERA = 1000  # simulated skeletons
SEEN_TIMES = 5  # each simulated skeleton, on average: making one takes as long as learning from it
PRETRAINING_RATE = 3e-3
ALIGNING_RATE = 1e-3
DROPOUT_UNTIL = 0.2  # share of the steps. Its noise blurs a regression, so the rest sharpen it
WEIGHT_DECAY = 0.05
MIRRORED_JOINTS = [0, *(joint + (1 if joint % 2 else -1) for joint in range(1, 17))]

Known = tuple[Array, Array, Array]  # (N, 17, 2) upright joints; (N,) directions and places on the camera's own floor


def pretrained_loconet(seed: int, width: int, steps: int, advance: Callable[[float], None]) -> LocoNet:
    rng, parts = np.random.default_rng(seed), []
    for _ in range(1 + steps * BATCH // (SEEN_TIMES * PER_CAMERA)):
        seen = skeletons(rng, PER_CAMERA)
        assert seen.camera.lens is not None
        joints = upright_joints(seen.joints, seen.camera.lens, seen.camera.mount)
        parts.append([column[has_enough(joints)] for column in (joints, seen.direction, seen.place_m)])
    torch.manual_seed(seed)
    joints, direction, place_m = (np.concatenate(column) for column in zip(*parts, strict=True))
    return fit_loconet(LocoNet(width), (joints, direction, place_m), steps, PRETRAINING_RATE, advance)


def fit_loconet(net: LocoNet, known: Known, steps: int, rate: float, advance: Callable[[float], None]) -> LocoNet:
    """By distance plus angle. The distance is a share of the range, or the far people's would drown the rest."""
    device = net.head.weight.device
    joints, direction, place_m = (torch.tensor(column, device=device) for column in _with_mirror_images(known))
    inputs = [torch.cat(column) for column in zip(*map(framed, torch.split(joints, 16 * BATCH)), strict=True)]
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    net.train()
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min(20 * (step + 1) / steps, 1 - step / steps)
        if step == int(DROPOUT_UNTIL * steps):
            _stop_dropout(net)
        rows = torch.randint(len(joints), (BATCH,))
        found_direction, found_m = net.posed(*(column[rows] for column in inputs))
        loss: Tensor = (found_m / place_m[rows] - 1).abs() + (found_direction / direction[rows]).angle().abs()
        optimiser.zero_grad()
        torch.autograd.backward(loss.mean())
        optimiser.step()
        advance(step + 1)
    return net.eval()


def _with_mirror_images(known: Known) -> Known:
    joints, direction, place_m = known
    return (
        np.concatenate([joints, joints[:, MIRRORED_JOINTS] * np.array([-1, 1], np.float32)]),
        np.concatenate([direction, -direction.conj()]).astype(np.complex64),
        np.concatenate([place_m, -place_m.conj()]).astype(np.complex64),
    )


def _stop_dropout(net: LocoNet) -> None:
    for module in net.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()
