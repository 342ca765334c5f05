"""Tables as one Excel workbook. Each cell is written as its own type, so that no text can become a formula."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from birdsight.core import Array
from birdsight.io.files import SIGNATURE

MOST_ROWS = 30_000  # a sheet holds a million, but those take minutes to write
EXCEL_EPOCH, DAY = np.datetime64("1899-12-30"), np.timedelta64(86400, "s")
WIDEST = 60  # characters of a column


def write_workbook(
    tables: Mapping[str, Mapping[str, Array]],
    grids: Mapping[str, tuple[Array, Array, Array]],
    notes: Sequence[tuple[str, str]],
    path: Path,
) -> None:
    """A first sheet of `notes`, one for each table, and one for each grid: its x, its y and its (y, x) values."""
    long = {name for name, table in tables.items() if len(next(iter(table.values()))) > MOST_ROWS}
    notes = [*notes, *((name, f"Over {MOST_ROWS:,} rows, so it is only in {name}.csv.") for name in sorted(long))]
    book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent})
    book.set_properties({"comments": SIGNATURE, "created": datetime(2000, 1, 1)})  # the same figures, the same file
    styles = {"bold": {"bold": True}, "date": {"num_format": "yyyy-mm-dd hh:mm:ss"}, "share": {"num_format": "0.0%"}}
    formats = {name: book.add_format(style) for name, style in styles.items()}
    about = book.add_worksheet("about")
    about.set_column(0, 0, 18)
    for row, (name, text) in enumerate(notes):
        about.write_string(row, 0, name, formats["bold"])
        about.write_string(row, 1, text)
    for name, table in tables.items():
        if name not in long:
            _table(book.add_worksheet(name), table, formats)
    for name, grid in grids.items():
        _grid(book.add_worksheet(name), *grid, formats["bold"])
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from error
    with ZipFile(path, "a") as archive:  # the rest is compressed. A spreadsheet drops this, so an edited one is kept
        archive.comment = SIGNATURE.encode()


def _table(sheet: Any, table: Mapping[str, Array], formats: Mapping[str, Any]) -> None:
    columns: list[tuple[int, Callable[..., int], Any]] = []
    cells = []
    for index, (name, column) in enumerate(table.items()):
        is_text, is_date = column.dtype.kind == "U", column.dtype.kind == "M"
        style = formats["date"] if is_date else formats["share"] if name.startswith(("share", "coverage")) else None
        columns.append((index, sheet.write_string if is_text else sheet.write_number, style))
        cells.append(((column - EXCEL_EPOCH) / DAY if is_date else column).tolist())
        longest = np.strings.str_len(column).max(initial=0) if is_text else 19 if is_date else 14 * (column > 1e8).any()
        sheet.set_column(index, index, min(max(len(name) + 4, int(longest) + 1), WIDEST))
        sheet.write_string(0, index, name, formats["bold"])
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(cells[0]), len(cells) - 1)
    for row, values in enumerate(zip(*cells, strict=True), start=1):
        for (index, write, style), value in zip(columns, values, strict=True):
            if value == value and value != "":  # a blank is no cell
                write(row, index, value, style)


def _grid(sheet: Any, x: Array, y: Array, values: Array, bold: Any) -> None:
    """With y up, as on the map."""
    sheet.set_column(0, len(x), 7)
    sheet.write_row(0, 0, ["y \\ x", *x.tolist()], bold)
    for row, (at, own) in enumerate(zip(y[::-1].tolist(), values[::-1], strict=True), start=1):
        sheet.write_number(row, 0, at, bold)
        sheet.write_row(row, 1, [None if np.isnan(value) else value for value in own.tolist()])
    scale = {"type": "2_color_scale", "min_color": "#FFFFFF", "max_color": "#E6550D"}
    sheet.conditional_format(1, 1, len(y), len(x), scale | {"max_type": "percentile", "max_value": 98})
    sheet.freeze_panes(1, 1)
