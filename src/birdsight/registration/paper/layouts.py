"""A stand-in for Eq. 1 where there are no pictures. It is not the paper's.

Two sightings are taken for one person if, laid on each other, they bring the other people together too.
"""

from itertools import combinations

import numpy as np

from birdsight.core import Array
from birdsight.registration.graph import through_person
from birdsight.registration.paper.propagation import Poses

SPREAD_M, SPREAD_RAD = 0.8, np.radians(20)  # between two views of one person, once their cameras are joined
SAME_ANSWER = 2.5  # two pairs that move the people to within this many spreads of each other are no rivals
LEAST_LEAD = 0.4  # in people brought together, of the best pair over its best rival
MOST_PEOPLE = 20  # the nearest of each camera: the work grows with the fourth power


def layout_leads(own: Poses) -> Array:
    """(N, N), zero but for the best pair of each two cameras, which has its lead."""
    leads, by_range = np.zeros((len(own.camera),) * 2), np.argsort(np.abs(own.place_m))
    nearest = [by_range[own.camera[by_range] == camera][:MOST_PEOPLE] for camera in np.unique(own.camera)]
    for ours, theirs in combinations(nearest, 2):
        a, b = np.repeat(ours, len(theirs)), np.tile(theirs, len(ours))
        turn, shift_m = through_person((own.direction[a], own.place_m[a]), (own.direction[b], own.place_m[b]))
        direction = turn[:, None] * own.direction[theirs]  # (pairs, theirs)
        place_m = turn[:, None] * own.place_m[theirs] + shift_m[:, None]
        misfit = _misfit(direction[..., None], place_m[..., None], own.direction[ours], own.place_m[ours])
        agreement = np.exp(-misfit / 2)
        support = np.minimum(agreement.max(axis=1).sum(axis=1), agreement.max(axis=2).sum(axis=1))
        best = support.argmax()
        rivals = _misfit(direction, place_m, direction[best], place_m[best]).mean(axis=1) > SAME_ANSWER**2
        # Any pair brings one person together: itself.
        leads[a[best], b[best]] = leads[b[best], a[best]] = support[best] - support[rivals].max(initial=1.0)
    return leads


def _misfit(direction: Array, place_m: Array, other_direction: Array, other_m: Array) -> Array:
    squares: Array = (
        np.abs((place_m - other_m) / SPREAD_M) ** 2 + np.abs((direction - other_direction) / SPREAD_RAD) ** 2
    )
    return squares
