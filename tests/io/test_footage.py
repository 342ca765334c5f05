from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from birdsight import io
from birdsight.core import InputError
from birdsight.inputs.scheduling import clock_hints
from birdsight.io.footage import Sampling, find_footage


def numbered(index):
    """A picture whose brightness tells its index, with a red upper left corner."""
    picture = np.full((64, 96, 3), index * 8 % 256, np.uint8)
    picture[:16, :16] = 255, 0, 0
    return picture


def film(
    path, times_s, codec="libx264", pixels="yuv420p", rotation=0, aspect=None, sound=None, metadata=(), mirror=False
):
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata.update(metadata)
        options = {"x265-params": "log-level=none:pools=1"} if codec == "libx265" else {"g": "90"}
        stream = container.add_stream(codec, rate=30, width=96, height=64, pix_fmt=pixels, options=options)
        stream.codec_context.time_base = Fraction(1, 600)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if sound is not None:
            audio = container.add_stream("aac", rate=8000, layout="mono")
            frame = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
        for index, time_s in enumerate(times_s):
            frame = av.VideoFrame.from_ndarray(numbered(index), "rgb24")
            frame.pts, frame.time_base = round(time_s * 600), Fraction(1, 600)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def opened(path, fps=None):
    (footage,) = find_footage([(None, path)], fps).values()
    return footage


def times(footage, **sampling):
    return [time_s for time_s, _ in footage.frames(Sampling(**sampling))]


def test_slow_uneven_video_keeps_every_frame_and_its_timestamp(tmp_path):
    times_s = [0.4, 0.6, 1.0, 1.4, 1.6, 2.0, 2.05]
    io.write_video(tmp_path / "a.mp4", ((time_s, numbered(0)) for time_s in times_s))
    assert times(opened(tmp_path / "a.mp4")) == times_s


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("fps", [25, 30, 60])
def test_fast_video_gives_the_frames_nearest_to_common_instants(tmp_path, fps, name):
    frames = list(opened(film(tmp_path / name, np.arange(3 * fps) / fps)).frames(Sampling()))
    np.testing.assert_allclose([time_s for time_s, _ in frames], np.arange(12) / 4, atol=0.5 / fps + 0.002)
    for time_s, picture in frames:
        assert abs(int(picture[40, 40, 1]) - round(time_s * fps) * 8 % 256) < 5


def test_a_stretch_holds_the_same_frames_as_the_whole(tmp_path):
    video = opened(film(tmp_path / "a.mp4", np.arange(600) / 30))
    assert times(video, start_s=11.1, end_s=13) == [time_s for time_s in times(video) if 11.1 <= time_s < 13]
    assert times(video, rate_hz=1, end_s=3) == [0, 1, 2]
    assert len(times(video, rate_hz=100)) == 600


@pytest.mark.parametrize(("rotation", "corner"), [(-90, (4, -4)), (90, (-4, 4))])
def test_a_phones_ten_bit_hevc_is_turned_upright(tmp_path, rotation, corner):
    video = opened(film(tmp_path / "a.MOV", np.arange(6) / 30, "libx265", "yuv420p10le", rotation))
    _, picture = next(video.frames(Sampling()))
    assert video.image_size == (64, 96)
    assert picture[corner][0] > 200 > picture[corner][1]


def test_a_mirrored_video_is_not_turned_upside_down(tmp_path):
    _, picture = next(opened(film(tmp_path / "a.mp4", [0, 1], mirror=True)).frames(Sampling()))
    assert picture[4, -4, 0] > 200 > picture[4, -4, 1]


def test_a_video_that_starts_late_knows_its_end(tmp_path):
    video = opened(film(tmp_path / "a.mkv", 3600 + np.arange(60) / 30))
    assert video.span_s == pytest.approx((3600, 3602), abs=0.04)
    assert len(list(video.sample_pictures(Sampling(), 3))) == 3


@pytest.mark.parametrize("pieces", [[(10, 240)], [(10, 120), (5, 120)], [(10, 120), (9000, 1), (14, 120)]])
def test_a_transport_stream_keeps_one_clock_whatever_the_stretch(tmp_path, pieces):
    parts = [film(tmp_path / "part.ts", start_s + np.arange(count) / 30).read_bytes() for start_s, count in pieces]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    video = opened(tmp_path / "a.ts")
    assert video.span_s == pytest.approx((10, 18), abs=0.1)
    every_s = times(video, rate_hz=1000)
    assert every_s[-1] == pytest.approx(18, abs=0.1)
    assert len(every_s) == 240
    assert times(video, rate_hz=1000, start_s=14.6) == [time_s for time_s in every_s if time_s >= 14.6]


def test_pixels_are_made_square(tmp_path):
    assert opened(film(tmp_path / "a.mp4", [0, 0.5], aspect=Fraction(4, 3))).image_size == (128, 64)


def test_video_without_timestamps_needs_a_rate(tmp_path):
    film(tmp_path / "a.h264", np.arange(4) / 30)
    with pytest.raises(InputError, match="--fps"):
        opened(tmp_path / "a.h264")
    assert times(opened(tmp_path / "a.h264", fps=2)) == [0, 0.5, 1, 1.5]


