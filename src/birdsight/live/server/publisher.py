"""The outlet that takes a live map to its readers, on a thread of its own.

The live map's page and API.
The parts of the live page that seldom change: the rig, the zones and the pictures under them.
"""

import asyncio
import logging
import math
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Annotated, Any

import numpy as np
from fastapi import Body, Query, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import HTMLResponse

from birdsight.core import Array, Camera, ahead
from birdsight.live.messages import NO_RIG, EventLog, Json, News, json_text
from birdsight.live.mqtt import connect
from birdsight.live.server.zones import Tally, ZonesFile
from birdsight.live.state import Snapshot
from birdsight.settings import DEFAULT_DISCOVERY_PREFIX, DEFAULT_LIVE_HOST, DEFAULT_LIVE_PORT, PathLike
from birdsight.store import FLOOR, PLAN, laid_overlay
from birdsight.viewer import (
    Access,
    choose_access,
    describe_overlay,
    describe_rig,
    guarded_app,
    padded_bounds_m,
    page_html,
    serving,
)

log = logging.getLogger(__name__)

WATCHED_M = 6.0  # until people show where they walk, they are taken to be this far ahead of a camera


def describe_layout(news: News, zones: ZonesFile, folder: Path | None) -> Json:
    rig = replace(news.rig, cameras=tuple(news.standing()))
    return describe_rig(rig, _watched_m(rig.placed)) | {
        "layout": news.layout,
        "moving": [camera.name for camera in news.snapshot.moving] if news.snapshot else [],
        "floor": describe_overlay(laid_overlay(folder / FLOOR, news.rig) if folder else None),
        "plan": describe_overlay(laid_overlay(folder / PLAN, news.rig) if folder else None),
        "drawing": zones.content(),
        "editable": zones.editable,
    }


def _watched_m(cameras: tuple[Camera, ...]) -> Array:
    poses = [pose for camera in cameras for _, _, pose in camera.stays()]
    places = [complex(*pose[:2, 3]) + reach_m * ahead(pose) for pose in poses for reach_m in (0, WATCHED_M)]
    return padded_bounds_m([np.array([place.real, place.imag]) for place in places])


MOST_READERS = 64
MOST_REQUEST_BYTES = 4_000_000  # of zones
TRY_LATER = 1013  # a WebSocket's closing code
SILENT_S = 5.0  # the publisher speaks every second


class Site:
    def __init__(self, folder: Path | None, zones: ZonesFile, events: EventLog, access: Access) -> None:
        self._folder, self._zones, self._events = folder, zones, events
        self._news, self._told_s = News(), time.monotonic()
        self._mqtt: str | None = None
        self._readers: list[Callable[[], object]] = []
        self._layout: tuple[object, str] = None, ""
        self._describing = Lock()
        self.app = app = guarded_app(access, MOST_REQUEST_BYTES)
        app.api_route("/", methods=["GET", "HEAD"])(self.page)
        app.get("/page/layout")(self.layout)
        app.api_route("/health", methods=["GET", "HEAD"])(self.health)
        app.get("/api/v1/state")(self.state)
        app.get("/api/v1/events")(self.events)
        app.get("/api/v1/zones")(self.zones)
        app.put("/api/v1/zones", status_code=204, response_class=Response)(self.save_zones)
        app.websocket("/api/v1/stream")(self.stream)

    def tell(self, news: News, mqtt: str | None) -> None:
        self._news, self._told_s, self._mqtt = news, time.monotonic(), mqtt
        for wake in self._readers.copy():
            wake()

    def page(self) -> HTMLResponse:
        return HTMLResponse(page_html("live"))

    def layout(self) -> Response:
        """What the page draws under the people. It is no part of the API, and is worked out once for all pages."""
        with self._describing:
            news = self._news
            key = news.layout, [camera.name for camera in news.standing() if camera.placed]
            if key != self._layout[0]:
                self._layout = key, json_text(describe_layout(news, self._zones, self._folder))
            return Response(self._layout[1], media_type="application/json")

    async def health(self) -> Response:
        news = self._news
        status = "stalled" if time.monotonic() - self._told_s > SILENT_S else news.status
        cameras = {"running": news.running, "all": len(news.cameras)}
        content = {"status": status, "cameras": cameras, "readers": len(self._readers), "mqtt": self._mqtt}
        return _json(content, 200 if status in ("mapping", "waiting") else 503)

    async def state(self) -> Response:
        return Response(self._news.text, media_type="application/json")

    async def events(self, after: Annotated[int, Query(ge=0)] = 0) -> Response:
        return _json(self._events.after(after))

    def zones(self) -> Response:
        return _json(self._zones.content())

    def save_zones(self, content: Annotated[dict[str, Any], Body()]) -> None:
        self._zones.save(content)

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
                await socket.send_text(self._news.text)
                await asyncio.sleep(step_s)
                await fresh.wait()


