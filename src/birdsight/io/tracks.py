"""Tracks, floor points and camera paths as tables.

Where robots believe that they are, each in a frame of its own.
A live map's tables: CSV files that only grow, one after another.
"""

import json
import logging
from dataclasses import dataclass, replace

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


def track_lines(tracks: Tracks) -> str:
    columns = tracks.time_s, tracks.id, *tracks.xy_m.T, tracks.heading_deg, tracks.speed_m_s
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return "".join(map("%.3f,%d,%.3f,%.3f,%.1f,%.2f\n".__mod__, rows)).replace("nan", "")


def tracks_of(rows: Array) -> Tracks:
    return Tracks(rows[:, 0], rows[:, 1].astype(np.int64), rows[:, 2:4], rows[:, 4], rows[:, 5])
