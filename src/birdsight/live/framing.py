"""One frame for all that a folder holds, whatever frame the mapper works in, and whenever the folder is pinned."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from birdsight import io
from birdsight.analytics.frames import SAME_PLACES_M, Marks, Similarity, chained, landmarks
from birdsight.core import Array, Rig, Scale
from birdsight.core.poses import fit_similarity
from birdsight.io.files import is_own
from birdsight.io.journal import pages
from birdsight.live.state import Snapshot
from birdsight.pipeline.drawn import PLAN, ZONES
from birdsight.pipeline.journal import CAMERAS, FRAMES, RIG, TRACKS, LiveFolder
from birdsight.pipeline.moves import FrameMove
from birdsight.pipeline.storing import earlier_folder
from birdsight.registration.graph import Transform
from birdsight.tracking.output import within

log = logging.getLogger(__name__)

SLIGHT_M = 0.01  # two rigs that differ by less are in one frame
EXPLAINED = 1 / 3  # the frame differs if moving it back leaves less than this share of the cameras' displacement


class Framing:
    """A pinned folder keeps its frame. Any other takes the mapper's, and its old tracks move along.

    With `share_pin`, a pin is handed to the mapper, which then has the last word. `area` moves with a pin.
    """

    def __init__(self, folder: LiveFolder, area: Array | None) -> None:
        self.before_setting_aside: Callable[[], None] = lambda: None
        self.share_pin: Callable[[Rig, Transform], None] | None = None
        self._folder, self._area, self._stamp = folder, area, _stamp(folder)
        self.kept, self._moves = folder.state()
        self._move, self._is_joined = Similarity(), False  # from the mapper's frame to the folder's
        self._changes: list[Transform | None] = []
        self._own: Rig | None = None
        self._shown: Rig | None = None
        self._count = 0  # of all changes of frame

    @property
    def frame(self) -> int:
        return len(self._moves)

    def give_way(self, change: Transform | None) -> None:
        """The mapper has gone into another frame. Without a `change`, nothing ties that to the last."""
        self._changes += [change] if self._is_joined else []

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        is_news = snapshot.rig is not self._own or self._changes or (len(snapshot.people) and not self._is_joined)
        if is_news or _stamp(self._folder) != self._stamp:
            try:
                with self._folder.moving:
                    self._follow(snapshot)
            except OSError as error:
                log.warning("%s cannot be written: %s.", self._folder.path / RIG, error.strerror)
        if (move := self._move) != Similarity():
            moving = tuple(camera.moved(move.turn, move.shift_m) for camera in snapshot.moving)
            snapshot = replace(snapshot, people=move.tracks(snapshot.people), moving=moving)
            if self.share_pin and self._shown:
                self.share_pin(self._shown, (move.turn, move.shift_m))
                self._move = Similarity()
        return replace(snapshot, people=within(snapshot.people, self._area), rig=self._shown, frame=self._count)

    def _follow(self, snapshot: Snapshot) -> None:
        self._stamp, (kept, moves) = _stamp(self._folder), self._folder.state()
        for pin in moves[self.frame :]:
            self._move = chained(self._move, pin.move) if self._is_joined or self.share_pin else self._move
            self._area = None if self._area is None else pin.move.points(self._area)
            self._count += 1
        self._moves, self._own = moves, snapshot.rig
        while self._changes:
            change = self._changes.pop(0)
            self._take_along(change and chained(self._move.inverse, Similarity(*change)), snapshot)
        is_placed = bool(snapshot.rig and landmarks(snapshot.rig))
        if not self._is_joined and (is_placed or len(snapshot.people)):
            self._join(landmarks(kept) if kept else {}, snapshot)
            self._is_joined = True
        self._shown = snapshot.rig and self._in_frame(snapshot.rig)
        if self._shown and self._shown.cameras and (is_placed or not (kept and kept.placed)):
            io.write_rig(self._shown, self._folder.path / RIG)

    def _in_frame(self, rig: Rig) -> Rig:
        rig = rig if self._move == Similarity() else self._move.rig(rig)
        is_held = not self.share_pin or self._move != Similarity()
        return replace(rig, scale=Scale(), origin_deg=self._pin.origin_deg) if self._pin and is_held else rig

    @property
    def _pin(self) -> FrameMove | None:
        return self._moves[-1] if self._moves and self._moves[-1].is_pin else None

    def _join(self, earlier: Marks, snapshot: Snapshot) -> None:
        """This start's map to the folder's, by the cameras that both place."""
        marks = landmarks(self._move.rig(snapshot.rig)) if snapshot.rig else {}
        if not (names := sorted(marks.keys() & earlier.keys())):
            if earlier or self._moves or any(page.whole_lines() for page in pages(self._folder.path / TRACKS)):
                self._take_along(None, snapshot)
            return
        old, new = (np.array([each[name] for name in names]).reshape(-1, 2) @ (1, 1j) for each in (earlier, marks))
        back = Similarity(*fit_similarity(new, old))
        apart_m, left_m = np.abs(new - old), np.abs(back.turn * new + back.shift_m - old).mean()
        if apart_m.mean() > SLIGHT_M and left_m < min(EXPLAINED * apart_m.mean(), SAME_PLACES_M):
            if self._pin and not self.share_pin:
                self._move = back
            else:
                self._take_along(Similarity(*fit_similarity(old, new)), snapshot)
        elif apart_m.reshape(-1, 2).max(axis=1).min() > SAME_PLACES_M:
            self._take_along(None, snapshot)

    def _take_along(self, move: Similarity | None, snapshot: Snapshot) -> None:
        """The folder goes into the mapper's frame."""
        if move:
            self._folder.add_move(move, is_pin=False, origin_deg=snapshot.rig.origin_deg if snapshot.rig else None)
        else:
            self._set_aside(snapshot.time_s)
        self._stamp, self._moves = _stamp(self._folder), self._folder.state()[1]
        self._move, self._count = Similarity(), self._count + 1

    def _set_aside(self, time_s: float) -> None:
        """What cannot be brought into the new frame becomes a live folder of its own."""
        self.before_setting_aside()
        folder = self._folder.path
        drawn = [name for name in (ZONES, PLAN) if is_own(folder / name)]
        if self._moves or drawn or pages(folder / TRACKS):
            aside = LiveFolder(earlier_folder(folder, time_s))
            aside.write_ledger(self._folder.ledger())
            for name in (TRACKS, CAMERAS, *drawn, FRAMES, RIG):
                if (folder / name).exists():
                    (folder / name).rename(aside.path / name)
            log.warning("No camera ties the new map to the old one, which is now in %s.", aside.path)
        (folder / RIG).unlink(missing_ok=True)


def _stamp(folder: LiveFolder) -> int | None:
    try:
        return (folder.path / FRAMES).stat().st_size  # it only grows
    except OSError:
        return None
