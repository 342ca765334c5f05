"""A simulated shop's week: the time and the memory of `run`, `add`, `stats` and `convert`, each as a user calls it.

    python benchmarks/long_recordings.py FOLDER [SEED] [HOURS]

`add` extends a run of all days but the last. It is timed beside a run of the last day alone, and its figures are
compared with those of one run of all days. Memory is the peak of the command's processes together.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import birdsight

FIGURES = {
    "lines": ("line", "left_to_right", "right_to_left"),
    "zones": ("zone", "visits", "total_dwell_s", "mean_present"),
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


def pinned(run, shop):
    timed("pin", "pin", run, shop / "pins.csv")
    return birdsight.stats(run, shop / "zones.geojson")


def main(folder, seed="200", hours="84"):
    shop, whole, added, alone = (Path(folder, name) for name in ("shop", "whole", "added", "alone"))
    if not (shop / "scene.json").exists():
        timed("simulate", "simulate", "shop", "--seed", seed, "--hours", hours, "--out", shop)
    *earlier, last = days = sorted(shop.glob("sightings/*.parquet"))
    for run in (whole, added, alone):
        shutil.rmtree(run, ignore_errors=True)

    print(f"{3600 * float(hours) / timed('run of all days', 'run', *days, '--out', whole):.0f} times real time")
    ours = pinned(whole, shop)
    timed("stats", "stats", whole, "--zones", shop / "zones.geojson")
    timed("convert", "convert", whole, Path(folder, "tracks.parquet"))

    timed("run of the earlier days", "run", *earlier, "--out", added)
    add_s = timed("add of the last day, given all", "add", added, *days)
    print(f"add takes {add_s / timed('run of the last day', 'run', last, '--out', alone):.2f} times the day alone")
    theirs = pinned(added, shop)
    for table, (key, *columns) in FIGURES.items():
        for column in columns:
            one, other = (getattr(each, table)[column] for each in (ours, theirs))
            apart = np.abs(other / one - 1)
            print(f"{table}.{column}: at most {apart.max():.2%} apart, in {getattr(ours, table)[key][apart.argmax()]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
