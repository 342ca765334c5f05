"""The sink that writes a live map's folder, and the one frame of all that the folder holds."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import Timeout

from birdsight import io
from birdsight.core import SAME_FRAME_M, Array, InputError, Marks, Rig, Scale, Sim2, landmarks, tie
from birdsight.io import CAMERAS_HEADER, TRACKS_HEADER, is_own, path_lines, track_lines
from birdsight.live.state import NO_PICTURE_S, Snapshot
from birdsight.store import (
    CAMERAS,
    FRAMES,
    MANIFEST,
    RECORDED,
    RECORDED_HEADER,
    RIG,
    TRACKS,
    ZONES,
    FrameMove,
    LiveFolder,
    Manifest,
    PartitionWriter,
    earlier_folder,
    is_live,
    own_pictures,
    partitions,
    running_line,
)
from birdsight.tracking import within

log = logging.getLogger(__name__)

RESERVED_IDS = 10_000  # noted as used before they are, so that a kill cannot make one come twice
DAY_S = 86400
NOTE_S = 30.0  # how often the running cameras are noted. After a kill, at most so much counts as not recorded
PRUNE_EVERY_S = 600.0  # well within the hour that a file holds
HANDOVER_S = 1.0  # for a map that is just ending, or a pin that is looking whether one runs


class FolderFrame:
    """Brings snapshots into the folder's frame. A pinned folder keeps its own; any other takes the mapper's.

    With `share_pin`, a pin is handed to the mapper, which then has the last word. `area` moves with a pin.
    """

    def __init__(self, folder: LiveFolder, area: Array | None) -> None:
        self.before_setting_aside: Callable[[], None] = lambda: None
        self.share_pin: Callable[[Rig, Sim2], None] | None = None
        self._folder, self._area, self._stamp = folder, area, _stamp(folder)
        self.kept, self._moves = folder.state()
        self._move, self._is_joined = Sim2(), False  # from the mapper's frame to the folder's
        self._changes: list[Sim2 | None] = []
        self._own: Rig | None = None
        self._shown: Rig | None = None
        self._count = 0  # of all changes of frame

    @property
    def frame(self) -> int:
        return len(self._moves)

    def note_change(self, change: Sim2 | None) -> None:
        """The mapper has gone into another frame. Without a `change`, nothing ties that to the last."""
        self._changes += [change] if self._is_joined else []

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        is_new = snapshot.rig is not self._own or self._changes or (len(snapshot.people) and not self._is_joined)
        if is_new or _stamp(self._folder) != self._stamp:
            try:
                with self._folder.moving:
                    self._follow(snapshot)
            except OSError as error:
                log.warning("%s cannot be written: %s.", self._folder.path / RIG, error.strerror)
        if (move := self._move) != Sim2():
            moving = tuple(camera.moved(move.turn, move.shift_m) for camera in snapshot.moving)
            snapshot = replace(snapshot, people=move.tracks(snapshot.people), moving=moving)
            if self.share_pin and self._shown:
                self.share_pin(self._shown, move)
                self._move = Sim2()
        return replace(snapshot, people=within(snapshot.people, self._area), rig=self._shown, frame=self._count)

    def _follow(self, snapshot: Snapshot) -> None:
        self._stamp, (kept, moves) = _stamp(self._folder), self._folder.state()
        for pin in moves[self.frame :]:
            self._move = pin.move @ self._move if self._is_joined or self.share_pin else self._move
            self._area = None if self._area is None else pin.move.points(self._area)
            self._count += 1
        self._moves, self._own = moves, snapshot.rig
        while self._changes:
            change = self._changes.pop(0)
            self._move_folder(change and change @ self._move.inverse, snapshot)
        is_placed = bool(snapshot.rig and landmarks(snapshot.rig))
        if not self._is_joined and (is_placed or len(snapshot.people)):
            self._join(landmarks(kept) if kept else {}, snapshot)
            self._is_joined = True
        self._shown = snapshot.rig and self._in_frame(snapshot.rig)
        if self._shown and self._shown.cameras and (is_placed or not (kept and kept.placed)):
            io.write_rig(self._shown, self._folder.path / RIG)

    def _in_frame(self, rig: Rig) -> Rig:
        rig = rig if self._move == Sim2() else self._move.rig(rig)
        is_held = not self.share_pin or self._move != Sim2()
        return replace(rig, scale=Scale(), origin_deg=self._pin.origin_deg) if self._pin and is_held else rig

    @property
    def _pin(self) -> FrameMove | None:
        return self._moves[-1] if self._moves and self._moves[-1].is_pin else None

    def _join(self, earlier: Marks, snapshot: Snapshot) -> None:
        """This start's map to the folder's, by the cameras that both place."""
        rig = self._move.rig(snapshot.rig or Rig(()))
        if not (move := tie(earlier, landmarks(rig), is_same_site=True)):
            if (
                earlier
                or self._moves
                or any(partition.whole_lines() for partition in partitions(self._folder.path / TRACKS))
            ):
                self._move_folder(None, snapshot)
        elif move.reach_m(rig) > SAME_FRAME_M:
            if self._pin and not self.share_pin:
                self._move = move.inverse
            else:
                self._move_folder(move, snapshot)

    def _move_folder(self, move: Sim2 | None, snapshot: Snapshot) -> None:
        """The folder goes into the mapper's frame."""
        if move:
            self._folder.add_move(move, is_pin=False, origin_deg=snapshot.rig.origin_deg if snapshot.rig else None)
        else:
            self._set_aside(snapshot.time_s)
        self._stamp, self._moves = _stamp(self._folder), self._folder.moves()
        self._move, self._count = Sim2(), self._count + 1

    def _set_aside(self, time_s: float) -> None:
        """What cannot be brought into the new frame becomes a live folder of its own."""
        self.before_setting_aside()
        folder = self._folder.path
        drawn = [name for name in (ZONES, *own_pictures(folder)) if is_own(folder / name)]
        if self._moves or drawn or partitions(folder / TRACKS):
            aside = LiveFolder(earlier_folder(folder, time_s))
            aside.write_manifest(self._folder.manifest())
            for name in (TRACKS, CAMERAS, RECORDED, *drawn, FRAMES, RIG):
                if (folder / name).exists():
                    (folder / name).rename(aside.path / name)
            log.warning("No camera ties the new map to the old one, which is now in %s.", aside.path)
        (folder / RIG).unlink(missing_ok=True)


