"""A map's figures for `view`, worked out in the background, since a week's take longer than a page may wait."""

import math
from collections.abc import Iterator
from threading import Event, Thread
from typing import Any

from birdsight.core import InputError, Tracks
from birdsight.viewer import Shown, describe_stats

LONGEST_S = 35 * 86400  # of a live map's years, the latest weeks
CONTEXT_S = 3600
PATIENCE_S = 0.5


class Counting:
    def __init__(self, shown: Shown) -> None:
        self._shown, self._stopped = shown, Event()
        self._answer: dict[str, Any] = {"share_done": 0.0}
        self._thread = Thread(target=self._count, daemon=True)
        self._thread.start()

    def answer(self) -> dict[str, Any]:
        """Its `stats`, or the `share_done` so far, or the `fault` that ended it."""
        self._thread.join(PATIENCE_S)
        return self._answer

    def stop(self) -> None:
        self._stopped.set()

    def _count(self) -> None:
        try:
            first_s, last_s = self._shown.tracks.span_s or (0.0, 0.0)
            start_s = last_s - LONGEST_S if last_s - first_s > LONGEST_S else -math.inf
            stats = self._shown.measured(self._pieces(max(first_s, start_s - CONTEXT_S), last_s), (start_s, math.inf))
            self._answer = {"stats": describe_stats(stats)}
        except (InputError, OSError, MemoryError) as error:  # InterruptedError is one
            self._answer = {"fault": str(error) or "There is not enough memory for the figures."}
        finally:
            if "share_done" in self._answer:
                self._answer = {"fault": "The figures could not be worked out. The terminal says why."}

    def _pieces(self, first_s: float, last_s: float) -> Iterator[Tracks]:
        for piece in self._shown.tracks.pieces(first_s):
            if self._stopped.is_set():
                raise InterruptedError("The figures are no longer asked for.")
            self._answer = {"share_done": min((piece.time_s[0] - first_s) / max(last_s - first_s, 1), 1)}
            yield piece
