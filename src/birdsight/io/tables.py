"""CSV and Parquet tables, read and written through DuckDB.

DuckDB's sniffer misreads silently, so nothing is left to it. A text table starts at the first line that names the
needed columns. All its cells are read as text and then cast: numbers with a decimal point or comma, perhaps in
groups of three, and times as loggers and spreadsheets spell them. Whatever could be read in two ways is
refused, with its line.
"""

import csv
import errno
import glob
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np

from birdsight.core import Array, Clock, InputError
from birdsight.io.files import HEAD_BYTES, PathLike, atomic_file, existing_file, head, read_text
from birdsight.io.names import FARTHEST_PLACE_M, LATEST_TIME_S, LONGEST_NAME, plain_name, tidy_name

# A spreadsheet would run text that starts so; a leading apostrophe keeps it text.
FORMULA, GUARDED_FORMULA = re.compile(r"^(?='*[-=+@])"), re.compile(r"^'(?='*[-=+@])")

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 200  # above the header
LONGEST_HEADER = 100_000  # characters; the csv module refuses cells of more than 131,072
COMMENT_STARTS = ("#", "```")

BLANK = "coalesce(lower(trim({}::VARCHAR)), '') IN ('', 'na', 'n/a', '#n/a', 'null', 'none', '-')"
# Commas, and points, that can only be decimal marks: they do not stand between groups of three digits.
DECIMAL_MARK = r"^[-+]?(\d*{0}(\d{{1,2}}|\d{{4,}}|\d+[eE].*)|(0?|\d{{4,}}|.*{1}\d{{3}}){0}\d{{3}})$"
UNITS = {"_m_s": "m/s", "_s": "s", "_m": "m", "_deg": "deg|°", "itude": "°", "_px": "px"}  # by a column name's end
ODD_SIGNS = "'−０１２３４５６７８９．－', '-0123456789.-'"

# Seconds since midnight for 14:05:09.25, and since 1970 for an ISO date and time, which is UTC unless it has an offset.
CLOCK_TIME = r"""CASE
    WHEN regexp_full_match(trim({0}), '\d\d?:\d\d:\d\d([.,]\d+)?') THEN epoch(TRY_CAST(replace({0}, ',', '.') AS TIME))
    WHEN regexp_full_match(trim({0}), '\d{{4}}-\d\d-\d\d[ T][\d:.]{{8,}}') THEN epoch(TRY_CAST({0} AS TIMESTAMP))
    WHEN regexp_matches({0}, '\d{{4}}-\d\d-\d\d[ T][\d:.]{{8,}}[-+Z]') THEN epoch(TRY_CAST({0} AS TIMESTAMPTZ))
END"""
LOCAL_DATE = r"^\s*(\d{4}/\d\d?/\d\d?|\d\d?[-./ ]\w{1,3}[-./ ]\d{4}) \d\d?:\d\d:\d\d"
NO_OFFSET = r"\d{4}.*[ T]\d\d?:\d\d:[\d.,]+\s*([AaPp][Mm]\s*)?$"
DAYS = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%Y")
HOURS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M:%S %p")
SPREADSHEET_DAYS = (36_526, 73_050)  # its numbers for the years 2000 to 2099
SHORTEST_STEP_S = 1e-3  # no camera that watches people is quicker

HALF_DAY_S = 12 * 3600
ROUNDED_UNIX_TIME = r"\d([.,]\d{1,8})?[eE]\+0?9"  # what a spreadsheet shows of one, and then saves

BLOCK_S = 6 * 3600  # of a long table, summed up at once
COUNTS = ("id", "cameras")  # written as whole numbers, though NaN may stand for a blank
WIDE_ROWS = 8192  # of a table with vectors, converted at once: as float32, all would be twice the size of the data


def _connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    return database.execute("SET enable_progress_bar = false")


