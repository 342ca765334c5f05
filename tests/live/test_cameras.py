"""Cameras on loopback with certificates, logins and habits of their own."""

import base64
import errno
import hashlib
import re
import shutil
import ssl
import subprocess
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import av
import numpy as np
import pytest
from streaming import encoded, until

import birdsight
from birdsight.core import InputError
from birdsight.inputs.recording import record
from birdsight.io.footage import Sampling, find_footage
from birdsight.io.streams import connection, security
from birdsight.io.streams.security import tls_context
from birdsight.live.cameras import open_cameras
from birdsight.settings import InputSettings

LOGIN = "Basic " + base64.b64encode(b"guard:s3cret").decode()
PLAYLIST = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n%s\n#EXT-X-ENDLIST\n"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """As cameras make them, for no address; and one for 127.0.0.1 and one for elsewhere, from a plain authority."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on the PATH")
    folder = tmp_path_factory.mktemp("certificates")
    signed = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE -addext"
    for name, options in {
        "own": "-addext basicConstraints=CA:FALSE",
        "authority": "",
        "signed": f"{signed} subjectAltName=IP:127.0.0.1",
        "elsewhere": f"{signed} subjectAltName=DNS:elsewhere.invalid",
    }.items():
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(
            [*command.split(), *options.split(), "-subj", f"/CN={name} 1"], cwd=folder, check=True, capture_output=True
        )
    return folder


