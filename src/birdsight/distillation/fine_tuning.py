"""Fine-tuning of the student on crops of the pictures that the general detector has labelled.

Crops are mirrored, rescaled and recoloured, so that the student learns the scene's people and not their clothes.
"""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np
import torch

from birdsight.core import Array, InputError
from birdsight.distillation.loss import detection_loss, outputs
from birdsight.distillation.network import COARSEST_PX, Weights
from birdsight.training import Trainer, descend

BATCH, RATE, CLIP_NORM = 6, 1e-3, 5.0  # these and the rest are tuned on terrace, plaza and ufes
CROP_PX, CROP_HEIGHTS = (128, 160), 1.3  # the least and the most, and its side in tall people
WITH_PERSON = 0.8  # of the crops. The rest lie anywhere, and teach what is nobody
ZOOM, LIGHT, TINT = 0.12, 0.25, 0.15  # standard deviations
WITH_GHOSTS, GHOST_REACH = 0.2, 8  # the share of crops, and how many samples away their ghosts may come from
LEAST_SHOWN = 0.4  # of a box that a crop cuts


class FineTuning(Trainer):
    unit, remedy = "step", "Give --no-distill."

    def __init__(self, weights: Weights, inputs: Sequence[Array], labels: Sequence[Array], steps: int) -> None:
        tensors = {name: torch.tensor(each, dtype=torch.float32) for name, each in weights.items()}
        self._weights = {
            name: torch.nn.Parameter(each.contiguous(memory_format=torch.channels_last) if each.ndim == 4 else each)
            for name, each in tensors.items()
        }
        net = torch.nn.ParameterList(self._weights.values())
        super().__init__(net, torch.optim.Adam(net.parameters(), fused=True))
        self._inputs, self._labels, self._steps = inputs, labels, steps
        self._people = [(index, box) for index, own in enumerate(labels) for box in own[own[:, 4] > 0.5]]
        tall_px = np.percentile([box[3] - box[1] for _, box in self._people], 90)
        side_px = COARSEST_PX * round(np.clip(CROP_HEIGHTS * tall_px, *CROP_PX) / COARSEST_PX)
        self._size = np.minimum(side_px, np.min([each.shape[1::-1] for each in inputs], axis=0))

    @property
    def weights(self) -> Weights:
        return {name: each.detach().half().contiguous().numpy() for name, each in self._weights.items()}

    def step(self, index: int) -> float:
        rng = np.random.default_rng(index)
        inputs, labels = zip(*(self._crop(rng) for _ in range(BATCH)), strict=True)
        loss = detection_loss(outputs(self._weights, np.array(inputs)), labels)
        return descend(self.optimiser, loss, RATE * min((index + 1) / 20, 1 - index / self._steps), CLIP_NORM)

    def _crop(self, rng: np.random.Generator) -> tuple[Array, Array]:
        index, box = self._people[rng.integers(len(self._people))]
        middle = (box[:2] + box[2:4]) / 2 + rng.uniform(-0.3, 0.3, 2) * self._size
        if rng.random() > WITH_PERSON:
            index = int(rng.integers(len(self._inputs)))
            middle = rng.uniform(0, self._inputs[index].shape[1::-1])
        whole, labels = self._inputs[index], self._labels[index]
        # The crop stays inside the picture, whose own border cuts people.
        extent = np.minimum(
            self._size * np.exp(rng.normal(0, ZOOM) + rng.normal(0, ZOOM / 3, 2)), whole.shape[1::-1]
        ).astype(int)
        left, top = first = np.clip(middle - extent / 2, 0, whole.shape[1::-1] - extent).astype(int)
        crop = cv2.resize(whole[top : top + extent[1], left : left + extent[0]], self._size.tolist())
        if rng.random() < WITH_GHOSTS:  # of people who were part of the background, and have left
            other = self._inputs[
                int(np.clip(index + rng.integers(-GHOST_REACH, GHOST_REACH + 1), 0, len(self._inputs) - 1))
            ]
            if other.shape == whole.shape:
                ghosts = other[top : top + extent[1], left : left + extent[0], 3]
                crop[..., 3] = np.maximum(crop[..., 3], cv2.resize(ghosts, self._size.tolist()))
        corners = (labels[:, :4].reshape(-1, 2, 2) - first) * self._size / extent
        cut = corners.clip(0, self._size)
        shown = np.diff(cut, axis=1).prod(axis=2)[:, 0] / np.diff(corners, axis=1).prod(axis=2)[:, 0]
        labels = np.column_stack([cut.reshape(-1, 4), labels[:, 4] * (shown > LEAST_SHOWN)])[shown > 0]
        if rng.random() < 0.5:
            crop, labels[:, [0, 2]] = cv2.flip(crop, 1), self._size[0] - labels[:, [2, 0]]
        mixing, tint = np.diag(np.exp(rng.normal(0, LIGHT, 2))[[0, 0, 0, 1]]), rng.normal(0, TINT, (3, 3))
        mixing[:3, :3] += mixing[0, 0] * (tint - tint.mean(axis=1, keepdims=True))  # grey stays grey
        return cv2.transform(crop, mixing), labels


def main(niceness: str) -> None:
    """From a pickled job on stdin to its weights on stdout, or None if the training broke down."""
    cv2.setNumThreads(1)
    if sys.platform != "win32":
        os.nice(int(niceness))
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # the first one imports much, while the job is not yet there
    start, inputs, labels, steps = pickle.load(sys.stdin.buffer)
    training, weights = FineTuning(start, inputs, labels, steps), None
    with suppress(InputError):
        list(training.run(steps))
        weights = training.weights
    sys.stdout.buffer.write(pickle.dumps(weights))
    sys.stdout.flush()
    os._exit(0)  # PyTorch takes half a second to unload


if __name__ == "__main__":
    main(*sys.argv[1:])
