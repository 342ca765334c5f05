"""Moving a map into another frame: a plan's, or east and north."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core import Array, Camera, InputError, Rig, Tracks
from birdsight.core.poses import ahead, fit_similarity

SAME_PLACES_M = 0.5  # two runs of the same cameras agree better than this, and the same run far better


@dataclass(frozen=True)
class Similarity:
    """Takes the floor's point x + iy to `turn * point + shift_m`."""

    turn: complex = 1
    shift_m: complex = 0

    def points(self, xy_m: Array) -> Array:
        moved = self.turn * (xy_m @ (1, 1j)) + self.shift_m
        return np.stack([moved.real, moved.imag], axis=-1)

    def tracks(self, tracks: Tracks) -> Tracks:
        heading_deg = (tracks.heading_deg + np.angle(self.turn, deg=True) + 180) % 360 - 180
        speed_m_s = tracks.speed_m_s * abs(self.turn)
        return replace(tracks, xy_m=self.points(tracks.xy_m), heading_deg=heading_deg, speed_m_s=speed_m_s)

    def rig(self, rig: Rig) -> Rig:
        return replace(rig, cameras=tuple(self._camera(camera) for camera in rig.cameras))

    def _camera(self, camera: Camera) -> Camera:
        verdict = camera.verdict
        if verdict and verdict.position_m is not None:
            verdict = replace(verdict, position_m=verdict.position_m * abs(self.turn))
        return replace(camera.moved(self.turn, self.shift_m), verdict=verdict)


def landmarks(rig: Rig) -> dict[str, list[list[float]]]:
    """Two points that move with the frame for each camera: under it, and as far ahead of that as it is high.

    Whatever is drawn on a map is saved with these, and so finds its place again after a pin or another run.
    """
    marks = {}
    for camera in rig.cameras:
        for _, _, pose in camera.stays()[:1]:
            under = complex(*pose[:2, 3])
            marks[camera.name] = [[point.real, point.imag] for point in (under, under + ahead(pose) * pose[2, 3])]
    return marks


def since(earlier: Mapping[str, list[list[float]]], rig: Rig, source: str) -> Similarity:
    """How the map has moved since its landmarks were these."""
    now = landmarks(rig)
    if not earlier or not now or earlier == now:
        return Similarity()
    if names := sorted(earlier.keys() & now.keys()):
        before, after = (np.array([marks[name] for name in names]).reshape(-1, 2) for marks in (earlier, now))
        move = Similarity(*fit_similarity(before @ (1, 1j), after @ (1, 1j)))
        if np.linalg.norm(move.points(before) - after, axis=1).mean() <= SAME_PLACES_M:
            return move
    raise InputError(f"{source} was made on a map whose cameras stood elsewhere. Move it away, and make it again.")
