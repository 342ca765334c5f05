"""Sightings that stay on disk, and are read one stretch at a time.

Only an index is held: when each camera has frames, and about how many boxes in each minute. Times are the cameras' own.
"""

import math
import shutil
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core import Array, InputError, Sightings, stretches
from birdsight.io.files import PathLike, Scratch, atomic_file, existing_file, is_own
from birdsight.io.sightings import (
    CLASSES,
    MAYBE_CLASSES,
    NEEDED,
    box_columns,
    read_sightings_file,
    sightings_metadata,
    sightings_of,
    with_metadata,
    write_sightings,
)
from birdsight.io.tables import Table, is_parquet, join_tables, open_table, text_chunks

SIGHTINGS, ADDED = "sightings.parquet", "added"  # a run's first sightings, and the folder of those that `add` brought
ALL_TIME = (-math.inf, math.inf)
PIECE_ROWS, CHUNK_BYTES = 100_000, 16_000_000
NUMBERS_IN_A_ROW = 75  # measured: so many of a descriptor's take as much memory as all else that a box needs
BIN_S, MINUTE_S = 2.0, 60.0
GAP_S, GAP_FRAMES = 2.5, 3  # a camera that pauses for longer than both is not recording
UNMARKED_GAP_S = 600.0  # a table with no rows for empty frames also pauses when nobody is there
NEAR_S = 10.0
LAST_FRAME_S = 1e-3  # a stretch ends so long after its last frame
NO_SIGHTINGS = Sightings.from_rows(np.empty(0, str), np.empty(0), np.empty(0), np.empty(0), np.zeros(2))


