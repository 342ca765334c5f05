from dataclasses import replace

import numpy as np
import pytest

from birdsight import io
from birdsight.core import InputError, Rig, Sightings
from birdsight.core.geometry import pose_angles
from birdsight.evaluation import camera_errors, score_rig
from birdsight.registration import Known, KnownLength, calibrate
from birdsight.simulation import simulate


def only(sightings, *names):
    return sightings.keep_frames(np.isin(np.array(sightings.cameras), names)[sightings.frame_camera])


def renamed(sightings, prefix):
    rows = sightings.to_rows()
    return Sightings.from_rows(**rows | {"camera": np.char.add(prefix, rows["camera"])})


def test_cameras_lie_within_their_stated_bounds(yard, yard_rig):
    errors = camera_errors(yard_rig, yard.rig)
    assert len(errors) == 4
    for name, error in errors.items():
        verdict = yard_rig[name].verdict
        assert error.position_m < verdict.position_m < 0.5
        assert error.heading_deg < verdict.heading_deg < 4
        assert yard_rig[name].lens.fx == pytest.approx(yard.rig[name].lens.fx, rel=0.08)


def test_the_first_camera_sets_the_frame_and_agreeing_clocks_stay(yard_rig):
    pose = yard_rig["c0"].world_from_camera
    assert pose[:2, 3] == pytest.approx(0, abs=1e-9)
    assert pose_angles(pose)[0] == pytest.approx(90)
    assert {(camera.time_offset_s, camera.clock_drift_ppm) for camera in yard_rig.cameras} == {(0, 0)}
    assert len(yard_rig.links) == 6


def test_names_picture_sizes_and_the_clock_s_zero_change_only_the_frame(yard, yard_rig):
    rows, reverse = yard.sightings.to_rows(), dict(zip(yard.rig.names, yard.rig.names[::-1], strict=True))
    rows["camera"] = np.array([reverse[name] for name in rows["camera"]])
    rows |= {"boxes": 3 * rows["boxes"], "image_size": 3 * rows["image_size"], "time_s": rows["time_s"] + 1.7e9}
    rig = calibrate(Sightings.from_rows(**rows))
    rig = replace(rig, cameras=tuple(replace(camera, name=reverse[camera.name]) for camera in rig.cameras))
    scores = score_rig(rig, yard_rig)
    assert scores["placed"] == 4
    assert scores["position_m"] < 0.06
    assert scores["heading_deg"] < 0.3


def test_a_chain_of_low_cameras_is_placed():
    scene = simulate("robots", 0, duration_s=60)
    scores = score_rig(rig := calibrate(scene.sightings), scene.rig)
    assert scores["placed"] == 6
    assert scores["layout_m"] < 0.08
    assert ("robot0", "robot5") not in [link.cameras for link in rig.links]


def test_a_fisheye_gets_a_fisheye_lens():
    scene = next(
        s for seed in range(9) if (s := simulate("room", seed, duration_s=40)).rig["c0"].lens.model == "fisheye"
    )
    rig = calibrate(scene.sightings)
    assert rig["c0"].lens.model == "fisheye"
    assert score_rig(rig, scene.rig)["layout_m"] < 0.045


def test_children_do_not_set_the_scale():
    scene = simulate("children", 0, duration_s=45)
    assert score_rig(calibrate(scene.sightings), scene.rig)["scale_error_percent"] < 2


@pytest.mark.slow
def test_a_camera_played_backwards_is_not_placed(yard):
    rows = renamed(only(yard.sightings, "c1"), "backwards-").to_rows()
    backwards = Sightings.from_rows(**rows | {"time_s": rows["time_s"].max() - rows["time_s"]})
    rig = calibrate(Sightings.concatenate([only(yard.sightings, "c0", "c1", "c2"), backwards]))
    verdict = rig["backwards-c1"].verdict
    assert verdict.status == "not placed"
    assert verdict.reason
    assert verdict.advice
    assert [camera.name for camera in rig.placed] == ["c0", "c1", "c2"]
    assert score_rig(rig, yard.rig)["layout_m"] < 0.065


