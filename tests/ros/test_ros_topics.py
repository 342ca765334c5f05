"""Which live topics are cameras, and what the others say of them. The test winds the clock, and there is no network."""

from contextlib import suppress
from dataclasses import astuple

import numpy as np
import pytest
from bagging import OPTICAL, body
from talking import Talker

from birdsight.core import Lens, Sim2
from birdsight.io.streams.ros import node as ros_node
from birdsight.io.streams.ros.cameras import RosCameras
from birdsight.io.streams.ros.dds import Channel, Sample
from birdsight.io.streams.ros.messages import TF, parsed
from birdsight.settings import InputSettings, RosSettings

START_S = 1.8e9
PICTURE = np.zeros((48, 64, 3), np.uint8)
K = [60, 0, 30, 0, 62, 25, 0, 0, 1]
PERSON, CAR = [10, 5, 20, 40], [30, 20, 60, 35]


class Network(Talker):
    """Stands in for the participant too."""

    skew_s = 0.0

    def __init__(self, monkeypatch, zero_s=START_S, topics="", **settings):
        super().__init__(self.sent, zero_s)
        self.now_s, self.writer, self.writers, self.listened, self.inbox, self.published = START_S, 0, {}, {}, [], []
        monkeypatch.setattr(ros_node, "Participant", lambda _: self)
        monkeypatch.setattr(ros_node, "RosCameras", lambda *given: RosCameras(*given, clock=lambda: self.now_s))
        self.node, self.frames = ros_node.RosNode(RosSettings(**settings), InputSettings(topics=topics)), {}

    def sent(self, topic, kind, content):
        self.writers[writer := hash((topic, self.writer))] = channel = Channel(topic, kind)
        if channel in self.listened or kind == TF:
            self.inbox.append(Sample(topic, kind, content, writer, self.skew_s))

    def offered(self):
        return self.writers

    def subscribe(self, depths, _):
        self.listened = depths

    def take(self):
        taken, self.inbox = self.inbox, []
        return taken

    def advertise(self, *_):
        pass

    def publish(self, channel, content):
        self.published += [(channel.topic, each) for each in parsed(content, channel.kind).transforms]

    def play(self, duration_s, talk):
        """Keeps each camera's latest frame, with its time and odometry."""
        for _ in range(round(4 * duration_s)):
            self.now_s += 0.25
            talk(self.now_s - START_S)
            self.node._listen()
            self.node._review(self.now_s)
            for name, feed in self.node.feeds.items():
                for time_s, seen in feed.take():
                    self.frames[name] = time_s, seen, feed.odometry_of(time_s)

    def corrections(self):
        for feed in self.node.feeds.values():
            feed.locate(Sim2(1j, 3))
        self.published = []
        self.node._correct(self.now_s)
        return [(topic, each.header.frame_id, each.child_frame_id) for topic, each in self.published]


def test_each_camera_is_listened_to_in_one_form_until_that_is_silent(monkeypatch, caplog):
    ros = Network(monkeypatch)

    def talk(time_s, compresses=True):
        ros.picture("/r1/camera/image_raw", time_s, PICTURE)
        if compresses:
            ros.compressed("/r1/camera/image_raw/compressed", time_s, PICTURE)
        ros.raw("/r1/camera/range", time_s, bytes(2 * 48 * 64), (64, 48), "16UC1", 128)
        ros.picture("/r1/camera/depth/image", time_s, PICTURE)
        ros.compressed("/r1/video/compressed", time_s, PICTURE, format="h264", frame="video")
        for robot in ("r1", "r2"):
            ros.info(f"/{robot}/camera/camera_info", time_s, (64, 48), K)
            ros.boxes(f"/{robot}/detections", time_s, [PERSON])

    ros.play(4, talk)
    assert list(ros.frames) == ["r1/camera", "r2/detections"]
    assert {each.topic for each in ros.listened if "Image" in each.kind} == {"/r1/camera/image_raw/compressed"}
    assert {seen.camera.lens for _, seen, _ in ros.frames.values()} == {Lens("pinhole", 60, 62, 30, 25, (0,) * 5)}
    assert caplog.text.count("h264") == 1
    ros.play(7, lambda time_s: talk(time_s, compresses=False))
    assert list(ros.node.feeds) == list(ros.frames) and ros.frames["r1/camera"][0] == ros.now_s


def test_robots_on_one_topic_are_told_apart_by_frame_and_never_mixed(monkeypatch):
    ros = Network(monkeypatch, topics="eye=/image")

    def talk(time_s):
        for ros.writer, frame, grey in ((0, "left", 10), (1, "right", 20), (2, "right", 30)):
            ros.picture("/image", time_s, PICTURE + grey, frame=frame)

    ros.play(3, talk)
    assert {name: seen.content.max() for name, (_, seen, _) in ros.frames.items()} == {"eye/left": 10, "eye/right": 20}
    assert ["two nodes" in feed.remark for feed in ros.node.feeds.values()] == [False, True]


@pytest.mark.parametrize(
    ("classes", "told", "kept"),
    [
        (["Person", "car"], None, [PERSON]),
        (["0", "2"], None, [PERSON]),
        (["1", "3"], None, [PERSON]),
        (["5", "1"], None, []),
        (["15", "7"], 15, [PERSON]),
    ],
)
def test_people_are_known_by_their_class(monkeypatch, classes, told, kept):
    ros = Network(monkeypatch, person_class=told)
    ros.play(2, lambda time_s: ros.boxes("/boxes", time_s, [PERSON, CAR], classes))
    assert not ros.frames and "no camera_info or --size" in ros.node.feeds["boxes"].remark
    ros.play(
        1,
        lambda time_s: (
            ros.info("/camera_info", time_s, (128, 96), np.zeros(9), binning=2),
            ros.boxes("/boxes", time_s, [PERSON, CAR], classes),
        ),
    )
    _, (camera, seen), _ = ros.frames["boxes"]
    assert (camera.image_size, camera.lens, seen.boxes.tolist()) == ((64, 48), None, kept)
    assert ("--person-class" in ros.node.feeds["boxes"].remark) == (not kept)


