"""Names, order, the clocks' zero and the pictures' size change a map only by its frame."""

from dataclasses import replace

import numpy as np
import pytest

import birdsight
from birdsight import Sightings
from birdsight.core.geometry import fit_similarity
from birdsight.evaluation import score_tracks
from birdsight.simulation import simulate


def changed(sightings, change, rng):
    """The new sightings, each camera's new name, and what was added to the clocks."""
    rows, names, shift_s = sightings.to_rows(), dict(zip(sightings.cameras, sightings.cameras, strict=True)), 0.0
    if change == "names":
        names = dict(zip(names, np.roll(["Tür", "a 10", "a 9", "门"], rng.integers(1, 4)).tolist(), strict=False))
        rows["camera"] = np.array([names[name] for name in rows["camera"]])
        order = rng.permutation(len(rows["camera"]))
        rows = {key: column[order] for key, column in rows.items()}
    elif change == "size":
        factor = rng.choice([0.5, 3])
        rows |= {"boxes": factor * rows["boxes"], "image_size": factor * rows["image_size"]}
    else:
        shift_s = {"unix": 1.8e9, "negative": -500}[change] + rng.uniform(0, 100)
        rows["time_s"] = rows["time_s"] + shift_s
    return Sightings.from_rows(**rows), names, shift_s


def assert_alike(tracks, expected, shift_s, within_m, least):
    scores = score_tracks(replace(tracks, time_s=tracks.time_s - shift_s), expected)
    assert min(scores["MODA"], scores["IDF1"]) >= least
    assert 0.5 * (1 - scores["MODP"] / 100) < within_m


@pytest.fixture(scope="module")
def mapped():
    return birdsight.run(simulate("demo", 7).sightings.of_cameras(["c0", "c1", "c2"]))


@pytest.mark.parametrize("change", ["names", "unix", "size"])
def test_with_nothing_given(mapped, change):
    sightings, names, shift_s = changed(mapped.sightings, change, np.random.default_rng(0))
    again = birdsight.run(sightings)
    places = [
        np.array([complex(*rig[name].world_from_camera[:2, 3]) for name in own])
        for rig, own in ((again.rig, names.values()), (mapped.rig, names))
    ]
    turn, shift_m = fit_similarity(*places)
    assert abs(turn) == pytest.approx(1, abs=0.04)  # as far as the fit settles its metres
    assert turn * places[0] + shift_m == pytest.approx(places[1], abs=0.1)
    moved = turn * (again.tracks.xy_m @ (1, 1j)) + shift_m
    assert_alike(replace(again.tracks, xy_m=np.c_[moved.real, moved.imag]), mapped.tracks, shift_s, 0.1, 97)


@pytest.mark.parametrize("change", ["names", "unix", "negative", "size"])
@pytest.mark.parametrize(("preset", "seed"), [("demo", 2), ("corridor", 3), ("room", 4)])
def test_with_a_given_rig(preset, seed, change):
    scene = simulate(preset, seed, duration_s=10, people=6)
    sightings, names, shift_s = changed(scene.sightings, change, np.random.default_rng(seed))
    cameras = (replace(camera, name=names[camera.name]) for camera in reversed(scene.rig.cameras))
    tracks = birdsight.track(sightings, birdsight.Rig(tuple(cameras)), online=True)
    assert_alike(tracks, birdsight.track(scene.sightings, scene.rig, online=True), shift_s, 0.02, 97)
