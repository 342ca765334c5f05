"""Calibration of a recording: the fixed cameras first, and then the moving ones among them."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from birdsight.core import Camera, InputError, Rig, Sightings
from birdsight.registration.fixed.calibration import calibrate_fixed, calibrate_part, cameras_of, on_reference_clock
from birdsight.registration.fixed.known import NOTHING_KNOWN, Known
from birdsight.registration.moving.calibration import MOST_MOVING, with_moving
from birdsight.registration.moving.observations import driven_cameras, shaky_cameras, still_cameras
from birdsight.registration.verdicts import Refusal

log = logging.getLogger(__name__)

# Cameras that are refused for these reasons have no fault of their own.
APART = [
    each.value[0]
    for each in (Refusal.SHARES_NOBODY, Refusal.OTHER_GROUP, Refusal.TOO_LITTLE, Refusal.AMBIGUOUS, Refusal.UNSURE)
]
MOSTLY_PLACED = 0.7  # tuned: a camera that is placed as a fixed one in a smaller share of its frames may be moving


def calibrate(
    sightings: Sightings, given: Rig | None = None, *, known: Known = NOTHING_KNOWN, moving: Collection[str] = ()
) -> Rig:
    """Places the cameras that can be placed. What `given` says of them is kept, unless the people contradict it."""
    for name in sorted(set(moving) - set(sightings.cameras)):
        raise InputError(f"Camera {name} is said to move, but the cameras are {', '.join(sightings.cameras)}.")
    told = {camera.name: camera for camera in (given.cameras if given else ()) if camera.name in sightings.cameras}
    with_paths = [camera for camera in told.values() if camera.travels and camera.name not in moving]
    moving = {*moving, *shaky_cameras(sightings), *driven_cameras(sightings)} - {camera.name for camera in with_paths}
    if len(moving) > MOST_MOVING:
        raise InputError(f"{len(moving)} cameras move, and one map can have {MOST_MOVING} that do.")

    with threadpool_limits(1, "blas"):  # the matrices are small, so threads would only wait for each other
        rig = _without_moving(sightings, given, known, moving, with_paths)
        still = still_cameras(sightings)
        shares = {camera.name: _placed_share(sightings, camera) for camera in rig.cameras if _may_move(camera, still)}
        suspects = {name: share for name, share in shares.items() if share < MOSTLY_PLACED and name not in moving}
        suspects = suspects if len(suspects) + len(moving) <= MOST_MOVING else {}
        if moving or suspects:
            rig = with_moving(sightings, rig, told, known, moving, suspects)
    return on_reference_clock(rig)


def calibrate_groups(sightings: Sightings, rig: Rig, given: Rig | None, known: Known = NOTHING_KNOWN) -> dict[str, Rig]:
    """A rig for each group of fixed cameras or robots that shares nobody with the map, by its first camera's name."""
    verdicts = {camera.name: camera.verdict for camera in rig.cameras if camera.verdict and not camera.stays()}
    waiting = {name: each.group for name, each in verdicts.items() if rig.placed and each.reason in APART}
    loose = given and Rig(tuple(replace(c, world_from_camera=None, moves=(), verdict=None) for c in given.cameras))
    groups = {}
    with threadpool_limits(1, "blas"):
        while waiting:
            names = [name for name in waiting[min(waiting)] if name in waiting] or [min(waiting)]
            # Apart, a rough pair would be two maps that are as rough, with everybody on both.
            found = calibrate_part(sightings.of_cameras(names), loose, known.among(names), is_rough=True)
            placed = [camera.name for camera in found.placed]
            if placed:
                groups[placed[0]] = on_reference_clock(found.of_cameras(placed))
            waiting = {name: each for name, each in waiting.items() if name not in names}
            waiting |= {name: () for name in names if name not in placed and len(names) > 1}
    robots = [name for name in driven_cameras(sightings) if verdicts.get(name) == Refusal.NEVER_FOUND.verdict()]
    while robots and rig.placed:
        found = calibrate(sightings.of_cameras(robots), loose)
        placed = [camera.name for camera in found.placed]
        groups |= {placed[0]: found.of_cameras(placed)} if placed else {}
        robots = [name for name in robots if placed and name not in placed]
    return dict(sorted(groups.items()))


def warn_of_unused(known: Known, rig: Rig, *groups: Rig) -> None:
    used = [known.among([camera.name for camera in each.placed if not camera.travels]) for each in (rig, *groups)]
    is_in_doubt = (rig.placed and rig.scale.source != known.scale.source) or len(known.lengths) > 1
    for length in known.lengths if is_in_doubt else ():
        if not any(length in each.lengths for each in used):
            log.warning("The %s was not used: it needs %s placed as fixed.", length.kind, " and ".join(length.cameras))
    if known.pins and rig.placed and not any(each.pins for each in used):
        log.warning("The pins were not used: two or more must be of cameras that are placed as fixed.")


def _without_moving(
    sightings: Sightings,
    given: Rig | None,
    known: Known,
    moving: Collection[str],
    with_paths: list[Camera],
) -> Rig:
    """All cameras. Those whose paths were given keep them, and the other moving ones are not placed yet."""
    cameras = cameras_of(sightings, given)
    fixed = [camera for camera in cameras if camera.name not in moving and camera not in with_paths]
    # Beside given paths, fixed cameras are in the same frame only if one of them is given too.
    tied, rig = not with_paths or any(camera.placed for camera in fixed), Rig(())
    if fixed and tied:
        rig = calibrate_fixed(sightings.of_cameras([camera.name for camera in fixed]), given, known=known)
    done, verdict = {camera.name: camera for camera in (*rig.cameras, *with_paths)}, Refusal.SHARES_NOBODY.verdict()
    cameras = [done.get(c.name) or replace(c, world_from_camera=None, moves=(), verdict=verdict) for c in cameras]
    return replace(rig, cameras=tuple(cameras), scale=given.scale if with_paths and given else rig.scale)


def _may_move(camera: Camera, still: Collection[str]) -> bool:
    """One whose background is still is fixed, and so is one that joins other fixed cameras, however loosely."""
    joins = camera.verdict and (
        camera.verdict.group or camera.verdict in (Refusal.MIRRORED.verdict(), Refusal.UNSURE.verdict())
    )
    return not (camera.travels or joins or camera.name in still)


def _placed_share(sightings: Sightings, camera: Camera) -> float:
    times_s = camera.reference_time(sightings.times_of(camera.name))
    placed = sum(np.count_nonzero((times_s >= start_s) & (times_s < end_s)) for start_s, end_s, _ in camera.stays())
    return placed / max(len(times_s), 1)
