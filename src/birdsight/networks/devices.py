"""The choice of a device for PyTorch. A GPU is taken unasked only if it computes what the CPU does."""

import logging
from functools import cache
from importlib.metadata import version
from threading import RLock

import numpy as np

from birdsight.core import Array, InputError

log = logging.getLogger(__name__)

# Held by every network while it uses its device: PyTorch's Apple backend has one command queue for all threads.
DEVICE_LOCK = RLock()
TRIAL_TOLERANCE = 0.02  # of a result's length. TF32 convolutions keep ten bits, and a broken kernel is far further off


def torch_device(device: str) -> str:
    """PyTorch's name for the user's choice, once it is known to work."""
    import torch

    device = best_device() if device == "auto" else device.removeprefix("torch-")
    try:
        with DEVICE_LOCK:
            return str(torch.zeros(1, device=device).device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {device} cannot be used: {_cause(error)}\nGive cpu, cuda, cuda:N or mps."
        ) from error


@cache
def best_device() -> str:
    if (gpu := _offered_gpu()) is None:
        return "cpu"
    try:
        with DEVICE_LOCK:
            pairs = zip(_trial(gpu), _trial("cpu"), strict=True)
        if all(np.linalg.norm(found - right) <= TRIAL_TOLERANCE * np.linalg.norm(right) for found, right in pairs):
            return gpu
        fault = "its results differ from the CPU's"
    except Exception as error:  # drivers and backends raise errors of every kind
        fault = _cause(error).rstrip(".")
    log.warning("The GPU (%s) failed a small trial, so the CPU is used: %s.", gpu, fault)
    return "cpu"


def _offered_gpu() -> str | None:
    if version("torch").endswith("+cpu"):  # spares importing it
        return None
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


def _trial(device: str) -> list[Array]:
    """The outputs and the gradients of a tiny network with each kind of layer that birdsight's networks have."""
    import torch
    from torch.nn import functional

    rng = np.random.default_rng(0)
    with torch.inference_mode(False), torch.enable_grad():
        picture, kernel, share = (
            torch.tensor(rng.normal(size=shape), dtype=torch.float32, device=device)
            for shape in ((2, 3, 32, 32), (16, 3, 3, 3), (64,))
        )
        maps = functional.conv2d(picture, kernel.requires_grad_(), stride=2, padding=1)
        maps = functional.max_pool2d(functional.batch_norm(maps, None, None, training=True).relu(), 2)
        tokens = functional.layer_norm(maps.flatten(2).transpose(1, 2), (16,))[:, None]
        tokens = functional.scaled_dot_product_attention(tokens, tokens, tokens).flatten(0, 2)
        index = torch.arange(64, device=device)
        cells = functional.embedding_bag(
            index, tokens.detach(), index[::4].contiguous(), mode="sum", per_sample_weights=share
        )
        turned = (torch.complex(tokens[:, 0], tokens[:, 1]) * (1 + 2j)).abs()
        (gradient,) = torch.autograd.grad(turned.sum(), kernel)
        return [each.detach().cpu().numpy() for each in (tokens, cells, turned, gradient)]


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:120] or type(error).__name__
