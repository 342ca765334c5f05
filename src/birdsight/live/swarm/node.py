"""`birdsight node`: cameras' sightings go out to the swarm. Pictures stay here.

A node's sightings as messages.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from birdsight import io
from birdsight.core import Camera, InputError, Rig, Sightings
from birdsight.inputs import InputsLike, given_rig, moving_cameras
from birdsight.io import Clock, now
from birdsight.live.cameras import Cameras, open_cameras
from birdsight.live.engine import POLL_S
from birdsight.live.locating import read_given
from birdsight.live.state import CameraState
from birdsight.live.swarm.messages import (
    BITS,
    FRAMES,
    LONGEST_NAME,
    MOST_BOXES,
    MOST_DESCRIPTOR_NUMBERS,
    Notice,
    addressed,
    camera_fields,
    descriptor_fields,
    frame_fields,
    one_line,
    packed,
    unpacked,
)
from birdsight.live.swarm.transport import Network, Wire
from birdsight.live.synchroniser import Part, frames_of
from birdsight.registration import without_place
from birdsight.settings import InputSettings, Moving

log = logging.getLogger(__name__)

HERE_S = 0.5  # a camera with no frame for so long says that it is still there
# For each person. Descriptors change slowly, so frames beyond this go without: the built-in appearance still goes with
# ten frames a second, and pose features with three.
DESCRIPTOR_BYTES_S = {"appearance": 700.0, "pose_features": 400.0}
SAVED_S = 0.5  # of that allowance, for frames that come unevenly


@dataclass
class _Lane:
    number: int = 0
    sent_s: float = -math.inf
    size: tuple[int, int] | None = None
    described: dict[str, Any] = field(default_factory=dict)
    paid_s: dict[str, float] = field(default_factory=dict)  # until when each descriptor's allowance is spent


class Sender:
    """`known` has lenses and mounts. `appearance` is the user's own model, if any."""

    def __init__(
        self,
        known: Mapping[str, Camera],
        moving: Collection[str] = (),
        appearance: str | None = None,
        clock: Clock = now,
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        self.node = secrets.randbits(48)
        self._known, self._moving, self._clock, self._steady, self._start_s = known, moving, clock, steady, steady()
        self._models = {"appearance": one_line(Path(appearance or "").name)}  # a folder may lie anywhere
        self._lanes: dict[str, _Lane] = {}

    def messages(self, taken: Iterable[Sightings], states: Iterable[CameraState] = ()) -> list[bytes]:
        frames = [frame for sightings in taken for frame in frames_of(sightings)]
        messages = [self._frame(*frame) for frame in sorted(frames, key=lambda frame: frame.time_s)]
        for state in states:
            if self._steady() > self._lane(state.name).sent_s + HERE_S:
                note = {"ended": "its input has ended", "running": ""}.get(state.link, state.note)
                messages.append(self._message(state.name, note=one_line(note) or None))
        return messages

    def farewell(self) -> list[bytes]:
        return [self._message(name, note="its node has stopped") for name in self._lanes]

    def _frame(self, name: str, time_s: float, part: Part) -> bytes:
        lane, seen = self._lane(name), part.sightings
        if lane.size != part.image_size:
            rig = given_rig(Rig((self._known.get(name, Camera(name, part.image_size)),)), {name: part.image_size})
            assert rig
            lane.size, lane.described = part.image_size, camera_fields(without_place(rig[name]))
        boxes = seen.boxes[part.boxes]
        rows = np.flatnonzero(np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        rows += part.boxes.start
        if len(rows) > MOST_BOXES:
            raise InputError(f"Camera {name} has {len(rows)} boxes in one frame. A swarm takes {MOST_BOXES}.")
        fields = frame_fields(seen, part.frame, rows, part.image_size)
        for column, bits in BITS.items():
            values, paid_s = getattr(seen, column), lane.paid_s.get(column, -math.inf)
            if values is None or not len(rows) or time_s < paid_s:
                continue
            if values.shape[1] > MOST_DESCRIPTOR_NUMBERS:
                length = f"{values.shape[1]} numbers. A swarm takes {MOST_DESCRIPTOR_NUMBERS}"
                raise InputError(f"Camera {name}'s {column} has {length}.")
            fields[column] = packed_rows = descriptor_fields(values[rows], bits, self._models.get(column, ""))
            cost_s = (len(packed_rows["ranges"]) + len(packed_rows["levels"])) / len(rows) / DESCRIPTOR_BYTES_S[column]
            lane.paid_s[column] = max(paid_s, time_s - SAVED_S) + cost_s
        age_s, moves = max(self._clock() - time_s, 0.0), name in self._moving or None
        return self._message(name, age_s=age_s, moves=moves, **lane.described, **fields)

    def _message(self, name: str, **fields: Any) -> bytes:
        lane = self._lane(name)
        lane.number, lane.sent_s = lane.number + 1, self._steady()
        times = {"clock_s": lane.sent_s, "up_s": max(lane.sent_s - self._start_s, 0.0)}
        return packed(node=self.node, camera=name, number=lane.number, **times, **fields)

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            if len(name) > LONGEST_NAME or not name.isprintable():
                raise InputError(f"In a swarm, a camera's name is up to {LONGEST_NAME} letters on one line: {name!r}.")
            self._lanes[name] = _Lane()
        return self._lanes[name]


REVIEW_S = 0.1
FLUSH_S = 0.2  # for the last messages to leave


class Share:
    """A machine's own cameras, as messages."""

    def __init__(self, cameras: Cameras, rig: Rig | None, moving: Moving, appearance: str | None) -> None:
        described = {camera.name: camera for camera in rig.cameras if camera.lens or camera.mount} if rig else {}
        names = {*(moving.split(",") if isinstance(moving, str) else moving)}
        names = {name.strip() for name in names} | {name for name, each in described.items() if each.travels}
        self._cameras, self._review_s = cameras, 0.0
        self.sender = Sender(cameras.known | described, cameras.names if moving == "all" else names, appearance)

    def messages(self) -> list[bytes]:
        taken, states = self._cameras.take(), []
        if time.monotonic() > self._review_s:
            self._review_s, states = time.monotonic() + REVIEW_S, self._cameras.states()
        return self.sender.messages(taken, states)


def publish(
    inputs: InputsLike,
    network: Network,
    reading: InputSettings,
    *,
    rig: Rig | io.PathLike | None = None,
    moving: Moving = (),
    odometry: io.PathLike | None = None,
    duration: float | None = None,
    play_at: float | None = None,
) -> Iterator[str]:
    """Runs a node for as long as it is iterated, or until its input ends. It yields how it is doing, when that changes.

    Files are played from the moment that a mapper is there, or from the Unix time `play_at`.
    """
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"--duration must be a number above 0, not {duration:g}.")
    if play_at is not None and not abs(play_at - time.time()) < 86400:
        raise InputError(f"--play-at is a Unix time within a day of now, such as {time.time() + 10:.0f}.")
    with closing(open_cameras(inputs, reading, odometry)) as cameras:
        given = read_given(rig, cameras, has_others=False)
        share = Share(cameras, given, moving_cameras(moving, cameras.names), reading.appearance)
        with closing(Wire(network, [addressed(share.sender.node)], is_mapper=False)) as wire:
            cameras.prepare()
            if play_at is not None:
                cameras.playlist.start_s = play_at
            try:
                yield from _run(cameras, share, wire, duration or math.inf, has_begun=play_at is not None)
            finally:
                for payload in share.sender.farewell():
                    wire.put(FRAMES, payload)
                time.sleep(FLUSH_S)


def _run(cameras: Cameras, share: Share, wire: Wire, duration_s: float, has_begun: bool) -> Iterator[str]:
    end_s, review_s, status, was_linked = time.monotonic() + duration_s, 0.0, "", False
    notices: set[str] = set()
    while time.monotonic() < end_s:
        for payload in share.messages() if has_begun else ():
            wire.put(FRAMES, payload)
        if time.monotonic() > review_s:
            review_s, peers = time.monotonic() + REVIEW_S, len(wire.peers())
            has_begun, was_linked = has_begun or was_linked, was_linked or peers > 0
            if not was_linked and wire.is_refused_by_all:
                raise InputError("No mapper takes this node.")
            if status != (status := _status(cameras, wire, peers)):
                yield status
            for letter in wire.take():
                with suppress(ValueError):
                    if (text := unpacked(letter.payload, Notice).text) not in notices:
                        notices.add(text)
                        log.warning("A mapper says: %s", text)
            if has_begun and all(state.link == "ended" for state in cameras.states()):
                break
        time.sleep(POLL_S)


def _status(cameras: Cameras, wire: Wire, peers: int) -> str:
    if peers:
        return f"Sending {', '.join(cameras.names)} to {peers} mapper{'s' * (peers > 1)}."
    return f"Waiting for a mapper at {', '.join(map(str, wire.connect or wire.listen))}."
