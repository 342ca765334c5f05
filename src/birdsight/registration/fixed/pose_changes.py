"""Finds a camera that agrees with the others for only a part of the recording.

Frames at which most of a camera's tracklets break or jump at once, as they do when it is knocked.
Whether a camera that still roughly agrees with the others would agree much better if it were turned.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import refine
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import INSTANT_STEP_S, Instants, Plan
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import ENOUGH_SHARE, SHARES, Agreement, log_ratios
from birdsight.registration.fixed.voting import BOXES

JOLT, JOLTED_SHARE = 0.1, 0.8  # a knock moves about that share of the boxes by so much of their height


class Jolts(NamedTuple):
    time_s: Array  # (F,) on the common clock
    nats: Array  # (F,) for a knock just after that frame, against the camera's usual faults

    @classmethod
    def of(cls, estimate: Estimate) -> "Jolts":
        tracklets = estimate.tracklets
        rows = np.flatnonzero(tracklets.tracklet[1:-1] == tracklets.tracklet[:-2]) + 1
        rows = rows[tracklets.recording(tracklets.time_s[rows] + 0.5)]
        time_s, boxes = tracklets.time_s, tracklets.boxes
        ahead = (time_s[rows + 1] - time_s[rows]) / (time_s[rows] - time_s[rows - 1])
        stray = boxes[rows + 1] - boxes[rows] - ahead[:, None] * (boxes[rows] - boxes[rows - 1])
        jump = abs(stray).reshape(-1, 2, 2).min(axis=1).max(axis=1, initial=0) / (boxes[rows, 3] - boxes[rows, 1])
        jolted = (tracklets.tracklet[rows + 1] != tracklets.tracklet[rows]) | (jump > JOLT)
        usual = (jolted.sum() + 1) / (len(jolted) + 2)
        frames_s, frame = np.unique(time_s[rows], return_inverse=True)
        nats = np.bincount(frame, np.log(np.where(jolted, JOLTED_SHARE / usual, (1 - JOLTED_SHARE) / (1 - usual))))
        return cls(estimate.common_time(frames_s), nats)

    def sharpest(self) -> tuple[float, float]:
        """Its time, and its evidence beyond what the best of so many frames has by chance."""
        if not len(self.nats):
            return 0.0, -np.inf
        return float(self.time_s[self.nats.argmax()]), float(self.nats.max() - np.log(len(self.nats)))


BLURS_M = (0.6, 0.3, 0.12)
CLEAR_GAIN = 10.0  # nats; three more unknowns gain about two in anything
SLIGHTEST_DEG = 1.5  # boxes' own faults turn a camera by up to half of this


class Turned(NamedTuple):
    pose: Array
    gain: float  # nats

    @classmethod
    def of(cls, estimate: Estimate, neighbours: Sequence[Estimate]) -> "Turned":
        instants = Instants.shared_by([estimate], BOXES // 2)
        loose = estimate.freeing([unknown.TILT_X, unknown.TILT_Y, unknown.HEADING])
        plan, *others = (Plan.of(each, instants) for each in [loose, *neighbours])
        free = np.zeros((1 + len(others), UNKNOWNS), bool)
        free[0] = True
        turned = refine([plan, *others], free, BLURS_M)[0][0]
        before, after = (Agreement.of(each, others) for each in (plan, turned))
        return cls(turned.estimate.pose, after.overall[1] - before.overall[1])


def degrees_between(first_pose: Array, second_pose: Array) -> float:
    cosine = (np.trace(first_pose[:3, :3].T @ second_pose[:3, :3]) - 1) / 2
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))


def gain_from_turning(estimate: Estimate, neighbours: Sequence[Estimate]) -> float:
    """Nats, or 0 unless the turn and the gain are both clear."""
    pose, gain = Turned.of(estimate, neighbours)
    return gain * (gain > CLEAR_GAIN and degrees_between(pose, estimate.pose) > SLIGHTEST_DEG)


def gain_from_splitting(estimate: Estimate, neighbours: Sequence[Estimate], own_s: float) -> float:
    """The same, for one turn before that time and another after it."""
    halves = estimate.tracklets.between(-np.inf, own_s), estimate.tracklets.between(own_s, np.inf)
    if not all(map(len, halves)):
        return 0.0
    early, late = (Turned.of(estimate.during(half), neighbours) for half in halves)
    gain = early.gain + late.gain
    return gain * (gain > CLEAR_GAIN and degrees_between(early.pose, late.pose) > SLIGHTEST_DEG)


BINS = 40
ENOUGH_GAIN = 25.0  # nats, for two shares against one
FALL = 0.3  # a crowd hides people, and can halve the share that two cameras both see; a knock does more
WORTH_A_LOOK = 5.0  # standard errors
UNSURE = 6.0  # nats: times this close to the likeliest moment of the knock are kept out of the map
LIKELY_JOLT, SURE_JOLT = 2.5, 8.0  # nats
JOLT_LEEWAY_S = 0.6


@dataclass(frozen=True, eq=False)
class Knock:
    """On the common clock, the camera's pose is wrong from `start_s` to `end_s`."""

    plan: Plan
    start_s: float
    end_s: float
    leeway_s: float
    gain: float
    timed: bool  # as closely as can be

    def pieces(self, neighbours: Sequence[Estimate]) -> tuple[Estimate, list[Tracklets]]:
        """The camera in the longest piece that agrees, and the other pieces. The unsure moments are in neither."""
        estimate = self.plan.estimate
        bounds = [
            -np.inf,
            *self._moment(self.start_s, neighbours, 1),
            *self._moment(self.end_s, neighbours, -1),
            np.inf,
        ]
        own_s = [time_s if np.isinf(time_s) else float(estimate.own_time(np.array(time_s))) for time_s in bounds]
        before, during, after = (estimate.tracklets.between(*own_s[k : k + 2]) for k in (0, 2, 4))
        kept = max(before, after, key=len)
        return estimate.during(kept), [
            piece for piece in (before, during, after) if piece is not kept and len(piece.frame_time_s)
        ]

    def _moment(self, rough_s: float, neighbours: Sequence[Estimate], sign: int) -> tuple[float, float]:
        """The first and last time at which agreement can have ended (sign 1) or begun (-1)."""
        if np.isinf(rough_s):
            return rough_s, rough_s
        if self.timed:
            return rough_s - self.leeway_s, rough_s + self.leeway_s
        step_s = max(INSTANT_STEP_S, self.leeway_s / 500)
        instants = Instants(np.arange(rough_s - self.leeway_s, rough_s + self.leeway_s, step_s))
        found = Agreement.of(Plan.of(self.plan.estimate, instants), [Plan.of(each, instants) for each in neighbours])
        evidence = log_ratios(found.seen, found.ratio, np.array([0.5]))[0] * found.weight * found.watched
        total = sign * np.cumsum(np.bincount(np.searchsorted(instants.time_s, found.time_s), evidence, len(instants)))
        likely = instants.time_s[total > total.max() - UNSURE]
        return float(likely[0] - step_s), float(likely[-1] + 2 * step_s)


