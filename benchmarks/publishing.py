"""What a live map's readers cost it, how late they hear, and what its page costs a browser.

python benchmarks/publishing.py [SECONDS] [SCREENSHOT]
"""

import json
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from report import ten_shapes
from websockets.sync.client import connect

from birdsight.core import Tracks
from birdsight.io.geojson import Drawing, write_drawing
from birdsight.live.server import Publisher
from birdsight.live.state import CameraState, Snapshot
from birdsight.simulation import simulate

RATE_HZ = 10
SIZES = ((4, 20, 24), (100, 500, 0))  # cameras, people, and hours that the page is then fed, one state a second


# Lets a script hand the page states as its socket would, and far quicker.
KEEP_SOCKET = "WebSocket = class extends WebSocket { constructor(url) { super(url); globalThis.socket = this; } }"
PLAY_HOURS = """async ([first, last]) => {
    const state = await (await fetch("api/v1/state")).json();
    for (let second = 3600 * first; second < 3600 * last; second++) {
        const people = state.people.map((each, index) => ({ ...each, id: 1000 * Math.floor(second / 30) + index }));
        const made = { ...state, people, time_s: state.time_s + second, published_s: Date.now() / 1000 };
        socket.onmessage({ data: JSON.stringify(made) });
        if (second % 1000 === 0) await new Promise(requestAnimationFrame);
    }
}"""


def crowd(cameras, people):
    """A rig, its floor, and instants in which everybody walks a circle. One person an instant gets a new id."""
    scene, rng = simulate("hall", 0, cameras=cameras, people=1, duration_s=1), np.random.default_rng(0)
    centres_m, phases = rng.uniform(scene.area_m[:2], scene.area_m[2:], (people, 2)), rng.uniform(0, 7, people)

    def instants():
        ids = np.arange(people)
        for step, person in enumerate(cycle(range(people))):
            angles, ids = phases + 0.4 * step / RATE_HZ, ids + people * (np.arange(people) == person)
            xy_m = centres_m + 3 * np.c_[np.cos(angles), np.sin(angles)]
            yield Tracks(0 * angles, ids, xy_m, (np.degrees(angles) + 270) % 360 - 180, np.full(people, 1.2))

    return scene.rig, scene.area_m, instants()


def delays_s(address, count):
    with connect(f"{address.replace('http', 'ws')}api/v1/stream", proxy=None) as stream:
        heard = {}
        for text in stream:
            now_s, message = time.time(), json.loads(text)
            if message["type"] == "state" and message["time_s"]:
                heard.setdefault(message["time_s"], now_s - message["time_s"])
            if len(heard) > count:
                return list(heard.values())[1:]


def watch(address, seconds, hours, screenshot):
    """The browser's share of a core, and the page's heap in MB after one hour of states and after all of them."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, whole = browser.new_page(), browser.new_browser_cdp_session()
        session = page.context.new_cdp_session(page)

        def used():
            session.send("HeapProfiler.collectGarbage")
            cpu_s = sum(each["cpuTime"] for each in whole.send("SystemInfo.getProcessInfo")["processInfo"])
            return cpu_s, time.perf_counter(), session.send("Runtime.getHeapUsage")["usedSize"] / 1e6

        page.add_init_script(KEEP_SOCKET)
        page.goto(address)
        page.wait_for_timeout(5000)
        before = used()
        page.wait_for_timeout(1000 * seconds)
        after = used()
        if screenshot:
            page.screenshot(path=screenshot)
        heaps_mb = [(page.evaluate(PLAY_HOURS, span), used()[2])[1] for span in ((0, 1), (1, hours)) if hours]
        return (after[0] - before[0]) / (after[1] - before[1]), heaps_mb or [after[2]]


def play(publisher, rig, instants, until):
    """The median time of a call, and this process's CPU time for each instant."""
    states = tuple(CameraState(name, "running", RATE_HZ, 0.05) for name in rig.names)
    calls_s, cpu_s = [], time.process_time()
    while not until.done():
        snapshot = Snapshot(time.time(), next(instants), rig, states)
        started_s = time.perf_counter()
        publisher.publish(snapshot)
        calls_s.append(time.perf_counter() - started_s)
        time.sleep(1 / RATE_HZ)
    return np.median(calls_s), (time.process_time() - cpu_s) / len(calls_s)


def main(seconds=10, screenshot=None):
    for cameras, people, hours in SIZES:
        rig, area_m, instants = crowd(cameras, people)
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as other:
            write_drawing(Drawing(ten_shapes(area_m)), Path(folder, "zones.geojson"))
            other.submit(int).result()  # until it has started
            with closing(Publisher(folder, port=0)) as publisher:
                heard = other.submit(delays_s, publisher.address, float(seconds) * RATE_HZ)
                call_s, cpu_s = play(publisher, rig, instants, heard)
                median_ms, late_ms = 1000 * np.percentile(heard.result(), [50, 95])
                print(
                    f"{cameras} cameras, {people} people, 10 shapes: publish() {1000 * call_s:.2f} ms, "
                    f"{1000 * cpu_s:.1f} ms of CPU an instant, heard after {median_ms:.1f} ms (95 %: {late_ms:.1f})"
                )
                watched = other.submit(watch, publisher.address, float(seconds), hours, screenshot)
                play(publisher, rig, instants, watched)
                share, heaps_mb = watched.result()
                print(
                    f"    the page: {share:.0%} of a core, heap", " and then ".join(f"{mb:.2f} MB" for mb in heaps_mb)
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
