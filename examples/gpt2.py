"""Generates text with GPT-2, tensor-parallel and with a key-value cache, in meshloom and in JAX.

    python examples/gpt2.py --devices=1 --devices=4 "The meaning of life is"

Heads, hidden units and the vocabulary are split over the mesh. Both compilers work in float32, and
are held to JAX's evaluation in float64. Exits 1 unless meshloom chooses the same tokens, with logits
that are at most twice as far off as JAX's on the same mesh.
"""

import argparse
import dataclasses
import json
import statistics
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import tokenizers
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import meshloom

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
VOCABULARY_MULTIPLE = 240  # JAX shards only sizes that divide evenly.
# By the name of a weight. The others are replicated.
SPECS = {
    "wte": P("model"),
    "qkv": P(None, "model"),
    "qkv_bias": P(None, "model"),
    "out": P("model"),
    "up": P(None, "model"),
    "up_bias": P("model"),
    "down": P("model"),
}

Tree = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Config:
    n_layer: int
    n_head: int
    n_embd: int
    n_positions: int
    vocab_size: int
    layer_norm_epsilon: float


@dataclasses.dataclass
class Generation:
    tokens: list[int]
    logits: np.ndarray
    tokens_per_second: float

    def log_probabilities(self) -> np.ndarray:
        logits = self.logits.astype(np.float64)
        return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def read_config(folder: Path) -> Config:
    stored = json.loads((folder / "config.json").read_text())
    return Config(**{field.name: stored[field.name] for field in dataclasses.fields(Config)})


def read_weights(folder: Path, config: Config) -> Tree:
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    named = {k.removeprefix("transformer."): np.asarray(v, np.float32) for k, v in stored.items()}

    def norm(name: str) -> Tree:
        return {"scale": named[f"{name}.weight"], "shift": named[f"{name}.bias"]}

    def layer(h: str) -> Tree:
        heads = (3, config.n_head, -1)
        return {
            "ln_1": norm(f"{h}.ln_1"),
            "qkv": named[f"{h}.attn.c_attn.weight"].T.reshape(*heads, config.n_embd),
            "qkv_bias": named[f"{h}.attn.c_attn.bias"].reshape(heads),
            "out": named[f"{h}.attn.c_proj.weight"].reshape(config.n_head, -1, config.n_embd),
            "out_bias": named[f"{h}.attn.c_proj.bias"],
            "ln_2": norm(f"{h}.ln_2"),
            "up": named[f"{h}.mlp.c_fc.weight"],
            "up_bias": named[f"{h}.mlp.c_fc.bias"],
            "down": named[f"{h}.mlp.c_proj.weight"],
            "down_bias": named[f"{h}.mlp.c_proj.bias"],
        }

    return {
        "wte": np.pad(named["wte.weight"], [(0, -config.vocab_size % VOCABULARY_MULTIPLE), (0, 0)]),
        "wpe": named["wpe.weight"],
        "layers": [layer(f"h.{i}") for i in range(config.n_layer)],
        "ln_f": norm("ln_f"),
    }


def layer_norm(config: Config, weights: Tree, x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    variance = jnp.mean(centred**2, -1, keepdims=True)
    normal = centred * jax.lax.rsqrt(variance + config.layer_norm_epsilon)
    return normal * weights["scale"] + weights["shift"]


def attend(weights: Tree, cache: Tree, x: jax.Array, start: jax.Array) -> tuple[jax.Array, Tree]:
    """The cache holds keys and values as [head, position, feature]."""
    q, k, v = jnp.einsum("te,nhde->nhtd", x, weights["qkv"]) + weights["qkv_bias"][:, :, None]
    k = jax.lax.dynamic_update_slice_in_dim(cache["k"], k, start, axis=1)
    v = jax.lax.dynamic_update_slice_in_dim(cache["v"], v, start, axis=1)
    scores = jnp.einsum("htd,hsd->hts", q, k) * q.shape[-1] ** -0.5
    visible = jnp.arange(k.shape[1]) <= start + jnp.arange(len(x))[:, None]
    mixed = jnp.einsum("hts,hsd->htd", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), v)
    return jnp.einsum("htd,hde->te", mixed, weights["out"]) + weights["out_bias"], {"k": k, "v": v}


