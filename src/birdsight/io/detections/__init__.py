"""Other detectors' output as sightings: MOTChallenge, COCO, OpenPose, and supervision's `CSVSink`.

This file tells which format a path holds. The last is a table of sightings that counts frames, so it is read here too.
"""

import json
from itertools import groupby
from pathlib import Path

import numpy as np

from birdsight.core import InputError, Sightings
from birdsight.io.detections.coco import read_coco, read_openpose
from birdsight.io.detections.frames import VideoInfo, frames_spanned, sightings_of_frames
from birdsight.io.detections.mot import is_mot, read_mot
from birdsight.io.files import existing_file, head, parsing, read_text, visible
from birdsight.io.names import plain_name, repeated
from birdsight.io.sightings import box_columns, box_form, read_boxes, read_scores, score_columns
from birdsight.io.tables import DELIMITERS, open_table

FRAMES = ("frame_index", "frame_number", "frame_id", "frame_idx", "frame")

# The first that matches anything is taken, so a sequence's detections come before its truth.
IN_A_FOLDER = ("det/det.txt", "*/det/det.txt", "gt/gt.txt", "*/gt/gt.txt", "*.txt", "*.json", "*/*.json", "*.csv")


def sightings_files(path: Path) -> list[Path]:
    """The files of MOTChallenge, COCO, OpenPose or supervision at this path, if it has any."""
    if not path.is_dir():
        return [path] if _kind(existing_file(path)) else []
    for pattern in IN_A_FOLDER:
        if files := [file for file in visible(path, pattern) if _kind(file)]:
            return files
    return []


def import_sightings(files: list[Path], video: VideoInfo) -> Sightings:
    parts = []
    for (kind, _), group in groupby(files, lambda file: (_kind(file), file.parent)):
        if kind == "openpose":
            parts.append(read_openpose(list(group), video))
            continue
        for file in group:
            if kind == "coco":
                with parsing(file, "a file of sightings"):
                    parts.append(read_coco(json.loads(read_text(file)), file, video))
            else:
                parts.append((read_mot if kind == "mot" else _read_frame_table)(file, video))
    if twice := repeated(name for part in parts for name in part.cameras):
        raise InputError(f"More than one file is for camera {twice[0]}. Give each as NAME=INPUT.")
    return Sightings.concatenate(parts)


def _kind(file: Path) -> str | None:
    if file.suffix.lower() in (".txt", ".csv"):
        return "mot" if is_mot(file) else "table" if _is_frame_table(file) else None
    if file.suffix.lower() != ".json":
        return None
    start = head(file)
    if b'"image_id"' in start or b'"images"' in start:
        return "coco"
    return "openpose" if b'"people"' in start and b'"birdsight' not in start else None


def _is_frame_table(path: Path) -> bool:
    names = _first_line(path)
    return bool(box_form(names) and names & {*FRAMES, "tracker_id"}) and not names & {"time_s", "camera"}


def _read_frame_table(path: Path, video: VideoInfo) -> Sightings:
    counter = next((name for name in FRAMES if name in _first_line(path)), None)
    if counter is None:
        raise InputError(
            f"{path} does not say which frame each box is in. It needs a column frame_index, which supervision writes "
            'with custom_data={"frame_index": index}.'
        )
    with open_table(path, [counter]) as table:
        columns = table.numbers([counter, *box_columns(table), *score_columns(table)], required=[counter])
        frame = columns[counter]
        if not len(frame):
            raise InputError(f"{path} has no rows.")
        table.refuse(frame % 1 != 0, f"{counter} is not a whole number", counter)
        size = np.tile(video.require(path.stem, path)[1], (len(frame), 1))
        boxes = read_boxes(table, columns, np.zeros(len(frame)), size)[0]
    kept, score = ~np.isnan(boxes[:, 0]), read_scores(columns, len(frame))
    with parsing(path, "a table of boxes"):
        frames = frames_spanned(frame.astype(np.int64))
    return sightings_of_frames(path.stem, path, video, frames, frame[kept], boxes[kept], score[kept])


def _first_line(path: Path) -> set[str]:
    line = next(iter(head(path).decode("ascii", "ignore").splitlines()), "")
    return {plain_name(cell) for delimiter in DELIMITERS for cell in line.split(delimiter)}
