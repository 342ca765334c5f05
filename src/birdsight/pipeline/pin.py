"""Tying a finished run to known places."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from birdsight import io
from birdsight.analytics import Pinning, fit_pins, place_seen
from birdsight.core import Array, InputError, Rig, Sim2, landmarks
from birdsight.io import (
    Drawing,
    Overlay,
    Pins,
    atomic_file,
    existing_file,
    is_own,
    read_drawing,
    read_pins,
    read_plan,
    write_drawing,
    write_overlay,
)
from birdsight.store import (
    DRAWN,
    PARTITION_S,
    PLAN,
    RUN_FILES,
    SIGHTINGS,
    SPARE_PLAN,
    ZONES,
    Contents,
    FinishedRun,
    FrameMove,
    LiveFolder,
    check_run_folder,
    earlier_folder,
    is_live,
    overlay_file,
    set_aside_stale,
    standing_pins,
    store,
    total,
)

log = logging.getLogger(__name__)

UNMOVED_M = 0.001  # what tables are rounded to


def pin(
    run: io.PathLike,
    points: io.PathLike,
    *,
    plan: io.PathLike | None = None,
    plan_width: float | None = None,
    out: io.PathLike | None = None,
) -> Pinning:
    """Moves a run into the frame of the points, in its own folder or in `out`. All of its files change, or none.

    `plan` is a picture, `plan_width` metres wide, whose lower left corner is that frame's origin.
    """
    pins, in_place = read_pins(Path(points)), out is None or Path(out).resolve() == Path(run).resolve()
    laid = _laid_plan(plan, plan_width, pins)
    if in_place and is_live(Path(run)):
        return _pin_live(Path(run), pins, points, laid)
    source, old = _read(Path(run), Path(out) if out and not in_place else None)
    pinning, entry = _pinned(pins, points, old.rig, old.description.moves)
    new = _moved(old, entry) if entry else old
    is_new_plan = laid and PLAN in old.overlays and not np.array_equal(laid.picture, old.overlays[PLAN].picture)
    new = replace(new, overlays=new.overlays | ({PLAN: laid} if laid else {}))
    if out and Path(out).resolve() != source.resolve():
        folder = Path(out)
        store(folder, new, Contents.read(folder), source / SIGHTINGS, precious=(*RUN_FILES[:3], *DRAWN), is_tied=False)
    elif entry or laid:
        store(source, new, old, precious=[PLAN, SPARE_PLAN] if is_new_plan else [])
    return pinning


def unpin(run: io.PathLike) -> None:
    """Takes back the last pin. The plan and the shapes keep their places on the floor."""
    if is_live(Path(run)):
        folder = LiveFolder(Path(run))
        with folder.pinning(), folder.moving:
            move, about = _undoing(folder.moves(), Path(run))
            folder.add_move(move, **about)
        set_aside_stale(folder.path)
        return
    source, old = _read(Path(run), None)
    move, about = _undoing(old.description.moves, source)
    store(source, _moved(old, FrameMove.of(move, old.rig, **about)), old)


def move_zones(run: io.PathLike, zones: io.PathLike) -> Path | None:
    """Rewrites a user's file of shapes in the map's present frame. Gives the place of the original, if it moved."""
    finished, path = FinishedRun(run), Path(zones)
    drawing = read_drawing(path, finished.rig.origin_deg)
    if (move := finished.move_since(drawing, path)).reach_m(finished.rig) < UNMOVED_M:
        return None
    with atomic_file(original := earlier_folder(finished.folder, time.time()) / path.name) as staged:
        staged.write_bytes(path.read_bytes())
    shapes = {name: shapely.transform(shape, move.points) for name, shape in drawing.shapes.items()}
    write_drawing(Drawing(shapes, landmarks(finished.rig)), path)
    return original


def _read(run: Path, out: Path | None) -> tuple[Path, Contents]:
    finished = FinishedRun(run)
    if run not in (finished.folder, finished.folder / "tracks.csv"):
        raise InputError(f"{run} is a file. Give the run's folder, so that its cameras and tracks move together.")
    if out:
        check_run_folder(out)
    if is_own(finished.folder / ZONES):
        finished.shapes()  # so that a fault in them shows
    contents = replace(Contents.read(finished.folder, finished.rig), tracks=finished.tracks)
    if finished.live:
        times_s = finished.rig.move_times_s if len(finished.rig.move_times_s) else None
        contents = replace(contents.described(moves=finished.moves), camera_times_s=times_s, edited=frozenset())
    return finished.folder, contents


def _moved(old: Contents, entry: FrameMove) -> Contents:
    return replace(old.moved(entry.move), rig=entry.rig(old.rig)).described(moves=[*old.description.moves, entry])


def _pin_live(path: Path, pins: Pins, points: io.PathLike, plan: Overlay | None) -> Pinning:
    """It may be running. What was drawn on the map finds its place by its landmarks."""
    folder, timed_s = LiveFolder(path), pins.time_s[np.isfinite(pins.time_s)]
    io.check_writable([overlay_file(path / PLAN)] if plan else [])
    with folder.pinning(), folder.moving:
        rig = folder.read((timed_s.min() - PARTITION_S, timed_s.max() + 1) if len(timed_s) else (0, 0))[0]
        if not rig.cameras:
            raise InputError(f"{path} has no camera placed yet, so there is no map to pin.")
        pinning, entry = _pinned(pins, points, rig, folder.moves())
        if entry:
            folder.add_move(entry.move, is_pin=True, origin_deg=entry.origin_deg, points=entry.points)
            set_aside_stale(path)
        if plan:
            write_overlay(plan, landmarks(folder.state()[0] or rig), overlay_file(path / PLAN))
    return pinning


def _pinned(pins: Pins, points: io.PathLike, rig: Rig, moves: Sequence[FrameMove]) -> tuple[Pinning, FrameMove | None]:
    """With the move to record, unless the map is pinned to these points already."""
    numbers = np.column_stack([pins.true_m, pins.pixel, pins.map_m, pins.time_s]).tolist()
    rows = sorted(map(repr, zip(pins.camera.tolist(), numbers, strict=True)))
    key = hashlib.sha256(repr((rows, pins.origin_deg)).encode()).hexdigest()[:20]
    repeats = [index for index in standing_pins(moves) if moves[index].points == key]
    # Their places on the map are those of the frame that they name, or else that they were first given in.
    frame = next(each for each in (pins.map_frame, *repeats, len(moves)) if each is not None)
    if frame > len(moves):
        raise InputError(f"{points} was clicked on another map. Open this one, and click the points again.")
    pins = replace(pins, map_m=total(moves[frame:]).points(pins.map_m))
    pinning = _fitted(pins, points, rig)
    if repeats and pinning.move.reach_m(rig) < UNMOVED_M:
        log.warning("The map is pinned to these points already.")
        return replace(pinning, move=Sim2()), None
    return pinning, FrameMove.of(pinning.move, rig, is_pin=True, origin_deg=pins.origin_deg, points=key)


def _undoing(moves: Sequence[FrameMove], folder: Path) -> tuple[Sim2, dict[str, Any]]:
    if not (pins := standing_pins(moves)):
        raise InputError(f"{folder} has no pin to take back.")
    last = moves[pins[-1]]
    if not last.points and last.move == Sim2():
        raise InputError(f"{folder} has no record of how it was pinned. Pin it anew, or run it into another folder.")
    scale, origin_deg = last.former or (None, None)
    return last.move.inverse, {"is_pin": len(pins) > 1, "undoes": True, "scale": scale, "origin_deg": origin_deg}


def _fitted(pins: Pins, points: io.PathLike, rig: Rig) -> Pinning:
    try:
        return fit_pins(pins.names, *_on_the_map(pins, rig))
    except InputError as error:
        raise InputError(f"{points}: {error}") from error


def _on_the_map(pins: Pins, rig: Rig) -> tuple[Array, Array, Array]:
    """The points' places on the map and in truth, as x + iy, and the doubts of the first."""
    map_m, doubts_m = pins.map_m @ (1, 1j), np.zeros(len(pins.names), complex)
    for row in np.flatnonzero(pins.camera != ""):
        name, pixel = str(pins.camera[row]), pins.pixel[row]
        if name not in rig.names:
            raise InputError(f"there is no camera {name}. The run's cameras are {', '.join(rig.names) or 'none'}.")
        camera = rig[name]
        if camera.moves and np.isnan(pins.time_s[row]):
            raise InputError(f"camera {name} moves, so {pins.names[row]} needs a time_s.")
        camera = replace(camera, world_from_camera=camera.pose_at(pins.time_s[row]))
        if not camera.placed:
            raise InputError(f"camera {name} is not placed, so it cannot pin the map.")
        if (pixel < 0).any() or (pixel > camera.image_size).any():
            width, height = camera.image_size
            raise InputError(f"{pins.names[row]} lies outside the {width}×{height} picture of camera {name}.")
        map_m[row], doubts_m[row] = place_seen(camera, None if np.isnan(pixel[0]) else pixel)
        if np.isnan(map_m[row]):
            raise InputError(f"{pins.names[row]} is above the horizon of camera {name}, so it is not on the floor.")
    return map_m, pins.true_m @ (1, 1j), doubts_m


def _laid_plan(plan: io.PathLike | None, width_m: float | None, pins: Pins) -> Overlay | None:
    if plan is None and width_m is None:
        return None
    if plan is None or width_m is None or not 0 < width_m < math.inf:
        raise InputError("--plan and --plan-width go together: the picture, and its width in metres.")
    if pins.origin_deg:
        raise InputError("With --plan, give the points in metres from the plan's lower left corner, not in degrees.")
    return Overlay(read_plan(existing_file(plan), str(plan)), np.array([(0, 0), (width_m, 0)], float))
