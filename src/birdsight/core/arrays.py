"""The array type, and the error for what a caller gave wrongly."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]


class InputError(ValueError):
    """Bad input or usage. The message names the file or camera and the cause, in a few plain lines."""


def run_starts(sorted_labels: Array, count: int) -> Array:
    """(count + 1,) bounds: label i fills rows `bounds[i]:bounds[i + 1]`."""
    return np.searchsorted(sorted_labels, np.arange(count + 1))


def as_numbers(values: ArrayLike, rule: str, last_axis: int | None = None) -> Array:
    """What a caller gave, as floats. `rule` says what is wanted, for the error."""
    try:
        numbers = np.asarray(values, float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{rule}. These are not all numbers, or their rows differ in length.") from error
    if last_axis is not None and numbers.shape[-1:] != (last_axis,):
        raise InputError(f"{rule}, not an array of shape {numbers.shape}.")
    return numbers
