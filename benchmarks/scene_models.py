"""Scene models on two cores: accuracy and speed.

    python benchmarks/scene_models.py FOLDER [PART...] [--sightings FILE]

The parts are adapt, supervised, speed, int8, dropout, long, floor and floor_speed; by default all. FOLDER keeps
models and results, and a result that is there is printed and not measured again. --sightings gives the general
detector's output for terrace, which otherwise takes minutes to make.
Terrace is learnt before 101 s and scored from 101 s.
The recordings and their scorer are in ../shared.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from scene_setups import floor_scene, repeated_run
from whole_runs import SHARED, TERRACE, timed

import birdsight
from birdsight import evaluation, io
from birdsight.io.footage import find_footage
from birdsight.methods.scfusion.mapper import map_with_model
from birdsight.methods.scfusion.model import SceneModel
from birdsight.settings import InputSettings

SPLIT_S = 101
VIDEOS = TERRACE / "videos"
FLOOR_STEPS = 600  # of the default 1600, which take too long at this size


def kept(name, measure):
    path = OUT / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(measure()))
    result = json.loads(path.read_text())
    print(name, {key: round(value, 2) for key, value in result.items()}, flush=True)
    return result


def command(name, *arguments):
    return kept(name, lambda: dict(zip(("wall_s", "cpu_s", "peak_gb"), timed(*arguments), strict=True)))


def judged(scene, run, fit=False):
    words = [sys.executable, SHARED / "score.py", "tracks", scene, run / "tracks.csv"]
    return json.loads(subprocess.check_output([*words, *(["--fit", run / "rig.json"] if fit else [])]))


def mapped(model, videos=VIDEOS, start=SPLIT_S, without=None, **options):
    """What `run --model` does, except that a model that is found unfit is an error."""
    footage = {name: each for name, each in find_footage([(None, videos)], None).items() if name != without}
    return map_with_model(SceneModel.load(OUT / model), footage, None, InputSettings(start), **options)


def scored(name, model, fit, **options):
    def measure():
        result = mapped(model, **options)
        result.save(OUT / name)
        true = io.read_scene(TERRACE)
        rigs = (result.rig, true.rig) if fit else None
        facing = evaluation.score_headings(result.tracks, true.truth, span_s=(SPLIT_S, np.inf), fit=rigs)
        return judged(TERRACE, OUT / name, fit) | {"heading_deg": facing["mean_deg"]}

    return kept(name, measure)


def adapt():
    if not SIGHTINGS.exists():
        timed("detect", VIDEOS, "--out", SIGHTINGS)
    command("first-run", "run", SIGHTINGS, "--end", SPLIT_S, "--out", OUT / "run")
    command("adapting", "adapt", OUT / "run", "--videos", VIDEOS, "--out", OUT / "adapted")
    scored("adapted-map", "adapted", fit=True)
    command("later-run", "run", SIGHTINGS, "--start", SPLIT_S, "--rig", OUT / "run/rig.json", "--out", OUT / "alone")
    kept("run-alone", lambda: judged(TERRACE, OUT / "alone", fit=True))


def supervised():
    command("training", "train", "scfusion", TERRACE, "--end", SPLIT_S, "--out", OUT / "supervised")
    scored("supervised-map", "supervised", fit=False)


def speed():
    """Through `birdsight.run`. An instant's cost is that of a long stretch less that of a short one."""

    def cost_ms(end_s, **options):
        seconds = []
        for end in (SPLIT_S + 2, SPLIT_S + 2, end_s):  # the first warms the caches
            started = time.perf_counter()
            result = birdsight.run(VIDEOS, start=SPLIT_S, end=end, **options)
            seconds.append((time.perf_counter() - started, len(result.sightings.times_of("c0"))))
            assert "model_not_used" not in result.about
        (short_s, few), (whole_s, many) = seconds[1:]
        return 1e3 * (whole_s - short_s) / (many - few), 1e3 * whole_s / many

    def measure():
        each_ms, with_start_up_ms = cost_ms(None, model=OUT / "adapted")
        general_ms = cost_ms(SPLIT_S + 30, rig=OUT / "run/rig.json")[0]
        return {"ms": each_ms, "with_start_up": with_start_up_ms, "general": general_ms, "ratio": general_ms / each_ms}

    kept("speed", measure)


def int8():
    scored("adapted-map", "adapted", fit=True)
    scored("float32-map", "adapted", fit=True, int8=False)


def dropout():
    for camera in ("c0", "c1", "c2", "c3"):
        scored(f"without-{camera}", "adapted", fit=True, without=camera)


def long():
    """All of terrace, five times over."""
    command("whole-run", "run", SIGHTINGS, "--out", OUT / "whole")
    folder = repeated_run(OUT / "whole", VIDEOS, OUT / "long", 202, 5)
    command("adapting-tenfold", "adapt", folder, "--videos", folder / "videos", "--out", OUT / "adapted-tenfold")


def floor():
    scene, split_s = floor_scene(OUT / "floor")
    arguments = ("--end", split_s, "--steps", FLOOR_STEPS, "--out", OUT / "floor-model")
    command("floor-training", "train", "scfusion", scene, *arguments)

    def measure():
        result, true = mapped("floor-model", scene / "videos", start=split_s), io.read_scene(scene)
        scores = evaluation.score_tracks(result.tracks, true.truth, area_m=true.area_m, span_s=(split_s, np.inf))
        return {key: scores[key] for key in ("MODA", "MODP", "IDF1")}

    kept("floor-map", measure)


def floor_speed():
    """Over the whole recording, start-up included."""

    def measure():
        started = time.perf_counter()
        result = mapped("floor-model", floor_scene(OUT / "floor")[0] / "videos", start=None)
        return {"instants_a_second": len(result.sightings.times_of("c0")) / (time.perf_counter() - started)}

    kept("floor-speed", measure)


PARTS = {part.__name__: part for part in (adapt, supervised, speed, int8, dropout, long, floor, floor_speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--sightings", type=Path)
    asked = parser.parse_args()
    OUT, SIGHTINGS = asked.folder, asked.sightings or asked.folder / "terrace.parquet"
    OUT.mkdir(parents=True, exist_ok=True)
    for part in asked.parts:
        PARTS[part]()
