"""Changes of a map's frame: the plane similarity Sim(2), and telling one from the cameras' places.

A place is a complex number x + iy, so that a turn and a scale together are one multiplication.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from birdsight.core.arrays import Array, InputError
from birdsight.core.geometry import ahead, fit_similarity
from birdsight.core.rig import Camera, Rig
from birdsight.core.tracks import Tracks

Marks: TypeAlias = Mapping[str, list[list[float]]]

SAME_PLACES_M = 0.5  # two runs of the same cameras agree better than this, and the same run far better
SAME_FRAME_M = 0.01  # tracks are written in millimetres, and nobody pins a map to move it by less than this


class Sim2(NamedTuple):
    """Takes the floor's point z to `turn * z + shift_m`. `a_from_b @ b_from_c` is `a_from_c`.

    Both parts may be arrays or PyTorch tensors too, so that a loss can go through the code that places cameras.
    """

    turn: Any = 1 + 0j
    shift_m: Any = 0j

    @classmethod
    def fit(cls, source: Array, target: Array, weights: Array | None = None, *, scaled: bool = True) -> "Sim2":
        """By least squares, from (N,) complex points."""
        return cls(*fit_similarity(source, target, weights, scaled=scaled))

    def __call__(self, place: Any) -> Any:
        return self.turn * place + self.shift_m

    def __matmul__(self, first: "Sim2") -> "Sim2":
        return Sim2(self.turn * first.turn, self(first.shift_m))

    @property
    def inverse(self) -> "Sim2":
        return Sim2(1 / self.turn, -self.shift_m / self.turn)

    def points(self, xy_m: Array) -> Array:
        moved = self.turn * (xy_m @ (1, 1j)) + self.shift_m
        return np.stack([moved.real, moved.imag], axis=-1)

    def tracks(self, tracks: Tracks) -> Tracks:
        heading_deg = (tracks.heading_deg + np.angle(self.turn, deg=True) + 180) % 360 - 180
        speed_m_s = tracks.speed_m_s * abs(self.turn)
        return replace(
            tracks,
            xy_m=self.points(tracks.xy_m),
            heading_deg=heading_deg,
            speed_m_s=speed_m_s,
            error_m=tracks.error_m * abs(self.turn),
        )

    def reach_m(self, rig: Rig) -> float:
        """The furthest that it moves a camera's landmark, or without any, a point 10 m from the origin."""
        points = np.reshape(list(landmarks(rig).values()) or [[[10.0, 0.0], [-10.0, 0.0]]], (-1, 2))
        return float(np.linalg.norm(self.points(points) - points, axis=1).max())

    def rig(self, rig: Rig) -> Rig:
        platforms = tuple(platform.moved(*self) for platform in rig.platforms)
        return replace(rig, cameras=tuple(map(self._camera, rig.cameras)), platforms=platforms)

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


def chained(*moves: Sim2) -> Sim2:
    return reduce(lambda first, then: then @ first, moves, Sim2())


def tie(earlier: Marks, now: Marks, *, is_same_site: bool) -> Sim2 | None:
    """The move that takes earlier landmarks onto those of now, if there is one.

    At the same site, fewer than half of the cameras may have been placed anew. To show that it is the same, two or
    more must all fit: one alone always would.
    """
    names = sorted(earlier.keys() & now.keys())
    if any(earlier[name] == now[name] for name in names):
        return Sim2()
    before, after = _places(earlier, names), _places(now, names)
    while 2 * len(before) > len(names):
        move = Sim2.fit(before.ravel(), after.ravel())
        errors_m = np.abs(move(before) - after).mean(axis=1)
        if not is_same_site:
            return move if len(names) > 1 and errors_m.max() <= SAME_PLACES_M else None
        if errors_m.mean() <= SAME_PLACES_M:
            return move
        before, after = (np.delete(each, errors_m.argmax(), axis=0) for each in (before, after))
    return None


def frame_change(old: Rig, new: Rig) -> Sim2 | None:
    """From one rig's frame to the other's, for two rigs that are known to be of one site.

    Where they disagree too much for a `tie`, it is the least-squares fit. None if no fixed camera is placed in both.
    """
    earlier, now = landmarks(old), landmarks(new)
    if not (names := sorted(name for name in earlier.keys() & now.keys() if not new[name].travels)):
        return None
    earlier = {name: earlier[name] for name in names}
    return tie(earlier, now, is_same_site=True) or Sim2.fit(*(_places(each, names).ravel() for each in (earlier, now)))


def _places(marks: Marks, names: list[str]) -> Array:
    return np.asarray(np.reshape([marks[name] for name in names], (-1, 2, 2)) @ (1, 1j))


def since(earlier: Marks, rig: Rig, source: str) -> Sim2:
    """How the map has moved since its landmarks were these."""
    if not earlier or not (now := landmarks(rig)):
        return Sim2()
    if move := tie(earlier, now, is_same_site=True):
        return move
    raise InputError(f"{source} was made on a map whose cameras stood elsewhere. Move it away, and make it again.")
