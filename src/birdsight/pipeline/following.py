"""A site through its recording, window by window: each checks the rig and tracks the people, and ids run on.

Several windows are at work at once, on this machine's cores or on a cluster. If one changes the rig, those that began
with the old rig are done again, so the result does not depend on how many workers there are.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from birdsight import io, mapper, registration, tracking
from birdsight.core import Array, Camera, Rig, Sightings, Tracks, TrackSource
from birdsight.io import LazySightings
from birdsight.pipeline.windows import LEAD_S, Window, windows
from birdsight.pipeline.workers import workers
from birdsight.progress import progress_bar

BETTER_CHANCE = 1.5  # a camera that has never been placed is tried again with so many times its boxes


class Found(NamedTuple):
    rigs: list[Rig]
    people: list[Tracks]  # for each rig
    visited: tracking.Visited | None


@dataclass(frozen=True, eq=False)
class Job:
    """One window's work."""

    sightings: Sightings
    rigs: list[Rig]
    sought: Sequence[str] | None  # the cameras with no pose that may get one. With None, the rigs are not checked
    track: Callable[[Sightings, list[Rig]], tuple[list[Tracks], tracking.Visited | None]] | None

    def __call__(self) -> Found:
        rigs, cameras = self.rigs, cameras_by_name(self.rigs)
        if self.sought is not None:
            sought = [[name for name in self.sought if cameras[name] in rig.cameras] for rig in rigs]
            rigs = list(map(partial(registration.checked, self.sightings), rigs, sought))
        if not self.track:
            return Found(rigs, [], None)
        found, visited = self.track(self.sightings, placed) if (placed := [r for r in rigs if r.levels]) else ([], None)
        return Found(rigs, [found.pop(0) if rig.levels else Tracks.concatenate([]) for rig in rigs], visited)


class Past(NamedTuple):
    """A run that is extended. Its tracks from `start_s` on are replaced."""

    tracks: Sequence[TrackSource]
    start_s: float
    last_id: int


class Followed(NamedTuple):
    rigs: list[Rig]
    tracks: list[TrackSource]
    last_id: int


@dataclass(frozen=True, eq=False)
class Following:
    tried: Mapping[str, float] | None = None  # each camera's boxes at its calibration. Without, the rigs are trusted
    online: bool = False
    area: Array | None = None  # on the first rig's map
    folder: Path | None = None  # where the tracks will be stored, and so can wait
    cluster: str | None = None
    progress: bool = False
    tracks: bool = True

    def __call__(self, seen: LazySightings, rigs: Sequence[Rig], past: Past | None = None) -> Followed:
        if not rigs[0].levels:
            return Followed(list(rigs), [Tracks.concatenate([]) for _ in rigs], 0)
        plan = windows(seen, cameras_by_name(rigs), past.start_s if past else -math.inf)
        start_s = past.start_s if past else _first_s(seen, cameras_by_name(rigs))
        histories = (
            [] if self.tried is None else [registration.RigHistory(r, start_s, has_past=bool(past)) for r in rigs]
        )
        stitcher = tracking.Stitcher()
        if past:
            stitcher = tracking.Stitcher(
                [e.between(start_s - LEAD_S, start_s + LEAD_S) for e in past.tracks], past.last_id
            )
        parts: list[Any] = [[] for _ in rigs]
        if self.tracks and (past or len(plan) > 1):
            parts = [
                io.TracksWriter(self.folder, each, start_s) for each in (past.tracks if past else [None] * len(rigs))
            ]
        label = "Tracking" if self.tracks else "Checking cameras"
        with progress_bar(label, self.progress, len(plan) if len(plan) > 1 else None) as advance:
            for done, (window, people, visited) in enumerate(self._results(seen, plan, rigs, histories), 1):
                for number, own in enumerate(stitcher.stitched(people, *window[:2], visited) if people else ()):
                    parts[number].append(own if number else tracking.within(own, self.area))
                advance(done)
        tracks = [Tracks.concatenate(each) if isinstance(each, list) else each.written() for each in parts]
        return Followed([each.rig() for each in histories] or list(rigs), tracks, stitcher.last_id)

    def _results(
        self,
        seen: LazySightings,
        plan: Sequence[Window],
        rigs: Sequence[Rig],
        histories: Sequence[registration.RigHistory],
    ) -> Iterator[tuple[Window, list[Tracks], tracking.Visited | None]]:
        waiting, sent = deque(plan), deque[tuple[Window, Any, dict[str, float]]]()
        tried = {
            camera.name: (self.tried or {}).get(camera.name, 0)
            for camera in cameras_by_name(rigs).values()
            if not camera.stays()
        }
        by_visit = len(plan) > 1 or plan[0].start_s > -math.inf
        track = partial(mapper.track_window, online=self.online, by_visit=by_visit) if self.tracks else None
        with workers(self.cluster, len(plan)) as (submit, room):
            while waiting or sent:
                latest = [each.latest for each in histories] or list(rigs)
                cameras = cameras_by_name(latest)
                while waiting and len(sent) < room():
                    window, before = waiting.popleft(), dict(tried)
                    own = window.with_overlap(seen, cameras, is_causal=self.online)
                    sought = _sought(own, cameras, tried) if histories else None
                    sent.append((window, submit(Job(own.whole().in_order(), latest, sought, track)), before))
                window, future, _ = sent.popleft()
                found, people, visited = future.result()
                own = window.own(seen, cameras_by_name(found))
                spans_s = {name: (e[0, 0], e[-1, 1]) for name in own.cameras if len(e := own.stretches_s(name))}
                if any([history.add(rig, spans_s) for history, rig in zip(histories, found, strict=False)]):
                    while sent:
                        later, future, tried = sent.pop()
                        future.cancel()
                        waiting.appendleft(later)
                yield window, people, visited


def _sought(seen: LazySightings, cameras: Mapping[str, Camera], tried: dict[str, float]) -> list[str]:
    """The cameras that have no pose, and may get one in this window. `tried` is brought up to date."""
    boxes = {name: each.minutes[:, 2].sum() for name, each in seen.index.items() if not cameras[name].placed}
    sought = [name for name, count in boxes.items() if count > BETTER_CHANCE * tried.get(name, 0)]
    tried |= {name: boxes[name] for name in sought if name in tried}
    return sought


def cameras_by_name(rigs: Sequence[Rig]) -> dict[str, Camera]:
    """The first rig has the groups' cameras too, but does not place them."""
    return {camera.name: camera for rig in rigs for camera in rig.cameras}


def _first_s(seen: LazySightings, cameras: Mapping[str, Camera]) -> float:
    firsts_s = (cameras[name].reference_time(seen.stretches_s(name)[:1, 0]) for name in seen.cameras)
    return float(np.concatenate([*firsts_s]).min(initial=math.inf))
