"""An address → FFmpeg's container. FFmpeg's logs and errors quote the address, so none may leave the caller."""

import errno
import sys
from concurrent.futures import FIRST_COMPLETED, Future, wait
from threading import Event, Thread

import av
import av.logging
from av.container import InputContainer

from birdsight.io.containers import open_container
from birdsight.io.streams.addresses import Address
from birdsight.io.streams.playlists import Fetcher
from birdsight.io.streams.security import check_certificate, tls_options

SILENCE_S = 3.0  # with no byte for so long, a camera is lost; a new connection finds it sooner than the old
OPENING_S = 15.0
KNOCK_EVERY_S = 0.75
MOST_KNOCKS = 4  # at once; cameras serve only a few clients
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
HASTY = {"http": {"analyzeduration": "1"}, "rtsp": {"probesize": "32"}}


def open_address(address: Address, thorough: bool) -> InputContainer:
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
    options, timeout = NETWORK | ({} if thorough else HASTY[address.shown[:4]]), (OPENING_S, patience_s)
    is_https = address.shown.startswith("https")
    try:
        barred = {"format_whitelist": NO_PLAYLISTS} if is_https else {}
        return open_container(address.secret, options | tls_options(address) | barred, timeout=timeout)
    except av.FFmpegError as error:
        if error.errno == errno.EIO:
            check_certificate(address)
        if not (is_https and error.errno == errno.EINVAL):
            raise
    fetcher = Fetcher(address, OPENING_S)
    return open_container(fetcher.url, options | UNSHARED, format="hls", timeout=timeout, io_open=fetcher)


def open_again(address: Address, thorough: bool, closed: Event) -> InputContainer:
    """A try that began during an outage may hang after it, so the next does not wait for it. The first to open wins."""

    def knock(answer: Future[InputContainer]) -> None:
        with av.logging.Capture():
            try:
                answer.set_result(open_address(address, thorough))
            except Exception as error:
                answer.set_exception(error)

    waiting: set[Future[InputContainer]] = set()
    try:
        while True:
            if not waiting or (len(waiting) < MOST_KNOCKS and not closed.is_set()):
                answer: Future[InputContainer] = Future()
                waiting.add(answer)
                Thread(target=knock, args=(answer,), daemon=True).start()
            for answer in wait(waiting, KNOCK_EVERY_S, FIRST_COMPLETED).done:
                waiting.remove(answer)
                error = answer.exception()
                if not (waiting and isinstance(error, av.ExitError | av.InvalidDataError | OSError)):
                    return answer.result()
    finally:
        for answer in waiting:
            answer.add_done_callback(lambda late: None if late.exception() else late.result().close())
