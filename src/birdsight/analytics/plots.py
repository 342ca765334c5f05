"""One page of plots from the tables."""

import warnings
from io import StringIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from birdsight.analytics.tables import Stats
from birdsight.core import UNIX_TIME_S, Array

MOST_SERIES = 10  # the busiest are drawn: more colours could not be told apart
LONGEST_NAME = 24  # characters that fit in the legend
STYLE = {
    "svg.fonttype": "none",  # names stay text, in any script
    "svg.hashsalt": "birdsight",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "legend.frameon": False,
}
PANEL_IN, LEFT_IN, RIGHT_IN, WIDTH_IN = 2.6, 0.8, 2.6, 10.0  # inches


def plots_svg(stats: Stats, creator: str) -> str:
    panels = [_occupancy, _dwell] * bool(len(stats.visits["id"])) + [_crossings] * bool(len(stats.crossings["id"]))
    panels.append(_walks)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the reader's fonts draw the names
        figure = Figure(figsize=(WIDTH_IN, PANEL_IN * len(panels)))
        for index, panel in enumerate(reversed(panels)):
            box = LEFT_IN / WIDTH_IN, (index + 0.22) / len(panels), 1 - (LEFT_IN + RIGHT_IN) / WIDTH_IN
            axes = figure.add_axes((*box, 0.62 / len(panels)))
            panel(axes, stats)
            axes.set_ylim(bottom=0)
        figure.savefig(text := StringIO(), format="svg", metadata={"Creator": creator, "Date": None})
    return text.getvalue()


def _occupancy(axes: Axes, stats: Stats) -> None:
    table, names = stats.occupancy, _busiest(stats.zones["zone"], stats.zones["total_dwell_s"])
    for name in names:
        own = table["zone"] == name
        edges = _time_axis(axes, stats, np.append(table["from_s"][own], table["to_s"][own][-1:]))
        axes.plot(edges, np.append(table["mean_present"][own], table["mean_present"][own][-1:]), ds="steps-post", lw=1)
    axes.set(title="Occupancy", ylabel="people")
    _legend(axes, names)


def _dwell(axes: Axes, stats: Stats) -> None:
    names = _busiest(stats.zones["zone"], stats.zones["total_dwell_s"])
    for name in names:
        dwell_s = np.sort(np.append(0, stats.visits["dwell_s"][stats.visits["zone"] == name]))
        axes.plot(dwell_s, np.arange(len(dwell_s))[::-1], ds="steps-post")
    axes.set(title="Dwell", xlabel="seconds", ylabel="visits that last longer", xlim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _legend(axes, names)


def _crossings(axes: Axes, stats: Stats) -> None:
    table, labels = stats.crossings, []
    for index, name in enumerate(_busiest(stats.lines["line"], stats.lines["crossings"])[: MOST_SERIES // 2]):
        for direction, dashes, arrow in (("left_to_right", "-", "L→R"), ("right_to_left", "--", "R→L")):
            times_s = table["time_s"][(table["line"] == name) & (table["direction"] == direction)]
            times = _time_axis(axes, stats, np.r_[stats.people["first_s"].min(), times_s, stats.people["last_s"].max()])
            axes.plot(times, np.r_[: len(times_s) + 1, len(times_s)], dashes, color=f"C{index}", ds="steps-post")
            labels.append(f"{arrow} {name}")
    axes.set(title="Crossings", ylabel="so far")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _legend(axes, labels)


def _walks(axes: Axes, stats: Stats) -> None:
    axes.plot(stats.people["distance_m"], stats.people["mean_speed_m_s"], "o", ms=4, alpha=0.6, mew=0, clip_on=False)
    axes.set(title="Each person's walk", xlabel="distance (m)", ylabel="mean speed (m/s)", xlim=(0, None))


def _time_axis(axes: Axes, stats: Stats, times_s: Array) -> Array:
    start_s, end_s = stats.people["first_s"].min(), stats.people["last_s"].max()
    unit, unit_s = ("s", 1) if end_s - start_s < 600 else ("min", 60) if end_s - start_s < 6 * 3600 else ("h", 3600)
    zero_s = start_s if start_s > UNIX_TIME_S else 0.0
    axes.set_xlabel(f"time ({unit})" + (f" from {np.datetime64(int(zero_s), 's')} UTC" if zero_s else ""))
    axes.margins(x=0)
    return np.asarray((times_s - zero_s) / unit_s)


def _busiest(names: Array, amounts: Array) -> list[str]:
    return [str(name) for name in names[np.argsort(-amounts, kind="stable")[:MOST_SERIES]]]


def _legend(axes: Axes, names: list[str]) -> None:
    short = [name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…" for name in names]
    axes.legend(axes.lines, short, loc="upper left", bbox_to_anchor=(1.01, 1.05), labelspacing=0.3)
