"""Sightings as a table, in CSV or Parquet. Its boxes may have any of the usual forms, and other classes than people."""

import json
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from itertools import chain, product
from typing import Any

import numpy as np

from birdsight.core import (
    JOINT_NAMES,
    PERSON_CLASSES,
    SPARSE_COLUMNS,
    Array,
    Camera,
    Clock,
    InputError,
    Lens,
    LensCues,
    Mount,
    Sightings,
    numbered_person,
)
from birdsight.io.files import SIGNATURE, PathLike
from birdsight.io.names import LONGEST_SIDE_PX
from birdsight.io.tables import Table, is_parquet, open_table, write_pieces

log = logging.getLogger(__name__)

CORNERS = ("x1", "y1", "x2", "y2")
UPPER_LEFT = (("x1", "y1"), ("xmin", "ymin"), ("x_min", "y_min"), ("left", "top"), ("bb_left", "bb_top"), ("x", "y"))
LOWER_RIGHT = (("x2", "y2"), ("xmax", "ymax"), ("x_max", "y_max"), ("right", "bottom"))
CENTRE = (
    *(("cx", "cy"), ("xc", "yc")),
    *(
        (form.format("x"), form.format("y"))
        for form in ("{}_center", "{}_centre", "center_{}", "centre_{}", "{}center")
    ),
)
EXTENT = (("w", "h"), ("width", "height"), ("bb_width", "bb_height"), ("box_width", "box_height"))
LARGEST_FRACTION = 2.0  # if no corner is larger, the corners are fractions of the picture
OVERHANG = 0.02  # of the picture: allowed for a detector's boxes past its edge

CLASSES = ("class_name", "class", "class_id", "cls", "category", "category_id", "category_name")
MAYBE_CLASSES = ("label", "name")  # these may name each person instead
NUMBER = re.compile(r"-?\d+([.,]0*)?")

VERSION = 1
SIZE = ("image_width", "image_height")
NEEDED = ("time_s", "camera", *SIZE)
SCORES = ("score", "confidence", "conf")
JOINT_COLUMNS = tuple(f"{joint}_{part}" for joint in JOINT_NAMES for part in ("x", "y", "score"))
VECTORS = ("appearance", "pose_features", "picture_motion", "odometry")
TOTALS = ("total", "totals", "grand total", "sum")


def read_sightings_file(path: PathLike, timezone: str | None = None) -> Sightings:
    with open_table(path, NEEDED, timezone) as table:
        return with_metadata(sightings_of(table), table)


def _about(table: Table) -> dict[str, Any]:
    about: dict[str, Any] = json.loads(table.metadata().get("birdsight", "{}"))
    if about.get("version", VERSION) > VERSION:
        raise InputError(f"{table.path} comes from a later birdsight. Upgrade to read it.")
    return about


def sightings_of(table: Table) -> Sightings:
    about = _about(table)
    scored = score_columns(table)
    optional = [*scored, *(name for name in JOINT_COLUMNS if name in table.names)]
    columns = table.numbers(["time_s", *box_columns(table), *SIZE, *optional], required=["time_s", *SIZE])
    camera = _cameras(table)
    size = np.stack([columns[name] for name in SIZE], axis=1)
    table.refuse(((size < 2) | (size % 1 != 0)).any(axis=1), "the picture's size is not a whole number of pixels")
    table.refuse(np.max(size, axis=1) > LONGEST_SIDE_PX, f"a picture has at most {LONGEST_SIDE_PX:,} pixels a side")
    (boxes, unit_px), joints = read_boxes(table, columns, camera, size), _joints(columns)
    if joints is not None:
        joints[..., :2] *= unit_px[:, None]
    score = read_scores(columns, len(camera))
    table.refuse(np.isnan(score) & ~np.isnan(boxes[:, 0]), "the box has no score, though others have")
    if scored and not about:  # birdsight's own may hold another format's scores as they came
        table.refuse((np.abs(score - 0.5) > 0.5) & ~np.isnan(boxes[:, 0]), "a score is from 0 to 1", scored[0])
    extras = {name: table.vectors(name) for name in VECTORS} | {"joints": joints}
    extras |= {name: table.blobs(name) for name in SPARSE_COLUMNS}
    extras["person_id"] = read_ids(table) if "id" in table.names else None
    try:
        return _without_repeats(Sightings.from_rows(camera, columns["time_s"], boxes, score, size, **extras))
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error


