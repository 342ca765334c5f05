"""A filter and a smoother for headings, on a generalised von Mises distribution with two harmonics.

Evidence adds to the harmonics' complex coefficients, and time shrinks them. It comes from the detections' `facing` and
from the course of people who walk.
"""

import cmath
import math

import numpy as np

from birdsight.core import Array
from birdsight.measurement import INDEPENDENT_S, inner, kernel
from birdsight.tracking.kalman import VX, VY, velocity_variance

UNKNOWN = 1000.0  # in place of NaN, which compiled code must not meet
GRID = 24  # headings that are tried, before a step of Newton's method

# Tuned.
TURNING_RAD2_S = 0.6
SHUFFLE_M_S = 0.25  # slower than this, somebody may be stepping aside or back
SIDESLIP_RAD = 0.25  # how far a walker's body turns from their course
LEAST_CONCENTRATION = 0.15  # somebody who stops keeps their heading for about ten seconds


@inner
def _course(vx: float, vy: float, variance: float) -> complex:
    """A velocity as evidence of heading."""
    speed = math.hypot(vx, vy)
    sure = max(speed - max(SHUFFLE_M_S, math.sqrt(variance)), 0.0) ** 2
    return complex(vx, vy) / (speed + 1e-9) * sure / (variance + 0.02 + SIDESLIP_RAD**2 * sure)


@inner
def _predict(facing: Array, duration_s: float) -> None:
    kept = 1 / (1 + (abs(facing[0]) + abs(facing[1])) * TURNING_RAD2_S * duration_s)
    facing[0] *= kept
    facing[1] *= kept


@inner
def _update(facing: Array, detections: Array, detection: int, course: complex, duration_s: float) -> None:
    weight = min(duration_s / INDEPENDENT_S, 1.0)
    facing[0] += weight * course
    if detection >= 0:
        facing[0] += weight * detections[detection].facing[0]
        facing[1] += weight * detections[detection].facing[1]


@inner
def mode_deg(first: complex, second: complex) -> float:
    """The likeliest heading, from the two harmonics."""
    if abs(first) < LEAST_CONCENTRATION:
        return UNKNOWN
    angle = cmath.phase(first)
    if second != 0:
        best, turn, back = -1e30, cmath.rect(1.0, -2 * math.pi / GRID), 1 + 0j
        for step in range(GRID):
            value = ((first + second * back) * back).real
            if value > best:
                best, angle = value, 2 * math.pi * step / GRID
            back *= turn
        back = cmath.rect(1.0, -angle)
        gradient, curvature = ((first + 2 * second * back) * back).imag, ((first + 4 * second * back) * back).real
        angle += gradient / max(curvature, abs(gradient) * GRID / math.pi, 1e-12)
    return (math.degrees(angle) + 180) % 360 - 180


@kernel
def filter_headings(tracks: Array, detections: Array, elapsed_s: float) -> Array:
    """Updates each TRACK's facing, and returns its heading in degrees or UNKNOWN."""
    heading_deg = np.empty(len(tracks))
    for row in range(len(tracks)):
        track = tracks[row]
        _predict(track.facing, min(elapsed_s, 1e3))
        course = _course(track.now.mean[VX], track.now.mean[VY], velocity_variance(track.now))
        _update(track.facing, detections, track.detection, course, elapsed_s)
        heading_deg[row] = mode_deg(track.facing[0], track.facing[1])
    return heading_deg


@kernel
def smooth_headings(steps: Array, states: Array, order: Array, times_s: Array, detections: Array, walk: float) -> Array:
    """Each STEP's heading, from both sides. `order` sorts them by track and time; `walk` weighs their courses."""
    sums, heading_deg = np.zeros((len(steps) + 1, 2), np.complex128), np.empty(len(steps))
    facing = sums[len(steps)]
    for side in range(2):
        last = -1
        for turn in range(len(order)):
            row = order[turn if side == 0 else len(order) - 1 - turn]
            step, state, duration_s = steps[row], states[row], INDEPENDENT_S
            if last >= 0 and steps[last].track == step.track:
                duration_s = abs(times_s[step.instant] - times_s[steps[last].instant])
                _predict(facing, duration_s)
            else:
                facing[0] = facing[1] = 0.0
            if side == 1:
                heading_deg[row] = mode_deg(sums[row, 0] + facing[0], sums[row, 1] + facing[1])
            course = walk * _course(state.velocity[0], state.velocity[1], state.velocity_variance)
            _update(facing, detections, step.detection, course, duration_s)
            sums[row, 0], sums[row, 1], last = facing[0], facing[1], row
    return heading_deg
