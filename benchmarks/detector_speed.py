"""birdsight's time per picture against transformers' DETR in PyTorch, on all cores and the same pictures.

python benchmarks/detector_speed.py [VIDEO]
"""

import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from birdsight.io.footage import Sampling, find_footage
from birdsight.perception.detector import choose_input_size, resized
from birdsight.perception.motion import MotionGate
from birdsight.perception.people import PersonDetector, detect_sequence
from birdsight.perception.runtime.checkpoint import find_checkpoint
from birdsight.perception.runtime.modules import load_module
from birdsight.settings import DEFAULT_DETECTOR, InputSettings

TERRACE = Path(__file__).resolve().parents[2] / "shared/data/terrace/videos/c0.mp4"
SHORTEST_SIDE_PX = 800  # what transformers' processor resizes to when left alone


def pytorch_ms(module, inputs, pictures_each=1):
    with torch.inference_mode():
        module(torch.tensor(inputs[0][None]))
        started = time.perf_counter()
        for picture in inputs:
            module(torch.tensor(picture[None]))
    return 1e3 * (time.perf_counter() - started) / len(inputs) / pictures_each


def main(path=TERRACE):
    (video,) = find_footage([(None, Path(path))], None).values()
    frames = list(islice(video.frames(Sampling(start_s=sum(video.span_s) / 2)), 48))
    people = PersonDetector(InputSettings(device="cpu"))
    chosen = choose_input_size(people.detector, video.image_size, lambda: video.sample_pictures(Sampling(), 6))
    for some in (frames[:4], frames):
        started, size = time.perf_counter(), video.image_size
        detect_sequence("camera", size, MotionGate(chosen.size).over(some), people, chosen)
    own_ms = 1e3 * (time.perf_counter() - started) / len(frames)
    print(f"birdsight, {chosen}, with resizing and appearance: {own_ms:.0f} ms a picture")

    module, pictures = load_module(find_checkpoint(DEFAULT_DETECTOR), "detection"), [picture for _, picture in frames]
    same = [np.vstack([resized(picture, chosen.size)] * chosen.stacked) for picture in pictures[:8]]
    own_size = tuple(round(side * SHORTEST_SIDE_PX / min(video.image_size)) for side in video.image_size)
    for name, peer_ms in (
        ("the same input", pytorch_ms(module, same, chosen.stacked)),
        (f"its own default size, {own_size}", pytorch_ms(module, [resized(one, own_size) for one in pictures[:2]])),
    ):
        print(f"PyTorch, {name}, the network alone: {peer_ms:.0f} ms, {peer_ms / own_ms:.1f}× as long")


if __name__ == "__main__":
    main(*sys.argv[1:])
