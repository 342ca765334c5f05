"""Sightings taken apart into frames, and one instant's frames put together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from birdsight.core import (
    FRAME_COLUMNS,
    OPTIONAL_COLUMNS,
    Array,
    Frame,
    Sightings,
)
from birdsight.inputs import SAME_SHAPE


class Part(NamedTuple):
    """One frame of some sightings."""

    sightings: Sightings
    frame: slice
    boxes: slice
    image_size: tuple[int, int]


def frames_of(sightings: Sightings) -> Iterator[Frame[Part]]:
    times_s, sizes = sightings.frame_time_s.tolist(), sightings.image_sizes.tolist()
    starts = [0, len(sightings)] if len(times_s) == 1 else sightings.frame_starts.tolist()
    for index, (camera, time_s) in enumerate(zip(sightings.frame_camera.tolist(), times_s, strict=True)):
        part = Part(sightings, slice(index, index + 1), slice(starts[index], starts[index + 1]), tuple(sizes[camera]))
        yield Frame(sightings.cameras[camera], time_s, part)


def joined(frames: Sequence[Frame[Part]], known_sizes: Mapping[str, tuple[int, int]]) -> Sightings:
    """From one frame of each camera, by name. Pictures of a known shape are brought to their known size."""
    parts = [frame.content for frame in frames]
    counts = [part.boxes.stop - part.boxes.start for part in parts]
    blanks = {"boxes": np.nan, "score": np.nan, **OPTIONAL_COLUMNS}
    columns: dict[str, Any] = {
        name: _column(name, parts, [part.boxes for part in parts], blank) for name, blank in blanks.items()
    }
    columns |= {name: _column(name, parts, [part.frame for part in parts], np.nan) for name in FRAME_COLUMNS}
    frame, sizes = np.arange(len(parts)).repeat(counts), np.array([part.image_size for part in parts])
    known = np.array([known_sizes.get(each.camera, each.content.image_size) for each in frames])
    if (known != sizes).any():
        stretch = known / sizes
        fits = np.abs(stretch[:, :1] / stretch[:, 1:] - 1) <= SAME_SHAPE
        sizes, stretch = np.where(fits, known, sizes), np.column_stack([np.where(fits, stretch, 1), np.ones(len(fits))])
        columns["boxes"] = columns["boxes"] * np.tile(stretch[frame, :2], 2)
        if columns["joints"] is not None:
            columns["joints"] = columns["joints"] * stretch[frame, None]
        if columns["picture_motion"] is not None:
            columns["picture_motion"] *= (stretch[:, :, None] / stretch[:, None]).reshape(-1, 9)
    names, times_s = tuple(each.camera for each in frames), np.array([each.time_s for each in frames])
    return Sightings(names, sizes, np.arange(len(parts)), times_s, frame, **columns)


def _column(name: str, parts: Sequence[Part], rows: Sequence[slice], blank: float) -> Array | None:
    """Blank for cameras that lack it, or have it from another model than most."""
    columns = [getattr(part.sightings, name) for part in parts]
    if not (shapes := Counter(column.shape[1:] for column in columns if column is not None)):
        return None
    shape = shapes.most_common(1)[0][0]
    kind = next(column.dtype for column in columns if column is not None)
    pieces = [
        np.full((own.stop - own.start, *shape), blank, kind)
        if column is None or column.shape[1:] != shape
        else column[own]
        for column, own in zip(columns, rows, strict=True)
    ]
    return np.concatenate(pieces)
