"""The recordings beside the checkout, judged by their own scorer."""

import json
import subprocess
import sys

import pytest

import birdsight
from birdsight import io
from birdsight.recording import track_recording


def judged(shared, what, scene, tracks, folder):
    io.write_tracks(tracks, folder / "tracks.csv")
    command = [sys.executable, shared / "score.py", what, shared / "data" / scene, folder / "tracks.csv"]
    return json.loads(subprocess.check_output(command))


def tracked(folder):
    return track_recording(io.read_sightings(folder / "detections.csv"), io.read_rig(folder / "rig.json"))


def test_terrace_from_boxes_alone(shared, tmp_path):
    scores = judged(shared, "tracks", "terrace", tracked(shared / "data" / "terrace"), tmp_path)
    assert scores["MODA"] >= 94
    assert scores["IDF1"] >= 85


def test_shelf_headings(shared, tmp_path):
    scores = judged(shared, "headings", "shelf", tracked(shared / "data" / "shelf"), tmp_path)
    assert scores["mean_deg"] <= 9
    assert scores["found_percent"] >= 95


@pytest.mark.parametrize(
    ("scene", "name", "mota", "idf1"),
    [("wildtrack", "points_mvdet.csv", 90, 93), ("multiviewx", "points_tracktacular.csv", 95, 90)],
)
def test_other_detectors_points(shared, tmp_path, scene, name, mota, idf1):
    scores = judged(shared, "tracks", scene, birdsight.track(shared / "data" / scene / name), tmp_path)
    assert scores["MOTA"] >= mota
    assert scores["IDF1"] >= idf1
