"""A table's boxes, in whichever form its column names say."""

from collections.abc import Collection
from itertools import product

import numpy as np

from birdsight.core import Array, InputError
from birdsight.io.tables import Table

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
OVERHANG = 0.02  # of the picture: how far a detector's boxes reach past its edge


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


def read_boxes(table: Table, columns: dict[str, Array], camera: Array, size: Array) -> tuple[Array, Array]:
    """(N, 4) corners in pixels, NaN where there is no box, and the (N, 2) pixels in one unit of the table."""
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
    return boxes, unit_px


def _may_be_centres(boxes: Array, size: Array, in_pixels: Array) -> bool:
    """x, y, w, h start at a corner for OpenCV and COCO, but at the centre for YOLO, which mostly writes fractions."""

    def overhanging(corners: Array) -> int:
        return int((np.abs(corners / np.tile(size, 2) - 0.5) > 0.5 + OVERHANG).any(axis=1).sum())

    as_corners, as_centres = overhanging(boxes), overhanging(boxes - np.tile(boxes[:, 2:] - boxes[:, :2], 2) / 2)
    fractions = (~in_pixels & ~np.isnan(boxes[:, 0])).any()
    return as_centres <= as_corners if fractions else 10 * as_centres < as_corners
