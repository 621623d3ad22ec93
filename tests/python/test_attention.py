"""Attention, however it is spelt, gives JAX's results in the fewest products, or says why not."""

import json
import re

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
jnp = jax.numpy
P = jax.sharding.PartitionSpec

LENGTH = 200


def arrays(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]


def qkv(length=LENGTH, heads=4, kv_heads=4, dtype=np.float32):
    return arrays(*[(2, length, each, 16) for each in (heads, kv_heads, kv_heads)], dtype=dtype)


def scores(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4


def mix(p, v):
    return jnp.einsum("bhqk,bkhd->bqhd", p, v)


def distance(s):
    return jnp.arange(s.shape[-2])[:, None] - jnp.arange(s.shape[-1])


def causal(s, fill=-1e30):
    return jnp.where(distance(s) >= 0, s, fill)


def with_weights(weights):
    return lambda q, k, v: mix(weights(scores(q, k)), v)


def with_gradient(f):
    def both(*args):
        y, pull = jax.vjp(f, *args)
        return y, *pull(jnp.cos(y))

    return both


def shifted(s):
    return s - jax.lax.stop_gradient(s.max(-1, keepdims=True))


def normalized(e):
    return e / e.sum(-1, keepdims=True)


def late_division(q, k, v):
    e = jnp.exp(shifted(causal(scores(q, k))))
    return mix(e, v) / e.sum(-1).transpose(0, 2, 1)[..., None]


def keys_first(q, k, v):
    p = jax.nn.softmax(jnp.einsum("bkhd,bqhd->kbhq", k, q) / 4, axis=0)
    return jnp.einsum("kbhq,bkhd->bqhd", p, v)


def merged_heads(q, k, v):
    q, k, v = (x.transpose(0, 2, 1, 3).reshape(8, LENGTH, 16) for x in (q, k, v))
    s = causal((q @ k.mT).reshape(2, 4, LENGTH, LENGTH) / 4)
    return jax.nn.softmax(s).reshape(8, LENGTH, LENGTH) @ v


def grouped_then_merged(q, k, v):
    s = jnp.einsum("bqhgd,bkhd->bhgqk", q.reshape(2, LENGTH, 2, 2, 16), k[:, :, :2]) / 4
    p = jax.nn.softmax(causal(s.reshape(2, 4, LENGTH, LENGTH)))
    return jnp.einsum("bhgqk,bkhd->bqhgd", p.reshape(s.shape), v[:, :, :2])


def one_key_head(q, k, v):
    p = jax.nn.softmax(causal(jnp.einsum("bqhd,bkd->bhqk", q, k[:, :, 0]) / 4))
    return jnp.einsum("bhqk,bkd->bqhd", p, v[:, :, 0])


def image(q, k, v):
    q, k, v = (x.reshape(2, 10, 20, 4, 16) for x in (q, k, v))
    p = jax.nn.softmax(jnp.einsum("bxyhd,buvhd->bhxyuv", q, k) / 4, axis=(-2, -1))
    return jnp.einsum("bhxyuv,buvhd->bxyhd", p, v)


def sink(s):
    logit = jnp.arange(4.0)[:, None, None]
    largest = jax.lax.stop_gradient(jnp.maximum(s.max(-1, keepdims=True), logit))
    e = jnp.exp(s - largest)
    return e / (e.sum(-1, keepdims=True) + jnp.exp(logit - largest))


def dropout(p):
    return jnp.where(jax.random.bernoulli(jax.random.key(1), 0.8, p.shape), p / 0.8, 0)


def alibi(s):
    return s - 2.0 ** -jnp.arange(1, 5)[:, None, None] * jnp.abs(distance(s))


softmax = jax.nn.softmax
SPELLINGS = {
    "library": lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True),
    "checkpoint": jax.checkpoint(with_weights(lambda s: softmax(causal(s)))),
    "late division": late_division,
    "keys first": keys_first,
    "merged heads": merged_heads,
    "grouped, then merged": grouped_then_merged,
    "one key head": one_key_head,
    "image": image,
    "unshifted": with_weights(lambda s: normalized(jnp.exp(causal(s)))),
    "log softmax": with_weights(lambda s: jnp.exp(jax.nn.log_softmax(causal(s)))),
    "base two": with_weights(lambda s: normalized(jnp.exp2(shifted(causal(s * 1.4427))))),
    "temperature after": with_weights(lambda s: normalized(jnp.exp(shifted(s) / 0.7))),
    "sink": with_weights(lambda s: sink(causal(s))),
    "alibi": with_weights(lambda s: softmax(alibi(s))),
    "added mask": with_weights(lambda s: softmax(s + causal(jnp.zeros(s.shape[-2:]), -1e9))),
    "window": with_weights(lambda s: softmax(jnp.where(abs(distance(s)) < 9, s, -jnp.inf))),
    "dropout": with_weights(lambda s: dropout(softmax(causal(s)))),
    "shared dropout": with_weights(lambda s: softmax(s) * dropout(jnp.ones(s.shape[-2:]))),
    "no key, finite": with_weights(lambda s: softmax(jnp.where(distance(s) > 150, s, -1e30))),
    "no key, zeros": with_weights(lambda s: softmax(s, where=distance(s) > 150)),
    "very negative": with_weights(lambda s: softmax(causal(s - 3000, -2000.0))),
}

