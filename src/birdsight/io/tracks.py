"""Tracks, floor points and camera paths as tables.

Where robots believe that they are, each in a frame of its own.
A live map's tables: CSV files that only grow, one after another.
"""

import json
import logging
import math
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from io import BytesIO, FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, InputError, Rig, Sightings, Tracks, pose_angles
from birdsight.io.files import SIGNATURE, PathLike
from birdsight.io.sightings import read_ids
from birdsight.io.tables import Table, column_names, open_table, write_table

log = logging.getLogger(__name__)

POINT_COLUMNS = ("time_s", "x_m", "y_m")
PATH_COLUMNS = ("x_m", "y_m", "heading_deg", "z_m", "pitch_deg", "roll_deg")


def read_points(path: PathLike) -> tuple[Array, Array]:
    """(N,) times and (N, 2) places, by time. Rows with no place, and repeats, are left out."""
    with open_table(path, POINT_COLUMNS) as table:
        columns, xy_m = _places(table)
    rows = np.column_stack([columns["time_s"], xy_m])
    rows = rows[~np.isnan(xy_m[:, 0])]
    rows = rows[np.lexsort(rows.T[::-1])]
    rows = rows[(np.diff(rows, axis=0, prepend=np.nan) != 0).any(axis=1)]
    return rows[:, 0].copy(), rows[:, 1:].copy()


def holds_points(path: PathLike) -> bool:
    """Whether a table has floor points, as opposed to boxes."""
    return {"x_m", "y_m"} <= set(names := column_names(path, ["time_s"])) and "image_width" not in names


def read_tracks(path: PathLike) -> Tracks:
    """Also reads truth files, which have no heading or speed."""
    with open_table(path, (*POINT_COLUMNS, "id")) as table:
        columns, xy_m = _places(table, *(name for name in ("heading_deg", "speed_m_s") if name in table.names))
        ids, placed = read_ids(table), ~np.isnan(xy_m[:, 0])
        table.refuse(placed & (ids < 0), "id is empty")
    unknown = np.full(len(ids), np.nan)
    tracks = Tracks(
        columns["time_s"], ids, xy_m, columns.get("heading_deg", unknown), columns.get("speed_m_s", unknown)
    )
    tracks = tracks[placed]
    tracks = tracks[np.lexsort((tracks.id, tracks.time_s))]
    again = (np.diff(tracks.time_s, prepend=np.nan) == 0) & (np.diff(tracks.id, prepend=-1) == 0)
    clash = again & (np.diff(tracks.xy_m, axis=0, prepend=np.nan) != 0).any(axis=1)
    if clash.any():
        raise InputError(f"{path} gives one id to two people at {tracks.time_s[clash][0]} s.")
    return tracks[~again]


def write_tracks(tracks: Tracks, path: PathLike) -> None:
    columns = {
        "time_s": tracks.time_s,
        "id": tracks.id,
        "x_m": _rounded(tracks.xy_m[:, 0], 3),
        "y_m": _rounded(tracks.xy_m[:, 1], 3),
        "heading_deg": _rounded(tracks.heading_deg, 1),
        "speed_m_s": _rounded(tracks.speed_m_s, 2),
    }
    write_table(columns, path, {"birdsight": json.dumps({"format": "birdsight.tracks", "origin": SIGNATURE})})


def write_camera_paths(rig: Rig, times_s: Array, path: PathLike) -> None:
    """Every camera's pose at each of the (T,) sorted times, blank while it is not placed."""
    poses = np.full((len(times_s), len(rig.cameras), len(PATH_COLUMNS)), np.nan)
    for index, camera in enumerate(rig.cameras):
        for start_s, end_s, pose in camera.stays():
            (x, y, z), (heading, pitch, roll) = pose[:3, 3], pose_angles(pose)
            poses[slice(*np.searchsorted(times_s, (start_s, end_s))), index] = x, y, heading, z, pitch, roll
    columns = {"time_s": np.repeat(times_s, len(rig.cameras)), "camera": np.tile(rig.names, len(times_s))}
    columns |= dict(zip(PATH_COLUMNS, _rounded(poses, 3).reshape(-1, len(PATH_COLUMNS)).T, strict=True))
    write_table(columns, path)


