"""Which registered sightings are one person: union-find under the paper's three thresholds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from birdsight.core import Array
from birdsight.registration.paper.propagation import Registration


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
