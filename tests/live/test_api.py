import json
import logging
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from publishing import RIG, RUNNING, TOKEN, ask, draw, eventually, hurry, snapshot, walk_in
from shapely import box
from staging import camera
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from birdsight import InputError
from birdsight.core.frames import Sim2, landmarks
from birdsight.live.server import Publisher
from birdsight.store.frames import read_shapes
from birdsight.store.live_folder import LiveFolder, Manifest

MANUAL = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")


@pytest.fixture
def start(tmp_path, monkeypatch, caplog):
    hurry(monkeypatch)
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Publisher(tmp_path, **{"port": 0} | options)))
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


def stream(publisher, **options):
    return connect(f"{publisher.address.replace('http', 'ws')}api/v1/stream", proxy=None, **options)


def state(publisher, key):
    return ask(publisher, "/api/v1/state")[1][key]


def events(publisher, after=0):
    return [(each["name"], each["kind"]) for each in ask(publisher, f"/api/v1/events?after={after}")[1]]


def keys(content):
    if isinstance(content, list):
        return keys(content[0])
    return {key: keys(value) for key, value in content.items()} if isinstance(content, dict) else None


def test_the_manuals_reader_runs_and_its_messages_are_the_real_ones(start, tmp_path, monkeypatch):
    draw(tmp_path)
    monkeypatch.setenv("BIRDSIGHT_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "*")
    publisher, login, printed = start(), {"Authorization": f"Bearer {TOKEN}"}, []
    monkeypatch.setattr("sys.argv", ["reader", f"{publisher.address.replace('http', 'ws')}api/v1/stream"])
    with ThreadPoolExecutor() as pool, closing(publisher):
        reader = pool.submit(
            exec, re.search(r"```python\n(.*?)```", MANUAL, re.S)[1], {"print": lambda *a: printed.append(a)}
        )
        publisher.publish(snapshot(-1))
        eventually(lambda: printed, [(0, "on the map")])
        walk_in(publisher)
        eventually(lambda: len(printed), 4)
        LiveFolder(tmp_path).write_manifest(Manifest())
        eventually(lambda: bool(ask(publisher, "/api/v1/state", **login)[1]["zones"][0]["total"]))
        now, (crossing, entry) = (ask(publisher, f"/api/v1/{path}", **login)[1] for path in ("state", "events"))
    assert isinstance(reader.exception(), ConnectionClosed)
    assert {(1, "on the map"), ("person 7: left_to_right door",), ("person 7: enter till",)} < set(printed)
    assert [keys(json.loads(text)) for text in re.findall(r"```json\n(.*?)```", MANUAL, re.S)] == [
        keys(now),
        keys(entry),
    ]
    assert now["people"] == [
        {"id": 7, "x_m": 0, "y_m": 0, "heading_deg": None, "speed_m_s": 0.5, "z_m": 0, "level": ""}
    ]
    assert now["cameras"][1]["pose"] == {"x_m": 5, "y_m": 4, "z_m": 3, "heading_deg": -141.3}
    assert (crossing["number"], entry["number"], entry["time_s"] - 1.8e9) == (1, 2, pytest.approx(3, abs=0.01))


def test_health_says_what_a_supervisor_needs(start, monkeypatch):
    publisher, lost = start(), tuple(replace(each, link="lost") for each in RUNNING)

    def health():
        code, content = ask(publisher, "/health")
        return code, content["status"]

    assert health() == (503, "starting")
    for made, expected in (
        (snapshot(0, rig=None), (200, "waiting")),
        (snapshot(1, rig=None, moving=RIG.cameras), (200, "mapping")),
        (snapshot(2, cameras=lost), (503, "blind")),
        (snapshot(3, cameras=(lost[0], RUNNING[1])), (200, "mapping")),
        (snapshot(4, cameras=(*lost, replace(RUNNING[0], name="not placed"))), (503, "blind")),
        (snapshot(5, age_s=2e3), (503, "stalled")),
        (snapshot(6), (200, "mapping")),
    ):
        publisher.publish(made)
        eventually(health, expected)
    monkeypatch.setattr("birdsight.live.server.STALLED_S", 0.01)
    eventually(health, (503, "stalled"))


def test_zones_follow_their_file_and_the_frame_but_not_a_knocked_camera(start, tmp_path):
    draw(tmp_path, landmarks=landmarks(RIG))
    walk_in(publisher := start())
    eventually(lambda: state(publisher, "zones"), [{"name": "till", "count": 1, "total": None}])

    drawing = ask(publisher, "/api/v1/zones")[1]
    drawing["features"].append({"properties": {"name": "all"}, "geometry": box(-3, -3, 3, 3).__geo_interface__})
    assert ask(publisher, "/api/v1/zones", "PUT", json.dumps(drawing))[0] == 204
    eventually(lambda: len(state(publisher, "zones")), 2)
    publisher.publish(snapshot(5, [(0, 0)], knocked := replace(RIG, cameras=(RIG.cameras[0], camera("far", 8, 4)))))
    eventually(lambda: events(publisher, after=2), [("all", "enter")])  # the visit to the till goes on
    assert read_shapes(tmp_path / "zones.geojson", knocked)["till"].bounds == (-1, -1, 1, 1)

    publisher.publish(snapshot(6, [(100, 0)], Sim2(1j, 100).rig(knocked), frame=1))
    eventually(lambda: [kind for _, kind in events(publisher, after=3)], ["leave", "leave", "enter", "enter"])
    (tmp_path / "zones.geojson").write_text('{"features": [')
    eventually(lambda: "zones.geojson is not a GeoJSON" in state(publisher, "zones_fault"))
    assert [zone["count"] for zone in state(publisher, "zones")] == [1, 1]
    assert state(publisher, "lines") == [
        {"name": "door", "left_to_right": 1, "right_to_left": 0, "watched": True, "total": None}
    ]
    assert ask(publisher, "/api/v1/zones", "PUT", json.dumps(drawing))[0] == 400
    with pytest.raises(InputError, match="GeoJSON"):
        start()


def test_a_zone_that_no_running_camera_covers_has_no_count(start, tmp_path):
    rig = replace(RIG, cameras=(camera(RIG.names[0], 0, 0, (-6, 0)), camera("far", 1, 0, (7, 0))))
    zones = {"west": (-7, -1, -5, 1), "east": (6, -1, 8, 1), "both": (-7, -1, 8, 1), "neither": (0, 9, 1, 10)}
    draw(tmp_path, {name: box(*bounds) for name, bounds in zones.items()})
    publisher, down = start(), (replace(RUNNING[0], link="lost"), RUNNING[1])
    for time_s, places, cameras, counts in (
        (0, [(7, 0), (-6, 0)], RUNNING, [1, 1, 2, None]),
        (1, [(7, 0)], down, [None, 1, None, None]),
        (1.5, [(7, 0)], RUNNING, [None, 1, None, None]),  # the tracker may not have found them again yet
        (2.5, [(7, 0)], RUNNING, [0, 1, 1, None]),  # whoever was there is not taken to be hidden
    ):
        publisher.publish(snapshot(time_s, places, rig, cameras))
        eventually(lambda: state(publisher, "time_s") - 1.8e9 if state(publisher, "time_s") else None, time_s)
        eventually(lambda: [zone["count"] for zone in state(publisher, "zones")], counts)


def line(name, x_m=0):
    return {"properties": {"name": name}, "geometry": {"type": "LineString", "coordinates": [[x_m, 0], [x_m, 1]]}}


def test_one_shape_is_changed_against_what_its_editor_read(start, tmp_path):
    (publisher := start()).publish(snapshot(0))
    eventually(lambda: state(publisher, "status"), "mapping")
    about = ask(publisher, "/api/v1/zones")[1]["birdsight"]

    def edit(before, after, **more):
        body = json.dumps({"before": before, "after": after, "birdsight": about} | more)
        code, answer = ask(publisher, "/api/v1/zones", "PATCH", body)
        return answer["name"] if code == 200 else code

    assert [edit(None, line("a", x_m)) for x_m in (0, 0, 1, 1)] == ["a", "a", "a 2", "a 2"]
    assert [edit(line("a"), line(name)) for name in ("a 2", "b", "b", "c")] == [409, "b", "b", 409]
    assert [edit(line("a"), None), edit(line("b", 5), None), edit(None, None)] == [409, 409, 400]
    assert [edit(line("b"), None, id=1), edit(None, line("b")), edit(line("b"), None, id=1)] == [None, "b", None]
    publisher.publish(snapshot(1, rig=(knocked := Sim2(1, 0.3).rig(RIG))))  # all cameras are refined, in one frame
    eventually(lambda: state(publisher, "time_s"), 1.8e9 + 1)
    assert edit(line("a 2", 1), None) is None
    publisher.publish(snapshot(2, rig=(pinned := Sim2(1, 100).rig(knocked)), frame=1))
    eventually(lambda: state(publisher, "frame"), 1)
    assert edit(None, line("d", 2), birdsight={"landmarks": landmarks(knocked)}) == "d"
    assert {name: each.bounds[0] for name, each in read_shapes(tmp_path / "zones.geojson", pinned).items()} == {
        "b": 100,
        "d": 102,
    }


def test_a_bad_drawing_is_refused_with_its_cause_and_changes_nothing(start, tmp_path):
    draw(tmp_path)
    publisher, before = start(), (tmp_path / "zones.geojson").read_text()
    sliver = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0.0001], [2, 0], [0, 0]]]}
    for content, cause in (
        ({"features": [line("a"), {"geometry": {"type": "Point", "coordinates": [0, 0]}}]}, "shape 2 is a Point"),
        ({"features": [None]}, "shape 1 is not a feature"),
        ({"features": [{"geometry": 3}]}, "no geometry"),
        ({"features": None}, "no list of features"),
        ({"features": [line("a")], "birdsight": {"landmarks": {"far": None}}}, "key birdsight"),
        ({"features": [sliver]}, "encloses nothing"),
        ('{"features": [', "not JSON"),
    ):
        code, text = ask(
            publisher, "/api/v1/zones", "PUT", content if isinstance(content, str) else json.dumps(content)
        )
        assert (code, cause in text) == (400, True), text
    assert (tmp_path / "zones.geojson").read_text() == before


