"""Safe access to files: reading with errors that name the file, and atomic writes that replace only birdsight's own.

Files are written in a staging folder and then renamed. Several renames become one transaction through an undo log, as
in a database: the log is written first and deleted last, and whoever finds one whose writer is gone rolls it back.
"""

import json
import os
import re
import shutil
import struct
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from urllib.parse import quote

from filelock import FileLock

from birdsight._version import __version__
from birdsight.core import InputError
from birdsight.io.names import CAMERAS_HEADER, FIRST_TRACK_COLUMNS, TRACKS_HEADER
from birdsight.settings import PathLike

UNDO_LOG, LOCK = ".birdsight-renames", ".birdsight-lock"

SIGNATURE = f"made by birdsight {__version__}"
# A CSV has no room for a signature, so birdsight's are known by headers that only it writes.
OWN_FILE = re.compile(
    rf"made by birdsight \d|\A{TRACKS_HEADER}|\A{CAMERAS_HEADER}|\A{FIRST_TRACK_COLUMNS}\n"
    r"|\Acamera,time_s,x1,[^\n]*,appearance_0,".encode()
)
HEAD_BYTES = 1 << 16  # of a file, searched for its format or its signature; the latter may be as near to its end
STAGING_PREFIX = ".birdsight-"  # starts the name of a folder in which files are being written

UNSAFE_IN_FILE_NAMES = set('%/\\<>:"|?*')


def existing_file(path: PathLike) -> Path:
    path = Path(path)
    recover_folder(path.parent)
    if not path.exists():
        raise InputError(f"{path}: there is no such file.")
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file is needed.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: you have no permission to read it.")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    return path


