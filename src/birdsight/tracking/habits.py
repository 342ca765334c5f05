"""What the recording has taught about its people."""

import math

import numpy as np

from birdsight.association.compiled import Record, inner
from birdsight.association.people import INDEPENDENT_S, LOOK_SIZE
from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.tracking.motion import MODES

RAREST_MODE = 0.02
MOOD_S = 1.0  # how long somebody keeps their agility

HABITS = np.dtype(
    [
        ("agility", "f8", (MODES,)),  # how common each is
        ("stray", "f8", (MODES,)),
        ("steps", "f8"),  # that they were learnt from
        ("stay_s", "f8"),  # the mean time in view
        ("stature_m", "f8"),
        ("look_spread", "f8", (LOOK_SIZE,)),  # variance between people
    ],
    align=True,
)


def new_habits() -> Array:
    habits = np.zeros(1, HABITS)
    habits["agility"], habits["stray"], habits["steps"] = (0.35, 0.45, 0.2), (0.55, 0.4, 0.05), 50
    habits["stay_s"], habits["stature_m"] = 30.0, ASSUMED_STATURE_M
    return habits


@inner
def log_turnover(habits: Record, duration_s: float) -> float:
    """The share of people who come, or go, in a time."""
    return math.log(-math.expm1(-max(duration_s, INDEPENDENT_S) / habits.stay_s))


@inner
def agility_chance(belief: Record, habits: Record, duration_s: float, mode: int) -> float:
    kept = 0.9 * MOOD_S / (MOOD_S + abs(duration_s))
    return float(kept * belief.agility[mode] + (1 - kept) * (habits.agility[mode] + RAREST_MODE))
