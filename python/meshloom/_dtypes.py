"""What NumPy does not know about ml_dtypes' 4-bit integers."""

from __future__ import annotations

from typing import Any

import numpy as np

NIBBLE_KINDS = {"int4": "i", "uint4": "u"}


def kind_of(dtype: np.dtype[Any]) -> str:
    """Like `dtype.kind`, which calls them raw bytes."""
    return NIBBLE_KINDS.get(dtype.name, dtype.kind)
