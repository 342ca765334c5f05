"""How well a camera agrees with its neighbours, beyond what chance would give.

Which points of two plans are the same person, and how much better that explains them than chance.
How much of a walk could not have been foretold.
Any straight walk matches any other once the map is turned and shifted, so however long it is, it is one coincidence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import i0

from birdsight.core import Array
from birdsight.measurement import kernel
from birdsight.registration.fixed.ground_plane import Plan

SEEN_BY_BOTH = 0.6  # the chance that a camera has a box for somebody in its view: others hide them, and tracklets break
SPEED_NOISE_M_S = 0.25
GATE, TAIL = 30.0, 5.0  # χ², and Student's degrees of freedom: hidden feet and merged boxes make large errors common
SAME_WAY = 3.0  # walkers who also agree in velocity are about this much likelier to be one person
FACING_SURENESS = 2.5  # von Mises concentration of the turn between two cameras' ideas of where somebody faces
LEAST_DENSITY = 0.03  # per square metre; caps what one coincidence can prove
LOOKS_WEIGHT = 1.5  # nats for each unit of cosine between two tracklets' looks


class Matches(NamedTuple):
    """Candidate pairs of points. `seen` and `ratio` have one value for each point of the first plan."""

    first: Array
    second: Array
    chance: Array  # that the pair is one person
    information: Array  # (K, 3) xx, xy, yy: the inverse covariance of the gap between them
    seen: Array  # how well the second camera sees that place and time, from 0 to 1
    ratio: Array  # how much likelier the second camera's boxes are if it sees this person too, than by chance


def match(first: Plan, second: Plan, blur_m: float | Array, second_density: Array | None = None) -> Matches:
    """`blur_m` allows for the estimates' errors. `second_density` is the second plan's at the first one's points."""
    density = second.density.at(first.place) if second_density is None else second_density
    # Where a camera has seen as many people as the other, it sees well. That needs no map of the walls.
    seen = (
        np.minimum(density / (SEEN_BY_BOTH * first.density.at(first.place) + 1e-9), 1) * second.recording[first.instant]
    )
    i, j, likelihood, information = _near_pairs(
        *(first.starts, first.place, first.spread, first.velocity, first.speed_noise),
        *(second.starts, second.place, second.spread, second.velocity, second.speed_noise),
        np.where(seen > 0.02, blur_m, -1.0) * np.ones(len(first)),
    )
    facing = FACING_SURENESS * first.facing[i] * second.facing[j].conj()
    likelihood *= np.where(first.walking[i], SAME_WAY, np.exp(facing.real) / i0(abs(facing)))
    likelihood *= looks_ratio(first, i, second, j)
    expected = SEEN_BY_BOTH * seen
    ratio = likelihood / np.maximum(density[i], LEAST_DENSITY)
    odds = expected[i] / (1 - expected[i]) * ratio
    total = np.bincount(i, odds, len(first))
    # One person is one point in each plan, so rivals on either side count against a pair.
    chance = odds / (1 + total[i] + np.bincount(j, odds, len(second))[j] - odds)
    return Matches(i, j, chance, information, seen, np.bincount(i, ratio, len(first)))


def looks_ratio(first: Plan, i: Array, second: Plan, j: Array) -> Array | float:
    """How much likelier appearance makes each pair, scaled so that strangers average 1."""
    ours, theirs = first.estimate.tracklets.looks, second.estimate.tracklets.looks
    if ours is None or theirs is None or not len(i):
        return 1.0
    ours, theirs = ours[first.glimpses.tracklet[i]], theirs[second.glimpses.tracklet[j]]
    strangers = np.exp(LOOKS_WEIGHT * np.einsum("kd,kd->k", ours[:200], theirs[::-1][:200])).mean()
    ratio: Array = np.exp(LOOKS_WEIGHT * np.einsum("kd,kd->k", ours, theirs)) / max(strangers, 1)
    return ratio


