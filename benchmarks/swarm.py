"""The swarm's figures. `bandwidth` and `faults` run the real commands in network namespaces: they need root and nft.

python benchmarks/swarm.py bandwidth
python benchmarks/swarm.py faults [--seed N] [--no-rig]
python benchmarks/swarm.py feed
python benchmarks/swarm.py rounding [--sightings terrace.parquet]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import tracking_accuracy
from swarm_faults import faults
from swarm_network import Machines

import birdsight
from birdsight import io
from birdsight.core import Sightings
from birdsight.live.state import single_frame
from birdsight.live.swarm.keys import make_keys
from birdsight.live.swarm.member import Swarm
from birdsight.live.swarm.messages import FRAMES, FrameMessage, decode_columns, unpacked
from birdsight.live.swarm.node import FrameEncoder
from birdsight.live.swarm.transport import Network, Transport

RATE_HZ = 10


def crowd(name, people, frames, appearance=56, joints=False):
    """Random numbers: the size of a message does not depend on them."""
    rng, rows = np.random.default_rng(0), people * frames
    corners = rng.uniform(0, 900, (rows, 2))
    return Sightings.from_rows(
        np.full(rows, name),
        np.arange(frames).repeat(people) / RATE_HZ,
        np.hstack([corners, corners + np.array([60, 170])]),
        rng.random(rows),
        np.array([1920, 1080]),
        appearance=rng.normal(size=(rows, appearance)).astype(np.float16),
        pose_features=rng.normal(size=(rows, 240)).astype(np.float16),
        joints=rng.uniform(0.1, 1, (rows, 17, 3)) * (1920, 1080, 1) if joints else None,
        picture_motion=np.tile(np.eye(3, dtype=np.float32).ravel(), (rows, 1)),
    )


def bandwidth(scratch, _):
    cases = {"default": {}, "embedding": {"appearance": 120}, "joints": {"joints": True}}
    with Machines(["mapper", *cases], scratch) as machines:
        machines.start("mapper", "live", "--listen", "0.0.0.0", "--out", scratch / "map", "--port", 0)
        for name, options in cases.items():
            io.write_sightings(crowd(name, 20, 60 * RATE_HZ, **options), scratch / f"{name}.parquet")
            machines.start(name, "node", scratch / f"{name}.parquet", "--connect", machines.addresses["mapper"])
        for name in cases:
            machines.wait_for(name, "Sending")
        for loss in (0.0, 0.2):
            machines.spoil(loss)
            time.sleep(3)
            before, start_s = [machines.traffic(name) for name in cases], time.monotonic()
            time.sleep(15)
            rates = (np.array([machines.traffic(name) for name in cases]) - before) / (time.monotonic() - start_s)
            for name, (sent, received) in zip(cases, rates / 1000, strict=True):
                print(f"{name:10} {loss:4.0%} loss: sends {sent:.1f} kB/s, receives {received:.1f}")


def _hundred_nodes(network, duration_s):
    frames = crowd("c", 25, 1)
    senders, transport, start_s = (
        [FrameEncoder({}) for _ in range(100)],
        Transport(network, (), is_mapper=False),
        time.time(),
    )
    for turn, due_s in enumerate(start_s + np.arange(0, duration_s, 1 / 100 / RATE_HZ)):
        time.sleep(max(due_s - time.time(), 0))
        seen = replace(frames, cameras=(f"c{turn % 100}",), frame_time_s=np.array([due_s]))
        transport.put(FRAMES, senders[turn % 100].messages([seen])[0])
    transport.close()


def feed(scratch, _):
    """All of the receiving process: QUIC, Zenoh, checking and decoding. One link carries all the nodes."""
    keys, address = make_keys(scratch, ["mapper", "nodes"]), "127.0.0.1:7479"
    swarm = Swarm(Network(keys[0], listen=address), birdsight.Mapper(), scratch)
    nodes = get_context("spawn").Process(target=_hundred_nodes, args=(Network(keys[1], connect=address), 20))
    nodes.start()
    while len(swarm.states()) < 100:
        swarm.take()
        time.sleep(0.005)
    frames, clocks = 0, (time.monotonic, time.process_time, time.thread_time)
    before = np.array([clock() for clock in clocks])
    while time.monotonic() < before[0] + 12:
        frames += sum(len(instant.frames) for instant in swarm.take())
        time.sleep(0.005)
    wall_s, process_s, decoding_s = [clock() for clock in clocks] - before
    nodes.join()
    swarm.close()
    print(f"{frames / wall_s:.0f} frames a second of 25 people, {swarm.malformed_messages} malformed")
    print(f"Of one core: {process_s / wall_s:.1%} in all, {decoding_s / wall_s:.1%} in checking and decoding")


def sent_and_received(sightings):
    parts = []
    for name in sightings.cameras:
        own = sightings.of_cameras([name])
        encoder = FrameEncoder({}, clock=lambda: 0.0)
        for time_s in own.frame_time_s:
            [payload] = encoder.messages([own.keep_frames(own.frame_time_s == time_s)])
            parts.append(
                single_frame(name, own.image_sizes[0], time_s, decode_columns(unpacked(payload, FrameMessage)))
            )
    return Sightings.concatenate(parts)


def rounding(scratch, arguments):
    accuracy, terrace = tracking_accuracy, tracking_accuracy.TERRACE
    exact = io.read_sightings(arguments.sightings) if arguments.sightings else birdsight.detect(terrace / "videos")
    shelf = accuracy.SHARED / "data" / "shelf"
    accuracy.scratch = scratch
    for title, carried in (("exact", lambda seen: seen), ("as sent", sent_and_received)):
        seen = carried(exact)
        tracks = birdsight.track(seen, terrace / "rig.json", online=True)
        accuracy.judge(f"terrace, online, true rig, {title}", terrace, tracks)
        result = birdsight.run(seen)
        accuracy.judge(f"terrace, hindsight, no rig, {title}", terrace, result.tracks, rig=result.rig)
        accuracy.terrace_sightings = lambda seen=seen: seen
        accuracy.picture_heading()
        tracks = birdsight.track(carried(io.read_sightings(shelf / "detections.csv")), shelf / "rig.json")
        accuracy.judge(f"shelf headings from joints, {title}", shelf, tracks, what="headings")


if __name__ == "__main__":
    rows = {job.__name__: job for job in (bandwidth, faults, feed, rounding)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("row", choices=rows)
    parser.add_argument("--sightings", type=Path, help="what an earlier run found in terrace's videos")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-rig", action="store_true", help="the mappers place the cameras themselves")
    parser.add_argument("--keep", type=Path, help="a new folder for the maps and logs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := arguments.keep or Path(temporary)).mkdir(exist_ok=True)
        rows[arguments.row](scratch, arguments)
