"""meshloom.jit does what jax.jit does."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
jnp = jax.numpy
P, NamedSharding = jax.sharding.PartitionSpec, jax.sharding.NamedSharding

MESH = jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)
A = np.arange(32, dtype=np.float32).reshape(8, 4) / 8


def on_mesh(*axes: Any) -> Any:
    return NamedSharding(MESH, P(*axes))


def assert_same(actual: Any, expected: Any) -> None:
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(got), np.asarray(wanted), rtol=1e-5, strict=True)


def test_pytrees_keywords_and_unused_arguments() -> None:
    def f(tree: Any, unused: Any, *, scale: Any) -> Any:
        return {"sum": tree["a"] * scale + tree["b"][0], "rest": (None, tree["b"][1], 3)}

    tree = {"a": A.astype(np.float64), "b": [jnp.ones(4), True], "c": None}
    assert_same(meshloom.jit(f)(tree, A, scale=2), jax.jit(f)(tree, A, scale=2))
    assert meshloom.jit(lambda: None)() is None


def test_compiles_once_for_each_shape_and_static_value() -> None:
    @meshloom.jit(static_argnames="power")
    def f(x: Any, power: Any, offset: Any = 0) -> Any:
        return x**power + offset

    counts = []
    for x, power in [(A, 2), (A + 1, 2), (A[:2], 2), (A, 3), (A, 3.0), (A, 2)]:
        assert_same(f(x, power, 1), x**power + 1)
        counts.append(f.cache_size())
    assert counts == [1, 1, 2, 3, 4, 4]
    assert_same(f(A, power=2), A**2)
    with pytest.raises(TypeError, match="unhashable list"):
        f(A, [2])


def test_concurrent_callers_trace_once() -> None:
    traces = []

    @meshloom.jit
    def f(x: Any) -> Any:
        traces.append(x)
        return -x

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, [A] * 8)), [-A] * 8)
    assert len(traces) == 1


def test_weak_types_and_x64() -> None:
    two = meshloom.jit(lambda x: x + 1)(1.0)
    multiply = meshloom.jit(jnp.multiply)
    assert multiply(two, A.astype(jnp.bfloat16)).dtype == jnp.bfloat16
    assert multiply(np.float64(2), 3).dtype == np.float32
    with jax.enable_x64():
        assert multiply(np.float64(2), 3).dtype == np.float64


def test_makes_no_array_on_jax_s_default_device() -> None:
    """On a GPU, JAX would then reserve most of the memory."""
    accelerator = jax.devices()[3]
    before = {id(x) for x in jax.live_arrays()}
    with jax.default_device(accelerator):
        key, _ = meshloom.jit(lambda seed: (jax.random.key(seed), jnp.array(A) * seed))(1)
    made = [x for x in [*jax.live_arrays(), key] if id(x) not in before]
    assert not any(accelerator in x.devices() for x in made)


def test_typed_keys() -> None:
    def f(key: Any) -> Any:
        key, used = jax.random.split(key)
        return key, jax.random.bits(used, (5,))

    ours, theirs = jax.random.key(7), jax.random.key(7)
    for _ in range(2):
        (ours, actual), (theirs, expected) = meshloom.jit(f)(ours), f(theirs)
        assert_same(actual, expected)
    assert ours == theirs


@pytest.mark.parametrize("source", ["option", "ambient", "abstract", "jax array", "our array"])
def test_where_shardings_come_from(source: str) -> None:
    options: dict[str, Any] = {}
    x: Any = A
    ambient: Any = contextlib.nullcontext()
    if source == "option":
        options["in_shardings"] = [on_mesh("x", "y")]
    elif source == "ambient":
        options["in_shardings"], ambient = P("x", "y"), jax.set_mesh(MESH)
    elif source == "abstract":
        options["in_shardings"] = P("x", "y")
        ambient = jax.sharding.use_abstract_mesh(MESH.abstract_mesh)
    else:
        x = (jax if source == "jax array" else meshloom).device_put(A, on_mesh("x", "y"))
    f = meshloom.jit(lambda x: jnp.tanh(x).T, **options)
    with ambient:
        result = f(x)
        assert f.compile(x).arguments[0].axes == [["x"], ["y"]]
    assert_same(result, np.tanh(A).T)
    assert result.sharding.spec == P("y", "x")


def test_mesh_may_be_larger_than_jax_has_devices() -> None:
    rows = NamedSharding(jax.sharding.AbstractMesh((8,), ("x",)), P("x"))
    f = meshloom.jit(lambda x: x.sum(0), in_shardings=rows)
    assert f.compile(jax.ShapeDtypeStruct(A.shape, A.dtype)).device_count == 8
    assert_same(f(A), A.sum(0))


def test_explicit_axes_and_shard_map() -> None:
    @meshloom.jit
    @jax.shard_map(in_specs=P("x"), out_specs=P("x"))
    def rotate(x: Any) -> Any:
        return jax.lax.ppermute(x, "x", [(i, (i + 1) % 4) for i in range(4)])

    with jax.set_mesh(jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))):
        result = rotate(rotate(meshloom.device_put(A, P("x"))))
    assert_same(result, np.roll(A, 4, axis=0))
    assert rotate.cache_size() == 1


def test_closed_over_arrays_reach_calls_and_saved_programs(tmp_path):
    table = np.linspace(0, 1, 4096).reshape(4, 1024)
    sharded = jax.device_put(jnp.cos(jnp.arange(1024.0)), on_mesh("y"))
    placed = meshloom.device_put(np.full(1024, 3, np.float32), on_mesh("x"))
    keys = jax.random.split(jax.random.key(0), 1024)
    unused = jnp.ones(2048)

    def function(x):
        jnp.sin(unused)
        noise = jax.vmap(jax.random.uniform)(keys)
        return jax.lax.scan(lambda c, row: (c, row @ table + sharded), 0, x)[1] * placed + noise

    f = meshloom.jit(function, in_shardings=on_mesh("x"))
    expected = jax.jit(function)(A)
    for _ in range(2):
        assert_same(f(A), expected)
    assert f.check(A)
    f.compile(A).save(tmp_path / "f")
    for program in meshloom.load(tmp_path / "f"), meshloom.compile(f.hlo(A)):
        assert_same(program(A)[0], expected)


def test_donated_state_stays_on_the_devices() -> None:
    step = meshloom.jit(lambda state, x: {"w": state["w"] + x}, donate_argnames="state")
    first = state = meshloom.device_put({"w": A}, on_mesh("x"))
    for _ in range(3):
        state = step(state, 1.0)
    assert isinstance(state["w"], meshloom.Array)
    assert_same(state, {"w": A + 3})
    assert step.cache_size() == 1
    with pytest.raises(meshloom.Error, match="donated"):
        step(first, 1.0)


def test_declared_shardings_override_an_argument_s_own() -> None:
    f = meshloom.jit(jnp.negative, in_shardings=on_mesh("y"), out_shardings=on_mesh(None, "x"))
    result = f(f(A))
    assert_same(result, A)
    assert (result.sharding.spec, f.cache_size()) == (P(None, "x"), 1)


def test_inside_other_transformations_and_as_a_method() -> None:
    class Model:
        @meshloom.jit(static_argnums=0)
        def energy(self, x: Any) -> Any:
            return (x * x).sum()

    assert_same(jax.grad(Model().energy)(A), 2 * A)
    assert_same(meshloom.jit(lambda x: Model().energy(x) + 1)(A), (A * A).sum() + 1)


def test_closes_over_an_array_on_the_devices() -> None:
    captured = meshloom.device_put(A)
    assert_same(meshloom.jit(lambda x: captured - x * captured)(A), A - A * A)
    assert captured.T.shape == (4, 8)


def test_explain_and_check() -> None:
    def gram(x: Any) -> Any:
        return x.T @ x

    f = meshloom.jit(gram, in_shardings=on_mesh("x"), out_shardings=on_mesh(), donate_argnums=0)
    report = f.explain(A)
    assert "all-reduce" in report
    assert f"test_jit.py:{gram.__code__.co_firstlineno + 1}" in report
    x = meshloom.device_put(A, on_mesh("x"))
    assert f.check(x).passed
    assert_same(x, A)


def test_lowers_for_the_target() -> None:
    def by_platform(x: Any) -> Any:
        return jax.lax.platform_dependent(x, cpu=jnp.sin, cuda=jnp.cos)

    assert " cosine(" in meshloom.jit(by_platform, target="h100").hlo(A)
    assert " cosine(" not in meshloom.jit(by_platform, backend="cpu").hlo(A)


def test_batched_ragged_dot_and_its_gradients() -> None:
    def loss(x: Any, w: Any, sizes: Any) -> Any:
        return (jax.vmap(jax.lax.ragged_dot)(x, w, sizes) ** 2).sum()

    step = jax.value_and_grad(loss, (0, 1))
    weights = np.arange(48, dtype=np.float32).reshape(2, 2, 4, 3)
    arguments = np.stack([A, A + 1]), weights, np.array([[3, 4], [0, 8]], np.int32)
    text = meshloom.jit(step, target="h100").hlo(*arguments)
    assert " ragged-dot(" in text
    results = meshloom.compile(text, backend="cpu")(*arguments)
    assert_same(list(results), jax.tree.leaves(step(*arguments)))


def test_refusals_name_the_python_line() -> None:
    def noisy(x: Any) -> Any:
        jax.debug.print("{}", x)
        return x + 1

    with pytest.raises(meshloom.InputError, match=r"(?s)host callbacks.*test_jit\.py:\d+"):
        meshloom.jit(noisy)(A)
    with pytest.warns(RuntimeWarning, match="print, record or check"):
        assert_same(meshloom.jit(noisy, drop_debug_callbacks=True)(A), A + 1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int8", "uint16", "bool"])
@pytest.mark.parametrize(
    "name", ["sum", "mean", "var", "std", "prod", "cumsum", "nanmean", "trace"]
)
def test_reductions_give_what_jax_gives(name, dtype):
    x = np.ones((1000, 3), dtype)
    x[::100, 1] = 0
    ours = meshloom.device_put(x)
    for options in [{}] if name == "trace" else [{}, {"axis": 0}]:
        expected = getattr(jnp, name)(x, **options)
        for actual in getattr(np, name)(ours, **options), getattr(ours, name, None):
            if actual is None:  # Not a method.
                continue
            actual = actual(**options) if callable(actual) else actual
            assert actual.dtype == expected.dtype
            wanted = np.asarray(expected, np.float64)
            np.testing.assert_allclose(np.asarray(actual, np.float64), wanted, rtol=1e-2)
    assert np.concatenate([ours, ours]).shape == (2000, 3)


def test_sums_stay_wide_after_indexing_and_arithmetic():
    y = meshloom.device_put(np.ones(1000, jnp.bfloat16))
    assert (y * y).sum() == y[:].sum() == np.sum(y.T) == y.sum(0, None) == 1000
    assert y.reshape(10, 100).mean() == 1
    assert y.sum(0, None).dtype == jnp.bfloat16
    assert (y / 2).sum(dtype="i4") == 0


def test_clearing_the_cache_or_changing_a_setting_retraces():
    scale = 2
    f = meshloom.jit(lambda x: x * scale + x[0])
    assert_same(f(A), A * 2 + A[0])
    scale = 3
    f.clear_cache()
    assert_same(f(A), A * 3 + A[0])
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        f(A)


def test_the_cache_keeps_the_programs_used_last():
    f = meshloom.jit(lambda x, n: x + n, static_argnums=1)
    first = f.compile(A, 0)
    for n in range(1, 140):
        f.compile(A, n)
        assert f.compile(A, 0) is first
    assert f.cache_size() == 128


def test_debug_nans_and_infs():
    log = meshloom.jit(jnp.log)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        log(A - 1)
    with jax.debug_infs(True), pytest.raises(FloatingPointError, match="inf"):
        log(A)
    assert not log.check(-1 - A)


def test_a_ragged_dot_works_in_proportion_to_its_rows():
    def loss(x, w, sizes):
        return jnp.square(jax.lax.ragged_dot(x, w, sizes)).sum()

    random = np.random.default_rng(0)
    arguments = (
        random.random((64, 8), np.float32),
        random.random((16, 8, 4), np.float32),
        np.full(16, 4, np.int32),
    )
    gradients = meshloom.jit(jax.grad(loss, (0, 1)))
    for actual, expected in zip(
        gradients(*arguments), jax.grad(loss, (0, 1))(*arguments), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert gradients.compile(*arguments).statistics()["flops"] == 3 * 2 * 64 * 8 * 4
