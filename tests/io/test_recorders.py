"""Recorders' exports: which camera and time each frame gets."""

import os
import pickle
import shutil
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import av
import numpy as np
import pytest
from exporting import LAYOUTS, export, remux

from birdsight.core import Camera, Clock, InputError, Rig
from birdsight.inputs import Inputs, given_rig
from birdsight.io import Sampling, find_footage
from birdsight.io.footage.exports import clips
from birdsight.io.footage.exports.layouts import read_folder, read_name
from birdsight.settings import InputSettings

ZONE = "Europe/Berlin"
NINE = datetime(2027, 1, 5, 9, tzinfo=ZoneInfo(ZONE))
RATE_HZ, LENGTH_S = 5, 40


def numbered_film(path, view, size=(64, 48), rate_hz=RATE_HZ, count=RATE_HZ * LENGTH_S):
    """Its top shows each frame's number in binary, and the rest is a view. Any frame can start a file."""
    picture = np.random.default_rng(view).integers(0, 256, (6, 8, 1), np.uint8).repeat(8, 0).repeat(8, 1).repeat(3, 2)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", options={"g": "1", "preset": "ultrafast", "threads": "1"})
        stream.width, stream.height = size
        stream.codec_context.framerate = Fraction(rate_hz)
        stream.time_base = stream.codec_context.time_base = Fraction(1, 90_000)
        for index in range(count):
            picture[:2] = 255 * (index >> np.arange(64) // 8 & 1)[:, None]
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(*size)
            frame.pts, frame.time_base = round(index / rate_hz * 90_000), stream.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return [numbered_film(tmp_path_factory.mktemp("films") / "film.mp4", view) for view in range(2)]


def found(*paths, name=None):
    return find_footage([(name, path) for path in paths], None, (), ZONE, summarises=True)


def read(footage, zero=NINE, rate_hz=1000, span_s=(-np.inf, np.inf)):
    """Each frame's time since `zero`, and the number that it shows."""
    frames = footage.frames(Sampling(rate_hz, *np.add(span_s, zero.timestamp())))
    step = footage.image_size[0] // 8
    rows = [(s - zero.timestamp(), (each[0, step // 2 :: step, 1] > 128) @ 2 ** np.arange(8)) for s, each in frames]
    return np.reshape(rows, (-1, 2)).T


def assert_true(footage, stretches_s, error_s=0.01, zero=NINE):
    times_s, numbers = read(footage, zero)
    assert numbers.tolist() == [n for each in stretches_s for n in range(*(round(RATE_HZ * s) for s in each))]
    assert np.abs(times_s - numbers / RATE_HZ).max() <= error_s


def cut(folder, film, cuts_s, layout="FFmpeg strftime", number=1, zero=NINE):
    return [export(folder, layout, number, film, *each, zero)[0] for each in cuts_s]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_recorders_files_get_their_cameras_and_times(tmp_path, films, layout, caplog):
    cuts_s = (0, 3), (3, 5), (5, 8), (12, 15), (15, 16)
    made = [[export(tmp_path, layout, n + 1, films[n], *each, NINE) for each in cuts_s[n:]] for n in range(2)]
    (empty := made[0][1][0]).write_bytes(b"")
    (tmp_path / "player.exe").write_text("MZ")
    cameras = found(tmp_path)
    assert list(cameras) == [own[0][1] for own in made]
    first, second = cameras.values()
    assert_true(first, [(0, 3), (5, 8), (12, 16)])
    assert_true(second, [(3, 8), (12, 16)])
    assert second.stretches_s - NINE.timestamp() == pytest.approx(np.array([[3, 8], [12, 16]]), abs=0.01)
    assert f"Passed over: {empty} is empty." in caplog.text
    assert "2027-01-05 09:00:03 to 2027-01-05 09:00:16, 9 s, 4 files, 1 gap" in caplog.text
    assert list(found(*(path for own in made for path, _ in own))) == list(cameras)
    assert list(found(*tmp_path.iterdir())) == list(cameras)


@pytest.mark.parametrize(
    ("path", "camera", "start", "length_s"),
    [
        ("a/ch01_20270105090000.mp4", "ch01", "09:00:00", None),
        ("a/192.168.1.64_01_20270105090000123_2.mp4", "192.168.1.64_01", "09:00:00.123", None),
        ("2027-01-05/1/dav/09/1/0/627/09.00.00-09.30.00[M][0@0][0].dav", "ch1", "09:00", 1800),
        ("Lager Süd/2027/01/05/09/090000.mp4", "Lager Süd", "09:00", None),
        ("door/Tuesday/2027-01-05 09.00.00 - Copy (2).MP4", "door", "09:00", None),
        ("a/Kitchen 1-5-2027, 12.06.40am CST - 1-5-2027, 12.07.00am CST.mp4", "Kitchen", "00:06:40-06:00", 20),
        ("a/Gate 2 - 1-5-2027, 12.00.00pm.mp4", "Gate 2", "12:00", None),
        ("a/Gate 1-5-2027, 21.00.00 GMT+5:30.mp4", "Gate", "21:00+05:30", None),
        ("a/Gate (ab12) - 2027-01-05 - 23.21.12-0800.mp4", "Gate (ab12)", "23:21:12-08:00", None),
        ("a/FCECDA30AF6E_0_rotating_2027-01-05T01.57.33Z.mp4", "FCECDA30AF6E", "01:57:33Z", None),
        ("a/door-20270105-090000-0100.mp4", "door", "09:00", None),
        ("a/door_20270105_090000_000123.mp4", "door", "09:00", None),
        ("a/ch01_20270105090000500.mp4", "ch01", "09:00:00.5", None),
        ("a/door_05.01.2027_09-00-00_motion.mkv", "door", "09:00", None),
        ("a/1799139600-1799139613.mp4", "a", "09:00Z", 13),
        ("recordings/2027-01/05/09/door/38.34.mp4", "door", "09:38:34", None),
    ],
)  # fmt: skip
def test_names_as_they_come(path, camera, start, length_s):
    folder, start = read_folder(Path("/", path).parent), datetime.fromisoformat(f"2027-01-05 {start}")
    name = read_name(folder, Path(path).name)
    assert (name.camera or folder.camera, name.start_s) == (camera, start.replace(tzinfo=UTC).timestamp())
    assert name.offset_s == (start.tzinfo and start.utcoffset().total_seconds())
    assert name.end_s - name.start_s == pytest.approx(length_s or np.nan, nan_ok=True)


@pytest.mark.parametrize(
    "names",
    [
        ["cam001", "cam002"],
        ["VID_20270105_090000", "VID_20270105_100003"],
        ["20270105_090000", "20270105_090003"],
        ["WhatsApp Video 2027-01-05 at 09.00.00", "WhatsApp Video 2027-01-05 at 09.07.31"],
        ["20270105_090000_1", "20270105_090000_2"],
        ["left_20270105_090000", "right_20270105_090100"],
        ["D01_20270105090000", "phone"],
    ],
)
def test_a_few_videos_are_still_a_camera_each(tmp_path, films, names):
    for name, film in zip(names, films, strict=True):
        shutil.copy(film, tmp_path / f"{name}.mp4")
    assert {name: each.span_s[0] for name, each in find_footage([(None, tmp_path)], None).items()} == dict.fromkeys(
        names, 0
    )


@pytest.mark.parametrize("seed", range(3))
def test_whole_seconds_in_names_leave_no_seam_and_any_stretch_has_the_same_frames(tmp_path, films, seed):
    random = np.random.default_rng(seed)
    cuts_s = np.cumsum(random.integers(11, 21, 10)) / RATE_HZ
    cut(tmp_path, films[0], pairwise(cuts_s))
    (footage,) = found(tmp_path).values()
    assert_true(footage, [cuts_s[[0, -1]]], 0.41)
    assert np.diff(read(footage)[0]) == pytest.approx(1 / RATE_HZ, abs=0.21)
    times_s = read(footage, rate_hz=2)[0]
    assert np.diff(np.round(2 * times_s)).tolist() == [1] * (len(times_s) - 1)
    start_s, end_s = np.sort(random.uniform(5, 25, 2))
    own = pickle.loads(pickle.dumps(found(tmp_path)["cam1"].between(*np.add((start_s, end_s), NINE.timestamp()))))
    assert read(own, NINE, 2, (start_s, end_s))[0].tolist() == [s for s in times_s if start_s <= s < end_s]


def test_a_slow_cameras_files_keep_to_their_names_and_are_not_all_opened(tmp_path, films, monkeypatch):
    remux(films[0], first := tmp_path / ".first.mp4", 0, 10)
    for index in range(1000):  # its ten seconds last 10.01
        os.link(first, tmp_path / f"door_{NINE + timedelta(seconds=10.01 * index):%Y%m%d%H%M%S}.mp4")
    opened, real = [], clips.opened_video
    monkeypatch.setattr(clips, "opened_video", lambda *paths: opened.append(paths) or real(*paths))
    footage = found(tmp_path)["door"]
    times_s, numbers = read(footage, span_s=(8990, 9030))
    assert np.abs((times_s - numbers / RATE_HZ + 5) % 10.01 - 5).max() < 1
    assert np.diff(times_s) == pytest.approx(1 / RATE_HZ, abs=0.03)
    assert footage.stretches_s - NINE.timestamp() == pytest.approx(np.array([[0, 10_010]]), abs=1)
    assert len(opened) < 120


def test_overlaps_copies_and_second_streams_count_once(tmp_path, films, caplog):
    first, *_ = cut(tmp_path / "a", films[0], [(0, 10), (2, 4), (7, 14), (20, 24)], "Dahua .mp4")
    shutil.copy(first, first.with_stem(f"{first.stem} (1)"))
    cut(tmp_path / "again", films[0], [(20, 22), (21, 26)], "Dahua .mp4")
    small = numbered_film(tmp_path / ".small.mp4", 0, (32, 24))
    for path in cut(tmp_path / "sub", small, [(0, 10), (30, 32)], "Dahua .mp4"):
        path.rename(tmp_path / "a" / path.name.replace("main", "extra1"))
    (footage,) = found(tmp_path).values()
    assert footage.image_size == (64, 48)
    assert_true(footage, [(0, 14), (20, 26), (30, 32)])
    assert "6 s of overlap" in caplog.text


def test_two_recorders_channels_are_told_apart(tmp_path, films):
    for folder, film in zip(("shop", "store"), films, strict=True):
        paths = cut(tmp_path / folder, film, [(0, 4), (4, 8)], "Dahua .mp4")
    assert list(found(tmp_path)) == ["shop/NVR_ch1", "store/NVR_ch1"]
    assert list(found(tmp_path / "shop", name="door")) == ["door"]
    with pytest.raises(InputError, match="gives one name to the cameras"):
        found(tmp_path, name="door")
    shutil.copy(paths[0], tmp_path / "shop" / f"{paths[0].stem} (1).mp4")
    with pytest.raises(InputError, match="show different views"):
        found(tmp_path / "shop")


@pytest.mark.parametrize(
    ("path", "cameras"),
    [
        ("2027-01-05/0{n}/{at:%H%M%S}.mp4", ["ch1", "ch2"]),
        ("{at:%Y%m%d_%H%M%S}_{n}.mp4", ["1", "2"]),
        ("door {n}_{at:%Y%m%d_%H%M%S}_{at:%S}77.mp4", ["door 1", "door 2"]),
        ("cam ({n})/{at:%F %H.%M.%S}.mp4", ["cam (1)/cam", "cam (2)/cam"]),
    ],
)
def test_a_number_is_a_camera_or_not_by_the_other_files(tmp_path, films, path, cameras):
    for n, start_s in np.ndindex(2, 3):
        (file := tmp_path / path.format(n=n + 1, at=NINE + timedelta(seconds=start_s))).parent.mkdir(0o777, True, True)
        remux(films[n], file, start_s, start_s + 1)
    assert {name: len(each.files()) for name, each in found(tmp_path).items()} == dict.fromkeys(cameras, 3)


def test_named_parts_beside_an_undated_video_count_from_zero_as_it_does(tmp_path, films):
    cut(tmp_path, films[0], [(0, 4), (4, 8)])
    cameras = find_footage([("door", tmp_path), (None, films[1])], None)
    assert {name: each.span_s for name, each in cameras.items()} == {"door": (0, 8), "film": (0, LENGTH_S)}


def test_a_clock_that_is_set_back_does_not_mix_the_two_passes(tmp_path, films, caplog):
    cut(tmp_path, films[0], [(0, 10), (10, 20)], "Dahua .mp4")
    lost, _ = cut(tmp_path, films[0], [(20, 30), (30, 40)], "Dahua .mp4", zero=NINE - timedelta(seconds=15))
    cut(tmp_path, films[0], [(0, 1)], "Dahua .mp4", zero=NINE.replace(year=2000))
    assert read(found(tmp_path)["NVR_ch1"])[1].tolist() == [*range(100), *range(175, 200)]
    assert f"{lost} has the same times" in caplog.text
    assert "over a year older" in caplog.text


def test_damaged_files_are_named_and_passed_over(tmp_path, films, caplog):
    paths = cut(tmp_path, films[0], [(0, 4), (4, 8), (12, 16), (36, 40)])
    paths[0].write_bytes(paths[0].read_bytes()[:3000])  # its index is at its end
    paths[3].rename(f"{paths[3]}.part")
    remux(films[0], broken := tmp_path / "cam1-2027-01-05_09-00-16.mkv", 16, 36)
    broken.write_bytes(broken.read_bytes()[: broken.stat().st_size // 2])
    numbered_film(wide := tmp_path / "cam1-2027-01-05_09-00-08.mp4", 0, (96, 48), count=5)
    times_s, numbers = read(found(tmp_path)["cam1"])
    assert times_s == pytest.approx(numbers / RATE_HZ)
    assert numbers[:60].tolist() == [*range(20, 40), *range(60, 100)]
    assert all(str(path) in caplog.text for path in (paths[0], paths[3], broken, wide))


def test_a_file_that_breaks_in_the_middle_keeps_its_times(tmp_path, films, caplog):
    (path,) = cut(tmp_path, films[0], [(0, 20)], "Dahua .dav")
    third = len(content := path.read_bytes()) // 3
    path.write_bytes(content[:third] + bytes(third) + content[2 * third :])
    times_s, numbers = read(found(tmp_path)["NVR_ch1"])
    assert (times_s[-20:], numbers[-1]) == (pytest.approx(numbers[-20:] / RATE_HZ), 99)
    assert f"{path} has no frames for " in caplog.text


@pytest.mark.parametrize("dates_are_kept", [True, False])
def test_the_repeated_hour_is_neither_lost_nor_doubled(tmp_path, dates_are_kept):
    film = numbered_film(tmp_path / ".film.mp4", 0, rate_hz=Fraction(1, 300), count=48)
    zero = datetime(2026, 10, 25, 1, tzinfo=ZoneInfo(ZONE))
    for start_s in range(0, 4 * 3600, 1800):
        path = tmp_path / f"door_{datetime.fromtimestamp(zero.timestamp() + start_s, zero.tzinfo):%Y%m%d%H%M%S}.mp4"
        remux(film, path := path.with_stem(f"{path.stem} (1)") if path.exists() else path, start_s, start_s + 1800)
        os.utime(path, (0, zero.timestamp() + start_s + 1800 if dates_are_kept else 0))
    times_s, numbers = read(found(tmp_path)["door"], zero)
    assert (times_s.tolist(), numbers.tolist()) == (list(range(0, 4 * 3600, 300)), list(range(48)))


@pytest.mark.parametrize("zone", [ZONE, "Etc/GMT-1"])
def test_the_missing_hour_is_no_gap_whether_or_not_the_recorder_skips_it(tmp_path, zone):
    film = numbered_film(tmp_path / ".film.mp4", 0, rate_hz=Fraction(1, 300), count=36)
    zero = datetime(2027, 3, 28, 1, tzinfo=ZoneInfo(zone))
    cut(tmp_path, film, [(s, s + 1800) for s in range(0, 3 * 3600, 1800)], "Dahua .mp4", zero=zero)
    times_s, numbers = read(found(tmp_path)["NVR_ch1"], zero)
    assert (times_s.tolist(), numbers.tolist()) == (list(range(0, 3 * 3600, 300)), list(range(36)))


@pytest.mark.parametrize("change", [datetime(2027, 3, 28, 1, tzinfo=UTC), datetime(2026, 10, 25, 1, tzinfo=UTC)])
def test_the_clocks_change_within_a_dav_file(tmp_path, films, change):
    zero = (change - timedelta(seconds=6)).astimezone(ZoneInfo(ZONE))
    for path, end_s in zip(
        cut(tmp_path, films[0], [(0, 10), (10, 14)], "Dahua .dav", zero=zero), (10, 14), strict=True
    ):
        os.utime(path, (0, zero.timestamp() + end_s))
    assert_true(found(tmp_path)["NVR_ch1"], [(0, 14)], zero=zero)


def test_numbered_segments_without_dates_are_one_recording(tmp_path, films):
    for index in range(4):
        remux(films[0], tmp_path / f"door{index:03d}.ts", 2 * index, 2 * index + 2, 0)
    (tmp_path / "door002.ts").write_bytes(b"")
    assert_true(found(tmp_path)["door"], [(0, 4), (6, 8)], zero=datetime.fromtimestamp(0, UTC))


def test_a_stretch_by_local_times_leaves_out_the_camera_that_starts_later(tmp_path, films):
    cut(tmp_path, films[0], [(0, 4), (4, 8)])
    cut(tmp_path, films[1], [(0, 4), (4, 8)], number=2, zero=NINE + timedelta(1))
    inputs = Inputs(tmp_path, InputSettings("2027-01-05 09:00:02", "2027-01-06", timezone=ZONE))
    assert (list(inputs.image_sizes), inputs.clock) == (["cam1"], Clock(ZONE))
    assert inputs.footage["cam1"].span_s == (NINE.timestamp() + 2, NINE.timestamp() + 8)
    assert Inputs(tmp_path, InputSettings(2, 5, timezone=ZONE)).settings.span_s == tuple(NINE.timestamp() + np.r_[2, 5])
    with pytest.raises(InputError, match="no frame between"):
        Inputs(tmp_path, InputSettings("2027-02-01", timezone=ZONE))


def test_a_time_zone_makes_one_file_an_export_which_takes_a_runs_size(tmp_path, films):
    cut(tmp_path, films[0], [(0, 1)])
    assert list(Inputs(tmp_path, InputSettings()).footage) == ["cam1-2027-01-05_09-00-00"]
    footage = Inputs(tmp_path, InputSettings(timezone=ZONE)).footage["cam1"]
    assert next(footage.scaled_to((32, 24)).frames(Sampling()))[1].shape == (24, 32, 3)
    assert footage.scaled_to((48, 24)).image_size == (64, 48)


def test_a_rig_whose_cameras_are_named_after_files_still_matches():
    old = ("D01_20240501100000", "NVR_ch2_main_20240501100037_20240501110000", "20240501_100000_B4F5_ACCC8EE207AE")
    rig = Rig(tuple(Camera(name, (64, 48), time_offset_s=37.0) for name in old))
    given = given_rig(rig, dict.fromkeys(("D01", "NVR_ch2", "axis-ACCC8EE207AE"), (64, 48)))
    assert {c.name: c.time_offset_s for c in given.cameras} == {"D01": 0, "NVR_ch2": 0, "axis-ACCC8EE207AE": 0}
