"""Scene models: accuracy, speed and the paper's ablation.

    python benchmarks/scene_models.py FOLDER [PART...] [--sightings FILE]

The parts are adapt, supervised, speed, int8, dropout, long, ablation-terrace, ablation-crowd, floor and paper; by
default all. FOLDER keeps models and results, and a result that is there is printed and not measured again.
--sightings gives the general detector's output for terrace, which otherwise takes minutes to make.
Terrace is learnt before 101 s and scored from 101 s. The ablation, the floor and the paper preset train for only a
few hundred steps, so that a CPU can do them. The recordings and their scorer are in ../shared.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scene_setups import crowd_scene, floor_scene, repeated_run
from whole_runs import MULTIVIEWX, SHARED, TERRACE, timed

from birdsight import evaluation, io, simulation
from birdsight.io.footage import find_footage
from birdsight.learning.scene.model import SceneModel
from birdsight.pipeline.scene.mapping import map_with_model
from birdsight.pipeline.settings import Reading

SPLIT_S = 101
VIDEOS = TERRACE / "videos"
ABLATION_STEPS, FLOOR_STEPS, PAPER_STEPS = 250, 500, 250
ABLATION = {
    "dense baseline": ({"sparse": False, "weighted": False}, 0.0),
    "+ sparse projection": ({"weighted": False}, 0.0),
    "+ density weights": ({}, 0.0),
    "+ consistency loss": ({}, 0.1),
}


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
    return map_with_model(SceneModel.load(OUT / model), footage, None, Reading(start), **options)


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
    """The general detector alone, on drawn pictures of terrace's size, is a lower bound on `run` without a model."""
    from birdsight.defaults import DEFAULT_DETECTOR
    from birdsight.perception import appearance, detector, observer, stacking

    def measure():
        seconds = []
        for start in (195, 195, SPLIT_S):  # the first warms the caches
            started = time.perf_counter()
            instants = len(mapped("adapted", start=start).sightings.times_of("c0"))
            seconds.append((time.perf_counter() - started, instants))
        (short_s, few), (whole_s, many) = seconds[1:]
        drawn = simulation.pictures(simulation.simulate("demo", duration_s=8), "c0")
        frames = [(time_s, detector.resized(picture, (360, 288))) for time_s, picture in drawn]
        general, size = detector.Detector(DEFAULT_DETECTOR), stacking.InputSize((352, 288), 2)
        for some in (frames[:4], frames):
            started = time.perf_counter()
            observer.observe("c0", (360, 288), some, general, size, appearance.describe)
        general_ms, each_ms = (
            4e3 * (time.perf_counter() - started) / len(frames),
            1e3 * (whole_s - short_s) / (many - few),
        )
        with_start = {"ms_with_start_up": 1e3 * whole_s / many}
        return {"ms": each_ms, **with_start, "general_ms": general_ms, "ratio": general_ms / each_ms}

    kept("speed", measure)


def int8():
    scored("adapted-map", "adapted", fit=True)
    scored("float32-map", "adapted", fit=True, int8=False)


def dropout():
    for camera in ("c0", "c1", "c2", "c3"):
        scored(f"without-{camera}", "adapted", fit=True, without=camera)


def long():
    """The number of steps does not depend on the footage, so one step shows all that does."""
    folder = repeated_run(OUT / "run", VIDEOS, OUT / "long", SPLIT_S, 10)
    for name, run, videos in (("once", OUT / "run", VIDEOS), ("tenfold", folder, folder / "videos")):
        command(f"reading-{name}", "adapt", run, "--videos", videos, "--steps", 1, "--out", OUT / f"model-{name}")


