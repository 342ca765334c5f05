import getpass
import json
import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import tracemalloc
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from publishing import RIG, RUNNING, SHAPES, ask, draw, eventually, hurry, snapshot, walk_in
from staging import camera

from birdsight import InputError
from birdsight.core import Rig
from birdsight.live.mqtt import parse_broker
from birdsight.live.server import Publisher

PASSWORD = "s3cret/#@?:"
ODD_NAME, ODD_LEVEL = "a/b + #1 100% ü", "a%2Fb %2B %231 100%25 ü"


class Mosquitto:
    """On loopback, with a password: one plain port, and one for TLS."""

    def __init__(self, folder):
        if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
            pytest.skip("mosquitto is not installed")
        with socket.create_server(("127.0.0.1", 0)) as plain, socket.create_server(("127.0.0.1", 0)) as tls:
            self.port, self.tls_port = plain.getsockname()[1], tls.getsockname()[1]
        self.command, self.ca = [program, "-c", folder / "conf"], folder / "ca.pem"
        certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
        for command in (
            f"{certify} -subj /CN=broker -addext subjectAltName=IP:127.0.0.1",
            f"mosquitto_passwd -c -b passwords me {PASSWORD}",
        ):
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        (folder / "conf").write_text(
            f"user {getpass.getuser()}\nlog_dest none\nset_tcp_nodelay true\npassword_file {folder}/passwords\n"
            f"listener {self.tls_port} 127.0.0.1\ncertfile {self.ca}\nkeyfile {folder}/key.pem\n"
            f"listener {self.port} 127.0.0.1\n"
        )

    @contextmanager
    def running(self):
        with subprocess.Popen(self.command) as process:
            try:
                eventually(self._answers)
                yield process
            finally:
                process.kill()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def listening(self):
        """The payloads that have come on each topic, with those that the broker had retained."""
        heard, ready, client = {}, [], Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set("me", PASSWORD)
        client.on_message = lambda _, __, message: heard.setdefault(message.topic, []).append(message.payload.decode())
        client.on_subscribe = lambda *_: ready.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        eventually(lambda: ready, [True])
        yield heard
        client.disconnect()


@pytest.fixture
def broker(tmp_path):
    return Mosquitto(tmp_path)


@pytest.fixture
def start(tmp_path, monkeypatch, caplog):
    hurry(monkeypatch)
    monkeypatch.setattr("birdsight.live.mqtt.RETRY_S", (0.05, 0.05))
    caplog.set_level(logging.DEBUG)
    with ExitStack() as stack:
        yield lambda mqtt, **more: stack.enter_context(closing(Publisher(tmp_path, port=0, mqtt=mqtt, **more)))
    assert not [
        each for each in caplog.get_records("call") if each.levelno >= logging.ERROR or "s3cret" in each.message
    ]


def link(publisher):
    return ask(publisher, "/health")[1]["mqtt"]


def latest(heard):
    return {topic: payloads[-1] for topic, payloads in heard.copy().items() if payloads and payloads[-1]}


