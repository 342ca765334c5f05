"""How a long recording is cut up, so that memory does not grow with its length: a sample, and overlapping windows."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Camera, Sightings, stretches
from birdsight.io import LazySightings

# Rows of bare boxes: the most that are tracked in one piece, calibrated from, and tracked in one of several windows.
WHOLE_ROWS, SAMPLE_ROWS, MOST_ROWS = 600_000, 350_000, 250_000
WINDOW_S, SHORTEST_S = 3600.0, 60.0
SLIVER = 0.25  # of a window: so little before the first whole one, or after the last, is not left alone
# Each window also takes so much before and after its own time, to learn the cameras and to find those who are there.
LEAD_S, TAIL_S, MOST_OVERLAP = 60.0, 15.0, 0.1
LONGEST_SAMPLE_S, SHORTEST_SAMPLE_S = 2 * 3600.0, 300.0


class Window(NamedTuple):
    """On the map's clock."""

    start_s: float
    end_s: float
    lead_s: float = LEAD_S

    def own(self, seen: LazySightings, cameras: Mapping[str, Camera]) -> LazySightings:
        return _during(seen, cameras, self.start_s, self.end_s)

    def with_overlap(self, seen: LazySightings, cameras: Mapping[str, Camera], *, is_causal: bool) -> LazySightings:
        tail_s = 0.0 if is_causal else TAIL_S * self.lead_s / LEAD_S
        return _during(seen, cameras, self.start_s - self.lead_s, self.end_s + tail_s)


def _during(seen: LazySightings, cameras: Mapping[str, Camera], *span_s: float) -> LazySightings:
    finite = np.isfinite(span_s)
    own_s = {
        name: np.where(finite, cameras[name].own_time(np.where(finite, span_s, 0)), span_s) for name in seen.cameras
    }
    return seen.only({name: each[None] for name, each in own_s.items()})


def is_long(seen: LazySightings) -> bool:
    longest_s = max((np.diff(seen.stretches_s(name)).sum() for name in seen.cameras), default=0)
    return bool(seen.minutes[:, 1].sum() * seen.row_weight > WHOLE_ROWS or longest_s > WINDOW_S * (1 + 2 * SLIVER))


def windows(seen: LazySightings, cameras: Mapping[str, Camera], start_s: float = -math.inf) -> list[Window]:
    """They adjoin, and reach from `start_s` to the end of time. Where they can, they end on the hour."""
    if not is_long(seen):
        return [Window(start_s, math.inf)]
    recorded_s = np.vstack([cameras[name].reference_time(seen.stretches_s(name)) for name in seen.cameras])
    minute_s = np.concatenate([cameras[name].reference_time(each.minutes[:, 0]) for name, each in seen.index.items()])
    rows = np.concatenate([each.minutes[:, 1] for each in seen.index.values()]) * seen.row_weight
    minute_s, total = np.sort(minute_s), np.cumsum(np.append(0, rows[np.argsort(minute_s, kind="stable")]))

    def divided(first_s: float, end_s: float) -> Iterable[tuple[float, float]]:
        low, high = total[np.searchsorted(minute_s, (first_s, end_s))]
        count = max(min(math.ceil((high - low) / MOST_ROWS), int((end_s - first_s) / SHORTEST_S)), 1)
        cuts_s = np.unique(minute_s[np.searchsorted(total[1:], np.linspace(low, high, count + 1)[1:-1])])
        return pairwise(
            [first_s, *cuts_s[(cuts_s > first_s + SHORTEST_S / 2) & (cuts_s < end_s - SHORTEST_S / 2)].tolist(), end_s]
        )

    spans_s: list[tuple[float, float]] = []
    for first_s, end_s in stretches.common(stretches.merged(recorded_s, WINDOW_S / 2), (start_s, math.inf)).tolist():
        hours = range(math.ceil(first_s / WINDOW_S + SLIVER), math.floor(end_s / WINDOW_S - SLIVER) + 1)
        spans_s += (
            part for each in pairwise([first_s, *(WINDOW_S * n for n in hours), end_s]) for part in divided(*each)
        )
    cuts_s = [start_s, *((one[1] + other[0]) / 2 for one, other in pairwise(spans_s)), math.inf]
    leads_s = [min(LEAD_S, MOST_OVERLAP * (end_s - first_s) + TAIL_S) for first_s, end_s in spans_s]
    return [Window(*span_s, lead_s) for span_s, lead_s in zip(pairwise(cuts_s), leads_s, strict=True)]


def sample(seen: LazySightings, offsets_s: Mapping[str, float]) -> Sightings:
    """To calibrate from: the stretch in which the most cameras see the most people. `offsets_s` are known clocks."""
    own_s = [each.minutes[:, 0] + offsets_s.get(name, 0) for name, each in seen.index.items()]
    starts_s = np.unique(np.concatenate(own_s) // SHORTEST_S * SHORTEST_S)

    def before(column: int, times_s: Array) -> Array:
        """(C, T) each camera's rows or boxes until then."""
        totals = (np.cumsum(np.append(0, each.minutes[:, column])) for each in seen.index.values())
        return np.array([total[np.searchsorted(at_s, times_s)] for at_s, total in zip(own_s, totals, strict=True)])

    rows = before(1, starts_s).sum(axis=0) * seen.row_weight
    full_s = np.append(starts_s, np.inf)[np.searchsorted(rows, rows + SAMPLE_ROWS, "right")] - SHORTEST_S
    ends_s = np.clip(full_s, starts_s + SHORTEST_SAMPLE_S, starts_s + LONGEST_SAMPLE_S)
    best = np.log1p(before(2, ends_s) - before(2, starts_s)).sum(axis=0).argmax()
    hints_s = np.zeros((len(own_s), 0)) if seen.outline.clock_hints_s is None else seen.outline.clock_hints_s
    hints_s = np.nan_to_num(hints_s - [np.nanmedian(each) if np.isfinite(each).any() else 0 for each in hints_s.T])
    chosen = {
        name: stretches.merged([starts_s[best], ends_s[best]] - np.r_[offsets_s.get(name, 0), own][:, None])
        for name, own in zip(seen.cameras, hints_s, strict=True)
    }
    return seen.only(chosen).whole()
