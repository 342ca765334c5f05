"""COLMAP's sparse models, as text or binary. Each image is a camera."""

import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from scipy.spatial.transform import Rotation

from birdsight.core import Camera, Lens
from birdsight.io.calibrations.conversion import ImportedRig, opencv_lens, pose_from_opencv, pose_to_opencv
from birdsight.io.files import SIGNATURE, existing_file, parsing, read_text, write_text

WHAT = "a COLMAP model"
MODELS = {  # each one's number, how many focal lengths it has, and how many of OpenCV's distortion terms
    "SIMPLE_PINHOLE": (0, 1, 0),
    "PINHOLE": (1, 2, 0),
    "SIMPLE_RADIAL": (2, 1, 1),
    "RADIAL": (3, 1, 2),
    "OPENCV": (4, 2, 4),
    "OPENCV_FISHEYE": (5, 2, 4),
    "FULL_OPENCV": (6, 2, 8),
    "SIMPLE_RADIAL_FISHEYE": (8, 1, 1),
    "RADIAL_FISHEYE": (9, 1, 2),
    "SIMPLE_FISHEYE": (14, 1, 0),
    "FISHEYE": (15, 2, 0),
}
UNIT_COMMENT = "# metres per unit: "


def read_colmap(cameras_file: Path) -> ImportedRig:
    images_file, unit_m = cameras_file.with_stem("images"), None
    binary = cameras_file.suffix == ".bin"
    with parsing(cameras_file, WHAT):
        rows = _binary_rows(cameras_file) if binary else (line.split() for line in _lines(cameras_file) if line)
        lenses = {int(number): _lens(*rest) for number, *rest in rows}
    with parsing(images_file, WHAT):
        cameras = []
        for _, *pose, lens, name in _binary_rows(images_file) if binary else _text_images(images_file):
            w, x, y, z, *translation = map(float, pose)
            rotation = Rotation.from_quat([x, y, z, w]).as_matrix()
            cameras.append(Camera(name, *lenses[int(lens)], pose_from_opencv(rotation, translation)))
        if not binary and (stated := re.search(f"(?m)^{UNIT_COMMENT}(.+)", read_text(images_file))):
            unit_m = float(stated[1])
    return ImportedRig(cameras, unit_m)


def write_colmap(cameras: Sequence[Camera], folder: Path, unit_m: float) -> None:
    lenses, images = [], [f"{UNIT_COMMENT}{unit_m}"]
    for number, camera in enumerate(cameras, start=1):
        lens, pose = camera.lens, camera.world_from_camera
        assert lens is not None and pose is not None
        terms = lens.distortion
        model = "FULL_OPENCV" if any(terms[4:]) else "OPENCV" if any(terms) else "PINHOLE"
        model = "OPENCV_FISHEYE" if lens.model == "fisheye" else model
        numbers = lens.fx, lens.fy, lens.cx, lens.cy, *(*terms, 0.0, 0.0, 0.0)[: MODELS[model][2]]
        lenses.append(" ".join(map(str, (number, model, *camera.image_size, *numbers))))
        rotation, translation = pose_to_opencv(pose, unit_m)
        x, y, z, w = rotation.as_quat(canonical=True)
        name = re.sub(r"[\s%]", lambda found: quote(found[0]), camera.name)  # COLMAP ends a name at a space
        images += [" ".join(map(str, (number, w, x, y, z, *translation, number, name))), ""]
    for name, lines in (("cameras", lenses), ("images", images), ("points3D", [])):
        write_text("\n".join([f"# {SIGNATURE}", *lines, ""]), folder / f"{name}.txt")


def _lens(model: str, width: Any, height: Any, *numbers: Any) -> tuple[tuple[int, int], Lens]:
    if model not in MODELS:
        raise ValueError(f"birdsight has no lens model like {model}")
    _, focals, terms = MODELS[model]
    if len(numbers) != focals + 2 + terms:
        raise ValueError(f"a {model} camera has {focals + 2 + terms} parameters, not {len(numbers)}")
    size, (cx, cy) = (int(width), int(height)), numbers[focals : focals + 2]
    matrix = [float(number) for number in (numbers[0], 0, cx, 0, numbers[focals - 1], cy, 0, 0, 1)]
    return size, opencv_lens(matrix, [float(term) for term in numbers[focals + 2 :]], size, "FISHEYE" in model)


def _lines(path: Path) -> Iterator[str]:
    return (line for line in map(str.strip, read_text(path).splitlines()) if not line.startswith("#"))


def _text_images(path: Path) -> Iterator[list[str]]:
    lines = _lines(path)
    for line in filter(None, lines):
        *numbers, name = line.split(maxsplit=9)
        yield [*numbers, unquote(name)]
        points = next(lines, "").split()
        if len(points) % 3:
            raise ValueError("each image must be followed by a line of its points, even if that is empty")


def _binary_rows(path: Path) -> Iterator[list[Any]]:
    """The same fields as a line of the text file has."""
    with existing_file(path).open("rb") as file:
        for _ in range(_take(file, "Q")[0]):
            if path.stem == "images":
                yield [*_take(file, "I7dI"), b"".join(iter(lambda: _take(file, "c")[0], b"\0")).decode()]
                file.seek(_take(file, "Q")[0] * struct.calcsize("<2dQ"), 1)
                continue
            number, kind, *size = _take(file, "IiQQ")
            model = next((name for name, about in MODELS.items() if about[0] == kind), f"number {kind}")
            yield [number, model, *size, *_take(file, f"{sum(MODELS.get(model, (0, 0, 0))[1:]) + 2}d")]


def _take(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))
