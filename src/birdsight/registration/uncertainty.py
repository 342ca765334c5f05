"""How far each fitted camera may be off."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.core.poses import ahead
from birdsight.registration import estimate as unknown
from birdsight.registration.estimate import UNKNOWNS, Estimate

DRAWS = 1000
# Boxes differ from the body's model in ways that no amount of footage averages out. Set so that the bounds hold
# the truth 95 times in 100 on simulated scenes.
POSITION_WIDENING = 1.5


class Bounds(NamedTuple):
    """95 % of errors are smaller."""

    position_m: float
    heading_deg: float


def bounds(estimates: Sequence[Estimate], covariance: Array, among: Sequence[int]) -> list[Bounds]:
    """For some of the cameras. Unless given cameras hold the frame, its turn, shift and scale are no error."""
    columns = (np.array(among)[:, None] * UNKNOWNS + np.arange(unknown.Y + 1)).ravel()
    values, vectors = np.linalg.eigh(covariance[np.ix_(columns, columns)])
    normal = np.random.default_rng(0).standard_normal((DRAWS, len(columns)))
    draws = (normal * np.sqrt(np.maximum(values, 0)) @ vectors.T).reshape(DRAWS, len(among), -1)
    poses = np.array([estimates[index].pose for index in among])
    shift = draws[..., unknown.X] + 1j * draws[..., unknown.Y]
    # A tilt of a camera that looks down swings its heading too.
    forward, level = poses[:, :3, 2], np.array([ahead(pose) for pose in poses])
    swing = -forward[:, 2] / np.maximum(np.hypot(forward[:, 0], forward[:, 1]), 0.17)
    turn = draws[..., unknown.HEADING] + swing * (
        draws[..., unknown.TILT_X] * level.real + draws[..., unknown.TILT_Y] * level.imag
    )
    if all(estimate.free[unknown.X] for estimate in estimates) and len(among) > 1:
        place = poses[:, 0, 3] + 1j * poses[:, 1, 3]
        place, shift = place - place.mean(), shift - shift.mean(axis=1, keepdims=True)
        frame = (shift @ place.conj() / (np.vdot(place, place).real + 1e-9))[:, None]
        # With two cameras, a change of scale would explain every error of their distance.
        shift, turn = shift - (frame if len(among) > 2 else 1j * frame.imag) * place, turn - frame.imag
    position_m = POSITION_WIDENING * np.quantile(abs(shift), 0.95, axis=0)
    heading_deg = np.degrees(np.quantile(abs(turn), 0.95, axis=0))
    return [Bounds(float(metres), float(degrees)) for metres, degrees in zip(position_m, heading_deg, strict=True)]
