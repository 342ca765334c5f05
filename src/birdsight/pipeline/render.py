"""A finished run as a video."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from birdsight import io
from birdsight.core import Array, Camera, InputError, Sightings
from birdsight.inputs import given_masks
from birdsight.progress import progress_bar
from birdsight.settings import DEFAULT_FILM_RATE_HZ, Fps, InputSettings, Moment
from birdsight.store import FILM, SIGHTINGS, FinishedRun, check_output
from birdsight.viewer import Blur, Film, Playback, Site, joint_span_s

log = logging.getLogger(__name__)

MOST_FRAMES = 1_200_000  # more than a day at the default rate
EARLIER_S = 10.0  # than the first frame: boxes that may still count for it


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
    blur: bool = False,
    map_only: bool = False,
    progress: bool = False,
) -> Path:
    """Writes an MP4 of the cameras beside the map, by default as map.mp4 in the run's folder.

    `blur` hides the people in the cameras' pictures, and `map_only` leaves the pictures out.
    """
    InputSettings(start, end, rate, fps)  # checks them
    start_s, end_s = FinishedRun(run, timezone=timezone).chosen_s(start, end)
    finished = FinishedRun(run, (start_s, end_s), timezone)
    path = Path(out or finished.folder / FILM)
    runs, footage = {"": finished, **finished.groups}, {} if map_only else finished.footage(videos, fps)
    check_output(path, [".mp4"], [file for each in footage.values() for file in each.files()])
    span_s = joint_span_s(runs.values())
    if not span_s or span_s[0] >= end_s or span_s[1] < start_s:
        raise InputError(f"{run} has no tracks{' between --start and --end' if span_s else ''}.")
    start_s, end_s = max(start_s, span_s[0]), min(end_s, span_s[1] + 1 / rate)
    count = max(1, math.ceil((end_s - start_s) * rate - 1e-6))
    if count > MOST_FRAMES:
        raise InputError(
            f"{end_s - start_s:,.0f} s at --rate {rate:g} would be more than {MOST_FRAMES:,} frames. "
            "Choose a stretch with --start and --end, or a lower --rate."
        )
    site = Site({name: each.shown(each.shapes(), footage) for name, each in runs.items()})
    playbacks = [Playback(site.cameras[name], each) for name, each in footage.items()]
    film = Film(
        site, playbacks, _blurs(finished, [each.camera for each in playbacks], start_s) if blur and footage else {}
    )
    with progress_bar("Drawing", progress, count) as advance:

        def frames() -> Iterator[tuple[float, Array]]:
            for index in range(count):
                advance(index)
                yield index / rate, film.frame(start_s + index / rate)

        io.write_video(path, frames())
    return path


def _blurs(run: FinishedRun, cameras: Sequence[Camera], start_s: float) -> dict[str, Blur]:
    if not (path := run.folder / SIGHTINGS).is_file():
        log.warning("%s has no %s to say where people are, so the pictures are blurred whole.", run.folder, SIGHTINGS)
        return {camera.name: Blur(None, np.empty((0, 4))) for camera in cameras}
    first_s = min(float(camera.own_time(np.array(start_s))) for camera in cameras) - EARLIER_S
    sightings, masks = io.open_sightings(path, start_s=first_s), given_masks(None, run.folder, {})
    read = lru_cache(2)(lambda *span_s: sightings.between(*span_s).whole())  # cameras mostly ask for the same minute

    def seen(name: str, *span_s: float) -> Sightings:
        own: Sightings = read(*span_s)
        return own.keep_frames(np.isin(own.cameras, name)[own.frame_camera])

    return {each.name: Blur(partial(seen, each.name), masks.corners[masks.camera == each.name]) for each in cameras}
