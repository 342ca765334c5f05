import shutil
from pathlib import Path

import numpy as np
import pytest

from birdsight import io, simulation


def assert_refused(ending, *words):
    assert ending.status == 2
    assert all(word in ending.err for word in words), ending.err
    assert "Traceback" not in ending.err
    assert len(ending.err.splitlines()) <= 6
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.mp4", None, "no such file"),
        ("empty.mp4", b"", "is empty"),
        ("text.mp4", b"not a video at all", "cannot be read as a video"),
        ("empty.csv", b"", "is empty"),
        ("other.csv", b"name,age\nAda,36\n", "names its columns"),
        ("nobody.csv", b"camera,time_s,x1,y1,x2,y2,image_width,image_height\na,0,,,,,640,480\n", "nobody is seen"),
        ("bad.parquet", b"PAR1 cut off", "cannot be read"),
        ("one.jpg", b"\xff\xd8", "is one picture"),
    ],
)
def test_a_bad_input_is_named_with_its_cause(birdsight, name, content, cause):
    if content is not None:
        Path(name).write_bytes(content)
    assert_refused(birdsight("run", name, "--out", "out"), name, cause)


def test_a_folder_without_footage(birdsight):
    Path("holiday").mkdir()
    assert_refused(birdsight("run", "holiday", "--out", "out"), "holiday holds no videos")


def test_an_address_is_refused_without_showing_its_password(birdsight):
    ending = birdsight("run", "rtsp://me:secret@localhost/door", "--out", "out")
    assert_refused(ending, "rtsp://")
    assert "secret" not in ending.err


def test_footage_with_nobody_in_it(birdsight):
    io.write_video("yard.mp4", simulation.pictures(simulation.simulate("demo", 0, people=0, duration_s=0.25), "c0"))
    assert_refused(birdsight("run", "yard.mp4", "--out", "out"), "yard.mp4", "nobody is seen")


def test_a_stretch_outside_the_video(birdsight):
    io.write_video("a.mp4", [(time_s, np.zeros((32, 32, 3), np.uint8)) for time_s in (0, 1)])
    assert_refused(birdsight("run", "a.mp4", "--start", 60, "--out", "out"), "a.mp4", "no frame")


def test_a_rig_of_other_cameras(birdsight, scene):
    io.write_rig(simulation.simulate("robots", 0, duration_s=1).rig, "robots.json")
    ending = birdsight("run", scene / "detections.csv", "--rig", "robots.json", "--out", "out")
    assert_refused(ending, "robots.json", "robot0", "c0")


@pytest.mark.parametrize(
    ("command", "out", "theirs"),
    [
        ("run", "mine", "mine/tracks.csv"),
        ("run", "mine", "mine/report.html"),
        ("detect", "mine/a.csv", "mine/a.csv"),
        ("calibrate", "mine/a.json", "mine/a.json"),
        ("track", "mine/a.csv", "mine/a.csv"),
    ],
)
def test_somebody_elses_file_is_never_replaced(birdsight, scene, command, out, theirs):
    Path("mine").mkdir()
    Path(theirs).write_text("my own work")
    assert_refused(birdsight(command, scene / "detections.csv", "--out", out), theirs, "did not write it")
    assert [path.read_text() for path in Path("mine").iterdir()] == ["my own work"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "kept/sightings.parquet", "--end", 9, "--out", "kept"), "only a stretch"),
        (("detect", "kept/sightings.parquet", "--end", 9, "--out", "kept/sightings.parquet"), "an input too"),
        (("run", "scene/detections.csv", "--out", "scene"), "is a scene"),
    ],
)
def test_a_run_does_not_destroy_what_it_cannot_make_again(birdsight, scene, arguments, cause):
    shutil.copytree(scene, "scene")
    io.write_sightings(io.read_sightings(scene / "detections.csv"), "kept/sightings.parquet")
    assert_refused(birdsight(*arguments), cause)
