"""A video recorder's export: many files of many cameras, with their start times in their names.

This file tells an export from plain videos, each of which is a camera, and says what was understood.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdsight.core import Clock, InputError
from birdsight.io.files import is_own
from birdsight.io.footage.bags import is_bag
from birdsight.io.footage.base import VIDEO_ENDINGS
from birdsight.io.footage.exports.cameras import by_camera, in_order
from birdsight.io.footage.exports.clips import Clip
from birdsight.io.footage.exports.listing import Entry, join_segments, list_videos
from birdsight.io.footage.exports.recording import Recording
from birdsight.io.names import OTHERS

MOST_NOTES = 30

Named = tuple[str | None, Path]


@dataclass(frozen=True)
class Export:
    cameras: dict[str, Recording]  # none, if the inputs are no export
    others: list[Named]  # the inputs that are no part of it
    notes: list[str]  # the files that are passed over, and what had to be guessed

    def summary(self, clock: Clock) -> str:
        lines = [f"The export has these cameras, with local times in {clock.timezone}:"] if self.cameras else []
        for name, each in self.cameras.items():
            length_s = np.diff(each.stretches_s).sum()
            cells = [f"{clock.text(each.span_s[0])} to {clock.text(each.span_s[1])}"]
            cells += [_lasting(length_s)]
            cells += [_counted(len(each), "file"), _counted(len(each.stretches_s) - 1, "gap")]
            cells += [f"{_lasting(each.overlap_s)} of overlap counted once"] if each.overlap_s else []
            lines.append(f"  {name:{max(map(len, self.cameras))}}  {', '.join(cells)}")
        more = [f"And {_counted(len(self.notes) - MOST_NOTES, 'more remark')}."] if self.notes[MOST_NOTES:] else []
        return "\n".join([*lines, *self.notes[:MOST_NOTES], *more])


def find_export(inputs: Sequence[Named], rates: Mapping[str, float], clock: Clock, insists: bool = False) -> Export:
    """With `insists`, videos that all have times in their names are one, even if each camera has only one."""
    notes: list[str] = []
    listed: dict[str | None, dict[str, Entry]] = defaultdict(dict)
    for source, (given, path) in enumerate(inputs):
        listed[given] |= {entry.clip.path: entry for entry in list_videos(path, source, rates.get(OTHERS), notes)}
    entries = [entry for own in listed.values() for entry in own.values()]
    segments = {
        entry.clip: given or name
        for given, own in listed.items()
        for name, joined in join_segments(list(own.values())).items()
        for entry in joined
    }
    found, exported = _cameras(listed, inputs, insists)
    # Of an export's folders, nothing else is used. Beside undated segments, the other videos are cameras.
    split = {entry.source for entry in entries if entry.clip in segments} - exported
    others = [each for source, each in enumerate(inputs) if source not in exported and source not in split]
    for entry in entries if exported or split else ():
        clip = entry.clip
        if entry.source in split and not clip.fault and not entry.is_below:
            others.append((segments.get(clip, inputs[entry.source][0]), Path(clip.path)))
        elif (entry.source in split or entry.source in exported) and not entry.is_timed and not is_own(Path(clip.path)):
            notes.append(f"Passed over: {clip.fault or f'{clip.path} has no start time of its own in its name.'}")
    folders = {inputs[source][1].parent for source in exported}  # a pattern such as export/* takes in all that is there
    others = [(name, path) for name, path in others if name or path.parent not in folders or _may_be_footage(path)]
    return Export(_recordings(found, rates, clock, notes) if found else {}, others, notes if exported or split else [])


def _cameras(
    listed: Mapping[str | None, Mapping[str, Entry]], inputs: Sequence[Named], insists: bool
) -> tuple[dict[str, list[Clip]], set[int]]:
    """The export's cameras and the inputs that hold them, or none."""
    found: dict[str, list[Clip]] = {}
    sources, has_layout = set[int](), False
    for given, files in listed.items():
        timed = [entry for entry in files.values() if entry.is_timed]
        plain = [entry for entry in files.values() if not entry.is_timed and not entry.clip.fault]
        if not timed or (given and (len(plain) >= len(timed) or any(inputs[e.source][1].is_file() for e in plain))):
            continue  # videos that the user has joined follow each other
        cameras = by_camera(timed, given)
        if twice := cameras.keys() & found.keys():
            raise InputError(f"Two of the inputs would be camera {min(twice)}. Give one of them another name.")
        found |= cameras
        sources |= {entry.source for entry in files.values() if cameras and (entry.is_timed or entry.clip.fault)}
        has_layout |= any(entry.is_timed and (entry.clip.name.maker or entry.is_below) for entry in timed)
    plain = [entry for files in listed.values() for entry in files.values() if not (entry.is_timed or entry.clip.fault)]
    has_series = any(len({(c.name.start_s, c.name.part) for c in clips[:64]}) > 1 for clips in found.values())
    # Named parts beside a video with no date count from 0, as that does, or their clocks would be years apart.
    is_mixed = found.keys() <= listed.keys() and any(entry.source not in sources for entry in plain)
    is_export = (has_series and not is_mixed) or ((insists or has_layout) and not plain)
    return (found, sources) if is_export else ({}, set())


def _may_be_footage(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in VIDEO_ENDINGS or is_bag(path)


def _recordings(
    found: Mapping[str, list[Clip]], rates: Mapping[str, float], clock: Clock, notes: list[str]
) -> dict[str, Recording]:
    cameras = {}
    for name, clips in sorted(found.items()):
        for clip in clips if name in rates else ():
            clip.correct_rate(rates[name])
        if recording := Recording.of(in_order(name, clips, clock, notes)):
            cameras[name] = recording
        for clip in (clip for clip in clips if clip.fault):
            notes.append(f"Passed over: {clip.fault}")
            clip.is_named = True
    if not cameras:
        raise InputError(next(clip.fault for clips in found.values() for clip in clips if clip.fault))
    return cameras


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _lasting(length_s: float) -> str:
    if length_s < 600:
        return f"{length_s:.0f} s"
    return f"{length_s / 60:.0f} min" if length_s < 3600 else f"{length_s / 3600:,.1f} h"
