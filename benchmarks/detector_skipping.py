"""What footage costs in which little happens. Both have sensor noise and a burnt-in clock, as security cameras' has.

    python benchmarks/detector_skipping.py tenth FOLDER
    python benchmarks/detector_skipping.py 1080p FOLDER [MINUTES]

tenth: terrace's four cameras, showing its people from 110 to 125 s and its empty first seconds for the other 135 s.
`run` is timed against itself when it detects every sampled frame.

1080p: four videos at 25 frames a second, an hour long by default, made by repeating encoded clips of MultiviewX's
pictures. A crowd moves for the first 10 s and stands still for 40 s, and the rest is empty. `detect` is timed against
bare decoding.
"""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
from whole_runs import MULTIVIEWX, TERRACE, judge, repeat

from birdsight import io
from birdsight.io.footage import Sampling, find_footage

BUSY_S, EMPTY_UNTIL_S, LENGTH_S = (110, 125), 2.0, 150
CLIP_S, RATE_HZ, NOISE_LEVELS = 10, 25, 3
COMMAND = "from birdsight.cli import main; main()"
EVERY_FRAME = "from birdsight.perception import MotionGate; MotionGate.has_changed = lambda *_: True; "


def cpu_s(code, *arguments):
    process = subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def with_clock(picture, time_s):
    scale, text = len(picture) / 700, time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time_s))
    place = round(20 * scale), round(45 * scale)
    for colour, weight in (((0, 0, 0), 5), ((255, 255, 255), 2)):
        picture = cv2.putText(
            picture.copy(), text, place, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, round(weight * scale)
        )
    return picture


def tenth(folder):
    random = np.random.default_rng(0)
    for name, video in find_footage([(None, TERRACE / "videos")], None).items():
        if not (path := folder / "videos" / f"{name}.mp4").exists():
            empty = itertools.cycle([picture for _, picture in video.frames(Sampling(end_s=EMPTY_UNTIL_S))])

            def shown(time_s, picture, empty=empty):
                if not BUSY_S[0] <= time_s < BUSY_S[1]:
                    picture = (
                        (next(empty) + random.normal(0, NOISE_LEVELS, picture.shape)).clip(0, 255).astype(np.uint8)
                    )
                return time_s, with_clock(picture, time_s)

            io.write_video(path, itertools.starmap(shown, video.frames(Sampling(end_s=LENGTH_S))))
    spent_s = []
    for title, change in {"default": "", "every-frame": EVERY_FRAME}.items():
        out = folder / title
        spent_s.append(cpu_s(change + COMMAND, "run", folder / "videos", "--rig", TERRACE / "rig.json", "--out", out))
        times_s = io.read_tracks(out / "tracks.csv").time_s
        ghosts = np.count_nonzero((times_s < BUSY_S[0] - 1) | (times_s > BUSY_S[1] + 1))
        print(f"{title}: {spent_s[-1]:.0f} s of CPU, and {ghosts} rows of tracks while it is empty", flush=True)
        judge("tracks", TERRACE, out / "tracks.csv", "--span", *map(str, BUSY_S))
    print(f"{spent_s[1] / spent_s[0]:.1f}× faster")


def write_clip(path, pictures):
    noise = np.random.default_rng(0).normal(0, NOISE_LEVELS, (1620 + 251, 1920)).astype(np.int16)
    with av.open(path, "w") as clip:
        options = {"preset": "superfast", "g": "50", "bf": "0", "b": "4M"}
        stream = clip.add_stream("libx264", rate=RATE_HZ, width=1920, height=1080, options=options)
        for index in range(CLIP_S * RATE_HZ):
            picture = with_clock(pictures[index // 3 % len(pictures)], index / RATE_HZ)
            planes = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420) + noise[index * 97 % 251 :][:1620]
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(planes.clip(0, 255).astype(np.uint8), "yuv420p")))
        clip.mux(stream.encode())


def full_hd(folder, minutes=60):
    crowd = [cv2.imread(str(file)) for file in sorted((MULTIVIEWX / "Image_subsets/C1").iterdir())]
    for name, pictures in {
        "busy": crowd,
        "standing": crowd[:1],
        "empty": [np.median(crowd, axis=0).astype(np.uint8)],
    }.items():
        if not (folder / f"{name}.mp4").exists():
            write_clip(folder / f"{name}.mp4", pictures)
    clips, video = ["busy", *["standing"] * 4, *["empty"] * (round(float(minutes) * 6) - 5)], folder / "c0.mp4"
    repeat([folder / f"{name}.mp4" for name in clips], video, CLIP_S)
    decode = f"import av; all(av.open({str(video)!r}).decode(video=0))"
    bare_s, inputs = 4 * cpu_s(decode), [f"c{index}={video}" for index in range(4)]
    own_s = cpu_s(COMMAND, "detect", *inputs, "--out", folder / "sightings.parquet")
    seen = io.read_sightings(folder / "sightings.parquet")
    looks = np.count_nonzero(np.diff(np.bincount(seen.frame, seen.boxes[:, 0], len(seen.frame_time_s))))
    print(f"{minutes} minutes: {own_s:.0f} s of CPU, {own_s / bare_s:.2f}× the {bare_s:.0f} s of bare decoding")
    standing = seen.between(CLIP_S, 5 * CLIP_S)
    counts = np.bincount(standing.frame, standing.score > 0.8, len(standing.frame_time_s))
    print(f"The boxes change {looks} times. While the crowd stands, each frame has {counts.min():g}–{counts.max():g}.")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    {"tenth": tenth, "1080p": full_hd}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
