"""Frozen and damaged pictures, and a still room that is neither, through the real codecs."""

from io import BytesIO

import av
import numpy as np
import pytest
from faulty_cameras import jpeg_of, spoilt
from streaming import encoded

from birdsight.io import Decoder
from birdsight.io.streams.connection import Arrival

ROOM = np.kron(np.random.default_rng(0).integers(40, 200, (6, 8, 3)), np.ones((16, 16, 1))).astype(np.uint8)


def delivered_s(video, kind=None):
    """Of ten frames a second."""
    times_s = []
    with av.open(BytesIO(video), format=kind) as file:
        arrivals = (Arrival(packet, index / 10, None) for index, packet in enumerate(file.demux()))
        Decoder(10, lambda time_s, _: times_s.append(time_s), patience_s=2.4)(file.streams[0], arrivals)
    return np.round(times_s, 1)


def test_one_jpeg_again_and_again_is_no_new_picture():
    rng = np.random.default_rng(0)
    jpegs = [jpeg_of(ROOM, rng, noise=0.5) for _ in range(100)]
    jpegs[20:70] = [jpegs[20]] * 50
    assert delivered_s(b"".join(jpegs), "mjpeg").tolist() == [step / 10 for step in (*range(45), *range(70, 100))]


def test_a_damaged_jpeg_is_no_picture():
    rng = np.random.default_rng(0)
    jpegs = [spoilt(jpeg_of(ROOM, rng), "damaged" if 3 <= step < 8 else None, rng) for step in range(10)]
    assert delivered_s(b"".join(jpegs), "mjpeg").tolist() == [0, 0.1, 0.2, 0.8, 0.9]


@pytest.mark.parametrize(("key_every", "noise", "is_frozen"), [(10, 0, True), (10, 1, False), (50, 1, False)])
def test_h264_is_frozen_only_if_its_key_frames_repeat(key_every, noise, is_frozen):
    """Between key frames, the encoder drops a faint noise altogether."""
    rng = np.random.default_rng(0)
    frames = (
        (step / 10, (ROOM + noise * rng.normal(0, 0.7, ROOM.shape)).round().astype(np.uint8)) for step in range(120)
    )
    times_s = delivered_s(encoded(frames, key_every))
    assert times_s[-1] < 6 if is_frozen else len(times_s) > 115
