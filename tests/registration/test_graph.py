import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from birdsight.registration.graph import path_lengths, traverse


def random_graph(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 10)
    weights = np.triu(rng.random((count, count)) * (rng.random((count, count)) < 0.35), 1)
    return weights + weights.T, int(rng.integers(count))


@pytest.mark.parametrize("order", ["breadth-first", "depth-first", "strongest"])
def test_a_traversal_is_a_tree_of_real_edges_over_all_that_the_root_reaches(order):
    for weights, root in map(random_graph, range(60)):
        edges, hops = traverse(weights, root, order), shortest_path(weights, unweighted=True)[root]
        lengths, reached = path_lengths(edges, root), np.flatnonzero(np.isfinite(hops))
        assert sorted(lengths) == reached.tolist()
        assert len(edges) == len(reached) - 1
        assert all(weights[edge] > 0 for edge in edges)
        if order == "breadth-first":
            assert all(length == hops[camera] for camera, length in lengths.items())
        if order == "strongest":
            best = -minimum_spanning_tree(-weights[np.ix_(reached, reached)]).sum()
            assert sum(weights[edge] for edge in edges) == pytest.approx(best)


def test_the_orders_differ_on_a_triangle_with_a_tail():
    weights = np.array([[9, 3, 1, 0], [3, 9, 2, 0], [1, 2, 9, 1], [0, 0, 1, 9]])
    assert traverse(weights, 0) == [(0, 1), (0, 2), (2, 3)]
    assert traverse(weights, 0, "depth-first") == [(0, 1), (1, 2), (2, 3)]
    assert traverse(weights, 0, "straight") == [(0, 1), (0, 2)]
