"""MQTT: people, counts and events for a broker, whenever it can be reached, with Home Assistant's discovery."""

import hashlib
import logging
import os
import re
import ssl
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from queue import SimpleQueue
from threading import Thread
from typing import Any
from urllib.parse import quote, unquote

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from birdsight._version import __version__
from birdsight.core import InputError
from birdsight.io import tls_context
from birdsight.live.api import MOST_EVENTS, EventLog, Json, StateMessage, json_text
from birdsight.live.state import Snapshot
from birdsight.settings import PathLike

log = logging.getLogger(__name__)

PASSWORD_VARIABLE = "BIRDSIGHT_MQTT_PASSWORD"
PORTS = {"mqtt": 1883, "mqtts": 8883}
# The login reaches to the last @, so that no part of a password can be taken for the host or the prefix.
ADDRESS = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:(?P<login>.*)@)?"
    r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(?P<port>\d{1,5}))?(?:/(?P<prefix>[^@]*))?",
    re.ASCII,
)
KEEPALIVE_S = 10  # the broker sends the last will after one and a half of these in silence
RETRY_S = (1, 5)  # the first wait, and the longest
OLDEST_EVENT_S = 30.0  # after an outage, an older one would switch on a light for somebody who has long gone
CLOSING_S = 1.0  # the longest wait for a broker that hangs
CONNECTING, CONNECTED = "connecting", "connected"

LONGEST_LEVEL = 200  # letters of one level of a topic
WAYS = {"left_to_right": "left to right", "right_to_left": "right to left"}
PEOPLE = {"state_class": "measurement", "unit_of_measurement": "people", "icon": "mdi:account-multiple"}
OCCUPIED = {"device_class": "occupancy", "value_template": "{{ 'ON' if value | int(0) > 0 else 'OFF' }}"}
CROSSINGS = {"state_class": "total_increasing", "unit_of_measurement": "people", "icon": "mdi:walk"}
CAMERAS = {"state_class": "measurement", "entity_category": "diagnostic", "icon": "mdi:cctv"}


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    prefix: str
    tls: ssl.SSLContext | None
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)


def parse_broker(address: str, ca: PathLike | None) -> Broker:
    """No message repeats the address, as it may hold a password."""
    parts = ADDRESS.fullmatch(address.strip())
    scheme = ((parts and parts["scheme"]) or "mqtt").lower()
    if not parts or scheme not in PORTS or not 0 < (port := int(parts["port"] or PORTS[scheme])) < 1 << 16:
        raise InputError("Write --mqtt like mqtt://HOST, or mqtts://USER@HOST:PORT/PREFIX for TLS and a login.")
    user, _, password = map(unquote, (parts["login"] or "").partition(":"))
    password = password or os.environ.get(PASSWORD_VARIABLE, "")
    if password and not user:
        raise InputError("The broker's password needs a user: --mqtt mqtt://USER@HOST.")
    if ca is not None and scheme != "mqtts":
        raise InputError("--mqtt-ca is for TLS, so the address must start with mqtts://.")
    prefix = (parts["prefix"] or "").strip("/") or "birdsight"
    tls = tls_context(ca) if scheme == "mqtts" else None
    return Broker(parts["host"].strip("[]"), port, prefix, tls, user or None, password or None)


class Topics:
    def __init__(self, prefix: str, discovery: str) -> None:
        self.prefix = _checked(prefix, "The prefix in --mqtt")
        self._discovery = None if discovery.lower() in ("", "off") else _checked(discovery, "--mqtt-discovery")
        self.status, self.people, self.events = (f"{prefix}/{name}" for name in ("status", "people", "events"))
        self._device = f"birdsight_{_digest(prefix)}"
        self._configs = lru_cache(maxsize=1)(self._describe)

    @property
    def leftovers(self) -> list[str]:
        """Filters for what an earlier start may have left on the broker, of shapes that have gone since."""
        configs = [f"{self._discovery}/+/{self._device}/+/config"] if self._discovery else []
        zones, lines = ("count", "status", "total"), (*WAYS, "total")
        own = [*(f"zones/+/{each}" for each in zones), *(f"lines/+/{each}" for each in lines)]
        return [*(f"{self.prefix}/{each}" for each in own), *configs]

    def retained(self, state: StateMessage) -> dict[str, str]:
        """A status goes online after its counts, so that no old one is taken for new. What is unknown is empty."""
        zones, lines, totals = state.zone_counts, state.counts.lines, state.counts.totals
        topics = self._configs(tuple(zones), tuple(lines)) | {f"{self.prefix}/cameras": str(state.running)}
        topics[f"{self.prefix}/recording_fault"] = state.recording_fault
        for name, count in zones.items():
            topics[self._zone(name)] = "" if count is None else str(count)
            topics[self._zone(name, "status")] = "offline" if count is None else "online"
        named = {name: self._zone(name, "total") for name in zones} | {n: self._line(n, "total") for n in lines}
        topics |= {topic: json_text(totals[name]) if name in totals else "" for name, topic in named.items()}
        if state.snapshot is None or state.status != "mapping":
            return {self.status: "offline"} | topics
        topics[f"{self.prefix}/count"] = str(len(state.snapshot.people))
        topics |= {self._line(name, way): str(count) for name, ways in lines.items() for way, count in ways.items()}
        return topics | {self.status: "online"}

    def _zone(self, name: str, what: str = "count") -> str:
        return f"{self.prefix}/zones/{level(name)}/{what}"

    def _line(self, name: str, way: str) -> str:
        return f"{self.prefix}/lines/{level(name)}/{way}"

    def _describe(self, zones: tuple[str, ...], lines: tuple[str, ...]) -> dict[str, str]:
        shared = {
            "device": {"identifiers": [self._device], "name": self.prefix, "sw_version": __version__},
            "origin": {"name": "birdsight", "sw_version": __version__},
        }
        configs = {}
        for platform, name, topic, kind in self._entities(zones, lines) if self._discovery else ():
            key = _digest(f"{platform} {topic}")
            own = {"name": name, "unique_id": f"{self._device}_{key}", "state_topic": topic}
            if "availability" not in kind:
                own["availability_topic"] = self.status
            configs[f"{self._discovery}/{platform}/{self._device}/{key}/config"] = json_text(own | kind | shared)
        return configs

    def _entities(self, zones: tuple[str, ...], lines: tuple[str, ...]) -> Iterator[tuple[str, str, str, Json]]:
        yield "sensor", "People", f"{self.prefix}/count", PEOPLE
        yield "sensor", "Cameras running", f"{self.prefix}/cameras", CAMERAS
        for name in zones:
            statuses = [{"topic": topic} for topic in (self.status, self._zone(name, "status"))]
            watched = {"availability": statuses, "availability_mode": "all"}
            yield "sensor", f"{name} people", self._zone(name), PEOPLE | watched
            yield "binary_sensor", f"{name} occupancy", self._zone(name), OCCUPIED | watched
        for name in lines:
            for way, words in WAYS.items():
                yield "sensor", f"{name} {words}", self._line(name, way), CROSSINGS


