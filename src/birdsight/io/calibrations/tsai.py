"""Tsai's camera model (Tsai, 1987), in the XML that PETS and EPFL use: one file a camera, in millimetres."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from birdsight.core import Camera, Lens
from birdsight.io.calibrations.conversion import UNITS_M, ImportedRig, nearest_lens, pose_from_opencv
from birdsight.io.files import parsing, read_text


def read_tsai(files: Sequence[Path]) -> ImportedRig:
    cameras = []
    for file in files:
        with parsing(file, "a Tsai calibration"):
            cameras.append(_camera(file))
    return ImportedRig(cameras, UNITS_M["mm"], may_be_left_handed=True)


def _camera(file: Path) -> Camera:
    try:
        root = ElementTree.fromstring(read_text(file).lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from error
    given = {key: float(value) for part in root for key, value in part.attrib.items()}
    if min(given[key] for key in ("width", "height", "dpx", "dpy", "sx", "focal")) <= 0:
        raise ValueError("its sizes and its focal length must be above 0")
    size, centre = (int(given["width"]), int(given["height"])), (given["cx"], given["cy"])
    focal_px = given["focal"] / np.array([given["dpx"] / given["sx"], given["dpy"]])
    # Tsai's distortion runs from the picture to the ray, the other way from OpenCV's, so it is fitted.
    pixels = np.stack(np.meshgrid(*(np.linspace(0, side, 25) for side in size)), axis=-1).reshape(-1, 2)
    sensor_mm = (pixels - centre) / focal_px * given["focal"]
    straight_mm = sensor_mm * (1 + given["kappa1"] * (sensor_mm**2).sum(axis=1, keepdims=True))
    rays = np.column_stack([straight_mm, np.full(len(pixels), given["focal"])])
    lens = nearest_lens(Lens("pinhole", focal_px[0].item(), focal_px[1].item(), *centre, ()), rays, pixels)
    rotation = Rotation.from_euler("xyz", [given[key] for key in ("rx", "ry", "rz")]).as_matrix()
    pose = pose_from_opencv(rotation, [given[key] for key in ("tx", "ty", "tz")])
    return Camera(root.get("name") or file.stem, size, lens, pose)
