"""Fits some cameras' places to their spots, and gives the evidence for that layout."""

import math
from typing import NamedTuple

import numpy as np

from birdsight.association.assignment import Market
from birdsight.association.compiled import Record, inner, kernel
from birdsight.association.views import project
from birdsight.core import Array
from birdsight.registration.graph import Transform, compose, invert
from birdsight.registration.instant.crowd import BELIEF, gather, to_world
from birdsight.registration.instant.spots import Spots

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

    def from_first(self) -> list[Transform]:
        """The poses of its cameras, by index, on the floor of the first of those."""
        poses = self.poses.T.tolist()
        return [compose(invert(poses[min(self.order)]), poses[camera]) for camera in sorted(self.order)]


class Fitter:
    def __init__(self, spots: Spots) -> None:
        seen = np.diff(spots.starts) > 0
        self.density = max(len(spots.camera), 1) / max(spots.area_m2[seen].sum(), 1)
        self._area_m2, count = 3 * spots.area_m2.max(), len(spots.camera)
        self._scene = spots.spots, spots.starts, spots.views, spots.looks, spots.stature_m, self.density
        self._scratch = np.zeros(count, BELIEF), np.zeros(count + 1, BELIEF), *Market.of(count, count)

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
    market, nats, count = Market(pairs, choice, whole, real), 0.0, 0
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
                starts[camera], starts[camera + 1], world, people, count, looks, stature_m, density, market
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
