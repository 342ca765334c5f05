"""Models on disk: checkpoints from a folder or the hub, and the cache of converted ones."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from birdsight.core import InputError

log = logging.getLogger(__name__)

HUB_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
CHECKSUM = "checksum"
IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: dict[str, Any]
    preprocessing: dict[str, Any]

    @property
    def pixel_mean(self) -> list[float]:
        return self._in_bytes("image_mean", IMAGENET_MEAN, 0.0)

    @property
    def pixel_spread(self) -> list[float]:
        return self._in_bytes("image_std", IMAGENET_SPREAD, 1.0)

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The width and height that it was trained on, if it was trained on only one."""
        size = self.preprocessing.get("size")
        return (size["width"], size["height"]) if isinstance(size, dict) and size.get("width") else None

    @property
    def crop_size(self) -> tuple[int, int] | None:
        """The width and height of what its processor hands on, for a model that describes whole pictures."""
        settings = self.preprocessing
        cropped = settings.get("crop_size") if settings.get("do_center_crop", True) else None
        size = cropped or settings.get("size") or self.config.get("image_size")
        if isinstance(size, dict):
            size = [size["height"], size["width"]] if size.get("width") else size.get("shortest_edge")
        return (size[1], size[0]) if isinstance(size, list) else size and (size, size)

    @property
    def fingerprint(self) -> str:
        """Changes whenever a file does."""
        files = sorted(file for pattern in ("*.json", "*.safetensors", "*.bin") for file in self.folder.glob(pattern))
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()

    def _in_bytes(self, key: str, default: tuple[float, ...], unnormalised: float) -> list[float]:
        settings = self.preprocessing
        per_byte = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0
        # RT-DETR's processor, which D-FINE shares, is the one that does not normalise by default.
        normalised = settings.get("do_normalize", "RTDetr" not in settings.get("image_processor_type", ""))
        return [value / per_byte for value in (settings.get(key, default) if normalised else [unnormalised] * 3)]


def find_checkpoint(name: str) -> Checkpoint:
    """Uses the network only for a model that is not yet on this machine."""
    folder = Path(name) if Path(name).is_dir() else _from_hub(name)
    return Checkpoint(name, folder, _settings(folder / "config.json"), _settings(folder / "preprocessor_config.json"))


def find_weights(name: str) -> Path:
    """The one safetensors file of a model that is not transformers'."""
    return (Path(name) if Path(name).is_dir() else _from_hub(name, ())) / "model.safetensors"


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path.parent} is not a transformers image model: it has no readable {path.name}.") from error


def _from_hub(name: str, settings: Sequence[str] = HUB_FILES[:2]) -> Path:
    import huggingface_hub as hub

    try:
        cached = [hub.try_to_load_from_cache(name, file) for file in (*settings, "model.safetensors")]
        if all(isinstance(file, str) for file in cached):
            return Path(str(cached[0])).parent
        log.warning("Fetching %s. This is done once.", name)
        return Path(hub.snapshot_download(name, allow_patterns=HUB_FILES))
    except (hub.errors.HFValidationError, hub.errors.RepositoryNotFoundError) as error:
        raise InputError(f"{name} is neither a folder nor a model that the Hugging Face hub offers you.") from error
    except Exception as error:  # the hub's own errors, its HTTP client's and the system's
        cause = str(error.__cause__ or error).strip().splitlines() or [type(error).__name__]
        raise InputError(
            f"The model {name} is not on this machine and could not be downloaded: {cause[0][:200]}\n"
            "Connect to the internet for the first run, or give the folder of a copy of the model."
        ) from error


def cache_folder() -> Path:
    if chosen := os.environ.get("BIRDSIGHT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "birdsight"


def cached(key: str, build: Callable[[Path], None]) -> Path:
    """The folder of `key`, which `build` fills if it is missing or damaged. A second run waits for the first."""
    folder = cache_folder() / key
    if _is_whole(folder):
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / f"{key}.lock"):
        if not _is_whole(folder):
            with TemporaryDirectory(prefix=".building-", dir=folder.parent) as name:
                build(Path(name))
                for file in Path(name).iterdir():
                    file.replace(folder / file.name)
            (folder / CHECKSUM).write_text(_checksum(folder))
    return folder


def _is_whole(folder: Path) -> bool:
    return (folder / CHECKSUM).is_file() and (folder / CHECKSUM).read_bytes() == _checksum(folder).encode()


def _checksum(folder: Path) -> str:
    files = sorted(file for file in folder.iterdir() if file.name != CHECKSUM)
    return " ".join(f"{file.name}:{zlib.crc32(file.read_bytes())}" for file in files)