def read_text(path: PathLike, most_bytes: int = -1) -> str:
    from bs4 import UnicodeDammit  # slow to import, and Parquet needs none

    with existing_file(path).open("rb") as file:
        return UnicodeDammit(file.read(most_bytes), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Within it, a file that is not as its format says gives an error that names it."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else cause
        raise InputError(f"{path} is not {what} that birdsight can read: {cause}.") from error


def unix_text(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n").replace("\r", "\n")


def head(path: Path) -> bytes:
    """Enough of a file to tell its format. The words of UTF-16 show in it too."""
    with path.open("rb") as file:
        return file.read(HEAD_BYTES).replace(b"\0", b"")


def visible(folder: Path, pattern: str) -> list[Path]:
    """Without the hidden twins that macOS leaves in archives."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith(".") and path.is_file())


def file_name(camera: str) -> str:
    """A camera's name as a part of a file's. `urllib.parse.unquote` gives it back."""
    return "".join(quote(c, safe="") if c in UNSAFE_IN_FILE_NAMES or not c.isprintable() else c for c in camera)


def is_own(path: Path) -> bool:
    """Whether birdsight wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        file.seek(max(file.tell(), path.stat().st_size - HEAD_BYTES))
        return OWN_FILE.search(head + file.read()) is not None


def check_writable(paths: Iterable[Path], *, any_file: bool = False) -> None:
    """Refuses, before any work is done, outputs that cannot be written or that would replace somebody else's file."""
    for path in paths:
        recover_folder(path.parent)
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file is to be written.")
        if path.exists() and not is_own(path) and not any_file:
            raise InputError(f"{path} exists and birdsight did not write it. Move it, or choose another --out.")
        _check_folder(path.parent)


def _check_folder(folder: Path) -> None:
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, where a folder is needed.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: you have no permission to write there.")


@contextmanager
def atomic_files(folder: Path, outdated: Mapping[str, str | None] | None = None) -> Iterator[Path]:
    """A folder to write in. All its files move to `folder` when the block ends, or none, even if the process is killed.

    In the same step, each `outdated` file moves to the given path in `folder`, or is deleted. The block may add some.
    """
    _prepare(folder)
    with _staging(folder) as staging:
        yield staging
        names = sorted(file.relative_to(staging).as_posix() for file in staging.rglob("*") if file.is_file())
        for name in names:
            with (staging / name).open("rb+") as written:
                os.fsync(written.fileno())
        if len(names) == 1 and not outdated and (folder / names[0]).parent.is_dir():
            (staging / names[0]).replace(folder / names[0])
            return
        # All that is old leaves before anything new comes, so that other programs never find a mix.
        leaving = {name: None for name in names if not (folder / name).is_dir()} | dict(outdated or {})
        renames = [
            (folder / name, folder / kept if kept else staging.with_name("old") / name)
            for name, kept in leaving.items()
            if os.path.lexists(folder / name)
        ]
        _rename_together(
            folder, renames + [(staging / name, folder / name) for name in names], staging.with_name("log")
        )


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    aside = Path(mkdtemp("", STAGING_PREFIX, folder)).absolute()
    staging = aside / "files"
    try:
        with FileLock(aside / "lock"):
            staging.mkdir()
            yield staging
    except OSError as error:  # name the file as the user knows it
        failed = Path(str(error.filename or staging)).absolute()
        if not error.errno or not failed.is_relative_to(staging):
            raise
        raise OSError(error.errno, error.strerror, str(folder / failed.relative_to(staging))) from error
    finally:
        if not _has_undo_log(folder):  # else it has old files that could not be put back yet
            shutil.rmtree(aside, ignore_errors=True)


class Scratch:
    """A folder for large files on their way into another, or else among the system's temporary ones.

    It lasts as long as this object. After a kill, the next write to that other folder deletes it.
    """

    def __init__(self, folder: Path | None = None) -> None:
        stack = ExitStack()
        if folder:
            _prepare(folder)
        self.path = stack.enter_context(_staging(folder)) if folder else Path(stack.enter_context(TemporaryDirectory()))
        weakref.finalize(self, stack.close)


def _prepare(folder: Path) -> None:
    _check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    recover_folder(folder)
    _sweep(folder)


def _sweep(folder: Path) -> None:
    """Deletes what killed writers left aside. A living one holds its lock from before it has a folder of files."""
    for staging in folder.glob(f"{STAGING_PREFIX}*/files"):
        with suppress(OSError), FileLock(staging.with_name("lock"), blocking=False):
            if not _has_undo_log(folder):
                shutil.rmtree(staging.parent)


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    with atomic_files(Path(path).parent) as staging:
        yield staging / Path(path).name


def write_text(text: str | Iterable[str], path: PathLike) -> None:
    with atomic_file(path) as staged, staged.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines([text] if isinstance(text, str) else text)


def _rename_together(folder: Path, renames: Sequence[tuple[Path, Path]], scratch: Path) -> None:
    """No target may exist when its turn comes. `scratch` is a free path on the same disk."""
    with locked(folder):
        _roll_back(folder)
        with scratch.open("w", encoding="ascii") as log:
            json.dump([[os.path.relpath(path, folder) for path in pair] for pair in renames], log)
            log.flush()
            os.fsync(log.fileno())
        try:
            scratch.replace(folder / UNDO_LOG)
            for source, target in renames:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
            (folder / UNDO_LOG).unlink()
        finally:
            _roll_back(folder)


def recover_folder(folder: Path) -> None:
    """Before reading: waits for a living writer's renames, and rolls back a dead one's."""
    if _has_undo_log(folder):
        with locked(folder):
            _roll_back(folder)


def _has_undo_log(folder: Path) -> bool:
    return os.path.exists(folder / UNDO_LOG)  # noqa: PTH110  Path's would raise where there is no permission.


@contextmanager
def locked(folder: Path, name: str = LOCK, *, waits: bool = True) -> Iterator[None]:
    """Against other threads and processes. It leaves no file behind."""
    with FileLock(folder / name, blocking=waits):
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / name).unlink()


def _roll_back(folder: Path) -> None:
    if not _has_undo_log(folder):
        return
    for source, target in reversed(json.loads((folder / UNDO_LOG).read_text("ascii"))):
        source, target = folder / source, folder / target
        if not all(path.parent.resolve().is_relative_to(folder.resolve()) for path in (source, target)):
            raise InputError(f"{folder / UNDO_LOG} names files outside its folder. Delete it.")
        if os.path.lexists(target) and not os.path.lexists(source):
            source.parent.mkdir(parents=True, exist_ok=True)
            target.replace(source)
        with suppress(OSError):
            os.removedirs(target.parent)  # if it was made for this, it is empty now
    (folder / UNDO_LOG).unlink()
