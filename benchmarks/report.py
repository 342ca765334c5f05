"""The report of an hour with about 50 people in view: its size, and how fast it is made, opens and plays.

python benchmarks/report.py
"""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from birdsight.simulation import simulate
from birdsight.viewer import report_html

FRAMES_IN_3_S = """() => new Promise((done) => {
    let [frames, start] = [0, performance.now()];
    const count = () => (performance.now() - start < 3000 ? (frames++, requestAnimationFrame(count)) : done(frames));
    count();
})"""


def main():
    scene = simulate("hall", 0, cameras=8, people=100, duration_s=3600)
    started = time.process_time()
    html = report_html(scene.rig, scene.truth)
    print(f"{len(scene.truth) / 3600 / 5:.0f} people in view, {len(scene.truth)} rows")
    print(f"made in {time.process_time() - started:.2f} s, {len(html.encode()) / 1e6:.1f} MB")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder) / "report.html"
        path.write_text(html, "utf-8")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#clock:not(:empty)")
        print(f"opens in {time.perf_counter() - started:.2f} s")
        print(f"plays at {page.evaluate(FRAMES_IN_3_S) / 3:.0f} frames a second")


if __name__ == "__main__":
    main()
