"""A matmul in which Triton decides the fragments, the swizzles and the pipeline."""

import triton
import triton.language as tl


@triton.jit
def matmul(
    a,
    b,
    c,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    A_BY_ROWS: tl.constexpr,
    B_BY_ROWS: tl.constexpr,
):
    """c += a @ b, with one block for each TILE x TILE part of c."""
    m = tl.program_id(0) // (N // TILE) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(0) % (N // TILE) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), c.dtype.element_ty)
    for first in range(0, K, STEP):
        across = first + tl.arange(0, STEP)[None, :]
        down = first + tl.arange(0, STEP)[:, None]
        left = tl.load(a + (m * K + across if A_BY_ROWS else across * M + m), across < K, 0)
        right = tl.load(b + (down * N + n if B_BY_ROWS else n * K + down), down < K, 0)
        sums = tl.dot(left, right, sums, out_dtype=c.dtype.element_ty)
    tl.store(c + m * N + n, tl.load(c + m * N + n) + sums)
