"""Where people are on the floor, and the colour that each has in every picture and export."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from birdsight.core.arrays import Array

if TYPE_CHECKING:
    import pandas
    import polars

UNIX_TIME_S = 1e8  # no recording lasts this long, so later times are dates
GOLDEN_ANGLE_DEG = 137.5  # so that any few neighbours are far apart in hue
LIGHTNESS, CHROMA = 0.68, 0.15
# Björn Ottosson's OKLab.
CONES_FROM_OKLAB = [[1, 0.39633778, 0.21580376], [1, -0.10556135, -0.06385417], [1, -0.08948418, -1.29148555]]
RGB_FROM_CONES = [[4.076742, -3.307712, 0.23097], [-1.268438, 2.609757, -0.341319], [-0.004196, -0.703419, 1.707615]]
BLANKS = {"z_m": 0.0, "level": "", "cameras": np.nan, "error_m": np.nan}  # for tracks that lack these columns


def _blank() -> Array:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class Tracks:
    """One row per person and instant, sorted by time and then id."""

    time_s: Array  # (N,) on the reference clock
    id: Array  # (N,) integers
    xy_m: Array  # (N, 2)
    heading_deg: Array  # (N,) anticlockwise from +x; NaN where unknown
    speed_m_s: Array  # (N,)
    z_m: Array = field(default_factory=_blank)  # (N,) of the floor that they stand on
    level: Array = field(default_factory=_blank)  # (N,) names
    cameras: Array = field(default_factory=_blank)  # (N,) that saw them: 0 where a gap is bridged, NaN where unknown
    error_m: Array = field(default_factory=_blank)  # (N,) the expected error of the place; NaN where unknown

    def __post_init__(self) -> None:
        for name, blank in BLANKS.items():
            if len(column := getattr(self, name)) != len(self) or not len(column):
                object.__setattr__(self, name, np.full(len(self), blank))

    @classmethod
    def concatenate(cls, parts: Iterable["Tracks"]) -> "Tracks":
        """In the order given."""
        nobody = cls(np.empty(0), np.empty(0, np.int64), np.empty((0, 2)), np.empty(0), np.empty(0))
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in (nobody, *parts)), strict=True)))

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: Array | slice) -> "Tracks":
        return Tracks(*(column[rows] for column in vars(self).values()))

    def in_order(self) -> "Tracks":
        return self[np.lexsort((self.id, self.time_s))]

    def inside(self, area_m: tuple[float, float, float, float]) -> "Tracks":
        """The rows within the rectangle x0, y0, x1, y1."""
        x, y = self.xy_m.T
        return self[(x >= area_m[0]) & (y >= area_m[1]) & (x <= area_m[2]) & (y <= area_m[3])]

    def to_columns(self) -> dict[str, Array]:
        """The columns of tracks.csv."""
        places = {"x_m": self.xy_m[:, 0], "y_m": self.xy_m[:, 1]}
        motion = {"heading_deg": self.heading_deg, "speed_m_s": self.speed_m_s}
        return {"time_s": self.time_s, "id": self.id} | places | motion | {name: getattr(self, name) for name in BLANKS}

    @property
    def span_s(self) -> tuple[float, float] | None:
        """The times of the first and last rows, if there are any."""
        return (float(self.time_s[0]), float(self.time_s[-1])) if len(self) else None

    def pieces(self, start_s: float = -np.inf, end_s: float = np.inf) -> Iterator["Tracks"]:
        if len(rows := self.between(start_s, end_s)):
            yield rows

    def between(self, start_s: float, end_s: float) -> "Tracks":
        return self[(self.time_s >= start_s) & (self.time_s < end_s)]

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.to_columns())

    def to_polars(self) -> "polars.DataFrame":
        """An unknown heading is null."""
        import polars

        return polars.DataFrame(self.to_columns(), nan_to_null=True)


class TrackSource(Protocol):
    """Tracks that need not fit in memory. `Tracks` are one, and so is a finished run."""

    @property
    def span_s(self) -> tuple[float, float] | None: ...

    def pieces(self, start_s: float = -np.inf, end_s: float = np.inf) -> Iterator[Tracks]:
        """In order of time. No instant is cut in two."""
        ...

    def between(self, start_s: float, end_s: float) -> Tracks: ...


def person_colours(count: int) -> Array:
    """(count, 3) RGB bytes, for the people in the order of their ids. The hues are those of the page's CSS."""
    hue = np.radians(25 + GOLDEN_ANGLE_DEG * np.arange(count))
    oklab = np.stack([np.full(count, LIGHTNESS), CHROMA * np.cos(hue), CHROMA * np.sin(hue)])
    linear = np.clip(np.dot(RGB_FROM_CONES, np.dot(CONES_FROM_OKLAB, oklab) ** 3), 0, 1)
    return np.asarray(255 * linear.T ** (1 / 2.2)).round().astype(np.uint8)
