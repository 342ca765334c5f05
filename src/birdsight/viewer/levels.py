"""What is shown at one time: one level of a map, or of a group that is not joined to it.

Each level has its own plan. Each joined group has its own picture of the floor, which moves when the group does.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np

from birdsight.analytics import Shapes, Stats, measure
from birdsight.core import GROUND, UNIX_TIME_S, Array, Clock, Level, Rig, Tracks, TrackSource, stretches
from birdsight.io import Overlay, file_name
from birdsight.viewer.calendar import SEAM_S
from birdsight.viewer.stretches import sample, whole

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
    tracks: TrackSource
    pictures: Mapping[str, Overlay] = field(default_factory=dict)  # by their files' names
    shapes: Shapes = field(default_factory=Shapes)
    clock: Clock | None = None
    recorded: Mapping[str, Array] | None = None  # each camera's (N, 2) stretches with pictures, if they are known
    staff: Callable[[float, float], Collection[int]] = lambda *_: ()  # those who are marked, in a stretch
    stats: Stats | None = None  # of these shapes, if they have been worked out already

    @cached_property
    def whole(self) -> Tracks | None:
        """None of a long recording."""
        return whole(self.tracks)

    @cached_property
    def sample(self) -> Tracks:
        return sample(self.tracks) if self.whole is None else self.whole

    def with_shapes(self, shapes: Shapes) -> "Shown":
        """Its rows are not read again."""
        vars(new := replace(self, shapes=shapes)).update(whole=self.whole, sample=self.sample)
        return new

    @property
    def dates(self) -> Clock | None:
        """Without a clock, Unix times are dates in UTC."""
        return self.clock or (Clock() if (self.tracks.span_s or (0, 0))[0] > UNIX_TIME_S else None)

    def recorded_by(self, cameras: Iterable[str]) -> Array | None:
        """(N, 2) the stretches in which any of them gave pictures, if that is known."""
        known = [self.recorded[name] for name in cameras if name in self.recorded] if self.recorded else []
        return stretches.merged(np.vstack(known), SEAM_S) if known else None

    def measured(self, pieces: Iterable[Tracks], span_s: tuple[float, float] | None = None) -> Stats:
        """The figures of these of its rows, as `stats` gives them."""
        span_s = span_s or (-np.inf, np.inf)
        staff, clock = self.staff(*span_s), self.dates
        return measure(
            pieces, self.shapes, span_s=span_s, rig=self.rig, clock=clock, recorded=self.recorded, staff=staff
        )

    def levels(self) -> dict[Level, "ShownLevel"]:
        """From the lowest. One that only tracks or shapes name is shown too."""
        known, tracks = {level.name: level for level in self.rig.levels}, self.sample
        for name in sorted({*set(tracks.level.tolist()), *self.shapes.levels.values()} - known.keys()):
            heights_m = tracks.z_m[tracks.level == name]
            known[name] = Level(name, float(heights_m.min()) if len(heights_m) else 0.0)
        ordered = sorted(known.values(), key=lambda level: level.height_m) or [GROUND]
        return {level: self._on(level) for level in ordered}

    def _on(self, level: Level) -> "ShownLevel":
        floors = [name for name, rig in floor_rigs(self.rig).items() if level in (rig.levels or (GROUND,))]
        names = [name for name in (*floors, picture_name(PLAN, level.name)) if name in self.pictures]
        return ShownLevel(
            self.rig.of_cameras([camera.name for camera in self.rig.cameras if camera.level == level]),
            on_level(self.sample, level),
            {name: self.pictures[name] for name in names},
            self.shapes.only([name for name, own in self.shapes.levels.items() if own == level.name]),
        )


def on_level(tracks: Tracks, level: Level) -> Tracks:
    return tracks if (own := tracks.level == level.name).all() else tracks[own]


@dataclass(frozen=True, eq=False)
class ShownLevel:
    rig: Rig
    sample: Tracks  # all of a short recording's
    pictures: Mapping[str, Overlay]
    shapes: Shapes

    @property
    def floors(self) -> dict[str, Overlay]:
        return {name: each for name, each in self.pictures.items() if name.startswith("floor.")}

    @property
    def plan(self) -> Overlay | None:
        return next((each for name, each in self.pictures.items() if name.startswith("plan.")), None)


def title(group: str, level: Level) -> str:
    return f"Group {group}, not joined" if group else level.name or "Ground"
