"""The pages, each put together from the parts in `page/` as one file, and the data that they show.

Tracks are quantised, delta and zigzag encoded, split into byte planes and deflated. `page/tracks.js` reads them.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from importlib.resources import files
from io import BytesIO
from string import Template
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from shapely.geometry.base import BaseGeometry

from birdsight.analytics import BLIND_M, LOST_S, SETTLED_S, Shapes, Stats
from birdsight.core import Array, Camera, Level, Move, Rig, Tracks, Verdict, ahead, landmarks, stretches
from birdsight.io import SIGNATURE, Drawing, Overlay, drawing_content
from birdsight.settings import DEFAULT_MARGIN_M
from birdsight.viewer.calendar import describe_days
from birdsight.viewer.figures import describe_rows, describe_stats
from birdsight.viewer.levels import Shown, ShownLevel, floor_rigs, on_level, title
from birdsight.viewer.stretches import MOST_STRETCH_ROWS, SHORT_S, STRETCH_S, joint_span_s, leading

FINEST_STEP_S = 0.2  # the page interpolates, and walking is smooth at this step
MOST_ROWS = 2_000_000  # longer or busier runs are thinned further
GAP_STEPS = 2.5  # a person missing for more steps than this, and for over a second, is not drawn meanwhile
UNITS = {"place_m": 0.01, "heading_deg": 1.0, "speed_m_s": 0.1}  # as the page shows them: nothing is rounded twice
UNKNOWN = -1

MAP_SCRIPTS = "text outside frames viewport pen layers map picking cameras graph edits sketch zones controls levels"
SCRIPTS = {
    "report": f"{MAP_SCRIPTS} tracks counting timeline calendar plan joining masks corrections figures videos report",
    "live": f"{MAP_SCRIPTS} trails stream framing fleet live",
    "login": "",
}

POINTS_PER_SIDE = 16  # of the outline of a view
# A camera that moves at every instant is thinned, and its views are drawn with fewer points.
MOST_STAYS, FEW_STAYS, COARSER = 3000, 20, 4
SAME_TILT, SAME_HEIGHT_M = np.radians(3), 0.15  # poses that differ by less share one outline of their view

STRAYS_PERCENT = 0.5  # a few far points do not decide the first view
SMALLEST_VIEW_M = 4.0


class Pieces(NamedTuple):
    """Stretches in each of which one person is present throughout. The pages and the videos draw people by them."""

    order: Array  # of the rows, by person and then time
    opens: Array  # in that order, whether a row is the first of its piece
    step_s: float  # the usual time between a person's rows

    @classmethod
    def of(cls, tracks: Tracks) -> "Pieces":
        order = np.argsort(tracks.id, kind="stable")
        same_person, steps_s = np.diff(tracks.id[order]) == 0, np.diff(tracks.time_s[order])
        step_s = float(np.median(steps_s[same_person])) if same_person.any() else FINEST_STEP_S
        opens = np.ones(len(tracks), bool)
        opens[1:] = ~same_person | (steps_s > max(GAP_STEPS * step_s, 1.0))
        return cls(order, opens, step_s)

    @property
    def margin_s(self) -> float:
        """For so long, somebody is shown before a piece and after it."""
        return min(self.step_s, 1.0) / 2 + 0.001


class Stretch(NamedTuple):
    """The rows that a page holds at one time."""

    tracks: dict[str, Tracks]  # of the map and of each group
    span_s: tuple[float, float] | None  # None if they are all that there are

    @classmethod
    def first(cls, maps: Mapping[str, Shown]) -> "Stretch":
        """All of a short recording, and the last hour of a long one."""
        short = {name: each.whole for name, each in maps.items() if each.whole is not None}
        if len(short) == len(maps):
            return cls(short, None)
        first_s, last_s = joint_span_s(each.tracks for each in maps.values()) or (0, 0)
        start_s = max(first_s, np.floor(last_s) + 1 - STRETCH_S)
        return cls.between(maps, start_s, start_s + STRETCH_S)

    def stats(self, group: str, shown: Shown) -> Stats | None:
        """Without shapes, they are not worth the time."""
        return shown.measured(self.tracks[group].pieces(), self.span_s) if shown.shapes else None

    @classmethod
    def between(cls, maps: Mapping[str, Shown], start_s: float, end_s: float) -> "Stretch":
        read = {name: leading(each.tracks, start_s, end_s, MOST_STRETCH_ROWS) for name, each in maps.items()}
        end_s = min(own_s for _, own_s in read.values())
        return cls({name: rows.between(start_s, end_s) for name, (rows, _) in read.items()}, (start_s, end_s))


def pack_tracks(tracks: Tracks, ids: Array, site_rows: int) -> dict[str, Any]:
    """One level's. `ids` are those of the whole site, so that everybody has one colour."""
    order, opens, step_s = pieces = Pieces.of(tracks)
    time_s = tracks.time_s[order]
    start_s, end_s = (time_s.min(), time_s.max()) if len(tracks) else (0.0, 0.0)
    thinned_s = max(FINEST_STEP_S, step_s * site_rows / MOST_ROWS)
    keep = opens | np.roll(opens, -1) | (np.diff((time_s - start_s + 1e-6) // thinned_s, prepend=-1) != 0)
    tracks, firsts = tracks[order[keep]], np.flatnonzero(opens[keep])
    tick_s = max(0.001, (end_s - start_s) / 2e9)
    origin_m = tracks.xy_m[0].round() if len(tracks) else np.zeros(2)
    x, y = ((tracks.xy_m - origin_m) / UNITS["place_m"]).T
    columns = {
        "first": firsts,
        "person": np.searchsorted(ids, tracks.id[firsts]),
        "time": (tracks.time_s - start_s) / tick_s,
        "x": x,
        "y": y,
        "heading": tracks.heading_deg % 360 / UNITS["heading_deg"],
        "speed": tracks.speed_m_s / UNITS["speed_m_s"],
    }
    return {
        "blind_m": BLIND_M if np.isfinite(tracks.cameras).any() else None,
        "start_s": start_s,
        "end_s": end_s,
        "margin_s": pieces.margin_s,
        "origin_m": origin_m.tolist(),
        "units": UNITS | {"time_s": tick_s},
        "columns": {name: _packed(column) for name, column in columns.items()},
    }


def _packed(column: Array) -> str:
    """Steps between whole numbers, with the sign in the lowest bit, byte by byte: nearly all are then zero."""
    steps = np.diff(np.nan_to_num(column, nan=UNKNOWN).round().astype(np.int64), prepend=0).astype(np.int32)
    planes = ((steps << 1) ^ (steps >> 31)).astype("<i4").view(np.uint8).reshape(-1, 4).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 4)).decode()


