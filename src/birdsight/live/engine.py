"""The live map's loop: source → instants → mapper → sinks."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from birdsight.analytics import in_sight
from birdsight.core import FORGOTTEN_S, Instant, Rig, Sightings, Tracks
from birdsight.inputs import SAME_SHAPE
from birdsight.io import Clock, Masks, Pose, now
from birdsight.live.coverage import working_and_down
from birdsight.live.feeds import latest_odometry
from birdsight.live.state import CameraState, MapperLike, Sink, Snapshot, Source

POLL_S = 0.005  # adds little to a frame's delay
BEHIND_S = 0.5  # an instant is dropped if one that is this much later is ready too
HEARTBEAT_S = 1.0  # so often at least, readers hear something, and can tell an empty floor from a dead link
REVIEW_S = 0.1  # so soon, readers hear that a camera's link has changed
STARVED_S = 30.0  # a camera is of no use if none of its frames has reached the map for so long
RATED_S = 5.0  # a camera's rate is over this long
NOBODY = Tracks.concatenate([])


class Engine:
    """It closes neither source nor sinks. Ids go on from `last_id`, and `edit` has the last word on each snapshot."""

    def __init__(
        self,
        source: Source,
        mapper: MapperLike,
        sinks: Sequence[Sink] = (),
        *,
        last_id: int = 0,
        edit: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot,
        masks: Masks | None = None,
        clock: Clock = now,
    ) -> None:
        self.dropped = 0  # instants that the mapper had no time for
        self._source, self._mapper, self._sinks = source, mapper, sinks
        self._last_id, self._edit, self._clock = last_id, edit, clock
        self._masks = masks
        self._rig: Rig | None = None
        self._sizes: dict[str, tuple[int, int]] = {}
        self._mapped: dict[str, deque[tuple[float, float]]] = {}  # lately: when a frame was published, and its delay
        self._odometry: dict[str, Pose | None] = {}
        self._links: dict[str, str] = {}  # as the source last gave them
        self._absent_s: dict[str, float] = {}  # when each was last seen not to run
        self._time_s = self._filmed_s = self._next_beat_s = self._next_review_s = -math.inf
        self._people, self._stopped = NOBODY, False

    def run(self, duration_s: float | None = None) -> Iterator[Snapshot]:
        """Until that time is up, `stop` is called or every input has ended."""
        end_s = math.inf if duration_s is None else self._clock() + duration_s
        while not self._stopped and self._clock() < end_s:
            snapshots = self.step()
            yield from snapshots
            cameras = snapshots[-1].cameras if snapshots else ()
            if cameras and all(camera.link == "ended" for camera in cameras):
                yield from self.step()  # what came while that snapshot was made
                return
            if not snapshots:
                time.sleep(POLL_S)

    def stop(self) -> None:
        """Safe to call from another thread, or from a signal's handler."""
        self._stopped = True

    def step(self) -> list[Snapshot]:
        """Maps and publishes what has come. It does not wait."""
        self._follow_rig()
        now_s, ready = self._clock(), self._source.take()
        timely = [instant for instant in ready if instant.time_s > ready[-1].time_s - BEHIND_S]
        self.dropped += len(ready) - len(timely)
        snapshots = [snapshot for instant in timely for snapshot in self._map(instant)]
        if not snapshots and (now_s >= self._next_beat_s or self._links_have_changed(now_s)):
            self._next_beat_s = now_s + HEARTBEAT_S
            return [self._publish(now_s, None)]
        return snapshots

    def _links_have_changed(self, now_s: float) -> bool:
        if now_s < self._next_review_s:
            return False
        self._next_review_s = now_s + REVIEW_S
        return self._links != {state.name: state.link for state in self._source.states()}

    def _map(self, instant: Instant[Sightings]) -> list[Snapshot]:
        sightings = merged([frame.content for frame in instant.frames], self._sizes)
        self._sizes |= {name: tuple(size) for name, size in zip(sightings.cameras, sightings.image_sizes, strict=True)}
        people = self._mapper.update(self._masks.applied(sightings) if self._masks else sightings)
        people, self._odometry = (
            replace(people, id=people.id + self._last_id),
            self._odometry | latest_odometry(sightings),
        )
        self._follow_rig()
        now_s = self._clock()
        self._next_beat_s, self._filmed_s = now_s + HEARTBEAT_S, max(frame.time_s for frame in instant.frames)
        for frame in instant.frames:
            lately = self._mapped.setdefault(frame.camera, deque())
            lately.append((now_s, max(now_s - frame.time_s, 0.0)))
            while lately[0][0] < now_s - RATED_S:
                lately.popleft()
        for name in [name for name, lately in self._mapped.items() if lately[-1][0] < now_s - FORGOTTEN_S]:
            del self._mapped[name], self._odometry[name]
            if not (self._rig and name in self._rig.names):
                del self._sizes[name]
        times_s = np.unique(people.time_s).tolist() or [instant.time_s]
        return [self._publish(time_s, people[people.time_s == time_s]) for time_s in times_s]

    def _follow_rig(self) -> None:
        if (rig := self._mapper.rig) is not self._rig and rig:
            self._rig = rig
            self._source.align(rig)
            self._sizes |= {camera.name: camera.image_size for camera in rig.cameras if camera.lens}

    def _publish(self, time_s: float, people: Tracks | None) -> Snapshot:
        """Between instants, the last is repeated while a camera runs: a slow machine must not empty the map."""
        now_s = self._clock()
        states = sorted(self._source.states(), key=lambda state: state.name)
        self._links = {state.name: state.link for state in states}
        self._absent_s = {
            name: self._absent_s.get(name, -math.inf) if link == "running" else now_s
            for name, link in self._links.items()
        }
        cameras = tuple(self._rated(state, now_s) for state in states)
        is_running = any(camera.link == "running" for camera in cameras)
        if people is not None or not is_running:
            self._time_s, self._people = max(self._time_s, time_s), NOBODY if people is None else people
        malformed = getattr(self._source, "malformed_messages", 0)
        waiting_for = self._mapper.waiting_for
        if not any(camera.link in ("running", "ended") for camera in cameras):
            waiting_for = "Waiting for a camera."
        rig, moving = self._mapper.rig, self._mapper.moving
        snapshot = Snapshot(self._time_s, self._people, rig, cameras, waiting_for, malformed, moving)
        self._people = self._still_seen(snapshot, now_s)
        age_s = max(now_s - self._filmed_s, 0.0) if is_running else 0.0
        snapshot = self._edit(replace(snapshot, people=self._people, age_s=age_s, odometry=self._odometry))
        for sink in self._sinks:
            sink.publish(snapshot)
        return snapshot

    def _still_seen(self, snapshot: Snapshot, now_s: float) -> Tracks:
        """Without those whom only a lost camera could see: the tracker would carry them on for seconds."""
        gone = {state.name for state in snapshot.cameras if state.link in ("lost", "connecting")}
        ended = (name for name, link in self._links.items() if link == "ended" and name in self._mapped)
        gone |= {name for name in ended if self._mapped[name][-1][0] < now_s - HEARTBEAT_S}
        if not gone or not len(people := snapshot.people):
            return snapshot.people
        working, down = working_and_down(snapshot)
        others = working + [camera for camera in down if camera.name not in gone]
        doubted = np.flatnonzero(
            in_sight((camera for camera in down if camera.name in gone), people.xy_m, people.level)
        )
        return people[
            np.delete(np.arange(len(people)), doubted[~in_sight(others, people.xy_m[doubted], people.level[doubted])])
        ]

    def _rated(self, state: CameraState, now_s: float) -> CameraState:
        lately = self._mapped.get(state.name)
        if state.link == "running" and (not lately or lately[-1][0] < self._absent_s[state.name]):
            return CameraState(state.name, "connecting", note=state.note)
        if state.link == "running" and lately and lately[-1][0] < now_s - STARVED_S:
            return CameraState(state.name, "lost", note="none of its frames reaches the map")
        if not lately or state.link != "running" or lately[-1][0] < now_s - RATED_S:
            return CameraState(state.name, state.link, note=state.note)
        rate_hz = (len(lately) - 1) / max(now_s - lately[0][0], POLL_S)
        return CameraState(state.name, state.link, rate_hz, lately[-1][1], state.note)


