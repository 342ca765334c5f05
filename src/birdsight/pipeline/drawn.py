"""What has been drawn on a map, and laid under it, in the frame that its rig has now."""

import logging
from pathlib import Path
from typing import Any, TypeAlias

import shapely
from shapely.geometry.base import BaseGeometry

from birdsight.analytics.frames import landmarks, since
from birdsight.core import InputError, Rig
from birdsight.io.files import is_own
from birdsight.io.formats.geojson import Drawing, parse_drawing, read_drawing, write_drawing
from birdsight.io.formats.overlays import Overlay, read_overlay
from birdsight.io.formats.parsing import parsing

log = logging.getLogger(__name__)

Shapes: TypeAlias = dict[str, BaseGeometry]

ZONES, FLOOR, PLAN = "zones.geojson", "floor.png", "plan.png"


def read_shapes(path: Path, rig: Rig) -> Shapes:
    return placed_shapes(read_drawing(path, rig.origin_deg), rig, str(path))


def save_shapes(content: Any, rig: Rig, path: Path) -> Shapes:
    """Saves the GeoJSON that a page has sent."""
    with parsing(Path("The drawing"), "GeoJSON"):
        shapes = placed_shapes(parse_drawing(content, rig.origin_deg), rig, "The drawing")
    if path.exists() and not is_own(path):
        raise InputError(f"Not saved: {path.name} is yours, not birdsight's. Download this one instead.")
    write_drawing(Drawing(shapes, landmarks(rig)), path)
    return shapes


def laid_overlay(path: Path, rig: Rig) -> Overlay | None:
    if not is_own(path):
        return None
    try:
        overlay, marks = read_overlay(path)
        return Overlay(overlay.picture, since(marks, rig, str(path)).points(overlay.edge_m))
    except (InputError, OSError) as error:
        log.warning("%s is not shown. %s", path.name, error)
        return None


def placed_shapes(drawing: Drawing, rig: Rig, source: str) -> Shapes:
    move = since(drawing.landmarks, rig, source)
    return {name: shapely.transform(shape, move.points) for name, shape in drawing.shapes.items()}
