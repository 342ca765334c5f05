"""A simulated shop's week: the time and the memory of `run`, `add`, `stats` and `convert`, each as a user calls it.

    python benchmarks/long_recordings.py FOLDER week|faults [SEED]

week: one run takes all days. A copy of it is cut back to the end of the last day but one, and `add` extends that. It is
timed beside a run of the last day alone, and that day's figures are compared with the whole run's. Memory is the peak
of the command's processes together.

faults: in three hours, one camera is turned, one is tilted and one has its clock set, each at a random time.
"""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from scipy.spatial.transform import Rotation

import birdsight
from birdsight import evaluation, io
from birdsight.store.finished import digest

FIGURES = {
    "lines": ("line", "left_to_right", "right_to_left"),
    "zones": ("zone", "visits", "total_dwell_s", "mean_present"),
    "queues": ("zone", "served", "mean_wait_s"),
}


def timed(label, *arguments):
    start_s, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "birdsight", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        except psutil.Error:
            continue
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{label} ended with status {process.returncode}.")
    print(f"{label}: {(took_s := time.perf_counter() - start_s):.1f} s, {peak / 1e9:.2f} GB", flush=True)
    return took_s


def cut_back(run, copy, end_s):
    shutil.copytree(run, copy)
    io.OrderedCsv(run / "tracks.csv").copy_before(end_s, copy / "tracks.csv")
    about = json.loads((run / "run.json").read_text())
    about["recorded"] = {name: [each for each in own if each[0] < end_s] for name, own in about["recorded"].items()}
    about["digests"]["tracks.csv"] = digest(copy / "tracks.csv")
    (copy / "run.json").write_text(json.dumps(about))


def week(folder, seed="201", hours="84"):
    shop, whole, added, alone = (Path(folder, name) for name in ("shop", "whole", "added", "alone"))
    if not (shop / "scene.json").exists():
        timed("simulate", "simulate", "shop", "--seed", seed, "--hours", hours, "--out", shop)
    last, days = max(shop.glob("sightings/*.parquet")), shop / "sightings"
    for run in (whole, added, alone):
        shutil.rmtree(run, ignore_errors=True)

    print(f"{3600 * float(hours) / timed('run of all days', 'run', days, '--out', whole):.0f} times real time")
    cut_back(whole, added, morning_s := io.open_sightings(last).span_s[0] - 3600)
    add_s = timed("add of the last day, given all", "add", added, days)
    print(f"add takes {add_s / timed('run of the last day', 'run', last, '--out', alone):.2f} times the day alone")
    for run in (whole, added):
        timed("pin", "pin", run, shop / "pins.csv")
    timed("stats", "stats", whole, "--zones", shop / "zones.geojson")
    timed("convert", "convert", whole, Path(folder, "tracks.parquet"))
    ours, theirs = (birdsight.stats(run, shop / "zones.geojson", start=morning_s) for run in (whole, added))
    for table, (key, *columns) in FIGURES.items():
        for column in columns:
            apart = np.abs(getattr(theirs, table)[column] / getattr(ours, table)[column] - 1)
            print(f"{table}.{column}: at most {apart.max():.2%} apart, in {getattr(ours, table)[key][apart.argmax()]}")


def faults(folder, seed="200"):
    shop, random = Path(folder, f"shop-{seed}"), np.random.default_rng(int(seed))
    timed("simulate", "simulate", "shop", "--seed", seed, "--hours", 3, "--out", shop)
    seen, true = io.read_sightings(*shop.glob("sightings/*")), io.read_rig(shop / "rig.json")
    turned, tilted, late = (seen.cameras[index] for index in random.permutation(len(seen.cameras))[:3])
    times_s = dict(zip((turned, tilted, late), seen.time_s.min() + random.uniform(900, 9900, 3), strict=True))
    boxes = seen.boxes.copy()
    for name, turn_deg in ((turned, (0, 6, 0)), (tilted, (6, 0, 0))):
        rows, lens = (seen.camera == seen.cameras.index(name)) & (seen.time_s > times_s[name]), true[name].lens
        middles = (boxes[rows, :2] + boxes[rows, 2:]) / 2
        shift = lens.project(Rotation.from_rotvec(turn_deg, degrees=True).apply(lens.rays(middles))) - middles
        boxes[rows] += np.tile(np.nan_to_num(shift), 2)
    step_s = 1.5 * ((seen.frame_camera == seen.cameras.index(late)) & (seen.frame_time_s > times_s[late]))
    result = birdsight.run(replace(seen, boxes=boxes, frame_time_s=seen.frame_time_s + step_s))
    for camera in result.rig.cameras:
        fault = {turned: "turned", tilted: "tilted", late: "clock set by 1.5 s"}.get(camera.name, "no fault")
        at_s = times_s.get(camera.name, seen.time_s.min())
        moves = [(round(move.time_s - at_s), move.world_from_camera is not None) for move in camera.moves]
        offsets_s = [round(camera.clock_offset_s(at_s + by_s), 2) for by_s in (-600, -10, 10, 600)]
        print(f"{camera.name}, {fault}: moves {moves}, clock {offsets_s}")
    scores = evaluation.score_tracks(result.tracks, io.read_tracks(shop / "truth.csv"), fit=(result.rig, true))
    print({name: round(scores[name], 1) for name in ("MODA", "MODP", "IDF1")})


if __name__ == "__main__":
    {"week": week, "faults": faults}[sys.argv[2]](sys.argv[1], *sys.argv[3:])
