"""What the path of a recorder's file says: its camera, its stream and when it starts.

One rule serves all: find the date and time in the name, or the time there and the date in the folders. The rest of the
name is the camera, or else the nearest folder that is no date. A table says what the makers add to that.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from birdsight.io.names import CAMERA_WORD, tidy_name

DAY_S = 86_400
START, RANGE = "\x00", "\x01"  # what a time, or two, leave in a name when they are taken out

# With no `camera`, the folder names it. Any stream but the main one shows the same view in fewer pixels.
LAYOUTS = [
    (maker, re.compile(pattern))
    for maker, pattern in (
        ("Dahua", r"(?P<camera>.*ch\d+)_(?P<stream>main|sub|extra\d)_[\x00\x01](_\d+)?\.\w+"),  # exported
        ("Dahua", r"(?P<camera>.*?)_?\x01\[\w+\]\[\w+@\w+\]\[(?P<stream>\d)\]\.\w+"),  # on a disk, a card or FTP
        ("Hikvision", r"(?P<camera>([AD]|[Cc][Hh])\d\d+)_[\x00\x01](_(?P<part>\d+))?\.\w+"),  # exported by USB
        ("Hikvision", r"(?P<camera>(\d+\.){3}\d+_\d+)_[\x00\x01](_(?P<part>\d+))?\.\w+"),  # from the web page
        ("Hikvision", r"(?P<camera>.+)_\x01_\d{4,}(_(?P<part>\d+))?\.\w+"),  # from iVMS
        ("Reolink", r"Rec(?P<stream>[MS])\w\w_(DST)?\x01\w*\.mp4"),  # on a card
        ("Axis", r"\x00_[0-9A-F]{4}(_(?P<axis>[0-9A-F]{12}))?\.mkv"),
        ("UniFi", r"(?P<camera>[0-9A-F]{12})_(?P<stream>\d)_rotating_\x00\.\w+"),  # remuxed from its disk
        ("Frigate export", r"(?P<camera>.+)_\x01_(?!cam|ch\d|view)[a-z0-9]{6}\.mp4"),
    )
]
MAIN_STREAMS = ("main", "mainstream", "0", "M")
STREAM = re.compile(r"(?i)(?:^|[-_ .])(main|sub)(?:[-_ ]?stream)?$")
EVENT = re.compile(r"(?i)(^|[-_ ])(motion|alarm|event|timing|normal|manual|person|vehicle|detection)(?=$|[-_ ])")
PHONE = re.compile(r"(VID|PXL|MOV|DJI|WIN|PRO_VID)[-_]")  # any phone's videos start so
COPY = re.compile(r"(?i)( ?\(\d+\)| - (copy|kopie|copie|copia)| copy( \d+)?)+$")
COUNTED = re.compile(r"(?P<camera>.*?)[-_ .]*(?<!\d)(?P<count>\d{2,})")
UNTIMED = re.compile(r"(?:(?P<camera>ch\d\d+)_)?\d{17}")  # Hikvision's downloads are numbered by their place on disk

DATE = r"(?:(20\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)|([0-3]\d)\.([01]\d)\.(20\d\d))"
TIME = r"([0-2]\d)[-_.:h]?([0-5]\d)(?:[-_.:m]?([0-5]\d)s?(?:[.,](\d{1,6})|(\d{3}))?)?(?!\d)"
DATED = re.compile(rf"(?<!\d){DATE}(?:[-_T ,.@]{{0,3}}| at ){TIME}")
UNDATED = re.compile(r"(?<![\d.])([0-2]\d)([-_.:]?)([0-5]\d)\2([0-5]\d)(?!\d)")
OFFSET = re.compile(r"Z|[ _]?UTC|([-+])(0\d|1[0-4])[:._]?(00|30|45)(?![.:]?\d)")
UNIX = re.compile(r"(?<![\d.])(1[4-9]\d{8}|2[0-5]\d{8})(?:\.(\d+)|(\d{3}))?(?!\d)")
UNTIL = re.compile(r" ?[-_~] ?")
UNIFI = re.compile(
    r"(?<!\d)(\d\d?)-(\d\d?)-(20\d\d),\s(\d\d?)\.(\d\d)\.(\d\d)(?:\s?([ap]m|[AP]M))?"
    r"(?:\s(?P<zone>[A-Z]{3,4})(?:(?P<hours>[-+]\d\d?)(?:[:._]?(?P<minutes>\d\d))?)?)?"
)
US_ZONES = {"A": -4, "E": -5, "C": -6, "M": -7, "P": -8, "AK": -9, "H": -10}  # UniFi gives all others as GMT+2
ZONES_H = {f"{zone}{kind}T": hours + (kind == "D") for zone, hours in US_ZONES.items() for kind in "SD"}
ZONES_H |= {"GMT": 0, "UTC": 0}

FOLDER_DATE = re.compile(r"(?<!\d)(20\d\d)[-_./]?([01]\d)[-_./]?([0-3]\d)(?!\d)")
FRIGATE = re.compile(r"/20\d\d-\d\d([-/])\d\d/([0-2]\d)/([^/]+)(?:/(main|sub))?$")  # before 0.12: 2023-01/31, local
MINUTES = re.compile(r"([0-5]\d)\.([0-5]\d)")
DAHUA_CHANNEL = re.compile(
    r"(?:/([0-9A-Z]{15}))?/20\d\d-\d\d-\d\d/(?:video_|ch)?(\d{1,3})(?:/(?:dav|mp4)/\d\d(?:/\d+)*)?$"
)
AXIS_RECORDING = re.compile(r"/\d{8}_\d{6}_[0-9A-F]{4}_([0-9A-F]{12})/\d{8}_\d\d$")
WEEKDAYS = "mon|tue|tues|wed|wednes|thu|thur|thurs|fri|sat|satur|sun"
DATE_FOLDER = re.compile(rf"(?i)20\d\d([-_. T]*\d\d)*Z?|({WEEKDAYS})(day)?|(day|week)[-_ ]?\d+|mp4record")


class Name(NamedTuple):
    camera: str
    start_s: float  # counted as if it were UTC. NaN if only the file's content can tell
    offset_s: float | None = None  # from UTC. None for a local time
    end_s: float = math.nan  # counted as the start is
    precision_s: float = 1.0  # the true start is up to so much later
    is_main: bool = True
    suffix: str = ""  # after the time, in no maker's layout: the camera, a counter or an id
    maker: str = ""  # whose layout it has, if any
    part: int = 0  # of files that all have the start of the first in their names


class Folder(NamedTuple):
    camera: str
    place: tuple[str, ...]  # the folders that are no dates, from the top
    day_s: float  # NaN if they have no date
    is_main: bool = True
    hour: Name | None = None  # if its files are named by their minutes alone


def read_name(folder: Folder, file: str) -> Name | None:
    """None if it is no name that a recorder gives. A camera of "" is the folder's."""
    stem, _, ending = file.rpartition(".")
    stem = COPY.sub("", stem)
    if folder.hour and (minutes := MINUTES.fullmatch(stem)):
        start_s = folder.hour.start_s + 60 * int(minutes[1]) + int(minutes[2])
        return Name("", start_s, folder.hour.offset_s, is_main=folder.is_main, maker="Frigate")
    if untimed := UNTIMED.fullmatch(stem) if not DATED.search(stem) else None:
        return Name(untimed["camera"] or "", math.nan, maker="Hikvision")
    for read in (_unifi, _dated, _unix, _timed):
        with suppress(ValueError):  # there is no such day
            if first := read(stem, 0, folder.day_s):
                break
    else:
        return None
    name, before, after, is_bare = first[0], stem[: first[1]] + START, stem[first[2] :], False
    if until := UNTIL.match(after):
        for read_end in (read, _timed) if read is _dated and name.precision_s == 1 else (read,):
            with suppress(ValueError):
                if (last := read_end(after, until.end(), name.start_s // DAY_S * DAY_S)) and last[1] == until.end():
                    end_s = last[0].start_s + (name.offset_s or 0) - (last[0].offset_s or 0)
                    is_open = after[last[1] : last[2]] == "000000"  # Reolink is still writing it
                    name, is_bare = name._replace(end_s=math.nan if is_open else end_s), read_end is _timed
                    before, after = before[:-1] + RANGE, after[last[2] :]
                    break
    rest = _rest(before, after, ending.lower())
    if is_bare and not rest.maker:  # six digits may as well be a counter
        name = name._replace(end_s=math.nan)
    if math.isnan(name.start_s) and not rest.maker:
        return None
    is_main, maker = rest.is_main and folder.is_main, "UniFi" if read is _unifi else rest.maker
    return Name(rest.camera, *name[1:5], is_main, rest.suffix, maker, rest.part)


def exported_camera(stem: str) -> str | None:
    """The camera that a file of this name belongs to in an export, if its name alone tells."""
    names = (read_name(read_folder(Path("/")), stem.rpartition("/")[2] + ending) for ending in (".mp4", ".mkv"))
    name = max(filter(None, names), key=lambda name: bool(name.maker), default=None)
    return "_".join(filter(None, (name.camera, name.suffix))) if name else None


def with_channel(folder: Folder, path: Path, names: Sequence[Name]) -> Folder:
    """A folder of two digits in that of a day is an hour, unless its files are of other hours."""
    hours = [name.start_s % DAY_S // 3600 for name in names if name.offset_s is None and name.start_s > 0]
    is_numbered = re.fullmatch(r"\d\d", path.name) and FOLDER_DATE.search(path.parent.as_posix()[-10:])
    if is_numbered and 2 * hours.count(int(path.name)) < len(hours):
        return folder._replace(camera=f"ch{int(path.name)}", place=(*folder.place, f"ch{int(path.name)}"))
    return folder


def counted(file: str) -> tuple[str, int] | None:
    """The camera and the number of what may be one of FFmpeg's numbered segments."""
    found = COUNTED.fullmatch(COPY.sub("", file.rpartition(".")[0]))
    if not found or (CAMERA_WORD.search(found["camera"]) and len(found["count"]) < 3):
        return None
    return _tidy(found["camera"]), int(found["count"])


@lru_cache(64)
def read_folder(path: Path) -> Folder:
    """From an absolute path."""
    text, names, is_main, day_s = path.as_posix(), list[str](), True, math.nan
    for found in FOLDER_DATE.finditer(text):
        with suppress(ValueError):
            day_s = _day_s(*found.groups())
    if (frigate := FRIGATE.search(text)) and not frigate[3].isdecimal():
        hour = Name("", day_s + 3600 * int(frigate[2]), 0.0 if frigate[1] == "-" else None)
        place = read_folder(Path(text[: frigate.start()] or "/")).place
        return Folder(_tidy(frigate[3]), place, day_s, frigate[4] != "sub", hour)
    if axis := AXIS_RECORDING.search(text):
        return Folder(f"axis-{axis[1]}", (), day_s)
    if dahua := DAHUA_CHANNEL.search(text):
        place = read_folder(Path(text[: dahua.start()] or "/")).place
        if "/dav/" in dahua[0] or "/mp4/" in dahua[0] or not re.search(r"/\d\d$", text):  # else it is an hour
            return Folder(f"{dahua[1] + '/' if dahua[1] else ''}ch{int(dahua[2])}", place, day_s)
    after_date, camera = False, "camera"
    for parent in [*reversed(path.parents), path][1:]:
        name, copy = parent.name, ""
        if mark := COPY.search(name):  # it is a copy if it shows the same
            name, copy = name[: mark.start()], mark[0]
        after_date = bool(DATE_FOLDER.fullmatch(name) or (after_date and re.fullmatch(r"\d\d", name)))
        stream = STREAM.search(name)
        if stream and (stream[0].lower() != "main" or parent.with_name("sub").is_dir()):
            name, is_main = name[: stream.start()], stream[1].lower() == "main"
        if not after_date and (name := _tidy(FOLDER_DATE.sub("", name))):
            camera, names = name, [*names, name + copy]
    return Folder(camera, tuple(names), day_s, is_main)


@lru_cache(1024)
def _rest(before: str, after: str, ending: str) -> Name:
    """What stands round the times."""
    for maker, layout in LAYOUTS:
        if found := layout.fullmatch(f"{before}{after}.{ending}"):
            own = {key: value for key, value in found.groupdict().items() if value}
            camera = f"axis-{own['axis']}" if "axis" in own else _tidy(own.get("camera", ""))
            is_main = own.get("stream", "main") in MAIN_STREAMS
            return Name(camera, 0, is_main=is_main, maker=maker, part=int(own.get("part", 0)))
    texts = [_tidy(before[:-1]), _tidy(EVENT.sub("", after))]
    is_main = not any((stream := STREAM.search(text)) and stream[1].lower() == "sub" for text in texts)
    camera, suffix = (_tidy(STREAM.sub("", text)) for text in texts)
    return Name(camera, 0, is_main=is_main, suffix=suffix)


def _tidy(name: str) -> str:
    return tidy_name(name.encode(errors="replace").decode()).strip("-_ .,@")


Found = tuple[Name, int, int] | None  # a time, and where in the text it starts and ends


def _dated(text: str, position: int, _: float) -> Found:
    if not (found := DATED.search(text, position)):
        return None
    day_s = _day_s(*(found.group(1, 2, 3) if found[1] else found.group(6, 5, 4)))
    fraction = found[10] or found[11] or ""
    start_s = day_s + _seconds(found[7], found[8], found[9] or "0") + float(f"0.{fraction}0")
    name, end = Name("", start_s, precision_s=10.0 ** -len(fraction) if found[9] else 60.0), found.end()
    # In other names than ISO's, what follows a hyphen is a counter or the end.
    if (offset := OFFSET.match(text, end)) and (offset[1] != "-" or re.search(r"\dT\d| - ", found[0])):
        offset_s = _seconds(offset[2], offset[3], "0") * (-1 if offset[1] == "-" else 1) if offset[1] else 0.0
        name, end = name._replace(offset_s=offset_s), offset.end()
    return name, found.start(), end


def _timed(text: str, position: int, day_s: float) -> Found:
    found = UNDATED.search(text, position)
    return found and (Name("", day_s + _seconds(found[1], found[3], found[4])), *found.span())


def _unix(text: str, position: int, _: float) -> Found:
    if not (found := UNIX.search(text, position)):
        return None
    fraction = found[2] or found[3] or ""
    return Name("", float(f"{found[1]}.{fraction}0"), 0.0, precision_s=10.0 ** -len(fraction)), *found.span()


def _unifi(text: str, position: int, _: float) -> Found:
    if not (found := UNIFI.search(text, position)):
        return None
    hour = int(found[4]) % 12 + 12 * (found[7].lower() == "pm") if found[7] else int(found[4])
    start_s = _day_s(found[3], found[1], found[2]) + _seconds(str(hour), found[5], found[6])
    offset_h = float(found["hours"]) if found["hours"] else ZONES_H.get(found["zone"])
    offset_s = None if offset_h is None else 3600 * offset_h + math.copysign(60 * int(found["minutes"] or 0), offset_h)
    return Name("", start_s, offset_s), *found.span()


@lru_cache(64)
def _day_s(year: str, month: str, day: str) -> float:
    return float(DAY_S * (date(int(year), int(month), int(day)) - date(1970, 1, 1)).days)


def _seconds(hours: str, minutes: str, seconds: str) -> int:
    if int(hours) > 24:
        raise ValueError(hours)
    return 3600 * int(hours) + 60 * int(minutes) + int(seconds)
