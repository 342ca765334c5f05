"""Fits some cameras' places to their spots, and gives the evidence for that layout.

Joins the spots of placed cameras into people, and tells how much likelier that makes them than chance.
Guesses at how one camera stands to another: take two spots for one person, and let the rest vote on the turn.
"""

import math
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Sim2
from birdsight.measurement import Assignment, Record, add_pair, assign, inner, invert_symmetric, kernel, project
from birdsight.registration.single_frame.observations import STATURE_SPREAD_M, Spots

TURNS = 48
ANCHORS = 10  # of the first camera's best-placed people, one is shared if any are
NOISE_M = 0.12
TURN = np.exp(2j * np.pi * np.arange(TURNS) / TURNS)


def spans(spots: Array) -> Array:
    """(N, N, 4) between one camera's spots: the distance, its variance, the direction in bins, the variance across."""
    found = np.zeros((len(spots), len(spots), 4))
    _fill_spans(spots, found)
    return found


@kernel
def _fill_spans(spots: Array, found: Array) -> None:
    for i in range(len(spots)):
        for k in range(len(spots)):
            dx, dy = spots[k].mean[0] - spots[i].mean[0], spots[k].mean[1] - spots[i].mean[1]
            a, b, length2 = spots[i].covariance, spots[k].covariance, dx * dx + dy * dy + 1e-9
            xx, xy, yy = a[0, 0] + b[0, 0], a[0, 1] + b[0, 1], a[1, 1] + b[1, 1]
            along = (xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy) / length2
            found[i, k, 0], found[i, k, 1] = math.sqrt(length2), along + NOISE_M**2
            found[i, k, 2], found[i, k, 3] = math.atan2(dy, dx) * TURNS / (2 * math.pi), xx + yy - along + NOISE_M**2


@inner
def same_way(first: complex, second: complex) -> float:
    """Nats for two von Mises directions being one. Left and right get swapped, so it is never far below 0."""
    both = first + second
    joined = math.sqrt(both.real**2 + both.imag**2 + 4) + 2
    apart = math.sqrt(first.real**2 + first.imag**2 + 4) + math.sqrt(second.real**2 + second.imag**2 + 4)
    return max(joined - apart, -3.0)


@kernel
def vote(
    first: Array, second: Array, first_spans: Array, second_spans: Array, looks: Array, density: float
) -> tuple[Array, Array, Array]:
    """For each anchoring pair of spots: its votes, and the turn and shift that lay the second camera on the first."""
    anchors, count = min(len(first), ANCHORS), len(second)
    cues = np.empty((len(first), count, TURNS), np.float32)
    for k in range(len(first)):
        for m in range(count):
            taller = first[k].mean[2] - second[m].mean[2]
            for turn in range(TURNS):
                cues[k, m, turn] = (
                    looks[k, m] + same_way(first[k].facing, TURN[turn] * second[m].facing) - 8 * taller**2
                )
    heights, turns = np.zeros(anchors * count), np.zeros(anchors * count, np.complex128)
    shifts, total, best = turns.copy(), np.zeros(TURNS, np.float32), np.zeros(TURNS, np.float32)
    for i in range(anchors):
        for j in range(count):
            for turn in range(TURNS):
                total[turn] = cues[i, j, turn]
            for k in range(i + 1, len(first)):
                voted = False
                for m in range(count):
                    gap, along = (
                        first_spans[i, k, 0] - second_spans[j, m, 0],
                        first_spans[i, k, 1] + second_spans[j, m, 1],
                    )
                    if gap * gap > 5 * along or m == j:
                        continue
                    across = first_spans[i, k, 3] + second_spans[j, m, 3]
                    nats = 1 - math.log(math.pi * density * math.sqrt(along * across) + 0.02) - gap * gap / along / 2
                    bins = 0.5 + math.sqrt(across) / first_spans[i, k, 0] * TURNS / (2 * math.pi)
                    middle, reach = first_spans[i, k, 2] - second_spans[j, m, 2] + 2 * TURNS, min(2 * bins, TURNS / 4)
                    for near in range(int(middle - reach) + 1, int(middle + reach) + 1):
                        turn = near % TURNS
                        best[turn] = max(best[turn], nats + cues[k, m, turn] - ((near - middle) / bins) ** 2 / 2)
                    voted = True
                if voted:
                    for turn in range(TURNS):
                        total[turn] += best[turn]
                        best[turn] = 0
            peak, slot = 0, i * count + j
            for turn in range(TURNS):
                if total[turn] > total[peak]:
                    peak = turn
            heights[slot], turns[slot] = total[peak], TURN[peak]
            shifts[slot] = complex(first[i].mean[0], first[i].mean[1])
            shifts[slot] -= TURN[peak] * complex(second[j].mean[0], second[j].mean[1])
    return heights, turns, shifts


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
    assignment: Assignment,
) -> tuple[int, float]:
    """Adds one camera's spots to the first `count` people, whose last row is spare. Gives their new count, and nats."""
    both, offers, nats = people[len(people) - 1], 0, 0.0
    for row in range(first, end):
        for index in range(count):
            gain = _gain(people[index], row, world, looks, stature_m, density, both)
            offers = add_pair(assignment.pairs, offers, row - first, index, gain)
    assign(assignment, offers, end - first, count)
    for row in range(first, end):
        index = assignment.choice[row - first]
        if index < 0:
            people[count], index, count = world[row], count, count + 1
        else:
            nats += _gain(people[index], row, world, looks, stature_m, density, both)
            world[row].next, people[index] = people[index].next, both
        people[index].next = row
    return count, nats


