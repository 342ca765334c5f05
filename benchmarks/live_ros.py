"""Three robots and no fixed camera, live over ROS 2 as boxes: how well they are placed, and how late the map is.

python benchmarks/live_ros.py [FIRST_SEED [COUNT]]   # 200 and 10 by default; about three minutes

Each seed of ../shared/cases' `robots` is published in real time, in a domain of its own on loopback, to a `birdsight
live --ros` with no other option. The lenses and mounts come from camera_info and tf_static. All seeds run side by side.

../shared/score.py scores two sets of poses: those in the map's folder, and those that a robot would work out from its
odometry and the corrections on tf. It does so from the first meeting on, which is when the robots have all been
linked by seeing two people in common at one instant. The share placed is also given from the start, and from when the
map first joins two robots. Lateness is from a frame's stamp until its people have come back.
"""

import csv
import multiprocessing
import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from itertools import combinations
from pathlib import Path

import numpy as np

from birdsight import Mapper, io
from birdsight.io.streams.ros.dds import Channel, Participant
from birdsight.io.streams.ros.messages import DETECTIONS, TF, parsed
from birdsight.io.streams.ros.node import PEOPLE_OUT
from birdsight.settings import RosSettings

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT.parent / "shared/cases")]
import scenes  # noqa: E402
from bagging import OPTICAL, body  # noqa: E402
from talking import Talker, free_domain  # noqa: E402

SCORE = runpy.run_path(str(ROOT.parent / "shared/score.py"))["score_cameras"]
ODOMETRY_HZ, FRAME_HZ, AHEAD_M = 8, 4, 0.2  # the camera is this far ahead of its robot's middle
MADE_S = 1000  # the time 0 of the stamps as they are made. They are moved to the present when they are sent
LEAD_S, ALLOWED_S = 3.0, 0.3  # of empty frames, for the topics to be found; and until a correction has to be there
HEADINGS = """\
        in all   from the join   from the meeting: in the folder      by tf                         late, s
seed    placed      s   placed        s  placed     m   deg  <1 m     placed     m   deg  <1 m     median   95 %   most
"""


