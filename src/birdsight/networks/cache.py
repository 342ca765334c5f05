"""Converted models on disk, safe against two runs at once and against damage."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

CHECKSUM = "checksum"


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
