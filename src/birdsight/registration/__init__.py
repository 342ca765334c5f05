"""Sightings → Rig: each camera's lens, place and clock, and a verdict on it."""

from birdsight.registration.calibration import calibrate
from birdsight.registration.instant.recording import place_each_instant
from birdsight.registration.scale import KnownLength

__all__ = ["KnownLength", "calibrate", "place_each_instant"]
