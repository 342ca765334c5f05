"""Which of a frame's boxes is which person. An error of the camera moves all alike, so they are decided together."""

from typing import NamedTuple

import numpy as np

from birdsight.core import Array

SEEN_BEFORE = 0.8  # the chance that a box is of somebody on the map
TAIL = 8.0
BEAM, HOPELESS = 12, 6.0  # ways kept, and nats below the best
SURE, SURELY_NEW = 0.7, 0.7


class Pairs(NamedTuple):
    box: Array
    person: Array
    strangers: Array  # boxes of nobody on the map. Those that may be either are in neither list
    nats: float  # for the camera seeing the map's people, against its seeing as many others


def decide(box: Array, person: Array, gap: Array, covariance: Array, cue: Array, boxes: int, density: float) -> Pairs:
    """From P candidates, sorted by box, with their (2P,) gaps on the floor and the covariance of those."""
    nats, chosen, gaps, spreads = np.zeros(1), np.zeros((1, len(box)), bool), gap[None], covariance[None]
    for first, end in zip(*_runs(box), strict=True):
        count = end - first
        rows = np.arange(2 * count).reshape(count, 2)
        own, spread = gaps[:, rows], spreads[:, rows[:, :, None], rows[:, None]]
        matched = (
            nats[:, None]
            + log_density(spread, own)
            + cue[first:end]
            + np.log(SEEN_BEFORE / (1 - SEEN_BEFORE) / density)
        )
        matched[chosen @ (person[:, None] == person[first:end])] = -np.inf
        options = np.column_stack([matched, nats]).ravel()
        best = np.argsort(-options)[:BEAM]
        parent, pick = np.divmod(best[options[best] > options[best[0]] - HOPELESS], count + 1)
        nats, chosen, taken = options[parent * (count + 1) + pick], chosen[parent], pick < count
        chosen[taken, first + pick[taken]] = True
        pick, rest = np.minimum(pick, count - 1), slice(2 * count, None)
        cross = spreads[parent[:, None], rows[pick], rest] * taken[:, None, None]
        gain = np.linalg.solve(spread[parent, pick], cross)
        gaps = gaps[parent, rest] - np.einsum("ka,kab->kb", own[parent, pick], gain)
        spreads = spreads[parent, rest, rest] - cross.transpose(0, 2, 1) @ gain
    total = np.logaddexp.reduce(nats)
    chance = np.exp(nats - total) @ chosen
    strangers = np.flatnonzero(np.bincount(box, chance, boxes) < 1 - SURELY_NEW)
    return Pairs(box[chance > SURE], person[chance > SURE], strangers, float(total + boxes * np.log(1 - SEEN_BEFORE)))


def log_density(spread: Array, gap: Array) -> Array:
    """Student's, from (..., 2, 2) and (..., 2)."""
    xx, xy, yy, x, y = spread[..., 0, 0], spread[..., 0, 1], spread[..., 1, 1], gap[..., 0], gap[..., 1]
    determinant = np.maximum(xx * yy - xy * xy, 1e-9)
    chi2 = abs(yy * x * x - 2 * xy * x * y + xx * y * y) / determinant
    nats: Array = -np.log(2 * np.pi * np.sqrt(determinant)) - (TAIL / 2 + 1) * np.log1p(chi2 / TAIL)
    return nats


def _runs(box: Array) -> tuple[Array, Array]:
    return np.flatnonzero(np.diff(box, prepend=-1)), np.flatnonzero(np.diff(box, append=-1)) + 1
