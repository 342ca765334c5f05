"""The TOML calibrations of Anipose, Pose2Sim and Caliscope, which describe a camera alike."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from birdsight.core import Camera
from birdsight.io.files import SIGNATURE, write_text
from birdsight.io.formats.lenses import camera_matrix, opencv_lens
from birdsight.io.formats.parsing import parsing, unix_text
from birdsight.io.formats.world import Foreign, pose_from_opencv, pose_to_opencv


def read_toml(path: Path) -> Foreign:
    with parsing(path, "an Anipose, Pose2Sim or Caliscope calibration"):
        content = tomllib.loads(unix_text(path))
        if "cameras" in content:  # Caliscope, which works in metres and names its videos cam_N
            used = {number: entry for number, entry in content["cameras"].items() if not entry.get("ignore")}
            return Foreign([_camera(f"cam_{number}", entry) for number, entry in used.items()], 1.0)
        entries = {key: entry for key, entry in content.items() if isinstance(entry, dict) and "size" in entry}
        cameras = [_camera(str(entry.get("name") or key), entry) for key, entry in entries.items()]
        # Anipose keeps the unit of the user's board. Pose2Sim has metres, and alone writes "fisheye = false".
        is_pose2sim = all(entry.get("fisheye") is False for entry in entries.values())
        return Foreign(cameras, content.get("metadata", {}).get("metres_per_unit", 1.0 if is_pose2sim else None))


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
        lines += [
            f"[{name}]",
            *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()),
            "",
        ]
    write_text("\n".join(lines), path)


def _camera(name: str, entry: dict[str, Any]) -> Camera:
    width, height = (round(side) for side in entry["size"])
    if not isinstance(entry.get("matrix"), list):  # Caliscope writes "null" for what it has yet to find
        return Camera(name, (width, height))
    lens = opencv_lens(entry["matrix"], entry["distortions"], (width, height), entry.get("fisheye", False))
    is_posed = isinstance(entry.get("rotation"), list)
    pose = pose_from_opencv(entry["rotation"], entry["translation"]) if is_posed else None
    return Camera(name, (width, height), lens, pose)
