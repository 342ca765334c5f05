"""Finding somebody again in other tracks of the same footage, whose ids, frame and details may all differ.

An anchor is a sample of their path. At each of its times, the nearest track gets a vote if it is near enough, and
cannot be the person who was then beside them. A track is theirs if it has the votes of most times at which it exists.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from birdsight.core import SAME_PLACES_M, Array, Rig, Sim2, Tracks, TrackSource, landmarks, tie
from birdsight.io import Document

MOST_POINTS, LEAST_STEP_S = 100, 0.5
MOST_CAMERAS = 8  # the nearest, by whose landmarks and clocks an anchor follows the map's frame
BESIDE_M = 3 * SAME_PLACES_M  # nobody further away can be mistaken for them
UNCHANGED_M = 0.02
AROUND_S, BEYOND_S = 2.0, 0.3  # somebody's place is told from rows so near in time, and so long after their last
READ_S = 120.0  # the times within such a stretch are read together
OWN_SHARE, FOUND_SHARE = 0.8, 0.6  # of the times at which a track exists, and of all times
PATH_S, WITNESSES, WALKED_M = 10.0, 16, 2.0


class Anchor(Document):
    path: list[tuple[float, float, float]] = Field(min_length=1)  # time_s, x_m and y_m
    beside: list[tuple[int, float, float]]  # where the nearest other person was, at those of its points that had one
    level: str
    landmarks: dict[str, list[tuple[float, float]]]
    clock_offsets_s: dict[str, float]

    @classmethod
    def of(cls, own: Tracks, tracks: TrackSource, rig: Rig) -> "Anchor":
        """For some rows of one person in these tracks, on the level where most of them are."""
        levels, counts = np.unique(own.level, return_counts=True)
        own = own[own.level == (level := str(levels[counts.argmax()]))]
        count = min(len(own), MOST_POINTS, 2 + int(np.ptp(own.time_s) / LEAST_STEP_S))
        own, beside = own[np.linspace(0, len(own) - 1, count).round().astype(int)], []
        places = own.xy_m @ (1, 1j)
        for index, (ids, others) in enumerate(people_at(tracks, own.time_s, level)):
            others = others[(ids != own.id[0]) & (abs(others - places[index]) < BESIDE_M)]
            for nearest in others[np.argsort(abs(others - places[index]))[:1]].round(3).tolist():
                beside.append((index, nearest.real, nearest.imag))
        marks = landmarks(rig)
        cameras = [rig[name] for name in marks if rig[name].level.name == level]
        cameras.sort(key=lambda camera: (camera.travels, abs(complex(*marks[camera.name][0]) - places.mean())))
        cameras = [camera for camera in cameras if camera.group == cameras[0].group][:MOST_CAMERAS]
        return cls.model_validate(
            {
                "path": np.column_stack([own.time_s, own.xy_m]).round(3).tolist(),
                "beside": beside,
                "level": level,
                "landmarks": {camera.name: marks[camera.name] for camera in cameras},
                "clock_offsets_s": {camera.name: camera.clock_offset_s(own.time_s[0]) for camera in cameras},
            }
        )

    def on(self, rig: Rig) -> "Trace | None":
        """In that rig's frame and on its clock. None if its cameras are not on that map, or stood elsewhere."""
        (times_s, x_m, y_m), move, level = np.transpose(self.path), Sim2(), self.level
        if self.landmarks and (now := landmarks(rig)):
            earlier = {name: np.array(each).tolist() for name, each in self.landmarks.items()}
            if (found := tie(earlier, now, is_same_site=True)) is None:
                return None
            cameras = [rig[name] for name in earlier if name in now]
            offsets_s = [each.clock_offset_s(times_s[0]) - self.clock_offsets_s.get(each.name, 0) for each in cameras]
            times_s, move, level = times_s + np.median(offsets_s), found, cameras[0].level.name
        beside = np.full(len(times_s), np.nan, complex)
        for index, *place_m in self.beside:
            beside[index : index + 1] = complex(*place_m)
        return Trace(times_s, move(x_m + 1j * y_m), move(beside), level)


