"""The live map's page and API, and the messages that readers get. docs/api.md describes them."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from fastapi import Query, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import HTMLResponse
from pydantic_core import to_json

from birdsight.analytics import Event, Shapes
from birdsight.core import MOST_CAMERAS, Array, Camera, Rig, ahead
from birdsight.live.coverage import present_cameras, working_and_down
from birdsight.live.engine import HEARTBEAT_S, NOBODY
from birdsight.live.state import NO_RIG, Snapshot
from birdsight.live.zones import Counts, ZonesFile
from birdsight.store import folder_key, is_live, laid_overlays
from birdsight.viewer import (
    Access,
    JsonBody,
    Shown,
    describe_level,
    describe_rig,
    guarded_app,
    padded_bounds_m,
    page_html,
)

Json: TypeAlias = dict[str, Any]
Status: TypeAlias = Literal["starting", "waiting", "mapping", "blind", "stalled"]

MOST_EVENTS = 1000  # kept for readers who ask later
MOST_READERS = 64  # bounds the work for WebSockets
MOST_REQUEST_BYTES = 4_000_000  # of zones
TRY_LATER = 1013  # a WebSocket's closing code
STALLED_S = 5 * HEARTBEAT_S
WATCHED_M = 6.0  # until people show where they walk, they are taken to be this far ahead of a camera
PERSON_KEYS = ("id", "x_m", "y_m", "heading_deg", "speed_m_s", "z_m", "level")


def json_text(content: Any) -> str:
    return to_json(content, inf_nan_mode="null", fallback=float).decode()


@dataclass(frozen=True, eq=False)
class StateMessage:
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
        working, down = working_and_down(self.snapshot)
        return "mapping" if working else "blind" if down else "waiting"

    @cached_property
    def zone_counts(self) -> dict[str, int | None]:
        return {name: count if self.status == "mapping" else None for name, count in self.counts.zones.items()}

    @property
    def recording_fault(self) -> str:
        return self.snapshot.recording_fault if self.snapshot else ""

    @property
    def running(self) -> int:
        return sum(camera.link == "running" for camera in self.snapshot.cameras) if self.snapshot else 0

    @cached_property
    def people(self) -> list[Json]:
        if self.snapshot is None:
            return []
        people = self.snapshot.people
        numbers = np.column_stack([people.xy_m, people.heading_deg.round(1), people.speed_m_s, people.z_m])
        rows = zip(people.id.tolist(), *numbers.astype(float).round(3).T.tolist(), people.level.tolist(), strict=True)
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
        content = {
            "type": "state",
            "status": self.status,
            "time_s": snapshot and snapshot.time_s,
            "published_s": self.published_s,
            "waiting_for": snapshot.waiting_for if snapshot else "",
            "people": self.people,
            "cameras": self.cameras,
            "zones": [
                {"name": name, "count": count, "total": counts.totals.get(name)}
                for name, count in self.zone_counts.items()
            ],
            "lines": [
                {"name": name, **ways, "watched": sees and name in counts.watched, "total": counts.totals.get(name)}
                for name, ways in counts.lines.items()
            ],
            "zones_fault": counts.fault,
            "recording_fault": self.recording_fault,
            "malformed_messages": snapshot.malformed_messages if snapshot else 0,
            "frame": snapshot and snapshot.frame,
            "layout": self.layout,
        }
        return json_text(content)

    def present_cameras(self) -> list[Camera]:
        return list(present_cameras(self.snapshot).values()) if self.snapshot else []

    @cached_property
    def _poses(self) -> dict[str, Json | None]:
        return {camera.name: _pose(camera) for camera in self.present_cameras()}


@lru_cache(maxsize=2 * MOST_CAMERAS)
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


class WebApp:
    def __init__(self, folder: Path | None, zones: ZonesFile, events: EventLog, access: Access) -> None:
        self._folder, self._zones, self._events = folder, zones, events
        self._state, self._sent_s = StateMessage(), time.monotonic()
        self._mqtt: str | None = None
        self._page = page_html(
            "live", key=folder_key(folder) if folder else "", open="" if access.has_login else "hidden"
        )
        self._readers: list[Callable[[], object]] = []
        self._layout: tuple[object, Json] = None, {}
        self._describing = Lock()
        self.app = app = guarded_app(access, MOST_REQUEST_BYTES)
        app.api_route("/", methods=["GET", "HEAD"])(self.page)
        app.get("/page/layout")(self.layout)
        app.api_route("/health", methods=["GET", "HEAD"])(self.health)
        app.get("/api/v1/state")(self.state)
        app.get("/api/v1/events")(self.events)
        app.get("/api/v1/zones")(self.zones)
        app.put("/api/v1/zones", status_code=204, response_class=Response)(self.save_zones)
        app.patch("/api/v1/zones")(self.edit_zones)
        app.websocket("/api/v1/stream")(self.stream)

    def send(self, state: StateMessage, mqtt: str | None) -> None:
        self._state, self._sent_s, self._mqtt = state, time.monotonic(), mqtt
        for wake in self._readers.copy():
            wake()

    def page(self) -> HTMLResponse:
        return HTMLResponse(self._page)

    def layout(self) -> Response:
        """What the page draws under the people. It is no part of the API, and is worked out once for all pages."""
        with self._describing:
            state = self._state
            key = state.layout, [camera.name for camera in state.present_cameras() if camera.placed]
            if key != self._layout[0]:
                self._layout = key, describe_layout(state, self._folder, self._zones.shapes)
            return _json(self._layout[1] | self._zones.described())

    async def health(self) -> Response:
        state = self._present()
        cameras = {"running": state.running, "all": len(state.cameras)}
        content = {"status": state.status, "cameras": cameras, "readers": len(self._readers), "mqtt": self._mqtt}
        content["recording_fault"] = state.recording_fault
        return _json(content, 200 if state.status in ("mapping", "waiting") else 503)

    async def state(self) -> Response:
        return Response(self._present().text, media_type="application/json")

    def _present(self) -> StateMessage:
        return replace(self._state, stalled=True) if time.monotonic() - self._sent_s > STALLED_S else self._state

    async def events(self, after: Annotated[int, Query(ge=0)] = 0) -> Response:
        return _json(self._events.after(after))

    def zones(self) -> Response:
        return _json(self._zones.content())

    def save_zones(self, content: JsonBody) -> None:
        self._zones.save(content)

    def edit_zones(self, edit: JsonBody) -> Response:
        return _json({"name": self._zones.edit(edit), "drawing": self._zones.content()})

    async def stream(self, socket: WebSocket, rate_hz: Annotated[float, Query(ge=0.01)] = math.inf) -> None:
        await socket.accept()
        if len(self._readers) >= MOST_READERS:
            return await socket.close(TRY_LATER, f"birdsight serves {MOST_READERS} readers at once.")
        fresh = asyncio.Event()
        self._readers.append(wake := partial(asyncio.get_running_loop().call_soon_threadsafe, fresh.set))
        sending = asyncio.create_task(self._send(socket, fresh, 1 / rate_hz))
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            self._readers.remove(wake)
            sending.cancel()

    async def _send(self, socket: WebSocket, fresh: asyncio.Event, step_s: float) -> None:
        """Sending waits for the reader, who then gets the newest state. So nothing piles up."""
        number = self._events.latest
        with suppress(WebSocketDisconnect, RuntimeError):  # the latter, if the server has just closed it
            while True:
                fresh.clear()
                for event in self._events.after(number):
                    await socket.send_text(json_text(event))
                    number = event["number"]
                await socket.send_text(self._state.text)
                await asyncio.sleep(step_s)
                await fresh.wait()


def _json(content: Any, status: int = 200) -> Response:
    return Response(json_text(content), status, media_type="application/json")


def describe_layout(state: StateMessage, folder: Path | None, shapes: Shapes) -> Json:
    rig = replace(state.rig, cameras=tuple(state.present_cameras()))
    levels = Shown(rig, NOBODY, laid_overlays(folder, state.rig) if folder else {}, shapes).levels()
    return describe_rig(rig, _watched_m(rig.placed)) | {
        "layout": state.layout,
        "frame": state.snapshot and state.snapshot.frame,
        "recorded": bool(folder and is_live(folder)),
        "moving": [camera.name for camera in state.snapshot.moving] if state.snapshot else [],
        "levels": [
            describe_level("", level, own) | {"bounds_m": _watched_m(own.rig.placed).tolist()}
            for level, own in levels.items()
        ],
    }


def _watched_m(cameras: tuple[Camera, ...]) -> Array:
    poses = [pose for camera in cameras for _, _, pose in camera.stays()]
    places = [complex(*pose[:2, 3]) + reach_m * ahead(pose) for pose in poses for reach_m in (0, WATCHED_M)]
    return padded_bounds_m([np.array([place.real, place.imag]) for place in places])
