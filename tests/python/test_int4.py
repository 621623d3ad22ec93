"""4-bit integers give JAX's results, and take half a byte each."""

from typing import Any

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
P, NamedSharding = jax.sharding.PartitionSpec, jax.sharding.NamedSharding

MESH = jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Auto,))
each_type = pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4])


def nibbles(shape: tuple[int, ...], dtype: Any) -> Any:
    return np.random.default_rng(0).integers(0, 16, shape).astype(dtype)


def assert_like_jax(function: Any, *arguments: Any) -> None:
    actual, expected = meshloom.jit(function)(*arguments), jax.jit(function)(*arguments)
    for name in expected:
        assert actual[name].dtype == expected[name].dtype, name
        assert np.asarray(actual[name]).tolist() == np.asarray(expected[name]).tolist(), name


@each_type
def test_arithmetic_on_every_pair(dtype: Any) -> None:
    unary = [lax.neg, lax.bitwise_not, lax.sign, lax.clz]
    if jax.__version_info__ >= (0, 12):  # JAX 0.10 also counts the bits of a wider sign.
        unary.append(lax.population_count)
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.ge]
    binary += [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left]
    binary += [lax.shift_right_logical, lax.shift_right_arithmetic]

    def results(a: Any, b: Any) -> Any:
        narrow = {f.__name__: f(a) for f in unary} | {f.__name__: f(a, b) for f in binary}
        # Packing would hide a result that had not wrapped.
        return narrow | {f"{name} widened": x.astype(jnp.int32) for name, x in narrow.items()}

    assert_like_jax(results, *np.indices((16, 16)).astype(dtype))


@each_type
def test_conversions(dtype: Any) -> None:
    def results(floats: Any, integers: Any, x: Any) -> Any:
        return {
            "saturated": floats.astype(dtype),
            "wrapped": integers.astype(dtype),
            "split": lax.bitcast_convert_type(integers, dtype),
            "joined": lax.bitcast_convert_type(x, jnp.uint16),
        } | {t: x.astype(t) for t in ["bool", "int4", "uint4", "uint32", "bfloat16"]}

    floats = np.array([-np.inf, -300, -8.9, -0.9, 7.9, 8, 15.5, 300, np.nan], np.float32)
    assert_like_jax(results, floats, np.arange(-300, 300, 7, np.int32), nibbles((9, 4), dtype))


@each_type
@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 5), (4, 6)])
def test_arrays_come_back_as_they_went(dtype: Any, shape: tuple[int, ...]) -> None:
    x = nibbles(shape, dtype)
    for given in x.T, jnp.asarray(x.T):
        y = meshloom.jit(lambda x: x)(given)
        assert np.asarray(y).tobytes() == x.T.tobytes() and y.dtype == dtype
    assert y.sum() == x.astype(np.int32).sum() and y.sum().dtype.itemsize == 4
    with pytest.raises(BufferError, match="DLPack cannot carry"):
        np.from_dlpack(y)


def test_floats_are_not_taken_for_integers() -> None:
    program = meshloom.compile("main { x = s4[2] parameter(0)  y = negate(x) }")
    assert program([-8, 3])[0].tolist() == [-8, -3]
    with pytest.raises(meshloom.InputError, match="is int4, but was given floats"):
        program([0.5, 3])


@pytest.mark.parametrize("collective_matmul", ["never", "always"])
@pytest.mark.parametrize("size", [12, 16])  # Shards of 3 and of 4.
@pytest.mark.parametrize("spec", [P(None, "x"), P(None, None, "x")])
def test_scan_over_sharded_layers(spec: Any, size: int, collective_matmul: str) -> None:
    def model(x: Any, layers: Any) -> Any:
        return lax.scan(lambda x, w: (x @ w.astype(x.dtype), None), x, layers)[0]

    rows = NamedSharding(MESH, P("x"))
    shardings = {"in_shardings": (rows, NamedSharding(MESH, spec)), "out_shardings": rows}
    x, layers = np.eye(size, dtype=np.float32), nibbles((3, size, size), jnp.int4)
    sharded = meshloom.jit(model, collective_matmul=collective_matmul, **shardings)
    np.testing.assert_array_equal(sharded(x, layers), jax.jit(model)(x, layers))
