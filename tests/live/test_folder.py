"""A live map's folder: over starts, kills and pins."""

import errno
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from publishing import SHAPES, ask, draw, eventually, hurry, snapshot
from staging import circle, film, square, walk
from streaming import until

import birdsight
from birdsight import io
from birdsight.cli import main
from birdsight.core import InputError, Level, Rig, Tracks
from birdsight.core.frames import Sim2, landmarks
from birdsight.live.recorder import FolderFrame, Recorder, locked_folder
from birdsight.live.server import Publisher
from birdsight.live.state import CameraState, Snapshot
from birdsight.live.swarm.transport import Network
from birdsight.store import live_folder
from birdsight.store.finished import FinishedRun

START_S = 1_800_000_000.0  # on the hour
ELSEWHERE = Sim2(1.25j, 100 + 50j)


@contextmanager
def writing(path, area=None, keep_days=None, share_pin=None):
    """Gives a function that publishes somebody at (1, 2) of `square`'s floor, as a mapper in the frame `move` would."""
    with locked_folder(path) as folder:
        folder_frame, rigs = FolderFrame(folder, area), {}
        folder_frame.share_pin = share_pin
        with closing(Recorder(folder, folder.manifest(), folder_frame, keep_days)) as recorder:

            def publish(after_s, move=Sim2(), rig=None, moving=(), changes=(), cameras=()):  # noqa: B008
                for change in changes:
                    folder_frame.note_change(change)
                one = Tracks(np.array([START_S + after_s]), np.array([1]), np.array([[1.0, 2]]), *np.ones((2, 1)))
                rig = rig or rigs.setdefault(move, move.rig(square()))
                recorder.publish(
                    snapshot := folder_frame(Snapshot(START_S + after_s, move.tracks(one), rig, cameras, moving=moving))
                )
                return snapshot

            yield publish


def pins(folder):
    places = {name: ELSEWHERE.points(square()[name].world_from_camera[:2, 3]) for name in "abc"}
    rows = "".join(f"{name},{x},{y}\n" for name, (x, y) in places.items())
    (folder / "pins.csv").write_text(f"camera,x_m,y_m\n{rows}")
    return folder / "pins.csv"


def places(path):
    return FinishedRun(path).tracks.xy_m.round(2).tolist()


def test_pages_turn_on_the_hour_and_old_ones_go(tmp_path):
    with writing(tmp_path, keep_days=1) as publish:
        for after_s in (0, 3599, 3600, 3600, 26 * 3600 - 1):
            publish(after_s)
    names = sorted(path.name for path in (tmp_path / "tracks").iterdir())
    assert names == ["2027-01-15T09-00-00Z.csv", "2027-01-16T09-59-59Z.csv"]
    assert io.read_tracks(tmp_path / "tracks" / names[0]).time_s.tolist() == [START_S + 3600]
    assert len(FinishedRun(tmp_path, (START_S, START_S + 7200)).tracks) == 1

    with (tmp_path / "tracks" / names[1]).open("ab") as file:
        file.write(b"1800093599.5,2,1.0\0\0\0")  # as a power cut leaves it
    assert len(FinishedRun(tmp_path).tracks) == 2


def test_the_folder_knows_when_each_camera_ran_also_from_before_it_noted_that(tmp_path):
    with writing(tmp_path) as publish:
        for after_s in (0, 5):
            publish(after_s)
        for after_s in (*range(3600, 3650), *range(3700, 3705)):
            link = "lost" if 3610 <= after_s < 3620 else "running"
            publish(after_s, cameras=(CameraState("a", "running"), CameraState("b", link)))
    recorded = {name: (own_s - START_S).tolist() for name, own_s in FinishedRun(tmp_path).recorded.items()}
    assert recorded["a"] == [[0, 5], [3600, 3649], [3700, 3704]] and recorded["c"] == [[0, 5]]
    assert recorded["b"] == [[0, 5], [3600, 3610], [3620, 3649], [3700, 3704]]


