"""Writing a run's folder, so that all of it is in one frame and none of its user's work is lost.

Whatever a command would replace, and birdsight could not make again, moves to earlier/DATE in the same step.
"""

import filecmp
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from birdsight import distillation, io
from birdsight.analytics import TABLES, Shapes
from birdsight.core import Array, InputError, Rig, Scale, Sim2, Tracks, TrackSource, landmarks
from birdsight.io import (
    LazySightings,
    Overlay,
    dated,
    drawing_content,
    is_own,
    open_table,
    read_drawing,
    read_text,
    recover_folder,
    write_drawing,
    write_overlay,
)
from birdsight.store.anchors import is_same_footage
from birdsight.store.corrections import CORRECTIONS
from birdsight.store.editing import zones_lock
from birdsight.store.finished import (
    DESCRIPTION,
    REPORT,
    Description,
    FinishedRun,
    digest,
    group_folders,
    on_map_clock,
    stored_tracks,
    used_rig_file,
)
from birdsight.store.frames import (
    ZONES,
    FrameMove,
    as_drawing,
    laid_overlays,
    overlay_file,
    own_pictures,
    read_shapes,
)
from birdsight.store.live_folder import MANIFEST, RIG, check_not_live
from birdsight.viewer import PLAN, Shown, picture_name, site_html

if TYPE_CHECKING:
    from birdsight.distillation import Student

log = logging.getLogger(__name__)

SIGHTINGS, TRACKS_FILE, CAMERAS = io.SIGHTINGS, "tracks.csv", "cameras.csv"
USED_RIG, FILM, PLOTS = used_rig_file(Path(TRACKS_FILE)).name, "map.mp4", "plots.svg"
WORKBOOK, HEAT_MAP = "figures.xlsx", "heat_map.png"
RUN_FILES = (SIGHTINGS, RIG, TRACKS_FILE, REPORT, DESCRIPTION)
STATS = tuple(f"stats/{name}" for name in (PLOTS, WORKBOOK, HEAT_MAP, *(f"{table}.csv" for table in TABLES)))
OTHER_FOLDERS = {"scene.json": "a scene", "model.json": "a scene model", MANIFEST: "a live map"}  # by what marks each
STALE = "The statistics and video of the earlier map are"

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Contents:
    """What a run's folder holds beside its sightings, all in one frame."""

    rig: Rig
    tracks: TrackSource | None
    description: Description = field(default_factory=Description)
    overlays: dict[str, Overlay] = field(default_factory=dict)  # by their files' names
    shapes: Shapes = field(default_factory=Shapes)
    camera_times_s: Array | None = None  # the instants of cameras.csv
    edited: frozenset[str] = frozenset()  # the files that the user may have changed
    students: dict[str, "Student"] = field(default_factory=dict)  # new ones. Without any, the folder's own stay
    groups: dict[str, "Contents"] = field(default_factory=dict)  # that are not joined. They are read with the tracks
    masks: io.Masks | None = None  # new ones
    corrections: Path | None = None  # another run's file of them, to take along if it exists

    @classmethod
    def read(cls, folder: Path, rig: Rig | None = None, *, with_tracks: bool = False) -> "Contents":
        """What can be read of it. `rig` stands for the folder's own."""
        recover_folder(folder)
        rig = rig or readable(io.read_rig, folder / USED_RIG) or readable(io.read_rig, folder / RIG) or Rig(())
        about = readable(Description.read, folder) or Description()
        # Version 1 first kept no record of a pin. Its mark was metres that no given rig explains.
        has_plan = (folder / PLAN).exists() or rig.origin_deg is not None
        is_unrecorded = about.digests is None and (folder / DESCRIPTION).exists()
        if is_unrecorded and rig.placed and rig.scale == Scale() and (has_plan or not about.settings.rig):
            about.moves = [FrameMove.of(Sim2(), rig, is_pin=True, origin_deg=rig.origin_deg, made_s=0)]
        present = [name for name in (RIG, TRACKS_FILE) if (folder / name).is_file()]
        return cls(
            rig,
            readable(stored_tracks, folder / TRACKS_FILE) if with_tracks else None,
            about,
            laid_overlays(folder, rig),
            _drawn_shapes(folder, rig),
            readable(_instants_s, folder / CAMERAS) if is_own(folder / CAMERAS) else None,
            frozenset(name for name in present if (about.digests or {}).get(name) != digest(folder / name)),
            groups=read_groups(folder) if with_tracks else {},
        )

    def moved(self, move: Sim2) -> "Contents":
        if move == Sim2():
            return self
        area_m = self.description.area_m and move.points(np.array(self.description.area_m)).tolist()

        def moved(tracks: Tracks) -> Tracks:
            level_m = sum((tracks.level == level.name) * level.height_m for level in self.rig.levels)
            return replace(move.tracks(tracks), z_m=level_m + (tracks.z_m - level_m) * abs(move.turn))

        return replace(
            self,
            rig=move.rig(self.rig),
            tracks=None if self.tracks is None else io.mapped_tracks(self.tracks, moved),
            description=self.description.model_copy(update={"area_m": area_m}),
            overlays={name: replace(each, edge_m=move.points(each.edge_m)) for name, each in self.overlays.items()},
            shapes=self.shapes.moved(move),
        )

    def on_levels_of(self, rig: Rig) -> "Contents":
        """With that rig. If all of a level's cameras have gone to another, its plan and shapes go with them."""
        now, gone = {camera.name: camera.level.name for camera in rig.placed}, dict[str, str]()
        for level in self.rig.levels:
            names = [now[each.name] for each in self.rig.placed if each.level == level and each.name in now]
            gone |= {level.name: names[0]} if names and level.name not in names else {}
        plans = {picture_name(PLAN, old): picture_name(PLAN, new) for old, new in gone.items()}
        overlays = {plans[name]: each for name, each in self.overlays.items() if name in plans}
        overlays |= {name: each for name, each in self.overlays.items() if name not in plans}
        levels = {name: gone.get(level, level) for name, level in self.shapes.levels.items()}
        return replace(self, rig=rig, overlays=overlays, shapes=Shapes(self.shapes, levels))

    @property
    def shown(self) -> Shown:
        tracks, about = Tracks.concatenate([]) if self.tracks is None else self.tracks, self.description
        recorded = on_map_clock(about.recorded, about.blind, self.rig)
        return Shown(self.rig, tracks, self.overlays, self.shapes, about.clock, recorded)

    def described(self, **changes: object) -> "Contents":
        return replace(self, description=self.description.model_copy(update=changes))


