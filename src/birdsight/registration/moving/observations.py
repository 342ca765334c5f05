"""The boxes that the filter uses, and what tells their people apart besides where they stand.

What a camera knows of its own motion between two frames: from odometry, and from how its picture moved.
Boxes redrawn round people's joints, free of a detector's margins and of what others hide.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array, Sightings, pose_angles
from birdsight.measurement import (
    EDGE_COLUMNS,
    PIXEL,
    body_edges,
    facing,
    kernel,
    lift,
    link_boxes,
    rough_rays,
    sure_joints,
    unit_appearance,
)
from birdsight.registration.fixed.tracklets import confident
from birdsight.registration.moving import state as rider
from birdsight.registration.moving.state import HEADING, SIZE, TURNING, VX, VY
from birdsight.registration.single_frame.observations import SCALE_SPREAD_M, SPOT, find_overlaps, has_skeleton, sharpen

JOINTS_TRUST, HIDDEN_FEET_TRUST = 2.0, 0.2  # as factors of one over the standard deviation
LONGEST_GAP_S = 0.7  # of a tracklet
CONTINUED = 1.5  # nats for going on with a tracklet, and against leaving one
LOOKS_WEIGHT, STRANGERS_LOOKS = 4.0, 0.7  # nats for each unit of cosine, and what strangers get by chance
FACING_SURENESS, STRANGERS_FACING = 2.0, 0.6


class Shot(NamedTuple):
    """One frame's N boxes, and how its camera has moved since the frame before."""

    boxes: Array  # (N, 4)
    joints: Array | None
    trust: Array  # (N, 2) in a box, and in its lower edge if that is higher than expected
    tracklet: Array  # (N,)
    looks: Array  # (N, D) unit length; D may be 0
    facing: Array  # (N,) x + iy, where 1 is straight away from the camera
    odometry: Array | None  # (2, 3) at the frame before and at this one
    picture_motion: Array | None  # (9,)

    def nats(self, ray: Array, people: Array, tracklets: Array, continuing: bool = True) -> Array:
        """(N, M) for the boxes being a Company's people, whom this camera last saw on `tracklets`.

        Going on with a tracklet is no evidence for a camera's place, so it counts only if `continuing`.
        """
        continued = self.tracklet[:, None] == tracklets
        nats = CONTINUED * np.where(
            continued, continuing, -1.0 * (continued.any(axis=1)[:, None] | continued.any(axis=0))
        )
        ours, theirs = self.looks, people["looks"]
        nats += LOOKS_WEIGHT * ours @ theirs.T - STRANGERS_LOOKS * np.outer(ours.any(axis=1), theirs.any(axis=1))
        turn = np.outer(self.facing * ray, people["facing"].conj())
        total: Array = nats + FACING_SURENESS * turn.real - STRANGERS_FACING * abs(turn)
        return total