def page_html(name: str, *, served: bool = True, **values: str) -> str:
    """`values` go in as they are. Only a page that is served may connect, and then only to its own server."""
    style, connect = _part("style.css"), "'self'" if served else "'none'"
    parts = {part: _part(f"{part}.html") for part in ("stage", "rig", "zones", "keys")}
    parts["head"] = Template(_part("head.html")).substitute(signature=SIGNATURE, style=style, connect=connect)
    parts["script"] = "\n".join(_part(f"{script}.js") for script in SCRIPTS[name].split())
    return Template(_part(f"{name}.html")).substitute(parts | values)


@cache
def _part(name: str) -> str:
    return (files("birdsight.viewer") / "page" / name).read_text("utf-8")


def describe_camera(camera: Camera, bounds_m: Array, time_s: float) -> dict[str, Any]:
    verdict = camera.verdict or Verdict("given" if camera.placed else "not placed")
    travels, camera = camera.travels, replace(camera, moves=_thinned(camera.moves))
    told = [move for move in camera.moves if not travels or move.world_from_camera is None]
    return {
        "name": camera.name,
        "image_size": [int(side) for side in camera.image_size],
        "lens": _lens(camera),
        "time_offset_s": camera.clock_offset_s(time_s),
        "verdict": asdict(verdict),
        "travels": travels,
        "group": camera.group,
        "level": camera.level.name,
        "moves": [{"time_s": move.time_s, "placed": move.world_from_camera is not None} for move in told],
        **_stays(camera, bounds_m),
    }


def _thinned(moves: tuple[Move, ...]) -> tuple[Move, ...]:
    """Every loss and every return is kept."""
    if len(moves) <= FEW_STAYS:
        return moves
    times_s, lost = np.array([(move.time_s, move.world_from_camera is None) for move in moves]).T
    ticks = (times_s + 1e-6) // max(FINEST_STEP_S, np.ptp(times_s) / MOST_STAYS)
    keep = (np.diff(lost, prepend=-1) != 0) | ((np.diff(ticks, prepend=-np.inf) != 0) & (lost == 0))
    return tuple(moves[index] for index in np.flatnonzero(keep))


def _lens(camera: Camera) -> dict[str, Any] | None:
    if camera.lens is None:
        return None
    sides = camera.lens.rays(np.array([(0, camera.lens.cy), (camera.image_size[0], camera.lens.cy)]))
    return {"model": camera.lens.model, "field_deg": np.degrees(np.arccos(sides[:, 2]).sum())}


