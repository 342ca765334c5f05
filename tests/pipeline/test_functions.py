import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import birdsight
from birdsight import InputError, evaluation, io, simulation


@pytest.fixture(scope="module")
def scene():
    return simulation.simulate("demo", 1)


@pytest.fixture(scope="module")
def result(scene):
    return birdsight.run(scene.sightings)


def only(sightings, *names):
    rows = sightings.to_rows()
    return birdsight.Sightings.from_rows(
        **{key: column[np.isin(rows["camera"], names)] for key, column in rows.items()}
    )


def test_the_stages_one_by_one_give_what_run_gives(scene, result):
    rig = birdsight.calibrate(scene.sightings)
    tracks = birdsight.track(scene.sightings, rig)
    assert evaluation.score_rig(rig, scene.rig)["layout_m"] < 0.2
    assert evaluation.score_tracks(tracks, scene.truth, area_m=scene.area_m, fit=(rig, scene.rig))["MODA"] > 98.5
    assert np.array_equal(tracks.id, result.tracks.id)
    assert np.allclose(tracks.xy_m, result.tracks.xy_m)


def test_a_saved_run_reads_back_and_can_be_saved_over(result, tmp_path):
    result.save(tmp_path)
    result.save(tmp_path)
    names = {"rig.json", "tracks.csv", "sightings.parquet", "run.json", "report.html"}
    assert {path.name for path in tmp_path.iterdir()} == names
    assert io.read_rig(tmp_path / "rig.json").names == result.rig.names
    assert np.allclose(io.read_tracks(tmp_path / "tracks.csv").xy_m, result.tracks.xy_m, atol=1e-3)
    assert np.array_equal(io.read_sightings(tmp_path / "sightings.parquet").boxes, result.sightings.boxes)
    assert json.loads((tmp_path / "run.json").read_text())["versions"]["birdsight"] == birdsight.__version__


def test_a_save_that_fails_halfway_leaves_the_earlier_run(result, tmp_path):
    result.save(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(TypeError):  # run.json is written last
        replace(result, tracks=result.tracks[:5], about={(): 0}).save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_one_camera_alone_gives_a_map(scene):
    alone = birdsight.run(only(scene.sightings, "c2"))
    assert alone.rig["c2"].world_from_camera[:2, 3] == pytest.approx([0, 0], abs=1e-6)
    assert alone.rig["c2"].world_from_camera[2, 3] == pytest.approx(scene.rig["c2"].world_from_camera[2, 3], rel=0.2)
    assert len(alone.tracks) > 0.6 * len(scene.truth)
    assert (alone.tracks.xy_m[:, 1] > 0).all()


def test_a_rig_with_no_placed_camera_is_completed(scene):
    lenses = birdsight.Rig(tuple(replace(camera, world_from_camera=None) for camera in scene.rig.cameras))
    found = birdsight.run(scene.sightings, rig=lenses)
    assert [camera.lens for camera in found.rig.placed] == [camera.lens for camera in lenses.cameras]
    assert len(found.tracks) > 0.8 * len(scene.truth)


def test_a_known_length_fixes_the_scale(scene):
    rig = birdsight.calibrate(scene.sightings, camera_distance=("c0", "c2", 17.0))
    a, b = (rig[name].world_from_camera[:3, 3] for name in ("c0", "c2"))
    assert np.linalg.norm(a - b) == pytest.approx(17, abs=0.02)
    assert rig.scale.source == "camera distance"


def test_a_stretch_and_an_area_limit_the_tracks(scene):
    tracks = birdsight.track(scene.sightings, scene.rig, start=5, end=15, area=[0, -9, 9, 9], online=True)
    assert 5 <= tracks.time_s.min() < tracks.time_s.max() < 15
    assert tracks.xy_m[:, 0].min() >= 0


def test_floor_points_need_no_rig(scene):
    tracks = birdsight.track(np.column_stack([scene.truth.time_s, scene.truth.xy_m]))
    assert evaluation.score_tracks(tracks, scene.truth, area_m=scene.area_m)["IDF1"] > 99


def test_a_video_and_a_folder_of_smaller_pictures_are_mapped_together(tmp_path):
    scene = simulation.simulate("demo", 0, duration_s=1)
    io.write_video(tmp_path / "a.mp4", simulation.pictures(scene, "c0"))
    (tmp_path / "b").mkdir()
    for index, (_, picture) in enumerate(simulation.pictures(scene, "c1")):
        Image.fromarray(picture).resize((624, 351)).save(tmp_path / "b" / f"{index}.jpg", quality=90)
    found = birdsight.run({"c0": tmp_path / "a.mp4", "c1": tmp_path / "b"}, rig=scene.rig, fps=4)
    assert found.sightings.image_sizes.tolist() == [[640, 360], [624, 351]]
    assert evaluation.score_tracks(found.tracks, scene.truth, area_m=scene.area_m)["MODA"] >= 95


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": 5, "end": 5}, "must come before"),
        ({"start": 1000}, "no frame between --start and --end"),
        ({"rate": 0}, "above 0"),
        ({"stature": 170}, "in metres"),
        ({"camera_height": [("c0", 3), ("c0", 3.1)]}, "given twice"),
        ({"camera_height": ("door", 3)}, "no camera door"),
        ({"area": [0, 0, 0, 5]}, "on one line"),
    ],
)
def test_bad_settings_name_their_cause(scene, options, cause):
    with pytest.raises(InputError, match=cause):
        birdsight.run(scene.sightings, **options)