class Index(NamedTuple):
    """Of one camera."""

    stretches_s: Array
    minutes: Array  # (M, 3) the start of each, and its rows and boxes

    @classmethod
    def of(cls, bins: Array, has_empty_frames: bool) -> "Index":
        """From (B, 4) first and last times, rows and boxes, in order of time."""
        pauses_s = bins[1:, 0] - bins[:-1, 1]
        gap_s = max(GAP_S, GAP_FRAMES * float(np.quantile(pauses_s, 0.25)) if len(pauses_s) > GAP_FRAMES else 0)
        own_s = stretches.merged(bins[:, :2] + (0, LAST_FRAME_S), gap_s if has_empty_frames else UNMARKED_GAP_S)
        minutes_s, index = np.unique(bins[:, 0] // MINUTE_S * MINUTE_S, return_inverse=True)
        return cls(own_s, np.column_stack([minutes_s, *(np.bincount(index, each) for each in bins[:, 2:].T)]))

    @classmethod
    def joined(cls, parts: Sequence["Index"]) -> "Index":
        minutes = np.vstack([each.minutes for each in parts])
        return cls(
            joined_stretches_s([each.stretches_s for each in parts]), minutes[np.argsort(minutes[:, 0], kind="stable")]
        )

    def only(self, stretches_s: Array) -> "Index":
        kept_s = stretches.common(self.stretches_s, stretches_s)
        return Index(
            kept_s, self.minutes[stretches.during(stretches.merged(kept_s - (MINUTE_S, 0)), self.minutes[:, 0])]
        )


def joined_stretches_s(parts: Iterable[ArrayLike]) -> Array:
    """Of one camera's frames."""
    return stretches.merged(np.concatenate([np.ravel(each) for each in parts]), GAP_S)


def frame_bins(sightings: Sightings, name: str) -> Array:
    """For `Index.of`."""
    own = sightings.frame_camera == sightings.cameras.index(name)
    time_s, boxes = sightings.frame_time_s[own], np.diff(sightings.frame_starts)[own]
    return np.column_stack([time_s, time_s, np.maximum(boxes, 1), boxes])


@dataclass(frozen=True, eq=False)
class LazySightings:
    outline: Sightings  # with no frames: the cameras, and all that is known of them
    index: dict[str, Index]
    read: Callable[[float, float], Iterable[Sightings]]  # the frames of a stretch, in any number of parts
    files: tuple[Path, ...] = ()  # birdsight's own Parquet, which hold just these frames
    is_held: bool = False  # in memory

    @classmethod
    def of(cls, sightings: "Sightings | LazySightings") -> "LazySightings":
        if isinstance(sightings, LazySightings):
            return sightings
        is_marked = sightings.picture_motion is not None or bool((np.diff(sightings.frame_starts) == 0).any())
        index = {name: Index.of(frame_bins(sightings, name), is_marked) for name in sightings.cameras}

        def read(start_s: float, end_s: float) -> list[Sightings]:
            is_all = ((sightings.frame_time_s >= start_s) & (sightings.frame_time_s < end_s)).all()
            return [sightings if is_all else sightings.between(start_s, end_s)]

        return cls(sightings.between(0, 0), index, read, is_held=True)

    @classmethod
    def joined(cls, parts: Sequence["LazySightings"], *, once: bool = False) -> "LazySightings":
        """Other cameras or other times together. With `once`, a part gives only the times that those before it lack."""
        if len(parts) == 1:
            return parts[0]
        own, index = list(parts), dict[str, Index]()
        for place, part in enumerate(parts):
            if once:
                own[place] = part = part.without({name: each.stretches_s for name, each in index.items()})
            index |= {name: Index.joined([index[name], e]) if name in index else e for name, e in part.index.items()}
        spans_s = [(part.span_s or (0, 0), part) for part in own]

        def read(start_s: float, end_s: float) -> Iterator[Sightings]:
            for (first_s, last_s), part in spans_s:
                yield from part.read(start_s, end_s) if first_s < end_s and start_s < last_s else ()

        files = tuple(file for part in own for file in part.files) * all(each.files or not each.span_s for each in own)
        return cls(_joined_outlines([part.outline for part in parts]), dict(sorted(index.items())), read, files)

    @property
    def cameras(self) -> tuple[str, ...]:
        return self.outline.cameras

    @property
    def span_s(self) -> tuple[float, float] | None:
        """From the first frame to just after the last."""
        ends_s = np.concatenate([[], *(each.stretches_s.ravel() for each in self.index.values())])
        return (float(ends_s.min()), float(ends_s.max())) if len(ends_s) else None

    @property
    def minutes(self) -> Array:
        """Of all cameras, in order of time."""
        minutes = np.vstack([np.empty((0, 3)), *(each.minutes for each in self.index.values())])
        return minutes[np.argsort(minutes[:, 0], kind="stable")]

    @property
    def row_weight(self) -> float:
        """The memory that work on one row takes, against that of a bare box."""
        columns = self.outline.joints, self.outline.appearance, self.outline.pose_features
        return 1 + sum(math.prod(each.shape[1:]) for each in columns if each is not None) / NUMBERS_IN_A_ROW

    def stretches_s(self, name: str) -> Array:
        return self.index[name].stretches_s if name in self.index else np.empty((0, 2))

    def about(self, **changes: object) -> "LazySightings":
        """With other fields in its outline."""
        return replace(self, outline=replace(self.outline, **changes))  # type: ignore[arg-type]

    def mapped(self, change: Callable[[Sightings], Sightings]) -> "LazySightings":
        """`change` takes each frame by itself."""
        return replace(self, read=lambda *span_s: map(change, self.read(*span_s)), files=())

    def only(self, stretches_s: Mapping[str, Array]) -> "LazySightings":
        """These stretches of these cameras. All cameras stay."""

        def kept(part: Sightings) -> Sightings:
            own = (stretches.during(stretches_s.get(name, ()), part.times_of(name)) for name in part.cameras)
            return part if (keep := np.concatenate([*own])).all() else part.keep_frames(keep)

        index = {name: each.only(stretches_s.get(name, np.empty((0, 2)))) for name, each in self.index.items()}
        return replace(self.mapped(kept), index=index)

    def without(self, stretches_s: Mapping[str, Array]) -> "LazySightings":
        if not any(len(stretches.common(own_s, self.stretches_s(name))) for name, own_s in stretches_s.items()):
            return self
        return self.only({name: stretches.outside(stretches_s.get(name, ())) for name in self.cameras})

    def between(self, start_s: float, end_s: float) -> "LazySightings":
        if (start_s, end_s) == ALL_TIME:
            return self
        return self.only(dict.fromkeys(self.cameras, np.array([[start_s, end_s]])))

    def of_cameras(self, names: Collection[str]) -> "LazySightings":
        if set(self.cameras) <= set(names):
            return self
        index, chosen = {name: self.index[name] for name in self.cameras if name in names}, list(names)
        return replace(
            self.mapped(lambda s: s.of_cameras(chosen)), outline=self.outline.of_cameras(chosen), index=index
        )

    def whole(self) -> Sightings:
        own_s = stretches.merged(np.vstack([np.empty((0, 2)), *map(self.stretches_s, self.cameras)]), UNMARKED_GAP_S)
        return self._assembled([part for span_s in own_s.tolist() for part in self.read(*span_s)])

    def near(self, times_s: ArrayLike) -> Sightings:
        """The frames within some seconds of these times."""
        own_s = stretches.merged(np.reshape(times_s, (-1, 1)) + np.array([-NEAR_S, NEAR_S]))
        return self._assembled([part for span_s in own_s.tolist() for part in self.read(*span_s)])

    def pieces(self) -> Iterator[Sightings]:
        """In order of time. There is at least one."""
        return (self.between(*span_s).whole().in_order() for span_s in self.piece_spans_s())

    def piece_spans_s(self) -> list[tuple[float, float]]:
        minute_s, rows, _ = self.minutes.T
        cuts_s = np.unique(minute_s[np.diff(np.cumsum(rows) * self.row_weight // PIECE_ROWS, prepend=0) > 0]).tolist()
        return list(pairwise([-math.inf, *cuts_s, math.inf]))

    def write(self, path: PathLike) -> None:
        metadata = sightings_metadata(self.outline)
        if len(self.files) == 1 and is_parquet(path) and _metadata(self.files[0]) == metadata:
            with atomic_file(path) as staged:
                shutil.copyfile(self.files[0], staged)
        elif self.files and is_parquet(path):
            join_tables(self.files, path, metadata, self.row_weight > 1)
        else:
            pieces = iter([self.whole()]) if self.is_held else self.pieces()
            write_sightings(next(pieces), path, pieces)

    def settled(self, path: Path) -> "LazySightings":
        """Once it is written there, and what it was read from may go."""
        return self if self.is_held else replace(open_sightings(path), outline=self.outline)

    def _assembled(self, parts: Sequence[Sightings]) -> Sightings:
        outline = self.outline
        whole = (
            parts[0] if [part.cameras for part in parts] == [self.cameras] else Sightings.concatenate([outline, *parts])
        )
        known = ("clock_hints_s", "described", "lens_cues", "clock", "blind_s")
        return replace(whole, **{name: getattr(outline, name) for name in known})


def _joined_outlines(parts: Sequence[Sightings]) -> Sightings:
    """Each part's clock hints get columns of their own: they say nothing about the other parts."""
    joined = Sightings.concatenate(parts)
    columns = [
        dict(zip(part.cameras, column, strict=True))
        for part in parts
        if part.clock_hints_s is not None
        for column in part.clock_hints_s.T
    ]
    hints_s = np.array([[column.get(name, np.nan) for column in columns] for name in joined.cameras])
    hints_s = hints_s[:, np.sort(np.unique(np.nan_to_num(hints_s, nan=np.inf), axis=1, return_index=True)[1])]
    described = {camera.name: camera for part in parts for camera in part.described}
    cues = {name: each for part in parts for name, each in part.lens_cues.items()}
    names = sorted({name for part in parts for name in part.blind_s})
    blind_s = {name: joined_stretches_s(part.blind_s.get(name, ()) for part in parts) for name in names}
    known = {"described": tuple(described.values()), "lens_cues": cues, "blind_s": blind_s}
    return replace(joined, clock_hints_s=hints_s if columns else None, **known)  # type: ignore[arg-type]


def added_files(path: Path) -> list[Path]:
    """Those that belong with a run's sightings, in the order in which they came."""
    files = (path.parent / ADDED).glob("*.parquet") if path.name == SIGHTINGS else ()
    return sorted((file for file in files if file.stem.isdecimal()), key=lambda file: int(file.stem))


def open_sightings(path: PathLike, timezone: str | None = None, start_s: float = -math.inf) -> LazySightings:
    """With any that were added to it. Frames before `start_s` may be left out, to save time."""
    path = existing_file(path)
    parts = [_opened(file, timezone, start_s) for file in (path, *added_files(path))]
    return LazySightings.joined(parts, once=True)


def read_sightings(path: PathLike, timezone: str | None = None) -> Sightings:
    return open_sightings(path, timezone).whole()


def _opened(path: Path, timezone: str | None, start_s: float) -> LazySightings:
    if is_parquet(path):
        with open_table(path, NEEDED, span_s=(start_s, math.inf) if start_s > -math.inf else None) as table:
            if (table.span_s or len(table) > PIECE_ROWS / 4) and _has_only_people(table) and table.can_seek():
                return _indexed(table)
    elif path.stat().st_size > 2 * CHUNK_BYTES:
        with suppress(InputError):  # the whole file may settle what a part leaves open, and gives errors their lines
            return _by_chunks(path, timezone)
    return LazySightings.of(read_sightings_file(path, timezone))


def _has_only_people(table: Table) -> bool:
    """Which class is people cannot be told from a part of a table."""
    return not {*CLASSES, *MAYBE_CLASSES} & set(table.names)


def _indexed(table: Table) -> LazySightings:
    path, corner, blocks = table.path, box_columns(table)[0], dict[str, list[Index]]()
    is_marked = "picture_motion" in table.names or table.has_blanks(corner)
    for name, bins in table.time_bins(BIN_S, "camera", corner):
        blocks.setdefault(name, []).append(Index.of(bins, is_marked))
    index = {name: Index.joined(own) for name, own in sorted(blocks.items())}
    index = {
        n: e._replace(stretches_s=stretches.merged(e.stretches_s, UNMARKED_GAP_S * (not is_marked)))
        for n, e in index.items()
    }

    def read(start_s: float, end_s: float) -> Iterator[Sightings]:
        with open_table(path, NEEDED, span_s=(start_s, end_s)) as rows:
            found = [sightings_of(rows)] if len(rows) else []
        return iter(found)

    # A frame of each camera gives its size, and shows early what is wrong with the table's form.
    firsts_s = np.array([each.stretches_s[0, 0] for each in index.values()])[:, None] + (0, LAST_FRAME_S)
    frames = [part for span_s in stretches.merged(firsts_s, MINUTE_S).tolist() for part in read(*span_s)]
    outline = Sightings.concatenate(frames).between(0, 0) if frames else NO_SIGHTINGS
    is_copyable = not table.span_s and is_own(path)
    return LazySightings(with_metadata(outline, table), index, read, (path,) * is_copyable)


def _by_chunks(path: Path, timezone: str | None) -> LazySightings:
    """A large text table becomes Parquet first, in a folder that lasts as long as the result."""
    scratch = Scratch()

    def parts() -> Iterator[Sightings]:
        for chunk in text_chunks(path, NEEDED, scratch.path / "chunk.csv", CHUNK_BYTES):
            with open_table(chunk, NEEDED, timezone) as table:
                if not _has_only_people(table):
                    raise InputError(f"{path} has classes.")
                yield sightings_of(table)

    write_sightings(next(found := parts()), scratch.path / SIGHTINGS, found)
    opened = _opened(scratch.path / SIGHTINGS, None, -math.inf)
    weakref.finalize(opened.read, id, scratch)  # holds the folder for as long as anything can read from it
    return opened


def _metadata(path: Path) -> dict[str, str]:
    with open_table(path, NEEDED) as table:
        return table.metadata()
