"""Sums and their kin as JAX gives them. NumPy accumulates in the array's own type, however narrow."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import NIBBLE_KINDS, kind_of

_TOTALS = {"sum", "prod", "nansum", "nanprod", "trace", "reduce"}
_RUNNING = {"cumsum", "cumprod", "nancumsum", "nancumprod", "accumulate"}
_RUNNING |= {"cumulative_sum", "cumulative_prod"}
_AVERAGES = {"mean", "var", "std", "average", "nanmean", "nanvar", "nanstd"}
ACCUMULATING = _TOTALS | _RUNNING | _AVERAGES


def _result_type(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    kind = kind_of(dtype)
    if kind == "c" and name.endswith(("std", "var")):
        return np.finfo(dtype).dtype
    if kind not in "biu":
        return dtype
    if name in _AVERAGES:
        return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    if name in _RUNNING and kind != "b":
        return dtype
    jax = sys.modules.get("jax")
    least = 8 if jax is not None and jax.config.jax_enable_x64 else 4
    return np.dtype(f"{'u' if kind == 'u' else 'i'}{max(dtype.itemsize, least)}")


def accumulate(
    function: Callable[..., Any], array: NDArray[Any], *args: Any, **options: Any
) -> Any:
    """Calls one of NumPy's `ACCUMULATING` functions in 64 bits, and rounds once."""
    name = function.__name__
    if len(args) == 2 and name not in ("average", "trace"):
        options["dtype"], args = args[1], args[:1]
    array = np.asarray(array)
    dtype = np.dtype(options.pop("dtype", None) or _result_type(name, array.dtype))
    if dtype.name in NIBBLE_KINDS:
        wide = array.astype(np.int64)
    elif "c" in (array.dtype.kind, dtype.kind):
        wide = array.astype(np.complex128)
    else:
        wide = array.astype(dtype if dtype.kind in "biu" else np.float64)
    result = function(wide, *args, **options)
    if options.get("out") is not None or isinstance(result, tuple):
        return result
    return keeping_sums_wide(np.asarray(result).astype(dtype))[()]


class NarrowArray(np.ndarray[Any, Any]):
    """What indexing and arithmetic make of an `Array` of narrow floats or 4-bit integers.

    Its sums are wide too.
    """


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: accumulate(getattr(np, name), self, *args, **options)


for _name in ACCUMULATING & set(dir(np.ndarray)):
    setattr(NarrowArray, _name, _method(_name))


def keeping_sums_wide(array: NDArray[Any]) -> NDArray[Any]:
    is_narrow = array.dtype.kind not in "biu" and array.dtype.itemsize < 4
    return array.view(NarrowArray) if is_narrow else array
