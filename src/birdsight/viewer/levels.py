"""What is shown at one time: one level of a map, or of a group that is not joined to it.

Each level has its own plan. Each joined group has its own picture of the floor, which moves when the group does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from birdsight.analytics import Shapes
from birdsight.core import GROUND, Level, Rig, Tracks
from birdsight.io import Overlay, file_name

FLOOR, PLAN = "floor.png", "plan.png"


def picture_name(kind: str, owner: str) -> str:
    """The file of a group's FLOOR, or of a level's PLAN."""
    return f"{PurePath(kind).stem}.{file_name(owner)}.png" if owner else kind


def floor_rigs(rig: Rig) -> dict[str, Rig]:
    """The cameras of each picture of the floor, by its file's name."""
    members: dict[tuple[str, Level], list[str]] = {}
    for camera in (camera for camera in rig.cameras if camera.stays()):
        members.setdefault((camera.group, camera.level), []).append(camera.name)
    rigs: dict[str, Rig] = {}
    for (group, _), names in members.items():  # a rig of the user's may have one group on two levels
        name = picture_name(FLOOR, group)
        rigs[picture_name(FLOOR, names[0]) if name in rigs else name] = rig.of_cameras(names)
    return rigs or {FLOOR: rig}


def picture_names(rig: Rig) -> list[str]:
    return [*floor_rigs(rig), *(picture_name(PLAN, level.name) for level in rig.levels or (GROUND,))]


@dataclass(frozen=True, eq=False)
class Shown:
    """A map or a group, with all that lies in its frame."""

    rig: Rig
    tracks: Tracks
    pictures: Mapping[str, Overlay] = field(default_factory=dict)  # by their files' names
    shapes: Shapes = field(default_factory=Shapes)

    def levels(self) -> dict[Level, "Shown"]:
        """From the lowest. One that only tracks or shapes name is shown too."""
        known, tracks = {level.name: level for level in self.rig.levels}, self.tracks
        for name in sorted({*set(tracks.level.tolist()), *self.shapes.levels.values()} - known.keys()):
            heights_m = tracks.z_m[tracks.level == name]
            known[name] = Level(name, float(heights_m.min()) if len(heights_m) else 0.0)
        ordered = sorted(known.values(), key=lambda level: level.height_m) or [GROUND]
        return {level: self._on(level) for level in ordered}

    def _on(self, level: Level) -> "Shown":
        floors = [name for name, rig in floor_rigs(self.rig).items() if level in (rig.levels or (GROUND,))]
        names = [name for name in (*floors, picture_name(PLAN, level.name)) if name in self.pictures]
        return Shown(
            self.rig.of_cameras([camera.name for camera in self.rig.cameras if camera.level == level]),
            self.tracks if (own := self.tracks.level == level.name).all() else self.tracks[own],
            {name: self.pictures[name] for name in names},
            self.shapes.only([name for name, own in self.shapes.levels.items() if own == level.name]),
        )

    @property
    def floors(self) -> dict[str, Overlay]:
        return {name: each for name, each in self.pictures.items() if name.startswith("floor.")}

    @property
    def plan(self) -> Overlay | None:
        """Of one level."""
        return next((each for name, each in self.pictures.items() if name.startswith("plan.")), None)


def title(group: str, level: Level) -> str:
    return f"Group {group}, not joined" if group else level.name or "Ground"
