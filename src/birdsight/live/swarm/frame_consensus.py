"""Frame consensus: one frame and one rig on all mappers. It reads no clock and sends nothing.

Each mapper announces a claim, and the highest wins, as in the bully election (Garcia-Molina, 1982). Within one frame,
the rig's latest revision wins. The cameras that two mappers both place tell how their frames differ.
"""

import hashlib
import logging
import random
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from birdsight import io
from birdsight.core import SAME_FRAME_M, SAME_PLACES_M, Camera, Rig, Sim2, ahead, frame_change
from birdsight.io import SIGNATURE, Document, RigFile, read_document, rig_document, write_document
from birdsight.live.state import NO_RIG
from birdsight.live.swarm.ids import TAGS
from birdsight.live.swarm.messages import Claim
from birdsight.mapper import Mapper
from birdsight.registration import same_pose

log = logging.getLogger(__name__)

AGE_STEP_S = 5.0  # frames' ages are compared in such steps: far longer than a message takes, so both sides judge alike
SWARM_FILE = "swarm.json"
AHEAD_M = 3.0  # of a camera, about where its people are
HISTORY_S = 2.0  # of moving cameras' poses, for peers' that come late
SAME_INSTANT_S = 0.15  # over half the step between frames at the default rate

OnNewFrame = Callable[[Sim2 | None], None]
Poses = Mapping[str, tuple[float, float, float]]  # x_m, y_m and heading_deg, by camera


