"""Tables as dicts of equal arrays, and the few operations on them that the figures need."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from birdsight.core import Array

Table: TypeAlias = dict[str, Array]


def from_rows(kinds: Mapping[str, type], rows: Sequence[Sequence[Any]]) -> Table:
    return {name: np.array([row[i] for row in rows], kind) for i, (name, kind) in enumerate(kinds.items())}


def take(table: Table, rows: Array | slice) -> Table:
    rows = np.flatnonzero(rows) if isinstance(rows, np.ndarray) and rows.dtype == bool else rows
    return {name: column[rows] for name, column in table.items()}


def stacked(tables: Iterable[Table]) -> Table:
    first, *others = tables
    return {name: np.concatenate([first[name], *(each[name] for each in others)]) for name in first}


def in_order(table: Table, *keys: str) -> Table:
    return take(table, np.lexsort([table[key] for key in reversed(keys)]))


def length(table: Table) -> int:
    return len(next(iter(table.values())))


def changes(*columns: Array) -> Array:
    """(N,) whether each row differs from the one before in any of these. The first does."""
    differs = np.ones(len(columns[0]), bool)
    differs[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return differs


def reduced(table: Table, opens: Array, others: Mapping[str, np.ufunc]) -> Table:
    """One row for each run of rows, whose first `opens` marks. A column that `others` does not name is summed."""
    starts = np.flatnonzero(opens)
    return {name: others.get(name, np.add).reduceat(column, starts) for name, column in table.items()}


def ratio(part: Array, whole: Array) -> Array:
    """Blank where the whole is 0."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
