"""What needs a GPU: the paper preset, and the PyTorch paths of scene models and of the general detector.

    python benchmarks/scene_gpu.py FOLDER paper | precision | detector | terrace [--device cuda] [--steps N]

With --device cpu, `paper` shrinks the preset's sizes and keeps its switches.
`precision` uses the models that `paper` and `terrace` leave in FOLDER. The recordings are in ../shared.
"""

import argparse
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from whole_runs import MULTIVIEWX, TERRACE

import birdsight
from birdsight.io.footage import Sampling, find_footage
from birdsight.methods.scfusion import labels, network, training
from birdsight.methods.scfusion.mapper import SceneMapper
from birdsight.methods.scfusion.model import SceneModel
from birdsight.perception.detector import Detector
from birdsight.pipeline.scenes import score_run
from birdsight.settings import DEFAULT_DETECTOR, InputSettings

SPLIT_S = 101
SHRUNK = {"input_size": (256, 144), "neck_width": 48, "channels": 24, "cell_m": 0.25, "decoder_width": 24}


def timed(name, job, *arguments, **options):
    started = time.perf_counter()
    result = job(*arguments, device=DEVICE, **options)
    peak_gb = torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_available() else 0
    print(f"{name}: {time.perf_counter() - started:.1f} s; at most {peak_gb:.1f} GB on the card so far", flush=True)
    return result


def show(scene, result, name):
    result.save(OUT / name)
    scores = score_run(scene, OUT / name).people
    print({key: round(scores[key], 2) for key in ("MODA", "MODP", "IDF1")}, result.about.get("model_not_used", ""))


def paper():
    """A check of the code: the ten instants are both learnt and scored."""
    steps = STEPS or 600
    if DEVICE == "cpu":
        training.PUBLISHED = replace(training.PUBLISHED, **SHRUNK)
        training.PUBLISHED_SETTINGS = replace(training.PUBLISHED_SETTINGS, learning_rate=3e-3)  # for so few steps
    result = timed(f"{steps} steps", training.train_scfusion, MULTIVIEWX, OUT / "paper", preset="paper", steps=steps)
    print(result.model.design, f"MODA {result.agreement.moda:.1f}, MODP {result.agreement.modp:.1f}")


def terrace():
    videos, model = TERRACE / "videos", OUT / "adapted"
    timed("run, before 101 s", birdsight.run, videos, end=SPLIT_S).save(OUT / "run")
    timed("adapt", birdsight.adapt, OUT / "run", model, steps=STEPS)
    show(TERRACE, timed("run, from 101 s", birdsight.run, videos, start=SPLIT_S, rig=OUT / "run/rig.json"), "alone")
    show(TERRACE, timed("run --model, from 101 s", birdsight.run, videos, start=SPLIT_S, model=model), "mapped")


def precision():
    """From decoded pictures to tracks, one instant at a time."""
    sources = {
        "paper": labels.read_labelled(MULTIVIEWX, InputSettings()).footage,
        "adapted": find_footage([(None, TERRACE / "videos")], None),
    }
    for name in filter(lambda name: (OUT / name).exists(), sources):
        sampling = Sampling(None, 150, 180) if name == "adapted" else Sampling()
        footage, found = sources[name], []
        instants = list(zip(*(each.frames(sampling) for each in footage.values()), strict=True))
        for kind, cast in (("mixed", network.mixed_precision), ("float32", lambda _: nullcontext())):
            mapper = SceneMapper(SceneModel.load(OUT / name), InputSettings(device=DEVICE))
            seconds, places = [], []
            with patch.object(network, "mixed_precision", cast), patch.object(mapper.monitor, "check_people"):
                for frames in instants:
                    started = time.perf_counter()
                    people = mapper.update(frames[0][0], dict(zip(footage, (each[1] for each in frames), strict=True)))
                    seconds.append(time.perf_counter() - started)
                    places.append(people.xy_m @ (1, 1j))
            found.append(places)
            print(f"{name}, {kind}: median {1e3 * np.median(seconds):.1f} ms an instant; {sum(map(len, places))} rows")
        apart_m = np.hstack([np.abs(a[:, None] - b).min(axis=1, initial=9) for a, b in zip(*found, strict=True)])
        print(f"apart: median {1e3 * np.median(apart_m):.1f} mm; {np.mean(apart_m < 0.05):.2%} within 5 cm")


def detector():
    frames = list(find_footage([(None, TERRACE / "videos")], None)["c0"].frames(Sampling(None, 150, 156)))
    found = []
    for device in (DEVICE, "torch-cpu"):
        detect, seconds, results = Detector(DEFAULT_DETECTOR, device), [], []
        for _, picture in frames:
            started = time.perf_counter()
            results.append(detect(picture, (544, 432)))
            seconds.append(time.perf_counter() - started)
        found.append([boxes[scores > 0.8] for boxes, scores in results])
        print(f"{device}: median {1e3 * np.median(seconds):.1f} ms a picture; {sum(map(len, found[-1]))} sure boxes")
    apart = np.hstack([np.abs(a[:, None] - b).max(axis=2).min(axis=1) for a, b in zip(*found, strict=True)])
    print(f"apart: median {np.median(apart):.2f} px; {np.mean(apart < 1):.1%} within 1 px")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, terrace, precision, detector)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int)
    asked = parser.parse_args()
    OUT, DEVICE, STEPS = asked.folder, asked.device, asked.steps
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU", "with PyTorch", torch.__version__)
    for part in asked.parts:
        parts[part]()
