"""Inference: in OpenVINO on a CPU, and in PyTorch on a GPU.

A GPU is taken unasked only if it computes what the CPU does.
"""

import hashlib
import logging
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from threading import RLock
from typing import Any, Literal, TypeAlias

import cv2
import numpy as np

from birdsight.core import Array, InputError
from birdsight.perception.runtime.checkpoint import Checkpoint, cached

log = logging.getLogger(__name__)

# Held by every network while it uses its device: PyTorch's Apple backend has one command queue for all threads.
DEVICE_LOCK = RLock()
TRIAL_TOLERANCE = 0.02  # of a result's length. TF32 convolutions keep ten bits, and a broken kernel is far further off
CONVERSION = 3  # raise this when a change here makes converted models stale
MOST_WORKERS = 8  # each holds its own pictures and activations
LANDMARK_SIDE_PX = 256  # of MediaPipe's input
LANDMARKS_SHAPE = (39, 5)  # x, y, depth, and the logits of being unhidden and of being in the crop

Task: TypeAlias = Literal["detection", "embedding", "stripes", "pose"]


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


def load_network(checkpoint: Checkpoint, task: Task, device: str) -> "OpenVinoNetwork | TorchNetwork":
    """`device` is "auto", "cpu", a PyTorch device such as "cuda:1" or "mps", or "torch-cpu".

    A network takes (B, H, W, 3) RGB bytes and gives outputs with B first. Its `workers` threads can call it at once.
    """
    device = best_device() if device == "auto" else device
    if device == "cpu":
        return OpenVinoNetwork(checkpoint, task)
    return TorchNetwork(checkpoint, task, device)


def cpu_workers() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MOST_WORKERS)


@contextmanager
def one_thread_each() -> Iterator[None]:
    """For workers that keep all cores busy: OpenCV's own threads would only spin and wait for them."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


class OpenVinoNetwork:
    def __init__(self, checkpoint: Checkpoint, task: Task) -> None:
        self.workers = cpu_workers()
        self._checkpoint, self._task = checkpoint, task
        # DETR's graph is known to hold for every size, and its accuracy is known to survive int8.
        self._is_detr = checkpoint.config.get("model_type") == "detr" and task == "detection"
        self._lock = threading.Lock()
        self._compiled = lru_cache(self.workers + 1)(self._compile)  # each worker may be at another size

    def __call__(self, pictures: Array) -> list[Array]:
        with self._lock:
            compiled, idle = self._compiled(None if self._is_detr else (pictures.shape[2], pictures.shape[1]))
            request = idle.pop() if idle else compiled.create_infer_request()
        outputs = [request.infer(picture[None]).to_tuple() for picture in pictures]
        idle.append(request)
        return [np.concatenate(output) for output in zip(*outputs, strict=True)]

    def _compile(self, size: tuple[int, int] | None) -> tuple[Any, list[Any]]:
        """For any size, if none is given. That is a twentieth slower, and spares a second and 240 MB for each."""
        import openvino as ov

        is_int8 = (self._is_detr or self._task == "stripes") and platform.machine().lower() in ("x86_64", "amd64")
        recipe = (size, is_int8)
        libraries = [version(name) for name in ("openvino", "nncf", "transformers")]
        key = repr((CONVERSION, self._checkpoint.fingerprint, self._task, recipe, libraries))
        folder = cached(hashlib.sha256(key.encode()).hexdigest()[:20], partial(self._convert, *recipe))
        core = ov.Core()
        model = core.read_model(folder / "model.xml")
        # One picture per core at a time is faster than all cores on each picture.
        settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": self.workers, "ENABLE_CPU_PINNING": False}
        if not is_int8:
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        compiled = core.compile_model(model, "CPU", settings)
        # OpenVINO's bindings deadlock if two threads make the first call at once, so it is made here, under the lock.
        request = compiled.create_infer_request()
        request.infer(np.zeros((1, *(size or (64, 64))[::-1], 3), np.uint8)).to_tuple()
        return compiled, [request]

    def _convert(self, size: tuple[int, int] | None, int8: bool, folder: Path) -> None:
        log.warning("Converting %s for this processor. This is done once.", self._checkpoint.name)
        import openvino as ov

        from birdsight.perception.runtime import conversion, modules

        module = modules.load_module(self._checkpoint, self._task)
        model = conversion.converted_to_int8(module, size) if int8 else conversion.converted(module, size)
        ov.save_model(model, folder / "model.xml", compress_to_fp16=False)


class TorchNetwork:
    workers = 3  # so that pictures are prepared and described while the device works

    def __init__(self, checkpoint: Checkpoint, task: Task, device: str) -> None:
        from birdsight.perception.runtime.modules import load_module

        self._device = torch_device(device)
        module = load_module(checkpoint, task)
        with DEVICE_LOCK:
            self._module = module.to(self._device)

    def __call__(self, pictures: Array) -> list[Array]:
        import torch

        with DEVICE_LOCK, torch.inference_mode():
            return [output.cpu().numpy() for output in self._module(torch.tensor(pictures, device=self._device))]


class LandmarkNetwork:
    """MediaPipe's pose landmark file, which OpenVINO reads as it is. It runs on the CPU."""

    def __init__(self, path: Path) -> None:
        import openvino as ov

        if not path.is_file():
            raise InputError(f"{path}: there is no such file.")
        try:
            model = ov.Core().read_model(path)
        except RuntimeError as error:
            raise InputError(f"{path} cannot be read as a TensorFlow Lite model.") from error
        shapes = [str(port.partial_shape) for port in (*model.inputs, *model.outputs)]
        if shapes[:3] != ["[1,256,256,3]", "[1,195]", "[1,1]"]:
            raise InputError(f"{path} is not MediaPipe's pose landmark model, such as pose_landmark_full.tflite.")
        settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        self._request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
        self._lock = threading.Lock()

    def __call__(self, crops: Array) -> tuple[Array, Array]:
        """(N, 256, 256, 3) RGB bytes → (N, 39, 5) landmarks in the crop's pixels, and (N,) chances of a person."""
        with self._lock:
            outputs = [self._request.infer(crop[None] / np.float32(255)).to_tuple()[:2] for crop in crops]
        landmarks, presence = (np.concatenate(output) for output in zip(*outputs, strict=True))
        return landmarks.reshape(-1, *LANDMARKS_SHAPE), presence[:, 0]
