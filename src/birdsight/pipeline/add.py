"""`add`: a run extended with more footage of the same cameras."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from filelock import Timeout

from birdsight import distillation, io
from birdsight.core import UNIX_TIME_S, Array, Camera, Clock, InputError, Rig, TrackSource
from birdsight.inputs import Inputs, InputsLike, given_masks, given_rig, holds_sightings
from birdsight.io import LazySightings
from birdsight.methods import method_appearance
from birdsight.pipeline.detect import open_inputs
from birdsight.pipeline.following import Following, Past, cameras_by_name
from birdsight.pipeline.site import Site, check_trackable
from birdsight.pipeline.windows import LEAD_S
from birdsight.settings import InputSettings, PathLike
from birdsight.store import (
    DESCRIPTION,
    SIGHTINGS,
    TRACKS_FILE,
    Change,
    Contents,
    FinishedRun,
    Input,
    camera_times_s,
    check_run_folder,
    group_folder,
    is_recording_of,
    store,
)

if TYPE_CHECKING:
    from birdsight.distillation import Student

KEPT_SETTINGS = ("start", "rate", "fps", "detector", "distill", "appearance", "reid", "size", "pose", "topics")
LOCK = ".birdsight-adding"


class Added(NamedTuple):
    rig: Rig  # of the whole run
    span_s: tuple[float, float] | None  # of what was new, on the map's clock; None if nothing was
    tracks: TrackSource  # of the whole run
    clock: Clock | None


def add(run: PathLike, inputs: InputsLike, *, progress: bool = False, **options: Any) -> Added:
    """Extends the run in that folder with what it lacks of the inputs. All of its files change, or none.

    `options` are the fields of `birdsight.settings.InputSettings`. By default, the inputs are read as the run's were.
    """
    folder = Path(run)
    finished = FinishedRun(folder)
    if finished.live or finished.is_group or not folder.is_dir():
        raise InputError(f"{folder} is not the folder of a whole run, so nothing can be added to it.")
    check_run_folder(folder)
    with _alone(folder):
        described = (folder / DESCRIPTION).read_bytes() if (folder / DESCRIPTION).exists() else b""
        old = Contents.read(folder, finished.rig, with_tracks=True)
        check_trackable(old, folder)
        _check_rig(old.rig, folder)
        recorded = finished.own_recorded
        opened, students = _opened(inputs, old, finished, options, progress)
        site = _with_cameras(Site(old.rig, {name: each.rig for name, each in old.groups.items()}), opened, folder)
        _check_dated(opened, finished, recorded)
        new = opened.lazily(progress, appearance=method_appearance, known=recorded)
        if not new.span_s:
            return Added(old.rig, None, finished, finished.clock)

        cameras = cameras_by_name(site.rigs)
        ends_s = np.concatenate([cameras[name].reference_time(new.stretches_s(name).ravel()) for name in new.cameras])
        start_s = float(ends_s.min())
        earliest_s = min(float(each.own_time(np.array(start_s - 2 * LEAD_S))) for each in cameras.values())
        stored = io.open_sightings(folder / SIGHTINGS, None, earliest_s).only(recorded)
        seen = LazySightings.joined([stored, new]).mapped(given_masks(None, folder, {}).applied)
        parts = [old, *old.groups.values()]
        tracks = [finished.stored, *(each.stored for each in finished.groups.values())]
        online = bool((old.description.settings.model_extra or {}).get("online"))
        following = Following({}, online, old.description.area, folder, opened.settings.cluster, progress)
        rigs, tracks, last_id = following(seen, site.rigs, Past(tracks, start_s, _last_id(parts, tracks)))
        _check_same_site(site.rig, rigs[0], start_s, opened, folder)

        changes = []
        for name, before, rig, people in zip(("", *old.groups), parts, rigs, tracks, strict=True):
            own = new.of_cameras(rig.names)
            contents = _extended(before, rig, people, own, recorded, opened, last_id)
            precious = before.edited & {TRACKS_FILE} if start_s <= (finished.span_s or (0, -math.inf))[1] else ()
            place = group_folder(folder, name) if name else folder
            changes.append(Change(place, contents, before, None, precious, added=own if own.span_s else None))
        groups = {name: each.contents for name, each in zip(old.groups, changes[1:], strict=True)}
        students = students | opened.students if opened.students else {}
        changes[0] = changes[0]._replace(contents=replace(changes[0].contents, groups=groups, students=students))
        if described and described != (folder / DESCRIPTION).read_bytes():
            raise OSError(f"Another command has changed {folder} meanwhile. Add again; no footage is detected twice.")
        store(*changes)
        opened.finish()
    return Added(rigs[0], (start_s, float(ends_s.max())), FinishedRun(folder), finished.clock)


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    try:
        with io.locked(folder, LOCK, waits=False):
            yield
    except Timeout:
        raise InputError(f"Another `birdsight add` is at work on {folder}. Wait until it has ended.") from None


def _check_rig(rig: Rig, folder: Path) -> None:
    if not rig.placed:
        raise InputError(f"{folder} has no camera placed, so there is no map to add to. Run all of the footage anew.")
    for camera in (camera for camera in rig.cameras if camera.travels):
        raise InputError(f"Camera {camera.name} moves, and only a run of fixed cameras can be added to.")


def _opened(
    inputs: InputsLike, old: Contents, run: FinishedRun, options: dict[str, Any], progress: bool
) -> tuple[Inputs, dict[str, "Student"]]:
    """With the run's students."""
    stored = old.description.settings.model_dump()
    kept = {name: stored[name] for name in KEPT_SETTINGS if stored.get(name) is not None}
    is_filmed = any(not holds_sightings(each.path) for each in old.description.inputs)  # a table's dates are in UTC
    kept |= {"timezone": stored.get("timezone") or (run.clock.timezone if run.clock and is_filmed else None)} | options
    places, is_dated = (run.folder / SIGHTINGS, run.folder / "unfinished"), run.clock and not run.clock.zero_s
    opened = open_inputs(inputs, InputSettings(**kept), *places, progress, as_export=bool(is_dated) or None)
    students = {}
    with suppress(InputError):  # there are none, or they are damaged, and new ones are taught
        students = distillation.read_students(run.folder) if opened.footage else {}
    if opened.settings.distill and not opened.settings.student:
        opened.students = students
    return opened, students


