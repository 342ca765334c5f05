"""Videos as security cameras, camcorders and phones write them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from test_footage import film, numbered, opened, times

from birdsight.core import InputError
from birdsight.inputs.sources import Inputs
from birdsight.io.footage import Sampling
from birdsight.settings import InputSettings

WRAP_S = 2**33 / 90_000


def recorded(path, codec, pixels, options=None, size=(96, 64), start_s=0, levels=range(8)):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options or {}, width=size[0], height=size[1], pix_fmt=pixels)
        for index, level in enumerate(levels):
            frame = av.VideoFrame.from_ndarray(numbered(level), "rgb24").reformat(*size)
            frame.pts, frame.time_base = 25 * start_s + index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def assert_numbered(video, levels, start_s=0):
    times_s, pictures = zip(*video.frames(Sampling(1000)), strict=True)
    assert times_s == pytest.approx(start_s + np.arange(len(levels)) / 25, abs=2e-3)
    assert {picture.shape for picture in pictures} == {(64, 96, 3)}
    assert np.abs([picture[40, 40] / 1 - 8 * level for picture, level in zip(pictures, levels, strict=True)]).max() <= 4


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "options"),
    [
        ("interlaced.mp4", "libx264", "yuv420p", {"flags": "+ildct+ilme"}),
        ("interlaced.mkv", "mpeg2video", "yuv420p", {"flags": "+ildct+ilme"}),
        ("webcam.avi", "mjpeg", "yuvj422p", None),
        ("night.mp4", "libx264", "gray", {"color_range": "pc"}),
        ("hdr.mp4", "libx264", "yuv420p10le", {"color_trc": "arib-std-b67", "color_primaries": "bt2020"}),
    ],
)
def test_each_frame_keeps_its_time_and_brightness(tmp_path, name, codec, pixels, options):
    assert_numbered(opened(recorded(tmp_path / name, codec, pixels, options)), range(8))


def test_a_size_that_changes_midway(tmp_path):
    first = recorded(tmp_path / "1.ts", "libx264", "yuv420p", start_s=9, levels=range(25))
    second = recorded(tmp_path / "2.ts", "libx264", "yuv420p", size=(192, 128), start_s=10, levels=range(25, 30))
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert_numbered(opened(tmp_path / "a.ts"), range(30), start_s=9)


def test_timestamps_that_wrap_run_on(tmp_path):
    video = opened(film(tmp_path / "a.ts", round(WRAP_S) - 2 + np.arange(120) / 30))
    assert np.diff(times(video, rate_hz=1000)) == pytest.approx(np.full(119, 1 / 30), abs=1e-3)
    assert video.span_s[1] - video.span_s[0] == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("name", ["a.avi", "a.asf"])
@pytest.mark.parametrize("gop", ["open-gop=0", "open-gop=1"])
def test_b_frames_in_a_file_that_stamps_them_as_stored(tmp_path, name, gop):
    options = {"bf": "3", "g": "12", "x264-params": f"b-adapt=0:scenecut=0:{gop}"}
    video = opened(recorded(tmp_path / name, "libx264", "yuv420p", options, levels=[*range(30)] * 3))
    assert_numbered(video, [*range(30)] * 3)
    time_s, picture = next(video.frames(Sampling(1000, 2.6)))
    assert (time_s, round(picture[40, 40, 0] / 8)) == (2.6, 5)


def test_sound_that_outlasts_the_pictures_is_no_damage(tmp_path, caplog):
    file = film(tmp_path / "a.mkv", np.arange(30) / 30, sound=np.zeros(8 * 8000))
    assert len(times(opened(file))) == 4
    assert not caplog.text
    whole = film(tmp_path / "b.mkv", np.arange(300) / 30).read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    times(opened(file))
    assert "cut off" in caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.h264"])
def test_a_named_rate_corrects_the_header(tmp_path, name):
    file = recorded(tmp_path / name, "libx264", "yuv420p", {"g": "5"}, levels=range(30))
    video = opened(file, {"a": 5})
    assert video.span_s == pytest.approx((0, 6), abs=0.01)
    time_s, picture = next(video.frames(Sampling(1, 3.9)))
    assert (time_s, round(picture[40, 40, 0] / 8)) == (4, 20)
    with pytest.raises(InputError, match="--fps names b"):
        Inputs([file], InputSettings(fps={"b": 5, "*": 25}))


@pytest.mark.parametrize(
    ("names", "stated", "starts_s"),
    [
        (["GH010042", "GH020042", "GH010043"], [], [0, 8, 16]),
        (["GOPR0042", "GP010042", "GOPR0043"], ["10:00:00", "10:00:00", "10:05:00"], [0, 8, 300]),
        (["door_20240501_100000", "door_20240501_100500"], ["12:00:00", "12:00:01"], [0, 300]),
        (["2024-05-01T23-58", "2024-05-02T00-03"], [], [0, 300]),
        (["10-00-00", "10-00-09", "10-05-00"], [], [0, 8, 300]),
        (["20240501_100000_1", "20240501_100000_2"], [], [0, 8]),
    ],
)
def test_parts_keep_their_order_and_their_gaps(tmp_path, names, stated, starts_s):
    for index, name in enumerate(names):
        metadata = {"creation_time": f"2024-05-01T{stated[index]}Z"} if stated else {}
        film(tmp_path / f"{name}.mp4", np.arange(8 * (index + 1)) / (index + 1), metadata=metadata)
    for given in (tmp_path, tmp_path / "*.mp4"):
        times_s = np.array(times(Inputs([f"door={given}"], InputSettings()).footage["door"], rate_hz=1000))
        assert times_s[np.cumsum(8 * np.arange(len(names)))] - times_s[0] == pytest.approx(starts_s, abs=2)
        assert np.diff(times_s)[[0, -1]] == pytest.approx([1, 1 / len(names)], abs=0.01)
    if names[0].startswith("G"):
        with pytest.raises(InputError, match="one camera's recording"):
            opened(tmp_path)
