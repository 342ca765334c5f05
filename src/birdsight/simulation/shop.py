"""A shop's recordings, for any number of days, with the truth of its figures.

The truth comes from the script and from comparing true places with rectangles, and shares no code with `analytics`.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from birdsight.core import Array, Camera, Clock, InputError, Rig, Sightings, Tracks
from birdsight.simulation import shoppers
from birdsight.simulation.crowd import STEP_S, Crowd, Pedestrians
from birdsight.simulation.detection import DETECTORS, DetectorModel, detect, lookalikes
from birdsight.simulation.presets import aimed_camera, random_lens, walls
from birdsight.simulation.shoppers import DEPTH_M, DOOR_LINE_M, DOOR_M, OPEN_S, WIDTH_M, ZONES_M, Acting, Script
from birdsight.simulation.silhouettes import in_frustum, project_people

Table: TypeAlias = dict[str, Array]

CLOCK, OPENS = Clock("Europe/Berlin"), time(8)
FIRST_DAY = datetime(2026, 3, 23)  # a Monday. Daylight saving begins on that week's Sunday
MOST_HOURS = 12 * 366
RATE_HZ, SIZE, STRETCH_S = 4, (1280, 720), 300
WALL_M, SHELF_M, COUNTER_M = 3.4, 1.5, 0.95  # heights
IDS_A_DAY = 10_000
# Each camera's place, the spot that it looks at, and its field of view.
CAMERAS = {
    "aisle-1": ((1.3, 2.6), (1.8, 7.0), 85),
    "aisle-2": ((4.7, 11.3), (4.7, 7.3), 90),
    "aisle-3": ((8.1, 2.6), (8.1, 7.0), 85),
    "aisle-4": ((12.0, 11.3), (10.8, 7.3), 90),
    "door": ((5.6, 5.0), (2.6, 1.4), 80),
    "front": ((0.2, 0.3), (5.0, 3.2), 85),
    "queue": ((12.8, 5.0), (9.2, 1.6), 85),
    "till": ((7.0, 0.2), (10.8, 2.6), 85),
}
# By weekday: the cameras that give no pictures, from and to so many seconds after the opening.
OUTAGES = {2: (("door",), 6 * 3600, 6 * 3600 + 2400), 3: (tuple(CAMERAS), 2 * 3600 + 1200, 2 * 3600 + 2100)}
ROLES = {"queue": "queue", "till": "service", "counter": "staff", "door": "in_on_left"}
DOOR_LINE = ((DOOR_M[0] - 1, DOOR_LINE_M), (DOOR_M[1] + 1, DOOR_LINE_M))
BRUSH_S = 1.0  # to be in a zone, or out of it, for less than this is only to brush its border


def _outline(height_m: float, x0: float, y0: float, x1: float, y1: float) -> Array:
    return walls(height_m, (x0, y0), (x0, y1), (x1, y1), (x1, y0), (x0, y0))


# The other walls hide nobody from a camera that is inside.
WALLS_M = np.concatenate(
    [
        walls(WALL_M, (-2, 0), (DOOR_M[0], 0)),
        walls(WALL_M, (DOOR_M[1], 0), (WIDTH_M, 0)),
        walls(COUNTER_M, shoppers.COUNTER_M[:2], (shoppers.COUNTER_M[0], shoppers.COUNTER_M[3])),
        *(_outline(SHELF_M, *shelf) for shelf in shoppers.SHELVES_M),
    ]
)


@dataclass(frozen=True, eq=False)
class Shop:
    """Open from 8 to 20 o'clock every day, and filmed for `hours` of that from `start`, a local time, on."""

    seed: int = 0
    start: datetime = FIRST_DAY
    hours: float = 1.0

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError("The seed cannot be negative.")
        if not 1 / 3600 <= self.hours <= MOST_HOURS:
            raise InputError(f"The shop is filmed for a second at least and {MOST_HOURS} hours at most.")
        if not 2000 <= self.start.year < 2100:
            raise InputError(f"The shop is filmed between the years 2000 and 2099, not in {self.start.year}.")

    def rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(b"shop"), *keys])

    @cached_property
    def rig(self) -> Rig:
        rng, cameras = self.rng(), []
        for name, (at_m, towards_m, field_deg) in CAMERAS.items():
            lens, place_m = random_lens(rng, SIZE, field_deg), (*at_m, rng.uniform(2.9, 3.3))
            cameras.append(aimed_camera(rng, name, SIZE, lens, place_m, (*towards_m, 0.6), aim_deg=2))
        return Rig(tuple(cameras))

    @cached_property
    def detector(self) -> DetectorModel:
        return list(DETECTORS.values())[self.seed % len(DETECTORS)]

    @cached_property
    def fixtures(self) -> list[Array]:
        """For each camera, the boxes of the things that look like people. They stay all week."""
        rng, count, found = self.rng(1), 64, []
        xy_m, zeros = rng.uniform(0, (WIDTH_M, DEPTH_M), (count, 2)), np.zeros(count)
        people = Pedestrians(np.arange(count), np.arange(count), xy_m, zeros, zeros, zeros, zeros + 1.7)
        for camera in self.rig.cameras:
            seen = project_people(camera, people, WALLS_M)
            found.append(lookalikes(rng, seen, rng.poisson(self.detector.static), np.array(SIZE)))
        return found

    def days(self) -> Iterator["Day"]:
        start_s, left_s = CLOCK.time_s(self.start), 3600 * self.hours
        day = CLOCK.local(start_s).date()
        while left_s > 0:
            opens_s = CLOCK.time_s(datetime.combine(day, OPENS))
            from_s = max(start_s, opens_s)
            if (length_s := min(left_s, opens_s + OPEN_S - from_s)) > 0:
                yield Day(self, day, opens_s, (from_s, from_s + length_s))
                left_s -= length_s
            day += timedelta(1)


