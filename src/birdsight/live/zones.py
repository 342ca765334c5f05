"""A live map's zones: their file, followed as it and the rig change, and the counts of occupancy and footfall."""

import logging
import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from birdsight.analytics import Event, Shapes, Watcher, is_line
from birdsight.core import InputError, Rig, Tracks, landmarks
from birdsight.io import drawing_content, existing_file, is_own, write_drawing
from birdsight.live.coverage import Coverage
from birdsight.live.state import NO_RIG, Snapshot
from birdsight.store import SAME_M, ZONES, ShapeEditor, as_drawing, read_shapes, save_shapes, zones_lock

log = logging.getLogger(__name__)

CLOCK_SET_S = 2.0  # time that goes back further than this is the machine's clock being set


@dataclass(frozen=True, eq=False)
class Counts:
    zones: dict[str, int | None] = field(default_factory=dict)  # None where the cameras cannot tell
    lines: dict[str, dict[str, int]] = field(default_factory=dict)  # by direction, since the start
    watched: frozenset[str] = frozenset()
    totals: dict[str, dict[str, Any]] = field(default_factory=dict)  # from the folder
    fault: str = ""  # why the zones' file cannot be used


class ZonesFile:
    def __init__(self, folder: Path | None, path: Path | None) -> None:
        self._path = existing_file(path) if path else folder and folder / ZONES
        self._is_folders = path is None
        self.shapes = Shapes()
        self.fault = ""
        self._frame: int | None = None
        self._frame_key = secrets.token_hex(8)  # unlike the number, it differs between starts
        self._editor = ShapeEditor(self._path) if self._path else None
        self._rig, self._stamp, self._changing = NO_RIG, self._file_stamp(), Lock()
        try:
            self._read()
        except InputError as error:
            if "in degrees" not in str(error):  # those wait for a rig that says where the map is
                raise
            self.fault = str(error)

    def described(self) -> dict[str, Any]:
        """For the page. While the file cannot be used, the page keeps what is drawn."""
        editable = self._path is not None and bool(self.fault or is_own(self._path) or not self._path.exists())
        return {"drawing": self.content(), "editable": editable}

    def content(self) -> dict[str, Any]:
        with self._changing:
            content = drawing_content(as_drawing(self.shapes, landmarks(self._rig)))
            content["birdsight"]["frame"] = self._frame_key
            return content

    def save(self, content: Any) -> None:
        if self._path is None or self.fault:
            raise InputError(f"Not saved: {self.fault or 'this map has no folder.'}")
        with self._changing:
            save_shapes(self._renewed(content), self._rig, self._path)
            self._reread()

    def edit(self, edit: Any) -> str | None:
        if self._editor is None:
            raise InputError("Not saved: this map has no folder.")
        with self._changing:
            name = self._editor.apply(self._renewed(edit), self._rig)
            self._reread()
            return name

    def follow(self, rig: Rig, frame: int | None) -> None:
        """A file that cannot be used, as while it is being typed, changes no shape."""
        with self._changing:
            stamp, is_new = self._file_stamp(), rig is not self._rig or frame != self._frame
            moved = is_new and (frame is None or frame != self._frame or not landmarks(self._rig))
            self._rig, self._frame = rig, frame
            if moved:
                self.shapes, self._frame_key = Shapes(), secrets.token_hex(8)
            if moved or stamp != self._stamp or (is_new and self.fault):
                self._reread()
            elif is_new:
                self._renew_landmarks()

    def _renewed(self, content: Any) -> Any:
        """Within one frame, cameras that were refined or knocked since the sender read them move nothing."""
        about = content.get("birdsight") if isinstance(content, dict) else None
        is_same = isinstance(about, dict) and about.get("frame") == self._frame_key
        return content | {"birdsight": {"landmarks": landmarks(self._rig)}} if is_same else content

    def _reread(self) -> None:
        self._stamp = self._file_stamp()
        try:
            self._read()
        except (InputError, OSError) as error:
            if str(error) != self.fault:
                log.warning("%s", error)
            self.fault = str(error)

    def _read(self) -> None:
        self.shapes = read_shapes(self._path, self._rig) if self._path and self._stamp else Shapes()
        self.fault = ""

    def _renew_landmarks(self) -> None:
        """Cameras that are refined or knocked must not drag the shapes along, in `stats` or at the next start."""
        if self._path and self._is_folders and is_own(self._path) and (marks := landmarks(self._rig)):
            with suppress(OSError), zones_lock(self._path.parent):
                if self._stamp == self._file_stamp():  # else `view` has just saved
                    write_drawing(as_drawing(self.shapes, marks), self._path)
                    self._stamp = self._file_stamp()

    def _file_stamp(self) -> tuple[int, ...] | None:
        try:
            about = self._path.stat() if self._path else None
        except OSError:
            return None
        return about and (about.st_mtime_ns, about.st_size, about.st_ino)


