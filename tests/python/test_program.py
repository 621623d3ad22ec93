"""meshloom.compile, which needs no JAX."""

import ast
import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import meshloom
from meshloom import _core

MATMUL = """
ENTRY main {
  x = f32[8,6] parameter(0), sharding={mesh['tp'=2], [{}, {'tp'}]}
  w = f32[6,4] parameter(1), sharding={mesh['tp'=2], [{'tp'}, {}]}
  ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}, sharding={mesh['tp'=2], [{'tp'}, {}]}
}"""
DOUBLE = """HloModule double, input_output_alias={ {}: (0, {}) }
ENTRY main {
  x = f32[8,6] parameter(0), sharding={mesh['tp'=2], [{'tp'}, {}]}
  ROOT y = add(x, x), sharding={mesh['tp'=2], [{'tp'}, {}]}
}"""
TYPES = {
    "pred": "bool",
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    **{
        f"f8{name}": f"float8_{name}"
        for name in ("e4m3fn", "e5m2", "e3m4", "e4m3", "e4m3fnuz", "e8m0fnu")
    },
    "c64": "complex64",
    "c128": "complex128",
}
X = np.arange(48, dtype=np.float32).reshape(8, 6)
W = np.arange(24, dtype=np.float32).reshape(6, 4) - 10


class OnlyDlpack:
    """Stands for another library's tensor."""

    def __init__(self, array: Any) -> None:
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.fixture(scope="module")
def matmul() -> meshloom.Program:
    return meshloom.compile(MATMUL)


def test_describes_and_runs_a_sharded_module(matmul: meshloom.Program) -> None:
    assert matmul.device_count == 2
    assert [(a.name, a.shape, a.axes) for a in matmul.arguments] == [
        ("x", (8, 6), [[], ["tp"]]),
        ("w", (6, 4), [["tp"], []]),
    ]
    assert matmul.statistics()["sent_bytes"] == 64
    assert "reduce-scatter" in matmul.explain()
    assert json.loads(matmul.explain("json"))
    np.testing.assert_array_equal(matmul(X, W)[0], X @ W)
    np.testing.assert_array_equal(matmul(w=W, x=X)[0], X @ W)
    assert matmul.check(X, W)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X.astype(">f4"),
        X.tolist(),
        OnlyDlpack(X.T.copy().T),
        memoryview(X.data),
    ],
    ids=["fortran", "big-endian", "list", "dlpack", "buffer"],
)
def test_takes_any_array(matmul: meshloom.Program, x: object) -> None:
    np.testing.assert_array_equal(matmul(x, W)[0], X @ W)


@pytest.mark.parametrize(("hlo", "dtype"), TYPES.items())
def test_every_type_survives_numpy_and_dlpack(hlo: str, dtype: str) -> None:
    flip = meshloom.compile(f"m {{ x = {hlo}[4] parameter(0)  y = reverse(x), dimensions={{0}} }}")
    x = np.arange(4).astype(dtype)
    (flipped,) = flip.run(x)
    assert flipped.dtype == dtype
    np.testing.assert_equal(flipped.tolist(), x[::-1].tolist())
    assert flip(OnlyDlpack(flipped))[0].tobytes() == x.tobytes()


def test_scalars_and_empty_arrays() -> None:
    program = meshloom.compile(
        "m { a = s32[] parameter(0)  b = f32[0,3] parameter(1)  r = tuple(negate(a), b) }"
    )
    number, empty = program.run(7, np.zeros((0, 3), np.float32))
    assert (int(number), f"{number:+03}", np.asarray(empty).shape) == (-7, "-07", (0, 3))
    with pytest.raises(meshloom.InputError, match="given floats"):
        program(1.5, empty)


def test_arrays_stay_on_the_devices_until_donated(matmul: meshloom.Program) -> None:
    double = meshloom.compile(DOUBLE)
    host = X.copy()
    first = double.place("x", host)
    host[:] = 0
    (second,) = double.run(first)
    (third,) = double.run(second)
    assert (second.is_deleted(), third.is_deleted()) == (True, False)
    with pytest.raises(meshloom.Error, match="donated"):
        np.asarray(second)
    # Another program takes it too, though it wants another sharding.
    np.testing.assert_array_equal(matmul(third, W)[0], 4 * X @ W)
    np.testing.assert_array_equal(np.from_dlpack(third), 4 * X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(third)), third + 0)


