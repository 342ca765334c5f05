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
    """`insists` takes every file that has a start, also one that could be a plain video."""
    notes: list[str] = []
    listed: dict[str | None, dict[str, Entry]] = defaultdict(dict)
    for source, (given, path) in enumerate(inputs):
        listed[given] |= {entry.clip.path: entry for entry in list_videos(path, source, rates.get(OTHERS), notes)}
    found: dict[str, list[Clip]] = {}
    timed, parts, is_export = list[Entry](), list[tuple[str, Entry]](), insists
    for given, entries in ((given, list(own.values())) for given, own in listed.items()):
        parts += [(given or name, entry) for name, own in join_segments(entries).items() for entry in own]
        own = [entry for entry in entries if entry.is_timed]
        plain = [entry for entry in entries if not entry.is_timed and not entry.clip.fault]
        if given and plain and (len(plain) >= len(own) or any(inputs[entry.source][1].is_file() for entry in plain)):
            continue  # the user has joined them, and they follow each other
        cameras = by_camera(own, given) if own else {}
        if twice := cameras.keys() & found.keys():
            raise InputError(f"Two of the inputs would be camera {min(twice)}. Give one of them another name.")
        own = [entry for entry in own if entry.is_timed]
        found, timed = found | cameras, timed + own + [entry for entry in entries if own and entry.clip.fault]
        is_export |= any(len({(c.name.start_s, c.name.part) for c in clips[:64]}) > 1 for clips in cameras.values())
        is_export |= not plain and any(entry.clip.name.maker for entry in own)
        is_export |= bool(own) and all(entry.is_below for entry in entries)

    # Of an export's folders, nothing else is used. Of a folder with undated segments, the rest are plain videos.
    exported = {entry.source for entry in timed} if is_export else set()
    parts = [(name, entry) for name, entry in parts if entry.source not in exported]
    split, joined = {entry.source for _, entry in parts}, {entry.clip for _, entry in parts}
    others: list[Named] = (
        [each for source, each in enumerate(inputs) if source not in exported | split]
        if exported or split
        else list(inputs)
    )
    others += [(name, Path(entry.clip.path)) for name, entry in parts if not entry.clip.fault]
    for given, files in listed.items():
        for entry in (entry for entry in files.values() if not entry.is_timed or entry.source in split):
            clip, path = entry.clip, Path(entry.clip.path)
            if entry.source in split and not clip.fault:
                others += [] if clip in joined or entry.is_below else [(given, path)]
            elif (entry.source in split or entry.source in exported) and not is_own(path):
                notes.append(f"Passed over: {clip.fault or f'{path} has no start time of its own in its name.'}")
    return Export(
        _recordings(found, rates, clock, notes) if exported else {}, others, notes if exported or split else []
    )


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