# Right, and never stored, though they take more products.
DETOURS = {
    "maximum in the gradient": with_weights(
        lambda s: normalized(jnp.exp(s - s.max(-1, keepdims=True)))
    ),
    "multiplied mask": with_weights(lambda s: normalized(jnp.exp(s) * (distance(s) >= 0))),
    "clipped weights": with_weights(lambda s: jnp.minimum(softmax(s), 0.05)),
    "softmax twice": with_weights(lambda s: softmax(5 * softmax(s))),
    "two products": lambda q, k, v: mix(softmax(scores(q, k) + scores(v, k)), v),
    "down the columns": with_weights(lambda s: softmax(s, axis=-2)),
    "another maximum": with_weights(
        lambda s: normalized(jnp.exp(s - jax.lax.stop_gradient(abs(s).max(-1, keepdims=True))))
    ),
}


def assert_close(actual, expected, tolerance=2e-4):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        got, wanted = np.asarray(got, np.float32), np.asarray(wanted, np.float32)
        np.testing.assert_allclose(got, wanted, atol=tolerance * np.nanmax(np.abs(wanted)))


def attention_report(function, *args):
    return json.loads(function.compile(*args).explain("json"))["attention"]


def products(report):
    assert report and all(row["fused"] for row in report), report
    counts = [re.search(r"with ([\d +]+) products", row["reason"]) for row in report]
    return sorted(int(each) for found in counts if found for each in found[1].split("+"))


@pytest.mark.parametrize("name", SPELLINGS)
def test_two_products_forward_and_five_back(name):
    f = with_gradient(SPELLINGS[name])
    assert_close(meshloom.jit(f)(*qkv()), jax.jit(f)(*qkv()))
    expected = [2, 2, 5] if name == "checkpoint" else [2, 5]
    assert products(attention_report(meshloom.jit(f), *qkv())) == expected


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_scan_stacks_no_weights_for_its_gradient(name):
    def layers(q, k, v):
        def layer(x, scale):
            return SPELLINGS[name](x, k * scale, v + x).reshape(x.shape), None

        return jax.lax.scan(layer, q, jnp.array([1.0, 0.5, 0.75]))[0]

    f = with_gradient(layers)
    assert_close(meshloom.jit(f)(*qkv()), jax.jit(f)(*qkv()))
    report = attention_report(meshloom.jit(f), *qkv())
    assert all(row["fused"] for row in report) and max(products(report)) == 5
    reuses = any("forward loop's" in row["reason"] for row in report)
    # In some release of JAX, these have other first passes than the forward loop's.
    if name not in {"late division", "merged heads", "dropout", "shared dropout", "no key, zeros"}:
        assert products(report) == [2, 2, 5]
        assert reuses == (name != "checkpoint")


@pytest.mark.parametrize("name", DETOURS)
def test_detours_stay_right(name):
    f = with_gradient(DETOURS[name])
    assert_close(meshloom.jit(f)(*qkv()), jax.jit(f)(*qkv()))
    assert products(attention_report(meshloom.jit(f), *qkv()))


def lower_triangle(rows, columns):
    return jnp.tril(jnp.ones((rows, columns), bool))


def same_document(n):
    documents = jnp.cumsum(jnp.arange(n) % 70 == 0)
    return documents[:, None] == documents


MOVED_MASKS = {
    "sliced": lambda n, _: (lower_triangle(3 * n, n) & same_document(3 * n)[:, :n])[
        5 : 5 + 2 * n : 2
    ],
    "at a position": lambda n, at: jax.lax.dynamic_slice(
        lower_triangle(2 * n, 2 * n), (at, 0), (n, n)
    ),
    "joined": lambda n, _: jnp.hstack([jnp.ones((n, 9), bool), lower_triangle(n, n - 9)]),
    "padded": lambda n, _: jnp.pad(same_document(n - 9), ((2, 7), (9, 0)), constant_values=True),
    "reversed": lambda n, _: (lower_triangle(n, n) & same_document(n))[::-1],
}