class ZoneCounter:
    def __init__(self) -> None:
        self._shapes = Shapes()
        self._watchers: dict[str, Watcher] = {}  # shapes that came together share one
        self._inside: dict[str, set[int]] = {}
        self._crossings: dict[str, dict[str, int]] = {}
        self._time_s = -math.inf
        self._coverage, self._gone = Coverage(Shapes()), set[int]()

    def counts(self, snapshot: Snapshot | None) -> Counts:
        """Somebody who vanishes counts for a while, as they may be hidden. Not so if a camera was down then."""
        watches = self._coverage.watches(snapshot) if snapshot else {}
        if snapshot:
            missing = set[int]().union(*self._inside.values()) - set(snapshot.people.id.tolist())
            self._gone = missing if any(each.link != "running" for each in snapshot.cameras) else missing & self._gone
        present = {name: len(people - self._gone) for name, people in self._inside.items()}
        # People show that a zone is in sight, whatever the fields of view say.
        watched = {
            name for name, watch in watches.items() if watch == "watched" or (watch == "unseen" and present.get(name))
        }
        zones = {name: count if name in watched else None for name, count in present.items()}
        return Counts(zones, {name: dict(ways) for name, ways in self._crossings.items()}, frozenset(watched))

    def watch(self, shapes: Shapes) -> list[Event]:
        """Visits go on in the zones that have not changed, and end in the others. A line keeps its totals by name."""
        kept = {name for name, old in self._shapes.items() if shapes.has(name, old, self._shapes.levels[name], SAME_M)}
        self._coverage = Coverage(shapes)
        return self._restart(shapes, kept)

    def restart(self) -> list[Event]:
        """Ends every visit, so that a jump in time or place is not taken for a step."""
        return self._restart(self._shapes, set())

    def update(self, snapshots: Sequence[Snapshot]) -> list[Event]:
        events, instants = list[Event](), list[Tracks]()
        for snapshot in snapshots:
            if snapshot.time_s < self._time_s - CLOCK_SET_S:
                events, instants, self._time_s = events + self.restart(), [], -math.inf
            if snapshot.time_s > self._time_s:
                self._time_s = snapshot.time_s
                instants.append(replace(snapshot.people, time_s=np.full(len(snapshot.people), snapshot.time_s)))
        if not instants or not self._watchers:
            return events
        people = Tracks.concatenate(instants)
        found = [e for watcher in dict.fromkeys(self._watchers.values()) for e in watcher.update(people, self._time_s)]
        for event in found:
            if event.kind == "enter":
                self._inside[event.name].add(event.id)
            elif event.kind == "leave":
                self._inside[event.name].discard(event.id)
            else:
                self._crossings[event.name][event.kind] += 1
        return events + found

    def _restart(self, shapes: Shapes, kept: set[str]) -> list[Event]:
        fresh = Watcher(shapes.only(shapes.keys() - kept))
        ended = [name for name in self._shapes if name not in kept]
        for name in ended:
            self._watchers[name].drop(name)
        left = [Event(self._time_s, id_, name, "leave") for name in ended for id_ in sorted(self._inside.get(name, ()))]
        self._shapes = shapes
        self._watchers = {name: self._watchers[name] if name in kept else fresh for name in shapes}
        zones, lines = ([name for name, shape in shapes.items() if is_line(shape) == line] for line in (False, True))
        self._inside = {name: self._inside[name] if name in kept else set() for name in zones}
        self._crossings = {name: self._crossings.get(name, {"left_to_right": 0, "right_to_left": 0}) for name in lines}
        return left