def with_metadata(sightings: Sightings, table: Table) -> Sightings:
    about = _about(table)
    if hints := about.get("clock_hints_s"):
        blank = [None] * len(next(iter(hints.values())))
        hints_s = np.array([hints.get(name, blank) for name in sightings.cameras], float).reshape(-1, len(blank))
        sightings = replace(sightings, clock_hints_s=hints_s)
    if clock := about.get("clock"):
        sightings = replace(sightings, clock=Clock(**clock))
    cues = {
        name: LensCues(np.reshape(each["segments"], (-1, 4)).astype(float), each["focal_px"])
        for name, each in about.get("lens_cues", {}).items()
    }
    blind_s = {name: np.reshape(each, (-1, 2)) for name, each in about.get("blind_s", {}).items()}
    return replace(sightings, described=_described(about.get("described", [])), lens_cues=cues, blind_s=blind_s)


def write_sightings(sightings: Sightings, path: PathLike, later: Iterable[Sightings] = ()) -> None:
    """Parquet if the name ends so, else CSV, which has no room for sparse columns, hints, lenses or the clock."""
    write_pieces((_columns(each, path) for each in chain([sightings], later)), path, sightings_metadata(sightings))


def sightings_metadata(sightings: Sightings) -> dict[str, str]:
    about = {"format": "birdsight.sightings", "version": VERSION, "origin": SIGNATURE}
    if sightings.clock_hints_s is not None:
        hints = [[None if np.isnan(hint) else hint for hint in row] for row in sightings.clock_hints_s.tolist()]
        about["clock_hints_s"] = dict(zip(sightings.cameras, hints, strict=True))
    if sightings.clock:
        about["clock"] = asdict(sightings.clock)
    if sightings.described:
        about["described"] = [asdict(camera) for camera in sightings.described]
    if sightings.lens_cues:
        cues = sightings.lens_cues.items()
        about["lens_cues"] = {name: each._asdict() | {"segments": each.segments.tolist()} for name, each in cues}
    if sightings.blind_s:
        about["blind_s"] = {name: each.tolist() for name, each in sightings.blind_s.items()}
    return {"birdsight": json.dumps(about)}


def _columns(sightings: Sightings, path: PathLike) -> dict[str, Array]:
    rows = sightings.to_rows()
    columns = {"camera": rows["camera"], "time_s": rows["time_s"]}
    columns |= dict(zip(CORNERS, rows["boxes"].T, strict=True)) | {"score": rows["score"]}
    columns |= dict(zip(SIZE, rows["image_size"].T, strict=True))
    if "joints" in rows:
        columns |= dict(zip(JOINT_COLUMNS, rows["joints"].reshape(-1, len(JOINT_COLUMNS)).T, strict=True))
    if "person_id" in rows:
        columns["id"] = np.where(rows["person_id"] < 0, np.nan, rows["person_id"])
    columns |= {name: rows[name] for name in VECTORS if name in rows}
    columns |= {name: rows[name] for name in SPARSE_COLUMNS if name in rows and is_parquet(path)}
    return columns


def write_boxes(pieces: Iterable[Sightings], path: PathLike) -> None:
    """Who is in each box."""

    def columns(seen: Sightings) -> dict[str, Array]:
        assert seen.person_id is not None
        when = {"camera": np.array(seen.cameras)[seen.camera], "time_s": seen.time_s}
        return when | dict(zip(CORNERS, seen.boxes.T, strict=True)) | {"id": seen.person_id}

    write_pieces(map(columns, pieces), path)


