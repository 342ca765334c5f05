"""All that detection's result depends on, so that none is taken for another's."""

import hashlib
import platform
import zlib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from birdsight._version import __version__
from birdsight.io.rates import rate_of
from birdsight.networks.checkpoint import find_checkpoint
from birdsight.pipeline.pieces import Source
from birdsight.pipeline.settings import Reading

DETECTION = 3  # raise this when a change in the code gives other sightings
LIBRARIES = ("av", "nncf", "numpy", "opencv-python-headless", "openvino", "pillow", "rosbags", "torch", "transformers")
SAMPLE_BYTES = 1 << 16


def method_identity(reading: Reading) -> str:
    """The code and the models, by their content. It is the same on any machine that would do the same work."""
    names = reading.detector, reading.appearance, reading.pose, reading.model
    models = [name and [_checksum(file) for file in _model_files(str(name))] for name in names]
    return _digest(__version__, DETECTION, reading.method, models)


def footage_identity(source: Source) -> str:
    """Enough of the content to tell another file under the same path, and the same for a copy."""
    files = source.footage.files()
    sizes = [file.stat().st_size for file in files]
    with files[0].open("rb") as file:
        file.seek(sizes[0] // 2)
        return _digest(sizes, file.read(SAMPLE_BYTES))


def result_identity(source: Source, reading: Reading, method: str) -> str:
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


def _checksum(file: Path) -> int:
    total = 0
    with file.open("rb") as opened:
        while block := opened.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()[:20]