def test_a_cut_off_video_gives_what_it_has(tmp_path, caplog):
    path = film(tmp_path / "a.mkv", np.arange(600) / 30)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 4 < times(opened(path))[-1] < 12
    assert "is cut off" in caplog.text


def test_pictures_are_timed_by_their_numbers_and_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for camera, numbers in {"hall é": (0, 5, 10, 20), "yard": (5, 10)}.items():
        (tmp_path / camera).mkdir()
        for number in numbers:
            Image.fromarray(numbered(number)).save(tmp_path / camera / f"frame{number}.JPG", exif=exif)
        (tmp_path / camera / "._frame0.JPG").write_text("left by macOS")
        (tmp_path / camera / "Thumbs.db").write_text("left by Windows")
    cameras = find_footage([(None, tmp_path)], fps=2)
    frames = list(cameras["hall é"].frames(Sampling()))
    assert [(time_s, round(picture[60, 20, 1] / 8)) for time_s, picture in frames] == [
        (0, 0),
        (0.5, 5),
        (1, 10),
        (2, 20),
    ]
    assert times(cameras["yard"]) == [0.5, 1]
    assert cameras["yard"].image_size == (64, 96)
    with pytest.raises(InputError, match="--fps"):
        find_footage([(None, tmp_path)], fps=None)


def test_files_that_share_a_name_are_told_apart_by_their_folders(tmp_path):
    paths = [film(tmp_path / folder / "clip.mp4", [0, 1]) for folder in ("left", "right", "other")]
    named = find_footage(list(zip([None, None, "door"], paths, strict=True)), None)
    assert list(named) == ["door", "left/clip", "right/clip"]


def test_start_times_and_sound_give_clock_hints(tmp_path):
    random = np.random.default_rng(0)
    claps = np.repeat(random.random(1500) < 0.05, 160) * random.normal(0, 0.2, 240_000)
    sounds = {"a": claps[:160_000], "b": claps[58_000:] / 3, "c": np.roll(claps[::-1], 999)}
    for (name, sound), started in zip(sounds.items(), ["10:00:00", "10:00:08", "10:01:00"], strict=True):
        noisy = sound + random.normal(0, 0.01, len(sound))
        film(tmp_path / f"{name}.mp4", [0, 1], sound=noisy, metadata={"creation_time": f"2026-05-01T{started}Z"})
    hints_s = clock_hints(list(find_footage([(None, tmp_path)], None).values()), Sampling())
    np.testing.assert_allclose(hints_s, [[0, 0], [8, 7.25], [60, np.nan]], atol=0.011)


def test_parts_go_by_their_start_times_and_are_not_taken_for_cameras(tmp_path):
    for name, started, count in (("b", "10:00:00", 150), ("a", "10:00:05", 30)):
        film(tmp_path / f"{name}.mp4", np.arange(count) / 30, metadata={"creation_time": f"2024-05-01T{started}Z"})
    whole = find_footage([("door", tmp_path), ("door", tmp_path / "a.mp4")], None)["door"]
    assert (whole.path.name, whole.span_s) == ("b.mp4", pytest.approx((0, 6), abs=0.04))
    with pytest.raises(InputError, match=r"a\.mp4 starts as .*b\.mp4 ends"):
        find_footage([(None, tmp_path)], None)


def test_parts_without_timestamps_follow_each_other(tmp_path):
    for name in "ab":
        film(tmp_path / f"{name}.h264", np.arange(3) / 30)
    assert times(find_footage([("door", tmp_path)], 2)["door"]) == [0, 0.5, 1, 1.5, 2, 2.5]


def test_real_videos_lose_no_frame(shared):
    times_s = times(opened(shared / "data/terrace/videos/c0.mp4"))
    assert (len(times_s), times_s[:4], times_s[-1]) == (601, [0.4, 0.6, 1.0, 1.4], 200.4)


@pytest.mark.parametrize(("second_starts", "shift_s"), [("10:00:01", 1.1), ("10:00:00", 1.1), ("10:01:00", 60)])
def test_videos_that_are_given_one_name_are_one_recording(tmp_path, second_starts, shift_s):
    for name, started in (("part9", "10:00:00"), ("part10", second_starts)):
        film(tmp_path / f"{name}.mp4", np.arange(33) / 30, metadata={"creation_time": f"2024-05-01T{started}Z"})
    (whole,) = find_footage([("door", tmp_path)], None).values()
    every_s = np.concatenate([np.arange(33) / 30, np.arange(33) / 30 + shift_s])
    assert times(whole, rate_hz=30) == pytest.approx(every_s, abs=1e-3)
    sampled_s = np.array(times(whole, start_s=0.4))
    assert len(sampled_s) >= 7
    assert np.abs(sampled_s - np.round(sampled_s * 4) / 4).max() < 0.02
    assert len(list(whole.sample_pictures(Sampling(), 4))) == 4
