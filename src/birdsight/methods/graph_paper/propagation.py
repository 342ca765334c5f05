"""Graph-based pose propagation (Eq. 1 to 8) and the merging of duplicates (§3.3), on one instant.

Two cameras are joined by their most similar pair of people, and poses are chained breadth-first from a root. Poses and
features are NumPy arrays or PyTorch tensors, so the loss goes through the same code. Not from the paper: edges by
`consensus`, and `layout_margins`, which stands in for Eq. 1 where there are no pictures.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from birdsight.core import Array, Sim2
from birdsight.methods.graph_paper.consensus import SPREAD_OF_RANGE, consensus
from birdsight.registration import Edge, Order, traverse

# For `layout_margins`. Tuned on shelf and the simulator's csrd scenes, where each trades placed cameras for wrong ones.
SPREAD_RAD = np.radians(14)  # between two views of one person's heading
ROOM_M2 = 50.0  # for each person, in which a stranger could stand by chance
SAME_TURN_RAD, SAME_SHIFT_M = np.radians(35), 2.5  # two pairs that move the people so much alike are no rivals
LEAST_MARGIN = 4.0  # the log likelihood ratio of the best pair to its best rival: 55 to 1
MOST_PEOPLE = 20  # the nearest of each camera: the work grows with the fourth power


@dataclass(frozen=True)
class Thresholds:
    """The defaults are the published ones. Training sweeps a model's own."""

    similarity: float = 0.24
    distance_m: float = 2.0
    angle_deg: float = 25.0
    margin: float | None = None  # that an edge by consensus must exceed. None takes one pair


@dataclass(frozen=True, eq=False)
class Poses:
    """The N people of one instant, once for each camera that sees them."""

    camera: Array  # (N,)
    direction: Any  # (N,) complex, of length 1
    place_m: Any  # (N,) complex

    def __getitem__(self, rows: Any) -> "Poses":
        return Poses(self.camera[rows], self.direction[rows], self.place_m[rows])

    @property
    def sim2(self) -> Sim2:
        """From each person's own frame to the floor that they stand on."""
        return Sim2(self.direction, self.place_m)


@dataclass(frozen=True, eq=False)
class Registration:
    edges: list[Edge]
    root_from: dict[int, Sim2]  # for each camera that is placed
    placed: Array  # (N,) whether a sighting's camera is
    poses: Poses  # on the root's floor where placed


@dataclass(frozen=True, eq=False)
class CameraGraph:
    weights: Array  # (C, C), with an edge where above 0
    relative: Callable[[int, int], Sim2]  # the first camera's floor from the second's

    def above(self, threshold: float) -> "CameraGraph":
        return CameraGraph(self.weights * (self.weights > threshold), self.relative)

    def chained(self, root: int, order: Order = "breadth-first") -> tuple[list[Edge], dict[int, Sim2]]:
        """Eq. 2: the tree, and the root's floor from that of each camera in it, itself first."""
        edges, root_from = traverse(self.weights, root, order) if root < len(self.weights) else [], {root: Sim2()}
        for parent, child in edges:
            root_from[child] = root_from[parent] @ self.relative(parent, child)
        return edges, root_from


def similarities(features: Any) -> Any:
    """Eq. 1: (N, N) from (N, D) features of length 1. The floor under the root keeps its gradient finite."""
    distance = (2 - 2 * features @ features.T).clip(min=1e-6) ** 0.5
    return 1 / (1 + math.e**distance)


def camera_graph(own: Poses, similarity: Array, thresholds: Thresholds) -> CameraGraph:
    """From poses on each camera's own floor. As published, only the most similar pair of two cameras joins them."""
    cameras = own.camera.max(initial=0) + 1
    if thresholds.margin is None:
        best, row = best_pairs(own.camera, similarity, cameras)
        return CameraGraph(best, lambda a, b: relative_pose(own, row[a, b], row[b, a])).above(thresholds.similarity)
    margins, relative = np.zeros((cameras, cameras)), {}
    for a, b in combinations(np.unique(own.camera).tolist(), 2):
        ours, theirs = own.camera == a, own.camera == b
        surplus = similarity[ours][:, theirs] - thresholds.similarity
        margins[a, b], relative[a, b] = consensus(own[ours].sim2, own[theirs].sim2, surplus)
        margins[b, a], relative[b, a] = margins[a, b], relative[a, b].inverse
    return CameraGraph(margins, lambda a, b: relative[a, b]).above(thresholds.margin)


def register(
    own: Poses, similarity: Array, thresholds: Thresholds, root: int = 0, order: Order = "breadth-first"
) -> Registration:
    edges, root_from = camera_graph(own, similarity, thresholds).chained(root, order)
    direction, place_m = own.direction * 1, own.place_m * 1  # copies, in either library
    for camera, root_from_camera in root_from.items():
        rows = np.flatnonzero(own.camera == camera)
        direction[rows], place_m[rows] = root_from_camera @ own[rows].sim2  # Eq. 7 and 8
    return Registration(edges, root_from, np.isin(own.camera, list(root_from)), Poses(own.camera, direction, place_m))


