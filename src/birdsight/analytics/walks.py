"""What is kept of the walks as their steps go by: each person's distance, and everybody's motion in each second."""

import pickle
from collections.abc import Iterator
from typing import IO

import numpy as np

from birdsight.analytics.columns import Table, changes, in_order, length, ratio, reduced, stacked, take
from birdsight.analytics.events import LOST_S, Steps
from birdsight.core import Array

STRIDE_S = 1.0  # a path is measured in chords of a stride, so that sway and jitter add little to it
BLOCK_ROWS = 50_000  # of strides, worked on at once
SPANS = {"id": np.minimum, "first_s": np.minimum, "last_s": np.maximum}


class Walks:
    """Each id's time, distance and top speed within a span."""

    def __init__(self, span_s: tuple[float, float]) -> None:
        self._span_s, self._unfinished, self._people = span_s, list[Table](), list[Table]()

    def update(self, steps: Steps) -> None:
        start_s, end_s = self._span_s
        for edge_s in self._span_s:
            if len(rows := np.flatnonzero((steps.from_s < edge_s) & (steps.to_s > edge_s))):
                steps = steps.cut(rows, (edge_s - steps.from_s[rows]) / (steps.to_s[rows] - steps.from_s[rows]))
        middle_s = (steps.from_s + steps.to_s) / 2
        if not (during := (middle_s >= start_s) & (middle_s < end_s)).all():
            steps = steps[during]
        ends = (
            steps.last
            | (np.floor(steps.to_s / STRIDE_S) != np.floor(steps.from_s / STRIDE_S))
            | (steps.to_s >= end_s - 1e-6)
        )
        parts = {"id": steps.id, "first_s": steps.from_s, "last_s": steps.to_s, "way_m": steps.to_m - steps.from_m}
        chords = _chords(in_order(stacked([*self._unfinished, _chords(parts | {"ends": ends})]), "id"))
        self._unfinished, chords = [take(chords, ~chords["ends"])], take(chords, chords["ends"])
        chord_m, chord_s = np.abs(chords["way_m"]), chords["last_s"] - chords["first_s"]
        speed_m_s = chord_m / np.where(chord_s >= STRIDE_S / 2, chord_s, np.nan)
        sums = {"seen_s": chord_s, "distance_m": chord_m, "top_speed_m_s": speed_m_s}
        self._people.append(_by_id({name: chords[name] for name in SPANS} | sums))

    def people(self) -> Table:
        people = _by_id(in_order(stacked(self._people), "id"))
        top = {"top_speed_m_s": people.pop("top_speed_m_s")}
        return people | {"mean_speed_m_s": ratio(people["distance_m"], people["seen_s"])} | top


def _chords(parts: Table) -> Table:
    return reduced(parts, changes(parts["id"]) | np.roll(parts["ends"], 1), SPANS | {"ends": np.maximum})


def _by_id(parts: Table) -> Table:
    return reduced(parts, changes(parts["id"]), SPANS | {"top_speed_m_s": np.fmax})


class Strides:
    """Everybody's mean place and velocity from each whole second to the next.

    They wait in a scratch file, because who is staff, and which ids are one person, is known only at the end.
    """

    def __init__(self, span_s: tuple[float, float], scratch: IO[bytes]) -> None:
        self._span_s, self._scratch, self._blocks, self._recent = span_s, scratch, 0, list[Table]()
        self.levels: list[str] = []  # the strides have indices into these
        self.corners_m: dict[str, Array] = {}  # (2, 2) of all places on each

    def update(self, steps: Steps, now_s: float) -> None:
        last_s = np.floor(steps.to_s)
        counts = (last_s - np.floor(steps.from_s) + (steps.first & (last_s == steps.to_s))).astype(int)
        rows = np.repeat(np.arange(len(counts)), counts)
        second = last_s[rows] - (counts.cumsum()[rows] - 1 - np.arange(len(rows)))
        to_m, to_s = steps.to_m[rows], steps.to_s[rows]
        place_m = to_m - (to_m - steps.from_m[rows]) * np.nan_to_num(ratio(to_s - second, to_s - steps.from_s[rows]))
        samples = {
            "id": steps.id[rows],
            "second": second,
            "place_m": place_m,
            "level": self._numbered(steps.level[rows]),
        }
        samples["heading_deg"] = steps.rows.heading_deg[steps.row[rows]].astype(np.float32)
        samples = stacked([*self._recent, samples])
        samples = take(samples, np.argsort(samples["id"], kind="stable"))
        # A step that bridges a gap comes late, so the last few seconds may still lack somebody.
        known_s = np.floor(now_s - LOST_S) - 1
        self._recent = [take(samples, samples["second"] >= known_s)]
        second, place_m = samples["second"], samples["place_m"]
        goes_on = ~changes(samples["id"], samples["level"], second - np.arange(len(second)))[1:]
        middle_s = second[:-1] + 0.5
        rows = np.flatnonzero(goes_on & (middle_s < min(known_s, self._span_s[1])) & (middle_s >= self._span_s[0]))
        rows = rows[np.argsort(second[rows], kind="stable")]
        velocity = place_m[rows + 1] - place_m[rows]
        self._keep(
            take(samples, rows)
            | {"place_m": place_m[rows] + velocity / 2, "velocity_m_s": velocity.astype(np.complex64)}
        )

    def _numbered(self, level: Array) -> Array:
        opens = np.flatnonzero(changes(level))
        names = level[opens].tolist()
        self.levels += sorted(set(names) - set(self.levels))
        return np.repeat(
            np.array([self.levels.index(name) for name in names], np.int16), np.diff(opens, append=len(level))
        )

    def _keep(self, strides: Table) -> None:
        for index, name in enumerate(self.levels):
            own = strides["level"] == index
            if len(own_m := (strides["place_m"][own] + strides["velocity_m_s"][own] * [[-0.5], [0.5]]).ravel()):
                corners_m = [(own_m.real.min(), own_m.imag.min()), (own_m.real.max(), own_m.imag.max())]
                both_m = np.vstack([corners_m, self.corners_m.get(name, corners_m)])
                self.corners_m[name] = np.array([both_m.min(axis=0), both_m.max(axis=0)])
        starts = np.unique(strides["second"].searchsorted(strides["second"][::BLOCK_ROWS]))
        for start, end in zip(starts, [*starts[1:], length(strides)], strict=False):
            pickle.dump(take(strides, slice(start, end)), self._scratch, pickle.HIGHEST_PROTOCOL)
            self._blocks += 1

    def blocks(self) -> Iterator[Table]:
        """By second. No second is cut in two."""
        self._scratch.seek(0)
        for _ in range(self._blocks):
            yield pickle.load(self._scratch)
