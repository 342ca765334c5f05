from itertools import chain, islice

import numpy as np
import pytest

from birdsight.core import Camera, Lens
from birdsight.core.geometry import pose_from_angles
from birdsight.perception.detector import Detector, InputSize, find_people
from birdsight.simulation import pictures, simulate
from birdsight.simulation.crowd import Pedestrians
from birdsight.simulation.rendering import background
from birdsight.simulation.silhouettes import in_frustum, project_people, project_spheres

LEVEL = Camera("level", (640, 480), Lens.ideal((640, 480), 500), pose_from_angles((0, 0, 1.5), 0, 0, 0))


def standing_at(*places, walls=()):
    none = np.zeros(len(places))
    figures = Pedestrians(none.astype(int), none.astype(int), np.array(places, float), none, none, none, none + 1.8)
    return project_people(LEVEL, figures, np.array(walls, float).reshape(-1, 5))


def silhouettes_at(scene, camera, time_s):
    return project_people(camera, in_frustum(camera, scene.crowd, np.array([time_s])), scene.scenario.walls_m)


def test_a_box_runs_from_the_crown_to_the_soles():
    seen = standing_at((10, 0))
    assert seen.whole[0, 1::2] == pytest.approx([240 - 50 * 0.3, 240 + 50 * 1.5], abs=1)
    assert seen.in_view[0] == pytest.approx(1)


def test_the_frame_people_and_walls_hide():
    cut = standing_at((2, 0))
    assert cut.whole[0, 3] == 480
    assert 0.4 < cut.in_frame[0] < 0.8
    assert standing_at((5, 0), (7, 0), (7, 1.5)).in_view == pytest.approx([1, 0, 1], abs=0.15)
    assert standing_at((7, 0), walls=[(5, -3, 5, 3, 2.5)]).in_view[0] == 0
    assert standing_at((4, 0), walls=[(5, -3, 5, 3, 2.5)]).in_view[0] == pytest.approx(1)
    over_a_fence = standing_at((7, 0), walls=[(6, -3, 6, 3, 1.1)])
    assert over_a_fence.seen[0, 3] < LEVEL.project(np.array([7, 0, 0.9]))[1]


@pytest.mark.parametrize("seed", range(4))
def test_balls_project_as_the_camera_does(seed):
    points = np.random.default_rng(seed).uniform((-2, -2, 0), (10, 5, 2), (200, 3))
    for camera in simulate("room", seed, duration_s=1).rig.cameras:
        np.testing.assert_allclose(project_spheres(camera, points, np.ones(200))[0], camera.project(points), rtol=1e-6)


@pytest.mark.parametrize("preset", ["room", "robots"])
def test_pictures_show_people_just_where_the_outlines_are(preset):
    scene = simulate(preset, 1, duration_s=10, people=12)
    camera = scene.rig.cameras[0]
    empty = background(camera, scene.scenario.walls_m, scene.seed)[0]
    for time_s, picture in islice(pictures(scene, camera.name), 0, None, 10):
        drawn = np.abs(picture.astype(int) - empty).max(axis=2) > 60  # more than any shadow
        boxed = np.zeros_like(drawn)
        silhouettes = silhouettes_at(scene, camera, time_s)
        for x1, y1, x2, y2 in silhouettes.whole[silhouettes.in_frame > 0].round().astype(int):
            boxed[y1:y2, x1:x2] = True
        assert drawn[~boxed].sum() < 0.02 * drawn.sum()
        assert drawn[boxed].mean() > 0.2


def test_pictures_have_the_sightings_times():
    scene = simulate("demo", 0, duration_s=2, knock=True)
    times_s = [time_s for time_s, _ in pictures(scene, "c3")]
    assert times_s == list(scene.sightings.frame_time_s[scene.sightings.frame_camera == 3])


def test_the_real_detector_finds_the_drawn_people():
    scene, detector, overlaps = simulate("demo", 0, duration_s=6), Detector("facebook/detr-resnet-50"), []
    times_s, drawn = zip(*islice(pictures(scene, "c0"), 0, None, 4), strict=True)
    pairs = (find_people(detector, drawn[at : at + 2], InputSize((640, 352), 2)) for at in range(0, len(drawn), 2))
    for time_s, (boxes, scores) in zip(times_s, chain.from_iterable(pairs), strict=True):
        boxes, silhouettes = boxes[scores > 0.7], silhouettes_at(scene, scene.rig["c0"], time_s)
        for true in silhouettes.whole[silhouettes.in_view > 0.8]:
            common = (np.minimum(boxes[:, 2:], true[2:]) - np.maximum(boxes[:, :2], true[:2])).clip(0).prod(axis=1)
            both = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (true[2:] - true[:2]).prod()
            overlaps.append((common / (both - common)).max(initial=0))
    assert len(overlaps) >= 15
    assert np.percentile(overlaps, 10) > 0.6
    assert np.median(overlaps) > 0.8
