"""95 % bounds on the cameras' poses and on the map's distances, by Monte Carlo from the last fit's covariance."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Scale, ahead
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import Solution
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.scale import Statures

DRAWS = 1000  # leaves 50 beyond the bound
# Boxes differ from the body's model in ways that no amount of footage averages out. Set so that the bounds hold
# the truth 95 times in 100 on simulated scenes.
WIDENING = 1.5
# Tuned: what is left with each source of metres. A height or a stature reaches the floor's distances through the boxes.
SOURCE_SPREADS = {"stature": 0.02, "camera height": 0.02, "given rig": 0.02, "camera distance": 0.007, "pins": 0.005}
ALONE_SPREAD = 0.22  # tuned: of a focal length that one view's boxes alone have told
SHORTEST_M = 1.0  # a distance between cameras that is worth measuring
WIDE_PERCENT = 10.0  # from here, the user is told what to measure


class Errors(NamedTuple):
    estimates: Sequence[Estimate]
    draws: Array  # (UNKNOWNS up to the focal length, DRAWS, C)

    @classmethod
    def of(cls, fit: Solution) -> "Errors":
        count, free = len(fit.estimates), fit.free.reshape(-1, UNKNOWNS).copy()
        free[1:, unknown.OFFSET] = True  # clocks that were set to agree may still differ by what cannot be measured
        fit = replace(fit, free=free.ravel())
        columns = (np.arange(count)[:, None] * UNKNOWNS + np.arange(unknown.LOG_FOCAL + 1)).ravel()
        values, vectors = np.linalg.eigh(fit.covariance()[np.ix_(columns, columns)])
        normal = np.random.default_rng(0).standard_normal((DRAWS, len(columns)))
        draws = (normal * np.sqrt(np.maximum(values, 0)) @ vectors.T).reshape(DRAWS, count, -1)
        return cls(fit.estimates, draws.transpose(2, 0, 1))

    def of_cameras(self, among: Sequence[int], has_frame: bool) -> Array:
        """(len(among), 2) metres and degrees. Without a frame, the whole map's turn, shift and scale are no error."""
        tilt_x, tilt_y, heading, x, y = self.draws[: unknown.Z, :, among]
        poses, shift = np.array([self.estimates[index].pose for index in among]), x + 1j * y
        # A tilt of a camera that looks down swings its heading too.
        forward, level = poses[:, :3, 2], np.array([ahead(pose) for pose in poses])
        swing = -forward[:, 2] / np.maximum(np.hypot(forward[:, 0], forward[:, 1]), 0.17)
        turn = heading + swing * (tilt_x * level.real + tilt_y * level.imag)
        if not has_frame:
            place, gauge = self._similarity(among)
            # With two cameras, a change of scale would explain every error of their distance. Only the people's counts.
            whole = gauge if len(among) > 2 else self._heights(among) + 1j * gauge.imag
            shift, turn = shift - shift.mean(axis=1, keepdims=True) - np.outer(whole, place), turn - gauge.imag[:, None]
        return np.asarray(np.quantile([WIDENING * abs(shift), np.degrees(abs(turn))], 0.95, axis=1).T)

    def layout(self, among: Sequence[int]) -> Array:
        """(DRAWS,) how much too large the cameras' layout is, against the people."""
        own = self.estimates[among[0]]
        if len(among) > 1:
            return np.asarray(WIDENING * (self._similarity(among)[1].real - self._heights(among)))
        if len(self.estimates) == 1 and self.draws[unknown.LOG_FOCAL].any():
            return np.asarray(WIDENING * self.draws[unknown.LOG_FOCAL, :, 0])
        spread = sum(each**-2 for each in (ALONE_SPREAD, *(spread for _, spread in own.focal_cues))) ** -0.5
        return np.asarray(np.random.default_rng(2).normal(0, spread, DRAWS) * own.free[unknown.LOG_FOCAL])

    def bounded(self, scale: Scale, statures: Statures, among: Sequence[int]) -> Scale:
        """Distances across the cameras' views go with the people, and those along them with the layout."""
        if not among:
            return scale
        layout = self.layout(among)
        if scale.source == "assumed stature":
            across = statures.errors(DRAWS)
        else:
            across = np.random.default_rng(1).normal(0, SOURCE_SPREADS[scale.source], DRAWS)
        if scale.source == "pins":  # they hold the floor itself, wherever the cameras are
            across, layout = across + self._heights(among), np.zeros(DRAWS)
        elif scale.source == "camera distance" and len(among) > 1:
            across = across + WIDENING * self._heights(among) * (len(among) == 2)
            layout = WIDENING * self._similarity(among)[1].real
        errors = np.maximum(*(abs(np.expm1(each)) for each in (across, across + layout)))
        percent = round(100 * float(np.quantile(errors, 0.95)), 1)
        advice = self._advice(among, scale) if percent > WIDE_PERCENT else ""
        return replace(scale, error_percent=percent, advice=advice)

    def _advice(self, among: Sequence[int], scale: Scale) -> str:
        pairs = combinations((self.estimates[index] for index in among), 2)
        pair = max(pairs, key=lambda pair: abs(pair[0].place - pair[1].place), default=None)
        if (
            pair is None
            or scale.source in ("camera distance", "pins")
            or abs(pair[0].place - pair[1].place) < SHORTEST_M
        ):
            return "measure four spots of the floor that one camera sees, far apart, and give them with --pins"
        first, second = sorted(each.name for each in pair)
        return f"measure the distance from {first} to {second}, and give --camera-distance {first},{second}=METRES"

    def _similarity(self, among: Sequence[int]) -> tuple[Array, Array]:
        """The cameras' centred places, and (DRAWS,) the turn and scale that best explain their errors."""
        place, (x, y) = np.array([self.estimates[index].place for index in among]), self.draws[unknown.X : unknown.Z]
        place -= place.mean()
        return place, (x + 1j * y)[:, among] @ place.conj() / (np.vdot(place, place).real + 1e-9)

    def _heights(self, among: Sequence[int]) -> Array:
        """(DRAWS,) how much too high the cameras are. Their heights are sure against the people's."""
        heights_m = np.array([self.estimates[index].pose[2, 3] for index in among])
        return np.asarray(self.draws[unknown.Z][:, among] @ heights_m / (heights_m @ heights_m))
