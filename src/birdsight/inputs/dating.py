"""When the inputs were recorded, if that is known, and so which timestamps a local --start and --end stand for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from birdsight.core import UNIX_TIME_S, Array, Clock, InputError
from birdsight.settings import InputSettings, machine_timezone

if TYPE_CHECKING:
    from birdsight.io import Footage, LazySightings

SAME_START_S = 2.0  # files' start times are whole seconds


def dated(
    tables: Sequence["LazySightings"], footage: Mapping[str, "Footage"], reading: InputSettings
) -> tuple[Clock | None, InputSettings]:
    """The inputs' calendar, and the settings with `start` and `end` in seconds."""
    spans_s = [table.span_s for table in tables if table.span_s]
    outlines = [table.outline for table in tables if table.span_s]
    spans_s += [each.span_s for each in footage.values()]
    stated = [table.clock_of(name) for table in outlines for name in table.cameras]
    zeros_s = np.array(
        [clock and clock.zero_s for clock in stated]
        + [each.clock_zero_s if each.is_start_sure else None for each in footage.values()],
        float,
    )
    if spans_s and np.min(spans_s) > UNIX_TIME_S:
        zeros_s = np.zeros(1)
    if not spans_s or not zeros_s.min() + np.min(spans_s) > UNIX_TIME_S:
        return None, reading.on(None)
    if np.ptp(zeros_s) > SAME_START_S:
        if len(outlines) + bool(footage) > 1:  # their clock hints say nothing of each other
            return None, reading.on(None)
        if reading.has_dates:
            raise InputError(
                f"The cameras count their times from starts that are {np.ptp(zeros_s):,.0f} s apart, so no local time "
                "is the same timestamp in all. Give --start and --end in seconds."
            )
    own = next((table.clock for table in outlines if table.clock), None)
    timezone = reading.timezone or (own.timezone if own else machine_timezone() if footage else "UTC")
    clock = Clock(timezone, own.zero_s if own and zeros_s.any() else float(zeros_s.min()))
    return clock, reading.on(clock, (float(np.min(spans_s)), float(np.max(spans_s))))


def chosen_s(times_s: Array, reading: InputSettings, clock: Clock | None = None) -> tuple[float, float]:
    """`start` and `end` among bare timestamps, which are dates if they have a clock or are Unix times."""
    if not len(times_s) or not (clock or times_s.min() > UNIX_TIME_S):
        return reading.span_s
    return reading.span_on(clock or Clock(reading.timezone or "UTC"), (times_s.min(), times_s.max()))
