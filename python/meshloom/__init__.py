"""A compiler for sharded tensor programs.

`compile` takes HLO text, and `jit` stands in for `jax.jit`. Only `jit` and `device_put` need JAX.
"""

from ._array import Array
from ._core import (
    ArrayInfo,
    CheckResult,
    Error,
    InputError,
    __version__,
    process_count,
    process_index,
)
from ._jit import Jitted, device_put, jit
from ._program import Options, Program, compile, load

__all__ = [
    "Array",
    "ArrayInfo",
    "CheckResult",
    "Error",
    "InputError",
    "Jitted",
    "Options",
    "Program",
    "__version__",
    "compile",
    "device_put",
    "jit",
    "load",
    "process_count",
    "process_index",
]
