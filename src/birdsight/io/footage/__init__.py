"""Cameras' recordings, read one picture at a time."""

from birdsight.io.footage.finding import find_footage
from birdsight.io.footage.sampling import Footage, Sampling

__all__ = ["Footage", "Sampling", "find_footage"]
