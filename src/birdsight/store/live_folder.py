"""A live map's folder. Anybody may read it, or pin it, while `live` writes.

Its tracks, its moving cameras' paths and the times at which each camera ran are append-only CSV files, partitioned by
the hour. The map's frame may move, and frames.json lists each move. A partition's name says how many it has had, and
readers make the rest. So a move is one small write, and none is ever half made.
"""

import csv
import json
import logging
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from pydantic import Field

from birdsight import io
from birdsight.core import (
    Array,
    InputError,
    Move,
    Rig,
    Sim2,
    Tracks,
    landmarks,
    moved_pose,
    stretches,
)
from birdsight.io import (
    CAMERAS_HEADER,
    DATE_FORMAT,
    SIGNATURE,
    TRACKS_HEADER,
    Document,
    PoseRow,
    dated,
    parse_path_lines,
    parse_track_lines,
    path_lines,
    read_document,
    track_lines,
    write_document,
)
from birdsight.store.frames import FrameMove, total

log = logging.getLogger(__name__)

PARTITION_S = 3600  # a partition ends on the hour
PARTITION_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ)(?:\.frame(\d+))?\.csv")

MANIFEST, FRAMES, RIG, TRACKS, CAMERAS = "live.json", "frames.json", "rig.json", "tracks", "cameras"
RECORDED, RECORDED_HEADER = "recorded", "from_s,to_s,cameras\n"
VERSION = 1
ALL_TIME = (-math.inf, math.inf)
EARLY_S = 60.0  # a partition's first rows may be of frames from before it was begun
DISORDER_S = 5.0  # the most that a row may lie behind the one before it
PROBE_BYTES = 8192  # more than the last block of a file can have left
NOTICING_S = 5.0  # for a running map to see that it is pinned

Value = TypeVar("Value")


class Partition(NamedTuple):
    folder: Path
    start_s: int
    frame: int  # how many times the map had been moved when its rows were written

    @property
    def path(self) -> Path:
        return self.folder / f"{dated(self.start_s)}{f'.frame{self.frame}' if self.frame else ''}.csv"

    @property
    def end_s(self) -> int:
        return (self.start_s // PARTITION_S + 1) * PARTITION_S

    def whole_lines(self) -> bytes:
        """Without the header, or a last line that is still being written or that a power cut broke."""
        text = self.path.read_bytes()
        return text[text.find(b"\n") + 1 : text.rfind(b"\n") + 1]

    def tracks_after(self, offset: int, most_bytes: int, moves: Sequence[FrameMove]) -> tuple[Tracks, int]:
        """Some more of its rows, and the offset at which those end."""
        with self.path.open("rb") as file, self.parsing():
            start = file.seek(offset) if offset else len(file.readline())
            text = file.read(most_bytes)
            text = text[: text.rfind(b"\n") + 1]
            return total(moves[self.frame :]).tracks(parse_track_lines(text)), start + len(text) if text else offset

    def tracks(self, moves: Sequence[FrameMove]) -> Tracks:
        """In the frame that all these moves lead to, as `poses` are too."""
        with self.parsing():
            return total(moves[self.frame :]).tracks(parse_track_lines(self.whole_lines()))

    def span_s(self) -> tuple[float, float] | None:
        with suppress(FileNotFoundError), self.parsing():
            return io.OrderedCsv(self.path).span_s()
        return None

    def running(self) -> list[tuple[float, float, list[str]]]:
        with self.parsing():
            lines = csv.reader(self.whole_lines().decode().splitlines())
            return [(float(start_s), float(end_s), json.loads(names)) for start_s, end_s, names in lines]

    def poses(self, moves: Sequence[FrameMove]) -> list[PoseRow]:
        move = total(moves[self.frame :])
        with self.parsing():
            rows = parse_path_lines(self.whole_lines())
            return [(time_s, name, pose if pose is None else moved_pose(pose, *move)) for time_s, name, pose in rows]

    def rewrite(self, moves: Sequence[FrameMove]) -> None:
        is_tracks = self.folder.name == TRACKS
        lines = track_lines(self.tracks(moves)) if is_tracks else path_lines(self.poses(moves))
        io.write_text((TRACKS_HEADER if is_tracks else CAMERAS_HEADER) + lines, self._replace(frame=len(moves)).path)
        for frame in range(len(moves)):
            self._replace(frame=frame).path.unlink(missing_ok=True)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, csv.Error) as error:
            cause = str(error).rstrip(".")
            raise InputError(f"{self.path} is damaged: {cause}. Mend it, or move it out of the folder.") from error