def stored_sightings(folder: Path) -> LazySightings | None:
    return readable(io.open_sightings, folder / SIGHTINGS)


def camera_times_s(rig: Rig, tracks: TrackSource, frames_s: Array | None = None) -> Array | None:
    """The instants of cameras.csv. Without `frames_s`, only the first and those of the moves."""
    if not any(camera.moves for camera in rig.cameras):
        return None
    if frames_s is None:
        return np.union1d(rig.move_times_s, (tracks.span_s or ())[:1])
    return np.unique(np.concatenate([frames_s, *(np.unique(piece.time_s) for piece in tracks.pieces())]))


def read_groups(folder: Path) -> dict[str, Contents]:
    return {name: Contents.read(each, with_tracks=True) for name, each in group_folders(folder).items()}


class Change(NamedTuple):
    """Of one run's folder, or one group's."""

    folder: Path
    contents: Contents
    earlier: Contents
    sightings: LazySightings | None = None  # without any, the folder's own stay
    precious: Collection[str] = ()  # files that are kept if they change, as edited ones are
    is_tied: bool = True  # a map that is not tied to the earlier one gets none of its drawings, so those leave with it
    added: LazySightings | None = None  # to the sightings that it has


def store(run: Change, *groups: Change) -> None:
    """All in one step. Groups that the run no longer has leave it."""
    folder, outdated = run.folder, dict[str, str | None]()
    lock = zones_lock(folder) if folder.is_dir() and os.access(folder, os.W_OK) else nullcontext()
    with lock, io.atomic_files(folder, outdated) as staging:
        aside, leaving = earlier_folder(folder, time.time()), dict[Path, bool]()
        for change in (run, *groups):
            (own := staging / change.folder.relative_to(folder)).mkdir(parents=True, exist_ok=True)
            leaving |= _staged(change, own)
        leaving |= _staged_corrections(run, staging)
        gone = [each for name, each in group_folders(folder).items() if name not in run.contents.groups]
        for group in gone:
            files = [file for file in group.rglob("*") if file.is_file()]
            remade = (*RUN_FILES, *own_pictures(group, ["floor"]))
            is_kept = bool(Contents.read(group).edited) or any(
                each.name not in remade and each.parent.name != io.ADDED for each in files
            )
            leaving |= dict.fromkeys(files, is_kept)
        for file, is_kept in leaving.items():
            name = file.relative_to(folder).as_posix()
            outdated[name] = f"{aside.relative_to(folder)}/{name}" if is_kept else None
    for empty in (each for group in gone for each in (*sorted(group.rglob("*"), reverse=True), group, group.parent)):
        with suppress(OSError):
            empty.rmdir()
    if kept := [file.name for file, is_kept in leaving.items() if is_kept]:
        others = set(kept) - {FILM, *(Path(name).name for name in STATS)}
        _tell(aside, "The earlier masks are" if others == {io.MASKS} else "The earlier run is" if others else STALE)
    if (folder / CORRECTIONS).exists() and run.contents.tracks is not None:
        _show_corrected(folder)


