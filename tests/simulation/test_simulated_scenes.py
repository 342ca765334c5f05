from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist

from birdsight.core import InputError, Sightings
from birdsight.simulation import DETECTORS, PRESETS, simulate


def floor_errors_m(scene, camera, moved=False):
    """How far the foot of each person's box lands from that person, and when."""
    seen = scene.sightings
    seen = seen.keep_boxes((seen.camera == seen.cameras.index(camera.name)) & (seen.person_id >= 0))
    times_s = camera.reference_time(seen.time_s)
    figures = scene.crowd.at(times_s)
    places = figures.xy_m[figures.person == seen.person_id[figures.instant]]
    camera = replace(camera, world_from_camera=camera.moves[0].world_from_camera) if moved else camera
    feet = np.column_stack([seen.boxes[:, ::2].mean(axis=1), seen.boxes[:, 3]])
    if camera.travels:
        posed = (replace(camera, world_from_camera=camera.pose_at(time_s)) for time_s in times_s)
        lifted = np.array([each.lift(foot) for each, foot in zip(posed, feet, strict=True)])
    else:
        lifted = camera.lift(feet)
    return np.nan_to_num(np.linalg.norm(lifted - places, axis=1), nan=np.inf), times_s


def sharing(scene):
    """(C, C) whether two cameras see the same person in the same second, ten times or more."""
    seen = scene.sightings.keep_boxes(scene.sightings.person_id >= 0)
    _, moment = np.unique(seen.time_s.astype(int) * 100_000 + seen.person_id, return_inverse=True)
    saw = np.zeros((len(seen.cameras), moment.max() + 1))
    saw[seen.camera, moment] = 1
    return saw @ saw.T >= 10


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_gives_boxes_that_agree_with_its_rig_and_crowd(preset):
    scene = simulate(preset, 3, duration_s=15, detector="unscored")
    seen = scene.sightings
    rebuilt = Sightings.from_rows(**seen.to_rows())
    assert rebuilt.cameras == seen.cameras == scene.rig.names
    assert np.array_equal(rebuilt.frame, seen.frame)
    assert (seen.boxes >= 0).all()
    assert (seen.boxes[:, 2:] <= seen.image_sizes[seen.camera]).all()
    assert np.isin(scene.truth.time_s, seen.frame_time_s[seen.frame_camera == 0]).all()
    assert len(scene.truth.inside(scene.area_m)) == len(scene.truth) > 0
    fixed = [camera for camera in scene.rig.cameras[:6] if not camera.travels] or scene.rig.cameras[:1]
    errors_m = np.concatenate([floor_errors_m(scene, camera)[0] for camera in fixed])
    looks_along_the_floor = preset in ("robots", "junction", "swarm") or preset.startswith("csrd")
    assert 0.05 < np.median(errors_m) < (2.5 if looks_along_the_floor else 1.0)


@pytest.mark.parametrize("preset", ["room", "junction", "children", "corridor"])
def test_people_move_as_bodies_can(preset):
    truth = simulate(preset, 5, duration_s=60, people=12).truth
    nearest_m = [pdist(truth.xy_m[truth.time_s == time_s]).min(initial=9) for time_s in np.unique(truth.time_s)]
    assert np.percentile(nearest_m, 5) > 0.3
    truth = truth[np.lexsort((truth.time_s, truth.id))]
    steps = (np.diff(truth.id) == 0) & (np.diff(truth.time_s) < 0.3)
    velocity = (np.diff(truth.xy_m @ (1, 1j)) / np.where(steps, np.diff(truth.time_s), 1))[steps]
    assert 1 < abs(velocity).max() < 2.8
    astray_deg = abs(np.angle(velocity * np.exp(-1j * np.radians(truth.heading_deg[1:][steps])), deg=True))
    assert np.median(astray_deg[abs(velocity) > 0.6]) < 5


