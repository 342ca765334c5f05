"""The measures of §4.3 on labelled instants, and §4.2's sweep of the thresholds by them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from birdsight.core import Array, Sim2
from birdsight.methods.graph_paper.dataset import Sample
from birdsight.methods.graph_paper.model import PaperModel
from birdsight.methods.graph_paper.propagation import (
    CameraGraph,
    Poses,
    Registration,
    Thresholds,
    camera_graph,
    fuse_instant,
    similarities,
)
from birdsight.registration import Order, path_lengths

SIMILARITIES = tuple(each / 200 for each in range(48, 96))  # from the published one to nearly the most that Eq. 1 gives
DISTANCES_M, ANGLES_DEG = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0), (10.0, 15.0, 25.0, 35.0, 50.0)
UNPLACED_M = 3.0  # leaving a camera out is as bad as placing it this far off
FAILED_M = Thresholds.distance_m  # with cameras this far off, the paper would not know a person in two views
# For edges by consensus. Those hang less on the similarity, and are needed where headings are poor.
CONSENSUS_STEP, MARGINS, POOR_ANGLES_DEG = 4, (0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0), (50.0, 180.0)


@dataclass(frozen=True, eq=False)
class Prediction:
    """A sample, with what the networks make of it."""

    sample: Sample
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


def predict(model: PaperModel, samples: Sequence[Sample]) -> list[Prediction]:
    features = (None if each.appearance is None else model.features(each.appearance) for each in samples)
    poses = (Poses(each.true.camera, *model.locate(each.joints)) for each in samples)
    return list(map(Prediction, samples, poses, features))


def evaluate(predictions: Sequence[Prediction], thresholds: Thresholds, order: Order = "breadth-first") -> Errors:
    """§4.3: in the root camera's frame, with no alignment."""
    cameras: list[tuple[float, float, int]] = []
    people: list[tuple[float, float]] = []
    found, pairs = 0, np.zeros(2)
    for prediction in predictions:
        seen, sample = fuse_instant(prediction.own, prediction.features, thresholds, 0, order), prediction.sample
        cameras += _camera_errors(sample, seen.registration)
        same, true = sample.person[:, None] == sample.person, sample.seen_from(0)[1]
        merged = (seen.person[:, None] == seen.person) & (seen.person >= 0)
        votes = (same & merged).sum(axis=1)
        rows = [int((votes * (seen.person == person)).argmax()) for person in range(len(seen.place_m))]
        people += zip(*_apart(Sim2(seen.direction, seen.place_m), true[rows].sim2), strict=True)
        found += len(set(sample.person[rows].tolist()))
        counted = np.triu(seen.registration.placed[:, None] & seen.registration.placed, 1)
        pairs += 2 * (same & merged)[counted].sum(), same[counted].sum() + merged[counted].sum()
    return Errors(
        np.reshape(cameras, (-1, 3)),
        np.reshape(people, (-1, 2)),
        placed=len(cameras) / max(sum(len(prediction.sample.world_from) - 1 for prediction in predictions), 1),
        found=found / sum(prediction.sample.present for prediction in predictions),
        doubled=1 - found / max(len(people), 1),
        pairing=pairs[0] / max(pairs[1], 1),
    )


def sweep_thresholds(predictions: Sequence[Prediction]) -> Thresholds:
    """The similarity that places the cameras best, and then the distance and angle that pair the sightings best.

    An edge comes of one pair, as published, unless that fails here and a consensus of pairs does better.
    """
    costs_m: dict[tuple[float, float | None], float] = {}
    graphs = _graphs(predictions, Thresholds(0.0))
    for similarity in SIMILARITIES:
        costs_m[similarity, None] = _camera_cost_m(predictions, [each.above(similarity) for each in graphs])
    if min(costs_m.values()) > FAILED_M:
        for similarity in SIMILARITIES[::CONSENSUS_STEP]:
            graphs = _graphs(predictions, Thresholds(similarity, margin=0.0))
            for least in MARGINS:
                costs_m[similarity, least] = _camera_cost_m(predictions, [each.above(least) for each in graphs])
    similarity, margin = min(costs_m, key=costs_m.__getitem__)
    angles_deg = ANGLES_DEG if margin is None else POOR_ANGLES_DEG
    choices = [Thresholds(similarity, *limits, margin) for limits in product(DISTANCES_M, angles_deg)]
    return max(choices, key=lambda thresholds: evaluate(predictions, thresholds).pairing)


def _graphs(predictions: Sequence[Prediction], thresholds: Thresholds) -> list[CameraGraph]:
    return [camera_graph(each.own, similarities(each.features), thresholds) for each in predictions]


def _camera_cost_m(predictions: Sequence[Prediction], graphs: Sequence[CameraGraph]) -> float:
    """The mean error of all cameras, with each in turn as the root."""
    costs_m = []
    for prediction, graph in zip(predictions, graphs, strict=True):
        world_from = [Sim2(*each) for each in prediction.sample.world_from.tolist()]
        for root, world_from_root in enumerate(world_from):
            placed = graph.chained(root)[1]
            costs_m += [abs(world_from_root(each.shift_m) - world_from[at].shift_m) for at, each in placed.items()][1:]
            costs_m += [UNPLACED_M] * (len(world_from) - len(placed))
    return float(np.mean(costs_m))


def _camera_errors(sample: Sample, found: Registration) -> list[tuple[float, float, int]]:
    true, lengths = sample.seen_from(0)[0], path_lengths(found.edges, 0)
    return [(*_apart(found.root_from[child], true[child]), lengths[child]) for _, child in found.edges]


def _apart(found: Sim2, true: Sim2) -> tuple[Any, Any]:
    """Metres and degrees, of one pose or of many."""
    return np.abs(found.shift_m - true.shift_m), np.abs(np.angle(found.turn / true.turn, deg=True))
