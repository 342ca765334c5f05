"""Footage → sightings, one camera after another."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from birdsight.core import Array, InputError, Sightings
from birdsight.io.footage import Footage, Sampling
from birdsight.perception import appearance, sound
from birdsight.perception.detector import Detector
from birdsight.perception.embedding import Embedder
from birdsight.perception.input_size import choose_input_size
from birdsight.perception.observer import Describe, observe
from birdsight.perception.pose import PoseModel
from birdsight.perception.stacking import InputSize
from birdsight.pipeline.methods import paper_method
from birdsight.pipeline.progress import progress_bar
from birdsight.pipeline.settings import Reading
from birdsight.viewer.floor import Stills

log = logging.getLogger(__name__)

MOST_GLIMPSES = 6
GLIMPSE_EVERY_S = 8.0  # sooner, much the same people stand in much the same places
LIKELY_SCORE = 0.5  # footage with no box surer than this shows only furniture and shadows


def watch(
    cameras: Mapping[str, Footage],
    reading: Reading,
    progress: bool,
    on_detected: Callable[[Sightings], None] | None,
    backgrounds: dict[str, Array | None],
) -> Sightings:
    """`on_detected` gets all sightings so far, each time that a camera is done. `backgrounds` is filled as they are."""
    sampling = Sampling(reading.rate, *reading.span_s)
    spans_s = {name: sampling.within(footage.span_s) for name, footage in cameras.items()}
    for name, (start_s, end_s) in spans_s.items():
        if start_s >= end_s:
            raise _nothing_chosen(cameras[name])
    with progress_bar("Getting ready", progress):
        detector, describe = Detector(reading.detector, reading.device), _describer(reading)
        with ThreadPoolExecutor(detector.workers) as pool:
            sizes = dict(zip(cameras, pool.map(partial(_sized, detector, sampling), cameras.values()), strict=True))
    parts, done_s, total_s = [], 0.0, sum(end_s - start_s for start_s, end_s in spans_s.values())
    with progress_bar("Finding people", progress, total_s) as advance:
        for name, footage in cameras.items():
            start_s, end_s = spans_s[name]
            stills = Stills()
            frames = _reported(stills.passing(footage.frames(sampling)), advance, done_s - start_s)
            if (seen := observe(name, footage.image_size, frames, detector, sizes[name], describe)) is None:
                raise _nothing_chosen(footage)
            parts.append(seen)
            backgrounds[name] = stills.background(seen)
            if on_detected and (seen.score >= LIKELY_SCORE).any():
                on_detected(Sightings.concatenate(parts))
            done_s += end_s - start_s
    sightings = Sightings.concatenate(parts)
    if not (sightings.score >= LIKELY_SCORE).any():
        sightings = sightings.keep_boxes(np.zeros(len(sightings), bool))
    return replace(sightings, clock_hints_s=clock_hints([cameras[name] for name in sightings.cameras], sampling))


def clock_hints(cameras: Sequence[Footage], sampling: Sampling) -> Array | None:
    """The first column is from the files' start times, and any others are from their sound."""
    if len(cameras) < 2:
        return None
    started_s = np.array([footage.clock_zero_s for footage in cameras], float)
    known = np.isfinite(started_s)
    started_s = started_s - started_s[known].min() if known.sum() > 1 else np.full(len(cameras), np.nan)
    heard = [sound.onsets(footage.sound(sampling, sound.SAMPLE_RATE_HZ)) for footage in cameras]
    hints_s = np.column_stack([started_s, sound.sound_clocks(heard)])
    return hints_s if np.isfinite(hints_s).any() else None


def _sized(detector: Detector, sampling: Sampling, footage: Footage) -> InputSize:
    start_s, end_s = sampling.within(footage.span_s)
    count = math.ceil(min((end_s - start_s) / GLIMPSE_EVERY_S, MOST_GLIMPSES))
    chosen = choose_input_size(detector, footage.image_size, partial(footage.glimpses, sampling, count))
    log.info("%s goes into the detector as %s.", footage.path, chosen)
    return chosen


def _describer(reading: Reading) -> Describe:
    embed = Embedder(reading.appearance, reading.device) if reading.appearance else None
    pose = PoseModel(reading.pose, reading.device) if reading.pose else None
    paper = paper_method(reading, filmed=True)

    def describe(picture: Array, boxes: Array) -> tuple[Array, ...]:
        looks, pose_features = appearance.describe(picture, boxes)
        if embed:
            looks = np.hstack([looks, embed(picture, boxes)])
        if paper:
            looks = paper.describe(picture, boxes)
        return (looks, pose_features, pose(picture, boxes)) if pose else (looks, pose_features)

    return describe


def _reported(
    frames: Iterator[tuple[float, Array]], advance: Callable[[float], None], shift_s: float
) -> Iterator[tuple[float, Array]]:
    for time_s, picture in frames:
        advance(time_s + shift_s)
        yield time_s, picture


def _nothing_chosen(footage: Footage) -> InputError:
    first_s, last_s = footage.span_s
    return InputError(
        f"{footage.path} has no frame to use between --start and --end. It runs {first_s:g}–{last_s:g} s."
    )
