"""The user's choices, checked before any work is done."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from birdsight.core import Array, InputError, as_numbers
from birdsight.defaults import DEFAULT_DETECTOR
from birdsight.io import Fps, PathLike, by_camera

if TYPE_CHECKING:
    from birdsight.registration import KnownLength

Area: TypeAlias = Sequence[float] | Sequence[Sequence[float]] | Array

STATURES_M = (0.5, 2.5)
CAMERA_HEIGHTS_M = (0.05, 100.0)
CAMERA_DISTANCES_M = (0.05, 1000.0)


@dataclass(frozen=True)
class InputSettings:
    """How inputs become sightings."""

    start: float | None = None
    end: float | None = None
    rate: float | None = None
    fps: Fps = None
    detector: str = DEFAULT_DETECTOR
    appearance: str | None = None
    device: str = "auto"
    size: tuple[int, int] | None = None
    pose: str | None = None
    method: str = "default"
    model: PathLike | None = None
    topics: Sequence[str] | str = ()  # of bags: names, or "a,b"
    cluster: str | None = None
    camera_ca: PathLike | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise InputError(f"--rate must be a number of frames a second above 0, not {self.rate:g}.")
        by_camera(self.fps)
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 2):
            raise InputError(f"--size is a width and a height in pixels, not {self.size}.")
        if self.cluster is not None and not self.cluster.strip():  # Dask would start a cluster of its own
            raise InputError("--cluster needs the address of a Dask scheduler, such as tcp://127.0.0.1:8786.")
        if not self.span_s[0] < self.span_s[1]:
            raise InputError(f"--start ({self.span_s[0]:.15g}) must come before --end ({self.span_s[1]:.15g}).")

    @property
    def span_s(self) -> tuple[float, float]:
        return -math.inf if self.start is None else self.start, math.inf if self.end is None else self.end


def known_length(
    stature: float | None, camera_height: tuple[str, float] | None, camera_distance: tuple[str, str, float] | None
) -> "KnownLength | None":
    from birdsight.registration import KnownLength  # slow to import, and work on a finished run needs none

    lengths = []
    if stature is not None:
        lengths.append((KnownLength("stature", stature), STATURES_M))
    if camera_height is not None:
        lengths.append((KnownLength("camera height", camera_height[1], camera_height[:1]), CAMERA_HEIGHTS_M))
    if camera_distance is not None:
        if camera_distance[0] == camera_distance[1]:
            raise InputError("--camera-distance needs two different cameras.")
        lengths.append((KnownLength("camera distance", camera_distance[2], camera_distance[:2]), CAMERA_DISTANCES_M))
    if len(lengths) > 1:
        raise InputError("One length fixes the scale: give only one of --stature, --camera-height, --camera-distance.")
    for known, (least_m, most_m) in lengths:
        if not least_m <= known.length_m <= most_m:
            raise InputError(f"A {known.kind} is in metres, from {least_m:g} to {most_m:g}, not {known.length_m:g}.")
    return lengths[0][0] if lengths else None


def area_polygon(area: Area | None) -> Array | None:
    """(N, 2) corners, from x0, y0, x1, y1 or from a polygon's three or more corners."""
    if area is None:
        return None
    numbers = as_numbers(area, "An area is x0,y0,x1,y1, or the x,y of its corners").ravel()
    if len(numbers) < 4 or len(numbers) % 2 or not np.isfinite(numbers).all():
        raise InputError("An area is x0,y0,x1,y1, or the x,y of three or more corners, in metres.")
    corners = (numbers[[0, 1, 2, 1, 2, 3, 0, 3]] if len(numbers) == 4 else numbers).reshape(-1, 2)
    if np.linalg.matrix_rank(corners - corners[0]) < 2:
        raise InputError("The area's corners lie on one line, so nobody could be inside it.")
    return corners
