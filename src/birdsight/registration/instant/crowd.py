"""Joins the spots of placed cameras into people, and tells how much likelier that makes them than chance."""

import math

import numpy as np

from birdsight.association.assignment import Market, assign, offer
from birdsight.association.compiled import Record, inner
from birdsight.association.lifting import invert_symmetric
from birdsight.core import Array
from birdsight.registration.instant.seeds import same_way
from birdsight.registration.instant.spots import STATURE_SPREAD_M

# A spot in the world, or a person who is the product of several.
BELIEF = np.dtype(
    [
        ("mean", "f8", (3,)),
        ("information", "f8", (3, 3)),
        ("covariance", "f8", (3, 3)),
        ("log_determinant", "f8"),  # of the information
        ("facing", "c16"),
        ("camera", "i8"),
        ("next", "i8"),  # a person's first spot, and a spot's next; or -1
    ],
    align=True,
)
PRIOR_INFORMATION = STATURE_SPREAD_M**-2  # each spot holds it, and a person must hold it once
GATE, TAIL = 25.0, 6.0


@inner
def _log_determinant(m: Array) -> float:
    a, b, c, d, e, f = m[0, 0], m[0, 1], m[0, 2], m[1, 1], m[1, 2], m[2, 2]
    return math.log(max(a * (d * f - e * e) + b * (c * e - b * f) + c * (b * e - c * d), 1e-30))


@inner
def to_world(spot: Record, turn: complex, shift_m: complex, blur_m: float, world: Record) -> None:
    place, cos, sin, own = turn * complex(spot.mean[0], spot.mean[1]) + shift_m, turn.real, turn.imag, spot.covariance
    world.mean[0], world.mean[1], world.mean[2] = place.real, place.imag, spot.mean[2]
    round_part, long_part = (own[0, 0] + own[1, 1]) / 2, complex((own[0, 0] - own[1, 1]) / 2, own[0, 1]) * turn * turn
    covariance = world.covariance
    covariance[0, 0], covariance[1, 1] = (
        round_part + long_part.real + blur_m**2,
        round_part - long_part.real + blur_m**2,
    )
    covariance[0, 1], covariance[2, 2] = long_part.imag, own[2, 2]
    covariance[0, 2], covariance[1, 2] = cos * own[0, 2] - sin * own[1, 2], sin * own[0, 2] + cos * own[1, 2]
    invert_symmetric(covariance, world.information)
    world.log_determinant, world.facing, world.next = -_log_determinant(covariance), turn * spot.facing, -1


@inner
def _joined(person: Record, spot: Record, stature_m: float, both: Record) -> float:
    """Fills `both` with their product. Gives the log of its mass: how densely the person would put the spot there."""
    excess = stature_m - person.mean[2]
    chi2, pulls = -PRIOR_INFORMATION * excess**2, both.covariance
    for a in range(3):
        pull = 0.0
        for b in range(3):
            both.information[a, b] = person.information[a, b] + spot.information[a, b]
            pull += spot.information[a, b] * (spot.mean[b] - person.mean[b])
        chi2 += pull * (spot.mean[a] - person.mean[a])
        pulls[0, a] = pull
    x, y, s = pulls[0, 0], pulls[0, 1], pulls[0, 2] - PRIOR_INFORMATION * excess
    both.information[2, 2] -= PRIOR_INFORMATION
    invert_symmetric(both.information, both.covariance)
    for a in range(3):
        step = both.covariance[a, 0] * x + both.covariance[a, 1] * y + both.covariance[a, 2] * s
        both.mean[a] = person.mean[a] + step
        chi2 -= step * (x if a == 0 else y if a == 1 else s)
    both.log_determinant, both.facing = _log_determinant(both.information), person.facing + spot.facing
    sharpness = person.log_determinant + spot.log_determinant - both.log_determinant - math.log(PRIOR_INFORMATION)
    return float(sharpness / 2 - math.log(2 * math.pi) - (TAIL / 2 + 1) * math.log(1 + max(chi2, 0.0) / TAIL))


@inner
def _gain(
    person: Record, row: int, world: Array, looks: Array, stature_m: float, density: float, both: Record
) -> float:
    spot = world[row]
    dx, dy = spot.mean[0] - person.mean[0], spot.mean[1] - person.mean[1]
    xx, yy = spot.covariance[0, 0] + person.covariance[0, 0], spot.covariance[1, 1] + person.covariance[1, 1]
    xy = spot.covariance[0, 1] + person.covariance[0, 1]
    if yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy > GATE * (xx * yy - xy * xy):
        return 0.0
    alike, views, other = 0.0, 0, person.next
    while other >= 0:
        alike, views, other = alike + looks[row, other], views + 1, world[other].next
    return (
        _joined(person, spot, stature_m, both)
        - math.log(density)
        + same_way(person.facing, spot.facing)
        + alike / views
    )


@inner
def gather(
    first: int,
    end: int,
    world: Array,
    people: Array,
    count: int,
    looks: Array,
    stature_m: float,
    density: float,
    market: Market,
) -> tuple[int, float]:
    """Adds one camera's spots to the first `count` people, whose last row is spare. Gives their new count, and nats."""
    both, offers, nats = people[len(people) - 1], 0, 0.0
    for row in range(first, end):
        for index in range(count):
            gain = _gain(people[index], row, world, looks, stature_m, density, both)
            offers = offer(market.pairs, offers, row - first, index, gain)
    assign(market, offers, end - first, count)
    for row in range(first, end):
        index = market.choice[row - first]
        if index < 0:
            people[count], index, count = world[row], count, count + 1
        else:
            nats += _gain(people[index], row, world, looks, stature_m, density, both)
            world[row].next, people[index] = people[index].next, both
        people[index].next = row
    return count, nats
