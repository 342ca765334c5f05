"""Zones and lines by name, each on one level."""

from collections.abc import Collection, Mapping

import shapely
from shapely.geometry.base import BaseGeometry

from birdsight.core import Sim2


class Shapes(dict[str, BaseGeometry]):
    """Shapely polygons and lines. `levels` names the level of each; "" is the ground, and the default.

    `roles` has those that have one: "queue", "service" or "staff" for a zone, "in_on_left" or "in_on_right" for a line.
    """

    def __init__(
        self,
        shapes: Mapping[str, BaseGeometry] | None = None,
        levels: Mapping[str, str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(shapes or {})
        known = {**getattr(shapes, "levels", {}), **(levels or {})}
        self.levels: dict[str, str] = {name: known.get(name, "") for name in self}
        known = {**getattr(shapes, "roles", {}), **(roles or {})}
        self.roles: dict[str, str] = {name: known[name] for name in self if known.get(name)}

    def only(self, names: Collection[str]) -> "Shapes":
        return Shapes({name: shape for name, shape in self.items() if name in names}, self.levels, self.roles)

    def joined(self, other: "Shapes") -> "Shapes":
        return Shapes(
            {**self, **other}, self.levels | other.levels, self.roles | dict.fromkeys(other, "") | other.roles
        )

    def renamed(self, names: Mapping[str, str], level: str) -> "Shapes":
        """Those that `names` gives new ones, all on that level."""
        shapes = {names[name]: shape for name, shape in self.items() if name in names}
        roles = {names[name]: role for name, role in self.roles.items() if name in names}
        return Shapes(shapes, dict.fromkeys(shapes, level), roles)

    def moved(self, move: Sim2) -> "Shapes":
        shapes = {name: shapely.transform(shape, move.points) for name, shape in self.items()}
        return Shapes(shapes, self.levels, self.roles)

    def with_role(self, role: str) -> list[str]:
        return [name for name, own in self.roles.items() if own == role]

    def among(self, levels: Collection[str]) -> "Shapes":
        """On a map with these levels. If it has just one, that is where shapes with none lie."""
        return Shapes(self, {name: own or min(levels) for name, own in self.levels.items()} if len(levels) == 1 else {})

    def has(self, name: str, shape: BaseGeometry, level: str, tolerance_m: float) -> bool:
        return self.levels.get(name) == level and bool(self[name].equals_exact(shape, tolerance_m))
