"""A DDS participant that keeps ROS 2's conventions, on Cyclone DDS. It carries CDR bytes, and knows no message.

The topic /a/b is rt/a/b, and the type pkg/msg/Name is pkg::msg::dds_::Name_. The configuration is given whole when the
domain is made, so CYCLONEDDS_URI is never read.
"""

import re
import socket
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication
from cyclonedds.core import DDSException, InstanceState
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader

from birdsight.core import InputError
from birdsight.io.streams.connection import StreamClock, now
from birdsight.io.streams.ros.serialised import SerialisedTopic, take, write
from birdsight.settings import LOOPBACK, RosSettings

TOPIC = re.compile(r"rt((?:/\w+)+)", re.ASCII)
TYPE = re.compile(r"(\w+)::msg::dds_::(\w+)_")
LONGEST_TOPIC = 120  # letters
MOST_WRITERS = 20_000
SIGNATURE = b"birdsight=1;"  # among the writers' user data, which ROS reads as such pairs
SKEW_S = 0.05  # a clock that seems no further off is set like this machine's, and the rest is the network's delay
SKEW_WINDOW_S = 60.0  # longer than a wireless network stays congested, and too short for drift to matter
FIRST_PORT, PORTS_PER_DOMAIN = 7400, 250  # as RTPS has them
XCDR1 = Policy.DataRepresentation(use_cdrv0_representation=True)

# Without multicast, newcomers are found by calling at the ports that they might have. Cyclone would give up after 30 s.
CONFIGURATION = """<CycloneDDS><Domain Id="any">
<General><Interfaces><NetworkInterface {interface}/></Interfaces><AllowMulticast>{multicast}</AllowMulticast></General>
<Discovery><ParticipantIndex>auto</ParticipantIndex><SPDPInterval>1s</SPDPInterval><Peers>{peers}</Peers></Discovery>
<Internal><SocketReceiveBufferSize max="16MiB"/><MaxSampleSize>256MiB</MaxSampleSize>
<WriterLingerDuration>100ms</WriterLingerDuration></Internal>
<Tracing><Verbosity>none</Verbosity></Tracing>
</Domain></CycloneDDS>"""

_domains: WeakValueDictionary[tuple[int, str], Domain] = WeakValueDictionary()  # a process can make each only once


class Channel(NamedTuple):
    """What a reader and a writer must agree on."""

    topic: str
    kind: str
    reliable: bool = True
    latched: bool = False  # transient local


class Sample(NamedTuple):
    topic: str
    kind: str
    content: bytes
    writer: int
    skew_s: float  # how far this machine's clock is ahead of the writer's machine's


def configuration(settings: RosSettings) -> str:
    peers = "".join(f'<Peer Address="{peer}" PruneDelay="inf"/>' for peer in settings.peers or [LOOPBACK])
    if (network := settings.ros_network) is None:
        return CONFIGURATION.format(interface=f'address="{LOOPBACK}" multicast="false"', multicast="false", peers=peers)
    interface = f'{"address" if re.fullmatch(r"[0-9.]+", network) else "name"}="{network}"'
    return CONFIGURATION.format(interface=interface, multicast="default", peers=peers if settings.peers else "")


