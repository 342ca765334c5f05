"""GeoJSON: zones and lines in and out, and tracks out."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping, shape
from shapely.geometry.base import BaseGeometry

from birdsight.core import InputError, Tracks, TrackSource
from birdsight.io.files import SIGNATURE, parsing, read_text, write_text
from birdsight.io.georeferencing import EQUATOR_RADIUS_M, to_degrees, to_metres
from birdsight.io.names import FARTHEST_PLACE_M, tidy_name
from birdsight.io.trajectories import whole_stretches
from birdsight.settings import LINE_ROLES, ZONE_ROLES

log = logging.getLogger(__name__)

KINDS = {"polygon": "Polygon", "multipolygon": "MultiPolygon", "linestring": "LineString"}
KINDS |= {"multilinestring": "MultiLineString"}
NAME_KEYS = ("name", "title", "label", "zone", "id")
SMALLEST_M = 0.05  # a whole drawing that is smaller than this is in degrees
FARTHEST_M = 20_000  # from the map's origin
MOST_SHAPES = 1000  # bounds the work that a page's request can cause
MOST_CORNERS = 2000  # of one shape: the margin round a jagged outline costs their square


class ConflictError(InputError):
    """A change to a shape that is no longer as its editor read it."""


@dataclass(frozen=True)
class Drawing:
    """Named polygons and lines, in metres."""

    shapes: dict[str, BaseGeometry] = field(default_factory=dict)
    landmarks: dict[str, list[list[float]]] = field(default_factory=dict)  # of the map that they were drawn on
    was_in_degrees: bool = False
    levels: dict[str, str] = field(default_factory=dict)  # by the shapes' names. Without one, a shape is on the ground
    roles: dict[str, str] = field(default_factory=dict)  # of those that have one


def read_drawing(path: Path, origin_deg: tuple[float, float] | None) -> Drawing:
    with parsing(path, "a GeoJSON file of zones and lines"):
        return parse_drawing(json.loads(read_text(path)), origin_deg)


def parse_drawing(content: Any, origin_deg: tuple[float, float] | None, *, strict: bool = False) -> Drawing:
    """Other programs' files hold points too, which are left out. If `strict`, those are refused."""
    features = content.get("features", [content]) if isinstance(content, dict) else content
    if not isinstance(features, list):
        raise ValueError("it has no list of features")
    if len(features) > MOST_SHAPES:
        raise ValueError(f"it has {len(features)} shapes, and birdsight takes {MOST_SHAPES}")
    shapes, levels, roles = dict[str, BaseGeometry](), dict[str, str](), dict[str, str]()
    for number, feature in enumerate(features, start=1):
        if not isinstance(feature, dict) or not isinstance(feature.get("properties") or {}, dict):
            raise ValueError(f"shape {number} is not a feature")
        geometry = feature.get("geometry", feature) or {"type": "nothing"}
        if not isinstance(geometry, dict) or not isinstance(geometry.get("type"), str):
            raise ValueError(f"shape {number} has no geometry with a type")
        kind = KINDS.get(geometry["type"].strip().lower())
        name = _name(feature) or f"{'line' if 'Line' in (kind or '') else 'zone'} {number}"
        if kind is None and strict:
            raise ValueError(f"shape {number} is a {geometry['type']}, which is neither a zone nor a line")
        if kind is None:
            log.warning("Shape %d is left out: a %s is neither a zone nor a line.", number, geometry["type"])
        elif name in shapes:
            raise ValueError(f"two shapes are named {name}")
        else:
            shapes[name] = _checked(name, kind, geometry["coordinates"])
            levels[name] = _text(_properties(feature).get("level"))
            roles |= _role(name, kind, _text(_properties(feature).get("role")), strict)
    if features and not shapes:
        raise ValueError("it has no polygon and no line")
    about = content.get("birdsight", {}) if isinstance(content, dict) else {}
    marks = about.get("landmarks", {}) if isinstance(about, dict) else None
    if not isinstance(marks, dict) or not all(map(_is_landmark, marks.values())):
        raise ValueError("its key birdsight is not as birdsight gave it")
    in_metres = _in_metres(shapes, origin_deg)
    return Drawing(in_metres, marks, in_metres is not shapes, levels, roles)


def drawing_content(drawing: Drawing) -> dict[str, Any]:
    properties = {"level": drawing.levels, "role": drawing.roles}
    features = [
        {
            "type": "Feature",
            "properties": {"name": name} | {key: own[name] for key, own in properties.items() if own.get(name)},
            "geometry": mapping(shapely.transform(each, lambda xy_m: xy_m.round(3))),
        }
        for name, each in drawing.shapes.items()
    ]
    about = {"origin": SIGNATURE, "landmarks": drawing.landmarks}
    return {"type": "FeatureCollection", "birdsight": about, "features": features}