def _staged_corrections(run: Change, staging: Path) -> dict[Path, bool]:
    """The folder's own leave it for another run's, or with the footage that they were made on."""
    own, (_, new, old, sightings, _, is_tied, _) = run.folder / CORRECTIONS, run
    if new.corrections and new.corrections.exists():
        shutil.copyfile(new.corrections, staging / CORRECTIONS)
        return {own: True} if own.exists() and not filecmp.cmp(own, new.corrections, False) else {}
    if not own.exists() or (is_tied and sightings is None):
        return {}
    tracks = readable(stored_tracks, run.folder / TRACKS_FILE)
    stay = tracks is not None and new.tracks is not None and is_same_footage(tracks, old.rig, new.tracks, new.rig)
    return {} if stay else {own: True}


def _show_corrected(folder: Path) -> None:
    """In the report. Each correction that no longer finds anybody is named."""
    try:
        (run := FinishedRun(folder)).show_in_report()
        for each in (run, *run.groups.values()):
            for correction in each.corrected.corrections:
                each.corrected.found(correction)
    except InputError as error:  # the run itself is saved
        log.warning("%s", error)


def _staged(change: Change, staging: Path) -> dict[Path, bool]:
    """Writes the new files. Gives the old ones that leave, and whether each is kept."""
    folder, contents, earlier, sightings, precious, is_tied, added = change
    saved = _drawn_shapes(folder, earlier.rig) if is_tied else earlier.shapes
    if (saved, vars(saved)) != (earlier.shapes, vars(earlier.shapes)):  # by a page, meanwhile
        contents = replace(contents, shapes=_drawn_shapes(folder, contents.rig))
    _write(contents, earlier, sightings, folder, staging)
    if contents.shapes or (is_tied and earlier.shapes):
        write_drawing(as_drawing(contents.shapes, landmarks(contents.rig)), staging / ZONES)
    written = [file.name for file in staging.iterdir()]
    io.check_writable([folder / name for name in written if name in RUN_FILES], any_file=is_run_folder(folder))
    others = set(written) - {*RUN_FILES, io.MASKS}
    io.check_writable(folder / name for name in sorted(others) if is_tied or name != ZONES)
    names = {*written, RIG, TRACKS_FILE, REPORT, *(name for name in (CAMERAS, USED_RIG) if is_own(folder / name))}
    later = io.added_files(folder / SIGHTINGS)
    if added:
        added.write(staging / io.ADDED / f"{int(later[-1].stem) + 1 if later else 1}.parquet")
    drawn = (ZONES, *own_pictures(folder))
    dropped = {overlay_file(folder / name).name for name in earlier.overlays.keys() - contents.overlays.keys()}
    names |= dropped if is_tied else set(drawn)
    names = {name for name in names if (folder / name).is_file()}
    changed = {name for name in names if name not in written or not filecmp.cmp(staging / name, folder / name, False)}
    foreign = {name for name in names - {io.MASKS} if not is_own(folder / name)}
    precious = {*precious, *(earlier.edited - contents.edited), *foreign, *(() if is_tied else (RIG, *drawn))}
    plans = [sum(name.startswith("plan.") for name in each.overlays) for each in (contents, earlier)]
    precious |= dropped if plans[0] < plans[1] else set()  # else it has only gone to another level
    precious |= {ZONES} if ZONES in changed and not _is_plain(folder / ZONES, earlier.rig) else set()
    precious |= {RIG} if USED_RIG in names else set()
    stale = stale_files(folder) if changed & {RIG, TRACKS_FILE} else []
    kept = (names if changed & precious else changed & {io.MASKS}) | set(stale)
    leaving = {folder / name: name in kept for name in (*names, *stale)}
    return leaving | dict.fromkeys(later if sightings else (), SIGHTINGS in kept or SIGHTINGS in precious)


def set_aside_stale(folder: Path) -> None:
    aside = earlier_folder(folder, time.time())
    if stale := {name: f"{aside.relative_to(folder)}/{name}" for name in stale_files(folder)}:
        with io.atomic_files(folder, stale):
            pass
        _tell(aside, STALE)


def stale_files(folder: Path) -> list[str]:
    """What `stats` and `render` made of the map as it was."""
    tables = [name for name in STATS if (folder / name).is_file()] if is_own(folder / STATS[0]) else []
    tables += [f"stats/{file.name}" for file in folder.glob("stats/heat_map.*.png") if is_own(file)]  # of levels
    return tables + [FILM] * is_own(folder / FILM)


def earlier_folder(folder: Path, time_s: float) -> Path:
    aside = folder / "earlier" / dated(time_s)
    while aside.exists():
        aside = aside.with_name(f"{aside.name}+")
    return aside


