"""JAX's offload policies, and arguments and results in pinned host memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import meshloom

LAYERS, ROWS, WIDTH = 12, 256, 16
ACTIVATION_BYTES = ROWS * WIDTH * 4
POLICIES = {
    "names": jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["x"],
        offload_src="device",
        offload_dst="pinned_host",
    ),
    "dots": jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host"),
}


def random(*shape: int) -> np.ndarray:
    return np.random.default_rng(len(shape)).normal(0, 0.3, shape).astype(np.float32)


def on(devices: int, *axes: str | None) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()[:devices]), ("d",)), P(*axes))


def gradient(policy: Any, unroll: int | bool) -> Callable[..., Any]:
    def layer(x: jax.Array, w: jax.Array) -> tuple[jax.Array, None]:
        return jnp.tanh(checkpoint_name(x, "x") @ w), None

    def loss(w: jax.Array, x: jax.Array) -> jax.Array:
        body = jax.checkpoint(layer, policy=policy, prevent_cse=unroll is True)
        return jnp.sum(jax.lax.scan(body, x, w, unroll=unroll)[0] ** 2)

    return jax.grad(loss)


@pytest.mark.parametrize(
    ("policy", "unroll", "devices"),
    [("names", 1, 1), ("names", 1, 2), ("names", 2, 1), ("names", True, 2), ("dots", 1, 1)],
)
def test_policies_move_residuals_to_the_host(policy: str, unroll: int, devices: int) -> None:
    w, x = random(LAYERS, WIDTH, WIDTH), random(ROWS, WIDTH)
    shardings = (on(devices, None, "d"), on(devices, "d"))
    offloading = meshloom.jit(gradient(POLICIES[policy], unroll), in_shardings=shardings)
    np.testing.assert_allclose(offloading(w, x), gradient(None, 1)(w, x), rtol=1e-4, atol=1e-5)

    counts = offloading.compile(w, x).statistics()
    residuals = LAYERS * ACTIVATION_BYTES // devices
    assert counts["host_bytes"] == residuals
    assert counts["host_copy_bytes"] == 2 * residuals  # Out and back, with no fill.
    if policy == "names":
        assert counts["temp_bytes"] < 0.7 * residuals


@pytest.mark.parametrize("devices", [1, 2])
def test_optimizer_state_stays_on_the_host(devices: int, tmp_path: Path) -> None:
    device = on(devices, "d") if devices > 1 else jnp.zeros(()).sharding
    host = device.with_memory_kind("pinned_host")

    def step(w: jax.Array, momentum: jax.Array) -> tuple[jax.Array, jax.Array]:
        momentum = 0.5 * jax.device_put(momentum, jax.memory.Space.Device) + w
        return w - momentum, jax.device_put(momentum, jax.memory.Space.Host)

    w, momentum = random(ROWS, WIDTH), np.ones((ROWS, WIDTH), np.float32)
    state = meshloom.device_put((w, momentum), (device, host))
    jitted = meshloom.jit(step, out_shardings=(device, host), donate_argnums=(0, 1))
    program = jitted.compile(*state)
    for _ in range(3):
        before, state = state, jitted(*state)
        momentum = 0.5 * momentum + w
        w = w - momentum
        assert before[1].is_deleted()
    np.testing.assert_allclose(state, (w, momentum), atol=1e-6)
    assert state[1].sharding.memory_kind == "pinned_host"
    assert jitted.cache_size() == 1

    counts = program.statistics()
    assert counts["host_bytes"] == counts["argument_bytes"] == ACTIVATION_BYTES // devices
    assert counts["result_bytes"] == 0
    program.save(tmp_path / "step.meshloom")
    loaded = meshloom.load(tmp_path / "step.meshloom")
    assert [info.on_host for info in (*loaded.arguments, *loaded.results)] == [False, True] * 2
    # An array that is in the other memory is copied.
    np.testing.assert_allclose(loaded(state[1], state[0])[1], 0.5 * w + momentum, atol=1e-6)


def test_weights_on_the_host_come_a_layer_at_a_time() -> None:
    def forward(w: jax.Array, x: jax.Array) -> jax.Array:
        def layer(x: jax.Array, w: jax.Array) -> tuple[jax.Array, None]:
            return jnp.tanh(x @ jax.device_put(w, jax.memory.Space.Device)), None

        return jax.lax.scan(layer, x, w)[0]

    w, x = random(LAYERS, 64, 64) / 4, random(2, 64)
    host = on(2, None, "d").with_memory_kind("pinned_host")
    jitted = meshloom.jit(forward, in_shardings=(host, None))
    np.testing.assert_allclose(jitted(w, x), forward(w, x), atol=1e-5)
    counts = jitted.compile(w, x).statistics()
    assert counts["host_bytes"] == counts["host_copy_bytes"] == w.nbytes // 2
    assert counts["memory_bytes"] < w.nbytes // 4
