"""Headings over time, from the fixes' evidence and from the way people walk."""

import cmath
import math

import numpy as np

from birdsight.core import Array
from birdsight.measurement import INDEPENDENT_S, Record, inner, kernel
from birdsight.tracking.kalman import VX, VY

TURNING_RAD2_S = 0.6
SHUFFLE_M_S = 0.25  # slower than this, somebody may be stepping aside or back
CRAB_RAD = 0.25  # how far a walker's body turns from their course
LEAST_EVIDENCE = 0.15  # a concentration; somebody who stops keeps their heading for about ten seconds
UNKNOWN = 1000.0
GRID = 24


@inner
def _walking(velocity: complex, variance: float) -> complex:
    speed = abs(velocity)
    sure = max(speed - max(SHUFFLE_M_S, math.sqrt(variance)), 0.0) ** 2
    return velocity / (speed + 1e-9) * sure / (variance + 0.02 + CRAB_RAD**2 * sure)


@inner
def _fade(facing: Array, duration_s: float) -> None:
    kept = 1 / (1 + (abs(facing[0]) + abs(facing[1])) * TURNING_RAD2_S * duration_s)
    facing[0] *= kept
    facing[1] *= kept


@inner
def _likeliest_deg(first: complex, second: complex) -> float:
    if abs(first) < LEAST_EVIDENCE:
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
        slope, bend = ((first + 2 * second * back) * back).imag, ((first + 4 * second * back) * back).real
        angle += slope / max(bend, abs(slope) * GRID / math.pi, 1e-12)
    return (math.degrees(angle) + 180) % 360 - 180


@inner
def _observe(facing: Array, fixes: Array, fix: int, duration_s: float) -> None:
    if fix >= 0:
        news = min(duration_s / INDEPENDENT_S, 1.0)
        facing[0] += news * fixes[fix].facing[0]
        facing[1] += news * fixes[fix].facing[1]


@kernel
def turn_tracks(tracks: Array, fixes: Array, elapsed_s: float) -> Array:
    """Updates each TRACK's facing, and returns its heading in degrees or UNKNOWN."""
    heading_deg = np.empty(len(tracks))
    for row in range(len(tracks)):
        track: Record = tracks[row]
        _fade(track.facing, min(elapsed_s, 1e3))
        _observe(track.facing, fixes, track.fix, elapsed_s)
        variance = (track.now.covariance[VX, VX] + track.now.covariance[VY, VY]) / 2
        walking = _walking(complex(track.now.mean[VX], track.now.mean[VY]), variance)
        track.facing[0] += min(elapsed_s / INDEPENDENT_S, 1.0) * walking
        heading_deg[row] = _likeliest_deg(track.facing[0], track.facing[1])
    return heading_deg


@kernel
def turn_paths(steps: Array, places: Array, order: Array, times_s: Array, fixes: Array, walking: float) -> Array:
    """Each STEP's heading, from both sides. `order` sorts them by path and time; `walking` weighs their velocities."""
    sums, heading_deg = np.zeros((len(steps) + 1, 2), np.complex128), np.empty(len(steps))
    facing = sums[len(steps)]
    for side in range(2):
        last = -1
        for turn in range(len(order)):
            row = order[turn if side == 0 else len(order) - 1 - turn]
            step, duration_s = steps[row], INDEPENDENT_S
            if last >= 0 and steps[last].path == step.path:
                duration_s = abs(times_s[step.instant] - times_s[steps[last].instant])
                _fade(facing, duration_s)
            else:
                facing[0] = facing[1] = 0.0
            if side == 1:
                heading_deg[row] = _likeliest_deg(sums[row, 0] + facing[0], sums[row, 1] + facing[1])
            _observe(facing, fixes, step.fix, duration_s)
            course = _walking(complex(places[row].velocity[0], places[row].velocity[1]), places[row].velocity_variance)
            facing[0] += walking * min(duration_s / INDEPENDENT_S, 1.0) * course
            sums[row, 0], sums[row, 1], last = facing[0], facing[1], row
    return heading_deg
