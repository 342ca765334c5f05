"""The paper's measures, in the root camera's frame with no alignment, and its sweep of the thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from birdsight.core import Array
from birdsight.learning.paper.examples import Example
from birdsight.learning.paper.model import PaperModel
from birdsight.registration.graph import Order, Transform, path_lengths
from birdsight.registration.paper.instant import overview
from birdsight.registration.paper.merging import Thresholds
from birdsight.registration.paper.propagation import Poses, Registration, register, similarities

SIMILARITIES = tuple(np.arange(48, 96) / 200)
DISTANCES_M = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
ANGLES_DEG = (10.0, 15.0, 25.0, 35.0, 50.0)
UNPLACED_M = 3.0  # in the sweep, leaving a camera out is as bad as placing it this far off


@dataclass(frozen=True, eq=False)
class Trial:
    """An example, with what the networks make of it."""

    example: Example
    own: Poses
    features: Array | None


@dataclass(frozen=True, eq=False)
class Errors:
    cameras: Array  # (K, 3) metres, degrees and path length of each camera that is placed, the root aside
    people: Array  # (P, 2) metres and degrees of each merged person, against whoever most of their sightings show
    placed: float  # share of the cameras
    found: float  # share of the people present
    doubled: float  # share of the merged people who are somebody's second
    pairing: float  # F1 of the pairs of sightings that are merged


def trials(model: PaperModel, examples: Sequence[Example]) -> list[Trial]:
    return [
        Trial(e, Poses(e.true.camera, *model.locate(e.joints)), None if e.looks is None else model.features(e.looks))
        for e in examples
    ]


def errors(tried: Sequence[Trial], thresholds: Thresholds, order: Order = "breadth-first") -> Errors:
    cameras: list[tuple[float, float, int]] = []
    people: list[tuple[float, float]] = []
    found, pairs = 0, np.zeros(2)
    for trial in tried:
        seen, example = overview(trial.own, trial.features, thresholds, 0, order), trial.example
        cameras += _camera_errors(example, 0, seen.registration)
        same, true = example.person[:, None] == example.person, example.seen_from(0)[1]
        merged = (seen.person[:, None] == seen.person) & (seen.person >= 0)
        votes = (same & merged).sum(axis=1)
        rows = [int((votes * (seen.person == person)).argmax()) for person in range(len(seen.place_m))]
        people += zip(*_apart((seen.direction, seen.place_m), (true.direction[rows], true.place_m[rows])), strict=True)
        found += len(set(example.person[rows].tolist()))
        counted = np.triu(seen.registration.placed[:, None] & seen.registration.placed, 1)
        pairs += 2 * (same & merged)[counted].sum(), same[counted].sum() + merged[counted].sum()
    return Errors(
        np.reshape(cameras, (-1, 3)),
        np.reshape(people, (-1, 2)),
        placed=len(cameras) / max(sum(len(trial.example.world_from) - 1 for trial in tried), 1),
        found=found / sum(trial.example.present for trial in tried),
        doubled=1 - found / max(len(people), 1),
        pairing=pairs[0] / max(pairs[1], 1),
    )


def swept(tried: Sequence[Trial]) -> Thresholds:
    """The similarity that places the cameras best, and then the distance and angle that pair the sightings best."""
    similarity = float(min(SIMILARITIES, key=lambda threshold: placing_cost_m(tried, threshold)))
    choices = [Thresholds(similarity, *limits) for limits in product(DISTANCES_M, ANGLES_DEG)]
    return max(choices, key=lambda thresholds: errors(tried, thresholds).pairing)


def placing_cost_m(tried: Sequence[Trial], threshold: float) -> float:
    """The mean error of all cameras, with each in turn as the root."""
    costs_m = []
    for trial in tried:
        similarity, cameras = similarities(trial.features), len(trial.example.world_from)
        for root in range(cameras):
            placed = _camera_errors(trial.example, root, register(trial.own, similarity, threshold, root))
            costs_m += [metres for metres, _, _ in placed] + [UNPLACED_M] * (cameras - 1 - len(placed))
    return float(np.mean(costs_m))


def _camera_errors(example: Example, root: int, found: Registration) -> list[tuple[float, float, int]]:
    true, lengths = example.seen_from(root)[0], path_lengths(found.edges, root)
    return [(*_apart(found.root_from[child], true[child]), lengths[child]) for _, child in found.edges]


def _apart(found: Transform, true: Transform) -> tuple[Any, Any]:
    """Metres and degrees, of one pose or of many."""
    return np.abs(found[1] - true[1]), np.abs(np.angle(found[0] / true[0], deg=True))