def is_parquet(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".parquet"


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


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


def number_expressions(
    database: duckdb.DuckDBPyConnection, cells: Mapping[str, str], delimiter: str, path: Path
) -> dict[str, str]:
    """SQL that gives the numbers of each text column, or NULL. `cells` has the columns' names in the file.

    One spelling must hold for the whole table.
    """

    def applied(sql: str, cell: str) -> str:
        unit = next((unit for end, unit in UNITS.items() if cells[cell].endswith(end)), "")
        return sql.replace("CELL", cell).replace("UNIT", unit)

    def anywhere(condition: str) -> bool:
        found = " OR ".join(f"({applied(condition, cell)})" for cell in cells)
        return bool(cells) and bool(database.sql(f"SELECT 1 FROM cells WHERE {found} LIMIT 1").fetchall())

    if not anywhere("CELL IS NOT NULL AND TRY_CAST(CELL AS DOUBLE) IS NULL"):
        return {cell: f"TRY_CAST({cell} AS DOUBLE)" for cell in cells}
    tidy = f"translate(regexp_replace(CELL, '[\\s\\p{{Z}}\\p{{Cf}}''’\"]|(UNIT)\\s*$', '', 'g'), {ODD_SIGNS})"
    commas = anywhere(f"regexp_matches({tidy}, '{DECIMAL_MARK.format(',', '[.]')}')")
    points = anywhere(f"regexp_matches({tidy}, '{DECIMAL_MARK.format('[.]', ',')}')")
    if not commas and not points and delimiter != ";" and anywhere(r"regexp_matches(CELL, '\d,\d')"):
        raise InputError(f"{path} has numbers like 1,234, which can be read in two ways. Save them with no commas.")
    mark, group = (",", ".") if not points and (commas or anywhere("contains(CELL, ',')")) else (".", ",")
    grouped = f"regexp_matches({tidy}, '^[-+]?[1-9]\\d{{0,2}}([{group}]\\d{{3}})+([{mark}]\\d*)?$')"
    number = (
        f"CASE WHEN NOT contains({tidy}, '{group}') OR {grouped} "
        f"THEN TRY_CAST(replace(replace({tidy}, '{group}', ''), '{mark}', '.') AS DOUBLE) END"
    )
    return {cell: applied(number, cell) for cell in cells}


def clock_expression(database: duckdb.DuckDBPyConnection, cell: str, path: Path) -> str:
    """SQL that gives a text column's clock times and dates as seconds, or NULL. One order holds for all its dates."""
    dated = f"FROM cells WHERE regexp_matches({cell}, '{LOCAL_DATE}')"
    if not database.sql(f"{dated} LIMIT 1").fetchall():
        return CLOCK_TIME.format(cell)
    readings = [f"epoch(try_strptime(trim({cell}), {[f'{day} {hour}' for hour in HOURS]}))" for day in DAYS]
    fitting = [each for each in readings if not database.sql(f"{dated} AND {each} IS NULL LIMIT 1").fetchall()]
    disputed = f"SELECT {cell} {dated} AND {' <> '.join(fitting)} LIMIT 1"
    for (date,) in database.sql(disputed).fetchall() if len(fitting) > 1 else ():
        raise InputError(f"{path}: in {date}, either the day or the month may be first. Write dates as 2024-05-31.")
    return f"coalesce({', '.join([*fitting[:1], CLOCK_TIME.format(cell)])})"


def are_spreadsheet_days(times: Array) -> bool:
    """Whether sorted, distinct times are dates that a spreadsheet saved as numbers, and so are no seconds."""
    if len(times) < 2 or times[0] < SPREADSHEET_DAYS[0] or times[-1] > SPREADSHEET_DAYS[1]:
        return False
    milliseconds = times * 86_400_000  # a spreadsheet keeps whole ones
    return bool(np.diff(times).min() < SHORTEST_STEP_S / 2 and np.abs(milliseconds - milliseconds.round()).max() < 0.02)


class Table:
    """A file's rows. Every method gives them in the file's order, or an error that names the line."""

    timezone: str | None = None
    span_s: tuple[float, float] | None = None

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
            if self.timezone:
                found[cells["time_s"]] = self._from_local(found[cells["time_s"]], Clock(self.timezone))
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
        # As columns: unnested, DuckDB holds twenty times their size.
        numbers = [f"coalesce({self._cell(name)}[{i + 1}]::FLOAT, 'nan') AS n{i}" for i in range(width)]
        return np.stack(list(self._fetch(", ".join(numbers)).values()), axis=1) if width else None

    def blobs(self, name: str) -> Array | None:
        """(N,) objects: bytes, all of one length or else empty. Only Parquet has them."""
        if name not in self.names or self._header:
            return None
        cells = self._database.sql(f"SELECT {self._cell(name)} FROM cells").fetchall()
        blobs = np.array([cell if isinstance(cell, bytes) else b"" for (cell,) in cells], object)
        lengths = np.fromiter(map(len, blobs), np.int64)
        self.refuse((lengths != 0) & (lengths != lengths.max(initial=0)), f"{name} is too short")
        return blobs

    def __len__(self) -> int:
        return int(self._fetch("count(*) AS n")["n"][0])

    def can_seek(self) -> bool:
        """Whether a stretch can be read by itself: it is Parquet, and each row's time is a plain number."""
        if self._header or self._types[self.names.index("time_s")] not in ("DOUBLE", "BIGINT", "INTEGER"):
            return False
        usable = f"coalesce(abs({self._cell('time_s')}) <= {LATEST_TIME_S}, false)"
        return bool(self._fetch(f"coalesce(bool_and({usable}), true) AS ok")["ok"][0])

    def has_blanks(self, name: str) -> bool:
        return bool(
            self._database.sql(
                f"FROM cells WHERE coalesce(isnan(TRY_CAST({self._cell(name)} AS DOUBLE)), true) LIMIT 1"
            ).fetchall()
        )

    def time_bins(self, step_s: float, by: str | None = None, counted: str = "time_s") -> Iterator[tuple[str, Array]]:
        """Of a table that `can_seek`: values of `by`, with (B, 4) first and last times, rows, and numbers in `counted`.

        They come in order of time, for some hours at once.
        """
        time_s, key = self._cell("time_s"), f"coalesce({self._cell(by)}::VARCHAR, '')" if by else "''"
        listed = ", ".join(f"list({name} ORDER BY first_s) AS {name}" for name in ("first_s", "last_s", "n", "numbers"))
        for block in np.sort(self._fetch(f"DISTINCT floor({time_s} / {BLOCK_S}) AS block")["block"]).tolist():
            found = self._database.sql(
                f"""SELECT key, {listed} FROM (
                    SELECT {key} AS key, min({time_s}) AS first_s, max({time_s}) AS last_s, count(*) AS n,
                    count(*) FILTER (NOT isnan(TRY_CAST({self._cell(counted)} AS DOUBLE))) AS numbers FROM cells
                    WHERE {_within(time_s, block * BLOCK_S, (block + 1) * BLOCK_S)}
                    GROUP BY key, floor({time_s} / {step_s})
                ) GROUP BY key ORDER BY key"""
            ).fetchnumpy()
            for name, *columns in zip(*found.values(), strict=True):
                yield GUARDED_FORMULA.sub("", tidy_name(name)), np.column_stack(columns).astype(float)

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
        place += f" of those from {self.span_s[0]:.15g} s on" if self.span_s and self.span_s[0] > -np.inf else ""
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

    def _from_local(self, time_s: Array, clock: Clock) -> Array:
        cell = f"coalesce({self._cell('time_s')}::VARCHAR, '')"
        is_local = self._fetch(f"regexp_matches({cell}, '{NO_OFFSET}') AS local")["local"]
        first_s, second_s = np.array([time_s, time_s])
        first_s[is_local], second_s[is_local] = clock.readings_s(time_s[is_local]).T
        self.refuse(first_s > second_s, f"the clocks of {clock.timezone} skipped this time", "time_s")
        self.refuse(first_s < second_s, f"this time came twice in {clock.timezone}, so it needs an offset", "time_s")
        return np.asarray(first_s)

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
def open_table(
    path: PathLike, needed: Sequence[str], timezone: str | None = None, span_s: tuple[float, float] | None = None
) -> Iterator[Table]:
    """Dates that have no offset are in `timezone`, else in UTC. `span_s` is for a table that `can_seek`."""
    path = existing_file(path)
    with _connect() as database:
        try:
            table = _parquet_table(path, database, span_s) if is_parquet(path) else _text_table(path, database, needed)
            if missing := [name for name in needed if name not in table.names]:
                raise InputError(f"{path} has no column {', '.join(missing)}. It needs {', '.join(needed)}.")
            table.timezone = timezone
            yield table
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error)) from error
        except duckdb.Error as error:
            raise InputError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from error


