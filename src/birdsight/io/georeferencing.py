"""Georeferencing: what ties a map to a site. Ground control points, floor plans, and latitude and longitude.

Degrees become metres east and north of an origin, on the local tangent plane (ENU) of the WGS 84 ellipsoid. A picture
that lies on the map is a PNG file that carries its own place.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from birdsight.core import GROUND, Array, InputError, Level
from birdsight.io.files import SIGNATURE, atomic_file, existing_file, parsing
from birdsight.io.names import LEVEL_NAME, LEVEL_RULE
from birdsight.io.tables import Table, column_names, open_table

METRES = (("x_m", "y_m"), ("x", "y"), ("easting", "northing"))
DEGREES = (("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"), ("long", "lat"), ("lon_deg", "lat_deg"))
PIXELS = (("u_px", "v_px"), ("u", "v"), ("x_px", "y_px"), ("pixel_x", "pixel_y"), ("px", "py"))
ON_MAP = (("map_x_m", "map_y_m"), ("map_x", "map_y"))
OTHER_COLUMNS = ("", "camera", "name", "time_s", "id", "note", "z", "z_m", "height_m", "altitude", "elevation")
OF_GROUPS = ("group", "level", "level_height_m")
NEEDS = (
    "It needs x_m,y_m or latitude,longitude for each point's true place, and one of: camera (where that camera "
    "stands), camera,u_px,v_px (a spot of the floor in its picture), or map_x_m,map_y_m (a place on the map)."
)
WIDEST_DEG = 0.2  # 22 km of latitude: a point this far from the first is a typing mistake

EQUATOR_RADIUS_M = 6_378_137.0  # WGS 84, as is the next
ECCENTRICITY_SQUARED = 6.69437999014e-3
INVERSE_ITERATIONS = 4  # each gains three digits within 10 km

PLAN_SIDE_PX = 3000  # enough to read a plan's lettering, and small enough to pass around in a report


def to_metres(lon_lat_deg: Array, origin_deg: tuple[float, float]) -> Array:
    """(..., 2) longitudes and latitudes, in GeoJSON's order → (..., 2) east and north. The origin is lat, lon."""
    lat = np.radians(origin_deg[0])
    outward, east, polar = _from_centre(lon_lat_deg[..., 1], lon_lat_deg[..., 0] - origin_deg[1])
    origin_outward, _, origin_polar = _from_centre(np.array(origin_deg[0]), np.array(0.0))
    north = (polar - origin_polar) * np.cos(lat) - (outward - origin_outward) * np.sin(lat)
    return np.stack([east, north], axis=-1)


def to_degrees(xy_m: Array, origin_deg: tuple[float, float]) -> Array:
    origin, step_deg = np.array(origin_deg[::-1]), 1e-4
    metres_per_deg = np.diag(to_metres(origin + step_deg * np.eye(2), origin_deg)) / step_deg
    lon_lat_deg = origin + xy_m / metres_per_deg
    for _ in range(INVERSE_ITERATIONS - 1):
        lon_lat_deg += (xy_m - to_metres(lon_lat_deg, origin_deg)) / metres_per_deg
    lon_lat_deg[..., 0] = (lon_lat_deg[..., 0] + 180) % 360 - 180
    return np.asarray(lon_lat_deg)


