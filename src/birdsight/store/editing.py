"""Changes to a file of shapes, by any number of pages and programs at once.

One shape is changed at a time, by compare-and-swap: an edit holds the shape as its editor read it, and as it is to be.
Both come with the landmarks of the editor's map, so that they find their places if the frame has moved since.
"""

import hashlib
import json
import re
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path
from typing import Any

from birdsight.analytics import Shapes
from birdsight.core import InputError, Marks, Rig, landmarks
from birdsight.io import (
    ConflictError,
    Drawing,
    drawing_content,
    is_own,
    locked,
    parse_drawing,
    parsing,
    read_drawing,
    write_drawing,
)
from birdsight.store.frames import as_drawing, placed_shapes

SAME_M = 0.02  # a shape that was saved, moved and read again is off by less
MOST_REMEMBERED = 1000  # edits; one is sent again within seconds


def zones_lock(folder: Path) -> AbstractContextManager[None]:
    """Held from reading the shapes in a folder until they are written again."""
    return locked(folder, ".birdsight-zones")


def folder_key(folder: Path) -> str:
    """Under which a browser keeps what is not saved yet. It does not give the path away."""
    return hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]


def save_shapes(content: Any, rig: Rig, path: Path) -> None:
    """Replaces all of them by this GeoJSON."""
    shapes = _received(content, rig)
    with zones_lock(path.parent):
        _write(shapes, landmarks(rig), rig, path)


class ShapeEditor:
    def __init__(self, path: Path) -> None:
        self._path, self._names = path, dict[str, str | None]()  # that the latest edits led to, by their ids

    def apply(self, edit: Any, rig: Rig) -> str | None:
        """Gives the name that the shape has afterwards. To apply an edit again changes nothing."""
        if not isinstance(edit, dict) or not (edit.get("before") or edit.get("after")):
            raise InputError("An edit needs a GeoJSON feature as before, as after, or as both.")
        about, key = edit.get("birdsight", {}), json.dumps(edit.get("id"))
        before, after = (
            _received({"features": [edit[side]] if edit.get(side) else [], "birdsight": about}, rig)
            for side in ("before", "after")
        )
        if about.get("landmarks") and not landmarks(rig):
            raise InputError("Not saved: no camera is placed yet.")
        with zones_lock(self._path.parent):
            if edit.get("id") is None or key not in self._names:
                drawing = read_drawing(self._path, rig.origin_deg) if self._path.exists() else Drawing()
                shapes, name = _swapped(placed_shapes(drawing, rig, self._path.name), before, after)
                _write(shapes, landmarks(rig) or drawing.landmarks, rig, self._path)
                self._names = dict([*self._names.items(), (key, name)][-MOST_REMEMBERED:])
            return self._names[key]


def _swapped(shapes: Shapes, before: Shapes, after: Shapes) -> tuple[Shapes, str | None]:
    def alike(one: Shapes) -> list[str]:
        pairs = ((name, own) for name in shapes for own in one if shapes.roles.get(name) == one.roles.get(own))
        return [name for name, own in pairs if shapes.has(name, one[own], one.levels[own], SAME_M)]

    old, new = next(iter(before), None), next(iter(after), None)
    if new and not old:
        if new in shapes and (there := alike(after)):
            return shapes, new if new in there else there[0]
        # Two pages choose the same name for their next shapes. Both shapes are kept.
        names = (f"{re.sub(r' [0-9]+$', '', new)} {number}" for number in count(2))
        name = next(each for each in names if each not in shapes) if new in shapes else new
        return shapes.joined(after.renamed({new: name}, after.levels[new])), name
    assert old
    if old not in alike(before):
        is_done = new in alike(after) if new else old not in shapes and not alike(before)
        if is_done:
            return shapes, new
        raise ConflictError(f"{old} has been changed elsewhere, so it is left as it is now.")
    if new != old and new in shapes:
        raise ConflictError(f"Another shape is named {new}.")
    items = (item for name in shapes for item in (after.items() if name == old else [(name, shapes[name])]))
    return Shapes(dict(items), shapes.levels | after.levels, shapes.joined(after).roles), new


def _received(content: Any, rig: Rig) -> Shapes:
    with parsing(Path("The drawing"), "GeoJSON"):
        return placed_shapes(parse_drawing(content, rig.origin_deg, strict=True), rig, "The drawing")


def _write(shapes: Shapes, marks: Marks, rig: Rig, path: Path) -> None:
    if path.exists() and not is_own(path):
        raise InputError(f"Not saved: {path.name} is yours, not birdsight's. Download this one instead.")
    drawing = as_drawing(shapes, marks)
    with parsing(Path("The drawing"), "GeoJSON"):  # rounding may spoil a sliver, and the whole file with it
        parse_drawing(drawing_content(drawing), rig.origin_deg)
    write_drawing(drawing, path)
