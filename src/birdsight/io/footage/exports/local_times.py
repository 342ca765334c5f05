"""The local times in one camera's file names as Unix times, through the changes of daylight saving."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from birdsight.core import QUARTER_HOUR_S, Clock
from birdsight.io.footage.base import SEAM_S
from birdsight.io.footage.exports.clips import Clip
from birdsight.io.footage.exports.layouts import DAY_S

CLOSING_S = 300.0  # a recorder has written a file this long after its last frame
COLLISION_S = 60.0  # of footage that would share its times with other footage
NIGHT_S = 6 * 3600


def set_times(clips: Sequence[Clip], clock: Clock) -> list[str]:
    """Sets each one's `start_s`, and its `end_s` if its name has that. Gives what the user should know."""
    named_s = np.array([(clip.name.start_s, clip.name.end_s, clip.name.offset_s) for clip in clips], float)
    is_local, (wall_s, last_wall_s, offset_s) = np.isnan(named_s[:, 2]), named_s.T
    readings_s = np.where(is_local[:, None], clock.readings_s(wall_s), (wall_s - offset_s)[:, None])
    notes = []
    _mark_leaps([clip for clip in clips if clip.path.lower().endswith(".dav")], clock)
    for index in np.flatnonzero(readings_s[:, 0] > readings_s[:, 1]).tolist():
        later = is_local & (wall_s > wall_s[index])
        next_s = readings_s[later & (readings_s[:, 0] == readings_s[:, 1]), 0].min(initial=math.inf)
        if (header := clips[index].header) and readings_s[index, 0] + header.length_s > next_s + COLLISION_S:
            readings_s[later] = (wall_s[later] + readings_s[index, 0] - wall_s[index])[:, None]
            notes.append(
                f"{clips[index].path} is named by a time that {clock.timezone} skipped, so its recorder did not put "
                "its clock forward. The later files are taken to be in standard time too."
            )
            break
    # A name's end is on the next day if it is less. It is no help if the clocks change before it.
    lengths_s = np.where(last_wall_s < wall_s, last_wall_s + DAY_S, last_wall_s) - wall_s
    ends_s = clock.readings_s(wall_s + np.nan_to_num(lengths_s))
    is_plain = ~is_local | (np.ptp(np.c_[readings_s, ends_s - lengths_s[:, None]], axis=1) < 1)
    lengths_s[~is_plain | (lengths_s <= 0)] = np.nan
    for clip, start_s, length_s in zip(clips, readings_s[:, 0].tolist(), lengths_s.tolist(), strict=True):
        clip.start_s, clip.end_s = start_s, start_s + length_s
    is_repeated = readings_s[:, 0] < readings_s[:, 1]
    for night in np.unique(wall_s[is_repeated] // DAY_S):
        own = np.flatnonzero(is_repeated & (wall_s // DAY_S == night)).tolist()
        near = np.flatnonzero(~is_repeated & (np.abs(wall_s - wall_s[own[0]]) < NIGHT_S)).tolist()
        repeated = {clips[index]: (float(readings_s[index, 0]), float(readings_s[index, 1])) for index in own}
        if guessed := _choose_passes(repeated, [clips[index] for index in near]):
            notes.append(
                f"{guessed[0].path}{f' and {len(guessed) - 1} more' if guessed[1:] else ''} may be of either pass "
                f"through the hour that {clock.timezone} repeated, and may be placed an hour off."
            )
    return notes


def _mark_leaps(clips: Sequence[Clip], clock: Clock) -> None:
    """Dahua stamps each frame with the local time. Reading a file mends a step back, but not one forward."""
    wall_s = np.array([clip.name.start_s for clip in clips])
    is_near = np.abs(clock.readings_s(wall_s + NIGHT_S)[:, 1] - clock.readings_s(wall_s)[:, 0] - NIGHT_S) > 1
    for index in np.flatnonzero(is_near).tolist():
        quarters_s = (wall_s[index] // QUARTER_HOUR_S + np.arange(NIGHT_S // QUARTER_HOUR_S)) * QUARTER_HOUR_S
        forward_s = -np.diff(clock.readings_s(quarters_s))[:, 0].clip(max=0)
        clips[index].expect_leap(float(quarters_s[forward_s.argmax()]), float(forward_s.max()))


def _choose_passes(repeated: dict[Clip, tuple[float, float]], others: Sequence[Clip]) -> list[Clip]:
    """By when each was written, else by which files follow each other, else wherever there is room. Gives the last."""
    lengths_s = {clip: header.length_s for clip in repeated if (header := clip.header)}
    written_s = {clip: Path(clip.path).stat().st_mtime for clip in lengths_s}
    first_s = min(each[0] for each in repeated.values())
    before = max((clip for clip in others if clip.start_s < first_s), key=lambda clip: clip.start_s, default=None)
    placed_s = [(before.start_s, before.start_s + header.length_s)] if before and (header := before.header) else []
    after_s = min((clip.start_s for clip in others if clip.start_s > first_s), default=math.inf)
    # Copies made in order keep it in their dates, and a second file of one name has a longer one.
    left = sorted(lengths_s, key=lambda clip: (len(clip.path), written_s[clip]))

    def place(clip: Clip, fold: int) -> None:
        clip.start_s = repeated[clip][fold]
        placed_s.append((clip.start_s, clip.start_s + lengths_s[clip]))
        left.remove(clip)

    for clip in [*left]:
        folds = [k for k in (0, 1) if -SEAM_S <= written_s[clip] - repeated[clip][k] - lengths_s[clip] <= CLOSING_S]
        if folds:
            place(clip, folds[0])
    # Back from the morning first: a recorder that overwrites its files has kept the second pass.
    while misses_s := {clip: abs(repeated[clip][1] + lengths_s[clip] - after_s) for clip in reversed(left)}:
        if misses_s[clip := min(misses_s, key=lambda clip: misses_s[clip] // 1)] > SEAM_S:
            break
        place(clip, 1)
        after_s = clip.start_s
    reach_s = placed_s[0][1] if before and before.header else -math.inf
    while misses_s := {clip: abs(repeated[clip][0] - reach_s) for clip in left}:
        if misses_s[clip := min(misses_s, key=misses_s.__getitem__)] > SEAM_S:
            break
        place(clip, 0)
        reach_s = placed_s[-1][1]
    guessed = []
    for clip in sorted(left, key=repeated.__getitem__):
        is_free = [
            all(min(end_s, own_s + lengths_s[clip]) - max(start_s, own_s) <= SEAM_S for start_s, end_s in placed_s)
            for own_s in repeated[clip]
        ]
        guessed += [clip] if all(is_free) else []
        place(clip, int(is_free == [False, True]))
    return guessed
