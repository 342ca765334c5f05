"""`birdsight node`: cameras' sightings go out to the swarm as messages. Pictures stay here."""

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
from birdsight.inputs import given_rig, moving_cameras
from birdsight.io import Clock, now
from birdsight.live.cameras import Cameras, LiveInputs, open_cameras, read_given
from birdsight.live.engine import NOBODY, POLL_S
from birdsight.live.feeds import FedCameras, overridden
from birdsight.live.state import NO_PICTURE_S, CameraState
from birdsight.live.swarm.ids import as_tracks, decode_people
from birdsight.live.swarm.messages import (
    BEATS,
    BITS,
    FRAMES,
    LONGEST_NAME,
    MOST_BOXES,
    MOST_DESCRIPTOR_NUMBERS,
    Heartbeat,
    Notice,
    addressed,
    camera_fields,
    descriptor_fields,
    frame_fields,
    one_line,
    packed,
    unpacked,
)
from birdsight.live.swarm.transport import REVIEW_S, Network, Transport
from birdsight.registration import without_place
from birdsight.settings import InputSettings, Moving, RosSettings

log = logging.getLogger(__name__)

KEEPALIVE_S = 0.5  # a camera with no frame for so long says that it is still there
# A token bucket for each person. Descriptors change slowly, so frames beyond this go without: the built-in appearance
# still goes with ten frames a second, and pose features with three.
DESCRIPTOR_BYTES_S = {"appearance": 700.0, "pose_features": 400.0}
BURST_S = 0.5  # of that allowance, for frames that come unevenly
GONE_S = 2.0  # a mapper that is silent for so long is neither followed nor answered
FLUSH_S = 0.2  # for the last messages to leave


@dataclass
class _Stream:
    number: int = 0
    sent_s: float = -math.inf
    size: tuple[int, int] | None = None
    described: dict[str, Any] = field(default_factory=dict)
    paid_s: dict[str, float] = field(default_factory=dict)  # until when each descriptor's allowance is spent


