"""The heat map: the seconds that people spent in each cell of a grid on the floor."""

from dataclasses import dataclass

import numpy as np

from birdsight.analytics.columns import Table, ratio
from birdsight.analytics.coverage import Recording
from birdsight.core import Array

CELL_M, MOST_CELLS = 0.25, 200  # along a side. A larger map gets cells of twice the size, or four times
PARTS = 4  # of a second, in which a walker crosses about one cell


@dataclass(frozen=True, eq=False)
class HeatMap:
    level: str
    corner_m: tuple[float, float]  # the lower left
    cell_m: float
    seconds: Array  # (rows along y, columns along x); NaN where no camera saw the floor
    watched_s: Array  # for how long a camera did

    @classmethod
    def over(cls, level: str, corners_m: Array) -> "HeatMap":
        cell_m = CELL_M * 2 ** np.ceil(np.log2(max(np.ptp(corners_m, axis=0).max() / CELL_M / MOST_CELLS, 1)))
        low, high = np.floor(corners_m / cell_m)
        seconds, watched_s = np.zeros((2, *(high - low + 1).astype(int)[::-1]))
        return cls(level, (float(low[0] * cell_m), float(low[1] * cell_m)), float(cell_m), seconds, watched_s)

    @property
    def centres_m(self) -> tuple[Array, Array]:
        """The x of each column, and the y of each row."""
        x_m, y_m = (
            at + self.cell_m * (np.arange(n) + 0.5)
            for at, n in zip(self.corner_m, self.seconds.shape[::-1], strict=True)
        )
        return x_m, y_m

    def add(self, place_m: Array, velocity_m_s: Array) -> None:
        """One second round each, spread along its way."""
        along_m = np.ravel(place_m + velocity_m_s * ((np.arange(PARTS) + 0.5) / PARTS - 0.5)[:, None])
        cells, (rows, columns) = (along_m - complex(*self.corner_m)) / self.cell_m, self.seconds.shape
        index = cells.imag.astype(int).clip(0, rows - 1) * columns + cells.real.astype(int).clip(0, columns - 1)
        self.seconds[:] += np.bincount(index, minlength=rows * columns).reshape(rows, columns) / PARTS

    def finish(self, recording: Recording) -> None:
        xy_m = np.dstack(np.meshgrid(*self.centres_m)).reshape(-1, 2)
        self.watched_s[:] = recording.seconds_in_sight(xy_m, self.level).reshape(self.seconds.shape)
        self.seconds[(self.watched_s == 0) & (self.seconds == 0)] = np.nan

    def table(self, length_s: float) -> Table:
        x_m, y_m = (each.ravel() for each in np.meshgrid(*self.centres_m))
        seconds, watched_s = self.seconds.ravel(), self.watched_s.ravel()
        figures = {"seconds": seconds, "density_per_m2": ratio(seconds, watched_s * self.cell_m**2)}
        figures["coverage"] = ratio(watched_s, np.array(length_s))
        return {"level": np.full(len(x_m), self.level), "x_m": x_m, "y_m": y_m} | figures
