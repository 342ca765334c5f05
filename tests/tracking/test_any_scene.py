from dataclasses import replace

import numpy as np
import pytest
from staging import SIZE, circle, film, square

from birdsight.core import Sightings
from birdsight.evaluation import score_tracks
from birdsight.mapper import track_recording
from birdsight.simulation import simulate


def assert_well_formed(tracks):
    keys = list(zip(tracks.time_s, tracks.id, strict=True))
    assert keys == sorted(set(keys))
    assert (tracks.id > 0).all()
    assert np.isfinite(tracks.xy_m).all()
    assert np.isfinite(tracks.speed_m_s).all()
    assert not (np.abs(tracks.heading_deg) > 180).any()


@pytest.mark.parametrize(
    ("preset", "detector"),
    [
        ("room", "confident"),
        ("room", "unscored"),
        ("junction", "unscored"),
        ("standing", "confident"),
        ("children", "modest"),
        ("robots", "modest"),
        ("corridor", "confident"),
    ],
)
def test_one_set_of_defaults_serves_each_kind_of_place(preset, detector):
    scene = simulate(preset, 500, duration_s=25, detector=detector, people=15 if preset == "room" else None)
    for online in (False, True):
        tracks = track_recording(scene.sightings, scene.rig, online=online)
        assert_well_formed(tracks)
        scores = score_tracks(tracks, scene.truth, area_m=scene.area_m)
        assert scores["MODA"] > 96.5
        assert scores["IDF1"] > 92


@pytest.mark.parametrize("seed", range(25))
def test_senseless_boxes_give_well_formed_tracks(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([1, 2, 10, 200]))
    corner, size = rng.uniform(-200, 1400, (count, 2)), 10 ** rng.uniform(-2, 4, (count, 2)) * rng.choice([1, 1, -1, 0])
    boxes = np.hstack([corner, corner + size])[rng.integers(count, size=count)]
    boxes[rng.random(count) < 0.1] = np.nan
    time_s = rng.integers(20, size=count) * rng.choice([1e-4, 0.25, 3600])
    score = rng.choice([0, 0.5, 1, -3, 100, np.nan], count)
    sightings = Sightings.from_rows(rng.choice(list("abcz"), count), time_s, boxes, score, SIZE)
    for online in (False, True):
        assert_well_formed(track_recording(sightings, square(), online=online))


def test_the_order_of_boxes_in_a_frame_does_not_matter():
    times_s = np.arange(0, 10, 0.25)
    sightings = film(square(), times_s, [circle(times_s, phase=phase) for phase in range(6)])
    order = np.argsort(sightings.frame + np.random.default_rng(0).random(len(sightings)))
    one, other = (
        track_recording(each, square()) for each in (sightings, replace(sightings, boxes=sightings.boxes[order]))
    )
    assert len(one) == len(other) == 6 * len(times_s)
    assert np.sort(one.xy_m, axis=0) == pytest.approx(np.sort(other.xy_m, axis=0), abs=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_people_in_plain_view_keep_one_id_each(seed):
    scene = simulate("demo", seed, detector="modest")
    assert len(set(track_recording(scene.sightings, scene.rig).id)) == len(set(scene.truth.id))