def column_names(path: PathLike, needed: Sequence[str]) -> tuple[str, ...]:
    if not is_parquet(path):
        return find_header(read_text(path, 16 * HEAD_BYTES), needed, Path(path))[0].names
    with open_table(path, needed) as table:
        return table.names


def text_chunks(path: Path, needed: Sequence[str], chunk: Path, size: int) -> Iterator[Path]:
    """Writes each next part of a large text table to `chunk`, under the table's header."""
    with path.open("rb") as file:
        lines = find_header(head(path).decode("utf-8-sig", "replace"), needed, path)[0].line
        heading = b"".join(file.readline(HEAD_BYTES) for _ in range(lines))
        if b"\0" in heading or not heading.endswith(b"\n"):
            raise InputError(f"{path} cannot be cut at its lines' ends.")
        while rows := file.read(size) + file.readline():
            chunk.write_bytes(heading + rows)
            yield chunk


def _parquet_table(path: Path, database: duckdb.DuckDBPyConnection, span_s: tuple[float, float] | None) -> Table:
    database.execute("SET parquet_metadata_cache = true")
    source = f"read_parquet({_literal(_unglobbed(path))}, hive_partitioning = false)"
    names = [plain_name(name) for name in database.sql(f"FROM {source}").columns]
    source += f" AS stored({', '.join(f'c{i}' for i in range(len(names)))})"
    chosen = _within(f"c{names.index('time_s')}", *span_s) if span_s else "true"
    database.execute(f"CREATE VIEW cells AS FROM {source} WHERE {chosen}")
    table = Table(path, database, names, None)
    table.span_s = span_s
    return table


