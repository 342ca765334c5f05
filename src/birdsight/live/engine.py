"""The live map's loop: feeds → instants → people → outlets."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from birdsight.core import FORGOTTEN_S, Instant, Rig, Synchroniser, Tracks
from birdsight.io import Clock, now
from birdsight.live.state import CameraState, Feed, Locator, Outlet, Snapshot
from birdsight.live.synchroniser import Part, frames_of, joined
from birdsight.tracking import join_tracks

POLL_S = 0.005
BEHIND_S = 0.5  # an instant is dropped if one that is this much later is ready too
BEAT_S = 1.0  # between snapshots while there are no instants
STARVED_S = 30.0  # a camera is of no use if none of its frames has reached the map for so long
RATED_S = 5.0  # a camera's rate is over this long
NOBODY = join_tracks([])


class Engine:
    """It closes neither feeds nor outlets. `edit` has the last word on each snapshot."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        mapper: Locator,
        outlets: Sequence[Outlet] = (),
        *,
        edit: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot,
        on_rig: Callable[[Rig], None] = lambda rig: None,
        clock: Clock = now,
    ) -> None:
        self.dropped = 0  # instants that the mapper had no time for
        self._feeds, self._mapper, self._outlets, self._edit, self._clock = feeds, mapper, outlets, edit, clock
        self._on_rig = on_rig
        self._gatherer: Synchroniser[Part] = Synchroniser()
        self._rig: Rig | None = None
        self._sizes: dict[str, tuple[int, int]] = {}
        self._mapped: dict[str, deque[tuple[float, float]]] = {}  # lately: when a frame was published, and its delay
        self._time_s = self._next_beat_s = -math.inf
        self._people, self._stopped = NOBODY, False

    def run(self, duration_s: float | None = None) -> Iterator[Snapshot]:
        """Until that time is up, `stop` is called or every input has ended."""
        end_s = math.inf if duration_s is None else self._clock() + duration_s
        while not self._stopped and self._clock() < end_s:
            snapshots = self.step()
            yield from snapshots
            cameras = snapshots[-1].cameras if snapshots else ()
            if cameras and all(camera.link == "ended" for camera in cameras):
                yield from self.step(last=True)
                return
            if not snapshots:
                time.sleep(POLL_S)

    def stop(self) -> None:
        """Safe to call from another thread, or from a signal's handler."""
        self._stopped = True

    def step(self, last: bool = False) -> list[Snapshot]:
        """Maps and publishes what has come. It does not wait."""
        self._follow_rig()
        now_s = self._clock()
        for feed in self._feeds:
            for sightings in feed.take():
                for frame in frames_of(sightings):
                    self._gatherer.add(frame, now_s)
        ready = self._gatherer.ready(math.inf if last else now_s)
        timely = [instant for instant in ready if instant.time_s > ready[-1].time_s - BEHIND_S]
        self.dropped += len(ready) - len(timely)
        snapshots = [snapshot for instant in timely for snapshot in self._map(instant)]
        if not snapshots and now_s >= self._next_beat_s:
            self._next_beat_s = now_s + BEAT_S
            return [self._publish(now_s, None)]
        return snapshots

    def _map(self, instant: Instant[Part]) -> list[Snapshot]:
        sightings = joined(instant.frames, self._sizes)
        self._sizes |= {name: tuple(size) for name, size in zip(sightings.cameras, sightings.image_sizes, strict=True)}
        people = self._mapper.update(sightings)
        self._follow_rig()
        now_s = self._clock()
        self._next_beat_s = now_s + BEAT_S
        for frame in instant.frames:
            lately = self._mapped.setdefault(frame.camera, deque())
            lately.append((now_s, max(now_s - frame.time_s, 0.0)))
            while lately[0][0] < now_s - RATED_S:
                lately.popleft()
        for name in [name for name, lately in self._mapped.items() if lately[-1][0] < now_s - FORGOTTEN_S]:
            del self._mapped[name]
            if not (self._rig and name in self._rig.names):
                del self._sizes[name]
        times_s = np.unique(people.time_s).tolist() or [instant.time_s]
        return [self._publish(time_s, people[people.time_s == time_s]) for time_s in times_s]

    def _follow_rig(self) -> None:
        if (rig := self._mapper.rig) is not self._rig and rig:
            self._rig = rig
            self._gatherer.align(rig)
            self._on_rig(rig)
            self._sizes |= {camera.name: camera.image_size for camera in rig.cameras if camera.lens}

    def _publish(self, time_s: float, people: Tracks | None) -> Snapshot:
        """Between instants, the last is repeated while a camera runs: a slow machine must not empty the map."""
        now_s = self._clock()
        states = sorted((state for feed in self._feeds for state in feed.states()), key=lambda state: state.name)
        cameras = tuple(self._rated(state, now_s) for state in states)
        if people is not None or not any(camera.link == "running" for camera in cameras):
            self._time_s, self._people = max(self._time_s, time_s), NOBODY if people is None else people
        malformed = sum(getattr(feed, "malformed_messages", 0) for feed in self._feeds)
        waiting_for = self._mapper.waiting_for
        if not any(camera.link in ("running", "ended") for camera in cameras):
            waiting_for = "Waiting for a camera."
        rig, moving = self._mapper.rig, self._mapper.moving
        snapshot = self._edit(Snapshot(self._time_s, self._people, rig, cameras, waiting_for, malformed, moving))
        for outlet in self._outlets:
            outlet.publish(snapshot)
        return snapshot

    def _rated(self, state: CameraState, now_s: float) -> CameraState:
        lately = self._mapped.get(state.name)
        if state.link == "running" and not lately:
            return CameraState(state.name, "connecting", note=state.note)
        if state.link == "running" and lately and lately[-1][0] < now_s - STARVED_S:
            return CameraState(state.name, "lost", note="none of its frames reaches the map")
        if not lately or state.link != "running" or lately[-1][0] < now_s - RATED_S:
            return CameraState(state.name, state.link, note=state.note)
        rate_hz = (len(lately) - 1) / max(now_s - lately[0][0], POLL_S)
        return CameraState(state.name, state.link, rate_hz, lately[-1][1], state.note)
