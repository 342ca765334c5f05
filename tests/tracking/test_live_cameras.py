"""A mapper that looks after its own cameras, on the clock of a real day."""

from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from staging import circle, film, ids_along, square

from birdsight import Mapper
from birdsight.core import Camera, Mount, Rig, Sightings, Tracks
from birdsight.core.geometry import moved_pose, pose_angles
from birdsight.evaluation import score_rig
from birdsight.simulation import simulate

TODAY_S = 1.8e9
RIG, TIMES_S = square(), np.arange(0, 12, 0.25)
PEOPLE = [circle(TIMES_S, radius_m, phase) for radius_m, phase in ((3, 0), (2, 2), (3.5, 4), (1.2, 5))]


class AtOnce(Executor):
    def submit(self, function, *arguments):
        done = Future()
        done.set_result(function(*arguments))
        return done


class Never(Executor):
    def submit(self, function, *arguments):
        return Future()


@pytest.fixture(scope="module")
def yard():
    scene = simulate("demo", 1, duration_s=26)
    return replace(scene, sightings=later(scene.sightings, TODAY_S))


def later(sightings, by_s):
    return replace(sightings, frame_time_s=sightings.frame_time_s + by_s)


def play(mapper, sightings):
    times_s = np.unique(sightings.frame_time_s)
    return Tracks.concatenate([mapper.update(sightings.between(time_s - 0.01, time_s + 0.01)) for time_s in times_s])


def apart_m(camera, other):
    return np.linalg.norm(camera.world_from_camera[:2, 3] - other.world_from_camera[:2, 3])


def test_it_says_what_it_waits_for_and_does_not_wait_for_a_survey(yard):
    mapper = Mapper(survey=Never())
    assert "first pictures" in mapper.waiting_for
    assert not len(play(mapper, yard.sightings.between(end_s=TODAY_S + 12)))
    assert mapper.rig is None
    assert "c0, c1, c2, c3" in mapper.waiting_for


def test_a_newcomer_is_placed_in_the_given_frame_while_the_map_goes_on(yard):
    given = Rig(yard.rig.cameras[1:])
    with ThreadPoolExecutor(1) as pool:
        mapper, people = Mapper(given, survey=pool), []
        for start_s in TODAY_S + np.arange(0, 26, 13):
            people.append(play(mapper, yard.sightings.between(start_s, start_s + 12.5)))
            pool.submit(int).result()
        mapper.update(yard.sightings.between(TODAY_S + 25.5))
    assert people[0].time_s.min() < TODAY_S + 1
    assert apart_m(mapper.rig["c0"], yard.rig["c0"]) < 0.5
    assert all(apart_m(mapper.rig[camera.name], camera) == 0 for camera in given.cameras)
    assert mapper.waiting_for == ""


def test_a_kept_rig_is_put_right_where_a_camera_has_been_turned(yard):
    pose, turn = yard.rig["c3"].world_from_camera, np.exp(0.25j)
    stale = replace(yard.rig["c3"], world_from_camera=moved_pose(pose, turn, (1 - turn) * complex(*pose[:2, 3])))
    mapper = Mapper(Rig((*yard.rig.cameras[:3], stale)), survey=AtOnce())
    play(mapper, yard.sightings.between(end_s=TODAY_S + 16))
    assert abs(pose_angles(mapper.rig["c3"].world_from_camera)[0] - pose_angles(pose)[0]) < 2


def test_a_stated_mount_that_does_not_suit_the_people_is_not_used(yard):
    mapper = Mapper()
    for camera in yard.rig.cameras:
        height_m, (_, *tilt) = camera.world_from_camera[2, 3], pose_angles(camera.world_from_camera)
        mount = Mount(height_m * (0.5 if camera.name == "c1" else 1), *tilt)
        mapper.introduce(Camera(camera.name, camera.image_size, camera.lens, mount=mount))
    play(mapper, yard.sightings.between(end_s=TODAY_S + 14))
    heights_m = [[camera.world_from_camera[2, 3] for camera in rig.cameras] for rig in (mapper.rig, yard.rig)]
    np.testing.assert_allclose(*heights_m, rtol=0.08)


