"""Tables of places on the floor: tracks.csv, cameras.csv, floor points and odometry.

A run writes its tracks and cameras at once, and a live map appends their lines. Both come from the same columns.
"""

import csv
import json
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from io import BytesIO, StringIO
from typing import TypeAlias

import numpy as np

from birdsight.core import Array, InputError, Mount, Move, Rig, Sightings, Tracks, pose_angles, pose_from_angles
from birdsight.io.files import SIGNATURE, PathLike
from birdsight.io.names import CAMERA_COLUMNS, POSE_COLUMNS, TRACK_COLUMNS
from birdsight.io.sightings import read_ids
from birdsight.io.tables import GUARDED_FORMULA, Table, column_names, csv_lines, open_table, write_table

log = logging.getLogger(__name__)

POINT_COLUMNS = ("time_s", "x_m", "y_m")
OPTIONAL_NUMBERS = ("heading_deg", "speed_m_s", "z_m", "cameras", "error_m")
ODOMETRY_COLUMNS = (*POINT_COLUMNS, "heading_deg")
LONGEST_GAP_S = 1.0  # odometry is not interpolated across more: a robot may have turned meanwhile

TRACKS_METADATA = {"birdsight": json.dumps({"format": "birdsight.tracks", "origin": SIGNATURE})}

PoseRow: TypeAlias = tuple[float, str, Array | None]  # a time, a camera and its `world_from_camera`


def read_points(path: PathLike, timezone: str | None = None) -> tuple[Array, Array]:
    """(N,) times and (N, 2) places, by time. Rows with no place, and repeats, are left out."""
    with open_table(path, POINT_COLUMNS, timezone) as table:
        columns, xy_m = _places(table)
    rows = np.column_stack([columns["time_s"], xy_m])
    rows = rows[~np.isnan(xy_m[:, 0])]
    rows = rows[np.lexsort(rows.T[::-1])]
    rows = rows[(np.diff(rows, axis=0, prepend=np.nan) != 0).any(axis=1)]
    return rows[:, 0].copy(), rows[:, 1:].copy()


def holds_points(path: PathLike) -> bool:
    """Whether a table has floor points, as opposed to boxes."""
    return {"x_m", "y_m"} <= set(names := column_names(path, ["time_s"])) and "image_width" not in names


def read_tracks(path: PathLike, timezone: str | None = None, span_s: tuple[float, float] | None = None) -> Tracks:
    """Also reads truth files, which have no heading or speed."""
    with open_table(path, (*POINT_COLUMNS, "id"), timezone, span_s) as table:
        columns, xy_m = _places(table, *(name for name in OPTIONAL_NUMBERS if name in table.names))
        ids, placed = read_ids(table), ~np.isnan(xy_m[:, 0])
        table.refuse(placed & (ids < 0), "id is empty")
        level = table.text("level") if "level" in table.names else np.empty(0)
    heading_deg, speed_m_s, z_m, *others = (columns.get(name, np.full(len(ids), np.nan)) for name in OPTIONAL_NUMBERS)
    tracks = Tracks(columns["time_s"], ids, xy_m, heading_deg, speed_m_s, np.nan_to_num(z_m), level, *others)
    tracks = tracks[placed].in_order()
    again = (np.diff(tracks.time_s, prepend=np.nan) == 0) & (np.diff(tracks.id, prepend=-1) == 0)
    clash = again & (np.diff(tracks.xy_m, axis=0, prepend=np.nan) != 0).any(axis=1)
    if clash.any():
        raise InputError(f"{path} gives one id to two people at {tracks.time_s[clash][0]} s.")
    return tracks[~again]


def track_columns(tracks: Tracks) -> dict[str, Array]:
    return _rounded(tracks.to_columns().values(), TRACK_COLUMNS)


def track_lines(tracks: Tracks) -> str:
    """With times in whole milliseconds."""
    return csv_lines(_rounded(tracks.to_columns().values(), TRACK_COLUMNS | {"time_s": 3}))


