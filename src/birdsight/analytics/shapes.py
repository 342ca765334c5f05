"""Zones and lines by name, each on one level."""

from collections.abc import Collection, Mapping

import shapely
from shapely.geometry.base import BaseGeometry

from birdsight.core import Sim2


class Shapes(dict[str, BaseGeometry]):
    """Shapely polygons and lines. `levels` names the level of each; "" is the ground, and the default."""

    def __init__(
        self, shapes: Mapping[str, BaseGeometry] | None = None, levels: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(shapes or {})
        known = {**getattr(shapes, "levels", {}), **(levels or {})}
        self.levels: dict[str, str] = {name: known.get(name, "") for name in self}

    def only(self, names: Collection[str]) -> "Shapes":
        return Shapes({name: shape for name, shape in self.items() if name in names}, self.levels)

    def joined(self, other: "Shapes") -> "Shapes":
        return Shapes({**self, **other}, self.levels | other.levels)

    def renamed(self, names: Mapping[str, str], level: str) -> "Shapes":
        """Those that `names` gives new ones, all on that level."""
        shapes = {names[name]: shape for name, shape in self.items() if name in names}
        return Shapes(shapes, dict.fromkeys(shapes, level))

    def moved(self, move: Sim2) -> "Shapes":
        return Shapes({name: shapely.transform(shape, move.points) for name, shape in self.items()}, self.levels)

    def among(self, levels: Collection[str]) -> "Shapes":
        """On a map with these levels. If it has just one, that is where shapes with none lie."""
        return Shapes(self, {name: own or min(levels) for name, own in self.levels.items()} if len(levels) == 1 else {})

    def has(self, name: str, shape: BaseGeometry, level: str, tolerance_m: float) -> bool:
        return self.levels.get(name) == level and bool(self[name].equals_exact(shape, tolerance_m))
