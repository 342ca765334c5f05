"""The graph-registration paper's method on terrace, taught by a run of the stretch before 101 s with the true rig.

    python benchmarks/paper_terrace.py FOLDER POSE_MODEL [commands] [orders] [ablations]

`commands` does as a user would, and the recordings' scorer judges the cameras from 101 s. The others repeat the paper's
Tables 2 and 3 on that stretch with three seeds, both with one pair for each edge, as published, and by consensus. They
take the boxes that a default run gives to somebody, and people's errors are against that run's tracks.
FOLDER keeps what is done. Delete it after changing the code.
"""

import argparse
import json
import pickle
import subprocess
import sys
from bisect import bisect
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from paper import ORDERS, table
from paper_setup import ABLATIONS, FULL, PREPARED
from whole_runs import SHARED, TERRACE, timed

from birdsight.methods.graph_paper import training
from birdsight.methods.graph_paper.labels import read_labelled
from birdsight.methods.graph_paper.model import ABOUT, FrozenBackbone, PaperModel
from birdsight.methods.graph_paper.validation import SIMILARITIES, evaluate, predict, sweep_thresholds
from birdsight.perception import PoseModel
from birdsight.settings import DEFAULT_EPOCHS, InputSettings

SPLIT_S, SEEDS = 101, (200, 201, 202)
VIDEOS, RIG = TERRACE / "videos", ("--rig", TERRACE / "rig.json")
LEAST_PLACED = 0.8  # of the held-out cameras, by one pair. The usual sweep would sooner place none
COLUMNS = {"Placed, %": 0, "Cameras, m": 2, "Cameras, °": 1, "People, m": 2, "People, °": 1}  # with their decimals


def made(name, *arguments):
    if not (OUT / name).exists():
        print(name, "took {:.0f} s, {:.0f} s of CPU and {:.1f} GB".format(*timed(*arguments, "--out", OUT / name)))
    return OUT / name


def first_run():
    return made("first", "run", VIDEOS, "--end", SPLIT_S, *RIG)


def paper_run():
    model = made("model", "train", "registration", first_run(), "--pose", POSE)
    return made("later", "run", VIDEOS, "--start", SPLIT_S, *RIG, "--method", "paper", "--pose", POSE, "--model", model)


def commands():
    def judge(cameras):
        return json.loads(subprocess.check_output([sys.executable, SHARED / "score.py", "cameras", TERRACE, cameras]))

    print("As trained:", judge(paper_run() / "cameras.csv"))
    model = PaperModel.load(OUT / "model")
    replace(model, thresholds=replace(model.thresholds, margin=None)).save(OUT / "one-pair")
    options = ("--each-instant", *RIG, "--method", "paper", "--model", OUT / "one-pair")
    print("With one pair:", judge(made("one-pair.csv", "calibrate", paper_run() / "sightings.parquet", *options)))


@cache
def instants():
    """To learn from, to sweep on, and to test on."""
    if not (kept := OUT / "instants.pickle").exists():
        labels = made("later-labels", "run", paper_run() / "sightings.parquet", *RIG)
        early = read_labelled(first_run(), None, InputSettings()).samples(BACKBONE, PoseModel(str(POSE)))
        late = read_labelled(labels, [VIDEOS], InputSettings()).samples(BACKBONE, None)
        (learnt,), held_out = training.split([early])
        kept.write_bytes(pickle.dumps((learnt, held_out, late)))
    return pickle.loads(kept.read_bytes())


def one_pair(model):
    predictions = predict(model, instants()[1])
    choices = [replace(model.thresholds, similarity=each, margin=None) for each in SIMILARITIES]
    too_high = bisect(choices, False, key=lambda each: evaluate(predictions, each).placed < LEAST_PLACED)
    return choices[max(too_high - 1, 0)]


def trained(name, seed):
    """The steps of `train registration`."""
    kept, (learnt, held_out, _) = OUT / f"{name} {seed}".replace(" ", "-"), instants()
    if not (kept / ABOUT).exists():
        if name == PREPARED:
            training.pretrain(model := PaperModel.load(), [learnt], seed, lambda done: None, shipped=True)
        else:
            model, settings = trained(PREPARED, seed), training.TrainingSettings(seed, weights=ABLATIONS[name])
            list(training.EndToEndTrainer(model, learnt, settings).run(DEFAULT_EPOCHS))
        model.thresholds = sweep_thresholds(predict(model, held_out))
        model.save(kept)
    return PaperModel.load(kept)


def scores(name, order, seed):
    """With one pair, and with the edges that the sweep chose."""
    model, rows = trained(name, seed), []
    predictions = predict(model, instants()[2])
    for thresholds in (one_pair(model), model.thresholds):
        found = evaluate(predictions, thresholds, order)
        cameras = found.cameras[:, :2].mean(axis=0) if found.placed else (np.nan, np.nan)
        rows.append([100 * found.placed, *cameras, *found.people.mean(axis=0)])
    return rows


def compare(variants):
    results = np.array([[scores(*each, seed) for seed in SEEDS] for each in variants.values()])
    for rule, title in enumerate(("One pair", "As swept")):
        rows = []
        for label, own in zip(variants, results[:, :, rule], strict=True):
            spreads = zip(own.mean(axis=0), own.std(axis=0, ddof=1), COLUMNS.values(), strict=True)
            rows.append((label, *(f"{mean:.{digits}f} ± {spread:.{digits}f}" for mean, spread, digits in spreads)))
        table((title, *COLUMNS), rows)


def orders():
    compare({order: (FULL, order) for order in ORDERS})


def ablations():
    compare({name: (name, ORDERS[0]) for name in (*ABLATIONS, PREPARED)})


PARTS = {part.__name__: part for part in (commands, orders, ablations)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pose", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    asked = parser.parse_args()
    OUT, POSE, BACKBONE = asked.folder, asked.pose, FrozenBackbone()
    OUT.mkdir(parents=True, exist_ok=True)
    for part in asked.parts:
        PARTS[part]()
