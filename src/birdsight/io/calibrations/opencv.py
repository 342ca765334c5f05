"""Calibrations that hold OpenCV's camera matrix, distortion, `rvec` and `tvec`.

In FileStorage's XML or YAML: one file, intr_NAME and extr_NAME for each camera, or EasyMocap's two. In TOML: the files
of Anipose, Pose2Sim and Caliscope.
"""

import json
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from birdsight.core import Camera, InputError
from birdsight.io.calibrations.conversion import (
    UNKNOWN_SIZE,
    ImportedRig,
    camera_matrix,
    opencv_lens,
    pose_from_opencv,
    pose_to_opencv,
)
from birdsight.io.files import SIGNATURE, file_name, parsing, unix_text, visible, write_text
from birdsight.io.names import tidy_name

ENDINGS = (".xml", ".yml", ".yaml")
WHAT = "an OpenCV calibration"
KEYS = {  # as compared: in lower case, without underscores
    "camera_matrix": ("cameramatrix", "k", "m", "mtx", "intrinsic", "intrinsics"),
    "distortion_coefficients": ("distortioncoefficients", "distcoeffs", "distcoeff", "distortion", "dist", "d"),
    "rvec": ("rvec", "r", "rotation", "rotationmatrix"),
    "tvec": ("tvec", "t", "translation", "translationvector"),
}
EASYMOCAP = ("intri", "extri")  # each lists `names`, and has keys such as K_01
EASYMOCAP_KEYS = {"K": "camera_matrix", "dist": "distortion_coefficients", "Rot": "rvec", "R": "rvec", "T": "tvec"}
EASYMOCAP_KEYS |= {"W": "image_width", "H": "image_height"}
CENTRED_PX = 0.01  # only a simulated camera has its centre this near a whole pixel, which is then the picture's middle


def read_opencv(files: Sequence[Path], path: Path) -> ImportedRig:
    """Files that name the same camera are joined."""
    entries: dict[str, dict[str, Any]] = {}
    sources: dict[str, list[Path]] = {}
    for file in _with_poses(files, path):
        with parsing(file, WHAT):
            content = _content(file)
            for entry in _entries(content):
                name = str(entry.get("name") or unquote(re.sub(r"^(intr|extr)(insics?)?[_-]", "", file.stem)))
                name = tidy_name(name)
                if "camera_matrix" in entries.setdefault(name, {}) and "camera_matrix" in entry:
                    raise InputError(
                        f"{path} has two lenses for camera {name}: {sources[name][-1]} and {file}.\n"
                        "Give the folder of the lenses that fit your pictures. The poses beside it are found."
                    )
                entries[name] |= {"metres_per_unit": content.get("metres_per_unit")} | entry
                sources.setdefault(name, []).append(file)
    cameras = []
    for name, entry in entries.items():
        with parsing(sources[name][0], WHAT):
            cameras.append(_camera(name, entry))
    unit_m = next((entry["metres_per_unit"] for entry in entries.values()), None)
    return ImportedRig(cameras, unit_m, may_be_left_handed=True)


def write_opencv(cameras: Sequence[Camera], path: Path, unit_m: float) -> None:
    """One file if the name has one of the endings, else the folders that WILDTRACK has."""
    if path.suffix.lower() in ENDINGS:
        entries = [{"name": c.name} | _lens_entry(c) | _pose_entry(c, unit_m) for c in cameras]
        _write(entries[0] if len(entries) == 1 else {"cameras": entries}, path, unit_m)
        return
    for camera in cameras:
        _write(_lens_entry(camera), path / "intrinsic" / f"intr_{file_name(camera.name)}.xml", unit_m)
        if pose := _pose_entry(camera, unit_m):
            _write(pose, path / "extrinsic" / f"extr_{file_name(camera.name)}.xml", unit_m)


def _with_poses(files: Sequence[Path], path: Path) -> list[Path]:
    """A folder of lenses alone is completed from the folder of poses beside it."""
    if path.stem in EASYMOCAP and path.is_file():
        return [file for stem in EASYMOCAP if (file := path.with_stem(stem)).is_file()]
    if not path.is_dir() or not all(file.name.startswith("intr") for file in files):
        return list(files)
    wanted = {"extr" + file.stem.removeprefix("intr") for file in files}
    return [*files, *(file for file in visible(path.resolve().parent, "extr*/extr*") if file.stem in wanted)]


def _entries(content: dict[str, Any]) -> list[dict[str, Any]]:
    """One for each camera."""
    if "names" not in content:
        return list(content.get("cameras", [content]))
    return [
        {"name": name}
        | {usual: content[key] for own, usual in EASYMOCAP_KEYS.items() if (key := f"{own}_{name}") in content}
        for name in content["names"]
    ]


