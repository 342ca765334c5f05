"""Audio synchronisation: the cameras' clock offsets, by cross-correlating the onset envelopes of their sound."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from birdsight.core import Array

SAMPLE_RATE_HZ = 8000  # a telephone's, which holds speech and steps
STEP_S = 0.01  # a quarter of a frame of ordinary video
LONGEST_S = 1200.0  # only so much is listened to, which bounds time and memory
SHORTEST_S = 3.0  # of sound, to be of any use
ECHO_S = 0.25  # lags closer than this are one peak
# A lag counts when its peak is this many times the next best, which noise and steady rhythms never are.
PEAK_RATIO = 1.6


@dataclass(frozen=True, eq=False)
class Onsets:
    """How sharply the sound grew louder at each step. Unlike the waveform, this is alike from across a room."""

    start_s: float
    strength: Array


def onsets(sound: Iterable[tuple[float, Array]]) -> Onsets | None:
    """From pieces of mono sound with their start times. None for silence, or too little."""
    energy, samples = np.zeros((2, round(LONGEST_S / STEP_S)))
    start_s, last = None, 0.0
    for time_s, piece in sound:
        start_s = time_s if start_s is None else start_s
        steps = ((time_s - start_s + np.arange(len(piece)) / SAMPLE_RATE_HZ) / STEP_S).astype(int)
        if steps[-1] >= len(energy):
            break
        if steps[0] >= 0:
            span = slice(steps[0], steps[-1] + 1)
            energy[span] += np.bincount(steps - steps[0], np.diff(piece, prepend=last) ** 2)  # hum and wind drop out
            samples[span] += np.bincount(steps - steps[0])
        last = piece[-1]
    heard = np.flatnonzero(energy)
    if start_s is None or len(heard) * STEP_S < SHORTEST_S:
        return None
    power = energy[heard] / samples[heard]
    strength = np.zeros(heard[-1] + 1)
    # The start of the recording is no onset, and no one bang may decide alone.
    rises = np.diff(np.log(power + np.median(power)), prepend=np.inf).clip(0, 1)
    strength[heard] = rises - rises.mean()
    return Onsets(start_s, strength)


def audio_offsets(heard: Sequence[Onsets | None]) -> Array:
    """(C, G) what to add to each camera's clock, with one column for each group that heard the same things."""
    links = [
        (*_lag(first, second), i, j)
        for (i, first), (j, second) in combinations(enumerate(heard), 2)
        if first is not None and second is not None
    ]
    group, offset_s = np.arange(len(heard)), np.zeros(len(heard))
    for ratio, lag_s, i, j in sorted(links, reverse=True):
        if ratio >= PEAK_RATIO and group[i] != group[j]:
            joining = group == group[j]
            offset_s[joining] += offset_s[i] + lag_s - offset_s[j]
            group[joining] = group[i]
    shared = np.flatnonzero(np.bincount(group) > 1)
    return np.where(group[:, None] == shared, offset_s[:, None], np.nan)


def _lag(first: Onsets, second: Onsets) -> tuple[float, float]:
    """The best peak over the next, and what it adds to the second's clock to give the first's."""
    length = 1 << (len(first.strength) + len(second.strength)).bit_length()
    correlation = np.fft.irfft(np.fft.rfft(first.strength, length) * np.fft.rfft(second.strength, length).conj())
    correlation = np.roll(correlation, len(second.strength))
    best, echo = int(correlation.argmax()), round(ECHO_S / STEP_S)
    peak = correlation[best]
    correlation[max(best - echo, 0) : best + echo] = 0
    lag_s = (best - len(second.strength)) * STEP_S + first.start_s - second.start_s
    return float(peak / max(correlation.max(), 1e-9)), lag_s