class Participant:
    """`signature` marks its writers. Those of others with the same mark are not listened to."""

    def __init__(self, settings: RosSettings, signature: bytes = SIGNATURE) -> None:
        number, text, before = settings.domain, configuration(settings), _descriptors()
        try:
            self._domain = _domains.get((number, text)) or _domains.setdefault((number, text), Domain(number, text))
        except DDSException as error:
            causes = "the network is not this machine's or is down, a peer is unknown, or its ports are taken"
            if error.code == DDSException.DDS_RETCODE_PRECONDITION_NOT_MET:
                causes = "this program has joined it already, with other settings"
            raise InputError(f"ROS domain {number} cannot be joined: {causes}.") from None
        self._has_network = settings.ros_network is not None
        for descriptor in () if self._has_network else _descriptors() - before:
            _listen_on_loopback(descriptor, number)
        self._participant, self._signature = DomainParticipant(number), signature
        self._discovery = BuiltinDataReader(self._participant, BuiltinTopicDcpsPublication)
        self._offered: dict[int, Channel | None] = {}  # by writer
        self._clocks: dict[int, StreamClock] = defaultdict(lambda: StreamClock(SKEW_WINDOW_S))
        self._readers: dict[Channel, tuple[DataReader[Any], int]] = {}
        self._writers: dict[Channel, DataWriter[Any]] = {}

    def offered(self) -> dict[int, Channel]:
        """What each of the others' writers publishes."""
        while found := self._discovery.take(100):
            for each in found:
                writer = each.sample_info.instance_handle
                if each.sample_info.instance_state != InstanceState.Alive:
                    self._offered.pop(writer, None)
                    self._clocks.pop(writer, None)
                elif each.sample_info.valid_data and len(self._offered) < MOST_WRITERS:
                    self._offered[writer] = self._channel(each)
        return {writer: channel for writer, channel in self._offered.items() if channel}

    def subscribe(self, depths: dict[Channel, int], hashes: dict[str, str]) -> None:
        """To these alone, keeping so many messages of each."""
        self._readers = {channel: each for channel, each in self._readers.items() if channel in depths}
        for channel in depths.keys() - self._readers.keys():
            qos = self._qos(channel, depths[channel], hashes[channel.kind])
            self._readers[channel] = DataReader(self._participant, self._topic(channel), qos), depths[channel]

    def take(self) -> Iterator[Sample]:
        for channel, (reader, depth) in self._readers.items():
            taken, skews_s = take(reader, depth), dict[int, float]()
            if any(writer not in self._offered for _, writer, _ in taken):
                self.offered()
            for _, writer, sent_ns in reversed(taken):  # the newest has waited least
                if writer not in skews_s and writer in self._offered:
                    is_remote = self._has_network and sent_ns > 0
                    skew_s = self._clocks[writer].offset_s(sent_ns / 1e9, now()) if is_remote else 0.0
                    skews_s[writer] = skew_s if abs(skew_s) > SKEW_S else 0.0
            for content, writer, _ in taken:
                # A reader also gets what writers with a better quality of service send to theirs.
                if (offered := self._offered.get(writer)) and (offered == channel or offered not in self._readers):
                    yield Sample(channel.topic, channel.kind, content, writer, skews_s[writer])

    def advertise(self, channel: Channel, depth: int, type_hash: str) -> None:
        if channel not in self._writers:
            qos = self._qos(channel, depth, type_hash)
            self._writers[channel] = DataWriter(self._participant, self._topic(channel), qos)

    def publish(self, channel: Channel, content: bytes) -> None:
        write(self._writers[channel], content)

    def close(self) -> None:
        """Each entity is deleted with the last reference to it."""
        self._readers, self._writers = {}, {}
        del self._discovery, self._participant, self._domain

    def _channel(self, endpoint: Any) -> Channel | None:
        topic, kind, qos = TOPIC.fullmatch(endpoint.topic_name), TYPE.fullmatch(endpoint.type_name), endpoint.qos
        is_own = self._signature in getattr(qos[Policy.Userdata], "data", b"")
        if not topic or not kind or is_own or len(topic[1]) > LONGEST_TOPIC:
            return None
        is_latched = qos[Policy.Durability] not in (None, Policy.Durability.Volatile)
        return Channel(
            topic[1], f"{kind[1]}/msg/{kind[2]}", qos[Policy.Reliability] != Policy.Reliability.BestEffort, is_latched
        )

    def _topic(self, channel: Channel) -> SerialisedTopic:
        package, _, name = channel.kind.split("/")
        return SerialisedTopic(self._participant, f"rt{channel.topic}", f"{package}::msg::dds_::{name}_")

    def _qos(self, channel: Channel, depth: int, type_hash: str) -> Qos:
        """ROS 2 warns of an endpoint that does not state its type's hash, since Iron."""
        return Qos(
            Policy.Reliability.Reliable(0) if channel.reliable else Policy.Reliability.BestEffort,
            Policy.Durability.TransientLocal if channel.latched else Policy.Durability.Volatile,
            Policy.History.KeepLast(depth),
            XCDR1,
            Policy.IgnoreLocal.Participant,
            Policy.Userdata(f"typehash={type_hash};".encode() + self._signature),
        )


def _descriptors() -> set[int]:
    """Of this process's sockets, on Linux."""
    entries = Path("/proc/self/fd").iterdir() if sys.platform == "linux" else ()
    return {int(entry.name) for entry in entries if entry.is_socket()}


def _listen_on_loopback(descriptor: int, domain: int) -> None:
    """Cyclone sends from the chosen address, but listens on all. Bound to a device, a socket hears only that."""
    with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_DGRAM) as own:
        is_udp = own.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) == socket.IPPROTO_UDP
        if is_udp and (own.getsockname()[1] - FIRST_PORT) // PORTS_PER_DOMAIN == domain:
            own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
