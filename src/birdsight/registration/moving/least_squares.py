"""Robust sparse least squares: one Gauss-Newton step over a factor graph, and samples of its posterior.

The normal equations are factorised with their unknowns in order of time, so fill-in stays within a band, and the cost
grows with the recording. Solving them for random residuals samples the posterior (Papandreou and Yuille, 2010), which
gives any covariance without an inverse. SciPy does the algebra: GTSAM and Ceres would call Python once for each box.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from birdsight.core import Array

SAMPLES = 48  # a standard deviation is then known to 10 %
RIDGE = 1e-3  # information per square metre, shared by all unknowns, so that none is singular

Term: TypeAlias = tuple[Array | int, Array | float]  # an unknown's column, and the slope by it


class Factors(NamedTuple):
    """N residuals, measured less predicted, each of which depends on K unknowns."""

    columns: Array  # (N, K)
    jacobian: Array  # (N, K) of the prediction, in standard deviations
    residuals: Array  # (N,) likewise
    weights: Array  # (N,) of Student's t, times the share of each that is independent

    @classmethod
    def of(
        cls,
        terms: Sequence[Term],
        residuals: Array,
        spread: Array | float,
        dof: float = np.inf,
        share: Array | float = 1.0,
    ) -> "Factors":
        """All broadcast to the residuals' shape."""
        columns, jacobian = (
            np.stack([np.broadcast_to(each, residuals.shape).ravel() for each in side], axis=1)
            for side in zip(*((column, slope / spread) for column, slope in terms), strict=True)
        )
        whitened = residuals / spread
        return cls(columns.astype(np.int32), jacobian, whitened.ravel(), (share / (1 + whitened**2 / dof)).ravel())

    def change(self, step: Array) -> Array:
        """(N, ...) of the predictions, after one step or several."""
        return np.asarray(
            sum(step[column].T * slope for column, slope in zip(self.columns.T, self.jacobian.T, strict=True))
        ).T

    def variance_factors(self, samples: Array, group: Array, count: int) -> Array:
        """(count,) how many times its assumed variance each group's residuals show (Förstner, 1979)."""
        redundancy = 1 - self.weights * np.mean(self.change(samples) ** 2, axis=1)
        squares, total = (
            np.bincount(group, each, count)[:count] for each in (self.weights * self.residuals**2, redundancy)
        )
        return np.asarray((squares + 2) / (np.maximum(total, 0) + 2))


class NormalEquations:
    def __init__(self, factors: Sequence[Factors], time_s: Array) -> None:
        """`time_s` is when each unknown is last needed."""
        self._rank = np.argsort(np.argsort(time_s, kind="stable"))
        roots = [np.sqrt(each.weights) for each in factors]
        entries = np.concatenate(
            [(root[:, None] * each.jacobian).ravel() for root, each in zip(roots, factors, strict=True)]
        )
        columns = self._rank.astype(np.int32)[np.concatenate([each.columns.ravel() for each in factors])]
        widths = np.concatenate([[0], *(np.full(len(each.columns), each.columns.shape[1]) for each in factors)])
        self._jacobian = sparse.csr_array((entries, columns, widths.cumsum()), (len(widths) - 1, len(time_s)))
        self._jacobian.eliminate_zeros()
        self._residuals = np.concatenate([root * each.residuals for root, each in zip(roots, factors, strict=True)])
        self._ridge = RIDGE / len(time_s)
        information = self._jacobian.T @ self._jacobian + self._ridge * sparse.eye_array(len(time_s))
        self._solver = splu(information.tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def step(self) -> Array:
        return np.asarray(self._solver.solve(self._jacobian.T @ self._residuals)[self._rank])

    def solve(self, pull: Array) -> Array:
        """What a further cost with this negative gradient adds to the step."""
        return np.asarray(self._solver.solve(pull[np.argsort(self._rank)])[self._rank])

    def samples(self) -> Array:
        """(unknowns, SAMPLES) errors, the same for the same graph."""
        rng, (rows, size), samples = np.random.default_rng(0), self._jacobian.shape, []
        for _ in range(SAMPLES // 8):  # a few at a time need less memory
            rhs = self._jacobian.T @ rng.standard_normal((rows, 8), np.float32)
            samples.append(self._solver.solve(rhs + self._ridge**0.5 * rng.standard_normal((size, 8))))
        return np.hstack(samples)[self._rank]
