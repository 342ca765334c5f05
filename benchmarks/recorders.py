"""terrace cut into files as each recorder names and writes them, with gaps and one empty file.

    python benchmarks/recorders.py FOLDER [times] [map] [listing]

times: every frame's error, when files are cut on whole seconds and when they are cut at any frame. LAYOUTS=A,B
in the environment chooses some.
map: one layout's MODA with nothing given, against the same frames in one video for each camera.
listing: how long it takes to understand a week of Frigate's files from 8 cameras, open for 12 hours a day.

terrace is encoded once more so that any frame can start a file. All cuts are remuxed from that.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import av
import numpy as np
from whole_runs import SHARED, TERRACE, report

from birdsight import io

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from exporting import LAYOUTS, export, packets_of, remux

ZONE = "Europe/Berlin"
ZERO = datetime(2027, 1, 5, 9, 58, tzinfo=ZoneInfo(ZONE))
STRETCHES_S = (30, 60), (101, 140), (150, 200)
EMPTY = 1, 160  # the camera, and a time in its file that is empty
MAPPED = "Dahua .mp4"
FULL, SMALL = (360, 288), (80, 64)  # small pictures are enough to tell which frame has which time


def videos(folder, size=FULL):
    for number in range(4):
        if not (path := folder / f"{size[0]}px" / f"c{number}.mp4").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with av.open(str(TERRACE / "videos" / path.name)) as source, av.open(str(path), "w") as target:
                stream = target.add_stream("libx264", 3, {"g": "1", "crf": "16", "preset": "veryfast"})
                stream.width, stream.height = size
                stream.time_base = stream.codec_context.time_base = source.streams.video[0].time_base
                for frame in source.decode(video=0):
                    target.mux(stream.encode(frame.reformat(*size)))
                target.mux(stream.encode())
        yield number, path, np.array([float(each[0]) for each in packets_of(path)[0]])


def cuts_s(number, times_s, on_seconds):
    """Files of about 10 s, cut at other times in each camera."""
    random, allowed_s = np.random.default_rng(200 + number), times_s[times_s % 1 == 0] if on_seconds else times_s
    for start_s, end_s in STRETCHES_S:
        aims_s = np.arange(start_s + 10, end_s - 5, 10) + random.uniform(-3, 3, len(range(start_s + 10, end_s - 5, 10)))
        aims_s = np.r_[start_s + (0 if on_seconds else random.uniform(0.1, 0.6)), aims_s]
        yield from pairwise([*allowed_s[np.searchsorted(allowed_s, aims_s)].tolist(), end_s])


def exported(folder, layout, on_seconds, size):
    """The export's folder, and each camera's true times."""
    out, true_s = folder / f"{size[0]}px-{'seconds' if on_seconds else 'frames'}" / layout, {}
    for number, video, times_s in videos(folder, size):
        for start_s, end_s in cuts_s(number, times_s, on_seconds):
            path, camera = export(out, layout, number + 1, video, start_s, end_s, ZERO)
            if number == EMPTY[0] and start_s <= EMPTY[1] < end_s:
                path.write_bytes(b"")
            else:
                true_s.setdefault(camera, []).extend(times_s[(times_s >= start_s) & (times_s < end_s)])
    return out, true_s


def times(folder):
    print(f"{'':18} cameras; frames lost, and the mean and largest error in s: cut on seconds | cut at any frame")
    wholes = io.find_footage([(None, video) for _, video, _ in videos(folder, SMALL)], None).values()
    shown = [{hash(each.tobytes()): s for s, each in whole.frames(io.Sampling())} for whole in wholes]
    for layout in os.environ["LAYOUTS"].split(",") if "LAYOUTS" in os.environ else LAYOUTS:
        cells = []
        for on_seconds in (True, False):
            out, true_s = exported(folder, layout, on_seconds, SMALL)
            cameras, errors_s, lost = io.find_footage([(None, out)], None, (), ZONE), [], 0
            assert list(cameras) == list(true_s), list(cameras)
            for own, (name, footage) in zip(shown, cameras.items(), strict=True):
                late_s = [s - ZERO.timestamp() - own[hash(each.tobytes())] for s, each in footage.frames(io.Sampling())]
                errors_s, lost = errors_s + late_s, lost + len(true_s[name]) - len(late_s)
            cells.append(f"{len(cameras)}; {lost:2d} {np.abs(errors_s).mean():.3f} {np.abs(errors_s).max():.3f}")
        print(f"{layout:18} {' | '.join(cells)}", flush=True)


def mapped(folder):
    out, true_s = exported(folder, MAPPED, True, FULL)
    (uncut := folder / "uncut").mkdir(exist_ok=True)
    for (_, video, _), (name, own_s) in zip(videos(folder), true_s.items(), strict=True):
        with av.open(str(video)) as source, av.open(str(uncut / f"{name}.mp4"), "w") as target:
            copy = target.add_stream_from_template(stream := source.streams.video[0])
            for packet in source.demux(stream):
                if packet.size and float(packet.pts * stream.time_base) in own_s:
                    packet.stream = copy
                    target.mux(packet)
    for title, inputs, zero_s in (("cut", out, ZERO.timestamp()), ("uncut", uncut, 0)):
        report(
            sum(np.diff(STRETCHES_S)[:, 0]), "run", inputs, "--timezone", ZONE, "--out", run := folder / f"{title}-run"
        )
        tracks, rig = io.read_tracks(run / "tracks.csv"), io.read_rig(run / "rig.json")
        io.write_tracks(replace(tracks, time_s=(tracks.time_s - zero_s).round(4)), run / "from-zero.csv")
        cameras = (replace(camera, name=f"c{number}") for number, camera in enumerate(rig.cameras))
        io.write_rig(replace(rig, cameras=tuple(cameras), links=()), run / "renamed.json")
        for span_s in STRETCHES_S[1:]:  # the first is not labelled for scoring
            words = "tracks", TERRACE, run / "from-zero.csv", "--fit", run / "renamed.json", "--span", *span_s
            scores = subprocess.check_output([sys.executable, SHARED / "score.py", *map(str, words)])
            print(title, span_s, json.loads(scores), flush=True)


def listing(folder):
    _, video, _ = next(videos(folder, SMALL))
    out, count = folder / "frigate" / "recordings", 0
    for camera, day, hour in np.ndindex(8, 7, 12):
        (own := out / f"{ZERO.astimezone(UTC) + timedelta(day, hours=hour):%F/%H}" / f"camera_{camera}").mkdir(
            parents=True, exist_ok=True
        )
        if not (first := own / "00.00.mp4").exists():
            remux(video, first, 10, 20)
            for second in range(10, 3600, 10):
                os.link(first, own / f"{second // 60:02d}.{second % 60:02d}.mp4")
        count += 360
    started = time.process_time()
    cameras = io.find_footage([(None, out)], None, (), ZONE, summarises=True)
    listed = time.process_time()
    next(cameras["camera_0"].frames(io.Sampling(None, ZERO.timestamp() + 3 * 86_400 + 5000)))
    print(f"{count:,} files: {listed - started:.1f} s of CPU, and {time.process_time() - listed:.2f} s for a jump")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for word in sys.argv[2:] or ("times", "map", "listing"):
        {"times": times, "map": mapped, "listing": listing}[word](Path(sys.argv[1]))