@pytest.mark.parametrize("name", MOVED_MASKS)
def test_a_moved_mask_is_never_stored(name):
    def f(q, k, v, at):
        return mix(softmax(jnp.where(MOVED_MASKS[name](q.shape[1], at), scores(q, k), -1e30)), v)

    assert_close(meshloom.jit(f)(*qkv(), 37), jax.jit(f)(*qkv(), 37))
    long = [jax.ShapeDtypeStruct((1, 1 << 14, 1, 16), np.float32)] * 3
    assert meshloom.jit(f).compile(*long, 37).statistics()["temp_bytes"] < 1 << 24


def test_a_row_with_no_key_is_nan_under_an_infinite_mask():
    f = with_weights(lambda s: dropout(softmax(jnp.where(distance(s) > 150, s, -jnp.inf))))
    q, k, v = qkv()
    v[..., 3] = 0
    result = np.asarray(meshloom.jit(f)(q, k, v))
    assert np.isnan(result[:, :151]).all()
    assert_close(result, jax.jit(f)(q, k, v))


def test_one_key_with_all_the_weight_gives_queries_no_gradient():
    def f(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, local_window_size=(0, 0))

    _, dq, dk, dv = meshloom.jit(with_gradient(f))(*qkv(dtype=jnp.bfloat16))
    largest = [np.abs(np.asarray(each, np.float32)).max() for each in (dq, dk, dv)]
    assert max(largest[:2]) < 1e-5 * largest[2]


@pytest.mark.parametrize("rounds_weights", [True, False])
def test_f32_scores_of_bf16_heads(rounds_weights):
    def f(q, k, v):
        p = softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=np.float32) / 4)
        return mix(p.astype(v.dtype) if rounds_weights else p, v)

    ours, args = meshloom.jit(with_gradient(f)), qkv(dtype=jnp.bfloat16)
    assert_close(ours(*args), jax.jit(with_gradient(f))(*args), tolerance=0.02)
    types = set(re.findall(r"attend (\w+)", ours.compile(*args).host_program()))
    assert types == {"bf16" if rounds_weights else "f32"}


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.float16])
@pytest.mark.parametrize("scale", [1.5, 10])
def test_check_passes_peaked_attention(dtype, scale):
    def f(q, k, v):
        s = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=np.float32)
        return mix(jax.nn.softmax(causal(s * scale)).astype(dtype), v)

    assert meshloom.jit(with_gradient(f)).check(*qkv(length=70, dtype=dtype))


def test_another_maximum_of_the_scores_is_not_taken_for_the_shift():
    def f(q, k, v):
        s = causal(scores(q, k), 500.0)
        visible = distance(s) >= 0
        largest = s.max(-1, keepdims=True, where=visible, initial=-jnp.inf)
        return mix(normalized(jnp.where(visible, jnp.exp(s - largest), 0)), v), s.max()

    assert_close(meshloom.jit(f)(*qkv()), jax.jit(f)(*qkv()))


@pytest.mark.filterwarnings("ignore:the program has no cubins")
def test_what_the_library_does_better_is_left_to_it(monkeypatch):
    def report(f, *shapes):
        args = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        return attention_report(meshloom.jit(with_gradient(f), target="h100"), *args)

    monkeypatch.setenv("MESHLOOM_NVRTC", "none")
    assert not report(
        lambda x, a, b: jax.nn.gelu(x @ a) @ b, (65536, 256), (256, 4096), (4096, 256)
    )
    (row,) = report(SPELLINGS["library"], *[(2, 2048, 8, 256)] * 3)
    assert not row["fused"] and "they fit" in row["reason"]
    assert products(report(SPELLINGS["library"], *[(2, 32768, 8, 256)] * 3)) == [2, 5]


def test_long_attention_without_a_softmax():
    f = with_gradient(with_weights(lambda s: causal(jax.nn.sigmoid(s), 0.0)))
    args = qkv(length=512)
    assert_close(meshloom.jit(f)(*args), jax.jit(f)(*args))
    assert products(attention_report(meshloom.jit(f), *args)) == [2, 5]


def returns_weights(q, k, v):
    p = softmax(scores(q, k))
    return mix(p, v), p


def stacks_weights(q, k, v):
    return jax.lax.scan(lambda x, _: returns_weights(x, k, v), q, length=3)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (returns_weights, "they are a result"),
        (stacks_weights, "a loop stacks them"),
        (
            lambda q, k, v: jax.vmap(lambda n: mix(softmax(scores(q, k) + n), v))(jnp.arange(2.0)),
            "repeats them",
        ),
        (with_weights(lambda s: softmax(s + s.mT)), "combines scores from different places"),
        (with_weights(lambda s: softmax(s - s.cumsum(-1) / 99)), "reads them"),
    ],
)
def test_says_why_scores_are_stored(f, reason):
    assert_close(meshloom.jit(f)(*qkv()), jax.jit(f)(*qkv()))
    report = attention_report(meshloom.jit(f), *qkv())
    assert any(not row["fused"] and reason in row["reason"] for row in report), report


