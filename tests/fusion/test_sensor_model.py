from dataclasses import replace

import numpy as np
import pytest
from staging import camera, circle, film, ids_along, missing, square, walk

from birdsight.core import Rig
from birdsight.fusion.fuser import Fuser
from birdsight.fusion.schedule import RigPoses, make_schedule
from birdsight.mapper import track_recording
from birdsight.measurement.records import PREDICTION

ONCE = np.zeros(1)
both_passes = pytest.mark.parametrize("online", [False, True], ids=["hindsight", "online"])


def detection_at(place, sightings, rig, fuser=None):
    """What the last instant alone says about a place."""
    *_, (_, seen) = make_schedule(sightings, RigPoses(rig), causal=True)
    detections = (fuser or Fuser()).fuse(seen, np.zeros(0, PREDICTION), 0.1, 1.0).detections
    apart_m = np.linalg.norm(detections["mean"][:, :2] - place, axis=1)
    assert apart_m.min() < 0.4
    return detections[apart_m.argmin()]


def standing(*places):
    return [np.array([place], float) for place in places]


def test_a_miss_counts_only_from_a_camera_with_a_clear_view():
    seeing, looking_away = camera("b", 7, 0, height_m=1.6), camera("b", 7, 0, towards=(14, 0))

    def evidence(other, *bystanders):
        rig = Rig((camera("a", 0, -7), other))
        sightings = missing(film(rig, ONCE, standing((0, 0), *bystanders), noise=0), 0, "b")
        return detection_at((0, 0), sightings, rig)["log_evidence"]

    clear, hidden, outside = evidence(seeing, (2, 2)), evidence(seeing, (2, 0)), evidence(looking_away, (2, 2))
    assert clear < hidden - 1.5
    assert hidden == pytest.approx(outside, abs=0.3)


@both_passes
def test_nobody_appears_where_the_rays_of_two_people_cross(online):
    times_s, rig = np.arange(0, 10, 0.25), square(2)
    people = [np.tile(place, (len(times_s), 1)) for place in ((-0.5, 0.0), (0.5, 0.0))]
    tracks = track_recording(film(rig, times_s, people), rig, online=online)
    assert len(set(tracks.id)) == 2
    assert all(ids_along(tracks, times_s, places, 0.2).all() for places in people)


@both_passes
def test_somebody_who_passes_behind_another_stays_on_the_map(online):
    times_s, rig = np.arange(0, 12, 0.25), Rig((camera("a", 0, -7, height_m=1.7),))
    behind, front = walk(times_s, (0, -3, 1), (12, 3, 1)), walk(times_s, (0, 0, -3), (12, 0, -3))
    tracks = track_recording(missing(film(rig, times_s, [behind, front]), 0, "a", 5.4, 6.6), rig, online=online)
    ids = ids_along(tracks, times_s, behind, 0.6)
    assert len(set(ids[ids > 0])) == 1
    assert (ids[(times_s > 5) & (times_s < 7)] > 0).mean() > (0.5 if online else 0.99)


def test_a_blind_area_is_learnt_for_that_camera_and_place():
    times_s, rig = np.arange(0, 90, 0.5), square(3)
    people = [circle(times_s, phase=phase) for phase in (0, 2, 4)]
    sightings = film(rig, times_s, people)
    x_m = np.stack(people)[sightings.person_id, np.searchsorted(times_s, sightings.time_s), 0]
    fuser = Fuser()
    for _, seen in make_schedule(sightings.keep_boxes((sightings.camera != 2) | (x_m < 0)), RigPoses(rig), causal=True):
        fuser.fuse(seen, np.zeros(0, PREDICTION), 0.1, 1.0)

    def evidence(place):
        alone = missing(film(rig, ONCE, standing(place), noise=0), 0, "c")
        return detection_at(place, alone, rig, fuser)["log_evidence"]

    assert evidence((3, 0)) > evidence((-3, 0)) + 2


