"""Where people are on the floor."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from birdsight.core.arrays import Array

if TYPE_CHECKING:
    import pandas
    import polars

UNIX_TIME_S = 1e8  # no recording lasts this long, so later times are dates


@dataclass(frozen=True, eq=False)
class Tracks:
    """One row per person and instant, sorted by time and then id."""

    time_s: Array  # (N,) on the reference clock
    id: Array  # (N,) integers
    xy_m: Array  # (N, 2)
    heading_deg: Array  # (N,) anticlockwise from +x; NaN where unknown
    speed_m_s: Array  # (N,)

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: Array | slice) -> "Tracks":
        return Tracks(self.time_s[rows], self.id[rows], self.xy_m[rows], self.heading_deg[rows], self.speed_m_s[rows])

    def inside(self, area_m: tuple[float, float, float, float]) -> "Tracks":
        """The rows within the rectangle x0, y0, x1, y1."""
        x, y = self.xy_m.T
        return self[(x >= area_m[0]) & (y >= area_m[1]) & (x <= area_m[2]) & (y <= area_m[3])]

    def to_columns(self) -> dict[str, Array]:
        """The columns of tracks.csv."""
        places = {"x_m": self.xy_m[:, 0], "y_m": self.xy_m[:, 1]}
        motion = {"heading_deg": self.heading_deg, "speed_m_s": self.speed_m_s}
        return {"time_s": self.time_s, "id": self.id} | places | motion

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.to_columns())

    def to_polars(self) -> "polars.DataFrame":
        """An unknown heading is null."""
        import polars

        return polars.DataFrame(self.to_columns(), nan_to_null=True)