def _with_cameras(site: Site, inputs: Inputs, folder: Path) -> Site:
    """With any that are new. Some must be known."""
    for name in inputs.footage.keys() & set(site.rig.names):
        inputs.footage[name] = inputs.footage[name].scaled_to(site.rig[name].image_size)
        inputs.image_sizes[name] = inputs.footage[name].image_size
    given_rig(site.rig, inputs.image_sizes, folder)
    for name, size in inputs.image_sizes.items():
        if name in site.rig.names and tuple(site.rig[name].image_size) != size:
            sizes = ("{}×{}".format(*each) for each in (size, site.rig[name].image_size))
            raise InputError("Camera {} has pictures of {} now, and had {} in the run.".format(name, *sizes))
    new = tuple(Camera(name, size) for name, size in inputs.image_sizes.items() if name not in site.rig.names)
    return site._replace(rig=site.rig.with_cameras_of(Rig(new))) if new else site


def _check_dated(inputs: Inputs, run: FinishedRun, recorded: dict[str, Array]) -> None:
    """Times that count from each file's own start would make new footage pass for what the run has."""
    known = {each.path.resolve() for each in run.description.inputs}
    is_own = bool(inputs.named) and all(path.resolve() in known and not path.is_dir() for _, path in inputs.named)
    for name, own_s in inputs.stretches_s().items():
        if not len(own_s) or not len(had_s := recorded.get(name, own_s[:0])):
            continue
        if (own_s[0, 0] > UNIX_TIME_S) != (had_s[0][0] > UNIX_TIME_S):
            with_dates, without = ("inputs", "run") if own_s[0, 0] > UNIX_TIME_S else ("run", "inputs")
            raise InputError(
                f"Camera {name} has dates in the {with_dates}, but none in the {without}, so the two cannot be put in "
                "order. Name each file by its camera and its start, as in door_2027-01-05_09-00-00.mp4."
            )
        if own_s[0, 0] <= min(UNIX_TIME_S, had_s[-1][1] - 1) and not is_own and not _are_stored(inputs, name, run):
            raise InputError(
                f"The times of camera {name} begin at {own_s[0, 0]:.0f} s, and the run has those already. If this is "
                "later footage, name each file by its camera and its start, as in door_2027-01-05_09-00-00.mp4."
            )


def _are_stored(inputs: Inputs, name: str, run: FinishedRun) -> bool:
    tables = [table.of_cameras([name]).only(run.own_recorded) for table in inputs.tables if name in table.cameras]
    return bool(tables) and is_recording_of(run.folder, next(LazySightings.joined(tables).pieces()))


def _check_same_site(before: Rig, now: Rig, start_s: float, inputs: Inputs, folder: Path) -> None:
    """With most cameras elsewhere, those that are left cannot be trusted to hold the frame."""
    tested = [c.name for c in before.placed if c.name in inputs.image_sizes and c.pose_at(start_s) is not None]
    moved = [n for n in tested if not np.array_equal(now[n].pose_at(math.inf), before[n].pose_at(math.inf))]  # type: ignore[arg-type]
    if len(moved) > max(len(tested) / 2, 1):
        raise InputError(
            f"Cameras {', '.join(moved)} do not stand where they did in {folder}, so nothing was added. If they were "
            "moved, or this is another site, start a new run."
        )


def _last_id(parts: list[Contents], tracks: list[TrackSource]) -> int:
    last_id = parts[0].description.last_id
    if last_id is None or any(TRACKS_FILE in each.edited for each in parts):
        return max((int(piece.id.max()) for each in tracks for piece in each.pieces()), default=0)
    return last_id


def _extended(
    old: Contents,
    rig: Rig,
    tracks: TrackSource,
    new: LazySightings,
    recorded: dict[str, Array],
    inputs: Inputs,
    last_id: int,
) -> Contents:
    about = old.description
    known = {(each.name, each.path) for each in about.inputs}
    added = [
        Input(name=name, path=path.absolute()) for name, path in inputs.named if (name, path.absolute()) not in known
    ]
    detection = {name: dict(counts) for name, counts in about.detection.items()}
    for name, counts in inputs.shares.items():
        detection[name] = {key: count + detection.get(name, {}).get(key, 0) for key, count in counts.items()}
    is_earlier = inputs.settings.span_s[0] < about.settings.span_s[0]
    whole_s = {name: io.joined_stretches_s([recorded.get(name, ()), new.stretches_s(name)]) for name in rig.names}
    blind = {
        name: io.joined_stretches_s([about.blind.get(name, ()), own_s]).tolist()
        for name, own_s in new.outline.blind_s.items()
    }
    return replace(old, rig=rig, tracks=tracks, camera_times_s=camera_times_s(rig, tracks)).described(
        inputs=[*about.inputs, *added],
        settings=about.settings.model_copy(
            update={"start": inputs.settings.start if is_earlier else about.settings.start, "end": None}
        ),
        detection=detection,
        recorded={name: own_s.tolist() for name, own_s in whole_s.items()},
        blind=about.blind | blind,
        last_id=last_id,
    )