class FrameEncoder:
    """`known` has lenses and mounts, and `moving` is names or "all". `appearance` is the user's own model, if any."""

    def __init__(
        self,
        known: Mapping[str, Camera],
        moving: Collection[str] | str = (),
        appearance: str | None = None,
        clock: Clock = now,
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        self.node = secrets.randbits(48)
        self._known, self._moving, self._clock, self._steady, self._start_s = (
            dict(known),
            moving,
            clock,
            steady,
            steady(),
        )
        self._models = {"appearance": one_line(Path(appearance or "").name)}  # a folder may lie anywhere
        self._streams: dict[str, _Stream] = {}

    def messages(self, frames: Iterable[Sightings], states: Iterable[CameraState] = ()) -> list[bytes]:
        messages = [self._frame(frame) for frame in frames]
        for state in states:
            if self._steady() > self._stream(state.name).sent_s + KEEPALIVE_S:
                note = {"ended": "its input has ended", "running": ""}.get(state.link, state.note)
                messages.append(self._message(state.name, note=one_line(note) or None))
        return messages

    def describe(self, camera: Camera) -> None:
        self._known[camera.name], self._stream(camera.name).size = camera, None

    def farewell(self) -> list[bytes]:
        return [self._message(name, note="its node has stopped") for name in self._streams]

    def _frame(self, seen: Sightings) -> bytes:
        name, time_s, size = seen.cameras[0], float(seen.frame_time_s[0]), tuple(seen.image_sizes[0].tolist())
        if (stream := self._stream(name)).size != size:
            rig = given_rig(Rig((self._known.get(name, Camera(name, size)),)), {name: size})
            assert rig
            stream.size, stream.described = size, camera_fields(without_place(rig[name]))
        rows = np.flatnonzero(np.isfinite(seen.boxes).all(axis=1) & (seen.boxes[:, 2:] > seen.boxes[:, :2]).all(axis=1))
        if len(rows) > MOST_BOXES:
            raise InputError(f"Camera {name} has {len(rows)} boxes in one frame. A swarm takes {MOST_BOXES}.")
        fields = frame_fields(seen, rows, size)
        for column, bits in BITS.items():
            values, paid_s = getattr(seen, column), stream.paid_s.get(column, -math.inf)
            if values is None or not len(rows) or time_s < paid_s:
                continue
            if values.shape[1] > MOST_DESCRIPTOR_NUMBERS:
                length = f"{values.shape[1]} numbers. A swarm takes {MOST_DESCRIPTOR_NUMBERS}"
                raise InputError(f"Camera {name}'s {column} has {length}.")
            fields[column] = packed_rows = descriptor_fields(values[rows], bits, self._models.get(column, ""))
            cost_s = (len(packed_rows["ranges"]) + len(packed_rows["levels"])) / len(rows) / DESCRIPTOR_BYTES_S[column]
            stream.paid_s[column] = max(paid_s, time_s - BURST_S) + cost_s
        age_s, moves = max(self._clock() - time_s, 0.0), self._moving == "all" or name in self._moving or None
        return self._message(name, age_s=age_s, moves=moves, **stream.described, **fields)

    def _message(self, name: str, **fields: Any) -> bytes:
        stream = self._stream(name)
        stream.number, stream.sent_s = stream.number + 1, self._steady()
        times = {"clock_s": stream.sent_s, "up_s": max(stream.sent_s - self._start_s, 0.0)}
        return packed(node=self.node, camera=name, number=stream.number, **times, **fields)

    def _stream(self, name: str) -> _Stream:
        if name not in self._streams:
            if len(name) > LONGEST_NAME or not name.isprintable():
                raise InputError(f"In a swarm, a camera's name is up to {LONGEST_NAME} letters on one line: {name!r}.")
            self._streams[name] = _Stream()
        return self._streams[name]


class Node:
    """A machine's own cameras, as messages."""

    def __init__(self, cameras: Cameras, rig: Rig | None, moving: Moving, appearance: str | None) -> None:
        described = {camera.name: camera for camera in rig.cameras if camera.lens or camera.mount} if rig else {}
        names = {*(moving.split(",") if isinstance(moving, str) else moving)}
        names = {name.strip() for name in names} | {name for name, each in described.items() if each.travels}
        self.cameras, self._review_s = cameras, 0.0
        self.encoder = FrameEncoder(cameras.known | described, moving if moving == "all" else names, appearance)
        cameras.fed.introduce = lambda stated: self.encoder.describe(overridden(stated, rig))

    def messages(self) -> list[bytes]:
        taken, states = self.cameras.frames(), []
        if time.monotonic() > self._review_s:
            self._review_s, states = time.monotonic() + REVIEW_S, self.cameras.states()
        return self.encoder.messages(taken, states)


class MapFollower:
    """Hands the map back to a node's feeds and to ROS, from the heartbeats of the senior mapper that it hears."""

    def __init__(self, fed: FedCameras) -> None:
        self._fed, self._mapper, self._heard_s, self._number = fed, 0, -math.inf, -1

    def receive(self, payload: bytes, arrived_s: float) -> None:
        """A malformed one raises ValueError."""
        beat = unpacked(payload, Heartbeat)
        people = decode_people(beat.people)
        if (beat.mapper, -beat.number) >= (self._mapper, -self._number) and arrived_s < self._heard_s + GONE_S:
            return
        self._mapper, self._number, self._heard_s = beat.mapper, beat.number, arrived_s
        is_fresh, time_s = beat.age_s < NO_PICTURE_S, arrived_s - min(beat.age_s, NO_PICTURE_S)
        shown = as_tracks(people[(people["is_shown"] > 0) & is_fresh], time_s)
        running = {state.name for state in self._fed.states() if state.link == "running" and is_fresh}
        cameras = {name: (pose, 0.0, is_fresh) for name, pose in beat.riders.items()}
        self._fed.hand_back(
            {name: pose for name, pose in beat.corrections.items() if name in running}, shown, cameras, time_s
        )

    def review(self, now_s: float) -> None:
        if -math.inf < self._heard_s < now_s - GONE_S:
            self._heard_s = -math.inf
            self._fed.hand_back({}, NOBODY, {}, now_s)


def publish(
    inputs: LiveInputs,
    network: Network,
    settings: InputSettings,
    *,
    rig: Rig | io.PathLike | None = None,
    moving: Moving = (),
    odometry: io.PathLike | None = None,
    duration: float | None = None,
    play_at: float | None = None,
    ros: RosSettings | None = None,
) -> Iterator[str]:
    """Runs a node for as long as it is iterated, or until its input ends. It yields how it is doing, when that changes.

    Files are played from the moment that a mapper is there, or from the Unix time `play_at`.
    """
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"--duration must be a number above 0, not {duration:g}.")
    if play_at is not None and not abs(play_at - time.time()) < 86400:
        raise InputError(f"--play-at is a Unix time within a day of now, such as {time.time() + 10:.0f}.")
    with closing(open_cameras(inputs, settings, odometry, ros)) as cameras:
        given = read_given(rig, cameras, has_others=cameras.has_unnamed)
        moving = moving if cameras.has_unnamed else moving_cameras(moving, cameras.names)
        node = Node(cameras, given, moving, settings.appearance)
        topics = [addressed(node.encoder.node), *[BEATS] * bool(cameras.fed)]
        with closing(Transport(network, topics, is_mapper=False)) as transport:
            cameras.prepare()
            if play_at is not None:
                cameras.playlist.start_s = play_at
            try:
                yield from _run(node, transport, duration or math.inf, has_begun=play_at is not None)
            finally:
                for payload in node.encoder.farewell():
                    transport.put(FRAMES, payload)
                time.sleep(FLUSH_S)


def _run(node: Node, transport: Transport, duration_s: float, has_begun: bool) -> Iterator[str]:
    end_s, review_s, status, was_linked = time.monotonic() + duration_s, 0.0, "", False
    notices, follower = set[str](), MapFollower(node.cameras.fed)
    while time.monotonic() < end_s:
        for payload in node.messages() if has_begun else ():
            transport.put(FRAMES, payload)
        for topic, payload, arrived_s in transport.take():
            with suppress(ValueError):
                if topic == BEATS:
                    follower.receive(payload, arrived_s)
                elif (text := unpacked(payload, Notice).text) not in notices:
                    notices.add(text)
                    log.warning("A mapper says: %s", text)
        if time.monotonic() > review_s:
            review_s, peers = time.monotonic() + REVIEW_S, len(transport.peers())
            has_begun, was_linked = has_begun or was_linked, was_linked or peers > 0
            if not was_linked and transport.is_refused_by_all:
                raise InputError("No mapper takes this node.")
            states = node.cameras.states()
            if status != (status := _status([state.name for state in states], transport, peers)):
                yield status
            follower.review(now())
            if has_begun and states and all(state.link == "ended" for state in states):
                break
        time.sleep(POLL_S)


def _status(names: Collection[str], transport: Transport, peers: int) -> str:
    if peers and not names:
        return "Waiting for a camera."
    if peers:
        return f"Sending {', '.join(sorted(names))} to {peers} mapper{'s' * (peers > 1)}."
    return f"Waiting for a mapper at {', '.join(map(str, transport.connect or transport.listen))}."
