"""The tables and heat maps of `stats`, as a page takes them. `page/figures.js` shows them, and works out nothing."""

from typing import Any

import numpy as np

from birdsight.analytics import Stats, Table
from birdsight.core import Array

KINDS = ("lines", "zones", "queues", "flows", "paths", "crowd")
MOST_ROWS = 10_000  # a longer table is left to the workbook


def describe_stats(stats: Stats) -> dict[str, Any]:
    tables = {name: table for name, table in stats.tables.items() if name.partition("_by_")[0] in KINDS}
    heat_maps = [
        {"level": each.level, "corner_m": each.corner_m, "cell_m": each.cell_m, "seconds": _listed(each.seconds)}
        for each in stats.heat_maps
    ]
    return {
        "span_s": stats.span_s,
        "tables": {
            name: _columns(table) if len(table["coverage"]) <= MOST_ROWS else None for name, table in tables.items()
        },
        "heat_maps": heat_maps,
        "staff": len(stats.staff["id"]),
    }


def describe_rows(*tables: Table) -> list[dict[str, Any]]:
    return [
        dict(zip(own, row, strict=True)) for own in map(_columns, tables) for row in zip(*own.values(), strict=True)
    ]


def _columns(table: Table) -> dict[str, Any]:
    table = table | {"coverage": np.ceil((table["coverage"] * 1000).round(9)) / 1000}  # a little is not rounded to none
    return {name: _listed(column) for name, column in table.items() if not name.endswith("_local")}


def _listed(values: Array) -> Any:
    """What is not known is None."""
    return np.ma.masked_invalid(values.round(3)).tolist() if values.dtype.kind == "f" else values.tolist()
