from dataclasses import replace

import numpy as np
import pytest

from birdsight.core import InputError, Mount
from birdsight.core.geometry import ahead, moved_pose, pose_angles, pose_from_angles
from birdsight.registration import calibrate
from birdsight.simulation import simulate


def reposed(rig, change, names=None):
    cameras = [
        replace(each, world_from_camera=change(each.world_from_camera)) if each.name in (names or rig.names) else each
        for each in rig.cameras
    ]
    return replace(rig, cameras=tuple(cameras))


def assert_near(pose, true_pose):
    assert np.linalg.norm((pose - true_pose)[:3, 3]) < 0.4
    assert abs(np.angle(ahead(pose) / ahead(true_pose), deg=True)) < 2


def test_a_right_rig_is_kept_exactly(yard):
    for camera, true in zip(calibrate(yard.sightings, yard.rig).cameras, yard.rig.cameras, strict=True):
        assert camera.verdict.status == "given"
        assert camera.lens == true.lens
        assert (camera.world_from_camera == true.world_from_camera).all()


def test_a_pose_a_lens_and_a_mount_are_kept_and_completed(yard):
    posed, with_lens, mounted, _ = yard.rig.cameras
    mount = Mount(mounted.world_from_camera[2, 3], *pose_angles(mounted.world_from_camera)[1:])
    partial = posed, replace(with_lens, world_from_camera=None), replace(mounted, world_from_camera=None, mount=mount)
    rig = calibrate(yard.sightings, replace(yard.rig, cameras=partial))
    for name in rig.names:
        assert_near(rig[name].world_from_camera, yard.rig[name].world_from_camera)
    assert rig["c1"].lens == with_lens.lens
    assert rig["c2"].world_from_camera[2, 3] == pytest.approx(mount.height_m)
    assert pose_angles(rig["c2"].world_from_camera)[1:] == pytest.approx((mount.pitch_deg, mount.roll_deg))


@pytest.mark.parametrize("turn_deg", [3, 25])
def test_a_camera_that_has_turned_since_is_placed_again(yard, turn_deg):
    def turned(pose):
        return pose_from_angles(pose[:3, 3], *np.add(pose_angles(pose), (turn_deg, 0, 0)))

    rig = calibrate(yard.sightings, reposed(yard.rig, turned, ["c1"]))
    assert [camera.verdict.status for camera in rig.cameras] == ["given", "placed", "given", "given"]
    assert "no longer" in rig["c1"].verdict.reason
    assert_near(rig["c1"].world_from_camera, yard.rig["c1"].world_from_camera)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda pose: moved_pose(pose, 100, 0), "centimetres"),
        (lambda pose: np.diag([1, -1, -1, 1]) @ pose, "left-handed"),
        (lambda pose: np.diag([1, -1, 1, 1]) @ pose @ np.diag([-1, 1, 1, 1]), "left-handed"),
    ],
)
def test_other_units_and_handedness_are_named(yard, change, words):
    with pytest.raises(InputError, match=words):
        calibrate(yard.sightings, reposed(yard.rig, change))


@pytest.mark.parametrize(("preset", "seed"), [("demo", 1), ("standing", 0)])
def test_a_knocked_camera_is_never_used_while_it_is_wrong(preset, seed):
    scene = simulate(preset, seed, knock=True)
    (knock,) = scene.rig["c3"].moves
    rig = calibrate(scene.sightings, replace(scene.rig, cameras=scene.rig.cameras[:3]))
    (_, end_s, before), (start_s, _, after) = rig["c3"].stays()
    assert knock.time_s - 6 < end_s < knock.time_s + 0.3
    assert knock.time_s - 0.3 < start_s < knock.time_s + 6
    assert "moved" in rig["c3"].verdict.reason
    true_turn = ahead(knock.world_from_camera) / ahead(scene.rig["c3"].world_from_camera)
    assert abs(np.angle(ahead(after) / ahead(before) / true_turn, deg=True)) < 2
    assert not any(camera.moves for camera in rig.cameras[:3])


def test_true_poses_of_low_cameras_are_kept():
    scene = simulate("robots", 2, duration_s=30)
    rig = calibrate(scene.sightings, scene.rig)
    assert [(camera.verdict.status, camera.moves) for camera in rig.cameras] == [("given", ())] * 6


def test_a_camera_in_the_floor_is_refused():
    scene = simulate("demo", 1, duration_s=3)
    sunk = reposed(scene.rig, lambda pose: pose_from_angles((*pose[:2, 3], 0), *pose_angles(pose)), ["c2"])
    with pytest.raises(InputError, match="camera c2 in the floor"):
        calibrate(scene.sightings, sunk)