def test_cameras_of_another_place_are_named_as_a_group(yard):
    far = simulate("demo", 4, duration_s=30)
    cameras = (*yard.rig.cameras[:3], *(replace(each, name=f"far-{each.name}") for each in far.rig.cameras[:2]))
    lenses = Rig(tuple(replace(each, world_from_camera=None) for each in cameras))  # or every focal length is tried
    parts = only(yard.sightings, "c0", "c1", "c2").between(0, 30), renamed(only(far.sightings, "c0", "c1"), "far-")
    rig = calibrate(Sightings.concatenate(parts), lenses)
    assert len(rig.placed) == 3
    assert rig["far-c0"].verdict.group == rig["far-c1"].verdict.group == ("far-c0", "far-c1")


@pytest.mark.parametrize("seed", range(2))
def test_two_seconds_of_one_person_place_no_pair(seed):
    scene = simulate("standing", seed, duration_s=2, people=1)
    assert len(calibrate(scene.sightings).placed) < 2


@pytest.mark.parametrize(("preset", "seeds", "people"), [("demo", (20, 21), 1), ("corridor", (30, 31), 3)])
def test_straight_walks_of_other_people_join_no_cameras(preset, seeds, people):
    here, there = (simulate(preset, seed, duration_s=22, people=people).sightings for seed in seeds)
    rig = calibrate(Sightings.concatenate([only(here, "c0", "c2"), renamed(only(there, "c1"), "far-")]))
    assert not rig["far-c1"].placed


def test_one_camera_alone_finds_its_height(yard):
    rig = calibrate(only(yard.sightings, "c2"))
    assert [camera.name for camera in rig.placed] == ["c2"]
    assert rig["c2"].world_from_camera[2, 3] == pytest.approx(yard.rig["c2"].world_from_camera[2, 3], rel=0.2)
    assert "alone" in rig["c2"].verdict.reason
    assert "nobody" in rig["c0"].verdict.reason


def test_one_known_length_sets_the_scale(yard):
    pair = only(yard.sightings, "c0", "c1")
    rig = calibrate(pair, known=Known((KnownLength("camera distance", 7.5, ("c0", "c1")),)))
    assert np.linalg.norm((rig["c0"].world_from_camera - rig["c1"].world_from_camera)[:3, 3]) == pytest.approx(7.5)
    assert rig.scale.source == "camera distance"
    with pytest.raises(InputError, match="in metres"):
        calibrate(pair, known=Known((KnownLength("camera height", 30, ("c1",)),)))


@pytest.mark.parametrize(
    ("scene", "file", "cameras", "layout_m", "heading_deg"),
    [("wildtrack", "detections_0-144s.csv", 7, 0.1, 0.85), ("shelf", "detections.csv", 5, 0.07, 1.0)],
)
@pytest.mark.slow
def test_real_recordings(shared, scene, file, cameras, layout_m, heading_deg):
    folder = shared / "data" / scene
    scores = score_rig(calibrate(io.read_sightings(folder / file)), io.read_rig(folder / "rig.json"))
    assert scores["placed"] == cameras
    assert scores["layout_m"] <= layout_m
    assert scores["heading_deg"] <= heading_deg


def test_two_cameras_that_face_each_other_are_fixed_and_take_a_known_distance():
    scene = simulate("demo", 1)
    rig = calibrate(
        scene.sightings.of_cameras(["c0", "c2"]), known=Known((KnownLength("camera distance", 17, ("c0", "c2")),))
    )
    assert [camera.moves for camera in rig.placed] == [(), ()]
    assert np.linalg.norm((rig["c0"].world_from_camera - rig["c2"].world_from_camera)[:3, 3]) == pytest.approx(17)
    assert rig.scale.error_percent < 8
