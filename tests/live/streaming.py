"""Real streams on loopback: MediaMTX, cameras that publish to it, and a network that can fail."""

import json
import select
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from io import BytesIO
from threading import Event, Thread

import av

USER, PASSWORD = "guard", "s3cr@t!w0rd#&x"  # of the characters that MediaMTX takes


def until(condition, timeout_s=60.0):
    end_s = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < end_s, "it did not happen in time"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def media_server(folder):
    """Gives its port. By default, MediaMTX listens on every address, for five protocols and by multicast."""
    port = free_port()
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"), False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "logLevel": "error",
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    server = subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder)

    def answers():
        assert server.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        until(answers)
        yield port
    finally:
        server.terminate()
        server.wait()


def encoded(frames, key_every, b_frames=0, pixel_aspect=1):
    """Times and RGB pictures, as an IP camera encodes them."""
    file = BytesIO()
    with av.open(file, "w", format="matroska") as container:
        options = {"preset": "veryfast", "crf": "18", "g": str(key_every), "bf": str(b_frames)}
        stream = container.add_stream("libx264", options=options)
        stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        for index, (time_s, picture) in enumerate(frames):
            if not index:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = round(1000 * time_s), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@contextmanager
def filming(port, path, video, zero_s=None):
    """Publishes each frame at its timestamp after `zero_s`. Gives the list of Unix times at which they went."""
    stopped, sent_s = Event(), []

    def publish(source, target):
        start_s = zero_s or time.time()
        for packet in source.demux():
            if packet.size:
                if stopped.wait(start_s + float((packet.dts or packet.pts) * packet.time_base) - time.time()):
                    return
                packet.stream = target.streams[0]
                sent_s.append(time.time())
                target.mux_one(packet)

    address = f"rtsp://127.0.0.1:{port}/{path}"
    with av.open(BytesIO(video)) as source, av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}) as target:
        target.add_stream_from_template(source.streams[0])
        target.start_encoding()
        thread = Thread(target=publish, args=(source, target))
        thread.start()
        try:
            yield sent_s
        finally:
            stopped.set()
            thread.join()


class Cable:
    """Passes a port's connections on. Once `pull`ed, those that it has stay open and silent, as do new ones."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._is_pulled, self._closed, self.connections = False, False, 0
        self._thread = Thread(target=self._pass_on)
        self._thread.start()

    def pull(self):
        self._is_pulled = True

    def plug(self):
        self._is_pulled = False

    def close(self):
        self._closed = True
        self._thread.join()

    def _pass_on(self):
        other_end, opened = {}, [self._listener]
        while not self._closed:
            other_end = {} if self._is_pulled else other_end
            for ready in select.select([self._listener, *other_end], [], [], 0.05)[0]:
                if ready is self._listener:
                    opened += [near := ready.accept()[0], far := socket.create_connection(("127.0.0.1", self._port))]
                    other_end |= {} if self._is_pulled else {near: far, far: near}
                    self.connections += 1
                    continue
                with suppress(OSError, KeyError):
                    if data := ready.recv(1 << 16):
                        other_end[ready].sendall(data)
                        continue
                if (other := other_end.pop(ready, None)) and other_end.pop(other, None):
                    other.close()
        for each in opened:
            each.close()
