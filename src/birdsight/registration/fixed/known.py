"""What the user has measured: lengths, and ground control points (pins). They become terms of the bundle adjustment.

Four pins in one picture also place that camera by themselves, by resection (the perspective-n-point problem) for each
of several focal lengths.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from birdsight.core import ASSUMED_STATURE_M, Array, InputError, Scale, Sim2
from birdsight.measurement import project_points
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import PRIOR_SPREAD, TAIL, Prior, Term
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.single_view import FOCALS, with_focal

CAMERAS_NAMED = {"stature": 0, "camera height": 1, "camera distance": 2}
STATURE_RANGE_M = (0.7, 2.5)  # from a toddler to the tallest adult
# How well people measure: a length, as a share; a place on the floor; a pixel, as a share of the picture's longer side.
LENGTH_NOISE, PLACE_NOISE_M, CAMERA_NOISE_M, PIXEL_NOISE = 0.005, 0.02, 0.1, 0.0015
FEWEST_PINS = 4  # of a resection: they fix a homography
WORST_FIT = 5.0  # standard deviations of the median pin, beyond which a resection has failed


@dataclass(frozen=True)
class KnownLength:
    """People's usual stature, one camera's height over the floor, or the straight distance between two cameras."""

    kind: Literal["stature", "camera height", "camera distance"]
    length_m: float
    cameras: tuple[str, ...] = ()

    def check(self, names: Sequence[str]) -> None:
        if not 0 < self.length_m < np.inf:
            raise InputError(f"The {self.kind} must be a positive number of metres, not {self.length_m:g}.")
        if len(set(self.cameras)) != CAMERAS_NAMED[self.kind]:
            raise InputError(f"The {self.kind} needs the names of {CAMERAS_NAMED[self.kind]} different cameras.")
        for name in set(self.cameras) - set(names):
            raise InputError(f"The {self.kind} names camera {name}, but the cameras are {', '.join(names)}.")
        if self.kind == "stature":
            self.plausible(self.length_m / ASSUMED_STATURE_M)

    def plausible(self, factor: float) -> float:
        if not STATURE_RANGE_M[0] <= factor * ASSUMED_STATURE_M <= STATURE_RANGE_M[1]:
            raise InputError(
                f"A {self.kind} of {self.length_m:g} m makes people {factor * ASSUMED_STATURE_M:.3g} m tall. "
                "Give it in metres."
            )
        return factor


class Pin(NamedTuple):
    camera: str
    pixel: tuple[float, float] | None  # a spot of the floor in its picture, or else the camera's own place
    place: complex


@dataclass(frozen=True)
class Known:
    lengths: tuple[KnownLength, ...] = ()
    pins: tuple[Pin, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.lengths or self.pins)

    def among(self, names: Collection[str]) -> "Known":
        """What can be used with these cameras placed. One pin alone says nothing."""
        pins = tuple(pin for pin in self.pins if pin.camera in names)
        lengths = tuple(length for length in self.lengths if set(length.cameras) <= set(names))
        return Known(lengths, pins if len({pin.place for pin in pins}) > 1 else ())

    @property
    def scale(self) -> Scale:
        if self.pins:
            return Scale("pins")
        if not self.lengths:
            return Scale("assumed stature", ASSUMED_STATURE_M)
        longest = max(self.lengths, key=lambda length: (len(length.cameras), length.length_m))
        return Scale(longest.kind, longest.length_m)

    def factor(self, positions_m: Mapping[str, Array], adult_m: float) -> float:
        """That takes a fit to metres, by the lengths. `adult_m` is in the fit, of those whose stature may be known."""
        measured = [length for length in self.lengths if length.cameras] or self.lengths
        if not measured:
            return ASSUMED_STATURE_M / adult_m
        factors = []
        for length in measured:
            ends = [positions_m[name] for name in length.cameras]
            factors.append(length.length_m / (_length_m(*ends) if ends else adult_m))
            length.plausible(factors[-1] * adult_m / ASSUMED_STATURE_M)
        return float(np.exp(np.average(np.log(factors), weights=[length.length_m**2 for length in measured])))

    def map_from_model(self, estimates: Mapping[str, Estimate]) -> Sim2:
        """By the pins. Those near the horizon could be anywhere, and count little."""
        places, weights = np.zeros(len(self.pins), complex), np.ones(len(self.pins))
        for row, pin in enumerate(self.pins):
            estimate = estimates[pin.camera]
            places[row] = estimate.place
            if pin.pixel:
                x, y, z = estimate.rays(np.array([pin.pixel]))[0]
                places[row] += complex(x, y) * estimate.pose[2, 3] / max(-z, 0.01)
                weights[row] = max(-z, 0.01) ** 2
        move = Sim2.fit(places, np.array([pin.place for pin in self.pins]), weights)
        if not STATURE_RANGE_M[0] < abs(move.turn) * ASSUMED_STATURE_M < STATURE_RANGE_M[1]:
            stature_m = abs(move.turn) * ASSUMED_STATURE_M
            raise InputError(f"The pins make people {stature_m:.3g} m tall. Check their places, which are in metres.")
        return move

    def terms(self, map_from_model: Sim2) -> list[Term]:
        factor, pins = (
            abs(map_from_model.turn),
            [pin._replace(place=map_from_model.inverse(pin.place)) for pin in self.pins],
        )
        terms = [
            Term(length.cameras, partial(_length_error, length.length_m / factor), 10 * TAIL)
            for length in self.lengths
            if length.cameras
        ]
        for name in sorted({pin.camera for pin in pins}):
            terms.append(Term((name,), partial(_pin_errors, [pin for pin in pins if pin.camera == name])))
        return terms

    def resected(self, start: Estimate) -> Estimate | None:
        """The camera in the pins' frame, if its own pins are enough."""
        pins = [pin for pin in self.pins if pin.camera == start.name]
        spots = [pin for pin in pins if pin.pixel]
        places = np.array([pin.place for pin in spots])
        if len(set(places.tolist())) < FEWEST_PINS or _is_one_line(places):
            return None
        starts = [with_focal(start, focal) for focal in FOCALS] if start.free[unknown.LOG_FOCAL] else [start]
        fits = [_fitted(_planar_pose(each, spots), pins) for each in starts]
        _, best = min(fits, key=lambda fit: fit[0])
        if best.pose[2, 3] <= 0:
            raise InputError(f"The pins of camera {start.name} are a mirror image of the floor. Negate their y.")
        if np.median(abs(_pin_errors(pins, best))) > WORST_FIT:
            raise InputError(
                f"No place of camera {start.name} fits its pins. Check that each pixel has the right place."
            )
        return best


