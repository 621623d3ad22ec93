"""StableHLO, as text, bytecode or a serialized export, means what the same function's HLO means."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")
forms = pytest.importorskip("forms")
jnp, lax, P = jax.numpy, jax.lax, jax.P

MESH = jax.make_mesh((2, 2), ("x", "y"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
X = np.random.default_rng(0).standard_normal((8, 8)).astype(jnp.bfloat16).astype(np.float32)


def on(*axes, mesh=MESH):
    return jax.NamedSharding(mesh, P(*axes))


def collectives(x):
    def body(a):
        a = lax.ppermute(a, "x", [(0, 1), (1, 0)]) + lax.axis_index("y")
        a = lax.all_to_all(a, "y", 0, 1, tiled=True) * lax.pmax(a.max(), ("x", "y"))
        return lax.psum_scatter(
            lax.all_gather(a, "x", tiled=True), "y", scatter_dimension=1, tiled=True
        )

    return jax.shard_map(body, mesh=MESH, in_specs=P("x", "y"), out_specs=P("x", "y"))(x)


def partly_manual(x):
    body = lambda a: lax.psum(lax.with_sharding_constraint(a @ a.T, P("y")), "x")
    return jax.shard_map(body, mesh=MESH, in_specs=P("x"), out_specs=P(), axis_names={"x"})(x)


def nested_control_flow(x):
    def step(carry, row):
        branches = [lambda: carry + x, lambda: carry * row, lambda: -x]
        return lax.switch((row[0] * 2).astype(int), branches), row.sum()

    inner = lambda pair: (pair[0] + 1, lax.scan(step, pair[1], x)[0] / 9)
    return lax.while_loop(lambda pair: pair[0] < x.max(), inner, (0.0, x))


def narrow_types(x):
    kinds = [jnp.int4, jnp.uint4, jnp.bool_, jnp.float8_e4m3fnuz, jnp.float8_e5m2, jnp.complex64]
    constants = [(np.arange(24).reshape(3, 8) % 5).astype(kind) for kind in kinds]
    constrained = [lax.with_sharding_constraint(c, on(None, "x")) for c in constants]
    return [jnp.real(c.astype(jnp.complex64)) @ x for c in constrained]


FUNCTIONS = {
    "collectives": collectives,
    "partly_manual": partly_manual,
    "control_flow": nested_control_flow,
    "narrow_types": narrow_types,
    "constraints": lambda x: lax.with_sharding_constraint(x @ x.T, on(P.UNCONSTRAINED, "x")) + 1,
    "algorithms": lambda x: [
        jnp.dot(x, x, precision=p) for p in ("highest", "F32_F32_F32", "BF16_BF16_F32")
    ],
    "ragged": lambda x: lax.ragged_dot(x, jnp.stack([x, -x]), jnp.array([3, 5])),
    "top_k": lambda x: (
        lax.top_k(x, 3),
        lax.approx_min_k(x, 2, 0),
        jnp.argsort(x),
        jnp.cumsum(x, 1),
    ),
    "barrier": lambda x: (lax.optimization_barrier((x, x + 1)), lax.reduce_precision(x, 5, 3)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_form_gives_one_program(name):
    jitted = jax.jit(
        FUNCTIONS[name],
        in_shardings=on("x", "y"),
        donate_argnums=0 if name == "collectives" else (),
    )
    expected = jax.tree.leaves(jitted(X))
    lowered = jitted.trace(X).lower(lowering_platforms=("cuda",))
    programs = {
        form: meshloom.compile(write(lowered), backend="cpu") for form, write in forms.FORMS.items()
    }
    wanted = programs["hlo"]
    for form, program in programs.items():
        for actual, value in zip(program(X), expected, strict=True):
            np.testing.assert_allclose(actual, value, rtol=1e-4, atol=1e-4, err_msg=form)
        assert [a.axes for a in program.results] == [a.axes for a in wanted.results]
        for key in ("sent_bytes", "flops", "collectives", "result_bytes"):
            assert program.statistics()[key] == wanted.statistics()[key], (form, key)


@pytest.mark.parametrize("form", ["text", "generic", "bytecode"])
def test_names_donations_memories_and_lines_arrive(form):
    def step(params, x):
        return {"w": params["w"] @ x}, x

    host = on().with_memory_kind("pinned_host")
    jitted = jax.jit(
        step,
        in_shardings=(on(None, "x"), on("x")),
        out_shardings=(on(None, "x"), host),
        donate_argnums=0,
    )
    program = meshloom.compile(forms.FORMS[form](jitted.lower({"w": X}, X)), backend="cpu")
    assert [(a.name, a.axes) for a in program.arguments] == [
        ("params__w__.1", [[], ["x"]]),
        ("x.1", [["x"], []]),
    ]
    assert [result.on_host for result in program.results] == [False, True]
    weights = program.place(0, X)
    program.run(weights, X)
    with pytest.raises(ValueError, match="donated"):
        program.run(weights, X)
    assert f"test_stablehlo.py:{step.__code__.co_firstlineno + 1}" in program.explain()
    json.loads(program.explain("json"))


def test_gspmd_shardings():
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        jitted = jax.jit(
            lambda x: collectives(x) @ x, in_shardings=on("x"), out_shardings=on(None, "y")
        )
        lowered, expected = jitted.lower(X), jitted(X)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)
    if "mhlo.sharding" not in lowered.as_text():
        pytest.skip("this JAX writes only Shardy's shardings")
    for write in forms.FORMS.values():
        program = meshloom.compile(write(lowered), backend="cpu")
        assert [len(axes) for axes in program.results[0].axes] == [0, 1]
        np.testing.assert_allclose(program(X)[0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("platforms", [["cpu"], ["tpu", "cuda", "cpu"]])
def test_a_serialized_export_runs_and_is_saved(platforms, tmp_path):
    def function(x, unused, y):
        return jnp.linalg.cholesky(x @ x.T + 9 * jnp.eye(8)) + lax.platform_dependent(
            cpu=lambda: y, default=lambda: -y
        )

    jitted = jax.jit(function, in_shardings=on("x"))
    program = meshloom.compile(
        jax.export.export(jitted, platforms=platforms)(X, X, X).serialize(), backend="cpu"
    )
    program.save(tmp_path / "program")
    for each in (program, meshloom.load(tmp_path / "program", backend="cpu")):
        np.testing.assert_allclose(each(X, X)[0], jitted(X, X, X), rtol=1e-4, atol=1e-5)
    assert program.device_count == 4


def test_an_export_with_symbolic_sizes_is_refused():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(ValueError, match="dynamic shapes are not supported"):
        meshloom.compile(jax.export.export(jax.jit(jnp.sin))(spec).serialize())


def test_a_handler_gets_the_same_configuration(tmp_path):
    call = jax.ffi.ffi_call("scale", jax.ShapeDtypeStruct(X.shape, X.dtype))
    options = {
        "by": np.float32(0.1),
        "n": np.uint8(3),
        "on": True,
        "name": 'a"b',
        "sizes": np.array([1, 2]),
    }
    lowered = jax.jit(lambda x: call(x, **options)).lower(X)
    command = Path(meshloom.__file__).parents[2] / "bin/meshloom"
    configurations = set()
    for write in forms.FORMS.values():
        module = write(lowered)
        (tmp_path / "module").write_bytes(module.encode() if isinstance(module, str) else module)
        printed = subprocess.check_output([command, "opt", tmp_path / "module"], text=True)
        configurations.add(re.search(r'backend_config="(.*?\})"', printed)[1])
    assert len(configurations) == 1


def test_errors_in_bytecode_name_the_op_and_the_line():
    function = lambda x: lax.rng_uniform(x[0, 0], x[0, 1], (2,))
    line = function.__code__.co_firstlineno
    with pytest.raises(
        ValueError, match=rf"(?s)op rng\.\d+: error: rng is not supported.*test_stablehlo.py:{line}"
    ):
        meshloom.compile(forms.as_bytecode(jax.jit(function).lower(X)))


def test_a_refused_call_inside_jax_names_the_users_line():
    function = lambda x: jnp.linalg.eigvals(x)
    line = function.__code__.co_firstlineno
    with pytest.raises(ValueError, match=rf"(?s)geev_ffi is not supp.*test_stablehlo.py:{line}"):
        meshloom.compile(forms.as_bytecode(jax.jit(function).lower(X)))


def test_each_nested_export_keeps_its_own_platform():
    def inner(x):
        largest = lax.reduce(x, 0.0, lambda a, b: jnp.where(a > b, a, b), (0,))
        return lax.platform_dependent(cpu=lambda: largest, default=lambda: -largest)

    def export(function, *platforms):
        return jax.export.export(jax.jit(function), platforms=platforms)(X)

    plain = export(
        lambda x: lax.platform_dependent(cpu=lambda: x, default=lambda: -x), "tpu", "cuda", "cpu"
    )
    outer = export(lambda x: inner(plain.call(x)), "cuda", "cpu")
    np.testing.assert_array_equal(
        meshloom.compile(outer.serialize(), backend="cpu")(X)[0], X.max(0, initial=0)
    )


def test_arguments_that_are_spelled_alike_get_different_names():
    lowered = jax.jit(lambda d: d["a/b"] - d["a_b"]).lower({"a/b": X, "a_b": X})
    program = meshloom.compile(lowered.as_text(debug_info=True))
    assert [a.name for a in program.arguments] == ["d__a_b__.1", "d__a_b__.2"]
    with pytest.raises(TypeError, match="as_text"):
        meshloom.compile(lowered)


@pytest.mark.parametrize("form", ["text", "bytecode"])
def test_a_users_composite_means_its_decomposition_whatever_its_name(form):
    lowered = jax.jit(lax.composite(lambda x: x * 2, "chlo.erf")).lower(X)
    (actual,) = meshloom.compile(forms.FORMS[form](lowered), backend="cpu")(X)
    np.testing.assert_array_equal(actual, X * 2)


@pytest.mark.parametrize("products", [3, 4])
def test_a_dot_made_of_several_8_bit_products(products):
    preset = getattr(lax.DotAlgorithmPreset, f"F8E4M3FN_F8E4M3FN_F32_X{products}", None)
    if preset is None:
        pytest.skip("this JAX has no such algorithm")
    traced = jax.jit(lambda x: jnp.dot(x, x, precision=preset)).trace(X)
    lowered = traced.lower(lowering_platforms=("cuda",))
    results = [
        meshloom.compile(write(lowered), backend="cpu")(X)[0] for write in forms.FORMS.values()
    ]
    for actual in results[1:]:
        np.testing.assert_array_equal(actual, results[0])
