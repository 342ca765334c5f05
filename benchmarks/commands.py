"""CPU time and peak memory of every command and public function that starts from sightings or a finished run.

    python benchmarks/commands.py [WORD...]

Each runs in a process of its own on three simulated halls: a small one, a large one, and the large one for ten times
as long. A command is timed with its start; a function is timed after a first call on the small hall. With WORDs, only
the jobs that hold one of them are run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SIZES = {  # cameras, people and seconds
    "small": (2, 6, 30),
    "large": (8, 40, 180),
    "ten times": (8, 40, 1800),
}
COMMANDS = (
    "calibrate run/sightings.parquet --out out/rig.json",
    "track run/sightings.parquet --rig run/rig.json --out out/tracks.csv",
    "track scene/truth.csv --out out/tracks.csv",
    "run scene/detections.csv --rig run/rig.json --online --out out",
    "stats run --out out",
    "pin run pins.csv --out out",
    "score scene run",
    "render run --end 5 --out out/map.mp4",
    "convert scene/detections.csv out/sightings.parquet",
    "convert run out/calibration.toml",
    "convert run out/tracks.parquet",
    "convert run out/tracks.txt --to mot",
    "convert run out/tracks.txt --to pedpy",
    "convert run out/tracks.geojson",
    "convert run out/tracks.mcap",
    "simulate hall --cameras {0} --people {1} --duration {2} --out out",
)
FUNCTIONS = (
    "io.read_sightings('scene/detections.csv')",
    "io.read_sightings('run/sightings.parquet')",
    "io.write_sightings(seen, 'out/a.csv')",
    "io.write_sightings(seen, 'out/a.parquet')",
    "io.read_tracks('run/tracks.csv')",
    "io.read_points('scene/truth.csv')",
    "io.write_tracks(tracks, 'out/a.csv')",
    "io.write_rig(io.read_rig('run/rig.json'), 'out/a.json')",
    "Sightings.concatenate([seen.between(0, 9), seen.between(9)])",
    "Result(seen, rig, tracks).save('out')",
    "stats(tracks, 'run/zones.geojson')",
    "tracks.to_pandas()",
)
# Prints each function's seconds in the second folder.
CALLER = """
import os, sys, time
from birdsight import Result, Sightings, io, stats
for folder in sys.argv[1:3]:
    os.chdir(folder)
    seen, rig = io.read_sightings("run/sightings.parquet"), io.read_rig("run/rig.json")
    tracks = io.read_tracks("run/tracks.csv")
    figures = []
    for call in sys.argv[3:]:
        started = time.process_time()
        eval(call)
        figures.append(time.process_time() - started)
print(*figures)
"""


def prepare(folder, cameras, people, duration_s):
    from report import ten_shapes

    import birdsight
    from birdsight.io.geojson import Drawing, write_drawing
    from birdsight.pipeline.scenes import save_scene
    from birdsight.simulation import simulate

    scene = simulate("hall", 77, cameras=cameras, people=people, duration_s=duration_s)
    save_scene(scene, folder / "scene")
    rig = birdsight.Rig(scene.rig.cameras, origin_deg=(46.5, 6.5))
    birdsight.Result(birdsight.io.read_sightings(folder / "scene/detections.csv"), rig, scene.truth).save(
        folder / "run"
    )
    write_drawing(Drawing(ten_shapes(scene.area_m)), folder / "run/zones.geojson")
    (folder / "pins.csv").write_text("map_x_m,map_y_m,x_m,y_m\n0,0,1,1\n5,0,1,6\n")
    print(f"{folder.name}: {len(scene.sightings):,} boxes, {len(scene.truth):,} rows of tracks", flush=True)


def command_cost(folder, command):
    shutil.rmtree(folder / "out", ignore_errors=True)
    words = [sys.executable, "-m", "birdsight", *command.format(*SIZES[folder.name]).split()]
    process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 3), f"{command} failed in {folder.name}"
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


def chosen(jobs):
    return [job for job in jobs if not sys.argv[1:] or any(word in job for word in sys.argv[1:])]


def main():
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, size) for size in SIZES]
        with ProcessPoolExecutor(1) as pool:  # or each command would start out with this process's peak memory
            list(pool.map(prepare, folders, *zip(*SIZES.values(), strict=True)))
        print(f"\n| | {' | '.join(SIZES)} |\n|{' --- |' * 4}")
        for command in chosen(COMMANDS):
            print(f"| `{command}` | {' | '.join(command_cost(each, command) for each in folders)} |", flush=True)
        if calls := chosen(FUNCTIONS):
            printed = [subprocess.check_output([sys.executable, "-c", CALLER, folders[0], f, *calls]) for f in folders]
            for call, *times_s in zip(calls, *(each.split() for each in printed), strict=True):
                print(f"| `{call}` | {' | '.join(f'{float(each):.2f} s' for each in times_s)} |")


if __name__ == "__main__":
    main()
