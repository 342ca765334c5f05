"""The paper's Table 3: its three parts added to the dense baseline one at a time, with three seeds each.

    python benchmarks/scene_ablation.py FOLDER terrace|crowd default|paper [--steps N...] [--seeds N] [--device cuda]

It learns the first part of the recording and is scored on the rest. As in the paper, MODA and MODP are those of the
network's peaks, and each feature pixel has one ray. MOTA and IDF1 are those of birdsight's tracker, without appearance.
The paper preset wants a GPU, and keeps the pictures' own size. FOLDER keeps each result as it ends, so a run that was
stopped goes on from there.

The learning rate falls to zero, so any training looks settled in its last steps. The test of convergence is whether
a much longer one scores the same: give both lengths.
"""

import argparse
import json
import time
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
FIRST_SEED, METRICS = 200, ("MODA", "MODP", "IDF1", "MOTA")
STEPS = {"default": (6400, 1600), "paper": (training.PUBLISHED_SETTINGS.steps,)}
SCORED_AT = (0.75, 0.875)  # shares of the steps, besides the end


@cache
def read(scene, split_s, preset, device):
    """The design, the settings, and a dataset that holds out all that is after the split. All trainings share it."""
    early, late = (read_labelled(scene, span) for span in (InputSettings(end=split_s), InputSettings(split_s)))
    design, settings = training.Design(early.input_size(), rays=1), training.TrainingSettings()
    if preset == "paper":
        size = tuple(side // 16 * 16 for side in early.footage["c0"].image_size)
        design, settings = replace(training.PUBLISHED, input_size=size), training.PUBLISHED_SETTINGS
    trunk = training.load_trunk(training.DEFAULT_SCENE_BACKBONE, design.last_blocks)
    parts = [training.read_dataset(each, design, trunk, settings.frozen, device, False) for each in (early, late)]
    early, late = (sorted(each.training + each.held_out, key=lambda sample: sample.labels.time_s) for each in parts)
    return design, settings, replace(parts[0], training=early, held_out=late)


def detected(trainer):
    found = trainer.validate()
    return {"MODA": found.moda, "MODP": found.modp}


def tracked(trainer, true, split_s):
    driver, steps, threshold, has_motion = Driver(), [], trainer.design.threshold, trainer.dataset.learnt.motion
    for sample in trainer.dataset.held_out:
        peaks = trainer.peaks(sample, FAINTEST * threshold)
        peaks["motion_m"] += 0.0 if has_motion and sample.before else np.nan
        steps.append(driver.step(sample.labels.time_s, peak_points(peaks, threshold)))
    tracks = driver.hindsight(steps)[0].tracks()
    scores = evaluation.score_tracks(tracks, true.truth, area_m=true.area_m, span_s=(split_s, np.inf))
    return {name: scores[name] for name in ("IDF1", "MOTA")}


def measured(asked, scene, split_s, steps, seed, row):
    path = asked.folder / f"{asked.scene}-{asked.preset}-{steps}-{seed}-{row}.json"
    if not path.exists():
        device, (switches, beta) = torch_device(asked.device), list(ROWS.values())[row]
        design, settings, dataset = read(scene, split_s, asked.preset, device)
        settings, started_s = replace(settings, steps=steps, seed=seed, beta=beta), time.process_time()
        trainer = training.SceneTrainer(dataset, replace(design, **switches), settings, device)
        scored_at = [round(share * steps) for share in SCORED_AT]
        earlier = [detected(trainer) for done in trainer.run(steps) if done in scored_at]
        result = detected(trainer) | tracked(trainer, io.read_scene(scene), split_s) | {"earlier": earlier}
        result |= {"loss": np.mean(trainer.losses[-steps // 10 :]), "cpu_s": time.process_time() - started_s}
        with io.atomic_file(path) as staged:
            staged.write_text(json.dumps(result))
    return json.loads(path.read_text())


def table(title, headings, rows):
    """Each row is (seeds, headings). It shows their mean and standard deviation."""
    print(f"\n| {title} |", *(f"{name} |" for name in headings))
    for name, own in rows.items():
        print(f"| {name} |", *(f"{each.mean():.1f} ± {each.std(ddof=1):.1f} |" for each in np.transpose(own)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scene", choices=("terrace", "crowd"))
    parser.add_argument("preset", choices=STEPS)
    parser.add_argument("--steps", type=int, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    scene, longest = (TERRACE, 101) if asked.scene == "terrace" else crowd_scene(asked.folder / "crowd"), None
    seeds = range(FIRST_SEED, FIRST_SEED + asked.seeds)
    for steps in sorted(asked.steps or STEPS[asked.preset], reverse=True):
        results = [[measured(asked, *scene, steps, seed, row) for row in range(len(ROWS))] for seed in seeds]
        by_row = list(zip(*results, strict=True))
        scores = np.array([[[each[name] for name in METRICS] for each in own] for own in by_row])
        table(f"{steps} steps", METRICS, dict(zip(ROWS, scores, strict=True)))
        gains = dict(zip(list(ROWS)[1:], np.diff(scores, axis=0), strict=True)) | {"All three": scores[-1] - scores[0]}
        table("Gain, seed by seed", METRICS, gains)
        curves = [[[at[name] for name in METRICS[:2] for at in (*r["earlier"], r)] for r in own] for own in by_row]
        headings = [f"{name} at {share:.1%}" for name in METRICS[:2] for share in (*SCORED_AT, 1)]
        table("The last steps", headings, dict(zip(ROWS, curves, strict=True)))
        if longest is not None:
            table("Gain of the longest training", METRICS, dict(zip(ROWS, longest - scores, strict=True)))
        longest = scores if longest is None else longest
