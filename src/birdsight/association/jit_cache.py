"""Numba's own cache of compiled code, with a checksum for each file: Numba runs whatever it finds there."""

import atexit
import logging
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_njit(function: Function, **options: Any) -> Function:
    try:
        compiled = njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written
        _say_that_nothing_is_kept()
        return cast(Function, njit(**options)(function))
    _watch(Path(compiled.stats.cache_path))
    return cast(Function, compiled)


@cache
def _watch(folder: Path) -> None:
    _delete_damaged(folder)
    atexit.register(_delete_damaged, folder)  # which notes the checksums of what this process has compiled


def _delete_damaged(folder: Path) -> None:
    """Numba replaces its files and never edits them, so other bytes under the same inode are damage."""
    for path in folder.glob("*.nb[ic]"):
        with suppress(OSError):  # another process is at the same work, or the disk is full
            with path.open("rb") as file:
                inode, content = os.fstat(file.fileno()).st_ino, file.read()
            note, found = path.with_name(f"{path.name}.crc"), b"%d %d" % (inode, zlib.crc32(content))
            noted = note.read_bytes() if note.exists() else b""
            if not content.endswith(pickle.STOP) or (noted != found and noted.startswith(b"%d " % inode)):
                path.unlink()
                note.unlink()
            elif noted != found:
                note.write_bytes(found)


@cache
def _say_that_nothing_is_kept() -> None:
    log.warning("Compiled code cannot be kept, so each run compiles it anew. Set NUMBA_CACHE_DIR to a writable folder.")
