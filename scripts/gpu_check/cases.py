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
Size = tuple[int, int, int]  # Rows, depth and columns.
# Aligned, and then not.
MATMUL_SIZES = {
    "full": [(4096, 3072, 2048), (2047, 4099, 1021)],
    "small": [(48, 32, 16), (9, 21, 5)],
}
CONTRACTION_SIZES = {"full": (4096, 3072, 4096), "small": (64, 256, 256)}
# The length, and how many copies of the problem fill the GPU.
ATTENTION_SIZES = {"full": (1021, 32), "small": (150, 1)}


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


def checksums(product: jax.Array, seed: Any) -> tuple[jax.Array, jax.Array]:
    """Weighted sums of each row and column of a product: small, and moved by any one element."""
    matrix = lax.optimization_barrier(product).astype(jnp.int32).reshape(-1, product.shape[-1])
    weighted = matrix * (scrambled(seed * 5, *matrix.shape) + 2)
    return weighted.sum(0, dtype=jnp.int32), weighted.sum(1, dtype=jnp.int32)


def summed_product(
    types: tuple[Any, Any, Any], layout: str, size: Size, seed: Any
) -> tuple[jax.Array, jax.Array]:
    m, k, n = size
    a, b = scrambled(seed, m, k).astype(types[0]), scrambled(seed * 3, k, n).astype(types[1])
    a, b = lax.optimization_barrier((a if "mk" in layout else a.T, b if "kn" in layout else b.T))
    left, right = ([side.index("k")] for side in layout.split(","))
    c = lax.dot_general(a, b, ((left, right), ((), ())), preferred_element_type=types[2])
    return checksums(c, seed)


def matmuls(scale: str) -> Iterator[Case]:
    seed = np.array(0x1234567, np.uint32)

    @functools.cache
    def expected(size: Size, result: Any) -> list[np.ndarray]:
        return list(map(np.asarray, summed_product((F32, F32, result), LAYOUTS[0], size, seed)))

    aligned, odd = MATMUL_SIZES[scale]
    for name, types in MATMUL_TYPES.items():
        layouts = LAYOUTS if np.dtype(types[0]).itemsize == 1 else LAYOUTS[1:3]
        for layout, size in [*((each, aligned) for each in layouts), (LAYOUTS[0], odd)]:
            yield Case(
                f"matmuls/{scale}/{name}_{layout.replace(',', '_')}_{'x'.join(map(str, size))}",
                functools.partial(summed_product, types, layout, size),
                [seed],
                expected(size, BF16 if types[2] == BF16 else F32),
                ["--atol=0", *["--allow-tf32"] * (name == "tf32")],
            )


