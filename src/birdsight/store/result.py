"""A run's result, and what it takes over from its folder: the pin, the plan, the shapes and the footage's paths."""

import html
import logging
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from birdsight import io, tracking, viewer
from birdsight.core import Array, Clock, Rig, Scale, Sightings, Sim2, Tracks, chained, landmarks, tie
from birdsight.store.finished import NOTABLE_M, Description, Input, group_folder
from birdsight.store.frames import FrameMove, standing_pins, total
from birdsight.store.run_folder import RIG, SIGHTINGS, TRACKS_FILE, Change, Contents, check_run_folder, readable, store
from birdsight.viewer import Shown, floor_rigs, site_html

if TYPE_CHECKING:
    from birdsight.distillation import Student

log = logging.getLogger(__name__)


def is_pinned(folder: Path) -> bool:
    return bool(standing_pins(Contents.read(folder).description.moves))


def is_recording_of(folder: Path, sightings: Sightings) -> bool:
    """Whether these boxes are among the folder's own."""
    stored = readable(io.read_sightings, folder / SIGHTINGS)
    ours, theirs = ((each.boxes.round() @ np.sqrt([2, 3, 5, 7])).round(6) for each in (sightings, stored or sightings))
    return stored is not None and bool(np.isin(ours, theirs).mean() > 0.99)


def _change(folder: Path, new: Contents, sightings: Sightings, *, crops: bool = False) -> Change:
    """`crops` leaves out the people beyond the run's area, once the map's frame is settled."""
    old, about, stored = Contents.read(folder), new.description, readable(io.read_sightings, folder / SIGHTINGS)
    own = [each for each in about.inputs if each.path.resolve() == (folder / SIGHTINGS).resolve()]
    is_stretch = bool(own) and own == about.inputs and (about.settings.start, about.settings.end) != (None, None)
    is_same = is_stretch or (stored is not None and _holds(sightings, stored))
    if own or (is_same and not new.overlays):
        new = _with_footage(new, old.description, [each for each in about.inputs if own and each not in own])
    new, precious, is_tied = _carried(new.described(area_m=about.settings.area), old, folder, is_same or bool(own))
    if crops and new.tracks is not None and new.description.area_m:
        new = replace(new, tracks=tracking.within(new.tracks, np.array(new.description.area_m)))
    precious += [] if is_same else [SIGHTINGS]
    precious += [RIG] if _joins(old.rig) - _joins(new.rig) else []
    return Change(folder, new, old, None if is_stretch else sightings, precious, is_tied)


def _joins(rig: Rig) -> set[tuple[str, bool, str]]:
    return {(each.name, bool(each.group), each.level.name) for each in rig.placed if each.group or each.level.name}


def store_rig(folder: Path, rig: Rig, source: Path) -> Rig:
    """From the sightings at `source`. The run's tracks go along into its frame, if anything ties the two."""
    old, own = Contents.read(folder, with_tracks=True), folder / SIGHTINGS
    times_s = rig.move_times_s if len(rig.move_times_s) else None
    new = Contents(rig, None, old.description, camera_times_s=times_s, edited=old.edited & {TRACKS_FILE})
    new, precious, is_tied = _carried(new, old, folder, source.resolve() == own.resolve())
    if new.tracks is None:
        new, precious = replace(new, edited=frozenset()), [*precious, TRACKS_FILE]
    apart = {name: each for name, each in old.groups.items() if is_tied and not landmarks(rig).keys() & each.rig.names}
    precious += [RIG] if _joins(old.rig) - _joins(new.rig) else []
    store(Change(folder, replace(new, groups=apart), old, None, precious, is_tied))
    return new.rig


def _carried(new: Contents, old: Contents, folder: Path, is_same_site: bool) -> tuple[Contents, list[str], bool]:
    """With the files that are then precious, and whether the two maps are tied."""
    marks = landmarks(old.rig)
    move = tie(marks, landmarks(new.rig), is_same_site=is_same_site) if marks else Sim2()
    if move is None:
        return new.described(moves=[]), [], False
    moves, precious = old.description.moves, []
    if (pins := standing_pins(moves)) and _keeps_pin(new.rig, move, total(moves[pins[0] :])):
        if new.rig.scale.source not in ("assumed stature", "given rig", "pins"):
            log.warning("%s is pinned, so its pin sets the scale, and not the %s.", folder, new.rig.scale.source)
        is_same_area = new.description.settings.area == old.description.settings.area
        area_m = (is_same_area and old.description.area_m) or new.description.area_m
        new, move = new.moved(move.inverse).described(area_m=area_m), Sim2()
        new = replace(new, rig=replace(new.rig, scale=Scale(), origin_deg=old.rig.origin_deg))
        log.warning("The map keeps the frame that %s is pinned to. `birdsight pin --undo` takes a pin back.", folder)
    elif pins or move.reach_m(old.rig) > NOTABLE_M:
        moves = [*moves, FrameMove.of(move, old.rig, is_pin=False, origin_deg=new.rig.origin_deg)]
        precious = [RIG] if pins else []
    old, floors = old.moved(move).on_levels_of(new.rig), floor_rigs(new.rig)
    overlays = {name: each for name, each in old.overlays.items() if name in floors or not name.startswith("floor.")}
    tracks, overlays = old.tracks if new.tracks is None else new.tracks, overlays | new.overlays
    return replace(new.described(moves=moves), tracks=tracks, overlays=overlays, shapes=old.shapes), precious, True


