from dataclasses import replace

import numpy as np
import pytest

from birdsight.core import InputError, Rig, Tracks
from birdsight.evaluation import camera_errors, score_headings, score_rig, score_tracks
from birdsight.simulation import simulate


def tracks(*rows):
    time_s, ids, x_m = np.array(rows, float).reshape(-1, 3).T
    return Tracks(time_s, ids.astype(int), np.c_[x_m, 0 * x_m], np.full(len(ids), np.nan), 0 * x_m)


def unplace(rig, *names):
    return Rig(tuple(replace(c, world_from_camera=None) if c.name in names else c for c in rig.cameras))


WALK = tracks(*((time, 7, time) for time in range(4)))


def test_a_case_worked_by_hand():
    found = tracks((0, 1, 0.1), (1, 1, 1.1), (1, 9, 50), (3.04, 2, 3.1))  # a ghost, a miss, and then a new id
    scores = score_tracks(found, WALK)
    expected = {"MODA": 50, "MODP": 80, "precision": 75, "recall": 75, "MOTA": 25, "MOTP": 90, "IDF1": 50}
    assert scores == pytest.approx(scores | expected | {"id_switches": 1, "MT": 0, "ML": 0})
    assert score_tracks(found, WALK, area_m=(-1, -1, 9, 1))["precision"] == 100
    assert score_tracks(found, WALK, span_s=(2, 3))["recall"] == 0


def test_an_empty_result_misses_everybody():
    scores = score_tracks(tracks(), WALK)
    assert scores.pop("ML") == 100
    assert set(scores.values()) == {0}
    assert score_headings(tracks(), WALK) == {"found_percent": 0}


def test_what_cannot_be_scored_says_why():
    with pytest.raises(InputError, match="gives id 1 to two people at 2 s"):
        score_tracks(tracks((2, 1, 0), (2, 1, 5)), WALK)
    with pytest.raises(InputError, match="nobody from 9 s to its end"):
        score_tracks(WALK, WALK, span_s=(9, np.inf))
    rig = simulate("demo", duration_s=1).rig
    with pytest.raises(InputError, match="places none"):
        score_tracks(WALK, WALK, fit=(unplace(rig, *rig.names), rig))


@pytest.mark.parametrize("seed", range(4))
def test_the_truth_in_any_frame_is_perfect_however_few_cameras_are_placed(elsewhere, seed):
    scene, rng = simulate("room", seed, duration_s=8), np.random.default_rng(seed)
    rig, found = elsewhere(scene.rig, scene.truth, np.exp(rng.normal(0, 0.3) + 6j * rng.random()), 20 * rng.random())
    rig = unplace(rig, *rig.names[seed + 1 :])
    scores = score_tracks(found, scene.truth, fit=(rig, scene.rig))
    assert (scores.pop("ML"), scores.pop("id_switches")) == (0, 0)
    assert scores == pytest.approx(dict.fromkeys(scores, 100))
    assert score_headings(found, scene.truth, fit=(rig, scene.rig))["mean_deg"] == pytest.approx(0, abs=1e-6)
    assert score_rig(rig, scene.rig)["placed"] == seed + 1


def test_a_run_on_another_cameras_clock(elsewhere):
    scene = simulate("phones", 1, duration_s=20)
    reference = scene.rig.cameras[1]
    own_s = scene.sightings.frame_time_s[scene.sightings.frame_camera == 1]
    figures = scene.crowd.at(reference.reference_time(own_s))
    found = Tracks(own_s[figures.instant], figures.person, figures.xy_m, figures.speed_m_s, figures.speed_m_s)
    rig, found = elsewhere(scene.rig, found)
    shifted = [replace(c, time_offset_s=c.time_offset_s - reference.time_offset_s) for c in rig.cameras]
    rig = unplace(Rig(tuple(replace(c, clock_drift_ppm=0) for c in shifted)), "phone0")

    end_s = scene.scenario.cameras[0].early_s + 19
    scores = score_tracks(found, scene.truth, area_m=scene.area_m, span_s=(end_s - 18, end_s), fit=(rig, scene.rig))
    assert min(scores["MODA"], scores["IDF1"]) > 98
    assert scores["MODP"] > 93
    assert max(error.clock_s for error in camera_errors(rig, scene.rig).values()) < 0.02


def test_camera_errors_single_out_the_wrong_camera(elsewhere):
    scene = simulate("hall", 0, duration_s=1, cameras=18)
    rig, _ = elsewhere(scene.rig, scene.truth, turn=1.1j)
    rig.cameras[5].world_from_camera[:3, 3] += (1.1, 0, 0.55)
    errors = camera_errors(rig, scene.rig)
    wrong = errors.pop(rig.names[5])
    assert (wrong.position_m, wrong.height_m) == pytest.approx((1, 0.5), abs=0.2)
    assert max(error.position_m for error in errors.values()) < 0.2
    assert score_rig(rig, scene.rig)["scale_error_percent"] == pytest.approx(10, abs=1.5)
