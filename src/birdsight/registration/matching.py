"""Which points of two plans are the same person, and how much better that explains them than chance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import i0

from birdsight.association.compiled import kernel
from birdsight.core import Array
from birdsight.registration.plan import Plan

SEEN_BY_BOTH = 0.6  # the chance that a camera has a box for somebody in its view: others hide them, and trails break
SPEED_NOISE_M_S = 0.25
GATE, TAIL = 30.0, 5.0  # χ², and Student's degrees of freedom: hidden feet and merged boxes make large errors common
SAME_WAY = 3.0  # walkers who also agree in velocity are about this much likelier to be one person
FACING_SURENESS = 2.5  # von Mises concentration of the turn between two cameras' ideas of where somebody faces
LEAST_DENSITY = 0.03  # per square metre; caps what one coincidence can prove
LOOKS_WEIGHT = 1.5  # nats for each unit of cosine between two trails' looks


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
    ours, theirs = first.estimate.trails.looks, second.estimate.trails.looks
    if ours is None or theirs is None or not len(i):
        return 1.0
    ours, theirs = ours[first.glimpses.trail[i]], theirs[second.glimpses.trail[j]]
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
