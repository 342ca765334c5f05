"""Why a camera is not placed, and what the user can do about it.

The map's metres: from an assumed stature, or from one length that the user knows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array, InputError, Scale, Verdict


class Refusal(Enum):
    NOBODY = "sees nobody for long enough", "have somebody walk through its view for half a minute"
    NO_FLOOR = (
        "sees people in too few places to find the floor",
        "have somebody walk near and far, left and right, with head and feet in view",
    )
    SHARES_NOBODY = (
        "shares nobody with the others",
        "aim it at floor that another camera sees, and have somebody walk there for half a minute while both record",
    )
    TOO_LITTLE = "shares too little with the others to be sure", "have somebody walk a winding path across both views"
    TORN = "fits two places equally well", "have somebody walk across both views, and not along one line"
    DISAGREES = (
        "agrees with the others on too few people",
        "check that it does not move or zoom, and that it sees the same level floor as the others",
    )
    MOVES = (
        "seems to move, and could not be followed",
        "fix it firmly, or give its lens and mount and name it in --moving",
    )
    UNSURE = "could be too far off", "have somebody walk over more of the floor that it shares, near it and far from it"
    OTHER_GROUP = "joins a group that shares nobody with the map", "add or turn a camera so that one sees both areas"
    STALE = (
        "no longer agrees with the given rig, and could not be placed again",
        "check that it is the camera that the rig names, and have somebody walk across its view and another's",
    )

    def verdict(self, group: tuple[str, ...] = ()) -> Verdict:
        reason, advice = self.value
        return Verdict("not placed", reason=reason, advice=advice, group=group)


CAMERAS_NAMED = {"stature": 0, "camera height": 1, "camera distance": 2}
STATURE_RANGE_M = (0.7, 2.5)
ADULT, CHILD = (1.0, 0.06), (0.73, 0.1)  # mean and spread, in adult statures; people who sit are like children
MOST_PEOPLE = 24  # trails are the same few people again
MANY_CHILDREN = 3.0  # nats: one short and one tall adult are no parent and child


@dataclass(frozen=True)
class KnownLength:
    """People's usual stature, one camera's height over the floor, or the straight distance between two cameras."""

    kind: Literal["stature", "camera height", "camera distance"]
    length_m: float
    cameras: tuple[str, ...] = ()

    def check(self, names: Sequence[str]) -> None:
        if not 0 < self.length_m < np.inf:
            raise InputError(f"The {self.kind} must be a positive number of metres, not {self.length_m:g}.")
        if len(set(self.cameras)) != CAMERAS_NAMED[self.kind]:
            raise InputError(f"The {self.kind} needs the names of {CAMERAS_NAMED[self.kind]} different cameras.")
        for name in set(self.cameras) - set(names):
            raise InputError(f"The {self.kind} names camera {name}, but the cameras are {', '.join(names)}.")
        if self.kind == "stature":
            self.plausible(self.length_m / ASSUMED_STATURE_M)

    def plausible(self, factor: float) -> float:
        if not STATURE_RANGE_M[0] <= factor * ASSUMED_STATURE_M <= STATURE_RANGE_M[1]:
            raise InputError(
                f"A {self.kind} of {self.length_m:g} m makes people {factor * ASSUMED_STATURE_M:.3g} m tall. "
                "Give it in metres."
            )
        return factor


def adult_stature(statures_m: Array, weights: Array) -> float:
    """The stature of the adults in a fit that has made the middling person an adult, which many children spoil."""
    adult_m = ASSUMED_STATURE_M * np.linspace(1, 1.35, 36)[:, None]
    adults, children = (
        np.exp(-(((statures_m / adult_m - mean) / spread) ** 2) / 2) / (spread * adult_m)
        for mean, spread in (ADULT, CHILD)
    )
    weights = weights * min(MOST_PEOPLE / (weights.sum() + 1e-9), 1)
    few, many = (np.log(share * children + (1 - share) * adults + 0.01) @ weights for share in (0.1, 0.5))
    return float(adult_m[many.argmax(), 0]) if many.max() > few.max() + MANY_CHILDREN else ASSUMED_STATURE_M


def rescaling(known: KnownLength | None, positions_m: Mapping[str, Array], adult_m: float) -> tuple[float, Scale]:
    """The factor for a map whose adults are `adult_m` tall. A length of a camera that is not placed cannot be used."""
    if known is None or not set(known.cameras) <= set(positions_m):
        return ASSUMED_STATURE_M / adult_m, Scale("assumed stature", ASSUMED_STATURE_M)
    ends = [positions_m[name] for name in known.cameras]
    length_m = adult_m if not ends else ends[0][2] if len(ends) == 1 else np.linalg.norm(ends[0] - ends[1])
    return known.plausible(known.length_m / float(length_m)), Scale(known.kind, known.length_m)
