from dataclasses import replace

import numpy as np
import pytest
from staging import circle, dressed, film, ids_along, square, turn_deg, walk

from birdsight.evaluation import score_headings
from birdsight.fusion.cues import ReidModel
from birdsight.mapper import track_recording
from birdsight.measurement.records import DETECTION
from birdsight.perception.appearance import describe
from birdsight.simulation import simulate


def test_the_metric_ignores_colour_casts_and_what_varies_within_a_person():
    rng = np.random.default_rng(0)
    clothes, casts = rng.normal(size=(60, 12)) * ([1] * 6 + [0] * 6), rng.normal(0, 3, (2, 12))

    def seen(person, camera):
        return clothes[person] + casts[camera] + rng.normal(size=(len(person), 12)) * ([0.15] * 6 + [4] * 6)

    def matched(one, other):
        return np.mean(np.linalg.norm(one[:, None] - other, axis=2).argmin(axis=1) == np.arange(len(one)))

    model, person, camera = ReidModel(12), rng.integers(40, size=6000), rng.integers(2, size=6000)
    model.learn(seen(person, camera), camera, person, np.ones(6000))
    raw, embeddings = [seen(np.arange(40, 60), camera) for camera in (0, 1)], []
    for camera, descriptors in enumerate(raw):
        detections = np.zeros(20, DETECTION)
        model.describe(detections, descriptors, np.full(20, camera), np.arange(20), np.ones(20))
        embeddings.append(detections["reid"][:, model.spread > 1])
    assert matched(*raw) < 0.3
    assert matched(*embeddings) > 0.8


def test_descriptors_follow_the_clothes_and_not_the_size():
    picture = np.full((400, 600, 3), 120, np.uint8)
    boxes = np.array([(20, 20, 120, 320), (200, 100, 230, 190), (300, 20, 400, 320)])
    for (x1, y1, x2, y2), shirt in zip(boxes, [(200, 30, 30), (200, 30, 30), (30, 30, 200)], strict=True):
        picture[y1:y2, x1:x2], picture[y1 : (y1 + y2) // 2, x1:x2] = 20, shirt
    red, small_red, blue = describe(picture, boxes.astype(float))[0].astype(float)
    assert np.linalg.norm(red - small_red) < 0.3 * np.linalg.norm(red - blue)


@pytest.mark.parametrize("boxes", [[], [(-50, -50, 900, 900)], [(599.9, 399.9, 600, 400)], [(700, 10, 720, 60)]])
def test_any_box_gets_a_compact_finite_descriptor(boxes):
    picture = np.random.default_rng(0).integers(256, size=(400, 600, 3), dtype=np.uint8)
    appearance, pose_features = describe(picture, np.reshape(boxes, (-1, 4)))
    assert len(appearance) == len(pose_features) == len(boxes)
    assert appearance.shape[1] * appearance.itemsize <= 128
    assert np.isfinite(np.hstack([appearance, pose_features])).all()


@pytest.mark.parametrize("online", [False, True])
def test_boxes_without_a_descriptor_are_tracked_with_the_rest(online):
    times_s, rig = np.arange(0, 30, 0.25), square()
    people = [circle(times_s, phase=phase) for phase in (0, 2, 4)]
    sightings = dressed(film(rig, times_s, people), np.random.default_rng(0).normal(size=(3, 8)))
    sightings.appearance[sightings.camera == 1] = np.nan
    sightings.appearance[::7, 3] = np.inf
    tracks = track_recording(replace(sightings, pose_features=sightings.appearance), rig, online=online)
    assert all(set(ids_along(tracks, times_s, places)) in ({1}, {2}, {3}) for places in people)
    assert np.isfinite(tracks.heading_deg[tracks.time_s > 2]).all()


@pytest.mark.parametrize("online", [False, True])
def test_joints_give_the_heading_of_people_who_stand(online):
    scene = simulate("standing", 1, duration_s=15, joints=True)
    still = scene.truth[scene.truth.speed_m_s < 0.1]
    scores = score_headings(track_recording(scene.sightings, scene.rig, online=online), still)
    assert scores["found_percent"] > 99
    assert scores["mean_deg"] < 3


@pytest.mark.parametrize("online", [False, True])
def test_walkers_teach_the_heading_of_somebody_who_never_moves(online):
    times_s, rig, rng = np.arange(0, 40, 0.25), square(), np.random.default_rng(0)
    people = [circle(times_s, 3), circle(times_s, 2, speed_m_s=-1), walk(times_s, (0, 0.5, 0), (40, 0.5, 0))]
    places = np.stack(people) @ (1, 1j)
    facing = np.exp(1j * np.angle([1j * places[0], -1j * places[1], np.full(len(times_s), -1 + 1j)]))
    sightings = film(rig, times_s, people)
    at = sightings.person_id, np.searchsorted(times_s, sightings.time_s)
    away = places[at] - np.array([complex(*each.world_from_camera[:2, 3]) for each in rig.cameras])[sightings.camera]
    seen = facing[at] * np.abs(away) / away
    features = np.column_stack([seen.real, seen.imag]) @ rng.normal(size=(2, 20)) + rng.normal(size=(len(seen), 20))

    def headings_deg(sightings):
        tracks = track_recording(sightings, rig, online=online)
        return tracks.heading_deg[(np.linalg.norm(tracks.xy_m, axis=1) < 1) & (tracks.time_s > 15)]

    assert np.isnan(headings_deg(sightings)).all()
    assert turn_deg(headings_deg(replace(sightings, pose_features=features)), 135).mean() < 10
