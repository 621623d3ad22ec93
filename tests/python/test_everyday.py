"""Everyday JAX calls give JAX's results, lowered for the CPU or CUDA, as HLO or StableHLO."""

from pathlib import Path

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
forms = pytest.importorskip("forms")
jnp = jax.numpy

LINES = Path(__file__).with_name("everyday_calls.txt").read_text().splitlines()
CALLS = [line for line in LINES if line and not line.startswith("#")]
MODULES = {
    "jax": jax,
    "jnp": jnp,
    "lax": jax.lax,
    "nn": jax.nn,
    "init": jax.nn.initializers,
    "random": jax.random,
    "special": jax.scipy.special,
    "stats": jax.scipy.stats,
}


def make_arrays():
    random = np.random.default_rng(0)
    shapes = {"x": (6, 8), "y": (6, 8), "v": (8,), "t": (3, 4, 4)}
    shapes |= {"image": (2, 3, 6, 8), "kernel": (4, 3, 3, 3)}
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays["p"] = random.uniform(0.3, 3, (6, 8)).astype(np.float32)
    arrays["u"] = random.uniform(-0.95, 0.95, (6, 8)).astype(np.float32)
    arrays["h"] = random.standard_normal((6, 8)).astype(jnp.bfloat16)
    arrays["i"], arrays["j"] = random.integers(0, 8, (2, 6, 8), np.int32)
    arrays["m"] = random.random((6, 8)) < 0.6
    arrays["odd"] = arrays["y"].copy()
    arrays["odd"].flat[[2, 5, 11, 20, 29, 30, 41]] = (
        np.nan,
        np.nan,
        np.inf,
        -np.inf,
        -0.0,
        0,
        np.nan,
    )
    return arrays


ARRAYS = make_arrays()


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not jnp.issubdtype(expected.dtype, jnp.floating):
        np.testing.assert_array_equal(actual, expected)
        return
    # XLA keeps extra bits between narrow ops, so it is a few of their roundings away.
    tolerance = max(4 * float(jnp.finfo(expected.dtype).eps), 5e-5)
    np.testing.assert_allclose(
        actual.astype(np.float64), expected.astype(np.float64), tolerance, tolerance / 4
    )


@pytest.mark.parametrize("call", CALLS)
def test_call(call):
    def function(arrays):
        return jax.tree.leaves(
            eval(call, MODULES | arrays | {"key": jax.random.key(arrays["i"][0, 1])})
        )

    traced = jax.jit(function, keep_unused=True).trace(ARRAYS)
    expected = traced.lower().compile()(ARRAYS)
    for_cpu, for_cuda = (traced.lower(lowering_platforms=(each,)) for each in ("cpu", "cuda"))
    for text in {
        for_cpu.as_text("hlo"),
        for_cuda.as_text("hlo"),
        for_cpu.as_text(),
        forms.as_bytecode(for_cuda),
    }:
        results = meshloom.compile(text, backend="cpu")(*jax.tree.leaves(ARRAYS))
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, np.asarray(wanted))
