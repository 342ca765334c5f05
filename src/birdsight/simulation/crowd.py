"""Who is there, and where they are at any time."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from birdsight.core import Array
from birdsight.simulation.stage import Stage
from birdsight.simulation.walking import STEP_S, walk

WARM_UP_S = 15.0  # people spread out, and get out of step, before anybody films
ADULT_STATURE_M = (1.70, 0.09)  # mean and standard deviation, both sexes together
CHILD_STATURE_M = (1.0, 1.5)  # range


@dataclass(frozen=True, eq=False)
class Figures:
    """N people, each at one instant."""

    instant: Array  # (N,) index into the times asked for
    person: Array  # (N,)
    xy_m: Array  # (N, 2)
    heading_rad: Array
    strides: Array  # how many they have taken; the fraction is the phase of the gait
    speed_m_s: Array
    stature_m: Array


@dataclass(frozen=True, eq=False)
class Crowd:
    """S slots over T steps. Whoever leaves hands their slot to the next to come in."""

    start_s: float
    person: Array  # (T, S) -1 while the slot is empty
    state: Array  # (T, S, 5) x, y, heading, strides, speed
    stature_m: Array  # by person

    @classmethod
    def on(cls, stage: Stage, start_s: float, end_s: float, rng: Generator) -> "Crowd":
        habits, start_s = stage.habits, start_s - WARM_UP_S
        steps = int((end_s - start_s) / STEP_S) + 3
        most = stage.people * (2 + int(steps * STEP_S / 4))  # no visit is shorter than a few seconds
        adults = np.clip(rng.normal(*ADULT_STATURE_M, most), 1.48, 1.98)
        stature_m = np.where(rng.random(most) < habits.children, rng.uniform(*CHILD_STATURE_M, most), adults)
        pace_m_s = habits.speed_m_s * np.clip(rng.normal(1, 0.15, most), 0.6, 1.4)
        follows = (np.arange(stage.people) % 2 == 1) & (rng.random(stage.people) < 2 * habits.pairs)
        person, state = np.full((steps, stage.people), -1, np.int32), np.zeros((steps, stage.people, 5), np.float32)
        chances = (habits.stops, habits.stop_s, habits.leaves, habits.away_s, habits.returns, habits.reach_m)
        paths, doors = stage.paths_m.astype(float), stage.doors_m.astype(float)
        seed = int(rng.integers(2**31))
        walk(seed, paths, doors, np.array(chances, float), follows, stature_m, pace_m_s, person, state)
        return cls(start_s, person, state, stature_m[: person.max(initial=-1) + 1])

    def at(self, times_s: Array, around_m: Array | None = None, within_m: float = np.inf) -> Figures:
        """Everybody present at those times, by instant."""
        position = (times_s - self.start_s) / STEP_S
        step = position.astype(int)
        present = (self.person[step] >= 0) & (self.person[step] == self.person[step + 1])
        if around_m is not None:
            x, y = self.state[step, :, 0] - around_m[0], self.state[step, :, 1] - around_m[1]
            present &= x * x + y * y < within_m**2
        instant, slot = np.nonzero(present)
        before, share = step[instant], (position - step)[instant, None]
        state = self.state[before, slot] * (1 - share) + self.state[before + 1, slot] * share
        person = self.person[before, slot].astype(np.int64)
        heading, strides, speed = np.ascontiguousarray(state[:, 2:].T)
        return Figures(instant, person, state[:, :2].copy(), heading, strides, speed, self.stature_m[person])