def ablation(name, scene, split_s):
    """The default preset with one ray for each pixel, as published. Tracked without appearance."""
    from birdsight.fusion.peaks import find_peaks
    from birdsight.pipeline.scene import labelled, teaching
    from birdsight.recording import Views, track_peaks

    early, late = (labelled.read_labelled(scene, span) for span in (Reading(end=split_s), Reading(split_s)))
    design, true, read = teaching.Design(early.input_size(), rays=1), io.read_scene(scene), []

    def measure(switches, beta, seed):
        if not read:
            trunk = teaching.load_trunk(teaching.DEFAULT_SCENE_BACKBONE)
            read.extend(teaching.read_material(each, design, trunk, True, "cpu", False) for each in (early, late))
        course = teaching.Course(ABLATION_STEPS, seed, beta=beta)
        trainer = teaching.new_trainer(read[0], replace(design, **switches), course, "cpu")
        for step in range(course.steps):
            trainer.step(read[0].taught, step)
        tests = sorted(read[1].taught + read[1].held_out, key=lambda each: each.labels.time_s)
        found = [find_peaks(trainer.outputs(each), trainer.grid, design.threshold / 2) for each in tests]
        learnt = teaching.lessons.teachable(read[0].taught)
        for peaks in found:
            peaks["motion_m"] += 0.0 if learnt.motion else np.nan
        times_s, none = np.array([each.labels.time_s for each in tests]), np.empty(0, int)
        tracks = track_peaks(times_s, found, Views(none, none, none, none), design.threshold, online=False, area=None)
        span = {"area_m": true.area_m, "span_s": (split_s, np.inf), "positions": true.positions}
        scores = evaluation.score_tracks(tracks, true.truth, **span)
        return {key: scores[key] for key in ("MODA", "MODP", "IDF1", "MOTA")}

    runs = {
        (row, seed): kept(f"{name} {row} {seed}", lambda each=each, seed=seed: measure(*each, seed))
        for seed in range(3)
        for row, each in ABLATION.items()
    }
    for row in ABLATION:
        scores = np.array([list(runs[row, seed].values()) for seed in range(3)])
        print(f"| {row} |", *(f"{each.mean():.1f} ± {each.std(ddof=1):.1f} |" for each in scores.T))


def floor():
    scene, split_s = floor_scene(OUT / "floor")
    arguments = ("--end", split_s, "--steps", FLOOR_STEPS, "--out", OUT / "floor-model")
    command("floor-training", "train", "scfusion", scene, *arguments)

    def measure():
        mapped("floor-model", scene / "videos", start=split_s + 9)  # converts it
        started = time.perf_counter()
        result, true = mapped("floor-model", scene / "videos", start=split_s), io.read_scene(scene)
        rate = len(result.sightings.times_of("c0")) / (time.perf_counter() - started)
        scores = evaluation.score_tracks(result.tracks, true.truth, area_m=true.area_m, span_s=(split_s, np.inf))
        return {"instants_a_second": rate} | {key: scores[key] for key in ("MODA", "MODP", "IDF1")}

    kept("floor-map", measure)


def paper():
    """A check of the code. Without a GPU, the preset's sizes shrink, and only its switches stay."""
    import torch

    from birdsight.pipeline.scene import teaching

    def measure():
        steps = None
        if not torch.cuda.is_available():
            small = {"input_size": (256, 144), "neck_width": 32, "channels": 32, "cell_m": 0.25, "decoder_width": 24}
            teaching.PUBLISHED, steps = replace(teaching.PUBLISHED, **small), PAPER_STEPS
            teaching.PUBLISHED_COURSE = replace(teaching.PUBLISHED_COURSE, learning_rate=3e-3)  # for so few steps
        started, resume = time.perf_counter(), (OUT / "paper/checkpoint.safetensors").exists()
        fit = teaching.train_scfusion(MULTIVIEWX, OUT / "paper", preset="paper", steps=steps, resume=resume).agreement
        return {"MODA": fit.moda, "MODP": fit.modp, "wall_s": time.perf_counter() - started}

    kept("paper-fit", measure)


PARTS = {part.__name__: part for part in (adapt, supervised, speed, int8, dropout, long)} | {
    "ablation-terrace": lambda: ablation("terrace", TERRACE, SPLIT_S),
    "ablation-crowd": lambda: ablation("crowd", *crowd_scene(OUT / "crowd")),
    "floor": floor,
    "paper": paper,
}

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
