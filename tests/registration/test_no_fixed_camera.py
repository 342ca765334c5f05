"""Robots that seldom meet, and cameras on people's heads."""

from dataclasses import replace

import numpy as np
import pytest

from birdsight import Mapper, io
from birdsight.core import Sim2
from birdsight.evaluation import path_errors
from birdsight.registration import calibrate, calibrate_groups
from birdsight.registration.moving.least_squares import Factors, NormalEquations
from birdsight.registration.moving.map_merging import History, align
from birdsight.simulation import simulate


@pytest.fixture
def fleet(site, tmp_path):
    """Two robots that first share people after some 5 s."""
    sightings, _ = site("robots", 4, lambda scene: replace(scene, duration_s=20))
    sightings = io.read_odometry(tmp_path / "odometry.csv").added_to(sightings).of_cameras(["a", "c"])
    return sightings, io.read_rig(tmp_path / "given.json").of_cameras(["a", "c"]), io.read_scene(tmp_path).rig


def test_a_meeting_places_robots_before_and_after_it_and_finds_a_clock(fleet):
    sightings, given, true = fleet
    late = replace(sightings, frame_time_s=sightings.frame_time_s + 2.3 * sightings.frame_camera)
    rig = calibrate(late, given)
    errors = path_errors(rig, true, sightings.times_of("a"))[:, 2]
    bounds = np.array([(move.position_m, move.heading_deg) for move in rig["c"].moves])
    assert rig["c"].time_offset_s == pytest.approx(-2.3, abs=0.06)
    assert errors[:, 0].mean() < 0.2
    assert (errors <= bounds).all(axis=1).mean() > 0.9


def test_live_a_robot_stays_placed_and_its_bound_grows_while_it_sees_nobody(fleet):
    sightings, given, true = fleet
    sightings, mapper, bounds_m = sightings.keep_boxes(sightings.time_s < 14), Mapper(given, moving="all"), {}
    for time_s in sightings.times_of("a"):
        mapper.update(sightings.between(time_s, time_s + 0.1))
        bounds_m[time_s] = mapper.moving[1].verdict and mapper.moving[1].verdict.position_m
    assert bounds_m[0.5] is None
    assert 0 < bounds_m[14] < bounds_m[17] < bounds_m[19.75]
    assert path_errors(replace(given, cameras=mapper.moving), true, np.array([19.75]))[0, 2, 0] < bounds_m[19.75]


def test_live_a_newcomer_does_not_take_the_map_from_the_first_robot(fleet):
    sightings, given, _ = fleet
    mapper = Mapper(given.of_cameras(["a"]), moving="all")
    mapper.update(sightings.of_cameras(["a"]).between(0, 1))
    mapper.introduce(given["c"], moves=True)
    mapper.update(sightings.of_cameras(["c"]).between(1, 2))
    mapper.update(sightings.between(2, 2.1))
    assert [camera.placed for camera in mapper.moving] == [True, False]


def test_robots_that_never_meet_keep_maps_of_their_own(fleet):
    sightings, given, _ = fleet
    apart = sightings.keep_frames(abs(sightings.frame_time_s - 3 - 12 * sightings.frame_camera) < 3)
    apart = replace(apart, frame_time_s=apart.frame_time_s - 12 * apart.frame_camera)
    rig = calibrate(apart, given)
    (group,) = calibrate_groups(apart, rig, given).values()
    assert sorted(each.placed[0].name for each in (rig, group)) == ["a", "c"]
    assert len(rig.placed) == 1


def test_head_worn_cameras_are_placed_with_no_lens_given():
    scene = simulate("worn", 2, duration_s=22)
    errors = path_errors(
        calibrate(scene.sightings, moving=scene.rig.names), scene.rig, scene.sightings.times_of("head0")
    )[:, 1:]
    assert np.isfinite(errors).mean() > 0.3
    assert (np.nanmean(errors, axis=(0, 1)) < (1, 5)).all()
    assert (errors > (1, 10)).any(axis=2).sum() < 0.05 * np.isfinite(errors[..., 0]).sum()


def walkers(seed, camera):
    rng, history = np.random.default_rng(seed), History.empty(0)
    people = np.zeros(30, history.people.dtype)
    people["tick"], people["id"], people["camera"] = np.arange(30), np.arange(30) // 6 + 10 * camera, camera
    people["velocity"] = np.exp(2j * np.pi * rng.random(5)).repeat(6)
    people["place"] = (rng.normal(0, 3, (5, 2)) @ (1, 1j)).repeat(6) + np.arange(30) % 6 / 2 * people["velocity"]
    people["stature_m"], people["place_m2"], people["velocity_m2_s2"] = 1.7, 0.01, 0.04
    return history._replace(people=people)


@pytest.mark.parametrize("seed", range(5))
def test_people_who_pass_one_at_a_time_merge_maps_and_strangers_do_not(seed):
    ours, theirs, change = walkers(seed, 0), walkers(seed, 1), Sim2(np.exp(1j * seed), 4 - 7j)
    theirs.move(change, np.ones(2, bool))
    found, strangers = (align(ours, each, 30, 0j, 0.01) for each in (theirs, walkers(seed + 9, 1)))
    assert found.score > 10
    np.testing.assert_allclose(found.change, change, atol=1e-6)
    assert strangers is None or strangers.score < 5


def test_the_samples_have_the_posterior_s_covariance():
    """Of a random walk that is held at one end."""
    steps = Factors.of([(np.arange(1, 400), 1.0), (np.arange(399), -1.0)], np.ones(399), 0.5)
    equations = NormalEquations([steps, Factors.of([(0, 1.0)], np.zeros(1), 1e-3)], -np.arange(400.0))
    np.testing.assert_allclose(equations.step(), np.arange(400), rtol=0.05, atol=0.01)
    assert np.diff(equations.samples()[::4], axis=0).std() == pytest.approx(1.0, rel=0.04)
