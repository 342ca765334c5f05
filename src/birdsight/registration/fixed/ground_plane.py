"""Ground-plane observations: each of a camera's boxes as a Gaussian on the floor, with a velocity and a weight.

Consecutive boxes of one person are far from independent. So a point's weight is the share of a stride that it stands
for, and all the boxes of somebody who stands weigh 1 together.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.ndimage import gaussian_filter

from birdsight.core import ASSUMED_STATURE_M, Array, Sim2, common_instants, run_starts
from birdsight.measurement import facing, lift
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.tracklets import Detections

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

BOXES = 1200  # tuned: of each camera in a fit, so that a long recording costs little more than a short one
INSTANT_STEP_S = 0.19  # at most five instants a second, with room for jitter
EVEN_STEP_S, STRETCH_S = 0.25, 60.0  # for searches over time, which need every instant of a stretch
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread any share of a sequence evenly, in step with no rhythm
HELD_OUT_BLOCK_S, HELD_OUT_EVERY = 1.5, 3  # tuned: every third block of time is kept from the fits, to verify them
STRIDE_M = 0.7  # an adult's step: somebody who has come this far is a new observation
MOST_MISFIT = 25.0  # χ² of a box against the body model: five standard deviations
TALL_M, TALL_SPREAD_M = 2.0, 0.17  # three standard deviations up, and a spread that reaches an adult among children
VAGUEST_M = 3.0  # tuned: a box that cannot be placed better than this is left out
FASTEST_M_S = 10.0  # a sprinter
DENSITY_CELL_M, DENSITY_BLUR_M = 0.5, 0.7  # tuned
DENSITY_REACH_M = 80.0  # bounds the grid's memory when a rough estimate throws points towards the horizon
MOST_THREADS = 4  # more would only wait for the interpreter


@dataclass(frozen=True, eq=False)
class Instants:
    time_s: Array  # (I,) sorted, on the common clock

    def __len__(self) -> int:
        return len(self.time_s)

    @cached_property
    def held_out(self) -> Array:
        return np.asarray((self.time_s - self.time_s[:1]) // HELD_OUT_BLOCK_S % HELD_OUT_EVERY == 1)

    @cached_property
    def step_s(self) -> Array:
        """The time that each instant stands for."""
        return np.minimum(np.gradient(self.time_s), 1.0) if len(self) > 1 else np.ones(len(self))

    @classmethod
    def shared_by(cls, estimates: Sequence[Estimate], boxes_each: int) -> "Instants":
        """Those at which two cameras record, thinned evenly until each has about so many boxes."""
        time_s = common_instants(each.common_time(each.tracklets.frame_time_s) for each in estimates)
        time_s = time_s[np.diff((time_s - time_s[:1]) // INSTANT_STEP_S, prepend=-1) > 0]
        recording = np.array([each.tracklets.is_recording(each.own_time(time_s)) for each in estimates])
        shared = recording.sum(axis=0) >= min(2, len(estimates))
        per_frame = np.array([len(each.tracklets) / len(each.tracklets.frame_time_s) for each in estimates])
        wanted = boxes_each / np.maximum(per_frame * (recording & shared).sum(axis=1), 1)
        share = (recording * np.minimum(wanted, 3 * np.median(wanted))[:, None]).max(axis=0)
        return cls(time_s[shared & (np.arange(len(time_s)) * GOLDEN % 1 < share)])

    @classmethod
    def evenly(cls, estimates: Sequence[Estimate], boxes_each: int) -> "Instants":
        """Ticks of EVEN_STEP_S, in stretches that hold about so many boxes. The first and last people are in them."""
        boxes_s = np.sort(np.concatenate([each.common_time(each.tracklets.time_s) for each in estimates]))
        per_tick = np.mean([len(each.tracklets) / max(len(np.unique(each.tracklets.time_s)), 1) for each in estimates])
        ticks = int(STRETCH_S / EVEN_STEP_S)
        stretches = np.unique((boxes_s - boxes_s[0]) // STRETCH_S)
        if len(stretches) > (most := max(int(boxes_each / per_tick / ticks), 3)):
            stretches = np.union1d(stretches[np.linspace(0, len(stretches) - 1, most).astype(int)], stretches[-2:])
        time_s = boxes_s[0] + EVEN_STEP_S * (ticks * stretches[:, None] + np.arange(ticks)).ravel()
        return cls(time_s[time_s <= boxes_s[-1]])


class Density:
    """A kernel density estimate of people per square metre at an average instant."""

    def __init__(self, place: Array, instants: int) -> None:
        middle = complex(np.median(place.real), np.median(place.imag)) if len(place) else 0j
        near = np.append(place[abs(place - middle) < DENSITY_REACH_M], middle)
        margin = 4 * DENSITY_BLUR_M
        self._corner = corner = complex(near.real.min() - margin, near.imag.min() - margin)
        column, row = (near.real - corner.real) // DENSITY_CELL_M, (near.imag - corner.imag) // DENSITY_CELL_M
        columns, rows = (int(index.max() + margin / DENSITY_CELL_M) + 2 for index in (column, row))
        counts = np.bincount((column * rows + row)[:-1].astype(int), minlength=columns * rows).reshape(columns, rows)
        blurred = gaussian_filter(counts / max(instants, 1), DENSITY_BLUR_M / DENSITY_CELL_M, truncate=2.5)
        self._grid = blurred / DENSITY_CELL_M**2

    def at(self, place: Array) -> Array:
        cell, (columns, rows) = (place - self._corner) / DENSITY_CELL_M, self._grid.shape
        column, row = np.clip(cell.real, 0, columns - 1).astype(int), np.clip(cell.imag, 0, rows - 1).astype(int)
        return np.asarray(self._grid[column, row])


@dataclass(frozen=True, eq=False)
class GroundPoints:
    """One camera's N people at some instants, where its estimate puts them."""

    estimate: Estimate
    instants: Instants
    recording: Array  # (I,)
    detections: Detections
    place: Array  # (N,)
    stature_m: Array  # (N,)
    covariance: Array  # (N, 3) of the place: xx, xy, yy
    velocity: Array  # (N,)
    swerve: Array  # (N,) from where a constant velocity would have put it
    facing: Array  # (N,) from joints; as long as it is sure, up to 1
    walking_weight: Array  # (N,)
    standing_weight: Array  # (N,)

    @classmethod
    def of(cls, estimate: Estimate, instants: Instants, detections: Detections | None = None) -> "GroundPoints":
        own_s = estimate.own_time(instants.time_s)
        seen = estimate.tracklets.at(own_s) if detections is None else detections
        count = len(seen.instant)
        boxes = np.concatenate([seen.boxes, seen.before, seen.after])
        feet_hidden, floor_m = estimate.floor_map.at(boxes)
        lifted = lift(estimate.view, np.zeros(3 * count, int), boxes, feet_hidden=feet_hidden, floor_m=floor_m)
        if (tall := lifted.mean[:, 2] > TALL_M).any():  # the fit may have taken children for adults
            told = {"feet_hidden": feet_hidden[tall], "floor_m": floor_m[tall]}
            again = lift(
                estimate.view, np.zeros(tall.sum(), int), boxes[tall], ASSUMED_STATURE_M, TALL_SPREAD_M, **told
            )
            for column, values in zip(lifted, again, strict=True):
                column[tall] = values
        place, before, after = (lifted.mean[:, 0] + 1j * lifted.mean[:, 1]).reshape(3, count)
        covariance = lifted.covariance[:count, [0, 0, 1], [0, 1, 1]]
        velocity = (after - before) / seen.span_s
        # A box that shrinks to what is visible makes its person leap along the ray. No walker does, so it is noise.
        ray = (place - estimate.place) / (abs(place - estimate.place) + 1e-9)
        swerve = place - before - seen.lead_s * velocity
        leap = (swerve * ray.conj()).real * ray
        covariance += np.column_stack([leap.real**2, leap.real * leap.imag, leap.imag**2])
        keep = (lifted.misfit[:count] < MOST_MISFIT) & (covariance[:, 0] + covariance[:, 2] < VAGUEST_M**2)
        keep &= abs(velocity) < FASTEST_M_S
        seen, covariance, velocity = seen.select(keep), covariance[keep], velocity[keep]

        # A step counts as far as it stands out from the boxes' noise in its own direction.
        step, (xx, xy, yy) = velocity * seen.span_s, covariance.T
        noise = xx * step.real**2 + 2 * xy * step.real * step.imag + yy * step.imag**2
        walking = np.clip(abs(step) ** 4 / (2 * noise + 0.04 * abs(step) ** 2 + 1e-12) / 3 - 1 / 3, 0, 1)
        strides = np.minimum(abs(velocity), 2) * instants.step_s[seen.instant] / STRIDE_M
        return cls(
            estimate=estimate,
            instants=instants,
            recording=estimate.tracklets.is_recording(own_s),
            detections=seen,
            place=place[keep],
            stature_m=lifted.mean[:count, 2][keep],
            covariance=np.ascontiguousarray(covariance),
            velocity=velocity,
            swerve=swerve[keep],
            facing=facing(seen.joints, seen.boxes, ray[keep]),
            walking_weight=walking * np.minimum(strides, 1),
            standing_weight=(1 - walking) / _times_seen(seen.boxes),
        )

    def __len__(self) -> int:
        return len(self.place)

    @property
    def name(self) -> str:
        return self.estimate.name

    @property
    def instant(self) -> Array:
        return self.detections.instant

    @property
    def variance_m2(self) -> Array:
        return np.asarray(self.covariance[:, 0] + self.covariance[:, 2])

    @property
    def weight(self) -> Array:
        return np.asarray(self.walking_weight + self.standing_weight)

    @property
    def walking(self) -> Array:
        return self.walking_weight > self.standing_weight

    @property
    def held_out(self) -> Array:
        return self.instants.held_out.take(self.instant)

    @property
    def range_m(self) -> float:
        """How far from the camera people usually are."""
        return float(np.median(abs(self.place - self.estimate.place))) if len(self) else 0.0

    @cached_property
    def starts(self) -> Array:
        return run_starts(self.instant, len(self.instants))

    @cached_property
    def density(self) -> Density:
        return Density(self.place, int(self.recording.sum()))

    def warped(self, move: Sim2, skew: complex = 0, delay_s: float = 0) -> "GroundPoints":
        """With each place z at `move(z) + skew * conj(z)`, which is any affine map, as it was `delay_s` earlier."""
        turn = move.turn
        velocity = turn * self.velocity + skew * self.velocity.conj()
        place = turn * self.place + skew * self.place.conj() + move.shift_m - delay_s * velocity
        a, b, c, d = (turn + skew).real, (skew - turn).imag, (turn + skew).imag, (turn - skew).real
        mixing = np.array([[a * a, a * c, c * c], [2 * a * b, a * d + b * c, 2 * c * d], [b * b, b * d, d * d]])
        turned = self.facing * turn / abs(turn)
        return replace(self, place=place, velocity=velocity, covariance=self.covariance @ mixing, facing=turned)

    def time_shifted(self, share: float) -> "GroundPoints":
        """The same points, each that share of the instants later and wrapped round: all that chance can match."""
        instant = (self.instant + int(share * len(self.instants))) % len(self.instants)
        order = np.argsort(instant, kind="stable")
        columns = ("place", "stature_m", "covariance", "velocity", "facing", "walking_weight", "standing_weight")
        detections = self.detections._replace(instant=instant).select(order)
        return replace(self, detections=detections, **{name: getattr(self, name)[order] for name in columns})