def test_a_full_disk_loses_only_its_own_rows(tmp_path, monkeypatch, caplog):
    class Filling(live_folder.FileIO):
        room = 1000

        def write(self, data):
            if not Filling.room:
                raise OSError(errno.ENOSPC, "No space left on device")
            Filling.room -= (count := super().write(data[: Filling.room]))
            return count

    monkeypatch.setattr(live_folder, "FileIO", Filling)
    with writing(tmp_path) as publish:
        for after_s, Filling.room in enumerate((1000, 10, 0, 1000)):
            publish(after_s)
    assert (FinishedRun(tmp_path).tracks.time_s - START_S).tolist() == [0, 3]
    assert caplog.text.count("No space left") == 1


def test_totals_come_from_the_folder_and_stretches_add_up(tmp_path, monkeypatch):
    """Somebody waits on the line for two hours before they cross, and others cross in each hour."""
    hurry(monkeypatch)
    monkeypatch.setattr("birdsight.live.totals.EVERY_S", 0.01)
    out, times_s = tmp_path / "map", np.arange(0, 3 * 3600, 2.0)
    waiting = walk(times_s, (0, -4, 0), (4, -2.1, 0), (10, -1.9, 0), (7300, -1.9, 0), (7304, 0, 0), (7310, 0, 0))
    pacing = walk(times_s, *((600 * turn, 3 * (-1) ** turn - 1, 0.5) for turn in range(19)))
    with writing(out) as publish:
        publish(-1)
    with closing(live_folder.PartitionWriter(out / "tracks", io.TRACKS_HEADER)) as writer:
        for hour in np.split(np.arange(len(times_s)), 3):
            rows = np.stack([waiting[hour], pacing[hour]], 1).reshape(-1, 2)
            time_s, ids = START_S + times_s[hour].repeat(2), np.tile([2, 3], len(hour))
            writer.append(
                io.track_lines(Tracks(time_s, ids, rows, 0 * time_s, 0 * time_s)[~np.isnan(rows[:, 0])]), time_s[0], 0
            )
    draw(out, landmarks=landmarks(square()))
    halves = [birdsight.stats(out, **{end: START_S + 1000}) for end in ("end", "start")]
    assert [half.lines["crossings"][0] for half in halves] == [3, 16]

    def agrees(name):
        stats, state = birdsight.stats(out), ask(publisher, "/api/v1/state")[1]
        (zone,), (line,) = (
            [each["total"] for each in state[kind] if each["name"] in ("till", name)] or [None]
            for kind in ("zones", "lines")
        )
        wanted = {
            key: table[key][0]
            for table, total in ((stats.zones, zone), (stats.lines, line))
            for key in total or ()
            if key in table
        }
        return (
            bool(zone and line)
            and {key: (zone | line)[key] for key in wanted} == pytest.approx(wanted, abs=1e-3)
            and line["since_s"]
        )

    with closing(Publisher(out, port=0)) as publisher:
        publisher.publish(snapshot(0, rig=square()))
        eventually(lambda: agrees("door"), START_S - 1)
        draw(out, {"till": SHAPES["till"], "gate": SHAPES["door"]}, landmarks(square()))
        eventually(lambda: agrees("gate"), START_S - 1)
        birdsight.pin(out, pins(tmp_path))
        publisher.publish(snapshot(1, rig=FinishedRun(out).rig, frame=1))
        for partition in live_folder.partitions(out / "tracks")[:2]:  # as --keep-days does
            partition.path.unlink()
        eventually(lambda: agrees("gate"), START_S + 3600)


def test_a_pin_holds_for_old_tracks_for_the_running_map_and_for_a_mapper_in_another_frame(tmp_path, monkeypatch):
    monkeypatch.setattr("birdsight.store.live_folder.NOTICING_S", 0)  # this map cannot notice while the pin waits
    out, pinned = tmp_path / "map", ELSEWHERE.points(np.array([1.0, 2])).tolist()
    with writing(out, area=np.array([(0, 0), (3, 0), (3, 3), (0, 3)])) as publish:
        publish(0)
        birdsight.pin(out, pins(tmp_path))
        assert places(out) == [pinned]
        snapshot = publish(1)
        assert snapshot.people.xy_m[0] == pytest.approx(pinned) and snapshot.people.speed_m_s == pytest.approx(1.25)
        assert snapshot.rig is publish(2).rig
    with writing(out) as publish:
        publish(3, Sim2(-1, 3))
    assert places(out) == [pinned] * 4
    assert io.read_rig(out / "rig.json")["d"].world_from_camera[:3, 3] == pytest.approx([91.25, 41.25, 3.75])
    birdsight.pin(out, pins(tmp_path))
    assert [io.read_tracks(path).xy_m[0].tolist() for path in (out / "tracks").iterdir()] == [pinned] * 3


