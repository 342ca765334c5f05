"""Footage → sightings: what is left to detect, who does it, and how the pieces join."""

import gc
import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from birdsight._imports import require_extra
from birdsight.core import Array, Sightings
from birdsight.inputs.detection import Detection, Source, Workforce
from birdsight.inputs.resuming import Coverage, Unfinished, method_identity, nothing_chosen, result_identity
from birdsight.io import Footage, Sampling, described, with_own_odometry
from birdsight.perception import SAMPLE_RATE_HZ, onsets, sound_clocks
from birdsight.progress import progress_bar
from birdsight.settings import InputSettings

log = logging.getLogger(__name__)

LIKELY_SCORE = 0.5  # footage with no box surer than this shows only furniture and shadows


def watch(
    cameras: Mapping[str, Footage],
    reading: InputSettings,
    progress: bool,
    unfinished: Unfinished | None,
    backgrounds: dict[str, Array | None],
) -> Sightings:
    """Fills `backgrounds` with each camera's view without its people."""
    sampling = Sampling(reading.rate, *reading.span_s)
    sources = [Source(name, footage, sampling) for name, footage in cameras.items()]
    for source in sources:
        if source.span_s[0] >= source.span_s[1]:
            raise nothing_chosen(source.footage)
    if reading.cluster:
        require_extra("cluster", "distributed", "--cluster")
    method = method_identity(reading) if unfinished else ""
    done = {each: Coverage(each, unfinished, method and result_identity(each, reading, method)) for each in sources}
    total_s = sum(source.span_s[1] - source.span_s[0] for source in sources)
    if unfinished and (share := 1 - sum(each.left_s for each in done.values()) / total_s) > 1e-6:
        log.warning("Going on from %s: %.0f %% of the footage is detected already.", unfinished.folder, 100 * share)
    if any(each.gaps_s for each in done.values()):
        _complete(done, reading, progress, total_s)
        gc.collect()  # a compiled network is in a cycle, and a long run's objects put off its collection
    parts = []
    for source, each in done.items():  # only now, when the networks have given their memory back
        seen, backgrounds[source.name] = each.assembled()
        parts.append(seen)
    sightings = Sightings.concatenate(parts)
    if not (sightings.score >= LIKELY_SCORE).any():
        sightings = sightings.keep_boxes(np.zeros(len(sightings), bool))
    hints_s = clock_hints([cameras[name] for name in sightings.cameras], sampling)
    return replace(with_own_odometry(sightings, cameras), clock_hints_s=hints_s, described=described(cameras))


def _complete(done: Mapping[Source, Coverage], reading: InputSettings, progress: bool, total_s: float) -> None:
    with _workforce(reading) as workforce:
        with progress_bar("Getting ready", progress):
            for source, gaze in workforce.gazes([source for source, each in done.items() if not each.gaze]):
                done[source].add_gaze(gaze)
        with progress_bar("Finding people", progress, total_s) as advance:
            for source, piece in workforce.pieces([task for each in done.values() for task in each.tasks()]):
                done[source].add(piece)
                advance(total_s - sum(each.left_s for each in done.values()))


def _workforce(reading: InputSettings) -> AbstractContextManager[Workforce]:
    if not reading.cluster:
        return nullcontext(Detection(reading))
    from birdsight.inputs.cluster import joined

    return joined(reading)


def clock_hints(cameras: Sequence[Footage], sampling: Sampling) -> Array | None:
    """The first column is from the files' start times, and any others are from their sound."""
    if len(cameras) < 2:
        return None
    started_s = np.array([footage.clock_zero_s for footage in cameras], float)
    known = np.isfinite(started_s)
    started_s = started_s - started_s[known].min() if known.sum() > 1 else np.full(len(cameras), np.nan)
    heard = [onsets(footage.sound(sampling, SAMPLE_RATE_HZ)) for footage in cameras]
    hints_s = np.column_stack([started_s, sound_clocks(heard)])
    return hints_s if np.isfinite(hints_s).any() else None