def ground_points(estimates: Sequence[Estimate], boxes_each: int = BOXES) -> list[GroundPoints]:
    """Of each camera, at the instants that they share."""
    instants = Instants.shared_by(estimates, boxes_each)
    return parallel_map(lambda estimate: GroundPoints.of(estimate, instants), estimates)


def estimates_of(cameras: Iterable[GroundPoints]) -> list[Estimate]:
    return [camera.estimate for camera in cameras]


def parallel_map(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """Threads are enough: most of the work is in compiled loops, which let go of the interpreter."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        return list(pool.map(function, items))


def _times_seen(boxes: Array) -> Array:
    """How many of the boxes are about where each one is, in the picture and in size."""
    level, middle = np.log(np.maximum(boxes[:, 3] - boxes[:, 1], 1)) / 0.4, (boxes[:, 0] + boxes[:, 2]) / 2
    count = np.ones(len(boxes))
    for phase in (0.0, 1 / 3, 2 / 3):  # several grids, so that a box that sits on a cell's border is not seen as two
        size = np.floor(level + phase)
        cell_px = 0.5 * np.exp(0.4 * (size + 0.5 - phase))
        column, row = np.floor(middle / cell_px + phase), np.floor(boxes[:, 1] / cell_px + phase)
        _, cell, counts = np.unique((size * 4096 + column) * 4096 + row, return_inverse=True, return_counts=True)
        count = np.maximum(count, counts[cell])
    return count
