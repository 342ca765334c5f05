"""The whole live map under load: the loop, the mapper with its surveys, the folder and the page's publisher.

python benchmarks/live_load.py hall          # 100 cameras at 10 Hz and 500 people, in real time
python benchmarks/live_load.py day [HOURS]   # memory over 24 hours of a small scene, played fast
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import birdsight
from birdsight.live.cameras import Cameras
from birdsight.live.engine import Engine
from birdsight.live.recorder import FolderFrame, Recorder, locked_folder
from birdsight.live.server import Publisher
from birdsight.perception.appearance import describe
from birdsight.settings import InputSettings
from birdsight.simulation import presets, simulate

HALL_S, LOOP_S, STEP_S = 45, 300, 0.5


def described(sightings):
    """With descriptors of the real size, which cost as much time as real ones, though they tell nothing."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 100, (999, 2))
    real = describe(rng.integers(0, 256, (256, 256, 3), np.uint8), np.hstack([corners, corners + np.array([40, 100])]))
    appearance, pose_features = (each[rng.integers(len(each), size=len(sightings))] for each in real)
    return replace(sightings, appearance=appearance, pose_features=pose_features)


def hall(out):
    with patch.object(presets, "SimulatedCamera", lambda camera, _, make=presets.SimulatedCamera: make(camera, 10)):
        scene = simulate("hall", 1000, cameras=100, people=500, duration_s=HALL_S)
    instants, delays_s, people = len(scene.sightings.times_of(scene.rig.names[0])), [], []
    with birdsight.live_map(described(scene.sightings), out, rig=scene.rig, port=0) as running:
        process_s, loop_s = time.process_time(), time.thread_time()
        for snapshot in running:
            if len(snapshot.people):
                delays_s.append(time.time() - snapshot.time_s)
                people.append(len(snapshot.people))
        process_s, loop_s = time.process_time() - process_s, time.thread_time() - loop_s
    print(f"{running.engine.dropped} of {instants} instants dropped; a median {np.median(people):.0f} people")
    print(
        "From a frame to its people: median {:.0f} ms, 95 % {:.0f} ms".format(*1000 * np.percentile(delays_s, [50, 95]))
    )
    written_mb = sum(path.stat().st_size for path in out.glob("tracks/*")) / 1e6
    print(f"The loop takes {loop_s / HALL_S:.2f} cores, and all {process_s / HALL_S:.2f}")
    print(f"The folder grows by {written_mb * 3600 / HALL_S:.0f} MB an hour")


class Looped:
    """A clock, and a source that plays one scene again and again."""

    def __init__(self, sightings):
        self._sightings, self.time_s, self._end_s = sightings, 1.8e9, 0.0

    def __call__(self):
        return self.time_s

    def take(self):
        if self.time_s >= self._end_s:
            self._cameras = Cameras(self._sightings, InputSettings())
            self._cameras.playlist.clock = self
            self._end_s = self.time_s + LOOP_S
        return self._cameras.take()

    def align(self, rig):
        self._cameras.align(rig)

    def states(self):
        return self._cameras.states()


def day(out, hours="24"):
    sightings = described(simulate("demo", 1000, duration_s=LOOP_S).sightings)
    source = Looped(sightings.keep_frames(np.abs((sightings.frame_time_s / STEP_S + 0.5) % 1 - 0.5) < 0.2))
    with locked_folder(out) as folder, ThreadPoolExecutor(1) as survey, closing(Publisher(out, port=0)) as publisher:
        folder_frame = FolderFrame(folder, None)
        with closing(Recorder(folder, folder.manifest(), folder_frame)) as recorder:
            engine = Engine(
                source, birdsight.Mapper(survey=survey), [recorder, publisher], edit=folder_frame, clock=source
            )
            resident_mb = []
            for hour in range(int(hours)):
                rows = 0
                for _ in range(round(3600 / STEP_S)):
                    snapshots = engine.step()
                    rows += sum(len(snapshot.people) for snapshot in snapshots)
                    source.time_s += STEP_S
                    if not rows and not hour:
                        time.sleep(STEP_S / 5)  # the first surveys need the time that they would really have
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                resident_mb.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
                print(
                    f"hour {hour + 1}: {resident_mb[-1]:.0f} MB, {rows} rows, {time.process_time():.0f} s", flush=True
                )
    print(f"At most {100 * (max(resident_mb) / resident_mb[0] - 1):.1f} % above the first hour's")
    began_s = time.process_time()
    count = len(birdsight.stats(out).people["id"])
    print(f"stats of {len(list(out.glob('tracks/*')))} files and {count} ids: {time.process_time() - began_s:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"hall": hall, "day": day}[sys.argv[1]](Path(scratch), *sys.argv[2:])
