"""Labelled instants, as training and the experiments take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from birdsight.core import Array, Rig, Sightings, Tracks
from birdsight.core.poses import pose_angles
from birdsight.registration.graph import compose, invert
from birdsight.registration.paper.propagation import Poses
from birdsight.registration.paper.recording import own_cameras, upright_sightings
from birdsight.registration.paths import AHEAD_DEG, SAME_INSTANT_S, instants

NEAREST_S = SAME_INSTANT_S / 2  # between a frame and its labels, as in scoring


@dataclass(frozen=True, eq=False)
class Example:
    """N sightings by C cameras at one instant."""

    joints: Array  # (N, 17, 2) upright
    looks: Array | None  # (N, ...) what the trained part of the appearance network takes; None without pictures
    person: Array  # (N,)
    true: Poses  # in the world
    world_from: Array  # (C, 2) each camera's own floor, as (turn, shift_m)
    present: int  # people, seen or not

    def seen_from(self, root: int) -> tuple[list[tuple[complex, complex]], Poses]:
        """The true cameras and people on the root's floor."""
        turn, shift_m = root_from_world = invert(tuple(self.world_from[root].tolist()))
        cameras = [compose(root_from_world, tuple(each)) for each in self.world_from.tolist()]
        return cameras, Poses(self.true.camera, turn * self.true.direction, turn * self.true.place_m + shift_m)

    def of_first(self, cameras: int) -> "Example":
        rows = self.true.camera < cameras
        true = Poses(self.true.camera[rows], self.true.direction[rows], self.true.place_m[rows])
        looks = None if self.looks is None else self.looks[rows]
        return Example(self.joints[rows], looks, self.person[rows], true, self.world_from[:cameras], self.present)

    def on_own_floors(self) -> tuple[Array, Array]:
        """What LocoNet should give."""
        turn, shift_m = invert(tuple(self.world_from[self.true.camera].T))
        return turn * self.true.direction, turn * self.true.place_m + shift_m


def examples(sightings: Sightings, rig: Rig, truth: Tracks) -> list[Example]:
    """From sightings with joints and ids, whose `appearance` holds their looks, if anything.

    Left out are the people with no true pose, and the instants with nobody or with a camera that has no pose.
    """
    cameras = own_cameras(sightings, rig)
    sightings, joints = upright_sightings(sightings, cameras)
    assert sightings.person_id is not None
    truth, camera_of, found = truth[np.isfinite(truth.heading_deg)], sightings.camera, []
    labelled_s = np.unique(truth.time_s)
    for time_s, rows in instants(sightings, cameras) if len(truth) else ():
        then_s = labelled_s[np.searchsorted((labelled_s[1:] + labelled_s[:-1]) / 2, time_s)]
        now = truth[np.searchsorted(truth.time_s, then_s) : np.searchsorted(truth.time_s, then_s, "right")]
        rows = rows[np.isin(sightings.person_id[rows], now.id)]
        poses = [pose for name in sightings.cameras if (pose := rig[name].pose_at(time_s)) is not None]
        if abs(then_s - time_s) > NEAREST_S or not len(rows) or len(poses) < len(cameras):
            continue
        who = now[np.searchsorted(now.id, sightings.person_id[rows])]
        direction, place_m = np.exp(1j * np.radians(who.heading_deg)), who.xy_m @ (1, 1j)
        world_from = [(1j ** ((pose_angles(pose)[0] - AHEAD_DEG) / 90), complex(*pose[:2, 3])) for pose in poses]
        true = Poses(camera_of[rows], direction.astype(np.complex64), place_m.astype(np.complex64))
        looks = None if sightings.appearance is None else sightings.appearance[rows]
        found.append(Example(joints[rows], looks, who.id, true, np.array(world_from), len(now)))
    return found


def looks_of(chosen: Sequence[Example]) -> Array:
    return np.concatenate([example.looks for example in chosen if example.looks is not None])
