"""Snapshots for tests of what a live map gives out, and a small reader of its API."""

import http.client
import json
import time
from urllib.parse import urlsplit

import numpy as np
from shapely import LineString, box
from staging import camera

from birdsight.core import Rig, Tracks
from birdsight.io.geojson import Drawing, write_drawing
from birdsight.live.state import CameraState, Snapshot

RIG = Rig((camera("<b>Tür</b>", -5, -4), camera("far", 5, 4)))
RUNNING = tuple(CameraState(name, "running", 9.84, 0.0451) for name in RIG.names)
SHAPES = {"till": box(-1, -1, 1, 1), "door": LineString([(-2, -1), (-2, 1)])}
TOKEN = "a-token-of-some-length"


def snapshot(time_s, places=(), rig=RIG, cameras=RUNNING, **more):
    """The people are numbered from 7."""
    count = np.arange(len(places))
    people = Tracks(time_s + 0.0 * count, 7 + count, np.reshape(places, (-1, 2)), count * np.nan, 0.5 + 0 * count)
    return Snapshot(1.8e9 + time_s, people, rig, cameras, **{"frame": 0} | more)


def walk_in(publisher, start_s=0, **more):
    """Person 7 crosses the door, and enters the till 3 s after the start."""
    for step in range(5):
        publisher.publish(snapshot(start_s + step, [(step - 4.0, 0)], **more))


def draw(folder, shapes=SHAPES, landmarks=None):
    write_drawing(Drawing(shapes, landmarks or {}), folder / "zones.geojson")


def ask(publisher, path, method="GET", body=None, **headers):
    """The status, and the answer as JSON or else as text."""
    connection = http.client.HTTPConnection(urlsplit(publisher.address).netloc, timeout=30)
    connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
    with connection.getresponse() as response:
        text = response.read().decode()
    connection.close()
    return response.status, json.loads(text) if "json" in response.headers.get("content-type", "") else text


def eventually(read, wanted=True):
    deadline_s = time.monotonic() + 30
    while (found := read()) != wanted and time.monotonic() < deadline_s:
        time.sleep(0.01)
    assert found == wanted, f"{found} did not become {wanted}"


def hurry(monkeypatch):
    """The publisher's own rhythm is for cameras, and would keep a test waiting."""
    monkeypatch.setattr("birdsight.live.server.COUNT_S", 0.01)
    monkeypatch.setattr("birdsight.live.server.HEARTBEAT_S", 0.05)
    monkeypatch.setattr("birdsight.live.server.STALLED_S", 1e3)
    for name in ("BIRDSIGHT_TOKEN", "BIRDSIGHT_MQTT_PASSWORD"):
        monkeypatch.delenv(name, raising=False)
