"""One camera's people on the floor at chosen instants, as far as its estimate goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter

from birdsight.core import Array, run_starts
from birdsight.measurement import facing, lift
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.tracklets import Glimpses

INSTANT_STEP_S = 0.19
GOLDEN = 0.6180339887  # its multiples spread any share of a sequence evenly, in step with no rhythm
HELD_OUT_BLOCK_S, HELD_OUT_EVERY = 1.5, 3  # every third block of time is kept from the fits, to judge them by
STRIDE_M = 0.7  # somebody who has come this far is fresh evidence
PLAUSIBLE_MISFIT = 25.0
VAGUEST_M = 3.0  # a box that cannot be placed better than this is left out
FASTEST_M_S = 10.0
DENSITY_CELL_M, DENSITY_BLUR_M, DENSITY_REACH_M = 0.5, 0.7, 80.0


@dataclass(frozen=True, eq=False)
class Instants:
    time_s: Array  # (I,) sorted, on the common clock

    def __len__(self) -> int:
        return len(self.time_s)

    @cached_property
    def held_out(self) -> Array:
        held_out: Array = (self.time_s - self.time_s[:1]) // HELD_OUT_BLOCK_S % HELD_OUT_EVERY == 1
        return held_out

    @cached_property
    def step_s(self) -> Array:
        """The time that each instant stands for."""
        return np.minimum(np.gradient(self.time_s), 1.0) if len(self) > 1 else np.ones(len(self))

    @classmethod
    def shared_by(cls, estimates: Sequence[Estimate], boxes_each: int) -> "Instants":
        """Frame times at which two cameras record, thinned evenly until each has about so many boxes."""
        time_s = np.empty(0)
        for estimate in estimates:
            frames = estimate.common_time(estimate.tracklets.frame_time_s)
            taken = np.searchsorted(time_s, frames + 0.6) > np.searchsorted(time_s, frames - 0.6)
            time_s = np.union1d(time_s, frames[~taken])
        time_s = time_s[np.diff((time_s - time_s[:1]) // INSTANT_STEP_S, prepend=-1) > 0]
        recording = np.array([each.tracklets.recording(each.own_time(time_s)) for each in estimates])
        shared = recording.sum(axis=0) >= min(2, len(estimates))
        boxes = [
            len(each.tracklets) / len(each.tracklets.frame_time_s) * (own & shared).sum()
            for each, own in zip(estimates, recording, strict=True)
        ]
        wanted = boxes_each / np.maximum(boxes, 1)
        share = (recording * np.minimum(wanted, 3 * np.median(wanted))[:, None]).max(axis=0)
        return cls(time_s[shared & (np.arange(len(time_s)) * GOLDEN % 1 < share)])


@dataclass(frozen=True, eq=False)
class Density:
    """People per square metre at an average instant."""

    grid: Array
    corner: complex

    @classmethod
    def of(cls, place: Array, instants: int) -> "Density":
        middle = complex(np.median(place.real), np.median(place.imag)) if len(place) else 0j
        near = np.append(place[abs(place - middle) < DENSITY_REACH_M], middle)
        margin = 4 * DENSITY_BLUR_M
        corner = complex(near.real.min() - margin, near.imag.min() - margin)
        column, row = (near.real - corner.real) // DENSITY_CELL_M, (near.imag - corner.imag) // DENSITY_CELL_M
        columns, rows = (int(index.max() + margin / DENSITY_CELL_M) + 2 for index in (column, row))
        counts = np.bincount((column * rows + row)[:-1].astype(int), minlength=columns * rows).reshape(columns, rows)
        blurred = gaussian_filter(counts / max(instants, 1), DENSITY_BLUR_M / DENSITY_CELL_M, truncate=2.5)
        return cls(blurred / DENSITY_CELL_M**2, corner)

    def at(self, place: Array) -> Array:
        cell = (place - self.corner) / DENSITY_CELL_M
        column = np.clip(cell.real, 0, self.grid.shape[0] - 1).astype(int)
        density: Array = self.grid[column, np.clip(cell.imag, 0, self.grid.shape[1] - 1).astype(int)]
        return density


@dataclass(frozen=True, eq=False)
class Plan:
    estimate: Estimate
    instants: Instants
    recording: Array  # (I,)
    glimpses: Glimpses
    place: Array  # (N,) x + iy
    stature_m: Array  # (N,)
    spread: Array  # (N, 3) the place's covariance: xx, xy, yy
    velocity: Array  # (N,) x + iy
    speed_noise: Array  # (N,) variance of the velocity for each unit of variance of the place
    facing: Array  # (N,) x + iy, from joints; as long as it is sure, up to 1
    walked: Array  # (N,) how much fresh evidence each point is, because its person walks
    stood: Array  # (N,) or because nobody has stood there before

    @classmethod
    def of(cls, estimate: Estimate, instants: Instants, glimpses: Glimpses | None = None) -> "Plan":
        own_s = estimate.own_time(instants.time_s)
        seen = estimate.tracklets.at(own_s) if glimpses is None else glimpses
        count = len(seen.instant)
        lifted = lift(estimate.view, np.zeros(3 * count, int), np.concatenate([seen.boxes, seen.before, seen.after]))
        place, before, after = (lifted.mean[:, 0] + 1j * lifted.mean[:, 1]).reshape(3, count)
        spread = lifted.covariance[:count, [0, 0, 1], [0, 1, 1]]
        velocity = (after - before) / seen.span_s
        # A box that shrinks to what is visible makes its person leap along the ray. No walker does, so it is noise.
        ray = place - complex(*estimate.pose[:2, 3])
        ray /= abs(ray) + 1e-9
        leap = ((place - before - seen.lead_s * velocity) * ray.conj()).real * ray
        spread += np.column_stack([leap.real**2, leap.real * leap.imag, leap.imag**2])
        keep = (lifted.misfit[:count] < PLAUSIBLE_MISFIT) & (spread[:, 0] + spread[:, 2] < VAGUEST_M**2)
        keep &= abs(velocity) < FASTEST_M_S
        seen = seen.taking(keep)
        place, spread, velocity = place[keep], spread[keep], velocity[keep]

        # A step counts as far as it stands out from the boxes' noise in its own direction.
        step = velocity * seen.span_s
        noise = spread[:, 0] * step.real**2 + 2 * spread[:, 1] * step.real * step.imag + spread[:, 2] * step.imag**2
        walking = np.clip(abs(step) ** 4 / (2 * noise + 0.04 * abs(step) ** 2 + 1e-12) / 3 - 1 / 3, 0, 1)
        walked = walking * np.minimum(np.minimum(abs(velocity), 2) * instants.step_s[seen.instant] / STRIDE_M, 1)
        return cls(
            estimate=estimate,
            instants=instants,
            recording=estimate.tracklets.recording(own_s),
            glimpses=seen,
            place=place,
            stature_m=lifted.mean[:count, 2][keep],
            spread=np.ascontiguousarray(spread),
            velocity=velocity,
            speed_noise=1 / seen.span_s**2,
            facing=facing(seen.joints, seen.boxes, ray[keep]),
            walked=walked,
            stood=(1 - walking) / _times_seen(seen.boxes),
        )

    def __len__(self) -> int:
        return len(self.place)

    @property
    def instant(self) -> Array:
        return self.glimpses.instant

    @property
    def fresh(self) -> Array:
        fresh: Array = self.walked + self.stood
        return fresh

    @property
    def walking(self) -> Array:
        walking: Array = self.walked > self.stood
        return walking

    @property
    def held_out(self) -> Array:
        return self.instants.held_out.take(self.instant)

    @property
    def range_m(self) -> float:
        """How far from the camera people usually are."""
        return float(np.median(abs(self.place - complex(*self.estimate.pose[:2, 3])))) if len(self) else 0.0

    @cached_property
    def starts(self) -> Array:
        return run_starts(self.instant, len(self.instants))

    @cached_property
    def density(self) -> Density:
        return Density.of(self.place, int(self.recording.sum()))

    def warped(self, turn: complex, skew: complex, shift_m: complex, delay_s: float) -> "Plan":
        """With each place z at `turn * z + skew * conj(z) + shift_m`, as it was `delay_s` earlier."""
        velocity = turn * self.velocity + skew * self.velocity.conj()
        place = turn * self.place + skew * self.place.conj() + shift_m - delay_s * velocity
        a, b, c, d = (turn + skew).real, (skew - turn).imag, (turn + skew).imag, (turn - skew).real
        mixing = np.array([[a * a, a * c, c * c], [2 * a * b, a * d + b * c, 2 * c * d], [b * b, b * d, d * d]])
        turned = self.facing * turn / abs(turn)
        return replace(self, place=place, velocity=velocity, spread=self.spread @ mixing, facing=turned)

    def out_of_step(self, share: float) -> "Plan":
        """The same points, each that share of the instants later and wrapped round: all that chance can match."""
        instant = (self.instant + int(share * len(self.instants))) % len(self.instants)
        order = np.argsort(instant, kind="stable")
        columns = ("place", "stature_m", "spread", "velocity", "speed_noise", "facing", "walked", "stood")
        glimpses = self.glimpses._replace(instant=instant).taking(order)
        return replace(self, glimpses=glimpses, **{name: getattr(self, name)[order] for name in columns})


def _times_seen(boxes: Array) -> Array:
    """How many of the boxes are about where each one is, in the picture and in size."""
    level = np.log(np.maximum(boxes[:, 3] - boxes[:, 1], 1)) / 0.4
    count = np.ones(len(boxes))
    for phase in (0.0, 1 / 3, 2 / 3):  # several grids, so that a box that sits on a cell's border is not seen as two
        size = np.floor(level + phase)
        cell_px = 0.5 * np.exp(0.4 * (size + 0.5 - phase))
        column, row = (
            np.floor((boxes[:, 0] + boxes[:, 2]) / 2 / cell_px + phase),
            np.floor(boxes[:, 1] / cell_px + phase),
        )
        _, cell, counts = np.unique((size * 4096 + column) * 4096 + row, return_inverse=True, return_counts=True)
        count = np.maximum(count, counts[cell])
    return count
