"""`view` and the report on a shop's week of 12 million rows: the first picture, a jump to any hour, and the memory.

python benchmarks/viewing_week.py [--keep DIR] [--live]

The week is tiled: each of its 84 hours is the same simulated hour, with copies of its people that come at other times.
Each camera has a small file for each hour. With --live, the rows are a live map's folder, which has no videos.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import expect, sync_playwright
from shapely import LineString, box

from birdsight import io
from birdsight.core import Tracks
from birdsight.simulation import Shop, shop, shoppers
from birdsight.store import FinishedRun, LiveFolder, Manifest, PartitionWriter
from birdsight.store.finished import Description, digest

ROWS, HOURS, JUMPS = 12_000_000, range(8, 20), 8
MONDAY, JITTER_M, JITTER_DEG = datetime(2026, 3, 23), 0.03, 8


def busy_hour(scene):
    """From time 0."""
    (day,), rng = scene.days(), np.random.default_rng(0)
    hour = Tracks.concatenate(day.tracks(crowd, 4) for crowd in day.stretches())
    copies, parts = int(np.ceil(ROWS / 7 / len(HOURS) / len(hour))), []
    for copy in range(copies):
        laps, time_s = np.divmod(hour.time_s - day.span_s[0] + copy * (3600 // copies), 3600)
        parts.append(replace(hour, time_s=time_s, id=(hour.id * copies + copy) * 2 + laps.astype(int)))
    hour = Tracks.concatenate(parts)[: ROWS // 7 // len(HOURS) + 1]
    xy_m, heading_deg = rng.normal(hour.xy_m, JITTER_M), rng.normal(hour.heading_deg, JITTER_DEG)
    return replace(hour, id=np.unique(hour.id, return_inverse=True)[1], xy_m=xy_m, heading_deg=heading_deg).in_order()


def clock_faces():
    for second in range(3600):
        face = np.full((90, 160, 3), 90, np.uint8)
        yield second, cv2.putText(face, f"{second // 60:02}:{second % 60:02}", (5, 25), 0, 0.8, (255, 255, 255), 2)


def make_week(folder, is_live):
    scene = Shop(0, MONDAY + timedelta(hours=12))
    hour, starts = busy_hour(scene), [MONDAY + timedelta(day, hours=hour) for day in range(7) for hour in HOURS]
    starts_s, people = [shop.CLOCK.time_s(start) for start in starts], hour.id.max() + 1
    tiles = (replace(hour, time_s=hour.time_s + s, id=hour.id + 1 + n * people) for n, s in enumerate(starts_s))
    (footage := folder / "export").mkdir(parents=True)
    io.write_rig(scene.rig, folder / "rig.json")
    shapes = {name: box(*corners) for name, corners in shoppers.ZONES_M.items()} | {"door": LineString(shop.DOOR_LINE)}
    io.write_drawing(io.Drawing(shapes, roles=shop.ROLES), folder / "zones.geojson")
    if is_live:
        LiveFolder(folder).write_manifest(Manifest(settings={"timezone": shop.CLOCK.timezone}))
        with closing(PartitionWriter(folder / "tracks", io.TRACKS_HEADER)) as writer:
            for tile in tiles:
                writer.append(io.track_lines(tile), tile.time_s[0], 0)
        return
    writer = io.TracksWriter(folder)
    for tile in tiles:
        writer.append(tile)
    io.write_tracks(writer.written(), folder / "tracks.csv")
    io.write_video(folder / "hour.mp4", clock_faces())
    for name in scene.rig.names:
        (footage / name).mkdir()
        for start in starts:
            shutil.copy(folder / "hour.mp4", footage / name / f"{start:%Y-%m-%d_%H-%M-%S}.mp4")
    about = {"inputs": [{"name": name, "path": footage / name} for name in scene.rig.names], "clock": vars(shop.CLOCK)}
    about["recorded"] = {name: [(each, each + 3600) for each in starts_s] for name in scene.rig.names}
    Description.of(about | {"digests": {"tracks.csv": digest(folder / "tracks.csv")}}).write(folder)
    io.write_text(io.SIGNATURE, folder / "report.html")


def measure(folder, is_live):
    if not is_live:
        started = time.process_time()
        FinishedRun(folder).show_in_report()
        size_mb = (folder / "report.html").stat().st_size / 1e6
        print(f"report: written in {time.process_time() - started:.1f} s of CPU, {size_mb:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, session = browser.new_page(reduced_motion="reduce"), browser.new_browser_cdp_session()
        time.sleep(2)  # until the browser itself has started
        command = [sys.executable, "-m", "birdsight", "view", folder, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:

            def clocks_s():
                drawing_s = sum(each["cpuTime"] for each in session.send("SystemInfo.getProcessInfo")["processInfo"])
                ticks = Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]
                return np.array([time.perf_counter(), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), drawing_s])

            def tell(what, seconds):
                print("{}: {:.1f} s (CPU: {:.1f} s in the server, {:.1f} s in the browser)".format(what, *seconds))

            def await_videos():
                expect(page.locator("figure:not(.stale)[data-time^='1']")).to_have_count(0 if is_live else 8)

            try:
                expect.set_options(timeout=120_000)
                started_s, jumps_s = clocks_s() * (1, 0, 1), []
                page.goto(re.search(r"http\S+", server.stdout.readline())[0], timeout=120_000)
                expect(page.locator("#present")).to_contain_text("people")
                tell("first picture, from the command's start", clocks_s() - started_s)
                await_videos()
                tell("with all videos", clocks_s() - started_s)
                for index in np.random.default_rng(0).choice(page.locator("#days button").count() - 1, JUMPS, False):
                    button, started_s = page.locator("#days button").nth(int(index)), clocks_s()
                    button.click()
                    expect(page.locator("#stretch")).to_contain_text(button.get_attribute("title")[:20])
                    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
                    await_videos()
                    jumps_s.append(clocks_s() - started_s)
                tell(f"slowest of {JUMPS} jumps, with the videos", np.max(jumps_s, axis=0))
                peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
                print(f"the server's peak memory: {int(peak_kb) / 1e3:.0f} MB")
            finally:
                server.send_signal(signal.SIGINT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which the week is made, or is found")
    parser.add_argument("--live", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if not (folder := options.keep or Path(name, "week")).exists():
            make_week(folder, options.live)
        measure(folder, options.live)


if __name__ == "__main__":
    main()
