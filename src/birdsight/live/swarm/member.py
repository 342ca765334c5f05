"""A mapper in a swarm: the source of all nodes' sightings, and the gossip by which it agrees with its peers."""

import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from birdsight.core import Camera, InputError, Instant, Rig, Sightings, Sim2, Synchroniser, Tracks
from birdsight.io import Pose, RigFile, now, rig_document, rig_from
from birdsight.live.feeds import at_size, corrections, latest_odometry, placed_now
from birdsight.live.state import NO_RIG, CameraState, add_frames
from birdsight.live.swarm.frame_consensus import (
    FrameConsensus,
    MovingPoses,
    OnNewFrame,
    is_ahead,
    read_swarm_file,
    write_swarm_file,
)
from birdsight.live.swarm.ids import MOST_PEOPLE, IdConsensus, PeerTracks, decode_people
from birdsight.live.swarm.messages import (
    BEATS,
    FRAMES,
    LARGEST_NUMBER,
    RIGS,
    FrameMessage,
    Heartbeat,
    RigMessage,
    addressed,
    one_line,
    packed,
    unpacked,
)
from birdsight.live.swarm.node import GONE_S, Node
from birdsight.live.swarm.registry import NodeRegistry, Timing
from birdsight.live.swarm.transport import Network, Received, Transport
from birdsight.mapper import Mapper

log = logging.getLogger(__name__)

BEAT_S = 0.09, 0.25  # the least and the most time between beats; within that, each instant gets one
FORGOTTEN_S = 60.0  # bounds the memory for peers that come and go
RIG_EVERY_S = 1.0  # while any peer is behind
DRIFT_M, DRIFT_EVERY_S = 0.08, 1.0  # a frame that moving cameras hold is pulled back to the senior's
UNHEARD_S = 0.7  # after this with no message straight from a node, the peers pass its frames on
CHORES_S = 1.0  # between telling nodes what is refused, and saving
SAVE_EVERY_S = 60.0  # for the frame's age alone


@dataclass
class Peer:
    beat: Heartbeat
    instant_s: float = -math.inf
    timing: Timing = field(default_factory=Timing)