def _json(content: Any, status: int = 200) -> Response:
    return Response(json_text(content), status, media_type="application/json")


BEAT_S = 1.0  # readers hear something this often, so that they can tell an empty floor from a dead link
STALLED_S = 5.0  # the map reports every second, even with no frames
COUNT_S = 0.2  # zones are counted in batches of this long: less than a walker needs to get clear of a border
COUNTING_SHARE = 0.2  # of the time, at most, however many zones there are
MOST_WAITING = 256  # snapshots; older ones are dropped, and zones are counted across the gap


class Publisher:
    """The page, the API, the zones and MQTT. Bad settings raise InputError here, and nothing does later."""

    def __init__(
        self,
        folder: PathLike | None,
        *,
        host: str = DEFAULT_LIVE_HOST,
        port: int = DEFAULT_LIVE_PORT,
        allow_host: Iterable[str] | None = None,
        token_file: PathLike | None = None,
        zones: PathLike | None = None,
        mqtt: str | None = None,
        mqtt_ca: PathLike | None = None,
        mqtt_discovery: str = DEFAULT_DISCOVERY_PREFIX,
    ) -> None:
        access, folder = choose_access(host, allow_host or (), token_file), None if folder is None else Path(folder)
        self._zones, self._tally = ZonesFile(folder, None if zones is None else Path(zones)), Tally()
        self._tally.watch(self._zones.shapes)
        self._events, self._layout, self._rig = EventLog(), secrets.token_hex(4), NO_RIG
        self._incoming, self._uncounted = deque[Snapshot](maxlen=MOST_WAITING), list[Snapshot]()
        self._frame: int | None = None
        self._latest: Snapshot | None = None
        self._heard_s = self._told_s = self._count_at_s = time.monotonic()
        self._wake, self._closed = Event(), False
        self._site = Site(folder, self._zones, self._events, access)
        with ExitStack() as stack:
            self.address = stack.enter_context(serving(self._site.app, access, port))
            self._mqtt = connect(mqtt, mqtt_ca, mqtt_discovery, self._events)
            if self._mqtt:
                stack.enter_context(closing(self._mqtt))
            self._opened = stack.pop_all()
        self._tell()
        self._thread = Thread(target=self._run, name="publisher", daemon=True)
        self._thread.start()

    def publish(self, snapshot: Snapshot) -> None:
        self._heard_s = time.monotonic()
        self._incoming.append(snapshot)
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()
        self._opened.close()

    def _run(self) -> None:
        fault = ""
        while not self._closed or self._incoming:
            self._wake.wait(COUNT_S)
            self._wake.clear()
            try:
                self._turn()
            except Exception as error:  # the next instant may do better, and /health shows it if none does
                if repr(error) != fault:
                    log.exception("An instant of the live map could not be published.")
                fault = repr(error)

    def _turn(self) -> None:
        fresh = [self._incoming.popleft() for _ in range(len(self._incoming))]
        for snapshot in fresh:
            if (snapshot.rig or NO_RIG, snapshot.frame) != (self._rig, self._frame):
                self._count()  # the earlier instants may be in an earlier frame
                if snapshot.frame != self._frame:
                    self._events.add(self._tally.restart())
                self._rig, self._frame, self._layout = snapshot.rig or NO_RIG, snapshot.frame, secrets.token_hex(4)
                self._follow_zones()
            self._uncounted.append(snapshot)
            self._latest = snapshot
        if fresh or time.monotonic() >= self._told_s + BEAT_S:
            self._tell()  # before the counting, for which places need not wait
        if self._closed or time.monotonic() >= self._count_at_s:
            started_s = time.thread_time()
            if self._count() | self._follow_zones():
                self._tell()
            self._count_at_s = time.monotonic() + max(COUNT_S, (time.thread_time() - started_s) / COUNTING_SHARE)

    def _tell(self) -> None:
        self._told_s = time.monotonic()
        stalled = self._told_s - self._heard_s > STALLED_S
        news = News(self._latest, self._tally.counts(self._zones.fault), stalled, self._layout)
        self._site.tell(news, self._mqtt.link if self._mqtt else None)
        if self._mqtt:
            self._mqtt.tell(news)

    def _count(self) -> bool:
        snapshots, self._uncounted = self._uncounted, []
        self._events.add(events := self._tally.update(snapshots))
        return bool(events)

    def _follow_zones(self) -> bool:
        if changed := self._zones.follow(self._rig, self._frame):
            self._layout = secrets.token_hex(4)
            self._events.add(self._tally.watch(self._zones.shapes))
        return changed
