"""A live map's folder. Anybody may read it, or pin it, while `live` writes.

The map's frame may move, and frames.json lists each move. A table's name says how many it has had, and readers make the
rest. So a move is one small write, and none is ever half made.
Moving cameras' paths in a live map's folder.
"""

import csv
import logging
import math
import os
import re
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO, FileIO, StringIO
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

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
    pose_angles,
    pose_from_angles,
)
from birdsight.io import (
    CAMERAS_HEADER,
    DATE_FORMAT,
    FORMULA,
    SIGNATURE,
    TRACKS_HEADER,
    Document,
    dated,
    read_document,
    track_lines,
    tracks_of,
    write_document,
)
from birdsight.store.frames import FrameMove, total

log = logging.getLogger(__name__)

PARTITION_S = 3600  # a page ends on the hour
_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ)(?:\.frame(\d+))?\.csv")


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


def partitions(folder: Path) -> list[Partition]:
    """By time. Of a page that a pin is rewriting, only the newer."""
    found = []
    for match in filter(None, (_NAME.fullmatch(path.name) for path in folder.glob("*.csv"))):
        start_s = round(datetime.strptime(match[1], DATE_FORMAT).replace(tzinfo=UTC).timestamp())
        found.append(Partition(folder, start_s, int(match[2] or 0)))
    return list({page.start_s: page for page in sorted(found)}.values())


def read_partition(page: Partition) -> Tracks:
    text = page.whole_lines().replace(b",,", b",nan,").replace(b",\n", b",nan\n")
    try:
        with warnings.catch_warnings(action="ignore"):  # that it is empty
            rows: Array = np.loadtxt(BytesIO(text), delimiter=",", ndmin=2, usecols=range(6)).reshape(-1, 6)
    except ValueError as error:
        raise InputError(f"{page.path} is damaged: {error} Mend it, or move it out of the folder.") from error
    return tracks_of(rows)


class PartitionWriter:
    """Each `append` is one write to the system, so a process that is killed loses nothing. It never raises."""

    def __init__(self, folder: Path, header: str) -> None:
        self._folder, self._header = folder, header
        self._open: tuple[Partition, FileIO] | None = None
        self._failing = False

    def append(self, lines: str, time_s: float, frame: int) -> None:
        try:
            if self._open and (time_s >= self._open[0].end_s or frame != self._open[0].frame):
                self.close()
            self._open = self._open or self._begin(time_s, frame)
            if lines or not self._open[1].tell():
                self._write(self._open[1], lines)
        except OSError as error:
            if not self._failing:
                log.warning("%s cannot be written: %s. The map goes on, unrecorded.", self._folder, error.strerror)
            self._failing = True

    def close(self) -> None:
        if self._open:
            (page, file), self._open = self._open, None
            with suppress(OSError), file:
                os.fsync(file.fileno())
            with suppress(OSError):
                if page.path.stat().st_size <= len(self._header):
                    page.path.unlink()

    def _begin(self, time_s: float, frame: int) -> tuple[Partition, FileIO]:
        self._folder.mkdir(exist_ok=True)
        start_s = math.floor(time_s)
        while any(self._folder.glob(f"{dated(start_s)}*")):
            start_s += 1
        page = Partition(self._folder, start_s, frame)
        return page, FileIO(page.path, "x")

    def _write(self, file: FileIO, lines: str) -> None:
        before = file.tell()
        rest = memoryview((lines if before else self._header + lines).encode())
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:  # a full disk takes part of a line
            file.truncate(file.seek(before))
            raise
        if self._failing and lines:
            self._failing = False
            log.warning("%s is being written again.", self._folder)


Row: TypeAlias = tuple[float, str, Array | None]  # a time, a camera and its pose


def path_lines(rows: Iterable[Row]) -> str:
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for time_s, name, pose in rows:
        cells = [""] * 6
        if pose is not None:
            (x, y, z), (heading, pitch, roll) = pose[:3, 3], pose_angles(pose)
            cells = [f"{value:z.3f}" for value in (x, y, heading, z, pitch, roll)]
        writer.writerow([f"{time_s:.3f}", name if name.startswith("'") else FORMULA.sub("'", name), *cells])
    return text.getvalue()


def moved_lines(page: Partition, move: Sim2) -> str:
    return path_lines(_rows(page, move))


def with_paths(rig: Rig, paged: Sequence[tuple[Partition, Sim2]], span_s: tuple[float, float]) -> Rig:
    paths: dict[str, list[Move]] = defaultdict(list)
    for page, move in paged:
        for time_s, name, pose in _rows(page, move):
            if span_s[0] <= time_s < span_s[1]:
                paths[name if name in rig.names else name.removeprefix("'")].append(Move(time_s, pose))
    cameras = []
    for camera in rig.cameras:
        if path := sorted(paths[camera.name], key=lambda step: step.time_s):
            first = next((step.world_from_camera for step in path if step.world_from_camera is not None), None)
            camera = replace(camera, world_from_camera=first, moves=tuple(path))
        cameras.append(camera)
    return replace(rig, cameras=tuple(cameras))


