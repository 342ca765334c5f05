"""One HTML file that holds a run's map and needs nothing else."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image
from shapely.geometry.base import BaseGeometry

from birdsight.analytics import measure
from birdsight.analytics.frames import landmarks
from birdsight.core import Array, Rig, Tracks
from birdsight.io.formats.geojson import Drawing, drawing_content
from birdsight.io.formats.overlays import Overlay
from birdsight.viewer.cameras import describe_camera
from birdsight.viewer.packing import pack_tracks
from birdsight.viewer.pages import page_html

STRAYS_PERCENT = 0.5  # a few far points do not decide the first view
SMALLEST_VIEW_M = 4.0


def report_html(
    rig: Rig,
    tracks: Tracks,
    floor: Overlay | None = None,
    plan: Overlay | None = None,
    shapes: Mapping[str, BaseGeometry] | None = None,
    videos: Sequence[str] | None = None,
) -> str:
    """With `videos`, even none, the page is for a server: it has those cameras' pictures, and saves what is drawn."""
    run = describe_rig(rig, map_bounds_m(rig, tracks), float(tracks.time_s[:1].sum())) | {
        "tracks": pack_tracks(tracks),
        "floor": describe_overlay(floor),
        "plan": describe_overlay(plan),
        "drawing": drawing_content(Drawing(dict(shapes or {}), landmarks(rig))),
        "figures": shape_figures(tracks, shapes) if shapes else [],
        "videos": videos,
    }
    # With no "<" in it, no name can end the element that holds the data.
    text = json.dumps(run, separators=(",", ":"), allow_nan=False, default=float).replace("<", "\\u003c")
    return page_html("report", served=videos is not None, run=text)


def describe_rig(rig: Rig, bounds_m: Array, time_s: float = 0.0) -> dict[str, Any]:
    return {
        "cameras": [describe_camera(camera, bounds_m, time_s) for camera in rig.cameras],
        "links": [asdict(link) for link in rig.links],
        "scale": asdict(rig.scale),
        "origin_deg": rig.origin_deg,
        "reference": rig.reference.name if rig.placed else None,
        "bounds_m": bounds_m.tolist(),
    }


def shape_figures(tracks: Tracks, shapes: Mapping[str, BaseGeometry]) -> list[dict[str, Any]]:
    """A row for each zone and each line."""
    stats = measure(tracks, shapes)
    tables = [{name: np.nan_to_num(column).tolist() for name, column in t.items()} for t in (stats.zones, stats.lines)]
    return [dict(zip(table, row, strict=True)) for table in tables for row in zip(*table.values(), strict=True)]


def map_bounds_m(rig: Rig, tracks: Tracks) -> Array:
    """(2, 2) the lowest and highest corner of the cameras and the people."""
    places = [pose[:2, 3] for camera in rig.cameras for _, _, pose in camera.stays()]
    if len(tracks):
        places.extend(np.percentile(tracks.xy_m, [STRAYS_PERCENT, 100 - STRAYS_PERCENT], axis=0))
    return roomy(places)


def roomy(places: list[Array]) -> Array:
    """(2, 2) the corners of a view that holds these places."""
    low, high = np.percentile(places or [np.zeros(2)], [0, 100], axis=0)
    grow_m = np.maximum(SMALLEST_VIEW_M - (high - low), 0) / 2
    return np.array([low - grow_m, high + grow_m])


def describe_overlay(overlay: Overlay | None) -> dict[str, Any] | None:
    if overlay is None:
        return None
    Image.fromarray(overlay.picture).save(packed := BytesIO(), "WEBP", quality=85, method=1)
    address = f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
    return {"address": address, "edge_m": overlay.edge_m.tolist()}
