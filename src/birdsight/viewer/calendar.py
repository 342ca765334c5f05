"""When a recording was made: its stretches without gaps, and its days and hours in local time."""

from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np

from birdsight.core import Array, Clock

HOUR_S, DAY_S = 3600, 86400
SEAM_S = 2.0  # a recorder loses a few frames between two files
MOST_DAYS = 1000  # the latest


def describe_days(recorded_s: Array, clock: Clock | None) -> list[dict[str, Any]]:
    """Those on which something was recorded. An hour is its start, its end, its number, and the share recorded.

    Where the start is not known, days and hours count from time 0.
    """
    dates = clock or Clock()
    days: set[date] = set()
    for start_s, end_s in recorded_s.tolist():
        first, last = dates.local(start_s).date(), dates.local(max(start_s, end_s - SEAM_S)).date()
        days |= {last - timedelta(back) for back in range(min((last - first).days + 1, MOST_DAYS))}
    so_far_s = np.cumsum(np.diff(recorded_s.ravel(), prepend=0) * np.tile([0, 1], len(recorded_s)))
    described = []
    for day in sorted(days)[-MOST_DAYS:]:
        start_s, end_s = (dates.time_s(datetime.combine(day + timedelta(ahead), time())) for ahead in (0, 1))
        edges_s = np.append(np.arange(start_s, end_s, HOUR_S), end_s)
        shares = np.diff(np.interp(edges_s, recorded_s.ravel(), so_far_s)) / np.diff(edges_s)
        numbers = [dates.local(each).hour for each in edges_s[:-1]]
        hours = zip(edges_s.tolist(), edges_s[1:].tolist(), numbers, shares.round(4).tolist(), strict=False)
        described.append({"name": f"{day:%a %F}" if clock else f"Day {start_s // DAY_S + 1:.0f}", "hours": list(hours)})
    return described
