"""Registration of worn cameras to the others, by a hidden Markov model over each pair's relative heading.

A worn camera knows where people are around it, and how it has turned, but hardly where it has walked. Two cameras that
share two people, their wearers included, fit a relative pose at that instant, though strangers often fit one too. The
right poses all have one turn between the cameras' own maps, which drifts slowly. The forward-backward algorithm finds
it over the whole recording. The instants that agree with it are meetings, and a pose graph over those moves the paths:
headings first, by chordal relaxation (Carlone et al., 2015), and then places.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from birdsight.core import Array
from birdsight.measurement import CROWD_PER_M2, STATURE_SPREAD_M
from birdsight.registration.moving.association import APPEARANCE_SCORE
from birdsight.registration.moving.factor_graph import FactorGraph
from birdsight.registration.moving.state import HEADING
from birdsight.registration.moving.track_association import KNOT_S, velocities

BINS, MOST_PEOPLE, KNOTS_AT_ONCE = 72, 6, 64  # these bound the cost; the people are the best placed of a camera
TURNS = np.exp(2j * np.pi * np.arange(BINS) / BINS).astype(np.complex64)
# Tuned on simulated wearers. Spreads are standard deviations along one axis.
PLACE_NOISE_M, VELOCITY_NOISE_M_S, STATURE_NOISE_M = 0.1, 0.35, 0.09
STRANGERS_M_S = 1.0  # of the velocity between two people
MISSED, IN_VIEW, NEAREST_M = 0.25, 0.85, 0.8  # the chance for somebody in that share of the picture's width
SHARE_NOBODY, ANCHOR = 0.5, 0.05  # the prior of that, and of two given people being one
FRESH, JUMP = 0.8, 1e-4  # the share of a knot's evidence that is new, and the chance that a turn was missed
SURE, SURE_BINS = 0.5, 2
MEETING_SPREAD = 0.3, 0.06  # in metres and radians
WALKS_OFF_M_S = 0.5  # from where a meeting put it


class Surroundings(NamedTuple):
    """One camera at K knots, with up to P people round it. Places are relative to the camera, on its own map."""

    knot: Array  # (K,)
    frame: Array  # (K,) of the graph
    place: Array  # (K, P)
    velocity: Array
    variance: Array  # (K, P) of a place; infinite for nobody
    stature_m: Array
    appearance: Array  # (K, P, D)
    is_wearer: Array
    ahead: Array  # (K,)
    widest_cos: Array  # (K,)

    @classmethod
    def of(cls, graph: FactorGraph, camera: int, frames: Array) -> "Surroundings":
        """In those of the graph's frames that an (F,) mask has."""
        points, view, own = graph.points, graph.lens_view(camera)[0], graph.camera == camera
        variance = (points["covariance"][:, 0, 0] + points["covariance"][:, 1, 1]) / 2
        rows = np.flatnonzero((points["camera"] == camera) & frames[points["frame"]])
        rows = rows[np.lexsort((variance[rows], points["knot"][rows]))]
        knot, first, index = np.unique(points["knot"][rows], return_index=True, return_inverse=True)
        slot = np.arange(len(rows)) - first[index]

        def table(values: Array, blank: float = 0) -> Array:
            filled = np.full((len(knot), MOST_PEOPLE, *values.shape[1:]), blank, values.dtype)
            filled[index[slot < MOST_PEOPLE], slot[slot < MOST_PEOPLE]] = values[rows[slot < MOST_PEOPLE]]
            return filled

        x, y, heading = (
            np.interp(KNOT_S * knot, graph.time_s[own], graph.values.poses[own, k]) for k in (0, 1, HEADING)
        )
        place = table(points["mean"][:, :2] @ (1, 1j)) - (x + 1j * y)[:, None]
        variance = table(variance, np.inf) + PLACE_NOISE_M**2 + (graph.lens_spread(camera) * abs(place)) ** 2 / 4
        widest_cos = np.full(len(knot), np.cos(np.arctan(IN_VIEW * view["width"] / 2 / view["fx"])))
        cues = table(points["mean"][:, 2]), table(points["appearance"]), table(points["is_wearer"])
        frame = points["frame"][rows[first]]
        return cls._make(
            [knot, frame, place, table(velocities(points)[0]), variance, *cues, np.exp(1j * heading), widest_cos]
        )

    def at(self, rows: Array | slice) -> "Surroundings":
        return Surroundings._make(column[rows] for column in self)


