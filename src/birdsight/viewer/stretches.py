"""How much of a recording is read to show it: all of a short one, and of a long one a stretch and a sample."""

import math
from collections.abc import Iterable

import numpy as np

from birdsight.core import Tracks, TrackSource

STRETCH_S = 3600.0
SHORT_S = 3 * 3600.0  # on a slider for more than this, a pixel is most of somebody's visit
MOST_SHORT_ROWS, FEW_ROWS = 4_000_000, 100_000  # so few are read whole, however long they last
MOST_STRETCH_ROWS = 1_000_000  # a busier stretch ends early
SAMPLES, SAMPLE_S, MOST_SAMPLE_ROWS = 24, 120.0, 20_000


def leading(source: TrackSource, start_s: float, end_s: float, most_rows: int) -> tuple[Tracks, float]:
    """The rows of that stretch, and its end, which is earlier if there are too many. No instant is cut in two."""
    parts, count = [], 0
    for piece in source.pieces(start_s, end_s):
        parts.append(piece)
        if (count := count + len(piece)) > most_rows:
            rows = Tracks.concatenate(parts)
            end_s = max(float(rows.time_s[most_rows]), math.nextafter(rows.time_s[0], math.inf))
            return rows.between(start_s, end_s), end_s
    return Tracks.concatenate(parts), end_s


def whole(source: TrackSource) -> Tracks | None:
    """None of a long recording."""
    first_s, last_s = source.span_s or (0.0, 0.0)
    rows, end_s = leading(source, -math.inf, math.inf, MOST_SHORT_ROWS if last_s - first_s <= SHORT_S else FEW_ROWS)
    return rows if end_s == math.inf else None


def sample(source: TrackSource) -> Tracks:
    """Some minutes from all over a long recording, its first and last among them. They show where people walk."""
    first_s, last_s = source.span_s or (0.0, 0.0)
    starts_s = np.linspace(first_s, max(first_s, last_s + 1 - SAMPLE_S), SAMPLES).tolist()
    ends_s = np.minimum(np.add(starts_s, SAMPLE_S), [*starts_s[1:], math.inf]).tolist()
    return Tracks.concatenate(
        leading(source, *each, MOST_SAMPLE_ROWS)[0] for each in zip(starts_s, ends_s, strict=True)
    )


def joint_span_s(sources: Iterable[TrackSource]) -> tuple[float, float] | None:
    spans_s = [each.span_s for each in sources if each.span_s]
    return (min(first for first, _ in spans_s), max(last for _, last in spans_s)) if spans_s else None
