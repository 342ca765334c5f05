"""Several renames in one folder as one step: an undo log.

The list of renames is written first and deleted last. Whoever finds one whose writer is gone takes them back.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from birdsight.core import InputError

LOG, LOCK = ".birdsight-renames", ".birdsight-lock"


def rename_together(folder: Path, renames: Sequence[tuple[Path, Path]], scratch: Path) -> None:
    """No target may exist when its turn comes. `scratch` is a free path on the same disk."""
    with _locked(folder):
        _take_back(folder)
        with scratch.open("w", encoding="ascii") as log:
            json.dump([[os.path.relpath(path, folder) for path in pair] for pair in renames], log)
            log.flush()
            os.fsync(log.fileno())
        try:
            scratch.replace(folder / LOG)
            for source, target in renames:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
            (folder / LOG).unlink()
        finally:
            _take_back(folder)


def settle(folder: Path) -> None:
    """Before reading: waits for a living writer's renames, and takes back a dead one's."""
    if is_unsettled(folder):
        with _locked(folder):
            _take_back(folder)


def is_unsettled(folder: Path) -> bool:
    return os.path.exists(folder / LOG)  # noqa: PTH110  Path's would raise where there is no permission.


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / LOCK):
            yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()


def _take_back(folder: Path) -> None:
    if not is_unsettled(folder):
        return
    for source, target in reversed(json.loads((folder / LOG).read_text("ascii"))):
        source, target = folder / source, folder / target
        if not all(path.parent.resolve().is_relative_to(folder.resolve()) for path in (source, target)):
            raise InputError(f"{folder / LOG} names files outside its folder. Delete it.")
        if os.path.lexists(target) and not os.path.lexists(source):
            source.parent.mkdir(parents=True, exist_ok=True)
            target.replace(source)
        with suppress(OSError):
            os.removedirs(target.parent)  # if it was made for this, it is empty now
    (folder / LOG).unlink()
