"""The finished pieces of an unfinished run, on disk, so that starting it again repeats almost nothing.

All that detection's result depends on, so that none is taken for another's.
Which of one camera's footage is detected, and how its pieces join.
"""

import hashlib
import json
import logging
import platform
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple, fields
from importlib.metadata import PackageNotFoundError, version
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from birdsight._version import __version__
from birdsight.core import Array, InputError, Sightings
from birdsight.inputs.detection import Gaze, Piece, Source, Task
from birdsight.io import STAGING_PREFIX, Footage, atomic_file, rate_of
from birdsight.perception import find_checkpoint
from birdsight.settings import InputSettings
from birdsight.viewer import Stills

if TYPE_CHECKING:
    from birdsight.inputs.detection import Gaze, Piece

log = logging.getLogger(__name__)

OWN_NAME = re.compile(r"[0-9a-f]{20}-(gaze|piece)-[0-9a-f]{20}\.npz")  # what it is of, its kind and its checksum


class Unfinished:
    """A `key` stands for one camera's footage with all settings. The folder is made when the first file is."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._new_folders = [each for each in (folder, *folder.parents) if each == folder or not each.exists()]

    def keep_gaze(self, key: str, gaze: "Gaze") -> None:
        self._write(f"{key}-gaze", {"json": json.dumps(astuple(gaze))})

    def gaze(self, key: str) -> "Gaze | None":
        from birdsight.inputs.detection import Gaze
        from birdsight.perception import InputSize

        for arrays in self._read(f"{key}-gaze"):
            (size, stacked, slip), ticking = json.loads(str(arrays["json"]))
            return Gaze(InputSize(tuple(size), stacked, slip), tuple(map(tuple, ticking)))
        return None

    def keep_piece(self, key: str, piece: "Piece") -> None:
        columns = {field.name: getattr(piece.seen, field.name, None) for field in fields(Sightings)}
        arrays = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
        stills = {"stills_s": list(piece.stills), "stills": list(piece.stills.values())}
        self._write(f"{key}-piece", arrays | stills | {"span_s": (piece.start_s, piece.end_s)})

    def pieces(self, key: str, camera: str) -> Iterator["Piece"]:
        from birdsight.inputs.detection import Piece

        for arrays in self._read(f"{key}-piece"):
            (start_s, end_s), stills_s = arrays.pop("span_s").tolist(), arrays.pop("stills_s").tolist()
            stills = dict(zip(stills_s, arrays.pop("stills"), strict=True))
            yield Piece(start_s, end_s, Sightings((camera,), **arrays) if arrays else None, stills)

    def clear(self) -> None:
        """Deletes what any run kept here, and nothing else."""
        for path in self.folder.glob("*"):
            if OWN_NAME.fullmatch(path.name):
                path.unlink(missing_ok=True)
            elif path.name.startswith(STAGING_PREFIX):  # of a write that was killed
                shutil.rmtree(path, ignore_errors=True)
        for folder in self._new_folders:
            with suppress(OSError):
                folder.rmdir()

    def _write(self, kind: str, arrays: dict[str, Any]) -> None:
        np.savez(content := BytesIO(), **arrays)
        path = self.folder / f"{kind}-{_checksum(content.getvalue())}.npz"
        try:
            with atomic_file(path) as staged:
                staged.write_bytes(content.getvalue())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder)) from error

    def _read(self, kind: str) -> Iterator[dict[str, Any]]:
        for path in sorted(self.folder.glob(f"{kind}-*.npz")):
            content = path.read_bytes()
            if path.name == f"{kind}-{_checksum(content)}.npz":
                yield dict(np.load(BytesIO(content)))
            elif OWN_NAME.fullmatch(path.name):
                log.warning("%s is damaged, so its work is done again.", path)
                path.unlink()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


DETECTION = 3  # raise this when a change in the code gives other sightings
LIBRARIES = ("av", "nncf", "numpy", "opencv-python-headless", "openvino", "pillow", "rosbags", "torch", "transformers")
SAMPLE_BYTES = 1 << 16


def method_identity(reading: InputSettings) -> str:
    """The code and the models, by their content. It is the same on any machine that would do the same work."""
    names = reading.detector, reading.appearance, reading.pose, reading.model
    models = [name and [_identity_checksum(file) for file in _model_files(str(name))] for name in names]
    return _digest(__version__, DETECTION, reading.method, models)


def footage_identity(source: Source) -> str:
    """Enough of the content to tell another file under the same path, and the same for a copy."""
    files = source.footage.files()
    sizes = [file.stat().st_size for file in files]
    with files[0].open("rb") as file:
        file.seek(sizes[0] // 2)
        return _digest(sizes, file.read(SAMPLE_BYTES))


def result_identity(source: Source, reading: InputSettings, method: str) -> str:
    """On this machine. A file that was touched in any way counts as changed."""
    footage, libraries = source.footage, []
    states = [(str(file), file.stat()) for file in footage.files()]
    stamps = [(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for path, state in states]
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            libraries.append((name, version(name)))
    frames = footage.topic, footage.span_s, footage.image_size, source.sampling, rate_of(reading.fps, source.name)
    return _digest(stamps, frames, method, reading.device, platform.machine(), libraries)


def _model_files(name: str) -> list[Path]:
    if Path(name).suffix.lower() == ".tflite":
        return [file for file in [Path(name).expanduser()] if file.is_file()]  # loading it says if it is missing
    folder = Path(name) if Path(name).is_dir() else find_checkpoint(name).folder
    return sorted(file for pattern in ("*config.json", "model.json", "*.safetensors") for file in folder.glob(pattern))


def _identity_checksum(file: Path) -> int:
    total = 0
    with file.open("rb") as opened:
        while block := opened.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()[:20]


class Coverage:
    """With `unfinished`, it starts from what that holds, and keeps the pieces there and not in memory."""

    def __init__(self, source: Source, unfinished: Unfinished | None, key: str) -> None:
        self.source, self._unfinished, self._key = source, unfinished, key
        self.gaze = unfinished.gaze(key) if unfinished else None
        self.gaps_s = [(source.sampling.start_s, source.sampling.end_s)]
        self._taken_s: set[tuple[float, float]] = set()
        self._held: list[Piece] = []
        for piece in self._pieces():
            self._take(piece)

    @property
    def left_s(self) -> float:
        return float(np.diff(np.clip(self.gaps_s, *self.source.span_s)).sum()) if self.gaps_s else 0.0

    def tasks(self) -> list[Task]:
        return [Task(self.source, self.gaze, *gap_s) for gap_s in self.gaps_s if self.gaze]

    def add_gaze(self, gaze: Gaze) -> None:
        self.gaze = gaze
        if self._unfinished:
            self._unfinished.keep_gaze(self._key, gaze)

    def add(self, piece: Piece) -> None:
        if self._unfinished:
            self._unfinished.keep_piece(self._key, piece)
        else:
            self._held.append(piece)
        self._take(piece)

    def assembled(self) -> tuple[Sightings, Array | None]:
        """Once, when no gap is left: the sightings, and the view without its people."""
        parts, stills = [], Stills()
        firsts: dict[int, tuple[float, Array]] = {}
        for piece in self._pieces():
            if (piece.start_s, piece.end_s) in self._taken_s:
                self._taken_s.remove((piece.start_s, piece.end_s))
                parts += [] if piece.seen is None else [piece.seen]
                for still in piece.stills.items():
                    slot = self.source.still_slot(still[0])
                    firsts[slot] = min(firsts.get(slot, still), still, key=lambda each: each[0])
        self._held.clear()
        if self._unfinished and self._taken_s:
            raise OSError(f"Some of {self._unfinished.folder} was deleted or damaged meanwhile. Run this again.")
        if not parts:
            raise nothing_chosen(self.source.footage)
        for slot in sorted(firsts):
            stills.keep(*firsts[slot])
        seen = Sightings.concatenate(parts)
        return seen, stills.background(seen)

    def _pieces(self) -> Iterable[Piece]:
        return self._unfinished.pieces(self._key, self.source.name) if self._unfinished else self._held

    def _take(self, piece: Piece) -> None:
        """One that fits no gap is of a second run in the same folder, which did the same work."""
        for start_s, end_s in [each for each in self.gaps_s if each[0] <= piece.start_s and piece.end_s <= each[1]]:
            beside_s = [each for each in ((start_s, piece.start_s), (piece.end_s, end_s)) if each[0] < each[1]]
            self.gaps_s = sorted({*self.gaps_s, *beside_s} - {(start_s, end_s)})
            self._taken_s.add((piece.start_s, piece.end_s))


def nothing_chosen(footage: Footage) -> InputError:
    span = "–".join(f"{round(time_s, 2):.15g}" for time_s in footage.span_s)
    return InputError(f"{footage.path} has no frame to use between --start and --end. It runs {span} s.")