@lru_cache(maxsize=4096)
def level(name: str) -> str:
    """A name as one level of a topic, with no wildcard. Different names stay different."""
    text = "".join(quote(c, safe="") if c in "/+#%" or not c.isprintable() else c for c in name)
    return text if len(text) <= LONGEST_LEVEL else f"{text[:LONGEST_LEVEL]}-{_digest(name)}"


def _digest(text: str) -> str:
    """Home Assistant takes only ASCII letters and digits for ids."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _checked(prefix: str, what: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", prefix) or len(prefix) > LONGEST_LEVEL:
        raise InputError(f"{what} takes letters, digits, _ . and -, with / between its levels.")
    return prefix


class MqttClient:
    """Nothing is queued while the broker is away or behind: it gets the newest state once it is back."""

    def __init__(self, broker: Broker, discovery: str, events: EventLog) -> None:
        topics = Topics(broker.prefix, discovery)
        self.link = CONNECTING  # or why it is not connected
        self._place, self._topics, self._events = f"{broker.host}:{broker.port}", topics, events
        self._held: dict[str, str | None] = {}  # what the broker retains; None where that is not known
        self._found = SimpleQueue[str | None]()  # from the client's thread: a retained topic, or None on connecting
        self._number = 0
        self._shown: Snapshot | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.will_set(topics.status, "offline", qos=1, retain=True)
        client.max_queued_messages_set(MOST_EVENTS)
        client.reconnect_delay_set(*RETRY_S)
        client.on_connect, client.on_message, client.on_disconnect = (
            self._on_connect,
            self._on_message,
            self._on_disconnect,
        )
        client.on_connect_fail = lambda *_: self._note(f"cannot be reached: {sys.exception()}")
        client.connect_async(broker.host, broker.port, KEEPALIVE_S)
        client.loop_start()

    def send(self, state: StateMessage) -> None:
        if self.link != CONNECTED or self._client.want_write():
            return
        snapshot = state.snapshot
        if snapshot and snapshot is not self._shown and state.status == "mapping":
            self._client.publish(self._topics.people, json_text({"time_s": snapshot.time_s, "people": state.people}))
            self._shown = snapshot
        self._retain(state)
        for event in self._events.after(self._number, OLDEST_EVENT_S):
            self._number = event["number"]
            self._client.publish(self._topics.events, json_text(event), qos=1)

    def close(self) -> None:
        """A broker sends no last will after a proper goodbye. One that hangs is not waited for."""
        if self.link == CONNECTED:
            with suppress(RuntimeError, ValueError):
                self._client.publish(self._topics.status, "offline", qos=1, retain=True).wait_for_publish(CLOSING_S)
        self._client.on_disconnect = self._client.on_connect_fail = None
        self._client.disconnect()
        (stopping := Thread(target=self._client.loop_stop, daemon=True)).start()
        stopping.join(CLOSING_S)

    def _retain(self, state: StateMessage) -> None:
        """At QoS 0: what a broken link loses is sent again on connecting, and nothing old is."""
        while not self._found.empty():
            if (topic := self._found.get()) is None:
                self._held = dict.fromkeys(self._held)
            else:
                self._held.setdefault(topic, None)
        wanted = self._topics.retained(state)
        is_known = state.status == "mapping" and not state.counts.fault  # which shapes have gone
        gone = self._held.keys() - wanted.keys() if is_known else set()
        for topic, payload in (dict.fromkeys(gone, "") | wanted).items():
            if self._held.get(topic) != payload:
                self._client.publish(topic, payload, retain=True)
                self._held[topic] = payload
        for topic in gone:
            del self._held[topic]

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            return self._note(f"refuses birdsight: {reason}")
        self._found.put(None)
        client.subscribe([(topics, 0) for topics in self._topics.leftovers])
        self._note(CONNECTED)

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        if message.retain:
            self._found.put(message.topic)

    def _on_disconnect(self, *_: Any) -> None:
        if self.link == CONNECTED:
            self._note("has gone")
        elif self.link == CONNECTING:
            self._note("hangs up without an answer, as a port for mqtts:// does to mqtt://")

    def _note(self, link: str) -> None:
        if link == CONNECTED and self.link != CONNECTING:
            log.warning("The MQTT broker %s is connected.", self._place)
        elif link not in (CONNECTED, self.link):
            log.warning("The MQTT broker %s %s. birdsight keeps trying.", self._place, link.rstrip("."))
        self.link = link
