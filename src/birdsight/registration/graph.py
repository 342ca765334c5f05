"""The co-visibility graph of the cameras, and rigid moves of the floor chained along it.

A place is a complex number x + iy, and a direction is one of length 1. The arithmetic takes Python's numbers, NumPy's
arrays and PyTorch's tensors alike, so a loss goes through the code that places the cameras.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

import numpy as np

from birdsight.core import Array

Order: TypeAlias = Literal["breadth-first", "depth-first", "straight", "strongest"]
Edge: TypeAlias = tuple[int, int]  # parent, child
Transform: TypeAlias = tuple[Any, Any]  # (turn, shift_m): a place becomes turn * place + shift_m

IDENTITY: Transform = (1 + 0j, 0j)


def traverse(weights: Array, root: int, order: Order = "breadth-first") -> list[Edge]:
    """A tree over the cameras that `root` reaches, each parent before its children.

    `weights` is (C, C) and symmetric, with an edge wherever it is above 0. Breadth-first gives the shortest paths, and
    of those the one whose last edge is strongest. Depth-first goes on by the strongest edge. Straight keeps only the
    root's own edges. Strongest gives the maximum spanning tree.
    """
    weights = np.where(weights > 0, weights, 0.0)
    np.fill_diagonal(weights, 0.0)
    if order == "straight":
        return [(root, child) for child in np.flatnonzero(weights[root]).tolist()]
    if order == "depth-first":
        return _depth_first(weights, root)
    edges: list[Edge] = []
    reached = np.arange(len(weights)) == root
    parent, strength = np.full(len(weights), root), weights[root].copy()  # each camera's best edge into the tree
    while (offers := np.where(reached, 0.0, strength)).any():
        children = [int(offers.argmax())] if order == "strongest" else np.flatnonzero(offers).tolist()
        edges += [(int(parent[child]), child) for child in children]
        reached[children] = True
        for child in children:
            better = weights[child] > strength
            parent[better], strength[better] = child, weights[child, better]
    return edges


def path_lengths(edges: Iterable[Edge], root: int) -> dict[int, int]:
    lengths = {root: 0}
    for parent, child in edges:
        lengths[child] = lengths[parent] + 1
    return lengths


def chain(edges: Iterable[Edge], root: int, parent_from_child: Callable[[int, int], Transform]) -> dict[int, Transform]:
    """`root_from_camera` for each camera of the tree."""
    root_from = {root: IDENTITY}
    for parent, child in edges:
        root_from[child] = compose(root_from[parent], parent_from_child(parent, child))
    return root_from


def compose(a_from_b: Transform, b_from_c: Transform) -> Transform:
    return a_from_b[0] * b_from_c[0], a_from_b[0] * b_from_c[1] + a_from_b[1]


def invert(a_from_b: Transform) -> Transform:
    return 1 / a_from_b[0], -a_from_b[1] / a_from_b[0]


def through_person(a_from_person: Transform, b_from_person: Transform) -> Transform:
    """`a_from_b`, from one person's (direction, place) in each of the two frames."""
    return compose(a_from_person, invert(b_from_person))


def _depth_first(weights: Array, root: int) -> list[Edge]:
    edges: list[Edge] = []
    waiting, path = np.arange(len(weights)) != root, [root]
    while path:
        offers = weights[path[-1]] * waiting
        if not offers.any():
            path.pop()
            continue
        child = int(offers.argmax())
        edges.append((path[-1], child))
        waiting[child] = False
        path.append(child)
    return edges
