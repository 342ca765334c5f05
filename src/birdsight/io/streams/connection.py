"""A camera's packets, through any number of reconnections, timed on this machine's clock.

The offset of a stream's clock is the minimum of the recent delays, since a network only ever adds to them. Attempts to
reconnect are staggered and race each other, as in Happy Eyeballs (RFC 8305). FFmpeg's logs and errors quote the
address with its password, so none may leave this file.
"""

import errno
import logging
import math
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any, Literal, NamedTuple, TypeAlias

import av
import av.logging
from av.container import InputContainer

from birdsight.core import InputError
from birdsight.io.files import PathLike
from birdsight.io.footage.base import CLOCK_RESET_S
from birdsight.io.footage.video import has_timestamps, open_container, packet_time_s
from birdsight.io.names import tidy_name
from birdsight.io.streams import Address, parse_address
from birdsight.io.streams.security import (
    HlsFetcher,
    UntrustedCertificate,
    check_certificate,
    login_fault,
    tls_context,
    tls_options,
)

log = logging.getLogger(__name__)

SLEW_RATE = 0.9  # the pace of a clock that waits for the system's; speeds are then wrong by a tenth
DELAY_WINDOW_S = 5.0  # longer than a stall that a connection survives, and too short for drift to matter

SILENCE_S = 3.0  # with no byte for so long, a camera is lost; a new connection finds it sooner than the old
OPENING_S = 15.0  # allowed for a camera to answer, and for a playlist's next segment
ATTEMPT_EVERY_S = 0.75  # between attempts that are still unanswered
MOST_ATTEMPTS = 4  # at once; cameras serve only a few clients
NETWORK = {
    "protocol_whitelist": "http,https,tcp,tls,crypto,httpproxy",  # a playlist must not reach this machine's files
    "rtsp_transport": "tcp",  # UDP smears pictures when a packet is lost, and opens ports
    "allowed_media_types": "video",
    "timeout": str(round(SILENCE_S * 1e6)),
    "fpsprobesize": "0",
    "live_start_index": "-1",
}
NO_PLAYLISTS = ",".join(sorted(av.formats_available - {"hls", "dash"}))
UNSHARED = {"http_persistent": "0", "http_multiple": "0"}  # FFmpeg can reuse only connections of its own
# By default, FFmpeg watches a stream for several frames, or up to 5 s, before it gives the first packet.
LOW_LATENCY = {"http": {"analyzeduration": "1"}, "rtsp": {"probesize": "32"}}

RETRY_S = 0.5  # after a failed attempt
LONGER_RETRY_S = 2.0  # for a server that answers, but has no such stream
EXPECTED_S = 300.0  # for so long after its last packet, a camera is taken to be starting again
REFUSED_RETRY_S = 600.0  # cameras lock an account after a few wrong passwords in a row
STILL_EVERY_S = 0.2  # for an address that gives one picture at a time
LATE_S = 1.0  # a paced stream that is later than this starts its clock again
NO_FRAME_YET_S = 0.005  # a small part of a webcam's frame period
CAUSES = {
    errno.ECONNREFUSED: "nothing answers at that port",
    errno.ETIMEDOUT: "it is silent",
    errno.ECONNRESET: "it hung up",
    errno.ENOENT: "there is no such device",
    errno.EBUSY: "another program is using it",
    errno.EIO: "it cannot be reached",
}

Clock: TypeAlias = Callable[[], float]


class _WallClock:
    """Unix time that never steps back. When the system's does, this one runs slow until they meet."""

    def __init__(self) -> None:
        self._lock, self._time_s, self._ticks_s = Lock(), -math.inf, 0.0

    def __call__(self) -> float:
        with self._lock:
            before_s, self._ticks_s = self._ticks_s, time.monotonic()
            self._time_s = max(time.time(), self._time_s + SLEW_RATE * (self._ticks_s - before_s))
            return self._time_s


now: Clock = _WallClock()


class StreamClock:
    """What to add to a stream's timestamps. A network only ever delays, so the promptest recent frame knows best."""

    def __init__(self, window_s: float = DELAY_WINDOW_S) -> None:
        self._window_s = window_s
        self._promptest: deque[tuple[float, float]] = deque()  # arrivals and offsets, both rising
        self._stamp_s = -math.inf

    def offset_s(self, stamp_s: float, arrived_s: float) -> float:
        recent, offset_s = self._promptest, arrived_s - stamp_s
        if stamp_s < self._stamp_s - CLOCK_RESET_S:
            recent.clear()
        self._stamp_s = stamp_s
        while recent and recent[-1][1] >= offset_s:
            recent.pop()
        recent.append((arrived_s, offset_s))
        while recent[0][0] < arrived_s - self._window_s:
            recent.popleft()
        return recent[0][1]


