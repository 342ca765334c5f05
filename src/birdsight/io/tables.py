"""Reading CSV and Parquet tables through DuckDB, with nothing left to its guesses."""

import csv
import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np

from birdsight.core import Array, InputError
from birdsight.io.database import GUARDED_FORMULA, connect, is_parquet, literal
from birdsight.io.files import PathLike, existing_file, read_text
from birdsight.io.header import LONGEST_HEADER, Header, find_header
from birdsight.io.limits import FARTHEST_PLACE_M, LATEST_TIME_S, LONGEST_NAME
from birdsight.io.names import plain_name, tidy_name
from birdsight.io.numbers import BLANK, number_expressions
from birdsight.io.times import are_spreadsheet_days, clock_expression

HALF_DAY_S = 12 * 3600
ROUNDED_UNIX_TIME = r"\d([.,]\d{1,8})?[eE]\+0?9"  # what a spreadsheet shows of one, and then saves


class Table:
    """A file's rows. Every method gives them in the file's order, or an error that names the line."""

    def __init__(self, path: Path, database: duckdb.DuckDBPyConnection, names: Sequence[str], header: Header | None):
        self.path, self.names, self._database, self._header = path, tuple(names), database, header
        self._types = [str(kind) for kind in database.table("cells").types]

    def numbers(self, names: Sequence[str], required: Sequence[str] = ()) -> dict[str, Array]:
        """Columns as floats, with NaN for a blank."""
        cells = {name: self._cell(name) for name in names}
        texts = {cells[name]: name for name in names if self._types[self.names.index(name)] == "VARCHAR"}
        spelled = number_expressions(self._database, texts, self._header.delimiter if self._header else ",", self.path)
        if cells.get("time_s") in spelled:
            clock = clock_expression(self._database, cells["time_s"], self.path)
            spelled[cells["time_s"]] = f"coalesce({spelled[cells['time_s']]}, {clock})"
        elif "time_s" in cells and self._types[self.names.index("time_s")].startswith(("TIME", "INTERVAL")):
            spelled[cells["time_s"]] = f"epoch({cells['time_s']})"
        # Infinity stands for a cell that is neither blank nor a number.
        selected = [
            f"coalesce({spelled[cell]}, CASE WHEN {BLANK.format(cell)} THEN 'nan' ELSE 'inf' END::DOUBLE) AS {cell}"
            if cell in spelled
            else f"coalesce({cell}::DOUBLE, 'nan') AS {cell}"
            for cell in cells.values()
        ]
        found = self._fetch(", ".join(selected))
        for name, cell in cells.items():
            self.refuse(np.isinf(found[cell]), f"{name} is not a number", name)
            if name != "time_s":
                self.refuse(np.abs(found[cell]) > FARTHEST_PLACE_M, f"{name} is past {FARTHEST_PLACE_M:,.0f}", name)
            if name in required:
                self.refuse(np.isnan(found[cell]), f"{name} is empty")
        if "time_s" in cells:
            self._check_times(found[cells["time_s"]], cells["time_s"] in texts)
        return {name: found[cell] for name, cell in cells.items()}

    def text(self, name: str) -> Array:
        cells = self._texts(name).tolist()
        tidy = {cell: GUARDED_FORMULA.sub("", tidy_name(cell)) for cell in set(cells)}
        if max(map(len, tidy), default=0) > LONGEST_NAME:
            self.refuse(np.array([len(cell) > LONGEST_NAME for cell in cells]), f"{name} is too long", name)
        return np.array([tidy[cell] for cell in cells], str)

    def counts(self, name: str) -> Array | None:
        """The column as integers, if every cell is plain digits."""
        cell = f"{self._cell(name)}::VARCHAR"
        found = self._fetch(
            f"CASE WHEN regexp_full_match({cell}, '[0-9]{{1,15}}') THEN {cell}::BIGINT ELSE -1 END AS n"
        )
        return found["n"] if (found["n"] >= 0).all() else None

    def vectors(self, name: str) -> Array | None:
        """(N, D) from a column of lists, or from the columns name_0, name_1 and so on."""
        if name not in self.names or self._header:
            parts = [column for column in self.names if re.fullmatch(rf"{name}_\d+", column)]
            parts.sort(key=lambda column: int(column.rpartition("_")[2]))
            return np.stack(list(self.numbers(parts).values()), axis=1, dtype=np.float32) if parts else None
        lengths = self._fetch(f"coalesce(len({self._cell(name)}), 0) AS n")["n"]
        width = int(lengths.max(initial=0))
        self.refuse((lengths != 0) & (lengths != width), f"{name} has fewer than {width} numbers")
        flat = self._fetch(f"unnest({self._cell(name)}::FLOAT[]) AS flat")["flat"]
        vectors = np.full((len(lengths), width), np.nan, np.float32)
        vectors[lengths > 0] = np.ma.filled(flat, np.nan).reshape(-1, max(width, 1))
        return vectors if width else None

    def metadata(self) -> dict[str, str]:
        if self._header:
            return {}
        query = "SELECT key, value FROM parquet_kv_metadata(?)"
        pairs = self._database.execute(query, [_unglobbed(self.path)]).fetchall()
        return {key.decode(errors="replace"): value.decode(errors="replace") for key, value in pairs}

    def refuse(self, wrong: Array, cause: str, quoting: str | None = None) -> None:
        """Raises for the first row of an (N,) mask, if there is one."""
        if not wrong.any():
            return
        row, others = int(wrong.argmax()), int(wrong.sum()) - 1
        place = f"line {self._line(self._header, row)}" if self._header else f"row {row + 1}"
        value = f": {tidy_name(self._texts(quoting)[row])[:40]!r}" if quoting else ""
        raise InputError(f"{self.path}, {place}{f' and {others} more' if others else ''}: {cause}{value}.")

    def _check_times(self, time_s: Array, is_text: bool) -> None:
        self.refuse(abs(time_s) > LATEST_TIME_S, "time_s must be in seconds, and this is in a smaller unit", "time_s")
        distinct = np.unique(time_s) if is_text else time_s[:0]
        if are_spreadsheet_days(distinct):
            self.refuse(time_s > 0, "time_s is a spreadsheet's count of days. Save it as dates and times", "time_s")
        if is_text and (time_s >= 1e9).any():
            rounded = self._fetch(
                f"regexp_full_match(coalesce({self._cell('time_s')}, ''), '{ROUNDED_UNIX_TIME}') AS r"
            )
            if rounded["r"].all():
                self.refuse(rounded["r"], "a spreadsheet has rounded time_s. Save it with all its digits", "time_s")
        if np.diff(distinct).max(initial=0) > HALF_DAY_S:
            undated = np.isin(np.char.find(self.text("time_s"), ":"), (1, 2))
            self.refuse(undated, "times of day cross midnight, so add their dates")

    def _line(self, header: Header, row: int) -> int:
        starts = (line[:LONGEST_HEADER] for line in read_text(self.path).splitlines()[header.line :])  # csv has a limit
        lines = csv.reader(starts, delimiter=header.delimiter)
        numbers = (lines.line_num for cells in lines if header.is_data(cells))
        return header.line + next(islice(numbers, row, None), lines.line_num)

    def _cell(self, name: str) -> str:
        if self.names.count(name) > 1:
            raise InputError(f"{self.path} has more than one column named {name}.")
        return f"c{self.names.index(name)}"

    def _texts(self, name: str) -> Array:
        return self._fetch(f"coalesce({self._cell(name)}::VARCHAR, '') AS text")["text"]

    def _fetch(self, selection: str) -> dict[str, Array]:
        return self._database.sql(f"SELECT {selection} FROM cells").fetchnumpy()


