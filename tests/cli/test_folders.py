"""A run's folder keeps its user's work, in one frame, through any commands and kills."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from shapely.geometry import mapping

import birdsight as library
from birdsight.cli import main
from birdsight.io import read_rig, read_sightings, read_tracks, write_rig, write_sightings
from birdsight.io.files import is_own
from birdsight.simulation import simulate
from birdsight.store.editing import save_shapes
from birdsight.store.finished import FinishedRun

PINS = "map_x_m,map_y_m,x_m,y_m\n0,0,{x},1\n5,0,{x},6.5\n"
TILL = {"type": "Polygon", "coordinates": [[[7, 7], [10, 7], [10, 13], [7, 13], [7, 7]]]}


@pytest.fixture
def sample(birdsight, shared):
    """What the first release stored."""
    shutil.copytree(shared / "released/23fb03f", ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in (Path(), *Path().rglob("*")):
        path.chmod(0o755)
    Path("pins.csv").write_text(PINS.format(x=3))


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """The boxes of two sites, and a run of the first."""
    folder = tmp_path_factory.mktemp("sites")
    for name, seed in (("one", 1), ("other", 2)):
        write_sightings(simulate("demo", seed, duration_s=8).sightings, folder / f"{name}.parquet")
    library.run(folder / "one.parquet", out=folder / "out")
    return folder


def counts(folder, zones=None):
    found = library.stats(folder, zones)
    return *found.zones["visits"].tolist(), *found.lines["crossings"].tolist()


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_released_run_and_live_folder_give_their_figures(birdsight, sample):
    for name, figures in (("run", (13, 14)), ("live", (11, 12))):
        assert counts(name) == figures
        assert birdsight("stats", name, "--out", f"{name}-stats").status == 0
        for table in Path(name, "stats").glob("*.csv"):
            old, new = (pd.read_csv(each, dtype=str) for each in (table, Path(f"{name}-stats", table.name)))
            assert new.iloc[:, : old.shape[1]].equals(old), table
    assert FinishedRun("run").overlay("plan.png").edge_m == pytest.approx(np.array([(0, 0), (20, 0)]))
    rows = len(FinishedRun("live").tracks)
    assert birdsight("live", "run/sightings.parquet", "--out", "live", "--end", 1, "--port", 0).status == 0
    assert len(FinishedRun("live").tracks) > rows
    assert not Path("live/earlier").exists()


@pytest.mark.parametrize("late_s", [0, 3])
@pytest.mark.slow
def test_the_released_model_finds_five_people_whatever_its_clocks(sample, late_s, caplog):
    rig = json.loads(Path("model/rig.json").read_text())
    rig["cameras"][2]["time_offset_s"] += late_s
    Path("model/rig.json").write_text(json.dumps(rig))
    result = library.run("videos", model="model", end=16 if late_s else None)
    assert (len(np.unique(result.tracks.id)), "model_not_used" in result.about) == (5, False)
    assert ("clocks do not fit" in caplog.text) == bool(late_s)
    assert result.rig["c2"].time_offset_s == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    "command",
    [
        "run run/sightings.parquet --out run",
        "calibrate run/sightings.parquet --out run/rig.json",
        "track run/sightings.parquet --rig run/rig.json --out run/tracks.csv",
    ],
)
def test_running_again_keeps_all_in_one_frame(birdsight, sample, command):
    zones, before = FinishedRun("run").shapes(), read_rig("run/rig.json")
    assert birdsight(*command.split()).status == 0
    run = FinishedRun("run")
    assert counts("run") == (13, 14)
    assert all(shape.equals_exact(zones[name], 1e-3) for name, shape in run.shapes().items())
    assert run.rig["c0"].world_from_camera == pytest.approx(before["c0"].world_from_camera, abs=0.05)
    assert [each["path"] for each in json.loads(Path("run/run.json").read_text())["inputs"]] == ["/footage/videos"]
    report = Path("run/report.html").read_text()
    assert ('"plan":{' in report, '"floors":[{' in report, '"till"' in report) == (True, True, True)


@pytest.mark.parametrize("command", ["run {sites}/other.parquet --out run", "pin {sites}/out pins.csv --out run"])
def test_other_footage_moves_the_earlier_run_aside(birdsight, sample, sites, command, caplog):
    before = files("run")
    assert birdsight(*command.format(sites=sites).split()).status == 0
    (aside,) = Path("run/earlier").iterdir()
    assert str(aside) in caplog.text
    assert {Path("run", path.relative_to(aside)): content for path, content in files(aside).items()} == before
    assert (counts(aside), counts("run")) == ((13, 14), ())


def test_only_edited_tracks_are_set_aside(birdsight, sites):
    shutil.copytree(sites / "out", "out")
    again = ["run", "out/sightings.parquet", "--rig", "out/rig.json", "--online", "--out", "out"]
    assert (birdsight(*again).status, Path("out/earlier").exists()) == (0, False)
    Path("out/tracks.csv").write_text("".join(Path("out/tracks.csv").read_text().splitlines(keepends=True)[:9]))
    Path("pins.csv").write_text(PINS.format(x=3))
    assert birdsight("pin", "out", "pins.csv").status == 0
    edited = Path("out/tracks.csv").read_bytes()
    assert birdsight(*again).status == 0
    assert [path.read_bytes() for path in Path("out/earlier").glob("*/tracks.csv")] == [edited]


@pytest.mark.parametrize(
    "command",
    [
        "convert run run/sightings.parquet",
        "convert S.parquet S.parquet --end 5",
        "convert S.parquet link/rig.json",
        "track S.parquet --out S.parquet",
        "track S.parquet --out link/sightings.parquet",
        "detect videos --out run/sightings.parquet",
        "calibrate S.parquet --rig R.json --out R.json",
        "calibrate S.parquet --out model/rig.json",
        "calibrate S.parquet --out live/rig.json",
        "run S.parquet --rig R.json --rig run/rig.json --out new",
    ],
)
def test_no_output_replaces_its_input_or_a_runs_files(birdsight, sample, command):
    shutil.copy("run/sightings.parquet", "S.parquet"), shutil.copy("run/rig.json", "R.json")
    before = files(".")
    Path("link").symlink_to("run")
    assert birdsight(*command.split()).status == 2
    Path("link").unlink()
    assert files(".") == before


@pytest.mark.parametrize("name", ["run", "live"])
def test_a_pin_holds_once_and_can_be_taken_back(birdsight, sample, name):
    before, figures = FinishedRun(name).tracks, counts(name)
    scale = read_rig(f"{name}/rig.json").scale
    assert birdsight("pin", name, "pins.csv").status == 0
    assert not Path(name, "stats").exists()
    assert len(list(Path(name).glob("earlier/*/stats/*"))) == 7
    pinned = files(name)
    assert birdsight("pin", name, "pins.csv").status == 0
    assert (files(name), counts(name)) == (pinned, figures)
    assert birdsight("pin", name, "--undo").status == 0
    assert FinishedRun(name).tracks.xy_m == pytest.approx(before.xy_m, abs=2e-3)
    assert (counts(name), FinishedRun(name).rig.scale) == (figures, scale)
    assert birdsight("pin", name, "--undo").status == 2


def test_a_users_own_zones_are_not_silently_left_behind(birdsight, sample, caplog):
    Path("mine.geojson").write_text(json.dumps(TILL))
    os.utime("mine.geojson", (1, 1))
    assert (counts("run", "mine.geojson"), caplog.text) == ((13,), "")
    birdsight("pin", "run", "pins.csv")
    assert counts("run", "mine.geojson") != (13,)
    assert "birdsight pin run --move-zones mine.geojson" in caplog.text
    assert birdsight("pin", "run", "--move-zones", "mine.geojson").status == 0
    caplog.clear()
    assert (counts("run", "mine.geojson"), caplog.text) == ((13,), "")
    assert [json.loads(path.read_text()) for path in Path("run").glob("earlier/*/mine.geojson")] == [TILL]


def test_an_area_and_a_given_rig_follow_the_pin(birdsight, sites):
    shutil.copy(sites / "out/rig.json", "given.json")
    command = f"run {sites}/one.parquet --rig given.json --area 0,0,9,20 --out out".split()
    Path("pins.csv").write_text(PINS.format(x=30))
    assert birdsight(*command).status == birdsight("pin", "out", "pins.csv").status == 0
    pinned = read_tracks("out/tracks.csv")
    assert birdsight(*command).status == 0
    assert 20 < len(pinned) < len(read_tracks(sites / "out/tracks.csv"))
    assert read_tracks("out/tracks.csv").xy_m == pytest.approx(pinned.xy_m, abs=2e-3)


def test_track_saves_the_rig_that_it_used(birdsight, sites):
    rig = read_rig(sites / "out/rig.json")
    write_rig(library.Rig((*rig.cameras[:3], rig.cameras[3].moved(1j, 2))), "rig.json")
    assert birdsight("track", sites / "one.parquet", "--rig", "rig.json", "--out", "t.csv").status == 0
    assert FinishedRun("t.csv").rig["c3"].world_from_camera == pytest.approx(rig["c3"].world_from_camera, abs=0.2)


def test_a_file_that_is_held_open_leaves_the_old_run_whole(birdsight, sample, monkeypatch):
    def held(source, target):
        if Path("run/tracks.csv") in (source, target):
            raise PermissionError(13, "The file is in use", "run/tracks.csv")
        return rename(source, target)

    before, rename = files("run"), Path.replace
    monkeypatch.setattr(Path, "replace", held)
    ending = birdsight("pin", "run", "pins.csv")
    assert (ending.status, "tracks.csv: The file is in use" in ending.err) == (1, True)
    assert files("run") == before


def killed(command, renames):
    """Runs it in a process that dies at one of its last renames."""
    if not (child := os.fork()):
        signal.alarm(60)  # a fork may find a lock held for good
        rename, left = os.replace, iter(range(renames))

        def dying(source, target):
            is_final = ".birdsight-" not in str(Path(source).parent) or ".birdsight-" not in str(Path(target).parent)
            if is_final and next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            rename(source, target)

        os.replace = dying
        try:
            main(command)
        finally:
            os._exit(0)
    os.waitpid(child, 0)


def under_first_camera(points_m, folder):
    """Places that no change of frame alters: where the first camera's picture shows them."""
    return read_rig(folder / "rig.json")["c0"].project(np.c_[points_m, np.zeros(len(points_m))])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("BIRDSIGHT_FOLDER_SEEDS", 2))))
