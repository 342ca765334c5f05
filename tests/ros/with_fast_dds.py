"""The real commands, and robots on Fast DDS that share no code with them. It is slow, so .ci/run runs it by itself.

    pytest -n 0 tests/ros/with_fast_dds.py

It needs g++ and Debian's fastddsgen and libfastrtps-dev. Both sides keep to loopback, with no multicast.
"""

import json
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from urllib.request import urlopen

import cv2
import numpy as np
import pytest
from bagging import OPTICAL, body
from scipy.spatial.transform import Rotation
from staging import SIZE, circle, film, square
from talking import free_domain

import birdsight
from birdsight import io
from birdsight.core import Camera, Lens, Rig

SOURCES = Path(__file__).with_name("peer")
RATE_HZ, PATIENCE_S = 8, 120
MOUNTED = body(0.2, 0.1, 1.2, 10, 8)  # the camera's housing on the robot
LENS = Lens.ideal(SIZE, 800)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not shutil.which("fastddsgen"):
        pytest.skip("Fast DDS is not installed")
    folder = tmp_path_factory.mktemp("peer")
    subprocess.run(["fastddsgen", "-d", folder, SOURCES / "ros.idl"], check=True)
    sources = SOURCES / "peer.cpp", "ros.cxx", "rosPubSubTypes.cxx"
    subprocess.run(
        ["g++", "-std=c++17", "-w", "-I.", *sources, "-lfastrtps", "-lfastcdr", "-opeer"], cwd=folder, check=True
    )
    return folder / "peer"


