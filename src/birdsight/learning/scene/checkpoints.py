"""A training's state, to resume from, and the plot of its losses."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from birdsight.core import InputError
from birdsight.io.files import SIGNATURE, whole_file
from birdsight.learning.scene.model import read_arrays, write_arrays
from birdsight.learning.scene.training import Trainer

CHECKPOINT, PLOT = "checkpoint.safetensors", "loss.png"
PLOTTED_POINTS = 60

Validation = tuple[float, float, float]  # the step, MODA and MODP


def save_checkpoint(path: Path, trainer: Trainer, losses: list[float], scores: list[Validation], run: str) -> None:
    """`run` stands for the data and the settings."""
    arrays = {f"network/{name}": each for name, each in trainer.net.weights().items()}
    for index, state in trainer.optimiser.state_dict()["state"].items():
        arrays |= {f"optimiser/{index}/{name}": each.cpu().contiguous().numpy() for name, each in state.items()}
    write_arrays(arrays | {"losses": np.array(losses), "scores": np.array(scores), "run": np.array(_digest(run))}, path)


def load_checkpoint(path: Path, trainer: Trainer, run: str) -> tuple[list[float], list[Validation]]:
    """Gives the loss of every step done, and the validations."""
    arrays = read_arrays(path)
    if not np.array_equal(arrays.get("run", []), _digest(run)):
        raise InputError(f"{path} comes of other data or settings. Only --device may differ on resuming.")
    tensors = {tuple(name.split("/")): torch.tensor(each) for name, each in arrays.items()}
    trainer.net.load_state_dict({key[1]: each for key, each in tensors.items() if key[0] == "network"})
    state, parameters = trainer.optimiser.state_dict(), trainer.optimiser.param_groups[0]["params"]
    for key, each in tensors.items():
        if key[0] == "optimiser":  # the fused Adam takes its moments to lie in memory as their weights do
            laid_out = torch.empty_like(parameters[int(key[1])]).copy_(each) if each.ndim else each
            state["state"].setdefault(int(key[1]), {})[key[2]] = laid_out
    trainer.optimiser.load_state_dict(state)
    return arrays["losses"].tolist(), [tuple(row) for row in arrays["scores"].tolist()]


def plot_losses(path: Path, losses: Sequence[float], scores: Sequence[Validation]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.add_subplot(121), figure.add_subplot(122)
    parts = np.array_split(np.arange(len(losses)), min(PLOTTED_POINTS, len(losses)))
    left.plot([part[-1] + 1 for part in parts], [np.take(losses, part).mean() for part in parts])
    left.set(xlabel="step", title="Training loss")
    steps, moda, modp = zip(*scores, strict=True)
    right.plot(steps, moda, "o-", label="MODA")
    right.plot(steps, modp, "o-", label="MODP")
    right.set(xlabel="step", title="Validation", ylim=(0, 100))
    right.legend()
    with whole_file(path) as staged:
        figure.savefig(staged, metadata={"Software": SIGNATURE})


def _digest(run: str) -> list[int]:
    return list(hashlib.sha256(run.encode()).digest())