def _from_centre(lat_deg: Array, lon_deg: Array) -> tuple[Array, Array, Array]:
    lat, lon = np.radians(lat_deg), np.radians(lon_deg)
    radius_m = EQUATOR_RADIUS_M / np.sqrt(1 - ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    ring_m = radius_m * np.cos(lat)
    return ring_m * np.cos(lon), ring_m * np.sin(lon), radius_m * (1 - ECCENTRICITY_SQUARED) * np.sin(lat)


@dataclass(frozen=True, eq=False)
class Pins:
    names: list[str]
    true_m: Array  # (N, 2)
    camera: Array  # (N,) "" for a place on the map
    pixel: Array  # (N, 2) NaN for the camera's own place
    map_m: Array  # (N, 2) NaN where a camera is named
    time_s: Array  # (N,) when a camera that moves was there; NaN for its first pose
    origin_deg: tuple[float, float] | None = None
    map_frame: int | None = None  # how often the map had moved when `map_m` was read off it
    group: Array = field(default_factory=lambda: np.empty(0, str))  # (N,) that a row names, or ""
    levels: tuple[Level | None, ...] = ()  # (N,) if the table has any. A height that is not given is NaN

    def __getitem__(self, rows: Array) -> "Pins":
        """By an (N,) mask."""
        columns: dict[str, Any] = {
            name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(
            self, names=list(compress(self.names, rows)), levels=tuple(compress(self.levels, rows)), **columns
        )


def read_pins(path: Path) -> Pins:
    for pair in (*METRES, *DEGREES):
        if _has_columns(path, pair):
            with open_table(path, pair) as table:
                return _pins(table)
    raise InputError(f"{path} does not say where its points truly are. {NEEDS}")


def _has_columns(path: Path, names: tuple[str, str]) -> bool:
    existing_file(path)
    try:
        return set(names) <= set(column_names(path, names))
    except InputError:
        return False


def _pins(table: Table) -> Pins:
    metres, degrees, pixel, map_m = (_pair(table, names) for names in (METRES, DEGREES, PIXELS, ON_MAP))
    blank = np.full(len(metres), "")
    camera, given_names, group = (table.text(n) if n in table.names else blank for n in ("camera", "name", "group"))
    in_degrees = not np.isnan(degrees).all()
    if in_degrees and not np.isnan(metres).all():
        raise InputError(f"{table.path} gives true places both in metres and in degrees. Keep one pair of columns.")
    if not (camera != "").any() and np.isnan(map_m).all():
        raise InputError(f"{table.path} does not say which points of the map these are. {NEEDS}")
    known = {name for pair in (METRES[0], *METRES[2:], *DEGREES, *PIXELS, *ON_MAP) for name in pair} | {
        *OTHER_COLUMNS,
        *OF_GROUPS,
    }
    known |= set() if in_degrees or "x_m" in table.names else {"x", "y"}
    if np.isnan(pixel).all() and np.isnan(map_m).all() and len(strange := set(table.names) - known) > 1:
        raise InputError(f"{table.path}: if its columns {', '.join(sorted(strange))} are pixels, name them u_px,v_px.")
    true = degrees if in_degrees else metres
    table.refuse(np.isnan(true[:, 0]), "the true place is missing")
    table.refuse((camera == "") == np.isnan(map_m[:, 0]), "give either a camera or a place on the map")
    origin_deg = None
    if in_degrees:
        table.refuse((np.abs(true) / (180, 90)).max(axis=1) > 1, "this is no latitude and longitude in degrees")
        far = np.abs((true - true[0] + 180) % 360 - 180).max(axis=1) > WIDEST_DEG
        table.refuse(far, "this point is kilometres from the first")
        origin_deg = float(true[0, 1]), float(true[0, 0])
        true = to_metres(true, origin_deg)
    time_s = table.numbers(["time_s"])["time_s"] if "time_s" in table.names else np.full(len(true), np.nan)
    names = [
        str(name) or (f"camera {seer}" if seer and np.isnan(spot[0]) else f"point {number}")
        for number, (name, seer, spot) in enumerate(zip(given_names, camera, pixel, strict=True), start=1)
    ]
    frames = table.numbers(["map_frame"])["map_frame"] if "map_frame" in table.names else np.empty(0)
    frames = frames[np.isfinite(frames)]
    if (frames != frames[:1].round().clip(0)).any():
        raise InputError(f"{table.path}: map_frame must be one whole number for all points, as the page wrote it.")
    frame = int(frames[0]) if len(frames) else None
    return Pins(names, true, camera, pixel, map_m, time_s, origin_deg, frame, group, _levels(table))


def _levels(table: Table) -> tuple[Level | None, ...]:
    """A row with neither a name nor a height says nothing. One with the height 0 alone means the ground."""
    if "level" not in table.names:
        return ()
    names = table.text("level")
    heights_m = (
        table.numbers(OF_GROUPS[2:])[OF_GROUPS[2]] if OF_GROUPS[2] in table.names else np.full(len(names), np.nan)
    )
    table.refuse(np.array([bool(name) and not LEVEL_NAME.fullmatch(name) for name in names.tolist()]), LEVEL_RULE)
    table.refuse((names == "") & (np.nan_to_num(heights_m) != 0), "a level above or below the ground needs a name")
    pairs = zip(names.tolist(), heights_m.tolist(), strict=True)
    levels = tuple(Level(name, height_m) if name else GROUND if height_m == 0 else None for name, height_m in pairs)
    return levels if any(levels) else ()


def _pair(table: Table, spellings: tuple[tuple[str, str], ...]) -> Array:
    """(N, 2) the first of these pairs of columns that the table has, else NaN."""
    for names in spellings:
        if set(names) <= set(table.names):
            pair = np.column_stack(list(table.numbers(names).values()))
            table.refuse(np.isnan(pair).sum(axis=1) == 1, f"only one of {' and '.join(names)} is given")
            return pair
    return np.full((len(table.text(next(filter(None, table.names)))), 2), np.nan)


@dataclass(frozen=True, eq=False)
class Overlay:
    picture: Array  # (H, W, 4) RGBA
    edge_m: Array  # (2, 2) where its lower left and lower right corners lie


def read_plan(source: Path | BinaryIO, name: str) -> Array:
    """(H, W, 4) a floor plan's picture, upright, on white, and without its file's metadata."""
    try:
        with Image.open(source) as image:
            plan = ImageOps.exif_transpose(image)
            if plan.mode.startswith("I"):  # grey in 16 bits, which Pillow would clip to 8
                plan = Image.fromarray((np.asarray(plan) // 257).clip(0, 255).astype(np.uint8))
            plan = plan.convert("RGBA")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as a picture. Save the plan as PNG or JPEG.") from error
    plan.thumbnail((PLAN_SIDE_PX, PLAN_SIDE_PX))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", plan.size, "white"), plan))


def read_overlay(path: Path) -> tuple[Overlay, dict[str, list[list[float]]]]:
    """With the landmarks of the map that it was laid on."""
    with parsing(path, "a picture of the floor"), Image.open(path) as image:
        about = json.loads(image.info["birdsight"])
        return Overlay(np.asarray(image.convert("RGBA")), np.array(about["edge_m"], float)), about["landmarks"]


def write_overlay(overlay: Overlay, landmarks: Mapping[str, list[list[float]]], path: Path) -> None:
    notes = PngImagePlugin.PngInfo()
    about = {"origin": SIGNATURE, "edge_m": overlay.edge_m.tolist(), "landmarks": landmarks}
    notes.add_text("birdsight", json.dumps(about))
    with atomic_file(path) as staged:
        Image.fromarray(overlay.picture).save(staged, "PNG", pnginfo=notes, compress_level=3)
