"""What a command imports, and whom it talks to. Each needs a process of its own."""

import os
import socket
import subprocess
import sys

from birdsight import io, simulation
from birdsight.perception.detector import Detector
from birdsight.settings import DEFAULT_DETECTOR

# Prints the imported modules, and refuses and prints any attempt to reach another machine.
WATCHED = """
import atexit, sys
def refuse(event, details):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "urllib.Request"):
        print("NETWORK", event, flush=True)
        raise OSError("no network")
sys.addaudithook(refuse)
atexit.register(lambda: print(*sys.modules))
from birdsight.cli import main
main(sys.argv[1:])
"""


def words_of(*arguments, env=None):
    command = [sys.executable, "-c", WATCHED, *map(str, arguments)]
    return set(subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.split())


def test_help_imports_nothing_heavy():
    words = words_of("--help")
    assert {"run", "demo", "birdsight.cli"} <= words
    assert not words & {"numpy", "torch", "duckdb", "numba"}


def test_work_on_sightings_imports_no_network_library(scene, tmp_path):
    words = words_of("run", scene / "detections.csv", "--rig", scene / "rig.json", "--out", tmp_path)
    assert "birdsight.registration" in words
    assert not words & {"torch", "transformers", "openvino", "NETWORK"}


def test_a_cached_model_needs_no_network_and_no_library_reports_its_use(tmp_path):
    picture = next(simulation.pictures(simulation.simulate("demo", 0, duration_s=0.25), "c0"))
    io.write_video(tmp_path / "a.mp4", [picture])
    Detector(DEFAULT_DETECTOR, "cpu")(picture[1], (640, 704))  # converts it, if no other test has
    # The libraries keep quiet by themselves when they see CI.
    env = {name: value for name, value in os.environ.items() if name != "CI" and "TELEMETRY" not in name}
    words = words_of("detect", tmp_path / "a.mp4", "--device", "cpu", "--out", tmp_path / "a.csv", env=env)
    assert "openvino" in words
    assert not words & {"NETWORK", "torch"}


def test_no_network_at_the_first_download(tmp_path):
    io.write_video(tmp_path / "a.mp4", simulation.pictures(simulation.simulate("demo", 0, duration_s=0.25), "c0"))
    with socket.socket() as deaf:  # bound but not listening, so it refuses every connection
        deaf.bind(("127.0.0.1", 0))
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "no_proxy": "*"}
        command = [sys.executable, "-m", "birdsight", "run", "a.mp4", "--out", "out"]
        ending = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ending.returncode == 2
    assert f"{DEFAULT_DETECTOR} is not on this machine and could not be downloaded" in ending.stderr
    assert len(ending.stderr.splitlines()) <= 5