def read_ids(table: Table) -> Array:
    """Whole numbers stay as they are, other labels are numbered, and a blank is -1."""
    if (numbers := table.counts("id")) is not None:  # the usual case, and far quicker
        return numbers
    labels, index = np.unique(table.text("id"), return_inverse=True)
    whole = [label.removesuffix(".0") for label in labels.tolist()]
    if all(label in ("", "-1") or (label.isdecimal() and len(label) < 16) for label in whole):
        return np.array([int(label or -1) for label in whole], np.int64)[index]
    return np.where(labels == "", -1, np.arange(len(labels)))[index]


def box_form(names: Collection[str]) -> tuple[str, ...] | None:
    """The four of these columns that give a box."""
    forms = [*product(UPPER_LEFT, LOWER_RIGHT), *product((*UPPER_LEFT[:-1], *CENTRE, UPPER_LEFT[-1]), EXTENT)]
    return next(((*first, *second) for first, second in forms if {*first, *second} <= set(names)), None)


def box_columns(table: Table) -> tuple[str, ...]:
    if form := box_form(table.names):
        return form
    missing = ", ".join(name for name in CORNERS if name not in table.names)
    raise InputError(
        f"{table.path} has no column {missing}. A box is x1, y1, x2, y2, or left, top, width, height, "
        "or cx, cy, width, height."
    )


def score_columns(table: Table) -> list[str]:
    return [name for name in SCORES if name in table.names][:1]


def read_scores(columns: dict[str, Array], count: int) -> Array:
    """Ones, if the table has none."""
    return next((columns[n] for n in SCORES if n in columns and not np.isnan(columns[n]).all()), np.ones(count))


def read_boxes(table: Table, columns: dict[str, Array], camera: Array, size: Array) -> tuple[Array, Array]:
    """(N, 4) corners in pixels, NaN where there is no person, and the (N, 2) pixels in one unit of the table."""
    names = box_columns(table)
    first, second = np.hsplit(np.column_stack([columns[name] for name in names]), 2)
    blanks = np.isnan(first).sum(axis=1) + np.isnan(second).sum(axis=1)
    table.refuse((blanks > 0) & (blanks < 4), "the box lacks a corner")
    if names[2:] in EXTENT:
        table.refuse(np.min(second, axis=1) < 0, f"{names[2]} or {names[3]} is negative")
        first = first - second / 2 if names[:2] in CENTRE else first
        second = first + second
    table.refuse(
        np.min(second - first, axis=1) < 0,
        "{2} or {3} is less than {0} or {1}. They are the lower right corner, not the width and height".format(*names),
    )
    in_pixels = (second > LARGEST_FRACTION).any(axis=1) | (blanks > 0)
    if not in_pixels.all():  # each camera's boxes may come from another program
        in_pixels = np.isin(camera, np.unique(camera[in_pixels & (blanks == 0)]))
    unit_px = np.where(in_pixels[:, None], 1.0, size)
    boxes = np.hstack([first * unit_px, second * unit_px])
    if names[:2] == ("x", "y") and names[2:] in EXTENT and _may_be_centres(boxes, size, in_pixels):
        raise InputError(
            f"{table.path}: x and y may be each box's centre or its upper left corner. Name them cx, cy or left, top."
        )
    boxes[(second == first).any(axis=1)] = np.nan  # detectors clip boxes to nothing at the edge
    boxes[_other_classes(table, boxes)] = np.nan
    return boxes, unit_px


def _may_be_centres(boxes: Array, size: Array, in_pixels: Array) -> bool:
    """x, y, w, h start at a corner for OpenCV and COCO, but at the centre for YOLO, which mostly writes fractions."""

    def overhanging(corners: Array) -> int:
        return int((np.abs(corners / np.tile(size, 2) - 0.5) > 0.5 + OVERHANG).any(axis=1).sum())

    as_corners, as_centres = overhanging(boxes), overhanging(boxes - np.tile(boxes[:, 2:] - boxes[:, :2], 2) / 2)
    fractions = (~in_pixels & ~np.isnan(boxes[:, 0])).any()
    return as_centres <= as_corners if fractions else 10 * as_centres < as_corners


