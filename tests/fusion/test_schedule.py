from dataclasses import replace

import numpy as np
import pytest
from staging import camera, circle, film, ids_along, square

from birdsight.core import InputError, Move, Rig, Sightings
from birdsight.core.synchronisation import LONGEST_LAG_S, SIMULTANEOUS_S
from birdsight.fusion.schedule import MOVING, RigPoses, make_schedule
from birdsight.mapper import Mapper, track_recording


def at_own_times(rig, times_of_each, people):
    parts = zip(rig.cameras, times_of_each, strict=True)
    return Sightings.concatenate([film(Rig((each,)), times_s, people(times_s)) for each, times_s in parts])


def three_walkers(times_s):
    return [circle(times_s, phase=phase) for phase in (0, 2, 4)]


def assert_followed(tracks, times_s, within_m=0.3):
    assert len(set(tracks.id)) == 3
    for places in three_walkers(times_s):
        assert set(ids_along(tracks, times_s, places, within_m)) in ({1}, {2}, {3})


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("causal", [False, True])
def test_any_mix_of_rates_gives_each_instant_one_near_frame_of_each_camera(seed, causal):
    rng, rig = np.random.default_rng(seed), square()
    clocks = [np.arange(rng.uniform(0, 4), rng.uniform(5, 9), 1 / rng.uniform(1.5, 25)) for _ in rig.cameras]
    sightings = at_own_times(rig, clocks, three_walkers)
    plan = make_schedule(sightings, RigPoses(rig), causal=causal)
    assert np.isin(clocks[0], plan.times_s).all()
    assert (np.diff(plan.times_s) > 0).all()
    assert len(set(plan.whole.rows)) == len(plan.whole.rows)
    for time_s, seen in plan:
        lag_s = seen.frames["lag_s"]
        assert len(set(seen.frames["camera"])) == len(seen.frames)
        assert -LONGEST_LAG_S <= lag_s.min() <= lag_s.max() <= (SIMULTANEOUS_S if causal else LONGEST_LAG_S)
        assert sightings.time_s[seen.rows] == pytest.approx(time_s + lag_s[seen.frame])
        assert (sightings.camera[seen.rows] == seen.camera).all()


@pytest.mark.parametrize("online", [False, True])
def test_cameras_out_of_step_that_start_and_end_apart(online):
    rig = square()
    clocks = np.arange(10, 20, 1 / 4), np.arange(0.1, 15, 1 / 7), np.arange(5.07, 30, 1 / 2), np.arange(12, 26, 1 / 25)
    tracks = track_recording(at_own_times(rig, clocks, three_walkers), rig, online=online)
    times_s = np.unique(tracks.time_s)
    assert times_s[0] < 1
    assert times_s[-1] > 29
    assert_followed(tracks, times_s[times_s > 1], 0.5)


def test_clocks_are_brought_to_the_reference():
    times_s, rig = np.arange(0, 10, 0.25), square(2)
    sightings = film(rig, times_s, three_walkers(times_s))
    late = replace(sightings, frame_time_s=sightings.frame_time_s - 100 * sightings.frame_camera)
    tracks = track_recording(late, Rig((rig["a"], replace(rig["b"], time_offset_s=100))))
    assert np.unique(tracks.time_s) == pytest.approx(times_s)
    assert_followed(tracks, times_s)


def test_a_knocked_camera_is_used_in_each_pose_and_not_between():
    times_s = np.arange(0, 30, 0.25)
    turned = camera("b", 7, -7, towards=(1.5, 1.5)).world_from_camera
    real = Rig((square()["a"], replace(square()["b"], moves=(Move(10, turned),))))
    known = Rig((real["a"], replace(real["b"], moves=(Move(10, None), Move(14, turned)))))
    sightings = film(real, times_s, three_walkers(times_s))
    seen = make_schedule(sightings, RigPoses(known), causal=False).whole
    used_s = sightings.time_s[seen.rows[seen.camera == 1]]
    assert set(used_s) == set(times_s[(times_s < 10) | (times_s >= 14)])
    assert len(set(seen.frames["pose_id"][seen.frames["camera"] == 1]) - {MOVING}) == 2
    assert_followed(track_recording(sightings, known), times_s)


def orbiting(times_s):
    poses = [camera("b", *place).world_from_camera for place in circle(times_s, 9, speed_m_s=-1.5)]
    return replace(square()["b"], moves=tuple(map(Move, times_s, poses)))


def test_a_camera_may_have_a_new_pose_at_every_frame():
    times_s = np.arange(0, 20, 0.25)
    rig = Rig((square()["a"], orbiting(times_s)))
    sightings = film(rig, times_s, three_walkers(times_s))
    frames = make_schedule(sightings, RigPoses(rig), causal=False).whole.frames
    assert set(frames["camera"]) == {0, 1}
    assert set(frames["pose_id"][frames["camera"] == 1]) == {MOVING}
    assert_followed(track_recording(sightings, rig), times_s)


def test_a_live_map_may_be_told_each_new_pose_as_it_comes():
    times_s = np.arange(0, 10, 0.25)
    rig = Rig((square()["a"], orbiting(times_s)))
    sightings, mapper, places = film(rig, times_s, three_walkers(times_s)), Mapper(rig), []
    for move in rig["b"].moves:
        mapper.adopt(Rig((rig["a"], replace(rig["b"], moves=(move,)))))
        places.append(mapper.update(sightings.between(move.time_s, move.time_s + 0.1)).xy_m)
    assert np.array_equal(np.concatenate(places), Mapper(rig).update(sightings).xy_m)


def test_a_rig_that_does_not_fit_is_refused():
    sightings = film(square(), np.zeros(1), three_walkers(np.zeros(1)))
    with pytest.raises(InputError, match="Camera a has pictures of 1280×720, but the rig's lens is for 640×360"):
        track_recording(sightings, Rig((replace(square()["a"], image_size=(640, 360)),)))
    with pytest.raises(InputError, match="places no camera"):
        track_recording(sightings, Rig((replace(square()["a"], world_from_camera=None),)))
