"""The simulator: scenes with exact truth."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.simulation.detection import DETECTORS
    from birdsight.simulation.presets import PRESETS
    from birdsight.simulation.rendering import pictures
    from birdsight.simulation.scene import Scene, simulate, skeletons
    from birdsight.simulation.shop import DOOR_LINE, ROLES, STRETCH_S, Day, Shop, floor_plan
    from birdsight.simulation.shoppers import ZONES_M
else:
    __getattr__, __dir__ = lazy_exports(__name__)