def parse_track_lines(text: bytes) -> Tracks:
    """For birdsight's own lines alone. A folder may hold thousands of files, and DuckDB takes long to open each."""
    filled = text.replace(b",,", b",+nan,").replace(b",,", b",+nan,").replace(b",\n", b",+nan\n")
    count = filled.partition(b"\n")[0].count(b",") + 1 if text else len(TRACK_COLUMNS)
    kinds = [(name, object if name == "level" else float) for name in TRACK_COLUMNS][: max(count, 6)]
    with warnings.catch_warnings(action="ignore"):  # that it is empty
        rows: Array = np.loadtxt(BytesIO(filled), kinds, None, ",", ndmin=1, encoding="utf-8", quotechar='"')
    time_s, ids, x_m, y_m, *others = (rows[name].copy() for name, _ in kinds)
    others = [_levels(each.tolist()) if each.dtype == object else each for each in others]
    return Tracks(time_s, ids.astype(np.int64), np.column_stack([x_m, y_m]), *others)


def _levels(cells: list[str]) -> Array:
    known = {cell: index for index, cell in enumerate(set(cells))}
    names = np.array([GUARDED_FORMULA.sub("", cell.replace("+nan", "")) for cell in known], str)
    return names.take(np.fromiter(map(known.__getitem__, cells), np.int64) if len(known) > 1 else [0] * len(cells))


def write_camera_paths(rig: Rig, times_s: Array, path: PathLike) -> None:
    """Every camera's pose at each of the (T,) sorted times, blank while it is not placed."""
    poses = np.full((len(times_s), len(rig.cameras), len(POSE_COLUMNS)), np.nan)
    for index, camera in enumerate(rig.cameras):
        for start_s, end_s, pose in camera.stays():
            poses[slice(*np.searchsorted(times_s, (start_s, end_s))), index] = _pose_cells(pose)
    keys = np.repeat(times_s, len(rig.cameras)), np.tile(rig.names, len(times_s))
    write_table(_rounded([*keys, *poses.reshape(-1, len(POSE_COLUMNS)).T], CAMERA_COLUMNS), path)


def read_camera_paths(rig: Rig, path: PathLike) -> Rig:
    """The rig, with a move for each row of a cameras.csv. A height or tilt that the file lacks is the mount's."""
    with open_table(path, ("time_s", "camera", *ODOMETRY_COLUMNS[1:])) as table:
        names, given = table.text("camera"), [name for name in POSE_COLUMNS if name in table.names]
        columns = table.numbers(["time_s", *given], required=["time_s"])
    cameras = []
    for camera in rig.cameras:
        rows = np.flatnonzero(names == camera.name)
        rows, mount = rows[np.argsort(columns["time_s"][rows])], camera.mount or Mount(1.0, 0.0, 0.0)
        usual = {"z_m": mount.height_m, "pitch_deg": mount.pitch_deg, "roll_deg": mount.roll_deg}
        cells = [columns[name][rows] if name in given else np.full(len(rows), usual[name]) for name in POSE_COLUMNS]
        moves = tuple(
            Move(time_s, pose_from_angles((x, y, z), heading, pitch, roll) if np.isfinite(x + y + heading) else None)
            for time_s, x, y, heading, z, pitch, roll in np.column_stack([columns["time_s"][rows], *cells]).tolist()
        )
        first = next((move.world_from_camera for move in moves if move.world_from_camera is not None), None)
        cameras.append(replace(camera, world_from_camera=first, moves=moves) if moves else camera)
    return replace(rig, cameras=tuple(cameras))


def path_lines(rows: Iterable[PoseRow]) -> str:
    """With times in whole milliseconds."""
    columns = zip(*((time_s, name, *_pose_cells(pose)) for time_s, name, pose in rows), strict=True)
    return csv_lines(_rounded(map(np.array, columns), CAMERA_COLUMNS | {"time_s": 3}))