def test_a_reader_that_never_reads_costs_no_memory_and_delays_nobody(start, monkeypatch):
    monkeypatch.setattr("birdsight.live.api.MOST_READERS", 2)
    publisher, crowd = start(), np.random.default_rng(0).uniform(-9, 9, (20, 2))
    wordy = (replace(RUNNING[0], note="x" * 200_000),)  # a few of these fill every buffer on the way
    with stream(publisher, max_queue=1, close_timeout=0), stream(publisher) as lively:
        eventually(lambda: ask(publisher, "/health")[1]["readers"], 2)
        with stream(publisher) as third, pytest.raises(ConnectionClosed, match="2 readers"):
            third.recv(30)
        for time_s in range(100):
            if time_s == 40:
                tracemalloc.start()
            publisher.publish(snapshot(time_s, crowd, cameras=wordy))
            while json.loads(lively.recv(30))["time_s"] != 1.8e9 + time_s:
                pass
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        lively.send("x" * 5000)
        with pytest.raises(ConnectionClosed, match="too big"):
            list(lively)
        publisher.close()
    assert grown < 4e6  # of the 12 MB that were sent to each


def test_other_sites_and_large_requests_are_refused(start):
    publisher = start()
    assert publisher.address.startswith("http://127.0.0.1:")
    for headers in (
        {"Host": "example.test"},
        {"Host": "192.0.2.1"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert ask(publisher, "/api/v1/state", **headers)[0] == 403
    assert ask(publisher, "/", Host="localhost:1")[0] == ask(publisher, "/", Host="[::1]:1")[0] == 200
    with pytest.raises(InvalidStatus, match="403"):
        stream(publisher, origin="http://example.test")
    assert ask(publisher, "/api/v1/zones", "PUT", **{"Content-Length": "5000000"})[0] == 413
    assert ask(publisher, "/api/v1/zones", "PUT", **{"Transfer-Encoding": "chunked"})[0] == 411
    assert ask(publisher, "/api/v1/zones", "PUT", '{"features": [1]}')[0] == 400
    with pytest.raises(InputError, match="--port"):
        start(port=urlsplit(publisher.address).port)


def test_a_token_guards_every_path_and_is_never_repeated(start, tmp_path, caplog):
    caplog.set_level(logging.INFO, "websockets.client")  # the reader here
    caplog.set_level(logging.DEBUG)
    for options in ({"host": "0.0.0.0"}, {"allow_host": ["map.test"]}):
        with pytest.raises(InputError, match="needs a token"):
            start(**options)
    (file := tmp_path / "token").write_text("tiny")
    for wrong in (file, TOKEN):
        with pytest.raises(InputError) as refusal:
            start(token_file=wrong)
        assert not re.search(f"tiny|{TOKEN}", str(refusal.value))
    file.write_text(f"{TOKEN}\r\n", "utf-16")  # as PowerShell saves it
    publisher, login = start(token_file=file, allow_host=["Map.test"]), {"Authorization": f"Bearer {TOKEN}"}
    for path in ("/", "/health", "/page/layout", "/api/v1/events", "/api/v1/zones", f"/api/v1/state?token={TOKEN}"):
        for headers in ({}, {"Authorization": f"Bearer {TOKEN[:-1]}é"}, {"Authorization": "Bearer "}):
            assert ask(publisher, path, **headers)[0] == 401
        code, content = ask(publisher, path, **login)
        assert code in (200, 503)
        assert TOKEN not in str(content)
    hosts = ("map.test", "192.0.2.1:80", "other.test")
    assert [ask(publisher, "/", Host=host, **login)[0] for host in hosts] == [200, 200, 403]
    with pytest.raises(InvalidStatus, match="401"):
        stream(publisher)
    with stream(publisher, additional_headers=login) as reader:
        assert json.loads(reader.recv(30))["status"] == "starting"
    assert TOKEN not in caplog.text + publisher.address


@pytest.mark.parametrize("blank", ["", " "])
def test_an_empty_token_is_refused(start, blank, monkeypatch):
    monkeypatch.setenv("BIRDSIGHT_TOKEN", blank)
    with pytest.raises(InputError, match="BIRDSIGHT_TOKEN must be"):
        start()
