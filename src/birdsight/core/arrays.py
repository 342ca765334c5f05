"""The array type, and helpers for rows that are sorted into runs."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def run_starts(sorted_labels: Array, count: int) -> Array:
    """(count + 1,) bounds: label i fills rows `bounds[i]:bounds[i + 1]`."""
    return np.searchsorted(sorted_labels, np.arange(count + 1))