def partitions(folder: Path) -> list[Partition]:
    """By time. Of a partition that a pin is rewriting, only the newer."""
    found = []
    for match in filter(None, (PARTITION_NAME.fullmatch(path.name) for path in folder.glob("*.csv"))):
        start_s = round(datetime.strptime(match[1], DATE_FORMAT).replace(tzinfo=UTC).timestamp())
        found.append(Partition(folder, start_s, int(match[2] or 0)))
    return list({partition.start_s: partition for partition in sorted(found)}.values())


class Manifest(Document):
    """live.json."""

    format: Literal["birdsight.live"] = "birdsight.live"
    version: int = Field(default=VERSION, le=VERSION)
    origin: str = SIGNATURE
    last_id: int = 0  # nobody has a higher one
    given_rig: str = ""  # a digest of the one that rig.json stems from
    inputs: list[str] = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)


class _FrameMoves(Document):
    origin: str
    moves: list[FrameMove]


class PartitionWriter:
    """Each `append` is one write to the system, so a process that is killed loses nothing. It never raises."""

    def __init__(self, folder: Path, header: str) -> None:
        self._folder, self._header = folder, header
        self._open: tuple[Partition, FileIO] | None = None
        self.fault = ""  # why it cannot write

    def append(self, lines: str, time_s: float, frame: int) -> None:
        try:
            if self._open and (time_s >= self._open[0].end_s or frame != self._open[0].frame):
                self.close()
            self._open = self._open or self._begin(time_s, frame)
            if lines or not self._open[1].tell():
                self._write(self._open[1], lines)
            elif self.fault:
                self._probe(self._open[1])
        except OSError as error:
            if not self.fault:
                log.warning("%s cannot be written: %s. The map goes on, unrecorded.", self._folder, error.strerror)
            self.fault = f"Tracks are not being recorded: {error.strerror}."

    def close(self) -> None:
        if self._open:
            (partition, file), self._open = self._open, None
            with suppress(OSError), file:
                os.fsync(file.fileno())
            with suppress(OSError):
                if partition.path.stat().st_size <= len(self._header):
                    partition.path.unlink()

    def _begin(self, time_s: float, frame: int) -> tuple[Partition, FileIO]:
        self._folder.mkdir(exist_ok=True)
        start_s = math.floor(time_s)
        while any(self._folder.glob(f"{dated(start_s)}*")):
            start_s += 1
        partition = Partition(self._folder, start_s, frame)
        return partition, FileIO(partition.path, "x")

    def _write(self, file: FileIO, lines: str) -> None:
        before = file.tell()
        rest = memoryview((lines if before else self._header + lines).encode())
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:  # a full disk takes part of a line
            file.truncate(file.seek(before))
            raise
        if self.fault and lines:
            self.fault = ""
            log.warning("%s is being written again.", self._folder)

    def _probe(self, file: FileIO) -> None:
        """With nobody to record, a line that never ends shows whether there is room again. Readers skip it."""
        before = file.tell()
        try:
            self._write(file, " " * PROBE_BYTES)
        finally:
            file.truncate(file.seek(before))


def is_live(path: Path) -> bool:
    return (path / MANIFEST).is_file()


class LiveFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.running = FileLock(path / ".running.lock", thread_local=False)
        self.moving = FileLock(path / ".frames.lock")  # held to change rig.json or frames.json

    def manifest(self) -> Manifest:
        return (
            read_document(self.path / MANIFEST, Manifest, "a live map's description")
            if is_live(self.path)
            else Manifest()
        )

    def write_manifest(self, manifest: Manifest) -> None:
        write_document(Manifest(**manifest.model_dump()), self.path / MANIFEST)

    def moves(self) -> list[FrameMove]:
        path = self.path / FRAMES
        return read_document(path, _FrameMoves, "a list of a map's moves").moves if path.exists() else []

    def state(self) -> tuple[Rig | None, list[FrameMove]]:
        """The rig in the present frame, and the moves that led there."""
        rig = io.read_rig(self.path / RIG) if (self.path / RIG).exists() else None
        moves = self.moves()
        is_behind = rig and moves and rig.placed and landmarks(rig) == moves[-1].landmarks_before
        return moves[-1].rig(rig) if rig and is_behind else rig, moves

    def add_move(self, move: Sim2, **about: Any) -> None:
        """`about` has the other fields of a `FrameMove`."""
        with self.moving:
            rig, moves = self.state()
            entry = FrameMove.of(move, rig or Rig(()), **about)
            write_document(_FrameMoves(origin=SIGNATURE, moves=[*moves, entry]), self.path / FRAMES)
            if rig:
                io.write_rig(entry.rig(rig), self.path / RIG)

    def rig(self, span_s: tuple[float, float] = ALL_TIME) -> tuple[Rig, list[FrameMove]]:
        """As `state`, and moving cameras have their paths in that stretch."""
        while True:
            rig, moves = self.state()
            paths = _overlapping(partitions(self.path / CAMERAS), span_s)
            with suppress(FileNotFoundError):  # a pin has just rewritten it
                rig = _with_paths(rig or Rig(()), (row for each in paths for row in each.poses(moves)), span_s)
                if len(self.moves()) == len(moves):
                    return rig, moves

    def tracks(self, frame: int | None = None) -> io.LazyTracks:
        """Those that are there now, as they were after so many moves; by default, after all."""
        listed, moves = partitions(self.path / TRACKS), self.moves()
        frame = len(moves) if frame is None else frame

        def of_each(read: Callable[[Partition], Value], span_s: tuple[float, float]) -> Iterator[Value]:
            nonlocal listed, moves
            for partition in _overlapping(listed, span_s):
                if not partition.path.exists():  # a pin has rewritten it, or it has grown too old to keep
                    listed, moves = partitions(self.path / TRACKS), self.moves()
                    partition = next((each for each in listed if each.start_s == partition.start_s), partition)
                with suppress(FileNotFoundError), partition.parsing():
                    yield read(partition)

        def between(start_s: float, end_s: float) -> Tracks:
            def read(partition: Partition) -> Tracks:
                rows = io.OrderedCsv(partition.path).between(start_s - DISORDER_S, end_s + DISORDER_S)
                move = total(moves[partition.frame : frame]) @ total(moves[frame : partition.frame]).inverse
                return move.tracks(rows.between(start_s, end_s))

            return Tracks.concatenate(of_each(read, (start_s, end_s))).in_order()

        def cuts_s(*span_s: float) -> Array:
            own = of_each(
                lambda each: [each.start_s, *io.OrderedCsv(each.path).cuts_s(*span_s)], (span_s[0], span_s[1])
            )
            return np.concatenate([[], *own])

        first_s, last_s = (next(filter(None, map(Partition.span_s, own)), None) for own in (listed, listed[::-1]))
        return io.LazyTracks(first_s and last_s and (first_s[0], last_s[1]), cuts_s, between)

    def recorded(self) -> dict[str, Array]:
        """When each camera was running. Before that was noted, all count as running from a partition's first row on."""
        rows = [row for each in partitions(self.path / RECORDED) for row in each.running()]
        noted_s = min((start_s for start_s, *_ in rows), default=math.inf)
        unnoted = [each.span_s() for each in partitions(self.path / TRACKS) if each.start_s < noted_s - EARLY_S]
        found = {name: [each for each in unnoted if each] for name in (self.state()[0] or Rig(())).names}
        for start_s, end_s, names in rows:
            for name in names:
                found.setdefault(name, []).append((start_s, end_s))
        return {name: stretches.merged(own) for name, own in found.items()}

    @contextmanager
    def pinning(self) -> Iterator[None]:
        """For a block that adds a move. Then the finished tables are rewritten, for those who read them directly."""
        with FileLock(self.path / ".pinning.lock"):
            yield
            moves, end_s = self.moves(), time.monotonic() + NOTICING_S
            while self._is_running() and all(each.frame < len(moves) for each in partitions(self.path / TRACKS)):
                if time.monotonic() > end_s:
                    return
                time.sleep(0.05)
            for partition in partitions(self.path / TRACKS) + partitions(self.path / CAMERAS):
                with suppress(FileNotFoundError):  # it has just grown too old to keep
                    if partition.frame < len(moves):
                        partition.rewrite(moves)

    def _is_running(self) -> bool:
        try:
            with FileLock(self.running.lock_file, timeout=0):
                return False
        except Timeout:
            return True


def check_not_live(folder: Path) -> None:
    if is_live(folder):
        raise InputError(f"{folder} is a live map's folder. Choose another --out.")


def running_line(start_s: float, end_s: float, cameras: Sequence[str]) -> str:
    names = json.dumps(cameras).replace('"', '""')
    return f'{start_s:.3f},{end_s:.3f},"{names}"\n'


def _overlapping(listed: Sequence[Partition], span_s: tuple[float, float]) -> list[Partition]:
    return [each for each in listed if each.start_s - EARLY_S < span_s[1] and each.end_s > span_s[0]]


def _with_paths(rig: Rig, rows: Iterable[PoseRow], span_s: tuple[float, float]) -> Rig:
    paths: dict[str, list[Move]] = defaultdict(list)
    for time_s, name, pose in rows:
        if span_s[0] <= time_s < span_s[1]:
            # Older folders do not guard a name that starts with an apostrophe, so reading has taken its own.
            paths[name if name in rig.names else f"'{name}"].append(Move(time_s, pose))
    cameras = []
    for camera in rig.cameras:
        if path := sorted(paths[camera.name], key=lambda step: step.time_s):
            first = next((step.world_from_camera for step in path if step.world_from_camera is not None), None)
            camera = replace(camera, world_from_camera=first, moves=tuple(path))
        cameras.append(camera)
    return replace(rig, cameras=tuple(cameras))
