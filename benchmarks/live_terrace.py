"""`birdsight live` on terrace over RTSP, watched from outside through its WebSocket.

    python benchmarks/live_terrace.py placing | cut | model --model MODEL  [--keep FOLDER]

placing  starts with no rig, and times the placing of the cameras from when the third person enters.
cut      has the true rig. One camera's network falls silent for 10 s, and later another's stream ends for 10 s.
model    times each position from when its frames were received, with a scene model from `birdsight adapt`.

It needs mediamtx on the PATH. The videos are encoded anew as a camera would, with a key frame every 2 s.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from websockets.sync.client import connect
from whole_runs import BIRDSIGHT, TERRACE, judge

from birdsight import io
from birdsight.io.footage import Sampling, find_footage
from birdsight.store.finished import FinishedRun

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/live"))
from streaming import PASSWORD, USER, Cable, encoded, filming, media_server

KEY_EVERY = 6
CUT_S = 10.0


class Site:
    """The cameras from `start_s` to `end_s`, and a live map of them. Times are terrace's own."""

    def __init__(self, stack, folder, start_s, end_s, *options):
        footage = find_footage([(None, TERRACE / "videos")], None)
        frames = {name: list(each.frames(Sampling(None, start_s, end_s))) for name, each in footage.items()}
        self.stamps_s, self.out, self.states = np.array([each[0] for each in frames["c0"]]), folder / "map", []
        self._videos = {name: encoded(own, KEY_EVERY) for name, own in frames.items()}
        self._frames, self._port = frames, stack.enter_context(media_server(folder))
        self.cable = stack.enter_context(closing(Cable(self._port)))
        ports = dict.fromkeys(footage, self._port) | {"c1": self.cable.port}
        inputs = [f"{name}=rtsp://{USER}:{PASSWORD}@127.0.0.1:{port}/{name}" for name, port in ports.items()]
        command = [BIRDSIGHT, "live", *inputs, "--out", self.out, "--port", "0", *options]
        self._live = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        stack.callback(self._live.terminate)
        address = re.search(r"http(://\S+)", self._live.stdout.readline())[1]
        self._socket = stack.enter_context(connect(f"ws{address}api/v1/stream"))
        self.zero_s, self._cpu_s = time.time() + 1 - start_s, self._used_s()
        self.cameras = {name: stack.enter_context(ExitStack()) for name in footage}
        self.sent_s = {name: self.film(name, self._videos[name]) for name in footage}

    def film(self, name, video):
        return self.cameras[name].enter_context(filming(self._port, name, video, self.zero_s))

    def rest_of(self, name, from_s):
        return encoded([each for each in self._frames[name] if each[0] >= from_s], KEY_EVERY)

    def watch(self, until_s):
        """Gives each state, with the time at which it was read."""
        while time.time() - self.zero_s < until_s:
            if (state := json.loads(self._socket.recv()))["type"] == "state":
                self.states.append(state := state | {"read_s": time.time() - self.zero_s})
                yield state

    def finish(self):
        cpu_s, length_s = self._used_s() - self._cpu_s, np.ptp(self.stamps_s)
        self._live.terminate()
        self._live.communicate()
        rates_hz = [camera["rate_hz"] for state in self.states for camera in state["cameras"] if camera["rate_hz"]]
        print(f"{cpu_s / length_s:.2f} of {os.cpu_count()} cores; a median {np.median(rates_hz):.1f} frames a second")

    def own_frames(self, times_s):
        """FFmpeg lets a frame go when the next begins, so the map's clock is late by the shortest interval."""
        own_s = np.asarray(times_s) - self.zero_s - np.diff(self.stamps_s).min()
        return np.abs(own_s[:, None] - self.stamps_s).argmin(axis=1)

    def score(self, from_s, *fit):
        tracks = FinishedRun(self.out).tracks
        tracks = replace(tracks, time_s=self.stamps_s[self.own_frames(tracks.time_s)])
        firsts = np.unique(np.column_stack([tracks.time_s, tracks.id]), axis=0, return_index=True)[1]
        io.write_tracks(tracks[firsts], self.out.parent / "tracks.csv")
        span = str(from_s), str(self.stamps_s[-1] - 1)
        judge("tracks", TERRACE, self.out.parent / "tracks.csv", "--span", *span, *fit)

    def _used_s(self):
        ticks = Path(f"/proc/{self._live.pid}/stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def placing(stack, folder, _):
    truth = io.read_tracks(TERRACE / "truth.csv")
    third_s = sorted(truth.time_s[np.unique(truth.id, return_index=True)[1]])[2]
    site = Site(stack, folder, 0, third_s + 60)
    placed = (state for state in site.watch(third_s + 60) if all(camera["pose"] for camera in state["cameras"]))
    if first := next(placed, None):
        print(
            f"All placed {first['read_s'] - third_s:.1f} s after the third person entered, at {third_s:.0f} s:",
            flush=True,
        )
        judge("rig", TERRACE, site.out / "rig.json")
    list(placed)
    site.finish()
    print("60 s after:" if first else "Not all placed after 60 s:", flush=True)
    judge("rig", TERRACE, site.out / "rig.json")


def cut(stack, folder, model):
    site = Site(stack, folder, 100, 155, *(("--model", model) if model else ("--rig", TERRACE / "rig.json")))
    rest = site.rest_of("c2", 135 + CUT_S)
    for title, name, from_s, fail, mend in (
        ("silent", "c1", 112, site.cable.pull, site.cable.plug),
        ("ended", "c2", 135, site.cameras["c2"].close, lambda: site.film("c2", rest)),
    ):
        list(site.watch(from_s))
        fail()
        during = list(site.watch(from_s + CUT_S))
        mend()
        back_s, mended_s = np.inf, time.time() - site.zero_s
        for state in site.watch(from_s + 2 * CUT_S - 1):
            camera = next(each for each in state["cameras"] if each["name"] == name)
            back_s = min(back_s, state["read_s"] - mended_s) if camera["delay_s"] is not None else back_s
        gap_s = np.diff(np.unique([state["time_s"] for state in during if state["people"]])).max()
        print(
            f"A stream {title} for {CUT_S:g} s: the map's longest gap {gap_s:.1f} s; on it again after {back_s:.1f} s"
        )
    site.finish()


def modelled(stack, folder, model):
    site = Site(stack, folder, 96, 160, "--model", model)
    states = {}
    for state in site.watch(159):
        if state["people"] and state["read_s"] > 101:
            states.setdefault(state["time_s"], state)
    frames, read_s = site.own_frames(list(states)), np.array([state["read_s"] for state in states.values()])
    sent_s = np.min([own[: frames.max() + 2] for own in site.sent_s.values()], axis=0) - site.zero_s
    for title, since_s in (("received", sent_s[frames + 1]), ("sent", sent_s[frames])):
        middle, high, most = np.percentile(1000 * (read_s - since_s), [50, 95, 100])
        print(f"From {title} to read: median {middle:.0f} ms, 95 % {high:.0f} ms, most {most:.0f} ms")
    print(f"{len(frames)} of {np.ptp(frames) + 1} instants", flush=True)
    site.finish()
    site.score(101, "--fit", site.out / "rig.json")


if __name__ == "__main__":
    jobs = {"placing": placing, "cut": cut, "model": modelled}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--model")
    parser.add_argument("--keep", type=Path)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as opened:
        (place := chosen.keep or Path(scratch)).mkdir(exist_ok=True)
        jobs[chosen.job](opened, place, chosen.model)
