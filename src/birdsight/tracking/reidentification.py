"""Re-identification of whole visits, by cosine similarity after within-class covariance normalisation (Hatch, 2006).

The classes are the site's own tracks, so it needs no labels. Each camera's descriptors are centred first. A similarity
becomes a likelihood ratio against those of people who were there at the same time, and so cannot be one person.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from birdsight.core import Array

MOST_CROPS = 12  # of a visit: more add little
MOST_FITTED = 20_000  # crops that the metric is fitted to
PAIRS_AT_ONCE = 20_000  # bounds the memory

# Tuned.
SHRINKAGE, PRIOR_VISITS = 0.2, 6.0  # of the scatter; and behind a camera's descriptors needing no shift
STRANGERS_SPREAD, PRIOR_PAIRS, TAIL = 0.3, 10.0, 8.0  # of their similarity, until pairs show it; Student's t
LEAST_SAME, MOST_SAME, SAME_BLUR = 0.2, 1.8, 0.12  # one person's similarity lies in this range, as Fisher's z
CHANGED_SHARE = 0.03  # of those who come back looking like anybody


class Samples(NamedTuple):
    """Descriptors of one kind, in order of time."""

    owner: Array  # (N,) a visit or a detection
    camera: Array
    descriptors: Array  # (N, D)

    def thinned(self) -> "Samples":
        """A few of each owner's, spread evenly."""
        order = np.argsort(self.owner, kind="stable")
        order = order[self.owner[order] >= 0]
        _, firsts, index, counts = np.unique(self.owner[order], True, True, True)
        step = (np.arange(len(order)) - firsts[index]) * MOST_CROPS // counts[index]
        rows = order[(np.diff(step, prepend=-1) != 0) | (np.diff(index, prepend=-1) != 0)]
        return Samples(self.owner[rows], self.camera[rows], self.descriptors[rows])


class Gallery:
    """One unit vector for each of `count` visits. `strangers` (2, S) are pairs that were there at the same time."""

    def __init__(self, samples: Samples, count: int, strangers: Array) -> None:
        visit, camera, descriptors = samples.thinned()
        self.crops = np.bincount(visit, minlength=count)
        self.vectors, self._reliability = np.zeros((count, descriptors.shape[1]), np.float32), np.zeros(count)
        self._strangers = 0.0, STRANGERS_SPREAD
        if len(visit) < np.count_nonzero(self.crops) + 2:
            self.crops[:] = 0
            return
        weight, rows = 1 / self.crops[visit], descriptors.astype(np.float32)
        rows -= np.average(rows, axis=0, weights=weight).astype(np.float32)
        by_visit, by_camera = (
            csr_array((weight.astype(np.float32), (each, np.arange(len(visit))))) for each in (visit, camera)
        )
        by_visit.resize(count, len(visit))
        totals = by_camera.sum(axis=1)[:, None]
        rows -= (by_camera @ rows / (totals + PRIOR_VISITS))[camera]
        for _ in range(3):  # visits that several cameras saw show their differences exactly
            rows -= (by_camera @ (rows - (by_visit @ rows)[visit]) / (totals + 0.1))[camera]
        rows /= rows.std(axis=0) + 1e-6
        means = by_visit @ rows
        fitted = np.flatnonzero(self.crops[visit] > 1)[-MOST_FITTED:]
        scatter = (rows[fitted] - means[visit[fitted]]) / np.sqrt(1 - weight[fitted, None]).astype(np.float32)
        within, size = (scatter.T @ scatter / len(fitted)).astype(float), rows.shape[1]
        shrinkage = SHRINKAGE + (1 - SHRINKAGE) * size / (size + 4 * len(fitted))
        within = (1 - shrinkage) * within + (shrinkage * np.trace(within) / size + 1e-6) * np.eye(size)
        whiten = np.linalg.inv(np.linalg.cholesky(within)).T.astype(np.float32)
        vectors = means @ whiten
        self.vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
        # The Spearman-Brown formula, from the share of one crop's variance that is its person's.
        own = max(1 - np.mean((scatter @ whiten) ** 2) / np.mean((rows[fitted] @ whiten) ** 2), 0.02)
        self._reliability = np.sqrt(self.crops * own / (1 + np.maximum(self.crops - 1, 0) * own))
        apart = self._similarity(*strangers[:, (self.crops[strangers] > 0).all(axis=0)][:, -PAIRS_AT_ONCE:])
        mean = apart.sum() / (len(apart) + PRIOR_PAIRS)
        squares = np.sum((apart - mean) ** 2) + PRIOR_PAIRS * STRANGERS_SPREAD**2
        self._strangers = mean, float(np.sqrt(squares / (len(apart) + PRIOR_PAIRS)))

    def log_ratio(self, one: Array, other: Array) -> Array:
        """That pairs of visits are one person's rather than two. It is 0 where either has no crop."""
        similarity, (mean, spread) = self._similarity(one, other), self._strangers
        least, most = np.multiply.outer((LEAST_SAME, MOST_SAME), self._reliability[one] * self._reliability[other])
        blur = np.hypot(SAME_BLUR, spread / 2)
        same = (ndtr((similarity - least) / blur) - ndtr((np.minimum(similarity, most) - most) / blur)) / (
            most - least + blur
        )
        stranger = 0.39 / spread * (1 + ((similarity - mean) / spread) ** 2 / TAIL) ** (-(TAIL + 1) / 2)
        ratio = CHANGED_SHARE + (1 - CHANGED_SHARE) * np.maximum(same, 0) / stranger
        return np.where((self.crops[one] > 0) & (self.crops[other] > 0), np.log(ratio), 0.0)

    def _similarity(self, one: Array, other: Array) -> Array:
        parts = (slice(first, first + PAIRS_AT_ONCE) for first in range(0, len(one), PAIRS_AT_ONCE))
        cosines = np.concatenate(
            [[], *(np.einsum("nd,nd->n", self.vectors[one[p]], self.vectors[other[p]]) for p in parts)]
        )
        return np.asarray(np.arctanh(cosines.clip(-0.999, 0.999)))