def register(graph: FactorGraph, free: Array, held: Array) -> Array:
    """Moves the poses of the graph's `free` frames, to each other and to the `held` ones. Both are (F,) masks.

    Gives (F, 2) how far the place and heading of each may then be off.
    """
    cameras = np.unique(graph.camera[free | held]).tolist()
    around, found = {camera: Surroundings.of(graph, camera, free | held) for camera in cameras}, []
    for one, other in combinations(cameras, 2):
        if free[graph.starts[[one, other]]].any():
            _, ours, theirs = np.intersect1d(around[one].knot, around[other].knot, return_indices=True)
            found += [_meetings(graph, around[one].at(ours), around[other].at(theirs))] if len(ours) else []
    spreads = np.tile((np.inf, MEETING_SPREAD[1]), (len(free), 1))
    if not sum(len(each[0]) for each in found):
        return spreads
    a, b, turn, shift = map(np.concatenate, zip(*found, strict=True))
    assert graph.samples
    poses, errors, time_s = graph.values.poses, graph.samples.poses, graph.time_s
    place, later = poses[:, :2] @ (1, 1j), np.flatnonzero((np.diff(graph.camera, prepend=-1) == 0) & free)
    ends, steps, ones = (
        (np.append(later, b), np.append(later - 1, a)),
        errors[later] - errors[later - 1],
        np.ones(len(a)),
    )
    # With nothing held, the camera that has the most meetings keeps its own map, but loosely.
    is_root = graph.camera == np.bincount(graph.camera[np.append(a, b)]).argmax()
    stays = np.where(free, 1e-9 + 0.01 * (is_root & ~held.any()), 1e9)

    variance = np.append(steps[:, HEADING].var(axis=1) + 1e-5, MEETING_SPREAD[1] ** 2 * ones)
    turns = _solved(
        *ends, np.append(np.ones(len(later)), turn), np.zeros(len(variance)), variance, np.ones(len(free)), stays
    )
    turns /= abs(turns)
    variance = np.append(steps[:, :2].var(axis=2).mean(axis=1) * 4 + 1e-4, MEETING_SPREAD[0] ** 2 * ones)
    gaps = np.append(turns[later] * (place[later] - place[later - 1]), turns[a] * shift)
    place = _solved(*ends, np.ones(len(gaps)), gaps, variance, place, stays)
    poses[free, 0], poses[free, 1] = place.real[free], place.imag[free]
    poses[free, HEADING] += np.unwrap(np.angle(turns))[free]

    agrees = abs(place[b] - place[a] - turns[a] * shift) < 2 * MEETING_SPREAD[0]
    for camera in cameras:
        met_s = np.sort(time_s[np.intersect1d(np.append(a[agrees], b[agrees]), np.flatnonzero(graph.camera == camera))])
        met_s, own_s = np.concatenate([[-np.inf], met_s, [np.inf]]), time_s[graph.camera == camera]
        after = np.searchsorted(met_s, own_s)
        since_s = np.minimum(met_s[after] - own_s, own_s - met_s[after - 1])
        spreads[graph.camera == camera, 0] = np.hypot(MEETING_SPREAD[0], WALKS_OFF_M_S * since_s)
    return spreads


def _meetings(graph: FactorGraph, ours: Surroundings, theirs: Surroundings) -> tuple[Array, Array, Array, Array]:
    """Our frames and theirs, the turn that takes their map to ours, and where they then are from us."""
    assert graph.samples
    blocks = [slice(first, first + KNOTS_AT_ONCE) for first in range(0, len(ours.knot), KNOTS_AT_ONCE)]
    parts = [_single_instants(ours.at(each), theirs.at(each)) for each in blocks]
    odds, shared, shift = map(np.concatenate, zip(*parts, strict=True))
    drift = np.diff(graph.samples.poses[ours.frame, HEADING] - graph.samples.poses[theirs.frame, HEADING], axis=0)
    turned = sum(
        abs(np.diff(graph.values.poses[each.frame, HEADING])) * graph.lens_spread(graph.camera[each.frame[0]]) ** 2
        for each in (ours, theirs)
    )
    chance = _forward_backward(odds**FRESH, drift.var(axis=1) + turned) * shared / odds
    near = sum(np.roll(chance, step, axis=1) for step in range(-SURE_BINS, SURE_BINS + 1))
    rows = np.flatnonzero(np.max(near, axis=1) > SURE)
    best = chance[rows].argmax(axis=1)
    return ours.frame[rows], theirs.frame[rows], TURNS[best], shift[rows, best]