def rank(claim: Claim | None) -> tuple[int, ...]:
    """A user's frame beats any other, and the latest of those wins. Else it is the frame that has been used longest."""
    return (claim.pins, claim.is_fixed, int(claim.age_s // AGE_STEP_S), claim.frame) if claim else ()


def is_ahead(claim: Claim | None, other: Claim | None) -> bool:
    if claim and other and claim.frame == other.frame:
        return (claim.revision, claim.author) > (other.revision, other.author)
    return rank(claim) > rank(other)


class FrameConsensus:
    """`rig` has every fixed camera that any mapper has placed in the frame of `claim`."""

    def __init__(self, mapper: Mapper, author: int, on_new_frame: OnNewFrame) -> None:
        self.claim: Claim | None = None
        self.rig = self._earlier = NO_RIG
        self._mapper, self._author, self._on_new_frame = mapper, author, on_new_frame
        self._last_own: Rig | None = None

    @property
    def trusted_rig(self) -> Rig:
        """For the peers: without the cameras that have been knocked, or have set off, since they were placed."""
        return replace(self.rig, cameras=_fixed(self._mapper.rig).cameras)

    def resume(self, claim: Claim | None, rig: Rig, *, given: bool) -> None:
        """At the start, with what this mapper's folder had. The mapper's rig may have been pinned or given since."""
        own = _fixed(self._mapper.rig)
        if not own.cameras:
            return
        is_users, change = given or own.scale.source == "given rig", frame_change(rig, own)
        within_m = SAME_FRAME_M if is_users else SAME_PLACES_M
        is_same = change and change.reach_m(rig) < within_m and rig.origin_deg == own.origin_deg
        if claim and is_same and (claim.pins or not is_users):
            self.claim, self.rig = claim, rig
        else:
            self._start_frame(own, (claim.pins if claim else 0) + 1 if is_users else 0)

    def pin(self, rig: Rig, change: Sim2 | None = None) -> None:
        self._mapper.change_frame(_fixed(rig), change)
        self._start_frame(_fixed(rig), (self.claim.pins if self.claim else 0) + 1)

    def grow_older(self, by_s: float) -> None:
        if self.claim:
            self._amend(age_s=self.claim.age_s + by_s)

    def update(self) -> None:
        """What the mapper has placed or refined becomes the next revision."""
        if self.claim is None and any(camera.placed for camera in self._mapper.moving):
            self._start_frame(_fixed(self._mapper.rig), 0)
        if self._mapper.rig is self._last_own:
            return
        self._last_own, own = self._mapper.rig, _fixed(self._mapper.rig)
        if self.claim is None and own.cameras:
            self._start_frame(own, 0)
        elif self.claim and _changed(self.rig, own):
            self.rig = _merged(self.rig, own)
            self._amend(revision=self.claim.revision + 1, author=self._author, is_fixed=True)

    def merge_claim(self, claim: Claim | None) -> None:
        """Mappers in one frame speak for it alike."""
        if claim and self.claim and claim.frame == self.claim.frame:
            self._amend(age_s=max(claim.age_s, self.claim.age_s), pins=max(claim.pins, self.claim.pins))

    def offer(self, claim: Claim, rig: Rig, change: Sim2 | None = None) -> None:
        """Takes a peer's rig if it is ahead. `change` leads into its frame, for when no fixed camera tells."""
        self.update()
        self.merge_claim(claim)
        if not is_ahead(claim, self.claim):
            return
        rig, own = _fixed(rig), _fixed(self._mapper.rig)
        if self.claim and claim.frame == self.claim.frame:
            # Only what is new: the mapper goes on refining the others, or doubting them.
            self._mapper.adopt(replace(rig, cameras=tuple(_changed(_merged(self._earlier, self.rig), rig))))
            self._earlier = _merged(self._earlier, self.rig)
            self._amend(revision=claim.revision, author=claim.author, is_fixed=claim.is_fixed)
        else:
            change = frame_change(own, rig) or change
            if not (change or rig.cameras):
                return
            if self.claim:
                lost = "The frame given here" if self.claim.pins else "This mapper's frame"
                log.warning("%s gives way to the swarm's, which %s.", lost, _why(claim, self.claim))
            self._mapper.change_frame(rig, change)
            if self.claim:
                self._on_new_frame(change)
            self.claim, self._earlier = claim, NO_RIG
        self.rig, self._last_own = rig, None

    def _start_frame(self, rig: Rig, pins: int) -> None:
        """Mappers that were given one rig are in one frame from the start."""
        poses = [(each.name, each.stays()[0][2].round(3).tolist()) for each in rig.cameras]
        seed = repr((sorted(poses), rig.origin_deg)).encode() if pins and poses else secrets.token_bytes()
        frame = int.from_bytes(hashlib.sha256(seed).digest()[:6])
        self.claim, self.rig = Claim(frame=frame, pins=pins, is_fixed=bool(poses), author=self._author), rig
        self._earlier = NO_RIG

    def _amend(self, **changes: float) -> None:
        assert self.claim
        self.claim = self.claim.model_copy(update=changes)


def _fixed(rig: Rig | None) -> Rig:
    """Only the fixed cameras that are placed, as they stand now."""
    if rig is None:
        return NO_RIG
    now = (
        replace(camera, world_from_camera=camera.moves[-1].world_from_camera, moves=()) if camera.moves else camera
        for camera in rig.cameras
        if not camera.travels
    )
    return replace(rig, cameras=tuple(camera for camera in now if camera.placed))


def _merged(old: Rig, new: Rig) -> Rig:
    cameras = {camera.name: camera for camera in (*old.cameras, *new.cameras)}
    return replace(new, cameras=tuple(cameras[name] for name in sorted(cameras)))


def _changed(old: Rig, new: Rig) -> list[Camera]:
    before = {camera.name: camera for camera in old.cameras}
    return [
        camera
        for camera in new.cameras
        if not (was := before.get(camera.name))
        or not same_pose(was, camera)
        or (was.lens, was.time_offset_s) != (camera.lens, camera.time_offset_s)
    ]


def _why(winner: Claim, loser: Claim) -> str:
    if winner.pins > loser.pins:
        return "was given or pinned later" if loser.pins else "a user gave or pinned"
    return "is older" if winner.is_fixed == loser.is_fixed else "fixed cameras hold"


class MovingPoses:
    """Where no camera is fixed, only the moving ones tell how two mappers' frames differ."""

    def __init__(self) -> None:
        self._instants: deque[tuple[float, Poses]] = deque()

    @property
    def latest(self) -> Poses:
        return self._instants[-1][1] if self._instants else {}

    def note(self, cameras: Iterable[Camera], time_s: float) -> None:
        poses = {
            camera.name: (float(pose[0, 3]), float(pose[1, 3]), float(np.angle(ahead(pose), deg=True)))
            for camera in cameras
            if (pose := camera.world_from_camera) is not None
        }
        self._instants.append((time_s, poses))
        while self._instants[0][0] < time_s - HISTORY_S:
            self._instants.popleft()

    def change_to(self, theirs: Poses, time_s: float) -> tuple[Sim2, float] | None:
        """What leads into the frame of a peer's poses, and how far that moves the cameras and their people."""
        own_s, ours = min(self._instants, key=lambda instant: abs(instant[0] - time_s), default=(np.inf, {}))
        if abs(own_s - time_s) > SAME_INSTANT_S or not (names := sorted(ours.keys() & theirs.keys())):
            return None
        x_m, y_m, heading_deg = np.array([[poses[name] for name in names] for poses in (ours, theirs)]).T
        under_m = x_m + 1j * y_m
        old_m, new_m = np.vstack([under_m, under_m + AHEAD_M * np.exp(1j * np.radians(heading_deg))]).T
        change = Sim2.fit(old_m, new_m, scaled=False)
        return change, float(np.abs(change(old_m) - old_m).mean())


class SwarmFile(Document):
    """What a mapper's folder keeps of the swarm, so that a restart is in the same frame."""

    format: Literal["birdsight.swarm"] = "birdsight.swarm"
    version: Literal[1] = 1
    origin: str = ""
    tag: int = Field(default_factory=lambda: random.randrange(TAGS), ge=0, lt=TAGS)
    claim: Claim | None = None
    rig: RigFile | None = None


def read_swarm_file(folder: Path) -> SwarmFile:
    io.check_writable([path := folder / SWARM_FILE])
    return read_document(path, SwarmFile, "a swarm's state") if path.exists() else SwarmFile()


def write_swarm_file(folder: Path, tag: int, claim: Claim | None, rig: Rig) -> None:
    kept = rig_document(rig) if rig.cameras else None
    document = SwarmFile(format="birdsight.swarm", version=1, origin=SIGNATURE, tag=tag, claim=claim, rig=kept)
    write_document(document, folder / SWARM_FILE)
