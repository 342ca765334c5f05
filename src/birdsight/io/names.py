"""One spelling for names that look alike, wherever they were typed.

How large the numbers in a file can be. Past these, one is a mistake, and sums with it would lose all precision.
The frame rates that the user gives: one for all that has no times, and true ones for named cameras.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path

from birdsight.core import InputError
from birdsight.settings import Fps

DATE_FORMAT = "%Y-%m-%dT%H-%M-%SZ"  # ISO 8601 without the colons, which Windows bars from file names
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


LATEST_TIME_S = 1e11  # as a Unix time this is the year 5138 in seconds, but 1973 in milliseconds
FARTHEST_PLACE_M = 1e8  # from the origin: room for any national grid
LONGEST_SIDE_PX = 100_000  # of a picture that a table or a rig describes
LONGEST_NAME = 255


OTHERS = "*"  # stands for every camera that is not named


def by_camera(fps: Fps) -> dict[str, float]:
    rates = {} if fps is None else fps if isinstance(fps, Mapping) else {OTHERS: fps}
    return {tidy_name(name): float(rate) for name, rate in rates.items()}


def rate_of(fps: Fps, camera: str) -> float | None:
    rates = by_camera(fps)
    return rates.get(camera, rates.get(OTHERS))


def check_named_rates(fps: Fps, counted: Collection[str]) -> None:
    """`counted` are the cameras whose times follow from a rate."""
    for name in sorted(by_camera(fps).keys() - {OTHERS, *counted}):
        those = f"Those are {', '.join(sorted(counted))}." if counted else "The inputs have none."
        raise InputError(f"--fps names {name}, which is no camera of a video, numbered pictures or frames. {those}")


def dated(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime(DATE_FORMAT)
