"""The recordings beside the checkout, judged by their own scorer."""

import pytest

import birdsight
from birdsight import io
from birdsight.mapper import track_recording


@pytest.fixture
def scored(judged, shared, tmp_path):
    def score(what, scene, tracks):
        io.write_tracks(tracks, tmp_path / "tracks.csv")
        return judged(what, shared / "data" / scene, tmp_path / "tracks.csv")

    return score


def tracked(folder):
    return track_recording(io.read_sightings(folder / "detections.csv"), io.read_rig(folder / "rig.json"))


def test_terrace_from_boxes_alone(shared, scored):
    scores = scored("tracks", "terrace", tracked(shared / "data" / "terrace"))
    assert scores["MODA"] >= 95.5
    assert scores["IDF1"] >= 99


def test_terrace_with_nothing_given(shared, judged, tmp_path):
    birdsight.run(shared / "data/terrace/detections.csv", out=tmp_path)
    rig = judged("rig", shared / "data/terrace", tmp_path / "rig.json")
    assert (rig["placed"], rig["layout_m"] <= 0.04, rig["heading_deg"] <= 0.5) == (4, True, True)
    scores = judged("tracks", shared / "data/terrace", tmp_path / "tracks.csv", "--fit", tmp_path / "rig.json")
    assert scores["MODA"] >= 96.8
    assert scores["IDF1"] >= 99


def test_shelf_headings(shared, scored):
    scores = scored("headings", "shelf", tracked(shared / "data" / "shelf"))
    assert scores["mean_deg"] <= 6.6
    assert scores["found_percent"] >= 99


@pytest.mark.parametrize(
    ("scene", "name", "mota", "idf1"),
    [("wildtrack", "points_mvdet.csv", 92.3, 95.2), ("multiviewx", "points_tracktacular.csv", 96.6, 96.3)],
)
def test_other_detectors_points(shared, scored, scene, name, mota, idf1):
    scores = scored("tracks", scene, birdsight.track(shared / "data" / scene / name))
    assert scores["MOTA"] >= mota
    assert scores["IDF1"] >= idf1