def _within(cell: str, start_s: float, end_s: float) -> str:
    return f"{cell} >= '{start_s}'::DOUBLE AND {cell} < '{end_s}'::DOUBLE"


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


def write_table(columns: Mapping[str, Array], path: PathLike, metadata: Mapping[str, str] | None = None) -> None:
    """NaN becomes a blank. An (N, D) column becomes lists in Parquet, and name_0, name_1 and so on in CSV."""
    write_pieces([columns], path, metadata)


def write_pieces(
    pieces: Iterable[Mapping[str, Array]], path: PathLike, metadata: Mapping[str, str] | None = None
) -> None:
    """The rows of one or more tables, of which at most two are held at once. A column that some lack is blank there."""
    parts = (part for columns in pieces for part in _parts(columns))
    firsts = list(islice(parts, 2))
    is_wide = any(column.ndim == 2 for column in firsts[0].values())
    with _writing(path, metadata, is_wide) as (database, staged, options):
        if not firsts[1:]:
            _copy(database, firsts[0], is_parquet(path), staged, options)
            return
        files = []
        for index, part in enumerate(chain((firsts.pop(0) for _ in range(2)), parts)):
            files.append(staged.with_name(f"{staged.name}.{index}.parquet"))
            quickly = f"FORMAT parquet, COMPRESSION lz4, ROW_GROUP_SIZE {2048 if is_wide else 65536}"
            _copy(database, part, is_parquet(path), files[-1], quickly)
        _join(database, files, staged, options)
        for file in files:
            file.unlink()


def join_tables(files: Sequence[Path], path: PathLike, metadata: Mapping[str, str], is_wide: bool) -> None:
    """The rows of these Parquet files, in one."""
    with _writing(path, metadata, is_wide) as (database, staged, options):
        _join(database, files, staged, options)