def merged(frames: Sequence[Sightings], known_sizes: Mapping[str, tuple[int, int]]) -> Sightings:
    """One frame of each camera together. Descriptors from another model than most cameras' are left out."""
    parts = [_resized(frame, known_sizes.get(frame.cameras[0])) for frame in frames]
    for name in ("appearance", "pose_features"):
        lengths = [getattr(getattr(part, name), "shape", (0, 0))[1] for part in parts]
        if len(counts := Counter(filter(None, lengths))) > 1:
            blank: dict[str, Any] = {name: None}
            usual = counts.most_common(1)[0][0]
            parts = [part if own == usual else replace(part, **blank) for part, own in zip(parts, lengths, strict=True)]
    return Sightings.concatenate(parts)


def _resized(frame: Sightings, size: tuple[int, int] | None) -> Sightings:
    """A camera may come back with smaller pictures of the same view."""
    if size is None or list(size) == frame.image_sizes[0].tolist():
        return frame
    scale = np.append(size / frame.image_sizes[0], 1)
    if abs(scale[0] / scale[1] - 1) > SAME_SHAPE:
        return frame
    joints = None if frame.joints is None else frame.joints * scale
    motion = None if frame.picture_motion is None else frame.picture_motion * np.outer(scale, 1 / scale).ravel()
    boxes = frame.boxes * np.tile(scale[:2], 2)
    return replace(frame, image_sizes=np.array([size]), boxes=boxes, joints=joints, picture_motion=motion)
