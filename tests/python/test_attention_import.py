"""Attention as JAX exports it, behind cuDNN's calls, loops and concatenations, is fused and right."""

import functools
import inspect

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
jnp = jax.numpy
cudnn = pytest.importorskip("jax._src.cudnn.fused_attention_stablehlo")

pytestmark = pytest.mark.filterwarnings("ignore:the program has no cubins")

B, T, N, K, H = 2, 40, 4, 2, 16


def normal(*shapes, dtype=jnp.bfloat16):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def qkv(keys=T, dtype=jnp.bfloat16):
    return normal((B, T, N, H), (B, keys, K, H), (B, keys, K, H), dtype=dtype)


def with_gradient(f):
    def both(*args):
        out, pull = jax.vjp(f, *args)
        return out, pull(jnp.cos(jnp.arange(out.size)).reshape(out.shape).astype(out.dtype))

    return both


def export(f, *args, **options):
    traced = jax.jit(f, keep_unused=True, **options).trace(*args)
    return traced.lower(lowering_platforms=("cuda",)).as_text("hlo")


def check(f, reference, args, tolerance=0.03):
    actual = jax.tree.leaves(meshloom.compile(export(f, *args))(*args))
    for got, wanted in zip(actual, jax.tree.leaves(jax.jit(reference)(*args)), strict=True):
        got, wanted = np.asarray(got, np.float32), np.asarray(wanted, np.float32)
        assert np.abs(got - wanted).max() <= tolerance * np.abs(wanted).max()


def check_no_scores_are_stored(f, args, length=8192):
    """Compiles `f` with every dimension of size T at `length`."""
    large = [
        jax.ShapeDtypeStruct([length if n == T else n for n in x.shape], x.dtype) for x in args
    ]
    program = meshloom.compile(export(f, *large), target="h100")
    assert program.statistics()["temp_bytes"] < length * length


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setenv("MESHLOOM_NVRTC", "none")
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91500)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", lambda _: False)


def library(implementation, **options):
    return functools.partial(jax.nn.dot_product_attention, implementation=implementation, **options)


LENGTHS = {"query_seq_lengths": np.int32([29, T]), "key_value_seq_lengths": np.int32([T, 17])}


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.1},
        {"is_causal": True},
        {"is_causal": True, "local_window_size": (6, 0)},
        LENGTHS,
        {"is_causal": True, **LENGTHS},
    ],
    ids=["scale", "causal", "window", "padding", "padding_causal"],
)
def test_cudnn_masks(options):
    f = with_gradient(library("cudnn", **options))
    check(f, with_gradient(library("xla", **options)), qkv(keys=48))
    check_no_scores_are_stored(f, qkv())


@pytest.mark.parametrize("shape", [(1, N, T, T), (B, 1, T, T)])
def test_cudnn_bias(shape):
    check(with_gradient(library("cudnn")), with_gradient(library("xla")), qkv() + normal(shape))


def test_cudnn_heads_first_with_statistics():
    def f(*args):
        out, log_sums = cudnn.dot_product_attention(
            *(x.swapaxes(1, 2) for x in args), scale=0.25, qkv_layout="BNTH", return_residual=True
        )
        return out.swapaxes(1, 2), log_sums.swapaxes(1, 2)

    def reference(*args):
        return library("xla", return_residual=True)(*(x.astype(np.float32) for x in args))

    check(f, reference, qkv(dtype=np.float16), tolerance=0.003)
    first = lambda g: with_gradient(lambda *args: g(*args)[0].astype(np.float32))
    check(first(f), first(reference), qkv(dtype=np.float16), tolerance=0.003)


def test_cudnn_example_without_keys_gives_zeros():
    f = with_gradient(library("cudnn", key_value_seq_lengths=np.int32([0, T])))
    for result in jax.tree.leaves(meshloom.compile(export(f, *qkv()))(*qkv())):
        result = np.asarray(result, np.float32)
        assert not result[0].any() and result[1].any()


def test_cudnn_pages():
    tables = np.int32([[[3, 0, 5], [1, 1, 4]], [[2, 4, 0], [5, 3, 1]]])
    lengths = np.int32([T, T]), np.int32([48, 35])

    def f(q, k, v):
        return cudnn.paged_attention(q, k, v, *lengths, *tables[:, :, None, :, None], scale=0.25)

    def reference(q, *pages):
        k, v = (x[table].reshape(B, 48, K, H) for x, table in zip(pages, tables, strict=True))
        return library("xla", key_value_seq_lengths=lengths[1])(q, k, v)

    check(f, reference, normal((B, T, N, H), (6, 16, K, H), (6, 16, K, H)))


