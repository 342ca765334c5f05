"""The map's scale from people's statures, as a posterior over how tall an adult is in the fit.

Statures are a mixture of adults, of children whose share and age are unknown, and of people who sit, who stay in one
place and have wide boxes. Walking pace is a weak second witness. The evidence counts as many people as are in view at
once, since tracklets are often the same few people again.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.measurement import draw_boxes
from birdsight.registration.fixed.bundle_adjustment import Solution
from birdsight.registration.fixed.single_view import PACE_M_S

ADULT_M = ASSUMED_STATURE_M * np.geomspace(0.8, 1.8, 163)  # the grid, in steps of half a percent
ADULT_SPREAD = 0.053  # 0.09 m, over both sexes
BIAS = 0.025  # tuned: countries differ by this much, and so do the tops of detectors' boxes
# Guesses, in adult statures.
CHILD_MEANS, CHILD_SPREAD = np.linspace(0.6, 0.85, 6), 0.06
CHILD_SHARES, CHILD_SHARE_PRIOR = np.array([0.03, 0.3, 0.6, 0.92]), np.array([0.87, 0.07, 0.035, 0.025])
SEATED, SEATED_SPREAD, SEATED_GIRTH = 0.76, 0.05, 0.21
# Densities. What stands still may be a poster, and walkers stoop, but a giant whose feet are on the floor is none.
STILL_OUTLIERS, SHORT_OUTLIERS, TALL_OUTLIERS = 0.03, 0.003, 1e-5
PACE_SPREAD, PACE_TAIL = 0.17, 4.0  # of the logarithm: sites differ by a third, and players run
WALKED_M, MOST_PEOPLE, SHORTEST_ADULT_M = 1.5, 24, 1.5


class Statures(NamedTuple):
    """In the metres of a fit."""

    posterior: Array  # over ADULT_M
    standing_m: Array  # (K,) of each tracklet
    weight: Array  # (K,)

    @classmethod
    def of(cls, fit: Solution, instants: int, speeds_m_s: Array) -> "Statures":
        """The fit has people at so many instants."""
        stature_m, weight, seated = _samples(fit)
        if not weight.sum():
            return cls(softmax(-((np.log(ADULT_M / ASSUMED_STATURE_M) / 0.15) ** 2) / 2), stature_m, weight)
        weight *= np.clip(weight.sum() / instants, 1, MOST_PEOPLE) / weight.sum()
        relative = stature_m / ADULT_M[:, None]

        def density(mean: Array | float, spread: float) -> Array:
            return np.asarray(np.exp(-((np.log(relative / mean) / spread) ** 2) / 2) / (2.5 * spread))

        children, share = density(CHILD_MEANS[:, None, None], CHILD_SPREAD), CHILD_SHARES[:, None, None, None]
        standing = share * children + (1 - share) * density(1.0, ADULT_SPREAD)
        outliers = np.where(seated, STILL_OUTLIERS, np.where(relative < 1, SHORT_OUTLIERS, TALL_OUTLIERS))
        likelihood = np.log((1 - seated) * standing + seated * density(SEATED, SEATED_SPREAD) + outliers) @ weight
        log_posterior = logsumexp(likelihood + np.log(CHILD_SHARE_PRIOR)[:, None, None], axis=(0, 1))
        if len(speeds_m_s):
            unusual = np.log(np.median(speeds_m_s) * ASSUMED_STATURE_M / ADULT_M / PACE_M_S) / PACE_SPREAD
            log_posterior -= (PACE_TAIL + 1) / 2 * np.log1p(unusual**2 / PACE_TAIL)
        return cls(softmax(log_posterior), stature_m, weight * (1 - seated))

    @property
    def adult_m(self) -> float:
        return float(self._quantiles(np.array(0.5)))

    def of_those_like(self, stature_m: float) -> float:
        """The mean stature of the people whom the user has said are that tall: the adults, or else most of them."""
        if not self.weight.sum():
            return self.adult_m
        middle_m = np.quantile(self.standing_m, 0.5, weights=self.weight, method="inverted_cdf")
        usual_m = self.adult_m if stature_m > SHORTEST_ADULT_M else middle_m
        weight = self.weight * (abs(np.log(self.standing_m / usual_m)) < 3 * ADULT_SPREAD)
        return float((weight @ self.standing_m + 1e-6 * usual_m) / (weight.sum() + 1e-6))

    def errors(self, draws: int) -> Array:
        """Draws of the logarithm of the scale's error."""
        rng = np.random.default_rng(1)
        return np.asarray(np.log(self._quantiles(rng.random(draws)) / self.adult_m) + rng.normal(0, BIAS, draws))

    def _quantiles(self, shares: Array) -> Array:
        return np.interp(shares, np.cumsum(self.posterior) - self.posterior / 2, ADULT_M)


def _samples(fit: Solution) -> tuple[Array, Array, Array]:
    """Each tracklet's stature, how many of its instants count, and the chance that its person sits."""
    seen, views = fit.seen, np.diff(fit.seen.starts)
    point = np.repeat(np.arange(len(views)), views)
    girth, on_floor = np.zeros(len(point)), np.zeros(len(point), bool)
    for index, estimate in enumerate(fit.estimates):
        rows = seen.camera == index
        drawn, boxes = draw_boxes(estimate.view, fit.points[point[rows]]), seen.pixels[rows]
        girth[rows] = estimate.view["girth"] * (boxes[:, 2] - boxes[:, 0]) / (drawn[:, 2] - drawn[:, 0] + 1e-9)
        on_floor[rows] = abs(boxes[:, 3] - drawn[:, 3]) < 0.06 * (drawn[:, 3] - drawn[:, 1])
    counts = ~seen.is_joint & (views >= min(2, views.max(initial=0))) & (seen.floor_m == 0)
    # A head that is far up, with no feet under it, is of somebody on a step.
    stature_m = fit.statures[seen.tracklet]
    counts &= (np.bincount(point, on_floor) > 0) | (stature_m < 1.15 * np.median(stature_m) if len(stature_m) else True)
    tracklet, size = seen.tracklet[counts], len(fit.statures)
    weight = np.bincount(tracklet, minlength=size)

    def mean(values: Array) -> Array:
        return np.asarray(np.bincount(tracklet, values[counts], size) / np.maximum(weight, 1))

    spread_m = np.sqrt(abs(sum(mean(each**2) - mean(each) ** 2 for each in fit.points[:, :2].T)))
    wide = expit((mean(np.bincount(point, girth) / views) - SEATED_GIRTH) / 0.015)
    seated = np.where(spread_m < WALKED_M / 12**0.5, 0.02 + 0.9 * wide, 0)
    return fit.statures[weight > 0], weight[weight > 0].astype(float), seated[weight > 0]