def test_no_sequence_of_commands_and_kills_loses_anything(birdsight, sites, seed):
    random, out = np.random.default_rng(seed), Path(shutil.copytree(sites / "out", "out"))
    Image.new("RGB", (40, 30), "red").save("plan.png")
    boxes, drawn, has_plan = read_sightings(out / "sightings.parquet").boxes, {}, False
    tracks = read_tracks(out / "tracks.csv")
    feet = under_first_camera(tracks.xy_m[tracks.time_s == 2], out) @ (1, 1j)
    commands = [
        "run out/sightings.parquet --out out",
        f"run {sites}/one.parquet --stature 1.6 --out out",
        "calibrate out/sightings.parquet --out out/rig.json",
        "track out/sightings.parquet --rig out/rig.json --end 5 --out out/tracks.csv",
        "convert out out/sightings.parquet",
        "convert out out/walks.txt --to pedpy",
        "pin out pins.csv",
        "pin out pins.csv --plan plan.png --plan-width 20",
        "pin out --undo",
        "stats out",
        "draw",
        "draw",
    ]
    for step, command in enumerate(random.choice(commands, 12).tolist()):
        Path("pins.csv").write_text(PINS.format(x=random.integers(3)))
        run = FinishedRun(out)
        was_pinned, pose = run.rig.scale.source == "given rig", run.rig["c0"].world_from_camera
        if command == "draw":
            shapes = run.shapes() | {f"z{step}": shapely.Point(run.tracks.xy_m[step]).buffer(0.5, 1)}
            features = [{"properties": {"name": name}, "geometry": mapping(each)} for name, each in shapes.items()]
            save_shapes({"features": features}, run.rig, out / "zones.geojson")
            drawn[f"z{step}"] = under_first_camera(shapely.get_coordinates(shapes[f"z{step}"]), out)
        elif random.random() < 0.4:
            killed(command.split(), int(random.integers(12)))
        else:
            assert birdsight(*command.split()).status in (
                (0, 2) if "--undo" in command or "convert" in command else (0,)
            )
            has_plan |= "--plan" in command
        run = FinishedRun(out)
        assert read_sightings(out / "sightings.parquet").boxes == pytest.approx(boxes)
        assert run.shapes().keys() == drawn.keys()
        for name, shape in run.shapes().items():
            assert under_first_camera(shapely.get_coordinates(shape), out) == pytest.approx(drawn[name], abs=3)
        walkers = under_first_camera(run.tracks.xy_m[run.tracks.time_s == 2], out) @ (1, 1j)
        assert np.median(abs(feet[:, None] - walkers).min(axis=1)) < 3
        assert is_own(out / "plan.png") or not has_plan
        if was_pinned and "pin" not in command:
            assert run.rig["c0"].world_from_camera == pytest.approx(pose, abs=0.05)
