import json

import numpy as np
import pytest

from birdsight import io
from birdsight.core import Camera, InputError, Lens, Link, Mount, Move, Rig, Scale, Verdict
from birdsight.core.geometry import pose_from_angles

POSE, KNOCKED = pose_from_angles((1, 2, 3), 40, 20, 5), pose_from_angles((1, 2, 3), 50, 20, 5)
RIG = Rig(
    (
        Camera(
            "door [1]",
            (640, 480),
            Lens("fisheye", 300, 301, 320, 240, (0.1, 0, 0, 1e-7)),
            POSE,
            time_offset_s=-12.5,
            clock_drift_ppm=40,
            moves=(Move(1.0, None), Move(2.0, KNOCKED)),
            verdict=Verdict("placed", 0.05, 0.4),
        ),
        Camera("robot", (320, 240), mount=Mount(0.4, -5, 0), verdict=Verdict("not placed", reason="why", group=("a",))),
    ),
    (Link(("door [1]", "robot"), 0.5),),
    Scale("assumed stature", 1.7),
)


def written(tmp_path, **camera):
    (tmp_path / "rig.json").write_text(json.dumps({"cameras": [{"name": "a", "image_size": [640, 480]} | camera]}))
    return tmp_path / "rig.json"


def test_everything_in_a_rig_survives_a_round_trip(tmp_path):
    io.write_rig(RIG, tmp_path / "rig.json")
    rig = io.read_rig(tmp_path / "rig.json")
    assert (rig.links, rig.scale) == (RIG.links, RIG.scale)
    for found, camera in zip(rig.cameras, RIG.cameras, strict=True):
        np.testing.assert_equal(vars(found) | {"moves": None}, vars(camera) | {"moves": None})
        np.testing.assert_equal([vars(move) for move in found.moves], [vars(move) for move in camera.moves])


def test_a_typed_rig_may_be_short_and_rounded(tmp_path):
    lens = {"model": "Pinhole", "fx": 500, "fy": 500, "cx": 320, "cy": 240, "distortion": [-0.1]}
    camera = io.read_rig(written(tmp_path, lens=lens, world_from_camera=POSE[:3].round(2).tolist()))["a"]
    assert camera.lens.distortion == (-0.1, 0, 0, 0, 0)
    rotation = camera.world_from_camera[:3, :3]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)


def test_a_typed_rig_may_have_capitals_notes_and_pasted_names(tmp_path):
    path = written(tmp_path, **{"name": "Cafe\u0301\u00a0door", "Time offset (s)": 2, "note": "by the till"})
    assert io.read_rig(path)["Café door"].time_offset_s == 2


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        ({"world_from_camera": (np.diag([1, -1, 1, 1]) @ POSE).tolist()}, "mirrored, as in a left-handed world"),
        ({"world_from_camera": POSE.T.tolist()}, "transpose it"),
        ({"world_from_camera": (np.diag([100, 100, 100, 1]) @ POSE).tolist()}, "not a rotation"),
        ({"world_from_camera": POSE[:3, :3].tolist()}, "4 rows of 4"),
        ({"lens": {"fx": -1, "fy": 1, "cx": 0, "cy": 0}}, r"cameras\[0\].lens.fx: Input should be greater than 0"),
        ({"lens": {"fx": 1, "fy": 1, "cx": 0, "cy": 0, "distortion": [0.1] * 8}}, "at most 5 distortion terms"),
        ({"lens": {"fx": 1, "fy": 1, "cx": 0, "cy": 0, "k1": 0.1}}, "a key k1, where birdsight reads the list"),
        ({"time_offset": 2}, "a key time_offset, where birdsight reads time_offset_s"),
        ({"mount": {"height_m": 1, "pitch_deg": 0, "roll_rad": 1}}, "a key roll_rad, where birdsight reads roll_deg"),
        ({"world_from_cam": POSE.tolist()}, "where birdsight reads world_from_camera"),
        ({"camera_from_world": POSE.tolist()}, "where birdsight reads world_from_camera"),
    ],
)
def test_a_malformed_rig_is_refused_with_its_cause(tmp_path, camera, cause):
    with pytest.raises(InputError, match=f"(?s)rig.json.*{cause}"):
        io.read_rig(written(tmp_path, **camera))


def test_camera_paths_are_blank_while_a_camera_is_not_placed(tmp_path):
    io.write_camera_paths(RIG, np.array([0.0, 1.0, 2.0]), tmp_path / "cameras.csv")
    lines = (tmp_path / "cameras.csv").read_text().splitlines()
    assert lines[0] == "time_s,camera,x_m,y_m,heading_deg,z_m,pitch_deg,roll_deg"
    assert lines[1::2] == [
        "0.0,door [1],1.0,2.0,40.0,3.0,20.0,5.0",
        "1.0,door [1],,,,,,",
        "2.0,door [1],1.0,2.0,50.0,3.0,20.0,5.0",
    ]
    rows = [(time_s, camera.name, camera.pose_at(time_s)) for time_s in (0.0, 1.0, 2.0) for camera in RIG.cameras]
    assert io.path_lines(rows).splitlines() == lines[1:]


def test_appended_camera_paths_come_back_under_any_name():
    names = ["=door", "'=door", 'a,,"b"', "nan"]
    text = io.path_lines((1.23456, name, None) for name in names)
    assert text.startswith("1.235,'=door,")
    assert list(io.parse_path_lines(text.encode())) == [(1.235, name, None) for name in names]
    assert io.path_lines([]) == ""


def test_only_files_that_birdsight_wrote_may_be_replaced(tmp_path):
    with pytest.raises(InputError, match="did not write it"):
        io.check_writable([written(tmp_path)])
    io.write_rig(RIG, tmp_path / "rig.json")
    io.check_writable([tmp_path / "rig.json"])


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), io.atomic_files(tmp_path) as staging:
        io.write_rig(RIG, staging / "rig.json")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
