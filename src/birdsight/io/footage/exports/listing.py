"""The video files under a user's path, each with what its name, its folders and its metadata say of it."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from birdsight.io.footage.bags import BAG_ENDINGS
from birdsight.io.footage.base import PICTURE_ENDINGS, SEAM_S, VIDEO_ENDINGS
from birdsight.io.footage.exports.clips import Clip, axis_name, hikvision_start_s
from birdsight.io.footage.exports.layouts import Folder, Name, counted, read_folder, read_name, with_channel

NOT_FOOTAGE = re.compile(r"(?i)[.@#$].*|previews?|thumb(nail)?s?|lost\+found|system volume information")
RUN_FILES = {"run.json", "live.json"}
UNFINISHED = re.compile(r"(_|\.part|\.partial|\.tmp|\.crdownload)$")  # after a video's ending
UNTIMED = Name("", math.nan)


class Entry(NamedTuple):
    clip: Clip
    folder: Folder
    source: int  # which of the user's inputs it is from
    is_below: bool  # whether it lies in a folder of the user's folder

    @property
    def is_timed(self) -> bool:
        return not math.isnan(self.clip.name.start_s)


def list_videos(path: Path, source: int, fps: float | None, notes: list[str]) -> list[Entry]:
    """Those of the folders below too, unless the folder's own are plain videos, or it has bags or pictures instead."""
    path = Path(os.path.abspath(path))  # noqa: PTH100  A link keeps its own name, which may be the camera's.
    if not path.is_dir():
        is_video = path.is_file() and _ending(path.name) in VIDEO_ENDINGS
        folder = read_folder(path.parent)
        return [Entry(_clip(str(path), path.stat().st_size, folder, fps), folder, source, False)] if is_video else []
    entries, has_others = list[Entry](), False
    for inner, files in _walk(path, set(), notes):
        folder, is_below = read_folder(inner), inner != path
        endings = [_ending(file.name) for file in files]
        videos = (file for file, ending in zip(files, endings, strict=True) if ending in VIDEO_ENDINGS)
        clips = [_clip(file.path, file.stat().st_size if file.is_file() else 0, folder, fps) for file in videos]
        folder = with_channel(folder, inner, [clip.name for clip in clips])
        entries += [Entry(clip, folder, source, is_below) for clip in clips]
        has_others |= path in (inner, inner.parent) and not (PICTURE_ENDINGS | BAG_ENDINGS).isdisjoint(endings)
        if entries and not is_below and not any(entry.is_timed for entry in entries):
            break
    is_stray = has_others and sum(entry.is_timed for entry in entries) < 2 and all(each.is_below for each in entries)
    return [] if is_stray else entries


def join_segments(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Finds FFmpeg's numbered segments, which unlike numbered cameras follow each other.

    Those that state their starts get them. Those whose timestamps only run on are given back, by their camera.
    """
    series: dict[tuple[Path, str], list[tuple[int, Entry]]] = defaultdict(list)
    for entry in entries:
        if not entry.is_timed and (found := counted((path := Path(entry.clip.path)).name)):
            series[path.parent, found[0]].append((found[1], entry))
    undated: dict[str, list[Entry]] = {}
    for (_, camera), numbered in series.items():
        own = [entry for _, entry in sorted(numbered, key=lambda each: each[0])]
        largest = {number: entry.clip for number, entry in sorted(numbered, key=lambda e: (e[0], e[1].clip.size))}
        headers = (header for clip in largest.values() if len(largest) > 1 and (header := clip.header))
        stated_s, running_s = [], []  # the gaps between them, by each
        for one, other in pairwise(headers):
            first, second = sorted((one, other), key=lambda each: each.stated_s)  # a counter may wrap round
            stated_s.append(second.stated_s - first.stated_s - first.length_s if one.by_ffmpeg else math.nan)
            running_s.append(other.zero_s - one.zero_s - one.length_s)
            if not any(gap_s >= -min(SEAM_S, one.length_s / 2) for gap_s in (stated_s[-1], running_s[-1])):
                stated_s = running_s = []
                break
        if all(gap_s >= -SEAM_S for gap_s in stated_s) and (stated_s[1:] or min(stated_s, default=math.inf) <= SEAM_S):
            for clip in (entry.clip for entry in own):
                clip.name = Name(camera, clip.header.stated_s, 0.0, maker="FFmpeg") if clip.header else clip.name
        elif min(running_s, default=math.inf) <= SEAM_S and min(running_s) >= -SEAM_S:
            name = camera or own[0].folder.camera
            undated[f"{own[0].folder.camera}/{name}" if name in undated else name] = own
    return undated


def _clip(path: str, size: int, folder: Folder, fps: float | None) -> Clip:
    file = path.rpartition(os.sep)[2]
    name = read_name(folder, whole := UNFINISHED.sub("", file)) or UNTIMED
    clip = Clip(path, size, name, fps=(fps, None))
    if whole != file or not size:
        clip.fault = f"{path} is {'empty' if whole == file else 'still being written'}."
    elif name.maker == "Axis":
        clip.name = axis_name(Path(path), name._replace(camera=name.camera or folder.camera))
    elif name.maker == "Frigate export":  # its name is in the zone of Frigate's container, whatever that is
        if clip.header and not math.isnan(clip.header.stated_s):
            clip.name = name._replace(
                start_s=clip.header.stated_s, end_s=name.end_s - name.start_s + clip.header.stated_s, offset_s=0.0
            )
    elif name.maker == "Hikvision" and (math.isnan(name.start_s) or name.part or name.precision_s < 1):
        if not math.isnan(start_s := hikvision_start_s(Path(path))):  # the web page names a file by when it saved it
            clip.name = name._replace(start_s=start_s, end_s=math.nan, precision_s=0.0, part=0)
    elif name.maker and math.isnan(name.start_s) and clip.header and clip.header.has_wall_clock:
        clip.name = name._replace(start_s=clip.header.inner_s)
    return clip


def _walk(folder: Path, seen: set[Path], notes: list[str]) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    try:
        with os.scandir(folder) as found:
            listed = sorted((each for each in found if not each.name.startswith(".")), key=lambda each: each.name)
    except OSError as error:
        notes.append(f"Passed over: {folder} cannot be read: {error.strerror}.")
        return
    names = {each.name for each in listed}
    if (real := folder.resolve()) in seen or (seen and names & RUN_FILES):
        return
    seen.add(real)
    yield folder, [each for each in listed if not each.is_dir()]
    copies = ("clips", "exports") if {"recordings", "clips"} <= names else ()  # Frigate makes them of its recordings
    for each in listed:
        if each.is_dir() and not NOT_FOOTAGE.fullmatch(each.name) and each.name not in copies:
            yield from _walk(Path(each.path), seen, notes)


def _ending(file: str) -> str:
    return "." + UNFINISHED.sub("", file).rpartition(".")[2].lower()