def _other_classes(table: Table, boxes: Array) -> Array:
    """(N,) mask of the rows that have another class than people."""
    columns = {name: table.text(name) for name in (*CLASSES, *MAYBE_CLASSES) if name in table.names}
    has_box = ~np.isnan(boxes[:, 0])
    kinds = {name: sorted(set(column[has_box].tolist()) - {""}) for name, column in columns.items()}
    for name, column in columns.items():
        if people := [kind for kind in kinds[name] if kind.lower() in PERSON_CLASSES]:
            return ~np.isin(column, [*people, ""])
    for name, column in columns.items():
        numbered = all(map(NUMBER.fullmatch, kinds[name]))
        if len(kinds[name]) < 2 or (name in MAYBE_CLASSES and not numbered):
            continue
        if numbered and name in CLASSES and (person := _numbered_person(kinds[name], column, boxes)):
            log.warning("%s: %s %s is taken to be people, and the other boxes are left out.", table.path, name, person)
            return ~np.isin(column, [person, ""])
        raise InputError(
            f"{table.path}: its column {name} holds {', '.join(kinds[name][:4])}, and does not say which are people. "
            "Write person there, or delete the column if all are."
        )
    return np.zeros(len(boxes), bool)


def _numbered_person(kinds: list[str], column: Array, boxes: Array) -> str | None:
    numbers = {int(float(kind.replace(",", "."))): kind for kind in kinds}
    classes = np.select([column == kind for kind in numbers.values()], list(numbers), -1)
    person = numbered_person(np.where(np.isnan(boxes[:, 0]), -1, classes), boxes)
    return None if person is None else numbers[person]


def _described(entries: list[dict[str, Any]]) -> tuple[Camera, ...]:
    return tuple(
        Camera(
            entry["name"],
            tuple(entry["image_size"]),
            entry["lens"] and Lens(**entry["lens"] | {"distortion": tuple(entry["lens"]["distortion"])}),
            mount=entry["mount"] and Mount(**entry["mount"]),
        )
        for entry in entries
    )


def _cameras(table: Table) -> Array:
    camera = table.text("camera")
    if not len(camera):
        raise InputError(f"{table.path} has no rows.")
    table.refuse(camera == "", "camera is empty")
    if camera[-1].lower().rstrip(":") in TOTALS and (camera == camera[-1]).sum() == 1:
        table.refuse(camera == camera[-1], "this row holds totals, not a box. Delete it")
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(camera.tolist()):
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            table.refuse(camera == name, f"camera {first} is spelled in another way", "camera")
    return camera


def _joints(columns: dict[str, Array]) -> Array | None:
    if not any(name in columns for name in JOINT_COLUMNS):
        return None
    blank = np.full(len(columns["time_s"]), np.nan)
    joints = np.stack([columns.get(name, blank) for name in JOINT_COLUMNS], axis=1).reshape(len(blank), -1, 3)
    unseen = np.isnan(joints[..., :2]).any(axis=-1) | (joints[..., 2] == 0)
    joints[unseen] = np.nan, np.nan, 0.0
    joints[..., 2] = np.nan_to_num(joints[..., 2], nan=1.0)
    return joints


def _without_repeats(sightings: Sightings) -> Sightings:
    """The same box twice in a frame is one box."""
    mixed = sightings.boxes @ np.sqrt([2.0, 3.0, 5.0, 7.0])  # one sort key in place of four
    order = np.lexsort((-sightings.score, mixed, sightings.frame))
    repeat = (np.diff(sightings.frame[order]) == 0) & (np.diff(sightings.boxes[order], axis=0) == 0).all(axis=1)
    if sightings.person_id is not None:
        repeat &= np.diff(sightings.person_id[order]) == 0
    keep = np.ones(len(sightings), bool)
    keep[order[1:][repeat]] = False
    return sightings.keep_boxes(keep) if repeat.any() else sightings
