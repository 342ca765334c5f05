"""The graph-based pose propagation module: Eq. 1 to 8. Poses and features are NumPy arrays or PyTorch tensors.

Which registered sightings are one person: union-find under the paper's three thresholds.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from birdsight.core import Array, Sim2
from birdsight.registration import Edge, Order, chain, through_person, traverse


@dataclass(frozen=True, eq=False)
class Poses:
    """The N people of one instant, once for each camera that sees them."""

    camera: Array  # (N,)
    direction: Any  # (N,) complex, of length 1
    place_m: Any  # (N,) complex


@dataclass(frozen=True, eq=False)
class Registration:
    edges: list[Edge]
    root_from: dict[int, Sim2]  # for each camera that is placed
    placed: Array  # (N,) whether a sighting's camera is
    poses: Poses  # on the root's floor where placed


def similarities(features: Any) -> Any:
    """Eq. 1: (N, N) from (N, D) features of length 1. The floor under the root keeps its gradient finite."""
    distance = (2 - 2 * features @ features.T).clip(min=1e-6) ** 0.5
    return 1 / (1 + math.e**distance)


def register(
    own: Poses, similarity: Array, threshold: float, root: int = 0, order: Order = "breadth-first"
) -> Registration:
    """From poses on each camera's own floor. Only the most similar pair of two cameras joins them."""
    best, row = best_pairs(own.camera, similarity, max(root, own.camera.max(initial=0)) + 1)

    def parent_from_child(parent: int, child: int) -> Sim2:  # Eq. 3 to 6
        ours, theirs = row[parent, child], row[child, parent]
        return through_person(
            Sim2(own.direction[ours], own.place_m[ours]), Sim2(own.direction[theirs], own.place_m[theirs])
        )

    edges = traverse(best * (best > threshold), root, order)
    root_from = chain(edges, root, parent_from_child)  # Eq. 2
    direction, place_m = own.direction * 1, own.place_m * 1  # copies, in either library
    for camera, (turn, shift_m) in root_from.items():
        rows = np.flatnonzero(own.camera == camera)
        place_m[rows], direction[rows] = turn * own.place_m[rows] + shift_m, turn * own.direction[rows]  # Eq. 7 and 8
    return Registration(edges, root_from, np.isin(own.camera, list(root_from)), Poses(own.camera, direction, place_m))


def best_pairs(camera: Array, similarity: Array, cameras: int) -> tuple[Array, Array]:
    """(C, C) the highest similarity between two cameras' people, and the first camera's row in that pair."""
    best, row = np.zeros((cameras, cameras)), np.zeros((cameras, cameras), int)
    rows = {index: np.flatnonzero(camera == index) for index in np.unique(camera).tolist()}
    for a, b in combinations(rows, 2):
        block = similarity[rows[a][:, None], rows[b]]
        ours, theirs = divmod(int(block.argmax()), len(rows[b]))
        best[a, b] = best[b, a] = block[ours, theirs]
        row[a, b], row[b, a] = rows[a][ours], rows[b][theirs]
    return best, row


@dataclass(frozen=True)
class Thresholds:
    """The defaults are the published ones. Training sweeps a model's own."""

    similarity: float = 0.24
    distance_m: float = 2.0
    angle_deg: float = 25.0


def merge(found: Registration, alike: Array, thresholds: Thresholds) -> Array:
    """(N,) people, numbered from 0, and -1 in cameras that are not placed. `alike` is (N, N), by similarity.

    The nearest pairs join first, and nobody is given two sightings of one camera.
    """
    poses = found.poses
    apart_m = np.abs(poses.place_m[:, None] - poses.place_m)
    turned_deg = np.abs(np.angle(poses.direction[:, None] / poses.direction, deg=True))
    matches = alike & (apart_m < thresholds.distance_m) & (turned_deg < thresholds.angle_deg)
    pairs = np.argwhere(np.triu(matches & found.placed & found.placed[:, None], 1))
    people, camera = DisjointSet(np.flatnonzero(found.placed).tolist()), poses.camera.tolist()
    for a, b in pairs[np.argsort(apart_m[pairs[:, 0], pairs[:, 1]], kind="stable")].tolist():
        if {camera[row] for row in people.subset(a)}.isdisjoint(camera[row] for row in people.subset(b)):
            people.merge(a, b)
    person = np.full(len(camera), -1)
    for number, rows in enumerate(people.subsets()):
        person[list(rows)] = number
    return person


def memberships(person: Array) -> Array:
    """(P, N) weights that average each person's sightings."""
    member = person == np.arange(person.max(initial=-1) + 1)[:, None]
    weights: Array = (member / member.sum(axis=1, keepdims=True)).astype(np.complex64)
    return weights


def mean_poses(weights: Any, direction: Any, place_m: Any) -> tuple[Any, Any]:
    """(P,) directions and places, as arrays or tensors. Directions are averaged as vectors, so that they wrap."""
    summed = (weights * direction).sum(1)  # Apple's GPUs multiply complex matrices only in recent systems
    return summed / abs(summed).clip(min=1e-6), (weights * place_m).sum(1)