def _places(table: Table, *others: str) -> tuple[dict[str, Array], Array]:
    columns = table.numbers([*POINT_COLUMNS, *others], required=["time_s"])
    table.refuse(np.isnan(columns["x_m"]) != np.isnan(columns["y_m"]), "only one of x_m and y_m is given")
    return columns, np.column_stack([columns["x_m"], columns["y_m"]])


def _rounded(values: Array, decimals: int) -> Array:
    rounded: Array = np.round(np.asarray(values, float), decimals) + 0.0  # adding zero turns -0.0 into 0.0
    return rounded


COLUMNS = ("time_s", "x_m", "y_m", "heading_deg")
LONGEST_GAP_S = 1.0


@dataclass(frozen=True, eq=False)
class Odometry:
    source: str
    camera: Array  # (N,) names
    rows: Array  # (N, 4) COLUMNS, by time on each camera's own clock

    def added_to(self, sightings: Sightings) -> Sightings:
        poses = np.concatenate(
            [poses_at(self.rows[self.camera == n], sightings.times_of(n)) for n in sightings.cameras]
        )
        if np.isnan(poses).all():
            raise InputError(
                f"{self.source} has no odometry for any frame. Its cameras must be among "
                f"{', '.join(sightings.cameras)}, with rows on their own clocks, at most {LONGEST_GAP_S:g} s apart."
            )
        if unused := sorted(set(self.camera.tolist()) - set(sightings.cameras)):
            log.warning("%s has odometry for %s, which the inputs do not have.", self.source, ", ".join(unused))
        return replace(sightings, odometry=poses)


def poses_at(rows: Array, times_s: Array) -> Array:
    """(T, 3) between one camera's (N, 4) rows of COLUMNS; NaN where those leave a gap."""
    own_s, x_m, y_m, heading_deg = rows.T
    if len(own_s) < 2:
        return np.full((len(times_s), 3), np.nan)
    columns = x_m, y_m, np.unwrap(heading_deg, period=360)
    poses = np.column_stack([np.interp(times_s, own_s, column, np.nan, np.nan) for column in columns])
    gap_s = np.diff(own_s)[np.clip(np.searchsorted(own_s, times_s) - 1, 0, len(own_s) - 2)]
    return np.where(gap_s[:, None] <= LONGEST_GAP_S, poses, np.nan)


def read_odometry(path: PathLike) -> Odometry:
    """From a table with the first five columns of cameras.csv."""
    with open_table(path, ("time_s", "camera", *COLUMNS[1:])) as table:
        camera, columns = table.text("camera"), table.numbers(list(COLUMNS), required=["time_s"])
        table.refuse(camera == "", "camera is empty")
    rows = np.column_stack([columns[name] for name in COLUMNS])
    order = np.argsort(rows[:, 0], kind="stable")
    order = order[np.isfinite(rows[order]).all(axis=1)]
    return Odometry(str(path), camera[order], rows[order])


def write_odometry(sightings: Sightings, path: PathLike) -> None:
    assert sightings.odometry is not None
    known = np.isfinite(sightings.odometry[:, 0])
    columns = {
        "time_s": sightings.frame_time_s[known],
        "camera": np.array(sightings.cameras)[sightings.frame_camera[known]],
    }
    write_table(columns | dict(zip(COLUMNS[1:], sightings.odometry[known].round(4).T, strict=True)), path)


TRACKS_HEADER = "time_s,id,x_m,y_m,heading_deg,speed_m_s\n"
CAMERAS_HEADER = "time_s,camera,x_m,y_m,heading_deg,z_m,pitch_deg,roll_deg\n"
PAGE_S = 3600  # a page ends on the hour
DATE = "%Y-%m-%dT%H-%M-%SZ"
_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ)(?:\.frame(\d+))?\.csv")