def _rows(page: Partition, move: Sim2) -> Iterator[Row]:
    try:
        for time_s, name, *cells in csv.reader(StringIO(page.whole_lines().decode())):
            pose = None
            if any(cells):
                x, y, heading, z, pitch, roll = map(float, cells)
                pose = moved_pose(pose_from_angles((x, y, z), heading, pitch, roll), move.turn, move.shift_m)
            yield float(time_s), name, pose
    except (ValueError, csv.Error) as error:
        raise InputError(f"{page.path} is damaged: {error}. Mend it, or move it out of the folder.") from error


MANIFEST, FRAMES, RIG, TRACKS, CAMERAS = "live.json", "frames.json", "rig.json", "tracks", "cameras"
VERSION = 1
ALL_TIME = (-math.inf, math.inf)
EARLY_S = 60.0  # a page's first rows may be of frames from before it was begun
NOTICING_S = 5.0  # for a running map to see that it is pinned


class Manifest(Document):
    format: Literal["birdsight.live"] = "birdsight.live"
    version: int = Field(default=VERSION, le=VERSION)
    origin: str = SIGNATURE
    last_id: int = 0  # nobody has a higher one
    given_rig: str = ""  # a digest of the one that rig.json stems from
    inputs: list[str] = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)


class _Frames(Document):
    origin: str
    moves: list[FrameMove]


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

    def state(self) -> tuple[Rig | None, list[FrameMove]]:
        """The rig in the present frame, and the moves that led there."""
        rig = io.read_rig(self.path / RIG) if (self.path / RIG).exists() else None
        listed = (self.path / FRAMES).exists()
        moves = read_document(self.path / FRAMES, _Frames, "a list of a map's moves").moves if listed else []
        is_behind = rig and moves and rig.placed and landmarks(rig) == moves[-1].landmarks_before
        return moves[-1].rig(rig) if rig and is_behind else rig, moves

    def add_move(self, move: Sim2, **about: Any) -> None:
        """`about` has the other fields of a `FrameMove`."""
        with self.moving:
            rig, moves = self.state()
            entry = FrameMove.of(move, rig or Rig(()), **about)
            write_document(_Frames(origin=SIGNATURE, moves=[*moves, entry]), self.path / FRAMES)
            if rig:
                io.write_rig(entry.rig(rig), self.path / RIG)

    def read(self, span_s: tuple[float, float] = ALL_TIME) -> tuple[Rig, Tracks]:
        """In the present frame. Moving cameras have their paths."""
        while True:
            rig, moves = self.state()
            tracked, paths = (
                [
                    page
                    for page in partitions(self.path / name)
                    if page.start_s - EARLY_S < span_s[1] and page.end_s > span_s[0]
                ]
                for name in (TRACKS, CAMERAS)
            )
            with suppress(FileNotFoundError):  # a pin has just rewritten it
                tracks = _joined([_rest(page, moves).tracks(read_partition(page)) for page in tracked])
                rig = with_paths(rig or Rig(()), [(page, _rest(page, moves)) for page in paths], span_s)
                if len(self.state()[1]) == len(moves):
                    tracks = tracks[(tracks.time_s >= span_s[0]) & (tracks.time_s < span_s[1])]
                    return rig, tracks[np.lexsort((tracks.id, tracks.time_s))]

    def latest_span_s(self, most_bytes: int) -> tuple[float, float]:
        """The stretch of the last pages that together are no larger than that. It has at least one with rows."""
        total, start_s = 0, -math.inf
        for page in reversed(partitions(self.path / TRACKS)):
            with suppress(FileNotFoundError):
                size = page.path.stat().st_size - len(TRACKS_HEADER)
                if total > 0 and total + size > most_bytes:
                    return start_s, math.inf
                total, start_s = total + size, page.start_s
        return ALL_TIME

    @contextmanager
    def pinning(self) -> Iterator[None]:
        """For a block that adds a move. Then the finished tables are rewritten, for those who read them directly."""
        with FileLock(self.path / ".pinning.lock"):
            yield
            moves, end_s = self.state()[1], time.monotonic() + NOTICING_S
            while self._is_running() and all(page.frame < len(moves) for page in partitions(self.path / TRACKS)):
                if time.monotonic() > end_s:
                    return
                time.sleep(0.05)
            for page in partitions(self.path / TRACKS) + partitions(self.path / CAMERAS):
                with suppress(FileNotFoundError):  # it has just grown too old to keep
                    if page.frame < len(moves):
                        _rewrite(page, moves)

    def _is_running(self) -> bool:
        try:
            with FileLock(self.running.lock_file, timeout=0):
                return False
        except Timeout:
            return True


def check_not_live(folder: Path) -> None:
    if is_live(folder):
        raise InputError(f"{folder} is a live map's folder. Choose another --out.")


def _rest(page: Partition, moves: list[FrameMove]) -> Sim2:
    return total(moves[page.frame :])


def _joined(parts: list[Tracks]) -> Tracks:
    """The tracker's own function would bring Numba, which takes longer to import than most folders take to read."""
    parts = parts or [tracks_of(np.empty((0, 6)))]
    return Tracks(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


def _rewrite(page: Partition, moves: list[FrameMove]) -> None:
    if page.folder.name == TRACKS:
        text = TRACKS_HEADER + track_lines(_rest(page, moves).tracks(read_partition(page)))
    else:
        text = CAMERAS_HEADER + moved_lines(page, _rest(page, moves))
    io.write_text(text, page._replace(frame=len(moves)).path)
    for frame in range(len(moves)):
        page._replace(frame=frame).path.unlink(missing_ok=True)