def _open_address(address: Address, thorough: bool) -> InputContainer:
    if not address.is_webcam:
        return _open_stream(address, thorough)
    device = address.secret
    kind, device = {
        "darwin": ("avfoundation", f"{device}:none"),
        "win32": ("dshow", f"video={device}"),
    }.get(sys.platform, ("v4l2", f"/dev/video{device}" if device.isdigit() else device))
    options = {"framerate": "30"} if kind == "avfoundation" else {}  # most cameras lack its default of 29.97
    return open_container(device, options, format=kind, timeout=(OPENING_S, SILENCE_S))


def _open_stream(address: Address, thorough: bool) -> InputContainer:
    patience_s = OPENING_S if ".m3u8" in address.secret else SILENCE_S  # a playlist's pieces are seconds apart
    options, timeout = NETWORK | ({} if thorough else LOW_LATENCY[address.shown[:4]]), (OPENING_S, patience_s)
    is_https = address.shown.startswith("https")
    try:
        barred = {"format_whitelist": NO_PLAYLISTS} if is_https else {}
        return open_container(address.secret, options | tls_options(address) | barred, timeout=timeout)
    except av.FFmpegError as error:
        if error.errno == errno.EIO:
            check_certificate(address)
        if not (is_https and error.errno == errno.EINVAL):
            raise
    fetcher = HlsFetcher(address, OPENING_S)
    return open_container(fetcher.url, options | UNSHARED, format="hls", timeout=timeout, io_open=fetcher)


def _reopen(address: Address, thorough: bool, closed: Event) -> InputContainer:
    """A try that began during an outage may hang after it, so the next does not wait for it. The first to open wins."""

    def attempt(answer: Future[InputContainer]) -> None:
        with av.logging.Capture():
            try:
                answer.set_result(_open_address(address, thorough))
            except Exception as error:
                answer.set_exception(error)

    waiting: set[Future[InputContainer]] = set()
    try:
        while True:
            if not waiting or (len(waiting) < MOST_ATTEMPTS and not closed.is_set()):
                answer: Future[InputContainer] = Future()
                waiting.add(answer)
                Thread(target=attempt, args=(answer,), daemon=True).start()
            for answer in wait(waiting, ATTEMPT_EVERY_S, FIRST_COMPLETED).done:
                waiting.remove(answer)
                error = answer.exception()
                if not (waiting and isinstance(error, av.ExitError | av.InvalidDataError | OSError)):
                    return answer.result()
    finally:
        for answer in waiting:
            answer.add_done_callback(lambda late: None if late.exception() else late.result().close())


class Arrival(NamedTuple):
    packet: "av.Packet[Any]"
    arrived_s: float
    offset_s: float | None  # added to its timestamps, gives this machine's time; None if it has none


Consume: TypeAlias = Callable[[av.VideoStream, Iterator[Arrival]], None]