def write_drawing(drawing: Drawing, path: Path) -> None:
    write_text(json.dumps(drawing_content(drawing), ensure_ascii=False) + "\n", path)


def write_tracks_geojson(tracks: TrackSource, origin_deg: tuple[float, float], path: Path) -> None:
    """A line for each stretch in which somebody is seen, or a point for one row, with the time of each place."""
    compact = partial(json.dumps, separators=(",", ":"))

    def feature(rows: Tracks) -> str:
        times_s, line = rows.time_s.tolist(), to_degrees(rows.xy_m, origin_deg).round(8).tolist()
        geometry = (
            {"type": "LineString", "coordinates": line} if line[1:] else {"type": "Point", "coordinates": line[0]}
        )
        about = {"id": int(rows.id[0]), "first_s": times_s[0], "last_s": times_s[-1], "time_s": times_s}
        about |= {"level": level} if (level := str(rows.level[0])) else {}
        return compact({"type": "Feature", "properties": about, "geometry": geometry})

    opening = compact({"type": "FeatureCollection", "birdsight": {"origin": SIGNATURE}, "features": []})[:-2]
    features = ("," * bool(index) + feature(rows) for index, rows in enumerate(whole_stretches(tracks)))
    write_text(chain([opening], features, ["]}\n"]), path)


def _is_landmark(points: Any) -> bool:
    return np.shape(points) == (2, 2) and np.array(points).dtype.kind in "if" and bool(np.isfinite(points).all())


def _name(feature: Mapping[str, Any]) -> str:
    given = [*map(_properties(feature).get, NAME_KEYS), feature.get("name"), feature.get("id")]
    return next(filter(None, map(_text, given)), "")


def _properties(feature: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in (feature.get("properties") or {}).items()}


def _text(value: Any) -> str:
    return "" if value is None else tidy_name(re.sub(r"[\x00-\x1f\x7f]+", " ", str(value)))


def _role(name: str, kind: str, given: str, strict: bool) -> dict[str, str]:
    role, (what, known) = (
        re.sub(r"[\s-]+", "_", given.lower()),
        ("line", LINE_ROLES) if "Line" in kind else ("zone", ZONE_ROLES),
    )
    if role and role not in known:
        fault = f"{name} has the role {given}, but a {what}'s is one of {', '.join(known)}"
        if strict:
            raise ValueError(fault)
        log.warning("%s. It is counted with no role.", fault)  # other programs have a property of that name too
    return {name: role} if role in known else {}


def _checked(name: str, kind: str, coordinates: Any) -> BaseGeometry:
    try:
        if kind == "Polygon" and np.ndim(coordinates[0]) == 1:  # typed without the brackets round its one ring
            coordinates = [coordinates]
        geometry = shapely.force_2d(shape({"type": kind, "coordinates": coordinates}))
        if not np.isfinite(shapely.get_coordinates(geometry)).all() or not geometry.length:
            raise ValueError
    except (shapely.errors.ShapelyError, ValueError, TypeError, IndexError) as error:
        raise ValueError(f"the coordinates of {name} do not make a {kind}") from error
    if np.abs(shapely.get_coordinates(geometry)).max() > FARTHEST_PLACE_M:
        raise ValueError(f"{name} reaches more than {FARTHEST_PLACE_M:,.0f} m from the origin")
    rings = shapely.get_rings(shapely.get_parts(geometry))  # each repeats its first corner
    if (corners := shapely.count_coordinates(geometry) - len(rings)) > MOST_CORNERS:
        raise ValueError(f"{name} has {corners:,} corners, and birdsight takes {MOST_CORNERS:,}. Simplify it")
    if not geometry.is_valid:
        raise ValueError(f"the outline of {name} crosses itself, or encloses nothing. List its corners in order")
    return geometry


def _in_metres(shapes: dict[str, BaseGeometry], origin_deg: tuple[float, float] | None) -> dict[str, BaseGeometry]:
    places = shapely.get_coordinates(list(shapes.values()))
    if not len(places) or np.ptp(places, axis=0).max() >= SMALLEST_M:
        return shapes
    if origin_deg is None:
        raise ValueError("it is in degrees, and the map is not. Pin the map by latitude and longitude first")
    if (np.abs((places - origin_deg[::-1] + 180) % 360 - 180) > np.degrees(FARTHEST_M / EQUATOR_RADIUS_M)).any():
        raise ValueError("its places are far from the map. GeoJSON has the longitude first, then the latitude")
    return {name: shapely.transform(each, lambda xy: to_metres(xy, origin_deg)) for name, each in shapes.items()}
