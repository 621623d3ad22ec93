"""Gradients fit the limits that they are given, and stay right."""

import json
import re

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
jnp = jax.numpy
P = jax.sharding.PartitionSpec

pytestmark = pytest.mark.filterwarnings("ignore:the program has no cubins")

LAYERS, BATCH, LENGTH, WIDTH, HEADS = 8, 4, 64, 32, 2


def layer(x, w):
    qkv, out, up, down, key = w
    h = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3)
    q, k, v = (part.reshape(*x.shape[:2], HEADS, -1) for part in jnp.split(h @ qkv, 3, -1))
    x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
    hidden = jax.nn.gelu(x @ up)
    return x + jnp.where(jax.random.bernoulli(key, 0.9, hidden.shape), hidden, 0) @ down, None


def scanned(layer, x, weights):
    return jax.lax.scan(layer, x, weights)[0]


def unrolled(layer, x, weights):
    for i in range(LAYERS):
        x, _ = layer(x, [w[i] for w in weights])
    return x


def nested(layer, x, weights):
    pairs = [w.reshape(-1, 2, *w.shape[1:]) for w in weights]
    return scanned(lambda x, pair: (scanned(layer, x, pair), None), x, pairs)


def checkpointed(layer, x, weights):
    return scanned(jax.checkpoint(layer), x, weights)


def training(stack, layer=layer):
    def loss(weights, head, x, tokens):
        keys = jax.random.split(jax.random.PRNGKey(0), LAYERS)
        logits = (stack(layer, x, [*weights, keys]) @ head)[:, :-1].astype(np.float32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None], -1).mean()

    return jax.value_and_grad(loss, (0, 1))


def arguments(vocabulary, dtype=np.float32):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return (rng.standard_normal(shape) / shape[-2] ** 0.5).astype(dtype)

    shapes = [(1, 3), (1, 1), (1, 4), (4, 1)]
    weights = [normal(LAYERS, a * WIDTH, b * WIDTH) for a, b in shapes]
    tokens = rng.integers(vocabulary, size=(BATCH, LENGTH), dtype=np.int32)
    return weights, normal(WIDTH, vocabulary), 8 * normal(BATCH, LENGTH, WIDTH), tokens


def peak(f, args, **options):
    return meshloom.jit(f, **options).compile(*args).statistics()["memory_bytes"]


def least(f, args, **options):
    with pytest.raises(meshloom.Error, match="memory limit") as refusal:
        peak(f, args, memory_limit=1, **options)
    return int(re.search(r"needs (\d+) bytes", str(refusal.value))[1])


def plan(f, args):
    return [row["how"] for row in json.loads(f.compile(*args).explain("json"))["memory_plan"]]


def assert_close(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("stack", [scanned, unrolled, nested, checkpointed])
def test_tighter_limits_lower_the_peak_and_keep_the_values(stack):
    f, args = training(stack), arguments(1500)
    expected = jax.jit(f)(*args)
    most, fewest = peak(f, args), least(f, args)
    assert fewest < 0.5 * most
    peaks = [most]
    for limit in np.geomspace(most, fewest, 5)[1:].round().astype(int).tolist():
        limited = meshloom.jit(f, memory_limit=limit)
        assert_close(limited(*args), expected)
        peaks.append(limited.compile(*args).statistics()["memory_bytes"])
        assert peaks[-1] <= limit
    assert peaks == sorted(peaks, reverse=True)


def layer_whose_gradient_only_multiplies(x, w):
    """A reduction in the gradient could be fused otherwise, and so regrouped."""
    _, out, up, down, key = w
    h = x * jax.lax.stop_gradient(jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3))
    x = x + jnp.roll(h, 1, (0, 1)) @ out  # The rows meet, so they cannot run in blocks.
    hidden = jax.nn.gelu(x @ up)
    return x + jnp.where(jax.random.bernoulli(key, 0.9, hidden.shape), hidden, 0) @ down, None


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("stack", [scanned, unrolled])
def test_recomputed_values_have_the_same_bits(stack, dtype):
    f, args = training(stack, layer_whose_gradient_only_multiplies), arguments(8, dtype)
    free = meshloom.jit(f)
    counts = free.compile(*args).statistics()
    limit = counts["memory_bytes"] - int(0.5 * counts["temp_bytes"])
    limited = meshloom.jit(f, memory_limit=limit)
    ways = {how.split()[0] for how in plan(limited, args)}
    assert "recomputes" in ways and "makes" not in ways
    for got, wanted in zip(
        jax.tree.leaves(limited(*args)), jax.tree.leaves(free(*args)), strict=True
    ):
        assert np.asarray(got).tobytes() == np.asarray(wanted).tobytes()


def test_logits_are_made_in_blocks():
    f, args = training(checkpointed), arguments(8000)
    limited = meshloom.jit(f, memory_limit=peak(f, args) // 2)
    assert any(re.match(r"makes \S+,8000] in \d+ blocks", how) for how in plan(limited, args))
    assert "To fit in memory" in limited.explain(*args)
    assert_close(limited(*args), jax.jit(f)(*args))


def test_labels_and_metrics_do_not_keep_the_logits_whole():
    def loss(head, x, tokens):
        logits = x @ head
        picked = jax.nn.log_softmax(logits)[jnp.arange(BATCH)[:, None], jnp.arange(LENGTH), tokens]
        in_top = (jax.lax.top_k(logits, 5)[1] == tokens[..., None]).any(-1)
        return -picked.mean(), ((logits.argmax(-1) == tokens).mean(), in_top.mean())

    f, args = jax.value_and_grad(loss, (0, 1), has_aux=True), arguments(2000)[1:]
    limited = meshloom.jit(f, memory_limit=peak(f, args) // 2)
    assert_close(limited(*args), jax.jit(f)(*args))


def test_a_program_that_fits_is_left_alone():
    f, args = training(checkpointed), arguments(8)
    assert plan(meshloom.jit(f, memory_limit=peak(f, args)), args) == []


def test_a_checkpoint_is_never_traded_for_time():
    f, args = training(checkpointed), arguments(8)

    def flops(**options):
        return meshloom.jit(f, **options).compile(*args).statistics()["flops"]

    assert flops(memory_limit=peak(f, args) - 1) >= flops()


@pytest.mark.parametrize("mode", ["never", "always"])
def test_fully_sharded(mode):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:4]), ("x",))
    specs = ([P(None, "x")] * 4, P("x"), P("x"), P("x"))
    shardings = jax.tree.map(lambda spec: jax.sharding.NamedSharding(mesh, spec), specs)
    options = {"in_shardings": shardings, "collective_matmul": mode}
    f, args = training(scanned), arguments(600)
    limit = (peak(f, args, **options) + 3 * least(f, args, **options)) // 4
    limited = meshloom.jit(f, memory_limit=limit, **options)
    assert plan(limited, args)
    assert_close(limited(*args), jax.jit(f)(*args))
