"""The scores against two independent implementations."""

import json
import os
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

from birdsight import io
from birdsight.evaluation import score_headings, score_rig, score_tracks
from birdsight.simulation import simulate


@pytest.fixture(scope="module")
def judge(shared):
    return runpy.run_path(str(shared / "score.py"))


@pytest.fixture
def trackeval(tmp_path):
    python = os.environ.get("BIRDSIGHT_PEERS_PYTHON")
    if not python:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("BIRDSIGHT_PEERS_PYTHON names no Python with TrackEval")

    def score(found, truth):
        tables = {"truth": truth, "found": found}
        np.savez(tmp_path / "both.npz", **{name: np.c_[t.time_s, t.id, t.xy_m] for name, t in tables.items()})
        command = [python, Path(__file__).with_name("trackeval_scores.py"), tmp_path / "both.npz"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])

    return score


def assert_agree(ours, theirs, tolerance=1e-6):
    assert len(theirs) >= 2
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=tolerance)


def scene_scores(folder, found, **options):
    scene = io.read_scene(folder)
    options = {"area_m": scene.area_m, "span_s": (scene.score_from_s, np.inf), "positions": scene.positions} | options
    return score_tracks(found, scene.truth, **options)


def test_a_published_trackers_file(shared, judge):
    folder = shared / "data/multiviewx"
    path = folder / "tracks_tracktacular.csv"
    assert_agree(scene_scores(folder, io.read_tracks(path)), judge["score_tracks"](folder, path, None))


@pytest.mark.parametrize(("name", "span_s"), [("terrace", (101, np.inf)), ("wildtrack", (20, 70))])
def test_a_self_calibrated_run(shared, judge, spoiled, elsewhere, tmp_path, name, span_s):
    folder = shared / "data" / name
    scene = io.read_scene(folder)
    rig, found = elsewhere(scene.rig, spoiled(scene.truth, 1), error_m=0.2)
    io.write_rig(rig, tmp_path / "rig.json")
    io.write_tracks(found, tmp_path / "tracks.csv")
    rig, found = io.read_rig(tmp_path / "rig.json"), io.read_tracks(tmp_path / "tracks.csv")

    theirs = judge["score_tracks"](folder, tmp_path / "tracks.csv", tmp_path / "rig.json", span_s)
    assert_agree(scene_scores(folder, found, span_s=span_s, fit=(rig, scene.rig)), theirs)
    assert_agree(score_rig(rig, scene.rig), judge["score_rig"](folder, tmp_path / "rig.json"))


def test_headings_against_walking_directions(shared, judge, spoiled, tmp_path):
    folder = shared / "data/terrace"
    truth = io.read_scene(folder).truth
    io.write_tracks(spoiled(truth, 2), tmp_path / "tracks.csv")
    theirs = judge["score_headings"](folder, tmp_path / "tracks.csv")
    assert_agree(score_headings(io.read_tracks(tmp_path / "tracks.csv"), truth), theirs)


def test_headings_of_a_written_scene(judge, spoiled, tmp_path):
    scene = simulate("standing", 0, duration_s=10)
    io.write_scene(tmp_path, scene.rig, scene.truth, scene.sightings, scene.area_m)
    io.write_tracks(spoiled(scene.truth, 3), tmp_path / "tracks.csv")
    ours = score_headings(io.read_tracks(tmp_path / "tracks.csv"), scene.truth)
    assert_agree(ours, judge["score_headings"](tmp_path, tmp_path / "tracks.csv"), tolerance=0.5)  # files are rounded


def test_trackeval_without_gaps(trackeval, spoiled):
    truth = simulate("junction", 0, duration_s=60).truth
    found = spoiled(truth, 4, gaps=0, ghost_m=0)  # the ghost leaves its own person unmatched, which is a gap
    assert_agree(score_tracks(found, truth), trackeval(found, truth))


def test_trackeval_on_a_published_trackers_file(trackeval, shared):
    truth = io.read_scene(shared / "data/multiviewx").truth
    found = io.read_tracks(shared / "data/multiviewx/tracks_tracktacular.csv")
    ours, theirs = score_tracks(found, truth), trackeval(found, truth)
    assert_agree(ours, {name: theirs[name] for name in ("IDF1", "HOTA")})
    # After a miss, TrackEval no longer prefers the person's last track, so its CLEAR matches differ a little.
    assert_agree(ours, {name: theirs[name] for name in ("MOTA", "MOTP")}, tolerance=1)
