"""The cameras' students as a safetensors file. Cameras that were taught together share one copy of their weights."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from birdsight.core import Array, InputError
from birdsight.distillation.network import COARSEST_PX, Weights
from birdsight.distillation.student import Student
from birdsight.training import read_arrays, write_arrays

STUDENT_FILE = "student.safetensors"
PRETRAINED = Path(__file__).with_name("pretrained.safetensors")


def pretrained_weights() -> Weights:
    """Made from drawings alone, by scripts/pretrain_student.py."""
    return read_arrays(PRETRAINED)


def to_arrays(students: Mapping[str, Student]) -> dict[str, Array]:
    arrays, numbers = dict[str, Array](), dict[bytes, int]()
    for camera, (weights, backgrounds, footage) in sorted(students.items()):
        number = numbers.setdefault(weights["head.weight"].tobytes(), len(numbers))
        arrays |= {f"{number}/weights/{name}": each for name, each in weights.items()}
        arrays[f"{number}/backgrounds/{footage}/{camera}"] = backgrounds
    return arrays


def from_arrays(arrays: Mapping[str, Array]) -> dict[str, Student]:
    parts: dict[tuple[str, str], dict[str, Array]] = {}
    for key, array in arrays.items():
        number, kind, name = key.split("/", 2)
        parts.setdefault((number, kind), {})[name] = array
    return {
        name.partition("/")[2]: Student(parts[number, "weights"], backgrounds, name.partition("/")[0])
        for (number, kind), own in parts.items()
        for name, backgrounds in (own.items() if kind == "backgrounds" else ())
    }


def write_students(students: Mapping[str, Student], path: Path) -> None:
    write_arrays(to_arrays(students), path)


def read_students(path: Path) -> dict[str, Student]:
    """From the file, or from the run's folder that has it."""
    path = path / STUDENT_FILE if path.is_dir() else path
    arrays, fault = read_arrays(path), InputError(f"{path} holds no student that birdsight can use.")
    try:
        students = from_arrays(arrays)
    except (KeyError, ValueError):
        raise fault from None
    shapes = {name: each.shape for name, each in pretrained_weights().items()}
    for weights, backgrounds, _ in students.values():
        is_picture = backgrounds.dtype == np.uint8 and backgrounds.shape[3:] == (3,) and backgrounds.size
        is_whole = {name: each.shape for name, each in weights.items() if np.isfinite(each).all()} == shapes
        if not (is_picture and is_whole) or np.remainder(backgrounds.shape[1:3], COARSEST_PX).any():
            raise fault
    return students
