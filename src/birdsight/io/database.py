"""What reading and writing tables through DuckDB share."""

import re
from pathlib import Path

import duckdb

from birdsight.io.files import PathLike

# A spreadsheet would run text that starts so; a leading apostrophe keeps it text.
FORMULA, GUARDED_FORMULA = re.compile(r"^(?='*[-=+@])"), re.compile(r"^'(?='*[-=+@])")


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    return database.execute("SET enable_progress_bar = false")


def is_parquet(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".parquet"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
