"""Where a text table starts, and which of its lines are data."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from birdsight.core import InputError

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 200
LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    delimiter: str
    line: int  # counted from 1
    key: int  # a column whose name cannot be one of its values

    # The two forms of one rule: blank lines, comments and the header's repeats are not data.
    def is_data(self, cells: Sequence[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        comment = len(filled) == 1 and cells[0].startswith("#")
        repeat = len(cells) > self.key and cells[self.key].strip().lower() == self.names[self.key]
        return bool(filled) and not comment and not repeat

    def is_data_sql(self) -> str:
        rest = " OR ".join(f"trim(c{i}) <> ''" for i in range(1, len(self.names) + 1))
        repeat = f"lower(trim(c{self.key})) IS NOT DISTINCT FROM '{self.names[self.key]}'"
        return f"({rest} OR (trim(c0) <> '' AND NOT starts_with(c0, '#'))) AND NOT ({repeat})"


def plain_name(name: str) -> str:
    """'Time (s)' and 'time_s' are the same column."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def find_header(text: str, needed: Sequence[str], path: Path) -> tuple[Header, str]:
    """The first line that names the needed columns, and the text after it."""
    lines = (text.replace("\r\n", "\n").replace("\r", "\n") + "\n").split("\n", MOST_TITLE_LINES)
    nearest: set[str] = set()
    for number, line in enumerate(lines[:-1], start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True), [])
            names = tuple(plain_name(cell) for cell in cells)
            if set(needed) <= set(names):
                return Header(names, delimiter, number, names.index(needed[0])), "\n".join(lines[number:])
            nearest = max(nearest, set(names) & set(needed), key=len)
    missing = ", ".join(name for name in needed if name not in nearest)
    cause = f"has no column {missing}" if nearest else "has no line that names its columns"
    raise InputError(f"{path} {cause}. It needs {', '.join(needed)}.")