def test_a_pin_is_handed_to_a_swarm_and_not_applied_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("birdsight.store.live_folder.NOTICING_S", 0)
    shared = []
    with writing(tmp_path / "map", share_pin=lambda rig, change: shared.append(change)) as publish:
        publish(0)
        birdsight.pin(tmp_path / "map", pins(tmp_path))
        publish(1)
        publish(2, ELSEWHERE)
    assert shared == [pytest.approx((ELSEWHERE.turn, ELSEWHERE.shift_m))]
    assert places(tmp_path / "map") == [[97.5, 51.25]] * 3


def test_a_pin_that_is_killed_half_way_holds(tmp_path, monkeypatch):
    with writing(tmp_path / "map") as publish:
        publish(0)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(io, "write_rig", lambda *_: sys.exit())
        birdsight.pin(tmp_path / "map", pins(tmp_path))
    assert places(tmp_path / "map") == [[97.5, 51.25]]
    assert FinishedRun(tmp_path / "map").rig["d"].world_from_camera[:2, 3] == pytest.approx([91.25, 41.25])


def test_old_tracks_follow_a_new_frame_but_not_a_knock_and_are_set_aside_if_nothing_ties_them(tmp_path):
    first, *others = square().cameras
    with writing(tmp_path) as publish:
        publish(0)
        publish(1, rig=Rig((first.moved(1j, 3), *others)))
        assert places(tmp_path) == [[1, 2]] * 2
        assert publish(2, ELSEWHERE, changes=[ELSEWHERE]).frame == 1
        assert places(tmp_path) == [[97.5, 51.25]] * 3
    with writing(tmp_path) as publish:
        publish(3, Sim2(1, 1))
    with writing(tmp_path) as publish:
        publish(4, rig=Rig((replace(first, name="new"),)))
    assert places(tmp_path) == [[1, 2]]
    assert places(next((tmp_path / "earlier").iterdir())) == [[2, 2]] * 4


def test_a_moving_cameras_path_is_kept_and_pinned(tmp_path):
    robot = replace(square()["a"], name="=robot, 1")
    rig, out = Rig((*square().cameras, replace(robot, world_from_camera=None))), tmp_path / "map"
    with writing(out) as publish:
        for after_s, now in enumerate([robot, robot.moved(1, 1), rig[robot.name]]):
            publish(after_s, rig=rig, moving=(now,))
    birdsight.pin(out, pins(tmp_path))
    path = FinishedRun(out).rig[robot.name]
    assert path.pose_at(START_S + 1) == pytest.approx(robot.moved(1.25j, 100 + 51.25j).world_from_camera, abs=0.01)
    assert path.pose_at(START_S + 2) is None


