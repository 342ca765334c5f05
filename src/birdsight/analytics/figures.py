"""The figures of zones, lines, queues and the whole map, for any periods.

A visit, a wait or a stop counts whole in the period in which it begins. Presence is spread over the time that it takes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from birdsight.analytics.columns import Table, changes, ratio, stacked, take
from birdsight.analytics.coverage import Watched
from birdsight.analytics.events import is_line, within
from birdsight.analytics.motion import Motion
from birdsight.analytics.periods import Periods
from birdsight.analytics.shapes import Shapes
from birdsight.core import Array


@dataclass(frozen=True, eq=False)
class Figures:
    shapes: Shapes
    watched: dict[str, Watched]
    recorded: Watched
    motion: Motion
    rows: dict[str, Table]  # of visits, crossings, waits, stops, people, members of groups and ends of walks

    def zones(self, periods: Periods) -> Table:
        def of(name: str, watched: Watched) -> Table:
            visits, stops = self._own("visits", "zone", name), self._stops_in(name)
            time_s, dwell_s = visits["enter_s"], visits["dwell_s"]
            totals = {"visits": periods.sum(time_s), "people": periods.distinct(time_s, visits["id"])}
            totals["total_dwell_s"] = periods.sum(time_s, dwell_s)
            present = self._present(name, periods, watched)
            density = {key: present.pop(key) for key in ("density_per_m2", "mean_speed_m_s")}
            stopping = {
                "stops": periods.each_day(periods.sum(stops["from_s"]), watched),
                "mean_stop_s": periods.mean(stops["from_s"], stops["stop_s"]),
                "share_stopped": periods.mean(time_s, visits["stopped_s"] > 0),
            }
            if self.shapes.roles.get(name) == "staff":  # their stops are not looked for
                stopping = dict.fromkeys(stopping, np.full(periods.count, np.nan))
            typical = _typical("dwell_s", periods, time_s, dwell_s)
            return _each_day(periods, totals, watched) | typical | present | stopping | density

        return self._table("zone", self._zones, periods, of)

    def occupancy(self, periods: Periods) -> Table:
        return self._table("zone", self._zones, periods, lambda name, watched: self._present(name, periods, watched))

    def lines(self, periods: Periods) -> Table:
        def of(name: str, watched: Watched) -> Table:
            crossings = self._own("crossings", "line", name)
            time_s = crossings["time_s"]
            ways = {
                way: periods.sum(time_s, crossings["direction"] == way) for way in ("left_to_right", "right_to_left")
            }
            (rightward, leftward), blank = ways.values(), np.full(periods.count, np.nan)
            sides = {"in_on_left": (leftward, rightward), "in_on_right": (rightward, leftward)}
            footfall = zip(
                ("footfall_in", "footfall_out"), sides.get(self.shapes.roles.get(name, ""), (blank, blank)), strict=True
            )
            totals = {"crossings": periods.sum(time_s), **ways, "people": periods.distinct(time_s, crossings["id"])}
            return _each_day(periods, totals | dict(footfall), watched)

        return self._table("line", [name for name in self.shapes if name not in self._zones], periods, of)

    def queues(self, periods: Periods) -> Table:
        def of(name: str, watched: Watched) -> Table:
            waits = self._own("waits", "zone", name)
            served, gave_up = (take(waits, waits["outcome"] == each) for each in ("served", "gave up"))
            totals = {
                key: periods.sum(own["join_s"])
                for key, own in (("joined", waits), ("served", served), ("gave_up", gave_up))
            }
            mean, most = periods.presence(waits["join_s"], waits["leave_s"], watched)
            others = {"mean_give_up_s": periods.mean(gave_up["join_s"], gave_up["wait_s"])}
            others |= {"mean_length": mean, "longest_length": most}
            return (
                _each_day(periods, totals, watched)
                | _typical("wait_s", periods, served["join_s"], served["wait_s"])
                | others
            )

        return self._table("zone", self.shapes.with_role("queue"), periods, of)

    def crowd(self, periods: Periods) -> Table:
        people, groups = self.rows["people"], self.rows["groups"]
        totals = {
            "people": periods.sum(people["first_s"]),
            "groups": periods.sum(groups["first_s"][changes(groups["group_id"])]),
        }
        figures = _each_day(periods, totals, self.recorded)
        figures["share_in_groups"] = periods.mean(people["first_s"], np.isin(people["id"], groups["id"]))
        time_s, first = self.rows["ends"]["time_s"], self.rows["ends"]["first"]
        figures["mean_present"], figures["most_present"] = periods.presence(
            time_s[first], time_s[~first], self.recorded
        )
        return periods.table({}, figures | self.motion.of_map(periods), self.recorded)

    @cached_property
    def _zones(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if not is_line(shape)]

    def _table(self, key: str, names: Iterable[str], periods: Periods, of: Callable[[str, Watched], Table]) -> Table:
        """A shape with no name gives the columns, even if there are no rows."""
        blank = take(periods.table({key: ""}, of("", self.recorded), self.recorded), slice(0))
        return stacked([blank, *(periods.table({key: n}, of(n, self.watched[n]), self.watched[n]) for n in names)])

    def _own(self, table: str, key: str, name: str) -> Table:
        if (table, name) not in self._split:
            self._split[table, name] = take(self.rows[table], self.rows[table][key] == name)
        return self._split[table, name]

    @cached_property
    def _split(self) -> dict[tuple[str, str], Table]:
        return {}

    def _stops_in(self, name: str) -> Table:
        stops = self.rows["stops"]
        return stops_in(stops, self.shapes, name) if name in self.shapes else take(stops, slice(0))

    def _present(self, name: str, periods: Periods, watched: Watched) -> Table:
        visits, area = self._own("visits", "zone", name), self.shapes[name].area if name in self.shapes else 0.0
        mean, most = periods.presence(visits["enter_s"], visits["leave_s"], watched)
        figures = {"mean_present": mean, "most_present": most, "density_per_m2": ratio(mean, np.array(area))}
        return figures | {"mean_speed_m_s": self.motion.speed_m_s(name, periods)}


def stops_in(stops: Table, shapes: Shapes, name: str) -> Table:
    return take(stops, within(shapes[name], stops["x_m"] + 1j * stops["y_m"]) & (stops["level"] == shapes.levels[name]))


def _each_day(periods: Periods, totals: Table, watched: Watched) -> Table:
    return {name: periods.each_day(column, watched) for name, column in totals.items()}


def _typical(name: str, periods: Periods, time_s: Array, values: Array) -> Table:
    ranked = {
        f"{kind}_{name}": periods.quantile(time_s, values, share) for kind, share in (("median", 0.5), ("longest", 1))
    }
    return {f"mean_{name}": periods.mean(time_s, values)} | ranked