def _content(file: Path) -> dict[str, Any]:
    import cv2  # slow to import, and the other formats need none

    storage = cv2.FileStorage()
    try:
        storage.open(unix_text(file).lstrip(), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return dict(_value(storage.root()))
    except cv2.error as error:
        raise ValueError("OpenCV cannot parse it") from error


def _value(node: Any) -> Any:
    if node.isMap() and {"rows", "cols", "dt", "data"} <= set(node.keys()):
        return node.mat()
    if node.isMap():
        usual = {other: key for key, others in KEYS.items() for other in others}
        return {usual.get(key.lower().replace("_", ""), key): _value(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_value(node.at(index)) for index in range(node.size())]
    if node.isString() or node.isNone():
        return node.string() if node.isString() else None
    return int(node.real()) if node.isInt() else node.real()


def _camera(name: str, entry: dict[str, Any]) -> Camera:
    centre = np.reshape(entry["camera_matrix"], (3, 3))[:2, 2]
    size = None
    if entry.get("image_width", 0) > 0:  # EasyMocap writes -1 where it does not know
        size = int(entry["image_width"]), int(entry["image_height"])
    elif np.abs(centre - centre.round()).max() < CENTRED_PX:
        size = 2 * round(centre[0]), 2 * round(centre[1])
    distortion = entry["distortion_coefficients"]
    lens = opencv_lens(entry["camera_matrix"], distortion, size, bool(entry.get("fisheye_model")))
    pose = pose_from_opencv(entry["rvec"], entry["tvec"]) if "rvec" in entry or "tvec" in entry else None
    return Camera(name, size or UNKNOWN_SIZE, lens, pose)


def _lens_entry(camera: Camera) -> dict[str, Any]:
    assert camera.lens is not None
    return {
        "image_width": int(camera.image_size[0]),
        "image_height": int(camera.image_size[1]),
        "fisheye_model": int(camera.lens.model == "fisheye"),
        "camera_matrix": camera_matrix(camera.lens),
        "distortion_coefficients": np.array([camera.lens.distortion], float),
    }


def _pose_entry(camera: Camera, unit_m: float) -> dict[str, Any]:
    if camera.world_from_camera is None:
        return {}
    rotation, translation = pose_to_opencv(camera.world_from_camera, unit_m)
    return {"rvec": rotation.as_rotvec()[:, None], "tvec": translation[:, None]}


def _write(content: dict[str, Any], path: Path, unit_m: float) -> None:
    import cv2

    storage = cv2.FileStorage(path.suffix.lower(), cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)

    def put(key: str, value: Any) -> None:
        if not isinstance(value, list | dict):
            storage.write(key, value)
            return
        storage.startWriteStruct(key, cv2.FileNode_MAP if isinstance(value, dict) else cv2.FileNode_SEQ)
        for inner in value.items() if isinstance(value, dict) else (("", each) for each in value):
            put(*inner)
        storage.endWriteStruct()

    for key, value in ({"origin": SIGNATURE, "metres_per_unit": unit_m} | content).items():
        put(key, value)
    write_text(storage.releaseAndGetString(), path)


def read_toml(path: Path) -> ImportedRig:
    with parsing(path, "an Anipose, Pose2Sim or Caliscope calibration"):
        content = tomllib.loads(unix_text(path))
        if "cameras" in content:  # Caliscope, which works in metres and names its videos cam_N
            used = {number: entry for number, entry in content["cameras"].items() if not entry.get("ignore")}
            return ImportedRig([_anipose_camera(f"cam_{number}", entry) for number, entry in used.items()], 1.0)
        entries = {key: entry for key, entry in content.items() if isinstance(entry, dict) and "size" in entry}
        cameras = [_anipose_camera(str(entry.get("name") or key), entry) for key, entry in entries.items()]
        # Anipose keeps the unit of the user's board. Pose2Sim has metres, and alone writes "fisheye = false".
        is_pose2sim = all(entry.get("fisheye") is False for entry in entries.values())
        return ImportedRig(cameras, content.get("metadata", {}).get("metres_per_unit", 1.0 if is_pose2sim else None))


def write_anipose(cameras: Sequence[Camera], path: Path, unit_m: float) -> None:
    tables: dict[str, dict[str, Any]] = {}
    for index, camera in enumerate(cameras):
        assert camera.lens is not None and camera.world_from_camera is not None
        rotation, translation = pose_to_opencv(camera.world_from_camera, unit_m)
        tables[f"cam_{index:0{len(str(len(cameras) - 1))}}"] = {  # Anipose sorts these as text
            "name": camera.name,
            "size": [int(side) for side in camera.image_size],
            "matrix": camera_matrix(camera.lens).tolist(),
            "distortions": [float(term) for term in camera.lens.distortion],
            "rotation": rotation.as_rotvec().tolist(),
            "translation": translation.tolist(),
            "fisheye": camera.lens.model == "fisheye",
        }
    tables["metadata"] = {"origin": SIGNATURE, "metres_per_unit": unit_m}
    lines = []
    for name, table in tables.items():  # these values are spelled in TOML as in JSON
        lines += [f"[{name}]", *(f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in table.items()), ""]
    write_text("\n".join(lines), path)


def _anipose_camera(name: str, entry: dict[str, Any]) -> Camera:
    width, height = (round(side) for side in entry["size"])
    if not isinstance(entry.get("matrix"), list):  # Caliscope writes "null" for what it has yet to find
        return Camera(name, (width, height))
    lens = opencv_lens(entry["matrix"], entry["distortions"], (width, height), entry.get("fisheye", False))
    is_posed = isinstance(entry.get("rotation"), list)
    pose = pose_from_opencv(entry["rotation"], entry["translation"]) if is_posed else None
    return Camera(name, (width, height), lens, pose)