def driving(ros, robots):
    def talk(time_s):
        for robot, speed_m_s in robots.items():
            ros.odometry(f"/{robot}/odom", time_s, body(speed_m_s * time_s, 0, 0.1, 90))
            ros.picture(f"/{robot}/camera/image", time_s, PICTURE)

    return talk


def test_mounts_odometry_and_corrections_keep_to_their_robots_and_its_clock(monkeypatch):
    ros = Network(monkeypatch, zero_s=50.0)
    for robot, height_m in {"fast": 1.0, "slow": 0.5}.items():
        ros.link("base_footprint", "base_link", body(z_m=0.1), topic=f"/{robot}/tf_static")
        ros.link("base_link", "optical", body(0.3, 0, height_m, 0, 20) @ OPTICAL, topic=f"/{robot}/tf_static")
    ros.play(3, talk := driving(ros, {"fast": 2, "slow": 1}))
    for (time_s, seen, odometry), height_m, x_m in zip(ros.frames.values(), (1.1, 0.6), (6, 3), strict=True):
        assert (time_s, *astuple(seen.camera.mount), *odometry) == pytest.approx(
            (ros.now_s, height_m, 20, 0, x_m, 0.3, 90)
        )
    assert ros.corrections() == [("/fast/tf", "map", "odom"), ("/slow/tf", "map", "odom")]
    _, first = ros.published[0]
    assert (first.header.stamp.sec, first.transform.translation.x, first.transform.rotation.z**2) == pytest.approx(
        (53, 3, 0.5)
    )

    ros.writer = 1  # its driver has started again, and it is not known how far it went meanwhile
    ros.odometry("/fast/odom", 3.1, body(6.1, 0, 0.1, 90))
    ros.node._listen()
    assert ros.corrections() == [("/slow/tf", "map", "odom")]
    assert ros.node.feeds["fast/camera"].odometry_fault == "its odometry has started again"

    ros.link("map", "odom", body(), topic="/slow/tf")  # as AMCL does
    ros.play(3, talk)
    assert ros.corrections() == [("/fast/tf", "birdsight_map", "odom")]
    ros.play(2, lambda _: None)
    assert ros.corrections() == []


def test_a_robots_clock_that_is_a_second_behind_is_put_right_and_its_detectors_delay_is_kept(monkeypatch):
    ros = Network(monkeypatch, zero_s=START_S - 1)
    ros.skew_s = 1.0
    ros.play(
        3, lambda time_s: (ros.odometry("/odom", time_s, body(time_s)), ros.picture("/image", time_s - 0.5, PICTURE))
    )
    time_s, _, odometry = ros.frames["image"]
    assert (time_s - START_S, odometry[0]) == pytest.approx((2.5, 2.5))


def test_odometry_that_two_robots_publish_as_one_is_not_used(monkeypatch):
    ros = Network(monkeypatch)

    def talk(time_s):
        for ros.writer in (1, 0):
            ros.odometry("/odom", time_s - 0.005 * ros.writer, body(time_s, 0.1 * ros.writer))
        ros.picture("/image", time_s, PICTURE)

    ros.play(3, talk)
    assert ros.frames["image"][2] is None and ros.node.feeds["image"].odometry_fault


def test_robots_with_one_name_for_their_frames_get_no_correction(monkeypatch, caplog):
    ros = Network(monkeypatch)
    ros.play(2, driving(ros, {"a": 1, "b": 2}))
    assert [odometry[0] for *_, odometry in ros.frames.values()] == [2, 4]
    assert "taken to look ahead" in ros.node.feeds["a/camera"].remark
    assert ros.corrections() == [] and "Several robots" in caplog.text


@pytest.mark.filterwarnings("error")
def test_damaged_messages_are_counted_and_the_cameras_go_on(monkeypatch):
    ros, rng = Network(monkeypatch), np.random.default_rng(0)

    def talk(time_s):
        ros.link("base_link", "optical", body(z_m=1) @ OPTICAL)
        ros.info("/a/camera_info", time_s, (64, 48), K, d=[0.1] * 8, model="rational_polynomial")
        ros.odometry("/odom", time_s, body(time_s))
        ros.boxes("/a/boxes", time_s, [PERSON])
        ros.raw("/b/image", time_s, bytes(256), (16, 16), "mono8", 16, frame="b")
        ros.compressed("/c/compressed", time_s, PICTURE[:16, :16], frame="c")

    def damaged(topic, kind, content):
        content = bytearray(content[: rng.integers(len(content))] if rng.random() < 0.1 else content)
        for place in rng.integers(0, 200, 2):
            with suppress(IndexError):
                content[place] = rng.choice([0, 127, 255, rng.integers(256)])
        ros.sent(topic, kind, bytes(content))

    ros.play(2, talk)
    ros.deliver = damaged
    ros.play(12, talk)
    ros.deliver = ros.sent
    ros.play(2, talk)
    assert ros.node.malformed_messages > 50
    assert {name[0] for name, (time_s, *_) in ros.frames.items() if time_s > ros.now_s - 1} == {"a", "b", "c"}
