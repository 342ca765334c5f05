"""Sightings and a Rig → people on the floor."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.fusion.continuity import same_people
    from birdsight.fusion.cues import Cues
    from birdsight.fusion.false_tracks import Labelled, ghosts
    from birdsight.fusion.fuser import Fused, Fuser
    from birdsight.fusion.schedule import FrameSet, RigPoses, Schedule, make_schedule
else:
    __getattr__, __dir__ = lazy_exports(__name__)
