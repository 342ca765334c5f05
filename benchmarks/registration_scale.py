"""Time and memory of calibration: a hall of 50 cameras, and one scene at one and ten times its length.

python benchmarks/registration_scale.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from birdsight import io
from birdsight.evaluation import score_rig
from birdsight.registration import calibrate
from birdsight.simulation import simulate

CASES = {
    "hall: 50 cameras, 200 people, 5 minutes": ("hall", 300),
    "room: 200 s": ("room", 200),
    "room: 2000 s": ("room", 2000),
}


def measure(folder):
    """In a process of its own, so that the peak of memory is not the simulator's."""
    sightings = io.read_sightings(folder / "sightings.parquet")
    start = time.perf_counter()
    rig = calibrate(sightings)
    seconds, peak_gb = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    scores = " ".join(f"{name} {value:.3g}" for name, value in score_rig(rig, io.read_rig(folder / "rig.json")).items())
    print(f"{len(sightings)} boxes, {seconds:.1f} s, {peak_gb:.2f} GB with reading; {scores}")


def write(folder, preset, duration_s):
    scene = simulate(preset, 1000, duration_s=duration_s)
    io.write_sightings(scene.sightings, folder / "sightings.parquet")
    io.write_rig(scene.rig, folder / "rig.json")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        write(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
    elif len(sys.argv) > 1:
        measure(Path(sys.argv[1]))
    else:
        for title, (preset, duration_s) in CASES.items():
            with tempfile.TemporaryDirectory() as folder:
                print(title, end=": ", flush=True)
                subprocess.run([sys.executable, __file__, folder, preset, str(duration_s)], check=True)
                subprocess.run([sys.executable, __file__, folder], check=True)
