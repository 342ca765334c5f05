"""How well a camera agrees with its neighbours, beyond what chance would give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from birdsight.core import Array
from birdsight.registration.matching import Matches, match, overlapping
from birdsight.registration.plan import Plan
from birdsight.registration.surprise import surprise

BLUR_M = 0.08
SHARES = np.linspace(0, 0.9, 19)
SHUFFLES = (0.31, 0.62)
JOINTS_AGREE_M = 0.045  # rays to one joint pass closer than this
JOINTS_FRESH_S = 1.0  # postures change in about this long
FEWEST_JOINTS = 6
WIDEST_TURN_DEG, FEW_PAIRS = 5.0, 100  # so that neither wrong matches nor a handful of right ones make a wobble

ENOUGH_EVIDENCE = 18.0  # nats. A search over turns, shifts, stretches and clocks finds about 12 in anything
# Nats. Unrelated recordings reached 8 at one offset of the clocks, and 17 at the best of all offsets.
ENOUGH_COINCIDENCE, ENOUGH_AT_ANY_CLOCK = 15.0, 26.0
ENOUGH_SHARE = 0.25
ENOUGH_WALKING = 12.0  # strides in common view, from which walkers alone must agree


@dataclass(frozen=True, eq=False)
class Agreement:
    """One row for each of a camera's points and each neighbour that could see it."""

    neighbour: Array
    time_s: Array  # on the common clock
    held_out: Array
    walking: Array
    seen: Array
    ratio: Array
    weight: Array  # the point's freshness, split among its rows
    surprise: Array  # the same, with a straight walk counted once
    posture: Array  # nats from joints
    watched: Array  # whether the neighbour saw anybody at all then
    turn_deg: Array  # from the point to its match, as the camera sees them; NaN without a match

    @classmethod
    def of(cls, plan: Plan, neighbours: Sequence[Plan], numbers: Sequence[int] | None = None) -> "Agreement":
        seen, ratio, posture, watched, turn = np.zeros((5, len(neighbours), len(plan)))
        standpoint, turn[:] = complex(*plan.estimate.pose[:2, 3]), np.nan
        for index, other in enumerate(neighbours):
            density = other.density.at(plan.place)
            matches = match(plan, other, BLUR_M, density)
            seen[index], posture[index] = matches.seen, _posture_evidence(plan, other, matches)
            watched[index] = np.diff(other.starts)[plan.instant] > 0
            i, j = matches.first[matches.chance > 0.5], matches.second[matches.chance > 0.5]
            turn[index, i] = np.angle((other.place[j] - standpoint) / (plan.place[i] - standpoint), deg=True)
            # Where people keep to lanes or all walk one way, more of them match by chance than their density says.
            by_chance = np.mean(
                [match(plan, other.out_of_step(share), BLUR_M, density).ratio for share in SHUFFLES], axis=0
            )
            weight = plan.walked * matches.seen
            usual = (weight @ np.minimum(by_chance, 30) + 10) / (weight.sum() + 10)
            ratio[index] = matches.ratio / np.where(plan.walking, usual, 1)
        neighbour, point = np.nonzero(seen > 0.02)
        split = 1 / np.maximum(seen.sum(axis=0), 1)[point] ** 0.7  # neighbours err apart, but share this camera's luck
        return cls(
            neighbour=neighbour if numbers is None else np.array(numbers, int)[neighbour],
            time_s=plan.instants.time_s[plan.instant[point]],
            held_out=plan.held_out[point],
            walking=plan.walking[point],
            seen=seen[neighbour, point],
            ratio=ratio[neighbour, point],
            weight=plan.fresh[point] * split,
            surprise=surprise(plan)[point] / np.maximum(seen.sum(axis=0), 1)[point],
            posture=posture[neighbour, point] * split,
            watched=watched[neighbour, point] > 0,
            turn_deg=turn[neighbour, point],
        )

    def among(self, rows: Array) -> tuple[float, float]:
        """The share of people that both cameras see, and the evidence for that against none."""
        share, evidence = best_share(self.seen[rows], self.ratio[rows], self.weight[rows])
        return share, evidence + float(self.posture[rows].sum())

    def chances(self, rows: Array) -> float:
        """How many fresh points the neighbours could have seen."""
        return float(self.weight[rows] @ self.seen[rows])

    @cached_property
    def overall(self) -> tuple[float, float]:
        return self.among(np.ones_like(self.walking))

    @property
    def share(self) -> float:
        return self.overall[0]

    @cached_property
    def walking_share(self) -> float:
        return self.among(self.walking)[0]

    @cached_property
    def evidence(self) -> float:
        """From the instants that no fit has used. Somebody who stands through them all counts in full."""
        weight = self.weight * np.where(
            self.walking, self.held_out, self.held_out / max(self.held_out.mean(), 0.3) if len(self.seen) else 0
        )
        return best_share(self.seen, self.ratio, weight)[1] + float(self.posture @ self.held_out)

    @cached_property
    def coincidence(self) -> float:
        """The evidence of all instants, with what could have been foretold left out."""
        return best_share(self.seen, self.ratio, self.surprise)[1] + float(self.posture.sum())

    @property
    def usual_turn_deg(self) -> float:
        turns_deg = self.turn_deg[np.isfinite(self.turn_deg)]
        return float(np.median(turns_deg)) if len(turns_deg) else 0.0

    @property
    def wobble_deg(self) -> float:
        """How far the matches of one instant all lie to one side together, as when the camera sways."""
        rows = np.isfinite(self.turn_deg)
        turns_deg = np.clip(self.turn_deg[rows] - self.usual_turn_deg, -WIDEST_TURN_DEG, WIDEST_TURN_DEG)
        _, instant, count = np.unique(self.time_s[rows] + 1j * self.neighbour[rows], False, True, True)
        together = (np.bincount(instant, turns_deg) ** 2).sum() - turns_deg @ turns_deg
        return float(np.sqrt(max(together, 0) / (count @ (count - 1) + FEW_PAIRS)))

    @property
    def convincing(self) -> bool:
        # People who stand agree at any offset of the clocks, so they cannot outvote walkers who do not.
        walkers_object = self.chances(self.walking) > ENOUGH_WALKING and self.walking_share < ENOUGH_SHARE
        enough = self.evidence >= ENOUGH_EVIDENCE and self.coincidence >= ENOUGH_COINCIDENCE
        return enough and self.share >= ENOUGH_SHARE and not walkers_object

    @property
    def shows_clock(self) -> bool:
        """Whether it holds at an offset that a search came up with. Only walkers can tell."""
        return (
            self.coincidence >= ENOUGH_AT_ANY_CLOCK and self.among(self.walking & self.held_out)[1] >= ENOUGH_EVIDENCE
        )


