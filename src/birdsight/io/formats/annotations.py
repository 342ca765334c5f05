"""Floor labels in the layout that WILDTRACK and MultiviewX share: a JSON file for each instant."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdsight.core import Array, InputError, Tracks
from birdsight.io.files import read_text
from birdsight.io.formats.parsing import parsing, visible

ANNOTATIONS, PICTURES = "annotations_positions", "Image_subsets"
RATE_HZ = 2.0
STEP_M = 0.025  # of the grid whose points `positionID` counts


@dataclass(frozen=True)
class Layout:
    """What the files leave unsaid."""

    lenses: str  # the folder of those that fit the pictures
    area_m: tuple[float, float, float, float]
    left_handed: bool  # then y is counted down from the area's far side


LAYOUTS = (
    Layout("calibrations/intrinsic_zero", (-3, -9, 9, 27), left_handed=False),
    Layout("calibrations/intrinsic", (0, 0, 25, 16), left_handed=True),
)


def layout_of(folder: Path) -> Layout:
    for layout in LAYOUTS:
        if (folder / layout.lenses).is_dir():
            return layout
    raise InputError(f"{folder} has neither {' nor '.join(layout.lenses for layout in LAYOUTS)}.")


def read_annotations(folder: Path, layout: Layout) -> tuple[Array, Tracks]:
    """The labelled instants, the first at 0 s as the first picture is, and the people at them."""
    files = [file for file in visible(folder / ANNOTATIONS, "*.json") if file.stem.isdecimal()]
    if not files:
        raise InputError(f"{folder / ANNOTATIONS} holds no numbered JSON files.")
    files.sort(key=lambda file: int(file.stem))
    numbers = np.array([int(file.stem) for file in files]) - int(files[0].stem)
    times_s, rows = numbers / max(np.gcd.reduce(numbers), 1) / RATE_HZ, []
    for index, file in enumerate(files):
        with parsing(file, "a list of people with personID and positionID"):
            rows += [(index, int(each["personID"]), int(each["positionID"])) for each in json.loads(read_text(file))]
    instant, person, position = np.array(rows, np.int64).reshape(-1, 3).T
    x0, y0, x1, y1 = layout.area_m
    along_m, across_m = STEP_M * np.array(np.divmod(position, round((x1 - x0) / STEP_M)))
    xy_m = np.column_stack([x0 + across_m, y1 - along_m if layout.left_handed else y0 + along_m])
    unknown = np.full(len(person), np.nan)
    return times_s, Tracks(times_s[instant], person, xy_m, unknown, unknown)
