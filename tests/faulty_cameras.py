"""MJPEG cameras on loopback, with a sensor's noise, that fail as they are told to."""

import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import cv2
import numpy as np

FAULTS = ("cut", "silent", "frozen", "garbled", "damaged")


def jpeg_of(picture, rng, noise=2.0):
    noisy = picture + noise * rng.standard_normal(picture.shape[:2], np.float32)[..., None]
    return cv2.imencode(".jpg", noisy.round().clip(0, 255).astype(np.uint8)[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))[
        1
    ].tobytes()


def spoilt(jpeg, fault, rng):
    """A garbled picture is noise between its first and last marker. A damaged one breaks off a third of the way."""
    scan = jpeg.index(b"\xff\xda")
    if fault == "garbled":
        return jpeg[:2] + rng.integers(0, 255, len(jpeg), np.uint8).tobytes() + jpeg[-2:]
    return jpeg[: scan + (len(jpeg) - scan) // 3] + jpeg[-2:] if fault == "damaged" else jpeg


class FaultyCameras:
    """`picture_of` gives a camera's picture now, by its name. `faults` has one of FAULTS for those that fail."""

    def __init__(self, picture_of, rate_hz):
        self.faults, self._is_closed, cameras, last = {}, False, self, {}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                name, rng = self.path[1:], np.random.default_rng()
                if cameras.faults.get(name) == "cut":
                    return
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=cut")
                self.end_headers()
                with suppress(OSError):
                    while (fault := cameras.faults.get(name)) != "cut" and not cameras._is_closed:
                        if fault != "frozen" or name not in last:
                            last[name] = jpeg_of(picture_of(name), rng)
                        if fault != "silent":
                            jpeg = spoilt(last[name], fault, rng)
                            head = b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                            self.wfile.write(head + jpeg + b"\r\n")
                        time.sleep(-time.time() % (1 / rate_hz))

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        Thread(target=self._server.serve_forever, args=(0.02,)).start()

    def addresses(self, names):
        return {name: f"http://127.0.0.1:{self._server.server_port}/{name}" for name in names}

    def close(self):
        self._is_closed = True
        self._server.shutdown()
        self._server.server_close()
