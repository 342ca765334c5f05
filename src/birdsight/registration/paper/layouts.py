"""A stand-in for Eq. 1 where there are no pictures. It is not the paper's.

Two sightings are taken for one person if, laid on each other, they bring the other people together too.
"""

from itertools import combinations

import numpy as np

from birdsight.core import Array
from birdsight.registration.graph import through_person
from birdsight.registration.paper.propagation import Poses

# How far two views of one person differ. Places do so more the further they are from the cameras and from the pair.
SPREAD_M, SPREAD_OF_RANGE, SPREAD_OF_LEVER, SPREAD_RAD = 0.15, 0.04, 0.1, np.radians(14)
ROOM_M2 = 50.0  # for each person, in which a stranger could stand by chance
SAME_TURN_RAD, SAME_SHIFT_M = np.radians(35), 2.5  # two pairs that move the people so much alike are no rivals
LEAST_LEAD = 4.0  # the log of how much likelier the best pair must be than its best rival
MOST_PEOPLE = 20  # the nearest of each camera: the work grows with the fourth power


def layout_leads(own: Poses) -> Array:
    """(N, N), zero but for the best pair of each two cameras, which has its lead."""
    leads, by_range = np.zeros((len(own.camera),) * 2), np.argsort(np.abs(own.place_m))
    nearest = [by_range[own.camera[by_range] == camera][:MOST_PEOPLE] for camera in np.unique(own.camera)]
    for ours, theirs in combinations(nearest, 2):
        a, b = np.repeat(ours, len(theirs)), np.tile(theirs, len(ours))
        turn, shift_m = through_person((own.direction[a], own.place_m[a]), (own.direction[b], own.place_m[b]))
        moved_m = turn[:, None] * own.place_m[theirs] + shift_m[:, None]  # (pairs, theirs)
        lever_m = np.abs(moved_m - own.place_m[a, None])[..., None]
        ranges_m = np.hypot(np.abs(own.place_m[theirs, None]), np.abs(own.place_m[ours]))
        variance_m2 = SPREAD_M**2 + (SPREAD_OF_RANGE * ranges_m) ** 2 + (SPREAD_OF_LEVER * lever_m) ** 2
        misfit = np.abs(moved_m[..., None] - own.place_m[ours]) ** 2 / variance_m2  # (pairs, theirs, ours)
        misfit += np.abs((turn[:, None] * own.direction[theirs])[..., None] - own.direction[ours]) ** 2 / SPREAD_RAD**2
        odds = np.exp(-misfit / 2) * ROOM_M2 / (variance_m2 * SPREAD_RAD * np.sqrt(2 * np.pi))
        others = (theirs[:, None] != b[:, None, None]) & (ours != a[:, None, None])  # the pair itself always agrees
        evidence = np.log1p(odds * others)
        support = np.minimum(evidence.max(axis=1).sum(axis=1), evidence.max(axis=2).sum(axis=1))
        best = support.argmax()
        rivals = (np.abs(turn - turn[best]) > SAME_TURN_RAD) | (
            np.abs((moved_m - moved_m[best]).mean(axis=1)) > SAME_SHIFT_M
        )
        leads[a[best], b[best]] = leads[b[best], a[best]] = support[best] - support[rivals].max(initial=0.0)
    return leads
