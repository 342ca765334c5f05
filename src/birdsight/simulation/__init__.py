"""Scenes with exact truth."""

from birdsight.simulation.faults import DETECTORS
from birdsight.simulation.filming import pictures
from birdsight.simulation.presets import PRESETS
from birdsight.simulation.scene import Scene, simulate

__all__ = ["DETECTORS", "PRESETS", "Scene", "pictures", "simulate"]
