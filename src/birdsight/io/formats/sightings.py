"""Which format of sightings a file or folder holds."""

import json
from collections import Counter
from itertools import groupby
from pathlib import Path

from birdsight.core import InputError, Sightings
from birdsight.io.files import existing_file, read_text
from birdsight.io.formats.coco import read_coco
from birdsight.io.formats.frame_tables import is_frame_table, read_frame_table
from birdsight.io.formats.frames import Filming
from birdsight.io.formats.mot import is_mot, read_mot
from birdsight.io.formats.openpose import read_openpose
from birdsight.io.formats.parsing import head, parsing, visible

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


def read_foreign_sightings(files: list[Path], filming: Filming) -> Sightings:
    parts = []
    for (kind, _), group in groupby(files, lambda file: (_kind(file), file.parent)):
        if kind == "openpose":
            parts.append(read_openpose(list(group), filming))
            continue
        for file in group:
            if kind == "coco":
                with parsing(file, "a file of sightings"):
                    parts.append(read_coco(json.loads(read_text(file)), file, filming))
            else:
                parts.append((read_mot if kind == "mot" else read_frame_table)(file, filming))
    if twice := [name for name, count in Counter(n for part in parts for n in part.cameras).items() if count > 1]:
        raise InputError(f"More than one file is for camera {twice[0]}. Give each as NAME=INPUT.")
    return Sightings.concatenate(parts)


def _kind(file: Path) -> str | None:
    if file.suffix.lower() in (".txt", ".csv"):
        return "mot" if is_mot(file) else "table" if is_frame_table(file) else None
    if file.suffix.lower() != ".json":
        return None
    start = head(file)
    if b'"image_id"' in start or b'"images"' in start:
        return "coco"
    return "openpose" if b'"people"' in start and b'"birdsight' not in start else None