def test_mistakes_are_named(matmul: meshloom.Program, tmp_path: Path) -> None:
    with pytest.raises(meshloom.InputError, match=r"bad.hlo:1:9: error: unknown op 'nope'"):
        meshloom.compile("m { x = nope() }", name="bad.hlo")
    with pytest.raises(meshloom.InputError, match="f64"):
        matmul(X.astype(np.float64), W)
    with pytest.raises(meshloom.InputError, match="datetime64"):
        matmul(X.astype("datetime64[s]"), W)
    with pytest.raises(meshloom.InputError, match=r"\[6,8\]"):
        matmul(X.T, W)
    with pytest.raises(TypeError, match="missing arguments: w"):
        matmul(X)
    with pytest.raises(TypeError, match="no option 'device'"):
        meshloom.compile(MATMUL, device=2)  # type: ignore[call-arg]
    with pytest.raises(ValueError, match="one of auto, always, never"):
        meshloom.compile(MATMUL, collective_matmul="yes")  # type: ignore[arg-type]
    with pytest.raises(meshloom.InputError, match="absent"):
        meshloom.load(tmp_path / "absent")


def test_saves_and_caches(matmul: meshloom.Program, tmp_path: Path) -> None:
    matmul.save(tmp_path / "saved")
    np.testing.assert_array_equal(meshloom.load(tmp_path / "saved")(X, W)[0], X @ W)
    for _ in range(2):
        cached = meshloom.compile(MATMUL, cache_dir=tmp_path / "cache")
        np.testing.assert_array_equal(cached(X, W)[0], X @ W)
    assert any((tmp_path / "cache").iterdir())


def test_every_option_is_a_typed_keyword() -> None:
    assert set(meshloom._core.CompileSettings.names()) <= meshloom.Options.__optional_keys__
    with pytest.raises(meshloom.InputError, match="memory limit of 10 B"):
        meshloom.compile(MATMUL, memory_limit="10B")


def test_compiles_for_a_target_that_is_absent() -> None:
    program = meshloom.compile(MATMUL, target="h100", collective_matmul="always")
    assert program.statistics()["windowed_loops"] == 1


def test_threads_share_a_program(matmul: meshloom.Program) -> None:
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: matmul(X + i, W)[0], range(64)))
    for i, result in enumerate(results):
        np.testing.assert_array_equal(result, (X + i) @ W)


def test_releases_the_gil(matmul: meshloom.Program) -> None:
    """With switching off, the other thread can run only if a call lets go of the GIL."""
    placed = matmul.place(0, X), matmul.place(1, W)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        for work in (lambda: meshloom.compile(MATMUL), lambda: matmul.run(*placed)):
            go, ran = threading.Event(), threading.Event()
            other = threading.Thread(target=lambda a, b: a.wait() and b.set(), args=(go, ran))
            other.start()
            go.set()
            released = any(work() and ran.is_set() for _ in range(1000))
            other.join()
            assert released
    finally:
        sys.setswitchinterval(interval)


def test_works_without_jax() -> None:
    script = """if True:
        import sys
        sys.modules["jax"] = None
        import meshloom
        print(meshloom.compile("m { x = s32[] parameter(0)  y = negate(x) }")(3)[0])
        meshloom.jit(abs)"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert done.stdout == "-3\n"
    assert "meshloom.jit needs JAX" in done.stderr


def test_stub_names_what_the_extension_has() -> None:
    def public(names: Any) -> set[str]:
        return {name for name in names if not name.startswith("_")}

    def declared(body: list[ast.stmt]) -> dict[str, Any]:
        nodes: list[Any] = [
            n for n in body if not isinstance(n, ast.Import | ast.ImportFrom | ast.Expr)
        ]
        return {getattr(n, "name", None) or ast.unparse(n).split()[0].rstrip(":"): n for n in nodes}

    stub = declared(ast.parse(Path(meshloom.__file__).with_name("_core.pyi").read_text()).body)
    assert public(stub) == public(vars(_core))
    for name, node in stub.items():
        if isinstance(node, ast.ClassDef):
            assert public(declared(node.body)) == public(vars(getattr(_core, name))), name
