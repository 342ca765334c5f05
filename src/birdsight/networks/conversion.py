"""PyTorch modules → OpenVINO models, with int8 convolutions."""

import contextlib
import io
import logging
import warnings
from typing import Any

import nncf
import openvino as ov
import torch

from birdsight.networks.calibration_pictures import calibration_pictures

CALIBRATION_PICTURES = 24
SAMPLE_SIZE = (320, 256)


def converted(module: torch.nn.Module, size: tuple[int, int] | None) -> Any:
    """For one picture of this width and height, or of any."""
    width, height = size or SAMPLE_SIZE
    example = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    shape = list(example.shape) if size else [1, -1, -1, 3]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(module, example, check_trace=False)  # type: ignore[no-untyped-call]
        return ov.convert_model(traced, example_input=example, input=[(shape, ov.Type.u8)])


def with_int8_convolutions(model: Any) -> Any:
    """The transformer stays in floating point: it is a small share of the time, and it places the boxes."""
    convolutional, waiting = set(), [op for op in model.get_ops() if op.get_type_name() == "Convolution"]
    while waiting:
        op = waiting.pop()
        if op.get_friendly_name() not in convolutional:
            convolutional.add(op.get_friendly_name())
            waiting += [source.get_node() for source in op.input_values()]
    others = {op.get_friendly_name() for op in model.get_ops() if op.get_type_name() != "Constant"} - convolutional
    pictures = [picture[None] for picture in calibration_pictures(CALIBRATION_PICTURES, SAMPLE_SIZE)]
    # Seven-bit weights lose no accuracy, and cannot overflow the 16-bit sums of processors without VNNI.
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE, disable_bias_correction=True)
    nncf.set_log_level(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(pictures),
            subset_size=len(pictures),
            preset=nncf.QuantizationPreset.PERFORMANCE,
            ignored_scope=nncf.IgnoredScope(names=sorted(others), validate=False),
            advanced_parameters=advanced,
        )
