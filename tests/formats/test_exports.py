import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from shapely import LineString, Polygon

import birdsight
from birdsight.core import InputError, Move, Rig, Tracks
from birdsight.evaluation import score_tracks
from birdsight.io import read_rig, read_tracks, write_rig, write_tracks, write_tracks_geojson
from birdsight.io.trajectories import resampled

POINTS_M = np.random.default_rng(0).uniform((-2, -2, 0), (2, 2, 2), (20, 3))


def walkers(times_s):
    """Three people going east at 1.25 m/s. The last leaves at 10 s."""
    time_s, ids = np.repeat(times_s, 3), np.tile([1, 2, 30], len(times_s))
    xy_m = np.c_[1.25 * (time_s - time_s[0]) - 10, 4.0 * ids]
    return Tracks(time_s, ids, xy_m, 5.0 * ids, 0 * ids + 1.25)[(ids < 30) | (time_s - time_s[0] < 10)]


TRUTH = walkers(np.arange(2, 100) / 5)
FAULTY = replace(TRUTH, id=TRUTH.id + 5 * (TRUTH.time_s > 14), xy_m=TRUTH.xy_m + 0.2)[
    (TRUTH.time_s - 3) // 2 != TRUTH.id
]


def crowd():
    """Eight people on bent ways across x = 0, at their own speeds."""
    rng, time_s, ids = np.random.default_rng(0), np.repeat(np.arange(81) / 4, 8), np.tile(np.arange(8), 81)
    pace_m_s, passes_s, y_m = rng.uniform((0.3, 3, -3), (1.2, 17, 3), (8, 3))[ids].T
    xy_m = np.c_[(-1) ** ids * pace_m_s * (time_s - passes_s), y_m + np.sin(time_s / 3 + ids)]
    return Tracks(time_s, ids, xy_m, *np.full((2, len(ids)), np.nan))


@pytest.fixture(scope="module")
def folder(rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    moving = replace(rig.cameras[0], moves=(Move(5, None), Move(8, rig.cameras[1].world_from_camera)))
    write_rig(Rig((moving, *rig.cameras[1:])), folder / "rig.json")
    write_tracks(TRUTH, folder / "tracks.csv")
    write_tracks(FAULTY, folder / "faulty.csv")
    np.save(folder / "points.npy", POINTS_M)
    for name, to in (("colmap", "colmap"), ("calibration.toml", None), ("pedpy.txt", "pedpy"), ("truth.txt", "mot")):
        birdsight.convert(folder, folder / name, to)
    write_tracks(crowd(), folder / "crowd.csv")
    birdsight.convert(folder / "crowd.csv", folder / "crowd.txt", "pedpy")
    birdsight.convert(folder / "faulty.csv", folder / "mot.txt", "mot")
    birdsight.convert(folder / "tracks.csv", folder / "tracks.mcap")
    return folder


@pytest.fixture(scope="module")
def opened(folder):
    if not (python := os.environ.get("BIRDSIGHT_PEERS_PYTHON")):
        pytest.skip("BIRDSIGHT_PEERS_PYTHON names no Python with the libraries of peers.txt")
    source = {"PYTHONPATH": str(Path(birdsight.__file__).parents[1])}
    command = [python, Path(__file__).with_name("opened_by_peers.py"), folder]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | source)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_pycolmap_and_aniposelib_project_as_birdsight_does(rig, opened):
    pixels = np.array([camera.project(POINTS_M) for camera in rig.cameras])
    assert opened["colmap"] == pytest.approx(pixels, abs=1e-6)
    assert opened["anipose"]["pixels"] == pytest.approx(pixels, abs=1e-6)
    assert opened["anipose"]["names"] == list(rig.names)


def test_pycolmaps_binary_model_is_read(rig, folder, opened):
    birdsight.convert(folder / "binary", folder / "back.json")
    back = read_rig(folder / "back.json")
    assert np.array([camera.project(POINTS_M) for camera in back.cameras]) == pytest.approx(np.array(opened["colmap"]))


def test_pedpy_finds_the_same_walks(opened):
    found = opened["trajectories"]
    assert (found["fps"], found["speed"]) == pytest.approx((5, 1.25))
    assert sorted(found["rows"]) == pytest.approx(np.c_[TRUTH.time_s * 5, TRUTH.id, TRUTH.xy_m])


def test_pedpy_finds_the_same_density_speed_crossings_and_distances(opened):
    shapes = {"area": Polygon([(-2, -2), (2, -2), (3, 2), (-2, 2)]), "line": LineString([(0, -9), (0, 9)])}
    stats, theirs = birdsight.stats(crowd(), shapes, interval=5), opened["crowd"]
    density = np.convolve(theirs["density"], (0.5, 0.5), "valid").reshape(4, -1).mean(axis=1)
    assert stats.occupancy["density_per_m2"] == pytest.approx(density, abs=0.004) and density.max() > 0.1
    assert stats.zones["mean_speed_m_s"][0] == pytest.approx(theirs["speed"], rel=0.02)
    assert stats.crowd["mean_nearest_m"][0] == pytest.approx(theirs["nearest"], rel=0.01)
    crossed_s = stats.crossings["time_s"][np.argsort(stats.crossings["id"])]
    assert np.ceil(crossed_s * 4) / 4 == pytest.approx(theirs["crossed_s"])  # theirs is the first frame beyond