def _keeps_pin(rig: Rig, move: Sim2, pinned: Sim2) -> bool:
    """A rig from the user's poses or pins keeps its own frame, unless that is the pinned one or the one before."""
    if rig.scale.source != "pins" and not any(c.verdict and c.verdict.status == "given" for c in rig.cameras):
        return True
    return min(move.reach_m(rig), chained(pinned, move).reach_m(rig)) < NOTABLE_M


def _with_footage(new: Contents, old: Description, added: list[Input]) -> Contents:
    settings = new.description.settings
    reading = {"fps": settings.fps or old.settings.fps, "topics": settings.topics or old.settings.topics}
    return new.described(
        inputs=[*old.inputs, *added] or new.description.inputs,
        settings=settings.model_copy(update=reading),
        detection=old.detection | new.description.detection,
    )


def _holds(new: Sightings, old: Sightings) -> bool:
    """Whether nothing of the old ones is lost with them."""
    new, old = new.in_order(), old.in_order()
    columns = [(getattr(new, each.name), getattr(old, each.name)) for each in fields(old)]
    return (
        new.cameras == old.cameras
        and (old.embedding is None or new.embedding is not None)
        and all(
            ours is not None and ours.shape == theirs.shape and np.allclose(ours, theirs, 0, 1e-3, equal_nan=True)
            for ours, theirs in columns
            if isinstance(theirs, np.ndarray) and theirs.dtype != object
        )
    )


@dataclass(frozen=True, eq=False)
class Result:
    sightings: Sightings
    rig: Rig
    tracks: Tracks
    about: dict[str, Any] = field(default_factory=dict)  # the inputs and settings, for run.json
    backgrounds: dict[str, Array | None] = field(default_factory=dict, repr=False)  # views without their people
    students: dict[str, "Student"] = field(default_factory=dict, repr=False)
    masks: io.Masks | None = field(default=None, repr=False)
    groups: dict[str, "Result"] = field(default_factory=dict)  # of cameras that are not joined to the map

    @property
    def start_s(self) -> float:
        return start_s(self.sightings, self.rig)

    @property
    def clock(self) -> Clock | None:
        """The calendar of the tracks' times. None if the start is not known."""
        if not (self.rig.placed and self.rig.reference.name in self.sightings.cameras):
            return self.sightings.clock
        own = self.sightings.clock_of(self.rig.reference.name)
        return replace(own, zero_s=own.zero_s - self.rig.reference.time_offset_s) if own and own.zero_s else own

    def save(self, folder: io.PathLike) -> "Result":
        """Writes all of the run's files or none. Gives the result as it is saved: in a pinned folder, in that frame."""
        return saved(self, Path(folder))

    def _repr_html_(self) -> str:
        """In a notebook, a result shows as its report."""
        page = html.escape(site_html(self._shown(), {name: each._shown() for name, each in self.groups.items()}))
        frame = 'sandbox="allow-scripts allow-downloads" style="width: 100%; height: 620px; border: 1px solid #8884"'
        return f'<iframe title="birdsight map" {frame} srcdoc="{page}"></iframe>'

    def _shown(self) -> Shown:
        floors = viewer.stitch_floors(self.rig, self.tracks, self.backgrounds) if self.backgrounds else {}
        return Shown(self.rig, self.tracks, floors)

    def _instants_s(self) -> Array:
        names = (self.rig.reference.name,) if self.rig.placed else self.sightings.cameras
        frames = np.isin(np.array(self.sightings.cameras), names)[self.sightings.frame_camera]
        own_s = self.sightings.frame_time_s[frames]
        return np.union1d(self.rig[names[0]].reference_time(own_s), self.tracks.time_s)


def saved(result: Result, folder: Path, *, crops: bool = False) -> Result:
    check_run_folder(folder)
    groups = {name: _saving(each, group_folder(folder, name), result.about) for name, each in result.groups.items()}
    run = _saving(result, folder, result.about, crops)
    run = run._replace(contents=replace(run.contents, groups={name: each.contents for name, each in groups.items()}))
    about = run.contents.description
    for name, each in groups.items():  # their footage is the run's
        settings = about.settings.model_copy(update={"area": None})
        groups[name] = each._replace(
            contents=each.contents.described(inputs=about.inputs, settings=settings, area_m=None)
        )
    store(run, *groups.values())

    def as_stored(own: Result, change: Change) -> Result:
        return replace(own, rig=change.contents.rig, tracks=change.contents.tracks or own.tracks[:0])

    return replace(
        as_stored(result, run), groups={name: as_stored(result.groups[name], groups[name]) for name in groups}
    )


def _saving(result: Result, folder: Path, about: dict[str, Any], crops: bool = False) -> Change:
    moved = any(camera.moves for camera in result.rig.cameras)
    contents = Contents(
        result.rig,
        result.tracks,
        Description.of(about | ({"clock": vars(result.clock)} if result.clock else {})),
        dict(result._shown().pictures),
        camera_times_s=result._instants_s() if moved else None,
        students=result.students,
        masks=result.masks,
    )
    return _change(folder, contents, result.sightings, crops=crops)


def start_s(sightings: Sightings, rig: Rig) -> float:
    """When the recording starts, on the map's clock."""
    is_seen = rig.placed and rig.reference.name in sightings.cameras
    return float(sightings.times_of(rig.reference.name)[:1].sum()) if is_seen else 0.0
