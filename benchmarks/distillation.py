"""The student beside the general detector and beside a nano YOLO: whole commands, with default settings.

    python benchmarks/distillation.py FOLDER JOB...

- terrace-hour, plaza-hour: the videos repeated, which no cache profits from. YOLO_PYTHON is for peer_yolo.py.
- 1080p-hour: 24 simulated seconds repeated, against decoding every frame.
- short: terrace, ufes and plaza as they are, against --no-distill or the checkout whose src is BASELINE.
- rate-7: plaza eight times, against --no-distill.
- small: simulated videos with people 40 to 100 pixels tall, against --no-distill.
- changes: terrace, in which the light halves, a camera turns, people enter a new third, or clothes change colour.
  Each is done twice: as one recording, and with the second half given to the student of the first.
- live: 16 cameras of 720p, played from files. For each half minute: the median rate and delay, and the worst 1 %.

FOLDER keeps the footage, and those runs of the general detector that are not timed.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from resource import RUSAGE_SELF, getrusage

import av
import cv2
import numpy as np
from whole_runs import SHARED, TERRACE, repeat, timed, warm_up

import birdsight
from birdsight import io
from birdsight.core import box_iou

sys.path.append(str(SHARED))
import score

PLAZA, UFES = SHARED / "data/plaza", SHARED / "data/ufes"
TURN = cv2.getRotationMatrix2D((400, 500), 3, 1)
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def run(videos, out, *options, **others):
    shutil.rmtree(out, ignore_errors=True)
    wall_s, cpu_s, peak_gb = timed("run", videos, "--out", out, *options, **QUIET, **others)
    shares = json.loads((out / "run.json").read_text()).get("detection", {}).values()
    sums = {key: sum(each[key] for each in shares) for key in next(iter(shares), ())}
    print(f"  {out.name}: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {peak_gb:.2f} GB; {sums}", flush=True)
    return wall_s, cpu_s, sums.get("student", 0) + sums.get("general_detector", 0)


def scores(scene, out, span=None):
    found = score.score_tracks(scene, out / "tracks.csv", out / "rig.json", span)
    return ", ".join(f"{key} {found[key]:.2f}" for key in ("MODA", "MODP", "recall", "IDF1"))


def looped(videos, folder, length_s, loops):
    if not folder.exists():
        folder.mkdir()
        for video in videos.iterdir():
            repeat([video] * loops, folder / video.name, length_s)
    return folder


def hour(scene, length_s, folder):
    videos = looped(scene / "videos", folder / f"{scene.name}-hour", length_s, round(3600 / length_s))
    _, cpu_s, pictures = run(videos, folder / f"{scene.name}-hour-run")
    peer = Path(__file__).with_name("peer_yolo.py"), folder / "yolo", "4", *(scene / "videos").iterdir()
    yolo = json.loads(subprocess.check_output([os.environ["YOLO_PYTHON"], *peer]).splitlines()[-1])
    each_ms = 1000 * cpu_s / pictures
    print(f"{scene.name}: {each_ms:.2f} ms a picture, {each_ms / yolo['ms']:.2f} of the peer's: {yolo}")


def simulated(folder, *arguments):
    if not folder.exists():
        timed("simulate", *arguments, "--videos", "--out", folder, **QUIET)
    return folder


def full_hd(folder):
    scene = simulated(folder / "1080p", "1080p", "--duration", 24)
    wall_s, cpu_s, _ = run(looped(scene / "videos", folder / "1080p-hour", 24, 150), folder / "1080p-hour-run")
    began = time.perf_counter(), time.process_time()
    for video in 3 * [*(scene / "videos").iterdir()]:
        with av.open(video) as container:
            container.streams.video[0].thread_type = "AUTO"
            sum(1 for _ in container.decode(video=0))
    decoding = 50 * np.subtract((time.perf_counter(), time.process_time()), began)
    print(f"1080p: {np.divide((wall_s, cpu_s), decoding).round(2)} times decoding's {decoding.round()} s and s of CPU")


def short(folder, scenes=(TERRACE, UFES, PLAZA)):
    source = os.environ.get("BASELINE")
    options, others = ((), {"env": os.environ | {"PYTHONPATH": source}}) if source else (("--no-distill",), {})
    timed("run", TERRACE / "videos", "--start", 100, "--end", 103, "--out", folder / "warm-baseline", **QUIET, **others)
    for scene in scenes:
        ours = run(scene / "videos", folder / scene.name)
        theirs = run(scene / "videos", folder / f"{scene.name}-baseline", *options, **others)
        print(f"{scene.name}: {theirs[0] / ours[0]:.2f}× as fast, and {theirs[1] / ours[1]:.2f}× in CPU time")
    print("terrace:", *(scores(TERRACE, folder / name) for name in ("terrace", "terrace-baseline")), sep="\n  ")


def rate_7(folder):
    videos = looped(PLAZA / "videos", folder / "plaza-8", 60, 8)
    ours, theirs = (run(videos, folder / f"rate-7{flag}", "--rate", 7, flag) for flag in ("--distill", "--no-distill"))
    print(f"rate 7: {theirs[0] / ours[0]:.2f}× as fast, and {theirs[1] / ours[1]:.2f}× in CPU time")


def small(folder):
    scene = simulated(folder / "small", "junction", "--duration", 90, "--seed", 7)
    for flag in ("--distill", "--no-distill"):
        if not (out := folder / f"small{flag}").exists() or flag == "--distill":
            run(scene / "videos", out, flag)
        seen = io.read_sightings(out / "sightings.parquet")
        heights = np.percentile(np.diff(seen.boxes[seen.score > 0.9, 1::2]), [10, 50, 90]).round()
        # The truth has more instants than a run looks at.
        (thinned := folder / "small-truth").mkdir(exist_ok=True)
        for name in ("rig.json", "scene.json"):
            shutil.copy(scene / name, thinned)
        truth, times_s = io.read_tracks(scene / "truth.csv"), seen.times_of(seen.cameras[0])
        io.write_tracks(truth[np.isin(truth.time_s.round(2), times_s.round(2))], thinned / "truth.csv")
        print(f"small {flag}: {scores(thinned, out)}; heights {heights}")


def changed(kind, picture, empty, is_after):
    if not is_after:
        return np.hstack([picture[:, :240], empty[:, 240:]]) if kind == "corner" else picture
    if kind == "corner":
        return picture
    if kind == "light":
        return picture // 2
    if kind == "turn":
        return cv2.warpAffine(picture, TURN, (360, 288), borderMode=cv2.BORDER_REPLICATE)
    darkness = (1 - picture.max(axis=2, keepdims=True) / 90).clip(0)  # dark clothes turn orange
    return (picture + np.minimum(2 * darkness, 1) * (210, 90, 0)).clip(0, 255).astype(np.uint8)


def changes(folder, halfway_s=100):
    """Recall is of the drawn boxes, on two cameras."""
    for kind in ("light", "turn", "corner", "colours"):
        drawn = io.read_sightings(TERRACE / "boxes_25fps.csv")
        if kind == "turn":
            middles = (drawn.boxes[:, :2] + drawn.boxes[:, 2:]) / 2
            drawn.boxes[:] += np.tile(middles @ TURN[:, :2].T + TURN[:, 2] - middles, 2)
        (videos := folder / kind).mkdir(exist_ok=True)
        for name in ("c0", "c1") if not any(videos.iterdir()) else ():
            frames = list(io.find_footage([(None, TERRACE / "videos")], None, "")[name].frames(io.Sampling()))
            io.write_video(
                videos / f"{name}.mp4",
                ((at, changed(kind, each, frames[0][1], at >= halfway_s)) for at, each in frames),
            )
        after, first = ("--start", halfway_s), folder / f"{kind}-first"
        (before := folder / f"{kind}-before").mkdir(exist_ok=True)
        for name, footage in io.find_footage([(None, videos)], None, "").items() if not any(before.iterdir()) else ():
            frames = list(footage.frames(io.Sampling(end_s=halfway_s)))  # twice, so that teaching pays
            io.write_video(before / f"{name}.mp4", ((at + k * halfway_s, each) for k in (0, 1) for at, each in frames))
        run(before, first)
        for label, options in {
            "whole": (),
            "later": (*after, "--student", first),
            "general": (*after, "--no-distill"),
        }.items():
            if not (out := folder / f"{kind}-{label}").exists() or label != "general":
                run(videos, out, *options)
            print(
                f"{kind}, {label}: recall {recall(io.read_sightings(out / 'sightings.parquet'), drawn, halfway_s):.1f}"
            )


def recall(seen, drawn, start_s):
    hits = []
    for name in seen.cameras:
        ours, theirs = seen.of_cameras([name]), drawn.of_cameras([name])
        for time_s in ours.frame_time_s[ours.frame_time_s >= start_s]:
            found = ours.boxes[(ours.time_s == time_s) & (ours.score >= 0.5)]
            hits += list(box_iou(theirs.boxes[abs(theirs.time_s - time_s) < 0.015], found).max(axis=1, initial=0) > 0.4)
    return 100 * np.mean(hits)


def live(folder, length_s=360):
    """Each of the four simulated cameras stands for four, with the true rig."""
    scene, short = simulated(folder / "1080p", "1080p", "--duration", 24), folder / "720p"
    if not short.exists():
        short.mkdir()
        for name, footage in io.find_footage([(None, scene / "videos")], None).items():
            frames = ((at, cv2.resize(each, (1280, 720))) for at, each in footage.frames(io.Sampling(30)))
            io.write_video(short / f"{name}.mp4", frames)
    videos, rig = looped(short, folder / "720p-looped", 24, 20), io.read_rig(scene / "rig.json")
    began_s, count = time.process_time(), sum(1 for _ in av.open(short / "c0.mp4").decode(video=0))
    allowed = os.cpu_count() * 24 / (time.process_time() - began_s)
    print(f"decoding alone allows {allowed:.0f} cameras of {count / 24:.0f} Hz")
    rig = replace(rig, cameras=tuple(replace(each, name=f"{each.name}-{k}") for each in rig.cameras for k in range(4)))
    inputs, states = {name: videos / f"{name[:-2]}.mp4" for name in rig.names}, []
    shutil.rmtree(folder / "live", ignore_errors=True)
    with birdsight.live_map(inputs, folder / "live", rig=rig, duration=length_s) as snapshots:
        began_s = last_s = time.monotonic()
        cpu_s = time.process_time()
        for snapshot in snapshots:
            states += [(each.rate_hz, each.delay_s) for each in snapshot.cameras if each.rate_hz]
            if (now_s := time.monotonic()) > last_s + 30 and states:
                (rate_hz, late_s), latest_s = np.median(states, axis=0), np.percentile(states, 99, axis=0)[1]
                cores = (time.process_time() - cpu_s) / (now_s - last_s)
                print(f"{now_s - began_s:.0f} s: {rate_hz:.1f} Hz, {late_s:.2f} s late ({latest_s:.2f}),", end=" ")
                print(f"{cores:.2f} cores, {getrusage(RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB", flush=True)
                states, last_s, cpu_s = [], now_s, time.process_time()


JOBS = {
    "live": live,
    "terrace-hour": partial(hour, TERRACE, 200.4),
    "plaza-hour": partial(hour, PLAZA, 60),
    "1080p-hour": full_hd,
    "short": short,
    "rate-7": rate_7,
    "small": small,
    "changes": changes,
}

if __name__ == "__main__":
    (kept := Path(sys.argv[1])).mkdir(exist_ok=True)
    warm_up(kept)
    for job in sys.argv[2:]:
        JOBS[job](kept)
