"""MediaPipe's pose landmark file, which OpenVINO reads as it is. It runs on the CPU."""

import threading
from pathlib import Path

import numpy as np

from birdsight.core import Array, InputError

LANDMARK_SIDE_PX = 256
LANDMARKS_SHAPE = (39, 5)  # x, y, depth, and the logits of being unhidden and of being in the crop


class LandmarkNetwork:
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
