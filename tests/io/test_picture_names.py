import numpy as np
import pytest
from PIL import Image

from birdsight.core import InputError
from birdsight.io.footage import Sampling, find_footage


def saved(folder, names):
    """Pictures whose brightness tells their place in `names`."""
    folder.mkdir(exist_ok=True)
    for index, name in enumerate(names):
        Image.new("L", (16, 16), index).save(folder / name, "png")
    return folder


def read(folder, fps=2):
    (footage,) = find_footage([(None, folder)], fps).values()
    return [(round(time_s, 1), picture[0, 0, 0]) for time_s, picture in footage.frames(Sampling())]


@pytest.mark.parametrize(
    ("stems", "fps"),
    [
        ("frame8 frame9 frame10 frame14", 2),
        ("f1 f2 f3 f7 background", 2),
        ("IMG_9998 IMG_9999 IMG_0001 IMG_0005", 2),
        ("0.0 0.25 0.5 1.5", 2),
        ("ms0 ms33 ms67 ms200", 2),
        ("095958 095959 100000 100004", 2),
        ("1714557600.5 1714557601.0 1714557601.5 1714557603.5", None),
        ("1714557600500 1714557601000 1714557601500 1714557603500", None),
        ("2024-05-01_09-59-59.500 2024-05-01_10-00-00.000 2024-05-01_10-00-00.500 2024-05-01_10-00-02.500", None),
        ("20240501_100000_001 20240501_100000_002 20240501_100000_003 20240501_100000_007", 2),
    ],
)
def test_names_give_the_order_and_the_gaps(tmp_path, stems, fps):
    saved(tmp_path, [f"{stem}.png" for stem in stems.split()])
    assert read(tmp_path, fps) == [(0, 0), (0.5, 1), (1, 2), (3, 3)]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("cam1_0.png cam1_1.png cam2_0.png cam2_1.png", "more than one series"),
        ("0_left.png 1_left.png 0_right.png 1_right.png", "more than one series"),
        ("f1.jpg f1.png f2.jpg f2.png", "more than one series"),
        ("f0.png f2.png f5.png f9.png f30.png", "rise unevenly"),
        ("f1.HEIC f2.HEIC", "Export them as JPEG"),
    ],
)
def test_names_that_leave_the_times_unclear_are_refused(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path, names.split()))


def test_a_floor_plan_beside_a_cameras_folder_is_no_camera(tmp_path):
    saved(saved(tmp_path, ["plan.png"]) / "door", ["1.png", "2.png"])
    assert list(find_footage([(None, tmp_path)], 2)) == ["door"]


def test_folders_count_together_also_when_given_one_by_one(tmp_path):
    early, late = saved(tmp_path / "a", ["4.png", "5.png", "6.png"]), saved(tmp_path / "b", ["5.png", "6.png"])
    assert find_footage([(None, early), ("late", late)], 2)["late"].span_s == (0.5, 1.5)


def test_a_damaged_picture_is_left_out_with_a_warning(tmp_path, caplog):
    (saved(tmp_path, ["1.png", "2.png", "3.png"]) / "2.png").write_bytes(b"")
    assert read(tmp_path) == [(0, 0), (1, 2)]
    assert "2.png cannot be read" in caplog.text


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_pictures_keep_their_brightness(tmp_path, bits):
    Image.fromarray(np.full((16, 16), 200 << (bits - 8), np.uint16)).save(tmp_path / "1.png")
    assert read(tmp_path) == [(0, 200)]