def worst_knock(plans: Sequence[Plan], found: Sequence[Agreement]) -> Knock | None:
    """Of the plans that have an agreement. A knocked camera's neighbours agree less too, but their boxes stay put."""
    judged = [(plan, each) for plan, each in zip(plans, found, strict=False) if len(each.time_s)]
    knocks = [knock for plan, each in judged if (knock := _fall(plan, each) or _fall_at_jolt(plan, each))]
    knocks = knocks or [knock for plan, each in judged for knock in _slight_knocks(plan, each, plans)]
    return max(knocks, key=_blame, default=None)


def _slight_knocks(plan: Plan, found: Agreement, plans: Sequence[Plan]) -> Iterator[Knock]:
    estimate, neighbours = plan.estimate, [plans[other].estimate for other in np.unique(found.neighbour)]
    jolt = Jolts.of(estimate).sharpest()
    for time_s, leeway_s in [(jolt[0], JOLT_LEEWAY_S)] if jolt[1] > LIKELY_JOLT else _sharpest_turn(found):
        if gain := gain_from_splitting(estimate, neighbours, float(estimate.own_time(np.array(time_s)))):
            yield Knock(plan, *_side(time_s, time_s > np.median(found.time_s)), leeway_s, gain, timed=True)


def _fall_at_jolt(plan: Plan, found: Agreement) -> Knock | None:
    """People who stand are too few to prove a fall, but a jolt that it starts at does."""
    time_s, nats = Jolts.of(plan.estimate).sharpest()
    if nats < SURE_JOLT:
        return None
    early, late = (found.among(rows)[0] for rows in (found.time_s < time_s, found.time_s >= time_s))
    if min(early, late) > max(early, late) / 2 or max(early, late) < ENOUGH_SHARE:
        return None
    return Knock(plan, *_side(time_s, late < early), JOLT_LEEWAY_S, nats, timed=True)


