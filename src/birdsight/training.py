"""What all trainings share: files of weights, the gradient step, the loop, and checkpoints to resume from.

PyTorch is imported only where it is used, since a scene model runs on a CPU without it.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from io import BytesIO
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from birdsight.core import Array, InputError
from birdsight.io import SIGNATURE, atomic_file, check_writable, existing_file
from birdsight.progress import progress_bar

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer


class Trainer(ABC):
    """Each step depends on the seed and its own number alone, so that a resumed training equals an unbroken one."""

    unit: str  # what the user calls a step
    remedy: str  # for a loss that is no longer finite

    def __init__(self, net: "nn.Module", optimiser: "Optimizer") -> None:
        self.net, self.optimiser = net, optimiser
        self.losses: list[float] = []  # of each step that is done
        self.validations: list[tuple[float, ...]] = []

    @abstractmethod
    def step(self, index: int) -> float:
        """Updates the weights, and gives the loss."""

    def run(self, steps: int, progress: bool = False) -> Iterator[int]:
        """Goes on from the steps that are done, and yields their number after each."""
        with progress_bar("Training", progress, steps) as advance:
            for done in range(len(self.losses) + 1, steps + 1):
                self.losses.append(self.step(done - 1))
                if not math.isfinite(self.losses[-1]):
                    raise InputError(f"Training broke down in {self.unit} {done}. {self.remedy}")
                advance(done)
                yield done

    def save(self, checkpoint: Path, fingerprint: str) -> None:
        """In the format that its name says, .pt or .safetensors. `fingerprint` stands for the data and settings."""
        import torch

        arrays = {f"network/{name}": each for name, each in weights_of(self.net).items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            arrays |= {f"optimiser/{index}/{name}": each.cpu().contiguous().numpy() for name, each in state.items()}
        history = {"losses": self.losses, "validations": self.validations, "run": _digest(fingerprint)}
        arrays |= {name: np.array(each) for name, each in history.items()}
        if checkpoint.suffix != ".pt":
            return write_arrays(arrays, checkpoint)
        tensors = {name: torch.tensor(each) for name, each in arrays.items()}
        torch.save(tensors | {"origin": SIGNATURE}, content := BytesIO())
        with atomic_file(checkpoint) as staged:  # PyTorch's own writer does not say that a disk is full
            staged.write_bytes(content.getbuffer())

    def resume(self, checkpoint: Path, fingerprint: str) -> None:
        import torch

        read = partial(torch.load, map_location="cpu", weights_only=True) if checkpoint.suffix == ".pt" else read_arrays
        try:
            stored = read(checkpoint)
        except (RuntimeError, UnpicklingError, EOFError, OSError) as error:
            raise InputError(f"{checkpoint} is damaged. Delete it, and train again without --resume.") from error
        if not np.array_equal(stored.get("run", []), _digest(fingerprint)):
            raise InputError(f"{checkpoint} comes of other data or settings, or of another version of birdsight.")
        tensors = {tuple(name.split("/")): torch.as_tensor(each) for name, each in stored.items() if "/" in name}
        self.net.load_state_dict({key[1]: each for key, each in tensors.items() if key[0] == "network"})
        state, parameters = self.optimiser.state_dict(), self.optimiser.param_groups[0]["params"]
        for key, each in tensors.items():
            if key[0] == "optimiser":  # the fused Adam takes its moments to lie in memory as their weights do
                laid_out = torch.empty_like(parameters[int(key[1])]).copy_(each) if each.ndim else each
                state["state"].setdefault(int(key[1]), {})[key[2]] = laid_out
        self.optimiser.load_state_dict(state)
        self.losses, self.validations = stored["losses"].tolist(), list(map(tuple, stored["validations"].tolist()))


def descend(optimiser: "Optimizer", loss: "Tensor", rate: float, clip_norm: float | None = None) -> float:
    """One gradient step at this learning rate. Gives the loss."""
    import torch

    optimiser.param_groups[0]["lr"] = rate
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    if clip_norm:
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], clip_norm)
    optimiser.step()
    return loss.item()


def check_out(checkpoint: Path, other_files: Iterable[str], resume: bool) -> None:
    """Before any work is done: the model's folder can be written, and holds a training only if that is to go on."""
    out = checkpoint.parent
    check_writable([*(out / name for name in other_files), checkpoint])
    if resume and not checkpoint.exists():
        raise InputError(f"{out} has no {checkpoint.name} to resume from.")
    if not resume and checkpoint.exists():
        raise InputError(f"{out} holds an earlier training. Give --resume to go on with it, or another --out.")


def weights_of(net: "nn.Module") -> dict[str, Array]:
    return {name: each.cpu().contiguous().numpy().copy() for name, each in net.state_dict().items()}


def load_weights(net: "nn.Module", weights: Mapping[str, Array], fault: str) -> None:
    """`fault` is what the user is told if they are another network's."""
    import torch

    try:
        net.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
    except RuntimeError as error:
        raise InputError(fault) from error


def write_arrays(arrays: dict[str, Array], path: Path) -> None:
    with atomic_file(path) as staged:
        staged.write_bytes(save(arrays, {"origin": SIGNATURE}))


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        return load_file(existing_file(path))
    except (SafetensorError, TypeError) as error:  # the second for types that NumPy lacks
        raise InputError(f"{path} is damaged, or is not a safetensors file.") from error


def _digest(text: str) -> list[int]:
    return list(hashlib.sha256(text.encode()).digest())
