"""What a node sends, and what a mapper makes of it, with no network between them."""

from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birdsight.core import Camera, InputError, Lens, Mount, Sightings
from birdsight.live.state import CameraState
from birdsight.live.swarm.messages import LARGEST_BYTES, FrameMessage, unpacked
from birdsight.live.swarm.node import FrameEncoder
from birdsight.live.swarm.registry import NodeRegistry

SIZE = (1920, 1080)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)


def seen(time_s=0.0, people=3, name="door", length=56, seed=0, size=SIZE):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-20, 900, (people, 2))
    joints = rng.uniform(0.1, 1, (people, 17, 3)) * (*size, 1)
    joints[:, 3] = np.nan, np.nan, 0
    return Sightings(
        (name,),
        np.array([size]),
        np.zeros(1, int),
        np.array([time_s]),
        np.zeros(people, int),
        np.hstack([corners, corners + rng.uniform(5, 170, (people, 2))]),
        rng.random(people),
        joints,
        rng.normal(size=(people, length)) * 10.0 ** rng.integers(-3, 4),
        rng.normal(size=(people, length + 1)),
        picture_motion=rng.normal(size=(1, 9)).astype(np.float32),
        odometry=rng.normal(size=(1, 3)),
    )


class Node:
    """Its steady clock is `ahead_s` of the true one."""

    def __init__(self, started_s=0.0, ahead_s=0.0, known=None, **options):
        self.time_s, self.ahead_s = started_s, ahead_s
        self.encoder = FrameEncoder(
            known or {}, clock=lambda: self.time_s, steady=lambda: self.time_s + self.ahead_s, **options
        )

    def message(self, time_s, took_s=0.0, **content):
        self.time_s = time_s + took_s
        return self.encoder.messages([seen(time_s, **content)])[0]


class Listener:
    def __init__(self):
        self.introduced = []
        self.registry = NodeRegistry(lambda *facts: self.introduced.append(facts))

    def hear(self, payload, arrived_s):
        return self.registry.take(unpacked(payload, FrameMessage), arrived_s)


@seeded
@given(st.integers(1, 30), st.integers(1, 300), st.integers(0, 1000))
def test_a_frame_arrives_as_it_was_but_for_rounding(people, length, seed):
    node, mapper, content = Node(), Listener(), {"people": people, "length": length, "seed": seed}
    mapper.hear(node.message(0.0, **content), 0.0)
    sent, got = seen(2.0, **content), mapper.hear(node.message(2.0, **content), 2.0)
    assert (got.cameras, got.frame_time_s.tolist(), got.image_sizes.tolist()) == (("door",), [2.0], [[*SIZE]])
    for name, most in (("boxes", 0.06), ("score", 1e-4), ("joints", 0.06), ("picture_motion", 0), ("odometry", 0)):
        np.testing.assert_allclose(getattr(got, name), getattr(sent, name), rtol=0, atol=most)
    for name, levels in (("appearance", 255), ("pose_features", 15)):
        exact = getattr(sent, name)
        half_step = np.ptp(exact, axis=1, keepdims=True) / levels / 2
        assert (np.abs(getattr(got, name) - exact) <= 1.001 * half_step + 1e-6 * np.abs(exact).max()).all()


def test_what_is_unknown_stays_unknown_and_nobody_is_still_a_frame():
    node, mapper, frame = Node(), Listener(), seen(2.0)
    assert len(mapper.hear(node.message(0.0, people=0), 0.0)) == 0
    mapper.hear(node.message(0.5), 0.5)
    frame.appearance[1, 7], frame.boxes[2], node.time_s = np.nan, np.nan, 2.0
    got = mapper.hear(node.encoder.messages([replace(frame, odometry=np.full((1, 3), np.nan))])[0], 2.0)
    assert np.isnan(got.appearance).all(axis=1).tolist() == [False, True] and got.odometry is None


def test_a_node_tells_its_lens_at_its_pictures_size_and_no_place():
    known = Camera("door", (960, 540), Lens.ideal((960, 540), 500, "fisheye"), mount=Mount(0.8, 5, -1))
    node, mapper = Node(known={"door": known}, moving=["door"]), Listener()
    for time_s in (0.0, 0.1):
        mapper.hear(node.message(time_s), time_s)
    [(camera, moves)] = mapper.introduced
    assert (camera.lens, camera.mount, moves) == (Lens.ideal(SIZE, 1000, "fisheye"), known.mount, True)


@pytest.mark.parametrize("rate_hz", [10, 30])
def test_descriptors_keep_to_their_allowance(rate_hz):
    node = Node()
    frames = [unpacked(node.message(turn / rate_hz), FrameMessage) for turn in range(5 * rate_hz)]
    assert 50 <= sum(frame.appearance is not None for frame in frames) <= 62


SOUND = msgpack.unpackb(Node().message(0.0))


def with_descriptor(**changes):
    return {"appearance": SOUND["appearance"] | changes}