@contextmanager
def open_table(path: PathLike, needed: Sequence[str]) -> Iterator[Table]:
    path = existing_file(path)
    with connect() as database:
        try:
            table = _parquet_table(path, database) if is_parquet(path) else _text_table(path, database, needed)
            if missing := [name for name in needed if name not in table.names]:
                raise InputError(f"{path} has no column {', '.join(missing)}. It needs {', '.join(needed)}.")
            yield table
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error)) from error
        except duckdb.Error as error:
            raise InputError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from error


def column_names(path: PathLike, needed: Sequence[str]) -> tuple[str, ...]:
    if not is_parquet(path):
        return find_header(read_text(path), needed, Path(path))[0].names
    with open_table(path, needed) as table:
        return table.names


def _parquet_table(path: Path, database: duckdb.DuckDBPyConnection) -> Table:
    source = f"read_parquet({literal(_unglobbed(path))}, hive_partitioning = false)"
    names = database.sql(f"FROM {source}").columns
    database.execute(f"CREATE VIEW cells({', '.join(f'c{i}' for i in range(len(names)))}) AS FROM {source}")
    return Table(path, database, [plain_name(name) for name in names], None)


def _text_table(path: Path, database: duckdb.DuckDBPyConnection, needed: Sequence[str]) -> Table:
    header, body = find_header(read_text(path), needed, path)
    # One column more than the header has catches rows with too many cells.
    cells = [f"c{i}" for i in range(len(header.names) + 1)]
    with TemporaryDirectory() as folder:
        plain = Path(folder, "rows.csv")
        plain.write_text(body, encoding="utf-8", newline="\n")
        database.execute(
            f"""CREATE TABLE cells AS FROM read_csv(?, auto_detect = false, header = false, delim = ?, quote = '"',
            escape = '"', columns = ?, null_padding = true, strict_mode = false, parallel = false)
            WHERE {header.is_data_sql()}""",
            [_unglobbed(plain), header.delimiter, dict.fromkeys(cells, "VARCHAR")],
        )
    table = Table(path, database, header.names, header)
    spilled = table._fetch(f"NOT ({BLANK.format(cells[-1])}) AS spilled")["spilled"]
    table.refuse(spilled, "there are more cells than the header names")
    return table


def _unglobbed(path: Path) -> str:
    return glob.escape(str(path.absolute()))
