"""Resuming detection: an unfinished run's pieces on disk, under fingerprints of all that they depend on."""

import hashlib
import logging
import os
import platform
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from birdsight import distillation
from birdsight._version import __version__
from birdsight.io import STAGING_PREFIX, rate_of
from birdsight.perception import find_checkpoint
from birdsight.settings import InputSettings

if TYPE_CHECKING:
    from birdsight.distillation import Student
    from birdsight.inputs.detection import Source
    from birdsight.io import Footage

log = logging.getLogger(__name__)

DETECTION = 6  # raise this when a change in the code gives other sightings
LIBRARIES = ("av", "nncf", "numpy", "opencv-python-headless", "openvino", "pillow", "rosbags", "torch", "transformers")
SAMPLE_BYTES = 1 << 16  # of a video's middle, to tell it from another of its size
SETUP, PIECE, ROUND = "gaze", "piece", "round"  # the kinds of file, as their names have them
OWN_NAME = re.compile(rf"[0-9a-f]{{20}}-({SETUP}|{PIECE}|{ROUND})-[0-9a-f]{{20}}\.npz")  # fingerprint, kind, checksum


class Unfinished:
    """Files of arrays, each with its checksum. The folder is made when the first file is."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._new_folders = [each for each in (folder, *folder.parents) if each == folder or not each.exists()]

    def clear(self) -> None:
        """Deletes what any run kept here, and nothing else."""
        for path in self.folder.glob("*"):
            if path.is_file() and (OWN_NAME.fullmatch(path.name) or path.name.startswith(STAGING_PREFIX)):
                path.unlink(missing_ok=True)
        for folder in self._new_folders:
            with suppress(OSError):
                folder.rmdir()

    def write(self, kind: str, arrays: dict[str, Any]) -> Path:
        np.savez(content := BytesIO(), **arrays)
        path = self.folder / f"{kind}-{_checksum(content.getvalue())}.npz"
        staged = path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")
        try:  # not by `atomic_file`, which lists the folder, and a week has 40,000 pieces
            self.folder.mkdir(parents=True, exist_ok=True)
            with staged.open("wb") as file:
                file.write(content.getvalue())
                file.flush()
                os.fsync(file.fileno())
            staged.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder)) from error
        finally:
            staged.unlink(missing_ok=True)
        return path

    def read(self, kind: str) -> Iterator[dict[str, Any]]:
        return (arrays for _, arrays in self.files(kind))

    def files(self, kind: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        for path in sorted(self.folder.glob(f"{kind}-*.npz")):
            if arrays := _checked(path):
                yield path, arrays
            elif OWN_NAME.fullmatch(path.name):
                log.warning("%s is damaged, so its work is done again.", path)
                path.unlink(missing_ok=True)

    def load(self, path: Path) -> dict[str, Any]:
        if not (arrays := _checked(path)):
            raise OSError(f"Some of {self.folder} was deleted or damaged meanwhile. Run this again.")
        return arrays


def _checked(path: Path) -> dict[str, Any] | None:
    content = path.read_bytes() if path.exists() else b""
    return dict(np.load(BytesIO(content))) if path.stem.endswith(f"-{_checksum(content)}") else None


def method_fingerprint(settings: InputSettings) -> str:
    """The code and the models, by their content. It is the same on any machine that would do the same work."""
    from birdsight.perception import reid_checkpoint

    reid = reid_checkpoint(settings.reid, warns=False) and settings.reid
    names = settings.detector, settings.appearance, settings.pose, settings.model, reid
    models = [name and [zlib.crc32(file.read_bytes()) for file in _model_files(str(name))] for name in names]
    return _digest(__version__, DETECTION, settings.method, settings.distill, models)


def footage_fingerprint(footage: "Footage") -> str:
    """Enough of the content to tell another file under the same path, and the same for a copy."""
    files = footage.files()
    sizes = [file.stat().st_size for file in files]
    with files[0].open("rb") as file:
        file.seek(sizes[0] // 2)
        return _digest(sizes, file.read(SAMPLE_BYTES))


def files_fingerprint(footage: "Footage") -> str:
    """On this machine. A file that was touched in any way counts as changed."""
    states = [(str(file), file.stat()) for file in footage.files()]
    return _digest([(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for path, state in states])


def result_fingerprint(source: "Source", settings: InputSettings, method: str) -> str:
    """Of a recorder's files it has only the first, since more may come. Each piece has those of its own."""
    footage, libraries = source.near(source.span_s[0], source.span_s[0]).footage, []
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            libraries.append((name, version(name)))
    frames = (
        source.name,
        footage.topic,
        footage.span_s,
        footage.image_size,
        source.sampling,
        rate_of(settings.fps, source.name),
    )
    return _digest(files_fingerprint(footage), frames, method, settings.device, platform.machine(), libraries)


def rounds_fingerprint(results: Iterable[str], students: Mapping[str, "Student"]) -> str:
    """Students are taught on all cameras together, so their work depends on each."""
    arrays = sorted(distillation.to_arrays(students).items())
    return _digest(sorted(results), [(name, zlib.crc32(array.tobytes())) for name, array in arrays])


def _model_files(name: str) -> list[Path]:
    if Path(name).suffix.lower() == ".tflite":
        return [file for file in [Path(name).expanduser()] if file.is_file()]  # loading it says if it is missing
    folder = Path(name) if Path(name).is_dir() else find_checkpoint(name).folder
    return sorted(file for pattern in ("*config.json", "model.json", "*.safetensors") for file in folder.glob(pattern))


def _digest(*facts: object) -> str:
    return _checksum(repr(facts).encode(errors="backslashreplace"))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