def test_short_visits_hours_apart_add_up(yard):
    visits = [later(yard.sightings.between(TODAY_S + 4 * k, TODAY_S + 4 * k + 4), 3600 * k) for k in range(5)]
    nobody = [later(visit.keep_boxes(np.zeros(len(visit), bool)), 1800) for visit in visits]
    mapper = Mapper()
    play(mapper, Sightings.concatenate([*visits, *nobody]))
    assert score_rig(mapper.rig, yard.rig)["layout_m"] < 0.2
    assert len(mapper.rig.placed) == 4


def test_cameras_whose_pictures_take_longer_still_count():
    sightings = film(RIG, TIMES_S, PEOPLE)
    sightings = replace(sightings, frame_time_s=sightings.frame_time_s + 1.5 * (sightings.frame_camera > 0))
    blind = sightings.keep_boxes((sightings.camera > 0) | (sightings.person_id > 0))
    late = Rig((RIG.cameras[0], *(replace(camera, time_offset_s=-1.5) for camera in RIG.cameras[1:])))
    tracks = play(Mapper(late, survey=Never()), blind)
    assert all(len({*ids_along(tracks, TIMES_S[2:-1], places[2:-1])} - {0}) == 1 for places in PEOPLE)
    assert ids_along(tracks, TIMES_S[2:-1], PEOPLE[0][2:-1]).all()


@pytest.mark.parametrize("survey", [None, Never()])
def test_people_keep_their_ids_in_another_frame(survey):
    turn, shift_m, sightings = 1.1j, 20 - 5j, film(RIG, TIMES_S, PEOPLE)
    mapper = Mapper(RIG, survey=survey)
    before = play(mapper, sightings.between(end_s=6))
    mapper.change_frame(Rig(tuple(camera.moved(turn, shift_m) for camera in RIG.cameras[:2])))
    after = play(mapper, sightings.between(6))
    back = (after.xy_m @ (1, 1j) - shift_m) / turn
    tracks = Tracks.concatenate([before, replace(after, xy_m=np.column_stack([back.real, back.imag]))])
    assert all(len(set(ids_along(tracks, TIMES_S, places))) == 1 for places in PEOPLE)
    assert len(mapper.rig.placed) == (4 if survey else 2)


def test_a_robot_is_followed_once_its_wheels_turn():
    scene = simulate("swarm", 0, duration_s=12, joints=True)
    start = Rig(tuple(replace(camera, moves=()) for camera in scene.rig.cameras))
    mapper = Mapper(start, survey=Never())
    play(mapper, scene.with_odometry)
    rig = mapper.rig
    truth = [replace(scene.rig[c.name], world_from_camera=scene.rig[c.name].pose_at(12)) for c in mapper.moving]
    assert [camera.name for camera in mapper.moving] == list(scene.rig.names[1:])
    assert min(apart_m(camera, start[camera.name]) for camera in truth) > 1
    assert max(apart_m(*pair) for pair in zip(mapper.moving, truth, strict=True)) < 0.6
    assert rig.placed == (rig.cameras[0],)


def test_robots_alone_make_a_map():
    scene, mapper = simulate("swarm", 0, duration_s=10, joints=True), Mapper(survey=Never())
    for camera in scene.rig.cameras:
        pose = camera.world_from_camera
        mapper.introduce(
            Camera(camera.name, camera.image_size, camera.lens, mount=Mount(pose[2, 3], *pose_angles(pose)[1:])),
            moves=True,
        )
    assert len(play(mapper, scene.with_odometry))
    first, *others = (camera for camera in mapper.moving if camera.placed)
    assert len(others) >= 2
    for camera in others:
        true_m = np.linalg.norm((scene.rig[camera.name].pose_at(10) - scene.rig[first.name].pose_at(10))[:2, 3])
        assert apart_m(camera, first) == pytest.approx(true_m, rel=0.05, abs=0.6)