def quantized(bits: int, transposed: bool, rows: int, size: Size, seed: Any) -> jax.Array:
    _, k, n = size
    codes = (scrambled(seed * 3, k, n) * 3).astype(S8 if bits == 8 else jnp.int4)
    scales = (scrambled(seed * 7, k // 32, n) + 2).astype(BF16)
    x, codes, scales = lax.optimization_barrier(
        (scrambled(seed, rows, k).astype(BF16), codes.T if transposed else codes, scales)
    )
    weights = (codes.T if transposed else codes).astype(BF16).reshape(-1, 32, n) * scales[:, None]
    return jnp.matmul(x, weights.reshape(k, n), preferred_element_type=F32)


def ragged(gradient: bool, size: Size, seed: Any) -> jax.Array:
    m, k, n = size
    x, w, order = lax.optimization_barrier(
        (scrambled(seed, m, k), scrambled(seed * 3, 4 * k, n), jnp.arange(m) * 7 % m)
    )
    sizes = jnp.array([m // 7, 0, m // 2 + 1, m // 3])
    x, w = lax.optimization_barrier((x.astype(BF16), w.astype(BF16)))
    if not gradient:
        return lax.ragged_dot(x[order], w.reshape(4, k, n), sizes, preferred_element_type=F32)
    dimensions = lax.RaggedDotDimensionNumbers((([0], [0]), ([], [])), [0], [])
    return lax.ragged_dot_general(x[order], w[:m], sizes, dimensions, preferred_element_type=F32)


def convolved(dtype: Any, dilation: int, size: Size, seed: Any) -> jax.Array:
    features = size[2] // 16
    x = scrambled(seed, size[0], features).reshape(2, 8, -1, features)
    w = scrambled(seed * 3, 16 * features, features).reshape(4, 4, features, features)
    x, w = lax.optimization_barrier((x.astype(dtype), w.astype(dtype)))
    return lax.conv_general_dilated(
        x,
        w,
        (1, 1),
        [(1, 1)] * 2,
        (dilation,) * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        preferred_element_type=F32,
    )


def contractions(scale: str) -> Iterator[Case]:
    """Exact products in our own kernels."""
    seed, size = np.array(0x1234567, np.uint32), CONTRACTION_SIZES[scale]
    products: dict[str, Callable[..., jax.Array]] = {
        "experts": functools.partial(ragged, False),
        "experts_gradient": functools.partial(ragged, True),
        "convolution": functools.partial(convolved, BF16, 1),
        "convolution_f32_transposed": functools.partial(convolved, F32, 2),
    }
    for bits, transposed, rows in [(8, False, 1), (8, True, 16), (4, False, 5), (4, True, 64)]:
        name = f"int{bits}{'_transposed' * transposed}_{rows}_rows"
        products[name] = functools.partial(quantized, bits, transposed, rows)
    for name, product in products.items():
        function = functools.partial(
            lambda product, seed: checksums(product(size, seed), seed), product
        )
        expected = list(map(np.asarray, jax.jit(function)(seed)))
        yield Case(f"contractions/{scale}/{name}", function, [seed], expected, ["--atol=0"])


def attended(dtype: Any, head: int, decodes: bool, size: tuple[int, int], seed: Any) -> Any:
    """Samples of the result, and of the gradients unless it decodes, each as a share of its peak."""
    length, copies = size
    queries, keys = (1, 4 * length) if decodes else (length, length)

    def operand(salt: int, positions: int, heads: int) -> jax.Array:
        x = scrambled(seed * salt, positions, heads * head).reshape(positions, heads, head)
        return lax.optimization_barrier(jnp.broadcast_to(x.astype(dtype), (copies, *x.shape)))

    def attend(*operands: jax.Array) -> jax.Array:
        filled = jnp.full(copies, keys - length // 2) if decodes else None
        # The scale makes a few keys of each row stand out, so that losing one shows.
        return jax.nn.dot_product_attention(
            *operands, scale=4 / head**0.5, is_causal=not decodes, key_value_seq_lengths=filled
        )

    y, backward = jax.vjp(attend, operand(1, queries, 4), operand(3, keys, 2), operand(5, keys, 2))
    results = [y] if decodes else [y, *backward(operand(7, queries, 4))]
    results = [x.astype(F32)[:, ::29] for x in lax.optimization_barrier(results)]
    return [bound(x, 0) / jnp.abs(x).max() for x in results for bound in (jnp.min, jnp.max)]


def attentions(scale: str) -> Iterator[Case]:
    """Each type of the attention kernel, against one copy of the problem in f32."""
    seed, size = np.array(0x1234567, np.uint32), ATTENTION_SIZES[scale]
    for name, dtype, head, decodes, flags in [
        ("bf16", BF16, 128, False, ["--atol=0.02"]),
        ("bf16_decode", BF16, 128, True, ["--atol=0.02"]),
        ("f32", F32, 40, False, ["--atol=1e-4"]),
        ("tf32", F32, 64, False, ["--atol=0.005", "--allow-tf32"]),
    ]:
        exact = jax.jit(functools.partial(attended, F32, head, decodes, (size[0], 1)))
        function = functools.partial(attended, dtype, head, decodes, size)
        expected = list(map(np.asarray, exact(seed)))
        yield Case(f"attention/{scale}/{name}", function, [seed], expected, flags)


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