def test_the_command_is_read_pinned_killed_and_started_again(tmp_path):
    times_s, out = np.arange(1200) / 10, tmp_path / "map"
    io.write_sightings(film(square(), times_s, [circle(times_s), circle(times_s, 2, 3)]), tmp_path / "seen.parquet")
    io.write_rig(square(), tmp_path / "rig.json")
    command = [Path(sys.executable).with_name("birdsight"), "live", "seen.parquet", "--out", out, "--port", "0"]

    def radii_m():
        return np.hypot(*(FinishedRun(out).tracks.xy_m - (100, 50)).T) / 1.25

    with subprocess.Popen([*command, "--rig", "rig.json"], cwd=tmp_path) as first:
        try:
            until(lambda: (out / "live.json").exists() and len(FinishedRun(out).tracks) > 5, 200)
            with pytest.raises(InputError, match="Another"), birdsight.live_map(tmp_path / "seen.parquet", out):
                pass
            birdsight.pin(out, pins(tmp_path))
            count = len(radii_m())
            until(lambda: len(radii_m()) > count + 5)
            assert len(birdsight.stats(out).people["id"]) == 2
        finally:
            first.kill()
    assert all(".frame1." in path.name for path in (out / "tracks").iterdir())
    before = FinishedRun(out).tracks
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as second:
        try:
            until(lambda: len(radii_m()) > len(before) + 5)
        finally:
            second.send_signal(signal.SIGTERM)
        assert "birdsight view" in second.communicate()[0] and second.returncode == 0
    after = FinishedRun(out).tracks[len(before) :]
    assert after.id.min() > before.id.max()
    assert np.abs(radii_m() - 2.5) == pytest.approx(0.5, abs=0.3)
    birdsight.convert(out, tmp_path / "all.csv")
    assert len(io.read_tracks(tmp_path / "all.csv")) == len(before) + len(after)
    with pytest.raises(InputError, match="live map"):
        birdsight.run(tmp_path / "seen.parquet", out=out)
    strangers = replace(film(square(1), times_s[:9], [circle(times_s[:9])]), cameras=("z",))
    with pytest.raises(InputError, match="other cameras"), birdsight.live_map(strangers, out):
        pass


def test_a_runs_folder_is_not_taken(tmp_path):
    io.write_rig(square(), tmp_path / "rig.json")
    with pytest.raises(InputError, match="--rig"), locked_folder(tmp_path):
        pass


def test_with_no_rig_it_says_what_it_waits_for(tmp_path, capsys):
    times_s = np.arange(3) / 10
    io.write_sightings(film(square(2), times_s, [circle(times_s)]), tmp_path / "seen.parquet")
    with pytest.raises(SystemExit, match="3"):
        main(["live", str(tmp_path / "seen.parquet"), "--out", str(tmp_path / "map"), "--port", "0"])
    assert "Waiting for people to walk" in capsys.readouterr().err
    with pytest.raises(InputError, match="no camera placed"):
        birdsight.pin(tmp_path / "map", pins(tmp_path))


def test_a_rig_with_levels_is_kept_and_masks_hide_people(tmp_path):
    """Each level has somebody at one spot. A third person stands where the masks of the ground's cameras lie."""
    times_s, upstairs = np.arange(50) / 10, Level("first floor", 3.5)
    rig = square().with_cameras_of(square().of_cameras("cd").in_group("c", upstairs))
    seen = film(rig, times_s, [np.tile(place, (50, 1)) for place in ((0.0, -1), (0.0, 3))])
    rows = [
        f"{name},{x1 - 30},{y1 - 30},{x2 + 30},{y2 + 30}"
        for name in "ab"
        for x1, y1, x2, y2 in seen.of_cameras([name]).boxes[seen.of_cameras([name]).person_id == 1][:1]
    ]
    (tmp_path / "masks.csv").write_text("\n".join(["camera,x1,y1,x2,y2", *rows]))
    with birdsight.live_map(seen, tmp_path, rig=rig) as running:
        next(snapshot for snapshot in running if len(snapshot.people) >= 3)
    run = FinishedRun(tmp_path)
    assert [(each.group, each.level) for each in run.rig.cameras] == [(each.group, each.level) for each in rig.cameras]
    places = {
        (level, z_m, round(y_m))
        for level, z_m, y_m in zip(run.tracks.level, run.tracks.z_m, run.tracks.xy_m[:, 1], strict=True)
    }
    assert places == {("", 0, -1), ("first floor", 3.5, -1), ("first floor", 3.5, 3)}
    (tmp_path / "other.csv").write_text("camera,x1,y1,x2,y2\nz,0,0,9,9")
    with pytest.raises(InputError, match="z"), birdsight.live_map(seen, tmp_path, masks=tmp_path / "other.csv"):
        pass
    with pytest.raises(InputError, match="A swarm maps one level"), birdsight.live_map([], tmp_path, swarm=Network()):
        pass