class Gossip:
    """What a mapper tells its peers, and what it makes of their messages. It has no network of its own."""

    def __init__(self, mapper: Mapper, number: int, tag: int, first_id: int, on_new_frame: OnNewFrame) -> None:
        self._on_new_frame = on_new_frame
        self.ids, self.frame = IdConsensus(number, tag, first_id), FrameConsensus(mapper, number, self._enter_frame)
        self._mapper, self._number, self._moving = mapper, number, MovingPoses()
        self._peers: dict[int, Peer] = {}
        self._beats, self._is_sent = 0, True
        self._odometry: dict[str, Pose | None] = {}
        self._instant_s = self._beat_s = self._rig_s = self._corrected_s = -math.inf

    def peers(self, now_s: float) -> list[Heartbeat]:
        return [peer.beat for peer in self._peers.values() if peer.timing.heard_s > now_s - GONE_S]

    def update(self, sightings: Sightings) -> Tracks:
        people = self._mapper.update(sightings)
        self.frame.update()
        self._odometry |= latest_odometry(sightings)
        named = []
        for time_s in np.unique(people.time_s).tolist() or [float(sightings.frame_time_s.max())]:
            # When everybody has gone at once, the mapper may only be holding frames back.
            if len(people) or not len(self.ids.people) or time_s > self._instant_s + BEAT_S[1]:
                named.append(self.ids.assign(people[people.time_s == time_s], time_s))
                self._moving.note(self._mapper.moving, time_s)
                self._instant_s, self._is_sent = time_s, False
        people = Tracks.concatenate(named)
        if (rig := self._mapper.rig) and rig.placed and (level := rig.placed[0].level).name:
            z_m = np.where(people.level == "", level.height_m, people.z_m)  # of those whom only peers see
            return replace(people, z_m=z_m, level=np.full(len(people), level.name))
        return people

    def forget_places(self) -> None:
        self.ids.forget_places()
        self._moving = MovingPoses()

    def receive_heartbeat(self, payload: bytes, arrived_s: float) -> None:
        """A malformed one raises ValueError, and changes nothing."""
        beat = unpacked(payload, Heartbeat)
        people = decode_people(beat.people)
        if beat.mapper == self._number:
            return
        peer = self._peers.setdefault(beat.mapper, Peer(beat))
        if (sent_s := peer.timing.sent_s(beat.number, beat.clock_s, arrived_s)) is None:
            return
        peer.beat, peer.instant_s = beat, sent_s - beat.age_s
        self.ids.note_peer(beat.mapper, beat.tag, beat.issued)
        self.frame.merge_claim(beat.claim)
        if self._shares_frame(beat):
            self.ids.receive(PeerTracks(beat.mapper, peer.instant_s, people))
            self._correct_drift(peer, arrived_s)

    def receive_rig(self, payload: bytes) -> None:
        message = unpacked(payload, RigMessage)
        rig = rig_from(RigFile.model_validate_json(message.rig)) if message.rig else NO_RIG
        inside = (
            each for each in self._peers.values() if each.beat.claim and each.beat.claim.frame == message.claim.frame
        )
        fits = (fit for each in inside if (fit := self._moving.change_to(each.beat.riders, each.instant_s)))
        self.frame.offer(message.claim, rig, next(fits, (None,))[0])

    def due_messages(self, now_s: float, steady_s: float, hears: Callable[[], list[int]]) -> list[tuple[str, bytes]]:
        """The messages that are due, with their keys."""
        if steady_s < self._beat_s + BEAT_S[self._is_sent]:
            return []
        self.frame.update()
        self.frame.grow_older(min(steady_s - self._beat_s, GONE_S))
        self._peers = {key: peer for key, peer in self._peers.items() if peer.timing.heard_s > now_s - FORGOTTEN_S}
        self._beats, self._beat_s, self._is_sent, claim = self._beats + 1, steady_s, True, self.frame.claim
        beat = packed(
            mapper=self._number,
            number=self._beats,
            clock_s=steady_s,
            age_s=min(now_s - self._instant_s, LARGEST_NUMBER),
            tag=self.ids.tag,
            issued=self.ids.issued,
            claim=claim and claim.model_dump(),
            hears=hears(),
            people=self.ids.people[:MOST_PEOPLE].tobytes(),
            riders=self._moving.latest,
            corrections=self._corrections() or None,
        )
        if not (
            claim and steady_s > self._rig_s + RIG_EVERY_S and any(is_ahead(claim, b.claim) for b in self.peers(now_s))
        ):
            return [(BEATS, beat)]
        self._rig_s, rig = steady_s, self.frame.trusted_rig
        text = rig_document(rig).model_dump_json(exclude_unset=True) if rig.cameras else None
        return [(BEATS, beat), (RIGS, packed(claim=claim.model_dump(), rig=text))]

    def _corrections(self) -> dict[str, Pose]:
        cameras = (*(self._mapper.rig or NO_RIG).cameras, *self._mapper.moving)
        located = placed_now(camera for camera in cameras if self._odometry.get(camera.name))
        return corrections({name: pose for name, (pose, _) in located.items()}, self._odometry)

    def _shares_frame(self, beat: Heartbeat) -> bool:
        return bool(beat.claim and self.frame.claim and beat.claim.frame == self.frame.claim.frame)

    def _correct_drift(self, peer: Peer, now_s: float) -> None:
        if now_s < self._corrected_s + DRIFT_EVERY_S or (self._mapper.rig and self._mapper.rig.placed):
            return
        senior = min(self._number, *(beat.mapper for beat in self.peers(now_s) if self._shares_frame(beat)))
        fit = self._moving.change_to(peer.beat.riders, peer.instant_s) if peer.beat.mapper == senior else None
        if fit and fit[1] > DRIFT_M:
            self._mapper.change_frame(self.frame.trusted_rig, fit[0])
            self._moving, self._corrected_s = MovingPoses(), now_s

    def _enter_frame(self, change: Sim2 | None) -> None:
        self.forget_places()
        self._on_new_frame(change)


