"""Whether `birdsight live` ever gives a stale or blind count as current, or raises a false alarm.

    python benchmarks/live_faults.py faults | empty | ghosts  [SECONDS] [SEED]

faults  plays terrace as four MJPEG cameras, which are cut, silent, frozen, garbled, damaged and restored at random.
empty   shows the empty terrace with a sensor's noise: two cameras as MJPEG, and two as H.264 over RTSP, with key frames
        every 2 s and 10 s. It needs mediamtx on the PATH.
ghosts  is the same with the median of a busy stretch, in whose smears the detector finds people who never move.

Each runs the command with the real detector, and judges each state of its WebSocket until the next one comes.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from shapely import Point
from websockets.sync.client import connect
from whole_runs import BIRDSIGHT, TERRACE

from birdsight import io

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("tests", "tests/live")]
from faulty_cameras import FAULTS, FaultyCameras
from streaming import PASSWORD, USER, encoded, filming, media_server

RIG = io.read_rig(TERRACE / "rig.json")
RATE_HZ, NOISE, ALLOWED_S = 10, 2.0, 3.0
RETURNING_S = 5.0  # for a restored camera to be connected to, and its people to be found


def terrace(start_s, end_s):
    footage = io.find_footage([(None, TERRACE / "videos")], None)
    return {
        name: [picture for _, picture in each.frames(io.Sampling(None, start_s, end_s))]
        for name, each in footage.items()
    }


def noisy(picture, rng):
    return (picture + rng.normal(0, NOISE, (*picture.shape[:2], 1))).round().clip(0, 255).astype(np.uint8)


def seers(x_m, y_m):
    """The cameras in whose pictures any part of somebody who stands there would be."""
    body_m = np.array([(x_m, y_m, z_m) for z_m in np.linspace(0, 1.7, 9)])
    return {c.name for c in RIG.cameras if (np.abs(c.project(body_m) / c.image_size - 0.5) <= 0.5).all(axis=1).any()}


def zones():
    """A small one for each set of cameras that sees some of the floor, with that set."""
    found = {}
    for x_m, y_m in np.mgrid[-1:8:0.5, -2:10:0.5].reshape(2, -1).T:
        around = [seers(x_m + right, y_m + up) for right in (-0.4, 0.4) for up in (-0.4, 0.4)]
        if around[0] and around.count(around[0]) == 4:
            found["+".join(sorted(around[0]))] = Point(x_m, y_m).buffer(0.25, 2)
    return found


def states_of(stack, addresses, folder):
    io.write_drawing(io.Drawing(zones()), folder / "zones.geojson")
    inputs = [f"{name}={address}" for name, address in addresses.items()]
    command = [BIRDSIGHT, "live", *inputs, "--out", folder, "--port", "0", "--rig", TERRACE / "rig.json"]
    live = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True))
    stack.callback(live.terminate)
    address = re.search(r"http(://\S+)", live.stdout.readline())[1]
    socket = stack.enter_context(connect(f"ws{address}api/v1/stream", proxy=None))
    return (message for message in map(json.loads, socket) if message["type"] == "state")


def wrongs(state, down, up):
    """`down` have been faulty for long enough to be known, and `up` sound for long enough."""
    links, is_live = {each["name"]: each["link"] for each in state["cameras"]}, state["status"] == "mapping"
    counts = [(set(zone["name"].split("+")), zone["count"]) for zone in state["zones"]]
    return {
        "a faulty camera is running": any(links[name] == "running" for name in down),
        "the map is live with no camera": is_live and len(down) == len(links),
        "a blind zone has a count": any(cameras <= down and count is not None for cameras, count in counts),
        "somebody unseen is shown": any(set() < seers(each["x_m"], each["y_m"]) <= down for each in state["people"]),
        "false alarm of a camera": any(links[name] != "running" for name in up),
        "false alarm of the map": bool(up) and not is_live,
        "false alarm of a zone": any(cameras & up and count is None for cameras, count in counts),
    }


def judge(states, faults, length_s, rng=None):
    """With `rng`, some cameras change every few seconds."""
    last = next(state for state in states if [each["link"] for each in state["cameras"]] == ["running"] * 4)
    start_s = next_s = time.time()
    since_s, marked_s, unmarked, found, seen = (
        dict.fromkeys(RIG.names, start_s),
        defaultdict(list),
        set(),
        Counter(),
        Counter(),
    )
    for state in states:
        now_s = time.time()
        down = {name for name in RIG.names if faults.get(name) and now_s > since_s[name] + ALLOWED_S}
        up = {name for name in RIG.names if not faults.get(name) and now_s > since_s[name] + RETURNING_S}
        found.update({key: int(is_wrong) for key, is_wrong in wrongs(last, down, up).items()})
        seen.update(
            {
                "states": 1,
                "with a camera down": bool(down),
                "with all down": len(down) == 4,
                "with people": bool(last["people"]),
            }
        )
        for name in unmarked & {each["name"] for each in state["cameras"] if each["link"] != "running"}:
            marked_s[faults[name]].append(now_s - since_s[name])
            unmarked.remove(name)
        if now_s > start_s + length_s:
            break
        if rng and now_s > next_s and not unmarked:
            next_s, share = now_s + rng.uniform(6, 10), rng.choice([0.2, 0.5, 0.8, 1])
            for name in RIG.names:
                if bool(faults.get(name)) != (fails := rng.random() < share):
                    faults[name], since_s[name] = str(rng.choice(FAULTS)) if fails else None, now_s
                    unmarked |= {name} if fails else set()
        last = state
    print(", ".join(f"{count} {what}" for what, count in seen.items()))
    for fault, own_s in sorted(marked_s.items()):
        print(f"{fault}: {len(own_s)} times, marked after at most {max(own_s):.2f} s")
    for what, count in found.items():
        print(f"{what}: {count}")


def main(kind, length_s=240, seed=0):
    rng, length_s, clips = (
        np.random.default_rng(int(seed)),
        float(length_s),
        terrace(0, 1) if kind == "empty" else terrace(60, 160),
    )
    if kind != "faults":
        clips = {name: [np.median(pictures[::10], axis=0).astype(np.uint8)] for name, pictures in clips.items()}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        web = FaultyCameras(lambda name: clips[name][int(3 * time.time()) % len(clips[name])], RATE_HZ)
        addresses = stack.enter_context(closing(web)).addresses(RIG.names)
        if kind != "faults":
            port, steps = stack.enter_context(media_server(folder)), range(round((length_s + 90) * RATE_HZ))
            for name, key_every_s in (("c2", 2), ("c3", 10)):
                video = encoded(((i / RATE_HZ, noisy(clips[name][0], rng)) for i in steps), key_every_s * RATE_HZ)
                stack.enter_context(filming(port, name, video))
                addresses[name] = f"rtsp://{USER}:{PASSWORD}@127.0.0.1:{port}/{name}"
        judge(states_of(stack, addresses, folder), web.faults, length_s, rng if kind == "faults" else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
