"""How fast fusion and tracking are, in CPU time with the loops already compiled.

    BIRDSIGHT_PEERS_PYTHON=peers/bin/python python benchmarks/tracking_speed.py bytetrack
    python benchmarks/tracking_speed.py hall       # online, 100 cameras and 500 people
    python benchmarks/tracking_speed.py growth     # ten times the length, and ten times the floor

The peers' environment is made from benchmarks/peers.txt.
"""

import argparse
import os
import subprocess
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdsight import io
from birdsight.core import Rig, Sightings
from birdsight.mapper import Mapper, track_recording
from birdsight.simulation import simulate

REPEATS = 3


def seconds(job, *arguments, **options):
    times = []
    for _ in range(REPEATS):
        began = time.process_time()
        job(*arguments, **options)
        times.append(time.process_time() - began)
    return min(times)


def bytetrack_seconds(sightings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "boxes.npz")
        columns = ("boxes", "score", "frame_starts", "frame_camera", "frame_time_s")
        np.savez(path, **{name: getattr(sightings, name) for name in columns})
        command = [os.environ["BIRDSIGHT_PEERS_PYTHON"], Path(__file__).with_name("peer_bytetrack.py"), path]
        return min(float(subprocess.check_output(command)) for _ in range(REPEATS))


def bytetrack(data):
    cases = {
        f"{scene}/{name}": (io.read_sightings(data / scene / name), io.read_rig(data / scene / "rig.json"))
        for scene, name in (("terrace", "detections.csv"), ("wildtrack", "detections_0-144s.csv"))
    }
    room = simulate("room", 1000, people=15)
    cases["simulated room"] = room.sightings, room.rig
    print(f"{'':34}{'boxes':>7}{'ByteTrack':>11}{'default':>18}{'online':>18}")
    for name, (sightings, rig) in cases.items():
        peer = bytetrack_seconds(sightings)
        ours = [seconds(track_recording, sightings, rig, online=online) for online in (False, True)]
        print(f"{name:34}{len(sightings):7}{peer:9.2f} s", *(f"{own:7.2f} s {peer / own:6.1f}×" for own in ours))


def hall(_):
    scene = simulate("hall", 1000, cameras=100, people=500, duration_s=20)
    sightings = scene.sightings
    times_s = sightings.frame_time_s[sightings.frame_camera == 0]
    instants = [sightings.between(time_s - 0.01, time_s + 0.01) for time_s in times_s]

    def play():
        mapper = Mapper(scene.rig)
        for instant in instants:
            mapper.update(instant)

    rate, boxes = len(instants) / seconds(play), sum(map(len, instants)) / len(instants)
    print(f"Mapper.update, 100 cameras, 500 people, {boxes:.0f} boxes an instant: {rate:.0f} instants a second")


def side_by_side(sightings, rig, count):
    """Copies of a hall, wall to wall, so that each camera has as much to see as before."""
    width_m = np.ptp([camera.world_from_camera[0, 3] for camera in rig.cameras]) + 10
    names = [tuple(f"{copy}{name}" for name in sightings.cameras) for copy in range(count)]
    cameras = [
        replace(c.moved(1, copy * width_m), name=f"{copy}{c.name}") for copy in range(count) for c in rig.cameras
    ]
    return Sightings.concatenate([replace(sightings, cameras=each) for each in names]), Rig(tuple(cameras))


def growth(_):
    def hall(**size):
        scene = simulate("hall", 1000, detector="modest", **{"cameras": 18, "people": 72, "duration_s": 12} | size)
        return scene.sightings, scene.rig

    cases = {
        "usual": hall(),
        "10× length": hall(duration_s=120),
        "10 such halls": side_by_side(*hall(), 10),
        "one 10× hall": hall(cameras=180, people=720),
    }
    usual = None
    for name, (sightings, rig) in cases.items():
        own, boxes = seconds(track_recording, sightings, rig), len(sightings)
        tracemalloc.start()
        track_recording(sightings, rig)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in ("sightings.parquet", "rig.json", "tracks.csv")]
            io.write_sightings(sightings, paths[0])
            io.write_rig(rig, paths[1])
            began = sum(os.times()[2:4])
            subprocess.run(
                ["birdsight", "track", paths[0], "--rig", paths[1], "--out", paths[2]], capture_output=True
            ).check_returncode()
            command = sum(os.times()[2:4]) - began
        usual = usual or (own, boxes, command)
        print(
            f"{name:14}{boxes:7} boxes ({boxes / usual[1]:4.1f}×); fusion and tracking {own:5.2f} s",
            f"({own / usual[0]:4.1f}×), {peak_mb:4.0f} MB; the command {command:5.1f} s ({command / usual[2]:4.1f}×)",
        )


if __name__ == "__main__":
    rows = {row.__name__: row for row in (bytetrack, hall, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("row", choices=rows)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    rows[arguments.row](arguments.data)
