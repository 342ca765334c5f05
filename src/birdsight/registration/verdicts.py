"""Why a camera is not placed, and what the user can do about it."""

from enum import Enum

from birdsight.core import Verdict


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
    AMBIGUOUS = "fits two places equally well", "have somebody walk across both views, and not along one line"
    DISAGREES = (
        "agrees with the others on too few people",
        "check that it does not move or zoom, and that it sees the same level floor as the others",
    )
    MOVES = (
        "seems to move, and could not be followed",
        "fix it firmly, or give its lens and mount and name it in --moving",
    )
    NEVER_FOUND = (
        "moves, and never shared enough people with the others to be found",
        "give its lens and mount in --rig, and have it look at several people whom another camera sees",
    )
    WORN_APART = (
        "is worn or held, and never shared two people with another camera for long enough",
        "have the wearers look at each other for some seconds, and give the videos at --rate 10, with their sound",
    )
    MIRRORED = (
        "shows a mirror image of what the others see",
        "turn off mirroring in the camera, or flip its footage from left to right",
    )
    UNSURE = "could be too far off", "have somebody walk over more of the floor that it shares, near it and far from it"
    OTHER_GROUP = (
        "joins a group that shares nobody with the map",
        "pin both to one plan, or add a camera that sees both areas",
    )
    STALE = (
        "no longer agrees with the given rig, and could not be placed again",
        "check that it is the camera that the rig names, and have somebody walk across its view and another's",
    )

    def verdict(self, group: tuple[str, ...] = ()) -> Verdict:
        reason, advice = self.value
        return Verdict("not placed", reason=reason, advice=advice, group=group)
