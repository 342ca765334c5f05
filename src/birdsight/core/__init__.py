"""The types that pass between the stages. NumPy only, no I/O."""

from birdsight.core.arrays import Array
from birdsight.core.camera import Camera, Mount, Move, Verdict
from birdsight.core.errors import InputError
from birdsight.core.lens import Lens
from birdsight.core.rig import ASSUMED_STATURE_M, Link, Rig, Scale
from birdsight.core.sightings import JOINT_NAMES, Sightings
from birdsight.core.tracks import Tracks

__all__ = [
    "ASSUMED_STATURE_M",
    "JOINT_NAMES",
    "Array",
    "Camera",
    "InputError",
    "Lens",
    "Link",
    "Mount",
    "Move",
    "Rig",
    "Scale",
    "Sightings",
    "Tracks",
    "Verdict",
]
