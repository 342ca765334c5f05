"""The stages in order: footage → sightings → rig → tracks."""

from birdsight.pipeline.result import Result
from birdsight.pipeline.stages import calibrate, detect, run, track

__all__ = ["Result", "calibrate", "detect", "run", "track"]