BLUR_M = 0.06  # what the body's model leaves unexplained
FIRST_BLUR_M = 0.5  # of a newcomer, which stands where a rough guess put it
FARTHEST_M, WIDEST_RAD = 30.0, 2.0  # keep a camera that shares one person or none from making the fit singular
# Nats for each person in a camera's view whom it does not see: in the open, and among walls, which cost some too.
MISS_IN_THE_OPEN, MISS_AMONG_WALLS, WALLS = 1.5, 0.15, 3.0


class Layout(NamedTuple):
    nats: float
    order: tuple[int, ...]  # of the cameras in it. The first holds the frame
    poses: Array  # (2, C) turn and shift from each camera's own floor
    information: Array  # (3 * len(order),) squared, of x, y and heading

    def from_first(self) -> list[Sim2]:
        """The poses of its cameras, by index, on the floor of the first of those."""
        poses = [Sim2(*pose) for pose in self.poses.T.tolist()]
        return [poses[min(self.order)].inverse @ poses[camera] for camera in sorted(self.order)]


class Fitter:
    def __init__(self, spots: Spots) -> None:
        seen = np.diff(spots.starts) > 0
        self.density = max(len(spots.camera), 1) / max(spots.area_m2[seen].sum(), 1)
        self._area_m2, count = 3 * spots.area_m2.max(), len(spots.camera)
        self._scene = spots.spots, spots.starts, spots.views, spots.looks, spots.stature_m, self.density
        self._scratch = np.zeros(count, BELIEF), np.zeros(count + 1, BELIEF), *Assignment.of(count, count)

    def fitted(self, order: tuple[int, ...], poses: Array, blur_m: float = FIRST_BLUR_M) -> Layout:
        """The last camera of the order is the newcomer."""
        poses, information = poses.copy(), np.zeros((3 * len(order), 3 * len(order)))
        nats = _fit(np.array(order), poses, information, blur_m, *self._scene, *self._scratch)
        # Each camera could have stood anywhere and faced any way.
        return Layout(
            nats + (len(order) - 1) * math.log(math.sqrt(2 * math.pi) / self._area_m2), order, poses, information
        )


