import pickle
import tempfile

import cv2
import numpy as np
import pytest
from bagging import KINDS, UNIX_S, bag

from birdsight.core import InputError
from birdsight.io.footage import Sampling, find_footage

SIZE = 48, 32
COLOURS = np.array([[200, 40, 40], [40, 200, 40], [40, 40, 200]], np.uint8)
STRIPES = np.tile(COLOURS.repeat(16, axis=0), (32, 1, 1))


def numbered(index):
    return np.full((32, 48, 3), index % 256, np.uint8)


def filmed(path, times_s, kind="ros1", compression=None, topic="/camera/image_raw"):
    with bag(path, kind, compression) as recorder:
        for time_s in times_s:
            recorder.picture(topic, time_s, numbered(round(10 * time_s)))
    return path


def cameras(*paths, topics=()):
    return find_footage([path if isinstance(path, tuple) else (None, path) for path in paths], None, topics)


def shown(footage, **sampling):
    frames = footage.frames(Sampling(**sampling))
    return [(round(time_s - UNIX_S, 3), int(picture[0, 0, 0])) for time_s, picture in frames]


@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        *((kind, None) for kind in KINDS),
        *[("ros1", "BZ2"), ("ros1", "LZ4"), ("sqlite", "FILE"), ("sqlite", "MESSAGE"), ("mcap", "STORAGE")],
    ],
)
def test_every_kind_of_bag_gives_its_pictures_by_their_stamps(tmp_path, kind, compression, monkeypatch):
    path = filmed(tmp_path / ("robot.bag" if kind == "ros1" else "robot"), np.arange(60) / 10, kind, compression)
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    footage = pickle.loads(pickle.dumps(cameras(path)["robot"]))
    assert footage.image_size == SIZE
    assert shown(footage, rate_hz=2) == [(index / 2, 5 * index) for index in range(12)]
    assert shown(footage, start_s=UNIX_S + 2.1, end_s=UNIX_S + 4) == [f for f in shown(footage) if 2.1 <= f[0] < 4]
    assert len(list(footage.sample_pictures(Sampling(), 3))) == 3
    next(reading := footage.frames(Sampling()))
    assert not [file for file in tmp_path.glob("tmp*/**/*") if file.is_file()]  # a kill would leave no pictures
    reading.close()
    if kind != "ros1" and not compression:
        assert shown(cameras(next(path.glob("robot*")))[next(path.glob("robot*")).stem]) == shown(footage)


