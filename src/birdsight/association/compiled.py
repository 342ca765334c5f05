"""How the loops of fusion and tracking are compiled. None of them may meet a NaN or an infinity."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from numba import njit

Record: TypeAlias = Any  # one row of a structured array
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """A loop that Python calls."""
    return cast(Function, njit(cache=True, error_model="numpy", fastmath=True, no_cfunc_wrapper=True)(function))


def inner(function: Function) -> Function:
    """A part of a kernel. It compiles faster because Python cannot call it."""
    options: dict[str, Any] = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}
    return cast(Function, njit(error_model="numpy", fastmath=True, **options)(function))


@inner
def softplus(log_odds: float) -> float:
    """log(1 + odds): the worth of something that may or may not exist."""
    return log_odds if log_odds > 30 else math.log1p(math.exp(log_odds))


@inner
def chance(log_odds: float) -> float:
    return 0.0 if log_odds < -30 else 1 / (1 + math.exp(-log_odds))
