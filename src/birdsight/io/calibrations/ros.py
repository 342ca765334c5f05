"""The YAML calibrations of the ROS world: camera_info, which holds one lens, and Kalibr's camera chains."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from birdsight.core import Camera, InputError
from birdsight.io.calibrations.conversion import ImportedRig, camera_matrix, opencv_lens, pose_from_opencv
from birdsight.io.files import SIGNATURE, file_name, parsing, read_text, write_text
from birdsight.io.names import repeated

ENDINGS = (".yaml", ".yml")
IS_FISHEYE = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "radial-tangential", "none"), False),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), True),
}


def read_camera_info(files: Sequence[Path]) -> ImportedRig:
    cameras = []
    for file in files:
        with parsing(file, "a ROS camera_info file"):
            info = _content(file)
            size = int(info["image_width"]), int(info["image_height"])
            matrix, terms = info["camera_matrix"]["data"], info["distortion_coefficients"]["data"]
            lens = opencv_lens(matrix, terms, size, _is_fisheye(info.get("distortion_model", "plumb_bob")))
            cameras.append(Camera(info.get("camera_name") or file.stem, size, lens))
    if repeated(camera.name for camera in cameras):  # ROS's calibrator gives them all one name
        cameras = [Camera(file.stem, c.image_size, c.lens) for file, c in zip(files, cameras, strict=True)]
    return ImportedRig(cameras)


def write_camera_info(cameras: Sequence[Camera], path: Path, unit_m: float) -> None:
    """One file if the name has one of the endings, else a folder with a file for each camera."""
    is_file = path.suffix.lower() in ENDINGS
    if is_file and len(cameras) > 1:
        raise InputError(f"A camera-info file holds one camera, not {len(cameras)}. Name a folder to write to.")
    for camera in cameras:
        assert camera.lens is not None
        matrices = {
            "camera_matrix": camera_matrix(camera.lens),
            "distortion_coefficients": np.array([camera.lens.distortion], float),
            "rectification_matrix": np.eye(3),
            "projection_matrix": camera_matrix(camera.lens) @ np.eye(3, 4),
        }
        info = {
            "image_width": int(camera.image_size[0]),
            "image_height": int(camera.image_size[1]),
            "camera_name": camera.name,
            "distortion_model": "equidistant" if camera.lens.model == "fisheye" else "plumb_bob",
            **{key: {"rows": len(m), "cols": m.shape[1], "data": m.ravel().tolist()} for key, m in matrices.items()},
        }
        text = yaml.safe_dump(info, sort_keys=False, default_flow_style=None, allow_unicode=True)
        write_text(f"# {SIGNATURE}\n{text}", path if is_file else path / f"{file_name(camera.name)}.yaml")


def read_kalibr(path: Path) -> ImportedRig:
    """The world is the first camera's frame. A camera alone has no pose."""
    cameras, camera_from_first = [], np.eye(4)
    with parsing(path, "a Kalibr camera chain"):
        chain = _content(path)
        for index in range(sum(key.startswith("cam") for key in chain)):
            entry = chain[f"cam{index}"]
            if entry["camera_model"].lower() != "pinhole":
                raise ValueError(f"birdsight has no lens model like {entry['camera_model']}")
            (fx, fy, cx, cy), (width, height) = entry["intrinsics"], map(int, entry["resolution"])
            matrix, is_fisheye = [fx, 0, cx, 0, fy, cy, 0, 0, 1], _is_fisheye(entry["distortion_model"])
            lens = opencv_lens(matrix, entry["distortion_coeffs"], (width, height), is_fisheye)
            if index:
                camera_from_first = np.array(entry["T_cn_cnm1"], float) @ camera_from_first
            pose = pose_from_opencv(camera_from_first[:3, :3], camera_from_first[:3, 3]) if "cam1" in chain else None
            cameras.append(Camera(f"cam{index}", (width, height), lens, pose))
    return ImportedRig(cameras, 1.0)


def _content(path: Path) -> Any:
    try:
        # Every value stays text, so that a serial number such as 0123 is not read as a number.
        return yaml.load(read_text(path).removeprefix("%YAML:1.0"), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error


def _is_fisheye(model: str) -> bool:
    if model.lower() not in IS_FISHEYE:
        raise ValueError(f"birdsight has no distortion model like {model}")
    return IS_FISHEYE[model.lower()]
