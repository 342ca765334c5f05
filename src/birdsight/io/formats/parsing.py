"""What the readers and writers of all formats share."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from birdsight.core import InputError
from birdsight.io.files import read_text

HEAD_BYTES = 1 << 16
UNSAFE_IN_FILE_NAMES = set('%/\\<>:"|?*')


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
