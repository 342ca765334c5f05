"""Fixtures, reflections and twins are nobody. Those who sit still and those who race past are somebody."""

from dataclasses import replace

import numpy as np
import pytest
from staging import circle, film, square, walk

from birdsight.core import packed
from birdsight.mapper import track_recording
from birdsight.tracking.handover import VISIT, hand_over

RIG, TIMES_S = square(), np.arange(0, 120, 0.5)


def ids_near(tracks, place_m, within_m=0.7):
    return set(tracks.id[np.linalg.norm(tracks.xy_m - place_m, axis=1) < within_m])


def test_a_mannequin_never_changes_and_somebody_who_sits_does():
    rng, places = np.random.default_rng(0), [np.tile(each, (len(TIMES_S), 1)) for each in ((0.0, 0.0), (1.2, -0.9))]
    sightings = film(RIG, TIMES_S, [*places, circle(TIMES_S, 3)])
    postures = rng.normal(0, 1, (3, 12, 64))
    posture = np.where(sightings.person_id == 0, 0, sightings.time_s // 10).astype(int)
    greys = postures[sightings.person_id, posture] + rng.normal(0, 0.03, (len(sightings), 64))
    tracks = track_recording(replace(sightings, thumbnail=np.array(list(map(packed, greys)), object)), RIG)
    assert not ids_near(tracks, places[0][0]) and len(ids_near(tracks, places[1][0])) == 1 and len(set(tracks.id)) == 2
    assert len(set(track_recording(sightings, RIG).id)) == 3


def test_those_who_repeat_themselves_exactly_are_no_fixtures():
    sightings = film(RIG, TIMES_S, [circle(TIMES_S, 10 / np.pi)], noise=0)  # a lap takes 20 s
    greys = np.random.default_rng(0).normal(0, 1, (40, 64))[(2 * sightings.time_s).astype(int) % 40]
    tracks = track_recording(replace(sightings, thumbnail=np.array(list(map(packed, greys)), object)), RIG)
    assert len(tracks) == len(TIMES_S)


def test_a_reflection_is_dropped_and_two_who_walk_towards_each_other_are_not():
    rig, times_s = RIG.of_cameras([each.name for each in RIG.cameras if each.world_from_camera[0, 3] < 0]), TIMES_S[:60]
    real = circle(times_s, 1.2) - (1, 0)
    mirrored = track_recording(film(rig, times_s, [real, real * (-1, 1) + (2, 0)]), rig)
    assert len(set(mirrored.id)) == 1 and mirrored.xy_m[:, 0].max() < 1
    nearing = walk(times_s, (0, -3, 0), (8, 0.5, 0))
    assert len(set(track_recording(film(rig, times_s, [nearing, nearing * (-1, 1) + (2, 0)]), rig).id)) == 2


@pytest.mark.parametrize("shift_m", [0.55, 0.7, 0.85])
def test_two_pairs_of_cameras_that_disagree_make_no_twin(shift_m):
    shifted = replace(RIG, cameras=(*(each.moved(1, shift_m) for each in RIG.cameras[:2]), *RIG.cameras[2:]))
    tracks = track_recording(film(RIG, TIMES_S[:60], [circle(TIMES_S[:60])]), shifted)
    assert len(set(tracks.id)) == 1


def test_cyclists_keep_their_ids(site):
    sightings, true = site("cyclists", 100)
    tracks = track_recording(sightings, true)
    assert len(set(tracks.id)) in (16, 17) and len(set(tracks.id[tracks.speed_m_s > 4.5])) == 11


@pytest.mark.parametrize("rate_hz", [4, 10, 25])
def test_somebody_at_ten_metres_a_second_keeps_their_id(rate_hz):
    from birdsight import track

    times_s = np.arange(0, 4, 1 / rate_hz)
    rows = np.column_stack([times_s, np.outer(times_s, (8, 6))])
    rows[:, 1:] += np.random.default_rng(0).normal(0, 0.05, (len(rows), 2))
    tracks = track(rows)
    assert np.bincount(tracks.id).max() > 0.75 * len(rows) and np.median(tracks.speed_m_s) == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize(("way_m", "links"), [(3, 12), (23, 0)])
def test_a_steady_lag_is_a_route_only_if_it_can_be_walked(way_m, links):
    """They leave to the north and appear from the east, so nothing but the lag ties them."""
    left_s, visits = np.cumsum(np.random.default_rng(0).uniform(9, 30, 12)), np.zeros(24, VISIT)
    visits["come"]["time_s"], visits["gone"]["time_s"] = (
        np.add.outer(left_s, each).ravel() for each in ((-4, 3), (0, 7))
    )
    visits["come"]["xy_m"], visits["gone"]["xy_m"] = 12 * [(0, -5), (way_m, 0)], 12 * [(0, 0), (way_m - 5, 90)]
    visits["come"]["velocity"], visits["gone"]["velocity"] = (-1.2, 0), (0, 1.2)
    visits["stature_m"], visits["pace_m_s"], visits["seen_s"] = 1.7, 1.2, 4
    before = hand_over(visits, [], (0, left_s[-1] + 10))
    assert np.count_nonzero(before[1::2] == np.arange(0, 24, 2)) == links