def agreements(plans: Sequence[Plan]) -> list[Agreement]:
    """Of each plan with all the others."""
    pairs = overlapping(plans)
    neighbours = [[a + b - own for a, b in pairs if own in (a, b)] for own in range(len(plans))]
    return [Agreement.of(plan, [plans[k] for k in near], near) for plan, near in zip(plans, neighbours, strict=True)]


def log_ratios(seen: Array, ratio: Array, shares: Array = SHARES) -> Array:
    """(S, N) each point's evidence, if the other camera sees each of these shares of the people in its view."""
    evidence: Array = np.log1p(shares[:, None] * (seen * (ratio - 1)))
    return evidence


def best_share(seen: Array, ratio: Array, weight: Array) -> tuple[float, float]:
    """The likeliest share and its evidence. Both are near 0 for cameras that see other people."""
    rows = (seen > 0.02) & (weight > 0)
    evidence = log_ratios(seen[rows], ratio[rows]) @ weight[rows]
    return float(SHARES[evidence.argmax()]), float(evidence.max())


def _posture_evidence(first: Plan, second: Plan, matches: Matches) -> Array:
    """For each point of the first plan: whether the two cameras' rays to its joints meet."""
    if first.glimpses.joints is None or second.glimpses.joints is None:
        return np.zeros(len(first))
    likely = matches.chance > 0.5
    i, j = matches.first[likely], matches.second[likely]
    ours, theirs = first.estimate.rays(first.glimpses.joints[i]), second.estimate.rays(second.glimpses.joints[j])
    normal = np.cross(ours, theirs)
    baseline = second.estimate.pose[:3, 3] - first.estimate.pose[:3, 3]
    gap_m = abs(normal @ baseline) / (np.linalg.norm(normal, axis=-1) + 1e-9)
    enough = np.isfinite(gap_m).sum(axis=1) >= FEWEST_JOINTS
    if not enough.any():
        return np.zeros(len(first))
    evidence = np.clip(3 * np.log(JOINTS_AGREE_M / (np.nanmean(np.minimum(gap_m[enough], 0.15), axis=1) + 1e-9)), -2, 2)
    return np.bincount(
        i[enough], evidence * first.instants.step_s[first.instant[i[enough]]] / JOINTS_FRESH_S, len(first)
    )
