"""A member's links, by Zenoh: one session that listens, and one for each address that it connects to.

With keys the links are QUIC, whose handshake is TLS 1.3; without, plain TCP on loopback. Zenoh's TLS over TCP will not
do: it stalls under loss, and closing a link that was cut holds up all others for 10 s.
"""

import errno
import json
import logging
import os
import re
import secrets
import socket
import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any, NamedTuple

import zenoh

from birdsight.core import InputError
from birdsight.io import now
from birdsight.live.swarm.keys import Member, read_member
from birdsight.live.swarm.messages import LARGEST_BYTES
from birdsight.settings import LOOPBACK, PathLike

log = logging.getLogger(__name__)

# Not Zenoh's own 7447: a ROS 2 router there would pass sightings on to its whole network.
DEFAULT_PORTS = (7471, 7472, 7473, 7474)
# With keys, mappers reach each other this much higher, so that their handshakes do not queue behind the nodes'.
MAPPERS_PORTS = 10
ADDRESS = re.compile(r"(?:\[(?P<bracketed>[0-9a-f:.]+)\]|(?P<host>[a-z0-9_.-]*))(?::(?P<port>[0-9]{1,5}))?")

# Zenoh's defaults are in brackets.
SETTINGS = {
    "mode": "peer",
    "scouting/multicast/enabled": False,
    "scouting/gossip/enabled": False,  # it would connect to any address that a peer names
    "scouting/delay": 0,
    "connect/timeout_ms": 0,  # one try, whose failure is told: see Dialler
    "connect/exit_on_failure": True,
    # [10 s] Longer than a listener can be held up by one handshake, or each that is given up would hold it up again.
    "transport/unicast/open_timeout": 35_000,
    "transport/shared_memory/enabled": False,
    "transport/link/rx/max_message_size": 2 * LARGEST_BYTES,  # [1 GiB]
    "transport/link/tx/lease": 3000,  # [10 s] a link that was cut is quicker to open again than to wait for
    "transport/link/tx/keep_alive": 6,  # [4] in a lease
}
ALLOWED = ("put", "declare_subscriber")