def parse_path_lines(text: bytes) -> Iterator[PoseRow]:
    for time_s, name, *cells in csv.reader(StringIO(text.decode())):
        pose = None
        if any(cells):
            x, y, heading, z, pitch, roll = map(float, cells)
            pose = pose_from_angles((x, y, z), heading, pitch, roll)
        yield float(time_s), GUARDED_FORMULA.sub("", name), pose


def _pose_cells(pose: Array | None) -> tuple[float, ...]:
    if pose is None:
        return (np.nan,) * len(POSE_COLUMNS)
    (x, y, z), (heading, pitch, roll) = pose[:3, 3], pose_angles(pose)
    return x, y, heading, z, pitch, roll


def _places(table: Table, *others: str) -> tuple[dict[str, Array], Array]:
    columns = table.numbers([*POINT_COLUMNS, *others], required=["time_s"])
    table.refuse(np.isnan(columns["x_m"]) != np.isnan(columns["y_m"]), "only one of x_m and y_m is given")
    return columns, np.column_stack([columns["x_m"], columns["y_m"]])


def _rounded(columns: Iterable[Array], decimals: Mapping[str, int | None]) -> dict[str, Array]:
    """By name. Adding zero turns -0.0 into 0.0."""
    named = zip(decimals.items(), columns, strict=False)
    return {name: column if n is None else np.asarray(column, float).round(n) + 0.0 for (name, n), column in named}


@dataclass(frozen=True, eq=False)
class Odometry:
    """Where robots believe that they are, each in a frame of its own."""

    source: str
    camera: Array  # (N,) names
    rows: Array  # (N, 4) ODOMETRY_COLUMNS, by time on each camera's own clock

    def added_to(self, sightings: Sightings) -> Sightings:
        poses = frame_odometry(sightings, lambda name: self.rows[self.camera == name])
        if np.isnan(poses).all():
            raise InputError(
                f"{self.source} has no odometry for any frame. Its cameras must be among "
                f"{', '.join(sightings.cameras)}, with rows on their own clocks, at most {LONGEST_GAP_S:g} s apart."
            )
        if unused := sorted(set(self.camera.tolist()) - set(sightings.cameras)):
            log.warning("%s has odometry for %s, which the inputs do not have.", self.source, ", ".join(unused))
        return replace(sightings, odometry=poses)


def frame_odometry(sightings: Sightings, rows_of: Callable[[str], Array | None]) -> Array:
    """(F, 3) at each frame, from each camera's rows."""
    return np.concatenate([poses_at(rows_of(name), sightings.times_of(name)) for name in sightings.cameras])


def poses_at(rows: Array | None, times_s: Array) -> Array:
    """(T, 3) between one camera's (N, 4) rows of ODOMETRY_COLUMNS; NaN where those leave a gap."""
    if rows is None or len(rows) < 2:
        return np.full((len(times_s), 3), np.nan)
    own_s, x_m, y_m, heading_deg = rows.T
    columns = x_m, y_m, np.unwrap(heading_deg, period=360)
    poses = np.column_stack([np.interp(times_s, own_s, column, np.nan, np.nan) for column in columns])
    gap_s = np.diff(own_s)[np.clip(np.searchsorted(own_s, times_s) - 1, 0, len(own_s) - 2)]
    return np.where(gap_s[:, None] <= LONGEST_GAP_S, poses, np.nan)


def read_odometry(path: PathLike) -> Odometry:
    """From a table with the first five columns of cameras.csv."""
    with open_table(path, ("time_s", "camera", *ODOMETRY_COLUMNS[1:])) as table:
        camera, columns = table.text("camera"), table.numbers(list(ODOMETRY_COLUMNS), required=["time_s"])
        table.refuse(camera == "", "camera is empty")
    rows = np.column_stack([columns[name] for name in ODOMETRY_COLUMNS])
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
    write_table(columns | dict(zip(ODOMETRY_COLUMNS[1:], sightings.odometry[known].round(4).T, strict=True)), path)
