"""What all of birdsight's files agree on: the spelling and order of names, the columns, and the limits of numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path

from birdsight.core import InputError
from birdsight.settings import Fps

DATE_FORMAT = "%Y-%m-%dT%H-%M-%SZ"  # ISO 8601 without the colons, which Windows bars from file names
CAMERA_WORD = re.compile(r"(?i)(cam|camera|view|channel|(?<![a-z])ch?)[ _-]?$")  # before a camera's number
GOPRO = re.compile(r"(?i)G(?:OPR|[HXLP](?P<chapter>\d\d))(?P<recording>\d{4})")

# The columns of tracks.csv and cameras.csv, each with the decimals that it is rounded to, if it is.
TRACK_COLUMNS = {"time_s": None, "id": None, "x_m": 3, "y_m": 3, "heading_deg": 1, "speed_m_s": 2}
FIRST_TRACK_COLUMNS = ",".join(TRACK_COLUMNS)  # all that version 1 of the table must have
TRACK_COLUMNS |= {"z_m": 2, "level": None, "cameras": 0, "error_m": 2}
POSE_COLUMNS = ("x_m", "y_m", "heading_deg", "z_m", "pitch_deg", "roll_deg")
CAMERA_COLUMNS = {"time_s": None, "camera": None} | dict.fromkeys(POSE_COLUMNS, 3)
TRACKS_HEADER, CAMERAS_HEADER = ",".join(TRACK_COLUMNS) + "\n", ",".join(CAMERA_COLUMNS) + "\n"

DISTORTION_TERMS = {"pinhole": 5, "fisheye": 4}  # of each lens model, as in OpenCV

# Past these, a number is a mistake, and sums with it would lose all precision.
LATEST_TIME_S = 1e11  # as a Unix time this is the year 5138 in seconds, but 1973 in milliseconds
FARTHEST_PLACE_M = 1e8  # from the origin: room for any national grid
LONGEST_SIDE_PX = 100_000  # of a picture that a table or a rig describes
TYPED_ROTATION_ERROR = 0.02  # of a rotation's singular values: what rounding it to two decimals leaves
LONGEST_NAME = 255  # characters, as most file systems allow
LEVEL_NAME = re.compile(r"\w([\w .-]{0,38}\w)?")  # fit for a cell, a folder and a topic
LEVEL_RULE = "a level's name has up to 40 letters, digits, spaces, dots and hyphens, with a letter or digit at each end"

OTHERS = "*"  # stands for every camera that is not named


def plain_name(name: str) -> str:
    """Of a column or key: 'Time (s)' and 'time_s' are the same."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def tidy_name(name: str) -> str:
    """Of a camera or point. macOS stores accents apart from their letters, and web pages hold odd spaces."""
    return unicodedata.normalize("NFC", re.sub(r"[^\S ]", " ", re.sub("[\0\u200b\ufeff]", "", name)).strip())


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def name_parts(path: Path) -> list[str]:
    """Words at the even places, and digits at the odd."""
    return re.split(r"(\d+)", path.stem.lower())


def natural_order(path: Path) -> list[str | int]:
    """frame2 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(name_parts(path))]


def recording_order(path: Path) -> tuple[Path, list[str | int]]:
    """As `natural_order`, but a GoPro writes a file's chapter before its recording's number."""
    if gopro := GOPRO.fullmatch(path.stem):
        return path.parent, ["gopro", int(gopro["recording"]), "", int(gopro["chapter"] or 0), ""]
    return path.parent, natural_order(path)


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