class Peer:
    def __init__(self, process):
        self.process, self.heard = process, defaultdict(list)
        Thread(target=self._listen, daemon=True).start()

    def send(self, kind, topic, stamp_s=0.0, frame="none", *words):
        print(
            kind, topic, *divmod(round(stamp_s * 1e6) * 1000, 10**9), frame, *words, file=self.process.stdin, flush=True
        )

    def _listen(self):
        for line in self.process.stdout:
            kind, seconds, nanoseconds, *words = line.split()
            if seconds.isdecimal():
                self.heard[kind].append((int(seconds) + int(nanoseconds) / 1e9, *words))


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(domain := free_domain()))
    with ExitStack() as stack:

        def start(*command, **pipes):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), text=True, **pipes))
            stack.callback(process.kill)
            return process

        start.peer = lambda program: Peer(start(program, domain, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        start.birdsight = lambda *arguments: start(sys.executable, "-m", "birdsight", *arguments)
        yield start


def numbers(pose):
    return *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Hall:
    """Five people, two fixed cameras with Foxy's messages, and a robot whose clock is a simulator's."""

    def __init__(self, peer, foxy):
        self.foxy = foxy
        self.peer, self.zero_s, self.step, self.map_from_odom, self.is_on = (
            peer,
            time.time(),
            0,
            body(-3, -7, 0, 60),
            True,
        )
        link = "base_footprint", "camera_link", *numbers(MOUNTED), "camera_link", "optical", *numbers(OPTICAL)
        peer.send("static", "/tf_static", 0, "none", *link)  # once, long before anybody listens

    def people(self, times_s):
        return [circle(times_s, 1 + 0.5 * n, 2.4 * n, 0.9 * (-1) ** n) for n in range(5)]

    def robot(self, time_s):
        return body(1.5 * np.sin(time_s / 4), -7.5, 0, 80 + 8 * np.sin(time_s / 3))

    def play_until(self, condition):
        end_s = time.time() + PATIENCE_S
        while not (self.step % 2 and condition()):
            assert time.time() < end_s
            self.step = int((time.time() - self.zero_s) * RATE_HZ) + 1
            time.sleep(max(self.zero_s + (time_s := self.step / RATE_HZ) - time.time(), 0))
            robot = Camera("robot", SIZE, LENS, self.robot(time_s) @ MOUNTED @ OPTICAL)
            seen = film(
                Rig((*square(2).cameras, robot)), np.array([time_s]), self.people(np.array([time_s])), seed=self.step
            )
            for index, name in enumerate(seen.cameras if self.is_on else "ab"):
                boxes = [
                    ("person", 0.9, (x + u) / 2, (y + v) / 2, u - x, v - y)
                    for x, y, u, v in seen.boxes[seen.camera == index]
                ]
                kind, stamp_s = ("boxes", 100 + time_s) if name == "robot" else ("foxy", self.zero_s + time_s)
                peer, frame = (self.peer, "optical") if name == "robot" else (self.foxy, name)
                peer.send("info", f"/{name}/camera_info", stamp_s, frame, *SIZE, LENS.fx)
                peer.send(kind, f"/{name}/detections", stamp_s, frame, "chair", 0.9, 50, 50, 30, 90, *np.ravel(boxes))
            if self.is_on:
                own = np.linalg.inv(self.map_from_odom) @ self.robot(time_s)
                self.peer.send("odometry", "/robot/odom", 100 + time_s, "odom", "base_footprint", *numbers(own))
            self.peer.send("foreign", "/lamp/image")

    def is_corrected(self):
        """Whether the last second's corrections put the robot where it is."""
        lately = [each for each in self.peer.heard["tf"] if each[0] > 100 + self.step / RATE_HZ - 1]
        robot, errors = self.robot(self.step / RATE_HZ), []
        for _, parent, child, *pose in lately:
            assert (parent, child) == ("map", "odom")
            x_m, y_m, z_m, sin, cos = map(float, pose)
            found = (
                body(x_m, y_m, z_m, np.degrees(2 * np.arctan2(sin, cos))) @ np.linalg.inv(self.map_from_odom) @ robot
            )
            errors.append(max(np.abs(found - robot)[:3, 3].max() / 0.25, np.abs(found - robot)[:3, :3].max() / 0.04))
        return len(errors) > 5 and max(errors) < 1

    def check_people(self):
        time_s = self.peer.heard["person"][-6][0]
        found = np.array([each[3:5] for each in self.peer.heard["person"] if each[0] == time_s], float)
        true = np.concatenate(self.people(np.array([time_s - self.zero_s])))
        assert len(found) == 5 and np.linalg.norm(found[:, None] - true, axis=2).min(axis=0).max() < 0.4
        assert {(each[1], each[-1]) for each in self.peer.heard["person"]} == {("map", "person")}
        assert {each[2] for each in self.peer.heard["marker"]} == {"bodies", "ids", "cameras", "names"}


@pytest.fixture
def rig(tmp_path):
    cameras = (Camera(f"{each.name}/detections", SIZE, LENS, each.world_from_camera) for each in square(2).cameras)
    io.write_rig(Rig(tuple(cameras)), tmp_path / "rig.json")
    return tmp_path / "rig.json"


def test_live_corrects_a_robot_that_goes_silent_and_starts_again(program, start, rig, tmp_path):
    hall, port = Hall(start.peer(program), start.peer(program)), free_port()
    live = start.birdsight("live", "--ros", "--rig", rig, "--port", port, "--out", tmp_path / "map")

    def state():
        with urlopen(f"http://127.0.0.1:{port}/api/v1/state") as answer:
            return json.load(answer)

    def robot():
        (camera,) = (each for each in state()["cameras"] if each["name"] == "robot/detections")
        return camera["link"], camera["note"]

    hall.play_until(lambda: live.poll() or hall.is_corrected())
    hall.check_people()
    assert state()["malformed_messages"] > 0 and len(state()["cameras"]) == 3

    hall.is_on = False
    hall.peer.send("stop", "/robot/odom")
    hall.play_until(lambda: robot() == ("lost", "it is silent"))
    hall.is_on, hall.map_from_odom = True, hall.robot(hall.step / RATE_HZ)
    hall.play_until(lambda: robot() == ("running", "its odometry has started again"))
    hall.play_until(hall.is_corrected)
    live.terminate()
    assert live.wait(30) == 0


def test_a_node_brings_its_mappers_corrections_and_people_back(program, start, rig, tmp_path):
    hall, address = Hall(start.peer(program), start.peer(program)), f"127.0.0.1:{free_port()}"
    mapper = start.birdsight("live", "--listen", address, "--rig", rig, "--port", 0, "--out", tmp_path / "map")
    node = start.birdsight("node", "--ros", "--connect", address)
    hall.play_until(lambda: mapper.poll() or node.poll() or hall.is_corrected())
    hall.check_people()
    node.terminate()
    assert node.wait(30) == 0


def test_people_are_found_in_raw_and_compressed_pictures(program, start, shared, tmp_path):
    peer, terrace = start.peer(program), shared / "data/terrace"
    footage = io.find_footage([(None, path) for path in sorted((terrace / "videos").iterdir())[:2]], None)
    raw, compressed = (next(each.frames(io.Sampling(None, 120)))[1][..., ::-1] for each in footage.values())
    raw.tofile(tmp_path / "raw")
    cv2.imwrite(tmp_path / "still.jpg", compressed)
    true = np.loadtxt(terrace / "truth.csv", delimiter=",", skiprows=1)
    true, sent_s, end_s = true[true[:, 0] == 120, 2:4], 0.0, time.time() + PATIENCE_S
    topics = dict(zip(footage, ["/one/image_raw", "/two/image_raw"], strict=True))
    options = {"rig": terrace / "rig.json", "topics": [f"{name}={topic}" for name, topic in topics.items()]}
    with birdsight.live_map([], tmp_path / "map", ros=True, reid="none", **options) as running:
        while not ((last := running.step()[-1:]) and (last[0].people.cameras == 2).sum() >= 5):
            assert time.time() < end_s
            time.sleep(0.01)
            if time.time() > sent_s + 0.25:
                peer.send("raw", "/one/image_raw", sent_s := time.time(), "one", *raw.shape[1::-1], tmp_path / "raw")
                peer.send("jpeg", "/two/image_raw/compressed", sent_s, "two", tmp_path / "still.jpg")
    people = last[0].people[last[0].people.cameras == 2]
    assert (np.linalg.norm(people.xy_m[:, None] - true, axis=2).min(axis=1) < 0.4).sum() >= 4