class Fleet(Talker):
    def __init__(self, seed, phase_s, domain, folder, stack):
        super().__init__(self.sent, MADE_S + phase_s)
        self.phase_s = phase_s  # so that the maps do not all work at one moment
        self.seed, self.folder, rng = seed, folder, np.random.default_rng(seed)
        scenes.write_scene(scenes.robots(rng), rng, folder)
        self.seen, self.rig = io.read_sightings(folder / "detections.csv"), io.read_rig(folder / "given.json")
        self.wheels = io.read_odometry(folder / "odometry.csv")
        self.late_s, self.corrections = {}, defaultdict(list)
        self.participant = stack.enter_context(closing(Participant(RosSettings(ros_domain=domain), b"robots=1;")))
        outputs = PEOPLE_OUT, *(Channel(f"/{name}/tf", TF) for name in self.rig.names)
        self.participant.subscribe(dict.fromkeys(outputs, 100), defaultdict(str))
        command = (
            sys.executable,
            "-m",
            "birdsight",
            "live",
            "--ros-domain",
            domain,
            "--port",
            0,
            "--out",
            folder / "map",
        )
        log = stack.enter_context((folder / "log").open("w"))
        self.map = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=log, stderr=log))
        stack.callback(self.map.terminate)

    def messages(self):
        """Each with its time. They are made beforehand, so that this process takes little from the maps."""
        self.outbox, end_s = [], self.seen.frame_time_s.max()
        for camera in self.rig.cameras:
            name, lens, frame = camera.name, camera.lens, f"{camera.name}/optical"
            self.time_s, own = -LEAD_S, self.seen.of_cameras([name])
            mounted = body(AHEAD_M, 0, camera.mount.height_m) @ OPTICAL
            self.link(f"{name}/base_footprint", frame, mounted, topic=f"/{name}/tf_static")
            times_s = np.arange(-LEAD_S * ODOMETRY_HZ, end_s * ODOMETRY_HZ + 1) / ODOMETRY_HZ
            for time_s, (x_m, y_m, heading_deg) in zip(times_s, self.odometry_at(name, times_s), strict=True):
                self.time_s, base = time_s, body(x_m, y_m, 0, heading_deg) @ body(-AHEAD_M)
                self.odometry(f"/{name}/odom", time_s, base, f"{name}/base_footprint", f"{name}/odom")
                if time_s * FRAME_HZ % 1 == 0:
                    rows, matrix = own.time_s == time_s, [lens.fx, 0, lens.cx, 0, lens.fy, lens.cy, 0, 0, 1]
                    self.info(f"/{name}/camera_info", time_s, camera.image_size, matrix, frame=frame)
                    self.boxes(f"/{name}/detections", time_s, own.boxes[rows], "person", own.score[rows], frame=frame)
        return self.outbox

    def sent(self, topic, kind, content):
        channel = Channel(topic, kind, reliable=kind != DETECTIONS, latched=kind == TF)
        self.participant.advertise(channel, 10, "")
        self.outbox.append((self.time_s + self.phase_s, channel, content))

    def odometry_at(self, name, times_s):
        return io.poses_at(self.wheels.rows[self.wheels.camera == name], times_s.clip(0))

    def listen(self, zero_s):
        for sample in self.participant.take():
            if sample.kind == TF:
                self.corrections[sample.topic].append((time.time() - zero_s, sample.content))
            else:
                seconds, nanoseconds = np.frombuffer(sample.content, "<i4", 2, 4).tolist()
                self.late_s.setdefault(stamp_s := seconds + nanoseconds / 1e9 - zero_s, time.time() - zero_s - stamp_s)

    def poses_in_folder(self, zero_s):
        rows = (row for path in sorted(self.folder.glob("map/cameras/*.csv")) for row in csv.DictReader(path.open()))
        return {
            (round((float(row["time_s"]) - zero_s) * FRAME_HZ) / FRAME_HZ, row["camera"].split("/")[0]): (
                row["x_m"],
                row["y_m"],
                row["heading_deg"],
            )
            for row in rows
        }

    def poses_by_tf(self):
        """With the newest correction that came within the allowed time after each frame."""
        poses = {}
        for arrived_s, content in sorted(each for heard in self.corrections.values() for each in heard):
            for each in parsed(content, TF).transforms:
                name, place, turn = (
                    each.child_frame_id.split("/")[0],
                    each.transform.translation,
                    each.transform.rotation,
                )
                correction = io.transform_of((place.x, place.y, np.degrees(2 * np.arctan2(turn.z, turn.w))))
                frames = np.arange(np.ceil((arrived_s - ALLOWED_S) * FRAME_HZ), arrived_s * FRAME_HZ)
                poses |= {(frame / FRAME_HZ, name): correction for frame in frames.tolist()}
        own = {
            name: dict(zip(self.seen.times_of(name), self.odometry_at(name, self.seen.times_of(name)), strict=True))
            for name in self.rig.names
        }
        return {
            (time_s, name): io.pose_of(correction @ io.transform_of(own[name][time_s]))
            for (time_s, name), correction in poses.items()
            if time_s in own[name]
        }

    def first_meeting_s(self):
        people, linked = defaultdict(lambda: defaultdict(set)), set()
        for row in csv.DictReader((self.folder / "identities.csv").open()):
            people[float(row["time_s"])][row["camera"]].add(row["id"])
        for time_s, seen in sorted(people.items()):
            linked |= {pair for pair in combinations(self.rig.names, 2) if len(seen[pair[0]] & seen[pair[1]]) >= 2}
            if len(linked) >= 2:  # of three robots
                return time_s

    def scores(self, poses, start_s):
        """Every true instant is asked for, whether the map had it or not."""
        folder, header = self.folder / "scored", "time_s,camera,x_m,y_m,heading_deg"
        folder.mkdir(exist_ok=True)
        true = [row for row in list(csv.reader((self.folder / "cameras.csv").open()))[1:] if float(row[0]) >= start_s]
        scenes.write_table(folder / "cameras.csv", header, true)
        found = [(time_s, name, *poses.get((float(time_s), name), [""] * 3)) for time_s, name, *_ in true]
        scenes.write_table(folder / "found.csv", header, found)
        scores = SCORE(folder, folder / "found.csv")
        return [scores.get(name, np.nan) for name in ("placed_percent", "mean_m", "mean_deg", "within_1_m")]


