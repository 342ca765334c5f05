"""The real participant. with_fast_dds.py has it talk to another maker's."""

import socket
from contextlib import ExitStack, closing

import pytest
from talking import free_domain

import birdsight
from birdsight import InputError
from birdsight.io.streams.ros import dds
from birdsight.settings import RosSettings


def test_it_keeps_to_loopback_and_its_domain_whatever_the_environment_says(monkeypatch, tmp_path):
    # Were this read, it would leave a log. It names no other network, in case it is.
    log = f"<Tracing><Verbosity>config</Verbosity><OutputFile>{tmp_path}/log</OutputFile></Tracing>"
    monkeypatch.setenv(
        "CYCLONEDDS_URI", f"<General><Interfaces><NetworkInterface name='lo'/></Interfaces></General>{log}"
    )
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
    monkeypatch.setenv("ROS_DOMAIN_ID", str(domain := free_domain()))
    before, bound = dds._descriptors(), {}
    with closing(dds.Participant(RosSettings(ros=True))):
        for descriptor in dds._descriptors() - before:
            with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_DGRAM) as own:
                bound[own.getsockname()] = own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
        with pytest.raises(InputError, match="with other settings"):
            dds.Participant(RosSettings(ros_network="lo"))
    assert {7410 + 250 * domain, 7411 + 250 * domain} < {port for _, port in bound}
    assert all(host == "127.0.0.1" or device.startswith(b"lo\0") for (host, _), device in bound.items())
    assert not list(tmp_path.iterdir()) and dds._descriptors() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ros_domain": 233}, "0 to 232"),
        ({"ros_peers": "robot1"}, "needs --ros-network"),
        ({"ros_network": 'lo"/><x'}, "neither a host"),
        ({"ros_network": "no-such-net"}, "not this machine's"),
        ({"ros": True, "topics": "a=/x,a=/y"}, "both be camera a"),
        ({"ros": True, "start": 3}, "timestamps"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, cause):
    with (
        pytest.raises(InputError, match=cause),
        birdsight.live_map([], tmp_path, **{"ros_domain": free_domain()} | options),
    ):
        pass


def test_messages_arrive_whole_and_once_at_any_quality_of_service_and_birdsights_own_do_not():
    settings, image, other = RosSettings(ros_domain=free_domain()), "sensor_msgs/msg/Image", "nav_msgs/msg/Odometry"
    channels = [dds.Channel("/a", image, *quality) for quality in ((False, False), (True, False), (True, True))]
    channels.append(dds.Channel("/a", other))
    contents = [b"\0\1\0\0" + bytes([number]) * 100_000 for number in range(len(channels))]
    with ExitStack() as stack:
        robot, peer, own = (
            stack.enter_context(closing(dds.Participant(settings, mark)))
            for mark in (b"robot=1;", dds.SIGNATURE, dds.SIGNATURE)
        )
        for channel in channels:
            robot.advertise(channel, 5, "")
        peer.advertise(channels[1], 5, "")
        robot.publish(channels[2], contents[2])  # latched, before anybody listens
        assert sorted(own.offered().values()) == sorted(channels)
        own.subscribe(dict.fromkeys(channels, 5), {image: "", other: ""})
        for number in (0, 1, 3):
            robot.publish(channels[number], contents[number])
        peer.publish(channels[1], contents[1])
        assert sorted(sample.content for sample in own.take()) == contents