@both_passes
@pytest.mark.parametrize("score", [0.9, 1.0])
def test_a_poster_is_dropped_and_somebody_who_stands_for_minutes_is_not(online, score):
    times_s, rig = np.arange(0, 240, 0.5), square(3)
    stander, poster = walk(times_s, (0, -4, 0), (4, 0, 0), (240, 0, 0)), walk(times_s, (0, 1, -1.5), (240, 1, -1.5))
    sightings = film(rig, times_s, [stander, poster, circle(times_s)], score=score)
    tracks = track_recording(missing(sightings, 1, "bc"), rig, online=online)
    assert set(ids_along(tracks, times_s, stander)) in ({1}, {2}, {3})
    assert not ids_along(tracks, times_s, poster)[times_s > 5].any()


@both_passes
@pytest.mark.parametrize("cameras", [1, 3])
def test_somebody_who_stands_for_minutes_where_one_camera_sees_them_is_kept(online, cameras):
    times_s, rig = np.arange(0, 240, 0.5), square(cameras)
    stander = walk(times_s, (0, -4, 0), (6, 1, 0), (240, 1, 0))
    sightings = missing(film(rig, times_s, [stander, circle(times_s, phase=1)]), 0, "bc", start_s=5)
    ids = ids_along(track_recording(sightings, rig, online=online), times_s, stander)[1:]
    assert (ids > 0).mean() > 0.98
    assert len(set(ids[ids > 0])) == 1


def test_a_second_box_on_somebody_is_not_a_second_person():
    times_s, rig = np.arange(0, 40, 0.25), Rig((camera("a", -7, -7, height_m=2.0),))
    sightings = film(rig, times_s, [circle(times_s)] * 2, score=(0.99, 0.6))
    boxes, second = sightings.boxes.copy(), sightings.person_id == 1
    size = boxes[second, 2:] - boxes[second, :2]
    boxes[second] += np.tile(size, 2) * (0.2, 0.02, -0.2, -0.4)
    assert len(track_recording(replace(sightings, boxes=boxes), rig)) == len(times_s)


@pytest.mark.parametrize("stature_m", [1.45, 1.95])
def test_stature_gives_the_range_of_a_box_without_feet(stature_m):
    times_s, rig = np.arange(0, 16, 0.25), Rig((camera("a", 0, -7, height_m=4.0),))
    walker = walk(times_s, (0, -3, 0), (8, 3, 0), (12, 1, 2), (16, -2, 0))
    sightings = film(rig, times_s, [walker], statures_m=stature_m, noise=0.005)
    boxes, behind_counter = sightings.boxes.copy(), sightings.time_s > 8
    boxes[behind_counter, 3] -= 0.45 * (boxes[behind_counter, 3] - boxes[behind_counter, 1])
    tracks = track_recording(replace(sightings, boxes=boxes), rig)
    assert set(ids_along(tracks, times_s, walker, 0.5)) == {1}


@pytest.mark.parametrize(("true", "false"), [(0.99, 0.7), (0.3, 0.1), (1.0, 1.0), (90.0, 40.0)])
def test_scores_mean_what_the_recording_shows(true, false):
    times_s, rig, rng = np.arange(0, 40, 0.25), square(3), np.random.default_rng(1)
    people = [circle(times_s, phase=phase) for phase in (0, 2, 4)]
    strays = [rng.uniform(-4, 4, (len(times_s), 2)) for _ in "abc"]
    sightings = film(rig, times_s, people + strays, score=[true] * 3 + [false] * 3)
    sightings = sightings.keep_boxes((sightings.person_id < 3) | (sightings.person_id == 3 + sightings.camera))
    tracks = track_recording(missing(sightings, 0, "bc", 30, 33), rig)
    assert all(len(set(ids_along(tracks, times_s, places))) == 1 for places in people)
    assert len(tracks) == pytest.approx(3 * len(times_s), rel=0.02)