def test_a_seed_decides_the_scene_and_the_detector_only_its_boxes():
    first, again, other = (simulate("room", seed, duration_s=5) for seed in (1, 1, 2))
    assert np.array_equal(first.sightings.boxes, again.sightings.boxes)
    assert first.rig.cameras[0].lens != other.rig.cameras[0].lens
    assert np.array_equal(simulate("room", 1, duration_s=5, joints=True).sightings.boxes, first.sightings.boxes)
    scenes = {name: simulate("room", 1, duration_s=5, detector=name) for name in DETECTORS}
    assert all(np.array_equal(scene.truth.xy_m, first.truth.xy_m) for scene in scenes.values())
    medians = {name: np.median(scene.sightings.score) for name, scene in scenes.items()}
    assert medians["modest"] < 0.85 < medians["confident"] < medians["unscored"] == 1


def test_presets_have_their_character():
    assert np.mean(simulate("standing", 0).truth.speed_m_s < 0.2) > 0.7
    assert 0.15 < np.mean(simulate("children", 0, duration_s=5, people=30).crowd.stature_m < 1.48) < 0.8
    robots = sharing(simulate("robots", 0))
    assert connected_components(robots)[0] == 1
    assert not robots[0, -1]
    hall = sharing(simulate("hall", 0, duration_s=10))
    assert connected_components(hall)[0] == 1
    assert hall.sum(axis=1).max() <= 16


def test_phones_keep_their_own_clocks():
    scene = simulate("phones", 0, duration_s=20)
    offsets_s = [camera.time_offset_s for camera in scene.rig.cameras]
    assert offsets_s[0] == 0
    assert pdist(np.c_[offsets_s]).min() >= 30
    for camera in scene.rig.cameras:
        assert np.median(floor_errors_m(scene, camera)[0]) < 1.2
    assert {width > height for width, height in scene.sightings.image_sizes} == {True, False}


def test_a_knocked_camera_sees_from_its_new_pose():
    scene = simulate("children", 2, duration_s=30, knock=True, detector="unscored")
    camera = scene.rig.cameras[-1]
    (old_m, times_s), (new_m, _) = floor_errors_m(scene, camera), floor_errors_m(scene, camera, moved=True)
    after = times_s >= camera.moves[0].time_s
    assert np.median(new_m[after]) < np.median(old_m[after])
    assert np.median(old_m[~after]) < np.median(new_m[~after])


def test_joints_tell_front_from_back():
    scene = simulate("demo", 0, joints=True)
    seen = scene.sightings.keep_boxes((scene.sightings.camera == 0) & (scene.sightings.person_id >= 0))
    figures = scene.crowd.at(seen.time_s)
    own = figures.person == seen.person_id[figures.instant]
    towards = (scene.rig.cameras[0].world_from_camera[:2, 3] - figures.xy_m[own]) @ (1, 1j)
    facing = np.cos(np.angle(towards) - figures.heading_rad[own])
    nose, left_is_right = seen.joints[:, 0, 2] > 0, seen.joints[:, 5, 0] > seen.joints[:, 6, 0]
    assert min(nose[facing > 0.8].mean(), left_is_right[facing > 0.8].mean()) > 0.7
    assert max(nose[facing < -0.8].mean(), left_is_right[facing < -0.8].mean()) < 0.1


def test_the_smallest_scenes():
    empty = simulate("room", 0, people=0, duration_s=2, joints=True)
    assert (len(empty.truth), len(empty.sightings), len(empty.sightings.frame_time_s)) == (0, 0, 32)
    assert len(simulate("hall", 0, cameras=1, duration_s=0.01, knock=True).sightings.frame_time_s) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "beach"}, "Choose from demo"),
        ({"preset": "room", "cameras": 9}, "Only the hall"),
        ({"preset": "hall", "cameras": 0}, "1 to 200 cameras"),
        ({"preset": "room", "people": -1}, "0 to 2000 people"),
        ({"preset": "room", "duration_s": float("nan")}, "more than 0 s"),
        ({"preset": "hall", "duration_s": 1e6}, "at most"),
        ({"preset": "room", "seed": -1}, "negative"),
        ({"preset": "room", "detector": "best"}, "Choose from confident"),
    ],
)
def test_bad_requests_name_their_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        simulate(**options)
