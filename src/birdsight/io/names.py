"""One spelling for names that look alike, wherever they were typed."""

import re
import unicodedata
from pathlib import Path

CAMERA_WORD = re.compile(r"(?i)(cam|camera|view|channel|(?<![a-z])ch?)[ _-]?$")  # before a camera's number
GOPRO = re.compile(r"(?i)G(?:OPR|[HXLP](?P<chapter>\d\d))(?P<recording>\d{4})")


def plain_name(name: str) -> str:
    """Of a column or key: 'Time (s)' and 'time_s' are the same."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def tidy_name(name: str) -> str:
    """Of a camera or point. macOS stores accents apart from their letters, and web pages hold odd spaces."""
    return unicodedata.normalize("NFC", re.sub(r"[^\S ]", " ", re.sub("[\0\u200b\ufeff]", "", name)).strip())


def natural_order(path: Path) -> list[str | int]:
    """frame2 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.stem.lower()))]


def recording_order(path: Path) -> tuple[Path, list[str | int]]:
    """As `natural_order`, but a GoPro writes a file's chapter before its recording's number."""
    if gopro := GOPRO.fullmatch(path.stem):
        return path.parent, ["gopro", int(gopro["recording"]), "", int(gopro["chapter"] or 0), ""]
    return path.parent, natural_order(path)