def _stays(camera: Camera, bounds_m: Array) -> dict[str, Any]:
    """A stay is its start, end, x, y, z, heading, pitch and the number of its view. `page/cameras.js` reads them."""
    if not (stays := camera.stays()):
        return {"stays": [], "views": []}
    starts_s, ends_s, poses = map(np.array, zip(*stays, strict=True))
    many = len(stays) > FEW_STAYS
    likeness = (poses[:, 2] / (SAME_TILT, SAME_TILT, SAME_TILT, SAME_HEIGHT_M)).round() if many else poses[:, 2]
    _, firsts, views = np.unique(likeness, axis=0, return_index=True, return_inverse=True)
    reach_m = float(np.linalg.norm(np.abs(bounds_m - np.median(poses[:, :2, 3], axis=0)).max(axis=0)))
    angles = [np.angle([ahead(pose) for pose in poses]), np.arcsin(np.clip(-poses[:, 2, 2], -1, 1))]
    times_s = (np.ma.masked_invalid(each.round(3)) for each in (starts_s, ends_s))  # with None for no end
    columns = *times_s, *poses[:, :3, 3].round(3).T, *np.degrees(angles).round(2), views.ravel()
    return {
        "stays": list(zip(*(column.tolist() for column in columns), strict=True)),
        "views": [_view(camera, poses[first], reach_m, COARSER if many else 1) for first in firsts],
    }


def _view(camera: Camera, pose: Array, reach_m: float, stride: int) -> dict[str, Any]:
    """The floor that it sees, in metres ahead of it and to its left."""
    floor = (seen_floor_m(camera, pose, reach_m) - pose[:2, 3]) @ (1, 1j) / ahead(pose)
    floor_m = np.column_stack([floor.real, floor.imag]).round(2)
    corners_m = floor_m[::POINTS_PER_SIDE]
    return {
        "reach_m": round(reach_m, 1),
        "floor_m": floor_m[::stride].tolist(),
        "near_corners_m": corners_m[np.argsort(np.linalg.norm(corners_m, axis=1))[:2]].tolist(),
    }


def seen_floor_m(camera: Camera, pose: Array, reach_m: float) -> Array:
    """(N, 2) the picture's border laid on the floor, no further from the camera than `reach_m`."""
    assert camera.lens is not None
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * camera.image_size
    border = np.linspace(corners, np.roll(corners, -1, axis=0), POINTS_PER_SIDE, endpoint=False, axis=1).reshape(-1, 2)
    rays = camera.lens.rays(border) @ pose[:3, :3].T
    level = np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-9)
    range_m = np.minimum(abs(pose[2, 3]) * level / np.maximum(-rays[:, 2], 1e-9), reach_m)
    outline: Array = pose[:2, 3] + rays[:, :2] * (range_m / level)[:, None]
    return outline


def report_html(rig: Rig, tracks: Tracks, shapes: Mapping[str, BaseGeometry] | None = None) -> str:
    return site_html(Shown(rig, tracks, {}, Shapes(shapes)), {})


def site_html(
    own: Shown,
    groups: Mapping[str, Shown],
    frame: int | None = None,
    served: Mapping[str, Any] | None = None,
    detection: Mapping[str, Mapping[str, int]] | None = None,
) -> str:
    """`frame` is how often the map's frame has moved. A page that is `served` has videos, and saves what is drawn."""
    maps = {"": own, **groups}
    span_s, held = joint_span_s(each.tracks for each in maps.values()), Stretch.first(maps)
    run = {
        "maps": [_describe_map(name, each, held, served is not None) for name, each in maps.items()],
        "stretch": describe_stretch(maps, held),
        "span_s": span_s,
        "stretch_s": STRETCH_S,
        "clock": own.dates and asdict(own.dates),
        "days": _days(maps, span_s) if span_s and (held.span_s or span_s[1] - span_s[0] > SHORT_S) else None,
        "counting": {"margin_m": DEFAULT_MARGIN_M, "lost_s": LOST_S, "settled_s": SETTLED_S},
        "frame": frame,
        "videos": None,
        "detection": list((detection or {}).values()),
        **(served or {}),
    }
    # With no "<" in it, no name can end the element that holds the data.
    text = json.dumps(run, separators=(",", ":"), allow_nan=False, default=float).replace("<", "\\u003c")
    return page_html("report", served=served is not None, run=text)


def describe_stretch(maps: Mapping[str, Shown], stretch: Stretch) -> dict[str, Any]:
    """The tracks of each level, who is staff, when each camera gave pictures, and the paths of those that travel."""
    ids = np.concatenate([each.id for each in stretch.tracks.values()])
    ids, rows, (start_s, end_s) = np.unique(ids), len(ids), stretch.span_s or (-np.inf, np.inf)
    levels, recorded_s, cameras = {}, {}, []
    for group, shown in maps.items():
        for level in shown.levels():
            levels[_level_key(group, level)] = pack_tracks(on_level(stretch.tracks[group], level), ids, rows)
        for camera in (camera for camera in shown.rig.cameras if camera.placed or camera.moves):
            if (own_s := shown.recorded_by([camera.name])) is not None:
                recorded_s[camera.name] = stretches.common(own_s, (start_s, end_s)).round(3).tolist()
            if camera.travels and stretch.span_s:
                first, end = np.searchsorted([move.time_s for move in camera.moves], stretch.span_s)
                cut = replace(camera, moves=camera.moves[max(first - 1, 0) : end])
                cameras.append(describe_camera(cut, map_bounds_m(shown.rig, shown.sample), start_s))
    staff = {person for shown in maps.values() for person in shown.staff(start_s, end_s)}
    return {
        "span_s": stretch.span_s,
        "ids": [str(person) for person in ids],
        "staff": [str(person) for person in ids.tolist() if person in staff],
        "levels": levels,
        "recorded_s": recorded_s,
        "cameras": cameras,
    }


