"""Changing a finished run: tying it to known places, joining its groups, and masking its pictures."""

import hashlib
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from birdsight import io, registration
from birdsight.analytics import Pinning, Shapes, fit_pins, place_seen
from birdsight.core import GROUND, Array, Camera, InputError, Level, Rig, Sim2, landmarks
from birdsight.inputs import given_masks, with_described
from birdsight.io import (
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
from birdsight.pipeline.site import Site, group_changes, tracked_again
from birdsight.pipeline.windows import is_long, sample
from birdsight.store import (
    CORRECTIONS,
    PARTITION_S,
    RUN_FILES,
    SIGHTINGS,
    ZONES,
    Change,
    Contents,
    FinishedRun,
    FrameMove,
    GroupMove,
    LiveFolder,
    as_drawing,
    check_run_folder,
    earlier_folder,
    is_live,
    overlay_file,
    own_pictures,
    read_groups,
    set_aside_stale,
    standing_pins,
    store,
    stored_sightings,
    total,
)
from birdsight.viewer import FLOOR, PLAN, picture_name

log = logging.getLogger(__name__)

UNMOVED_M = 0.001  # what tables are rounded to


def pin(
    run: io.PathLike,
    points: io.PathLike,
    *,
    plan: io.PathLike | None = None,
    plan_width: float | None = None,
    plan_level: str | None = None,
    out: io.PathLike | None = None,
) -> Pinning:
    """Moves a run into the frame of the points, in its own folder or in `out`. All of its files change, or none.

    `plan` is a picture, `plan_width` metres wide, whose lower left corner is that frame's origin. It is of the level
    `plan_level`; by default, the one that the points name, or else that of the map's own cameras.
    """
    pins, in_place = read_pins(Path(points)), out is None or Path(out).resolve() == Path(run).resolve()
    laid = _laid_plan(plan, plan_width, pins)
    if plan_level is not None and not laid:
        raise InputError("--plan-level goes with --plan.")
    if in_place and is_live(Path(run)):
        return _pin_live(Path(run), pins, points, laid, plan_level)
    source, old = _read(Path(run), Path(out) if out and not in_place else None)
    rows = _rows_by_group(pins, points, _site(old))
    if rows.keys() - {""} or pins.levels:
        pinning, new, sightings = _pinned_by_groups(pins, rows, points, old, source)
    else:
        (pinning, entry), sightings = _pinned(pins, points, old.rig, old.description.moves), None
        new = _moved(old, entry) if entry else old
    if new is old and in_place and not laid:
        return pinning
    name = _plan_name(plan_level, pins, new.rig)
    is_new_plan = laid and name in new.overlays and not np.array_equal(laid.picture, new.overlays[name].picture)
    new = replace(new, overlays=new.overlays | ({name: laid} if laid else {}))
    if out and Path(out).resolve() != source.resolve():
        folder, precious = Path(out), (*RUN_FILES[:3], ZONES, *own_pictures(Path(out)))
        new = replace(new, masks=given_masks(None, source, {}) or None, corrections=source / CORRECTIONS)
        change = Change(folder, new, Contents.read(folder), stored_sightings(source), precious, is_tied=False)
        store(change, *group_changes(change, source, sightings))
    else:
        change = Change(source, new, old, precious=[overlay_file(source / name).name] if is_new_plan else [])
        store(change, *(group_changes(change, source, sightings) if sightings else ()))
    return pinning


def _plan_name(level: str | None, pins: Pins, rig: Rig) -> str:
    known = [each.name for each in rig.levels] or [""]
    if level is None:
        named = {each.name for each in pins.levels if each}
        own = [camera.level.name for camera in rig.placed if not camera.group]
        level = min(named) if len(named) == 1 else [*own, *known][0]
    elif level not in known:
        raise InputError(f"--plan-level: the map has no level {level!r}, but {', '.join(map(repr, known))}.")
    return picture_name(PLAN, level)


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
    new, sightings = old, None
    if groups := old.description.moves[standing_pins(old.description.moves)[-1]].groups:
        new, sightings = _moved_back(old, groups, source)
    change = Change(source, _moved(new, FrameMove.of(move, new.rig, **about)), old)
    store(change, *(group_changes(change, source, sightings) if sightings else ()))


def _moved_back(run: Contents, moves: Mapping[str, GroupMove], folder: Path) -> tuple[Contents, io.LazySightings]:
    site, rejoined, apart = _site(run), [], {}
    for name, each in moves.items():
        if not name:
            site = site.on_level(each.former_level)
        elif any(camera.group == name for camera in site.rig.cameras):
            site, (run, drawn) = site.without(name), _taken_off(run, name, each.shapes)
            if each.was_joined:
                site = site.joined(name, each.move.inverse, each.former_level)
                rejoined.append((name, drawn.moved(each.move.inverse), each.former_level))
            else:
                site.groups[name] = replace(each.move.inverse.rig(site.groups[name]), scale=each.former_scale)
                apart[name] = drawn.moved(each.move.inverse)
    run = run.on_levels_of(site.rig)
    for name, drawn, level in rejoined:
        run = _laid_on(run, name, drawn, level)[0]
    run, sightings = tracked_again(run, site, folder)
    groups = {name: replace(run.groups[name], overlays=own.overlays, shapes=own.shapes) for name, own in apart.items()}
    return replace(run, groups=run.groups | groups), sightings


def _taken_off(run: Contents, group: str, names: Mapping[str, str]) -> tuple[Contents, Contents]:
    """The run without a joined group's floor and shapes, and those, as the group had them."""
    overlays, shapes = dict(run.overlays), run.shapes.only(run.shapes.keys() - names.keys())
    floor = overlays.pop(picture_name(FLOOR, group), None)
    drawn = Contents(Rig(()), None, overlays={FLOOR: floor} if floor else {}, shapes=run.shapes.renamed(names, ""))
    return replace(run, overlays=overlays, shapes=shapes), drawn


def _laid_on(run: Contents, group: str, drawn: Contents, level: Level) -> tuple[Contents, dict[str, str]]:
    """With the shapes' own names, by those that they have on the map."""
    names = {name: f"{name} ({group})" if name in run.shapes else name for name in drawn.shapes}
    floor = {picture_name(FLOOR, group): drawn.overlays[FLOOR]} if FLOOR in drawn.overlays else {}
    shapes = run.shapes.joined(drawn.shapes.renamed(names, level.name))
    return replace(run, overlays=run.overlays | floor, shapes=shapes), {new: own for own, new in names.items()}


def _site(run: Contents) -> Site:
    return Site(run.rig, {name: each.rig for name, each in run.groups.items()})


def _rows_by_group(pins: Pins, points: io.PathLike, site: Site) -> dict[str, Array]:
    """An (N,) mask for each group that gets a fit of its own. "" is the map, and all that moves with it."""
    joined = {camera.name: camera.group for camera in site.rig.cameras if camera.group}
    apart = {camera: name for name, rig in site.groups.items() for camera in rig.names}
    apart |= {
        c.name: c.name for c in site.rig.cameras if not (c.stays() or c.name in apart) and _is_resected(pins, c.name)
    }
    if strangers := set(pins.group.tolist()) - {"", *joined.values(), *apart.values()}:
        known = ", ".join(sorted({*joined.values(), *apart.values()})) or "none"
        raise InputError(f"{points}: there is no group {min(strangers)}. The run's groups are {known}.")
    group = np.array(
        [(apart | joined).get(camera, "") or named for camera, named in zip(pins.camera, pins.group, strict=True)]
    )
    has_own = (group == "").sum() > 1
    for name in set(joined.values()) - set(pins.group.tolist()):
        group[(group == name) & (not has_own or (group == name).sum() < 2)] = ""
    return {name: group == name for name in sorted(set(group.tolist()))}


def _is_resected(pins: Pins, camera: str) -> bool:
    return bool(np.isfinite(pins.pixel[pins.camera == camera, 0]).sum() >= registration.FEWEST_PINS)


def _pinned_by_groups(
    pins: Pins, rows: Mapping[str, Array], points: io.PathLike, old: Contents, folder: Path
) -> tuple[Pinning, Contents, io.LazySightings]:
    """The map moves by its points, if it has any. Each group then moves by its own, and all are tracked again."""
    moves, key = old.description.moves, _key(pins)
    if any(moves[each].points == key for each in standing_pins(moves)) and (pins.camera == "").any():
        raise InputError(f"The map has been pinned to {points} already, and its groups have moved since.")
    if "" in rows:
        pinning, _ = _pinned(pins[rows[""]], points, old.rig, moves, is_quiet=True)
        entry = FrameMove.of(pinning.move, old.rig, is_pin=True, origin_deg=pins.origin_deg, points=key)
    elif pins.origin_deg:
        raise InputError(f"{points}: with latitude and longitude, give two or more points for the main map too.")
    else:
        pinning = Pinning(Sim2(), (), np.empty(0))
        entry = FrameMove.of(
            Sim2(), old.rig, is_pin=True, origin_deg=old.rig.origin_deg, points=key, scale=old.rig.scale
        )
    new = _moved(old, entry)
    site, joining = _site(new), []
    for name, own in rows.items():
        cameras = [camera for camera in site.rig.placed if camera.group == name]
        former = cameras[0].level if cameras else GROUND
        level = _level(pins[own], former, [*pins.levels, *site.rig.levels], points)
        if not name:
            entry.groups[name] = GroupMove.of(Sim2(), was_joined=True, former_level=former, former_scale=old.rig.scale)
            site = site.on_level(level)
            continue
        chosen = pins[own]
        if cameras:
            since = total([*moves[len(moves) if pins.map_frame is None else pins.map_frame :], entry])
            site, chosen = site.without(name), replace(chosen, map_m=since.points(chosen.map_m))
        fit = _placed(site, name, chosen, points, folder)
        scale = site.groups[name].scale
        entry.groups[name] = GroupMove.of(fit.move, was_joined=bool(cameras), former_level=former, former_scale=scale)
        if name in old.groups:
            drawn = old.groups[name]
        else:
            earlier = (moves[each].groups[name].shapes for each in standing_pins(moves) if name in moves[each].groups)
            new, drawn = _taken_off(new, name, [{}, *earlier][-1])
        if len(site.groups[name].cameras) == 1 and _is_resected(chosen, name):  # its floor was laid by another pose
            drawn = replace(drawn, overlays={})
        joining.append((name, drawn.moved(fit.move), level))
        site, errors_m = site.joined(name, fit.move, level), np.r_[pinning.errors_m, fit.errors_m]
        pinning = Pinning(pinning.move, pinning.names + fit.names, errors_m, pinning.groups | {name: fit.move})
    if len({level.name for level in site.rig.levels}) < len(site.rig.levels):
        raise InputError(f"{points}: one level would have two heights. Give all of its groups the same.")
    if new.description.area_m and len(site.groups) < len(old.groups):
        log.warning("The run's --area no longer applies, since it knew nothing of the other groups.")
        new = new.described(area_m=None)
    new = new.on_levels_of(site.rig)
    for name, drawn, level in joining:
        new, entry.groups[name].shapes = _laid_on(new, name, drawn, level)
    return pinning, *tracked_again(new, site, folder)


def _placed(site: Site, name: str, pins: Pins, points: io.PathLike, folder: Path) -> Pinning:
    """A group's fit. A camera alone is calibrated anew if it has enough points, since its own view tells little."""
    if _is_resected(pins, name) and (name not in site.groups or len(site.groups[name].cameras) == 1):
        spots = zip(pins.pixel.tolist(), pins.true_m @ (1, 1j), pins.camera, strict=True)
        known = [
            registration.Pin(name, None if math.isnan(u) else (u, v), at) for (u, v), at, of in spots if of == name
        ]
        own = io.open_sightings(folder / SIGHTINGS).of_cameras([name])
        seen = (sample(own, {}) if is_long(own) else own.whole()).in_order()
        lens = Rig((Camera(name, site.rig[name].image_size, site.rig[name].lens if name not in site.groups else None),))
        rig = registration.calibrate_part(
            seen, with_described(lens, seen), registration.Known(pins=tuple(known)), is_rough=True
        )
        if rig.placed and rig.scale.source == "pins":
            move = (name in site.groups and _floor_move(site.groups[name][name], pins)) or Sim2()
            site.groups[name] = move.inverse.rig(rig)
            map_m, true_m, _ = _on_the_map(pins[pins.camera == name], rig)
            return Pinning(move, tuple(pins[pins.camera == name].names), abs(map_m - true_m))
    return _fitted(pins, f"{points}, group {name}", site.groups.get(name, site.rig))


def _floor_move(camera: Camera, pins: Pins) -> Sim2 | None:
    """Where what was drawn by a camera's former pose belongs."""
    seen_m = camera.lift(pins.pixel) @ (1, 1j)
    rows = np.isfinite(seen_m) & (pins.camera == camera.name)
    return Sim2.fit(seen_m[rows], pins.true_m[rows] @ (1, 1j)) if rows.sum() > 1 else None


def _level(pins: Pins, former: Level, known: Sequence[Level | None], points: io.PathLike) -> Level:
    """That one group's rows give. Its height may stand in any row, or be known already."""
    names = {level.name for level in pins.levels if level}
    if len(names) > 1:
        raise InputError(f"{points}: cameras that share people are on one level, not on {' and '.join(sorted(names))}.")
    if not names:
        return former
    for level in (*pins.levels, *known):
        if level and level.name in names and not math.isnan(level.height_m):
            return level
    raise InputError(f"{points}: give the height of level {min(names)} as level_height_m.")


def apply_masks(run: Path, masks: io.Masks) -> None:
    """They replace the run's own, and its people are tracked again. All of its files change, or none."""
    source, old = _read(run, None)
    new, sightings = tracked_again(replace(old, masks=masks), _site(old), source)
    change = Change(source, new, old)
    store(change, *group_changes(change, source, sightings))


def move_zones(run: io.PathLike, zones: io.PathLike) -> Path | None:
    """Rewrites a user's file of shapes in the map's present frame. Gives the place of the original, if it moved."""
    finished, path = FinishedRun(run), Path(zones)
    drawing = read_drawing(path, finished.rig.origin_deg)
    if (move := finished.move_since(drawing, path)).reach_m(finished.rig) < UNMOVED_M:
        return None
    with atomic_file(original := earlier_folder(finished.folder, time.time()) / path.name) as staged:
        staged.write_bytes(path.read_bytes())
    write_drawing(
        as_drawing(Shapes(drawing.shapes, drawing.levels, drawing.roles).moved(move), landmarks(finished.rig)), path
    )
    return original


def _read(run: Path, out: Path | None) -> tuple[Path, Contents]:
    finished = FinishedRun(run)
    if run not in (finished.folder, finished.folder / "tracks.csv"):
        raise InputError(f"{run} is a file. Give the run's folder, so that its cameras and tracks move together.")
    if out:
        check_run_folder(out)
    if is_own(finished.folder / ZONES):
        finished.shapes()  # so that a fault in them shows
    contents = replace(
        Contents.read(finished.folder, finished.rig), tracks=finished.stored, groups=read_groups(finished.folder)
    )
    if finished.live:
        times_s = finished.rig.move_times_s if len(finished.rig.move_times_s) else None
        contents = replace(contents.described(moves=finished.moves), camera_times_s=times_s, edited=frozenset())
    return finished.folder, contents


def _moved(old: Contents, entry: FrameMove) -> Contents:
    return replace(old.moved(entry.move), rig=entry.rig(old.rig)).described(moves=[*old.description.moves, entry])


def _pin_live(path: Path, pins: Pins, points: io.PathLike, plan: Overlay | None, plan_level: str | None) -> Pinning:
    """It may be running. What was drawn on the map finds its place by its landmarks."""
    if pins.levels or (pins.group != "").any():
        raise InputError(
            "A live map is pinned as a whole. Give groups and levels to a run, and its rig to `live --rig`."
        )
    folder, timed_s = LiveFolder(path), pins.time_s[np.isfinite(pins.time_s)]
    with folder.pinning(), folder.moving:
        rig = folder.rig((timed_s.min() - PARTITION_S, timed_s.max() + 1) if len(timed_s) else (0, 0))[0]
        if not rig.cameras:
            raise InputError(f"{path} has no camera placed yet, so there is no map to pin.")
        plan_file = overlay_file(path / _plan_name(plan_level, pins, rig))
        io.check_writable([plan_file] if plan else [])
        pinning, entry = _pinned(pins, points, rig, folder.moves())
        if entry:
            folder.add_move(entry.move, is_pin=True, origin_deg=entry.origin_deg, points=entry.points)
            set_aside_stale(path)
        if plan:
            write_overlay(plan, landmarks(folder.state()[0] or rig), plan_file)
    return pinning


def _key(pins: Pins) -> str:
    numbers = np.column_stack([pins.true_m, pins.pixel, pins.map_m, pins.time_s]).tolist()
    rows = sorted(map(repr, zip(pins.camera.tolist(), numbers, strict=True))) + sorted(set(pins.group.tolist()) - {""})
    rows += sorted({repr(level) for level in pins.levels if level})
    return hashlib.sha256(repr((rows, pins.origin_deg)).encode()).hexdigest()[:20]


def _pinned(
    pins: Pins, points: io.PathLike, rig: Rig, moves: Sequence[FrameMove], *, is_quiet: bool = False
) -> tuple[Pinning, FrameMove | None]:
    """With the move to record, unless the map is pinned to these points already."""
    key = _key(pins)
    repeats = [index for index in standing_pins(moves) if moves[index].points == key]
    # Their places on the map are those of the frame that they name, or else that they were first given in.
    frame = next(each for each in (pins.map_frame, *repeats, len(moves)) if each is not None)
    if frame > len(moves):
        raise InputError(f"{points} was clicked on another map. Open this one, and click the points again.")
    pins = replace(pins, map_m=total(moves[frame:]).points(pins.map_m))
    pinning = _fitted(pins, points, rig)
    if repeats and not is_quiet and pinning.move.reach_m(rig) < UNMOVED_M:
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
