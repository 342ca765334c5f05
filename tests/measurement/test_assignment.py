import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from birdsight.measurement.assignment import MOST_PAIRS, Assignment, add_pair, assign
from birdsight.measurement.jit import kernel


@kernel
def choose(gains, assignment):
    count = np.int64(0)
    for row in range(gains.shape[0]):
        for column in range(gains.shape[1]):
            count = add_pair(assignment.pairs, count, row, column, gains[row, column])
    assign(assignment, count, gains.shape[0], gains.shape[1])


def test_the_sparse_assignment_is_as_good_as_scipys():
    rng = np.random.default_rng(0)
    for _ in range(500):
        gains = rng.normal(size=rng.integers(MOST_PAIRS + 1, size=2)).round(rng.integers(3))
        assignment = Assignment.of(*gains.shape)
        choose(gains, assignment)
        rows = np.flatnonzero(assignment.choice[: len(gains)] >= 0)
        assert len(set(assignment.choice[rows])) == len(rows)
        best = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
        assert gains[rows, assignment.choice[rows]].sum() == pytest.approx(best)
