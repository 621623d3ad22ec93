"""Sums and their kin as JAX gives them. NumPy accumulates in the array's own type, however narrow."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TOTALS = {"sum", "prod", "nansum", "nanprod", "trace", "reduce"}
_RUNNING = {"cumsum", "cumprod", "nancumsum", "nancumprod", "accumulate"}
_RUNNING |= {"cumulative_sum", "cumulative_prod"}
_AVERAGES = {"mean", "var", "std", "average", "nanmean", "nanvar", "nanstd"}
ACCUMULATING = _TOTALS | _RUNNING | _AVERAGES


def _result_type(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "biu":
        return dtype
    if name in _AVERAGES:
        return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    if name in _RUNNING and dtype.kind != "b":
        return dtype
    jax = sys.modules.get("jax")
    least = 8 if jax is not None and jax.config.jax_enable_x64 else 4
    return np.dtype(f"{'u' if dtype.kind == 'u' else 'i'}{max(dtype.itemsize, least)}")


def accumulate(
    function: Callable[..., Any], array: NDArray[Any], *args: Any, **options: Any
) -> Any:
    """Calls one of NumPy's `ACCUMULATING` functions in 64 bits, and rounds once."""
    wide = array if array.dtype.kind in "biu" else array.astype(np.float64)
    # These arguments choose the result's form themselves.
    if len(args) > 1 or options.get("out") is not None or options.get("returned"):
        return function(wide, *args, **options)
    dtype = options.pop("dtype", None) or _result_type(function.__name__, array.dtype)
    return np.asarray(function(wide, *args, **options)).astype(dtype)[()]
