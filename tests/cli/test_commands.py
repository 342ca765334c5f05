import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from birdsight import io
from birdsight.cli import scenes
from birdsight.pipeline import jit
from birdsight.simulation import simulate


def test_run_writes_a_map_that_scores_well(birdsight, scene):
    ending = birdsight("run", scene / "detections.csv", "--out", "out")
    assert ending.status == 0
    assert all(f"c{index}" in ending.out for index in range(4))
    assert "at most 5 at once" in ending.out
    assert "assumed stature" in ending.out
    assert "Placing cameras" in ending.err
    scores = json.loads(birdsight("score", scene, "out", "--json").out)
    assert (scores["placed"], scores["fitted"]) == (4, True)
    assert scores["MODA"] > 98.5


@pytest.mark.parametrize("name", ["tracks.csv", "tracks.parquet"])
def test_track_keeps_a_given_rigs_frame_and_replaces_its_own_file(birdsight, scene, name):
    for _ in range(2):
        assert birdsight("track", scene / "detections.csv", "--rig", scene / "rig.json", "--out", name).status == 0
    scores = json.loads(birdsight("score", scene, name, "--json").out)
    assert not scores["fitted"]
    assert scores["MODA"] > 98.5


def test_a_camera_that_shares_nobody_is_not_placed_and_the_status_says_so(birdsight, scene):
    rows = "".join(f"x,{step / 4},300,100,350,260,640,480\n" for step in range(80))
    Path("other.csv").write_text(f"camera,time_s,x1,y1,x2,y2,image_width,image_height\n{rows}")
    ending = birdsight("run", scene / "detections.csv", "stray[/b]=other.csv", "--out", "out")
    assert ending.status == 3
    assert "stray[/b]: " in ending.out
    assert [camera.name for camera in io.read_rig("out/rig.json").placed] == ["c0", "c1", "c2", "c3"]


def test_where_no_camera_can_be_placed_every_file_is_still_written(birdsight):
    Path("few.csv").write_text("camera,time_s,x1,y1,x2,y2,image_width,image_height\na,0,0,0,50,480,640,480\n")
    ending = birdsight("run", "few.csv", "--out", "out")
    assert ending.status == 3
    assert "Nobody was tracked" in ending.out
    assert len(list(Path("out").iterdir())) == 5


def test_calibrate_takes_a_known_height(birdsight, scene):
    io.write_sightings(io.read_sightings(scene / "detections.csv").of_cameras(["c0", "c1"]), "two.csv")
    assert birdsight("calibrate", "two.csv", "--camera-height", "c1=4m", "--out", "rig.json").status == 0
    assert io.read_rig("rig.json")["c1"].world_from_camera[2, 3] == pytest.approx(4)


@pytest.mark.slow
def test_the_demo_maps_the_videos_that_it_draws(birdsight, monkeypatch):
    monkeypatch.setattr(scenes, "DEMO_S", 3.0)
    monkeypatch.setattr(jit, "_in_background", len)  # it only fills a cache, which is full by now
    ending = birdsight("demo")
    assert "MODA" in ending.out
    scores = json.loads(birdsight("score", "birdsight-demo/scene", "birdsight-demo", "--json").out)
    assert scores["placed"] >= 3
    assert scores["MODA"] > 97


def test_a_wrong_clock_hint_is_not_believed(birdsight, scene):
    seen = io.read_sightings(scene / "detections.csv")
    io.write_sightings(replace(seen, clock_hints_s=np.array([[0.0], [7], [0], [3600]])), "hinted.parquet")
    assert birdsight("calibrate", "hinted.parquet", "--out", "rig.json").status == 0
    assert [camera.time_offset_s for camera in io.read_rig("rig.json").cameras] == pytest.approx([0] * 4, abs=0.05)


def test_a_drifting_clock_is_shown_as_it_was_in_the_recording(birdsight):
    scene, start_s = simulate("demo", 1, duration_s=2), 1.8e9
    cameras = [*scene.rig.cameras[:3], replace(scene.rig.cameras[3], clock_drift_ppm=800, time_offset_s=-1_439_999.75)]
    io.write_rig(replace(scene.rig, cameras=tuple(cameras)), "rig.json")
    io.write_sightings(replace(scene.sightings, frame_time_s=scene.sightings.frame_time_s + start_s), "boxes.parquet")
    printed = birdsight("run", "boxes.parquet", "--rig", "rig.json", "--online", "--out", "out").out
    assert " 0.25" in next(line for line in printed.splitlines() if "c3" in line)
    assert '"time_offset_s":0.249' in Path("out/report.html").read_text()
