import numpy as np
import pytest
from staging import circle, film, ids_along, square, walk

import birdsight
from birdsight.core import InputError
from birdsight.mapper import track_recording

TIMES_S = np.arange(0, 60, 0.5)


def points(people, seed=0, found=1.0, strays=0):
    rng = np.random.default_rng(seed)
    rows = np.concatenate([np.column_stack([TIMES_S, at + rng.normal(0, 0.07, at.shape)]) for at in people])
    rows = rows[np.isfinite(rows[:, 1]) & (rng.random(len(rows)) < found)]
    false = np.column_stack([rng.choice(TIMES_S, strays), rng.uniform(-8, 8, (strays, 2))])
    return rng.permutation(np.concatenate([rows, false]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("online", [False, True])
def test_points_with_misses_and_strays_become_tracks(seed, online):
    people = [circle(TIMES_S, 3 + 1.5 * index, index, (-1) ** index) for index in range(4)]
    tracks = birdsight.track(points(people, seed, found=0.9, strays=30), online=online)
    for places in people:
        assert np.bincount(ids_along(tracks, TIMES_S, places, 0.5))[1:].max() > (0.8 if online else 0.97) * len(TIMES_S)
    assert len(tracks) < 1.03 * len(people) * len(TIMES_S)


def test_one_who_leaves_by_a_door_is_not_the_one_who_enters_next():
    starts_s = np.arange(0, 45, 5)
    leavers = [walk(TIMES_S, (at_s, -8, 0.3), (at_s + 8, 0, 0.3)) for at_s in starts_s]
    comers = [walk(TIMES_S, (at_s + 10.5, 0, -0.3), (at_s + 18.5, -8, -3)) for at_s in starts_s]
    tracks = birdsight.track(points([*leavers, *comers, circle(TIMES_S) + 20]))
    assert len(set(tracks.id)) == 1 + 2 * len(starts_s)


@pytest.mark.parametrize("online", [False, True])
def test_points_far_from_the_origin_and_late_in_time_give_the_same_tracks(online):
    rows = points([circle(TIMES_S), circle(TIMES_S, phase=3)])
    shift = np.array([1.8e9, 5e5, 6e6])
    near, far = (birdsight.track(each, online=online) for each in (rows, rows + shift))
    assert np.array_equal(near.id, far.id)
    assert far.xy_m - shift[1:] == pytest.approx(near.xy_m, abs=0.01)


@pytest.mark.parametrize("online", [False, True])
def test_an_area_leaves_bystanders_out_and_keeps_the_id_of_one_who_steps_outside(online):
    times_s, rig = np.arange(0, 20, 0.25), square()
    bystander, walker = walk(times_s, (0, 1, 1), (20, 1, 1)), circle(times_s)
    corner_cut_out = [(-4, -4), (4, -4), (4, 0), (0, 0), (0, 4), (-4, 4)]
    tracks = birdsight.track(film(rig, times_s, [bystander, walker]), rig, online=online, area=corner_cut_out)
    assert len(set(tracks.id)) == 1
    assert (tracks.xy_m.min(axis=1) <= 0).all()
    assert len(tracks) == pytest.approx(np.sum(walker.min(axis=1) <= 0), abs=3)


@pytest.mark.parametrize("area", [[(0, 0), (1, 1)], [(0, 0), (1, 1), (2, 2)], [(0, 0), (1, 0), (np.nan, 1)]])
def test_an_area_with_no_inside_is_refused(area):
    with pytest.raises(InputError, match="corners"):
        track_recording(film(square(), TIMES_S[:1], [circle(TIMES_S[:1])]), square(), area=area)
