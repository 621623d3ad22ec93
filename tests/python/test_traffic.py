"""Programs give JAX's results, and send no more than they must."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
P = jax.sharding.PartitionSpec

MESH = jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Auto,))
ROWS, WHOLE = (jax.sharding.NamedSharding(MESH, spec) for spec in (P("x"), P()))
N, ROW_BYTES = 64, 8 * 4


def numbers(*shape: int) -> Any:
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def statistics(f: Callable[..., Any], *arguments: Any, **shardings: Any) -> Any:
    """Those of `f` under `shardings`, once it has given what JAX gives on one device."""
    jitted = meshloom.jit(f, **shardings)
    expected = jax.tree.leaves(jax.jit(f)(*arguments))
    for got, wanted in zip(jax.tree.leaves(jitted(*arguments)), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted))
    return jitted.compile(*arguments).statistics()


def stencil(mode: str) -> Callable[[Any], Any]:
    def f(x: Any) -> Any:
        padded = jnp.pad(x, ((1, 1), (0, 0)), mode)
        return padded[:-2] + padded[1:-1] + padded[2:]

    return f


def pooled(x: Any) -> Any:
    return lax.reduce_window(x, -jnp.inf, lax.max, (3, 1), (2, 1), "SAME")


def stepped(x: Any) -> Any:
    neighbours = (jnp.arange(N) + 1) % N
    return lax.fori_loop(0, 3, lambda _, x: x + x[neighbours], x)


# With the rows that a device sends for the function, and for it together with its gradient.
FIXED_INDEXING: dict[str, tuple[Callable[[Any], Any], int, int]] = {
    "roll_by_slice": (lambda x: lax.dynamic_slice_in_dim(jnp.vstack([x, x]), N - 1, N), 1, 2),
    "roll_by_iota": (lambda x: x[(jnp.arange(N) + 1) % N], 1, 2),
    "roll_in_a_loop": (stepped, 3, 6),
    "nearest_resize": (lambda x: jax.image.resize(x, (2 * N, 8), "nearest"), 0, 0),
    "shift_with_fill": (lambda x: jnp.take(x, jnp.arange(N) + 2, 0, fill_value=0), 2, 4),
    "flip": (lambda x: x[np.arange(N)[::-1].copy()], 16, 32),
    "swap_pairs": (lambda x: x[jnp.arange(N) ^ 1], 0, 0),
    "every_other_row": (lambda x: x[np.arange(0, N, 2)], 0, 0),
    "frames": (lambda x: x[(jnp.arange(N)[:, None] + jnp.arange(3)) % N], 2, 5),
    # The gradient's row travels with its two columns of indices.
    "grid": (lambda x: x[np.ix_((np.arange(N) + 1) % N, np.arange(8)[::-1])], 1, 4),
    "set_shifted": (lambda x: x.at[1:].set(x[:-1]), 1, 2),
    "add_inside": (lambda x: x.at[1:-1].add(x[2:] + x[:-2]), 3, 6),
    "update_shifted": (lambda x: lax.dynamic_update_slice(x, x[:-1], (1, 0)), 1, 2),
    "set_across_a_boundary": (lambda x: x.at[14:19].set(1.0), 0, 0),
    "set_strided": (lambda x: x.at[::2].set(x[1::2]), 0, 0),
    "zero_padded_stencil": (stencil("constant"), 2, 4),
    "periodic_stencil": (stencil("wrap"), 2, 12),
    "max_pool": (pooled, 1, 5),
}


@pytest.mark.parametrize("name", FIXED_INDEXING)
def test_fixed_indices_move_only_halos(name: str) -> None:
    f, rows, with_gradient = FIXED_INDEXING[name]

    def pull_back(x: Any) -> Any:
        y, backward = jax.vjp(f, x)
        return backward(y)

    for function, most in [(f, rows), (pull_back, with_gradient)]:
        counts = statistics(function, numbers(N, 8), in_shardings=ROWS, out_shardings=ROWS)
        assert counts["sent_bytes"] <= most * ROW_BYTES


def test_a_branch_knows_the_indices_that_it_is_given() -> None:
    def f(x: Any, rolls: Any) -> Any:
        neighbours = (jnp.arange(N) + 1) % N
        return lax.cond(rolls, lambda: x[neighbours], lambda: x)

    counts = statistics(f, numbers(N, 8), True, in_shardings=(ROWS, WHOLE), out_shardings=ROWS)
    assert counts["sent_bytes"] == ROW_BYTES


def test_a_kernels_gradient_is_all_that_is_summed() -> None:
    def gradients(x: Any, kernel: Any) -> Any:
        return jax.grad(lambda x, k: (lax.conv(x, k, (4,), "VALID") ** 2).sum(), (0, 1))(x, kernel)

    width = jax.sharding.NamedSharding(MESH, P(None, None, "x"))
    kernel = numbers(8, 3, 4)
    both = (width, WHOLE)
    counts = statistics(gradients, numbers(2, 3, N), kernel, in_shardings=both, out_shardings=both)
    assert counts["sent_bytes"] == 2 * kernel.nbytes * 3 // 4


@pytest.mark.parametrize("step", [(8, 16), (3, 5), ()])
def test_a_scanned_dimension_is_resharded_outside_the_loop(step: tuple[int, ...]) -> None:
    def running(xs: Any) -> Any:
        return lax.scan(lambda c, x: (jnp.maximum(c - 1, x), c), jnp.zeros(step), xs)[1]

    xs = numbers(32, *step)
    counts = statistics(running, xs, in_shardings=ROWS, out_shardings=ROWS)
    assert counts["collectives"] <= 2
    assert counts["sent_bytes"] <= xs.nbytes * 3 / (8 if step == (8, 16) else 4)


def test_a_stack_is_not_gathered_under_a_memory_limit() -> None:
    def layers(ws: Any, x: Any) -> Any:
        return lax.scan(lambda x, w: (jnp.sign(x @ w), None), x, ws)[0]

    ws, x = numbers(32, 16, 16), numbers(256, 16)
    assert statistics(layers, ws, x, in_shardings=ROWS)["collectives"] == 1
    counts = statistics(layers, ws, x, in_shardings=ROWS, memory_limit=10**6)
    assert counts["sent_bytes"] <= ws.nbytes


def gram(x: Any) -> Any:
    return (x.T @ x).astype(np.float32)


TERMS = {
    "plain": lambda x, _: gram(x),
    "scaled": lambda x, weight: gram(x) * weight,
    "skipped": lambda x, weight: jnp.where(weight > 0, gram(x), 0),
    "stacked": lambda x, _: lax.scan(lambda h, _: (h[:, ::-1], gram(h)), x, length=2)[1],
}


@pytest.mark.parametrize("name", TERMS)
def test_a_running_sum_is_reduced_once(name: str) -> None:
    def total(xs: Any, weights: Any) -> Any:
        zeros = jnp.zeros_like(TERMS[name](xs[0], weights[0]))
        return lax.scan(lambda a, each: (a + TERMS[name](*each), None), zeros, (xs, weights))[0]

    xs = np.sign(numbers(6, N, 8)).astype(jnp.bfloat16)
    shardings = (jax.sharding.NamedSharding(MESH, P(None, "x")), WHOLE)
    counts = statistics(total, xs, numbers(6), in_shardings=shardings, out_shardings=WHOLE)
    assert counts["collectives"] == 1


def test_a_scale_that_differs_by_device_keeps_the_reduction_before_it() -> None:
    def total(xs: Any) -> Any:
        def step(a: Any, x: Any) -> Any:
            return a + lax.psum(x, "x") * x[0, 0], None

        return lax.scan(step, jnp.zeros_like(xs[0]), xs)[0]

    f = jax.shard_map(total, mesh=MESH, in_specs=P(None, "x"), out_specs=P("x"))
    assert statistics(f, numbers(6, N, 8))["collectives"] == 6


def exchange(*arrays: Any) -> Any:
    return lax.ragged_all_to_all(*arrays, axis_name="x")


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, jnp.int4])
def test_ragged_all_to_all_keeps_to_its_arrays(devices: int, dtype: Any) -> None:
    random, slices = np.random.default_rng(1), 8
    x, output = numbers(devices, 9, 2).astype(dtype), np.full((devices, 30, 2), 7, dtype)
    begin, sent, received = random.integers(-1, 10, (3, devices, slices), dtype=np.int32)
    to = random.integers(-2, 32, (devices, slices), dtype=np.int32)

    expected, each = output.copy(), slices // devices
    for target in range(devices):
        moves = []
        for source, j in np.ndindex(devices, each):
            at = source, target * each + j
            size = min(sent[at], received[target, source * each + j], 9 - begin[at], 30 - to[at])
            if min(begin[at], to[at]) >= 0 and size > 0:
                moves.append((to[at], x[source, begin[at] : begin[at] + size]))
        for start, rows in sorted(moves, key=lambda move: move[0]):
            expected[target, start:] = output[target, start:]
            expected[target, start : start + len(rows)] = rows

    mesh = jax.sharding.Mesh(jax.devices()[:devices], ("x",))
    f = meshloom.jit(jax.shard_map(exchange, mesh=mesh, in_specs=P("x"), out_specs=P("x")))
    got = f(*map(np.concatenate, (x, output, begin, sent, to, received)))
    np.testing.assert_array_equal(np.asarray(got), np.concatenate(expected))
