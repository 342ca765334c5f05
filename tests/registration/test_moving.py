import math
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from staging import circle, film, missing, square

from birdsight import io
from birdsight.core import InputError, Mount, Sightings
from birdsight.core.geometry import moved_pose, pose_angles
from birdsight.evaluation import path_errors, score_paths
from birdsight.io.tracks import write_odometry
from birdsight.perception.motion import BackgroundFlow
from birdsight.registration import calibrate, place_each_instant
from birdsight.registration.moving.observations import shaky_cameras
from birdsight.simulation import pictures, simulate
from birdsight.simulation.detection import DETECTORS, sightings_of
from birdsight.simulation.presets import driven

DRIVING = ["robot1", "robot2", "robot3", "robot4"]


def mounted(rig):
    mounts = [Mount(c.world_from_camera[2, 3], *pose_angles(c.world_from_camera)[1:]) for c in rig.cameras]
    cameras = [replace(c, world_from_camera=None, moves=(), mount=m) for c, m in zip(rig.cameras, mounts, strict=True)]
    return replace(rig, cameras=tuple(cameras))


def panning(scene):
    """The scene with its last camera swinging by 12°."""
    *others, last = scene.scenario.cameras
    pose = last.camera.world_from_camera
    at = complex(*pose[:2, 3])

    def route(times_s):
        return [moved_pose(pose, turn, at - turn * at) for turn in np.exp(0.21j * np.sin(0.7 * times_s))]

    scenario = replace(scene.scenario, duration_s=20, cameras=(*others, driven(replace(last, route=route), 20)))
    sightings = sightings_of(np.random.default_rng(0), scenario, scene.crowd, DETECTORS["modest"], False)
    return sightings, replace(scene.rig, cameras=tuple(each.camera for each in scenario.cameras))


@pytest.fixture(scope="module")
def swarm():
    return simulate("swarm", 100, duration_s=12, joints=True)


def test_driving_robots_are_followed(swarm):
    rig = calibrate(swarm.sightings, mounted(swarm.rig), moving=DRIVING)
    scores = score_paths(rig, swarm.rig, swarm.sightings.times_of("robot0"))
    assert scores["placed_percent"] > 78
    assert scores["mean_m"] < 0.26
    assert scores["mean_deg"] < 1.6
    assert [camera.travels for camera in rig.cameras] == [False, True, True, True, True]


def test_a_blind_robot_is_lost_unless_its_odometry_carries_it(swarm, tmp_path):
    seen = swarm.sightings
    seen = seen.keep_boxes((seen.camera != 2) | (seen.time_s < 6)).of_cameras(["robot0", "robot1", "robot2"])
    late_s = np.arange(9, 11.5, 0.2)
    assert calibrate(seen, mounted(swarm.rig), moving=DRIVING[:2])["robot2"].pose_at(9) is None
    write_odometry(swarm.with_odometry, tmp_path / "wheels.csv")
    rig = calibrate(io.read_odometry(tmp_path / "wheels.csv").added_to(seen), mounted(swarm.rig))
    assert path_errors(rig, swarm.rig, late_s)[:, 2, 0].max() < 0.6


def test_with_no_fixed_camera_the_map_outlives_its_first_and_is_said_to_drift():
    swarm = simulate("swarm", 111, duration_s=12, joints=True)  # the others go on sharing people
    seen = swarm.sightings
    rig = calibrate(
        seen.keep_frames((seen.frame_camera > 0) | (seen.frame_time_s < 6)), mounted(swarm.rig), moving=swarm.rig.names
    )
    assert (
        np.nanmean(path_errors(replace(rig, cameras=rig.cameras[1:]), swarm.rig, np.arange(7, 11.5, 0.2))[..., 0]) < 0.5
    )
    paths = [[camera.pose_at(time_s) for time_s in np.arange(5, 10, 0.2)] for camera in rig.cameras[1:]]
    steps_m = [
        math.dist(a[:2, 3], b[:2, 3]) for path in paths for a, b in pairwise(path) if a is not None and b is not None
    ]
    assert len(steps_m) > 15 and max(steps_m) < 0.8
    assert "drift" in rig["robot1"].verdict.reason


def test_a_robot_that_is_never_found_gets_a_robots_advice():
    times_s = np.arange(40) / 4
    seen = missing(film(square(), times_s, [circle(times_s)]), 0, "d")
    verdict = calibrate(seen, square(3), moving=["d"])["d"].verdict
    assert verdict.status == "not placed" and "lens and mount" in verdict.advice