@contextmanager
def _writing(
    path: PathLike, metadata: Mapping[str, str] | None, is_wide: bool
) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path, str]]:
    pairs = ", ".join(f"{_literal(key)}: {_literal(value)}" for key, value in (metadata or {}).items())
    parquet = f"FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {4096 if is_wide else 16384}"
    parquet += f", KV_METADATA {{{pairs}}}" if pairs else ""
    options = parquet if is_parquet(path) else r"FORMAT csv, HEADER, COMPRESSION none, NEW_LINE '\n'"
    with _connect() as database, atomic_file(path) as staged:
        database.execute("SET threads = 1")  # to keep the order, several would hold most of the table at once
        try:
            yield database, staged, options
        except duckdb.IOException as error:
            raise OSError(errno.EIO, str(error).rpartition(": ")[2], str(path)) from error


def _join(database: duckdb.DuckDBPyConnection, files: Sequence[Path], path: Path, options: str) -> None:
    listed = ", ".join(_literal(_unglobbed(file)) for file in files)
    joined = f"FROM read_parquet([{listed}], hive_partitioning = false, union_by_name = true)"
    database.execute(f"COPY ({joined}) TO {_literal(str(path))} ({options})")


def _parts(columns: Mapping[str, Array]) -> Iterator[Mapping[str, Array]]:
    count, is_wide = max(map(len, columns.values()), default=0), any(column.ndim == 2 for column in columns.values())
    for start in range(0, count or 1, step := WIDE_ROWS if is_wide else count or 1):
        yield {name: column[start : start + step] for name, column in columns.items()}


def csv_lines(columns: Mapping[str, Array]) -> str:
    """The rows as `write_table` spells them, for a file that grows: DuckDB cannot append."""
    cells = (_guarded(c) if c.dtype.kind == "U" else _values(c, name in COUNTS) for name, c in columns.items())
    csv.writer(text := StringIO(), lineterminator="\n").writerows(zip(*(c.tolist() for c in cells), strict=True))
    return text.getvalue()


def _values(column: Array, is_count: bool) -> Array:
    if column.dtype.kind == "M":
        return column
    return np.where(np.isnan(column), np.array(None), np.nan_to_num(column).astype(np.int64) if is_count else column)


def _guarded(words: Array) -> Array:
    return np.array([FORMULA.sub("'", word) for word in words.tolist()], str)


def _copy(
    database: duckdb.DuckDBPyConnection, columns: Mapping[str, Array], for_parquet: bool, path: Path, options: str
) -> None:
    flat: dict[str, Array] = {}
    selected: list[str] = []
    for name, column in columns.items():
        if column.ndim == 2:
            parts = {f"{name}_{i}": part for i, part in enumerate(np.ascontiguousarray(column.T, np.float32))}
            flat |= parts
            selected += [f"[{', '.join(parts)}] AS {name}"] if for_parquet else parts
        elif column.dtype == object:
            flat[name], blobs = np.cumsum(is_set := column.astype(bool)) * is_set, f"{name}_blobs"
            database.execute(f"SET VARIABLE {blobs} = ?::BLOB[]", [column[is_set].tolist()])
            selected.append(f"getvariable('{blobs}')[{name}] AS {name}")
        elif column.dtype.kind == "U":
            # As indices: DuckDB reads NumPy's strings only through pandas.
            words, flat[name] = np.unique(column, return_inverse=True)
            words = words if for_parquet else _guarded(words)
            listed = ", ".join(_literal(word) if word else "NULL" for word in words)
            selected.append(f"([{listed}]::VARCHAR[])[{name} + 1] AS {name}")
        else:
            flat[name] = np.ascontiguousarray(column)
            selected.append(f"{name}::BIGINT AS {name}" if name in COUNTS else name)
    database.register("flat", flat)
    database.execute(f"COPY (SELECT {', '.join(selected)} FROM flat) TO {_literal(str(path))} ({options})")
