"""Records what the commands give on real and simulated scenes, so that a change can be shown to keep it.

    python benchmarks/regression.py record FOLDER [GROUP...]   # with the code as it is; all groups by default
    python benchmarks/regression.py compare BEFORE AFTER       # which outputs are identical, and the scores

The groups are `given` (tracking with true rigs), `real`, `few` (10 simulated scenes), `many` (40 more), `moving` and
`footage`. It uses only what the manual shows, so it runs on any commit.
"""

import hashlib
import json
import logging
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import birdsight
from birdsight import evaluation, io
from birdsight.simulation import simulate

SHARED = Path(__file__).resolve().parents[2] / "shared"
PRESETS = ("demo", "room", "junction", "phones", "standing", "children", "corridor", "robots", "1080p", "hall")
BOXES = {"terrace": "detections.csv", "wildtrack": "detections_0-144s.csv", "shelf": "detections.csv"}


def judged(*arguments):
    command = [sys.executable, SHARED / "score.py", *arguments]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def real(name, out, **options):
    scene = SHARED / "data" / name
    birdsight.run(scene / BOXES.get(name, "videos"), out=out, **options)
    scores = {} if "rig" in options else judged("rig", scene, out / "rig.json")
    fit = [] if "rig" in options else ["--fit", out / "rig.json"]
    if name == "shelf" and not fit:
        return judged("headings", scene, out / "tracks.csv")
    span = ["--span", "0", "144"] if name == "wildtrack" else []
    return scores | (
        judged("tracks", scene, out / "tracks.csv", *fit, *span) if name in ("terrace", "wildtrack") else {}
    )


def points(name, file, out):
    io.write_tracks(birdsight.track(SHARED / "data" / name / file), out / "tracks.csv")
    return judged("tracks", SHARED / "data" / name, out / "tracks.csv")


def simulated(preset, seed, out, given=False):
    scene = simulate(preset, seed, duration_s=30, **({"cameras": 8} if preset == "hall" else {}))
    result = birdsight.run(scene.sightings, rig=scene.rig if given else None, out=out)
    fit = None if given else (result.rig, scene.rig)
    scores = {} if given else evaluation.score_rig(result.rig, scene.rig)
    return scores | evaluation.score_tracks(result.tracks, scene.truth, area_m=scene.area_m, fit=fit)


def moving(seed, out, odometry):
    commands = [
        f"simulate swarm --seed {seed} --duration 20 --out {out}/scene",
        f"run {out}/scene/detections.csv --rig {out}/scene/rig.json --moving all --out {out}"
        + f" --odometry {out}/scene/odometry.csv" * odometry,
    ]
    for command in commands:
        subprocess.run([sys.executable, "-m", "birdsight", *command.split()], capture_output=True)
    return judged("cameras", out / "scene", out / "cameras.csv")


def cases(group):
    if group == "given":
        for name, online in (("terrace", False), ("terrace", True), ("shelf", False), ("wildtrack", False)):
            rig = SHARED / "data" / name / "rig.json"
            yield name + "-online" * online, partial(real, name, rig=rig, online=online)
        yield "mvdet", partial(points, "wildtrack", "points_mvdet.csv")
        yield "tracktacular", partial(points, "multiviewx", "points_tracktacular.csv")
        yield from ((preset, partial(simulated, preset, 2000, given=True)) for preset in PRESETS[:8])
    elif group in ("real", "footage"):
        yield from ((name, partial(real, name)) for name in (BOXES if group == "real" else ["ufes"]))
    elif group == "moving":
        yield from ((f"swarm-{seed}", partial(moving, seed, odometry=seed % 2)) for seed in range(2000, 2006))
    else:
        seeds = {"few": [2000], "many": range(2001, 2005)}[group]
        yield from ((f"{each}-{seed}", partial(simulated, each, seed)) for each in PRESETS for seed in seeds)


def record(folder, *groups):
    logging.disable(logging.WARNING)
    for group in groups or ("given", "real", "few", "many", "moving", "footage"):
        found = {}
        for name, case in cases(group):
            out, began_s = Path(folder, group, f"{name}-{time.time_ns()}"), time.process_time()
            scores = case(out) | {"cpu_s": time.process_time() - began_s}
            content = b"".join(file.read_bytes() for file in (out / "rig.json", out / "tracks.csv") if file.exists())
            found[name] = {"digest": hashlib.sha256(content).hexdigest(), "scores": scores}
        Path(folder, f"{group}.json").write_text(json.dumps(found, default=float))


def compare(before, after):
    shown = "placed", "layout_m", "heading_deg", "MODA", "IDF1", "mean_deg", "mean_m", "placed_percent", "cpu_s"
    for file in sorted(Path(after).glob("*.json")):
        old, new = (json.loads(each.read_text()) for each in (Path(before, file.name), file))
        print(f"{file.stem}: {sum(old[name]['digest'] == new[name]['digest'] for name in new)} of {len(new)} the same")
        for names in [[name] for name in new if name.split("-")[0] in BOXES or name == "ufes"] + [list(new)]:
            keys = [key for key in shown if any(key in new[name]["scores"] for name in names)]
            means = [
                [np.nanmean([run[n]["scores"].get(key, np.nan) for n in names]) for run in (old, new)] for key in keys
            ]
            row = ", ".join(f"{key} {was:.3f} → {now:.3f}" for key, (was, now) in zip(keys, means, strict=True))
            print(f"  {names[0] if len(names) == 1 else 'mean'}: {row}")


if __name__ == "__main__":
    {"record": record, "compare": compare}[sys.argv[1]](*sys.argv[2:])
