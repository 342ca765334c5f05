from dataclasses import replace

import numpy as np
import pytest
from staging import circle, dressed, film, ids_along, missing, square, turn_deg, walk

from birdsight.mapper import track_recording
from birdsight.measurement.records import DETECTION, REID_SIZE
from birdsight.tracking.hindsight import OfflineTracker
from birdsight.tracking.kalman import new_priors

RIG = square()
both_passes = pytest.mark.parametrize("online", [False, True], ids=["hindsight", "online"])


def only_id(tracks, times_s, places, within_m=0.4):
    ids = ids_along(tracks, times_s, places, within_m)
    assert (ids > 0).mean() > 0.8
    (one,) = set(ids[ids > 0])
    return one


def clothes(count):
    return np.random.default_rng(0).normal(size=(count, 24))


@both_passes
@pytest.mark.parametrize("rate_hz", [2, 4, 25])
def test_ids_survive_a_close_crossing(online, rate_hz):
    times_s = np.arange(0, 6, 1 / rate_hz)
    people = [walk(times_s, (0, -4, 0), (6, 4, 0)), walk(times_s, (0, 0.5, -4), (6, 0.5, 4))]
    tracks = track_recording(film(RIG, times_s, people, noise=0.02), RIG, online=online)
    assert {only_id(tracks, times_s, places, 0.25) for places in people} == {1, 2}


@pytest.mark.parametrize("told_apart_by", ["course", "stature", "appearance"])
def test_hindsight_undoes_a_swap(told_apart_by):
    """Two people meet. In the last two cases they wait and turn back, so that their courses say nothing."""
    times_s, rng, priors = np.arange(0, 12, 0.25), np.random.default_rng(0), new_priors()
    stops = [(0, -4, 0), (12, 4, 0)] if told_apart_by == "course" else [(0, -4, 0), (5, 0, 0), (7, 0, 0), (12, -4, 0)]
    places = np.stack([walk(times_s, *stops), -walk(times_s, *stops)], axis=1)
    instant, person = np.divmod(np.arange(2 * len(times_s)), 2)
    detections = np.zeros(len(person), DETECTION)
    detections["mean"] = np.column_stack([places[instant, person], np.full(len(person), 1.7)])
    detections["covariance"], detections["log_evidence"], detections["views"] = np.diag([0.1, 0.1, 0.05]) ** 2, 10, 2
    detections["mean"] += rng.normal(0, (0.05, 0.05, 0.03), (len(person), 3))
    if told_apart_by == "stature":
        detections["mean"][:, 2] += 0.2 * person - 0.1
    if told_apart_by == "appearance":
        priors["reid_spread"], detections["reid_weight"] = 1, 1
        detections["reid"] = rng.normal(size=(2, REID_SIZE))[person] + rng.normal(size=(len(person), REID_SIZE))
    swapped = person ^ (times_s[instant] > 6)
    tracks = OfflineTracker(times_s, instant, detections, swapped, priors).tracks()
    apart = np.abs(times_s - 6) > 2
    assert {only_id(tracks, times_s[apart], places[apart, who]) for who in (0, 1)} == {1, 2}


def test_hindsight_fills_gaps_and_smooths():
    times_s = np.arange(0, 20, 0.25)
    walker = circle(times_s, 4)
    sightings = missing(film(RIG, times_s, [walker], noise=0.04), 0, start_s=8, end_s=10.5)
    smooth, online = (track_recording(sightings, RIG, online=online) for online in (False, True))
    assert set(ids_along(smooth, times_s, walker)) == {1}
    assert not ids_along(online, times_s, walker).all()
    errors_m = [np.linalg.norm(each.xy_m - circle(each.time_s, 4), axis=1).mean() for each in (smooth, online)]
    assert errors_m[0] < 0.85 * errors_m[1]
    assert np.median(smooth.speed_m_s) == pytest.approx(1, abs=0.07)


def test_somebody_who_sits_down_keeps_their_id():
    times_s = np.arange(0, 30, 0.25)
    person = walk(times_s, (0, -4, 0), (5, 0, 0), (25, 0, 0), (30, 4, 0))
    upright, seated = (film(RIG, times_s, [person], statures_m=stature_m) for stature_m in (1.8, 1.2))
    sits = np.abs(upright.time_s - 15) < 9
    tracks = track_recording(replace(upright, boxes=np.where(sits[:, None], seated.boxes, upright.boxes)), RIG)
    assert set(tracks.id) == set(ids_along(tracks, times_s, person)) == {1}


@both_passes
@pytest.mark.parametrize("evidence", ["same clothes", "other clothes", "uniforms", "boxes only"])
def test_somebody_who_returns_gets_their_id_only_on_strong_evidence(online, evidence):
    times_s = np.arange(0, 90, 0.5)
    leaver, comer = (
        walk(times_s, (0, -1, 0), (25, 1, 0), (30, 1, 5)),
        walk(times_s, (70, -5, 1), (75, 0, 1), (90, 1, 0)),
    )
    sightings = film(RIG, times_s, [leaver, comer, *(circle(times_s, phase=phase) for phase in range(6))])
    if evidence != "boxes only":
        worn = {"same clothes": [0, 0, *range(2, 8)], "other clothes": range(8), "uniforms": [0] * 8}[evidence]
        sightings = dressed(sightings, clothes(8)[list(worn)], cast=2.0)
    tracks = track_recording(sightings, RIG, online=online)
    before, after = (
        ids_along(tracks, [at_s], places[times_s == at_s])[0] for at_s, places in ((20, leaver), (85, comer))
    )
    assert before > 0
    assert after > 0
    assert (before == after) == (evidence == "same clothes")


@both_passes
def test_appearance_carries_ids_over_a_break_in_the_recording(online):
    times_s = np.concatenate([np.arange(0, 30, 0.25), np.arange(45, 60, 0.25)])
    people = [circle(times_s, 1.5 + 0.5 * index, index, 0.7 * (-1) ** index) for index in range(5)]
    tracks = track_recording(dressed(film(RIG, times_s, people), clothes(5), cast=2.0), RIG, online=online)
    settled = (times_s < 30) | (times_s > 48)
    assert len({only_id(tracks, times_s[settled], places[settled], 0.2) for places in people}) == 5


@both_passes
def test_walkers_face_their_course_and_keep_it_when_they_stop(online):
    times_s = np.arange(0, 10, 0.25)
    tracks = track_recording(
        film(RIG, times_s, [walk(times_s, (0, 3, -3), (7, -3, 3), (10, -3, 3))]), RIG, online=online
    )
    assert turn_deg(tracks.heading_deg[tracks.time_s > 1], 135).max() < 20
