"""Real streams: RTSP from MediaMTX, and MJPEG over HTTP."""

import logging
import shutil
import time
import traceback
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from threading import Thread
from urllib.parse import quote

import av
import numpy as np
import pytest
from faulty_cameras import jpeg_of
from streaming import PASSWORD, USER, Cable, encoded, filming, media_server, until

import birdsight
from birdsight import io
from birdsight.core import InputError
from birdsight.inputs.recording import record
from birdsight.io.footage import Sampling, find_footage
from birdsight.io.streams import connection, consumers
from birdsight.io.streams.connection import Arrival
from birdsight.io.streams.consumers import StreamRecorder
from birdsight.live.cameras import open_cameras
from birdsight.settings import InputSettings
from birdsight.store.finished import FinishedRun

PIECES = ("s3cr", "w0rd")  # of the password


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    if not shutil.which("mediamtx"):
        pytest.skip("mediamtx is not on the PATH")
    with media_server(tmp_path_factory.mktemp("mediamtx")) as port:
        yield port


@pytest.fixture(autouse=True)
def keeps_the_password(tmp_path, caplog, capfd, monkeypatch):
    """With all logs on, FFmpeg's too."""
    monkeypatch.setattr(connection, "LONGER_RETRY_S", 0.1)
    monkeypatch.setattr(connection, "RETRY_S", 0.1)
    caplog.set_level(logging.DEBUG, "libav")
    caplog.set_level(logging.DEBUG, "birdsight")
    av.logging.set_level(av.logging.DEBUG)
    yield
    av.logging.set_level(None)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    logs = [record.getMessage() for record in caplog.get_records("call")]
    written = repr([logs, capfd.readouterr(), files, [path.read_bytes() for path in files]])
    assert not any(piece in written for piece in PIECES)


def address(port, path, password=PASSWORD):
    return f"rtsp://{USER}:{password}@127.0.0.1:{port}/{path}"


def counting(size=(64, 48), **options):
    """A minute in which each picture's brightness tells its time."""
    return encoded(((i / 10, np.full((*size[::-1], 3), 4 * (i % 60), np.uint8)) for i in range(600)), 3, **options)


