"""One page of plots from the tables, and the heat map as a picture."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, StringIO
from zoneinfo import ZoneInfo

import matplotlib
import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import Affine2D

from birdsight.analytics.columns import Table, length, take
from birdsight.analytics.heat import HeatMap
from birdsight.analytics.periods import DAY_S, HOUR_S
from birdsight.analytics.shapes import Shapes
from birdsight.analytics.tables import Stats
from birdsight.core import Array

MOST_SERIES = 10  # the busiest are drawn: more colours could not be told apart
MOST_DOTS, FEWEST_HOURS = 2000, 3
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


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the reader's fonts draw the names
        yield


def plots_svg(stats: Stats, creator: str) -> str:
    has_hours = length(stats.crowd_by_hour) >= FEWEST_HOURS
    wanted = {
        _footfall if has_hours else _crossings: length(stats.crossings),
        _occupancy: length(stats.visits) and length(stats.occupancy),
        _waits: has_hours and length(stats.waits),
        _coverage: length(stats.gaps) and length(stats.occupancy),
        _dwell: length(stats.visits),
        _walks: True,
    }
    panels = [panel for panel, is_wanted in wanted.items() if is_wanted]
    with _styled():
        figure = Figure(figsize=(WIDTH_IN, PANEL_IN * len(panels)))
        for index, panel in enumerate(reversed(panels)):
            box = LEFT_IN / WIDTH_IN, (index + 0.22) / len(panels), 1 - (LEFT_IN + RIGHT_IN) / WIDTH_IN
            axes = figure.add_axes((*box, 0.62 / len(panels)))
            panel(axes, stats)
            axes.set_ylim(bottom=0)
        figure.savefig(text := StringIO(), format="svg", metadata={"Creator": creator, "Date": None})
    return text.getvalue()


def _occupancy(axes: Axes, stats: Stats) -> None:
    for name in (names := _busiest(stats.zones["zone"], stats.zones["total_dwell_s"])):
        _stairs(axes, stats, take(stats.occupancy, stats.occupancy["zone"] == name), "mean_present")
    axes.set(title="Occupancy", ylabel="people")
    _over_time(axes, stats, list(map(_short, names)))


def _coverage(axes: Axes, stats: Stats) -> None:
    for name in (names := _busiest(stats.zones["zone"], stats.zones["total_dwell_s"])):
        _stairs(axes, stats, take(stats.occupancy, stats.occupancy["zone"] == name), "coverage")
    axes.set(title="Coverage", ylabel="of the time watched", ylim=(0, 1.05))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _over_time(axes, stats, list(map(_short, names)))


def _ways(stats: Stats) -> Iterator[tuple[str, str, str, str]]:
    """Each line's name, with the column, the label and the style of either direction."""
    for index, name in enumerate(_busiest(stats.lines["line"], stats.lines["crossings"])[: MOST_SERIES // 2]):
        is_door = not np.isnan(stats.lines["footfall_in"][stats.lines["line"] == name]).all()
        ways = (
            {"footfall_in": "in", "footfall_out": "out"}
            if is_door
            else {"left_to_right": "L→R", "right_to_left": "R→L"}
        )
        for (column, label), dashes in zip(ways.items(), ("-", "--"), strict=True):
            yield name, column, f"{_short(name)}, {label}", f"C{index}{dashes}"


def _footfall(axes: Axes, stats: Stats) -> None:
    for name, column, _, style in _ways(stats):
        _stairs(axes, stats, take(stats.lines_by_hour, stats.lines_by_hour["line"] == name), column, style)
    axes.set(title="Footfall", ylabel="crossings in the hour")
    _over_time(axes, stats, [label for _, _, label, _ in _ways(stats)])


def _crossings(axes: Axes, stats: Stats) -> None:
    table, labels = stats.crossings, []
    for index, name in enumerate(_busiest(stats.lines["line"], stats.lines["crossings"])[: MOST_SERIES // 2]):
        for direction, dashes, arrow in (("left_to_right", "-", "L→R"), ("right_to_left", "--", "R→L")):
            times_s = table["time_s"][(table["line"] == name) & (table["direction"] == direction)]
            times = _on_axis(stats, np.r_[stats.span_s[0], times_s, stats.span_s[1]])
            axes.plot(times, np.r_[: len(times_s) + 1, len(times_s)], dashes, color=f"C{index}", ds="steps-post")
            labels.append(f"{_short(name)}, {arrow}")
    axes.set(title="Crossings", ylabel="so far")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _over_time(axes, stats, labels)


def _waits(axes: Axes, stats: Stats) -> None:
    labels = []
    for index, name in enumerate(_busiest(stats.queues["zone"], stats.queues["joined"])[: MOST_SERIES // 2]):
        for kind, dashes in (("mean", "-"), ("longest", ":")):
            own = take(stats.queues_by_hour, stats.queues_by_hour["zone"] == name)
            _stairs(axes, stats, own, f"{kind}_wait_s", f"C{index}{dashes}")
            labels.append(f"{_short(name)}, {kind}")
    axes.set(title="Waits", ylabel="seconds")
    _over_time(axes, stats, labels)


def _dwell(axes: Axes, stats: Stats) -> None:
    names = _busiest(stats.zones["zone"], stats.zones["total_dwell_s"])
    for name in names:
        dwell_s = np.sort(np.append(0, stats.visits["dwell_s"][stats.visits["zone"] == name]))
        axes.plot(dwell_s, np.arange(len(dwell_s))[::-1], ds="steps-post")
    ranked_s = np.sort(stats.visits["dwell_s"])
    longest_s = 1.05 * ranked_s[-1 - len(ranked_s) // 1000]  # else a few would squeeze all the rest
    axes.set(title="Dwell", xlabel="seconds", ylabel="visits that last longer", xlim=(0, longest_s or None))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _legend(axes, list(map(_short, names)))


def _walks(axes: Axes, stats: Stats) -> None:
    people = take(stats.people, slice(None, None, length(stats.people) // MOST_DOTS + 1))
    axes.plot(people["distance_m"], people["mean_speed_m_s"], "o", ms=4, alpha=0.6, mew=0, clip_on=False)
    title = "Each person's walk" if length(people) == length(stats.people) else "A sample of the walks"
    axes.set(title=title, xlabel="distance (m)", ylabel="mean speed (m/s)", xlim=(0, None))


def _stairs(axes: Axes, stats: Stats, table: Table, column: str, style: str = "-") -> None:
    """A blank breaks the line."""
    times = _on_axis(stats, np.column_stack([table["from_s"], table["to_s"]]).ravel())
    axes.plot(times, np.repeat(table[column], 2), style, lw=1)


def _unit(stats: Stats) -> tuple[str, int]:
    length_s = stats.span_s[1] - stats.span_s[0]
    return ("s", 1) if length_s < 600 else ("min", 60) if length_s < 6 * HOUR_S else ("h", HOUR_S)


def _on_axis(stats: Stats, times_s: Array) -> Array:
    """Matplotlib counts dates in days since 1970."""
    return np.asarray((times_s + stats.clock.zero_s) / DAY_S if stats.clock else times_s / _unit(stats)[1])


def _over_time(axes: Axes, stats: Stats, labels: list[str]) -> None:
    if stats.clock:
        locator = AutoDateLocator(zone := ZoneInfo(stats.clock.timezone))  # type: ignore[no-untyped-call]
        formats = ["%Y", "%b", "%a %d", "%H:%M", "%H:%M", "%H:%M:%S"]
        zeros = ["", "%Y", "%a %d %b", "%a %d", "%H:%M", "%H:%M:%S"]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone, formats, None, zeros, False))  # type: ignore[no-untyped-call]
        axes.set_xlabel(f"local time ({stats.clock.timezone}) from {stats.clock.text(stats.span_s[0])}")
    else:
        axes.set_xlabel(f"time ({_unit(stats)[0]})")
    axes.margins(x=0)
    gaps = take(stats.gaps, stats.gaps["name"] == "")
    starts, ends = (_on_axis(stats, gaps[name]) for name in ("from_s", "to_s"))
    if len(starts):
        spans, upright = np.column_stack([starts, ends - starts]).tolist(), axes.get_xaxis_transform()
        axes.broken_barh(spans, (0, 1), transform=upright, color="0.92", lw=0, zorder=3)
    _legend(axes, labels + ["not recorded"] * bool(len(starts)))


def _busiest(names: Array, amounts: Array) -> list[str]:
    return [str(name) for name in names[np.argsort(-amounts, kind="stable")[:MOST_SERIES]]]


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def _legend(axes: Axes, names: list[str]) -> None:
    drawn = [*axes.lines, *axes.collections]  # given, or a name that starts with _ would be left out
    axes.legend(drawn, names, loc="upper left", bbox_to_anchor=(1.01, 1.05), labelspacing=0.3)


def heat_map_png(stats: Stats, heat: HeatMap, shapes: Shapes, floor: tuple[Array, Array] | None, creator: str) -> bytes:
    """Over a `floor`, if there is one: a picture, and the (2, 2) places of its lower corners."""
    (x0, y0), (rows, columns) = heat.corner_m, heat.seconds.shape
    extent = (x0, x0 + columns * heat.cell_m, y0, y0 + rows * heat.cell_m)
    trodden = heat.seconds[heat.seconds > 0]
    norm = PowerNorm(0.5, 0, np.percentile(trodden, 99) if len(trodden) else 1)
    with _styled():
        figure = Figure(figsize=(9, 7.5))
        axes = figure.add_axes((0.07, 0.07, 0.78, 0.86))
        if floor:
            picture, (left, right) = floor[0], floor[1] @ (1, 1j)
            laid = Affine2D().scale(abs(right - left)).rotate(np.angle(right - left)).translate(left.real, left.imag)
            axes.imshow(picture, extent=(0, 1, 0, picture.shape[0] / picture.shape[1]), transform=laid + axes.transData)
        alpha = np.sqrt(np.nan_to_num(heat.seconds) / (norm.vmax or 1)).clip(0, 0.3) * 2.8
        shown = axes.imshow(heat.seconds, "YlOrRd", norm, alpha=alpha, origin="lower", extent=extent)
        unseen = np.isnan(heat.seconds)[..., None] * (0.3, 0.4, 0.6, 0.3)
        axes.imshow(unseen, origin="lower", extent=extent, interpolation="nearest")
        for name in [name for name, level in shapes.levels.items() if level == heat.level]:
            for part in shapely.get_parts(shapes[name].boundary if shapes[name].area else shapes[name]):
                axes.plot(*shapely.get_coordinates(part).T, color="#1f4e79", lw=1)
            if len(shapes) <= 5 * MOST_SERIES:
                place = shapes[name].representative_point() if shapes[name].area else shapes[name].interpolate(0)
                axes.text(place.x, place.y, _short(name), ha="center", va="bottom", color="#1f4e79", clip_on=True)
        when = " to ".join(stats.clock.text(each) if stats.clock else f"{each:.0f} s" for each in stats.span_s)
        title = f"Where people were{f' on {heat.level}' if heat.level else ''}, {when}"
        axes.set(title=title, xlabel="x (m)" + ". Blue: no camera sees it" * bool(unseen.any()), ylabel="y (m)")
        axes.set(xlim=(extent[0] - 1, extent[1] + 1), ylim=(extent[2] - 1, extent[3] + 1))
        label = f"seconds in each cell of {heat.cell_m:g} m"
        figure.colorbar(shown, figure.add_axes((0.88, 0.2, 0.02, 0.6)), label=label, extend="max")
        figure.savefig(picture_file := BytesIO(), format="png", dpi=110, metadata={"Software": creator})
    return picture_file.getvalue()
