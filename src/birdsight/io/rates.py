"""The frame rates that the user gives: one for all that has no times, and true ones for named cameras."""

import math
from collections.abc import Collection, Mapping
from typing import TypeAlias

from birdsight.core import InputError
from birdsight.io.names import tidy_name

Fps: TypeAlias = float | Mapping[str, float] | None

OTHERS = "*"  # stands for every camera that is not named


def by_camera(fps: Fps) -> dict[str, float]:
    rates = {} if fps is None else fps if isinstance(fps, Mapping) else {OTHERS: fps}
    for rate in rates.values():
        if not 0 < rate < math.inf:
            raise InputError(f"--fps must be a number of frames a second above 0, not {rate:g}.")
    return {tidy_name(name): float(rate) for name, rate in rates.items()}


def rate_of(fps: Fps, camera: str) -> float | None:
    rates = by_camera(fps)
    return rates.get(camera, rates.get(OTHERS))


def check_named_rates(fps: Fps, counted: Collection[str]) -> None:
    """`counted` are the cameras whose times follow from a rate."""
    for name in sorted(by_camera(fps).keys() - {OTHERS, *counted}):
        those = f"Those are {', '.join(sorted(counted))}." if counted else "The inputs have none."
        raise InputError(f"--fps names {name}, which is no camera of a video, numbered pictures or frames. {those}")
