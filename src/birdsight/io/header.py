"""Where a text table starts, and which of its lines are data."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from birdsight.core import InputError
from birdsight.io.names import plain_name

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 200
LONGEST_HEADER = 100_000
COMMENT_STARTS = ("#", "```")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    delimiter: str
    line: int  # its last, counted from 1
    key: int  # a column whose name cannot be one of its values

    # The two forms of one rule: blank lines, comments and the header's repeats are not data.
    def is_data(self, cells: Sequence[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        comment = len(filled) == 1 and cells[0].startswith(COMMENT_STARTS)
        repeat = len(cells) > self.key and cells[self.key].strip().lower() == self.names[self.key]
        return bool(filled) and not comment and not repeat

    def is_data_sql(self) -> str:
        rest = " OR ".join(f"trim(c{i}) <> ''" for i in range(1, len(self.names) + 1))
        repeat = f"lower(trim(c{self.key})) IS NOT DISTINCT FROM '{self.names[self.key]}'"
        comment = " OR ".join(f"starts_with(c0, '{start}')" for start in COMMENT_STARTS)
        return f"({rest} OR (trim(c0) <> '' AND NOT ({comment}))) AND NOT ({repeat})"


def find_header(text: str, needed: Sequence[str], path: Path) -> tuple[Header, str]:
    """The first line that names the needed columns, and the text after it."""
    lines = (text.replace("\r\n", "\n").replace("\r", "\n") + "\n").split("\n", MOST_TITLE_LINES)
    nearest: set[str] = set()
    for number, line in enumerate(lines[:-1], start=1):
        for delimiter in DELIMITERS:
            names = _plain_cells(line, delimiter)
            if set(needed) <= set(names):
                last = number + _are_units(_plain_cells(lines[number], delimiter), names)
                return Header(names, delimiter, last, names.index(needed[0])), "\n".join(lines[last:])
            nearest = max(nearest, set(names) & set(needed), key=len)
    missing = ", ".join(name for name in needed if name not in nearest)
    cause = f"has no column {missing}" if nearest else "has no line that names its columns"
    raise InputError(f"{path} {cause}. It needs {', '.join(needed)}.")


def _plain_cells(line: str, delimiter: str) -> tuple[str, ...]:
    cells = next(csv.reader([line[:LONGEST_HEADER].partition("\n")[0]], delimiter=delimiter, skipinitialspace=True), [])
    return tuple(plain_name(cell) for cell in cells)


def _are_units(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Only the units that the names give: a row that says cm under x_m stays, and is refused."""
    fitting = (cell in ("", "px", "deg") or name.endswith(f"_{cell}") for cell, name in zip(cells, names, strict=False))
    return len(cells) >= len(names) and all(fitting)
