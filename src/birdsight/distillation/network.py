"""The student's network: a small U-Net with a dense, anchor-free head, as in FCOS (Tian et al., 2019).

It sees a picture and its difference from the background. Each cell gives a score, its distances to the four edges of
its person's box, and how unsure each of those is. The layers are written once, for PyTorch and for OpenVINO. ReLU6
bounds every activation, so int8 needs no calibration.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from birdsight.core import Array

Weights: TypeAlias = Mapping[str, Array]

CELL_PX, COARSEST_PX = 8, 32
USUAL_DISTANCE_PX = 24.0  # from a cell to an edge, where the head gives 0
SCORE, DISTANCES, SPREADS = 0, slice(1, 5), slice(5, 9)  # the head's channels: a logit, and logarithms
TOP = 6.0  # of ReLU6
INPUT_LEVELS = 64.0  # of a byte, in one unit of the input


class Layer(NamedTuple):
    inputs: int
    outputs: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1

    @property
    def padding(self) -> int:
        return (self.kernel - 1) // 2 * self.dilation * (self.kernel != self.stride)


LAYERS = {  # each is named for the size of its cells
    "stem4": Layer(4, 32, 4, 4),
    "down8": Layer(32, 48, stride=2),
    "conv8": Layer(48, 48),
    "down16": Layer(48, 64, stride=2),
    "conv16": Layer(64, 64),
    "down32": Layer(64, 64, stride=2),
    "conv32": Layer(64, 64),
    "wide32": Layer(64, 64, dilation=2),
    "up16": Layer(64, 4 * 64, 1),
    "join16": Layer(64, 64),
    "up8": Layer(64, 4 * 48, 1),
    "join8": Layer(48, 48),
    "last8": Layer(48, 48),
    "head": Layer(48, 9, 1),
}


def forward(maps: Any, layer: Callable[[str, Any], Any], pixel_shuffle: Callable[[Any], Any]) -> Any:
    """A pixel shuffle, unlike interpolation, tells a fine cell where it lies in its coarse one."""
    fine = layer("conv8", layer("down8", layer("stem4", maps)))
    middle = layer("conv16", layer("down16", fine))
    coarse = layer("wide32", layer("conv32", layer("down32", middle)))
    middle = layer("join16", middle + pixel_shuffle(layer("up16", coarse)))
    return layer("head", layer("last8", layer("join8", fine + pixel_shuffle(layer("up8", middle)))))


def openvino_model(weights: Weights) -> Any:
    """(1, H, W, 4) bytes → (1, 9, H / 8, W / 8), in int8."""
    import openvino as ov
    import openvino.opset13 as ops

    def quantised(node: Any, low: Any, high: Any, levels: int) -> Any:
        low, high = np.float32(low), np.float32(high)
        return ops.fake_quantize(node, low, high, low, high, levels)

    def layer(name: str, maps: Any) -> Any:
        shape, kernel = LAYERS[name], weights[f"{name}.weight"].astype(np.float32)
        if name == "stem4":
            kernel = kernel / np.float32(INPUT_LEVELS)
        # Seven-bit weights cannot overflow the 16-bit sums of processors without VNNI.
        largest = 2 * np.abs(kernel).max(axis=(1, 2, 3), keepdims=True) + 1e-9
        maps = quantised(maps, 0, 255 if name == "stem4" else 2 * TOP if name.startswith("join") else TOP, 256)
        padding, steps, gaps = [shape.padding] * 2, [shape.stride] * 2, [shape.dilation] * 2
        maps = ops.convolution(maps, quantised(kernel, -largest, largest, 255), steps, padding, padding, gaps)
        maps = ops.add(maps, weights[f"{name}.bias"].astype(np.float32)[None, :, None, None])
        return maps if name == "head" else quantised(ops.clamp(maps, 0, TOP), 0, TOP, 256)

    picture = ops.parameter([1, -1, -1, 4], np.uint8)
    maps = ops.transpose(ops.convert(picture, np.float32), np.array([0, 3, 1, 2]))
    return ov.Model([forward(maps, layer, lambda maps: ops.depth_to_space(maps, "depth_first", 2))], [picture])
