"""The sink that takes a live map to its readers, on a thread of its own."""

import logging
import secrets
import time
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread

from birdsight._imports import require_extra
from birdsight.analytics import Shapes
from birdsight.core import InputError, landmarks
from birdsight.live.api import STALLED_S, EventLog, StateMessage, WebApp
from birdsight.live.engine import HEARTBEAT_S
from birdsight.live.state import NO_RIG, Snapshot
from birdsight.live.totals import FolderTotals
from birdsight.live.zones import ZoneCounter, ZonesFile
from birdsight.settings import DEFAULT_DISCOVERY_PREFIX, DEFAULT_LIVE_HOST, DEFAULT_LIVE_PORT, PathLike
from birdsight.viewer import choose_access, serving

log = logging.getLogger(__name__)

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
        if mqtt is None and mqtt_ca is not None:
            raise InputError("--mqtt-ca needs --mqtt.")
        access, folder = choose_access(host, allow_host or (), token_file), None if folder is None else Path(folder)
        self._zones, self._counter = ZonesFile(folder, None if zones is None else Path(zones)), ZoneCounter()
        self._watched: tuple[Shapes, str] | None = None
        self._events, self._layout, self._rig = EventLog(), secrets.token_hex(4), NO_RIG
        self._incoming, self._uncounted = deque[Snapshot](maxlen=MOST_WAITING), list[Snapshot]()
        self._frame: int | None = None
        self._latest: Snapshot | None = None
        self._heard_s = self._sent_s = self._count_at_s = time.monotonic()
        self._wake, self._closed = Event(), False
        self._web = WebApp(folder, self._zones, self._events, access)
        with ExitStack() as stack:
            self._totals = stack.enter_context(closing(FolderTotals(folder)))
            self._follow_zones()
            self.address = stack.enter_context(serving(self._web.app, access, port))
            self._mqtt = None
            if mqtt is not None:
                require_extra("mqtt", "paho", "--mqtt")
                from birdsight.live.mqtt import MqttClient, parse_broker

                client = MqttClient(parse_broker(mqtt, mqtt_ca), mqtt_discovery, self._events)
                self._mqtt = stack.enter_context(closing(client))
            self._opened = stack.pop_all()
        self._send()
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
                self._step()
            except Exception as error:  # the next instant may do better, and /health shows it if none does
                if repr(error) != fault:
                    log.exception("An instant of the live map could not be published.")
                fault = repr(error)

    def _step(self) -> None:
        fresh = [self._incoming.popleft() for _ in range(len(self._incoming))]
        for snapshot in fresh:
            if (snapshot.rig or NO_RIG, snapshot.frame) != (self._rig, self._frame):
                self._count()  # the earlier instants may be in an earlier frame
                if snapshot.frame != self._frame:
                    self._events.add(self._counter.restart())
                self._rig, self._frame, self._layout = snapshot.rig or NO_RIG, snapshot.frame, secrets.token_hex(4)
                self._follow_zones()
            self._uncounted.append(snapshot)
            self._latest = snapshot
        if fresh or time.monotonic() >= self._sent_s + HEARTBEAT_S:
            self._send()  # before the counting, for which places need not wait
        if self._closed or time.monotonic() >= self._count_at_s:
            started_s = time.thread_time()
            if self._count() | self._follow_zones():
                self._send()
            self._count_at_s = time.monotonic() + max(COUNT_S, (time.thread_time() - started_s) / COUNTING_SHARE)

    def _send(self) -> None:
        self._sent_s = time.monotonic()
        stalled = self._sent_s - self._heard_s + (self._latest.age_s if self._latest else 0) > STALLED_S
        counts = replace(self._counter.counts(self._latest), totals=self._totals.figures(), fault=self._zones.fault)
        state = StateMessage(self._latest, counts, stalled, self._layout)
        self._web.send(state, self._mqtt.link if self._mqtt else None)
        if self._mqtt:
            self._mqtt.send(state)

    def _count(self) -> bool:
        snapshots, self._uncounted = self._uncounted, []
        self._events.add(events := self._counter.update(snapshots))
        return bool(events)

    def _follow_zones(self) -> bool:
        self._zones.follow(self._rig, self._frame)
        shapes, fault = self._zones.shapes, self._zones.fault
        if self._watched and self._watched[0] is shapes and self._watched[1] == fault:
            return False
        self._watched, self._layout = (shapes, fault), secrets.token_hex(4)
        self._events.add(self._counter.watch(shapes))
        self._totals.watch(shapes, landmarks(self._rig))
        return True