def test_a_camera_that_pans_undeclared_is_found_to_move(yard):
    sightings, true = panning(yard)
    rig = calibrate(sightings, replace(true, cameras=(*true.cameras[:3], replace(true["c3"], moves=()))))
    assert "found to move" in rig["c3"].verdict.reason
    assert [camera.verdict.status for camera in rig.cameras[:3]] == ["given"] * 3
    degrees = path_errors(rig, true, sightings.times_of("c0"))[:, 3, 1]
    assert np.isfinite(degrees).mean() > 0.7
    assert np.nanmean(degrees) < 2


def test_the_background_s_motion_is_measured_and_gives_a_moving_camera_away():
    scene = simulate("demo", 0, duration_s=1)
    picture, times_s = next(pictures(scene, "c0"))[1], np.arange(48) / 4
    picture = cv2.add(
        picture, cv2.resize(np.random.default_rng(0).integers(40, size=(45, 80, 3), dtype=np.uint8), (640, 360))
    )
    warps = {}
    for name, shifts_px in {"panning": 40 * np.sin(0.6 * times_s), "still": 0 * times_s}.items():
        flow = BackgroundFlow()
        warps[name] = np.array(
            [flow(cv2.warpAffine(picture, np.array([(1, 0, x), (0, 1, 0.0)]), (640, 360))) for x in shifts_px]
        )
        middle = warps[name][1:].reshape(-1, 3, 3) @ (320, 180, 1)
        assert middle[:, 0] / middle[:, 2] - 320 == pytest.approx(np.diff(shifts_px), abs=0.7)
    rows = np.repeat(list(warps), 48), np.tile(times_s, 2), np.full((96, 4), np.nan), np.zeros(96), (640, 360)
    assert shaky_cameras(Sightings.from_rows(*rows, picture_motion=np.concatenate(list(warps.values())))) == {"panning"}


def test_a_given_path_is_kept_on_its_clock(swarm):
    rows = swarm.sightings.to_rows()
    parked = rows["camera"] == "robot0"
    rows |= {"camera": np.where(parked, "still", rows["camera"]), "time_s": rows["time_s"] - 50 * parked}
    given = (*swarm.rig.cameras[1:], replace(swarm.rig["robot0"], name="still", time_offset_s=50.0))
    again = calibrate(Sightings.from_rows(**rows), replace(swarm.rig, cameras=given))
    assert [camera.time_offset_s for camera in again.cameras] == [0, 0, 0, 0, 50]
    rig = calibrate(swarm.sightings, swarm.rig)
    assert np.nanmax(path_errors(rig, swarm.rig, swarm.sightings.times_of("robot0"))) < 1e-9
    assert len(rig.placed) == 5


def test_an_unknown_name_is_refused(swarm):
    with pytest.raises(InputError, match="robot9"):
        calibrate(swarm.sightings, moving=["robot9"])


@pytest.mark.parametrize("seed", [100, 101])
def test_single_instants_place_cameras_and_carry_nothing_over(seed):
    scene = simulate("csrd", seed, duration_s=40)
    times_s, given = scene.sightings.times_of("ugv1"), mounted(scene.rig)
    rig = place_each_instant(scene.sightings, given)
    scores = score_paths(rig, scene.rig, times_s)
    assert scores["placed_percent"] > 97
    assert scores["mean_m"] < 0.12
    assert scores["mean_deg"] < 0.45
    alone = place_each_instant(scene.sightings.between(times_s[5], times_s[6]), given)
    assert np.nanmax(path_errors(alone, rig, times_s[5:6])) < 1e-6


def test_single_instants_of_a_real_recording(shared):
    sightings, true = (
        io.read_sightings(shared / "data/shelf/detections.csv"),
        io.read_rig(shared / "data/shelf/rig.json"),
    )
    times_s = sightings.times_of("cam0")[::10]
    rig = place_each_instant(sightings.keep_frames(np.isin(sightings.frame_time_s, times_s)), mounted(true))
    scores = score_paths(rig, true, times_s)
    assert scores["placed_percent"] > 87
    assert scores["mean_m"] < 0.22
    assert scores["mean_deg"] < 2.8


def test_single_instants_need_lenses_and_mounts(yard):
    with pytest.raises(InputError, match="no lens and mount for c0, c1, c2, c3"):
        place_each_instant(yard.sightings, None)


@pytest.mark.slow
def test_fixed_cameras_do_not_wander_round_one_that_is_placed_alone():
    rig = calibrate(simulate("standing", 2001, duration_s=30).sightings)
    assert not any(camera.travels for camera in rig.cameras)