@pytest.mark.parametrize(
    "changes",
    [
        {"version": 2},
        {"camera": ""},
        {"camera": " "},
        {"camera": "a\x1b[2J"},
        {"size": None},
        {"size": [0, 10]},
        {"clock_s": float("nan")},
        {"age_s": -1.0},
        {"number": "1"},
        {"odometry": [0.0, float("inf"), 0.0]},
        {"mount": [0.0, 0.0, 0.0]},
        {"lens": {"model": "pinhole", "focal": [0.0, 0.0], "centre": [1.0, 1.0]}},
        {"boxes": SOUND["boxes"][:-2]},
        {"boxes": np.array([[9, 9, 1, 1, 1]] * 3, "<i2").tobytes()},
        {"boxes": np.array([[1, 1, 9, 9, -1]] * 3, "<i2").tobytes()},
        {"boxes": np.ones((1001, 5), "<i2").tobytes(), "joints": None, "appearance": None, "pose_features": None},
        {"joints": b""},
        {"picture_motion": np.full(9, np.nan, "<f4").tobytes()},
        with_descriptor(ranges=np.full(6, np.inf, "<f4").tobytes()),
        with_descriptor(length=57),
        with_descriptor(bits=16),
        {"later": bytes(LARGEST_BYTES)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_malformed_frame_is_refused_and_leaves_no_trace(changes):
    mapper = Listener()
    with pytest.raises(ValueError):
        mapper.hear(msgpack.packb(SOUND | changes), 0.0)
    assert not mapper.registry.states(0.0) and not mapper.introduced
    assert len(mapper.hear(msgpack.packb(SOUND | {"later": 1}), 0.0)) == 3


def test_damaged_bytes_are_refused_or_give_finite_boxes():
    rng, sound, refused = np.random.default_rng(0), np.frombuffer(Node().message(0.0, people=1, length=4), "u1"), 0
    for _ in range(3000):
        damaged = sound[: None if rng.random() < 0.9 else rng.integers(len(sound))].copy()
        damaged[rng.random(len(damaged)) < 0.005] = rng.integers(256)
        try:
            got = Listener().hear(damaged.tobytes(), 0.0)
        except ValueError:
            refused += 1
        else:
            assert got is None or (np.isfinite(got.boxes).all() and np.isfinite(got.frame_time_s).all())
    assert 1000 < refused < 2900


@seeded
@given(st.floats(-1e9, 1e9), st.sampled_from([-86400, -0.5, 0.3, 3600]), st.integers(0, 1000))
def test_frames_get_the_mappers_time_whatever_the_nodes_clock_does(ahead_s, jump_s, seed):
    rng, node, mapper, arrived_s = np.random.default_rng(seed), Node(ahead_s=ahead_s), Listener(), 0.0
    for turn in range(40):
        node.ahead_s += jump_s * (turn == 20)
        took_s = rng.uniform(0.02, 0.06)
        arrived_s = max(arrived_s, turn / 10 + took_s + 0.002 + (turn % 4 > 0) * rng.uniform(0, 0.09))
        got = mapper.hear(node.message(turn / 10, took_s, people=0), arrived_s)
        assert turn % 20 < 4 or got.frame_time_s[0] == pytest.approx(turn / 10, abs=0.04)


def test_repeated_and_stale_frames_are_dropped_and_motion_needs_the_frame_before():
    node, mapper = Node(), Listener()
    messages = [node.message(turn / 10) for turn in range(5)]
    assert mapper.hear(messages[0], 0.0) and mapper.hear(messages[1], 0.1).picture_motion is not None
    assert mapper.hear(messages[1], 0.15) is None
    assert mapper.hear(messages[3], 0.3).picture_motion is None
    assert mapper.hear(messages[4], 2.0) is None


def played(mapper, nodes, start_s, end_s):
    """Which of the nodes have frames taken. They are told apart by their number of people."""
    times_s = np.arange(start_s, end_s, 0.25).tolist()
    taken = [mapper.hear(node.message(t, people=count), t) for t in times_s for count, node in nodes.items()]
    return {len(each) for each in taken if each}


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_nodes_with_one_name_the_later_never_gets_on_the_map(order):
    first, second, mapper = Node(-100.0, 5e6), Node(-50.0), Listener()
    both = dict(list({1: first, 2: second}.items())[::order])
    played(mapper, both, 0, 0.25)
    assert played(mapper, both, 0.25, 3) == {1}
    [(node, text)] = mapper.registry.complaints(3.0)
    assert node == second.encoder.node and "Two nodes" in text and mapper.registry.states(3.0)[0].note == text
    assert played(mapper, {2: second}, 3, 10) == set() and mapper.registry.states(10.0)[0].link == "lost"
    assert played(mapper, {3: Node(10.0)}, 10, 11) == {3}


def test_a_node_that_starts_again_at_once_takes_over():
    mapper = Listener()
    played(mapper, {1: Node()}, 0, 3)
    assert played(mapper, {2: Node(3.0)}, 3, 5) == {2} and not mapper.registry.complaints(5.0)


def test_appearance_from_another_model_is_left_out_and_the_node_is_told():
    nodes, mapper = {"odd": Node(appearance="models/reid"), "a": Node(), "b": Node()}, Listener()
    taken = [mapper.hear(node.message(t / 4, name=name), t / 4) for t in range(8) for name, node in nodes.items()]
    assert {each.cameras[0] for each in taken if each.appearance is not None} == {"a", "b"}
    [(node, text)] = mapper.registry.complaints(2.0)
    assert node == nodes["odd"].encoder.node and "from reid (56 numbers)" in text


def test_a_camera_that_the_map_has_no_room_for_is_shown_with_the_reason():
    def refuse(camera, moves):
        raise InputError("One too many.")

    registry = NodeRegistry(refuse)
    assert registry.take(unpacked(Node().message(0.0), FrameMessage), 0.0) is None
    assert registry.states(0.0) == [CameraState("door", "lost", note="One too many.")]


def test_a_node_with_no_pictures_says_why():
    node, mapper = Node(), Listener()
    mapper.hear(node.message(0.0), 0.0)
    node.time_s = 5.0
    [message] = node.encoder.messages([], [CameraState("door", "lost", note="no\nanswer")])
    assert mapper.hear(message, 5.0) is None
    assert mapper.registry.states(5.0) == [CameraState("door", "lost", note="no answer")]
