"""Each shape's totals over all that a live folder holds, counted on a thread of its own from the rows as they come.

They are the rows that `stats` reads, so the two agree, whatever was restarted, renamed or drawn later.
"""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Event, Thread
from typing import Any

from birdsight.analytics import Shapes, Totals
from birdsight.core import InputError, Marks, Sim2
from birdsight.store import TRACKS, FrameMove, LiveFolder, Partition, is_live, partitions

log = logging.getLogger(__name__)

EVERY_S = 0.25
SHARES = 0.5, 0.1  # of the time, at most: while it reads the past, and afterwards
CHUNK_BYTES, MOST_CHUNKS = 1 << 18, 16  # parsing a chunk holds up the map's threads


class _Reading:
    """One pass through the folder. Its shapes go by their level and geometry, which a new name does not change."""

    def __init__(self, shapes: Shapes, frame: int) -> None:
        self.keys, self._frame, self.totals = set(shapes), frame, Totals(shapes)
        self.since_s = math.inf
        self._offsets: dict[Partition, int] = {}

    def has_moved(self, frames: dict[int, int], frame: int) -> bool:
        """Whether the map has, or a partition that it has read has been rewritten in another frame."""
        return frame != self._frame or any(frames.get(p.start_s, p.frame) != p.frame for p in self._offsets)

    def holds(self, found: Sequence[Partition]) -> bool:
        """Not once a partition that it has counted is deleted."""
        return {partition for partition, offset in self._offsets.items() if offset} <= set(found)

    def advance(self, found: Sequence[Partition], moves: Sequence[FrameMove]) -> bool:
        """Whether it has reached the end."""
        chunks = 0
        for partition in found:
            self.since_s = min(self.since_s, partition.start_s)
            while (offset := self._offsets.get(partition, 0)) < partition.path.stat().st_size:
                tracks, self._offsets[partition] = partition.tracks_after(offset, CHUNK_BYTES, moves)
                if self._offsets[partition] == offset:
                    break
                self.since_s = float(tracks.time_s.min(initial=self.since_s))
                self.totals.update(tracks)
                if (chunks := chunks + 1) == MOST_CHUNKS:
                    return False
        return True


class FolderTotals:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and LiveFolder(folder)
        self._keys: dict[str, str] = {}
        self._wanted: tuple[Shapes, Marks] = Shapes(), {}
        self._figures: dict[str, dict[str, Any]] = {}
        self._shown: _Reading | None = None
        self._next: _Reading | None = None  # takes over when it has caught up
        self._closed = Event()
        self._thread = Thread(target=self._run, name="totals", daemon=True)
        self._thread.start()

    def watch(self, shapes: Shapes, marks: Marks) -> None:
        self._keys = keys = {name: f"{shapes.levels[name]} {shape.wkb_hex}" for name, shape in shapes.items()}
        levels = {keys[name]: level for name, level in shapes.levels.items()}
        self._wanted = Shapes({keys[name]: shape for name, shape in shapes.items()}, levels), marks

    def figures(self) -> dict[str, dict[str, Any]]:
        """By name, for those that have been counted."""
        figures = self._figures
        return {name: figures[key] for name, key in self._keys.items() if key in figures}

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        fault, wait_s = "", 0.0
        while self._folder and not self._closed.wait(wait_s):
            started_s, is_behind = time.thread_time(), False
            try:
                is_behind = is_live(self._folder.path) and self._step(self._folder)
            except FileNotFoundError:  # a pin has just rewritten it, which the next step sees
                pass
            except (InputError, OSError) as error:
                if str(error) != fault:
                    log.warning("There are no totals. %s", error)
                self._figures, fault = {}, str(error)
            rest_s = (time.thread_time() - started_s) * (1 / SHARES[not is_behind] - 1)
            wait_s = rest_s if is_behind else max(rest_s, EVERY_S)

    def _step(self, folder: LiveFolder) -> bool:
        """Whether there is more to read."""
        (shapes, marks), found, moves = self._wanted, partitions(folder.path / TRACKS), folder.moves()
        frames = {partition.start_s: partition.frame for partition in found}
        if any(each and each.has_moved(frames, len(moves)) for each in (self._shown, self._next)):
            self._shown, self._next, self._figures = None, None, {}
        if not shapes or (marks and moves and moves[-1].landmarks_before == marks and moves[-1].move != Sim2()):
            return False  # the shapes have yet to follow a pin
        latest = self._next or self._shown
        if not (latest and latest.holds(found) and latest.keys >= shapes.keys()):
            self._next = _Reading(shapes, len(moves))
        if self._next and self._next.advance(found, moves):
            self._shown, self._next = self._next, None
        if shown := self._shown:
            shown.advance(found, moves)
            since = {"since_s": shown.since_s if found else None}
            self._figures = {key: since | figures for key, figures in shown.totals.figures().items()}
        return self._next is not None
