"""Recordings that are tracked in windows, and runs that are added to. The windows are made short here."""

import json
import shutil
from dataclasses import replace
from datetime import datetime

import loky
import numpy as np
import pytest
from filelock import FileLock
from scipy.spatial.transform import Rotation

import birdsight
from birdsight import InputError, Sightings, evaluation, io, simulation
from birdsight.cli import main
from birdsight.core import Rig, Sim2, Tracks
from birdsight.inputs import sources
from birdsight.io import lazy_sightings
from birdsight.pipeline import windows
from birdsight.registration import RigHistory
from birdsight.registration.fixed.given import is_borne_out
from birdsight.store import FinishedRun, Pick, change_corrections
from birdsight.tracking import Stitcher

START_S, NIGHT_S = 1_800_000_000.0, 86_400.0


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_S", 30.0)
    monkeypatch.setattr(windows, "LONGEST_SAMPLE_S", 30.0)
    monkeypatch.setattr(windows, "SHORTEST_SAMPLE_S", 30.0)
    monkeypatch.setattr(lazy_sightings, "PIECE_ROWS", 2000)
    monkeypatch.setattr(sources, "HELD_ROWS", 2000)
    monkeypatch.setattr(loky, "cpu_count", lambda: 1)


@pytest.fixture(scope="module")
def scene():
    made = simulation.simulate("demo", 3, duration_s=90)
    seen = replace(made.sightings, frame_time_s=made.sightings.frame_time_s + START_S, joints=None, person_id=None)
    return replace(made, sightings=seen, truth=replace(made.truth, time_s=made.truth.time_s + START_S))


def part(scene, start_s, end_s, later_s=0.0):
    seen = scene.sightings.between(START_S + start_s, START_S + end_s)
    return replace(seen, frame_time_s=seen.frame_time_s + later_s)