def _single_instants(ours: Surroundings, theirs: Surroundings) -> tuple[Array, Array, Array]:
    """(K, BINS) for each turn: its likelihood ratio, the part of that in which two or more are shared, and the shift.

    Each pair of one of our people and one of theirs is an anchor in turn. It gives a shift, which the others judge.
    """
    possible = np.isfinite(ours.variance[:, :, None] + theirs.variance[:, None]) & ~(
        ours.is_wearer[:, :, None] & theirs.is_wearer[:, None]
    )
    k, i, j = np.nonzero(possible)
    cue = np.log(2**0.5 * STATURE_SPREAD_M / STATURE_NOISE_M) - 2 * np.log1p(
        ((ours.stature_m[k, i] - theirs.stature_m[k, j]) / STATURE_NOISE_M) ** 2 / 3
    )
    looks = ours.appearance[k, i], theirs.appearance[k, j]
    cue += APPEARANCE_SCORE[0] * (looks[0] * looks[1]).sum(axis=1) - APPEARANCE_SCORE[1] * (
        looks[0].any(1) & looks[1].any(1)
    )
    shift, drift = (
        (a[k, i, None] - b[k, j, None] * TURNS).astype(np.complex64)
        for a, b in ((ours.place, theirs.place), (ours.velocity, theirs.velocity))
    )
    variance = ours.variance[k, i] + theirs.variance[k, j]

    anchor, pair = np.nonzero((k[:, None] == k) & (i[:, None] != i) & (j[:, None] != j))
    spread = (variance[anchor] + variance[pair]).astype(np.float32)[:, None]
    ratio = (
        np.exp(cue[pair, None]).astype(np.float32)
        / (2 * np.pi * CROWD_PER_M2 * spread)
        * (1 + abs(shift[anchor] - shift[pair]) ** 2 / (8 * spread)) ** -5
    )
    ratio *= (STRANGERS_M_S / VELOCITY_NOISE_M_S) ** 2 * (
        1 + abs(drift[anchor] - drift[pair]) ** 2 / (2 * VELOCITY_NOISE_M_S**2)
    ) ** -2
    odds, lone = (ANCHOR * np.exp(cue)[:, None] * np.ones(BINS) for _ in range(2))
    for own, other, person, position in ((ours, theirs, i, shift), (theirs, ours, j, -shift * TURNS.conj())):
        sums = sparse.csr_array(
            (np.ones(len(pair), np.float32), (anchor * MOST_PEOPLE + person[pair], np.arange(len(pair)))),
            (len(k) * MOST_PEOPLE, len(pair)),
        )
        support = (sums @ ratio).reshape(len(k), MOST_PEOPLE, BINS)
        ray, ahead = (
            own.place[k, :, None] - position[:, None],
            other.ahead[k, None, None] * (TURNS if own is ours else TURNS.conj()),
        )
        in_view = ((ray * ahead.conj()).real > other.widest_cos[k, None, None] * abs(ray)) & (abs(ray) > NEAREST_M)
        in_view &= (np.isfinite(own.variance[k]) & (np.arange(MOST_PEOPLE) != person[:, None]))[..., None]
        unseen = np.where(in_view, MISSED, 1)
        # A match counts once, on our side. On theirs it only makes up for the miss.
        odds *= (unseen + (1 - MISSED) * support if own is ours else np.minimum(unseen + support, 1)).prod(axis=1)
        lone *= unseen.prod(axis=1)
    shared, anchors = np.maximum(odds - lone, 0) / 2, np.zeros((3, *possible.shape, BINS), np.complex64)
    anchors[:, k, i, j] = shared + lone, shared, shift
    odds, shared, shift = anchors.reshape(3, len(possible), -1, BINS)
    best = np.take_along_axis(shift, shared.real.argmax(axis=1)[:, None], axis=1)
    shared = shared.real * (abs(shift - best) < 3 * MEETING_SPREAD[0])
    return (
        SHARE_NOBODY + odds.real.sum(axis=1),
        shared.sum(axis=1),
        (shared * shift).sum(axis=1) / (shared.sum(axis=1) + 1e-9),
    )


def _forward_backward(likelihood: Array, drift_rad2: Array) -> Array:
    """(K, BINS) the chance of each turn, which takes a random walk round the circle."""
    waves = np.arange(BINS // 2 + 1)
    kernels = (1 - JUMP * (waves > 0)) * np.exp(
        np.outer(drift_rad2, np.cos(2 * np.pi * waves / BINS) - 1) * (BINS / (2 * np.pi)) ** 2
    )
    messages = np.ones((2, *likelihood.shape))
    for message, own, steps in zip(
        (messages[0], messages[1, ::-1]), (likelihood, likelihood[::-1]), (kernels, kernels[::-1]), strict=True
    ):
        for now, kernel in enumerate(steps):
            belief = message[now] * own[now]
            message[now + 1] = np.fft.irfft(np.fft.rfft(belief / belief.sum()) * kernel)
    chance = messages.prod(axis=0) * likelihood
    return np.asarray(chance / chance.sum(axis=1, keepdims=True))


def _solved(b: Array, a: Array, factor: Array, gap: Array, variance: Array, usual: Array, stays: Array) -> Array:
    """The complex x with x[b] = factor * x[a] + gap, under Cauchy's loss. `stays` is the information of x = usual."""
    rows = np.arange(len(a))
    jacobian = sparse.csr_array(
        (np.append(np.ones(len(a)), -factor), (np.tile(rows, 2), np.append(b, a))), (len(a), len(usual)), complex
    )
    weights = 1 / variance
    for _ in range(5):
        weighted = jacobian.conj().T @ sparse.diags_array(weights)
        found: Array = spsolve(
            (weighted @ jacobian + sparse.diags_array(stays)).tocsc(), weighted @ gap + stays * usual
        )
        size = 1 if gap.any() else abs(found[a]) + 1e-12  # relaxed turns shrink
        weights = 1 / (variance + abs((jacobian @ found - gap) / size) ** 2 / 2)
    return found
