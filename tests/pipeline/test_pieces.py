"""Resuming and clusters: the same sightings, wherever the work is cut and whoever does it."""

import errno
import os
import shutil
import signal
import socket
import sys
from dataclasses import fields
from functools import cache
from pathlib import Path

import dask
import loky
import numpy as np
import pytest
from bagging import UNIX_S, bag
from clustering import cluster, tls_settings, wait_for

import birdsight
from birdsight import io, simulation
from birdsight.cli import main
from birdsight.inputs import detection
from birdsight.inputs.resuming import Unfinished
from birdsight.inputs.scheduling import Coverage
from birdsight.inputs.sources import Inputs
from birdsight.perception import people
from birdsight.perception.detector import Detector, InputSize, resized
from birdsight.pipeline import windows
from birdsight.pipeline.calibrate import Calibration
from birdsight.settings import InputSettings
from birdsight.store import FinishedRun

TIMES_S = 58.5 + np.arange(9) / 4  # across the end of a stretch
SHOWN = [0, 1, 1, 2, 3, 4, 4, 4, 5]  # some pictures are the same as the one before


@pytest.fixture(scope="module", autouse=True)
def one_detector():
    """Compiling it takes longer than all that it does here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(people, "Detector", cache(Detector))
        yield


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """A video and a robot's bag."""
    folder, scene = tmp_path_factory.mktemp("footage"), simulation.simulate("demo", 0, duration_s=1.5)
    pictures = [resized(picture, (416, 234)) for _, picture in simulation.pictures(scene, "c0")]
    io.write_video(folder / "door.mp4", zip(TIMES_S, (pictures[index] for index in SHOWN), strict=True))
    with bag(folder / "robot.bag") as recorder:
        recorder.info("/camera_info", 0, (416, 234), [300, 0, 208, 0, 300, 117, 0, 0, 1])
        for step in range(3):
            recorder.compressed("/image/compressed", step / 2, pictures[2 * step])
            recorder.odometry("/odom", step / 2, np.eye(4) + np.eye(4, k=3) * step)
    return folder


@pytest.fixture(scope="module")
def whole(footage, one_detector):
    inputs = Inputs(footage, InputSettings())
    return inputs.sightings(False), inputs.backgrounds


def assert_same(sightings, expected):
    for field in fields(expected):
        if field.name != "described":
            np.testing.assert_equal(getattr(sightings, field.name), getattr(expected, field.name), field.name)


def stopping_after(monkeypatch, count, error):
    """Every piece is as short as it can be, and so many are kept. Gives all that were offered."""
    offered, keep = [], Coverage.add

    def keep_some(self, piece):
        offered.append(piece)
        if len(offered) == count + 1:
            raise error
        keep(self, piece)

    monkeypatch.setattr(detection, "PIECE_WORK_S", 0)
    monkeypatch.setattr(Coverage, "add", keep_some)
    return offered


def test_a_bag_gives_its_lens_and_odometry(whole):
    seen = whole[0]
    assert seen.times_of("robot").tolist() == [UNIX_S, UNIX_S + 0.5, UNIX_S + 1]
    assert [(camera.name, camera.lens.fx) for camera in seen.described] == [("robot", 300)]
    np.testing.assert_allclose(seen.odometry[-4:, 0], [np.nan, 0, 1, 2], atol=1e-9)
    assert np.diff(seen.frame_starts).min() >= 3


def test_a_stopped_run_goes_on_and_redoes_only_what_is_damaged(footage, whole, tmp_path, monkeypatch, caplog):
    offered, out = stopping_after(monkeypatch, 3, KeyboardInterrupt), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        birdsight.run(footage, out=out)
    assert [path.name for path in out.iterdir()] == ["unfinished"]
    damaged = next(path for path in out.glob("*/*-piece-*") if np.load(path)["span_s"][0] == offered[1].start_s)
    damaged.write_bytes(damaged.read_bytes().replace(b"\0\0\0", b"\0\0\1", 1))
    (out / "unfinished/notes.txt").write_text("mine")
    with monkeypatch.context() as later:
        later.setattr(Calibration, "place", lambda *_, **__: sys.exit("stopped after detection"))
        with pytest.raises(SystemExit):
            birdsight.run(footage, out=out)
    assert [piece.start_s for piece in offered[4:6]] == [offered[1].start_s, offered[3].start_s]
    assert "is damaged" in caplog.text and "detected already" in caplog.text
    monkeypatch.setattr(people, "Detector", None)  # nothing is left to detect
    inputs = Inputs(footage, InputSettings(), Unfinished(out / "unfinished"))
    assert_same(inputs.sightings(False), whole[0])
    np.testing.assert_array_equal(inputs.backgrounds["door"], whole[1]["door"])
    inputs.finish()
    assert [path.name for path in out.rglob("*")] == ["unfinished", "notes.txt"]