@pytest.fixture(scope="module")
def first_part(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    birdsight.run(part(scene, 0, 20), rig=scene.rig, out=folder)
    return folder


@pytest.fixture
def run(first_part, tmp_path):
    return shutil.copytree(first_part, tmp_path / "run")


def files(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def scores(tracks, truth):
    return evaluation.score_tracks(tracks, truth)


@pytest.mark.slow
def test_windows_give_the_ids_of_one_pass_on_any_number_of_cores(scene, tmp_path, monkeypatch):
    io.write_sightings(scene.sightings, tmp_path / "seen.parquet")
    result = birdsight.run(tmp_path / "seen.parquet", rig=scene.rig, out=tmp_path / "one")
    assert not isinstance(result.lazy_tracks, Tracks) and not result.lazy_sightings.is_held
    assert len(result.sightings) == len(scene.sightings)
    whole = birdsight.mapper.track_recording(scene.sightings, scene.rig)
    assert scores(result.tracks, whole)["IDF1"] > 98
    assert np.unique(result.tracks.id).tolist() == list(range(1, result.tracks.id.max() + 1))
    assert not any(camera.moves or camera.clock_corrections for camera in result.rig.cameras)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    birdsight.run(tmp_path / "seen.parquet", rig=scene.rig, out=tmp_path / "two")
    assert files(tmp_path / "one") == files(tmp_path / "two")


def test_a_knock_and_a_clock_that_is_set_are_found_on_a_later_day(scene, tmp_path):
    later = part(scene, 30, 60, NIGHT_S)
    boxes = later.boxes + np.outer(later.camera == 1, (90, 0, 90, 0))
    later = replace(later, boxes=boxes, frame_time_s=later.frame_time_s + 0.75 * (later.frame_camera == 2))
    result = birdsight.run(Sightings.concatenate([part(scene, 0, 30), later]), rig=scene.rig, out=tmp_path)
    knocked, late = (io.read_rig(tmp_path / "rig.json").cameras[index] for index in (1, 2))
    assert not knocked.travels and "moved" in knocked.verdict.reason
    np.testing.assert_allclose(knocked.pose_at(START_S + 29), scene.rig.cameras[1].world_from_camera, atol=1e-4)
    assert np.abs(knocked.pose_at(np.inf) - scene.rig.cameras[1].world_from_camera)[:3, :3].max() > 0.05
    assert [late.clock_offset_s(START_S + at_s) for at_s in (15, NIGHT_S + 45)] == pytest.approx([0, -0.75], abs=0.06)
    day = result.tracks.between(START_S + NIGHT_S, np.inf)
    assert (
        scores(replace(day, time_s=day.time_s - NIGHT_S), scene.truth.between(START_S + 30, START_S + 60))["recall"]
        > 97
    )
    recorded_s = FinishedRun(tmp_path).recorded[late.name] - START_S
    np.testing.assert_allclose(recorded_s, [[0, 30], [NIGHT_S + 30, NIGHT_S + 60]], atol=0.4)


def test_adding_keeps_the_pinned_frame_runs_the_ids_on_and_skips_what_is_there(scene, run, tmp_path, capsys):
    move = Sim2(1.1j, 5 + 1j)
    places = [(each.name, *move.points(each.world_from_camera[:2, 3])) for each in scene.rig.cameras]
    (tmp_path / "pins.csv").write_text("camera,x_m,y_m\n" + "".join("{},{},{}\n".format(*row) for row in places))
    move = birdsight.pin(run, tmp_path / "pins.csv").move
    before = (run / "tracks.csv").read_text()
    # One camera's files come a night late.
    birdsight.add(run, part(scene, 0, 40).of_cameras(scene.rig.names[1:]))
    io.write_sightings(part(scene, 0, 40), tmp_path / "all.parquet")
    with pytest.raises(SystemExit, match="0"):
        main(["add", str(run), str(tmp_path / "all.parquet")])
    assert (run / "tracks.csv").read_text().startswith(before)
    whole = birdsight.mapper.track_recording(part(scene, 0, 40), scene.rig)
    assert scores(move.inverse.tracks(io.read_tracks(run / "tracks.csv")), whole)["IDF1"] > 97
    assert len(io.open_sightings(run / "sightings.parquet").whole()) == len(part(scene, 0, 40))
    stored = files(run)
    with pytest.raises(SystemExit, match="0"):
        main(["add", str(run), str(tmp_path / "all.parquet")])
    assert files(run) == stored and "has all of this already" in capsys.readouterr().out
    again = birdsight.run(run / "sightings.parquet", rig=run / "rig.json", out=run)
    assert again.tracks.time_s[-1] > START_S + 39 and not list(run.glob("added/*")) and not (run / "earlier").exists()


def test_corrections_hold_after_an_add(scene, run):
    before = FinishedRun(run)
    gone, clerk = (Pick(id=person, time_s=START_S + 19) for person in before.between(START_S + 19, np.inf).id[:2])
    made = [before.corrected.made("delete", [gone]), before.corrected.made("staff", [clerk])]
    change_corrections(run, lambda _: made)
    birdsight.add(run, part(scene, 0, 25))
    after = FinishedRun(run)
    assert gone.id in after.stored.between(START_S + 21, np.inf).id and gone.id not in after.tracks.id
    assert after.staff == {clerk.id} and f'"staff":["{clerk.id}"]' in (run / "report.html").read_text()


def test_an_add_that_is_stopped_or_refused_changes_nothing(scene, run, monkeypatch):
    stored, later = files(run), part(scene, 20, 50, NIGHT_S)
    with FileLock(run / ".birdsight-adding"), pytest.raises(InputError, match="Another `birdsight add`"):
        birdsight.add(run, later)
    with pytest.raises(InputError, match="dates in the run, but none in the inputs"):
        birdsight.add(run, part(scene, 20, 50, -START_S))
    with pytest.raises(InputError, match="Make the names agree"):
        birdsight.add(run, replace(later, cameras=tuple(f"other {name}" for name in later.cameras)))
    elsewhere = simulation.simulate("demo", 3, duration_s=25).sightings
    rows = elsewhere.to_rows() | {"time_s": elsewhere.to_rows()["time_s"] + START_S + NIGHT_S}
    rows["boxes"] = rows["boxes"] + np.outer(np.unique(rows["camera"], return_inverse=True)[1] - 1.5, (120, 0, 120, 0))
    with pytest.raises(InputError, match="do not stand where they did"):
        birdsight.add(run, Sightings.from_rows(**rows))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(io, "write_rig", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        birdsight.add(run, later)
    assert {name: each for name, each in files(run).items() if ".birdsight" not in str(name)} == stored


def test_footage_that_counts_from_its_own_start_is_not_taken_for_what_the_run_has(scene, tmp_path):
    birdsight.run(part(scene, 0, 10, -START_S), rig=scene.rig, out=tmp_path)
    with pytest.raises(InputError, match="the run has those already"):
        birdsight.add(tmp_path, part(scene, 10, 30, -START_S - 10))
    assert birdsight.add(tmp_path, part(scene, 0, 20, -START_S)).span_s == pytest.approx((10, 20), abs=0.3)


def test_a_run_without_a_record_of_its_times_and_ids_can_be_added_to(scene, run):
    about = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps({key: about[key] for key in about.keys() - {"recorded", "last_id"}}))
    added = birdsight.add(run, Sightings.concatenate([part(scene, 0, 20), part(scene, 20, 30, NIGHT_S)]))
    assert added.span_s[0] == pytest.approx(START_S + NIGHT_S + 20, abs=0.3)
    assert added.tracks.between(added.span_s[0], np.inf).id.min() == added.tracks.between(0, START_S + 30).id.max() + 1


def test_somebody_who_is_hidden_at_the_seam_keeps_their_id_and_a_swap_before_it_does_not_count():
    def walks(*people):
        rows = [(time_s, person, time_s, y_m) for person, y_m, *span in people for time_s in range(*span)]
        time_s, ids, *xy_m = np.array(sorted(rows), float).T
        return [Tracks(time_s, ids.astype(int), np.column_stack(xy_m), 0 * time_s, 0 * time_s)]

    stitcher = Stitcher()
    stitcher.stitched(walks((1, 0, 0, 65), (2, 5, 0, 65), (3, 9, 0, 30)), -np.inf, 60)
    swapped = (1, 0, 10, 50), (2, 5, 10, 50), (2, 0, 50, 90), (1, 5, 50, 90)
    (later,) = stitcher.stitched(walks(*swapped, (3, 9, 10, 30), (3, 9, 80, 90), (4, 20, 70, 90)), 60, np.inf)
    assert dict(zip(later.xy_m[:, 1].tolist(), later.id.tolist(), strict=True)) == {0: 1, 5: 2, 9: 3, 20: 4}


def test_a_steep_camera_that_has_tilted_fails_the_quick_check_though_its_people_still_match():
    shop = simulation.Shop(5, datetime(2026, 3, 27, 12), 0.1)
    day = next(iter(shop.days()))
    seen, door = day.sightings(next(iter(day.stretches()))), shop.rig["door"]
    pose = door.world_from_camera.copy()
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("x", -5, degrees=True).as_matrix()
    assert is_borne_out(seen, shop.rig)
    assert not is_borne_out(seen, shop.rig.with_cameras_of(Rig((replace(door, world_from_camera=pose),))))
    assert not is_borne_out(seen, shop.rig.with_cameras_of(Rig((replace(door, time_offset_s=0.3),))))


@pytest.mark.parametrize("seed", range(3))
def test_clocks_that_step_between_adjoining_windows_are_stored(scene, tmp_path, seed):
    rig, offsets_s = scene.rig.of_cameras(["c0"]), np.random.default_rng(seed).uniform(-3, 3, 6)
    history, starts_s = RigHistory(rig, START_S, has_past=False), START_S + 100 * np.arange(6)
    for start_s, offset_s in zip(starts_s, offsets_s, strict=True):
        history.add(rig.delayed(offset_s), {"c0": (start_s - offset_s, start_s + 100 - offset_s)})
    io.write_rig(history.rig(), tmp_path / "rig.json")
    stored = io.read_rig(tmp_path / "rig.json")["c0"]
    assert [stored.clock_offset_s(at_s + 10) for at_s in starts_s] == pytest.approx(offsets_s, abs=0.03)