MESH = jax.sharding.AbstractMesh((4, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)


def on_mesh(*specs, **options):
    return {"in_shardings": [jax.sharding.NamedSharding(MESH, spec) for spec in specs], **options}


def held(x, *spec):
    return jax.lax.with_sharding_constraint(x, jax.sharding.NamedSharding(MESH, P(*spec)))


def test_the_gradient_of_a_shard_map():
    library = SPELLINGS["library"]
    spec = P("y", None, "x")
    mapped = jax.shard_map(library, mesh=MESH, in_specs=spec, out_specs=spec)
    ours = meshloom.jit(with_gradient(mapped), **on_mesh(*[spec] * 3))
    assert_close(ours(*qkv()), jax.jit(with_gradient(library))(*qkv()))
    assert products(attention_report(ours, *qkv())) == [2, 5]


@pytest.mark.parametrize("mode", ["always", "never"])
@pytest.mark.parametrize(
    ("queries", "keys", "split"), [(197, 197, "q"), (197, 70, "q"), (70, 197, "k")]
)
@pytest.mark.parametrize("name", ["no key, finite", "sink"])
def test_a_constraint_on_the_scores_splits_the_work_even_unevenly(name, queries, keys, split, mode):
    def f(q, k, v, constrain=True):
        s = scores(q, k)
        s = held(s, None, None, *(("x", None) if split == "q" else (None, "x"))) if constrain else s
        return mix(sink(s) if name == "sink" else softmax(jnp.where(distance(s) > 40, s, -1e30)), v)

    def plain(q, k, v):
        return f(q, k, v, constrain=False)

    args = qkv(length=queries)[0], *qkv(length=keys)[1:]
    ours = meshloom.jit(with_gradient(f), **on_mesh(P(), P(), P(), collective_matmul=mode))
    assert_close(ours(*args), jax.jit(with_gradient(plain))(*args))
    unmasked = 2 * 7 * 16 * 2 * 4 * queries * keys
    assert ours.compile(*args).statistics()["flops"] < 0.3 * unmasked


def packed(q, k, v):
    documents = (jnp.arange(LENGTH) * (1 + jnp.arange(2))[:, None] + k[0, 0, 0, 0]) // 70
    mask = documents[:, None, :, None] == documents[:, None, None]
    return jax.nn.dot_product_attention(q, k, v, mask=mask, is_causal=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("mode", ["always", "never"])
@pytest.mark.parametrize("name", ["packed", "window", "dropout", "no key, finite", "image"])
def test_split_sequence(name, mode):
    f = with_gradient((SPELLINGS | {"packed": packed})[name])
    ours = meshloom.jit(f, **on_mesh(*[P("y", "x")] * 3, collective_matmul=mode))
    assert_close(ours(*qkv()), jax.jit(f)(*qkv()))
    rings = [
        row for row in attention_report(ours, *qkv()) if "and the keys go round" in row["reason"]
    ]
    assert len(rings) == (2 if mode == "always" and name != "image" else 0)


@pytest.mark.parametrize("name", ["no key, finite", "no key, zeros", "sink"])
def test_a_split_cache_stays_where_it_is(name):
    q, k, v = qkv(length=1024)
    f = with_gradient(SPELLINGS[name])
    ours = meshloom.jit(f, **on_mesh(P("y"), P("y", "x"), P("y", "x")))
    assert_close(ours(q[:, :160], k, v), jax.jit(f)(q[:, :160], k, v))
    assert ours.compile(q[:, :4], k, v).statistics()["sent_bytes"] < k.nbytes / 8


@pytest.mark.filterwarnings("ignore:the program has no cubins")
@pytest.mark.parametrize(
    ("length", "kv_heads", "route"),
    [(1 << 16, 32, "exchange heads"), (1 << 16, 1, "keys go round"), (64, 1, "keys are gathered")],
)
def test_the_cost_model_chooses_the_route(length, kv_heads, route, monkeypatch):
    monkeypatch.setenv("MESHLOOM_NVRTC", "none")
    shapes = [
        jax.ShapeDtypeStruct((1, length, h, 128), jnp.bfloat16) for h in (32, kv_heads, kv_heads)
    ]
    ours = meshloom.jit(SPELLINGS["library"], **on_mesh(*[P(None, "x")] * 3, target="h100"))
    reasons = [row["reason"].split(":")[0] for row in attention_report(ours, *shapes)]
    assert any(route in reason for reason in reasons), reasons
    # A causal mask halves the work, and every route but gathering shares out the rest evenly.
    if route != "keys are gathered":
        assert ours.compile(*shapes).statistics()["flops"] < 0.52 * 4 * 32 * 128 * length**2 / 4
