import json
from dataclasses import replace

import numpy as np

from birdsight import io
from birdsight.core import Move, Sim2, moved_pose
from birdsight.pipeline.scenes import save_scene
from birdsight.simulation import simulate


def test_robots_run_with_odometry_and_their_rig_is_taken_again(birdsight, judged, tmp_path):
    save_scene(simulate("swarm", 100, duration_s=8, joints=True), "scene")
    moving = "--moving", "robot1, robot2,robot3,robot4", "--odometry", "scene/odometry.csv"
    assert birdsight("run", "scene/detections.csv", "--rig", "scene/rig.json", *moving, "--out", "out").status == 0
    theirs, ours = (
        judged("cameras", "scene", "out/cameras.csv"),
        json.loads(birdsight("score", "scene", "out", "--json").out),
    )
    assert theirs["placed_percent"] > 97
    assert theirs["mean_m"] < 0.12
    assert abs(theirs["mean_m"] - ours["mean_m"]) < 0.011
    assert birdsight("track", "scene/detections.csv", "--rig", "out/rig.json", "--out", "again.csv").status == 0
    assert abs(len(io.read_tracks("again.csv")) / len(io.read_tracks("out/tracks.csv")) - 1) < 0.05


def test_each_instant_writes_a_row_for_every_camera_and_instant(birdsight, judged, tmp_path):
    save_scene(simulate("csrd", 100, duration_s=20), "scene")
    ending = birdsight(
        "calibrate", "scene/detections.csv", "--rig", "scene/rig.json", "--each-instant", "--out", "c.csv"
    )
    assert ending.status == 0
    assert len((tmp_path / "c.csv").read_text().splitlines()) == 1 + 5 * 5
    assert judged("cameras", "scene", "c.csv")["mean_m"] < 0.09


def test_a_moving_camera_that_is_not_there_is_named(birdsight, scene):
    ending = birdsight("calibrate", scene / "detections.csv", "--moving", "c0,drone", "--out", "rig.json")
    assert ending.status == 2
    assert "no camera drone" in ending.err


def test_a_scene_with_no_fixed_camera_is_scored_though_its_map_drifts(birdsight, site, tmp_path):
    site("robots", 4, lambda scene: replace(scene, duration_s=5))
    scene, out = io.read_scene(tmp_path), tmp_path / "out"
    out.mkdir()

    def drift(time_s):
        return Sim2(np.exp(1j * (2 + 0.2 * time_s)), 3j * time_s)

    def drifted(camera):
        moves = tuple(Move(m.time_s, moved_pose(m.world_from_camera, *drift(m.time_s))) for m in camera.moves)
        return replace(camera, world_from_camera=moves[0].world_from_camera, moves=moves)

    io.write_rig(replace(scene.rig, cameras=tuple(map(drifted, scene.rig.cameras))), out / "rig.json")
    io.write_tracks(drift(scene.truth.time_s).tracks(scene.truth), out / "tracks.csv")
    scores = json.loads(birdsight("score", tmp_path, out, "--json").out)
    assert (scores["MODA"], scores["placed_percent"], scores["mean_m"]) == (100, 100, 0)
