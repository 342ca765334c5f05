"""A stored map's frame: the record of its changes, and the shapes and pictures that keep their places in it."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from birdsight.analytics import Shapes
from birdsight.core import GROUND, InputError, Level, Marks, Rig, Scale, Sim2, chained, landmarks, since
from birdsight.io import (
    Document,
    Drawing,
    Overlay,
    is_own,
    read_drawing,
    read_overlay,
)
from birdsight.viewer import picture_names

log = logging.getLogger(__name__)
ZONES, SPARE = "zones.geojson", "pinned-"


class GroupMove(Document):
    """Of one group against the rest of the map, in the frame that the map has afterwards."""

    turn: tuple[float, float]
    shift_m: tuple[float, float]
    was_joined: bool
    former_level: Level
    former_scale: Scale
    shapes: dict[str, str] = Field(default_factory=dict)  # that came with it: their names on the map, and their own

    @classmethod
    def of(cls, move: Sim2, **others: Any) -> "GroupMove":
        return cls.model_validate(_numbers(move) | others)

    @property
    def move(self) -> Sim2:
        return Sim2(complex(*self.turn), complex(*self.shift_m))


def _numbers(move: Sim2) -> dict[str, Any]:
    return {name: (complex(each).real, complex(each).imag) for name, each in move._asdict().items()}


class FrameMove(Document):
    turn: tuple[float, float]
    shift_m: tuple[float, float]
    is_pin: bool  # whether the map is pinned after it
    origin_deg: tuple[float, float] | None
    landmarks_before: dict[str, list[list[float]]]
    made_s: float = 0.0  # Unix time
    points: str = ""  # a digest of a pin's
    undoes: bool = False  # the last pin
    scale: Scale | None = None  # that an undoing brings back
    former: tuple[Scale, tuple[float, float] | None] | None = None  # the rig's scale and origin before it
    groups: dict[str, GroupMove] = Field(default_factory=dict)  # "" is the map's own, if its level changed

    @classmethod
    def of(cls, move: Sim2, rig: Rig, **others: Any) -> "FrameMove":
        before = {"landmarks_before": landmarks(rig), "former": (rig.scale, rig.origin_deg)}
        return cls.model_validate(_numbers(move) | {"made_s": time.time()} | before | others)

    @property
    def move(self) -> Sim2:
        return Sim2(complex(*self.turn), complex(*self.shift_m))

    def rig(self, rig: Rig) -> Rig:
        scale = self.scale or (Scale() if self.is_pin else rig.scale)
        return replace(self.move.rig(rig), scale=scale, origin_deg=self.origin_deg)


def total(moves: Sequence[FrameMove]) -> Sim2:
    return chained(*(each.move for each in moves))


def standing_pins(moves: Sequence[FrameMove]) -> list[int]:
    """The indices of those that have been neither undone nor given up for another frame."""
    pins: list[int] = []
    for index, each in enumerate(moves):
        pins = pins[:-1] if each.undoes else [*pins, index] if each.is_pin else []
    return pins


def read_shapes(path: Path, rig: Rig) -> Shapes:
    return placed_shapes(read_drawing(path, rig.origin_deg), rig, str(path))


def overlay_file(path: Path) -> Path:
    """Where the picture of that name is kept. Users call their own plan plan.png too."""
    if not path.name.startswith("plan."):
        return path
    spare = path.with_name(SPARE + path.name)
    return spare if is_own(spare) or (path.exists() and not is_own(path)) else path


def laid_overlay(path: Path, rig: Rig) -> Overlay | None:
    if not is_own(path := overlay_file(path)):
        return None
    try:
        overlay, marks = read_overlay(path)
        return Overlay(overlay.picture, since(marks, rig, str(path)).points(overlay.edge_m))
    except (InputError, OSError) as error:
        log.warning("%s is not shown. %s", path.name, error)
        return None


def laid_overlays(folder: Path, rig: Rig) -> dict[str, Overlay]:
    return {name: overlay for name in picture_names(rig) if (overlay := laid_overlay(folder / name, rig))}


def own_pictures(folder: Path, kinds: Sequence[str] = ("floor", "plan", f"{SPARE}plan")) -> list[str]:
    """The files of floors and plans that birdsight wrote there, for whichever group or level."""
    return sorted(file.name for file in folder.glob("*.png") if file.name.split(".")[0] in kinds and is_own(file))


def placed_shapes(drawing: Drawing, rig: Rig, source: str) -> Shapes:
    levels = drawing.levels
    if rig.levels == (GROUND,) and not drawing.landmarks:  # other programs have a property of that name too
        levels = {}
    shapes = Shapes(drawing.shapes, levels, drawing.roles).moved(since(drawing.landmarks, rig, source))
    return shapes.among([level.name for level in rig.levels])


def as_drawing(shapes: Shapes, marks: Marks) -> Drawing:
    return Drawing(shapes, dict(marks), levels=shapes.levels, roles=shapes.roles)