PROBE_EVERY_S, SELDOM_S, EAGER_S = 0.2, 1.0, 60.0  # the first for so long after a link is lost, then the second
TRIES, AFTER_REFUSAL_S = 20, 2.0  # the other side refuses a link until its lease of the last one has run out
# RFC 9000, 6 and 15: a server answers a full-sized packet of a reserved version with the versions that it speaks.
QUIC_PROBE, QUIC_PROBE_BYTES = b"\xc0\x1a\x2a\x3a\x4a\x08", 1200
MOST_WAITING = 4096  # messages: two seconds of 200 cameras
RELEASE_S = 1.0  # QUIC keeps its port for a moment after it is closed
REVIEW_S = 0.1  # between looks at who is linked


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ip_address(self.host).is_loopback
        return False

    @property
    def for_mappers(self) -> "Address":
        return Address(self.host, self.port + MAPPERS_PORTS)

    def obstacle(self) -> OSError | None:
        """Why this machine cannot listen there. A member with keys has the UDP port, and one without the TCP port."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            with socket.socket(family) as stream, socket.socket(family, socket.SOCK_DGRAM) as datagrams:
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")  # as Zenoh's does
                stream.bind(self)
                datagrams.bind(self)
        except OSError as error:
            return error
        return None


@dataclass(frozen=True)
class Network:
    """Addresses are HOST or HOST:PORT. With none, the members on this machine find each other."""

    keys: PathLike | None = None
    listen: Sequence[str] | str = ()
    connect: Sequence[str] | str = ()

    def __post_init__(self) -> None:
        for option, texts in (("--listen", self.listen), ("--connect", self.connect)):
            for address in _addresses(texts, option):
                if self.keys is None and not address.is_loopback:
                    raise InputError(
                        f"{option} {address} reaches beyond this machine, so it needs --keys. "
                        "Make them with: birdsight keys DIR NAME..."
                    )

    def addresses(self, is_mapper: bool) -> tuple[list[Address], list[Address]]:
        """To listen on, and to connect to. Its own is left out of the second, so that all can be given one list."""
        listen, connect = _addresses(self.listen, "--listen"), _addresses(self.connect, "--connect")
        if not listen and not connect:
            connect = [Address(LOOPBACK, port) for port in DEFAULT_PORTS]
            listen = [address for address in connect if is_mapper and not address.obstacle()][:1]
            if is_mapper and not listen:
                raise InputError(f"Ports {DEFAULT_PORTS[0]} to {DEFAULT_PORTS[-1]} are taken. Give --listen :PORT.")
        if is_mapper and self.keys is not None:
            listen += [address.for_mappers for address in listen]
        for address in listen:
            if error := address.obstacle():
                causes = {errno.EADDRINUSE: "the port is taken", errno.EADDRNOTAVAIL: "it is not this machine's"}
                raise InputError(f"--listen {address}: {causes.get(error.errno or 0, error.strerror)}.")
        return listen, [address for address in connect if not any(_is_served(address, own) for own in listen)]


def _addresses(texts: Sequence[str] | str, option: str) -> list[Address]:
    addresses = []
    for text in (texts if isinstance(texts, str) else ",".join(texts)).lower().replace(",", " ").split():
        text = f":{text}" if text.isdecimal() else f"[{text}]" if text.count(":") > 1 and "[" not in text else text
        if (
            not (parts := ADDRESS.fullmatch(text))
            or not 0 < (port := int(parts["port"] or DEFAULT_PORTS[0])) < 2**16 - MAPPERS_PORTS
        ):
            raise InputError(f"{option} takes HOST or HOST:PORT, such as 192.168.1.20:{DEFAULT_PORTS[0]}.")
        host = parts["bracketed"] or parts["host"]
        addresses.append(Address(LOOPBACK if host in ("", "localhost") else host, port))
    return list(dict.fromkeys(addresses))


def _is_served(address: Address, own: Address) -> bool:
    if address.port != own.port:
        return False
    with suppress(OSError):
        if ":" not in address.host + own.host and socket.gethostbyname(address.host) == socket.gethostbyname(own.host):
            return True
    return address == own or (own.host in ("0.0.0.0", "::") and not Address(address.host, 0).obstacle())


def session_config(
    name: str, member: Member | None, listen: Sequence[Address] = (), connect: Sequence[Address] = ()
) -> zenoh.Config:
    protocol = "quic" if member else "tcp"
    settings: dict[str, Any] = SETTINGS | {
        "id": name,
        "listen/endpoints": [f"{protocol}/{address}" for address in listen],
        "connect/endpoints": [f"{protocol}/{address}" for address in connect],
        "transport/link/protocols": [protocol],
    }
    if member:
        files = {"root_ca_certificate": member.authority}
        for side in ("listen", "connect"):
            files |= {f"{side}_private_key": member.key, f"{side}_certificate": member.certificate}
        texts = {f"{key}_base64": b64encode(content).decode() for key, content in files.items()}
        # Robots' addresses change, so no certificate names one. But Zenoh also trusts the web's public authorities when
        # it connects: so nothing passes unless the other side has the swarm's common name, which they do not issue.
        settings["transport/link/tls"] = texts | {"enable_mtls": True, "verify_name_on_connect": False}
        settings["access_control"] = {
            "enabled": True,
            "default_permission": "deny",
            "rules": [{"id": "talk", "permission": "allow", "messages": ALLOWED, "key_exprs": ["**"]}],
            "subjects": [{"id": "members", "cert_common_names": [member.common_name]}],
            "policies": [{"rules": ["talk"], "subjects": ["members"]}],
        }
    config = zenoh.Config()
    for key, value in settings.items():
        config.insert_json5(key, json.dumps(value))
    return config


def dial(name: str, member: Member | None, address: Address) -> zenoh.Session:
    """A session with one link, which Zenoh does not open again by itself.

    Its one further try would back off for half a minute, and hold up the listener whenever it got through too late. It
    reads the certificate anew, so it fails at once if that was in a file which has gone.
    """
    config = session_config(name, member, connect=[address])
    if member is None:
        return zenoh.open(config)
    with TemporaryDirectory() as folder:
        (certificate := Path(folder, "certificate.pem")).write_bytes(member.certificate)
        config.insert_json5("transport/link/tls/connect_certificate_base64", "null")
        config.insert_json5("transport/link/tls/connect_certificate", json.dumps(str(certificate)))
        return zenoh.open(config)


def peers_of(session: zenoh.Session) -> set[str]:
    return {str(peer) for peer in (*session.info.peers_zid(), *session.info.routers_zid())}


def cause_of(error: zenoh.ZError) -> str:
    """Without the place in Zenoh's source."""
    return str(error).partition(" at /")[0]


