"""Trains a small transformer on a 2 x 2 mesh and samples from it, with meshloom.jit and jax.jit.

The batch is split over "data", and the heads and hidden units over "model". The model computes in
bf16 and learns with AdamW to count up from a random start. Its state is donated, and stays on the
devices from one step to the next. Exits 1 unless the loss falls, and falls alike in both.

    python examples/train.py [--backend=cuda]
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import meshloom

STEPS, BATCH, LENGTH, WORDS = 20, 8, 16, 32
LAYERS, WIDTH, HEADS, HIDDEN = 2, 32, 4, 64
RATE, DECAY, TOP_P = 0.02, 0.01, 0.5

LAYER = {
    "qkv": ((WIDTH, 3, HEADS, WIDTH // HEADS), P(None, None, "model")),
    "out": ((HEADS, WIDTH // HEADS, WIDTH), P("model")),
    "up": ((WIDTH, HIDDEN), P(None, "model")),
    "down": ((HIDDEN, WIDTH), P("model")),
}
# Larger than JAX embeds in a module, so it becomes an argument of its own.
POSITIONS = np.sin(np.arange(LENGTH)[:, None] / 100 ** np.linspace(0, 1, WIDTH), dtype=np.float32)
BY_EXAMPLE = P("data")

Tree = dict[str, Any]


def initial_state(key: jax.Array) -> Tree:
    keys = iter(jax.random.split(key, 2 + LAYERS * len(LAYER)))

    def normal(shape: tuple[int, ...], spec: P) -> jax.Array:
        return jax.random.normal(next(keys), shape, out_sharding=spec) * 0.1

    weights = {
        "embed": normal((WORDS, WIDTH), P()),
        "layers": [{name: normal(*each) for name, each in LAYER.items()} for _ in range(LAYERS)],
        "unembed": normal((WIDTH, WORDS), P(None, "model")),
    }
    zeros = jax.tree.map(jnp.zeros_like, weights)
    return {"weights": weights, "mean": zeros, "square": zeros, "step": jnp.zeros((), jnp.int32)}


def normalize(x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x.astype(jnp.float32)).astype(x.dtype)


def attention(layer: Tree, x: jax.Array) -> jax.Array:
    q, k, v = jnp.einsum("btd,dchk->cbthk", x, layer["qkv"])
    scores = jnp.einsum("bthk,bshk->bhts", q, k) * q.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -jnp.inf))
    mixed = jnp.einsum("bhts,bshk->bthk", shares, v)
    return jnp.einsum("bthk,hkd->btd", mixed, layer["out"], out_sharding=BY_EXAMPLE)


def logits_of(weights: Tree, tokens: jax.Array) -> jax.Array:
    weights = jax.tree.map(lambda w: w.astype(jnp.bfloat16), weights)
    x = weights["embed"].at[tokens].get(out_sharding=BY_EXAMPLE)
    x += jnp.asarray(POSITIONS).astype(x.dtype) / 8
    for layer in weights["layers"]:
        x += attention(layer, normalize(x))
        hidden = jax.nn.gelu(normalize(x) @ layer["up"], approximate=False)
        x += jnp.matmul(hidden, layer["down"], out_sharding=BY_EXAMPLE)
    return (normalize(x) @ weights["unembed"]).astype(jnp.float32)


def loss_of(weights: Tree, tokens: jax.Array) -> jax.Array:
    log_shares = jax.nn.log_softmax(logits_of(weights, tokens[:, :-1]))
    return -jnp.mean(jnp.sum(log_shares * jax.nn.one_hot(tokens[:, 1:], WORDS), axis=-1))


def train_step(state: Tree, tokens: jax.Array) -> tuple[Tree, jax.Array]:
    loss, gradient = jax.value_and_grad(loss_of)(state["weights"], tokens)
    step = state["step"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], gradient)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, state["square"], gradient)

    def update(w: jax.Array, m: jax.Array, s: jax.Array) -> jax.Array:
        direction = m / (1 - 0.9**step) / (jnp.sqrt(s / (1 - 0.99**step)) + 1e-8)
        return w - RATE * (direction + DECAY * w)

    weights = jax.tree.map(update, state["weights"], mean, square)
    return {"weights": weights, "mean": mean, "square": square, "step": step}, loss


def draw_top_p(key: jax.Array, logits: jax.Array) -> jax.Array:
    """From the fewest likeliest words whose chances add up to TOP_P."""
    ranked = jnp.sort(logits, descending=True)
    shares = jax.nn.softmax(ranked)
    is_kept = jnp.cumsum(shares, axis=-1) - shares < TOP_P
    least = jnp.min(jnp.where(is_kept, ranked, jnp.inf), axis=-1, keepdims=True)
    return jax.random.categorical(key, jnp.where(logits >= least, logits, -jnp.inf))


def sample(weights: Tree, key: jax.Array, tokens: jax.Array) -> jax.Array:
    """Continues the first token of each row."""

    def extend(i: jax.Array, tokens: jax.Array) -> jax.Array:
        logits = jax.reshard(logits_of(weights, tokens)[:, i - 1], BY_EXAMPLE)
        word = draw_top_p(jax.random.fold_in(key, i), logits)
        return jax.lax.dynamic_update_index_in_dim(tokens, word, i, axis=1)

    return jax.lax.fori_loop(1, LENGTH, extend, tokens)


def counting(random: np.random.Generator, length: int) -> jax.Array:
    starts = random.integers(WORDS, size=(BATCH, 1))
    return jax.device_put(((starts + np.arange(length)) % WORDS).astype(np.int32), BY_EXAMPLE)


def run(jit: Callable[..., Any]) -> tuple[list[float], np.ndarray]:
    """Returns the loss at each step, and then a batch of samples."""
    random = np.random.default_rng(0)
    state = jit(initial_state)(jax.random.key(0))
    step = jit(train_step, donate_argnums=0)
    losses = []
    for _ in range(STEPS):
        state, loss = step(state, counting(random, LENGTH + 1))
        losses.append(float(loss))
    prompts = counting(random, LENGTH).at[:, 1:].set(0)
    return losses, np.asarray(jit(sample)(state["weights"], jax.random.key(1), prompts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=["auto", "cpu", "cuda"], default="auto")
    backend = parser.parse_args().backend
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)  # For jax.jit: meshloom has its own devices.
    with jax.set_mesh(jax.make_mesh((2, 2), ("data", "model"))):
        ours, our_samples = run(functools.partial(meshloom.jit, backend=backend))
        theirs, their_samples = run(jax.jit)

    print("step  meshloom       JAX")
    for step in [*range(0, STEPS, 4), STEPS - 1]:
        print(f"{step:4}  {ours[step]:8.5f}  {theirs[step]:8.5f}")
    print("meshloom samples", our_samples[0], "\n     JAX samples", their_samples[0])
    # Each rounds in other places, and a rounding to bf16 is worth 0.4%.
    follows = np.allclose(ours, theirs, rtol=0.02, atol=0.005)
    counts_up = np.mean(np.diff(our_samples) % WORDS == 1) > 0.9
    return 0 if ours[-1] < ours[0] / 10 and follows and counts_up else 1


if __name__ == "__main__":
    sys.exit(main())
