import numpy as np
import pytest
from shapely import LineString, MultiPoint

from birdsight.core.geometry import pose_angles
from birdsight.simulation import simulate
from birdsight.simulation.rendering import outfit


def shared_per_instant(scene):
    seen = scene.sightings.keep_boxes(scene.sightings.person_id >= 0)
    times_s, instant = np.unique(seen.time_s, return_inverse=True)
    saw = np.zeros((len(times_s), len(seen.cameras), scene.scenario.people))
    saw[instant, seen.camera, seen.person_id] = 1
    return saw @ saw.transpose(0, 2, 1)


@pytest.mark.parametrize("seed", range(3))
def test_walls_stop_people_and_hide_some_cameras_from_the_root(seed):
    scene = simulate("csrd-o", seed)
    assert scene.area_m == (-11, -6, 11, 6)
    assert [pose_angles(camera.world_from_camera)[1:] for camera in scene.rig.cameras] == [(0, 0)] * 5
    assert scene.sightings.joints.shape[1:] == (17, 3)
    steps = MultiPoint(scene.crowd.state[::5, :, :2].reshape(-1, 2))
    assert min(LineString(wall[:4].reshape(2, 2)).distance(steps) for wall in scene.scenario.walls_m) > 0.3
    assert 0.5 < (shared_per_instant(scene)[:, 0, 1:] > 0).mean() < 1
    assert not np.array_equal(scene.scenario.walls_m, simulate("csrd-o", seed + 1, duration_s=1).scenario.walls_m)


def test_the_fourth_robot_behind_the_screen_shares_people_with_the_third_alone():
    last = shared_per_instant(simulate("csrd-or", 0))[:, 3].mean(axis=0)
    assert max(last[:2]) < 0.15 < 0.7 < last[2]


def test_some_people_dress_alike_but_are_not_the_same():
    pairs = [(outfit(seed, 4, alike=0.2), outfit(seed, 5, alike=0.2)) for seed in range(100)]
    alike = [(a, b) for a, b in pairs if (a.top, a.trousers) == (b.top, b.trousers)]
    assert 10 < len(alike) < 35
    assert all(a.front != b.front for a, b in alike)
