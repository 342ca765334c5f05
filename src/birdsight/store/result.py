"""A run's result, and what it takes over from its folder: the pin, the plan, the shapes and the footage's paths."""

import html
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from birdsight import io, tracking, viewer
from birdsight.core import Array, Clock, Rig, Scale, Sightings, Sim2, Tracks, TrackSource, chained, landmarks, tie
from birdsight.io import LazySightings
from birdsight.store.finished import NOTABLE_M, Description, Input, group_folder, stored_tracks
from birdsight.store.frames import FrameMove, standing_pins, total
from birdsight.store.run_folder import (
    RIG,
    SIGHTINGS,
    TRACKS_FILE,
    Change,
    Contents,
    camera_times_s,
    check_run_folder,
    store,
    stored_sightings,
)
from birdsight.viewer import Shown, floor_rigs, site_html

if TYPE_CHECKING:
    from birdsight.distillation import Student

log = logging.getLogger(__name__)

Whole = TypeVar("Whole")


def is_pinned(folder: Path) -> bool:
    return bool(standing_pins(Contents.read(folder).description.moves))


def is_recording_of(folder: Path, sightings: Sightings) -> bool:
    """Whether these boxes are among the folder's own."""
    if not (stored := stored_sightings(folder)):
        return False
    given = LazySightings.of(sightings)
    parts = (
        sightings,
        stored.only({name: given.stretches_s(name) + (-1, 1) * np.array(1e-3) for name in given.cameras}).whole(),
    )
    ours, theirs = ((each.boxes.round() @ np.sqrt([2, 3, 5, 7])).round(6) for each in parts)
    return bool(np.isin(ours, theirs).sum() >= 0.99 * len(ours))


def _change(folder: Path, new: Contents, sightings: LazySightings, *, crops: bool = False) -> Change:
    """`crops` leaves out the people beyond the run's area, once the map's frame is settled."""
    old, about, stored = Contents.read(folder), new.description, stored_sightings(folder)
    own = [each for each in about.inputs if each.path.resolve() == (folder / SIGHTINGS).resolve()]
    is_stretch = bool(own) and own == about.inputs and (about.settings.start, about.settings.end) != (None, None)
    is_same = is_stretch or (stored is not None and _holds_all(sightings, stored, bool(own)))
    if own or (is_same and not new.overlays):
        new = _with_footage(new, old.description, [each for each in about.inputs if own and each not in own])
    new, precious, is_tied = _carried(new.described(area_m=about.settings.area), old, folder, is_same or bool(own))
    if crops and new.tracks is not None and new.description.area_m:
        new = replace(new, tracks=io.mapped_tracks(new.tracks, partial(tracking.within, area=new.description.area)))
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


def _holds_all(new: LazySightings, old: LazySightings, is_own: bool) -> bool:
    """Whether nothing of the old ones is lost with them. They may have been read from those, if `is_own`."""
    if (
        new.cameras != old.cameras
        or abs(new.minutes[:, 2].sum() - old.minutes[:, 2].sum()) > new.minutes[:, 2].sum() / 2
    ):
        return False
    if is_own and not new.is_held:
        return True
    return all(_holds(new.between(*span_s).whole(), old.between(*span_s).whole()) for span_s in old.piece_spans_s())


def _holds(new: Sightings, old: Sightings) -> bool:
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


class _Loaded(Generic[Whole]):
    """A field that may be given a lazy value, and reads all of that when it is first asked for."""

    def __init__(self, load: Callable[[Any], Whole]) -> None:
        self._load = load

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: object, owner: type) -> Whole:
        if result is None:
            raise AttributeError(self._name)  # so that the field has no default
        vars(result)[self._name] = whole = self._load(vars(result)[self._name])
        return whole

    def __set__(self, result: object, value: Whole | LazySightings | TrackSource) -> None:
        vars(result)[self._name] = value


def _whole_sightings(sightings: Sightings | LazySightings) -> Sightings:
    return sightings if isinstance(sightings, Sightings) else sightings.whole().in_order()


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A long recording's `sightings` and `tracks` stay on disk until they are asked for."""

    sightings: _Loaded[Sightings] = _Loaded(_whole_sightings)
    rig: Rig  # type: ignore[misc]
    tracks: _Loaded[Tracks] = _Loaded(io.whole_tracks)
    about: dict[str, Any] = field(default_factory=dict)  # the inputs and settings, for run.json
    backgrounds: dict[str, Array | None] = field(default_factory=dict, repr=False)  # views without their people
    students: dict[str, "Student"] = field(default_factory=dict, repr=False)
    masks: io.Masks | None = field(default=None, repr=False)
    groups: dict[str, "Result"] = field(default_factory=dict)  # of cameras that are not joined to the map

    @property
    def lazy_sightings(self) -> LazySightings:
        return LazySightings.of(vars(self)["sightings"])

    @property
    def lazy_tracks(self) -> TrackSource:
        return cast(TrackSource, vars(self)["tracks"])

    def but(self, **changes: Any) -> "Result":
        """As `dataclasses.replace`, which would read everything."""
        return Result(**vars(self) | changes)

    @property
    def start_s(self) -> float:
        return start_s(self.lazy_sightings, self.rig)

    @property
    def clock(self) -> Clock | None:
        """The calendar of the tracks' times. None if the start is not known."""
        seen = self.lazy_sightings.outline
        if not (self.rig.placed and self.rig.reference.name in seen.cameras):
            return seen.clock
        own = seen.clock_of(self.rig.reference.name)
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
        floors = viewer.stitch_floors(self.rig, self.lazy_tracks, self.backgrounds) if self.backgrounds else {}
        return Shown(self.rig, self.lazy_tracks, floors, clock=self.clock)

    def _camera_times_s(self) -> Array | None:
        seen, rig = self.lazy_sightings, self.rig
        if not any(camera.travels or (camera.moves and isinstance(self.lazy_tracks, Tracks)) for camera in rig.cameras):
            return camera_times_s(rig, self.lazy_tracks)
        names = (rig.reference.name,) if rig.placed else seen.cameras
        own_s = np.concatenate([each.frame_time_s for each in seen.of_cameras(names).pieces()])
        return camera_times_s(rig, self.lazy_tracks, rig[names[0]].reference_time(own_s))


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
        tracks, seen = change.contents.tracks, own.lazy_sightings
        tracks = tracks if isinstance(tracks, Tracks) else stored_tracks(change.folder / TRACKS_FILE)
        seen = seen.settled(change.folder / SIGHTINGS) if change.sightings else seen
        return own.but(sightings=seen, rig=change.contents.rig, tracks=tracks)

    return as_stored(result, run).but(groups={name: as_stored(result.groups[name], groups[name]) for name in groups})


def _saving(result: Result, folder: Path, about: dict[str, Any], crops: bool = False) -> Change:
    seen = result.lazy_sightings
    known = {"recorded": {name: seen.stretches_s(name).tolist() for name in seen.cameras}}
    known["blind"] = {name: each.tolist() for name, each in seen.outline.blind_s.items()}
    contents = Contents(
        result.rig,
        result.lazy_tracks,
        Description.of(about | known | ({"clock": vars(result.clock)} if result.clock else {})),
        dict(result._shown().pictures),
        camera_times_s=result._camera_times_s(),
        students=result.students,
        masks=result.masks,
    )
    return _change(folder, contents, seen, crops=crops)


def start_s(sightings: LazySightings, rig: Rig) -> float:
    """When the recording starts, on the map's clock."""
    return float(sightings.stretches_s(rig.reference.name)[:1, 0].sum()) if rig.placed else 0.0