def forward(
    config: Config, weights: Tree, caches: list[Tree], tokens: jax.Array, start: jax.Array
) -> tuple[jax.Array, list[Tree]]:
    """The logits after `tokens`, the first of which is at position `start`, and the new caches."""
    x = weights["wte"][tokens] + jax.lax.dynamic_slice_in_dim(weights["wpe"], start, len(tokens))
    updated = []
    for layer, cache in zip(weights["layers"], caches, strict=True):
        attention, cache = attend(layer, cache, layer_norm(config, layer["ln_1"], x), start)
        x += attention
        hidden = jax.nn.gelu(layer_norm(config, layer["ln_2"], x) @ layer["up"] + layer["up_bias"])
        x += hidden @ layer["down"] + layer["down_bias"]
        updated.append(cache)
    return weights["wte"] @ layer_norm(config, weights["ln_f"], x[-1]), updated


def generate(
    compiler: ModuleType, config: Config, weights: Tree, prompt: list[int], count: int, devices: int
) -> Generation:
    """Greedy decoding. `compiler` is meshloom or jax: the code is the same."""
    mesh = jax.make_mesh((devices,), ("model",), (AxisType.Auto,), devices=jax.devices("cpu"))
    split = NamedSharding(mesh, P("model"))
    shardings = jax.tree.map_with_path(
        lambda path, _: NamedSharding(mesh, SPECS.get(path[-1].key, P())), weights
    )
    weights = compiler.device_put(weights, shardings)
    shape = (config.n_head, len(prompt) + count, config.n_embd // config.n_head)
    empty = [
        {name: np.zeros(shape, weights["wpe"].dtype) for name in "kv"}
        for _ in range(config.n_layer)
    ]
    caches = compiler.device_put(empty, split)
    step = compiler.jit(forward, static_argnums=0, donate_argnums=2, out_shardings=split)

    tokens, start, rows, seconds = list(prompt), 0, [], []
    for _ in range(count):
        began = time.perf_counter()
        fresh = np.array(tokens[start:], np.int32)
        logits, caches = step(config, weights, caches, fresh, np.int32(start))
        rows.append(np.asarray(logits)[: config.vocab_size])
        start = len(tokens)
        tokens.append(int(rows[-1].argmax()))
        seconds.append(time.perf_counter() - began)
    # The first two steps compile: one for the prompt, and one for a single token.
    return Generation(tokens, np.stack(rows), 1 / statistics.median(seconds[2:]))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Generates text with GPT-2 in meshloom and JAX.")
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a Hub name or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--devices", type=int, action="append", help="default 2; may be repeated")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    meshes = arguments.devices or [2]
    folder = Path(arguments.model)
    if not folder.is_dir():
        folder = Path(huggingface_hub.snapshot_download(arguments.model, allow_patterns=FILES))
    config = read_config(folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt or not 3 <= arguments.tokens <= config.n_positions - len(prompt):
        sys.exit(f"give a prompt, and from 3 to {config.n_positions - len(prompt)} --tokens")
    if any(n < 1 or config.n_head % n or VOCABULARY_MULTIPLE % n for n in meshes):
        sys.exit(f"--devices must divide the {config.n_head} heads")
    jax.config.update("jax_num_cpu_devices", max(meshes))
    weights = read_weights(folder, config)

    with jax.enable_x64():
        doubles = jax.tree.map(lambda w: w.astype(np.float64), weights)
        exact = generate(jax, config, doubles, prompt, arguments.tokens, devices=1)
    print(tokenizer.decode(exact.tokens), end="\n\n")
    print("devices  compiler  tokens/s  same tokens  logits off by  log-probabilities")
    agree = True
    for devices in meshes:
        errors = {}
        for compiler in (jax, meshloom):
            run = generate(compiler, config, weights, prompt, arguments.tokens, devices)
            same = run.tokens == exact.tokens
            errors[compiler] = np.abs(run.logits - exact.logits).max()
            normalized = np.abs(run.log_probabilities() - exact.log_probabilities()).max()
            print(
                f"{devices:7}  {compiler.__name__:8}  {run.tokens_per_second:8.1f}"
                f"  {'yes' if same else 'NO':>11}  {errors[compiler]:13.1e}  {normalized:17.1e}"
            )
        agree &= same and errors[meshloom] <= 2 * errors[jax]
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