class Connection:
    """Calls `consume` in a thread of its own, once for each connection.

    If `thorough`, the stream's format is known by then, at the cost of a later start.
    """

    def __init__(self, name: str, address: Address, consume: Consume, *, thorough: bool = False) -> None:
        self.name, self.address, self.note = name, address, ""
        self.link: Literal["connecting", "running", "lost", "ended"] = "connecting"
        self.is_barred = False  # by its login or its certificate, which only the user can mend
        self.failure: Exception | None = None  # one that no new connection would mend
        self._consume, self._closed, self._thorough = consume, Event(), thorough
        self._ran_s = -math.inf  # when its last packet came
        self._packets = 0  # of this connection
        self._thread = Thread(target=self._stay_connected, name=f"stream {name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._closed.set()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def _stay_connected(self) -> None:
        with av.logging.Capture() as logs:
            while self.link != "ended" and not self._closed.wait(self._attempt(logs.clear)):
                logs.clear()

    def _attempt(self, forget_logs: Callable[[], None]) -> float:
        """Gives the time to wait before the next."""
        self._packets = 0
        try:
            with self._open() as container:
                if not container.streams.video or container.streams.video[0].codec_context is None:
                    return self._lose("it has no video that can be decoded", LONGER_RETRY_S)
                self._consume(container.streams.video[0], self._arrivals(container, forget_logs))
                if self._packets > 1 and container.duration and not self.address.shown.startswith("rtsp"):
                    self.link = "ended"
                    return 0.0
            return self._lose("it hung up or fell silent", RETRY_S)
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            return self._lose(login_fault(self.address), REFUSED_RETRY_S, is_barred=True)
        except UntrustedCertificate as error:
            return self._lose(str(error), LONGER_RETRY_S, is_barred=True)
        except av.HTTPNotFoundError:
            return self._lose("it has no stream at that path", LONGER_RETRY_S)
        except av.ExitError:
            return self._lose("it is silent", RETRY_S)
        except av.InvalidDataError:
            return self._lose("what it sends is not video", LONGER_RETRY_S)
        except av.FFmpegError as error:
            return self._lose(CAUSES.get(error.errno or 0, str(error.strerror).lower()), RETRY_S)
        except InputError as error:
            return self._lose(str(error).rstrip("."), LONGER_RETRY_S)
        except Exception as error:
            self.failure, self.link = error, "ended"
            return 0.0

    def _open(self) -> InputContainer:
        if self.link == "lost" and not self.is_barred and not self.address.is_webcam:
            return _reopen(self.address, self._thorough, self._closed)
        return _open_address(self.address, self._thorough)

    def _arrivals(self, container: InputContainer, forget_logs: Callable[[], None]) -> Iterator[Arrival]:
        is_timed = has_timestamps(container)
        is_paced = is_timed and (container.format.name == "hls" or bool(container.duration))  # these come in lumps
        clock, pace_s, asked_s = StreamClock(), None, now()
        for packet in _packets(container):
            forget_logs()
            # After a time-out, FFmpeg gives the packet that it held back, and then would wait as long again.
            if self._closed.is_set() or (not is_paced and now() - asked_s >= SILENCE_S):
                return
            if is_paced and packet.dts is not None:
                stamp_s = float(packet.dts * packet.time_base)
                if pace_s is None or not -LATE_S < stamp_s + pace_s - now() < SILENCE_S:
                    pace_s = now() - stamp_s
                self._closed.wait(stamp_s + pace_s - now())
            arrived_s, offset_s = now(), pace_s
            if is_timed and pace_s is None and (shown_s := packet_time_s(packet)) is not None:
                offset_s = clock.offset_s(shown_s, arrived_s)
            self._ran_s = arrived_s
            self._packets += packet.size > 0
            if packet.size and self.link != "running":
                if self.note:
                    log.warning("Camera %s is %s.", self.name, "back" if self.link == "lost" else "there now")
                self.link, self.note, self.is_barred = "running", "", False
            yield Arrival(packet, arrived_s, offset_s)
            asked_s = now()

    def _lose(self, cause: str, wait_s: float, is_barred: bool = False) -> float:
        if self._closed.is_set() or (self._packets == 1 and self.address.shown.startswith("http")):
            return STILL_EVERY_S
        if not self.note or (is_barred and cause != self.note):
            again = f"in {wait_s / 60:.0f} minutes" if wait_s >= 60 else "until it is there"
            log.warning("Camera %s, at %s: %s. birdsight tries again %s.", self.name, self.address, cause, again)
        self.link = "lost" if self.link in ("running", "lost") or is_barred else "connecting"
        self.note, self.is_barred = cause, is_barred
        return RETRY_S if not is_barred and now() < self._ran_s + EXPECTED_S else wait_s


def _packets(container: InputContainer) -> Iterator["av.Packet[Any]"]:
    """macOS does not wait for a webcam's next frame, but says to try again."""
    heard_s = now()
    while now() < heard_s + SILENCE_S:
        try:
            for packet in container.demux(container.streams.video[0]):
                yield packet
                heard_s = now()
            return
        except BlockingIOError:
            time.sleep(NO_FRAME_YET_S)


def check_connections(connections: list[Connection], others: bool = False) -> None:
    """Raises what a thread could not. With no other input, it is such a fault if every camera is barred."""
    for connection in connections:
        if connection.failure:
            raise connection.failure
    if connections and not others and all(connection.is_barred for connection in connections):
        raise InputError(f"Camera {connections[0].name}, at {connections[0].address}: {connections[0].note}.")


def named_streams(
    named: Sequence[tuple[str | None, str]], taken: Collection[str] = (), ca: PathLike | None = None
) -> dict[str, Address]:
    """From addresses, each with the name that the user gave it, if any. `taken` are the other inputs' cameras."""
    if ca is not None:
        tls_context(ca)  # so that a file with no certificate is refused at once
    parsed = [(name, replace(parse_address(text), ca=None if ca is None else Path(ca))) for name, text in named]
    shared = Counter(choice for name, address in parsed if not name for choice in enumerate(address.names))
    streams: dict[str, Address] = {}
    for given, address in parsed:
        own = (name for length, name in enumerate(address.names) if shared[length, name] == 1)
        name = tidy_name(given or next(own, address.names[0]))
        if name in streams or name in taken:
            raise InputError(f"Two inputs would both be camera {name}. Name each, as in door={address}.")
        streams[name] = address
    return dict(sorted(streams.items()))