def overlapping(plans: Sequence[Plan]) -> list[tuple[int, int]]:
    """The pairs of plans that have people in the same places."""
    return [
        (a, b)
        for a, first in enumerate(plans)
        for b in range(a + 1, len(plans))
        if np.count_nonzero(plans[b].density.at(first.place[:: 1 + len(first) // 300])) > 2
    ]


def people(plans: Sequence[Plan], pairs: dict[tuple[int, int], Matches]) -> Array:
    """A label for each point of the plans, end to end. Likelier pairs join first; no person has two of one camera."""
    offsets = np.cumsum([0, *map(len, plans)])
    camera = np.repeat(np.arange(len(plans)), np.diff(offsets))
    edges = [np.column_stack([offsets[a] + m.first, offsets[b] + m.second, m.chance]) for (a, b), m in pairs.items()]
    likely = np.concatenate([np.empty((0, 3)), *(edge[edge[:, 2] > 0.5] for edge in edges)])
    label = np.arange(len(camera))
    _join(
        np.ascontiguousarray(likely[np.argsort(-likely[:, 2], kind="stable"), :2], np.int64),
        camera,
        label,
        label.copy(),
    )
    return label


@kernel
def _join(edges: Array, camera: Array, label: Array, ring: Array) -> None:
    """`ring` leads from each point round the others of its person."""
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        clash, ours = False, a
        while True:
            theirs = b
            while True:
                clash = clash or camera[ours] == camera[theirs]
                theirs = ring[theirs]
                if theirs == b:
                    break
            ours = ring[ours]
            if ours == a:
                break
        if not clash:
            while label[theirs] != label[a]:
                label[theirs], theirs = label[a], ring[theirs]
            ring[a], ring[b] = ring[b], ring[a]


@kernel
def _near_pairs(
    starts: Array,
    place: Array,
    spread: Array,
    velocity: Array,
    noise: Array,
    other_starts: Array,
    other_place: Array,
    other_spread: Array,
    other_velocity: Array,
    other_noise: Array,
    blur_m: Array,
) -> tuple[Array, Array, Array, Array]:
    room = 8 * len(place)
    first, second = np.zeros(room, np.int64), np.zeros(room, np.int64)
    likelihood, information, count = np.zeros(room), np.zeros((room, 3)), 0
    for instant in range(len(starts) - 1):
        for i in range(starts[instant], starts[instant + 1]):
            if blur_m[i] < 0:
                continue
            for j in range(other_starts[instant], other_starts[instant + 1]):
                dx, dy = place[i].real - other_place[j].real, place[i].imag - other_place[j].imag
                xx, yy = (
                    spread[i, 0] + other_spread[j, 0] + blur_m[i] ** 2,
                    spread[i, 2] + other_spread[j, 2] + blur_m[i] ** 2,
                )
                if dx * dx > GATE * xx or dy * dy > GATE * yy or count == room:
                    continue
                xy = spread[i, 1] + other_spread[j, 1]
                determinant = xx * yy - xy * xy
                chi2 = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
                dx, dy = velocity[i].real - other_velocity[j].real, velocity[i].imag - other_velocity[j].imag
                floor = SPEED_NOISE_M_S**2 + 0.3 * blur_m[i] ** 2
                vxx = 2 * (noise[i] * spread[i, 0] + other_noise[j] * other_spread[j, 0]) + floor
                vxy = 2 * (noise[i] * spread[i, 1] + other_noise[j] * other_spread[j, 1])
                vyy = 2 * (noise[i] * spread[i, 2] + other_noise[j] * other_spread[j, 2]) + floor
                chi2 += max((vyy * dx * dx - 2 * vxy * dx * dy + vxx * dy * dy) / (vxx * vyy - vxy * vxy) - 1, 0.0)
                if chi2 < GATE:
                    first[count], second[count] = i, j
                    likelihood[count] = (1 + chi2 / TAIL) ** (-TAIL / 2 - 1) / (2 * math.pi * math.sqrt(determinant))
                    information[count, 0], information[count, 2] = yy / determinant, xx / determinant
                    information[count, 1] = -xy / determinant
                    count += 1
    return first[:count], second[:count], likelihood[:count], information[:count]


FORESIGHT_S = 12.0
ALIKE_M, ALIKE_M_S = 0.9, 0.45  # wide enough for companions who walk abreast


def surprise(plan: Plan) -> Array:
    """(N,) weights that add up to about 1 along each straight walk, and for each person who stands."""
    noise_m2 = plan.spread[:, 0] + plan.spread[:, 2]
    foretold = np.zeros(len(plan))
    time_s, speed_noise = plan.instants.time_s[plan.instant], noise_m2 * plan.speed_noise
    _foretell(time_s, plan.place, plan.velocity, noise_m2, speed_noise, plan.walked, foretold)
    weight: Array = plan.stood + plan.walked / np.maximum(foretold, 1)
    return weight


@kernel
def _foretell(
    time_s: Array, place: Array, velocity: Array, noise: Array, speed_noise: Array, walked: Array, foretold: Array
) -> None:
    for i in range(len(time_s)):
        foretold[i] += walked[i]
        for j in range(i + 1, len(time_s)):
            gap_s = time_s[j] - time_s[i]
            if gap_s > FORESIGHT_S:
                break
            change, stray = velocity[j] - velocity[i], place[j] - place[i] - gap_s * (velocity[i] + velocity[j]) / 2
            leeway = ALIKE_M_S**2 + speed_noise[i] + speed_noise[j]
            reach = ALIKE_M**2 + noise[i] + noise[j] + gap_s**2 * leeway / 4
            if change.real**2 + change.imag**2 < leeway and stray.real**2 + stray.imag**2 < reach:
                foretold[i] += walked[j]
                foretold[j] += walked[i]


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
