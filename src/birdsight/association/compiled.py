"""How the hot loops are compiled. None of them may meet a NaN or an infinity."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from numba import njit

from birdsight.association.jit_cache import Function, cached_njit

Record: TypeAlias = Any  # one row of a structured array

# A whole number that is not a literal, since a function is compiled again for each literal that it is called with.
variable = cast(Callable[[int], int], np.int64)


def kernel(function: Function) -> Function:
    """A loop that Python calls. Other threads run meanwhile."""
    return cached_njit(function, error_model="numpy", fastmath=True, no_cfunc_wrapper=True, nogil=True)


def inner(function: Function) -> Function:
    """A part of a kernel. Python cannot call it and it allocates nothing, so it compiles and runs faster."""
    options: dict[str, Any] = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, njit(error_model="numpy", fastmath=True, **options)(function))


@inner
def softplus(log_odds: float) -> float:
    """log(1 + odds): the worth of something that may or may not exist."""
    return max(log_odds, 0.0) if abs(log_odds) > 12 else math.log(1 + math.exp(log_odds))


@inner
def chance(log_odds: float) -> float:
    return 1.0 * (log_odds > 0) if abs(log_odds) > 12 else 1 / (1 + math.exp(-log_odds))
