"""Where people are on the floor."""

from dataclasses import dataclass

from birdsight.core.arrays import Array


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
