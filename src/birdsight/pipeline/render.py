"""A finished run as a video."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from birdsight import io
from birdsight.core import Array, InputError
from birdsight.progress import progress_bar
from birdsight.settings import DEFAULT_FILM_RATE_HZ, Fps, InputSettings, Moment
from birdsight.store import FILM, FinishedRun, check_output
from birdsight.viewer import Film, Playback, Site

MOST_FRAMES = 1_200_000  # more than a day at the default rate


def render(
    run: io.PathLike,
    out: io.PathLike | None = None,
    *,
    videos: Iterable[io.PathLike] | None = None,
    fps: Fps = None,
    start: Moment = None,
    end: Moment = None,
    timezone: str | None = None,
    rate: float = DEFAULT_FILM_RATE_HZ,
    progress: bool = False,
) -> Path:
    """Writes an MP4 of the cameras beside the map, by default as map.mp4 in the run's folder."""
    InputSettings(start, end, rate, fps)  # checks them
    start_s, end_s = FinishedRun(run, timezone=timezone).chosen_s(start, end)
    finished = FinishedRun(run, (start_s, end_s), timezone)
    path = Path(out or finished.folder / FILM)
    runs, footage = {"": finished, **finished.groups}, finished.footage(videos, fps)
    times_s = np.concatenate([each.tracks.time_s for each in runs.values()])
    check_output(path, [".mp4"], [file for each in footage.values() for file in each.files()])
    if not len(times_s) or times_s.min() >= end_s or times_s.max() < start_s:
        raise InputError(f"{run} has no tracks{' between --start and --end' if len(times_s) else ''}.")
    start_s, end_s = max(start_s, times_s.min()), min(end_s, times_s.max() + 1 / rate)
    count = max(1, math.ceil((end_s - start_s) * rate - 1e-6))
    if count > MOST_FRAMES:
        raise InputError(
            f"{end_s - start_s:,.0f} s at --rate {rate:g} would be more than {MOST_FRAMES:,} frames. "
            "Choose a stretch with --start and --end, or a lower --rate."
        )
    site = Site({name: each.shown(each.shapes(), footage) for name, each in runs.items()})
    film = Film(site, [Playback(site.cameras[name], each) for name, each in footage.items()])
    with progress_bar("Drawing", progress, count) as advance:

        def frames() -> Iterator[tuple[float, Array]]:
            for index in range(count):
                advance(index)
                yield index / rate, film.frame(start_s + index / rate)

        io.write_video(path, frames())
    return path
