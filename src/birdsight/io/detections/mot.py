"""MOTChallenge text in: frame, id, left, top, width, height, score and more, counted from 1."""

import configparser
import logging
import re
from pathlib import Path

import numpy as np

from birdsight.core import PERSON_CLASSES, Array, Sightings, numbered_person
from birdsight.io.detections.frames import VideoInfo, corners, frames_spanned, sightings_of_frames
from birdsight.io.files import head, parsing, unix_text
from birdsight.io.names import rate_of, tidy_name

log = logging.getLogger(__name__)

# Lines that hold no box: comments, what Excel and chats add, and a header with the format's own order.
NO_BOX = r"(?:#|```|sep=|\W*frame\w*\W+\w*id\W+(?:bb_)?(?:left|x)\W+(?:bb_)?(?:top|y)\W+(?:bb_)?w)[^\r\n]*+"
NUMBERS = r'"?\d[-+.\deE]*([,; \t"]+-?\.?\d[-+.\deE]*){5,}[,; \t"]*(\r|\n|\Z)'
# After any byte-order mark, a line of six or more numbers. One faulty line before it is reported by the reader.
FIRST_LINE = re.compile(rf"(?i)[\x80-\xff]*(\s*{NO_BOX})*+\s*(\d+[,;\s]+[^A-Za-z\s][^\r\n]*+\s*)?{NUMBERS}".encode())
TRUTH_COLUMNS = 9  # then the last three are whether the box counts, its class and how much of it shows
LABELS = "labels.txt"  # the classes' names, a line each


def is_mot(path: Path) -> bool:
    return FIRST_LINE.match(head(path)) is not None


def read_mot(path: Path, video: VideoInfo) -> Sightings:
    in_sequence = path.stem in ("det", "gt") and path.absolute().parent.name == path.stem
    sequence = path.absolute().parents[int(in_sequence)]
    name = tidy_name(sequence.name if path.stem in ("det", "gt") else path.stem)
    video = _described(sequence / "seqinfo.ini", VideoInfo(rate_of(video.fps, name), video.size))
    with parsing(path, "a MOTChallenge file"):
        text = re.sub(f"(?im)^{NO_BOX}", "", unix_text(path))
        comma = "." if re.search(r"\d[;\t]-?\d", text) else " "  # a decimal mark, if it does not part the numbers
        rows = np.loadtxt(text.translate(str.maketrans(',;"', f"{comma}  ")).splitlines(), ndmin=2)
        if (broken := rows[:, 0] % 1 != 0).any():
            raise ValueError(f"{rows[broken, 0][0]:g} is not a frame's number")
        frames = frames_spanned(rows[:, 0].astype(np.int64))
        boxes = corners(rows[:, 2:6]) - 1
        kept, score = _people(rows[:, 6:], boxes, path)
    first = min(frames[0], 1)  # some programs count from 0
    return sightings_of_frames(name, path, video, frames - first, rows[kept, 0] - first, boxes[kept], score[kept])


def _people(rest: Array, boxes: Array, path: Path) -> tuple[Array, Array]:
    """(N,) mask and scores, from the columns after the box, which programs fill in several ways.

    Most put a score first, and then -1, a place in the world, or a class. Truth has a flag, a class from 1 and the
    share that shows. Older BoxMOT has a 1, a class from 0 and the score.
    """
    count, columns = rest.shape
    score = rest[:, 0] if columns and (rest[:, 0] != -1).any() else np.ones(count)
    has_flags = columns == TRUTH_COLUMNS - 6 and np.isin(score, (0, 1)).all()
    is_whole = (rest[:, 1:] % 1 == 0).all(axis=0)
    has_classes = columns > 1 and is_whole[0] and rest[:, 1].min() >= -1 and (columns <= 3 or is_whole.all())
    classes = rest[:, 1] if has_classes else np.full(count, -1)
    is_truth = path.stem == "gt" or (has_flags and 0 not in classes)
    kept = (score != 0) & (rest[:, 2] != 0 if has_flags else True) if is_truth else np.ones(count, bool)
    score = rest[:, 2] if has_flags and not is_truth else score
    return kept & np.isin(classes, (-1, *_person_classes(classes, boxes, path))), score


def _person_classes(classes: Array, boxes: Array, path: Path) -> list[int]:
    present = [int(each) for each in np.unique(classes[classes >= 0])]
    if present and (labels := path.with_name(LABELS)).is_file():
        names = [tidy_name(line).lower() for line in unix_text(labels).strip().splitlines()]
        people = [number for number, name in enumerate(names, min(present[0], 1)) if name in PERSON_CLASSES]
        if not people and len(names) > 1:
            raise ValueError(f"no class in the {LABELS} beside it is named person")
        return people or present
    if len(present) < 2:
        return present
    person = min(present[0], 1) if path.stem == "gt" else numbered_person(classes, boxes)
    if person is None:
        raise ValueError(f"it does not say which of its classes are people. Name them in a {LABELS} beside it")
    log.warning("%s: class %d is taken to be people, and the other boxes are left out.", path, person)
    return [person]


def _described(path: Path, video: VideoInfo) -> VideoInfo:
    """What the user did not say is taken from the sequence's own description."""
    if not path.exists():
        return video
    with parsing(path, "a description of a sequence"):
        parser = configparser.ConfigParser(interpolation=None)
        try:
            parser.read_string(unix_text(path).replace('"', ""))
        except configparser.Error as error:
            raise ValueError(error.message.splitlines()[0]) from error
        about = parser["Sequence"]
        size = video.size or (int(about["imWidth"]), int(about["imHeight"]))
        return VideoInfo(video.fps or float(about["frameRate"]), size)
