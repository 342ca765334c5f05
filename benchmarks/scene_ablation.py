"""The paper's Table 3: each of its three parts added to the dense baseline, with three seeds each.

    python benchmarks/scene_ablation.py FOLDER terrace|crowd default|paper [--steps N] [--jobs N] [--device cuda]

It learns the first part of the recording and tracks the rest, without appearance. Each feature pixel has one ray, as
published. The paper preset wants a GPU, and keeps the pictures' own size. FOLDER keeps the results.
"""

import argparse
import json
import multiprocessing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scene_setups import crowd_scene
from whole_runs import TERRACE

from birdsight import evaluation, io
from birdsight.mapper import Driver
from birdsight.methods.scfusion import training
from birdsight.methods.scfusion.labels import read_labelled
from birdsight.methods.scfusion.mapper import FAINTEST
from birdsight.methods.scfusion.peaks import peak_points
from birdsight.perception.runtime.inference import torch_device
from birdsight.settings import InputSettings

ROWS = {
    "Dense baseline": ({"sparse": False, "weighted": False}, 0.0),
    "+ sparse projection": ({"weighted": False}, 0.0),
    "+ density weights": ({}, 0.0),
    "+ consistency loss": ({}, 0.1),
}

SEEDS, METRICS = (0, 1, 2), ("MODA", "MODP", "IDF1")


@cache
def read(scene, split_s, preset, device):
    """The design, the settings, and the dataset before and after the split."""
    early, late = (read_labelled(scene, span) for span in (InputSettings(end=split_s), InputSettings(split_s)))
    design, settings = training.Design(early.input_size(), rays=1), training.TrainingSettings()
    if preset == "paper":
        size = tuple(side // 16 * 16 for side in early.footage["c0"].image_size)
        design, settings = replace(training.PUBLISHED, input_size=size), training.PUBLISHED_SETTINGS
    trunk = training.load_trunk(training.DEFAULT_SCENE_BACKBONE, design.last_blocks)
    parts = (training.read_dataset(each, design, trunk, settings.frozen, device, False) for each in (early, late))
    return design, settings, *parts


def measured(path, scene, split_s, asked, switches, beta, seed):
    if not path.exists():
        device, true = torch_device(asked.device), io.read_scene(scene)
        design, settings, early, late = read(scene, split_s, asked.preset, device)
        settings = replace(settings, steps=asked.steps or settings.steps, seed=seed, beta=beta)
        trainer = training.SceneTrainer(early, replace(design, **switches), settings, device)
        list(trainer.run(settings.steps))
        driver, steps, has_motion = Driver(), [], early.learnt.motion
        for sample in sorted(late.training + late.held_out, key=lambda each: each.labels.time_s):
            peaks = trainer.peaks(sample, FAINTEST * design.threshold)
            peaks["motion_m"] += 0.0 if has_motion and sample.before else np.nan
            steps.append(driver.step(sample.labels.time_s, peak_points(peaks, design.threshold)))
        where = {"area_m": true.area_m, "span_s": (split_s, np.inf), "positions": true.positions}
        path.write_text(json.dumps(evaluation.score_tracks(driver.hindsight(steps)[0].tracks(), true.truth, **where)))
    return [json.loads(path.read_text())[name] for name in METRICS]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scene", choices=("terrace", "crowd"))
    parser.add_argument("preset", choices=("default", "paper"))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="auto")
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    scene = (TERRACE, 101) if asked.scene == "terrace" else crowd_scene(asked.folder / "crowd")
    jobs = [
        (asked.folder / f"{asked.scene}-{asked.preset}-{row}-{seed}.json", *scene, asked, *parts, seed)
        for seed in SEEDS
        for row, parts in enumerate(ROWS.values())
    ]
    with multiprocessing.get_context("spawn").Pool(asked.jobs) as pool:
        scores = np.reshape(pool.starmap(measured, jobs, chunksize=1), (len(SEEDS), len(ROWS), -1)).swapaxes(0, 1)
    print(f"| {asked.scene}, {asked.preset} |", *(f"{name} |" for name in METRICS))
    for row, own in zip(ROWS, scores, strict=True):
        print(f"| {row} |", *(f"{each.mean():.1f} ± {each.std(ddof=1):.1f} |" for each in own.T))
