"""Finds a camera that agrees with the others for only a part of the recording."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from birdsight.core import Array
from birdsight.registration.estimate import Estimate
from birdsight.registration.evidence import ENOUGH_SHARE, SHARES, Agreement, log_ratios
from birdsight.registration.plan import INSTANT_STEP_S, Instants, Plan
from birdsight.registration.trails import Trails

BINS = 40
ENOUGH_GAIN = 25.0  # nats, for two shares against one
FALL = 0.3  # a crowd hides people, and can halve the share that two cameras both see; a knock does more
SLIGHT_TURN_DEG, SLIGHT_SURENESS = (
    1.2,
    7.0,
)  # a knock that spares the matches still turns them, by so many standard errors
UNSURE = 6.0  # nats: times this close to the likeliest moment of the knock are kept out of the map
JOLT = 0.15  # of a box's height


@dataclass(frozen=True, eq=False)
class Knock:
    """On the common clock, the camera's pose is wrong from `start_s` to `end_s`."""

    plan: Plan
    start_s: float
    end_s: float
    leeway_s: float
    gain: float
    slight: bool

    def pieces(self, neighbours: Sequence[Estimate]) -> tuple[Estimate, list[Trails]]:
        """The camera in the longest piece that agrees, and the other pieces. The unsure moments are in neither."""
        estimate = self.plan.estimate
        bounds = [
            -np.inf,
            *self._moment(self.start_s, neighbours, 1),
            *self._moment(self.end_s, neighbours, -1),
            np.inf,
        ]
        own_s = [time_s if np.isinf(time_s) else float(estimate.own_time(np.array(time_s))) for time_s in bounds]
        before, during, after = (estimate.trails.between(*own_s[k : k + 2]) for k in (0, 2, 4))
        kept = max(before, after, key=len)
        return estimate.during(kept), [
            piece for piece in (before, during, after) if piece is not kept and len(piece.frame_time_s)
        ]

    def _moment(self, rough_s: float, neighbours: Sequence[Estimate], sign: int) -> tuple[float, float]:
        """The first and last time at which agreement can have ended (sign 1) or begun (-1)."""
        if np.isinf(rough_s):
            return rough_s, rough_s
        step_s = max(INSTANT_STEP_S, self.leeway_s / 500)
        instants = Instants(np.arange(rough_s - self.leeway_s, rough_s + self.leeway_s, step_s))
        found = Agreement.of(Plan.of(self.plan.estimate, instants), [Plan.of(each, instants) for each in neighbours])
        evidence = log_ratios(found.seen, found.ratio, np.array([0.5]))[0] * found.weight * found.watched
        total = sign * np.cumsum(np.bincount(np.searchsorted(instants.time_s, found.time_s), evidence, len(instants)))
        likely = instants.time_s if self.slight else instants.time_s[total > total.max() - UNSURE]
        return float(likely[0] - step_s), float(likely[-1] + 2 * step_s)


def worst_knock(plans: Sequence[Plan], found: Sequence[Agreement]) -> Knock | None:
    """A knocked camera's neighbours agree less too. The one whose own boxes jumped, or that lost the most, is to blame."""
    knocks = [
        knock for plan, each in zip(plans, found, strict=True) if (knock := _fall(plan, each) or _turn(plan, each))
    ]
    return max(knocks, key=lambda knock: (not knock.slight, knock.gain * (0.2 + _jolt(knock))), default=None)


def _bins(found: Agreement) -> tuple[Array, Array, float]:
    """Bounds that split the evidence evenly, each row's bin, and how far off a bound may be."""
    bounds = np.quantile(found.time_s, np.linspace(0, 1, BINS + 1))
    leeway_s = float(max(2 * np.median(np.diff(bounds)), 2.0))
    bounds[0], bounds[-1] = -np.inf, np.inf
    return bounds, np.searchsorted(bounds, found.time_s, "right") - 1, leeway_s


def _fall(plan: Plan, found: Agreement) -> Knock | None:
    if not len(found.time_s):
        return None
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
    return Knock(plan, bounds[start[best]], bounds[end[best]], leeway_s, gain[best], slight=False)


def _turn(plan: Plan, found: Agreement) -> Knock | None:
    matched = np.isfinite(found.turn_deg) & found.walking
    if matched.sum() < 10 * BINS:
        return None
    bounds, bin_of, leeway_s = _bins(found)
    filled = np.flatnonzero(np.bincount(bin_of[matched]) >= 5)
    turns = np.array([np.median(found.turn_deg[matched & (bin_of == index)]) for index in filled])
    best = None
    for split in range(4, len(turns) - 3):
        early, late = turns[:split], turns[split:]
        change = abs(early.mean() - late.mean())
        sureness = change / np.sqrt(
            (len(early) * early.var() + len(late) * late.var()) / (len(early) * len(late)) + 1e-9
        )
        if change > SLIGHT_TURN_DEG and sureness > (best.gain if best else SLIGHT_SURENESS):
            time_s = bounds[filled[split]]
            span = (time_s, np.inf) if len(late) <= len(early) else (-np.inf, time_s)
            best = Knock(plan, *span, leeway_s, sureness, slight=True)
    return best


def _jolt(knock: Knock) -> float:
    """The largest share of a frame's trails that break or jump, about when the knock was."""
    estimate, trails = knock.plan.estimate, knock.plan.estimate.trails
    time_s = estimate.common_time(trails.time_s[1:-1])
    near = np.flatnonzero(np.minimum(abs(time_s - knock.start_s), abs(time_s - knock.end_s)) < knock.leeway_s) + 1
    boxes, broken = trails.boxes, trails.trail[near + 1] != trails.trail[near - 1]
    jerk = abs(boxes[near + 1] - 2 * boxes[near] + boxes[near - 1]).reshape(-1, 2, 2).min(axis=1).max(axis=1, initial=0)
    jolted = broken | (jerk > JOLT * (boxes[near, 3] - boxes[near, 1]))
    frame = np.unique(trails.time_s[near], return_inverse=True)[1]
    return float((np.bincount(frame, jolted) / (np.bincount(frame) + 1)).max(initial=0))