@contextmanager
def camera(files, certificate=None, challenge='Basic realm="camera"', admits=LOGIN.__eq__):
    """Gives its port, and the logins of all requests that reached it. It answers RTSP only with its challenge."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            with suppress(OSError):
                while self.answer(b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")).decode()):
                    pass

        def answer(self, request):
            if not request:
                return False
            login = (re.search(r"Authorization: (.*)\r", request) or [None, ""])[1]
            heard.append(login)
            if number := re.search(r"CSeq: \d+", request):
                return self.wfile.write(
                    f"RTSP/1.0 401 No\r\n{number[0]}\r\nWWW-Authenticate: {challenge}\r\n\r\n".encode()
                )
            body = files[request.split()[1]] if admits(login) else b""
            status = "200 OK" if body else f"401 No\r\nWWW-Authenticate: {challenge}"
            self.wfile.write(
                f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            )
            return False

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield server.server_port, heard
        finally:
            server.shutdown()


def first_picture(address, ca=None):
    with closing(open_cameras([address], InputSettings(camera_ca=ca))) as cameras:
        return until(lambda: cameras.pictures.latest(0.02), 10).frames[0].content()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    video, segment = (
        encoded(((i / 10, np.full((48, 64, 3), 99, np.uint8)) for i in range(10)), 5),
        tmp_path_factory.mktemp("hls") / "0.ts",
    )
    segment.with_suffix(".mkv").write_bytes(video)
    with av.open(segment.with_suffix(".mkv")) as source, av.open(segment, "w") as target:
        stream = target.add_stream_from_template(source.streams[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return {"/video.mkv": video, "/live/index.m3u8": PLAYLIST % b"0.ts", "/live/0.ts": segment.read_bytes()}


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize(("shown", "trusted"), [("own", None), ("own", "authority"), ("elsewhere", "authority")])
def test_an_unknown_certificate_is_sent_nothing(scheme, shown, trusted, certificates, files, tmp_path):
    ca = trusted and certificates / f"{trusted}.pem"
    with camera(files, certificates / f"{shown}.pem") as (port, heard):
        address = f"{scheme}://guard:s3cret@127.0.0.1:{port}/video.mkv"
        with pytest.raises(InputError, match=r"certificate is not trusted.*--camera-ca"):
            first_picture(address, ca)
        with pytest.raises(InputError, match="certificate is not trusted"):
            birdsight.run([address], duration=1, camera_ca=ca, out=tmp_path)
    assert not heard


@pytest.mark.parametrize(("shown", "trusted"), [("own", "own"), ("signed", "authority"), ("elsewhere", "elsewhere")])
def test_a_trusted_certificate_works(shown, trusted, certificates, files):
    ca = certificates / f"{trusted}.pem"
    with camera(files, certificates / f"{shown}.pem") as (port, heard):
        for path in ("video.mkv", "live/index.m3u8"):
            assert first_picture(f"https://guard:s3cret@127.0.0.1:{port}/{path}", ca).mean() == pytest.approx(99, abs=2)
        heard.clear()
        with pytest.raises(InputError, match="refuses the user name or password"):
            first_picture(f"rtsps://guard:s3cret@127.0.0.1:{port}/live", ca)
        assert LOGIN in heard


def test_a_playlists_segments_need_a_trusted_certificate_too(certificates, files):
    with camera(files, certificates / "own.pem") as (stranger, heard):
        playlist = {"/index.m3u8": PLAYLIST % b"https://127.0.0.1:%d/live/0.ts" % stranger}
        with (
            camera(playlist, certificates / "signed.pem") as (port, _),
            pytest.raises(InputError, match="certificate is not trusted"),
        ):
            first_picture(f"https://guard:s3cret@127.0.0.1:{port}/index.m3u8", certificates / "authority.pem")
    assert not heard


def test_a_plain_authority_is_accepted_by_every_python(certificates):
    with camera({}, certificates / "signed.pem") as (port, _):
        context = tls_context(certificates / "authority.pem")
        with context.wrap_socket(ssl.socket(), server_hostname="127.0.0.1") as link:
            link.connect(("127.0.0.1", port))
            assert link.getpeercert()["subjectAltName"] == (("IP Address", "127.0.0.1"),)


def test_a_sha256_digest_login_is_done_or_named(files):
    def admits(login):
        given = dict(re.findall(r'(\w+)="([^"]*)"', login))
        secret, request = (hashlib.sha256(each).hexdigest() for each in (b"guard:camera:s3cret", b"GET:/video.mkv"))
        return given.get("response") == hashlib.sha256(f"{secret}:n:{request}".encode()).hexdigest()

    with camera(files, challenge='Digest realm="camera", nonce="n", algorithm=SHA-256', admits=admits) as (port, _):
        address = f"http://guard:s3cret@127.0.0.1:{port}/video.mkv"
        if "SHA-256" in security.DIGESTS:
            assert first_picture(address).shape == (48, 64, 3)
        else:
            for each in (address, address.replace("http", "rtsp")):
                with pytest.raises(InputError, match="demands a SHA-256 digest login"):
                    first_picture(each)


def test_a_video_over_http_looks_as_it_does_from_its_file(tmp_path):
    with av.open(tmp_path / "video.mp4", "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", 10, {"color_trc": "smpte2084"}, width=64, height=48)
        stream.set_display_rotation(90)
        frame = av.VideoFrame.from_ndarray(np.tile(np.arange(0, 256, 4, np.uint8)[:, None], (48, 1, 3)), "rgb24")
        for frame.pts in range(6):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    def filed(path):
        return next(find_footage([("a", path)], None)["a"].frames(Sampling()))[1]

    wanted = filed(tmp_path / "video.mp4")
    assert wanted.shape == (64, 48, 3)
    with camera({"/video.mp4": (tmp_path / "video.mp4").read_bytes()}) as (port, _):
        address = f"http://guard:s3cret@127.0.0.1:{port}/video.mp4"
        for picture in (first_picture(address), filed(record([("a", address)], 0.5, tmp_path)[0][1])):
            assert picture == pytest.approx(wanted, abs=1)


def test_a_webcam_that_says_try_again_is_not_lost():
    def demux(_):
        while (answer := next(answers, None)) is not None:
            if answer == "again":
                raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")
            yield answer

    answers = iter(["again", 1, "again", "again", 2, 3])
    assert list(connection._packets(SimpleNamespace(demux=demux, streams=SimpleNamespace(video=[0])))) == [1, 2, 3]