@dataclass(frozen=True, eq=False)
class Trace:
    """An anchor on the map of today. Places are x + iy."""

    times_s: Array
    places: Array
    beside: Array  # NaN where they were alone
    level: str

    def find(self, tracks: TrackSource) -> list[int]:
        """Their ids in order of time: several if their track is now in parts, and none if there is any doubt."""
        probed = self._votes(tracks, np.linspace(0, len(self.times_s) - 1, 3).astype(int), UNCHANGED_M)[0]
        if list(probed.values()) == [3]:  # which spares a long path its many seeks
            return list(probed)
        votes, present = self._votes(tracks, np.arange(len(self.times_s)), SAME_PLACES_M)
        least = min(2, len(self.times_s))
        ids = [person for person, count in votes.items() if count >= max(least, OWN_SHARE * present[person])]
        return ids if sum(votes[person] for person in ids) >= FOUND_SHARE * len(self.times_s) else []

    def _votes(self, tracks: TrackSource, points: Array, reach_m: float) -> tuple[Counter[int], Counter[int]]:
        """For each id, how many of these points it is at, and at how many of their times it exists."""
        votes, present = Counter[int](), Counter[int]()
        for point, (ids, places) in zip(points, people_at(tracks, self.times_s[points], self.level), strict=True):
            present.update(ids.tolist())
            place, beside = self.places[point], self.beside[point]
            if not len(ids) or (error_m := abs(places - place).min()) > reach_m:
                continue
            nearest, from_beside_m = abs(places - place).argmin(), abs(places - beside)
            # A double that a new run no longer has must not pass its correction on to the person beside it.
            are_both_there = from_beside_m.argmin() != nearest and from_beside_m.min() <= SAME_PLACES_M
            if (
                np.isnan(beside)
                or 3 * error_m < abs(beside - place)
                or (are_both_there and error_m < from_beside_m[nearest])
            ):
                votes[int(ids[nearest])] += 1
        return votes, present


def people_at(tracks: TrackSource, times_s: Array, level: str) -> list[tuple[Array, Array]]:
    """The ids and places of those on that level, at each of these rising times."""
    found = []
    for near_s in np.split(times_s, np.flatnonzero(np.diff((times_s - times_s[0]) // READ_S)) + 1):
        rows = tracks.between(near_s[0] - AROUND_S, near_s[-1] + AROUND_S)
        rows = rows[rows.level == level]
        for time_s in near_s:
            first, end = np.searchsorted(rows.time_s, [time_s - AROUND_S, time_s + AROUND_S])
            found.append(_places(rows[first:end], time_s))
    return found


def _places(rows: Tracks, time_s: float) -> tuple[Array, Array]:
    ids, places = [], []
    for person in np.unique(rows.id):
        own_s = rows.time_s[own := rows.id == person]
        if own_s[0] - BEYOND_S <= time_s <= own_s[-1] + BEYOND_S:
            ids.append(person)
            places.append(np.interp(time_s, own_s, rows.xy_m[own] @ (1, 1j)))
    return np.array(ids, np.int64), np.array(places, complex)


def is_same_footage(old: TrackSource, old_rig: Rig, new: TrackSource, new_rig: Rig) -> bool:
    """Whether a good part of those who walked in the old tracks walk the same ways, at the same times, in the new."""
    if not old.span_s or not new.span_s:
        return False
    first_s, last_s = max(old.span_s[0], new.span_s[0]), min(old.span_s[1], new.span_s[1])
    paths: list[Tracks] = []
    for start_s in np.linspace(first_s, last_s, WITNESSES, endpoint=False).tolist():
        rows = old.between(start_s, start_s + PATH_S)
        rows = rows or next(old.pieces(start_s, max(start_s, last_s)), rows)
        rows = rows[rows.time_s < rows.time_s[:1] + PATH_S]
        paths += sorted((rows[rows.id == person] for person in np.unique(rows.id)), key=_extent_m)[-1:]
    paths = [path for path in paths if _extent_m(path) > WALKED_M] or paths  # a poster is there in any footage
    traces = [Anchor.of(path, old, old_rig).on(new_rig) for path in paths]
    return 3 * sum(bool(trace and trace.find(new)) for trace in traces) >= len(traces) > 0


def _extent_m(path: Tracks) -> float:
    return float(np.ptp(path.xy_m, axis=0).max())