class Swarm:
    """Both a source and a mapper. `given` says that the user has just given the mapper's rig; `own` is shared.

    `on_new_frame` learns when this mapper's frame gives way to another, and how places move, if that is known.
    """

    def __init__(
        self,
        network: Network,
        mapper: Mapper,
        folder: Path,
        *,
        given: bool = False,
        first_id: int = 0,
        own: Node | None = None,
        on_new_frame: OnNewFrame = lambda change: None,
    ) -> None:
        if mapper.rig and len(mapper.rig.levels) > 1:
            raise InputError("A swarm maps one level, and this rig has more. Run a swarm for each, with its own rig.")
        self._malformed = 0
        saved, number = read_swarm_file(folder), secrets.randbits(48)
        self._mapper, self._synchroniser = mapper, Synchroniser[Sightings]()
        self._folder, self._own, self._registry = folder, own, NodeRegistry(self._introduce)
        self._gossip = Gossip(mapper, number, saved.tag, first_id, on_new_frame)
        self._gossip.frame.resume(saved.claim, rig_from(saved.rig) if saved.rig else NO_RIG, given=given)
        self._introduced: dict[str, object] = {}
        self._heard_s: dict[int, float] = {}  # when each node's last message came straight from it
        self._peers_hear: dict[int, set[int]] = {}  # the nodes that each peer hears
        self._complaints: set[tuple[int, str]] = set()
        self._saved: object = None
        self._is_full = False
        self._chores_s, self._saved_s = time.monotonic() + CHORES_S, -math.inf
        self._transport = Transport(network, (FRAMES, BEATS, RIGS, addressed(number)), is_mapper=True)

    @property
    def malformed_messages(self) -> int:
        return self._malformed + (self._own.cameras.malformed_messages if self._own else 0)

    @property
    def rig(self) -> Rig | None:
        return self._mapper.rig

    @property
    def moving(self) -> tuple[Camera, ...]:
        return self._mapper.moving

    @property
    def waiting_for(self) -> str:
        return self._mapper.waiting_for

    def update(self, sightings: Sightings) -> Tracks:
        try:
            return self._gossip.update(sightings)
        except InputError as error:  # one robot too many has set off, which must not end the map
            log.warning("%s", error)
            self._is_full = True
            return Tracks.concatenate([])

    def pin(self, rig: Rig, change: Sim2 | None = None) -> None:
        """The user has moved the map into this rig's frame. The other mappers follow."""
        self._gossip.frame.pin(rig, change)
        self._gossip.forget_places()

    def align(self, rig: Rig) -> None:
        self._synchroniser.align(rig)
        if self._own:
            self._own.cameras.align(rig)

    def take(self) -> list[Instant[Sightings]]:
        inbox = self._transport.take()
        for payload in self._own.messages() if self._own else ():
            self._transport.put(FRAMES, payload)
            inbox.append(Received(FRAMES, payload, now()))
        taken = []
        for message in inbox:
            try:
                if (sightings := self._read(message)) is not None:
                    taken.append(sightings)
            except ValueError as error:
                self._malformed += 1
                if self._malformed == 1:
                    log.warning("A malformed message is dropped; more are only counted. %s", one_line(str(error)))
        now_s, steady_s = now(), time.monotonic()
        for topic, payload in self._gossip.due_messages(now_s, steady_s, self._hears):
            self._transport.put(topic, payload)
        self._peers_hear = {beat.mapper: set(beat.hears) for beat in self._gossip.peers(now_s)}
        if steady_s > self._chores_s:
            self._chores_s = steady_s + CHORES_S
            self._tidy(now_s)
            self._save(steady_s)
        add_frames(self._synchroniser, taken, now_s)
        return self._synchroniser.ready(now_s)

    def states(self) -> list[CameraState]:
        return self._registry.states(now())

    def close(self) -> None:
        self._transport.close()
        self._save(math.inf)

    def _read(self, message: Received) -> Sightings | None:
        topic, payload, arrived_s = message
        if topic == BEATS:
            self._gossip.receive_heartbeat(payload, arrived_s)
        elif topic == RIGS:
            self._gossip.receive_rig(payload)
        else:
            frame = unpacked(payload, FrameMessage)
            if self._is_full and all(camera.name != frame.camera for camera in self.moving):
                frame = frame.model_copy(update={"odometry": None})
            is_new = self._registry.is_new(frame)
            sightings = self._registry.take(frame, arrived_s) if is_new else None
            if topic == FRAMES:
                self._heard_s[frame.node] = arrived_s
                for peer in (peer for peer, hears in self._peers_hear.items() if is_new and frame.node not in hears):
                    self._transport.put(addressed(peer), payload)
            return sightings
        return None

    def _hears(self) -> list[int]:
        since_s = now() - UNHEARD_S
        self._heard_s = {node: heard_s for node, heard_s in self._heard_s.items() if heard_s > since_s}
        return list(self._heard_s)

    def _introduce(self, camera: Camera, moves: bool) -> None:
        """A node that starts again says nothing new, and one with smaller pictures is still the camera of the rig."""
        if self._introduced.get(camera.name) == (facts := (camera.image_size, camera.lens, camera.mount, moves)):
            return
        known = next((each for each in (self.rig or NO_RIG).placed if each.name == camera.name), camera)
        self._mapper.introduce(known if at_size(known, camera.image_size) else camera, moves=moves)
        self._introduced[camera.name] = facts

    def _tidy(self, now_s: float) -> None:
        self._registry.forget(now_s)
        complaints = self._registry.complaints(now_s)
        for node, text in complaints:
            self._transport.put(addressed(node), packed(text=one_line(text)))
            if (node, text) not in self._complaints:
                log.warning("%s", text)
        self._complaints = complaints

    def _save(self, steady_s: float) -> None:
        """Always after rig.json: a crash between the two then leaves a frame that is new, not one that comes back."""
        frame, tag = self._gossip.frame, self._gossip.ids.tag
        state = tag, frame.claim and frame.claim.model_copy(update={"age_s": 0.0})
        if state != self._saved or steady_s > self._saved_s + SAVE_EVERY_S:
            with suppress(OSError):  # the tracks' own files say so, and it is tried again
                write_swarm_file(self._folder, tag, frame.claim, frame.rig)
                self._saved, self._saved_s = state, steady_s
