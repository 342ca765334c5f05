"""Stops: stay points, found as runs of slow strides that keep to one spot."""

from collections.abc import Sequence

import numpy as np

from birdsight.analytics.columns import Table, changes, from_rows, in_order, reduced, stacked, take
from birdsight.analytics.visits import Link
from birdsight.core import Array

SLOW_M_S, SHORTEST_STOP_S = 0.3, 5.0
SHUFFLE_S, SHUFFLE_M = 3.0, 0.8  # to move for no longer, and no further, ends no stop
RUNS = {"id": np.minimum, "level": np.minimum, "from_s": np.minimum, "to_s": np.maximum}
KINDS = {"id": int, "level": int, "from_s": float, "to_s": float, "sum_m": complex, "count": float}


class Stops:
    def __init__(self, links: Sequence[Link], levels: list[str]) -> None:
        """Whoever is hidden between the ends of a link stands there."""
        hidden = [
            (a.id, levels.index(a.level), a.time_s, b.time_s, (a.place_m + b.place_m) / 2, 1.0)
            for a, b in links
            if a.level in levels
        ]
        self._runs, self._levels = [from_rows(KINDS, hidden)], levels

    def update(self, strides: Table) -> None:
        slow = take(strides, np.abs(strides["velocity_m_s"]) < SLOW_M_S)
        slow = take(slow, np.argsort(slow["id"], kind="stable"))
        second = slow["second"]
        parts = {"id": slow["id"], "level": slow["level"], "from_s": second, "to_s": second + 1}
        parts |= {"sum_m": slow["place_m"], "count": np.ones(len(second))}
        self._runs.append(reduced(parts, changes(slow["id"], second - np.arange(len(second))), RUNS))

    def table(self, span_s: tuple[float, float]) -> Table:
        runs = in_order(stacked(self._runs), "id", "from_s")
        place_m, pause_s = runs["sum_m"] / runs["count"], runs["from_s"] - np.roll(runs["to_s"], 1)
        has_moved = (pause_s > SHUFFLE_S) | ((pause_s > 0) & (np.abs(place_m - np.roll(place_m, 1)) > SHUFFLE_M))
        stops = reduced(runs, changes(runs["id"], runs["level"]) | has_moved, RUNS)
        stops |= {name: stops[name].clip(*span_s) for name in ("from_s", "to_s")}
        stops = in_order(take(stops, stops["to_s"] - stops["from_s"] >= SHORTEST_STOP_S), "from_s", "id")
        place_m = stops["sum_m"] / stops["count"]
        table = {name: stops[name] for name in ("id", "from_s", "to_s")} | {"stop_s": stops["to_s"] - stops["from_s"]}
        return table | {"x_m": place_m.real, "y_m": place_m.imag, "level": np.array(self._levels, str)[stops["level"]]}


def stopped_s(stops: Table, ids: Array, from_s: Array, to_s: Array) -> Array:
    """How much of each of these people's stretches lies within their stops."""
    stops = in_order(stops, "id", "from_s")
    total_s, found_s = np.append(0, np.cumsum(stops["stop_s"])), []
    # Complex numbers sort by their real parts first, so one search finds the person and then the time.
    starts = stops["id"] + 1j * stops["from_s"]
    for time_s in (from_s, to_s):
        begun = starts.searchsorted(ids + 1j * time_s)
        is_own = np.append(-1, stops["id"])[begun] == ids
        found_s.append(total_s[begun] - np.where(is_own, np.append(0, stops["to_s"])[begun] - time_s, 0).clip(0))
    return np.asarray((found_s[1] - found_s[0]).round(6))
