"""Numba's settings for the hot loops, none of which may meet a NaN or an infinity.

Its JIT cache gets a checksum for each file, since Numba runs whatever it finds there.
"""

import atexit
import logging
import math
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import njit

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])
Record: TypeAlias = Any  # one row of a structured array

# A whole number that is not a literal, since a function is compiled again for each literal that it is called with.
variable = cast(Callable[[int], int], np.int64)


def cached_njit(function: Function, **options: Any) -> Function:
    try:
        compiled = njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written
        _warn_of_no_cache()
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
def _warn_of_no_cache() -> None:
    log.warning("Compiled code cannot be kept, so each run compiles it anew. Set NUMBA_CACHE_DIR to a writable folder.")


def kernel(function: Function) -> Function:
    """A loop that Python calls. Other threads run meanwhile."""
    return cached_njit(function, error_model="numpy", fastmath=True, no_cfunc_wrapper=True, nogil=True)


def inner(function: Function) -> Function:
    """A part of a kernel. Python cannot call it and it allocates nothing, so it compiles and runs faster."""
    options: dict[str, Any] = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, njit(error_model="numpy", fastmath=True, **options)(function))


@inner
def softplus(log_odds: float) -> float:
    """log(1 + odds): the worth of something that may or may not exist."""
    return max(log_odds, 0.0) if abs(log_odds) > 12 else math.log(1 + math.exp(log_odds))


@inner
def sigmoid(log_odds: float) -> float:
    return 1.0 * (log_odds > 0) if abs(log_odds) > 12 else 1 / (1 + math.exp(-log_odds))
