"""An hour with about 50 people in view: the report's size, how fast it opens and plays, and the time of `stats`.

python benchmarks/report.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from shapely import LineString, box

from birdsight.io import write_rig, write_tracks
from birdsight.io.geojson import Drawing, write_drawing
from birdsight.simulation import simulate
from birdsight.viewer import report_html

FRAMES_IN_3_S = """() => new Promise((done) => {
    let [frames, start] = [0, performance.now()];
    const count = () => (performance.now() - start < 3000 ? (frames++, requestAnimationFrame(count)) : done(frames));
    count();
})"""
JITTER_M, JITTER_DEG = 0.03, 8  # a tracker's, which packs worse than the truth


def ten_shapes(area_m):
    x, y = np.linspace(area_m[0], area_m[2], 7), area_m[1::2]
    zones = {f"zone {i}": box(x[i], y[0], x[i + 1], y[1]) for i in range(6)}
    return zones | {f"line {i}": LineString([(x[i], y[0]), (x[i + 1], y[1])]) for i in range(1, 5)}


def main():
    scene, rng = simulate("hall", 0, cameras=8, people=100, duration_s=3600), np.random.default_rng(0)
    xy_m, heading_deg = rng.normal(scene.truth.xy_m, JITTER_M), rng.normal(scene.truth.heading_deg, JITTER_DEG)
    tracks = replace(scene.truth, xy_m=xy_m, heading_deg=heading_deg)
    print(f"{len(tracks) / len(np.unique(tracks.time_s)):.0f} people in view, {len(tracks)} rows")
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.process_time()
        (folder / "report.html").write_text(html := report_html(scene.rig, tracks), "utf-8")
        print(f"report: made in {time.process_time() - started:.2f} s, {len(html.encode()) / 1e6:.1f} MB")

        write_rig(scene.rig, folder / "rig.json")
        write_tracks(tracks, folder / "tracks.csv")
        write_drawing(Drawing(ten_shapes(scene.area_m)), folder / "zones.geojson")
        started, before = time.perf_counter(), os.times()
        subprocess.run([sys.executable, "-m", "birdsight", "stats", folder], check=True, capture_output=True)
        cpu_s = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"stats, 6 zones and 4 lines: {time.perf_counter() - started:.2f} s ({cpu_s:.2f} s of CPU)")

        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page, session = browser.new_page(), browser.new_browser_cdp_session()

            def browser_cpu_s():
                return sum(each["cpuTime"] for each in session.send("SystemInfo.getProcessInfo")["processInfo"])

            time.sleep(2)  # until the browser itself has started
            before_s, started = browser_cpu_s(), time.perf_counter()
            page.goto((folder / "report.html").as_uri())
            page.wait_for_selector("#clock:not(:empty)")
            wall_s, opened_s = time.perf_counter() - started, browser_cpu_s()
            print(f"report: opens in {wall_s:.2f} s ({opened_s - before_s:.2f} s of CPU)")
            frames = page.evaluate(FRAMES_IN_3_S)
            each_ms = 1000 * (browser_cpu_s() - opened_s) / frames
            print(f"report: plays at {frames / 3:.0f} frames a second ({each_ms:.0f} ms of CPU each)")


if __name__ == "__main__":
    main()
