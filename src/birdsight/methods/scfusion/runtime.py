"""A trained network ready to run: in OpenVINO on a CPU, in PyTorch on a GPU."""

import hashlib
import logging
import platform
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from scipy.sparse import diags_array, hstack

from birdsight.core import Array
from birdsight.methods.scfusion.model import Design
from birdsight.methods.scfusion.projection import Projection
from birdsight.perception import DEVICE_LOCK, best_device, cached, cpu_workers, torch_device

log = logging.getLogger(__name__)

CONVERSION = 1  # raise this when a change makes converted models stale
Weights = Mapping[str, Array]


class SceneNetwork(Protocol):
    workers: int

    def fuse(self, pictures: Mapping[int, Array]) -> Any:
        """Pictures of the design's size, by their projection's index → the fused map. Safe in several threads."""

    def decode(self, now: Any, before: Any) -> Array:
        """Two fused maps → (OUTPUTS, rows, columns)."""


def load_scene_network(
    design: Design, weights: Weights, views: Sequence[Projection], samples: Array, device: str, int8: bool = True
) -> SceneNetwork:
    """`samples` are pictures of the scene, which set the ranges of int8."""
    device = best_device() if device == "auto" else device
    if device == "cpu":
        return _OpenVino(design, weights, views, samples, int8 and platform.machine().lower() in ("x86_64", "amd64"))
    return _Torch(design, weights, views, torch_device(device))


class _OpenVino:
    def __init__(self, design: Design, weights: Weights, views: Sequence[Projection], samples: Array, int8: bool):
        import openvino as ov

        self.workers, self._views, self._own = cpu_workers(), views, threading.local()
        self._table = hstack([diags_array(view.confidence.ravel()) @ view.table for view in views], format="csr")
        self._shape = (len(views), *design.feature_size[::-1], len(design.heights_m), design.channels)
        floor = views[0].mask.shape[:2]
        key = hashlib.sha256(repr((CONVERSION, design, floor, int8, version("openvino"), version("nncf"))).encode())
        for name in sorted(weights):
            key.update(weights[name].tobytes())
        folder = cached(key.hexdigest()[:20], partial(_convert, design, weights, floor, samples if int8 else None))
        settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": self.workers, "ENABLE_CPU_PINNING": False}
        settings["INFERENCE_PRECISION_HINT"] = "f32"
        core = ov.Core()
        self._encoder = core.compile_model(folder / "encoder.xml", "CPU", settings)
        self._decoder = core.compile_model(folder / "decoder.xml", "CPU", settings).create_infer_request()
        self.fuse({0: samples[0]})  # OpenVINO's bindings deadlock if two threads make the first call at once

    def fuse(self, pictures: Mapping[int, Array]) -> Array:
        if not hasattr(self._own, "requests"):
            self._own.requests = [self._encoder.create_infer_request() for _ in self._views]
        features, requests = np.zeros(self._shape, np.float32), self._own.requests
        for index, picture in pictures.items():  # all at once, so that a live map's one instant uses every core
            requests[index].start_async([picture[None], self._views[index].bearings[None]])
        for index in pictures:
            requests[index].wait()
            features[index] = requests[index].get_output_tensor().data[0]
        cells: Array = self._table @ features.reshape(-1, self._shape[-1])
        return cells.reshape(1, *self._views[0].mask.shape[:2], -1)

    def decode(self, now: Array, before: Array) -> Array:
        return np.asarray(self._decoder.infer([now, before])[0][0])


def _convert(design: Design, weights: Weights, floor: tuple[int, ...], samples: Array | None, folder: Path) -> None:
    log.warning("Converting the scene model for this processor. This is done once.")
    import openvino as ov
    import torch

    from birdsight.methods.scfusion.network import SCFusion
    from birdsight.perception import CALIBRATION_PICTURES, calibration_pictures, quantised, traced

    net, bearings = SCFusion.of(design, weights), torch.zeros(1, *design.feature_size[::-1], 2)
    picture = torch.zeros(1, *design.input_size[::-1], 3, dtype=torch.uint8)
    encoder = traced(net.encoder, picture, bearings)
    if samples is not None:  # the trunk takes the time, and the rest places the people
        pictures = [*samples, *calibration_pictures(CALIBRATION_PICTURES, design.input_size)]
        ends = [op for op in encoder.get_ops() if "trunk" in op.get_friendly_name()]  # its activations keep their names
        encoder = quantised(encoder, ends, set(), [[each[None], bearings.numpy()] for each in pictures])
    now, before = torch.zeros(2, 1, *floor, len(design.heights_m) * design.channels)
    ov.save_model(encoder, folder / "encoder.xml", compress_to_fp16=False)
    ov.save_model(traced(net.decoder, now, before), folder / "decoder.xml", compress_to_fp16=False)


class _Torch:
    workers = 2  # so that pictures are prepared while the device works

    def __init__(self, design: Design, weights: Weights, views: Sequence[Projection], device: str) -> None:
        from birdsight.methods.scfusion.network import Projector, SCFusion

        with DEVICE_LOCK:
            self._net, self._device = SCFusion.of(design, weights).to(device), device
            self._views = [Projector(view, device) for view in views]

    def fuse(self, pictures: Mapping[int, Array]) -> Any:
        import torch

        from birdsight.methods.scfusion.network import fused, mixed_precision

        views = [self._views[index] for index in pictures]
        with DEVICE_LOCK, torch.inference_mode(), mixed_precision(self._device):
            stack = torch.tensor(np.array(list(pictures.values())), device=self._device)
            features = self._net.encoder(stack, torch.stack([view.bearings for view in views]))
            maps = [view(each) for view, each in zip(views, features, strict=True)]
            return fused(maps, [view.confidence for view in views])[None]

    def decode(self, now: Any, before: Any) -> Array:
        import torch

        from birdsight.methods.scfusion.network import mixed_precision

        with DEVICE_LOCK, torch.inference_mode(), mixed_precision(self._device):
            return np.asarray(self._net.decoder(now, before)[0].float().cpu())
