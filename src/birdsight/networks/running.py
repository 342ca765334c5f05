"""A network ready to run: in OpenVINO on a CPU, in PyTorch on a GPU."""

import hashlib
import logging
import os
import platform
import threading
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from birdsight.core import Array
from birdsight.networks.cache import cached
from birdsight.networks.checkpoint import Checkpoint
from birdsight.networks.devices import DEVICE_LOCK, best_device, torch_device

log = logging.getLogger(__name__)

Task: TypeAlias = Literal["detection", "embedding", "pose"]
CONVERSION = 3  # raise this when a change here makes converted models stale
MOST_WORKERS = 8  # each holds its own pictures and activations


class Network(Protocol):
    workers: int  # how many threads can use it at once to good effect

    def __call__(self, pictures: Array) -> list[Array]:
        """(B, H, W, 3) RGB bytes → the outputs, each with B first. Safe to call from several threads."""


def load_network(checkpoint: Checkpoint, task: Task, device: str) -> Network:
    """`device` is "auto", "cpu", a PyTorch device such as "cuda:1" or "mps", or "torch-cpu"."""
    device = best_device() if device == "auto" else device
    if device == "cpu":
        return OpenVinoNetwork(checkpoint, task)
    return TorchNetwork(checkpoint, task, device)


def cpu_workers() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MOST_WORKERS)


class OpenVinoNetwork:
    def __init__(self, checkpoint: Checkpoint, task: Task) -> None:
        self.workers = cpu_workers()
        self._checkpoint, self._task = checkpoint, task
        self._lock = threading.Lock()
        self._compiled = lru_cache(self.workers + 1)(self._compile)  # each worker may be at another size

    def __call__(self, pictures: Array) -> list[Array]:
        with self._lock:
            compiled, idle = self._compiled((pictures.shape[2], pictures.shape[1]))
            request = idle.pop() if idle else compiled.create_infer_request()
        outputs = [request.infer(picture[None]).to_tuple() for picture in pictures]
        idle.append(request)
        return [np.concatenate(output) for output in zip(*outputs, strict=True)]

    def _compile(self, size: tuple[int, int]) -> tuple[Any, list[Any]]:
        import openvino as ov

        # DETR's graph is known to hold for every size, and its accuracy is known to survive int8.
        is_detr = self._checkpoint.config.get("model_type") == "detr" and self._task == "detection"
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        recipe = (None if is_detr else size, is_detr and is_x86)
        libraries = [version(name) for name in ("openvino", "nncf", "transformers")]
        key = repr((CONVERSION, self._checkpoint.fingerprint, self._task, recipe, libraries))
        folder = cached(hashlib.sha256(key.encode()).hexdigest()[:20], partial(self._convert, *recipe))
        core = ov.Core()
        model = core.read_model(folder / "model.xml")
        model.reshape([1, size[1], size[0], 3])
        # One picture per core at a time is faster than all cores on each picture.
        settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": self.workers, "ENABLE_CPU_PINNING": False}
        if not (is_detr and is_x86):
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        compiled = core.compile_model(model, "CPU", settings)
        # OpenVINO's bindings deadlock if two threads make the first call at once, so it is made here, under the lock.
        request = compiled.create_infer_request()
        request.infer(np.zeros((1, size[1], size[0], 3), np.uint8)).to_tuple()
        return compiled, [request]

    def _convert(self, size: tuple[int, int] | None, int8: bool, folder: Path) -> None:
        log.warning("Converting %s for this processor. This is done once.", self._checkpoint.name)
        import openvino as ov

        from birdsight.networks import conversion, modules

        module = modules.load_module(self._checkpoint, self._task)
        model = conversion.converted_to_int8(module) if int8 else conversion.converted(module, size)
        ov.save_model(model, folder / "model.xml", compress_to_fp16=False)


class TorchNetwork:
    workers = 3  # so that pictures are prepared and described while the device works

    def __init__(self, checkpoint: Checkpoint, task: Task, device: str) -> None:
        from birdsight.networks.modules import load_module

        self._device = torch_device(device)
        module = load_module(checkpoint, task)
        with DEVICE_LOCK:
            self._module = module.to(self._device)

    def __call__(self, pictures: Array) -> list[Array]:
        import torch

        with DEVICE_LOCK, torch.inference_mode():
            return [output.cpu().numpy() for output in self._module(torch.tensor(pictures, device=self._device))]