@dataclass(frozen=True, eq=False)
class Cues:
    """The columns of a Shot, for many frames."""

    sightings: Sightings
    trust: Array
    facing: Array

    @classmethod
    def of(cls, sightings: Sightings, sure: Array | None = None) -> "Cues":
        """`sure` marks the confident boxes, where these sightings are too few to tell."""
        sightings = sightings.keep_boxes(confident(sightings.score) if sure is None else sure)
        double, covered = np.zeros((2, len(sightings)), bool)
        find_overlaps(sightings.frame_starts, np.ascontiguousarray(sightings.boxes, float), double, covered)
        sightings = sightings.keep_boxes(~double)
        joints = None if sightings.joints is None else sure_joints(sightings.joints)
        drawn = np.zeros(len(sightings), bool) if joints is None else has_skeleton(joints)
        trust = np.where(drawn[:, None], (JOINTS_TRUST, 1), np.where(covered[~double, None], (1, HIDDEN_FEET_TRUST), 1))
        return cls(sightings, trust, facing(joints, sightings.boxes, np.ones(len(sightings))))

    @cached_property
    def starts(self) -> Array:
        return self.sightings.frame_starts

    @cached_property
    def identities(self) -> tuple[Array, Array]:
        """Each box's tracklet and looks."""
        seen, starts, tracklets, looks = self.sightings, self.starts, [], []
        bounds = np.searchsorted(seen.frame_camera, np.arange(len(seen.cameras) + 1))
        for name, first, end in zip(seen.cameras, bounds[:-1], bounds[1:], strict=True):
            rows, own_starts = slice(starts[first], starts[end]), starts[first : end + 1] - starts[first]
            tracklets.append(link_boxes(seen.times_of(name), own_starts, seen.boxes[rows], LONGEST_GAP_S))
            looks.append(
                np.empty((own_starts[-1], 0)) if seen.appearance is None else unit_appearance(seen.appearance[rows])
            )
        return np.concatenate(tracklets), np.concatenate(looks)

    def rows(self, frame: int) -> slice:
        return slice(*self.starts[frame : frame + 2])

    def shot(self, frame: int, identities: tuple[Array, Array] | None = None) -> Shot:
        """`identities` are those of the frame's boxes, where earlier sightings tell them."""
        seen, rows = self.sightings, self.rows(frame)
        tracklet, looks = identities or (column[rows] for column in self.identities)
        return Shot(
            seen.boxes[rows],
            None if seen.joints is None else seen.joints[rows],
            self.trust[rows],
            tracklet,
            looks,
            self.facing[rows],
            None if seen.odometry is None else seen.odometry[[frame - 1, frame]],
            None if seen.picture_motion is None else seen.picture_motion[frame],
        )


SLIP, CREEP_M_S = 0.06, 0.01  # of odometry: a share of the speed, and the least
PARKED = 1e-3  # odometry that changes by less, in metres and degrees, stands still
TURN_SLIP, CREEP_RAD_S = 0.05, 0.01
PICTURE_SLIP, PICTURE_NOISE_RAD = 0.04, 0.001
NEAREST_M = 4.0  # of the background, which shifts in the picture as the camera drives past it
GRID = np.array([(x, y) for x in (0.25, 0.5, 0.75) for y in (0.25, 0.5, 0.75)])
# A camera moves if its picture shifts by this share of its diagonal, about a degree, in many stretches of this length.
SHAKE, SHAKE_S, SHAKY_SHARE = 0.012, 2.0, 0.15


class Rows(NamedTuple):
    """Measurements of one camera's state, in standard deviations."""

    slopes: Array  # (R, SIZE)
    errors: Array  # (R,)


def own_motion(shot: Shot, state: Array, view: Array, step_s: float) -> list[Rows]:
    """`state` is the prediction for this frame, and `view` the camera at the frame before."""
    found = []
    if shot.odometry is not None and np.isfinite(shot.odometry).all():
        found.append(_odometry(shot.odometry[0], shot.odometry[1], state, step_s))
    if shot.picture_motion is not None and np.isfinite(shot.picture_motion).all():
        found.append(_picture(shot.picture_motion, state, view, step_s))
    return found


