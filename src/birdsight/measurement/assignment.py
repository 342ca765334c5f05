"""Sparse linear assignment by shortest augmenting paths, as in Jonker and Volgenant (1987).

Only the pairs that gain something are listed, and any row may stay single. So the cost grows with the pairs and not
with the square. SciPy's solvers cannot be called from compiled loops.
"""

from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.measurement.jit import inner

PAIR = np.dtype([("row", "i8"), ("column", "i8"), ("gain", "f8")])
MOST_PAIRS = 12  # for one row; more rivals than this are too alike for the weakest to matter
FAR = 1e30


class Assignment(NamedTuple):
    """Room for the possible pairs, for the answer, and for the work."""

    pairs: Array
    choice: Array  # the answer: each row's column, or -1
    integers: Array
    floats: Array

    @classmethod
    def of(cls, rows: int, columns: int) -> "Assignment":
        size = rows + columns + 1
        pairs = np.empty(rows * MOST_PAIRS, PAIR)
        return cls(pairs, np.empty(size, np.int64), np.empty((5, size), np.int64), np.empty((3, size)))


@inner
def add_pair(pairs: Array, count: int, row: int, column: int, gain: float) -> int:
    """Adds a pair that gains anything to the first `count`, which are in order of rows. Returns the new count."""
    if gain <= 0:
        return count
    slot = count
    if count >= MOST_PAIRS and pairs[count - MOST_PAIRS].row == row:
        slot = count - 1
        for other in range(count - MOST_PAIRS, count):
            if pairs[other].gain < pairs[slot].gain:
                slot = other
        if pairs[slot].gain >= gain:
            return count
    pairs[slot].row, pairs[slot].column, pairs[slot].gain = row, column, gain
    return max(count, slot + 1)


@inner
def assign(assignment: Assignment, count: int, rows: int, columns: int) -> None:
    """Fills in the choice with the greatest total gain, from the first `count` pairs."""
    size = columns + rows  # row r stays single by taking a column of its own, `columns + r`
    pairs, choice, integers, floats = assignment
    first, owner, reached_from, frontier, done = integers[0], integers[1], integers[2], integers[3], integers[4]
    price, profit, distance = floats[0], floats[1], floats[2]
    for i in range(size + 1):
        first[i], choice[i], owner[i], done[i], price[i], profit[i], distance[i] = 0, -1, -1, -1, 0.0, 0.0, FAR
    for pair in range(count):
        first[pairs[pair].row + 1] += 1
    for row in range(rows):
        first[row + 1] += first[row]

    for start in range(rows):
        row, reached, length, column = start, 0, 0.0, -1
        while row >= 0:
            for pair in range(first[row], first[row + 1] + 1):
                single = pair == first[row + 1]
                to = columns + row if single else pairs[pair].column
                through = length + profit[row] + price[to] - (0.0 if single else pairs[pair].gain)
                if done[to] != start and through < distance[to]:
                    if distance[to] == FAR:
                        frontier[reached] = to
                        reached += 1
                    distance[to], reached_from[to] = through, row
            length = FAR
            for i in range(reached):
                if done[frontier[i]] != start and distance[frontier[i]] < length:
                    column, length = frontier[i], distance[frontier[i]]
            done[column], row = start, owner[column]
        profit[start] -= length
        for i in range(reached):
            to = frontier[i]
            if done[to] == start and owner[to] >= 0:
                price[to] += length - distance[to]
                profit[owner[to]] -= length - distance[to]
            distance[to] = FAR
        while column >= 0:
            row = reached_from[column]
            owner[column] = row
            choice[row], column = column, choice[row]

    for row in range(rows):
        if choice[row] >= columns:
            choice[row] = -1
