"""The figures that need everybody's strides: stops, speeds, neighbours and the heat map, in one pass over them."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from birdsight.analytics.columns import Table, length, ratio, take
from birdsight.analytics.coverage import Watched
from birdsight.analytics.events import within
from birdsight.analytics.heat import HeatMap
from birdsight.analytics.neighbours import Neighbours
from birdsight.analytics.periods import Periods
from birdsight.analytics.shapes import Shapes
from birdsight.analytics.stops import Stops
from birdsight.analytics.visits import Link
from birdsight.analytics.walks import Strides
from birdsight.core import Array

OF_MAP = ("mean_speed_m_s", "mean_nearest_m", "share_face_to_face")


class Motion:
    """Means are summed between `edges_s`, which must hold the edges of all periods that are asked for later."""

    def __init__(self, strides: Strides, links: Sequence[Link], edges_s: Array) -> None:
        self._strides, self._fine = strides, Periods.between(edges_s)
        self.stops, self.neighbours = Stops(links, strides.levels), Neighbours()
        self.heat_maps = [HeatMap.over(level, corners_m) for level, corners_m in sorted(strides.corners_m.items())]
        self._sums: dict[tuple[str, str], Array] = defaultdict(lambda: np.zeros((2, self._fine.count)))

    def gather(
        self, zones: Shapes, watched: dict[str, Watched], person: Callable[[Array], Array], staff: Array
    ) -> None:
        """`person` gives the first id of each id's person."""
        number = {name: index for index, name in enumerate(self._strides.levels)}
        for strides in self._strides.blocks() if self._fine.count else ():
            strides["id"] = person(strides["id"])
            if not length(strides := take(strides, ~np.isin(strides["id"], staff))):
                continue
            self.stops.update(strides)
            nearest_m, face_to_face = self.neighbours.update(strides)
            time_s, place_m, speed_m_s = strides["second"] + 0.5, strides["place_m"], np.abs(strides["velocity_m_s"])
            for name, values in zip(OF_MAP, (speed_m_s, nearest_m, face_to_face), strict=True):
                self._add(("", name), time_s[known := ~np.isnan(values)], values[known])
            for heat in self.heat_maps:
                own = strides["level"] == number[heat.level]
                heat.add(place_m[own], strides["velocity_m_s"][own])
            for name, zone in zones.items():
                rows = np.flatnonzero(strides["level"] == number.get(zones.levels[name], -1))
                rows = rows[within(zone, place_m[rows])]
                rows = rows[watched[name].at(time_s[rows])]
                self._add((name, "zone"), time_s[rows], speed_m_s[rows])

    def _add(self, key: tuple[str, str], time_s: Array, values: Array) -> None:
        self._sums[key] += self._fine.sum(time_s, values), self._fine.sum(time_s)

    def _mean(self, key: tuple[str, str], periods: Periods) -> Array:
        middles_s = (self._fine.edges_s[:-1] + self._fine.edges_s[1:]) / 2
        total, count = (periods.sum(middles_s, each) for each in self._sums[key])
        return ratio(total, count)

    def speed_m_s(self, zone: str, periods: Periods) -> Array:
        return self._mean((zone, "zone"), periods)

    def of_map(self, periods: Periods) -> Table:
        return {name: self._mean(("", name), periods) for name in OF_MAP}
