"""Moving a map into another frame: a plan's, or east and north."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from birdsight.core import Array, Camera, InputError, Rig, Tracks
from birdsight.core.poses import ahead, fit_similarity

Marks: TypeAlias = Mapping[str, list[list[float]]]

SAME_PLACES_M = 0.5  # two runs of the same cameras agree better than this, and the same run far better


@dataclass(frozen=True)
class Similarity:
    """Takes the floor's point x + iy to `turn * point + shift_m`."""

    turn: complex = 1
    shift_m: complex = 0

    @property
    def inverse(self) -> "Similarity":
        return Similarity(1 / self.turn, -self.shift_m / self.turn)

    def points(self, xy_m: Array) -> Array:
        moved = self.turn * (xy_m @ (1, 1j)) + self.shift_m
        return np.stack([moved.real, moved.imag], axis=-1)

    def tracks(self, tracks: Tracks) -> Tracks:
        heading_deg = (tracks.heading_deg + np.angle(self.turn, deg=True) + 180) % 360 - 180
        speed_m_s = tracks.speed_m_s * abs(self.turn)
        return replace(tracks, xy_m=self.points(tracks.xy_m), heading_deg=heading_deg, speed_m_s=speed_m_s)

    def reach_m(self, rig: Rig) -> float:
        """The furthest that it moves a camera's landmark, or without any, a point 10 m from the origin."""
        points = np.reshape(list(landmarks(rig).values()) or [[[10.0, 0.0], [-10.0, 0.0]]], (-1, 2))
        return float(np.linalg.norm(self.points(points) - points, axis=1).max())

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


def chained(*moves: Similarity) -> Similarity:
    turn, shift_m = 1 + 0j, 0j
    for move in moves:
        turn, shift_m = move.turn * turn, move.turn * shift_m + move.shift_m
    return Similarity(turn, shift_m)


def tie(earlier: Marks, now: Marks, *, is_same_site: bool) -> Similarity | None:
    """The move that takes earlier landmarks onto those of now, if there is one.

    At the same site, fewer than half of the cameras may have been placed anew. To show that it is the same, two or
    more must all fit: one alone always would.
    """
    names = sorted(earlier.keys() & now.keys())
    if any(earlier[name] == now[name] for name in names):
        return Similarity()
    before, after = (np.reshape([marks[name] for name in names], (-1, 2, 2)) @ (1, 1j) for marks in (earlier, now))
    while 2 * len(before) > len(names):
        move = Similarity(*fit_similarity(before.ravel(), after.ravel()))
        errors_m = np.abs(move.turn * before + move.shift_m - after).mean(axis=1)
        if not is_same_site:
            return move if len(names) > 1 and errors_m.max() <= SAME_PLACES_M else None
        if errors_m.mean() <= SAME_PLACES_M:
            return move
        before, after = (np.delete(each, errors_m.argmax(), axis=0) for each in (before, after))
    return None


def since(earlier: Marks, rig: Rig, source: str) -> Similarity:
    """How the map has moved since its landmarks were these."""
    if not earlier or not (now := landmarks(rig)):
        return Similarity()
    if move := tie(earlier, now, is_same_site=True):
        return move
    raise InputError(f"{source} was made on a map whose cameras stood elsewhere. Move it away, and make it again.")