class Page(NamedTuple):
    folder: Path
    start_s: int
    frame: int  # how many times the map had been moved when its rows were written

    @property
    def path(self) -> Path:
        return self.folder / f"{dated(self.start_s)}{f'.frame{self.frame}' if self.frame else ''}.csv"

    @property
    def end_s(self) -> int:
        return (self.start_s // PAGE_S + 1) * PAGE_S

    def whole_lines(self) -> bytes:
        """Without the header, or a last line that is still being written or that a power cut broke."""
        text = self.path.read_bytes()
        return text[text.find(b"\n") + 1 : text.rfind(b"\n") + 1]


def dated(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime(DATE)


def pages(folder: Path) -> list[Page]:
    """By time. Of a page that a pin is rewriting, only the newer."""
    found = []
    for match in filter(None, (_NAME.fullmatch(path.name) for path in folder.glob("*.csv"))):
        start_s = round(datetime.strptime(match[1], DATE).replace(tzinfo=UTC).timestamp())
        found.append(Page(folder, start_s, int(match[2] or 0)))
    return list({page.start_s: page for page in sorted(found)}.values())


def track_lines(tracks: Tracks) -> str:
    columns = tracks.time_s, tracks.id, *tracks.xy_m.T, tracks.heading_deg, tracks.speed_m_s
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return "".join(map("%.3f,%d,%.3f,%.3f,%.1f,%.2f\n".__mod__, rows)).replace("nan", "")


def read_page(page: Page) -> Tracks:
    text = page.whole_lines().replace(b",,", b",nan,").replace(b",\n", b",nan\n")
    try:
        with warnings.catch_warnings(action="ignore"):  # that it is empty
            rows: Array = np.loadtxt(BytesIO(text), delimiter=",", ndmin=2, usecols=range(6)).reshape(-1, 6)
    except ValueError as error:
        raise InputError(f"{page.path} is damaged: {error} Mend it, or move it out of the folder.") from error
    return tracks_of(rows)


def tracks_of(rows: Array) -> Tracks:
    return Tracks(rows[:, 0], rows[:, 1].astype(np.int64), rows[:, 2:4], rows[:, 4], rows[:, 5])


class PageWriter:
    """Each `append` is one write to the system, so a process that is killed loses nothing. It never raises."""

    def __init__(self, folder: Path, header: str) -> None:
        self._folder, self._header = folder, header
        self._open: tuple[Page, FileIO] | None = None
        self._failing = False

    def append(self, lines: str, time_s: float, frame: int) -> None:
        try:
            if self._open and (time_s >= self._open[0].end_s or frame != self._open[0].frame):
                self.close()
            self._open = self._open or self._begin(time_s, frame)
            if lines or not self._open[1].tell():
                self._write(self._open[1], lines)
        except OSError as error:
            if not self._failing:
                log.warning("%s cannot be written: %s. The map goes on, unrecorded.", self._folder, error.strerror)
            self._failing = True

    def close(self) -> None:
        if self._open:
            (page, file), self._open = self._open, None
            with suppress(OSError), file:
                os.fsync(file.fileno())
            with suppress(OSError):
                if page.path.stat().st_size <= len(self._header):
                    page.path.unlink()

    def _begin(self, time_s: float, frame: int) -> tuple[Page, FileIO]:
        self._folder.mkdir(exist_ok=True)
        start_s = math.floor(time_s)
        while any(self._folder.glob(f"{dated(start_s)}*")):
            start_s += 1
        page = Page(self._folder, start_s, frame)
        return page, FileIO(page.path, "x")

    def _write(self, file: FileIO, lines: str) -> None:
        before = file.tell()
        rest = memoryview((lines if before else self._header + lines).encode())
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:  # a full disk takes part of a line
            file.truncate(file.seek(before))
            raise
        if self._failing and lines:
            self._failing = False
            log.warning("%s is being written again.", self._folder)