def capped(scores):
    return 2 * jnp.tanh(scores / 2)


def by_hand(q, k, v, softmax):
    k, v = (jnp.repeat(x, N // K, axis=2) for x in (k, v))
    scores = jnp.einsum("bqnd,bknd->bnqk", q, k, preferred_element_type=np.float32) / 4
    return jnp.einsum("bnqk,bknd->bqnd", softmax(scores).astype(v.dtype), v)


@pytest.mark.skipif(
    "score_mod" not in inspect.signature(cudnn.dot_product_attention).parameters,
    reason="this JAX has no score_mod",
)
def test_cudnn_score_mod():
    f = functools.partial(cudnn.dot_product_attention, scale=0.25, score_mod=capped)
    check(f, functools.partial(by_hand, softmax=lambda s: jax.nn.softmax(capped(s))), qkv())
    with pytest.raises(meshloom.Error, match="gradient of a score_mod"):
        meshloom.compile(export(with_gradient(f), *qkv()))


def split_by_example_and_head():
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data", None, "model"))


def test_cudnn_in_shard_map():
    split = split_by_example_and_head()
    f = jax.shard_map(
        library("cudnn", is_causal=True), mesh=split.mesh, in_specs=split.spec, out_specs=split.spec
    )
    check(with_gradient(f), with_gradient(library("xla", is_causal=True)), qkv())


def test_cudnn_refusals():
    def refused(text, why):
        with pytest.raises(meshloom.Error, match=why):
            meshloom.compile(text)

    def call(**options):
        return export(
            with_gradient(functools.partial(cudnn.dot_product_attention, **options)), *qkv()
        )

    refused(call(dropout_rate=0.1), r"fmhaSoftmaxDropout is not supported.*random bits")
    refused(call(sliding_window_length=4), "window without a causal mask")
    refused(call(mask_type=cudnn.MaskType.ALIBI), "ALIBI")
    refused(export(library("cudnn"), *qkv(), in_shardings=split_by_example_and_head()), "shard_map")
    plain = call()
    for old, new, why in [
        ('fmhaSoftmax"', 'fmhaSoftmaxF8"', "8-bit"),
        ('fmhaSoftmax"', 'fmhaBmmBmm"', "kind of attention"),
        ('fmhaSoftmax"', 'fmhaScaleBiasSoftmax"', "lacks its bias"),
        ('"max_seg_per_batch": 1', '"max_seg_per_batch": 3', "offsets"),
        ('"seed"', '"temperature"', "temperature"),
        ('"fmha_scale"', '"scale"', "fmha_scale"),
        ('["0", "2"]', '["0", "7"]', "dimension_numbers"),
        ('["0", "2"]', '["2", "0"]', "its keys cannot be"),
    ]:
        refused(plain.replace(old, new), why)


def causal(scores):
    return jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -1e30)


def with_sinks(q, k, v, sinks):
    def softmax(scores):
        column = jnp.broadcast_to(sinks[:, None, None], (*scores.shape[:-1], 1))
        return jax.nn.softmax(jnp.concatenate([causal(scores), column], -1))[..., :-1]

    return by_hand(q, k, v, softmax)


def with_cache(q, k, v, _):
    old, new = (jnp.einsum("bqnd,bkd->bnqk", q, k[:, :, i]) / 4 for i in range(2))
    weights = jax.nn.softmax(jnp.concatenate([old, causal(new)], -1))
    return jnp.einsum("bnqk,bkd->bqnd", weights, jnp.concatenate([v[:, :, 0], v[:, :, 1]], 1))


def in_layers(q, k, v, slopes):
    positions = jnp.arange(q.shape[1])
    documents = jnp.cumsum(k[:, :, 0, 0] > 1.5, axis=1)

    @jax.checkpoint
    def layer(x, _):
        same = documents[:, None, :, None] == documents[:, None, None, :]
        bias = jax.lax.stop_gradient(slopes)[:, None, None] * (positions - positions[:, None]) / T
        return by_hand(x, k, v, lambda s: jax.nn.softmax(jnp.where(same, s + bias, -1e30))), None

    return jax.lax.scan(layer, q, length=3)[0]


@pytest.mark.parametrize(
    "f", [with_sinks, jax.checkpoint(with_sinks), with_cache, in_layers], ids=range(4)
)
def test_spellings(f):
    args = qkv(dtype=np.float32) + normal((N,), dtype=np.float32)
    check(with_gradient(f), with_gradient(f), args, tolerance=1e-4)
    check_no_scores_are_stored(with_gradient(f), args)
