"""What readers are told of a live map. docs/api.md describes it."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic_core import to_json

from birdsight.analytics import Event
from birdsight.core import Camera, Rig, ahead
from birdsight.live.state import Snapshot

Json: TypeAlias = dict[str, Any]
Status: TypeAlias = Literal["starting", "waiting", "mapping", "blind", "stalled"]

MOST_EVENTS = 1000
PERSON_KEYS = ("id", "x_m", "y_m", "heading_deg", "speed_m_s")
NO_RIG = Rig(())


def json_text(content: Any) -> str:
    return to_json(content, inf_nan_mode="null", fallback=float).decode()


@dataclass(frozen=True, eq=False)
class Counts:
    zones: dict[str, int] = field(default_factory=dict)
    lines: dict[str, dict[str, int]] = field(default_factory=dict)  # by direction, since the start
    fault: str = ""  # why the zones' file cannot be used


@dataclass(frozen=True, eq=False)
class News:
    """Each part is worked out once, and only if somebody reads it."""

    snapshot: Snapshot | None = None
    counts: Counts = field(default_factory=Counts)
    stalled: bool = False
    layout: str = ""  # changes with the rig and the zones
    published_s: float = field(default_factory=time.time)

    @property
    def rig(self) -> Rig:
        return (self.snapshot and self.snapshot.rig) or NO_RIG

    @cached_property
    def status(self) -> Status:
        if self.snapshot is None:
            return "starting"
        if self.stalled:
            return "stalled"
        if not self.running:
            return "blind"
        return "mapping" if any(self._poses.values()) else "waiting"

    @property
    def running(self) -> int:
        return sum(camera.link == "running" for camera in self.snapshot.cameras) if self.snapshot else 0

    @cached_property
    def people(self) -> list[Json]:
        if self.snapshot is None:
            return []
        people = self.snapshot.people
        numbers = np.column_stack([people.xy_m, people.heading_deg.round(1), people.speed_m_s]).astype(float).round(3)
        rows = zip(people.id.tolist(), *numbers.T.tolist(), strict=True)
        return [dict(zip(PERSON_KEYS, row, strict=True)) for row in rows]

    @cached_property
    def cameras(self) -> list[Json]:
        return [
            {
                "name": camera.name,
                "link": camera.link,
                "rate_hz": round(camera.rate_hz, 1),
                "delay_s": camera.delay_s and round(camera.delay_s, 3),
                "note": camera.note,
                "pose": self._poses.get(camera.name),
            }
            for camera in (self.snapshot.cameras if self.snapshot else ())
        ]

    @cached_property
    def text(self) -> str:
        snapshot, counts, sees = self.snapshot, self.counts, self.status == "mapping"
        state = {
            "type": "state",
            "status": self.status,
            "time_s": snapshot and snapshot.time_s,
            "published_s": self.published_s,
            "waiting_for": snapshot.waiting_for if snapshot else "",
            "people": self.people,
            "cameras": self.cameras,
            "zones": [{"name": name, "count": count if sees else None} for name, count in counts.zones.items()],
            "lines": [{"name": name, **crossings} for name, crossings in counts.lines.items()],
            "zones_fault": counts.fault,
            "malformed_messages": snapshot.malformed_messages if snapshot else 0,
            "frame": snapshot and snapshot.frame,
            "layout": self.layout,
        }
        return json_text(state)

    def standing(self) -> list[Camera]:
        """Every camera that has been described, with its present pose alone."""
        moving = {camera.name: camera for camera in (self.snapshot.moving if self.snapshot else ())}
        return list(({camera.name: _latest(camera) for camera in self.rig.cameras} | moving).values())

    @cached_property
    def _poses(self) -> dict[str, Json | None]:
        return _fixed_poses(self.rig) | {c.name: _pose(c) for c in (self.snapshot.moving if self.snapshot else ())}


def _latest(camera: Camera) -> Camera:
    return replace(camera, world_from_camera=camera.pose_at(np.inf), moves=())


@lru_cache(maxsize=1)
def _fixed_poses(rig: Rig) -> dict[str, Json | None]:
    return {camera.name: _pose(_latest(camera)) for camera in rig.cameras}


def _pose(camera: Camera) -> Json | None:
    if (pose := camera.world_from_camera) is None or not camera.placed:
        return None
    place = dict(zip(("x_m", "y_m", "z_m"), pose[:3, 3].round(3).tolist(), strict=True))
    return place | {"heading_deg": round(float(np.angle(ahead(pose), deg=True)), 1)}


class EventLog:
    """The latest events, numbered from 1. Each reader keeps its own place, so a slow one costs no memory."""

    def __init__(self) -> None:
        self.latest = 0
        self._kept, self._lock = deque[tuple[float, Json]](maxlen=MOST_EVENTS), Lock()

    def add(self, events: Iterable[Event]) -> None:
        with self._lock:
            for event in events:
                self.latest += 1
                self._kept.append((time.monotonic(), {"type": "event", "number": self.latest, **event._asdict()}))

    def after(self, number: int, within_s: float = np.inf) -> list[Json]:
        """`within_s` counts from when an event became certain, which may be long after its own time."""
        with self._lock:
            kept = list(self._kept)[number - self.latest :] if number < self.latest else []
        return [event for added_s, event in kept if time.monotonic() - added_s <= within_s]
