"""The benchmarks of gpu-check. Each takes seconds to set up, so that all fit a few minutes.

    jax_side.py export FOLDER            writes FOLDER/SIZE-GPUS/NAME.hlo for meshloom
    jax_side.py SIZE GPUS                prints each name and JAX's median time in seconds

Names that end in _tp are sharded over all the GPUs; the others use one.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

# Every size below is a multiple of its unit.
UNITS = {"full": 1024, "small": 8}

Workload = tuple[Callable[..., Any], list[jax.ShapeDtypeStruct]]


def workloads(unit: int, gpus: int) -> dict[str, Workload]:
    mesh = Mesh(np.array(jax.devices()[:gpus]), ("tp",), axis_types=(AxisType.Auto,))
    by_row, by_column = (NamedSharding(mesh, PartitionSpec(*s)) for s in (["tp"], [None, "tp"]))
    constrain = jax.lax.with_sharding_constraint

    def array(*shape: int, dtype: Any = jnp.bfloat16, on: Any = None) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=on)

    def mlp(x: jax.Array, up: jax.Array, down: jax.Array) -> Any:
        return constrain(constrain(jax.nn.gelu(x @ up), by_column) @ down, by_row)

    def mlp_train(x: jax.Array, up: jax.Array, down: jax.Array) -> Any:
        y, backward = jax.vjp(mlp, x, up, down)
        return constrain(backward(y), (by_row, by_column, by_row))

    def shared_gather(x: jax.Array, *weights: jax.Array) -> Any:
        return [constrain(x @ w, by_column) for w in weights]

    def projections(x: jax.Array, *weights: jax.Array) -> Any:
        return [jnp.einsum("sw,dw->sd", x, w, preferred_element_type=jnp.int32) for w in weights]

    def matmul_fp8(x: jax.Array, w: jax.Array) -> Any:
        return jnp.einsum("sw,dw->sd", x, w, preferred_element_type=jnp.bfloat16)

    def quantize(x: jax.Array, scale: jax.Array) -> Any:
        return jnp.clip(x / scale, -448, 448).astype(jnp.float8_e4m3fn)

    def decode(x: jax.Array, codes: jax.Array, scales: jax.Array) -> Any:
        return x @ (codes.astype(x.dtype) * scales)

    def experts(x: jax.Array, w: jax.Array) -> Any:
        return jax.lax.ragged_dot(x, w, jnp.full(len(w), len(x) // len(w)))

    def convolution(x: jax.Array, w: jax.Array) -> Any:
        layouts = ("NHWC", "OHWI", "NHWC")
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layouts)

    def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> Any:
        # JAX is timed with cuDNN's kernels; meshloom gets the plain ops.
        how: Any = "cudnn" if jax.default_backend() == "gpu" else "xla"
        return jax.nn.dot_product_attention(q, k, v, is_causal=q.shape[1] > 1, implementation=how)

    def attention_train(*operands: jax.Array) -> Any:
        y, backward = jax.vjp(attention, *operands)
        return backward(y)

    def heads(batch: int, queries: int, keys: int) -> list[jax.ShapeDtypeStruct]:
        return [array(batch, queries, 32, unit // 8), *[array(batch, keys, 8, unit // 8)] * 2]

    tokens, width, hidden = 8 * unit, 4 * unit, 2 * unit * gpus
    x = array(tokens, width, on=by_row)
    up, down = array(width, hidden, on=by_column), array(hidden, width, on=by_row)
    rows = array(tokens - 1, width - 3, dtype=jnp.float32)
    long_k = 256 * unit + 3
    return {
        "gather_matmul_tp": (shared_gather, [x, up]),
        "matmul_scatter_tp": (
            lambda h, w: constrain(h @ w, by_row),
            [array(tokens, hidden, on=by_column), down],
        ),
        "shared_gather_tp": (shared_gather, [x, up, up]),
        "mlp_train_tp": (mlp_train, [x, up, down]),
        "projections_int8": (
            projections,
            [array(tokens, unit, dtype=jnp.int8), *[array(unit, unit, dtype=jnp.int8)] * 3],
        ),
        "matmul_fp8": (matmul_fp8, [array(tokens, tokens, dtype=jnp.float8_e4m3fn)] * 2),
        "matmul_unaligned": (
            jnp.matmul,
            [array(width - 1, width + 1), array(width + 1, width - 3)],
        ),
        "matmul_long_k": (jnp.matmul, [array(123, long_k), array(long_k, 117)]),
        "decode_bf16": (jnp.matmul, [array(4, width), array(width, 14 * unit)]),
        "decode_int8": (
            decode,
            [array(4, width), array(width, 14 * unit, dtype=jnp.int8), array(14 * unit)],
        ),
        "experts": (experts, [array(tokens, width), array(8, width, width)]),
        "convolution": (
            convolution,
            [array(unit // 8, 14, 14, unit // 2), array(unit // 2, 3, 3, unit // 2)],
        ),
        "softmax": (jax.nn.softmax, [rows]),
        "softmax_bf16": (jax.nn.softmax, [array(tokens, tokens)]),
        "quantize_fp8": (quantize, [array(tokens, tokens), array()]),
        "pad": (lambda a: jnp.pad(a, ((0, 1), (0, 3))), [rows]),
        "transpose": (jnp.transpose, [rows]),
        "attention": (attention, heads(1, tokens, tokens)),
        "attention_train": (attention_train, heads(1, tokens, tokens)),
        "attention_decode": (attention, heads(4, 1, tokens)),
    }


def export(folder: Path) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    for size, unit in UNITS.items():
        for gpus in (1, 2, 4, 8):
            target = folder / f"{size}-{gpus}"
            target.mkdir()
            listing = {}
            for name, (function, arguments) in workloads(unit, gpus).items():
                listing[name] = [(each.dtype.name, each.shape) for each in arguments]
                text = jax.jit(function).lower(*arguments).as_text("hlo")
                (target / f"{name}.hlo").write_text(text)
            (target / "arguments.json").write_text(json.dumps(listing))


def measure(function: Callable[..., Any], arguments: list[jax.ShapeDtypeStruct]) -> float:
    # Random values, like meshloom's: GPUs multiply zeros faster.
    random = np.random.default_rng(0)
    arrays = [
        jax.device_put(random.standard_normal(a.shape, np.float32).astype(a.dtype), a.sharding)
        for a in arguments
    ]
    compiled = jax.jit(function).lower(*arguments).compile()
    seconds = []
    for _ in range(11):
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arrays))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[2:])


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    match sys.argv[1:]:
        case ["export", folder]:
            export(Path(folder))
        case [size, gpus]:
            jax.config.update("jax_num_cpu_devices", int(gpus))
            if size == "full" and jax.default_backend() != "gpu":
                sys.exit("JAX does not see the GPUs")
            for name, workload in workloads(UNITS[size], int(gpus)).items():
                print(name, measure(*workload), flush=True)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
