from dataclasses import replace

import numpy as np
import pytest
from staging import circle, dressed, film, ids_along, square, walk

import birdsight
from birdsight.core import InputError, Rig, Tracks
from birdsight.evaluation import score_tracks
from birdsight.simulation import simulate

RIG, TIMES_S = square(), np.arange(0, 20, 0.25)
PEOPLE = [circle(TIMES_S, phase=phase) for phase in (0, 2, 4)]
SIGHTINGS = dressed(film(RIG, TIMES_S, PEOPLE), np.random.default_rng(0).normal(size=(3, 8)))


def play(mapper, sightings, times_s):
    return Tracks.concatenate([mapper.update(sightings.between(time_s - 0.01, time_s + 0.01)) for time_s in times_s])


def assert_same(one, other):
    for name, column in vars(one).items():
        np.testing.assert_array_equal(column, vars(other)[name])


def test_online_never_looks_ahead():
    whole = birdsight.track(SIGHTINGS, RIG, online=True)
    assert len(whole) == 3 * len(TIMES_S)
    assert_same(birdsight.track(SIGHTINGS.between(end_s=12), RIG, online=True), whole[whole.time_s < 12])
    assert_same(play(birdsight.Mapper(RIG), SIGHTINGS, TIMES_S), whole)


def test_frames_may_come_one_camera_at_a_time():
    people = [*PEOPLE, walk(TIMES_S, (0, 0, 0), (20, 0, 0))]
    sightings = film(RIG, TIMES_S, people)
    sightings = replace(sightings, frame_time_s=sightings.frame_time_s + 0.05 * sightings.frame_camera)
    tracks = play(birdsight.Mapper(RIG), sightings, np.sort(sightings.frame_time_s))
    assert len(set(tracks.id)) == 4
    assert all(len(set(ids_along(tracks, TIMES_S[4:], places[4:]))) == 1 for places in people)


def test_a_camera_may_join_a_running_map():
    mapper = birdsight.Mapper(Rig(RIG.cameras[2:]))
    early = mapper.update(SIGHTINGS.between(end_s=10))
    mapper.adopt(RIG)
    late = mapper.update(SIGHTINGS.keep_frames((SIGHTINGS.frame_time_s >= 10) & (SIGHTINGS.frame_camera < 2)))
    assert all(
        set(ids_along(Tracks.concatenate([early, late]), TIMES_S, places)) in ({1}, {2}, {3}) for places in PEOPLE
    )


def test_a_late_frame_is_dropped_and_a_clock_that_goes_back_is_refused():
    mapper = birdsight.Mapper(RIG)
    mapper.update(SIGHTINGS.between(end_s=10))
    assert not len(mapper.update(SIGHTINGS.between(9.5, 9.6)))
    with pytest.raises(InputError, match="in order of time"):
        mapper.update(SIGHTINGS.between(2, 3))
    assert len(mapper.update(SIGHTINGS.between(10, 10.1))) == 3


@pytest.mark.slow
def test_without_a_rig_it_places_the_cameras_as_it_goes():
    scene, mapper = simulate("demo", 1, duration_s=40), birdsight.Mapper()
    tracks = play(mapper, scene.sightings, np.unique(scene.sightings.frame_time_s))
    assert len(mapper.rig.placed) == 4
    scores = score_tracks(tracks, scene.truth, span_s=(30, 40), fit=(mapper.rig, scene.rig), area_m=scene.area_m)
    assert scores["MOTA"] > 98


def test_descriptors_of_another_model_are_refused():
    mapper = birdsight.Mapper(RIG)
    mapper.update(SIGHTINGS.between(end_s=10))
    with pytest.raises(InputError, match="appearance comes from another model"):
        mapper.update(dressed(SIGHTINGS, np.ones((3, 5))).between(10))
