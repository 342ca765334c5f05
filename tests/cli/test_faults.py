"""A full disk, Ctrl-C, a kill or a damaged cache costs no finished work and leaves no half file."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest

from birdsight import Result, io
from birdsight.simulation import simulate

COMMANDS = {
    "calibrate": "calibrate run/sightings.parquet --rig run/rig.json --out out/rig.json",
    "track": "track run/sightings.parquet --rig run/rig.json --online --out out/tracks.parquet",
    "pin": "pin run pins.csv --out out",
    "stats": "stats run --out out",
    "colmap": "convert run out/model --to colmap",
    "mcap": "convert run out/tracks.mcap",
    "simulate": "simulate demo --duration 0.5 --out out",
    "render": "render run --end 0.3 --out out/map.mp4",
    "train": "train loconet --width 8 --steps 1 --out out/net.safetensors",
}
# Writes half a file in the folder, says so, and waits for its end.
WRITER = """
import pathlib, sys
from birdsight.io.files import atomic_files
with atomic_files(pathlib.Path(sys.argv[1])) as staging:
    (staging / "tracks.csv").write_text("half")
    print(flush=True)
    input()
"""
# Prints a result, and how many compilations it took, with the cache in each state in turn.
KERNEL = """
import pathlib, shutil
from birdsight.measurement import jit, kernel
def triple(x):
    return 3 * x
def call():
    jit._watch.cache_clear()  # as in a new process
    print((compiled := kernel(triple))(2), compiled.stats.cache_misses.total())
call(), call()
for ending, harm in [("nbi", lambda b: b[:30]), ("nbc", lambda b: b""), ("nbc", lambda b: b.replace(b"ELF", b"ELK"))]:
    (file,) = pathlib.Path("__pycache__").glob(f"*.{ending}")
    file.write_bytes(harm(file.read_bytes()))
    call(), call()
shutil.rmtree("__pycache__")
pathlib.Path("__pycache__").touch()
call()
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, scene = tmp_path_factory.mktemp("prepared"), simulate("demo", 1, duration_s=4)
    Result(scene.sightings.of_cameras(["c0"]), scene.rig, scene.truth).save(folder / "run")
    (folder / "pins.csv").write_text("map_x_m,map_y_m,x_m,y_m\n0,0,1,1\n5,0,6,1\n")
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@contextmanager
def room_for(size):
    """As on a full disk, no file can grow past this many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_repeats_itself_exactly_and_a_failure_leaves_the_earlier_files(birdsight, prepared, name):
    shutil.copytree(prepared, ".", dirs_exist_ok=True)
    command = COMMANDS[name].split()
    assert birdsight(*command).status == 0
    before = contents(".")

    with room_for(max(len(content) for content in contents("out").values() if content) // 2):
        ending = birdsight(*command)
    assert (ending.status, "File too large" in ending.err, ".birdsight-" in ending.err) == (1, True, False), ending.err
    assert contents(".") == before

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", interrupt)
        assert birdsight(*command).status == 130
        patch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # the tests may run as root, who can always write
        ending = birdsight(*command)
    assert (ending.status, "no permission to write" in ending.err) == (2, True), ending.err
    assert contents(".") == before

    assert birdsight(*command).status == 0
    assert contents(".") == before


def test_what_a_killed_writer_left_is_swept_and_a_living_ones_is_not(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        io.write_text("one", tmp_path / "a.txt")
        assert b"half" in contents(tmp_path).values()
        writer.kill()
    assert not (tmp_path / "tracks.csv").exists()
    io.write_text("two", tmp_path / "a.txt")
    assert contents(tmp_path) == {tmp_path / "a.txt": b"two"}


def test_ctrl_c_while_files_move_in_leaves_them_all_old(tmp_path, monkeypatch):
    def interrupted(file, target):
        rename(file, target)
        if target == tmp_path / "a":
            monkeypatch.undo()
            raise KeyboardInterrupt

    rename = Path.replace
    for name in "abc":
        (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), io.atomic_files(tmp_path, {"c": "earlier/c"}) as staging:
        for name in "ab":
            (staging / name).write_text("new")
        monkeypatch.setattr(Path, "replace", interrupted)
    assert contents(tmp_path) == {tmp_path / name: b"old" for name in "abc"}


def test_damaged_compiled_code_is_compiled_again_and_needs_no_place_to_be_kept(tmp_path):
    (tmp_path / "script.py").write_text(KERNEL)
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "script.py")) | {"NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | nowhere, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["6 1", "6 0"] * 4 + ["6 1"], done.stderr
    assert "Set NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.parametrize("library", ["numpy", "opencv", "torch"])
def test_lack_of_memory_is_said_plainly(birdsight, monkeypatch, library):
    def greedy(*_, **__):
        if library == "numpy":
            np.ones(2**55)
        elif library == "opencv":
            cv2.resize(np.ones((2, 2, 3)), (2**26, 2**26))
        else:
            pytest.importorskip("torch").ones(2**55)

    monkeypatch.setattr("birdsight.stats", greedy, raising=False)
    ending = birdsight("stats", ".")
    assert (ending.status, "not enough memory" in ending.err) == (1, True)
