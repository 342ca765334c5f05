"""Shelves, stages, children, laps, mirrors and unsteady clocks, from a generator that shares nothing with birdsight."""

from dataclasses import replace

import numpy as np
import pytest

import birdsight
from birdsight import io
from birdsight.core import Sim2
from birdsight.evaluation import score_rig
from birdsight.registration import calibrate


@pytest.fixture
def scored(judged, tmp_path):
    """In the map's own metres."""

    def score(sightings, rig, *more):
        io.write_rig(rig, tmp_path / "found.json")
        io.write_tracks(birdsight.track(sightings, tmp_path / "found.json", online=False), tmp_path / "tracks.csv")
        return judged(
            "tracks", tmp_path, tmp_path / "tracks.csv", "--fit", tmp_path / "found.json", "--unscaled", *more
        )

    return score


def shorter(duration_s):
    return lambda scene: replace(scene, duration_s=duration_s)


@pytest.mark.parametrize(
    ("name", "seed", "widest"), [("shelves", 0, 8), ("seated", 3, 8), ("classroom", 0, 12), ("laps", 1, 11)]
)
def test_the_map_is_in_true_metres_within_its_bound(site, name, seed, widest):
    sightings, true = site(name, seed, shorter(60 if name == "laps" else 40))
    rig = calibrate(sightings)
    scores = score_rig(rig, true)
    assert scores["placed"] == 4
    assert scores["layout_m"] < 0.15
    assert scores["scale_error_percent"] < 3 < rig.scale.error_percent <= widest
    assert ("--camera-distance" in rig.scale.advice) == (rig.scale.error_percent > 10)


@pytest.mark.slow
def test_people_on_a_stage_place_a_camera_and_are_mapped(site, scored):
    sightings, true = site("stage", 3)
    rig = calibrate(sightings)
    assert score_rig(rig, true)["layout_m"] < 0.05
    assert [level.height_m for level in rig.platforms] == pytest.approx([0.5], abs=0.05)
    assert Sim2(2j, 5).rig(rig).platforms[0].height_m == pytest.approx(1, abs=0.1)
    assert scored(sightings, rig)["MODA"] > 98


def test_a_mirrored_camera_is_named(site):
    sightings, true = site("mirrored", 0)
    rig = calibrate(sightings)
    assert "mirror" in rig["c"].verdict.reason
    assert [camera.name for camera in rig.placed] == ["a", "b"]
    assert score_rig(rig, true)["scale_error_percent"] < rig.scale.error_percent


@pytest.mark.slow
def test_rooms_that_the_same_people_cross_are_not_joined(site):
    rig = calibrate(site("procession", 7)[0].of_cameras(list("abef")))
    assert [camera.name for camera in rig.placed] == ["a", "b"]
    assert rig["e"].verdict.group == ("e", "f")


def test_two_given_cameras_that_turned_together_are_placed_again(site, tmp_path):
    sightings, true = site("pole", 1, shorter(30))
    rig = calibrate(sightings, io.read_rig(tmp_path / "given.json"))
    assert [camera.verdict.status for camera in rig.cameras] == ["given", "given", "placed", "placed"]
    assert rig["d"].world_from_camera == pytest.approx(true["d"].world_from_camera, abs=0.1)


@pytest.mark.slow
def test_a_step_lost_frames_and_a_wrong_rate_are_followed(site, scored):
    def with_faults(scene):
        a, b, c, d = scene.cameras
        clocks = lambda t: t + 2 * (t > 50), lambda t: t - 0.13 * (t // 12), lambda t: t * 24 / 25
        return replace(
            scene,
            cameras=[a, *(replace(*each[:1], clock=each[1]) for each in zip((b, c, d), clocks, strict=True))],
            duration_s=90,
        )

    sightings, _ = site("clocks", 0, with_faults)
    rig, true_s = calibrate(sightings), np.array([5.0, 30, 45, 55, 85])
    for name, own_s in {
        "b": true_s + 2 * (true_s > 50),
        "c": true_s - 0.13 * (true_s // 12),
        "d": true_s * 24 / 25,
    }.items():
        assert rig[name].reference_time(own_s) == pytest.approx(true_s, abs=0.15)
        assert rig[name].own_time(rig[name].reference_time(own_s)) == pytest.approx(own_s)
    assert not (rig["a"].clock_corrections or rig["d"].clock_corrections or any(each.moves for each in rig.cameras))
    assert scored(sightings, rig)["IDF1"] > 98


def test_a_late_knock_is_found_and_later_footage_gets_the_last_pose(site):
    def knocked(at_s, duration_s):
        def change(scene):
            *others, last = scene.cameras
            return replace(
                scene, cameras=[*others, replace(last, pan_deg=lambda t: 10.0 * (t > at_s))], duration_s=duration_s
            )

        return change

    sightings, true = site("late_knock", 0, knocked(1160, 1200))
    rig = calibrate(sightings, true)
    assert [move.time_s for move in rig["c"].moves] == pytest.approx([1160, 1160], abs=2)
    later, turned = site("late_knock", 1, knocked(-1, 30))
    camera = calibrate(later, rig)["c"]
    assert (camera.moves, camera.verdict.status) == ((), "given")
    assert camera.world_from_camera == pytest.approx(turned["c"].world_from_camera, abs=0.1)
