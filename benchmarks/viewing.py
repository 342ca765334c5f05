"""The CPU time of the report, `view` and `render`, on inputs from small to very large.

python benchmarks/viewing.py [INPUT...]
"""

import shutil
import sys
import tempfile
import time
import urllib.request
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import birdsight
from birdsight.core import Move, Tracks
from birdsight.core.geometry import moved_pose
from birdsight.io import TRACKS_HEADER, track_lines, write_rig, write_tracks
from birdsight.simulation import simulate
from birdsight.store.live_folder import PARTITION_S, TRACKS, LiveFolder, Manifest, PartitionWriter
from birdsight.viewer import report_html

START_S, RATE_HZ, STAY_S, FILMED_S = 1.8e9, 4, 30, 4
INPUTS = {  # cameras, people in view, seconds
    "minute": (4, 5, 60),
    "hour": (8, 50, 3600),
    "ten hours": (8, 50, 36000),
    "crowd": (100, 500, 360),
    "robots": (20, 20, 600),
    "live": (4, 3, 3 * 86400),
}


def made(name):
    """Each person walks a circle, and is replaced by another after a while."""
    cameras, people, length_s = INPUTS[name]
    scene, rng = simulate("hall", 0, cameras=cameras, people=1, duration_s=1), np.random.default_rng(0)
    times_s = np.arange(length_s * RATE_HZ) / RATE_HZ
    time_s, slot = np.repeat(times_s, people), np.tile(np.arange(people), len(times_s))
    ids = (time_s // STAY_S).astype(int) * people + slot
    centres_m, angles = rng.uniform(scene.area_m[:2], scene.area_m[2:], (ids[-1] + 1, 2)), 0.4 * time_s + ids
    xy_m = rng.normal(centres_m[ids] + 3 * np.c_[np.cos(angles), np.sin(angles)], 0.03)
    tracks = Tracks(START_S + time_s, ids, xy_m, np.degrees(angles) % 360 - 180, rng.normal(1.2, 0.1, len(ids)))

    def driven(camera):
        path = (moved_pose(camera.world_from_camera, 1, 3 * np.exp(0.1j * each)) for each in times_s)
        return replace(camera, moves=tuple(map(Move, START_S + times_s, path)))

    return replace(scene.rig, cameras=tuple(map(driven, scene.rig.cameras))) if name == "robots" else scene.rig, tracks


def save(rig, tracks, folder, live):
    write_rig(rig, folder / "rig.json")
    if not live:
        return write_tracks(tracks, folder / "tracks.csv")
    LiveFolder(folder).write_manifest(Manifest())
    writer, hours = PartitionWriter(folder / TRACKS, TRACKS_HEADER), np.arange(START_S, tracks.time_s[-1], PARTITION_S)
    for start_s in hours:
        hour = tracks[slice(*np.searchsorted(tracks.time_s, [start_s, start_s + PARTITION_S]))]
        writer.append(track_lines(hour), start_s, 0)
    writer.close()


def timed(work, clock=time.process_time):
    started_s = clock()
    return work(), clock() - started_s


def first_page(folder):
    with birdsight.view(folder) as address:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read()


def in_browser(page, session, file):
    """The CPU time of opening it, and of a frame."""

    def cpu_s():
        return sum(each["cpuTime"] for each in session.send("SystemInfo.getProcessInfo")["processInfo"])

    opening_s = timed(lambda: (page.goto(file.as_uri()), page.wait_for_selector("#clock:not(:empty)")), cpu_s)[1]
    playing = "async () => { for (let i = 0; i < 30; i++) await new Promise(requestAnimationFrame); }"
    frame_s = timed(partial(page.evaluate, playing), cpu_s)[1] / 30
    page.goto("about:blank")
    return opening_s, frame_s


def main(names):
    print("| Input | Rows | Report | Its size | Opens in | A frame | `view` to its page | `render`, 4 s of it |")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, session = browser.new_page(), browser.new_browser_cdp_session()
        page.wait_for_timeout(2000)  # until the browser itself has started
        for name in names:
            rig, tracks = made(name)
            with tempfile.TemporaryDirectory() as place:
                html, report_s = timed(partial(report_html, rig, tracks))
                (file := Path(place, "page.html")).write_text(html, "utf-8")
                opening_s, frame_s = in_browser(page, session, file)
                save(rig, tracks, Path(place), name == "live")
                view_s = timed(partial(first_page, place))[1]
                render_s = timed(partial(birdsight.render, place, start=START_S + 10, end=START_S + 10 + FILMED_S))[1]
            print(
                f"| {name} | {len(tracks):,} | {report_s:.2f} s | {len(html) / 1e6:.1f} MB | {opening_s:.1f} s "
                f"| {1000 * frame_s:.0f} ms | {view_s:.1f} s | {render_s:.1f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or INPUTS)
