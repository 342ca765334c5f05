"""How much of a walk could not have been foretold.

Any straight walk matches any other once the map is turned and shifted, so however long it is, it is one coincidence.
"""

import numpy as np

from birdsight.association.compiled import kernel
from birdsight.core import Array
from birdsight.registration.plan import Plan

FORESIGHT_S = 12.0
ALIKE_M, ALIKE_M_S = 0.9, 0.45  # wide enough for companions who walk abreast


def surprise(plan: Plan) -> Array:
    """(N,) weights that add up to about 1 along each straight walk, and for each person who stands."""
    noise_m2 = plan.spread[:, 0] + plan.spread[:, 2]
    foretold = np.zeros(len(plan))
    time_s, speed_noise = plan.instants.time_s[plan.instant], noise_m2 * plan.speed_noise
    _foretell(time_s, plan.place, plan.velocity, noise_m2, speed_noise, plan.walked, foretold)
    weight: Array = plan.stood + plan.walked / np.maximum(foretold, 1)
    return weight


@kernel
def _foretell(
    time_s: Array, place: Array, velocity: Array, noise: Array, speed_noise: Array, walked: Array, foretold: Array
) -> None:
    for i in range(len(time_s)):
        foretold[i] += walked[i]
        for j in range(i + 1, len(time_s)):
            gap_s = time_s[j] - time_s[i]
            if gap_s > FORESIGHT_S:
                break
            change, stray = velocity[j] - velocity[i], place[j] - place[i] - gap_s * (velocity[i] + velocity[j]) / 2
            leeway = ALIKE_M_S**2 + speed_noise[i] + speed_noise[j]
            reach = ALIKE_M**2 + noise[i] + noise[j] + gap_s**2 * leeway / 4
            if change.real**2 + change.imag**2 < leeway and stray.real**2 + stray.imag**2 < reach:
                foretold[i] += walked[j]
                foretold[j] += walked[i]