def test_counts_events_and_discovery_over_tls(broker, start, tmp_path, monkeypatch):
    draw(tmp_path, {ODD_NAME: SHAPES["till"], "door": SHAPES["door"]})
    monkeypatch.setenv("BIRDSIGHT_MQTT_PASSWORD", PASSWORD)
    with broker.running(), broker.listening() as heard:
        publisher = start(f"mqtts://me@127.0.0.1:{broker.tls_port}/shop/1", mqtt_ca=broker.ca)
        for time_s, x_m in enumerate([-3, *[-1.9] * 40, -1.1, 0], start=-40):  # the crossing is old once it counts
            publisher.publish(snapshot(time_s, [(x_m, 0)]))
        eventually(lambda: len(heard.get("shop/1/events", [])), 2)
        assert [json.loads(event)["name"] for event in heard["shop/1/events"]] == ["door", ODD_NAME]
        assert json.loads(heard["shop/1/people"][-1])["people"][0]["id"] == 7
        with broker.listening() as retained:
            eventually(lambda: len(latest(retained)), 13)
        kept = latest(retained)
        configs = {topic: json.loads(kept.pop(topic)) for topic in list(kept) if topic.startswith("homeassistant/")}
        counts = {"count": "1", "cameras": "2", f"zones/{ODD_LEVEL}/count": "1"}
        counts |= {"lines/door/left_to_right": "1", "lines/door/right_to_left": "0"}
        statuses = {"status": "online", f"zones/{ODD_LEVEL}/status": "online"}
        assert kept == {f"shop/1/{topic}": value for topic, value in (counts | statuses).items()}
        assert all(re.fullmatch(r"homeassistant/(binary_)?sensor/\w+/\w+/config", each, re.ASCII) for each in configs)
        assert {config["state_topic"] for config in configs.values()} == {f"shop/1/{topic}" for topic in counts}
        needs = [config.get("availability") or [{"topic": config["availability_topic"]}] for config in configs.values()]
        both = tuple(f"shop/1/{topic}" for topic in statuses)
        assert {tuple(each["topic"] for each in own) for own in needs} == {both[:1], both}
        assert len({config["unique_id"] for config in configs.values()}) == 6

        publisher.publish(snapshot(5, cameras=(replace(RUNNING[0], link="lost"),)))
        eventually(lambda: heard["shop/1/status"][-1], "offline")
        publisher.publish(snapshot(6, rig=Rig((RIG.cameras[0], camera("far", 5, 4, (9, 9)))), cameras=RUNNING[1:]))
        eventually(lambda: heard["shop/1/status"][-1], "online")
        assert [heard[f"shop/1/zones/{ODD_LEVEL}/{topic}"][-1] for topic in ("count", "status")] == ["", "offline"]
        publisher.close()
        eventually(lambda: heard["shop/1/status"][-1], "offline")

        draw(tmp_path, {"door": SHAPES["door"]})  # the zone goes while birdsight is off
        start(f"mqtt://me@127.0.0.1:{broker.port}/shop/1").publish(snapshot(7))
        eventually(lambda: [topic for topic, payload in latest(heard).items() if "zones/" in topic + payload], [])


def test_a_broker_that_is_late_cut_off_or_frozen(broker, start, tmp_path, monkeypatch):
    draw(tmp_path)
    monkeypatch.setattr("birdsight.live.mqtt.CLOSING_S", 0.05)
    publisher = start(f"me:{PASSWORD}@127.0.0.1:{broker.port}", mqtt_discovery="off")
    walk_in(publisher)
    eventually(lambda: "cannot be reached" in link(publisher))
    with broker.running() as process, broker.listening() as heard:
        eventually(lambda: latest(heard).get("birdsight/zones/till/count"), "1")
        eventually(lambda: latest(heard).get("birdsight/status"), "online")
        publisher._mqtt._client.socket().shutdown(socket.SHUT_RDWR)
        eventually(lambda: heard["birdsight/status"][-3:], ["online", "offline", "online"])
        assert all(topic.startswith("birdsight/") for topic in heard)

        process.send_signal(signal.SIGSTOP)
        publisher._mqtt._client.socket().setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        for time_s in range(10, 50):
            if time_s == 25:
                tracemalloc.start()
            publisher.publish(made := snapshot(time_s, [(9.125, 9.125)] * 500))
            eventually(lambda made=made: publisher._web._state.snapshot is made)
        grown = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/paho/*")]).statistics("filename")
        tracemalloc.stop()
        assert sum(each.size for each in grown) < 100_000  # of 900 kB
        publisher.close()


def test_a_broker_that_cannot_be_trusted_or_refuses_is_named(broker, start):
    with broker.running(), broker.listening() as heard:
        for address, cause in (
            (f"mqtt://me:s3cret@127.0.0.1:{broker.port}", "Not authorized"),
            (f"mqtts://me:{PASSWORD}@127.0.0.1:{broker.tls_port}", "certificate verify failed"),
            (f"mqtt://me:{PASSWORD}@127.0.0.1:{broker.tls_port}", "mqtts://"),
        ):
            with closing(start(address)) as publisher:
                eventually(lambda publisher=publisher, cause=cause: cause in link(publisher))
    assert not heard


def test_addresses(start):
    found = parse_broker("MQTT://me%40home:s3cret@[::1]/", None)
    assert (found.host, found.port, found.user, found.prefix) == ("::1", 1883, "me@home", "birdsight")
    assert "s3cret" not in repr(found)
    for wrong in ("mqtt://me:s3cret", "http://me:s3cret@127.0.0.1", "127.0.0.1:0", "me:s3cret@127.0.0.1:1/a/#", ""):
        with pytest.raises(InputError, match="--mqtt") as refusal:
            start(wrong)
        assert "s3cret" not in str(refusal.value)
