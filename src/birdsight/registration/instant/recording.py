"""A recording in which each instant is placed by itself."""

from dataclasses import replace

from birdsight.core import Array, InputError, Move, Rig, Sightings, Verdict
from birdsight.core.poses import moved_pose
from birdsight.registration.graph import compose, invert
from birdsight.registration.instant.search import place_cameras
from birdsight.registration.instant.spots import Spots
from birdsight.registration.paths import instants, own_pose, own_views, with_path
from birdsight.registration.trails import confident
from birdsight.registration.verdicts import Refusal

MOST_CAMERAS = 30
LIKELY_SHARE = 0.5  # of the usual top score: at one instant, every person counts


def place_each_instant(sightings: Sightings, given: Rig | None) -> Rig:
    """At each frame of the first camera, all cameras on the floor of the first that is placed then."""
    known = {camera.name: camera for camera in (given.cameras if given else ()) if camera.lens}
    poses = {name: pose for name, camera in known.items() if (pose := own_pose(camera)) is not None}
    if lacking := [name for name in sightings.cameras if name not in poses]:
        raise InputError(
            f"One instant cannot tell a lens, and the rig gives no lens and mount for {', '.join(lacking)}. "
            "Give them with --rig, or use --moving all, which finds them over time."
        )
    if len(sightings.cameras) > MOST_CAMERAS:
        raise InputError(f"There are {len(sightings.cameras)} cameras, and single instants can have {MOST_CAMERAS}.")
    cameras = [replace(known[name], world_from_camera=poses[name]) for name in sightings.cameras]
    views, sightings = own_views(cameras), likely(sightings)
    paths: list[list[Move]] = [[] for _ in cameras]
    for time_s, rows in instants(sightings, cameras):
        placed = place_cameras(spots_of(sightings, rows, views))
        for index, name in enumerate(sightings.cameras):
            to_first = compose(invert(placed[min(placed)]), placed[index]) if index in placed else None
            paths[index].append(Move(time_s, to_first and moved_pose(poses[name], *to_first)))
    verdicts = Verdict("placed", reason="placed from single instants"), Refusal.SHARES_NOBODY.verdict()
    return Rig(tuple(with_path(camera, path, *verdicts) for camera, path in zip(cameras, paths, strict=True)))


def likely(sightings: Sightings) -> Sightings:
    return sightings.keep_boxes(confident(sightings.score, LIKELY_SHARE))


def spots_of(sightings: Sightings, rows: Array, views: Array) -> Spots:
    cues = (None if column is None else column[rows] for column in (sightings.joints, sightings.appearance))
    return Spots.of(views, sightings.frame_camera[sightings.frame[rows]], sightings.boxes[rows], *cues)
