"""Which files are one camera's, and which of them are copies, parts or a second stream.

Names decide where they can. Where they leave doubt, the pictures do.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations, count, groupby, islice, pairwise
from pathlib import Path

import numpy as np

from birdsight.core import Clock, InputError, stretches
from birdsight.io.footage.base import SEAM_S
from birdsight.io.footage.exports.clips import Clip
from birdsight.io.footage.exports.layouts import DAY_S, PHONE
from birdsight.io.footage.exports.listing import UNTIMED, Entry
from birdsight.io.footage.exports.local_times import set_times
from birdsight.io.footage.exports.recording import rough_ends_s
from birdsight.io.footage.exports.views import show_one_moment, show_other_views
from birdsight.io.names import CAMERA_WORD

FEW_FILES = 8  # so many of one name may be the videos of as many phones
MOST_COMPARED = 3  # pairs of files
SAMPLE_BYTES = 4096  # of a file's middle, to tell a copy
UNSET_CLOCK_S = 366 * DAY_S  # a few files so long before the rest were made before the clock was set


def by_camera(entries: Sequence[Entry], given: str | None) -> dict[str, list[Clip]]:
    """Of timed files. Those that prove to be plain videos, each a camera of its own, become untimed."""
    suffixes: dict[str, Counter[str]] = defaultdict(Counter)
    names = (entry.clip.name for entry in entries if entry.clip.name.suffix)
    for camera, suffix, _ in {(name.camera, name.suffix, name.start_s) for name in names}:
        suffixes[camera][suffix] += 1
    recurring = {camera for camera, counts in suffixes.items() if 2 * len(counts) <= counts.total()}
    places: dict[str, dict[tuple[str, ...], list[Clip]]] = defaultdict(lambda: defaultdict(list))
    for clip, folder, _, _ in entries:
        camera, suffix = clip.name.camera, clip.name.suffix
        if suffix and (camera in recurring or _names_a_camera(suffix)):
            camera = f"{camera}_{suffix}" if camera else suffix
        elif suffix.isdecimal():
            clip.name = clip.name._replace(part=int(suffix))
        place = folder.place[:-1] if not camera and folder.place[-1:] == (folder.camera,) else folder.place
        places[camera or folder.camera][place].append(clip)
    cameras: dict[str, list[Clip]] = {}
    for camera, own in places.items():
        merged: dict[tuple[str, ...], list[Clip]] = {}
        for place, clips in sorted(own.items()):
            if not given and _are_plain(clips):
                for clip in clips:
                    clip.name = UNTIMED
                continue
            may_join = (other for other in merged if given or clips[0].name.maker or clips[1:] or merged[other][1:])
            same = next((other for other in may_join if _are_one_camera(merged[other], clips)), place)
            merged[same] = merged.get(same, []) + clips
        depth = next(n for n in count() if len({place[::-1][:n] for place in merged}) == len(merged))
        cameras |= {"/".join((*place[::-1][:depth][::-1], camera)): clips for place, clips in merged.items()}
    if given:
        for (one, clips), (other, others) in combinations(cameras.items(), 2):
            if not _are_one_camera(clips, others):
                raise InputError(
                    f"{given}= gives one name to the cameras {one} and {other}, such as {clips[0].path} and "
                    f"{others[0].path}. Name each of them, or none."
                )
        return {given: [clip for clips in cameras.values() for clip in clips]}
    return cameras


def in_order(camera: str, clips: Sequence[Clip], clock: Clock, notes: list[str]) -> list[Clip]:
    """With their Unix times, and without those that add nothing. Files that cannot be used get their `fault`."""
    whole = sorted(
        (clip for clip in clips if not clip.fault), key=lambda clip: (clip.name.start_s, clip.size, len(clip.path))
    )
    kept = whole[:1] + [clip for earlier, clip in pairwise(whole) if not _are_copies(earlier, clip)]
    if (copies := len(whole) - len(kept)) > 0:
        notes.append(f"Copies of the files of {camera} are left out: {copies:,}.")
    main, sub = ([clip for clip in kept if clip.name.is_main == is_main] for is_main in (True, False))
    main, sub = (_one_stream(camera, each, clock, notes) for each in (main, sub))
    if main and sub:  # a second stream only fills the gaps
        covered_s = stretches.merged(np.c_[[clip.start_s for clip in main], rough_ends_s(main)], SEAM_S)
        rows = np.searchsorted(covered_s[:, 0], [clip.start_s + SEAM_S for clip in sub]) - 1
        is_covered = (rows >= 0) & (rough_ends_s(sub) <= np.r_[covered_s[:, 1], 0][rows] + SEAM_S)
        sub = [clip for clip, covered in zip(sub, is_covered, strict=True) if not covered]
    ordered = sorted(main + sub, key=lambda clip: clip.start_s)
    leaps = np.flatnonzero(np.diff([clip.start_s for clip in ordered]) > UNSET_CLOCK_S) + 1
    first = int(leaps[leaps <= len(ordered) / 2].max(initial=0))
    for clip in ordered[:first]:
        clip.fault = (
            f"{clip.path} is over a year older than its camera's other files, as if the clock had not been set."
        )
    return ordered[first:]


def _one_stream(camera: str, clips: list[Clip], clock: Clock, notes: list[str]) -> list[Clip]:
    """Of several files with one start, the parts follow each other. Of the rest, the largest is taken."""
    notes += set_times(clips, clock) if clips else []
    kept, rivals = list[Clip](), list[tuple[Clip, Clip]]()
    for _, same in groupby(sorted(clips, key=lambda c: (c.start_s, c.name.part, -c.size)), lambda clip: clip.start_s):
        if len(own := list(same)) > 1:
            own = [clip for clip in own if clip.header]
        kept += own[:1]
        for clip in own[1:]:
            if clip.name.part > kept[-1].name.part and kept[-1].header:
                clip.start_s = kept[-1].start_s + kept[-1].header.length_s
                clip.end_s = kept[-1].end_s = math.nan  # their names have the end of the last
                kept.append(clip)
            else:
                rivals.append((kept[-1], clip))
    kept.sort(key=lambda clip: clip.start_s)
    ends_s = rough_ends_s(kept).tolist() if kept else []
    overlaps = (pair for pair, end_s in zip(pairwise(kept), ends_s, strict=False) if end_s > pair[1].start_s + SEAM_S)
    pairs = [*rivals, *islice(overlaps, MOST_COMPARED)][:MOST_COMPARED]
    if pairs and all(show_other_views(*pair) for pair in pairs):
        raise InputError(
            f"{pairs[0][0].path} and {pairs[0][1].path} would both be camera {camera} at one time, but show "
            "different views. Put each camera's files in a folder of its own."
        )
    for larger, clip in rivals:
        clip.fault = f"{clip.path} has the same start as {Path(larger.path).name}, which is larger."
    return kept


def _names_a_camera(suffix: str) -> bool:
    """As opposed to a counter or an id."""
    return not re.search(r"\d", suffix) or bool(CAMERA_WORD.search(suffix.rstrip("0123456789")))


def _are_plain(clips: Sequence[Clip]) -> bool:
    """Phones that film side by side give their videos the same name, but for the time."""
    if clips[0].name.maker:
        return False
    if PHONE.match(Path(clips[0].path).name):
        return True
    by_start = {clip.name.start_s: clip for clip in clips if not clip.fault}
    firsts = [by_start[start_s] for start_s in sorted(by_start)]
    if len(firsts) < 2:
        return len({clip.name.suffix for clip in clips if clip.name.is_main}) > 1
    steps_s = np.diff([clip.name.start_s for clip in firsts])
    usual = int(np.argsort(steps_s)[(len(steps_s) - 1) // 2])
    header = firsts[usual].header
    pairs = list(islice(pairwise(firsts[usual:] + firsts[:usual]), MOST_COMPARED))
    if not header or abs(over_s := header.length_s - steps_s[usual]) <= SEAM_S:
        return False
    if over_s > 0 and steps_s[usual] <= SEAM_S:
        return True
    return (over_s > 0 or len(firsts) <= FEW_FILES) and all(show_other_views(*pair) for pair in pairs)


def _are_one_camera(ours: Sequence[Clip], theirs: Sequence[Clip]) -> bool:
    """They are if one's files end before the other's start, or if they show one view at one time."""
    ours, theirs = (sorted((c for c in each if not c.fault), key=lambda c: c.name.start_s) for each in (ours, theirs))
    if not ours or not theirs:
        return True
    ours, theirs = sorted((ours, theirs), key=lambda each: each[0].name.start_s)
    last = ours[-1].header
    if ours[-1].name.start_s + (last.length_s - min(SEAM_S, last.length_s / 2) if last else 0) < theirs[0].name.start_s:
        return True
    starts_s = [clip.name.start_s for clip in ours]
    pairs = ((ours[int(np.searchsorted(starts_s, clip.name.start_s, "right")) - 1], clip) for clip in theirs)
    found = (show_one_moment(a, b, b.name.start_s - a.name.start_s) for a, b in islice(pairs, 10 * MOST_COMPARED))
    return any(islice((each for each in found if each is not None), MOST_COMPARED))


def _are_copies(one: Clip, other: Clip) -> bool:
    def sample(clip: Clip) -> bytes:
        with suppress(OSError), Path(clip.path).open("rb") as file:
            file.seek(max(clip.size - SAMPLE_BYTES, 0) // 2)
            return file.read(SAMPLE_BYTES)
        return clip.path.encode(errors="replace")

    is_alike = (one.name.start_s, one.name.part, one.size) == (other.name.start_s, other.name.part, other.size)
    return is_alike and sample(one) == sample(other)
