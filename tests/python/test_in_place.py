"""Donated state is updated where it is, however the update is written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import meshloom

STEPS = {
    "cond": lambda x, i: lax.cond(i > 2, lambda x: x.at[i].add(1), lambda x: x, x),
    "switch": lambda x, i: lax.switch(
        i % 3, [lambda x: x, lambda x: x.at[i].mul(2), lambda x: x.at[0].set(1)], x
    ),
    "where": lambda x, i: jnp.where(i > 2, x.at[i].add(1), x),
    "where of two updates": lambda x, i: jnp.where(i > 2, x.at[i].add(1).at[i + 1].set(3), x),
    "where on both sides": lambda x, i: jnp.where(i > 2, x.at[i].add(1), x.at[0].set(3)),
    "swap": lambda x, i: x.at[i].set(x[0]).at[0].set(x[i]),
    "old row after a cond": lambda x, i: STEPS["cond"](x, i).at[0].add(x[i]),
}


@pytest.mark.parametrize("name", STEPS)
def test_state_is_not_copied(name):
    def f(x, rows):
        return lax.scan(lambda x, i: (STEPS[name](x, i), None), x, rows)[0]

    x = np.random.default_rng(0).integers(-4, 5, (1024, 512)).astype(np.float32)
    rows = np.array([5, 0, 1023, 2, 7, 4000, -3], np.int32)
    jitted = meshloom.jit(f, donate_argnums=0)
    assert jitted.compile(x, rows).statistics()["temp_bytes"] < x.nbytes // 50
    np.testing.assert_array_equal(np.asarray(jitted(x.copy(), rows)), jax.jit(f)(x, rows))