def _days(maps: Mapping[str, Shown], span_s: tuple[float, float]) -> list[dict[str, Any]]:
    """Where it is not known what was recorded, all from the first row to the last may have been."""
    known = [own for each in maps.values() if (own := each.recorded_by(each.rig.names)) is not None and len(own)]
    return describe_days(stretches.merged(np.vstack(known) if known else np.add(span_s, (0, 1))), maps[""].dates)


def _describe_map(group: str, shown: Shown, held: Stretch, is_served: bool) -> dict[str, Any]:
    """A page that is served asks for the figures of the whole when it needs them, and for a stretch's once it shows."""
    rig, tracks = shown.rig, shown.sample
    levels = [
        describe_level(group, level, own) | {"bounds_m": map_bounds_m(own.rig, own.sample).tolist()}
        for level, own in shown.levels().items()
    ]
    about = describe_rig(rig, map_bounds_m(rig, tracks), float(tracks.time_s[:1].sum()))
    stats = None if is_served and held.span_s else held.stats(group, shown)
    if (whole := shown.stats or (None if held.span_s else stats)) and not is_served:
        about["stats"] = describe_stats(whole)
    return about | describe_shapes(shown, stats) | {"group": group, "levels": levels}


def _level_key(group: str, level: Level) -> str:
    return f"{group}\n{level.name}"


def describe_level(group: str, level: Level, shown: ShownLevel) -> dict[str, Any]:
    groups = {name: rig.cameras[0].group for name, rig in floor_rigs(shown.rig).items() if rig.cameras}
    floors = [_describe_overlay(each) | {"group": groups.get(name, "")} for name, each in shown.floors.items()]
    plan = shown.plan and _describe_overlay(shown.plan)
    return asdict(level) | {
        "key": _level_key(group, level),
        "title": title(group, level),
        "floors": floors,
        "plan": plan,
    }


def describe_rig(rig: Rig, bounds_m: Array, time_s: float = 0.0) -> dict[str, Any]:
    return {
        "cameras": [describe_camera(camera, bounds_m, time_s) for camera in rig.cameras],
        "links": [asdict(link) for link in rig.links],
        "scale": asdict(rig.scale),
        "origin_deg": rig.origin_deg,
        "reference": rig.reference.name if rig.placed else None,
        "bounds_m": bounds_m.tolist(),
    }


def describe_shapes(shown: Shown, stats: Stats | None) -> dict[str, Any]:
    """The drawing, and a row of figures for each zone and each line."""
    drawing = Drawing(shown.shapes, landmarks(shown.rig), levels=shown.shapes.levels, roles=shown.shapes.roles)
    rows = describe_rows(stats.queues, stats.zones, stats.lines) if stats else []
    merged: dict[Any, dict[str, Any]] = {name: {} for name in shown.shapes}
    for row in rows:
        merged[row.get("zone", row.get("line"))] |= row
    return {"drawing": drawing_content(drawing), "figures": list(filter(None, merged.values()))}


def map_bounds_m(rig: Rig, tracks: Tracks) -> Array:
    """(2, 2) the lowest and highest corner of the cameras and the people."""
    places = [pose[:2, 3] for camera in rig.cameras for _, _, pose in camera.stays()]
    if len(tracks):
        places.extend(np.percentile(tracks.xy_m, [STRAYS_PERCENT, 100 - STRAYS_PERCENT], axis=0))
    return padded_bounds_m(places)


def padded_bounds_m(places: list[Array]) -> Array:
    """(2, 2) the corners of a view that holds these places."""
    low, high = np.percentile(places or [np.zeros(2)], [0, 100], axis=0)
    grow_m = np.maximum(SMALLEST_VIEW_M - (high - low), 0) / 2
    return np.array([low - grow_m, high + grow_m])


def _describe_overlay(overlay: Overlay) -> dict[str, Any]:
    Image.fromarray(overlay.picture).save(packed := BytesIO(), "WEBP", quality=85, method=1)
    address = f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
    return {"address": address, "edge_m": overlay.edge_m.tolist()}
