"""Pins, zones and lines on the terminal."""

from collections.abc import Mapping

import numpy as np

from birdsight.analytics import Stats
from birdsight.analytics.pins import Pinning
from birdsight.cli.printing import console, new_table, say
from birdsight.core import Array

ZONE_HEADINGS = {"zone": "zone", "visits": "visits", "people": "people", "total_dwell_s": "total dwell s"}
ZONE_HEADINGS |= {"median_dwell_s": "median dwell s", "most_present": "most at once"}


def show_pinning(pinning: Pinning) -> None:
    if len(pinning.names) > 2:
        _show({"point": np.array(pinning.names), "error m": pinning.errors_m}, 2)
        say(f"The error left is {pinning.error_m:.2f} m (root mean square).")
    else:
        say("The error left is 0 m, as two points always fit. A third would show how right they are.")
    say(f"The map is turned by {np.angle(pinning.move.turn, deg=True):z.1f}° and scaled by {pinning.scale:.3f}.")


def show_stats(stats: Stats) -> None:
    _show({heading: stats.zones[name] for name, heading in ZONE_HEADINGS.items()}, 1)
    _show({name.replace("_", " "): column for name, column in stats.lines.items()}, 1)
    if not len(stats.zones["zone"]) and not len(stats.lines["line"]):
        say("There are no zones or lines. Draw them in `birdsight view`, or give --zones.")
    people, distance_m, seen_s = len(stats.people["id"]), stats.people["distance_m"].sum(), stats.people["seen_s"].sum()
    pace = f", at {distance_m / seen_s:.2f} m/s on average" if seen_s else ""
    say(f"{people} {'person' if people == 1 else 'people'} walked {distance_m:,.0f} m{pace}.")


def _show(columns: Mapping[str, Array], decimals: int) -> None:
    shown = new_table(*columns, texts=1)
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        cells = (f"{cell:.{decimals}f}".replace("nan", "") if isinstance(cell, float) else str(cell) for cell in row)
        shown.add_row(*cells)
    if shown.rows:
        console().print(shown)