def stamped(content, kind, by_s):
    """Only the message's own stamp counts, which is its first field."""
    seconds = int.from_bytes(content[4:8], "little") + by_s
    return content if kind == TF else content[:4] + seconds.to_bytes(4, "little") + content[8:]


def warm_up(folder):
    """The very first map of moving cameras compiles their code."""
    scenes.write_scene(scenes.robots(rng := np.random.default_rng(0)), rng, folder)
    seen = io.read_odometry(folder / "odometry.csv").added_to(io.read_sightings(folder / "detections.csv"))
    mapper = Mapper(io.read_rig(folder / "given.json"), moving="all")
    for time_s in range(30):
        mapper.update(seen.between(time_s, time_s + 1))


def play(seed, phase_s, domain, folder):
    """In a process of its own: one sender for all seeds would fall behind. Gives a row, the latenesses and the cost."""
    with ExitStack() as stack:
        fleet = Fleet(seed, phase_s, domain, folder, stack)
        messages = sorted(fleet.messages(), key=lambda each: each[0])
        while not fleet.late_s:  # a running map publishes every second
            time.sleep(0.2)
            assert fleet.map.poll() is None, (fleet.folder / "log").read_text()
            fleet.listen(0.0)
        all_ready.wait(600)
        zero_s = int(time.time() + LEAD_S + 2)
        for time_s, channel, content in [*messages, (messages[-1][0] + 1, None, None)]:
            while (early_s := zero_s + time_s - time.time()) > 0:
                time.sleep(min(early_s, 0.01))
                fleet.listen(zero_s + phase_s)
            if channel:
                fleet.participant.publish(channel, stamped(content, channel.kind, zero_s - MADE_S))
        load = os.getloadavg()[0]
        all_ready.wait(600)
    met_s, poses = fleet.first_meeting_s(), fleet.poses_in_folder(zero_s + phase_s)
    lates_s = [late_s for time_s, late_s in fleet.late_s.items() if -0.1 < time_s < messages[-1][0]]
    placed = Counter(time_s for (time_s, _), pose in poses.items() if pose[0])
    joined_s = min((time_s for time_s, count in placed.items() if count > 1), default=0.0)
    shares = fleet.scores(poses, 0)[0], joined_s, fleet.scores(poses, joined_s)[0]
    scores = *fleet.scores(poses, met_s), *fleet.scores(fleet.poses_by_tf(), met_s)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (*shares, met_s, *scores), lates_s, used.ru_utime + used.ru_stime, load


def main(first=200, count=10):
    global all_ready
    context, domains = multiprocessing.get_context("fork"), set()
    all_ready, seeds = context.Barrier(count), range(first, first + count)
    while len(domains) < count:
        domains.add(free_domain())
    with tempfile.TemporaryDirectory() as scratch:
        warm_up(Path(scratch, "first"))
        jobs = [(seed, n / count / FRAME_HZ, domains.pop(), Path(scratch, str(n))) for n, seed in enumerate(seeds)]
        with context.Pool(count) as pool:
            rows, lates_s, cpu_s, loads = zip(*pool.starmap(play, jobs, 1), strict=True)
    print(HEADINGS, end="")
    for seed, row, own_s in zip(seeds, rows, lates_s, strict=True):
        show(seed, (*row, *np.percentile(own_s, [50, 95, 100])))
    lates_s = np.concatenate(lates_s)
    show("mean", (*np.nanmean(rows, axis=0), *np.percentile(lates_s, [50, 95, 100])))
    print(f"{100 * np.mean(lates_s < ALLOWED_S):.1f} % of {len(lates_s)} instants are under {ALLOWED_S} s late.")
    print(f"Each map took {np.mean(cpu_s):.0f} CPU seconds, with its start.", end=" ")
    print(f"The load was {np.mean(loads):.1f} on {os.cpu_count()} cores.")


def show(seed, row):
    poses = "{:8.1f}{:6.2f}{:6.1f}{:6.1f}   "
    print(f"{seed:4}" + ("{:10.1f}{:7.1f}{:9.1f}{:9.1f}" + 2 * poses + "{:8.3f}{:7.3f}{:7.3f}").format(*row))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