class Dialler:
    """Keeps a link to one address. `preferred` is tried first; once it has answered, it is the only one.

    Zenoh's own retries do not say why they fail, and back off for seconds. Hurried, they leave handshakes half done,
    and a QUIC listener waits 30 s on each. So a link is only opened once the other side has answered a probe.
    """

    def __init__(
        self,
        address: Address,
        preferred: Address | None,
        has_keys: bool,
        open_session: Callable[[Address], zenoh.Session],
    ) -> None:
        self._preferred = preferred
        self.session: zenoh.Session | None = None
        self.refusal = ""  # what trying again will not mend
        self._address, self._has_keys, self._open, self._closed = address, has_keys, open_session, Event()
        self._said, self._failures, self._linked_s = "", 0, time.monotonic()
        self._thread = Thread(target=self._keep_linked, name=f"link to {address}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._closed.set()

    def join(self) -> None:
        self._thread.join(SELDOM_S / 2)

    def _keep_linked(self) -> None:
        pause_s = 0.0
        while not self._closed.wait(pause_s):
            asked_s = time.monotonic()
            interval_s = PROBE_EVERY_S if asked_s < self._linked_s + EAGER_S else SELDOM_S
            self._try(interval_s)
            is_hopeless = self.refusal or self._failures >= TRIES
            pause_s = AFTER_REFUSAL_S if is_hopeless else asked_s + interval_s - time.monotonic()

    def _hold_link(self) -> None:
        with self._open(self._address) as session:
            self.session, self.refusal, self._said, self._failures = session, "", "", 0
            while peers_of(session) and not self._closed.wait(REVIEW_S):
                self._linked_s = time.monotonic()
            self.session = None

    def _try(self, within_s: float) -> None:
        try:
            if self._preferred and self._answers(self._preferred, True, within_s):
                self._address, self._preferred = self._preferred, None
                self._hold_link()
            elif self._answers(self._address, self._has_keys, within_s):
                self._hold_link()
            elif self._address.is_loopback and self._answers(self._address, not self._has_keys, within_s):
                ours = "Start both with --keys, or neither" if self._has_keys else "Give --keys here too"
                self._refuse(f"Only one of this member and that at {self._address} has keys. {ours}.")
        except socket.gaierror:
            self._fail(f"No machine is known by the name {self._address.host}.")
        except zenoh.ZError as error:
            if "invalid peer certificate" not in cause_of(error):
                self._fail(f"{self._address} answers, but gives no link: {cause_of(error)}")
                return
            self._refuse(
                f"The certificate of {self._address} is refused: it is of another swarm. "
                "All members need their --keys from one folder of `birdsight keys`."
            )

    def _answers(self, address: Address, by_quic: bool, within_s: float) -> bool:
        kind = socket.SOCK_DGRAM if by_quic else socket.SOCK_STREAM
        family, _, _, _, place = socket.getaddrinfo(*address, type=kind)[0]
        try:
            with socket.socket(family, kind) as probe:
                probe.settimeout(within_s)
                probe.connect(place)
                if by_quic:
                    probe.send((QUIC_PROBE + secrets.token_bytes(8)).ljust(QUIC_PROBE_BYTES, b"\0"))
                    probe.recv(QUIC_PROBE_BYTES)
        except OSError:
            return False
        return True

    def _refuse(self, text: str) -> None:
        self._say(text)
        self.refusal = text

    def _fail(self, text: str) -> None:
        self._failures += 1
        if self._failures >= TRIES:
            self._say(text)

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            log.warning("%s", text)


class Received(NamedTuple):
    topic: str  # as it was subscribed to
    payload: bytes  # empty if it is too large
    arrived_s: float


class Transport:
    def __init__(self, network: Network, topics: Sequence[str], *, is_mapper: bool) -> None:
        self._member = None if network.keys is None else read_member(network.keys)
        self.listen, self.connect = network.addresses(is_mapper)
        self._topics, self._inbox = topics, deque[Received](maxlen=MOST_WAITING)
        self._name = f"1{secrets.token_hex(15)}"  # the same in all sessions, so that peers see one member
        self._used: list[zenoh.Session] = []
        self._peers, self._review_s = set[str](), 0.0
        self._listener = None
        try:
            if self.listen:
                self._listener = self._subscribed(zenoh.open(session_config(self._name, self._member, self.listen)))
        except zenoh.ZError as error:
            raise InputError(f"--listen {', '.join(map(str, self.listen))}: {cause_of(error)}") from error
        has_keys = self._member is not None
        self._diallers = [
            Dialler(address, address.for_mappers if has_keys and is_mapper else None, has_keys, self._dial)
            for address in self.connect
        ]

    @property
    def is_refused_by_all(self) -> bool:
        return bool(self._diallers) and all(dialler.refusal for dialler in self._diallers)

    def peers(self) -> set[str]:
        self._review()
        return self._peers

    def put(self, topic: str, payload: bytes) -> None:
        """It does not wait: what a link has no room for is dropped. A peer may get it twice."""
        self._review()
        for session in self._used:
            with suppress(zenoh.ZError):  # its link has just been lost
                session.put(topic, payload, congestion_control=zenoh.CongestionControl.DROP, express=True)

    def take(self) -> list[Received]:
        return [self._inbox.popleft() for _ in range(len(self._inbox))]

    def close(self) -> None:
        for dialler in self._diallers:
            dialler.stop()
        for dialler in self._diallers:
            dialler.join()
        if self._listener:
            self._listener.close()  # type: ignore[no-untyped-call]
            end_s = time.monotonic() + RELEASE_S
            while any(address.obstacle() for address in self.listen) and time.monotonic() < end_s:
                time.sleep(REVIEW_S / 10)

    def _review(self) -> None:
        """Two mappers have a link each way. One will do."""
        if time.monotonic() < self._review_s:
            return
        self._review_s, self._used, self._peers = time.monotonic() + REVIEW_S, [], set()
        for session in filter(None, (self._listener, *(dialler.session for dialler in self._diallers))):
            if more := peers_of(session) - self._peers:
                self._used.append(session)
                self._peers |= more

    def _dial(self, address: Address) -> zenoh.Session:
        return self._subscribed(dial(self._name, self._member, address))

    def _subscribed(self, session: zenoh.Session) -> zenoh.Session:
        for topic in self._topics:  # with a callback, a subscriber lasts as long as its session
            session.declare_subscriber(topic, partial(self._receive, topic), allowed_origin=zenoh.Locality.REMOTE)
        return session

    def _receive(self, topic: str, sample: zenoh.Sample) -> None:
        payload = sample.payload
        self._inbox.append(Received(topic, payload.to_bytes() if len(payload) <= LARGEST_BYTES else b"", now()))
