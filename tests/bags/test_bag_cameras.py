"""Lenses, mounts and odometry."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from bagging import OPTICAL, bag, body

from birdsight import io, simulation
from birdsight.core import Camera, Lens, Mount, Rig
from birdsight.core.geometry import pose_angles
from birdsight.inputs.rigs import with_described
from birdsight.io.footage import find_footage
from birdsight.io.tracks import poses_at
from birdsight.registration import Known, KnownLength

PICTURE = np.zeros((48, 64, 3), np.uint8)
K = [60, 0, 30, 0, 62, 25, 0, 0, 1]
RAW = Lens("pinhole", 60, 62, 30, 25, (0,) * 5)


def cameras(path):
    return list(find_footage([(None, path)], None).values())


@pytest.mark.parametrize(
    ("topic", "info", "lens"),
    [
        ("image_raw", {"d": (0.1, 0.2, 0.01, 0.02, 0.3)}, replace(RAW, distortion=(0.1, 0.2, 0.01, 0.02, 0.3))),
        ("image_raw", {"d": (0.1, 0, 0, 0), "model": "equidistant"}, Lens("fisheye", 60, 62, 30, 25, (0.1, 0, 0, 0))),
        (
            "image_raw",
            {"d": (0.1, *[0] * 7), "model": "rational_polynomial"},
            replace(RAW, distortion=(0.1, 0, 0, 0, 0)),
        ),
        ("image_raw", {"model": ""}, RAW),
        (
            "image_rect",
            {"d": (0.1,) * 4, "model": "equidistant", "p": np.reshape(K, (3, 3)) @ np.eye(3, 4), "k": np.eye(3)},
            RAW,
        ),
        ("image_raw", {"size": (128, 96), "k": [120, 0, 60, 0, 124, 50, 0, 0, 1], "binning": 2}, RAW),
        ("image_raw", {"size": (200, 200), "k": [60, 0, 40, 0, 62, 45, 0, 0, 1], "roi": (10, 20, 64, 48)}, RAW),
        ("image_raw", {"k": np.zeros(9)}, None),
        ("image_raw", {"k": [1e-9, *K[1:]]}, "no camera has such numbers"),
        ("image_raw", {"size": (64, 64)}, "is for pictures of 64×64"),
        ("image_raw", {"d": (0.9,), "model": "fov"}, "no distortion model like 'fov'"),
    ],
)
def test_camera_info_is_the_lens(tmp_path, caplog, topic, info, lens):
    with bag(tmp_path / "a", "mcap") as recorder:
        recorder.info("/other/camera_info", 0, (64, 48), np.eye(3), frame="other")
        recorder.info("/front/camera_info", 0, **{"size": (64, 48), "k": K} | info)
        recorder.picture(f"/front/{topic}", 0, PICTURE)
    assert cameras(tmp_path / "a")[0].lens == (None if isinstance(lens, str) else lens)
    assert lens in caplog.text if isinstance(lens, str) else not caplog.text


@pytest.mark.parametrize(
    ("kind", "frame"), [("ros1", "camera_optical_frame"), ("sqlite", "camera_link"), ("mcap", "lens")]
)
@pytest.mark.parametrize("pitch_deg", [0, 20, 90])
def test_a_turning_robot_swings_its_camera_round(tmp_path, kind, frame, pitch_deg):
    path, housing = tmp_path / ("a.bag" if kind == "ros1" else "a"), body(0.5, 0.2, 1.1, 90, pitch_deg)
    with bag(path, kind) as recorder:
        recorder.link("base_footprint", "/base_link", body(z_m=0.1))
        recorder.link("base_link", "camera_link", housing, topic="/tf")
        for name in ("camera_optical_frame", "lens"):
            recorder.link("camera_link", name, OPTICAL)
        for step in range(21):
            recorder.picture("/camera/image", step / 10, PICTURE, frame=frame, stamp_s=100 + step / 10)
            recorder.odometry("/odom", step / 10, body(step / 10, 0, 0.1, 9 * step))
    (camera,) = cameras(path)
    assert astuple(camera.mount) == pytest.approx((1.2, pitch_deg, 0), abs=1e-4)
    poses = poses_at(camera.odometry, np.array([100.00001, 101, 101.99999]))
    np.testing.assert_allclose(poses, [[0.5, 0.2, 90], [0.8, 0.5, 180], [1.5, -0.2, 270]], atol=0.005)


def test_each_camera_gets_its_own_robots_odometry_or_none(tmp_path, caplog):
    with bag(tmp_path / "all.bag") as recorder:
        for robot, height_m in {"fast": 1.0, "slow": 0.5, "parked": 0.7}.items():
            recorder.link("base_link", "optical", body(z_m=height_m) @ OPTICAL, topic=f"/{robot}/tf_static")
        for step in range(11):
            time_s, reset_m = step / 10, 40 * (step > 5)
            for robot in ("fast", "panning", "parked", "slow", "unlinked", "wall"):
                recorder.picture(f"/{robot}/camera/image", time_s, PICTURE)
            for robot, x_m in {"fast": 2 * time_s, "slow": time_s + reset_m, "parked": 0.004 * (step % 2)}.items():
                recorder.odometry(f"/{robot}/odom", time_s, body(x_m))
            for robot in ("panning", "unlinked"):
                recorder.odometry(f"/{robot}/odom", time_s, body(3 * time_s))
            recorder.link("base_link", "optical", body(z_m=1, yaw_deg=step) @ OPTICAL, time_s, "/panning/tf")
    found = cameras(tmp_path / "all.bag")
    assert [each.mount and each.mount.height_m for each in found] == [1, None, 0.7, 0.5, None, None]
    driven_m = [None if each.odometry is None else round(np.ptp(each.odometry[:, 1]), 3) for each in found]
    assert driven_m == [2, None, None, 0.9, 3, None]
    assert caplog.text.count("taken to look ahead") == 1


def test_stated_lenses_and_mounts_are_kept_and_yield_to_the_user_and_the_people(tmp_path, caplog):
    scene = simulation.simulate("demo", 0, duration_s=4)
    true = {c.name: Mount(c.world_from_camera[2, 3], *pose_angles(c.world_from_camera)[1:]) for c in scene.rig.cameras}
    mounts = true | {"c1": replace(true["c1"], height_m=true["c1"].height_m / 2)}
    stated = tuple(Camera(each.name, each.image_size, each.lens, mount=mounts[each.name]) for each in scene.rig.cameras)
    io.write_sightings(replace(scene.sightings, described=stated), tmp_path / "a.parquet")
    seen = io.read_sightings(tmp_path / "a.parquet")
    rig = with_described(Rig((Camera("c2", stated[2].image_size, RAW, mount=Mount(3, 0, 0)), scene.rig["c3"])), seen)
    assert [camera.mount for camera in rig.cameras] == [true["c0"], None, Mount(3, 0, 0), None]
    assert [camera.lens for camera in rig.cameras] == [stated[0].lens, stated[1].lens, RAW, stated[3].lens]
    assert "Camera c1" in caplog.text
    assert not any(camera.mount for camera in with_described(None, seen, Known((KnownLength("stature", 1.6),))).cameras)
