"""Tracks that stay on disk, and are read one stretch at a time.

birdsight's own CSV files are in order of time, so a binary search over their bytes finds any stretch, with no index.
"""

import math
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from birdsight.core import Array, Tracks, TrackSource
from birdsight.io.files import PathLike, Scratch, atomic_file, existing_file
from birdsight.io.names import FIRST_TRACK_COLUMNS, TRACKS_HEADER
from birdsight.io.tables import is_parquet, open_table, write_pieces
from birdsight.io.tracks import TRACKS_METADATA, parse_track_lines, read_tracks, track_columns

PIECE_ROWS = 200_000
PIECE_BYTES = 50 * PIECE_ROWS
BIN_S = 10.0  # the shortest piece of a Parquet file
TAIL_BYTES = 1 << 14  # has a last line, with whatever a full disk left after it


@dataclass(frozen=True, eq=False)
class LazyTracks:
    span_s: tuple[float, float] | None
    cuts_s: Callable[[float, float], Array]  # times that cut such a stretch into pieces
    between: Callable[[float, float], Tracks]
    file: Path | None = None  # a CSV with today's columns that holds just these rows

    def pieces(self, start_s: float = -math.inf, end_s: float = math.inf) -> Iterator[Tracks]:
        cuts_s = np.unique(self.cuts_s(start_s, end_s))
        for stretch_s in pairwise([start_s, *cuts_s[(cuts_s > start_s) & (cuts_s < end_s)].tolist(), end_s]):
            if len(rows := self.between(*stretch_s)):
                yield rows


@dataclass(frozen=True, eq=False)
class TracksBetween:
    tracks: TrackSource
    start_s: float
    end_s: float

    @cached_property
    def span_s(self) -> tuple[float, float] | None:
        """Its end may be later than the last row."""
        first, whole_s = next(self.pieces(), None), self.tracks.span_s
        return None if first is None or not whole_s else (float(first.time_s[0]), min(whole_s[1], self.end_s))

    def pieces(self, start_s: float = -math.inf, end_s: float = math.inf) -> Iterator[Tracks]:
        return self.tracks.pieces(max(start_s, self.start_s), min(end_s, self.end_s))

    def between(self, start_s: float, end_s: float) -> Tracks:
        return Tracks.concatenate(self.pieces(start_s, end_s))


def mapped_tracks(tracks: TrackSource, change: Callable[[Tracks], Tracks]) -> TrackSource:
    """`change` takes each row by itself, and keeps its time."""
    if isinstance(tracks, LazyTracks):
        return replace(tracks, between=lambda start_s, end_s: change(tracks.between(start_s, end_s)), file=None)
    return change(whole_tracks(tracks))


class OrderedCsv:
    """Of birdsight's own. Its last line may be unfinished, and it is opened anew for each read."""

    def __init__(self, path: Path, scratch: Scratch | None = None) -> None:
        self._path, self._scratch = path, scratch  # which is kept until nothing reads from it

    def span_s(self) -> tuple[float, float] | None:
        with self._path.open("rb") as file:
            if math.isinf(first_s := _time_after(file, 0)):
                return None
            file.seek(max(file.seek(0, 2) - TAIL_BYTES, 0))
            return first_s, float(file.read().rsplit(b"\n", 2)[-2].partition(b",")[0])

    def cuts_s(self, start_s: float, end_s: float) -> Array:
        with self._path.open("rb") as file:
            offsets = range(_offset(file, start_s) + PIECE_BYTES, _offset(file, end_s), PIECE_BYTES)
            return np.array([_time_after(file, offset) for offset in offsets])

    def between(self, start_s: float, end_s: float) -> Tracks:
        with self._path.open("rb") as file:
            end, start = _offset(file, end_s), file.seek(_offset(file, start_s))
            return parse_track_lines(file.read(max(end - start, 0)))

    def copy_before(self, end_s: float, path: Path) -> None:
        shutil.copyfile(self._path, path)
        with path.open("rb+") as file:
            file.truncate(_offset(file, end_s))