def test_a_changed_input_or_setting_is_detected_afresh(footage, tmp_path, monkeypatch):
    video, out = Path(shutil.copy(footage / "door.mp4", tmp_path)), tmp_path / "a.csv"

    def first_piece(**settings):
        with monkeypatch.context() as patch:
            offered = stopping_after(patch, 1, KeyboardInterrupt)
            patch.setattr(detection, "detect_sequence", lambda *arguments: list(arguments[2]) and None)
            patch.setattr(detection, "choose_input_size", lambda *_: InputSize((64, 64)))
            with pytest.raises(KeyboardInterrupt):
                birdsight.detect(video, out=out, **settings)
        return offered[0].start_s

    assert first_piece() == -np.inf < first_piece()
    assert first_piece(rate=2) == first_piece(end=60) == first_piece(device="cpu") == -np.inf
    state = video.stat()
    video.write_bytes(video.read_bytes().replace(b"made by", b"Made by"))
    os.utime(video, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert first_piece() == -np.inf


def test_a_full_disk_is_met_before_the_slow_work(footage, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(detection, "detect_sequence", None)
    with pytest.raises(SystemExit, match="1"):
        main(["detect", str(footage / "robot.bag"), "--out", str(tmp_path / "a.parquet")])
    assert "a.parquet.unfinished: No space left" in capsys.readouterr().err
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_cluster_over_tls_gives_the_same_though_a_worker_is_killed(footage, whole, tmp_path, monkeypatch):
    settings, kills = tls_settings(tmp_path), tmp_path / "killed"
    # Pieces are as short as they can be, and whoever first looks at the second stretch dies in the middle of it.
    (tmp_path / "preload.py").write_text(f"""
import os
from birdsight.inputs import detection
from birdsight.perception import detect_sequence
def dying(*arguments):
    seen = detect_sequence(*arguments)
    if seen is not None and seen.frame_time_s[0] == 60 and not os.path.exists({str(kills)!r}):
        open({str(kills)!r}, "w").close()
        os.kill(os.getpid(), {int(signal.SIGKILL)})
    return seen
detection.PIECE_WORK_S, detection.detect_sequence = 0, dying
""")
    monkeypatch.chdir(footage.parent)  # the workers stand elsewhere
    monkeypatch.setattr(people, "Detector", None)
    preload = "--preload", tmp_path / "preload.py"
    with dask.config.set(settings), cluster(tmp_path, settings, preload) as (address, workers):
        assert address.startswith("tls://127.0.0.1:")
        seen = birdsight.detect(footage.name, out=tmp_path / "out/a.parquet", cluster=address)
        assert_same(seen, whole[0])
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.parquet"]
        assert wait_for(lambda: sum(worker.poll() is not None for worker in workers)) == 1
        monkeypatch.setattr(windows, "WINDOW_S", 10.0)
        monkeypatch.setattr(loky, "cpu_count", lambda: 1)
        scene = simulation.simulate("demo", 0, duration_s=20)
        here, there = (birdsight.track(scene.sightings, scene.rig, cluster=each) for each in (None, address))
        np.testing.assert_equal(vars(there), vars(here))
        # This path is one file here, and none for the worker.
        with pytest.raises(birdsight.InputError, match=r"(?s)worker tls://.* cannot read .*door\.mp4.*shared disk"):
            birdsight.detect(f"/proc/self/cwd/{footage.name}/door.mp4", cluster=address)


def test_a_cluster_that_cannot_be_joined(footage, monkeypatch):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        for scheme, words in {"tcp": "No Dask scheduler", "tls": "distributed.comm.tls"}.items():
            with pytest.raises(birdsight.InputError, match=words):
                birdsight.detect(footage / "door.mp4", cluster=f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(birdsight.InputError, match=r'pip install "birdsight\[cluster\]"'):
        birdsight.detect(footage / "door.mp4", cluster="tcp://127.0.0.1:1")


def test_a_growing_export_is_detected_once_and_its_dark_time_is_not_recorded(tmp_path, monkeypatch):
    scene, export, out = simulation.simulate("demo", 0, duration_s=0.5), tmp_path / "export", tmp_path / "out"
    picture, start_s = resized(next(iter(simulation.pictures(scene, "c0")))[1], (416, 234)), 1_799_139_600
    export.mkdir()

    def record(minute, pictures):
        io.write_video(export / f"c0_2027-01-05_09-{minute:02}-00.mp4", zip(np.arange(24) / 4, pictures, strict=False))

    record(0, [picture] * 8)
    record(5, [picture] * 4 + [picture * 0] * 20)
    birdsight.run(export, rig=scene.rig.of_cameras(["c0"]), timezone="UTC", out=out)
    np.testing.assert_allclose(FinishedRun(out).recorded["c0"] - start_s, [[0, 1.75], [300, 301]], atol=0.01)
    offered = stopping_after(monkeypatch, 1, KeyboardInterrupt)
    record(10, [picture] * 8)
    record(15, [picture] * 8)
    with pytest.raises(KeyboardInterrupt):
        birdsight.add(out, export)
    assert birdsight.add(out, export).span_s == pytest.approx((start_s + 600, start_s + 901.75), abs=0.01)
    detected_s = np.concatenate([each.seen.frame_time_s for each in offered[:1] + offered[2:] if each.seen is not None])
    assert (detected_s - start_s).tolist() == np.r_[600:602:0.25, 900:902:0.25].tolist()
    monkeypatch.setattr(people, "Detector", None)
    assert birdsight.add(out, export).span_s is None and not (out / "unfinished").exists()
