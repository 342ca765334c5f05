"""Origin-destination flows between zones, and the commonest paths through them."""

from collections.abc import Mapping

import numpy as np
import shapely

from birdsight.analytics.columns import Table, changes, in_order, length, ratio, reduced, take
from birdsight.analytics.coverage import Watched
from birdsight.analytics.periods import Periods
from birdsight.analytics.shapes import Shapes
from birdsight.core import Array

AWAY_S = 600.0  # in no zone for longer, somebody is on another trip
WITHIN = 0.9  # the share of a zone that must lie in a larger one: drawn borders never quite agree
MOST_PATHS, MOST_PATHS_A_PERIOD, LONGEST_PATH = 100, 5, 12
LEGS = {"zone": np.minimum, "id": np.minimum, "enter_s": np.minimum, "leave_s": np.maximum, "opens": np.maximum}


def innermost(shapes: Shapes) -> list[str]:
    """The zones that hold no other. Nobody goes from a whole floor to one of its aisles."""
    names = [name for name, shape in shapes.items() if shape.area]
    zones, levels = (
        np.array([shapes[name] for name in names], object),
        np.array([shapes.levels[name] for name in names]),
    )
    outer, inner = shapely.STRtree(zones).query(zones, "intersects")
    area = shapely.area(zones)
    holds = (levels[outer] == levels[inner]) & (area[outer] > area[inner])
    holds[holds] = (
        shapely.area(shapely.intersection(zones[outer[holds]], zones[inner[holds]])) > WITHIN * area[inner[holds]]
    )
    return [name for index, name in enumerate(names) if index not in outer[holds]]


class Flows:
    def __init__(self, visits: Table, exits: Table) -> None:
        """From the visits that are legs of trips, and the crossings that end one. Each `id` is the person's."""
        visits = in_order(visits, "id", "enter_s")
        self._names, zone = np.unique(visits["zone"], return_inverse=True)
        trip = np.sort(exits["id"] + 1j * exits["time_s"]).searchsorted(visits["id"] + 1j * visits["enter_s"])
        opens = changes(visits["id"], trip) | (visits["enter_s"] - np.roll(visits["leave_s"], 1) > AWAY_S)
        legs = {name: visits[name] for name in ("id", "enter_s", "leave_s")} | {"zone": zone, "opens": opens}
        legs = reduced(legs, opens | changes(zone), LEGS)
        to, starts = np.flatnonzero(~legs["opens"]), np.flatnonzero(legs["opens"])
        self._moves = {"from": legs["zone"][to - 1], "to": legs["zone"][to], "time_s": legs["enter_s"][to]}
        self._moves["travel_s"] = (legs["enter_s"][to] - legs["leave_s"][to - 1]).clip(0)
        numbers: dict[tuple[int, ...], int] = {}
        zones = (tuple(each[: LONGEST_PATH + 1].tolist()) for each in np.split(legs["zone"], starts)[1:])
        self._trips = {"path": np.array([numbers.setdefault(each, len(numbers)) for each in zones], int)}
        self._trips["time_s"] = legs["enter_s"][starts]
        self._trips["duration_s"] = np.maximum.reduceat(legs["leave_s"], starts) - self._trips["time_s"]
        self._paths = list(numbers)

    def flows(self, periods: Periods, watched: Mapping[str, Watched]) -> Table:
        """Only the moves that were made have rows."""
        moves = self._moves
        sums = _counted(
            {"row": periods.rows(moves["time_s"]), "from": moves["from"], "to": moves["to"]}, moves["travel_s"]
        )
        origin = np.cumsum(changes(sums["row"], sums["from"]))
        sums["share"] = sums["count"] / np.bincount(origin, sums["count"])[origin]
        sums = _weighed(
            periods,
            sums,
            [(a, b) for a, b in zip(sums["from"].tolist(), sums["to"].tolist(), strict=True)],
            self._of(watched),
        )
        names = {"from_zone": self._names[sums["from"]], "to_zone": self._names[sums["to"]]}
        figures = {"moves": sums["count"], "share": sums["share"], "mean_travel_s": sums["mean_s"]}
        return names | take(periods.keys, sums["row"]) | figures | {"coverage": sums["coverage"]}

    def paths(self, periods: Periods, watched: Mapping[str, Watched]) -> Table:
        sums = _counted(
            {"row": periods.rows(self._trips["time_s"]), "path": self._trips["path"]}, self._trips["duration_s"]
        )
        sums["share"] = sums["count"] / np.bincount(sums["row"], sums["count"])[sums["row"]]
        sums = take(sums, np.lexsort((-sums["count"], sums["row"])))
        rank = np.arange(length(sums)) - sums["row"].searchsorted(sums["row"])
        sums = take(sums, rank < (MOST_PATHS_A_PERIOD if periods.keys else MOST_PATHS))
        sums = _weighed(periods, sums, [self._paths[index] for index in sums["path"]], self._of(watched))
        paths = (self._names[list(self._paths[index])].tolist() for index in sums["path"])
        names = [" → ".join(path[:LONGEST_PATH] + ["…"] * (len(path) > LONGEST_PATH)) for path in paths]
        figures = {"trips": sums["count"], "share": sums["share"], "mean_duration_s": sums["mean_s"]}
        return (
            {"path": np.array(names, str)} | take(periods.keys, sums["row"]) | figures | {"coverage": sums["coverage"]}
        )

    def _of(self, watched: Mapping[str, Watched]) -> list[Watched]:
        return [watched[name] for name in self._names]


def _counted(keys: Table, seconds: Array) -> Table:
    rows = in_order(keys | {"count": np.ones(len(seconds)), "mean_s": seconds}, *keys)
    sums = reduced(rows, changes(*(rows[name] for name in keys)), dict.fromkeys(keys, np.minimum))
    return sums | {"mean_s": ratio(sums["mean_s"], sums["count"])}


def _weighed(periods: Periods, sums: Table, zones: list[tuple[int, ...]], watched: list[Watched]) -> Table:
    """With the coverage of each row, for which all of its zones must be watched. Blind rows are left out."""
    coverage, count, rows_of = np.zeros(len(zones)), sums["count"].copy(), dict[frozenset[int], list[int]]()
    for index, own in enumerate(zones):
        rows_of.setdefault(frozenset(own), []).append(index)
    for members, rows in rows_of.items():
        both = Watched(watched[0].edges_s, np.all([watched[zone].during for zone in members], axis=0))
        coverage[rows] = periods.coverage(both)[sums["row"][rows]]
        count[rows] *= periods.each_day(np.ones(periods.count), both)[sums["row"][rows]]
    return take(sums | {"count": count, "coverage": coverage}, coverage > 0)
