"""A camera's packets, through any number of connections."""

import errno
import logging
import math
import time
from collections.abc import Callable, Iterator
from threading import Event, Thread
from typing import Any, Literal, NamedTuple, TypeAlias

import av
import av.logging
from av.container import InputContainer

from birdsight.core import InputError
from birdsight.io.streams.addresses import Address
from birdsight.io.streams.clock import StreamClock, now
from birdsight.io.streams.opening import SILENCE_S, open_address, open_again
from birdsight.io.streams.security import Untrusted, login_fault

log = logging.getLogger(__name__)

RETRY_S = 0.5
LONGER_RETRY_S = 2.0  # for a server that answers, but has no such stream
EXPECTED_S = 300.0  # for so long after its last packet, a camera is taken to be starting again
REFUSED_RETRY_S = 600.0  # cameras lock an account after a few wrong passwords in a row
STILL_EVERY_S = 0.2  # for an address that gives one picture at a time
LATE_S = 1.0  # a paced stream that is later than this starts its clock again
NO_FRAME_YET_S = 0.005
CAUSES = {
    errno.ECONNREFUSED: "nothing answers at that port",
    errno.ETIMEDOUT: "it is silent",
    errno.ECONNRESET: "it hung up",
    errno.ENOENT: "there is no such device",
    errno.EBUSY: "another program is using it",
    errno.EIO: "it cannot be reached",
}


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
        self._thread = Thread(target=self._keep_up, name=f"stream {name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._closed.set()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def _keep_up(self) -> None:
        # FFmpeg's logs and errors quote the address, so none leaves this thread.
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
        except Untrusted as error:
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
            return open_again(self.address, self._thorough, self._closed)
        return open_address(self.address, self._thorough)

    def _arrivals(self, container: InputContainer, forget_logs: Callable[[], None]) -> Iterator[Arrival]:
        is_timed = av.format.Flags.no_timestamps not in av.format.Flags(container.format.flags)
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
            if is_timed and pace_s is None and packet.pts is not None:
                offset_s = clock.offset_s(float(packet.pts * packet.time_base), arrived_s)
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
