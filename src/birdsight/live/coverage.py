"""Which zones and lines a live map's running cameras watch now."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from birdsight.analytics import Shapes, ShapeSight
from birdsight.core import Camera, Rig
from birdsight.live.state import NO_RIG, Snapshot

# In sight of running cameras; partly in sight of lost ones alone; in sight of none.
Watch: TypeAlias = Literal["watched", "blind", "unseen"]

FINDING_S = 1.0  # for the tracker to find people again, once a camera is back


def present_cameras(snapshot: Snapshot) -> dict[str, Camera]:
    """Every camera that has been described, with its present pose alone."""
    return _posed(snapshot.rig or NO_RIG)[0] | {camera.name: camera for camera in snapshot.moving}


@lru_cache(maxsize=2)
def _posed(rig: Rig) -> tuple[dict[str, Camera], dict[str, Camera]]:
    """With their present poses, and with the last that they had."""
    present = {each.name: replace(each, world_from_camera=each.pose_at(math.inf), moves=()) for each in rig.cameras}
    last = {c.name: replace(c, world_from_camera=stay[2], moves=()) for c in rig.cameras for stay in c.stays()[-1:]}
    return present, last


def working_and_down(snapshot: Snapshot) -> tuple[list[Camera], list[Camera]]:
    """The cameras that are running and placed, and the others where they last stood."""
    present, links = present_cameras(snapshot), {state.name: state.link for state in snapshot.cameras}
    working = {name: each for name, each in present.items() if each.placed and links.get(name) == "running"}
    known = _posed(snapshot.rig or NO_RIG)[1] | {each.name: each for each in snapshot.moving if each.placed}
    return list(working.values()), [each for name, each in known.items() if name in links and name not in working]


class Coverage:
    def __init__(self, shapes: Shapes) -> None:
        self._names, self._sight, self._blind_s = list(shapes), ShapeSight(shapes), np.full(len(shapes), -math.inf)

    def watches(self, snapshot: Snapshot) -> dict[str, Watch]:
        is_seen, is_blind = self._sight.seen_and_blind(*working_and_down(snapshot))
        self._blind_s = np.where(is_blind, snapshot.time_s, np.minimum(self._blind_s, snapshot.time_s))
        is_blind = snapshot.time_s < self._blind_s + FINDING_S
        return {
            name: "blind" if blind else "watched" if seen else "unseen"
            for name, blind, seen in zip(self._names, is_blind, is_seen, strict=True)
        }
