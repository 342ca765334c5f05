"""Tracks, floor points and camera paths as tables."""

import json

import numpy as np

from birdsight.core import Array, InputError, Rig, Tracks
from birdsight.core.poses import pose_angles
from birdsight.io.files import SIGNATURE, PathLike
from birdsight.io.sightings import read_ids
from birdsight.io.table_writer import write_table
from birdsight.io.tables import Table, column_names, open_table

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
