"""Where live frames come from: streams, and files that are played as if their cameras were filming now."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from threading import Condition, Event, Thread
from typing import Literal

import numpy as np

from birdsight.core import FRAME_COLUMNS, OPTIONAL_COLUMNS, Frame, InputError, Instant, Rig, Sightings, Synchroniser
from birdsight.io import OPENING_S, Address, Connection, Decoder, Footage, Picture, Sampling, check_connections, now
from birdsight.live.state import NO_PICTURE_S, CameraState, single_frame

log = logging.getLogger(__name__)

BEHIND_S = 2.0  # footage that takes longer to decode than to play leaps ahead when it is this late
SAME_RECORDING_S = 600.0  # a camera that begins this long after all others have ended has a clock of its own
POLL_S = 0.02  # how soon it is seen that a frame will not come
CLOSING_S = 1.0  # for all threads to end; one that waits for a silent camera is left behind
FULLER_S = 0.5  # an instant with more cameras is preferred to one that is at most this much newer
FROZEN, GAP = "its picture is frozen", "its file has a gap here"
NO_PICTURE = "it sends no picture that can be decoded, or no key frame"


class Playlist:
    """When each file's frames are due. It starts when `start_s` is first asked for."""

    def __init__(
        self,
        footage: Mapping[str, Footage],
        tables: Sequence[Sightings],
        span_s: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        self.footage, self.tables, self.span_s, self.clock = footage, tables, span_s, now
        self.image_sizes = {name: each.image_size for name, each in footage.items()}
        self._spans_s = {name: np.clip(each.span_s, *span_s) for name, each in footage.items()}
        if footage and not any(first_s < last_s for first_s, last_s in self._spans_s.values()):
            raise InputError("The footage has no frame between --start and --end.")
        for table in tables:
            for name, (width, height) in zip(table.cameras, table.image_sizes.tolist(), strict=True):
                if name in footage:
                    raise InputError(f"Camera {name} has both footage and sightings. Give one of them.")
                self.image_sizes[name] = width, height
                if len(times_s := table.times_of(name)):
                    self._spans_s[name] = times_s[[0, -1]]
        self._offsets_s: dict[str, float] = {}

    def follow(self, rig: Rig) -> None:
        """The files are played in step, by this rig's clocks."""
        self._offsets_s |= {camera.name: camera.time_offset_s for camera in rig.cameras}

    @cached_property
    def start_s(self) -> float:
        return self.clock()

    def delay_s(self, name: str) -> float:
        """What is added to a camera's timestamps to get the time since the start."""
        return self._delays_s.get(name, 0.0)

    @cached_property
    def _delays_s(self) -> dict[str, float]:
        spans_s = {name: span_s + self._offsets_s.get(name, 0.0) for name, span_s in self._spans_s.items()}
        delays_s, zero_s, reach_s = {}, 0.0, -math.inf
        for name, (first_s, last_s) in sorted(spans_s.items(), key=lambda item: item[1][0]):
            zero_s = first_s if first_s > reach_s + SAME_RECORDING_S else zero_s
            delays_s[name], reach_s = float(self._offsets_s.get(name, 0.0) - zero_s), max(reach_s, last_s)
        return delays_s


class FootagePlayer:
    def __init__(
        self, name: str, playlist: Playlist, rate_hz: float | None, deliver: Callable[[float, Picture], None]
    ) -> None:
        self.name, self.note = name, ""
        self.link: Literal["connecting", "running", "ended"] = "connecting"
        self.failure: Exception | None = None
        self._playlist, self._rate_hz, self._deliver, self._closed = playlist, rate_hz, deliver, Event()
        self._thread = Thread(target=self._play, name=f"file {name}", daemon=True)

    def start(self) -> None:
        self._shift_s = self._playlist.start_s + self._playlist.delay_s(self.name)
        self._thread.start()

    def stop(self) -> None:
        self._closed.set()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def _play(self) -> None:
        try:
            from_s: float | None = self._playlist.span_s[0]
            while from_s is not None:
                from_s = self._play_from(from_s)
        except Exception as error:
            self.failure = error
        self.link = "ended"

    def _play_from(self, start_s: float) -> float | None:
        """Gives the time to leap to, if any."""
        playlist = self._playlist
        sampling = Sampling(self._rate_hz, start_s, playlist.span_s[1], -playlist.delay_s(self.name))
        for time_s, picture in playlist.footage[self.name].frames(sampling):
            early_s = time_s + self._shift_s - playlist.clock()
            if self._closed.wait(early_s):
                break
            self.link = "running"
            self._deliver(time_s + self._shift_s, picture.view)
            if early_s < -BEHIND_S:
                return time_s - early_s + BEHIND_S / 2
        return None


class SightingsPlayer:
    def __init__(self, table: Sightings, playlist: Playlist) -> None:
        self._table, self._playlist, self._starts = table, playlist, table.frame_starts
        delays_s = np.array([playlist.delay_s(name) for name in table.cameras])
        self._due_s = table.frame_time_s + delays_s[table.frame_camera]
        self._order, self._played = np.argsort(self._due_s, kind="stable"), 0
        self._sorted_s = self._due_s[self._order]
        self._left = Counter(table.cameras[camera] for camera in table.frame_camera.tolist())
        self._played_s: dict[str, float] = {}

    @property
    def has_ended(self) -> bool:
        return self._played == len(self._order)

    def take(self) -> list[Sightings]:
        """The frames that have become due, each by itself."""
        due = int(np.searchsorted(self._sorted_s, self._playlist.clock() - self._playlist.start_s, "right"))
        frames, self._played = self._order[self._played : due], due
        return [self._play(frame) for frame in frames.tolist()]

    def states(self) -> list[CameraState]:
        return [self._state(name) for name in self._table.cameras]

    def _state(self, name: str) -> CameraState:
        if not self._left[name] or name not in self._played_s:
            return CameraState(name, "connecting" if self._left[name] else "ended")
        is_silent = self._playlist.clock() > self._played_s[name] + NO_PICTURE_S
        return CameraState(name, "lost", note=GAP) if is_silent else CameraState(name, "running")

    def _play(self, frame: int) -> Sightings:
        table, camera, rows = self._table, self._table.frame_camera[frame], slice(*self._starts[frame : frame + 2])
        self._left[name := table.cameras[camera]] -= 1
        self._played_s[name] = self._playlist.clock()
        chosen = dict.fromkeys(("boxes", "score", *OPTIONAL_COLUMNS), rows) | dict.fromkeys(
            FRAME_COLUMNS, slice(frame, frame + 1)
        )
        columns = {key: column[own] for key, own in chosen.items() if (column := getattr(table, key)) is not None}
        return single_frame(name, table.image_sizes[camera], self._due_s[frame] + self._playlist.start_s, columns)


class FrameGrabber:
    """The latest instant's pictures. Whole instants are dropped, never single frames, so that frames stay in step.

    Other cameras' pictures may be added for as long as `is_fed` says so.
    """

    def __init__(
        self, streams: Mapping[str, Address], playlist: Playlist, rate_hz: float | None, is_fed: Callable[[], bool]
    ) -> None:
        self._is_fed = is_fed
        self._changed = Condition()
        self._synchroniser: Synchroniser[Picture] = Synchroniser()
        self._latest: Instant[Picture] | None = None
        self._patience_s = max(NO_PICTURE_S, 2 / rate_hz if rate_hz else 0.0)
        self._pictured_s: dict[str, float] = {}
        self._linked_s: dict[str, float] = {}  # when each was first seen to be connected
        self._faults: dict[str, str] = {}
        self._decoders = {name: Decoder(rate_hz, partial(self.add, name), self._patience_s) for name in streams}
        self._connections = [Connection(name, streams[name], decoder) for name, decoder in self._decoders.items()]
        self._players = [FootagePlayer(name, playlist, rate_hz, partial(self.add, name)) for name in playlist.footage]
        self._sources: list[Connection | FootagePlayer] = [*self._connections, *self._players]
        self._has_files, self._is_started = bool(playlist.image_sizes), False

    @property
    def has_ended(self) -> bool:
        return all(source.link == "ended" for source in self._sources) and not self._is_fed()

    def align(self, rig: Rig) -> None:
        with self._changed:
            self._synchroniser.align(rig)
        for camera in rig.cameras:
            if camera.name in self._decoders:
                self._decoders[camera.name].thinning.tick_s = -camera.time_offset_s

    def latest(self, wait_s: float = 0.0) -> Instant[Picture] | None:
        """Each instant is given once. The first call starts the cameras."""
        if not self._is_started:
            self._is_started = True
            for source in self._sources:
                source.start()
        check_connections(self._connections, self._has_files or self._is_fed())
        for player in self._players:
            if player.failure:
                raise player.failure
        with self._changed:
            self._gather(math.inf if self.has_ended else now())
            if not self._latest and wait_s:
                self._changed.wait(min(wait_s, POLL_S))
            instant, self._latest = self._latest, None
        return instant

    def states(self) -> list[CameraState]:
        return [self._state(source) for source in self._sources]

    def close(self) -> None:
        for source in self._sources:
            source.stop()
        end_s = now() + CLOSING_S
        for source in self._sources:
            source.join(max(end_s - now(), 0.0))

    def _state(self, source: Connection | FootagePlayer) -> CameraState:
        """A camera runs for as long as it gives new pictures, whatever its connection says."""
        name, now_s, decoder = source.name, now(), self._decoders.get(source.name)
        if source.link != "running":
            return CameraState(name, source.link, note=source.note)
        first_due_s = self._linked_s.setdefault(name, now_s) + OPENING_S  # its first key frame may take long
        fault, pictured_s = "", self._pictured_s.get(name, first_due_s)
        if decoder and decoder.is_frozen(now_s):
            fault = FROZEN
        elif now_s > pictured_s + self._patience_s:
            fault = NO_PICTURE if decoder else GAP
        if decoder and fault != self._faults.get(name, ""):
            log.warning("Camera %s: %s.", name, fault or "it gives new pictures")
            self._faults[name] = fault
        link: Literal["lost", "connecting"] = "lost" if name in self._pictured_s else "connecting"
        return CameraState(name, link, note=fault) if fault else CameraState(name, "running")

    def add(self, name: str, time_s: float, picture: Picture) -> None:
        self._pictured_s[name] = now()
        with self._changed:
            self._synchroniser.add(Frame(name, time_s, picture), now())
            self._gather(now())
            if self._latest:
                self._changed.notify()

    def _gather(self, now_s: float) -> None:
        for instant in self._synchroniser.ready(now_s):
            held = self._latest
            if not held or len(instant.frames) >= len(held.frames) or instant.time_s > held.time_s + FULLER_S:
                self._latest = instant