def mosaic(pattern):
    plane = np.zeros((32, 48), np.uint8)
    for place, colour in enumerate(pattern):
        plane[place // 2 :: 2, place % 2 :: 2] = STRIPES[place // 2 :: 2, place % 2 :: 2, "rgb".index(colour)]
    return plane


def encodings():
    """Each one's rows, built by hand from its definition."""
    y, u, v = np.moveaxis(STRIPES @ np.array([[65.5, -37.8, 112], [128.6, -74.2, -93.8], [25, 112, -18.2]]) / 255, 2, 0)
    y, u, v = (y + 16).astype(np.uint8), (u[:, ::2] + 128).astype(np.uint8), (v[:, ::2] + 128).astype(np.uint8)
    opaque = np.full((32, 48), 255, np.uint8)
    yield from {"rgb8": STRIPES, "bgr8": STRIPES[..., ::-1], "8UC3": STRIPES[..., ::-1]}.items()
    yield from {"rgba8": np.dstack([STRIPES, opaque]), "bgra8": np.dstack([STRIPES[..., ::-1], opaque])}.items()
    yield from {"rgb16": STRIPES.astype("<u2") * 256, "bgr16": (STRIPES[..., ::-1] * 16.0).astype(">u2")}.items()
    yield from ((f"bayer_{pattern}8", mosaic(pattern)) for pattern in ("rggb", "bggr", "gbrg", "grbg"))
    yield "bayer_grbg16", (mosaic("grbg") * 4.0).astype(">u2")
    yield "yuv422", np.dstack([u, y[:, ::2], v, y[:, 1::2]])
    yield "yuv422_yuy2", np.dstack([y[:, ::2], u, y[:, 1::2], v])
    yield "nv12", np.vstack([y, np.dstack([u, v])[::2].reshape(16, 48)])
    yield "nv21", np.vstack([y, np.dstack([v, u])[::2].reshape(16, 48)])
    yield from {"mono8": STRIPES[..., 0], "mono16": (STRIPES[..., 0] * 256.0).astype(">u2")}.items()


@pytest.mark.parametrize("padding", [0, 7])
def test_encodings_padding_and_byte_order(tmp_path, padding):
    with bag(tmp_path / "a.bag") as recorder:
        for encoding, values in encodings():
            rows = np.pad(np.frombuffer(values.tobytes(), np.uint8).reshape(len(values), -1), ((0, 0), (0, padding)))
            big = values.dtype.byteorder == ">"
            recorder.raw(f"/is_{encoding}", 0, rows.tobytes(), SIZE, encoding, rows.shape[1], big)
        recorder.compressed("/jpeg/compressed", 0, STRIPES)
        recorder.compressed("/old/compressed", 0, STRIPES[..., ::-1], format="rgb8; jpeg compressed rgb8")
        recorder.compressed("/png/compressed", 0, STRIPES, ".png", "png")
        recorder.compressed("/mosaic/compressed", 0, mosaic("gbrg"), ".png", "bayer_gbrg8; png compressed ")
        recorder.compressed("/mono/compressed", 0, STRIPES[..., 0].astype(np.uint16) * 256, ".png", "mono16; png")
    found = cameras(tmp_path / "a.bag")
    assert len(found) == len(list(encodings())) + 5
    for name, footage in found.items():
        ((_, picture),) = footage.frames(Sampling())
        expected = COLOURS[:, [0, 0, 0]] if "mono" in name else COLOURS
        np.testing.assert_allclose(picture[16, 8::16].astype(int), expected, atol=4, err_msg=name)


def test_cameras_are_found_once_each_and_depth_is_left_out(tmp_path, caplog):
    with bag(tmp_path / "a", "mcap") as recorder:
        for topic in ("/front/image_raw", "/front/image_rect_color", "/depth_camera/image_raw", "/front/depth/image"):
            recorder.picture(topic, 0, STRIPES)
        recorder.compressed("/front/image_raw/compressed", 0, STRIPES)
        recorder.compressed("/back/image_raw/compressed", 0, STRIPES)
        recorder.compressed("/range/compressedDepth", 0, STRIPES, format="16UC1; compressedDepth png")
        recorder.compressed("/film/compressed", 0, STRIPES, format="h264")
        recorder.raw("/heat", 0, bytes(2 * 48 * 32), SIZE, "16UC1", 96)
        recorder.raw("/range", 0, bytes(4 * 48 * 32), SIZE, "32FC1", 192)
    assert list(cameras(tmp_path / "a")) == ["a/back/image_raw", "a/depth_camera/image_raw", "a/front/image_raw"]
    assert "/film/compressed is h264" in caplog.text
    assert list(cameras(("door", tmp_path / "a"), topics="back/image_raw")) == ["door"]
    assert list(cameras(tmp_path / "a", topics="warm=/heat, /front/depth/image")) == ["a/front/depth/image", "warm"]
    with pytest.raises(InputError, match=r"No bag has pictures on /side\. There are /back"):
        cameras(tmp_path / "a", topics=["/side"])
    with pytest.raises(InputError, match="32fc1"):
        cameras(tmp_path / "a", topics=["/range"])


def test_robots_with_one_topic_are_told_from_the_parts_of_a_split_bag(tmp_path):
    for name, times_s in {"robot_0": (0, 1, 2), "robot_1": (0.5, 1.5), "cart_0": (0, 1), "cart_1": (2, 3)}.items():
        filmed(tmp_path / f"{name}.bag", times_s)
    filmed(tmp_path / "later/cart_2.bag", (20,))
    found = cameras(tmp_path)
    assert list(found) == ["cart", "robot_0", "robot_1"]
    assert shown(found["cart"], start_s=UNIX_S + 1) == [(1, 10), (2, 20), (3, 30)]
    assert len(shown(cameras(("c", tmp_path / "later/cart_2.bag"), ("c", tmp_path / "cart_0.bag"))["c"])) == 3
    with pytest.raises(InputError, match="at the same times"):
        cameras(("r", tmp_path / "robot_0.bag"), ("r", tmp_path / "robot_1.bag"))


def test_robots_with_one_topic_in_one_bag_are_told_by_their_frames(tmp_path):
    with bag(tmp_path / "all", "sqlite") as recorder:
        for time_s in range(3):
            recorder.picture("/image", time_s, numbered(1), frame="one")
            recorder.picture("/image", time_s, numbered(2), frame="two")
            recorder.picture("/counted", time_s, numbered(3), frame=str(time_s))
    found = {name: [level for _, level in shown(each)] for name, each in cameras(tmp_path / "all").items()}
    assert found == {"all/counted": [3] * 3, "all/image/one": [1] * 3, "all/image/two": [2] * 3}


@pytest.mark.parametrize(
    ("stamps_s", "times_s", "zero_s"),
    [
        ([0, 0, 0, 0], UNIX_S + 0.03 + np.arange(4), 0),
        ([50, 51, 7, 8], UNIX_S + 0.03 + np.arange(4), 0),
        ([50, 0, 52, 53], [50, 51, 52, 53], UNIX_S - 49.97),
        ([50, 51, 50.9, 53], [50, 51, 53], UNIX_S - 49.97),
    ],
)
def test_missing_stamps_and_other_clocks(tmp_path, stamps_s, times_s, zero_s):
    with bag(tmp_path / "a.bag") as recorder:
        for index, stamp_s in enumerate(stamps_s):
            recorder.picture("/image", index, STRIPES, stamp_s=stamp_s)
    footage = cameras(tmp_path / "a.bag")["a"]
    np.testing.assert_allclose([time_s for time_s, _ in footage.frames(Sampling())], times_s, rtol=0, atol=1e-6)
    assert footage.clock_zero_s == pytest.approx(zero_s, rel=0, abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.0001, 0.5, 0.98])
