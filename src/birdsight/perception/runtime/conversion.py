"""PyTorch modules → OpenVINO models, with post-training quantisation of the convolutions to int8.

The ranges are calibrated on synthetic pictures, so that no run depends on the footage that came before it.
"""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from threading import Lock
from typing import Any

import cv2
import nncf
import numpy as np
import openvino as ov
import torch

from birdsight.core import Array

SHAPES = 1500  # in a calibration picture, at most
CALIBRATION_PICTURES, SAMPLE_SIZE = 12, (320, 256)  # few and small, since a first run waits for them
_CONVERTING = Lock()

# NNCF imports this, and in PyPI's PyTorch it warns wherever there is no CUDA card.
logging.getLogger("torch.utils.cpp_extension").addFilter(lambda record: record.levelno > logging.WARNING)


def calibration_pictures(count: int, size: tuple[int, int]) -> Iterator[Array]:
    """The dead leaves model: overlapping shapes of all sizes, which have the edges and the spectrum of photographs."""
    random = np.random.default_rng(0)
    width, height = size
    for _ in range(count):
        picture = np.full((height, width, 3), random.uniform(0, 255), np.uint8)
        colourfulness, smallest = random.uniform(10, 70), random.uniform(2, 8)
        radii = np.minimum(smallest / np.sqrt(random.uniform(0, 1, SHAPES)), width / 3)
        radii[:20] = random.uniform(width / 10, width / 2, 20)
        for radius in radii[: random.integers(60, SHAPES)]:
            colour = (random.normal(120, 70) + random.normal(0, colourfulness, 3)).clip(0, 255).tolist()
            centre = random.uniform(0, width), random.uniform(0, height)
            stretch, angle = random.lognormal(0, 0.8), random.choice([0.0, random.uniform(0, 180)])
            outline = centre, (2 * radius / stretch, 2 * radius * stretch), angle
            if random.random() < 0.5:
                cv2.ellipse(picture, outline, colour, cv2.FILLED, cv2.LINE_AA)
            else:
                cv2.fillConvexPoly(picture, cv2.boxPoints(outline).astype(np.int32), colour, cv2.LINE_AA)
        blurred = cv2.GaussianBlur(picture, (0, 0), random.uniform(0.3, 1.2))
        yield (blurred + random.normal(0, random.uniform(0, 6), blurred.shape)).clip(0, 255).astype(np.uint8)


def converted(module: torch.nn.Module, size: tuple[int, int] | None) -> Any:
    """For one picture of this width and height, or of any."""
    width, height = size or SAMPLE_SIZE
    example = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    return traced(module, example, shape=None if size else [1, -1, -1, 3])


def traced(module: torch.nn.Module, *examples: torch.Tensor, shape: list[int] | None = None) -> Any:
    """For bytes or floats of the examples' shapes, or of `shape`."""
    inputs = [(shape or list(each.shape), ov.Type.f32 if each.is_floating_point() else ov.Type.u8) for each in examples]
    with _CONVERTING, contextlib.ExitStack() as stack, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # OpenVINO mutes the root logger, and leaves it so if it fails or if two conversions overlap.
        stack.callback(logging.root.setLevel, logging.root.level)
        script = torch.jit.trace(module, examples, check_trace=False)  # type: ignore[no-untyped-call]
        return ov.convert_model(script, example_input=examples, input=inputs)


class _PointwiseFeedForward(torch.nn.Module):
    """A transformer's two-layer perceptron as 1×1 convolutions, which alone have quick int8 kernels without VNNI."""

    def __init__(self, perceptron: Any) -> None:
        super().__init__()
        self.widen, self.narrow = (torch.nn.Conv2d(1, 1, 1) for _ in range(2))
        for convolution, linear in ((self.widen, perceptron.fc1), (self.narrow, perceptron.fc2)):
            convolution.weight, convolution.bias = torch.nn.Parameter(linear.weight[..., None, None]), linear.bias
        self.activation = getattr(perceptron, "activation_fn", None) or perceptron.activation

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        row: torch.Tensor = self.narrow(self.activation(self.widen(tokens[None].permute(0, 3, 1, 2))))
        return row.permute(0, 2, 3, 1)[0]


def converted_to_int8(module: torch.nn.Module, size: tuple[int, int] | None) -> Any:
    """The convolutions and the perceptrons, which take the time. Attention and the heads do not."""
    for layer in list(module.modules()):
        if hasattr(layer, "mlp"):
            layer.mlp = _PointwiseFeedForward(layer.mlp)
    model = converted(module, size)
    convolutions = [op for op in model.get_ops() if op.get_type_name() == "Convolution"]
    chosen = {op.get_friendly_name() for op in convolutions if ".mlp." in op.get_friendly_name()}
    backbone = [op for op in convolutions if op.get_friendly_name() not in chosen]
    pictures = calibration_pictures(CALIBRATION_PICTURES, SAMPLE_SIZE)
    return quantised(model, backbone, chosen, [cv2.resize(each, size or SAMPLE_SIZE)[None] for each in pictures])


def quantised(model: Any, ends: list[Any], names: set[str], samples: list[Any]) -> Any:
    """With int8 in the operations of these names, and in all that lead to `ends`."""
    chosen, waiting = set(names), list(ends)
    while waiting:
        op = waiting.pop()
        if op.get_friendly_name() not in chosen:
            chosen.add(op.get_friendly_name())
            waiting += [source.get_node() for source in op.input_values()]
    others = {op.get_friendly_name() for op in model.get_ops() if op.get_type_name() != "Constant"} - chosen
    # Seven-bit weights lose no accuracy, and cannot overflow the 16-bit sums of processors without VNNI.
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE, disable_bias_correction=True)
    logging.getLogger("nncf").setLevel(logging.ERROR)  # its own function would mute handlers that others share
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(samples),
            subset_size=len(samples),
            preset=nncf.QuantizationPreset.PERFORMANCE,
            ignored_scope=nncf.IgnoredScope(names=sorted(others), validate=False),
            advanced_parameters=advanced,
        )