def _time_after(file: BinaryIO, offset: int) -> float:
    """Of the first whole line that begins after that byte."""
    file.seek(offset)
    file.readline()
    line = file.readline()
    return float(line.partition(b",")[0]) if line.endswith(b"\n") else math.inf


def _offset(file: BinaryIO, time_s: float) -> int:
    """Where the first line at or after that time begins, or else where the whole lines end."""
    file.seek(bisect_left(range(file.seek(0, 2)), time_s, key=lambda offset: _time_after(file, offset)))
    file.readline()
    return file.tell()


def open_tracks(path: PathLike, timezone: str | None = None, *, is_intact: bool = False) -> TrackSource:
    """A file that `is_intact` is as birdsight wrote it. Another is read whole if it is small, or not in that form."""
    path = existing_file(path)
    if is_parquet(path):
        with open_table(path, ["time_s"]) as table:
            if len(table) > PIECE_ROWS and table.can_seek():
                first_s, last_s, rows, _ = np.vstack([bins for _, bins in table.time_bins(BIN_S)]).T
                cuts_s = first_s[np.diff(np.cumsum(rows) // PIECE_ROWS, prepend=0) > 0]
                return LazyTracks((first_s[0], last_s[-1]), lambda *_: cuts_s, lambda *s: read_tracks(path, span_s=s))
    elif is_intact or path.stat().st_size > PIECE_BYTES:
        with path.open("rb") as file:
            header, own = file.readline(TAIL_BYTES).decode(errors="replace"), OrderedCsv(path)
            if header in (TRACKS_HEADER, f"{FIRST_TRACK_COLUMNS}\n") and (is_intact or _is_ordered(file)):
                return LazyTracks(own.span_s(), own.cuts_s, own.between, path if header == TRACKS_HEADER else None)
    return read_tracks(path, timezone)


def _is_ordered(file: BinaryIO) -> bool:
    last = complex(-math.inf)
    with suppress(ValueError):
        while text := file.read(PIECE_BYTES) + file.readline():
            rows = parse_track_lines(text)
            keys = np.append(last, rows.time_s + 1j * rows.id)  # NumPy orders these by their real part first
            if not (text.endswith(b"\n") and np.isfinite(rows.xy_m).all() and (keys[1:] > keys[:-1]).all()):
                return False
            last = keys[-1]
        return True
    return False


def write_tracks(tracks: TrackSource, path: PathLike) -> None:
    if isinstance(tracks, LazyTracks) and tracks.file and not is_parquet(path):
        with atomic_file(path) as staged:
            shutil.copyfile(tracks.file, staged)
    else:
        pieces = [tracks] if isinstance(tracks, Tracks) else chain(tracks.pieces(), [Tracks.concatenate([])])
        write_pieces(map(track_columns, pieces), path, TRACKS_METADATA)


class TracksWriter:
    """A CSV that grows by pieces that come in order of time. It begins with the `earlier` rows before `end_s`.

    It lies in a `Scratch` in `folder`, for as long as anything can read it.
    """

    def __init__(self, folder: Path | None, earlier: TrackSource | None = None, end_s: float = math.inf) -> None:
        self._scratch = Scratch(folder)
        self._path = self._scratch.path / "tracks.csv"
        if isinstance(earlier, LazyTracks) and earlier.file:
            OrderedCsv(earlier.file).copy_before(end_s, self._path)
            return
        self._path.write_bytes(TRACKS_HEADER.encode())
        for rows in earlier.pieces(-math.inf, end_s) if earlier is not None else ():
            self.append(rows)

    def append(self, tracks: Tracks) -> None:
        write_tracks(tracks, piece := self._path.with_name("piece.csv"))
        with piece.open("rb") as rows, self._path.open("ab") as file:
            rows.readline()
            shutil.copyfileobj(rows, file)

    def written(self) -> LazyTracks:
        own = OrderedCsv(self._path, self._scratch)
        return LazyTracks(own.span_s(), own.cuts_s, own.between, self._path)


def whole_tracks(tracks: TrackSource) -> Tracks:
    return tracks if isinstance(tracks, Tracks) else Tracks.concatenate(tracks.pieces())