def relative_pose(own: Poses, ours: Any, theirs: Any) -> Sim2:
    """Eq. 3 to 6: our camera's floor from theirs, if these two rows are one person."""
    return own[ours].sim2 @ own[theirs].sim2.inverse


def best_pairs(camera: Array, similarity: Array, cameras: int) -> tuple[Array, Array]:
    """§3.2: (C, C) the highest similarity between two cameras' people, and the first camera's row in that pair."""
    best, row = np.zeros((cameras, cameras)), np.zeros((cameras, cameras), int)
    rows = {index: np.flatnonzero(camera == index) for index in np.unique(camera).tolist()}
    for a, b in combinations(rows, 2):
        block = similarity[rows[a][:, None], rows[b]]
        ours, theirs = divmod(int(block.argmax()), len(rows[b]))
        best[a, b] = best[b, a] = block[ours, theirs]
        row[a, b], row[b, a] = rows[a][ours], rows[b][theirs]
    return best, row


def merge(found: Registration, alike: Array, thresholds: Thresholds) -> Array:
    """§3.3, by union-find: (N,) people, numbered from 0, and -1 in cameras that are not placed. `alike` is (N, N).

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


def mean_poses(poses: Poses, person: Array, convert: Callable[[Array], Any] = np.asarray) -> Sim2:
    """Each person's. Directions are averaged as vectors, so that they wrap. `convert` makes a tensor if need be."""
    member = person == np.arange(person.max(initial=-1) + 1)[:, None]
    weights = convert((member / member.sum(axis=1, keepdims=True)).astype(np.complex64))
    summed = (weights * poses.direction).sum(1)  # Apple's GPUs multiply complex matrices only in recent systems
    return Sim2(summed / abs(summed).clip(min=1e-6), (weights * poses.place_m).sum(1))


def layout_margins(own: Poses) -> Array:
    """(N, N), zero but for the best pair of each two cameras, which has its log likelihood ratio to the best rival.

    Each pair is a hypothesis: laid on each other, the two should bring the other people together too.
    """
    margins, by_range = np.zeros((len(own.camera),) * 2), np.argsort(np.abs(own.place_m))
    nearest = [by_range[own.camera[by_range] == camera][:MOST_PEOPLE] for camera in np.unique(own.camera)]
    for ours, theirs in combinations(nearest, 2):
        a, b = np.repeat(ours, len(theirs)), np.tile(theirs, len(ours))
        turn, shift_m = relative_pose(own, a, b)
        moved_m = turn[:, None] * own.place_m[theirs] + shift_m[:, None]  # (pairs, theirs)
        ranges_m = np.hypot(np.abs(own.place_m[theirs, None]), np.abs(own.place_m[ours]))
        variance_m2 = (SPREAD_OF_RANGE * ranges_m) ** 2
        misfit = np.abs(moved_m[..., None] - own.place_m[ours]) ** 2 / variance_m2  # (pairs, theirs, ours)
        misfit += np.abs((turn[:, None] * own.direction[theirs])[..., None] - own.direction[ours]) ** 2 / SPREAD_RAD**2
        odds = np.exp(-misfit / 2) * ROOM_M2 / (variance_m2 * SPREAD_RAD * np.sqrt(2 * np.pi))
        others = (theirs[:, None] != b[:, None, None]) & (ours != a[:, None, None])  # the pair itself always agrees
        evidence = np.log1p(odds * others)
        support = np.minimum(evidence.max(axis=1).sum(axis=1), evidence.max(axis=2).sum(axis=1))
        best = support.argmax()
        shifted_m = np.abs((moved_m - moved_m[best]).mean(axis=1))
        rivals = (np.abs(turn - turn[best]) > SAME_TURN_RAD) | (shifted_m > SAME_SHIFT_M)
        margins[a[best], b[best]] = margins[b[best], a[best]] = support[best] - support[rivals].max(initial=0.0)
    return margins


@dataclass(frozen=True, eq=False)
class FusedInstant:
    """The cameras and P people on the root's floor."""

    registration: Registration
    person: Array  # (N,) for each sighting, or -1
    direction: Array  # (P,)
    place_m: Array  # (P,)


def fuse_instant(
    own: Poses, features: Array | None, thresholds: Thresholds, root: int = 0, order: Order = "breadth-first"
) -> FusedInstant:
    """`features` is (N, D), or None where there were no pictures."""
    if features is None:
        found = register(own, layout_margins(own), Thresholds(LEAST_MARGIN), root, order)
        alike = np.ones((len(own.camera),) * 2, bool)
    else:
        similarity = similarities(features)
        found = register(own, similarity, thresholds, root, order)
        alike = similarity > thresholds.similarity
    person = merge(found, alike, thresholds)
    return FusedInstant(found, person, *mean_poses(found.poses, person))