@kernel
def _fit(
    order: Array,
    poses: Array,
    information: Array,
    blur_m: float,
    spots: Array,
    starts: Array,
    views: Array,
    looks: Array,
    stature_m: float,
    density: float,
    world: Array,
    people: Array,
    pairs: Array,
    choice: Array,
    whole: Array,
    real: Array,
) -> float:
    assignment, nats, count = Assignment(pairs, choice, whole, real), 0.0, 0
    equations, slopes = np.zeros((len(information), len(information) + 1)), np.zeros((len(order), 3, 3))
    for blur in (blur_m, 0.4 * blur_m, 0.0):
        nats, count = 0.0, 0
        for rank, camera in enumerate(order):
            for row in range(starts[camera], starts[camera + 1]):
                to_world(
                    spots[row], poses[0, camera], poses[1, camera], BLUR_M + blur * (rank == len(order) - 1), world[row]
                )
                world[row].camera = rank
            count, gain = gather(
                starts[camera], starts[camera + 1], world, people, count, looks, stature_m, density, assignment
            )
            nats += gain
        for a in range(len(equations)):
            for b in range(len(equations) + 1):
                equations[a, b] = (a == b) * (1e9 if a < 3 else WIDEST_RAD**-2 if a % 3 == 2 else FARTHEST_M**-2)
        for index in range(count):
            if world[people[index].next].next >= 0:
                _add_person(people[index], world, order, poses, slopes, equations)
        for a in range(len(equations)):
            for b in range(len(equations)):
                information[a, b] = equations[a, b]
        nats -= _solve(equations) / 2
        for rank, camera in enumerate(order):
            turn = min(max(equations[3 * rank + 2, -1], -0.3), 0.3)
            poses[0, camera] *= complex(math.cos(turn), math.sin(turn))
            poses[1, camera] += complex(equations[3 * rank, -1], equations[3 * rank + 1, -1])
    for rank, camera in enumerate(order):
        missed = _missed(views[camera], poses[0, camera], poses[1, camera], rank, world, people, count)
        nats += math.log(math.exp(-MISS_IN_THE_OPEN * missed) + math.exp(-WALLS - MISS_AMONG_WALLS * missed))
    return nats


@inner
def _add_person(person: Record, world: Array, order: Array, poses: Array, slopes: Array, equations: Array) -> None:
    """Adds what one person says of the cameras that see them, with the person's own unknowns eliminated."""
    row, sureness = person.next, 1e-9
    while row >= 0:
        spot, at = world[row], 3 * world[row].camera
        arm, own = complex(person.mean[0], person.mean[1]) - poses[1, order[spot.camera]], slopes[spot.camera]
        for a in range(3):
            own[a, 0], own[a, 1] = spot.information[a, 0], spot.information[a, 1]
            own[a, 2] = own[a, 1] * arm.real - own[a, 0] * arm.imag
        for b in range(3):
            equations[at, at + b] += own[0, b]
            equations[at + 1, at + b] += own[1, b]
            equations[at + 2, at + b] += own[1, b] * arm.real - own[0, b] * arm.imag
            for a in range(3):
                equations[at + b, -1] += own[a, b] * (person.mean[a] - spot.mean[a])
        equations[at + 2, at + 2] += abs(spot.facing)
        equations[at + 2, -1] += (person.facing * spot.facing.conjugate()).imag / (abs(person.facing) + 1e-9)
        row, sureness = spot.next, sureness + abs(spot.facing)
    row, spread = person.next, person.covariance
    while row >= 0:
        other, at, own = person.next, 3 * world[row].camera, slopes[world[row].camera]
        while other >= 0:
            to, theirs = 3 * world[other].camera, slopes[world[other].camera]
            for a in range(3):
                for b in range(3):
                    mixed = spread[a, 0] * theirs[0, b] + spread[a, 1] * theirs[1, b] + spread[a, 2] * theirs[2, b]
                    for c in range(3):
                        equations[at + c, to + b] -= own[a, c] * mixed
            equations[at + 2, to + 2] -= abs(world[row].facing) * abs(world[other].facing) / sureness
            other = world[other].next
        row = world[row].next


@inner
def _solve(equations: Array) -> float:
    """Leaves the solution in the last column. Gives the log determinant, less that of the first camera."""
    size, log_determinant = len(equations), 0.0
    for a in range(size):
        pivot = max(equations[a, a], 1e-6)
        log_determinant += math.log(pivot) * (a >= 3)
        for c in range(a, size + 1):
            equations[a, c] /= pivot
        for b in range(size):
            factor = equations[b, a] * (b != a)
            for c in range(a, size + 1):
                equations[b, c] -= factor * equations[a, c]
    return log_determinant


@inner
def _missed(view: Record, turn: complex, shift_m: complex, rank: int, world: Array, people: Array, count: int) -> float:
    """How many of the other cameras' people are well inside this one's picture, but have no box there."""
    missed = 0.0
    for index in range(count * (view.width > 0)):
        row, views = people[index].next, 0
        while row >= 0 and world[row].camera != rank:
            row, views = world[row].next, views + 1
        if row < 0:
            own = (complex(people[index].mean[0], people[index].mean[1]) - shift_m) * turn.conjugate()
            u, v = project(view, own.real, own.imag, 1.0)[:2]
            missed += (0.03 < u / view.width < 0.97 and 0 < v < view.height) * (1.0 if views > 1 else 0.6)
    return missed