def test_trackeval_finds_the_same_scores(opened):
    ours = score_tracks(FAULTY, TRUTH, area_m=(-99, -99, 999, 999))
    assert ours["IDF1"] < 90
    assert opened["mot"] == pytest.approx({name: ours[name] for name in ("MOTA", "IDF1")})


def test_the_mcap_reader_finds_the_people_and_the_cameras(rig, opened):
    frames, markers = opened["mcap"]["frames"], opened["mcap"]["markers"]
    people = np.array([row[2:] for row in frames if row[1].startswith("person_")])
    assert people[:, :3] == pytest.approx(np.c_[TRUTH.time_s, TRUTH.xy_m])
    assert np.degrees(Rotation.from_quat(people[:, 4:]).as_rotvec()[:, 2]) == pytest.approx(TRUTH.heading_deg)
    fixed = [row for row in frames if row[0] == "/tf_static"]
    for row, camera in zip(fixed, rig.cameras[1:], strict=True):
        assert np.c_[Rotation.from_quat(row[6:]).as_matrix(), row[3:6]] == pytest.approx(camera.world_from_camera[:3])
    moving_s = [row[2] for row in frames if row[1] == "camera__b_T_r__b_"]
    assert moving_s == pytest.approx([time_s for time_s in np.unique(TRUTH.time_s) if not 5 <= time_s < 8])
    assert [row[4:] for row in markers if row[1] == "bodies" and row[3] == 0] == pytest.approx(TRUTH.xy_m)
    assert [row[:3] for row in markers if row[3] == 2] == [[10.4, "bodies", 30], [10.4, "ids", 30]]


def test_supervisions_detections_become_sightings(opened):
    assert opened["detections"] == [[0, 1], [[1, 2, 30, 80]], [0.9]]


@pytest.mark.parametrize(
    ("times_s", "fps", "zero_s"),
    [
        (np.cumsum([0.4, 0.2, 0.4] * 9), 5, 0),
        (np.arange(900, 1500) * 1001 / 30000, 30000 / 1001, 0),
        (1.7e9 + 0.125 + np.arange(50) / 4, 4, 1.7e9 + 0.125),
        (np.arange(-7, 50) / 2, 2, -4),
    ],
)
def test_uneven_or_late_instants_keep_their_places_on_even_frames(times_s, fps, zero_s):
    tracks = walkers(times_s)
    frames = resampled(tracks, None)
    assert (frames.fps, frames.zero_s - zero_s) == pytest.approx((fps, 0), abs=1e-4)
    assert frames.xy_m[:, 0] == pytest.approx(1.25 * (zero_s - times_s[0] + frames.frame / fps) - 10, abs=1e-3)
    assert (np.diff(frames.frame[frames.id == 1]) == 1).all()
    assert len(frames.id) >= len(tracks)


def test_tables_and_frames(folder, tmp_path):
    birdsight.convert(folder, tmp_path / "tracks.parquet", end=5)
    assert read_tracks(tmp_path / "tracks.parquet").xy_m == pytest.approx(TRUTH.xy_m[TRUTH.time_s < 5])
    birdsight.convert(folder, tmp_path / "world.txt", "mot-3d", fps=1)
    assert (tmp_path / "world.txt").read_text().startswith("2,1,-1,-1,-1,-1,1,-9.250,4.000,0\n")
    unknown = replace(TRUTH, heading_deg=np.where(TRUTH.id == 1, np.nan, 0))
    pandas, polars = unknown.to_pandas(), unknown.to_polars()
    assert (
        ",".join(pandas.columns)
        == ",".join(polars.columns)
        == "time_s,id,x_m,y_m,heading_deg,speed_m_s,z_m,level,cameras,error_m"
    )
    assert pandas["heading_deg"].isna().sum() == polars["heading_deg"].null_count() == 98
    for name, to, cause in (("a.txt", None, "--to"), ("a", "colmap", "holds tracks"), ("a.csv", "parquet", "ends in")):
        with pytest.raises(InputError, match=cause):
            birdsight.convert(folder / "tracks.csv", tmp_path / name, to)


def test_no_line_or_frame_joins_two_levels_or_the_ends_of_a_gap(tmp_path):
    time_s, level = np.array([0, 1, 2, 3, 90, 91.0]), np.array(["", "", "up", "up", "up", "up"])
    tracks = Tracks(time_s, np.ones(6, int), np.c_[time_s, time_s], time_s, time_s, 3.5 * (level == "up"), level)
    write_tracks_geojson(tracks, (50, 8), tmp_path / "tracks.geojson")
    found = [each["properties"] for each in json.loads((tmp_path / "tracks.geojson").read_text())["features"]]
    assert [(each["time_s"], each.get("level")) for each in found] == [([0, 1], None), ([2, 3], "up"), ([90, 91], "up")]
    frames = resampled(tracks, 2)
    assert (frames.frame.tolist(), frames.z_m.tolist()) == ([0, 1, 2, 4, 5, 6, 180, 181, 182], [0] * 3 + [3.5] * 6)