NOTHING_KNOWN = Known()


def _length_m(*ends: Array) -> float:
    return float(ends[0][2] if len(ends) == 1 else np.linalg.norm(ends[0] - ends[1]))


def _length_error(length_m: float, *estimates: Estimate) -> Array:
    return np.array([(_length_m(*(each.pose[:3, 3] for each in estimates)) / length_m - 1) / LENGTH_NOISE])


def _pin_errors(pins: Sequence[Pin], estimate: Estimate) -> Array:
    places = np.array([(pin.place.real, pin.place.imag, 0.0) for pin in pins])
    pixels, offsets_m = np.array([pin.pixel or (np.nan, np.nan) for pin in pins]), places - estimate.pose[:3, 3]
    noise_px = np.hypot(PIXEL_NOISE, PLACE_NOISE_M / np.linalg.norm(offsets_m, axis=1)) * estimate.long_side
    errors = (project_points(estimate.view, places) - pixels) / noise_px[:, None]
    return np.ravel(np.where(np.isnan(pixels), offsets_m[:, :2] / CAMERA_NOISE_M, errors))


def _is_one_line(places: Array) -> bool:
    centred = places - places.mean()
    return bool(abs((centred**2).sum()) > 0.995 * (abs(centred) ** 2).sum())


def _planar_pose(estimate: Estimate, pins: Sequence[Pin]) -> Estimate:
    """By the direct linear transformation on rays, which holds for a fisheye too. Slips lose their weight in turn."""
    rays = estimate.posed(np.eye(4)).rays(np.array([pin.pixel for pin in pins]))
    places = np.array([pin.place for pin in pins])
    middle, size = places.mean(), abs(places - places.mean()).mean()
    points, weight = np.column_stack([(places - middle).real, (places - middle).imag, np.full(len(pins), size)]), 1.0
    rows = np.einsum("nab,nc->nabc", np.cross(rays[:, None], np.eye(3)), points).reshape(-1, 3, 9)
    for _ in range(6):
        homography = np.linalg.svd((rows * np.reshape(weight, (-1, 1, 1))).reshape(-1, 9))[2][-1].reshape(3, 3)
        seen = points @ homography.T
        errors = np.linalg.norm(np.cross(seen, rays), axis=1) / (length := np.linalg.norm(seen, axis=1))
        weight = 1 / length / (1 + (errors / (2 * np.median(errors) + 1e-9)) ** 2)
    homography *= np.sign(np.median(np.sum(seen * rays, axis=1))) / np.linalg.norm(homography[:, :2], axis=0).mean()
    left, _, right = np.linalg.svd(np.column_stack([homography[:, :2], np.cross(*homography[:, :2].T)]))
    pose = np.eye(4)
    pose[:3, :3] = (left @ right).T
    pose[:3, 3] = (middle.real, middle.imag, 0) - pose[:3, :3] @ homography[:, 2] * size
    return estimate.posed(pose)


def _fitted(start: Estimate, pins: Sequence[Pin]) -> tuple[float, Estimate]:
    """With its cost, under the priors of the bundle adjustment."""
    columns = np.arange(unknown.Z + 1 + 4 * start.free[unknown.LOG_FOCAL])

    def at(step: Array) -> Estimate:
        return start.stepped(np.bincount(columns, step, UNKNOWNS))

    def errors(step: Array) -> Array:
        estimate = at(step)
        wrong = _pin_errors(pins, estimate)
        lens = Prior.excess([estimate], estimate.view)[0, unknown.LENS] / PRIOR_SPREAD[unknown.LENS]
        return np.concatenate([np.sign(wrong) * np.sqrt(TAIL * np.log1p(wrong**2 / TAIL)), lens])

    fit = least_squares(errors, np.zeros(len(columns)), x_scale="jac", ftol=1e-4, max_nfev=40)
    return float(fit.cost), at(fit.x)