class Day:
    """What happens on it depends on the seed and the date alone, and not on how much of it is filmed."""

    def __init__(self, shop: Shop, day: date, opens_s: float, span_s: tuple[float, float]) -> None:
        self.date, self.span_s, self._shop, self._opens_s = day, span_s, shop, opens_s
        self._first_id = day.toordinal() % 1000 * IDS_A_DAY
        self._passes: dict[str, list[Array]] = {name: [] for name in ZONES_M}  # of borders: rows of who and when

    @cached_property
    def _script(self) -> Script:
        return Script.drawn(self._shop.rng(self.date.toordinal()), self.date.weekday())

    def stretches(self) -> Iterator[Crowd]:
        """Acts the day out, once. Gives the stretches that are filmed."""
        acting = Acting(self._script, self._shop.rng(self.date.toordinal(), 1), self._opens_s)
        for _ in np.arange(self._opens_s, self.span_s[1], STRETCH_S):
            crowd = acting.next(STRETCH_S)
            x, y = crowd.state[..., 0], crowd.state[..., 1]
            for name, (x0, y0, x1, y1) in ZONES_M.items():
                inside = (x >= x0) & (x < x1) & (y >= y0) & (y < y1) & (crowd.person >= 0)
                step, slot = np.nonzero(inside[1:] != inside[:-1])
                self._passes[name].append(
                    np.column_stack([crowd.person[step, slot], crowd.start_s + (step + 0.5) * STEP_S])
                )
            if crowd.start_s + STRETCH_S > self.span_s[0]:
                yield crowd

    def _times_s(self, crowd: Crowd, rate_hz: float, phase_s: float = 0.0) -> Array:
        times_s = crowd.start_s + phase_s + np.arange(STRETCH_S * rate_hz) / rate_hz
        return np.asarray(times_s[(times_s >= self.span_s[0]) & (times_s < self.span_s[1])])

    def tracks(self, crowd: Crowd, rate_hz: float = 1.0) -> Tracks:
        """The truth of everybody indoors."""
        people = crowd.at(times_s := self._times_s(crowd, rate_hz))
        heading_deg = (np.degrees(people.heading_rad) + 180) % 360 - 180
        ids = people.person + self._first_id
        tracks = Tracks(times_s[people.instant], ids, people.xy_m, heading_deg, people.speed_m_s)
        return tracks.inside((0, 0, WIDTH_M, DEPTH_M)).in_order()

    def sightings(self, crowd: Crowd) -> Sightings:
        shop, parts, frames_s = self._shop, [], list[Array]()
        out, *out_s = OUTAGES.get(self.date.weekday(), ((), 0, 0))
        for index, camera in enumerate(shop.rig.cameras):
            times_s = self._times_s(crowd, RATE_HZ, round(index * 0.618 % 1 / RATE_HZ, 3))
            is_out = (times_s >= self._opens_s + out_s[0]) & (times_s < self._opens_s + out_s[1])
            frames_s.append(times_s[~is_out] if camera.name in out else times_s)
            if len(frames_s[-1]):
                parts.append(self._boxes(index, camera, crowd, frames_s[-1]))
                parts[-1]["frame"] += sum(map(len, frames_s[:-1]))
        empty = {"frame": np.empty(0, int), "boxes": np.empty((0, 4)), "score": np.empty(0)}
        columns: dict[str, Any] = {name: np.concatenate([p[name] for p in (empty, *parts)]) for name in empty}
        camera_of = np.repeat(np.arange(len(frames_s)), [len(each) for each in frames_s])
        sizes = np.array([SIZE] * len(frames_s))
        return Sightings(shop.rig.names, sizes, camera_of, np.concatenate(frames_s), clock=CLOCK, **columns)

    def _boxes(self, index: int, camera: Camera, crowd: Crowd, times_s: Array) -> dict[str, Array]:
        shop, rng = self._shop, self._shop.rng(int(crowd.start_s), index)
        seen = project_people(camera, in_frustum(camera, crowd, times_s), WALLS_M)
        return detect(rng, replace(shop.detector, static=0), camera, seen, times_s, fixtures=shop.fixtures[index])

    def truth(self) -> dict[str, Table]:
        """The tables of the filmed part, once the day has been acted out."""
        people, (start_s, end_s) = self._script.people, self.span_s
        stops, visits, crossings = self._stops(), [], []
        stands_s = {leader: rows.mean(axis=1) for leader, rows in stops.items()}
        for zone in ZONES_M:
            for who, enter_s, leave_s in self._visits(zone):
                leader = people["leader"][who]
                ends = [(who, s, way) for s, way in ((enter_s, "in"), (leave_s, "out")) if start_s <= s < end_s]
                crossings += ends if zone == "shop" else []
                if enter_s < end_s and leave_s > start_s:
                    stopped = any(enter_s < each < leave_s for each in stands_s.get(leader, ()))
                    outcome = self._outcome(leader, enter_s, leave_s) if zone == "queue" and leave_s < end_s else ""
                    visits.append((zone, who, max(enter_s, start_s), min(leave_s, end_s), stopped, outcome))
        ids = sorted({who for _, who, *_ in visits})
        stood = [
            (who, max(from_s, start_s), min(to_s, end_s))
            for who in ids
            for from_s, to_s in stops.get(people["leader"][who], ())
            if from_s < end_s and to_s > start_s
        ]
        tables = {
            "people": _table(
                {"id": int, "party": int, "staff": bool},
                [(who, people["leader"][who] + self._first_id, people["is_staff"][who]) for who in ids],
            ),
            "crossings": _table({"id": int, "time_s": float, "way": str}, sorted(crossings, key=lambda row: row[1])),
            "visits": _table(
                {"zone": str, "id": int, "enter_s": float, "leave_s": float, "stopped": bool, "outcome": str},
                sorted(visits, key=lambda row: row[2]),
            ),
            "stops": _table({"id": int, "from_s": float, "to_s": float}, stood),
        }
        return {name: table | {"id": table["id"] + self._first_id} for name, table in tables.items()}

    def _stops(self) -> dict[int, Array]:
        """By party: (N, 2) when it stood at a shelf, the till or the counter."""
        found = {}
        for leader in np.unique(self._script.people["leader"]).tolist():
            legs = self._legs(leader)
            legs = legs[(legs["stay_s"] > 0) & ~np.isnan(legs["reached_s"])]
            left_s = np.nan_to_num(legs["left_s"], nan=self.span_s[1] - self._opens_s)
            found[leader] = self._opens_s + np.column_stack([legs["reached_s"], left_s])
        return found

    def _legs(self, who: int) -> Array:
        return self._script.legs[self._script.people["first"][who] : self._script.people["last"][who] + 1]

    def _outcome(self, leader: int, enter_s: float, leave_s: float) -> str:
        """Of a visit to the queue's zone. Whoever only cuts its corner has none."""
        legs = self._legs(leader)
        for index in np.flatnonzero(legs["kind"] == shoppers.QUEUE):
            if enter_s - 3 < self._opens_s + legs["left_s"][index] < leave_s + 3:
                has_stepped_aside = legs["goal"][index + 2].real != 0  # that leg gets its x when it begins
                return "gave up" if has_stepped_aside and np.isnan(legs["reached_s"][index + 1]) else "served"
        return ""

    def _visits(self, zone: str) -> Iterator[tuple[int, float, float]]:
        passes = np.concatenate(self._passes[zone])
        passes = passes[np.argsort(passes[:, 0], kind="stable")]
        for own in np.split(passes, np.flatnonzero(np.diff(passes[:, 0])) + 1) if len(passes) else ():
            kept: list[float] = []
            for time_s in own[:, 1].tolist():
                kept = kept[:-1] if kept and time_s - kept[-1] < BRUSH_S else [*kept, time_s]
            for enter_s, leave_s in zip(kept[::2], [*kept[1::2], np.inf], strict=False):
                yield int(own[0, 0]), enter_s, leave_s


def _table(kinds: dict[str, type], rows: list[Any]) -> Table:
    return {name: np.array([row[index] for row in rows], kind) for index, (name, kind) in enumerate(kinds.items())}


def floor_plan(px_per_m: int = 80) -> Array:
    """An RGB picture whose lower left corner is the origin, and which is as wide as the shop."""
    y_m, x_m = (np.mgrid[: round(DEPTH_M * px_per_m), : round(WIDTH_M * px_per_m)] + 0.5) / px_per_m
    is_wall = np.minimum(np.minimum(x_m, WIDTH_M - x_m), np.minimum(y_m, DEPTH_M - y_m)) < 0.08
    grey = np.where(is_wall & ~((y_m < 1) & (x_m > DOOR_M[0]) & (x_m < DOOR_M[1])), 60, 250)
    for x0, y0, x1, y1 in (*shoppers.SHELVES_M, shoppers.COUNTER_M):
        grey[(x_m >= x0) & (x_m < x1) & (y_m >= y0) & (y_m < y1)] = 170
    return np.dstack([grey[::-1].astype(np.uint8)] * 3)