def is_run_folder(folder: Path) -> bool:
    recover_folder(folder)
    return is_own(folder / DESCRIPTION) or (is_own(folder / REPORT) and (folder / TRACKS_FILE).is_file())


def check_run_folder(folder: Path) -> None:
    """Before any work is done."""
    io.check_writable((folder / name for name in RUN_FILES), any_file=is_run_folder(folder))
    check_not_live(folder)
    _check_rig_is_free(folder)


def check_output(
    path: Path, endings: Collection[str], inputs: Iterable[io.PathLike | None], *, updates: str | None = None
) -> bool:
    """Before any work is done, for a file with one of these endings, or for any target if there are none.

    Tells whether it is the file of a run that the command `updates`, together with the rest of its folder.
    """
    if endings and path.suffix.lower() not in endings:
        raise InputError(f"--out {path} must be a file whose name ends in {' or '.join(endings)}.")
    real = path.parent.resolve() / path.name
    is_runs = is_run_folder(real.parent) and real.name.lower() in (*RUN_FILES, CAMERAS, ZONES)
    is_update = is_runs and real.name == updates
    for source in (Path(each) for each in inputs if each is not None and Path(each).exists()):
        if path.exists() and path.samefile(source) and not (is_update and updates == RIG):
            raise InputError(f"{path} is an input too, and would be replaced. Choose another name for the output.")
    if is_update:
        check_run_folder(path.parent)
        return True
    if is_runs and (path.exists() or real.name in RUN_FILES):
        what = "detections" if real.name.lower() == SIGHTINGS else "files"
        raise InputError(f"{path} would replace a run's own {what}. Choose another name for the output.")
    if real.name == RIG:
        _check_rig_is_free(real.parent)
    io.check_writable([path] if endings else [])
    return False


def _check_rig_is_free(folder: Path) -> None:
    for mark, what in OTHER_FOLDERS.items():
        if (folder / mark).exists() and (folder / RIG).exists():
            raise InputError(f"{folder} is {what}, whose rig would be replaced. Choose another --out.")


def _write(contents: Contents, earlier: Contents, sightings: LazySightings | None, folder: Path, staging: Path) -> None:
    rig, marks, about = contents.rig, landmarks(contents.rig), contents.description
    if sightings:
        sightings.write(staging / SIGHTINGS)
    if rig.cameras:
        io.write_rig(rig, staging / RIG)
    if contents.tracks is not None:
        io.write_tracks(contents.tracks, staging / TRACKS_FILE)
        groups = {name: each.shown for name, each in contents.groups.items()}
        page = site_html(contents.shown, groups, len(about.moves), None, about.detection)
        io.write_text(page, staging / REPORT)
    if contents.camera_times_s is not None:
        io.write_camera_paths(rig, contents.camera_times_s, staging / CAMERAS)
    if contents.students:
        distillation.write_students(contents.students, staging / distillation.STUDENT_FILE)
    if contents.masks is not None:
        io.write_masks(contents.masks, staging / io.MASKS)
    for name, overlay in contents.overlays.items():
        # A picture of the user's may have the floor's name. Then the floor is in the report alone.
        if name.startswith("plan.") or is_own(folder / name) or not (folder / name).exists():
            write_overlay(overlay, marks, staging / overlay_file(folder / name).name)
    digests = {name: digest(staging / name) for name in (RIG, TRACKS_FILE) if (staging / name).exists()}
    digests = {name: each for name, each in digests.items() if name not in contents.edited}
    ours, theirs = (
        [move.model_dump(exclude={"made_s"}) for move in each.moves] for each in (about, earlier.description)
    )
    moves = earlier.description.moves if ours == theirs else about.moves  # the frame is as old as it was
    about.model_copy(update={"digests": digests, "moves": moves}).write(staging)


def _drawn_shapes(folder: Path, rig: Rig) -> Shapes:
    return (
        readable(lambda path: read_shapes(path, rig), folder / ZONES) if is_own(folder / ZONES) else None
    ) or Shapes()


def _is_plain(path: Path, rig: Rig) -> bool:
    """Whether a file of shapes has nothing that birdsight would not write, such as another program's colours."""
    drawing = readable(lambda file: read_drawing(file, rig.origin_deg), path)
    return drawing is not None and json.dumps(drawing_content(drawing)["features"], ensure_ascii=False) in read_text(
        path
    )


def _tell(aside: Path, what: str) -> None:
    with suppress(OSError):
        (aside.parent.parent / "stats").rmdir()
    log.warning("%s now in %s.", what, aside)


def _instants_s(path: Path) -> Array:
    with open_table(path, ["time_s"]) as table:
        return np.unique(table.numbers(["time_s"])["time_s"])


def readable(read: Callable[[Path], Value], path: Path) -> Value | None:
    """What cannot be read is not carried on, and so is either left alone or kept as an edited file."""
    try:
        return read(path)
    except InputError:
        return None
