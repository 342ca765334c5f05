"""Georeferencing by ground control points: the plane similarity (a 2D Helmert transformation) onto their true places.

It is fitted by weighted least squares. Unlike in the usual fit, each point's errors are anisotropic: a camera gives the
bearing of a spot on the floor far better than its range.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from birdsight.core import Array, Camera, InputError, Sim2

PLACE_ERROR_M = 0.05  # of a camera's place, of a click on the map, or across a camera's ray
TILT_ERROR_RAD = np.radians(0.5)  # of a found camera; on the floor it grows with the square of the range
LEAST_SPREAD_M = 0.25  # from the points' middle. Nearer points leave the turn and the scale to their errors
SCALES = (0.5, 2.0)  # no assumed stature is further off than this, so the points are in another unit
LEAST_MISTAKE_M = 0.5  # a point that is off by less is never refused
WRONG_SHARE = 0.15  # of the points' spread: more error than this, and than five standard deviations, is a mistake


@dataclass(frozen=True, eq=False)
class Pinning:
    move: Sim2
    names: tuple[str, ...]
    errors_m: Array  # (N,) how far each point is left from its true place
    groups: dict[str, Sim2] = field(default_factory=dict)  # of those that were moved by fits of their own

    @property
    def error_m(self) -> float:
        """The root mean square."""
        return float(np.sqrt(np.mean(self.errors_m**2)))

    @property
    def scale(self) -> float:
        return float(abs(self.move.turn))


def place_seen(camera: Camera, pixel: Array | None) -> tuple[complex, complex]:
    """Where the map has a placed camera, or the floor at one of its pixels, and how unsure that is along the ray."""
    assert camera.world_from_camera is not None
    x, y, height_m = camera.world_from_camera[:3, 3]
    if pixel is None:
        return complex(x, y), 0
    ray_m = complex(*camera.lift(pixel)) - complex(x, y)
    along_m = TILT_ERROR_RAD * (abs(ray_m) ** 2 + height_m**2) / abs(height_m)
    return complex(x, y) + ray_m, along_m * np.exp(1j * np.angle(ray_m))


def fit_pins(names: Sequence[str], map_m: Array, true_m: Array, range_errors_m: Array) -> Pinning:
    """From (N,) places as x + iy. Points that cannot all be right are refused, with the likely cause.

    `range_errors_m` point along the cameras' rays, and are as long as the standard deviations of the ranges.
    """
    if len(names) < 2:
        raise InputError("it takes two or more points to pin a map.")
    if min(map_m.std(), true_m.std()) < LEAST_SPREAD_M:
        raise InputError("the points are too close together to fix the map's turn and scale. Give some far apart.")
    along_m = np.hypot(PLACE_ERROR_M, np.abs(range_errors_m))

    def whitened(offsets_m: Array) -> Array:
        turned_m = offsets_m * np.exp(-1j * np.angle(range_errors_m))
        return np.concatenate([turned_m.real / along_m, turned_m.imag / PLACE_ERROR_M])

    def fit(known_m: Array) -> tuple[Sim2, Array]:
        # The errors are the map's, so the fit runs from the true places to it, and is then inverted.
        centred_m, one = known_m - known_m.mean(), np.ones(len(known_m))
        design = np.column_stack([whitened(each) for each in (centred_m, 1j * centred_m, one, 1j * one)])
        back, middle_m = np.linalg.lstsq(design, whitened(map_m))[0].view(complex)
        turn = complex(1 / (back or 1e-9))
        move = Sim2(turn, complex(known_m.mean() - turn * middle_m))
        return move, np.abs(move(map_m) - known_m)

    (move, errors_m), (_, mirrored_m) = fit(true_m), fit(true_m.conj())
    allowed_m = np.maximum(WRONG_SHARE * true_m.std(), 5 * along_m).clip(LEAST_MISTAKE_M)
    if (errors_m > allowed_m).any():
        if (mirrored_m <= allowed_m).all():
            raise InputError(
                "the points are a mirror image of the map. Seen from above, y must be to the left of x: "
                "negate y if it runs down a plan, and check that no two columns are swapped."
            )
        if SCALES[0] <= abs(move.turn) <= SCALES[1]:
            worst = int((errors_m / allowed_m).argmax())
            raise InputError(
                f"the points disagree with the map. {names[worst]} is the furthest off, by {errors_m[worst]:.2f} m: "
                "correct it or leave it out."
            )
    if not SCALES[0] <= abs(move.turn) <= SCALES[1]:
        raise InputError(
            f"the points would make the map, and its people, {abs(move.turn):.3g} times as large. "
            "Check that they are in metres, and paired rightly."
        )
    return Pinning(move, tuple(names), errors_m)
