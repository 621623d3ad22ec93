"""The cases of gpu-check that the installed JAX exports, with the values that it gives on the CPU.

Narrow types stay inside each function, so that plain .npz files carry its arrays.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

BF16, F16, F32, S8 = jnp.bfloat16, jnp.float16, jnp.float32, jnp.int8
E4M3, E5M2 = jnp.float8_e4m3fn, jnp.float8_e5m2

# The types of the two operands and of the result.
MATMUL_TYPES: dict[str, tuple[Any, Any, Any]] = {
    "bf16": (BF16, BF16, BF16),
    "bf16_f32": (BF16, BF16, F32),
    "f16": (F16, F16, F16),
    "f32": (F32, F32, F32),
    "tf32": (F32, F32, F32),
    "f64": (jnp.float64, jnp.float64, jnp.float64),
    "s8": (S8, S8, jnp.int32),
    "e4m3": (E4M3, E4M3, BF16),
    "e4m3_e5m2": (E4M3, E5M2, F32),
    "e5m2": (E5M2, E5M2, BF16),
}
LAYOUTS = ["mk,kn", "mk,nk", "km,kn", "km,nk"]
# Rows, depth and columns: aligned, and then not.
MATMUL_SIZES = {
    "full": [(4096, 3072, 2048), (2047, 4099, 1021)],
    "small": [(48, 32, 16), (9, 21, 5)],
}


@dataclasses.dataclass
class Case:
    name: str
    function: Callable[..., Any]
    arguments: Sequence[np.ndarray]
    expected: Sequence[np.ndarray]
    flags: Sequence[str] = ()

    def write(self, folder: Path) -> list[str]:
        """Returns the arguments of `meshloom run`, with paths that start at `folder`."""
        path = Path("cases", self.name)
        (folder / path).mkdir(parents=True)
        lowered = jax.jit(self.function).trace(*self.arguments).lower(lowering_platforms=("cuda",))
        (folder / path / "module.hlo").write_text(lowered.as_text("hlo"))
        np.savez(folder / path / "inputs.npz", *self.arguments)
        results: dict[str, Any] = {f"out{i}": x for i, x in enumerate(self.expected)}
        np.savez(folder / path / "expected.npz", **results)
        files = [f"--inputs={path}/inputs.npz", f"--expect={path}/expected.npz"]
        return [f"{path}/module.hlo", *files, *self.flags]


def scrambled(seed: Any, rows: int, columns: int) -> jax.Array:
    """A matrix of -1, 0 and 1, so that its products are exact in every type."""
    x = lax.iota(jnp.uint32, rows * columns).reshape(rows, columns) + seed
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        x = (x ^ x >> 15) * np.uint32(multiplier)
    return (x >> 16).astype(jnp.int32) % 3 - 1


def summed_product(
    types: tuple[Any, Any, Any], layout: str, size: tuple[int, int, int], seed: Any
) -> tuple[jax.Array, jax.Array]:
    """Weighted sums of each row and column of a product: small, and moved by any one element."""
    m, k, n = size
    a, b = scrambled(seed, m, k).astype(types[0]), scrambled(seed * 3, k, n).astype(types[1])
    a, b = lax.optimization_barrier((a if "mk" in layout else a.T, b if "kn" in layout else b.T))
    left, right = ([side.index("k")] for side in layout.split(","))
    c = lax.dot_general(a, b, ((left, right), ((), ())), preferred_element_type=types[2])
    weighted = lax.optimization_barrier(c).astype(jnp.int32) * (scrambled(seed * 5, m, n) + 2)
    return weighted.sum(0, dtype=jnp.int32), weighted.sum(1, dtype=jnp.int32)


def matmuls(scale: str) -> Iterator[Case]:
    seed = np.array(0x1234567, np.uint32)

    @functools.cache
    def expected(size: tuple[int, int, int], result: Any) -> list[np.ndarray]:
        return list(map(np.asarray, summed_product((F32, F32, result), LAYOUTS[0], size, seed)))

    aligned, ragged = MATMUL_SIZES[scale]
    for name, types in MATMUL_TYPES.items():
        layouts = LAYOUTS if np.dtype(types[0]).itemsize == 1 else LAYOUTS[1:3]
        for layout, size in [*((each, aligned) for each in layouts), (LAYOUTS[0], ragged)]:
            yield Case(
                f"matmuls/{scale}/{name}_{layout.replace(',', '_')}_{'x'.join(map(str, size))}",
                functools.partial(summed_product, types, layout, size),
                [seed],
                expected(size, BF16 if types[2] == BF16 else F32),
                ["--atol=0", *["--allow-tf32"] * (name == "tf32")],
            )


def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
    def loss(*operands: jax.Array) -> jax.Array:
        return jnp.square(jax.nn.dot_product_attention(*operands, is_causal=True)).sum()

    return jax.grad(loss, (0, 1, 2))(q, k, v)


def experts(x: jax.Array, w: jax.Array) -> Any:
    sizes = jnp.array([7, 0, 40, 33], jnp.int32)
    return jax.value_and_grad(lambda x, w: jnp.tanh(lax.ragged_dot(x, w, sizes)).sum(), (0, 1))(
        x, w
    )


def convolution(x: jax.Array, w: jax.Array) -> Any:
    return jax.grad(lambda x, w: jax.nn.relu(lax.conv(x, w, (2, 2), "SAME")).sum(), (0, 1))(x, w)


def dropout(x: jax.Array) -> Any:
    return jnp.where(jax.random.bernoulli(jax.random.key(1), 0.9, x.shape), x, 0)


def quantize(x: jax.Array, scale: jax.Array) -> Any:
    return [(x / scale).astype(narrow).astype(F32) for narrow in (E4M3, E5M2, F16)]


def layers(x: jax.Array, w: jax.Array) -> Any:
    def layer(x: jax.Array, w: jax.Array) -> tuple[jax.Array, None]:
        return jax.nn.standardize(x + jax.nn.gelu(x @ w + w[0])), None

    return jax.grad(lambda w: lax.scan(layer, x, w)[0][0, 0])(w)


def embedding(table: jax.Array) -> Any:
    return jax.grad(lambda t: jnp.sin(t[jnp.arange(300) * 7 % 50]).sum())(table)


FUNCTIONS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "attention": (attention, [(1, 40, 4, 16), (1, 40, 2, 16), (1, 40, 2, 16)]),
    "experts": (experts, [(80, 24), (4, 24, 40)]),
    "convolution": (convolution, [(2, 3, 13, 13), (8, 3, 3, 3)]),
    "dropout": (dropout, [(33, 129)]),
    "quantize": (quantize, [(32, 256), (32, 1)]),
    "softmax_bf16": (lambda x: jax.nn.softmax(x.astype(BF16)).astype(F32), [(16, 2048)]),
    "layers": (layers, [(16, 32), (3, 32, 32)]),
    "embedding": (embedding, [(50, 24)]),
    "sort": (lambda x: (jnp.argsort(x), *lax.top_k(x, 5)), [(2, 5000)]),
    "cumsum": (lambda x: (x.cumsum(1), x.T), [(5, 5003)]),
}


def everyday() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for name, (function, shapes) in FUNCTIONS.items():
        arguments = [random.standard_normal(shape, np.float32) for shape in shapes]
        expected = jax.tree.leaves(jax.jit(function)(*arguments))
        yield Case(f"jax/{name}", function, arguments, list(map(np.asarray, expected)))