@contextmanager
def mjpeg_camera():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.endswith("pwd=s3cr@t"):
                return self.send_error(401)
            self.send_response(200)
            jpeg = jpeg_of(grey := np.full((48, 64, 3), 99, np.uint8), rng := np.random.default_rng())
            if self.path.startswith("/still"):
                self.end_headers()
                return self.wfile.write(jpeg)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=cut")
            self.end_headers()
            with suppress(OSError):
                while self.wfile.write(b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)):
                    self.wfile.write(jpeg + b"\r\n")
                    jpeg = jpeg_of(grey, rng)
                    time.sleep(0.1)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_camera_comes_late_falls_silent_and_returns_at_another_size(port, monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_S", 0.7)
    times_s = []

    def picture():
        for frame in instant.frames if (instant := cameras.pictures.latest(0.02)) else ():
            times_s.append(frame.time_s)
            return frame.content().shape
        return None

    with (
        closing(Cable(port)) as cable,
        closing(open_cameras([address(cable.port, "late")], InputSettings())) as cameras,
    ):
        until(lambda: not picture() and "no stream" in cameras.states()[0].note)
        assert cameras.states()[0].name == "127.0.0.1"
        with filming(port, "late", counting()):
            assert until(picture) == (48, 64, 3)
            cable.pull()
            until(lambda: not picture() and cameras.states()[0].link == "lost")
            before = cable.connections
            until(lambda: cable.connections > before)  # which hangs
            cable.plug()
            until(picture)
        with filming(port, "late", counting((64, 96), pixel_aspect=2)):
            until(lambda: picture() == (96, 128, 3))
    assert (np.diff(times_s) > 0).all() and times_s[-1] == pytest.approx(time.time(), abs=10)


def test_http_cameras_and_a_wrong_password():
    with mjpeg_camera() as camera:
        inputs = {name: f"{camera}/{name}?pwd=s3cr@t" for name in ("video", "still.jpg")}
        with closing(open_cameras(inputs | {"wrong": f"{camera}/video?pwd=w0rd"}, InputSettings(rate=20))) as cameras:
            frames = []

            def enough():
                frames.extend(instant.frames if (instant := cameras.pictures.latest(0.02)) else ())
                return min(sum(frame.camera == name for frame in frames) for name in inputs) >= 4

            until(enough)
            assert {round(frame.content().mean()) for frame in frames} == {99}
            assert [state.link for state in cameras.states()] == ["running", "running", "lost"]
            assert "password" in cameras.states()[2].note


def test_a_wrong_password_for_every_camera_is_an_error(port, tmp_path):
    wrong = address(port, "a", quote(f"{PASSWORD}!", safe=""))
    with closing(open_cameras([wrong], InputSettings())) as cameras:
        cameras.pictures.latest()  # the server takes its time to refuse, so both ask at once
        with pytest.raises(InputError, match="refuses the user name or password") as recording:
            birdsight.run([wrong], duration=1, out=tmp_path)
        with pytest.raises(InputError, match="refuses the user name or password") as mapping:
            until(cameras.pictures.latest)
    for error in (recording, mapping):
        assert not any(piece in "".join(traceback.format_exception(error.value)) for piece in PIECES)


def test_streams_are_recorded_on_one_clock(port, tmp_path):
    zero_s = time.time() - 1
    with (
        filming(port, "x", counting(), zero_s),
        filming(port, "y", counting(b_frames=2), zero_s),
        mjpeg_camera() as web,
    ):
        named = [("x", address(port, "x")), ("../y", address(port, "y")), (None, f"{web}/video?pwd=s3cr@t")]
        footage = find_footage(record(named, 1.2, tmp_path), None)
    assert {each.path.parent.parent for each in footage.values()} == {tmp_path / "footage"}
    frames = {name: list(each.frames(Sampling(100))) for name, each in footage.items()}
    assert np.median(np.diff([time_s for time_s, _ in frames.pop("127.0.0.1/video")])) > 0.07
    lags_s = [[(time_s - picture.mean() / 40) % 6 for time_s, picture in own] for own in frames.values()]
    assert all(len(own) >= 8 and np.ptp(np.unwrap(own, period=6)) < 0.15 for own in lags_s)
    assert abs((lags_s[0][0] - lags_s[1][0] + 3) % 6 - 3) < 0.5


def test_a_webcams_raw_pictures_are_encoded(tmp_path):
    with (
        av.open("testsrc=size=64x48:rate=10", format="lavfi") as device,
        closing(StreamRecorder(tmp_path / "a", 0)) as recorder,
    ):
        recorder(device.streams[0], (Arrival(packet, packet.pts / 10, 0.0) for packet in islice(device.demux(), 10)))
    frames = find_footage([(None, tmp_path / "a.mkv")], None)["a"].frames(Sampling(100))
    assert [time_s for time_s, _ in frames] == pytest.approx(np.arange(10) / 10)


def test_a_decoder_that_is_too_slow_skips_to_a_key_frame(tmp_path, monkeypatch):
    (tmp_path / "a.mkv").write_bytes(counting())
    monkeypatch.setattr(consumers, "monotonic", count(step=0.2).__next__)  # each frame takes as long as two last
    shown = []
    with av.open(tmp_path / "a.mkv") as video:
        arrivals = (Arrival(packet, 99.0, 0.0) for packet in video.demux())
        consumers.Decoder(100, lambda *frame: shown.append(frame))(video.streams[0], arrivals)
    assert 200 < len(shown) < 320 and shown[-1][0] > 59
    assert all(picture().mean() == pytest.approx(round(time_s * 10) % 60 * 4, abs=2) for time_s, picture in shown)


def test_terrace_over_rtsp_and_from_a_file_is_mapped(port, shared, tmp_path):
    """The scene stands still, so that it does not matter how many frames a busy machine drops."""
    terrace, truth = shared / "data/terrace", io.read_tracks(shared / "data/terrace/truth.csv")
    footage = find_footage([(None, terrace / "videos")], None)
    stills = {name: next(each.frames(Sampling(None, 119.99)))[1] for name, each in footage.items()}
    flickering = lambda still: ((i / 2, np.maximum(still, 2) - np.uint8(i % 3)) for i in range(120))  # noqa: E731
    videos = {name: encoded(flickering(still), 1) for name, still in stills.items() if name < "c3"}
    (tmp_path / "c2.mkv").write_bytes(videos.pop("c2"))
    inputs = [tmp_path / "c2.mkv", *(f"{name}={address(port, name)}" for name in videos)]
    wanted = truth.xy_m[truth.time_s == 120]
    with birdsight.live_map(inputs, tmp_path / "map", rig=terrace / "rig.json") as running, ExitStack() as cameras:
        for name, video in videos.items():
            cameras.enter_context(filming(port, name, video))
        for snapshot in running:
            near = (np.linalg.norm(snapshot.people.xy_m[:, None] - wanted, axis=2) < 0.6).any(axis=0)
            if near.sum() >= len(wanted) - 2 and all(camera.delay_s is not None for camera in snapshot.cameras):
                running.stop()
            assert snapshot.cameras[2].link != "ended"
    assert not any(piece in repr(snapshot) for piece in PIECES)
    assert FinishedRun(tmp_path / "map").tracks.time_s[-1] == pytest.approx(snapshot.time_s, abs=0.001)
