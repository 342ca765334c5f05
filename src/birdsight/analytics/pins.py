"""The best move of a map onto points whose true places are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from birdsight.analytics.frames import Similarity
from birdsight.core import Array, Camera, InputError
from birdsight.core.poses import fit_similarity

PLACE_ERROR_M = 0.1  # of a camera's place, or of a click on the map
RAY_ERROR_RAD = np.radians(0.3)  # of a found camera's aim; on the floor it grows with the square of the range
LEAST_SPREAD_M = 0.25  # from the points' middle. Nearer points leave the turn and the scale to their errors
SCALES = (0.5, 2.0)  # no assumed stature is further off than this, so the points are in another unit
WRONG_SHARE = 0.15  # of the points' spread: more error than this, and than five of its own, is a mistake


@dataclass(frozen=True, eq=False)
class Pinning:
    move: Similarity
    names: tuple[str, ...]
    errors_m: Array  # (N,) how far each point is left from its true place

    @property
    def error_m(self) -> float:
        """The root mean square."""
        return float(np.sqrt(np.mean(self.errors_m**2)))

    @property
    def scale(self) -> float:
        return abs(self.move.turn)


def place_seen(camera: Camera, pixel: Array | None) -> tuple[complex, float]:
    """Where the map has a placed camera, or the floor at one of its pixels, and that place's standard deviation."""
    assert camera.world_from_camera is not None
    x, y, height_m = camera.world_from_camera[:3, 3]
    if pixel is None:
        return complex(x, y), PLACE_ERROR_M
    place_m = complex(*camera.lift(pixel))
    along_m = RAY_ERROR_RAD * (abs(place_m - complex(x, y)) ** 2 + height_m**2) / abs(height_m)
    return place_m, float(np.hypot(PLACE_ERROR_M, along_m))


def fit_pins(names: Sequence[str], map_m: Array, true_m: Array, deviations_m: Array) -> Pinning:
    """From (N,) places as x + iy. Points that cannot all be right are refused, with the likely cause."""
    if len(names) < 2:
        raise InputError("it takes two or more points to pin a map.")
    if min(map_m.std(), true_m.std()) < LEAST_SPREAD_M:
        raise InputError("the points are too close together to fix the map's turn and scale. Give some far apart.")

    def fit(source_m: Array) -> tuple[Similarity, Array]:
        turn, shift_m = fit_similarity(source_m, true_m, deviations_m**-2)
        return Similarity(turn, shift_m), np.abs(turn * source_m + shift_m - true_m)

    (move, errors_m), (_, mirrored_m) = fit(map_m), fit(map_m.conj())
    allowed_m = np.maximum(WRONG_SHARE * true_m.std(), 5 * deviations_m)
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
