"""The rivals of a link: other stories in which two cameras see the same people walk the same way.

They may see them at other times, as on laps of a track or in the next room, or in a mirror. Verification against
chance cannot tell these from the truth. So the linked tracklets are laid on each other at every lag, by an affine map
that may reflect. Only true simultaneity explains their stops and swerves.
"""

from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.ground_plane import EVEN_STEP_S, GroundPoints, Instants
from birdsight.registration.fixed.verification import associate
from birdsight.registration.fixed.voting import affine_jacobian

BOXES, MOST_ROWS, REACH = 3000, 400, 72  # these bound the cost. The last is in ticks, and makes 18 s
# All tuned.
FEWEST_MATCHES, BEYOND = 4, 8  # that link two tracklets, and the ticks past those for which they are still compared
SLACK_M, FEWEST_STRIDES = 0.08, 15.0
BETTER_S, BETTER_NATS = 0.2, 5.0  # another clock is tried if it is so far off, and so much better
# True links had margins over 25 at clocks that a search found, and consistencies over 0.8. False ones had up to 8.
CLEAR_NATS, LEAST_CONSISTENCY = 14.0, 0.65


class Rivals(NamedTuple):
    delay_s: float = 0.0  # to add to the second camera's clock, for the best fit
    gain: float = 0.0  # in nats, of that over the clock as it is
    margin: float = np.inf  # of the best over any that is a second or more away
    is_mirrored: bool = False
    consistency: float = 1.0  # the share of the linked tracklets' instants at which they agree

    @property
    def has_better_clock(self) -> bool:
        return abs(self.delay_s) > BETTER_S and self.gain > BETTER_NATS

    def are_beaten(self, clock_was_guessed: bool) -> bool:
        """People who all walk one straight way fit any clock. One that the files themselves state then stands."""
        is_clear = clock_was_guessed or self.margin > CLEAR_NATS
        return is_clear and self.consistency > LEAST_CONSISTENCY and not (self.is_mirrored or self.has_better_clock)

    @classmethod
    def of(cls, first: Estimate, second: Estimate) -> "Rivals":
        instants = Instants.evenly([second], BOXES)
        ours, theirs = GroundPoints.of(second, instants), GroundPoints.of(first, instants)
        rows, tracklet = _linked(ours, theirs)
        weight = ours.walking_weight[rows]
        if weight.sum() < FEWEST_STRIDES:
            return cls()
        stride = 1 + len(rows) // MOST_ROWS
        rows, tracklet, weight = rows[::stride], tracklet[::stride], np.minimum(stride * weight[::stride], 1)
        lags = np.arange(-REACH, REACH + 1)
        other = _rows_at(theirs, tracklet, instants.time_s[ours.instant[rows]] + EVEN_STEP_S * lags[:, None])
        usable = np.flatnonzero((other >= 0) @ weight >= (other[REACH] >= 0) @ weight / 2)
        lags, other, now = lags[usable], other[usable], int(np.searchsorted(usable, REACH))
        change, chi2 = _affine_fits(ours, rows, weight * (other >= 0), theirs, other)

        def gains(over: int) -> Array:
            """Each instant counts by the ratio of its two errors, so the boxes' true noise need not be known."""
            both, noise = weight * (other >= 0) * (other[over] >= 0), np.median(chi2[over, other[over] >= 0])
            return np.asarray(np.sum(both * np.log((noise + chi2[over]) / (noise + chi2)), axis=1))

        best = int(gains(now).argmax())
        best = int(gains(best).argmax())
        turn, skew = 1 + complex(*change[best, :2]), complex(*change[best, 2:4])
        return cls(
            delay_s=float(EVEN_STEP_S * lags[best] + change[best, 6]),
            gain=float(-gains(best)[now]),
            margin=float(-gains(best)[abs(lags - lags[best]) * EVEN_STEP_S >= 1].max(initial=-np.inf)),
            is_mirrored=abs(skew) > abs(turn),
            consistency=float(np.average(chi2[best] < 9, weights=weight * (other[best] >= 0))),
        )


def _linked(ours: GroundPoints, theirs: GroundPoints) -> tuple[Array, Array]:
    """Our points round the matches of linked tracklets, each with their tracklet."""
    i, j = associate(ours, theirs, 2 * SLACK_M).likely()
    links, link, count = np.unique(ours.detections.tracklet[i] + 1j * theirs.detections.tracklet[j], False, True, True)
    tracklet = np.full(len(ours), -1)
    for index in np.argsort(count)[np.sort(count) >= FEWEST_MATCHES]:  # the stronger overwrite the weaker
        matched = ours.instant[i[link == index]]
        span = slice(*np.searchsorted(ours.instant, (matched.min() - BEYOND, matched.max() + BEYOND + 1)))
        tracklet[span][ours.detections.tracklet[span] == links[index].real] = int(links[index].imag)
    rows = np.flatnonzero((tracklet >= 0) & ours.walking)
    rows = rows[_rows_at(theirs, tracklet[rows], ours.instants.time_s[ours.instant[rows]]) >= 0]
    return rows, tracklet[rows]


def _rows_at(camera: GroundPoints, tracklet: Array, time_s: Array) -> Array:
    """Those tracklets' points at those times, or -1."""
    zero_s = camera.instants.time_s[0]
    keys = camera.detections.tracklet + 1j * np.rint((camera.instants.time_s[camera.instant] - zero_s) / EVEN_STEP_S)
    order, wanted = np.append(np.argsort(keys), -1), tracklet + 1j * np.rint((time_s - zero_s) / EVEN_STEP_S)
    rows = order[np.searchsorted(keys[order[:-1]], wanted)]
    return np.where(np.append(keys, np.nan)[rows] == wanted, rows, -1)


def _affine_fits(
    ours: GroundPoints, rows: Array, weight: Array, theirs: GroundPoints, other: Array
) -> tuple[Array, Array]:
    """For L lags of N pairs: (L, 7) the change as `affine_jacobian` has it, and (L, N) χ². By robust least squares."""
    jacobian, gap = (
        affine_jacobian(ours, complex(ours.place[rows].mean()))[rows],
        theirs.place[other] - ours.place[rows],
    )
    xx, xy, yy = np.moveaxis(ours.covariance[rows] + theirs.covariance[other] + (SLACK_M**2, 0, SLACK_M**2), 2, 0)
    across, down = 1 / np.sqrt(xx), 1 / np.sqrt(yy - xy * xy / xx)  # by the Cholesky factor

    def whitened(values: Array) -> Array:
        x, y, slope = values.real, values.imag, (xy / xx)[..., None]
        return np.stack([x * across[..., None], (y - slope * x) * down[..., None]], axis=2)

    design, gaps, chi2 = whitened(jacobian[None]), whitened(gap[..., None]), np.zeros(gap.shape)
    flat, prior = design.reshape(len(gap), -1, 7), np.diag([1e-3] * 6 + [EVEN_STEP_S**-2])
    for _ in range(4):
        weighted = (flat * np.repeat(weight / (1 + chi2 / 4), 2, axis=1)[..., None]).mT
        change = np.linalg.solve(weighted @ flat + prior, weighted @ gaps.reshape(len(gap), -1, 1))
        chi2 = ((gaps - (flat @ change).reshape(gaps.shape)) ** 2).sum(axis=(2, 3))
    return change[..., 0], chi2
