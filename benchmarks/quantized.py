#!/usr/bin/env python3
"""Times a few rows times quantized weights, stored as people store them, on the CPU. Needs jax.

The ways take turns for several rounds, and each keeps its best round's median.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from program import Arg, Program, integers, normal

BF16 = jnp.bfloat16
Weights = tuple[Callable[..., jax.Array], list[Arg]]


def grouped(q: jax.Array, factor: jax.Array) -> jax.Array:
    return q.reshape(len(factor), -1, q.shape[1])


def scale_groups(q: jax.Array, scales: jax.Array) -> jax.Array:
    return (grouped(q.astype(scales.dtype), scales) * scales[:, None]).reshape(q.shape)


def shift_and_scale(q: jax.Array, zeros: jax.Array, scales: jax.Array) -> jax.Array:
    centred = grouped(q.astype(scales.dtype), scales) - zeros.astype(scales.dtype)[:, None]
    return (centred * scales[:, None]).reshape(q.shape)


def nibbles(packed: jax.Array, axis: int) -> jax.Array:
    shape = list(packed.shape)
    shape[axis] *= 2
    return jnp.stack([packed & 15, packed >> 4], axis + 1).reshape(shape)


def halves(packed: jax.Array) -> jax.Array:
    return jnp.concatenate([packed & 15, packed >> 4])


def eight_in_a_word(packed: jax.Array) -> jax.Array:
    fields = packed[:, None] >> (4 * jnp.arange(8))[:, None] & 15
    return fields.reshape(-1, packed.shape[1])


def storage(depth: int, columns: int, group: int = 128) -> dict[str, Weights]:
    """For each way to store [depth, columns] weights: what makes them, and from which arrays."""

    def codes(*shape: int, dtype: Any = jnp.uint8) -> Arg:
        return integers(
            *shape, low=jnp.iinfo(dtype).min, high=jnp.iinfo(dtype).max + 1, dtype=dtype
        )

    def scales(*shape: int, dtype: Any = BF16) -> Arg:
        return normal(*shape, dtype=dtype, scale=0.002, mean=0.02)

    int8, by_group = codes(depth, columns, dtype=jnp.int8), scales(depth // group, columns)
    zeros = integers(depth // group, columns, high=16, dtype=jnp.uint8)
    pairs = codes(depth // 2, columns)
    return {
        "bf16": (lambda w: w, [normal(depth, columns, dtype=BF16)]),
        "int8": (lambda q, s: q.astype(BF16) * s, [int8, scales(columns)]),
        "int8_tensor": (lambda q, s: q.astype(BF16) / s, [int8, scales()]),
        "int8_groups": (scale_groups, [int8, by_group]),
        "int8_by_way_of_f32": (
            lambda q, s: (q.astype(jnp.float32) * s).astype(BF16),
            [int8, scales(columns, dtype=jnp.float32)],
        ),
        "int8_transposed": (
            lambda q, s: (q.astype(BF16) * s[:, None]).T,
            [codes(columns, depth, dtype=jnp.int8), scales(columns)],
        ),
        "uint8_zero_points": (
            lambda q, z, s: (q.astype(jnp.int32) - z).astype(BF16) * s,
            [codes(depth, columns), codes(columns), scales(columns)],
        ),
        "fp8": (
            lambda q, s: q.astype(BF16) * s,
            [normal(depth, columns, dtype=jnp.float8_e4m3fn), scales()],
        ),
        "int4": (scale_groups, [codes(depth, columns, dtype=jnp.int4), by_group]),
        "int4_transposed": (
            lambda q, s: scale_groups(q.T, s.T),
            [codes(columns, depth, dtype=jnp.int4), scales(columns, depth // group)],
        ),
        "nibbles_zero_points": (
            lambda q, z, s: shift_and_scale(nibbles(q, 0), z, s),
            [pairs, zeros, by_group],
        ),
        "nibbles_across": (
            lambda q, s: scale_groups(nibbles(q, 1).astype(jnp.int8) - 8, s),
            [codes(depth, columns // 2), by_group],
        ),
        "nibbles_in_halves": (
            lambda q, s, b: halves(q).astype(BF16) * s + b,
            [pairs, scales(columns), scales(columns)],
        ),
        "nibbles_in_words": (
            lambda q, z, s: shift_and_scale(eight_in_a_word(q), z, s),
            [codes(depth // 8, columns, dtype=jnp.int32), zeros, by_group],
        ),
        "code_book": (
            lambda q, book, s: scale_groups(book[nibbles(q, 0)], s),
            [pairs, normal(16, dtype=BF16), by_group],
        ),
        "code_book_of_256": (
            lambda q, book: book[q],
            [codes(depth, columns), normal(256, dtype=BF16)],
        ),
    }


def product(rows: int, depth: int, weights: Weights) -> Program:
    make, arrays = weights
    return Program(lambda x, *stored: x @ make(*stored), [normal(rows, depth, dtype=BF16), *arrays])


def measure(binary: str, module: Path) -> tuple[float, int]:
    """The median time, and the bytes of the arguments."""
    stats = module.with_suffix(".json")
    command = [binary, "run", str(module), "--backend=cpu", "--repeat=21", f"--stats={stats}"]
    subprocess.run(command, check=True, capture_output=True)
    figures = json.loads(stats.read_text())
    return statistics.median(figures["run_seconds"]), figures["argument_bytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only ways whose names match")
    parser.add_argument("--meshloom", default="build/bin/meshloom")
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--depth", type=int, default=4096)
    parser.add_argument("--columns", type=int, default=14336)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        modules = {}
        for name, weights in storage(options.depth, options.columns).items():
            if name == "bf16" or re.search(options.pattern, name):
                modules[name] = Path(scratch) / f"{name}.hlo"
                lowered = product(options.rows, options.depth, weights).lower()
                modules[name].write_text(lowered.as_text("hlo"))
        rounds = [
            {name: measure(options.meshloom, module) for name, module in modules.items()}
            for _ in range(options.rounds)
        ]
    best = {name: min(each[name] for each in rounds) for name in modules}
    print(f"{'':22}{'ms':>8}{'GB/s':>8}{'times bf16':>12}")
    for name, (seconds, size) in best.items():
        print(
            f"{name:22}{seconds * 1e3:8.2f}{size / seconds / 1e9:8.1f}{best['bf16'][0] / seconds:12.2f}"
        )


if __name__ == "__main__":
    main()