def test_a_cut_off_bag_is_refused_with_the_cure(tmp_path, kind, share):
    path = filmed(tmp_path / ("a.bag" if kind == "ros1" else "a"), np.arange(40) / 10, kind)
    file = path if kind == "ros1" else next(path.glob("a*"))
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(InputError, match=r"(?s)cannot be read as a bag.*cut off.*mends"):
        cameras(path)


def test_damaged_pictures_are_left_out_and_huge_ones_refused(tmp_path, caplog):
    with bag(tmp_path / "a.bag") as recorder:
        recorder.raw("/image", 0, bytes(100), SIZE, "rgb8", 144)
        recorder.picture("/image", 1, numbered(9))
        whole = cv2.imencode(".jpg", STRIPES)[1].ravel()
        for time_s, data in enumerate([whole, whole[:-60]]):
            recorder.send("/jpeg", "sensor_msgs/msg/CompressedImage", time_s, format="jpeg", data=data)
        recorder.raw("/depth", 0, bytes(100), (60_000, 60_000), "mono8", 60_000)
    assert [len(shown(each)) for each in cameras(tmp_path / "a.bag").values()] == [1, 1]
    assert caplog.text.count("is damaged") == 2
    with pytest.raises(InputError, match="60000×60000"):
        cameras(tmp_path / "a.bag", topics="/depth")


def test_real_bags(shared):
    board, left, right = cameras(shared / "data/formats/rosbag1").values()
    assert (board.image_size, round(board.lens.fx), round(board.lens.distortion[0], 3)) == ((1280, 960), 1014, 0.157)
    assert board.span_s[0] == pytest.approx(1491682360.314066, rel=0, abs=1e-6)
    for fisheye in (left, right):
        pictures = [picture for _, picture in fisheye.frames(Sampling())]
        assert [picture.shape for picture in pictures] == [(800, 848, 3)] * 3
        assert pictures[0][10, 10, 0] < 30 < pictures[0][400, 420, 0]