def _side(time_s: float, later: bool | np.bool_) -> tuple[float, float]:
    return (time_s, np.inf) if later else (-np.inf, time_s)


def _blame(knock: Knock) -> float:
    time_s, nats = Jolts.of(knock.plan.estimate)
    near = np.minimum(abs(time_s - knock.start_s), abs(time_s - knock.end_s)) < knock.leeway_s
    return knock.gain * (2 + min(float(nats[near].max(initial=0)), 10))


def _bins(found: Agreement) -> tuple[Array, Array, float]:
    """Bounds that split the evidence evenly, each row's bin, and how far off a bound may be."""
    bounds = np.quantile(found.time_s, np.linspace(0, 1, BINS + 1))
    leeway_s = float(max(2 * np.median(np.diff(bounds)), 2.0))
    bounds[0], bounds[-1] = -np.inf, np.inf
    return bounds, np.searchsorted(bounds, found.time_s, "right") - 1, leeway_s


def _fall(plan: Plan, found: Agreement) -> Knock | None:
    bounds, bin_of, leeway_s = _bins(found)
    evidence = log_ratios(found.seen, found.ratio) * found.weight * (found.watched & found.walking)
    total = np.cumsum([np.bincount(bin_of + 1, row, BINS + 1) for row in evidence], axis=1)
    start, end = np.triu_indices(BINS + 1, 1)
    inside = total[:, end] - total[:, start]
    outside = total[:, -1:] - inside
    gain = inside.max(axis=0) + outside.max(axis=0) - total[:, -1].max()
    low, high = SHARES[inside.argmax(axis=0)], SHARES[outside.argmax(axis=0)]
    gain = np.where((low <= FALL * high) & (high >= ENOUGH_SHARE), gain - 3 * (start > 0) - 3 * (end < BINS), 0)
    best = gain.argmax()
    if gain[best] < ENOUGH_GAIN:
        return None
    return Knock(plan, bounds[start[best]], bounds[end[best]], leeway_s, gain[best], timed=False)


def _sharpest_turn(found: Agreement) -> list[tuple[float, float]]:
    """The time, with its leeway, after which the matches lie to one side or become fewer; if there is one."""
    bounds, bin_of, leeway_s = _bins(found)
    matched = np.isfinite(found.turn_deg)
    filled = np.flatnonzero(np.bincount(bin_of[matched], minlength=1) >= 3)
    turns = np.array([np.median(found.turn_deg[matched & (bin_of == index)]) for index in filled])
    shares = np.bincount(bin_of, matched, BINS) / (np.bincount(bin_of, found.seen, BINS) + 1)
    changes = [
        (sureness, bounds[bins[split]])
        for values, bins, least in ((turns, filled, SLIGHTEST_DEG / 2), (shares, np.arange(BINS), shares.max() / 4))
        for split in range(4, len(values) - 3)
        if (sureness := _sureness(values[:split], values[split:], least)) > WORTH_A_LOOK
    ]
    return [(float(max(changes)[1]), leeway_s)] if changes else []


def _sureness(early: Array, late: Array, least: float) -> float:
    change = abs(early.mean() - late.mean())
    return float((change > least) * change / np.sqrt(early.var() / len(late) + late.var() / len(early) + 1e-9))