def shaky_cameras(sightings: Sightings) -> set[str]:
    """Those whose background keeps moving in the picture."""
    shaky = set()
    for index, name in enumerate(sightings.cameras if sightings.picture_motion is not None else ()):
        assert sightings.picture_motion is not None
        frames, size = sightings.frame_camera == index, sightings.image_sizes[index]
        shift = np.nan_to_num(_warped(sightings.picture_motion[frames], GRID * size) - GRID * size)
        block = np.unique(sightings.frame_time_s[frames] // SHAKE_S, return_index=True)[1]
        moved = np.linalg.norm(np.add.reduceat(shift, block), axis=-1).mean(axis=1) > SHAKE * np.hypot(*size)
        if moved.sum() > max(SHAKY_SHARE * len(moved), 2):
            shaky.add(name)
    return shaky


def driven_cameras(sightings: Sightings) -> set[str]:
    """Those whose odometry says that they moved."""
    if sightings.odometry is None:
        return set()
    moved = (abs(np.diff(sightings.odometry, axis=0)) > PARKED).any(axis=1) & (np.diff(sightings.frame_camera) == 0)
    return {sightings.cameras[camera] for camera in np.unique(sightings.frame_camera[1:][moved])}


def _odometry(before: Array, after: Array, state: Array, step_s: float) -> Rows:
    turning = np.angle(np.exp(1j * np.radians(after[2] - before[2]))) / step_s
    # In the world, by way of the camera's heading at the frame before.
    way = np.exp(1j * (state[HEADING] - step_s * state[TURNING] - np.radians(before[2])))
    velocity = complex(*(after - before)[:2]) / step_s * way
    slopes = np.zeros((3, SIZE))
    slopes[[0, 1, 2], [VX, VY, TURNING]] = 1
    slopes[:2, HEADING] = velocity.imag, -velocity.real
    slopes[:2, TURNING] = -step_s * slopes[:2, HEADING]
    errors = np.array([velocity.real, velocity.imag, turning]) - state[[VX, VY, TURNING]]
    spread = np.array([*[CREEP_M_S + SLIP * abs(velocity)] * 2, CREEP_RAD_S + TURN_SLIP * abs(turning)])
    spread /= np.sqrt(min(step_s, 1.0))  # wheels slip in the same way for about a second
    return Rows(slopes / spread[:, None], errors / spread)


def _picture(warp: Array, state: Array, view: Array, step_s: float) -> Rows:
    pixels = GRID * (view["width"][0], view["height"][0])
    left, _, right = np.linalg.svd(rough_rays(view, pixels).T @ rough_rays(view, _warped(warp[None], pixels)[0]))
    before = view["rotation"][0]
    turn = np.angle(np.exp(1j * np.radians(np.subtract(pose_angles(left @ right @ before), pose_angles(before)))))
    driven_m = step_s * np.hypot(state[VX], state[VY])
    spread = PICTURE_NOISE_RAD + PICTURE_SLIP * np.linalg.norm(turn) + driven_m / NEAREST_M * np.array([1, 0.3, 0.15])
    turning = slice(TURNING, rider.RATES.stop)
    return Rows(np.eye(SIZE)[turning] * step_s / spread[:, None], (turn - step_s * state[turning]) / spread)


def _warped(warps: Array, pixels: Array) -> Array:
    """(F, 9) homographies and (N, 2) pixels → (F, N, 2)."""
    moved = np.column_stack([pixels, np.ones(len(pixels))]) @ warps.reshape(-1, 3, 3).transpose(0, 2, 1)
    warped: Array = moved[..., :2] / moved[..., 2:]
    return warped


def outlined(sightings: Sightings, views: Mapping[str, Array]) -> Sightings:
    """The views are on their own floors. They may be rough, as their errors cancel on the way back to the picture."""
    if sightings.joints is None:
        return sightings
    boxes, camera = sightings.boxes.astype(float), sightings.camera
    for name, view in views.items():
        rows = np.flatnonzero(camera == sightings.cameras.index(name))
        spots, joints = np.zeros(len(rows), SPOT), sure_joints(sightings.joints[rows])
        spots["mean"] = lift(view, 0 * rows, boxes[rows]).mean
        sharp = sharpen(spots, view, 0 * rows, joints, ASSUMED_STATURE_M, SCALE_SPREAD_M)
        drawn = np.zeros((len(sharp), 4))
        _draw(view, spots["mean"][sharp], np.zeros((4, EDGE_COLUMNS)), drawn)
        drawn = np.clip(drawn, 0, np.tile((view["width"][0], view["height"][0]), 2))
        whole = (drawn[:, 2:] > drawn[:, :2]).all(axis=1)
        boxes[rows[sharp[whole]]] = drawn[whole]
    return replace(sightings, boxes=boxes)


@kernel
def _draw(view: Array, people: Array, edges: Array, boxes: Array) -> None:
    for row in range(len(people)):
        body_edges(view[0], people[row, 0], people[row, 1], people[row, 2], edges)
        for edge in range(4):
            boxes[row, edge] = edges[edge, PIXEL]