def _stamp(folder: LiveFolder) -> int | None:
    try:
        return (folder.path / FRAMES).stat().st_size  # it only grows
    except OSError:
        return None


@contextmanager
def locked_folder(path: Path) -> Iterator[LiveFolder]:
    """A folder that is this process's alone until the block ends, or the process does."""
    io.check_writable(path / name for name in (MANIFEST, FRAMES, RIG))
    if not is_live(path) and (
        others := [name for name in (RIG, "run.json", TRACKS, CAMERAS) if (path / name).exists()]
    ):
        hint = f" To start from its rig, add --rig {path / RIG}." if RIG in others else ""
        raise InputError(f"{path} has {others[0]}, but is no live map's folder. Choose another --out.{hint}")
    path.mkdir(parents=True, exist_ok=True)
    folder = LiveFolder(path)
    try:
        folder.running.acquire(timeout=HANDOVER_S)
    except Timeout:
        raise InputError(f"Another `birdsight live` is writing to {path}. Stop it, or choose another --out.") from None
    try:
        yield folder
    finally:
        folder.running.release()


class Recorder:
    def __init__(
        self, folder: LiveFolder, manifest: Manifest, folder_frame: FolderFrame, keep_days: float | None = None
    ) -> None:
        self._folder, self._manifest, self._folder_frame = folder, manifest, folder_frame
        self._tracks = PartitionWriter(folder.path / TRACKS, TRACKS_HEADER)
        self._paths = PartitionWriter(folder.path / CAMERAS, CAMERAS_HEADER)
        self._recorded = PartitionWriter(folder.path / RECORDED, RECORDED_HEADER)
        self._running, self._since_s = list[str](), -math.inf
        self._kept_s, self._pruned_s = DAY_S * (keep_days or math.inf), -math.inf
        self._last_id, self._time_s, self._frame = manifest.last_id, -math.inf, folder_frame.frame
        self._written_s = -math.inf
        folder_frame.before_setting_aside = self._close_partitions
        folder.write_manifest(manifest)

    @property
    def fault(self) -> str:
        return self._tracks.fault or self._paths.fault

    def publish(self, snapshot: Snapshot) -> None:
        people, time_s = snapshot.people, snapshot.time_s
        self._last_id = max(self._last_id, int(people.id.max(initial=0)))
        if self._frame != self._folder_frame.frame:
            self._frame = self._folder_frame.frame
            self._close_partitions()  # before the next partition of tracks tells a pin that all others are finished
        if self._last_id > self._manifest.last_id:
            self._reserve_ids(self._last_id + RESERVED_IDS)
        is_repeat = len(people) > 0 and people.time_s[0] <= self._written_s
        self._written_s = people.time_s.max(initial=self._written_s)
        self._tracks.append("" if is_repeat else track_lines(people), time_s, self._frame)
        if snapshot.moving and time_s > self._time_s:
            poses = ((time_s, camera.name, camera.world_from_camera) for camera in snapshot.moving)
            self._paths.append(path_lines(poses), time_s, self._frame)
        running = [state.name for state in snapshot.cameras if state.link == "running" and snapshot.rig]
        if running != self._running or not 0 <= time_s - self._time_s < NO_PICTURE_S or time_s > self._since_s + NOTE_S:
            self._note_running(time_s if 0 <= time_s - self._time_s < NO_PICTURE_S else self._time_s)
            self._running, self._since_s = running, time_s
        self._time_s = time_s
        if self._kept_s < math.inf and time_s > self._pruned_s + PRUNE_EVERY_S:
            self._prune(time_s)

    def _note_running(self, end_s: float) -> None:
        if self._running and end_s > self._since_s and not self._tracks.fault:
            self._recorded.append(running_line(self._since_s, end_s, self._running), end_s, 0)

    def close(self) -> None:
        self._note_running(self._time_s)
        self._close_partitions()
        self._reserve_ids(self._last_id)

    def _close_partitions(self) -> None:
        self._paths.close()
        self._recorded.close()
        self._tracks.close()

    def _reserve_ids(self, last_id: int) -> None:
        noted = self._manifest.model_copy(update={"last_id": last_id})
        with suppress(OSError):  # the tables say so, and it is tried again
            self._folder.write_manifest(noted)
            self._manifest = noted

    def _prune(self, time_s: float) -> None:
        self._pruned_s = time_s
        for folder in (self._folder.path, *self._folder.path.glob("earlier/*")):
            for partition in (each for name in (TRACKS, CAMERAS, RECORDED) for each in partitions(folder / name)):
                if partition.end_s < time_s - self._kept_s:
                    with suppress(OSError):
                        partition.path.unlink()
