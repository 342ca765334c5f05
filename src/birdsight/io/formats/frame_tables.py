"""Tables of one camera's boxes that count frames, as supervision's `CSVSink` writes them."""

from pathlib import Path

import numpy as np

from birdsight.core import InputError, Sightings
from birdsight.io.boxes import box_columns, box_form, read_boxes
from birdsight.io.classes import other_things
from birdsight.io.formats.frames import Filming, framed, frames_spanned
from birdsight.io.formats.parsing import head, parsing
from birdsight.io.header import DELIMITERS
from birdsight.io.names import plain_name
from birdsight.io.sightings import SCORES
from birdsight.io.tables import open_table

FRAMES = ("frame_index", "frame_number", "frame_id", "frame_idx", "frame")


def is_frame_table(path: Path) -> bool:
    names = _first_line(path)
    return bool(box_form(names) and names & {*FRAMES, "tracker_id"}) and not names & {"time_s", "camera"}


def read_frame_table(path: Path, filming: Filming) -> Sightings:
    counter = next((name for name in FRAMES if name in _first_line(path)), None)
    if counter is None:
        raise InputError(
            f"{path} does not say which frame each box is in. It needs a column frame_index, which supervision writes "
            'with custom_data={"frame_index": index}.'
        )
    with open_table(path, [counter]) as table:
        scored = [name for name in SCORES if name in table.names][:1]
        columns = table.numbers([counter, *box_columns(table), *scored], required=[counter])
        frame = columns[counter]
        if not len(frame):
            raise InputError(f"{path} has no rows.")
        table.refuse(frame % 1 != 0, f"{counter} is not a whole number", counter)
        size = np.tile(filming.require(path.stem, path)[1], (len(frame), 1))
        boxes = read_boxes(table, columns, np.zeros(len(frame)), size)[0]
        kept = ~np.isnan(boxes[:, 0]) & ~other_things(table, boxes)
    score = columns[scored[0]] if scored and not np.isnan(columns[scored[0]]).all() else np.ones(len(frame))
    with parsing(path, "a table of boxes"):
        frames = frames_spanned(frame.astype(np.int64))
    return framed(path.stem, path, filming, frames, frame[kept], boxes[kept], score[kept])


def _first_line(path: Path) -> set[str]:
    line = next(iter(head(path).decode("ascii", "ignore").splitlines()), "")
    return {plain_name(cell) for delimiter in DELIMITERS for cell in line.split(delimiter)}
